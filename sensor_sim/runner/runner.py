"""A stage, its rig and its topics, started in the same way for every command."""

import logging
from pathlib import Path

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.files import expand_user
from sensor_sim.outputs import StepResult
from sensor_sim.rig import Rig
from sensor_sim.rig.node_settings import unknown_parameters
from sensor_sim.runner.config import RunConfig
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.needs import PoseNeeds
from sensor_sim.runner.replay import replay
from sensor_sim.scene import open_stage
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire import Wire

logger = logging.getLogger(__name__)

UNIX_TIME_NS = 10**17  # three years: no simulation's clock gets this far


class Runner:
    """Loads the stage, mounts the rig, compiles the kernels and plans the topics, or raises the reason why not."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.settings, self.rig = config, config.settings, Rig(config.parameters)
        if unknown := unknown_parameters(config.parameters):  # a file's `/**` section may be for other nodes too
            logger.warning("%s", listed(unknown.values(), "; "))
        if not self.settings.stage:
            raise SensorSimError("no stage is given: pass its path, or set the parameter `stage`")
        stage = open_stage(expand_user(self.settings.stage))
        if config.poses:
            replay(Path(config.poses), self.rig, stage, config.namespace)
        self.sim = self.rig.simulator(stage)
        if config.poses and not self.rig.poses.frames:
            raise SensorSimError(
                f"nothing follows the poses in {config.poses}: give a sensor a tf frame as its `parent`, "
                "or name a prim with -p follow.<frame>.prim:=/Path/Of/Prim"
            )
        self.wire = Wire(self.sim, self.rig, config.namespace)
        self.needs = PoseNeeds(self.sim, self.rig)
        self._throttle = Throttle(logger)
        self._start_ns = 0
        self._origin_ns = -round(self.rig.options.stage_time_offset * NS_PER_S)  # when the animation starts
        recorded = self.needs.span_ns()
        if recorded and recorded[0] >= UNIX_TIME_NS and not self._origin_ns:
            self.start_animation(recorded[0])

    def start_animation(self, time_ns: int) -> None:
        """Plays the stage from a Unix time, by which its animation would have been over for decades."""
        if not self.rig.options.loop:
            self._origin_ns = time_ns - round(self.rig.options.stage_time_offset * NS_PER_S)
            self.sim.scene.set_timeline(self._origin_ns)

    def begin(self, time_ns: int) -> None:
        """Notes that a run starts at this time."""
        self._start_ns = time_ns
        self.rig.poses.begin(time_ns, round(self.settings.pose_timeout * NS_PER_S))
        if not self.rig.options.loop and 0 < self.sim.scene.duration_ns <= time_ns - self._origin_ns:
            message = "the clock reads %.0f s, so the stage's animation is over; set `loop`, or `stage_time_offset`"
            self._throttle.warn(message, time_ns / NS_PER_S)

    def step_to_ns(self, end_ns: int) -> StepResult:
        """Steps the engine. Scans that began before the run, or whose sensor had no pose, are left out."""
        result = self.sim.step_to_ns(end_ns)
        if due := [output for output in result.values() if output.frames]:
            for output in due:
                output.frames = [frame for frame in output.frames if frame.scan.timestamp_ns >= self._start_ns]
            self.needs.drop_unposed(result)
        return result
