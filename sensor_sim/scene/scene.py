"""A live USD stage as arrays, at any time."""

import gc
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Sdf, Usd

from sensor_sim.compute import Backend, host
from sensor_sim.errors import SensorSimError
from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.rigid import Floats
from sensor_sim.scene import truth
from sensor_sim.scene.arrays import Instances, Motion
from sensor_sim.scene.content.groups import deforms
from sensor_sim.scene.content.rows import Part, Rows, join
from sensor_sim.scene.content.static import StaticTable
from sensor_sim.scene.limits import check_native_instances
from sensor_sim.scene.materials import Table
from sensor_sim.scene.motion.sampler import Sampler
from sensor_sim.scene.reading import reader
from sensor_sim.scene.reading.edits import Edits
from sensor_sim.scene.reading.tree import Node, StageCache, State, Tree
from sensor_sim.scene.reading.velocities import EditVelocities, MoverVelocities
from sensor_sim.scene.transforms.links import RIGID, Link, Linkage, constant
from sensor_sim.scene.transforms.sources import Drive, PoseFunction, SourceRow
from sensor_sim.scene.transforms.timeline import Timeline, Times, Window
from sensor_sim.scene.usd.composition import may_change_problems
from sensor_sim.scene.usd.stage import Problem, composition_problems, open_stage, stage_to_world, unit_problems

logger = logging.getLogger(__name__)

REVIEW_WINDOWS = 256  # how often the prims that edits have left alone are made static again
_LOGGED_PROBLEMS = 10
_MANY_OBJECTS = 20_000


@contextmanager
def _without_collection(lasting: bool = False) -> Iterator[None]:
    """Reading makes many small objects that all live on, and Python would scan them for cycles again and again.

    `lasting` objects go straight to the oldest generation, or an early step would stall while they are moved there.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if lasting and gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if enabled:
            gc.enable()


class Scene:
    """What rays can hit, in metres with Z up. Edits to `stage` take effect at `sync`.

    With `strict`, a stage with a missing layer is refused, and other problems are logged; without, all are only
    listed in `problems`.
    """

    def __init__(
        self, stage: Usd.Stage | str | os.PathLike[str], backend: Backend | None = None, strict: bool = True
    ) -> None:
        self.stage = open_stage(stage)
        self.revision = 0  # counts the changes to geometry, materials, poses and velocities
        self.problems: list[Problem] = []
        self.sensor_paths: tuple[str, ...] = ()  # in the stage's order
        self.product_paths: tuple[str, ...] = ()
        self.extra_objects: list[Callable[[], Iterable[truth.SceneObject]]] = []  # that are not on the stage
        self.extra_boxes: list[Callable[[int, bool], Table]] = []  # of those, as `boxes` gives them
        self._strict = strict
        self._windows = 0  # sampled since the edited prims were last reviewed
        self._resting: Motion | None = None  # of movers that only edits move
        self._stage_problems: list[Problem] = []
        self._composition = composition_problems(self.stage)
        self._refuse_if_missing(self._composition)
        self._prototypes: set[Usd.Prim] = set()  # those whose native instances have been counted
        self._timeline = Timeline(self.stage.GetStartTimeCode(), self.stage.GetTimeCodesPerSecond())
        self.loops = self.stage.GetRootLayer().customLayerData.get("sensorSim:loop") is True and self.duration_ns > 0
        self._timeline = replace(self._timeline, loop_ns=self.duration_ns if self.loops else None)
        self._sampler = Sampler(backend or host())
        self._edits = Edits(self.stage)
        self._cache = StageCache(self.stage)
        self._world = Tree(self._cache)
        self._group = self._world.group
        self._velocities = EditVelocities(self._world)
        self._boxes: truth.Boxes | None = None
        self._linkages: dict[tuple[str, ...], tuple[list[Node], list[State], Linkage]] = {}
        self._checked: set[tuple[str, ...]] = set()  # the linkages known to hold since the last update
        self.surfaces = self._cache.palette.surfaces
        with _without_collection(lasting=True):
            self._update()
        self._refuse_if_missing(self.problems)

    def sync(self) -> bool:
        """Apply the edits made since the last call. True if they change `revision`."""
        if not self._edits.pending and self._windows < REVIEW_WINDOWS:
            return False
        before, changes = self.revision, self._edits.apply(self._world)
        if self._windows >= REVIEW_WINDOWS:
            self._windows = 0
            self._edits.note(self._cache.edited)
            self._edits.review()
        if changes.recomposed and may_change_problems(self.stage, changes.recomposed, self._composition):
            self._composition = composition_problems(self.stage)
        try:
            if changes.settings:
                self._reread_settings()
            if self._world.root.dirty or self._world.changed or changes.materials:
                with _without_collection():
                    self._update()
        except SensorSimError as error:
            logger.error("The stage's last edits are not applied until this is put right: %s", error)
        edited, self._cache.edited = self._cache.edited, {}
        self._edits.note(edited)
        self._velocities.note(edited)
        if changes.moved:
            self._changed()
        return self.revision != before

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
        return self._velocities.of_frames(self._linkage(tuple(paths)), self._instant(time_ns))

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
        linkage = self._linkage(tuple(paths))
        return linkage.evaluate(times).take(linkage.rows, axis=0)

    def moves(self, path: str) -> bool:
        """Whether a prim's pose depends on time."""
        return self._linkage((path,)).timed

    def drive(self, paths: str | Sequence[str], source: PoseFunction | None) -> None:
        """Make prims, and all beneath them, follow `source(times_ns) -> [paths, times, 3, 4]`; None lets them go.

        The poses are in the world, and each prim keeps its own scale. A prim is not there while its pose is NaN.
        For one path given as a string, the source gives [times, 3, 4].
        """
        if isinstance(paths, str | Sdf.Path):
            self.drive([paths], source and (lambda times_ns: np.asarray(source(times_ns))[None]))
            return
        self.sync()
        nodes, drives = [self._node(path) for path in paths], self._cache.drives
        if repeated := [node.path for node, count in Counter(nodes).items() if count > 1]:
            raise SensorSimError(f"{repeated[0]} is given more than once, but a prim can follow only one pose")
        drive = source and Drive(source, len(nodes))
        for row, node in enumerate(nodes):
            if drive:
                drives[node.path] = SourceRow(drive, row)
            else:
                drives.pop(node.path, None)
            node.touch()
        with _without_collection():
            self._update()

    @property
    def is_driven(self) -> bool:
        """Whether any prim follows a source."""
        return bool(self._cache.drives)

    @property
    def driven_paths(self) -> Collection[str]:
        """The prims that follow a source."""
        return self._cache.drives.keys()

    def set_timeline(self, origin_ns: int = 0, loop_ns: int | None = None) -> None:
        """The stage starts to play at `origin_ns`, and starts again every `loop_ns`, or as it ends if it `loops`."""
        loop_ns = self.duration_ns if loop_ns is None and self.loops else loop_ns
        self._timeline = replace(self._timeline, origin_ns=int(origin_ns), loop_ns=loop_ns and int(loop_ns))
        self._changed()

    @property
    def duration_ns(self) -> int:
        """The time from the stage's start time code to its end; 0 if it has no end."""
        seconds = (self.stage.GetEndTimeCode() - self._timeline.start_code) / self._timeline.codes_per_second
        return round(seconds * 1e9) if 0 < seconds < 2**62 / 1e9 else 0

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
        self.surfaces = self._cache.palette.surfaces
        self._changed()
        return first

    def class_id(self, label: str) -> int:
        """The `ClassId` of a label, which is added to `classes` if it is new."""
        return self._cache.classes.setdefault(label, len(self._cache.classes))

    def snapshot(self, time_ns: int) -> Instances:
        """All that is seen at one time, as if nothing moved."""
        return join([self.static, truth.moving_rows(self._group, self._instant(time_ns))])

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
        return sorted(chain(truth.objects(self._world, labelled_only), extra))

    def boxes(self, time_ns: int, labelled_only: bool = True) -> Table:
        """The oriented boxes, as `truth.BOX` rows, of the objects that are seen at one time."""
        self._boxes = self._boxes or truth.Boxes(self._world)
        found = self._boxes.at(self._instant(time_ns), labelled_only)
        if self.extra_boxes:
            found = np.concatenate([found, *(boxes(time_ns, labelled_only) for boxes in self.extra_boxes)])
            found = found[np.argsort(found["instance_id"])]
        return found

    def _refuse_if_missing(self, problems: list[Problem]) -> None:
        if self._strict and (errors := [problem for problem in problems if problem.error]):
            more = f" ({len(errors) - 1} more: see `sensor-sim check`)" if len(errors) > 1 else ""
            raise SensorSimError(f"part of the stage is missing: {errors[0]}{more}")

    def _instant(self, time_ns: int) -> Times:
        return self._timeline.at(np.array([time_ns], np.int64))

    def _node(self, path: str) -> Node:
        node = self._world.find(str(path)) if str(path).startswith("/") else None
        if node is None or node.inherited is None:
            raise SensorSimError(f"{path} is not an active prim of the stage, or it is inside a PointInstancer")
        return node

    def _linkage(self, paths: tuple[str, ...]) -> Linkage:
        """The rigid frames of some prims. It is kept across the updates that leave those prims alone."""
        nodes, states, linkage = self._linkages.get(paths) or ([], [], None)
        if linkage is None or not (paths in self._checked or _unchanged(nodes, states)):
            nodes = [self._node(path) for path in paths]
            states = [node.state for node in nodes]
            linkage = Linkage(Link(state.link, [*constant(state.offset), RIGID]) for state in states)
            self._linkages[paths] = nodes, states, linkage
        self._checked.add(paths)
        return linkage

    def _reread_settings(self) -> None:
        start, rate = self.stage.GetStartTimeCode(), self.stage.GetTimeCodesPerSecond()
        self._timeline = replace(self._timeline, start_code=start, codes_per_second=rate)
        self._cache.to_world = stage_to_world(self.stage)
        self._world.root.touch()

    def _update(self) -> None:
        world, palette = self._world, self._cache.palette
        if read := bool(world.root.dirty or world.changed):
            prototypes = self.stage.GetPrototypes()
            check_native_instances(prototypes, self._prototypes)
            self._prototypes = set(prototypes)
            self._cache.begin_pass()
            reader.update(world)
            self.static_table: StaticTable = self._group.static
            self._forget_linkages()
        if world.listed_changed:
            listed, world.listed_changed = world.listed_in_order(), False
            self.sensor_paths = tuple(path for path, kind in listed if kind in SENSOR_TYPES)
            self.product_paths = tuple(path for path, kind in listed if kind == "RenderProduct")
        palette.update()
        stage_problems = [*self._composition, *unit_problems(self.stage)]
        if world.notes_changed or palette.problems_changed or stage_problems != self._stage_problems:
            world.notes_changed, palette.problems_changed, self._stage_problems = False, False, stage_problems
            # A prim that lacks part of itself would be warned of all that follows from that.
            incomplete = {path for each in self._composition for path in (each.path, *each.other_paths)}
            own = [problem for problem in world.problems() if problem.error or problem.path not in incomplete]
            self._report([*stage_problems, *own, *chain(*palette.problems.values())])
        if read or self.surfaces is not palette.surfaces:
            self.surfaces = palette.surfaces
            self._changed()

    def _forget_linkages(self) -> None:
        """Keep only those that are still in use, and have them checked before they are used again."""
        if self._checked:
            self._linkages, self._checked = {paths: self._linkages[paths] for paths in self._checked}, set()

    def _changed(self) -> None:
        self.revision += 1
        self._resting = None

    def _report(self, problems: list[Problem]) -> None:
        known, self.problems = set(self.problems), list(dict.fromkeys(problems))
        fresh = [problem for problem in self.problems if problem not in known and self._strict]
        for problem in fresh[:_LOGGED_PROBLEMS]:
            logger.log(logging.ERROR if problem.error else logging.WARNING, "%s", problem)
        if len(fresh) > _LOGGED_PROBLEMS:
            logger.warning("The stage has %d more problems: see `sensor-sim check`", len(fresh) - _LOGGED_PROBLEMS)


def _unchanged(nodes: list[Node], states: list[State]) -> bool:
    return all(node.inherited and node.state is state for node, state in zip(nodes, states, strict=True))
