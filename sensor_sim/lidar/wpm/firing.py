"""The firing tables of the wpm lidar: patterns, swept round a window or fired once a scan."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim.lidar.firing import Firing, FiringTable, Lasers
from sensor_sim.lidar.profile import MAX_TIME_OFFSET_NS, check_size
from sensor_sim.sensors.attributes import Values
from sensor_sim.sensors.schedule import Schedule

_FLOAT32_ROUNDING = 2.0**-23


class Patterns:
    """Validates the patterns and counts `receivers` at once, but builds a table only when a scan needs it."""

    def __init__(self, path: str, values: Values, patterns: list[Values], schedule: Schedule) -> None:
        for pattern in patterns:
            _check_lengths(pattern)
        self._values, self._patterns, self._schedule = values, patterns, schedule
        self._lengths = np.array([len(pattern.azimuthDeg) for pattern in patterns])
        self._thinning = max(1, values.tiledSubSampling)
        self._tables: dict[int, Firing] = {}
        self.lasers = Lasers([each.elevationDeg for each in patterns], [each.channelId for each in patterns])
        self.rotary = values.scanType == "rotary"
        if self.rotary:
            self._span_deg, self._ticks = _sweep(values)
            rows = self._rotary_rows()
            check_size(path, rows, 1)
            self._kept = np.array([rows // self._thinning])
        else:
            self._ticks, self._kept = 1, self._lengths // self._thinning
        if not self._kept.all():
            raise values.refuse("tiledSubSampling", "must leave at least one row of each scan")
        self.receivers = int(self._kept.sum())
        last_tick_ns = schedule.period_ns * (self._ticks - 1) // self._ticks
        for pattern in patterns:
            if last_tick_ns + int(pattern.fireTimeNs.max()) > MAX_TIME_OFFSET_NS:
                raise pattern.refuse("fireTimeNs", "must fire within 2.147 s of the scan's start, to fit TimeOffsetNs")

    def firing(self, scan: int) -> Firing:
        # A solid-state scan is one tick, and its number counts whole periods from time zero.
        tick = 0 if self.rotary else scan + self._schedule.origin_ns // self._schedule.period_ns
        pattern = tick // self._values.firingPatternDwellTicks % len(self._patterns)
        if pattern not in self._tables:
            self._tables[pattern] = Firing(self._rotary_table() if self.rotary else self._solid_state_table(pattern))
        return self._tables[pattern]

    def receiver_patterns(self) -> NDArray:
        return self.firing(0).table.pattern if self.rotary else np.repeat(np.arange(len(self._kept)), self._kept)

    def _rotary_rows(self) -> int:
        dwell = self._values.firingPatternDwellTicks
        cycles, rest = divmod(self._ticks, dwell * len(self._patterns))
        lengths = self._lengths.tolist()
        return sum(rows * (cycles * dwell + min(max(rest - k * dwell, 0), dwell)) for k, rows in enumerate(lengths))

    def _rotary_table(self) -> FiringTable:
        values, ticks = self._values, np.arange(self._ticks)
        pattern = ticks // values.firingPatternDwellTicks % len(self._patterns)
        ends = np.cumsum(self._lengths[pattern])
        rows = _spread(int(ends[-1]), self.receivers)
        tick = np.repeat(ticks, self._lengths[pattern])[rows]
        emitter = rows - (ends - self._lengths[pattern])[tick]
        first_deg = values.validStartAzimuthDeg % 360 + values.startAzimuthOffsetDeg % 360
        tick_deg = first_deg + ticks * self._span_deg / max(1, self._ticks - 1)
        tick_ns = (ticks * float(self._schedule.period_ns) / self._ticks).astype(np.int64)
        return self._table(pattern[tick], emitter, tick, tick_deg[tick], tick_ns[tick], first_receiver=0)

    def _solid_state_table(self, pattern: int) -> FiringTable:
        emitter = _spread(int(self._lengths[pattern]), int(self._kept[pattern]))
        zero = np.zeros_like(emitter)
        return self._table(zero + pattern, emitter, zero, zero, zero, int(self._kept[:pattern].sum()))

    def _table(
        self,
        pattern: NDArray,
        emitter: NDArray,
        tick: NDArray,
        tick_deg: NDArray,
        tick_ns: NDArray,
        first_receiver: int,
    ) -> FiringTable:
        row = (np.cumsum(self._lengths) - self._lengths)[pattern] + emitter
        azimuth_deg, elevation_deg, time_ns, channel_id = self._joined
        return FiringTable(
            azimuth_deg=tick_deg + azimuth_deg[row],
            elevation_deg=elevation_deg[row].astype(np.float32),
            time_ns=(tick_ns + time_ns[row]).astype(np.int32),
            channel_id=channel_id[row].astype(np.uint32),
            pattern=pattern.astype(np.uint8),
            emitter=emitter.astype(np.int32),
            tick=tick.astype(np.int32),
            receiver=first_receiver + np.arange(len(row), dtype=np.int32),
        )

    @cached_property
    def _joined(self) -> list[NDArray]:
        names = "azimuthDeg", "elevationDeg", "fireTimeNs", "channelId"
        return [np.concatenate([getattr(pattern, name) for pattern in self._patterns]) for name in names]


def _check_lengths(pattern: Values) -> None:
    rows = len(pattern.azimuthDeg)
    if not rows:
        raise pattern.refuse("azimuthDeg", "must have at least one row")
    for name in ("elevationDeg", "fireTimeNs", "channelId", "rangeId"):
        length = len(getattr(pattern, name))
        if length != rows and (length or name != "rangeId"):
            raise pattern.refuse(name, f"has {length} rows, but must have the {rows} of azimuthDeg")


def _sweep(values: Values) -> tuple[float, int]:
    """The rotary window's width in degrees, and its ticks."""
    start_deg, end_deg = values.validStartAzimuthDeg, values.validEndAzimuthDeg
    span_deg = end_deg - start_deg if end_deg > start_deg else (end_deg - start_deg) % 360 or 360
    slack_deg = (abs(start_deg) + abs(end_deg) + span_deg) * _FLOAT32_ROUNDING
    return span_deg, max(1, math.ceil((span_deg - slack_deg) / values.rotPatternFiringResDeg))


def _spread(rows: int, kept: int) -> NDArray[np.int64]:
    """`kept` evenly spaced indices below `rows`."""
    return np.arange(kept) * rows // kept
