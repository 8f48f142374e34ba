"""The step service of `clock:=step`."""

import math
from collections.abc import Callable

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node

from sensor_sim.errors import listed
from sensor_sim.ros.clocks import Clock, OwnClock
from sensor_sim.ros.topics import Publishers
from sensor_sim.runner.pacer import Pacer
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.srv import Step

LONGEST_STEP_S = 86_400


class StepService:
    """A request turns the node's loop itself until it is done, because poses may arrive meanwhile."""

    def __init__(
        self, node: Node, clock: Clock, pacer: Pacer, publishers: Publishers, turn: Callable[[], bool]
    ) -> None:
        assert isinstance(clock, OwnClock)
        self._clock, self._pacer, self._publishers, self._turn = clock, pacer, publishers, turn
        # In a group of its own, the service blocks further requests and nothing else.
        node.create_service(Step, "~/step", self._serve, callback_group=MutuallyExclusiveCallbackGroup())

    def _serve(self, request: Step.Request, response: Step.Response) -> Step.Response:
        scans = self._pacer.scans.total()
        problems = self._step(request.duration_s)
        response.success, response.message = not problems, "; ".join(problems) or self._pacer.holding
        response.time.sec, response.time.nanosec = divmod(self._clock.now_ns or 0, NS_PER_S)
        response.scans = self._pacer.scans.total() - scans
        return response

    def _step(self, duration_s: float) -> list[str]:
        """Returns what went wrong."""
        clock, pacer = self._clock, self._pacer
        if not 0 <= duration_s <= LONGEST_STEP_S:
            return [f"duration_s is {duration_s}, but must be from 0 to {LONGEST_STEP_S}"]
        if duration_s == 0 and pacer.due_ns == math.inf:
            return ["no sensor has a scan to come"]

        clock.stop_ns = clock.stop_ns + round(duration_s * NS_PER_S) if duration_s else max(clock.stop_ns, pacer.due_ns)
        skipped = pacer.skipped.total()
        self._publishers.late.clear()
        pacer.wait_anew()
        while clock.now_ns != clock.stop_ns or (pacer.due_ns <= clock.stop_ns and not pacer.overdue):
            if not self._turn():
                return ["the node is shutting down"]
        problems = [pacer.missing] if pacer.missing else []
        if self._publishers.late:
            problems.append(f"a subscriber of {listed(sorted(self._publishers.late))} does not keep up")
        if pacer.skipped.total() > skipped:
            problems.append(f"{pacer.skipped.total() - skipped} scans were skipped for lack of poses")
        return problems
