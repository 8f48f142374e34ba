"""A live USD stage as arrays, at any time."""

import gc
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Sdf, Usd

from sensor_sim.compute import Backend, host
from sensor_sim.errors import SensorSimError
from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.rigid import Floats
from sensor_sim.scene import truth
from sensor_sim.scene.arrays import Instances, Motion
from sensor_sim.scene.edits import Edits
from sensor_sim.scene.limits import check_native_instances
from sensor_sim.scene.links import RIGID, Link, Linkage, constant
from sensor_sim.scene.motion import Sampler
from sensor_sim.scene.nodes import Library, Node
from sensor_sim.scene.rows import Rows, join
from sensor_sim.scene.sources import Drive, PoseFunction, SourceRow
from sensor_sim.scene.stage import Problem, composition_problems, open_stage, stage_to_world, unit_problems
from sensor_sim.scene.timeline import Timeline, Times, Window
from sensor_sim.scene.tree import Tree

logger = logging.getLogger(__name__)

REVIEW_WINDOWS = 256  # how often the prims that edits have left alone are made static again
_LOGGED_PROBLEMS = 10


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading makes many small objects that all live on, and Python would scan them for cycles again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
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
        self.revision = 0  # counts the changes to geometry, materials and poses
        self.problems: list[Problem] = []
        self._strict = strict
        self._windows = 0  # sampled since the edited prims were last reviewed
        self._resting: Motion | None = None  # of movers that only edits move
        self._composition = composition_problems(self.stage)
        self._refuse_if_missing(self._composition)
        self._prototype_count = 0  # when the native instances were last counted
        self._timeline = Timeline(self.stage.GetStartTimeCode(), self.stage.GetTimeCodesPerSecond())
        self._sampler = Sampler(backend or host())
        self._edits = Edits(self.stage)
        self._world = Tree(Library(self.stage))
        self._update()
        self._refuse_if_missing(self.problems)

    def sync(self) -> bool:
        """Apply the edits made since the last call. True if they change `revision`."""
        if not self._edits.pending and self._windows < REVIEW_WINDOWS:
            return False
        before, changes = self.revision, self._edits.apply(self._world)
        if self._windows >= REVIEW_WINDOWS:
            self._windows = 0
            self._edits.review()
        if changes.recomposed:
            self._composition = composition_problems(self.stage)
        try:
            if changes.settings:
                self._reread_settings()
            if self._world.root.dirty or changes.materials:
                self._update()
        except SensorSimError as error:
            logger.error("The stage's last edits are not applied until this is put right: %s", error)
        if changes.moved:
            self._changed()
        return self.revision != before

    def motion(self, start_ns: int, end_ns: int) -> Motion | None:
        """The movers over a window, which may be an instant; None if there are none."""
        if not self._group.timed:
            return None
        self._windows += 1
        motion = self._resting or self._sampler.motion(self._group, Window(self._timeline, int(start_ns), int(end_ns)))
        self._resting = motion if self._timeless and motion and motion.alive is None else None
        return motion

    def poses(self, paths: Sequence[str], times_ns: ArrayLike) -> Floats:
        """[paths, times, 3, 4]: from each prim to the world, with its scale removed; NaN if it has no pose."""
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
        nodes, drives = [self._node(path) for path in paths], self._world.library.drives
        if repeated := [node.path for node, count in Counter(nodes).items() if count > 1]:
            raise SensorSimError(f"{repeated[0]} is given more than once, but a prim can follow only one pose")
        drive = source and Drive(source, len(nodes))
        for row, node in enumerate(nodes):
            if drive:
                drives[node.path] = SourceRow(drive, row)
            else:
                drives.pop(node.path, None)
            node.touch()
        self._update()

    @property
    def is_driven(self) -> bool:
        """Whether any prim follows a source."""
        return bool(self._world.library.drives)

    def set_timeline(self, origin_ns: int = 0, loop_ns: int | None = None) -> None:
        """The stage starts to play at `origin_ns`, and starts again every `loop_ns`."""
        self._timeline = replace(self._timeline, origin_ns=int(origin_ns), loop_ns=loop_ns and int(loop_ns))
        self._changed()

    @property
    def duration_ns(self) -> int:
        """From the stage's start time code to its end; 0 if it has no end."""
        seconds = (self.stage.GetEndTimeCode() - self._timeline.start_code) / self._timeline.codes_per_second
        return round(seconds * 1e9) if 0 < seconds < 2**62 / 1e9 else 0

    def prims_under(self, paths: Iterable[str]) -> NDArray[np.bool_]:
        """A mask over `Instances.prim` of the prims at or beneath any of these paths."""
        mask = np.zeros(self._world.slot_count, bool)
        for top in filter(None, (self._world.find(str(path)) for path in paths)):
            mask[[node.slot for node in top.entries if node.slot is not None]] = True
        return mask

    def snapshot(self, time_ns: int) -> Instances:
        """All that is seen at one time, as if nothing moved."""
        return join([self.static, truth.moving_rows(self._group, self._instant(time_ns))])

    @property
    def classes(self) -> tuple[str, ...]:
        """The semantic labels, by `ClassId`. Class 0 has no label."""
        return tuple(self._world.library.classes)

    def objects(self, labelled_only: bool = False) -> list[truth.SceneObject]:
        """The table of `InstanceId`s, in order."""
        return sorted(truth.objects(self._world, labelled_only))

    def boxes(self, time_ns: int, labelled_only: bool = True) -> NDArray[Any]:
        """The oriented boxes, as `truth.BOX` rows, of the objects that are seen at one time."""
        if labelled_only not in self._boxes:
            self._boxes[labelled_only] = truth.Boxes(self._world, labelled_only)
        return self._boxes[labelled_only].at(self._instant(time_ns))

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
        if paths not in self._linkages:
            states = [self._node(path).state for path in paths]
            self._linkages[paths] = Linkage(Link(state.link, [*constant(state.offset), RIGID]) for state in states)
        return self._linkages[paths]

    def _reread_settings(self) -> None:
        start, rate = self.stage.GetStartTimeCode(), self.stage.GetTimeCodesPerSecond()
        self._timeline = replace(self._timeline, start_code=start, codes_per_second=rate)
        self._world.library.to_world = stage_to_world(self.stage)
        self._world.root.touch()

    def _update(self) -> None:
        world, library = self._world, self._world.library
        rebuilt = world.root.dirty
        if rebuilt:
            if (count := len(self.stage.GetPrototypes())) != self._prototype_count:
                check_native_instances(self.stage)
                self._prototype_count = count
            with _without_collection():
                library.begin_pass()
                world.update()
                self._group = world.group
                self.static: Rows = self._group.fixed
            self._timeless = self._group.only_edits_move_it
            listed = [
                (node.facts.kind.name, node.path) for node in world.root.entries if node.facts and not node.geometry
            ]
            self.sensor_paths = tuple(path for kind, path in listed if kind in SENSOR_TYPES)
            self.product_paths = tuple(path for kind, path in listed if kind == "RenderProduct")
            self._linkages: dict[tuple[str, ...], Linkage] = {}
        surfaces = library.palette.surfaces
        library.palette.update()
        self.surfaces = library.palette.surfaces
        self._report([*self._composition, *unit_problems(self.stage), *world.problems(), *library.palette.problems])
        if rebuilt or self.surfaces is not surfaces:
            self._changed()

    def _changed(self) -> None:
        self.revision += 1
        self._resting = None
        self._boxes: dict[bool, truth.Boxes] = {}

    def _report(self, problems: list[Problem]) -> None:
        known, self.problems = set(self.problems), list(dict.fromkeys(problems))
        fresh = [problem for problem in self.problems if problem not in known and self._strict]
        for problem in fresh[:_LOGGED_PROBLEMS]:
            logger.log(logging.ERROR if problem.error else logging.WARNING, "%s", problem)
        if len(fresh) > _LOGGED_PROBLEMS:
            logger.warning("The stage has %d more problems: see `sensor-sim check`", len(fresh) - _LOGGED_PROBLEMS)
