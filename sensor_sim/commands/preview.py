"""Draw each sensor's first scan: lidar points by height, and radar detections by velocity."""

import argparse
import logging
from pathlib import Path

from sensor_sim.bag.offline import OfflineRun
from sensor_sim.bag.picture import Cloud, clouds_of, draw
from sensor_sim.commands.offline_arguments import add_offline_arguments, count, offline_config
from sensor_sim.errors import SensorSimError
from sensor_sim.sensors.schedule import Schedule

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
    offline = OfflineRun(offline_config(arguments))
    clouds = _first_scans(offline, offline.span(arguments.start, 1e-9)[0])
    try:
        draw(clouds, arguments.width, max(arguments.width * 9 // 16, 1)).save(arguments.output)
    except OSError as error:
        raise SensorSimError(f"cannot write {arguments.output}: {error.strerror or error}") from None
    logger.info("%s shows %s points", arguments.output, f"{sum(len(cloud.points) for cloud in clouds):,}")
    return 0


def _first_scans(offline: OfflineRun, start_ns: int) -> list[Cloud]:
    sim = offline.sim
    schedules = {key: product.profile.schedule for key, product in sim.products.items() if product.runs}
    clouds: dict[str, list[Cloud]] = {}
    for first_ns, end_ns in sorted({_first_window(schedule, start_ns) for schedule in schedules.values()}):
        sim.reset_ns(first_ns)
        for key, output in offline.step_to_ns(end_ns).items():
            if output.frames and _first_window(schedules[key], start_ns) == (first_ns, end_ns):
                clouds[key] = clouds_of(output.frames[0].scan, sim.products[key], sim.scene)
    for key in schedules:
        if not any(len(cloud.points) for cloud in clouds.get(key, ())):
            logger.warning("%s gives no points at this time; `sensor-sim check` says where it looks", key)
    if not clouds:
        raise SensorSimError("no sensor gave a scan, so there is nothing to draw")
    return [cloud for key in schedules for cloud in clouds.get(key, ())]


def _first_window(schedule: Schedule, start_ns: int) -> tuple[int, int]:
    scan = schedule.first_from(start_ns)
    return schedule.start_ns(scan), schedule.start_ns(scan + 1)
