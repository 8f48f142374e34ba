"""The packets that leave the node at a pace of their own: those for UDP addresses, and those on an Ouster's topic."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np
from rclpy.exceptions import InvalidHandle

from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.outputs import StepResult
from sensor_sim.runner.logs import Throttle
from sensor_sim.wire import Wire
from sensor_sim.wire.layouts.packets import PacketEncoder
from sensor_sim.wire.messages import Message, Topic
from sensor_sim.wire.packets.pacing import SCANS_QUEUED, Burst, play
from sensor_sim.wire.packets.stream import Packets
from sensor_sim.wire.packets.udp import UdpSender
from sensor_sim.wire.packets.vendors import UdpOptions

logger = logging.getLogger(__name__)

_PACKET_MESSAGE_HEAD = 8  # bytes before the packet
_MOMENT_NS = 100_000  # what a last packet is given, where no period is known
BEHIND = "dropping packets for %s, which cannot be sent as fast as the simulation runs; lower `real_time_factor`"


class _Output(NamedTuple):
    key: str  # of the product that feeds it
    topic: Topic  # that has the same packets
    sender: UdpSender


class UdpOutputs:
    """Sends each sensor's packets to its `udp`, if it has one."""

    def __init__(self, sim: Engine, wire: Wire) -> None:
        self._sim, self._wire, self._throttle = sim, wire, Throttle(logger)
        self._outputs: dict[str, _Output] = {}  # by the sensor's name
        self.reading_senders: dict[Topic, UdpSender] = {}  # of IMUs, whose packets are taken from their messages

    @property
    def is_open(self) -> bool:
        return bool(self._outputs)

    def open(self) -> None:
        """Opens a sender for each sensor that lacks one. Raises SensorSimError for an address that cannot be used."""
        names = self._wire.names
        encoders = [(key, each) for key in self._sim.products for each in self._wire.encoders(key)]
        for key, encoder in encoders:
            name, options = names[encoder.bindings[0].sensor_path], encoder.options
            if isinstance(options, UdpOptions) and options.udp and name not in self._outputs:
                output = self._outputs[name] = _Output(key, encoder.bindings[0].topic, UdpSender(options.udp))
                sharing = [each for each, other in self._outputs.items() if other.sender.target == output.sender.target]
                if len(sharing) > 1:
                    both = " and ".join(sharing)
                    raise SensorSimError(f"{both} both send to {options.udp}; give each its own port in `udp`")
                if key in self._sim.streams:
                    self.reading_senders[output.topic] = output.sender
                logger.info("sending the packets of %s to %s", name, options.udp)

    def send_scans(self, result: StepResult) -> None:
        for key, _, sender in self._outputs.values():
            for frame in result[key].frames if key in result else ():
                for encoder in self._wire.encoders(key) if frame.scan.is_whole else ():
                    if isinstance(encoder, PacketEncoder):
                        self._send(sender, encoder.stream.packets(cast(LidarScan, frame.scan)))

    def send_readings(self, messages: Sequence[Message]) -> None:
        for topic, sender in self.reading_senders.items():
            if own := [each for each in messages if each.topic == topic]:
                rows = np.array([np.frombuffer(each.data, np.uint8) for each in own])
                times_ns, payload = np.array([each.time_ns for each in own]), slice(_PACKET_MESSAGE_HEAD, rows.shape[1])
                self._send(sender, Packets(rows, payload, times_ns, (own[0].time_ns, own[-1].time_ns + _MOMENT_NS)))

    def close(self) -> None:
        for output in self._outputs.values():
            output.sender.close()

    def _send(self, sender: UdpSender, packets: Packets) -> None:
        if not sender.send(packets):
            self._throttle.warn(BEHIND, sender.address, about=sender.address)


class PacedTopics:
    """Publishes a scan's many messages over its period, as a driver whose queue is short would lose most of a burst."""

    def __init__(self, publish: Callable[[Message], None]) -> None:
        self._publish, self._throttle = publish, Throttle(logger)
        self._queues: dict[Topic, queue.SimpleQueue[Burst | None]] = {}

    def send(self, messages: Iterable[Message]) -> None:
        """Queue a step's messages, without waiting."""
        by_topic: dict[Topic, list[Message]] = {}
        for message in messages:
            by_topic.setdefault(message.topic, []).append(message)
        for topic, own in by_topic.items():
            if topic not in self._queues:
                self._queues[topic] = queue.SimpleQueue()
                threading.Thread(target=self._play, args=[self._queues[topic]], name=topic.name, daemon=True).start()
            if self._queues[topic].qsize() >= SCANS_QUEUED:
                self._throttle.warn(BEHIND, topic.name, about=topic.name)
                continue
            offsets_s = [(each.time_ns - own[0].time_ns) / 1e9 for each in own]
            period_s = offsets_s[-1] + (offsets_s[1] if len(own) > 1 else _MOMENT_NS / 1e9)
            self._queues[topic].put(Burst(time.monotonic(), period_s, offsets_s, own))

    def close(self) -> None:
        for each in self._queues.values():
            each.put(None)

    def _play(self, bursts: "queue.SimpleQueue[Burst | None]") -> None:
        with suppress(InvalidHandle):  # the node has closed meanwhile
            play(iter(bursts.get, None), self._publish)
