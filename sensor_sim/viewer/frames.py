"""Where a bag's frames are on the stage."""

from typing import Any

import numpy as np

from sensor_sim import rigid
from sensor_sim.rig.mounting import STAGE_FRAME
from sensor_sim.rig.poses import PoseTree
from sensor_sim.rigid import Floats
from sensor_sim.runner.pose_messages import TfReader
from sensor_sim.wire.messages import TF, TF_STATIC

TRUE_STAGE = "the stage"  # the parent of the scan_infos' poses; no tf frame has a space in its name


class Frames:
    """Places a frame by tf if that reaches the stage, else by a scan_info of its tree, else with its root at zero.

    A robot's tf often has no link to the world that it is simulated in, but each scan_info has its sensor's true pose.
    """

    def __init__(self) -> None:
        self.stage_frame = ""  # once a message has named it
        self._tf, self._true = PoseTree("world"), PoseTree(TRUE_STAGE)
        self.readers = {topic.name: TfReader(self._tf, topic is TF_STATIC) for topic in (TF, TF_STATIC)}
        self._sensor_frames: dict[str, None] = {}

    def add_info(self, info: Any) -> None:
        if not info.frame_of_reference:  # its cloud is in the sensor's frame
            self._sensor_frames[frame := info.header.frame_id] = None
            for stamp_ns, xyz, xyzw in (
                (info.frame_start_time_stamp_ns, info.frame_start_pos_m, info.frame_start_orientation),
                (info.frame_end_time_stamp_ns, info.frame_end_pos_m, info.frame_end_orientation),
            ):
                self._true.add_transform(TRUE_STAGE, frame, stamp_ns, xyz.tolist(), xyzw.tolist())

    def poses(self, frame: str, times_ns: np.ndarray) -> Floats:
        """A frame's poses [times, 3, 4] on the stage."""
        tf = self._tf
        root, in_root = tf.ancestry(frame)[-1], tf.in_root(frame, times_ns)
        stage = self.stage_frame or (STAGE_FRAME if tf.parent_of(STAGE_FRAME) else tf.world_frame)
        for known in (stage, frame, *self._sensor_frames):
            if (known == stage or known in self._sensor_frames) and tf.ancestry(known)[-1] == root:
                relative = rigid.compose(rigid.invert(tf.in_root(known, times_ns)), in_root)
                return rigid.compose(self._true.in_root(known, times_ns), relative)
        return in_root
