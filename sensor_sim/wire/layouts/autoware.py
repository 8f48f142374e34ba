"""Autoware's PointXYZIRCAEDT."""

import math

import numpy as np

from sensor_sim.compute import Field, Value, clamp, i32, length, select
from sensor_sim.lidar.scan import LidarScan
from sensor_sim.wire import beams
from sensor_sim.wire.driver import TIMED, DriverEncoder
from sensor_sim.wire.point import PackJob, Point
from sensor_sim.wire.records import Column, PointFormat, xyz


class AutowareJob(PackJob):
    strongest_first = Field(bool)


def _azimuth_rad(point: Point) -> Value:
    turned = point.azimuth_rad + select(point.azimuth_rad < 0, math.tau, 0.0)
    return select(turned < math.tau, turned, 0)


def _return_type(point: Point) -> Value:
    """Autoware's code: 1 single; of two, 3 or 4 the strongest and 5 or 6 the weaker (first or last); 7 alone."""
    job, echo = point.job, point.channel("EchoId")
    other = clamp(select(echo == 0, point.slot + 1, point.slot - echo), 0, point.last)
    alone = (echo == 0) & ((other == point.slot) | (job.EchoId[other] == 0))
    lead = point.channel("Intensity") - job.Intensity[other]
    stronger = select(job.strongest_first | (lead == 0), i32(echo == 0), i32(lead > 0))
    code = 5 - 2 * stronger + i32(point.range_m > length(point.position(other)))
    return select(job.echoes == 1, 1, select(alone, 7, code))


class AutowareEncoder(DriverEncoder):
    layout = "autoware"
    format = PointFormat(__name__, 32, (*TIMED, "EchoId"), (
        *xyz(),
        Column("intensity", np.uint8, 12, lambda point: point.whole_percent),
        Column("return_type", np.uint8, 13, _return_type),
        Column("channel", np.uint16, 14, lambda point: point.ring),
        Column("azimuth", np.float32, 16, _azimuth_rad),
        Column("elevation", np.float32, 20, lambda point: point.elevation_rad),
        Column("distance", np.float32, 24, lambda point: point.range_m),
        Column("time_stamp", np.uint32, 28, lambda point: point.time_ns),
    ), job=AutowareJob)  # fmt: skip

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        return beams.in_time_order(scan.table, scan.profile.lasers, beams.channel_ranks(scan.profile.lasers))

    def job_fields(self, scan: LidarScan) -> dict[str, object]:
        return {"strongest_first": scan.profile.detector.strongest_first}


ENCODERS = (AutowareEncoder,)
