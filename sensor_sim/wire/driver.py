"""What the layouts of lidar drivers share: points in the sensor's frame, in an order and with numbers of their own."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import DeviceArray
from sensor_sim.lidar.firing import FiringTable
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.lidar.scan import LidarScan
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.beams import Arrangement
from sensor_sim.wire.encoder import CloudEncoder, point_cloud
from sensor_sim.wire.messages import Cdr
from sensor_sim.wire.packer import Packed, Records

TIMED = ("Intensity", "TimeOffsetNs", "Row")  # the channels of a point with a ring and a time


class Beams(NamedTuple):
    """An arrangement, with its tables on the device."""

    arrangement: Arrangement
    rows: NDArray[np.int32] | None  # its order, unless that is the table's own, which is quicker to present
    rings: DeviceArray
    fire_times_ns: DeviceArray | None  # of a grid's cells


class DriverEncoder(CloudEncoder[LidarScan]):
    serves = (Modality.LIDAR,)
    echoes: range | None = None  # the returns that it holds, unless it has them all

    def arrange(self, scan: LidarScan) -> Arrangement:
        """The order and the numbers of a scan's beams. It is called once for each firing table."""
        raise NotImplementedError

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
            percent_per_intensity=percent_per_intensity(profile),
            **self.job_fields(scan),
        )
        return packed._replace(has_all_returns=not self.echoes and not width)

    def encode(self, scan: LidarScan, records: Records, frame_id: str) -> Cdr:
        return point_cloud(scan.timestamp_ns, frame_id, self.format, records, self.beams(scan).arrangement.width)

    def beams(self, scan: LidarScan) -> Beams:
        if (table := scan.table) not in self._beams:
            arrangement, upload = self.arrange(scan), self.packer.backend.upload
            rows, times_ns = arrangement.order, None
            if arrangement.width:
                times_ns = upload(np.append(table.time_ns, 0)[rows], np.int32)  # an empty cell reads the last entry
            as_fired = not arrangement.width and np.array_equal(rows, np.arange(len(table)))
            self._beams[table] = Beams(arrangement, None if as_fired else rows, upload(arrangement.rings), times_ns)
        return self._beams[table]

    @cached_property
    def _beams(self) -> WeakKeyDictionary[FiringTable, Beams]:
        return WeakKeyDictionary()


def percent_per_intensity(profile: LidarProfile) -> float:
    """A wpm lidar's normalised intensity is a reflectivity; any other has its full scale at 255."""
    intensity = profile.intensity
    if profile.contract == "wpm" and intensity.quantity == "reflectivity" and not len(intensity.table):
        return 100.0
    return 255 / intensity.scale if intensity.scale else 0.0
