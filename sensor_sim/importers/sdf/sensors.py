"""A ray <sensor> as a lidar prim that has its beams, rate, range, noise, topics and frame."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, Vt

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Prim, Types, apply_schema, set_attribute
from sensor_sim.importers.sdf.cameras import CAMERA_TYPES, add_camera
from sensor_sim.importers.sdf.elements import ALL_BITS, bits, count, number, raw_pose, text
from sensor_sim.importers.sdf.imus import add_imu
from sensor_sim.importers.sdf.outputs import (
    VISIBILITY_MASK,
    classic_frame,
    classic_topic,
    default_topic,
    noise_of,
    ros_name,
    ros_plugin,
    tf_name,
    written_frame,
)
from sensor_sim.lidar.core.attributes import CORE, SCHEMA, STATES
from sensor_sim.lidar.profile import MAX_BEAMS
from sensor_sim.lidar.tracing.scatter import BRIGHTEST_RETRO
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import where

logger = logging.getLogger(__name__)

RAY_TYPES = "gpu_lidar", "lidar", "ray", "gpu_ray"
SERVED_TYPES = *RAY_TYPES, *CAMERA_TYPES, "imu"
_SCAN, _CLOUD = "gazebo_scan", "gazebo"


class _Outputs(NamedTuple):
    topics: dict[str, str]  # by layout
    frame: str
    noise_m: float = 0  # what a ROS plugin adds


def add_sensor(
    author: Author,
    link: Prim,
    sensor: Element,
    scope: Sequence[str],
    pose: Floats | None = None,
    world: str = "default",
) -> Prim | None:
    """Add a <sensor> to a link, if it is a lidar, a depth camera or an IMU. Gives its prim, if it sees anything.

    `scope` holds the names of its models and then its link's. `pose` is in the link, and by default as it is written.
    """
    if sensor.get("type") not in SERVED_TYPES:
        return None
    pose = raw_pose(sensor.find("pose")) if pose is None else pose
    if sensor.get("type") in CAMERA_TYPES:
        return add_camera(author, link, sensor, scope, pose, world)
    if sensor.get("type") == "imu":
        add_imu(author, link, sensor, scope, pose, world)
        return None
    name = sensor.get("name", "lidar")
    rays = next((each for each in sensor if each.tag in ("lidar", "ray")), None)
    if rays is None:
        logger.warning("%s is left out: it has no <lidar> and no <ray>", where(sensor))
        return None
    outputs = _plugin_outputs(sensor, scope) or _bridged_outputs(sensor, scope, world)
    bias_m, sigma_m = noise_of(rays)
    azimuths, elevations = _fan(rays, "scan/horizontal", 640), _fan(rays, "scan/vertical", 1)
    beams = len(azimuths) * len(elevations)
    near_m, far_m = number(rays, "range/min", 0), number(rays, "range/max", 0)
    if beams > MAX_BEAMS:
        raise SensorSimError(f"{where(sensor)} has {beams:,} beams; the limit is {MAX_BEAMS:,}")

    prim = author.prim(link, name, "OmniLidar", pose)
    apply_schema(prim, SCHEMA)
    core = {
        "scanType": "SOLID_STATE",
        "instantLidar": True,
        "numberOfEmitters": beams,
        "numberOfChannels": beams,
        "maxReturns": 1,
        "nearRangeM": near_m,
        "rangeOffsetM": near_m,
        "farRangeM": far_m,
        "minDistBetweenEchosM": 0,
        "minReflectance": 0,
        "rangeAccuracyM": 0,
        "azimuthErrorStd": 0,
        "intensityScalePercent": 100 * BRIGHTEST_RETRO,
    }
    for attribute in (each for each in CORE.attributes if each.name in core):
        set_attribute(prim, CORE.prefix + attribute.name, attribute.usd_type, core[attribute.name])
    columns: dict[str, NDArray[np.generic]] = {
        "azimuthDeg": -np.tile(azimuths, len(elevations)),
        "elevationDeg": np.repeat(elevations, len(azimuths)),
        "fireTimeNs": np.zeros(beams, np.uint32),
        "channelId": np.repeat(np.arange(len(elevations), dtype=np.uint32), len(azimuths)),
        **({"distanceCorrectionM": np.full(beams, -bias_m)} if bias_m else {}),
    }
    for column, values in columns.items():
        is_whole = values.dtype == np.uint32
        kind, array = (Types.UIntArray, Vt.UIntArray) if is_whole else (Types.FloatArray, Vt.FloatArray)
        set_attribute(prim, f"{STATES.prefix}s001:{column}", kind, array.FromNumpy(values))
    set_attribute(prim, "omni:sensor:frameRate", Types.Double2, Gf.Vec2d(number(sensor, "update_rate", 0), 1))
    set_attribute(prim, "sensorSim:axes", Types.Token, "iso")
    set_attribute(prim, "sensorSim:gpuLidar", Types.Bool, True)
    set_attribute(prim, "sensorSim:rangeNoiseM", Types.Float, float(np.hypot(sigma_m, outputs.noise_m)))
    set_attribute(prim, "sensorSim:layout", Types.Token, " ".join(outputs.topics))
    set_attribute(prim, "sensorSim:topics", Types.TokenArray, list(map(ros_name, outputs.topics.values())))
    set_attribute(prim, "sensorSim:frameId", Types.Token, tf_name(outputs.frame))
    if (mask := bits(rays, "visibility_mask")) != ALL_BITS:
        prim.customData[VISIBILITY_MASK] = str(mask)
    return prim


def _fan(rays: Element, path: str, usual: int) -> Floats:
    """The angles in degrees, with both ends among them."""
    samples = count(rays, f"{path}/samples", usual)
    if samples > MAX_BEAMS:
        raise SensorSimError(f"{where(rays)} has {samples:,} samples; the limit is {MAX_BEAMS:,}")
    ends = number(rays, f"{path}/min_angle", 0), number(rays, f"{path}/max_angle", 0)
    return np.degrees(np.linspace(*ends, max(samples, 1)))


def _bridged_outputs(sensor: Element, scope: Sequence[str], world: str) -> _Outputs:
    """What ros_gz_bridge gives when it keeps Gazebo's names."""
    topic = text(sensor, "topic") or f"{default_topic(sensor, scope, world)}/scan"
    frame = written_frame(sensor) or "/".join([*scope, sensor.get("name", "lidar")])
    return _Outputs({_SCAN: topic, _CLOUD: f"{topic}/points"}, frame)


def _plugin_outputs(sensor: Element, scope: Sequence[str]) -> _Outputs | None:
    """What a ROS plugin of Gazebo Classic publishes."""
    if (plugin := ros_plugin(sensor)) is None:
        return None
    library, output = plugin.get("filename", ""), text(plugin, "output_type")
    is_scan = "LaserScan" in output if output else bool(re.search(r"ros_(gpu_)?laser", library))
    noise_m = number(plugin, "gaussianNoise", 0) or number(plugin, "gaussian_noise", 0)
    frame = classic_frame(plugin, scope)
    return _Outputs({_SCAN if is_scan else _CLOUD: classic_topic(plugin)}, frame, noise_m)
