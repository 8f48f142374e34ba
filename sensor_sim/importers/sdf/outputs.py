"""What every kind of <sensor> says of its topics, its frame and its noise."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from sensor_sim.importers.authoring import legal_name
from sensor_sim.importers.sdf.elements import number, text

VISIBILITY_MASK = "visibilityMask"  # a key of the prim's custom data


def default_topic(sensor: Element, scope: Sequence[str], world: str) -> str:
    """What Gazebo's topics start with, for a sensor that has no <topic>."""
    models = "".join(f"model/{model}/" for model in scope[:-1])
    return f"world/{world}/{models}link/{scope[-1]}/sensor/{sensor.get('name', 'lidar')}"


def written_frame(sensor: Element) -> str:
    return next(filter(None, (text(sensor, tag) for tag in ("frame_id", "gz_frame_id", "ignition_frame_id"))), "")


def ros_plugin(sensor: Element) -> Element | None:
    """A sensor's ROS plugin for Gazebo Classic, if it has one."""
    return next((each for each in sensor.iterfind("plugin") if "gazebo_ros" in each.get("filename", "")), None)


def classic_frame(plugin: Element, scope: Sequence[str]) -> str:
    """The frame that a ROS plugin names, or else its link's."""
    return text(plugin, "frame_name") or text(plugin, "frameName") or scope[-1]


def classic_topic(plugin: Element) -> str:
    """The topic of a ROS plugin with one output."""
    rules = (text(each, ".") for each in plugin.iterfind("ros/*"))
    remapped = next((rule.partition(":=")[2] for rule in rules if rule.startswith("~/out:=")), "")
    topic = remapped or text(plugin, "topicName") or f"{plugin.get('name', '')}/out"
    namespace = "" if topic.startswith("/") else text(plugin, "ros/namespace") or text(plugin, "robotNamespace")
    return f"{namespace}/{topic}"


def noise_of(parent: Element) -> tuple[float, float]:
    """The mean and the standard deviation of its <noise>."""
    is_noisy = (parent.findtext("noise/type") or "").strip() != "none" and parent.find("noise[@type='none']") is None
    return is_noisy * number(parent, "noise/mean", 0), is_noisy * number(parent, "noise/stddev", 0)


def ros_name(topic: str) -> str:
    """Gazebo allows more in a topic's name than ROS does. The result is relative, so a node's namespace applies."""
    return "/".join(re.sub("_+", "_", legal_name(part)) for part in topic.split("/") if part)


def tf_name(frame: str) -> str:
    """A frame's name with slashes for Gazebo's `::`, and none in front."""
    return frame.replace("::", "/").lstrip("/")
