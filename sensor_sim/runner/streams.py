"""The readings of IMUs, which flow beside the steps. They hold up no scan, and no scan holds them up."""

import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from sensor_sim.engine import Engine
from sensor_sim.rig.poses import PoseTree, Window
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.needs import PoseNeeds
from sensor_sim.sensors.model import StreamingSensor
from sensor_sim.sensors.reference import PoseError
from sensor_sim.wire.messages import Message
from sensor_sim.wire.wire import Wanted, Wire

logger = logging.getLogger(__name__)

LONGEST_READ_NS = 1_000_000_000
TF_PERIOD_NS = 50_000_000  # a moving frame's poses are sent this often
_TIME = attrgetter("time_ns")


class Streams:
    """Gives each reading as soon as the time, and its own sensor's poses, have passed it."""

    def __init__(self, sim: Engine, wire: Wire, poses: PoseTree, needs: PoseNeeds) -> None:
        self._sim, self._wire, self._poses, self._needs = sim, wire, poses, needs
        self._throttle = Throttle(logger)
        self._since_ns = self._now_ns = 0
        self._queue: list[Message] = []  # those that were read ahead
        self._reached_ns: dict[str, int] = {}  # by product
        self.counts: Counter[str] = Counter()  # the readings so far, by product
        self.due_ns: float = 0  # when the next is complete

    def restart(self, since_ns: int, start_ns: int) -> None:
        """Go on from `start_ns`, in a run that began at `since_ns`."""
        self._since_ns, self._now_ns, self._reached_ns = since_ns, start_ns, {}
        self.replan(self._needs, start_ns)

    def replan(self, needs: PoseNeeds, now_ns: int) -> None:
        """Follow an edit of the sensors. One that it added starts now, and what was read ahead is read again."""
        given_ns = {key: min(reached_ns, self._now_ns) for key, reached_ns in self._reached_ns.items()}
        self._reached_ns = {key: given_ns.get(key, now_ns) for key in self._sim.streams}
        self._needs, self._queue, self.due_ns = needs, [], 0

    def why_waiting(self, key: str, now_ns: int) -> str:
        """What a product lacks, if it has waited for its poses for longer than their timeout."""
        if (reached_ns := self._reached_ns.get(key, now_ns)) >= now_ns - self._poses.timeout_ns:
            return ""
        return self._poses.explain((reached_ns, now_ns), self._needs.carriers(key))

    def messages(self, now_ns: int, wanted: Wanted, ahead_ns: int = 0, max_lag_ns: float = math.inf) -> list[Message]:
        """The messages up to a time that have not been given, in order. Readings older than `max_lag_ns` are skipped.

        It reads up to `ahead_ns` further where it has the poses, as many readings cost little more than one.
        """
        self._now_ns, self.due_ns, queue = now_ns, math.inf, self._queue
        for key, sensor in self._sim.streams.items():
            start_ns = end_ns = int(max(self._reached_ns.get(key, now_ns), now_ns - max_lag_ns))
            if start_ns < now_ns:
                until_ns = min(now_ns, start_ns + LONGEST_READ_NS) + ahead_ns
                end_ns, spans = self._posed(key, sensor, start_ns, until_ns)
                queue += (each for span in spans for each in self._read(key, sensor, start_ns, end_ns, span, wanted))
                queue.sort(key=_TIME)
            schedule, self._reached_ns[key] = sensor.profile.schedule, end_ns
            if schedule.runs(number := schedule.last_ended(min(end_ns, now_ns)) + 1):
                self.due_ns = min(self.due_ns, schedule.start_ns(number + 1))
        due = queue[: bisect_right(queue, now_ns, key=_TIME)]
        del queue[: len(due)]
        return [*self._wire.latched(due[0].time_ns if due else now_ns), *due] if self._sim.streams else []

    def _posed(self, key: str, sensor: StreamingSensor, start_ns: int, end_ns: int) -> tuple[int, list[Window]]:
        """How far a product can go now, and the spans in which it has poses. It waits for live ones."""
        window = start_ns - max(TF_PERIOD_NS, 2 * math.ceil(sensor.profile.schedule.period_ns)), end_ns
        if not (carriers := self._needs.carriers(key)).any():
            return end_ns, [window]
        newest_ns, spans = self._poses.posed_spans(window, carriers)
        return max(start_ns, min(end_ns, newest_ns)), spans

    def _read(
        self, key: str, sensor: StreamingSensor, start_ns: int, end_ns: int, span: Window, wanted: Wanted
    ) -> Iterator[Message]:
        schedule, wire, end_ns = sensor.profile.schedule, self._wire, min(end_ns, span[1])
        first = max(schedule.last_ended(start_ns) + 1, schedule.first_from(self._since_ns))
        if schedule.start_ns(first - 1) < span[0]:  # a reading rests on the period before its stamp too
            first = schedule.first_from(span[0]) + 1
        numbers = range(first, schedule.last_ended(end_ns) + 1)
        self.counts[key] += len(numbers)
        earliest_ns = max(start_ns + 1, max(span[0], self._since_ns) + TF_PERIOD_NS)
        ends_ns = range(earliest_ns + -earliest_ns % TF_PERIOD_NS, end_ns + 1, TF_PERIOD_NS)
        try:
            yield from wire.moving_tf(key, [(each - TF_PERIOD_NS, each) for each in ends_ns], wanted)
            if numbers:
                times_ns = [schedule.start_ns(number + 1) for number in numbers]
                yield from wire.stream(key, lambda: sensor.read(numbers, start_ns, end_ns).scan, times_ns, wanted)
        except PoseError as error:
            self._throttle.warn("%s; %s is silent meanwhile", error, key)
