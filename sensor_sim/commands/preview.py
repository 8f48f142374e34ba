"""Draw each sensor's first scan: by default, lidar points by height and radar detections by velocity."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sensor_sim.bag.offline import OfflineRun
from sensor_sim.commands.offline_arguments import add_offline_arguments, count, offline_config
from sensor_sim.errors import SensorSimError
from sensor_sim.files import replacing
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.outputs import Scan
from sensor_sim.viewer import decode
from sensor_sim.viewer.clouds import Cloud, clouds_of, frame_poses, sensor_poses
from sensor_sim.viewer.colours import COLOURS, with_truth_for
from sensor_sim.viewer.picture import Picture
from sensor_sim.viewer.range_image import range_images
from sensor_sim.wire.messages import Message

logger = logging.getLogger(__name__)

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
MAX_WIDTH = 4096
MOST_RANGE_IMAGES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_offline_arguments(parser)
    parser.add_argument("output", type=Path, help="the picture, such as scans.png")
    parser.add_argument("--width", type=count, default=1280, metavar="PIXELS", help="of a 16:9 picture")
    parser.add_argument("--colour", "--color", choices=COLOURS, default=COLOURS[0], help="of lidar points")
    parser.add_argument("--above", action="store_true", help="look straight down, with x to the right and y up")
    parser.add_argument("--boxes", action="store_true", help="draw the boxes of labelled objects")
    parser.add_argument("--scale", action="store_true", help="draw rings of distance, and a key to the colours")
    parser.add_argument("--range-image", action="store_true", help="add each lidar's range image beneath")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix.lower() not in SUFFIXES:
        raise SensorSimError(f"the picture {arguments.output} must end in one of {', '.join(SUFFIXES)}")
    if arguments.width > MAX_WIDTH:
        raise SensorSimError(f"--width is {arguments.width}; the limit is {MAX_WIDTH}")
    offline = OfflineRun(with_truth_for(offline_config(arguments), arguments.colour))
    scans, scene = _first_scans(offline, arguments.start), offline.sim.scene
    clouds = [cloud for key, scan in scans.items() for cloud in _clouds(offline, key, scan, arguments.colour)]
    times_ns = [sum(scan.firing_window_ns) // 2 for scan in scans.values()] or [offline.start_after(arguments.start)]
    clouds = clouds or [cloud for key in offline.sim.streams for cloud in _places(offline, key, times_ns[0])]
    if not clouds:
        raise SensorSimError("no sensor has a pose at this time, so there is nothing to draw")
    picture = Picture(clouds, arguments.width, arguments.colour, arguments.above)
    if arguments.boxes:
        boxes = scene.boxes(times_ns[0])
        picture.add_boxes(boxes)
        if not len(boxes):
            logger.warning("there are no boxes, since no object has a semantic label")
    if arguments.scale:
        picture.add_scale(scene.classes)
    if arguments.range_image:
        _add_range_images(picture, offline, scans, arguments.width)
    try:
        with replacing(arguments.output) as draft:
            picture.finish().save(draft)
    except OSError as error:
        raise SensorSimError(f"cannot write {arguments.output}: {error.strerror or error}") from None
    logger.info("%s shows %s points", arguments.output, f"{sum(len(cloud.points) for cloud in clouds):,}")
    return 0


def _first_scans(offline: OfflineRun, start_s: float) -> dict[str, Scan]:
    scans = offline.first_scans(offline.start_after(start_s))
    if not scans and offline.sim.streams:  # an IMU has no scans, but it has a place
        return {}
    if not scans:
        raise SensorSimError("no sensor gave a scan, so there is nothing to draw")
    starts_ns, ends_ns = zip(*(scan.firing_window_ns for scan in scans.values()), strict=True)
    offline.check_poses((min(starts_ns), max(ends_ns)))
    return {key: scan for key, scan in scans.items() if offline.needs.is_posed(key, scan.firing_window_ns)}


def _clouds(offline: OfflineRun, key: str, scan: Scan, colour: str) -> Iterator[Cloud]:
    """A lidar's or a radar's returns. Any other sensor gives its place, and the points that its topics hold."""
    product, scene = offline.sim.products[key], offline.sim.scene
    if product.model and product.model.modality.has_returns:
        yield from clouds_of(scan, product, scene, colour)
        return
    yield from _places(offline, key, scan.timestamp_ns)
    for encoder in offline.wire.encoders(key):
        bindings = {each.topic: each for each in encoder.bindings if each.topic.type in decode.POINT_TYPES}
        for sent in encoder.messages(scan, list(bindings.values())) if bindings else ():
            topic, data = (sent.topic, sent.cdr) if isinstance(sent, Message) else sent
            poses = frame_poses(scene, bindings[topic], product, scan.timestamp_ns)
            yield decode.cloud_of(topic.type, bytes(data), poses)


def _places(offline: OfflineRun, key: str, time_ns: int) -> Iterator[Cloud]:
    """An empty cloud at each of a product's sensors."""
    product = offline.sim.products[key]
    for path in product.sensor_paths:
        pose = sensor_poses(offline.sim.scene, path, product)(np.array([time_ns]))[0]
        if np.isfinite(pose).all():
            yield Cloud(False, pose, np.empty((0, 3)), {})


def _add_range_images(picture: Picture, offline: OfflineRun, scans: dict[str, Scan], width: int) -> None:
    names = offline.wire.names
    images = [
        (names[path], *image)
        for key, scan in scans.items()
        if isinstance(scan, LidarScan)
        for path, image in zip(offline.sim.products[key].sensor_paths, range_images(scan, width), strict=False)
    ]
    for image in images[:MOST_RANGE_IMAGES]:
        picture.add_range_image(*image)
    if not 0 < len(images) <= MOST_RANGE_IMAGES:
        logger.warning("range images are drawn of up to %d lidars, and there are %d", MOST_RANGE_IMAGES, len(images))
