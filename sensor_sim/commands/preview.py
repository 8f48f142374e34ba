"""Draw each sensor's first scan: lidar points by height, and radar detections by velocity."""

import argparse
import logging
from pathlib import Path

from sensor_sim.bag.offline import OfflineRun
from sensor_sim.bag.picture import Cloud, clouds_of, draw
from sensor_sim.commands.offline_arguments import add_offline_arguments, count, offline_config
from sensor_sim.errors import SensorSimError
from sensor_sim.files import replacing

logger = logging.getLogger(__name__)

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
MAX_WIDTH = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_offline_arguments(parser)
    parser.add_argument("output", type=Path, help="the picture, such as scans.png")
    parser.add_argument("--width", type=count, default=1280, metavar="PIXELS", help="of a 16:9 picture")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix.lower() not in SUFFIXES:
        raise SensorSimError(f"the picture {arguments.output} must end in one of {', '.join(SUFFIXES)}")
    if arguments.width > MAX_WIDTH:
        raise SensorSimError(f"--width is {arguments.width}; the limit is {MAX_WIDTH}")
    clouds = _first_clouds(OfflineRun(offline_config(arguments)), arguments.start)
    picture = draw(clouds, arguments.width, max(arguments.width * 9 // 16, 1))
    try:
        with replacing(arguments.output) as draft:
            picture.save(draft)
    except OSError as error:
        raise SensorSimError(f"cannot write {arguments.output}: {error.strerror or error}") from None
    logger.info("%s shows %s points", arguments.output, f"{sum(len(cloud.points) for cloud in clouds):,}")
    return 0


def _first_clouds(offline: OfflineRun, start_s: float) -> list[Cloud]:
    scans = offline.first_scans(offline.start_after(start_s))
    if not scans:
        raise SensorSimError("no sensor gave a scan, so there is nothing to draw")
    starts_ns, ends_ns = zip(*(scan.firing_window_ns for scan in scans.values()), strict=True)
    offline.check_poses((min(starts_ns), max(ends_ns)))
    posed = [key for key, scan in scans.items() if offline.needs.is_posed(key, scan.firing_window_ns)]
    if not posed:
        raise SensorSimError("no sensor has a pose at this time, so there is nothing to draw")
    return [cloud for key in posed for cloud in clouds_of(scans[key], offline.sim.products[key], offline.sim.scene)]
