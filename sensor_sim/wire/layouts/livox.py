"""The PointCloud2 of livox_ros_driver2."""

import re
from functools import cached_property

import numpy as np

from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.presets.calibration.livox import MODELS
from sensor_sim.wire import beams
from sensor_sim.wire.driver import TIMED, StampedEncoder, StampedJob, absolute_ns, name_of
from sensor_sim.wire.records import Column, PointFormat, xyz


class LivoxEncoder(StampedEncoder):
    layout = "livox"
    format = PointFormat(__name__, 26, TIMED, (
        *xyz(),
        Column("intensity", np.float32, 12, lambda point: point.whole_percent),
        Column("tag", np.uint8, 16, lambda _: 0),
        Column("line", np.uint8, 17, lambda point: point.ring),
        Column("timestamp", np.float64, 18, absolute_ns),
    ), job=StampedJob)  # fmt: skip

    def arrange(self, scan: LidarScan) -> beams.Arrangement:
        return beams.in_time_order(scan.table, scan.profile.lasers, self._lines)

    @cached_property
    def _lines(self) -> beams.Numbers:
        """Channels take the unit's lines in turn. An unknown unit with more channels than any Livox is a Mid-360."""
        ranks, name = beams.channel_ranks(self.profile.lasers), name_of(self.product)
        for key, model in MODELS.items():
            if re.search(rf"(?<![a-z]){key.replace('-', '.?')}(?![a-z0-9])", name, re.I):
                return ranks % model.lasers
        return ranks if ranks.max() < max(each.lasers for each in MODELS.values()) else ranks % MODELS["Mid-360"].lasers


ENCODERS = (LivoxEncoder,)
