"""Recorded poses that stand in for live ones: a bag, or a TUM file."""

from pathlib import Path
from typing import Any

from pxr import Usd
from rosbags.interfaces import Connection

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.rig import Rig
from sensor_sim.rig.poses import PoseTree
from sensor_sim.runner.pose_messages import JOINT_STATE, TfReader, add_joint_message, add_pose_message, add_tf_message
from sensor_sim.wire.messages import TF, TF_STATIC, Topic, typestore


def is_bag(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".mcap", ".db3", ".bag")


def replay(path: Path, rig: Rig, stage: Usd.Stage, namespace: str) -> None:
    """Gives a rig that is not yet mounted the poses in a bag or a TUM file."""
    if is_bag(path):
        _read_bag(path, rig, namespace)
    else:
        rig.follow_trajectory(path, stage)


def _read_bag(path: Path, rig: Rig, namespace: str) -> None:
    """Feeds a rig with a ROS 1 or ROS 2 bag's tf, and with the topics that it names."""
    from rosbags.highlevel import AnyReader  # slow to import, and rarely needed

    tree, keys = rig.poses, dict[str, list[str]]()
    for follow in rig.follows:
        if follow.topic:
            tree.add_source(follow.key, follow.tf_frame, follow.topic, live=False)
            keys.setdefault(Topic(follow.topic, "").resolved(namespace), []).append(follow.key)
    tree.live = False
    readers = {static: TfReader(tree, static) for static in (False, True)}
    try:
        with AnyReader([path], default_typestore=typestore()) as bag:
            described = {Topic(name, "").resolved(namespace) for name in [rig.options.robot_topic] if name}
            if absent := (keys.keys() | described) - bag.topics.keys():
                raise SensorSimError(
                    f"{path} has no topic {listed(sorted(absent))}; it has {listed(bag.topics, at_most=30)}"
                )
            if texts := [each for each in bag.connections if each.topic in described]:
                first = (bag.deserialize(data, each.msgtype) for each, _, data in bag.messages(texts))
                rig.description = next((message.data for message in first), "")
            connections = [each for each in bag.connections if each.topic in (*keys, TF.name, TF_STATIC.name)]
            if rig.robot:
                joints = Topic(rig.options.joint_states, "").resolved(namespace), JOINT_STATE
                connections += [each for each in bag.connections if (each.topic, each.msgtype) == joints]
            for connection, _, data in bag.messages(connections) if connections else ():
                is_static = connection.topic == TF_STATIC.name
                if connection.topic in keys:
                    _add_pose(tree, keys[connection.topic], bag.deserialize(data, connection.msgtype), connection)
                elif rig.robot and connection.msgtype == JOINT_STATE:
                    add_joint_message(rig.robot, bag.deserialize(data, connection.msgtype))
                elif bag.is2:
                    readers[is_static](data)
                else:
                    add_tf_message(tree, bag.deserialize(data, connection.msgtype), is_static)
    except SensorSimError:
        raise
    except Exception as error:  # damage within a bag raises whatever its parser trips over
        raise SensorSimError(f"cannot read the bag {path}: {str(error) or 'it is damaged'}") from None


def _add_pose(tree: PoseTree, keys: list[str], message: Any, connection: Connection) -> None:
    if not (hasattr(message, "header") and hasattr(message, "pose")):
        raise SensorSimError(f"{connection.topic} is a {connection.msgtype}, not an Odometry or a PoseStamped")
    for key in keys:
        add_pose_message(tree, key, message)
