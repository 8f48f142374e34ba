"""A simulator with its rig, stepped offline."""

import fnmatch
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sensor_sim.errors import SensorSimError
from sensor_sim.rig import Rig
from sensor_sim.rig.trajectory import LATEST_STAMP_S
from sensor_sim.scene import open_stage
from sensor_sim.wire import Wire
from sensor_sim.wire.messages import CLOCK, Message, Topic, clock_message

logger = logging.getLogger(__name__)

TICK_NS = 10_000_000  # between the messages on /clock
UNIX_TIME_NS = 10**17  # three years: no simulation's clock gets this far


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to simulate a drive."""

    stage: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    poses: str = ""  # a TUM file or a bag
    namespace: str = "/"
    topics: tuple[str, ...] = ()  # patterns of full names; all by default
    tick_ns: int = TICK_NS


@dataclass
class Batch:
    end_ns: int
    messages: list[Message]


class Drive:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.rig = recipe, Rig(recipe.parameters)
        stage = open_stage(recipe.stage)
        if recipe.poses:
            self.rig.replay(Path(recipe.poses), stage, recipe.namespace)
        self.sim = self.rig.simulator(stage)
        if not any(product.runs for product in self.sim.products.values()):
            raise SensorSimError(f"{recipe.stage} has no sensor that runs; add one with a rig (--params-file)")
        if recipe.poses and not self.rig.poses.frames:
            raise SensorSimError(
                f"nothing follows the poses in {recipe.poses}: give a sensor a tf frame as its `parent`, "
                "or name a prim with -p follow.<frame>.prim:=/Path/Of/Prim"
            )
        self._lead_ns = self._start_animation()
        self.wire = Wire(self.sim, self.rig, recipe.namespace)
        self.topics = self._chosen_topics()

    def span(self, start_s: float, duration_s: float | None) -> tuple[int, int]:
        """The times to cover. They count from the first pose, and by default end with the poses or the animation."""
        poses = self.rig.poses.span()
        start_ns = round(start_s * 1e9) + (poses[0] if poses else 0)
        end_ns = poses[1] if poses else self.sim.scene.duration_ns
        if duration_s is not None:
            end_ns = start_ns + round(duration_s * 1e9)
        if reasons := self.rig.poses.missing(start_ns, max(start_ns, end_ns)):
            advice = "" if self.recipe.poses else "; give them with --poses"
            raise SensorSimError("; ".join(reasons) + advice)
        if end_ns <= start_ns:
            raise SensorSimError("give a --duration: there is no animation, and there are no poses, to take it from")
        if end_ns >= LATEST_STAMP_S * 10**9:
            raise SensorSimError(f"the end, {end_ns / 1e9:g} s, is past what a ROS stamp holds ({LATEST_STAMP_S} s)")
        if not self.rig.options.loop and 0 < self.sim.scene.duration_ns < start_ns + self._lead_ns:
            logger.warning("the stage's animation is over before this starts; set `loop` or `stage_time_offset`")
        return start_ns, end_ns

    def batches(self, start_ns: int, end_ns: int, drive_start_ns: int) -> Iterator[Batch]:
        """The messages of part of a drive. Steps end at multiples of the tick, so any split gives the same ones."""
        sim, tick_ns, wanted = self.sim, self.recipe.tick_ns, self.topics.__contains__
        sim.seek_ns(start_ns)
        self.wire.repeat_latched()
        while sim.time_ns < end_ns:
            result = sim.step_to_ns(min(end_ns, sim.time_ns - sim.time_ns % tick_ns + tick_ns))
            messages = [clock_message(result.end_ns)] if wanted(CLOCK) else []
            if due := [output for output in result.values() if output.frames]:
                for output in due:  # a scan that was under way when the drive started lacks poses
                    output.frames = [frame for frame in output.frames if frame.scan.timestamp_ns >= drive_start_ns]
                messages += [message for message in self.wire.messages(result, wanted) if wanted(message.topic)]
            yield Batch(result.end_ns, messages)

    def _start_animation(self) -> int:
        """At Unix times it would be long over, so it starts with the poses. Returns stage time less the clock."""
        options, poses = self.rig.options, self.rig.poses.span()
        if options.loop or options.stage_time_offset or not poses or poses[0] < UNIX_TIME_NS:
            return round(options.stage_time_offset * 1e9)
        self.sim.scene.set_timeline(poses[0])
        return -poses[0]

    def _chosen_topics(self) -> set[Topic]:
        names = {topic.resolved(self.recipe.namespace): topic for topic in (CLOCK, *self.wire.topics)}
        chosen: set[Topic] = set()
        for pattern in self.recipe.topics or ("*",):
            matches = fnmatch.filter(names, Topic(pattern, "").resolved("/"))
            if not matches:
                raise SensorSimError(f"no topic matches '{pattern}'; there are {', '.join(names)}")
            chosen.update(names[name] for name in matches)
        return chosen
