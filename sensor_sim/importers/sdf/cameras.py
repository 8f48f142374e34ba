"""A depth or RGB-D <sensor> as a Camera prim that has its lens, limits, rate, noise, topics and frames."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from sensor_sim.camera.model import MODEL
from sensor_sim.camera.stereo import MEASURED_DEPTH
from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Prim, set_attribute
from sensor_sim.importers.sdf.elements import ALL_BITS, bits, count, is_true, number, raw_pose, text
from sensor_sim.importers.sdf.outputs import (
    VISIBILITY_MASK,
    classic_frame,
    default_topic,
    noise_of,
    ros_name,
    ros_plugin,
    tf_name,
    written_frame,
)
from sensor_sim.rigid import Floats, compose
from sensor_sim.scene.xml import where
from sensor_sim.sensors.attributes import Authored

logger = logging.getLogger(__name__)

RGBD_TYPES = "rgbd_camera", "rgbd"
CAMERA_TYPES = "depth_camera", "depth", *RGBD_TYPES
_DRAWN_FROM = 0.9  # of the near limit: Gazebo passes what is nearer, and reports the rest as too near
_CLASSIC_TOPICS = {  # by layout: that of ROS 2, and the element that names it in ROS 1
    "depth": ("depth/image_raw", "depthImageTopicName"),
    "depth_info": ("depth/camera_info", "depthImageCameraInfoTopicName"),
    "color": ("image_raw", "imageTopicName"),
    "color_info": ("camera_info", "cameraInfoTopicName"),
    "gazebo": ("points", "pointCloudTopicName"),
}


class _Outputs(NamedTuple):
    topics: dict[str, str]  # by layout
    optical_frame: str
    limits_m: tuple[float, float]  # of the depth, where they are tighter than the <clip>


def add_camera(
    author: Author, link: Prim, sensor: Element, scope: Sequence[str], pose: Floats, world: str
) -> Prim | None:
    """Add a camera to a link. One that cannot run is left out, so that it stops none of the world's other sensors."""
    try:
        values, mask = _values(sensor, scope, world)
        authored = Authored(where(sensor), "Camera", (), values)
        MODEL.read(authored)
        if ros_plugin(sensor) is not None:  # only Gazebo Classic reads this pose
            pose = compose(pose, raw_pose(sensor.find("camera/pose")))
    except SensorSimError as error:
        logger.warning("the camera '%s' is left out: %s", sensor.get("name", ""), error)
        return None
    prim, rows = author.prim(link, sensor.get("name", "camera"), "Camera", pose), MODEL.attributes(authored)
    for name, value in values.items():
        set_attribute(prim, name, rows[name].usd_type, rows[name].for_usd(value))
    if mask != ALL_BITS:
        prim.customData[VISIBILITY_MASK] = str(mask)
    return prim


def _values(sensor: Element, scope: Sequence[str], world: str) -> tuple[dict[str, Any], int]:
    """A camera's attributes by full name, and its visibility mask."""
    if (camera := sensor.find("camera")) is None:
        raise SensorSimError(f"{where(sensor)} has no <camera>")
    plugin = ros_plugin(sensor)
    if is_true((camera if plugin is None else plugin).findtext("triggered")):
        raise SensorSimError(f"{where(sensor)} waits for a trigger, which only Gazebo can take")
    outputs = _bridged(sensor, camera, scope, world) if plugin is None else _classic(sensor, plugin, scope)
    own_frame = "/".join([*scope, sensor.get("name", "camera")])
    frame = own_frame if plugin is not None else written_frame(sensor) or own_frame
    optical = outputs.optical_frame or frame
    if frame == optical and (outputs.optical_frame or "optical" in frame.rpartition("/")[2]) and frame != own_frame:
        frame = own_frame
    size = count(camera, "image/width", 320), count(camera, "image/height", 240)
    near_m, far_m = number(camera, "clip/near", 0.1), number(camera, "clip/far", 100)
    bias_m, sigma_m = noise_of(camera) if plugin is None else (0, 0)  # Gazebo Classic adds none to a depth sensor
    own = {
        "axes": "iso",
        "gazeboCamera": True,
        "resolution": size,
        "outputs": [MEASURED_DEPTH, *["LdrColor"] * ("color" in outputs.topics)],
        "clippingRangeM": (near_m * (_DRAWN_FROM if plugin is None else 1), far_m),
        "minDepthM": max(near_m, outputs.limits_m[0]),
        "maxDepthM": outputs.limits_m[1],
        "maxDistanceM": far_m if plugin is None else 0,
        "depthNoiseM": sigma_m,
        "depthBiasM": bias_m,
        "layout": " ".join(outputs.topics),
        "topics": list(map(ros_name, outputs.topics.values())),
        "frameId": tf_name(frame),
        "opticalFrameId": tf_name(optical),
    }
    values = {f"sensorSim:{name}": value for name, value in own.items()} | _lens(camera, size)
    return values | {"omni:sensor:frameRate": (number(sensor, "update_rate", 0), 1)}, bits(camera, "visibility_mask")


def _lens(camera: Element, size: tuple[int, int]) -> dict[str, Any]:
    """Gazebo distorts no depth image. It counts pixels from their corners, and OpenCV from their middles."""
    if (intrinsics := camera.find("lens/intrinsics")) is None:
        if not 0 < (fov_rad := number(camera, "horizontal_fov", 1.047)) < math.pi:
            raise SensorSimError(f"{where(camera)}: <horizontal_fov> is {fov_rad:g}, but must be from 0 to pi radians")
        return {"sensorSim:fovDeg": math.degrees(fov_rad)}
    if number(intrinsics, "s", 0):
        logger.warning("%s: the skew <s> has no effect", where(intrinsics))
    focal = {name: number(intrinsics, name, 277) for name in ("fx", "fy")}
    centre = {name: number(intrinsics, name, usual) - 0.5 for name, usual in (("cx", 160), ("cy", 120))}
    values = {"imageSize": size, **focal, **centre}
    return {f"omni:lensdistortion:opencvPinhole:{name}": value for name, value in values.items()}


def _bridged(sensor: Element, camera: Element, scope: Sequence[str], world: str) -> _Outputs:
    """What ros_gz_bridge gives when it keeps Gazebo's names."""
    topic, optical = text(sensor, "topic").rstrip("/"), text(camera, "optical_frame_id")
    if sensor.get("type") in RGBD_TYPES:
        ends = {"depth": "depth_image", "depth_info": "camera_info", "color": "image", "gazebo": "points"}
        topics = {layout: f"{topic or default_topic(sensor, scope, world)}/{end}" for layout, end in ends.items()}
        limits_m = number(camera, "depth_camera/clip/near", 0), number(camera, "depth_camera/clip/far", 0)
        return _Outputs(topics, optical, limits_m)
    topic = topic or f"{default_topic(sensor, scope, world)}/depth_image"
    info = f"{topic.rpartition('/')[0]}/camera_info"
    return _Outputs({"depth": topic, "depth_info": info, "gazebo": f"{topic}/points"}, optical, (0, 0))


def _classic(sensor: Element, plugin: Element, scope: Sequence[str]) -> _Outputs:
    """What a ROS plugin of Gazebo Classic publishes."""
    name = text(plugin, "camera_name") or text(plugin, "cameraName") or sensor.get("name", "camera")
    namespace = text(plugin, "ros/namespace") or text(plugin, "robotNamespace")
    remapped = dict(rule.split(":=", 1) for each in plugin.iterfind("ros/*") if ":=" in (rule := text(each, ".")))
    topics = {}
    for layout, (usual, element) in _CLASSIC_TOPICS.items():
        topic = written if (written := text(plugin, element) or usual).startswith("/") else f"{name}/{written}"
        topic = remapped.get(topic) or remapped.get(re.sub("/+", "/", f"/{namespace}/{topic}")) or topic
        topics[layout] = topic if topic.startswith("/") else f"{namespace}/{topic}"
    if ros_name(topics["color_info"]) == ros_name(topics["depth_info"]):
        del topics["color_info"]
    nearest_m = number(plugin, "min_depth", number(plugin, "pointCloudCutoff", 0.4))
    farthest_m = number(plugin, "max_depth", number(plugin, "pointCloudCutoffMax", 0))
    frame = classic_frame(plugin, scope)
    return _Outputs(topics, frame, (nearest_m, farthest_m))
