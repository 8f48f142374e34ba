"""An imu <sensor> as a prim that has its rate, noise, topic and frame. It runs once a rig names it."""

import logging
import math
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Prim, set_attribute
from sensor_sim.importers.sdf.elements import is_true, number, text
from sensor_sim.importers.sdf.outputs import (
    classic_frame,
    classic_topic,
    default_topic,
    ros_name,
    ros_plugin,
    tf_name,
    written_frame,
)
from sensor_sim.imu.model import MODEL
from sensor_sim.registry import GAZEBO_IMU, IMU_TYPE
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import where
from sensor_sim.sensors.attributes import Authored

logger = logging.getLogger(__name__)

_EVERY_STEP_HZ = 1000  # of Gazebo's usual physics, for a sensor that has no rate
_NO_RANGE = 1e9


def add_imu(author: Author, link: Prim, sensor: Element, scope: Sequence[str], pose: Floats, world: str) -> None:
    """Add an IMU to a link. One that cannot run is left out, so that it stops none of the world's other sensors."""
    try:
        authored = Authored(where(sensor), IMU_TYPE, (), _values(sensor, scope, world))
        MODEL.read(authored)
    except SensorSimError as error:
        logger.warning("the IMU '%s' is left out: %s", sensor.get("name", ""), error)
        return
    prim, rows = author.prim(link, sensor.get("name", "imu"), GAZEBO_IMU, pose), MODEL.attributes(authored)
    for name, value in authored.values.items():
        set_attribute(prim, name, rows[name].usd_type, rows[name].for_usd(value))


def _values(sensor: Element, scope: Sequence[str], world: str) -> dict[str, Any]:
    rate_hz = number(sensor, "update_rate", 0) or _EVERY_STEP_HZ
    if (plugin := ros_plugin(sensor)) is None:
        topic = text(sensor, "topic") or f"{default_topic(sensor, scope, world)}/imu"
        frame = written_frame(sensor) or "/".join([*scope, sensor.get("name", "imu")])
    else:
        topic, frame = classic_topic(plugin), classic_frame(plugin, scope)
    own: dict[str, Any] = {
        "layout": "imu",
        "topics": [ros_name(topic)],
        "frameId": tf_name(frame),
        "orientation": is_true(sensor.findtext("imu/enable_orientation", "true")),
    }
    for part, tag in (("gyro", "angular_velocity"), ("accel", "linear_acceleration")):
        noises = [each for each in sensor.iterfind(f"imu/{tag}/*/noise") if each.get("type") != "none"]
        own |= {part + name: value for name, value in _errors(noises, abs(rate_hz)).items()}
    return {f"sensorSim:{name}": value for name, value in own.items()} | {"omni:sensor:frameRate": (rate_hz, 1)}


def _errors(noises: list[Element], rate_hz: float) -> dict[str, Any]:
    """Every axis gets the figures of the worst. Gazebo's <stddev> is that of one reading."""

    def worst(name: str) -> float:
        return max((abs(number(each, name, 0)) for each in noises), default=0)

    return {
        "NoiseDensity": worst("stddev") / math.sqrt(rate_hz),
        "BiasInstability": 0,
        "RandomWalk": worst("dynamic_bias_stddev") * bool(worst("dynamic_bias_correlation_time")),
        "TurnOnBias": math.hypot(worst("mean"), worst("bias_mean"), worst("bias_stddev")),
        "Range": _NO_RANGE,
    }
