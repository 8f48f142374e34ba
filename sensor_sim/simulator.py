"""The simulator that users make."""

from sensor_sim.engine import Engine


class Simulator(Engine):
    """Runs the sensors of a world."""
