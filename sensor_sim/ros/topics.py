"""Publishers and subscriptions for wire's topics, with ROS's `qos_overrides` parameters."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node, PublisherEventCallbacks, SubscriptionEventCallbacks  # their own module differs in Humble
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions, QoSPolicyKind

from sensor_sim.errors import SensorSimError
from sensor_sim.ros.large_messages import LARGE_BYTES, publish_large
from sensor_sim.wire.messages import Message, Qos, Topic

logger = logging.getLogger(__name__)

LOSSLESS_DEPTH = 2000
LOSSLESS_BYTES = 128 << 20
UNASKED = ("radar_msgs/", "vision_msgs/")  # the packages of topics that come beside those that were asked for
CONFIRM_S = 5.0
OVERRIDABLE = QoSOverridingOptions(
    [QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY, QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH]
)


def message_class(type_name: str) -> Any:
    package, _, name = type_name.rpartition("/")
    return getattr(import_module(package.replace("/", ".")), name)


def qos_profile(qos: Qos) -> QoSProfile:
    return QoSProfile(
        depth=qos.depth,
        reliability=ReliabilityPolicy.RELIABLE if qos.reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if qos.transient_local else DurabilityPolicy.VOLATILE,
    )


def _create(factory: Callable[..., Any], topic: Topic, **options: Any) -> Any:
    kind, qos = message_class(topic.type), qos_profile(topic.qos)
    try:
        return factory(kind, topic.name, qos_profile=qos, qos_overriding_options=OVERRIDABLE, **options)
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise SensorSimError(f"cannot open {topic.name} with its name and qos_overrides: {error}") from None


# Neither side takes rclpy's default event handlers: each one slows every turn of the executor.
def subscribe(node: Node, topic: Topic, callback: Callable[[Any], None], raw: bool = False) -> Any:
    events = SubscriptionEventCallbacks(use_default_callbacks=False)
    return _create(node.create_subscription, topic, callback=callback, raw=raw, event_callbacks=events)


class Publishers:
    """Sends serialized messages. A topic whose type is not installed is logged once and then passed over.

    With `lossless`, histories are deep, and `send` waits for reliable subscribers before it would overwrite one.
    """

    def __init__(self, node: Node, lossless: bool) -> None:
        self._node, self._lossless = node, lossless
        self._publishers: dict[Topic, Any] = {}
        self._unconfirmed: dict[Topic, tuple[int, int]] = {}  # messages and bytes
        self._sender = ThreadPoolExecutor(1, "sensor_sim sender")
        self.late: set[str] = set()  # the topics on which that wait ran out

    def advertise(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            if topic in self._publishers:
                continue
            deepened = self._lossless and not topic.qos.transient_local
            qos = replace(topic.qos, depth=max(topic.qos.depth, LOSSLESS_DEPTH)) if deepened else topic.qos
            events = PublisherEventCallbacks(use_default_callbacks=False)
            try:
                publisher = _create(self._node.create_publisher, replace(topic, qos=qos), event_callbacks=events)
            except ImportError:
                level = logging.INFO if topic.type.startswith(UNASKED) else logging.WARNING
                logger.log(level, "%s is not published: its type, %s, is not installed", topic.name, topic.type)
                publisher = None
            self._publishers[topic] = publisher

    def get(self, topic: Topic) -> Any:
        """rclpy's publisher, or None."""
        return self._publishers.get(topic)

    def has_subscribers(self, topic: Topic) -> bool:
        publisher = self._publishers.get(topic)
        return publisher is not None and publisher.get_subscription_count() > 0

    def wanted(self, topic: Topic) -> bool:
        """Whether anyone listens, or could later ask for what is sent now."""
        publisher = self._publishers.get(topic)
        is_kept = publisher is not None and publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
        return is_kept or self.has_subscribers(topic)

    def send(self, message: Message) -> None:
        self.advertise([message.topic])
        if publisher := self._publishers[message.topic]:
            if len(message.data) < LARGE_BYTES:
                publisher.publish(message.data)
            else:
                publish_large(publisher, message.data)
            if self._lossless and not message.topic.qos.transient_local:
                self._confirm(publisher, message)

    @contextmanager
    def overlapped(self) -> Iterator[Callable[[Message], None]]:
        """Give a `send` that returns while a large message is on its way, so that the next is made meanwhile.

        Messages keep their order, and all are sent when this ends.
        """
        pending: list[Future[None]] = []

        def finish() -> None:
            while pending:
                pending.pop(0).result()

        def send(message: Message) -> None:
            self.advertise([message.topic])
            if is_large := len(message.data) >= LARGE_BYTES:
                finish()
            if is_large or pending:
                pending.append(self._sender.submit(self.send, message))
            else:
                self.send(message)

        try:
            yield send
        finally:
            finish()

    def close(self) -> None:
        """Wait for the messages that are on their way."""
        self._sender.shutdown()

    def _confirm(self, publisher: Any, message: Message) -> None:
        """Waits for acknowledgements once the history is full. Fast DDS asks for those of small messages every 3 s."""
        count, size_bytes = self._unconfirmed.pop(message.topic, (0, 0))
        count, size_bytes = count + 1, size_bytes + len(message.data)
        if count < publisher.qos_profile.depth and size_bytes < LOSSLESS_BYTES:
            self._unconfirmed[message.topic] = count, size_bytes
        elif not publisher.wait_for_all_acked(Duration(seconds=CONFIRM_S)):
            self.late.add(publisher.topic_name)
