"""Run the ROS 2 node on a stage. It also takes --ros-args, as any node does."""

import argparse
from itertools import chain

from sensor_sim.commands.parameter_arguments import add_parameter_arguments, assignments
from sensor_sim.ros.process import run_node


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stage", nargs="?", help="a world or `demo`, unless the parameter `stage` names it")
    add_node_arguments(parser)


def add_node_arguments(parser: argparse.ArgumentParser) -> None:
    add_parameter_arguments(parser)
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, default=[], help="such as -r __ns:=/robot")


def start(arguments: argparse.Namespace, defaults: dict[str, object], fixed: dict[str, object]) -> int:
    given = {name: value for name, value in {"device": arguments.device, **fixed}.items() if value is not None}
    return run_node([*chain(*assignments(arguments)), *arguments.ros_args], defaults, given)


def run(arguments: argparse.Namespace) -> int:
    return start(arguments, {}, {"stage": arguments.stage})
