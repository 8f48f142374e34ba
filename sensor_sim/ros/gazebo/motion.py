"""The prims of the models that move, on the poses that Gazebo has given them."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sensor_sim import rigid
from sensor_sim.rig.tracks import NEVER_NS, Ints, Tracks
from sensor_sim.rigid import Floats
from sensor_sim.ros.gazebo.transport import Poses
from sensor_sim.scene import Scene

REST_NS = 10_000_000


class Part(NamedTuple):
    """A model or a link on the stage."""

    name: str  # scoped
    path: str
    parent: int  # its entity


class Motion:
    """Drives whole models, each of which is given as its parts by entity, with every parent before its children."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._tracks = scene, Tracks(NEVER_NS)
        self.rows: dict[int, int] = {}  # by entity
        self._free_rows: list[int] = []
        # Models with sensors are apart, so that a sensor's pose does not cost that of every other model.
        self._groups: dict[bool, dict[int, Part]] = {True: {}, False: {}}

    def add(self, parts: Mapping[int, Part], has_sensors: bool, since: Poses) -> None:
        """Starts to follow these parts, which have stood where `since` has them."""
        for entity in parts:
            self.rows[entity] = self._free_rows.pop() if self._free_rows else self._tracks.new()
            self._start(entity, since)
        self._groups[has_sensors] |= parts
        self._drive(self._groups[has_sensors])

    def remove(self, entities: Iterable[int]) -> None:
        gone = self.rows.keys() & entities
        for entity in gone:
            self._free_rows.append(self.rows.pop(entity))
        for group in self._groups.values():
            if paths := [group.pop(entity).path for entity in gone & group.keys()]:
                self._scene.drive(paths, None)
                self._drive(group)

    def rewind(self, poses: Poses) -> None:
        """Forgets the past, and starts again from these poses."""
        for entity in self.rows.keys() & poses.entries.keys():
            self._start(entity, poses)

    def record(self, poses: Poses) -> None:
        entities = [entity for entity in self.rows if entity in poses.entries]
        rows = np.array([self.rows[entity] for entity in entities], np.int64)
        values = np.array(list(map(poses.pose, entities))).reshape(-1, 7)
        for index in np.flatnonzero(~self._tracks.append(rows, np.full(len(rows), poses.stamp_ns), values)):
            self._tracks.add(rows[index], poses.stamp_ns, values[index].tolist())

    def _start(self, entity: int, poses: Poses) -> None:
        """Starts a track at rest, so that a first move that is a teleport shows as one."""
        self._tracks.start_over(self.rows[entity])
        for stamp_ns in (poses.stamp_ns - REST_NS, poses.stamp_ns):
            self._tracks.add(self.rows[entity], stamp_ns, poses.pose(entity))

    def _drive(self, group: Mapping[int, Part]) -> None:
        if group:
            self._scene.drive([part.path for part in group.values()], self._source(group))

    def _source(self, group: Mapping[int, Part]) -> Callable[[Ints], Floats]:
        rows = np.array([self.rows[entity] for entity in group])
        places = {entity: place for place, entity in enumerate(group)}
        parents = np.array([places.get(part.parent, -1) for part in group.values()])
        levels = [np.flatnonzero(parents < 0)]
        while len(below := np.flatnonzero(np.isin(parents, levels[-1]))):
            levels.append(below)

        def in_world(times_ns: Ints) -> Floats:
            paths = self._scene.smooth_paths
            smooth = np.array([part.path in paths for part in group.values()]) if paths else None
            poses = self._tracks.sample(rows, times_ns, smooth)
            for level in levels[1:]:
                poses[level] = rigid.compose(poses[parents[level]], poses[level])
            return poses

        return in_world
