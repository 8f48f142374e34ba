"""What the node, `record`, `preview` and `check` share: parameters, start-up, and stepping against poses. No ROS."""

from sensor_sim.runner.config import RunConfig
from sensor_sim.runner.runner import Runner

__all__ = ["RunConfig", "Runner"]
