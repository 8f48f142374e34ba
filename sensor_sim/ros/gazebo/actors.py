"""Gazebo's actors, which `pose/info` leaves out. The topic of changes to its state tells of them."""

import json
from base64 import b64decode
from collections import deque
from collections.abc import Iterable

import numpy as np

from sensor_sim import rigid
from sensor_sim.importers.sdf.actors import Actor
from sensor_sim.ros.gazebo.state import COMPONENTS, Components, State, component_type
from sensor_sim.ros.gazebo.transport import Entry, Lines, Poses, pose_entry

AHEAD_S, BEHIND_S = 60.0, 5.0  # of keyframes. A slow scan looks back
_ACTOR = str(component_type("Actor")).encode()


class ActorPoses:
    """Puts the actors among the poses, so that they come, move and go as models do."""

    def __init__(self, changes: Lines) -> None:
        self._changes, self._actors = changes, dict[int, Components]()

    def restart(self, state: State) -> None:
        self._actors = {number: dict(own) for number, own in state.components.items() if "Actor" in own}

    def added_to(self, poses: Poses, heard_s: float) -> Poses:
        while self._changes and self._changes[0][0] <= heard_s:
            line = self._changes.popleft()[1]
            if self._actors or _ACTOR in line:
                self._apply(line)
        return poses._replace(entries=poses.entries | {number: _entry(own) for number, own in self._actors.items()})

    def _apply(self, line: bytes) -> None:
        for key, entity in json.loads(line).get("state", {}).get("entities", {}).items():
            kept = (each for each in entity.get("components", {}).values() if not each.get("remove"))
            data = {COMPONENTS.get(int(each.get("type", 0)), ""): each.get("component", "") for each in kept}
            if entity.get("remove"):
                self._actors.pop(int(key), None)
            elif "Actor" in data or int(key) in self._actors:
                self._actors.setdefault(int(key), {}).update((name, b64decode(text)) for name, text in data.items())


class ActorKeyframes:
    """Keeps the actors keyframed ahead of the clock, since their scripts need never end together."""

    def __init__(self) -> None:
        self._spans: deque[tuple[float, int, Actor]] = deque()  # each one's start and entity, from the oldest

    def add(self, entity: int, actors: Iterable[Actor], stamp_ns: int) -> None:
        for actor in actors:
            actor.keyframe(max(stamp_ns / 1e9 - BEHIND_S, 0), stamp_ns / 1e9 + AHEAD_S)
            self._spans.append((stamp_ns / 1e9, entity, actor))

    def remove(self, entity: int) -> None:
        self._spans = deque(span for span in self._spans if span[1] != entity)

    def advance(self, stamp_ns: int) -> None:
        """Renews the spans that have run out, and one that is about to, so that a crowd holds up no scan for long."""
        now_s, within_s = stamp_ns / 1e9, AHEAD_S - BEHIND_S
        while self._spans and not self._spans[0][0] <= now_s < self._spans[0][0] + within_s:
            (_, entity, actor), within_s = self._spans.popleft(), AHEAD_S
            self.add(entity, [actor], stamp_ns)


def _entry(components: Components) -> Entry:
    """A plugin's `TrajectoryPose` stands for the script's."""
    values = (np.array(components.get(name, b"0 " * 6).split(), float) for name in ("Pose", "TrajectoryPose"))
    pose = rigid.compose(*(rigid.from_xyz_rpy(each[:3], each[3:]) for each in values))
    name = components.get("Name", b"").decode(errors="replace")
    return pose_entry(name, pose[:, 3].tolist(), rigid.quaternions(pose).tolist())
