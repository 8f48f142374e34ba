"""The cloud and the LaserScan that ros_gz_bridge makes of Gazebo's gpu_lidar."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Value, select
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.core.attributes import STATES
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.wire import beams
from sensor_sim.wire.driver import DriverEncoder
from sensor_sim.wire.messages import Cdr, header, serialize
from sensor_sim.wire.packer import Records
from sensor_sim.wire.point import GridPoint, Point
from sensor_sim.wire.records import Column, PointFormat, xyz

EVEN_DEG = 1e-3


def _intensity(point: Point) -> Value:
    """A surface with no laser_retro returns next to nothing, which Gazebo reports as 0."""
    return select(point.valid & (point.channel("Intensity") > 1e-6), point.channel("Intensity"), 0)


def _range_m(point: Point) -> Value:
    """The range, with the infinities of REP 117."""
    return select(point.channel("TooNear") != 0, -np.inf, point.unless_missed(point.range_m, np.inf))


class GazeboEncoder(DriverEncoder):
    layout, echoes = "gazebo", range(1)
    format = PointFormat(__name__, 32, ("Intensity",), (
        *xyz(),
        Column("intensity", np.float32, 16, _intensity),
        Column("ring", np.uint16, 24, lambda point: point.ring),
    ), point=GridPoint)  # fmt: skip

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        """A row for each ring, from the lowest."""
        cells = beams.ring_by_ring(scan.table, scan.profile.lasers, beams.rings_upwards(scan.profile.lasers))
        return beams.grid(cells, np.arange(len(cells))[:, None])


class GazeboScanEncoder(DriverEncoder):
    layout, message_type, topic_end = "gazebo_scan", "sensor_msgs/msg/LaserScan", "scan"
    echoes = range(1)
    format = PointFormat(__name__, 8, ("Intensity", "TooNear"), (
        Column("ranges", np.float32, 0, _range_m),
        Column("intensities", np.float32, 4, _intensity),
    ))  # fmt: skip

    def expand(self) -> Iterator["GazeboScanEncoder"]:
        _ = self._angles_rad  # a lidar that has none is refused now
        yield self

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        return beams.grid(self._rows[None], np.zeros(1, np.int64))

    def encode(self, scan: LidarScan, records: Records, frame_id: str) -> Cdr:
        values, (first, last) = records.view(self.format.dtype).ravel(), self._angles_rad
        ranges, (near_m, far_m) = values["ranges"], self.profile.optics.range_window_m
        return serialize(
            self.message_type,
            header=header(scan.timestamp_ns, frame_id),
            angle_min=first,
            angle_max=last,
            angle_increment=(last - first) / max(len(ranges) - 1, 1),
            time_increment=0.0,
            scan_time=0.0,
            range_min=near_m,
            range_max=far_m,
            ranges=np.where(np.isfinite(ranges), ranges.clip(near_m, far_m), ranges),
            intensities=values["intensities"].copy(),
        )

    @cached_property
    def _rows(self) -> NDArray[np.int64]:
        """The beams of the middle ring."""
        rings = beams.rings_upwards(self.profile.lasers)
        return np.flatnonzero(rings == (rings.max() + 1) // 2)

    @cached_property
    def _angles_rad(self) -> tuple[float, float]:
        """The first and the last as they are authored, which may be beyond a half turn."""
        values = self.product.accepted.values if self.product.accepted else {}
        clockwise = values.get(f"{STATES.prefix}{STATES.first_instance}:azimuthDeg")
        if clockwise is not None and self.profile.steady and not self.profile.rotary:
            angles_deg = 0 - np.asarray(clockwise, float)[self._rows]
            if (np.abs(np.diff(angles_deg, 2)) < EVEN_DEG).all():
                return float(np.radians(angles_deg[0])), float(np.radians(angles_deg[-1]))
        raise SensorSimError("the gazebo_scan layout needs a solid-state grid of beams; use laser_scan")


ENCODERS = GazeboEncoder, GazeboScanEncoder
