"""What a parameter file can say, as tables: each setting has its default, its parser and its meaning."""

import difflib
import logging
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.rig.names import LONGEST_NAME, TOPIC_NAME
from sensor_sim.rig.values import angles, fill, flag, number, one_of, setting, setting_names, text, texts, triple, whole
from sensor_sim.rig.weather import WEATHER_PARAMETERS
from sensor_sim.sensors.model import models_of

logger = logging.getLogger(__name__)

ZERO = (0.0, 0.0, 0.0)
LONGEST_TOPIC = 200
MOUNT_SETTINGS = ("firetimes", "rate_hz", "parent", "xyz", "rpy", "variants")


def frame_name(value: Any) -> str:
    name = text(value).removeprefix("/")  # tf2 drops the leading slash of ROS 1
    if not re.fullmatch(r"[^\s/\0][^\s\0]*", name):
        raise ValueError("a tf frame's name cannot be empty or hold spaces")
    return name


def topic_name(value: Any) -> str:
    name = text(value)
    if len(name) > LONGEST_TOPIC or not TOPIC_NAME.fullmatch(name):
        raise ValueError("each part of a topic's name is a letter, then ASCII letters, digits or single underscores")
    return name


def topic_names(value: Any) -> tuple[str, ...]:
    return tuple(map(topic_name, texts(value)))


def layout_names(value: Any) -> tuple[str, ...]:
    """Whether they exist is for the code that publishes them to say."""
    names = tuple(" ".join(texts(value)).lower().replace("-", "_").replace(",", " ").split())
    if len(set(names)) < len(names):
        raise ValueError("a layout is named twice")
    return names


def xacro_words(value: Any) -> tuple[str, ...]:
    """A list of NAME:=VALUE, or one text of those as on xacro's command line."""
    words = shlex.split(value) if isinstance(value, str) else texts(value)
    if not all(word.find(":=") > 0 for word in words):
        raise ValueError("each entry must be NAME:=VALUE")
    return tuple(words)


@dataclass(frozen=True)
class Options:
    """The parameters that the node, `record`, `preview` and `check` share."""

    device: str = setting("auto", text, "auto, cpu, cuda or cuda:N")
    seed: int = setting(0, whole, "Seed of all noise")
    products: tuple[str, ...] = setting((), texts, "The products to run; all by default")
    world_frame: str = setting("world", frame_name, "The tf frame that poses are measured in")
    frame_prefix: str = setting("", frame_name, "Put before the frame ids that we choose")
    publish_tf: bool = setting(True, flag, "Publish the frames that we own")
    publish_true_pose: bool = setting(False, flag, "Link the tf tree of each followed frame to world_frame")
    ground_truth: bool = setting(False, flag, "Add InstanceId and ClassId to native clouds; publish ids and boxes")
    asset_roots: tuple[str, ...] = setting((), texts, "Where a world's assets are: each is FOLDER or PREFIX=FOLDER")
    skip_missing_assets: bool = setting(False, flag, "Run without the geometry that is not found")
    loop: bool = setting(False, flag, "Repeat the stage's animation")
    stage_time_offset: float = setting(0.0, number, "Seconds added to the clock to give stage time")
    stage_xyz: tuple[float, ...] = setting(ZERO, triple, "The stage's origin in world_frame, in metres")
    stage_rpy: tuple[float, ...] = setting(ZERO, angles, "The stage's orientation in world_frame, in radians")
    robot: str = setting("", text, "A URDF or xacro file, or the topic robot_description")
    xacro_arguments: tuple[str, ...] = setting((), xacro_words, "For a robot or a world: each is NAME:=VALUE")
    joint_states: str = setting("joint_states", topic_name, "The topic that gives the robot's joints where tf does not")

    @property
    def robot_topic(self) -> str:
        """`robot`, if it is a topic and not a file."""
        is_file = os.path.isfile(self.robot)  # noqa: PTH113 (Path's raises for a long name)
        return self.robot if TOPIC_NAME.fullmatch(self.robot) and not is_file else ""


@dataclass(frozen=True)
class SensorSettings:
    """`<sensor>.*`. With a `model` it adds a sensor; without one it configures a sensor of the stage."""

    model: str = setting("", text, "A preset's name, a USD asset or a calibration file")
    firetimes: str = setting("", text, "The firetime file that goes with a Hesai angle file")
    rate_hz: float = setting(0.0, number, "A real lidar's motor speed; its firing rate stays the same")
    parent: str = setting("", text, "A prim's path, a tf frame or another mounted sensor's; the world by default")
    xyz: tuple[float, ...] = setting(ZERO, triple, "Position on the parent, in metres")
    rpy: tuple[float, ...] = setting(ZERO, angles, "Roll, pitch and yaw on the parent, in radians")
    ignore: tuple[str, ...] = setting((), texts, "Prims that this sensor does not see")
    imu: bool | None = setting(None, flag, "Run its IMU: a built-in one, or one that a file declares")
    layout: tuple[str, ...] = setting((), layout_names, "One layout or several")
    topic: tuple[str, ...] = setting((), topic_names, "A topic for each layout, in the same order")
    frame_id: str = setting("", frame_name, "The sensor's tf frame")
    reliability: str = setting("reliable", one_of("reliable", "best_effort"), "QoS of its topics")
    depth: int = setting(10, whole, "QoS history of its topics")
    variants: Mapping[str, str] = field(default_factory=dict)  # `<sensor>.variants.<set>`
    options: Mapping[str, Any] = field(default_factory=dict)  # of its layouts, which check them
    attributes: Mapping[str, Any] = field(default_factory=dict)  # every other `<sensor>.*`

    @property
    def on_prim(self) -> bool:
        return self.parent.startswith("/")


@dataclass(frozen=True)
class Follow:
    """`follow.<key>.*`: a pose that comes from outside the stage."""

    key: str
    prim: str = setting("", text, "The prim that moves with it")
    frame: str = setting("", frame_name, "The tf frame whose pose it is; the key by default")
    topic: str = setting("", topic_name, "An Odometry or PoseStamped topic that gives the pose; tf by default")
    trajectory: str = setting("", text, "A TUM file that gives the pose")

    @property
    def tf_frame(self) -> str:
        return self.frame or self.key


def read_settings(parameters: Mapping[str, Any]) -> tuple[Options, dict[str, SensorSettings], tuple[Follow, ...]]:
    groups = _groups({name: value for name, value in parameters.items() if name not in WEATHER_PARAMETERS})
    groups.pop("qos_overrides", None)
    followed = groups.pop("follow", {})
    if stray := [name for name in followed if "." not in name]:
        raise SensorSimError(f"parameter follow.{stray[0]} needs a name between, as in follow.base_link.{stray[0]}")
    follows = tuple(_read_follow(key, values) for key, values in _groups(followed).items())
    mapped = [f"{prefix}={folder}" for prefix, folder in groups.pop("asset_roots", {}).items()]  # given as a mapping
    options = fill(Options, parameters)
    named = [f"{name}:={_as_typed(value)}" for name, value in groups.pop("xacro_arguments", {}).items()]
    options = replace(
        options, asset_roots=(*options.asset_roots, *mapped), xacro_arguments=(*options.xacro_arguments, *named)
    )
    _warn_of_degrees("stage_rpy", options.stage_rpy)
    return options, {name: _read_sensor(name, values) for name, values in groups.items()}, follows


def _as_typed(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _groups(parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for name, value in parameters.items():
        group, dot, rest = name.partition(".")
        if dot:
            groups.setdefault(group, {})[rest] = value
    return groups


def _read_follow(key: str, values: Mapping[str, Any]) -> Follow:
    known = setting_names(Follow)
    for name in values.keys() - known:
        raise SensorSimError(f"there is no parameter follow.{key}.{name}{suggestion(name, known)}")
    follow = fill(Follow, values, f"follow.{key}.", key=key)
    if follow.topic and follow.trajectory:
        raise SensorSimError(f"follow.{key} has both a topic and a trajectory; give one")
    if not (follow.prim or follow.topic or follow.trajectory):
        raise SensorSimError(f"follow.{key} does nothing: give it a prim, a topic or a trajectory")
    return follow


def _read_sensor(name: str, values: Mapping[str, Any]) -> SensorSettings:
    variants = {key: str(value) for key, value in _groups(values).get("variants", {}).items()}
    known = setting_names(SensorSettings)
    attributes = {key: value for key, value in values.items() if key not in known and not key.startswith("variants.")}
    options = {key: attributes.pop(key) for key in list(attributes) if _is_layout_option(key)}
    settings = fill(SensorSettings, values, f"{name}.", variants=variants, options=options, attributes=attributes)
    _warn_of_degrees(f"{name}.rpy", settings.rpy)
    if settings.model and not re.fullmatch(rf"(?!.*__)[A-Za-z]\w{{0,{LONGEST_NAME}}}", name, re.ASCII):
        raise SensorSimError(f"the sensor name '{name}' must be a letter, then letters, digits or single underscores")
    if not settings.model and (given := [key for key in values if key.partition(".")[0] in MOUNT_SETTINGS]):
        raise SensorSimError(f"parameter {name}.{given[0]} needs {name}.model, which says what to mount")
    for key in (key for key in values if key.startswith("imu.")):
        raise SensorSimError(f"parameter {name}.{key}: a built-in IMU has a name of its own, so write {name}_{key}")
    if len(settings.topic) > max(len(settings.layout), 1):
        raise SensorSimError(f"parameter {name}.topic has more entries than {name}.layout")
    if not 0 < settings.depth < 2**31:
        raise SensorSimError(f"parameter {name}.depth is {settings.depth}, but it must be from 1 to {2**31 - 1}")
    return settings


def _is_layout_option(key: str) -> bool:
    """Whether it is a lower-case word that is neither a setting nor an attribute, nor a misspelling of one."""
    if not re.fullmatch(r"[a-z_]+", key):
        return False
    rows = (
        row for kind in SENSOR_TYPES for model in models_of(kind) for table in model.tables for row in table.attributes
    )
    taken = [*setting_names(SensorSettings), *(row.name.lower() for row in rows)]
    return not difflib.get_close_matches(key, taken, n=1, cutoff=0.7)


def _warn_of_degrees(name: str, radians: tuple[float, ...]) -> None:
    """Radians are seldom round numbers, and those past a half turn are seldom anything but a share of pi."""
    for angle in radians:
        is_round = abs(angle) >= 1 and not angle % 0.5
        if is_round or (abs(angle) > math.pi and abs(math.remainder(angle, math.pi / 12)) > 0.02):
            message = "parameter %s is in radians, so its %g is %.0f degrees; for %g degrees write %.4f"
            logger.warning(message, name, angle, math.degrees(angle), angle, math.radians(angle))
