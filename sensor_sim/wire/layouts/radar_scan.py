"""The RadarScan of radar_msgs. A record is the CDR form of one return."""

import numpy as np

from sensor_sim.engine.products import Product
from sensor_sim.outputs import Scan
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.encoder import CloudEncoder
from sensor_sim.wire.messages import FOREIGN_TYPES, Cdr, header, serialize, with_elements
from sensor_sim.wire.packer import Records
from sensor_sim.wire.records import Column, PointFormat

FOREIGN_TYPES |= {
    "radar_msgs/msg/RadarReturn": "float32 range, float32 azimuth, float32 elevation, float32 doppler_velocity, "
    "float32 amplitude",
    "radar_msgs/msg/RadarScan": "std_msgs/Header header, radar_msgs/RadarReturn[] returns",
}


class RadarScanEncoder(CloudEncoder[Scan]):
    layout, message_type, topic_end = "radar_scan", "radar_msgs/msg/RadarScan", "scan"
    serves = (Modality.RADAR,)
    format = PointFormat(__name__, 20, ("RadialVelocityMs", "RCS"), (
        Column("range", np.float32, 0, lambda point: point.range_m),
        Column("azimuth", np.float32, 4, lambda point: point.angles_rad[0]),
        Column("elevation", np.float32, 8, lambda point: point.angles_rad[1]),
        Column("doppler_velocity", np.float32, 12, lambda point: point.channel("RadialVelocityMs")),
        Column("amplitude", np.float32, 16, lambda point: point.channel("RCS")),
    ))  # fmt: skip

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return True

    def encode(self, scan: Scan, records: Records, frame_id: str) -> Cdr:
        empty = serialize(self.message_type, header=header(scan.timestamp_ns, frame_id), returns=[])
        return with_elements(empty, len(records), records.ravel())


ENCODERS = (RadarScanEncoder,)
