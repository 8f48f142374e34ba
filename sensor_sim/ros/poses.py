"""Feeds the rig's poses from tf, Odometry, PoseStamped and JointState."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from sensor_sim.errors import SensorSimError
from sensor_sim.rig import Rig
from sensor_sim.ros.description import description_topic
from sensor_sim.ros.topics import subscribe
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.pose_messages import JOINT_STATE, TfReader, add_joint_message, add_pose_message
from sensor_sim.wire.messages import TF, TF_STATIC, Qos, Topic

logger = logging.getLogger(__name__)

DEPTH = 2000  # poses queue up while a scan is traced
SEARCH_S = 0.1
POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped")
ALL_TF = Topic(TF.name, TF.type, Qos(depth=DEPTH))
ALL_TF_STATIC = Topic(TF_STATIC.name, TF_STATIC.type, Qos(transient_local=True, depth=DEPTH))


class Feed(NamedTuple):
    topic: str
    types: tuple[str, ...]
    add: Callable[[Any], None]


class PoseFeeds:
    """A pose topic's type and reliability are its publisher's, so it is subscribed once that appears."""

    def __init__(self, node: Node, rig: Rig, on_subscribe: Callable[[Topic], None]) -> None:
        self._node, self._tree, self._on_subscribe = node, rig.poses, on_subscribe
        self._throttle = Throttle(logger)
        follows = (follow for follow in rig.follows if follow.topic)
        self._pending = [
            Feed(each.topic, POSE_TYPES, partial(add_pose_message, self._tree, each.key)) for each in follows
        ]
        if rig.robot:
            self._pending.append(Feed(rig.options.joint_states, (JOINT_STATE,), partial(add_joint_message, rig.robot)))
        if rig.options.robot_topic:
            on_subscribe(description_topic(rig.options.robot_topic))
        # Static transforms are cheap, and tell which frames already have a parent.
        subscribe(node, ALL_TF_STATIC, partial(self._on_tf, TfReader(self._tree, static=True)), raw=True)
        self._tf, self._places_trees = None, rig.options.publish_true_pose
        if self._tree.frames or rig.options.publish_tf:
            self._tf = subscribe(node, ALL_TF, partial(self._on_tf, TfReader(self._tree, static=False)), raw=True)

    def drop_unneeded_tf(self) -> None:
        """Unsubscribes from /tf if no frame is followed: then it only had to tell the first scan who has a parent."""
        if self._tf and not (self._tree.frames or self._places_trees):
            self._node.destroy_subscription(self._tf)
            self._tf = None

    def search(self) -> None:
        for feed in list(self._pending):
            offers = self._node.get_publishers_info_by_topic(feed.topic)
            usable = [offer for offer in offers if offer.topic_type in feed.types]
            if usable:
                reliable = all(offer.qos_profile.reliability == ReliabilityPolicy.RELIABLE for offer in usable)
                topic = Topic(feed.topic, usable[0].topic_type, Qos(reliable, depth=DEPTH))
                subscribe(self._node, topic, feed.add)
                self._on_subscribe(topic)
                self._pending.remove(feed)
            elif offers:
                self._throttle.warn("%s is a %s, not %s", feed.topic, offers[0].topic_type, " or ".join(feed.types))

    def _on_tf(self, reader: TfReader, data: bytes) -> None:
        try:
            reader(data)
        except SensorSimError as error:
            self._throttle.warn("%s, so it is ignored", error)
