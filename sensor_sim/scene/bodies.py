"""A scene together with the bodies that an application poses, as the tracer reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rigid import compose
from sensor_sim.scene import truth
from sensor_sim.scene.arrays import NO_WORLD, BodyRows, DevicePoses, Motion, Movers
from sensor_sim.scene.content.rows import NO_ROWS, Rows, join
from sensor_sim.scene.scene import Scene

_NO_MOVERS = Movers(NO_ROWS, NO_ROWS.track, NO_ROWS.track)


@dataclass(frozen=True, eq=False)
class _Batch:
    rows: Rows  # their tracks are the members
    poses: DevicePoses
    first_body: int
    worlds: NDArray[np.int32]  # by member

    def boxes(self, time_ns: int, labelled_only: bool) -> NDArray[Any]:
        """The boxes, as `truth.BOX` rows, of the members that have a pose. They lie along the members' axes."""
        rows = self.rows.take(self.rows.class_id >= labelled_only)
        if not len(rows):  # so that nothing waits for the device
            return np.zeros(0, truth.BOX)
        poses = self.poses(np.array([time_ns], np.int64))[rows.track, 0]
        posed = np.isfinite(poses).all(axis=(1, 2))
        rows, poses = rows.take(posed), poses[posed]
        placed = replace(rows, transform=compose(poses, rows.transform))
        return truth.boxes(placed, replace(rows, transform=poses), np.eye(3))


class SceneWithBodies:
    """Stands in for the scene as the tracer's source. Bodies are numbered from 1, across batches."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._next_body = scene, 1
        self._batches: tuple[_Batch, ...] = ()
        self._body_of_path: dict[str, int] = {}
        self._movers, self._body_of_prim = lru_cache(2)(self._join), lru_cache(1)(self._number_prims)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scene, name)

    @property
    def is_driven(self) -> bool:
        """Whether any pose comes from outside the stage."""
        return bool(self._batches) or self._scene.is_driven

    def reserve(self, count: int) -> int:
        """The first of the numbers for `count` more bodies."""
        self._next_body += count
        return self._next_body - count

    def add(self, rows: Rows, poses: DevicePoses, first_body: int, worlds: NDArray[np.int32]) -> None:
        """Show bodies that are not on the stage. Each row's track is the member of `poses` that carries it."""
        self._batches += (_Batch(rows, poses, first_body, worlds),)
        self._scene.extra_boxes.append(self._batches[-1].boxes)

    def claim(self, paths: Sequence[str], first_body: int) -> None:
        """Count these prims, with all beneath them, as bodies."""
        self._body_of_path.update((path, first_body + member) for member, path in enumerate(paths))
        self._movers.cache_clear()
        self._body_of_prim.cache_clear()

    def motion(self, start_ns: int, end_ns: int) -> Motion | None:
        """The stage's movers over a window, followed by the bodies."""
        motion = self._scene.motion(start_ns, end_ns)
        if not (self._batches or (motion and self._body_of_path)):
            return motion
        if motion is None:
            return Motion(self._movers(_NO_MOVERS, self._batches), None, window_ns=(start_ns, end_ns))
        return replace(motion, movers=self._movers(motion.movers, self._batches), window_ns=(start_ns, end_ns))

    def _join(self, stage: Movers, batches: tuple[_Batch, ...]) -> Movers:
        assert isinstance(stage.instances, Rows)
        count, prims = len(stage.instances), stage.instances.prim
        firsts = np.cumsum([0, *(batch.poses.count for batch in batches)])
        tracks = [stage.track, *(batch.rows.track + first for batch, first in zip(batches, firsts, strict=False))]
        numbers: list[NDArray[Any]] = [
            self._body_of_prim(self._scene.slot_revision)[prims] if self._body_of_path else np.zeros(count)
        ]
        numbers += [batch.first_body + batch.rows.track for batch in batches]
        worlds = [np.full(count, NO_WORLD), *(batch.worlds[batch.rows.track] for batch in batches)]
        rows = join([stage.instances, *(batch.rows for batch in batches)])
        bodies = BodyRows(
            np.concatenate(numbers).astype(np.uint32),
            np.concatenate(worlds).astype(np.int32),
            count,
            tuple(batch.poses for batch in batches),
        )
        first_point = np.pad(stage.first_point, (0, len(rows) - count))
        return Movers(rows, np.concatenate(tracks).astype(np.int32), first_point, bodies)

    def _number_prims(self, _revision: int) -> NDArray[np.uint32]:
        numbers = np.zeros(self._scene.slot_count, np.uint32)
        for path in sorted(self._body_of_path):  # a body within another comes after it
            numbers[self._scene.slots_under([path])] = self._body_of_path[path]
        return numbers
