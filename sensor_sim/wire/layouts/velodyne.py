"""The cloud of velodyne_pointcloud."""

import math
from dataclasses import replace

import numpy as np

from sensor_sim.lidar.scan import LidarScan
from sensor_sim.wire import beams
from sensor_sim.wire.driver import TIMED, DriverEncoder
from sensor_sim.wire.point import GridPoint
from sensor_sim.wire.records import Column, PointFormat, xyz

LISTED = PointFormat(__name__, 22, TIMED, (
    *xyz(),
    Column("intensity", np.float32, 12, lambda point: point.unless_missed(point.whole_percent, math.nan)),
    Column("ring", np.uint16, 16, lambda point: point.ring),
    Column("time", np.float32, 18, lambda point: point.time_ns / 1e9),
))  # fmt: skip
ORGANISED = replace(LISTED, point=GridPoint)


class VelodyneEncoder(DriverEncoder):
    layout = "velodyne"

    @property
    def format(self) -> PointFormat:
        return ORGANISED if self.product.profile.dense else LISTED

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        """An organised cloud has a row for each firing, and a column for each ring."""
        rings = beams.rings_upwards(scan.profile.lasers)
        if self.format is LISTED:
            return beams.in_time_order(scan.table, scan.profile.lasers, rings)
        cells = beams.ring_by_ring(scan.table, scan.profile.lasers, rings)
        return beams.grid(cells.T, np.arange(len(cells)))


ENCODERS = (VelodyneEncoder,)
