"""A live USD stage as arrays, at any time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Usd

from sensor_sim.compute import Backend, host
from sensor_sim.errors import SensorSimError
from sensor_sim.rigid import Floats
from sensor_sim.scene import truth
from sensor_sim.scene.arrays import DevicePoses, Motion
from sensor_sim.scene.content.groups import deforms
from sensor_sim.scene.content.rows import Part, Rows, join
from sensor_sim.scene.materials import Table
from sensor_sim.scene.mirror import StageMirror
from sensor_sim.scene.motion.sampler import Sampler
from sensor_sim.scene.reading.tree import Slots
from sensor_sim.scene.reading.velocities import MoverVelocities
from sensor_sim.scene.transforms.sources import Drive
from sensor_sim.scene.transforms.timeline import Times, Window
from sensor_sim.scene.weather import Weather


class Scene(StageMirror):
    """What rays can hit, in metres with Z up. Edits to `stage` take effect at `sync`.

    With `strict`, a stage with a missing layer is refused, and other problems are logged; without, all are only
    listed in `problems`. A prim whose path `leaves_out` picks is no sensor.
    """

    def __init__(
        self,
        stage: Usd.Stage | str | os.PathLike[str],
        backend: Backend | None = None,
        strict: bool = True,
        leaves_out: Callable[[str], bool] = lambda _: False,
    ) -> None:
        super().__init__(stage, strict, leaves_out)
        self.extra_objects: list[Callable[[], Iterable[truth.SceneObject]]] = []  # that are not on the stage
        self.extra_boxes: list[Callable[[int, bool], Table]] = []  # of those, as `boxes` gives them
        self._sampler = Sampler(backend or host())

    def advance(self, start_ns: int, end_ns: int) -> None:
        """Begin a step, after `sync`. What edits keep moving from step to step gets the velocity that they imply."""
        if start_ns < end_ns and self._velocities.advance(self._timeline, start_ns, end_ns):
            self.revision += 1

    def forget_velocities(self) -> None:
        """Put at rest all that edits were moving. Call it when the clock jumps."""
        self.revision += self._velocities.forget()

    @property
    def teleport_speed_mps(self) -> float:
        """An edit that implies this speed or more is a jump, which has no velocity. With 0, every edit is."""
        return self._velocities.teleport_speed_mps

    @teleport_speed_mps.setter
    def teleport_speed_mps(self, speed_mps: float) -> None:
        if not (isinstance(speed_mps, Real) and speed_mps >= 0):
            raise SensorSimError(f"teleport_speed_mps must be a number, at least 0, not {speed_mps!r}")
        self._velocities.teleport_speed_mps = float(speed_mps)

    def edit_velocities(self, paths: Sequence[str], time_ns: int) -> Floats | None:
        """The velocities [paths, 2, 3] that edits give prims, on top of what `poses` shows; None if they give none.

        The first is that of the prim's origin in m/s, and the second angular in rad/s. Both are in the world's axes.
        """
        if not self._velocities.any:
            return None
        return self._velocities.of_frames(self._frames.linkage(tuple(paths)), self._instant(time_ns))

    def edit_pace(self, path: str) -> tuple[int, float, bool]:
        """Of the edits that move a prim: when the next is due, their period in seconds, and if one is a teleport."""
        return self._velocities.pace(self._frames.linkage((path,)))

    def mover_velocities(self, motion: Motion, start_ns: int) -> MoverVelocities | None:
        """The velocities that edits give the movers of a window, on top of their motion; None if they give none."""
        return self._velocities.of_movers(motion, self._instant(start_ns)) if self._velocities.any else None

    @property
    def static(self) -> Rows:
        """The instances that stand still. After an edit this costs all of them, which `static_table` does not."""
        return self._group.fixed

    def motion(self, start_ns: int, end_ns: int) -> Motion | None:
        """The movers over a window, which may be an instant; None if there are none."""
        group = self._group
        if not group.timed:
            return None
        self._windows += 1
        if self._resting:
            return self._resting
        motion = self._sampler.motion(group, Window(self._timeline, int(start_ns), int(end_ns)))
        self._resting = motion if motion and motion.alive is None and group.only_edits_move_it else None
        return motion

    def poses(self, paths: Sequence[str], times_ns: ArrayLike) -> Floats:
        """The poses [paths, times, 3, 4] of prims in the world, with their scale removed; NaN where one has none."""
        times = self._timeline.at(np.asarray(times_ns, np.int64))
        linkage = self._frames.linkage(tuple(paths))
        return linkage.evaluate(times).take(linkage.rows, axis=0)

    def runs(self, path: str, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each time, a number that changes where a prim's motion starts anew, with no regard for its velocity.

        That is at the ends of the stage's animation, and around a jump of its batch.
        """
        elapsed_ns, loop_ns = times_ns - self._timeline.origin_ns, self._timeline.loop_ns
        linkage, runs = self._frames.linkage((path,)), np.zeros_like(times_ns)
        if linkage.has_keys or any(not isinstance(each.source, Drive) for each in linkage.given):
            ends_ns = 0, self.duration_ns
            runs += elapsed_ns // loop_ns if loop_ns else np.searchsorted(ends_ns, elapsed_ns, "right")
        for source, rows, _ in linkage.given:
            if isinstance(source, Drive) and source.on_device:
                runs += cast(DevicePoses, source.function).runs(times_ns)[rows[0]]
        return runs

    def time_code(self, time_ns: int) -> float:
        """The stage's time code at one time."""
        return float(self._instant(time_ns).codes[0])

    def weather_at(self, time_ns: int) -> Weather:
        """The weather at one time. A scan has the weather of its start."""
        weather = self.weather
        return weather.at(self.time_code(time_ns)) if weather.animated else weather.steady

    def moves(self, path: str) -> bool:
        """Whether a prim's pose depends on time."""
        return self._frames.linkage((path,)).timed

    @property
    def moving_count(self) -> int:
        """About how many instances are not `static`."""
        return self._group.moving_count

    @property
    def slot_count(self) -> int:
        """The number of slots. A slot is the value of `Instances.prim` that stands for one prim."""
        return self._world.slots.count

    @property
    def slot_revision(self) -> int:
        """A count that changes with `slot_count`, and with any answer that `slots_under` has given."""
        return self._world.slots.revision

    def slots_under(self, paths: Iterable[str]) -> list[int]:
        """The slots of the prims at or beneath these paths. A path that ends in "/." stands for its prim alone."""
        paths = list(map(str, paths))
        self._world.slots.watched.update(path.removesuffix("/.") for path in paths)
        return [slot for path in paths for slot in self._world.slots_of(path)]

    def prims_under(self, paths: Iterable[str]) -> NDArray[np.bool_]:
        """A mask over all slots of the prims at or beneath these paths."""
        mask = np.zeros(self.slot_count, bool)
        mask[self.slots_under(paths)] = True
        return mask

    @property
    def slots(self) -> Slots:
        """The path in each slot, and which slots are new. It is for reading only."""
        return self._world.slots

    def path_of(self, prim: int) -> str:
        """The path of the prim that has this slot."""
        return self._world.slots.paths[prim]

    def parts(self, path: str = "/", moving_only: bool = False) -> Iterator[tuple[str, Part]]:
        """The prims at or beneath a path that are seen and are one rigid shape, each with that in its own space."""
        items = self._group.moving_items if moving_only else self._group.items
        for slot in items if path == "/" else self._world.slots_of(path):
            if (item := items.get(slot)) and isinstance(item.content, Part) and not deforms(item.content.shape):
                yield self.path_of(slot), item.content

    def reserve_prim(self) -> int:
        """A slot for things that are not on the stage, which no path covers."""
        return self._world.slots.take("")

    def reserve_ids(self, count: int) -> int:
        """The first of `count` new instance ids, for objects that are not on the stage."""
        self._world.objects_revision += 1
        return self._world.reserve_ids(count, "adding objects").start

    def add_surfaces(self, table: Table) -> int:
        """Append rows to `surfaces` for things that are not on the stage, and give the first."""
        first = self._cache.palette.add(table)
        self._update()
        return first

    def class_id(self, label: str) -> int:
        """The `ClassId` of a label, which is added to `classes` if it is new."""
        return self._cache.class_id(label)

    def snapshot(self, time_ns: int) -> Rows:
        """All that is seen at one time, as if nothing moved."""
        return join([self.static, self.movers_at(time_ns)])

    def movers_at(self, time_ns: int) -> Rows:
        """The instances that are not `static`, where they are at one time."""
        return truth.moving_rows(self._group, [self._instant(time_ns)])

    @property
    def classes(self) -> tuple[str, ...]:
        """The semantic labels, by `ClassId`. Class 0 has no label."""
        return tuple(self._cache.classes)

    @property
    def objects_revision(self) -> int:
        """A count that changes when `objects` or `classes` do."""
        return self._world.objects_revision + len(self._cache.classes)

    def objects(self, labelled_only: bool = False) -> list[truth.SceneObject]:
        """The table of `InstanceId`s, in order."""
        extra = (found for objects in self.extra_objects for found in objects() if found.class_id or not labelled_only)
        return sorted(chain(truth.objects(self._world, labelled_only), extra, self.weather.particles))

    def boxes(self, time_ns: int, labelled_only: bool = True) -> Table:
        """The oriented boxes, as `truth.BOX` rows, of the objects that are seen at one time."""
        found = self._boxes.at(self._instant(time_ns), labelled_only)
        if self.extra_boxes:
            found = np.concatenate([found, *(boxes(time_ns, labelled_only) for boxes in self.extra_boxes)])
            found = found[np.argsort(found["instance_id"])]
        return found

    def boxes_over(self, times_ns: ArrayLike) -> tuple[Table, Table]:
        """The stage's labelled boxes that stay the same at some rising times, and the others as [times, objects]."""
        return self._boxes.over(self._timeline.laps(np.asarray(times_ns, np.int64)), True)

    def object_frames(self, times_ns: ArrayLike) -> tuple[NDArray[np.uint32], Floats]:
        """The ids of the stage's objects that may move, and their poses [objects, times, 3, 4]; NaN while absent."""
        return self._boxes.frames_at(self._timeline.laps(np.asarray(times_ns, np.int64)))

    @cached_property
    def _boxes(self) -> truth.Boxes:
        return truth.Boxes(self._world)

    def _instant(self, time_ns: int) -> Times:
        return self._timeline.at(np.array([time_ns], np.int64))
