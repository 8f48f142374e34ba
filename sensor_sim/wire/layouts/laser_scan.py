"""One ring of a lidar as a LaserScan. Every scan has the same directions, and each takes the beam nearest to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Value, select, sqrt
from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.firing import Firing, FiringTable, wrapped_deg
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.rig.values import setting, whole
from sensor_sim.wire import beams
from sensor_sim.wire.driver import is_made_by, until_ns
from sensor_sim.wire.layouts.ouster import FrameOptions, LidarFrameEncoder
from sensor_sim.wire.messages import Cdr, header, serialize
from sensor_sim.wire.packer import Records
from sensor_sim.wire.point import Point
from sensor_sim.wire.records import Column, PointFormat

LEVEL_DEG = 1
SAME_DEG = 1e-3
FEWEST_BEAMS = 8  # in a ring among others; a pattern that wanders meets one elevation a few times by chance
HALF_TURN_RAD = float(np.nextafter(np.float32(math.pi), np.float32(0)))  # the nearest float32 is beyond pi
# Their drivers spread the period over the ranges, whichever way they turn.
STEADY_INCREMENT = ("slamtec", "ouster", "robotis")


@dataclass(frozen=True)
class ScanOptions(FrameOptions):
    scan_ring: int | None = setting(None, whole, "The ring of a 3D lidar; the one nearest to level by default")


class Fan(NamedTuple):
    """The directions of a LaserScan, which rise from -180 degrees at the least, and their times."""

    first_deg: float
    step_deg: float
    size: int
    first_ns: int = 0
    step_ns: float = 0
    is_timed: bool = False  # whether those are the beams' true times, so that the last cannot stand for the first

    def nearest(self, azimuths_deg: NDArray[np.float64], wraps: bool = True) -> NDArray[np.intp]:
        """The index of each direction's beam, or EMPTY where none is within a step."""
        places = ((azimuths_deg - self.first_deg + SAME_DEG) % 360 - SAME_DEG) / self.step_deg
        order, cells = np.argsort(places, kind="stable"), np.arange(self.size)
        if not len(order):
            return np.full(self.size, beams.EMPTY)
        turn = 360 / self.step_deg if wraps else math.inf
        places = np.r_[places[order[-1]] - turn, places[order], places[order[0]] + turn]
        found = np.searchsorted((places[:-1] + places[1:]) / 2, cells)
        return np.where(np.abs(places[found] - cells) < 0.999, order[(found - 1) % len(order)], beams.EMPTY)


def even_fan(azimuths_deg: NDArray[np.float64]) -> Fan | None:
    """The directions that hold these beams, unless they are fewer than two or are not evenly spaced."""
    around = np.sort(azimuths_deg % 360)
    gaps = np.diff(around, prepend=around[-1:] - 360)
    inner = np.sort(gaps[gaps > SAME_DEG])[:-1]  # the widest is a fan's opening
    if not len(inner):
        return None
    usual = inner[len(inner) // 2]
    step_deg = float(inner[np.abs(inner - usual) < usual / 4].mean())
    if np.count_nonzero(np.abs(inner / step_deg - np.rint(inner / step_deg)) > 0.25) > (len(inner) >= FEWEST_BEAMS):
        return None  # one odd gap is where a turn ends between two ticks
    first_deg, span_deg = (around[gaps.argmax()] + 180 + SAME_DEG) % 360 - 180 - SAME_DEG, 360 - gaps.max()
    if gaps.max() > 2 * step_deg and first_deg + span_deg <= 180 + SAME_DEG:
        steps = round(span_deg / step_deg)
        return Fan(first_deg, span_deg / steps, steps + 1)
    size = round(360 / step_deg)
    phase = (first_deg + 180) * size / 360 % 1
    keeps_phase = abs(360 / step_deg - size) < 0.05 and 0.1 < phase < 0.9  # then each beam has its exact direction
    return Fan(-180 + keeps_phase * phase * 360 / size, 360 / size, size)


def _range_m(point: Point) -> Value:
    """The range along the scan's plane, with the infinities of REP 117."""
    found = point.unless_missed(sqrt(point.xyz.x**2 + point.xyz.y**2), math.inf)
    return select(point.channel("TooNear") != 0, -math.inf, found)


class LaserScanEncoder(LidarFrameEncoder):
    layout, message_type, topic_end = "laser_scan", "sensor_msgs/msg/LaserScan", "scan"
    options_type, echoes = ScanOptions, range(1)
    options: ScanOptions
    format = PointFormat(__name__, 8, ("Intensity", "TooNear"), (
        Column("ranges", np.float32, 0, _range_m),
        Column("intensities", np.float32, 4, lambda point: point.percent),
    ))  # fmt: skip
    _last: tuple[Firing, float, NDArray[np.intp], NDArray[np.bool_]] | None = None

    @classmethod
    def is_default(cls, product: Product) -> bool:
        table = product.profile.firing(0).table
        level = len(table) and np.ptp(table.elevation_deg) < SAME_DEG and abs(table.elevation_deg[0]) <= LEVEL_DEG
        return bool(level and even_fan(np.asarray(table.azimuth_deg, float)))

    def expand(self) -> Iterator["LaserScanEncoder"]:
        _ = self._fan  # a lidar that has none is refused now
        self.enter_lidar_frame()
        yield self

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        """The ring's beams, and then an empty cell for the directions that have none."""
        order = np.append(self._rows(scan.table), beams.EMPTY).astype(np.int32)
        return beams.Arrangement(order, np.zeros_like(order), len(order))

    def encode(self, scan: LidarScan, records: Records, frame_id: str) -> Cdr:
        fan, (cells, is_sure) = self._fan, self._cells(scan)
        values = records.view(self.format.dtype).ravel()[cells]
        ranges, first_rad = values["ranges"], max(math.radians(fan.first_deg), -HALF_TURN_RAD)
        last_rad = math.radians(fan.first_deg + fan.step_deg * (fan.size - 1))
        last_rad = last_rad if last_rad > math.radians(180 + SAME_DEG) else min(last_rad, HALF_TURN_RAD)
        return serialize(
            self.message_type,
            header=header(scan.timestamp_ns + fan.first_ns, frame_id),
            angle_min=first_rad,
            angle_max=last_rad,
            angle_increment=(last_rad - first_rad) / (fan.size - 1),
            time_increment=fan.step_ns / 1e9,
            scan_time=float(scan.profile.schedule.period_ns) / 1e9,
            range_min=self._limits_m[0],
            range_max=self._limits_m[1],
            ranges=np.where(is_sure | (ranges < math.inf), ranges, np.float32("nan")),
            intensities=values["intensities"].copy(),
        )

    def _cells(self, scan: LidarScan) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Each direction's place among the records, and whether a miss there shows that nothing is in range."""
        if self._last is None or self._last[:2] != (scan.firing, until_ns(scan)):
            rows = self.beams(scan).arrangement.order[:-1]
            places, azimuths_deg, is_sure = self._aims(scan.firing, rows)
            found = self._fan.nearest(azimuths_deg, wraps=not self._fan.is_timed)
            is_sure &= scan.table.time_ns[rows[places]] < until_ns(scan)
            cells = np.append(places, beams.EMPTY)[found]
            self._last = scan.firing, until_ns(scan), cells, np.append(is_sure, False)[found]
        return self._last[2:]

    def _aims(
        self, firing: Firing, rows: NDArray[np.integer]
    ) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.bool_]]:
        """Which of `rows` lie in the valid window; their azimuths; and whether no pointing error takes them out."""
        beam = self.profile.beam
        azimuths_deg = np.asarray(firing.table.azimuth_deg[rows], float) + firing.yaw_deg + beam.error_mean_deg[0]
        centre_deg, half_deg = beam.azimuth_window_deg or (0, math.inf)
        margins_deg = half_deg - np.abs(wrapped_deg(azimuths_deg - centre_deg))
        places = np.flatnonzero(margins_deg >= 0)
        is_sure = margins_deg[places] >= 6 * beam.error_std_deg[0] + SAME_DEG
        return places, azimuths_deg[places] + 180 * self.in_lidar_frame, is_sure

    def _rows(self, table: FiringTable) -> NDArray[np.intp]:
        elevation_deg, channel_id = self._ring
        same = np.abs(table.elevation_deg - elevation_deg) < SAME_DEG
        return np.flatnonzero(same if channel_id is None else same & (table.channel_id == channel_id))

    @cached_property
    def _ring(self) -> tuple[float, int | None]:
        """The ring's elevation and, where a spinning lidar has several rings, its channel."""
        table, lasers, ring = self.profile.firing(0).table, self.profile.lasers, self.options.scan_ring
        rows = np.arange(len(table))
        if ring is not None:
            numbers = (beams.rings_downwards if is_made_by(self.product, "ouster") else beams.rings_upwards)(lasers)
            if ring > numbers.max():
                raise SensorSimError(f"its scan_ring is {ring}, but its rings run from 0 to {numbers.max()}")
            rows = rows[numbers[beams.emitters(table, lasers)] == ring]
        if not len(rows):
            return math.nan, None
        row = rows[np.abs(table.elevation_deg[rows] - SAME_DEG).argmin()]  # of two as near to level, the upper
        is_one_of_many = self.profile.rotary and np.ptp(table.elevation_deg) >= SAME_DEG
        return float(table.elevation_deg[row]), int(table.channel_id[row]) if is_one_of_many else None

    @cached_property
    def _fan(self) -> Fan:
        """Times rise with the angles only if the head turns counter-clockwise, and does not pass 180 degrees."""
        profile, firing = self.profile, self.profile.firing(0)
        rows = self._rows(firing.table)
        places, azimuths_deg, _ = self._aims(firing, rows)
        fan = even_fan(azimuths_deg) if len(rows) >= min(FEWEST_BEAMS, len(firing.table)) else None
        if fan is None:
            raise SensorSimError("the laser_scan layout needs a ring of evenly spaced beams at one elevation")
        is_whole_turn = fan.size * fan.step_deg > 360 - SAME_DEG
        if is_made_by(self.product, "ouster") and is_whole_turn:  # its driver destaggers by whole columns
            fan = fan._replace(first_deg=-180)
        if is_made_by(self.product, "robotis") and is_whole_turn:  # a TurtleBot's programs take ranges[0] to be ahead
            fan = fan._replace(first_deg=0)
        if profile.instant or profile.partial:
            return fan
        found = fan.nearest(azimuths_deg, wraps=False)
        cells = np.flatnonzero(found != beams.EMPTY)
        times_ns = firing.table.time_ns[rows[places[found[cells]]]] + float(firing.delay_ns)
        step_ns = (times_ns[-1] - times_ns[0]) / (cells[-1] - cells[0])
        first_ns = times_ns[0] - cells[0] * step_ns
        if first_ns > -step_ns and np.abs(times_ns - first_ns - cells * step_ns).max() < 1.5 * step_ns:
            return fan._replace(first_ns=max(0, round(first_ns)), step_ns=step_ns, is_timed=True)
        if is_whole_turn and any(is_made_by(self.product, vendor) for vendor in STEADY_INCREMENT):
            return fan._replace(step_ns=float(profile.schedule.period_ns) / fan.size)
        return fan

    @cached_property
    def _limits_m(self) -> tuple[float, float]:
        table, optics = self.profile.firing(0).table, self.profile.optics
        windows_m = optics.range_window_m if table.range_window_m is None else table.range_window_m[self._rows(table)]
        near_m = max(np.min(windows_m), optics.start_m, optics.blind_m)
        return float(near_m * math.cos(math.radians(self._ring[0]))), float(np.max(windows_m))


ENCODERS = (LaserScanEncoder,)
