"""Gazebo's links as the true poses of the tf frames that a rig follows."""

import logging

from sensor_sim import rigid
from sensor_sim.rig import Rig
from sensor_sim.ros.gazebo.world import LiveWorld
from sensor_sim.runner.logs import Throttle

logger = logging.getLogger(__name__)


class LinkFrames:
    """A frame takes the pose of the link of its name. Failing that, its nearest ancestor on tf that is a link does.

    Gazebo merges the links that a URDF's fixed joints hold, so `base_link` is often only a child of `base_footprint`.
    """

    def __init__(self, world: LiveWorld, rig: Rig) -> None:
        self._world, self._tree, self._stage_pose = world, rig.poses, rig.stage_pose
        given = {follow.tf_frame for follow in rig.follows if follow.topic or follow.trajectory}
        self._frames = [frame for frame in rig.poses.frames if frame not in given]
        self._sources: set[str] = set()
        self._throttle = Throttle(logger)

    def record(self, stamp_ns: int) -> None:
        for frame, link in dict(filter(None, map(self._link_of, self._frames))).items():
            if (pose := self._world.pose_in_world(link)) is not None:
                key, pose = f"gazebo:{frame}", rigid.compose(self._stage_pose, pose)
                if key not in self._sources:
                    self._sources.add(key)
                    self._tree.add_source(key, frame, "Gazebo")
                self._tree.add_pose(key, stamp_ns, pose[:, 3].tolist(), rigid.quaternions(pose).tolist())

    def _link_of(self, frame: str | None) -> tuple[str, int] | None:
        tried = set()
        while frame and frame not in tried:
            links = self._world.links_named(frame)
            if len(links) > 1:
                self._throttle.warn(
                    "%d of Gazebo's links are named '%s'; write it as MODEL/%s", len(links), frame, frame
                )
            if links:
                return (frame, links[0]) if len(links) == 1 else None
            tried.add(frame)
            frame = self._tree.parent_of(frame)
        return None
