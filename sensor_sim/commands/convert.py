"""Turn a vendor's calibration file, or a preset, into a USD sensor: a level lidar at /Lidar, the default prim."""

import argparse
import os
from pathlib import Path

from pxr import Tf, Usd, UsdGeom

from sensor_sim import presets
from sensor_sim.errors import SensorSimError
from sensor_sim.files import replacing
from sensor_sim.presets.authoring import USD_SUFFIXES, define_sensor
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import model_of

_KINDS = "Velodyne YAML, Ouster metadata, a Hesai angle CSV, a Livox pattern or an Isaac Sim JSON profile"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=f"{_KINDS}; or a preset's name, for a copy to edit")
    parser.add_argument("out", metavar="OUT.usda", type=Path, help="the file to write: .usda, .usdc or .usd")
    parser.add_argument("--firetimes", metavar="CSV", type=Path, help="the firetime file of a Hesai angle file")
    parser.add_argument("--rate", metavar="HZ", type=float, help="scans per second, as a motor's speed sets them")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")


def run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    if Path(arguments.file).suffix.lower() in USD_SUFFIXES:
        raise SensorSimError(f"{arguments.file}: it is already USD; convert takes {_KINDS}")
    if out.suffix not in (".usda", ".usdc", ".usd"):
        raise SensorSimError(f"{out}: the output must end in .usda, .usdc or .usd")
    if out.exists() and not arguments.force:
        raise SensorSimError(f"{out}: it exists; --force replaces it")

    is_radar = arguments.file in presets.names() and presets.figures(arguments.file).points_per_s is None
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    prim = define_sensor(stage, "/Radar" if is_radar else "/Lidar", arguments.file, arguments.firetimes, arguments.rate)
    stage.SetDefaultPrim(prim)
    authored = Authored.of(prim)
    rate_hz = 1e9 / float(model_of(authored).read(authored).schedule.period_ns)  # which also refuses an invalid sensor
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as draft:
            stage.Export(os.fsencode(draft), addSourceFileComment=False)  # flattened, so that it stands alone
    except (OSError, Tf.ErrorException) as error:
        reason = error.strerror if isinstance(error, OSError) else error.args[0].commentary
        raise SensorSimError(f"{out}: cannot write it: {reason}") from None
    print(f"{out}: {presets.title(authored.values)} at {prim.GetPath()}, {rate_hz:g} Hz")
    return 0
