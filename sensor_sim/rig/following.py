"""Moves a scene's followed prims with the poses of their frames, all at once."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from sensor_sim import rigid
from sensor_sim.rig.mounts import body_axes
from sensor_sim.rig.poses import PoseTree
from sensor_sim.rig.tracks import Ints
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene

REMEMBERED = 4  # sensors that share a window ask for the same times, each for its own prim


class FollowedPrims:
    """A source of poses for `Scene.drive`. Until its frame first has a pose, a prim stands where the stage has it."""

    def __init__(self, scene: Scene, frames: Mapping[str, str], tree: PoseTree, stage_pose: Floats) -> None:
        """`frames` gives each prim's tf frame by path, and `stage_pose` is the stage's in the tree's world frame."""
        self._frames, self._tree = tuple(frames.values()), tree
        self._to_stage = None if np.array_equal(stage_pose, rigid.IDENTITY) else rigid.invert(stage_pose)
        axes = rigid.pose([body_axes(scene.stage.GetPrimAtPath(path)).T for path in frames])[:, None]
        self._axes = None if (axes == rigid.IDENTITY).all() else axes
        self._authored = scene.poses(list(frames), [0])
        self._remembered = lru_cache(REMEMBERED)(self._sample)

    def __call__(self, times_ns: Ints) -> Floats:
        return self._remembered(times_ns.tobytes(), self._tree.revision)

    def _sample(self, packed_times: bytes, _revision: int) -> Floats:
        poses = self._tree.sample(self._frames, np.frombuffer(packed_times, np.int64))
        if self._to_stage is not None:
            poses = rigid.compose(self._to_stage, poses)
        if self._axes is not None:
            poses = rigid.compose(poses, self._axes)
        np.copyto(poses, self._authored, where=np.isnan(poses[..., :1, :1]))
        return poses
