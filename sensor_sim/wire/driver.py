"""What the layouts of lidar drivers share: points in the sensor's frame, in an order and with numbers of their own."""

import math
import re
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sensor_sim import presets
from sensor_sim.compute import DeviceArray, Field, Value, f64, i64
from sensor_sim.engine.products import Product
from sensor_sim.lidar.firing import FiringTable
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.beams import Arrangement
from sensor_sim.wire.encoder import CloudEncoder, point_cloud
from sensor_sim.wire.messages import Cdr
from sensor_sim.wire.packer import Packed, Records
from sensor_sim.wire.point import PackJob, Point

_VENDOR_WORDS = {
    "hesai": "hesai|pandar",
    "ouster": "ouster",
    "robotis": "robotis",
    "slamtec": "slamtec|rplidar",
    "velodyne": r"velodyne|\b(vlp|vls|hdl).?\d",
}
TIMED = ("Intensity", "TimeOffsetNs", "Row")  # the channels of a point with a ring and a time


class Beams(NamedTuple):
    """An arrangement, with its tables on the device."""

    arrangement: Arrangement
    rows: NDArray[np.int32] | None  # its order, unless that is the table's own, which is quicker to present
    rings: DeviceArray
    fire_times_ns: DeviceArray | None  # of a grid's cells


_BEAMS: WeakKeyDictionary[FiringTable, dict[object, Beams]] = WeakKeyDictionary()  # like sensors share tables


class DriverEncoder(CloudEncoder[LidarScan]):
    serves = (Modality.LIDAR,)
    echoes: range | None = None  # the returns that it holds, unless it has them all

    @property
    def profile(self) -> LidarProfile:
        profile: LidarProfile = self.product.profile
        return profile

    def arrange(self, scan: LidarScan) -> Arrangement:
        """The order and the numbers of a scan's beams. It is called once for each firing table."""
        raise NotImplementedError

    def stamp_ns(self, scan: LidarScan) -> int:
        return scan.timestamp_ns

    def job_fields(self, scan: LidarScan) -> dict[str, object]:
        """Values for the fields that the format's job adds."""
        return {}

    def pack(self, scan: LidarScan) -> Packed:
        profile, beams, record = scan.profile, self.beams(scan), self.format
        width, echoes = beams.arrangement.width, self.echoes or range(profile.max_returns)
        packed = self.packer.pack(
            record,
            scan.points(record.channels, True, dense=width > 0, order=beams.rows, echoes=echoes),
            rings=beams.rings,
            fire_times_ns=beams.fire_times_ns,
            delay_ns=scan.firing.delay_ns,
            instant=profile.instant,
            grid_width=width,
            echoes=len(echoes),
            percent_per_intensity=profile.intensity.percent_per_unit,
            **self.job_fields(scan),
        )
        return packed._replace(has_all_returns=not self.echoes and not width)

    def encode(self, scan: LidarScan, records: Records, frame_id: str) -> Cdr:
        return point_cloud(self.stamp_ns(scan), frame_id, self.format, records, self.beams(scan).arrangement.width)

    def beams(self, scan: LidarScan) -> Beams:
        table, known = scan.table, _BEAMS.setdefault(scan.table, {})
        if self._likeness not in known:
            arrangement, upload = self.arrange(scan), self.packer.backend.upload
            rows, times_ns = arrangement.order, None
            if arrangement.width:
                times_ns = upload(np.append(table.time_ns, 0)[rows], np.int32)  # an empty cell reads the last entry
            as_fired = not arrangement.width and np.array_equal(rows, np.arange(len(table)))
            known[self._likeness] = Beams(arrangement, None if as_fired else rows, upload(arrangement.rings), times_ns)
        return known[self._likeness]

    @cached_property
    def _likeness(self) -> object:
        """Encoders that agree on this arrange a table alike."""
        return type(self), self.options, self.format, name_of(self.product), self.packer.backend


class StampedJob(PackJob):
    start_ns = Field(np.int64)


class StampedEncoder(DriverEncoder):
    """A layout whose points have absolute times, so its format's job is a `StampedJob`."""

    def job_fields(self, scan: LidarScan) -> dict[str, object]:
        return {"start_ns": scan.timestamp_ns}


def absolute_ns(point: Point) -> Value:
    return f64(point.job.start_ns + i64(point.time_ns))


def last_returns_ns(scan: LidarScan, returns: int) -> int:
    """The time from a scan's start to the beam after which it has room for only so many returns."""
    times_ns = scan.table.time_ns[scan.table.time_ns < until_ns(scan)]
    if scan.profile.instant or not len(times_ns):
        return 0
    first = max(0, len(times_ns) - max(1, returns // scan.profile.max_returns))
    return int(np.partition(times_ns, first)[first]) + scan.firing.delay_ns


def until_ns(scan: LidarScan) -> float:
    """The time in a scan's table before which beams have fired."""
    start_ns, end_ns = scan.firing_window_ns
    return math.inf if scan.is_whole else end_ns - start_ns - scan.firing.delay_ns


def name_of(product: Product) -> str:
    """A sensor's `modelVendor` and `marketName`."""
    return presets.title(product.accepted.values) if product.accepted else ""


def is_made_by(product: Product, vendor: str) -> bool:
    """Whether a real one has that vendor's driver. Isaac Sim's profiles name only the model."""
    return bool(re.search(_VENDOR_WORDS[vendor], name_of(product), re.IGNORECASE))
