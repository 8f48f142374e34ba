"""A radar's range-Doppler map as an Image of floats, with a row for each range. Its `scan_info` gives the axes."""

from collections.abc import Collection, Iterator

from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.radar.output.scan import RadarScan
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.encoder import Encoder, TopicBinding
from sensor_sim.wire.images import IMAGE, image_message
from sensor_sim.wire.messages import Cdr


class RangeDopplerEncoder(Encoder[RadarScan]):
    layout, message_type, topic_end = "range_doppler", IMAGE, "range_doppler"
    serves = (Modality.RADAR,)

    @classmethod
    def joins(cls, product: Product, layouts: Collection[str], ground_truth: bool) -> bool:
        return bool(product.profile.range_doppler)

    def expand(self) -> Iterator["RangeDopplerEncoder"]:
        if not self.product.profile.range_doppler:
            raise SensorSimError("the range_doppler layout needs `rangeDoppler: true`, which is enough by itself")
        yield self

    def message(self, scan: RadarScan, binding: TopicBinding) -> Cdr:
        return image_message(scan.timestamp_ns, binding.frame_id, "32FC1", scan.tensors.read("RangeDoppler"))


ENCODERS = (RangeDopplerEncoder,)
