"""The robot's URDF, from the topic on which robot_state_publisher latches it."""

import logging
import time
from dataclasses import replace
from typing import Any

from rclpy.node import Node

from sensor_sim.rig import Options
from sensor_sim.rig.values import fill
from sensor_sim.ros.topics import subscribe
from sensor_sim.runner import RunConfig
from sensor_sim.wire.messages import Qos, Topic

logger = logging.getLogger(__name__)

REMINDER_S = 5.0


def description_topic(name: str) -> Topic:
    return Topic(name, "std_msgs/msg/String", Qos(transient_local=True, depth=1))


def with_description(node: Node, config: RunConfig) -> RunConfig:
    """If `robot` names a topic, this waits for its message."""
    if not (name := fill(Options, config.parameters).robot_topic):
        return config
    messages: list[Any] = []
    subscription = subscribe(node, description_topic(name), messages.append)
    reminder_s = time.monotonic() + REMINDER_S
    while not (messages and messages[-1].data) and node.context.ok():
        node.executor.spin_once(0.1)
        if time.monotonic() > reminder_s:
            reminder_s += REMINDER_S
            logger.warning("waiting for the robot on %s; is robot_state_publisher running?", subscription.topic_name)
    node.destroy_subscription(subscription)
    return replace(config, description=messages[-1].data if messages else "")
