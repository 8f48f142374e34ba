"""The movers of a stage over one window, as the tracer reads them."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, DeviceArray
from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Motion, Movers
from sensor_sim.scene.content.groups import Group
from sensor_sim.scene.content.meshes import Deforming
from sensor_sim.scene.content.rows import Rows, bounds, boxes_of, join
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.motion.deformation import Deformation
from sensor_sim.scene.motion.jumps import JUMP_INTERVALS, JumpFinder, gaps_during, sudden_gaps
from sensor_sim.scene.motion.knots import allowed_bend_m, refined
from sensor_sim.scene.motion.playback import Plan, Playback
from sensor_sim.scene.transforms.links import Linkage
from sensor_sim.scene.transforms.matrices import bend
from sensor_sim.scene.transforms.timeline import Window

logger = logging.getLogger(__name__)

MAX_INTERVALS = 256
CROWD_TRACKS, COARSEST_BEND_M = 500, 0.02
POSE_BUDGET = 1 << 18  # tracks x intervals: a multitude gets fewer knots

Parts = tuple[tuple[Rows, int, int], ...]  # rows, how many tracks they have, and their lap


class _MoverTable:
    """The rows of some parts as one table, with their tracks numbered in turn."""

    def __init__(self, parts: Parts) -> None:
        tables, tracks, laps = zip(*parts, strict=True)
        firsts = np.cumsum([0, *tracks], dtype=np.int32)
        self.tracks = int(firsts[-1])
        self.rows = join([replace(rows, track=rows.track + first) for rows, first in zip(tables, firsts, strict=False)])
        self.lap = np.repeat(laps, [len(rows) for rows in tables])
        self.always = not np.isfinite(self.rows.span).any()
        centre, half = bounds(self.rows.transform, boxes_of(self.rows))
        self.row_reach = np.linalg.norm(abs(centre) + half, axis=1)


class _Selection:
    """The rows of a table that are seen in a window."""

    movers: Movers | None = None
    deformation: Deformation | None = None

    def __init__(self, table: _MoverTable, packed_mask: bytes) -> None:
        self.rows, self.lap, self.always, reach = table.rows, table.lap, table.always, table.row_reach
        if packed_mask:
            seen = np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=len(table.rows)).view(bool)
            self.rows, self.lap, reach = self.rows.take(seen), self.lap[seen], reach[seen]
        self.reach = np.full(table.tracks, -1.0)
        np.maximum.at(self.reach, self.rows.track, reach)


class _Knots(NamedTuple):
    """How a window is divided, what is seen in it, and the poses of the tracks that follow the keyed ones."""

    intervals: int
    selection: _Selection | None
    others: Floats | None = None


class Sampler:
    """Keyframed tracks are played on the backend; all others are evaluated on the host, and follow them.

    It keeps the last few of everything, because sensors ask in turn for windows that differ.
    """

    def __init__(self, backend: Backend) -> None:
        stream = backend.stream()
        self._backend, self._stream, self._warned = backend, stream, False
        self._table, self._selection = lru_cache(4)(_MoverTable), lru_cache(6)(_Selection)
        self._playback = lru_cache(1)(lambda linkage: Playback(linkage, backend, stream))
        self._plan = lru_cache(4)(lambda playback, selection, *more: Plan(playback, selection.reach, *more))
        self._gaps = lru_cache(1)(lambda linkage, rate: sudden_gaps(_key_sets(linkage), rate))
        self._jumps = JumpFinder(backend, stream)
        self._deformation = lru_cache(3)(lambda meshes, rate: Deformation(meshes, rate, backend, stream))

    def motion(self, group: Group, window: Window) -> Motion | None:
        """The group's movers over a window, or None if none is seen in it."""
        rows, linkage = group.keyed
        playback = self._playback(linkage) if len(rows) else None
        parts = tuple((rows, len(linkage), lap) for lap in range(len(window.codes))) if playback else ()
        allowed_m = allowed_bend_m(group.moving_count, CROWD_TRACKS, COARSEST_BEND_M)
        most = max(2, min(MAX_INTERVALS, POSE_BUDGET // max(group.moving_count, 1)))

        gaps = gaps_during(self._gaps(linkage, window.timeline.codes_per_second), window)
        least = JUMP_INTERVALS if len(gaps) else 1
        if playback:
            least = max(least, self._keyed_intervals(playback, parts, window, allowed_m, most))
        attempt = partial(self._attempt, group, parts, window)
        if not group.has_unkeyed:
            knots, bend_m = _Knots(least, self._select(parts, window) if parts else None), 0.0
        elif window.brief:
            knots, bend_m = _briefly(attempt, least if window.seconds else 0, allowed_m)
        else:
            knots, bend_m = refined(attempt, max(least, *map(group.unkeyed_pace, window.knots(1))), allowed_m, most)
        intervals, selection, others = knots
        if selection is None or not len(selection.rows):
            return None

        poses = self._backend.empty((len(selection.reach), intervals + 1, 3, 4), np.float64)
        if others is not None:
            self._stream.upload(others, poses[-len(others) :])
        given_cuts = playback.play(window, poses) if playback else None
        may_jump = len(gaps) > 0 or bend_m > allowed_m
        cuts = self._no_cuts(poses) if may_jump or given_cuts is not None else None
        if may_jump:
            self._jumps.cut_tracks(poses, selection.reach, cuts, gaps, window)
        if playback and given_cuts is not None:
            playback.inherit_cuts(given_cuts, cuts, len(window.codes))
        selection.movers = selection.movers or self._movers(selection, window)
        points, points_have_cuts = selection.deformation.sample(window) if selection.deformation else (None, False)
        alive = _alive(selection, window)
        return Motion(selection.movers, poses, points, alive, self._stream.record(), cuts, points_have_cuts)

    def _keyed_intervals(self, playback: Playback, parts: Parts, window: Window, allowed_m: float, most: int) -> int:
        if window.brief:
            return 1
        wanted = [source.intervals(*window.ends_ns, most) for source in playback.sources]
        for part, codes in zip(parts, window.codes, strict=True):
            plan = self._plan(playback, self._select((part,), window), allowed_m, window.timeline.codes_per_second)
            wanted.append(plan.intervals(*codes, most))
        return max(wanted)

    def _no_cuts(self, poses: DeviceArray) -> DeviceArray:
        cuts = self._backend.empty(poses.shape[:2], np.float32)
        self._stream.clear(cuts)
        return cuts

    def _attempt(self, group: Group, keyed: Parts, window: Window, intervals: int) -> tuple[_Knots, float]:
        """Evaluate the tracks that are not keyed, and say how much they bend."""
        clips = [(clip, lap) for lap, times in enumerate(window.knots(intervals)) for clip in group.unkeyed(times)]
        parts = keyed + tuple((clip.rows, len(clip.poses), lap) for clip, lap in clips)
        if not clips:
            return _Knots(intervals, self._select(parts, window) if parts else None), 0
        poses = clips[0][0].poses if len(clips) == 1 else np.concatenate([clip.poses for clip, _ in clips])
        broken = None
        if not np.isfinite(poses.sum()):
            broken = ~np.isfinite(poses).all(axis=(1, 2, 3))
            poses[broken] = np.eye(3, 4)
        selection = self._select(parts, window, broken)
        return _Knots(intervals, selection, poses), bend(poses, selection.reach[-len(poses) :])

    def _select(self, parts: Parts, window: Window, broken: NDArray[np.bool_] | None = None) -> _Selection:
        """The rows that are seen in a window. `broken` marks those of the last tracks that have no finite pose."""
        table = self._table(parts)
        if table.always and broken is None:
            return self._selection(table, b"")
        seen = _overlaps(table.rows.span, np.array(window.codes)[table.lap])
        if broken is not None:
            lost = seen & np.pad(broken, (table.tracks - len(broken), 0))[table.rows.track]
            if lost.any() and not self._warned:
                self._warned = True
                logger.warning("%d moving instances are hidden while their transforms are not finite", lost.sum())
            seen &= ~lost
        return self._selection(table, b"" if seen.all() else np.packbits(seen).tobytes())

    def _movers(self, selection: _Selection, window: Window) -> Movers:
        rows = selection.rows
        first_point = np.zeros(len(rows), np.int32)
        if meshes := tuple(shape for shape in rows.shapes if isinstance(shape, Deforming)):
            copied = np.array([len(shape.triangles) if isinstance(shape, Deforming) else 0 for shape in rows.shapes])
            check_limit("triangles", int(copied[rows.shape].sum()), "refitting each instance of a deforming mesh")
            deformation = selection.deformation = self._deformation(meshes, window.timeline.codes_per_second)
            firsts = np.array([deformation.first_point.get(shape, 0) for shape in rows.shapes])
            first_point[:] = firsts[rows.shape] + selection.lap * deformation.count
        return Movers(rows, rows.track, first_point)


def _key_sets(linkage: Linkage) -> Iterator[Floats]:
    for first, count in np.unique(linkage.job.ops.reshape(-1, 4)[:, 1:3], axis=0):
        yield linkage.job.keys[first : first + count]


def _briefly(attempt: Callable[[int], tuple[_Knots, float]], least: int, allowed_m: float) -> tuple[_Knots, float]:
    """One interval does for a brief window, unless its middle shows a jump. `least` is 0 for an instant."""
    if least != 1:
        return attempt(max(least, 1))
    knots, bend_m = attempt(2)
    if bend_m > allowed_m:
        return attempt(JUMP_INTERVALS)[0], bend_m
    return _Knots(1, knots.selection, None if knots.others is None else knots.others[:, ::2]), bend_m


def _overlaps(spans: Floats, windows: Floats) -> NDArray[np.bool_]:
    """Which spans touch their windows. One that starts just as its window ends is left to the next window."""
    starts, untils = spans.T
    return (starts < untils) & (untils > windows[:, 0]) & ((starts < windows[:, 1]) | (starts <= windows[:, 0]))


def _alive(selection: _Selection, window: Window) -> NDArray[np.float32] | None:
    spans, (start, end) = selection.rows.span, window.codes[0]
    if len(window.codes) > 1:
        spans = np.clip(spans, *window.timeline.loop_codes)
    elif selection.always or start == end or (spans[:, 0].max() <= start and spans[:, 1].min() >= end):
        return None
    fractions = np.clip((spans - np.array(window.codes)[selection.lap, :1]) / (end - start), 0, 1).astype(np.float32)
    fractions[fractions[:, 1] == 1, 1] = 2  # the window's last instant belongs to it
    return fractions
