"""A LaserScan of a level one-row lidar."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.firing import FiringTable, wrapped_deg
from sensor_sim.lidar.scan import LidarScan
from sensor_sim.sensors.products import Product
from sensor_sim.wire.beams import EMPTY, Arrangement, by_time
from sensor_sim.wire.driver import DriverEncoder
from sensor_sim.wire.encoder import TopicBinding
from sensor_sim.wire.messages import Cdr, header, serialize
from sensor_sim.wire.packer import Packer, Records
from sensor_sim.wire.records import Column, PointFormat

LEVEL_DEG = 1


@dataclass(frozen=True, eq=False)
class Fan(Arrangement):
    """The beams of a one-row lidar, evenly spaced by rising azimuth."""

    first_deg: float = 0
    step_deg: float = 0
    first_ns: int = 0
    step_ns: float = 0  # negative for a clockwise sweep; 0 where time does not follow the angle


def is_planar(table: FiringTable) -> bool:
    """Whether a LaserScan can hold it: all beams level, and evenly spread over two or more directions."""
    if len(table) < 2 or np.ptp(table.elevation_deg) > 1e-3 or abs(table.elevation_deg[0]) > LEVEL_DEG:
        return False
    result = fan(table)
    cells = np.flatnonzero(result.order != EMPTY)
    errors = wrapped_deg(table.azimuth_deg[result.order[cells]] - result.first_deg - cells * result.step_deg)
    return bool(len(cells) > 1 and np.abs(errors).max() < result.step_deg / 4)


def fan(table: FiringTable) -> Fan:
    rows = by_time(table)
    rows = rows[np.abs(table.elevation_deg[rows]) <= LEVEL_DEG]  # a later pattern may tilt
    angles = np.unwrap(np.asarray(table.azimuth_deg, float)[rows], period=360)
    strides = np.diff(angles)
    if len(rows) > 1 and np.ptp(strides) > np.abs(strides).min() / 2:  # not one sweep: start after the widest gap
        around = np.sort(angles % 360)
        start = around[np.diff(around, prepend=around[-1] - 360).argmax()]
        angles = start + (angles % 360 - start) % 360
    gaps = np.diff(np.unique(angles.round(4)))
    if not len(gaps):
        return Fan(rows[:1].astype(np.int32), np.zeros(1, np.int32), 1, float(angles[:1].sum()))

    steps = min(round(np.ptp(angles) / gaps[gaps < 1.5 * np.median(gaps)].mean()), 4 * len(rows))
    step_deg = float(np.ptp(angles)) / steps
    cells = np.rint((angles - angles.min()) / step_deg).astype(int)
    order = np.full(steps + 1, EMPTY, np.int32)
    order[cells] = rows
    first_ns, last_ns = int(table.time_ns[order[0]]), int(table.time_ns[order[-1]])
    step_ns = (last_ns - first_ns) / steps
    if np.abs(table.time_ns[rows] - (first_ns + cells * step_ns)).max() > abs(step_ns):
        first_ns, step_ns = 0, 0
    turns = np.ceil((angles.min() + angles.max()) / 720 - 0.5 - 1e-6)  # puts the middle within (-180, 180]
    first_deg = float(angles.min() - 360 * turns)
    return Fan(order, np.zeros_like(order), len(order), first_deg, step_deg, first_ns, step_ns)


class LaserScanEncoder(DriverEncoder):
    layout, message_type, topic_end = "laser_scan", "sensor_msgs/msg/LaserScan", "scan"
    echoes = range(1)
    format = PointFormat(__name__, 8, ("Intensity",), (
        Column("ranges", np.float32, 0, lambda point: point.unless_missed(point.range_m, math.inf)),  # REP 117
        Column("intensities", np.float32, 4, lambda point: point.percent),
    ))  # fmt: skip

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return is_planar(product.profile.firing(0).table)

    @classmethod
    def create(cls, packer: Packer, product: Product, bindings: Sequence[TopicBinding]) -> Iterator["LaserScanEncoder"]:
        if not cls.is_default(product):
            raise SensorSimError("the laser_scan layout needs one level row of evenly spaced beams")
        yield cls(packer, product, bindings)

    def arrange(self, scan: LidarScan) -> Fan:
        return fan(scan.table)

    def encode(self, scan: LidarScan, records: Records, frame_id: str) -> Cdr:
        profile, firing, cells = scan.profile, scan.firing, self.beams(scan).arrangement
        assert isinstance(cells, Fan)
        first_rad, step_rad = math.radians(cells.first_deg + firing.yaw_deg), math.radians(cells.step_deg)
        (near_m, far_m), values = profile.optics.range_window_m, records.view(self.format.dtype)
        return serialize(
            self.message_type,
            header=header(scan.timestamp_ns + (0 if profile.instant else cells.first_ns + firing.delay_ns), frame_id),
            angle_min=first_rad,
            angle_max=first_rad + step_rad * (len(records) - 1),
            angle_increment=step_rad,
            time_increment=0.0 if profile.instant else cells.step_ns / 1e9,
            scan_time=float(profile.schedule.period_ns) / 1e9,
            range_min=near_m,
            range_max=far_m,
            ranges=np.where(cells.order == EMPTY, np.float32("nan"), values["ranges"].ravel()),
            intensities=values["intensities"].flatten(),
        )


ENCODERS = (LaserScanEncoder,)
