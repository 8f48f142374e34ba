"""/diagnostics, and a log line for each reason why a topic is empty."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.serialization import serialize_message

from sensor_sim.engine.products import Product
from sensor_sim.errors import listed
from sensor_sim.outputs import Frame, StepResult
from sensor_sim.ros.clocks import Clock, OwnClock
from sensor_sim.ros.gazebo import GazeboClock
from sensor_sim.runner import Runner
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.pacer import Pacer
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.messages import CLOCK, DIAGNOSTICS, Message

logger = logging.getLogger(__name__)

PERIOD_S = 1.0
NO_CLOCK = (
    "waiting for /clock: nothing is published without it. Start the simulator or `ros2 bag play --clock`, "
    "or set clock:=internal or clock:=wall"
)
STILL_REPORTS = 3  # a clock that has not moved for so many reports is logged
NO_HITS = "the scan has no points. The log, or `sensor-sim check`, says why"


@dataclass
class Tally:
    """One product's counts at the last report, and what it has done since."""

    reported: int = 0  # scans
    skipped: int = 0
    points: int | None = None
    scans: int = 0  # so far
    latency_s: float = 0.0  # the longest
    newest: Frame | None = None


class Diagnostics:
    def __init__(self, node: Node, runner: Runner, clock: Clock, pacer: Pacer) -> None:
        self._node, self._clock, self._pacer = node, clock, pacer
        self._sim, self._wire, self._streams = runner.sim, runner.wire, runner.streams
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._throttle = Throttle(logger)
        self._reported_s, self._reported_ns = time.monotonic(), clock.now_ns
        self._still_reports = 0

    def count(self, result: StepResult, latency_s: float) -> None:
        for key, output in result.items():
            if output.frames and self._tallies[key].scans < self._pacer.scans[key]:  # not a partial output
                tally = self._tallies[key]
                tally.scans = self._pacer.scans[key]
                tally.latency_s, tally.newest = max(tally.latency_s, latency_s), output.frames[-1]

    def report(self, uses_clock_topic: bool) -> Message:
        wall_s, now_ns = time.monotonic(), self._clock.now_ns
        elapsed_s = wall_s - self._reported_s
        simulated_s = 0 if now_ns is None or self._reported_ns is None else (now_ns - self._reported_ns) / NS_PER_S
        self._still_reports = self._still_reports + 1 if now_ns == self._reported_ns else 0
        self._reported_s, self._reported_ns = wall_s, now_ns

        clock_problem = self._clock_problem() if uses_clock_topic else ""
        values = {
            "time_s": f"{(now_ns or 0) / NS_PER_S:.3f}",
            "real_time_factor": f"{max(0, simulated_s) / elapsed_s:.3f}",
        }
        level = DiagnosticStatus.WARN if clock_problem else DiagnosticStatus.OK
        array = DiagnosticArray(status=[self._status("clock", level, clock_problem or "ok", values)])
        products = [each for each in self._sim.products.values() if each.sensor_paths or each.errors]
        names = self._wire.names
        array.status += [self._sensor_status(product, names, elapsed_s) for product in products]
        if len(self._pacer.held):
            array.status.append(self._poses_status())
        if not products:
            array.status.append(self._status("stage", DiagnosticStatus.ERROR, "the stage has no sensor", {}))
        array.header.stamp.sec, array.header.stamp.nanosec = divmod(now_ns or 0, NS_PER_S)
        return Message(DIAGNOSTICS, now_ns or 0, serialize_message(array))

    def _clock_problem(self) -> str:
        gazebo = self._clock if isinstance(self._clock, GazeboClock) else None
        offers = [] if gazebo else self._node.get_publishers_info_by_topic(CLOCK.name)
        if len(offers) > 1:
            names = listed(sorted(f"{offer.node_namespace.rstrip('/')}/{offer.node_name}" for offer in offers))
            message = "/clock has %d publishers (%s), so time will jump between them; keep one"
            self._throttle.warn(message, len(offers), names)
            return message % (len(offers), names)
        if self._clock.now_ns is None:
            self._throttle.warn(NO_CLOCK)
            return NO_CLOCK
        if self._still_reports < STILL_REPORTS or isinstance(self._clock, OwnClock):
            return ""
        cause = gazebo.why_still if gazebo else "its publisher is paused" if offers else "its publisher has gone"
        message = f"/clock stands at {self._clock.now_ns / NS_PER_S:.3f} s, so no scan is due: {cause}"
        if self._still_reports == STILL_REPORTS:  # once, since a pause may be meant
            logger.warning(message)
        return message

    def _poses_status(self) -> DiagnosticStatus:
        pacer = self._pacer
        problem = f"a scan is waiting: {pacer.missing}" if pacer.overdue else pacer.holding
        values = {"followed_frames": str(len(pacer.held)), "held_frames": str(pacer.held.sum())}
        return self._status(
            "followed poses", DiagnosticStatus.WARN if problem else DiagnosticStatus.OK, problem or "ok", values
        )

    def _sensor_status(self, product: Product, names: Mapping[str, str], elapsed_s: float) -> DiagnosticStatus:
        name = names.get(product.sensor_paths[0] if product.sensor_paths else "", product.key)
        tally, skipped = self._tallies[product.key], self._pacer.skipped[product.key]
        points = tally.newest.scan.count() if tally.newest else tally.points
        tally.scans = self._streams.counts.get(product.key, tally.scans)

        level, text = DiagnosticStatus.WARN, "ok"
        if product.errors:
            level, text = DiagnosticStatus.ERROR, "; ".join(product.errors)
        elif self._clock.now_ns is None:
            text = "waiting for /clock"
        elif product.key in self._pacer.unposed and (self._pacer.overdue or skipped > tally.skipped):
            text = self._pacer.why_unposed(product.key)
        elif waiting := self._streams.why_waiting(product.key, self._clock.now_ns):
            text = waiting
        elif skipped > tally.skipped:
            text = f"skipped {skipped - tally.skipped} scans"
        elif points == 0 and product.model and product.model.modality.sees_objects:
            text = NO_HITS
        else:
            level = DiagnosticStatus.OK

        self._tallies[product.key] = Tally(tally.scans, skipped, points, tally.scans)
        values = {
            "device": self._sim.backend.name,
            "rate_hz": f"{(tally.scans - tally.reported) / elapsed_s:.2f}",
            "latency_ms": f"{tally.latency_s * 1e3:.2f}",
            "scans": str(tally.scans),
            "skipped_scans": str(skipped),
            "points": str(points or 0),
        }
        return self._status(name, level, text, values)

    def _status(self, name: str, level: bytes, text: str, values: Mapping[str, str]) -> DiagnosticStatus:
        return DiagnosticStatus(
            level=level,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {name}",
            message=text,
            hardware_id=self._sim.backend.name,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
