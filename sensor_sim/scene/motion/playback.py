"""Keyframed links on the backend: uploaded once, then evaluated for each window with no work on the host."""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Array, Backend, DeviceArray, Event, Field, Input, Stream, Struct, Value, host, kernel
from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import DevicePoses
from sensor_sim.scene.motion.knots import denser
from sensor_sim.scene.transforms.keyframes import GIVEN, Chains, Tracks, evaluate, measure_bend
from sensor_sim.scene.transforms.links import Linkage
from sensor_sim.scene.transforms.timeline import Window

RATES_HZ = (20, 30, 40, 50, 60, 80, 110, 160, 230, 320, 450, 640, 910, 1280, 1810, 2560)  # of knots
BLOCK_KNOTS = 16


class Inheritance(Struct):
    knots = Field(np.int32)
    given_row = Input(np.int32)  # [links]: the row of `given_cuts` that carries each, or -1
    given_cuts = Input(np.float32)
    cuts = Array(np.float32)  # [laps, links, knots]


@kernel(grain=65536)
def _inherit_cuts(job: Inheritance, index: Value) -> None:
    row = job.given_row[index // job.knots % job.given_row.size]
    if row >= 0 and job.given_cuts[row * job.knots + index % job.knots] != 0:
        job.cuts[index] = job.given_cuts[row * job.knots + index % job.knots]


class Playback:
    """A linkage that depends on nothing but the time code, and on `sources` of poses that are on the device."""

    def __init__(self, linkage: Linkage, backend: Backend, stream: Stream) -> None:
        self.linkage, self.backend, self.stream = linkage, backend, stream
        self.sources: list[DevicePoses] = [run.source.function for run in linkage.given]  # type: ignore[attr-defined]
        self._firsts = np.cumsum([0, *(source.count for source in self.sources)]).tolist()
        tables = {name: getattr(linkage.job, name) for name in ("links", "ops", "keys", "values")}
        if self.sources:  # each writes all its members, used or not
            members = np.concatenate(
                [run.rows + first for run, first in zip(linkage.given, self._firsts, strict=False)]
            )
            ops = tables["ops"] = tables["ops"].copy()
            given = ops[:, 0] == GIVEN
            ops[given, 3] = members[ops[given, 3]]
            self._given_row = backend.upload(_given_rows(linkage, ops))
        self._job = Chains(**{name: backend.upload(table) for name, table in tables.items()})
        # The host takes the links in order. A device takes them all at once, so parents need a launch before children.
        self._levels = [range(len(linkage))] if backend is host() else linkage.levels

    def play(self, window: Window, out: DeviceArray) -> DeviceArray | None:
        """Fill the first [laps x links, knots, 3, 4] of `out`. Give the cuts of the sources, if there are any."""
        cuts = None
        if self.sources:
            self._job.given = given = self.backend.empty((self._firsts[-1], *out.shape[1:]), np.float64)
            cuts = self.backend.empty(given.shape[:2], np.float32)
            for source, first in zip(self.sources, self._firsts, strict=False):
                source.write(self.stream, *window.ends_ns, given[first:], cuts[first:])
        for lap, codes in enumerate(window.codes):
            self.run(*codes, out[lap * len(self.linkage) :] if lap else out)
        return cuts

    def inherit_cuts(self, given_cuts: DeviceArray, cuts: DeviceArray, laps: int) -> None:
        """Copy the cuts that `play` gave to those of the links that the sources carry."""
        job = Inheritance(knots=cuts.shape[1], given_row=self._given_row, given_cuts=given_cuts, cuts=cuts)
        self.stream.run(job, [(_inherit_cuts, laps * len(self.linkage) * job.knots)])

    def hold_sources(self, knots: int) -> None:
        """Until the next `play`, put the sources' members at the origin."""
        if self.sources:
            self._job.given = self.stream.on_device(np.tile(np.eye(3, 4), (self._firsts[-1], knots, 1, 1)))

    def run(self, start: float, end: float, out: DeviceArray, columns: DeviceArray = None) -> Event:
        """Fill [links, knots, 3, 4] for evenly spaced time codes, and float32 [links, knots, 4 columns, 4] if given."""
        job, knots = self._job, out.shape[1]
        job.knots, job.first_code, job.code_step = knots, start, (end - start) / (knots - 1)
        job.out, job.columns = out, columns
        return self.stream.run(
            job, [(evaluate, range(level.start * knots, level.stop * knots)) for level in self._levels]
        )


def _given_rows(linkage: Linkage, ops: NDArray[np.int32]) -> NDArray[np.int32]:
    """For each link, the row of `Chains.given` that it or an ancestor takes, or -1."""
    parent, first_op, end_op, _ = linkage.job.links.T
    kind, _, _, row = ops[end_op - 1].T
    rows = np.where((first_op < end_op) & (kind == GIVEN), row, -1).astype(np.int32)
    for level in linkage.levels[1:]:
        rows[level] = np.where(rows[level] < 0, rows[parent[level]], rows[level])
    return rows


class Plan:
    """How many intervals a playback needs over any window, for its bend to stay within `allowed` at `reach`.

    Bends are measured on fixed grids of stage time, a block ahead. So most windows wait for no device, and the answer
    does not depend on which windows came before.
    """

    def __init__(self, playback: Playback, reach: Floats, allowed: float, codes_per_second: float) -> None:
        self._playback, self._allowed, self._codes_per_second = playback, allowed, codes_per_second
        self._reach = playback.backend.upload(reach)
        self._bends, self._least_rate = lru_cache(64)(self._measure), lru_cache(8)(self._pace)

    def intervals(self, start: float, end: float, most: int) -> int:
        """How many intervals the window between two time codes needs, up to `most`."""
        if not self._playback.linkage.has_keys:
            return 1
        start_s, end_s = start / self._codes_per_second + 1e-9, end / self._codes_per_second - 1e-9
        wanted_hz = max(map(self._least_rate, {math.floor(start_s), math.floor(end_s)}))
        while True:
            rate_hz = RATES_HZ[min(bisect_left(RATES_HZ, wanted_hz), len(RATES_HZ) - 1)]
            intervals = math.ceil((end_s - start_s) * rate_hz)
            if intervals >= most or rate_hz == RATES_HZ[-1]:
                return min(intervals, most)
            first, last = sorted((math.ceil(start_s * rate_hz), math.floor(end_s * rate_hz)))
            bend = max(self._bends(rate_hz, knot // BLOCK_KNOTS)[knot % BLOCK_KNOTS] for knot in range(first, last + 1))
            if bend <= self._allowed:
                straight = rate_hz == RATES_HZ[0] and 4 * bend <= self._allowed
                return math.ceil(intervals / 2) if straight else intervals
            wanted_hz = rate_hz * denser(bend, self._allowed)

    def _pace(self, second: int) -> float:
        return self._playback.linkage.pace(np.array([second, second + 1.0]) * self._codes_per_second, scans=10)

    def _measure(self, rate_hz: int, block: int) -> list[float]:
        playback, backend, knots = self._playback, self._playback.backend, BLOCK_KNOTS + 2
        job = Tracks(knots=knots, reach=self._reach, worst=backend.empty(BLOCK_KNOTS, np.int32))
        job.poses = backend.empty((len(playback.linkage), knots, 3, 4), np.float64)
        start, end = np.array([block * BLOCK_KNOTS - 1, (block + 1) * BLOCK_KNOTS]) * self._codes_per_second / rate_hz
        playback.hold_sources(knots)
        playback.run(start, end, job.poses)
        playback.stream.clear(job.worst)
        playback.stream.run(job, [(measure_bend, len(playback.linkage))]).synchronize()
        return list(backend.download(job.worst).view(np.float32).tolist())
