"""Write a world as one USD file; or a calibration file or a preset as a USD sensor, a level lidar at /Lidar."""

import argparse
import logging
import os
from pathlib import Path

from pxr import Tf, Usd, UsdGeom

from sensor_sim import demo, presets
from sensor_sim.errors import SensorSimError
from sensor_sim.files import replacing
from sensor_sim.importers import is_world, open_world
from sensor_sim.presets.authoring import define_sensor
from sensor_sim.rig.settings import xacro_words
from sensor_sim.scene.usd.composition import composition_problems
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import model_of

logger = logging.getLogger(__name__)

_FILE = (
    "a world (SDF, URDF, MJCF, a mesh, a map, USD or `demo`); a Velodyne YAML or db.xml, Ouster metadata, a Hesai "
    "or RoboSense angle CSV, a Livox pattern or an Isaac Sim JSON profile; or a preset's name, for a copy to edit"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE)
    parser.add_argument("out", metavar="OUT.usd", type=Path, help="the file to write: .usda, .usdc or .usd")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    world, sensor = parser.add_argument_group("for a world"), parser.add_argument_group("for a sensor")
    world.add_argument("--asset-root", action="append", default=[], metavar="[PREFIX=]FOLDER", help="of its assets")
    world.add_argument("--skip-missing-assets", action="store_true", help="leave out the geometry that is not found")
    world.add_argument("--xacro-arguments", type=xacro_words, default=(), metavar="'NAME:=VALUE ...'", help="for xacro")
    sensor.add_argument("--firetimes", metavar="CSV", type=Path, help="the firetime file of a Hesai angle file")
    sensor.add_argument("--rate", metavar="HZ", type=float, help="scans per second, as a motor's speed sets them")


def run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    if out.suffix not in (".usda", ".usdc", ".usd"):
        raise SensorSimError(f"{out}: the output must end in .usda, .usdc or .usd")
    if out.exists() and not arguments.force:
        raise SensorSimError(f"{out}: it exists; --force replaces it")
    if arguments.file == demo.NAME:
        arguments.file = str(demo.STREET)
    as_world = arguments.file not in presets.names() and is_world(arguments.file)
    stage, summary = _world(arguments) if as_world else _sensor(arguments)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as draft:
            stage.Export(os.fsencode(draft), addSourceFileComment=False)  # flattened, so that it stands alone
    except (OSError, Tf.ErrorException) as error:
        reason = error.strerror if isinstance(error, OSError) else error.args[0].commentary
        raise SensorSimError(f"{out}: cannot write it: {reason}") from None
    print(f"{out}: {summary}")
    return 0


def _world(arguments: argparse.Namespace) -> tuple[Usd.Stage, str]:
    if arguments.firetimes or arguments.rate is not None:
        raise SensorSimError(f"{arguments.file} is a world, and --firetimes and --rate are for a sensor")
    stage = open_world(
        arguments.file, arguments.asset_root, arguments.skip_missing_assets, xacro_arguments=arguments.xacro_arguments
    )
    if arguments.out.resolve() in {Path(layer.realPath).resolve() for layer in stage.GetUsedLayers()}:
        raise SensorSimError(f"{arguments.out}: it is one of the world's own files, so write another")
    for problem in composition_problems(stage):
        logger.warning("%s", problem)
    return stage, f"the world {arguments.file}"


def _sensor(arguments: argparse.Namespace) -> tuple[Usd.Stage, str]:
    kind = presets.figures(arguments.file).type_name if arguments.file in presets.names() else "OmniLidar"
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    prim = define_sensor(stage, f"/{kind.removeprefix('Omni')}", arguments.file, arguments.firetimes, arguments.rate)
    stage.SetDefaultPrim(prim)
    authored = Authored.of(prim)
    rate_hz = 1e9 / float(model_of(authored).read(authored).schedule.period_ns)  # which also refuses an invalid sensor
    return stage, f"{presets.title(authored.values)} at {prim.GetPath()}, {rate_hz:g} Hz"
