"""A stage, its rig and its topics, started in the same way for every command."""

import logging
from collections import defaultdict
from pathlib import Path

from pxr import Usd

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.outputs import Scan, StepResult
from sensor_sim.rig import Rig
from sensor_sim.rig.node_settings import unknown_parameters
from sensor_sim.rig.poses import Window
from sensor_sim.runner.config import RunConfig
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.needs import PoseNeeds
from sensor_sim.runner.replay import replay
from sensor_sim.runner.streams import Streams
from sensor_sim.sensors.reference import Mount, PoseError
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire import Wire
from sensor_sim.wire.messages import DIAGNOSTICS, MARKERS, Topic

logger = logging.getLogger(__name__)

LOOKS_PER_STEP = 4  # each waits for the device
UNIX_TIME_NS = 10**17  # three years: no simulation's clock gets this far
ROS_TOPICS = ("/rosout", "/parameter_events")  # every node publishes these


class Runner:
    """Loads the stage, mounts the rig, compiles the kernels and plans the topics, or raises the reason why not."""

    def __init__(self, config: RunConfig, stage: Usd.Stage | None = None, starts_early: bool = False) -> None:
        """`stage` stands in for the one that the settings name. `starts_early` waits for only one sensor's kernels."""
        self.config, self.settings, self.rig = config, config.settings, Rig(config.parameters)
        self.rig.description = config.description
        self.rig.awaits_sensors = stage is not None  # a stage that is handed in is live
        if unknown := unknown_parameters(config.parameters):  # a file's `/**` section may be for other nodes too
            logger.warning("%s", listed(unknown.values(), "; "))
        if not (stage or self.settings.stage):
            raise SensorSimError("no stage is given: pass its path, or set the parameter `stage`")
        stage = stage or self.rig.open(self.settings.stage)
        if config.poses:
            replay(Path(config.poses), self.rig, stage, config.namespace)
        self.sim = self.rig.simulator(stage, starts_early)
        if config.poses and not self.rig.poses.frames:
            raise SensorSimError(
                f"nothing follows the poses in {config.poses}: give a sensor a tf frame as its `parent`, "
                "or name a prim with -p follow.<frame>.prim:=/Path/Of/Prim"
            )
        self.wire = Wire(self.sim, self.rig, config.namespace)
        self.needs = PoseNeeds(self.sim, self.rig)
        self.streams = Streams(self.sim, self.wire, self.rig.poses, self.needs)
        self._throttle = Throttle(logger)
        self._start_ns = 0
        self._origin_ns = -round(self.rig.options.stage_time_offset * NS_PER_S)  # when the animation starts
        recorded = self.needs.span_ns()
        if recorded and recorded[0] >= UNIX_TIME_NS and not self._origin_ns:
            self.start_animation(recorded[0])

    @property
    def errors(self) -> list[str]:
        """Why sensors that were asked for do not run, or lack an output. The node goes on without them."""
        errors = list(self.wire.errors.values())
        for product in self.sim.products.values():
            errors += product.errors
            try:
                if product.runs:
                    Mount(self.sim.scene, product.sensor_paths, product.profile.axes).fixed()
            except PoseError as error:
                errors.append(str(error))
        return list(dict.fromkeys(errors))

    def check_node_topics(self) -> None:
        """Refuses a sensor's topic that the node needs for another type."""
        names = [*ROS_TOPICS, DIAGNOSTICS.name, *[MARKERS.name] * (self.settings.marker_triangles > 0)]
        names += [follow.topic for follow in self.rig.follows if follow.topic]
        names += [self.rig.options.joint_states] if self.rig.robot else []
        taken = {Topic(name, "").resolved(self.config.namespace) for name in names}
        for output in self.wire.outputs:
            if (name := output.topic.resolved(self.config.namespace)) in taken:
                raise SensorSimError(
                    f"the node has another use for '{name}'; give {output.sensor_path} another `topic`"
                )

    def start_animation(self, time_ns: int) -> None:
        """Plays the stage from a Unix time, by which its animation would have been over for decades."""
        if not self.rig.options.loop:
            self._origin_ns = time_ns - round(self.rig.options.stage_time_offset * NS_PER_S)
            self.sim.scene.set_timeline(self._origin_ns)

    def begin(self, time_ns: int) -> None:
        """Notes that a run starts at this time."""
        self._start_ns = time_ns
        self.rig.poses.begin(time_ns)
        self.streams.restart(time_ns, time_ns)
        scene = self.sim.scene
        if not (self.rig.options.loop or scene.loops) and 0 < scene.duration_ns <= time_ns - self._origin_ns:
            message = "the clock reads %.0f s, so the stage's animation is over; set `loop`, or `stage_time_offset`"
            self._throttle.warn(message, time_ns / NS_PER_S)

    def start_after(self, seconds: float) -> int:
        """Begins a run this long after the first recorded pose, or after time 0, and returns that time."""
        recorded = self.needs.span_ns()
        self.begin(round(seconds * NS_PER_S) + (recorded[0] if recorded else 0))
        return self._start_ns

    def check_poses(self, window: Window) -> None:
        """Refuses a frame that has no poses at all, or a run that outlasts every sensor's. It logs each other lack."""
        poses, products = self.rig.poses, {key for key, product in self.sim.products.items() if product.runs}
        coverage, carriers = poses.coverage(window), self.needs.carriers(*products)
        refused = (carriers | self.needs.seen) & (poses.bounds_ns()[0] > coverage.newest_ns)
        if self.needs.carried_by(coverage.pending) >= products:
            refused |= carriers & coverage.pending
        if refused.any():
            raise SensorSimError(
                poses.explain(window, refused) + ("" if self.config.poses else "; give them with --poses")
            )
        if (unposed := carriers & ~coverage.posed).any():
            logger.warning("skipping scans: %s", poses.explain(window, unposed))
        if (held := self.needs.seen & ~coverage.placed).any():
            logger.warning("%s", self.needs.holding(window, held))

    def step_to_ns(self, end_ns: int) -> StepResult:
        """Steps the engine. Scans that began before the run, or whose sensor had no pose, are left out."""
        result = self.sim.step_to_ns(end_ns)
        if due := [output for output in result.values() if output.frames]:
            for output in due:
                output.frames = [frame for frame in output.frames if frame.scan.timestamp_ns >= self._start_ns]
            self.needs.drop_unposed(result)
        return result

    def first_scans(self, start_ns: int) -> dict[str, Scan]:
        """Each product's first scan from a time on, or from its first pose. It logs what blinds any of them.

        A sensor that has no pose then is traced from where it stands.
        """
        if not self.config.poses:
            self.rig.stand_robot()
        windows: defaultdict[Window, list[str]] = defaultdict(list)
        spans = self.needs.posed_spans_ns()
        for key, product in self.sim.products.items():
            if product.runs and key not in self.sim.streams:
                schedule = product.profile.schedule
                number = schedule.first_from(max(start_ns, spans[key][0]) if key in spans else start_ns)
                windows[schedule.start_ns(number), schedule.start_ns(number + 1)].append(key)
        scans: dict[str, Scan] = {}
        for (from_ns, to_ns), keys in sorted(windows.items()):
            self.sim.reset_ns(from_ns)
            result = self.sim.step_to_ns(to_ns)
            for key in result.keys() - keys:
                result[key].frames = []
            self.log_obstructions(result, at_most=None)
            scans |= {key: result[key].frames[0].scan for key in keys if result[key].frames}
        return {key: scans[key] for key in self.sim.products if key in scans}

    def log_obstructions(self, result: StepResult, at_most: int | None = LOOKS_PER_STEP) -> None:
        """Now and then, looks for what blinds a sensor in the step just taken. Call it once the scans are sent."""
        for warning in self.sim.obstructions(result, at_most):
            logger.warning("%s", warning)
