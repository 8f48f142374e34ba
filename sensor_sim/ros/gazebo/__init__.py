"""A running Gazebo as the node's world and clock."""

from sensor_sim.ros.gazebo.clock import SCHEME, GazeboClock

__all__ = ["SCHEME", "GazeboClock"]
