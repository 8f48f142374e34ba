"""Keeps the simulator up with a clock: decides which scans run, which wait for poses, and which are skipped."""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

from pxr import Sdf

from sensor_sim.outputs import StepResult
from sensor_sim.rig import Rig
from sensor_sim.runner.logs import Throttle
from sensor_sim.sensors.schedule import NS_PER_S, Schedule
from sensor_sim.simulator import Simulator

logger = logging.getLogger(__name__)


def _needed_frames(sim: Simulator, rig: Rig) -> dict[str, set[str]]:
    """By product: the followed frames that carry its sensors, or any geometry, which it might see."""
    visible = {follow.tf_frame for path, follow in rig.followed.items() if sim.scene.prims_under([path]).any()}
    needed = {key: set(visible) for key in sim.products}
    for key, product in sim.products.items():
        above = (str(prefix) for path in product.sensor_paths for prefix in Sdf.Path(path).GetPrefixes())
        needed[key] |= {rig.followed[path].tf_frame for path in above if path in rig.followed}
    return needed


class Pacer:
    """Steps from the end of one scan to the end of the next, so a clock tick between them costs a comparison."""

    def __init__(self, sim: Simulator, rig: Rig, max_lag_s: float, pose_timeout_s: float) -> None:
        self._sim, self._poses = sim, rig.poses
        self._poses.bridged_ns = pose_timeout_s * NS_PER_S
        self._needs = _needed_frames(sim, rig)
        self._max_lag_ns = max_lag_s * NS_PER_S or math.inf
        self._pose_timeout_s = pose_timeout_s
        self._throttle = Throttle(logger)
        self._waited: deque[tuple[float, int]] = deque()  # (wall time, clock) while poses are missing
        self._settled_ns = -1  # the poses up to here have had the timeout, in wall time, to arrive
        self._from_ns = 0  # the next scan needs poses from here on
        self.due_ns: float = math.inf  # when the next scan is complete
        self.missing: list[str] = []  # why that scan waits
        self.unposed: dict[str, list[str]] = {}  # the products that lacked a pose when we last looked, and why
        self.scans: Counter[str] = Counter()  # by product
        self.skipped: Counter[str] = Counter()

    @property
    def grace_ns(self) -> int:
        """How far past `due_ns` the clock must run before we give up on that scan's poses."""
        return round(self._pose_timeout_s * NS_PER_S) if self.missing else 0

    @property
    def overdue(self) -> bool:
        """Whether the next scan has waited for its poses for the whole timeout, in wall time."""
        return bool(self.missing) and self.due_ns <= self._settled_ns

    def restart(self, time_ns: int) -> None:
        """Begin a run: the first scan of each sensor starts at or after `time_ns`."""
        self._sim.reset_ns(time_ns)
        self.missing = []
        self.wait_anew()
        self._replan()

    def wait_anew(self) -> None:
        """Give missing poses their whole timeout again."""
        self._waited.clear()
        self._settled_ns = -1

    @contextmanager
    def editing(self, now_ns: int | None) -> Iterator[None]:
        """Sensors that are edited inside this take their new settings from the present on."""
        if now_ns is not None and self._sim.time_ns < now_ns < self.due_ns:
            self._sim.seek_ns(now_ns)
        yield
        self._replan()

    def _replan(self) -> None:
        self._from_ns, self.due_ns = self._sim.next_due() or (0, math.inf)

    def advance(self, now_ns: int) -> StepResult | None:
        """Run the next scans, if the clock has passed their end and their poses are here."""
        if now_ns - self.due_ns > self._max_lag_ns:
            self._catch_up(now_ns)
        while self.due_ns <= now_ns:
            end_ns = max(int(self.due_ns), self._sim.time_ns)
            due = [key for key, due_ns in self._sim.due_ns().items() if due_ns <= end_ns]
            self._check_poses(due, end_ns)
            if self.missing:
                if not self._gives_up(now_ns):
                    return None
                self._throttle.warn("skipping scans: %s", "; ".join(self.missing))
            if any(key not in self.unposed for key in due):
                return self._step(due, end_ns)
            self._skip_to(end_ns)
        self.missing = []
        return None

    def _check_poses(self, due: list[str], end_ns: int) -> None:
        reasons = {frame: self._poses.missing(self._from_ns, end_ns, [frame]) for frame in self._poses.frames}
        lacking = [frame for frame in reasons if reasons[frame]]
        self.unposed = {
            key: [reason for frame in lacking if frame in needed for reason in reasons[frame]]
            for key, needed in (self._needs.items() if lacking else ())
            if not needed.isdisjoint(lacking)
        }
        self.missing = list(dict.fromkeys(reason for key in due for reason in self.unposed.get(key, ())))

    def _step(self, due: list[str], end_ns: int) -> StepResult:
        result = self._sim.step_to_ns(end_ns)
        for key in self.unposed:
            result[key].frames = []
        self.scans.update(key for key in due if result[key].frames)
        self.skipped.update(key for key in due if key in self.unposed)
        self.missing = []
        self._replan()
        return result

    def _schedule(self, key: str) -> Schedule:
        return self._sim.products[key].profile.schedule

    def _gives_up(self, now_ns: int) -> bool:
        """The timeout must pass on both clocks. In a pause no pose can come, and after a leap they need time to."""
        wall_s = time.monotonic()
        if not self._waited or self._waited[-1][1] != now_ns:
            self._waited.append((wall_s, now_ns))
        while self._waited and self._waited[0][0] <= wall_s - self._pose_timeout_s:
            self._settled_ns = self._waited.popleft()[1]
        if self.overdue and now_ns - self.due_ns < self.grace_ns:
            self._throttle.warn("a scan is waiting: %s", "; ".join(self.missing))
            return False
        return self.overdue

    def _catch_up(self, now_ns: int) -> None:
        """Skip all but the newest whole scan of the slowest sensor, and what the others took meanwhile."""
        lag_s, before = (now_ns - self.due_ns) / NS_PER_S, self.skipped.total()
        longest_ns = max(math.ceil(self._schedule(key).period_ns) for key in self._sim.due_ns())
        self._skip_to(now_ns - int(min(longest_ns, self._max_lag_ns)))
        cause = "; ".join(self.missing) or "the clock jumped, or runs faster than this device can simulate"
        message = "skipped %d scans, as the oldest was %.1f s behind the clock and max_lag is %g s: %s"
        self._throttle.warn(message, self.skipped.total() - before, lag_s, self._max_lag_ns / NS_PER_S, cause)

    def _skip_to(self, time_ns: int) -> None:
        for key, due_ns in self._sim.due_ns().items():
            self.skipped[key] += self._schedule(key).count(due_ns, time_ns + 1)
        self._sim.seek_ns(time_ns)
        self._replan()
