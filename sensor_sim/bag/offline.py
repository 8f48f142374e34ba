"""A run with no clock to follow, stepped flat out."""

import fnmatch
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.rig.poses import Window
from sensor_sim.rig.trajectory import LATEST_STAMP_S
from sensor_sim.runner import RunConfig, Runner
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.messages import CLOCK, Message, Topic, clock_message

logger = logging.getLogger(__name__)

TICK_NS = 10_000_000  # between the messages on /clock


@dataclass
class Batch:
    end_ns: int
    messages: list[Message]


class OfflineRun(Runner):
    def __init__(self, config: RunConfig, patterns: Sequence[str] = (), tick_ns: int = TICK_NS) -> None:
        """`patterns` choose among the topics' full names; all are written by default."""
        super().__init__(config)
        if not any(product.runs for product in self.sim.products.values()):
            raise SensorSimError(f"{self.settings.stage} has no sensor that runs; add one with a rig (--params-file)")
        self.patterns, self.tick_ns = patterns, tick_ns
        self.topics = self._chosen_topics()

    def span(self, start_s: float, duration_s: float | None) -> Window:
        """The times to cover. They count from the first pose, and by default end with the poses or the animation."""
        recorded = self.needs.span_ns()
        start_ns = round(start_s * NS_PER_S) + (recorded[0] if recorded else 0)
        end_ns = recorded[1] if recorded else self.sim.scene.duration_ns
        if duration_s is not None:
            end_ns = start_ns + round(duration_s * NS_PER_S)
        self.begin(start_ns)
        self._check_poses((start_ns, max(start_ns, end_ns)))
        if end_ns <= start_ns:
            raise SensorSimError("give a --duration: there is no animation, and there are no poses, to take it from")
        if end_ns >= LATEST_STAMP_S * NS_PER_S:
            raise SensorSimError(f"the end, {end_ns / 1e9:g} s, is past what a ROS stamp holds ({LATEST_STAMP_S} s)")
        return start_ns, end_ns

    def batches(self, start_ns: int, end_ns: int, run_start_ns: int) -> Iterator[Batch]:
        """The messages of part of a run. Steps end at multiples of the tick, so any split gives the same ones."""
        sim, tick_ns, wanted = self.sim, self.tick_ns, self.topics.__contains__
        self.begin(run_start_ns)
        sim.seek_ns(start_ns)
        self.wire.repeat_latched()
        while sim.time_ns < end_ns:
            result = self.step_to_ns(min(end_ns, sim.time_ns - sim.time_ns % tick_ns + tick_ns))
            messages = [clock_message(result.end_ns)] if wanted(CLOCK) else []
            messages += [message for message in self.wire.messages(result, wanted) if wanted(message.topic)]
            yield Batch(result.end_ns, messages)

    def _check_poses(self, window: Window) -> None:
        """Refuses a frame that has no poses at all, or a run that outlasts every sensor's. It logs each other lack."""
        poses, products = self.rig.poses, self.sim.products
        coverage, carriers = poses.coverage(window), self.needs.carriers(*products)
        refused = (carriers | self.needs.seen) & (poses.bounds_ns()[0] > coverage.newest_ns)
        if self.needs.carried_by(coverage.pending) == products.keys():
            refused |= carriers & coverage.pending
        if refused.any():
            raise SensorSimError(
                poses.explain(window, refused) + ("" if self.config.poses else "; give them with --poses")
            )
        if (unposed := carriers & ~coverage.posed).any():
            logger.warning("skipping scans: %s", poses.explain(window, unposed))
        if (held := self.needs.seen & ~coverage.placed).any():
            logger.warning("%s", self.needs.holding(window, held))

    def _chosen_topics(self) -> set[Topic]:
        names = {topic.resolved(self.config.namespace): topic for topic in (CLOCK, *self.wire.topics)}
        chosen: set[Topic] = set()
        for pattern in self.patterns or ("*",):
            matches = fnmatch.filter(names, Topic(pattern, "").resolved("/"))
            if not matches:
                raise SensorSimError(f"no topic matches '{pattern}'; there are {listed(names, at_most=30)}")
            chosen.update(names[name] for name in matches)
        return chosen
