"""The cloud of ouster-ros, with its default point type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sensor_sim.compute import rint
from sensor_sim.lidar.firing import wrapped_deg
from sensor_sim.lidar.scan import LidarScan
from sensor_sim.sensors.products import Product
from sensor_sim.wire import beams
from sensor_sim.wire.driver import TIMED, DriverEncoder
from sensor_sim.wire.encoder import TopicBinding
from sensor_sim.wire.packer import Packer
from sensor_sim.wire.point import GridPoint
from sensor_sim.wire.records import Column, PointFormat, xyz

LISTED = PointFormat(__name__, 48, TIMED, (
    *xyz(),
    Column("intensity", np.float32, 16, lambda point: point.percent),
    Column("t", np.uint32, 20, lambda point: point.time_ns),
    Column("reflectivity", np.uint16, 24, lambda point: point.whole_percent),
    Column("ring", np.uint16, 26, lambda point: point.ring),
    Column("ambient", np.uint16, 28, lambda _: 0),
    Column("range", np.uint32, 32, lambda point: point.unless_missed(rint(point.range_m * 1000), 0)),
))  # fmt: skip
ORGANISED = replace(LISTED, point=GridPoint)


class OusterEncoder(DriverEncoder):
    layout = "ouster"

    @classmethod
    def create(cls, packer: Packer, product: Product, bindings: Sequence[TopicBinding]) -> Iterator["OusterEncoder"]:
        """The second return has a topic of its own."""
        seconds = [each._replace(topic=replace(each.topic, name=f"{each.topic.name}2")) for each in bindings]
        for echo, own in enumerate([bindings, seconds][: product.profile.max_returns]):
            encoder = cls(packer, product, own)
            encoder.echoes = range(echo, echo + 1)
            yield encoder

    @property
    def format(self) -> PointFormat:
        return ORGANISED if self.product.profile.dense else LISTED

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        """A row for each ring, from the top. A full turn is destaggered, so that a column looks in one direction."""
        table, lasers = scan.table, scan.profile.lasers
        if self.format is LISTED:
            return beams.in_time_order(table, lasers, beams.rings_downwards(lasers))
        cells = beams.ring_by_ring(table, lasers, beams.rings_downwards(lasers))
        if cells.shape[1] > 2 and (cells != beams.EMPTY).all():
            azimuths = np.asarray(table.azimuth_deg, float)[cells]
            step = np.median(wrapped_deg(np.diff(azimuths[0])))
            if abs(step) * (cells.shape[1] + 1.5) >= 360:
                offsets = wrapped_deg(azimuths[:, 0] - azimuths[0, 0])
                shifts = np.rint((offsets - (offsets.min() + offsets.max()) / 2) / step).astype(int)
                cells = np.array([np.roll(ring, shift) for ring, shift in zip(cells, shifts, strict=True)])
        return beams.grid(cells, np.arange(len(cells))[:, None])


ENCODERS = (OusterEncoder,)
