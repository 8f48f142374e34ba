"""Run the ROS 2 node on the bundled street, on its own clock. It publishes /lidar/points and /radar/points, and
prints the address at which a browser shows them."""

import argparse
import logging

from sensor_sim.commands.run import add_node_arguments, start
from sensor_sim.demo import STREET
from sensor_sim.viewer import why_no_rerun

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if problem := why_no_rerun():
        logger.info("%s", problem)
    return start(arguments, {"clock": "internal", "loop": True, "view": not problem}, {"stage": str(STREET)})
