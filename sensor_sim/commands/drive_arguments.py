"""The command-line arguments that `record` and `preview` share."""

import argparse
import logging
from pathlib import Path
from typing import Any

from sensor_sim.bag.drive import Recipe
from sensor_sim.demo import STREET
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.rig import Options
from sensor_sim.rig.node_settings import NodeSettings
from sensor_sim.rig.parameters import located, read_parameters, typed_parameter
from sensor_sim.rig.trajectory import LATEST_STAMP_S
from sensor_sim.rig.values import setting_names

logger = logging.getLogger(__name__)


def seconds(word: str) -> float:
    if not 0 <= float(word) < LATEST_STAMP_S:
        raise argparse.ArgumentTypeError(f"{word} must be a number of seconds, from 0 to {LATEST_STAMP_S}")
    return float(word)


def count(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word} must be 1 or more")
    return int(word)


def add_drive_arguments(parser: argparse.ArgumentParser, output_help: str) -> None:
    parser.add_argument("stage", help="a USD file, or `demo` for the bundled street")
    parser.add_argument("output", type=Path, help=output_help)
    parser.add_argument("--params-file", action="append", default=[], metavar="FILE", help="the node's parameter file")
    parser.add_argument("-p", "--param", action="append", default=[], metavar="NAME:=VALUE", help="one parameter")
    parser.add_argument("--poses", metavar="PATH", help="a TUM trajectory file or a bag; its stamps are kept")
    parser.add_argument("--start", type=seconds, default=0.0, metavar="S", help="seconds to skip")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--seed", help="of all noise")


def recipe_of(arguments: argparse.Namespace, namespace: str = "/", **more: Any) -> Recipe:
    """Its paths are absolute, so that it means the same to a worker."""
    is_demo = arguments.stage == "demo"
    parameters: dict[str, Any] = {"loop": True} if is_demo else {}
    for path in arguments.params_file:
        parameters |= read_parameters(path, namespace=namespace)
    typed = dict(map(typed_parameter, arguments.param))
    parameters |= typed
    known = [*setting_names(Options), *setting_names(NodeSettings), "use_sim_time"]
    for name in (name for name in parameters if "." not in name and name not in known):
        problem = f"there is no parameter {name}{suggestion(name, known)}"
        if name in typed:
            raise SensorSimError(problem)
        logger.warning("%s", problem)  # a file's `/**` section may be meant for other nodes too
    parameters |= {name: value for name in ("device", "seed") if (value := getattr(arguments, name))}
    parameters = {name: located(name, value, Path.cwd()) for name, value in parameters.items()}
    stage = STREET if is_demo else Path(arguments.stage).absolute()
    poses = str(Path(arguments.poses).absolute()) if arguments.poses else ""
    return Recipe(str(stage), parameters, poses, namespace, **more)
