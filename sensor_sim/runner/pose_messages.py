"""ROS's pose messages into a pose tree. A tf message whose names repeat is read as arrays, straight from its bytes."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError
from sensor_sim.rig.poses import PoseTree
from sensor_sim.rig.robot import Robot
from sensor_sim.rig.routes import Link
from sensor_sim.rig.tracks import Ints
from sensor_sim.sensors.schedule import NS_PER_S

JOINT_STATE = "sensor_msgs/msg/JointState"
BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}  # by the first bytes of plain CDR
HEADER_BYTES, COUNT_BYTES, STAMP_BYTES, POSE_BYTES = 4, 4, 8, 56
CACHED_BYTES = 16 << 20  # of the messages whose layouts are kept


def add_pose_message(tree: PoseTree, key: str, message: Any) -> None:
    """Adds an Odometry or a PoseStamped, of rclpy or rosbags, to the source `key`."""
    pose = getattr(message.pose, "pose", message.pose)
    sample = _sample_of(message.header, pose.position, pose.orientation)
    tree.add_pose(key, *sample, message.header.frame_id, getattr(message, "child_frame_id", ""))


def add_joint_message(robot: Robot, message: Any) -> None:
    """Adds a JointState, of rclpy or rosbags."""
    robot.add_joint_states(_stamp_ns(message.header), message.name, message.position)


def add_tf_message(tree: PoseTree, message: Any, static: bool) -> None:
    """Adds a TFMessage that is already deserialized, as those of ROS 1 are."""
    for each in message.transforms:
        sample = _sample_of(each.header, each.transform.translation, each.transform.rotation)
        tree.add_transform(each.header.frame_id, each.child_frame_id, *sample, static)


def _sample_of(header: Any, point: Any, turn: Any) -> tuple[int, tuple[float, ...], tuple[float, ...]]:
    return _stamp_ns(header), (point.x, point.y, point.z), (turn.x, turn.y, turn.z, turn.w)


def _stamp_ns(header: Any) -> int:
    return int(header.stamp.sec * NS_PER_S + header.stamp.nanosec)


class _Layout(NamedTuple):
    """Where things are in the body of a TFMessage. Its padding holds anything, so it is not compared."""

    links: tuple[Link, ...]
    name_offsets: Ints  # of each byte of its count, its names and their lengths
    name_bytes: bytes
    stamp_words: Ints  # [transforms], in 32-bit words
    pose_words: Ints  # [transforms, 7], in 64-bit words


class TfReader:
    """Adds the serialized messages of /tf or /tf_static to a pose tree."""

    def __init__(self, tree: PoseTree, static: bool) -> None:
        self._tree, self._static = tree, static
        self._layouts: dict[tuple[int, str, Link], _Layout] = {}  # by size, byte order and first link
        self._cached_bytes = 0

    def __call__(self, data: bytes) -> None:
        body = np.frombuffer(data, np.uint8)[HEADER_BYTES:]
        try:
            order = BYTE_ORDERS[bytes(data[:2])]
            if not struct.unpack_from(f"{order}I", body.data)[0]:
                return
            layout = self._layout_of(body, order)
        except (KeyError, struct.error):
            raise SensorSimError("a tf message is cut short, or is not in plain CDR") from None
        signed = np.frombuffer(body, f"{order}i4", len(body) // 4)
        seconds, nanoseconds = signed[layout.stamp_words], signed.view(f"{order}u4")[layout.stamp_words + 1]
        poses = np.frombuffer(body, f"{order}f8", len(body) // 8)[layout.pose_words]
        self._tree.add_transforms(layout.links, seconds.astype(np.int64) * NS_PER_S + nanoseconds, poses)

    def _layout_of(self, body: NDArray[np.uint8], order: str) -> _Layout:
        key = len(body), order, self._read_link(body.data, order, COUNT_BYTES, [])[0]
        layout = self._layouts.get(key)
        if layout is None or body[layout.name_offsets].tobytes() != layout.name_bytes:
            if self._cached_bytes > CACHED_BYTES:
                self._layouts, self._cached_bytes = {}, 0
            layout = self._layouts[key] = self._read_layout(body, order)
            self._cached_bytes += len(body)
        return layout

    def _read_layout(self, body: NDArray[np.uint8], order: str) -> _Layout:
        links, names, stamps, poses, offset = [], list(range(COUNT_BYTES)), [], [], COUNT_BYTES
        for _ in range(struct.unpack_from(f"{order}I", body.data)[0]):
            link, pose_offset = self._read_link(body.data, order, offset, names)
            links.append(link)
            stamps.append(offset // 4)
            poses.append(pose_offset // 8)
            offset = pose_offset + POSE_BYTES
        offsets = np.array(names)
        return _Layout(tuple(links), offsets, body[offsets].tobytes(), np.array(stamps), np.add.outer(poses, range(7)))

    def _read_link(self, body: memoryview, order: str, offset: int, name_offsets: list[int]) -> tuple[Link, int]:
        """The frames of the transform at `offset`, and the offset of its pose. It extends `name_offsets`."""
        names, offset = [], offset + STAMP_BYTES
        for alignment in (4, 8):
            (size,) = struct.unpack_from(f"{order}I", body, offset)
            (name,) = struct.unpack_from(f"{size}s", body, offset + COUNT_BYTES)
            names.append(name.rstrip(b"\0").decode(errors="replace"))
            name_offsets += range(offset, offset + COUNT_BYTES + size)
            offset += COUNT_BYTES + size
            offset += -offset % alignment
        struct.unpack_from(f"{POSE_BYTES}x", body, offset)  # raises if the pose is cut short
        return Link(names[0], names[1], self._static), offset
