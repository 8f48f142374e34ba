"""Point layouts and messages, with no rclpy: what the node and the bag writer share."""

from sensor_sim.wire.encoder import TopicBinding
from sensor_sim.wire.wire import Wire

__all__ = ["TopicBinding", "Wire"]
