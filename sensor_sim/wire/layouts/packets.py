"""The vendor's own UDP packets, in the messages that its driver takes them from."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.imu.scan import ImuScan
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.driver import is_made_by
from sensor_sim.wire.encoder import Encoder, Messages, TopicBinding
from sensor_sim.wire.messages import (
    CDR_START,
    LATCHED,
    STAMPED,
    Message,
    Spliced,
    Topic,
    header,
    serialize,
    with_elements,
)
from sensor_sim.wire.packets.ouster import PACKET_MESSAGE, imu_payloads
from sensor_sim.wire.packets.stream import PacketStream
from sensor_sim.wire.packets.vendors import PacketOptions, UdpOptions, open_stream

STRING = "std_msgs/msg/String"


class PacketEncoder(Encoder[LidarScan]):
    """A lidar's packets. Once expanded, its topics have the names and types of the sensor's driver."""

    layout, serves, options_type = "packets", (Modality.LIDAR,), PacketOptions
    message_type, topic_end = "", "<packets>"  # no name that a rig gives can be mistaken for this
    options: PacketOptions
    stream: PacketStream
    _constant: bytes  # an Ouster's metadata, or another's message with no packets

    def expand(self) -> Iterator["PacketEncoder"]:
        assert self.scene is not None
        self.stream = open_stream(self.packer, self.scene, self.product, self.options)
        self.bindings = list(self._bindings(self.bindings[0]))
        (topic, frame_id, *_), protocol = self.bindings[0], self.stream.protocol
        if protocol.metadata:
            self._constant = serialize(STRING, data=protocol.metadata)
        else:
            self._constant = serialize(topic.type, header=header(0, frame_id), packets=[])
        yield self

    @property
    def lead_in_ns(self) -> int:
        return self.stream.lead_in_ns

    def messages(self, scan: LidarScan, bindings: Sequence[TopicBinding]) -> Messages:
        if not scan.is_whole:
            return None
        topic, *described = (each.topic for each in self.bindings)
        for each in described:
            yield Message(each, scan.timestamp_ns, self._constant)
        if self.bindings[0] in bindings:
            rows, _, times_ns, _ = self.stream.packets(scan)
            if topic.type == PACKET_MESSAGE:  # each at its own time, as the driver's queue holds only five
                for row, time_ns in zip(rows, times_ns.tolist(), strict=True):
                    yield Message(topic, time_ns, Spliced(b"", row))
            elif len(rows):
                empty = CDR_START + rows[0, :8].tobytes() + self._constant[STAMPED.size :]  # the first packet's stamp
                padding = self.stream.protocol.envelope.padding
                yield topic, with_elements(empty, len(rows), rows.ravel()[: rows.size - padding])
        return None

    def _bindings(self, binding: TopicBinding) -> Iterator[TopicBinding]:
        """The driver's own names, so that it needs no remapping when it runs in the sensor's namespace."""
        protocol, qos = self.stream.protocol, binding.topic.qos
        name = binding.topic.name.replace(self.topic_end, protocol.envelope.topic_end)
        if protocol.envelope.message_type == PACKET_MESSAGE:  # the history counts scans, as on other topics
            qos = replace(qos, depth=min(qos.depth * (self.stream.unit.ticks_per_scan // protocol.firings), 2**31 - 1))
        yield binding._replace(topic=Topic(name, protocol.envelope.message_type, qos))
        if protocol.metadata:
            folder, end = posixpath.split(name)
            beside = posixpath.join(folder, "metadata") if end == protocol.envelope.topic_end else f"{name}_metadata"
            yield binding._replace(topic=Topic(beside, STRING, LATCHED), part=1)


class ImuPacketEncoder(Encoder[ImuScan]):
    layout, serves, options_type = "packets", (Modality.IMU,), UdpOptions
    message_type, topic_end = PACKET_MESSAGE, "imu_packets"
    options: UdpOptions

    @classmethod
    def follows_host(cls, product: Product) -> bool:
        return is_made_by(product, "ouster")

    def expand(self) -> Iterator["ImuPacketEncoder"]:
        if not is_made_by(self.product, "ouster"):
            raise SensorSimError("there are no packets for this IMU, only for an Ouster's")
        yield self

    def messages(self, scan: ImuScan, bindings: Sequence[TopicBinding]) -> Messages:
        payloads = imu_payloads(scan)
        for each in bindings:
            for payload in payloads:
                yield each.topic, with_elements(CDR_START + bytes(4), len(payload), payload)
        return None


ENCODERS = PacketEncoder, ImuPacketEncoder
