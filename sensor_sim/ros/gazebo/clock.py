"""Gazebo's time. It comes with the poses, so a scan that is due has them already."""

import logging
import math
import time
from collections.abc import Callable

from pxr import Usd

from sensor_sim.errors import SensorSimError
from sensor_sim.rig import Options
from sensor_sim.ros.clocks import IDLE_S, Clock
from sensor_sim.ros.gazebo import transport
from sensor_sim.ros.gazebo.frames import LinkFrames
from sensor_sim.ros.gazebo.state import NO_SCENE
from sensor_sim.ros.gazebo.transport import Poses, Subscription
from sensor_sim.ros.gazebo.world import Editing, LiveWorld
from sensor_sim.runner import Runner

logger = logging.getLogger(__name__)

SCHEME = "gazebo://"  # a `stage` that starts with this is a running world, whose name may follow
SILENT_S = 2.0  # Gazebo sends poses in a pause too


class GazeboClock(Clock):
    """A clock that goes no further than the next scan, so that even a late scan sees the models of its own time."""

    def __init__(self) -> None:
        super().__init__()
        self._subscriptions: list[Subscription] = []
        self._heard_s = 0.0
        self._excused_s = 0.0  # how late the reading of new models has made us

    def connect(self, world: str, options: Options, wake: Callable[[], object]) -> Usd.Stage:
        """Finds the world and gives its stage. Another thread calls `wake` whenever there is a new time."""
        if options.robot:
            raise SensorSimError("Gazebo's world holds the robot already, so leave out the parameter `robot`")
        name = transport.find_world(world)
        self._subscriptions.append(poses := Subscription(f"/world/{name}/pose/info", wake))
        self._subscriptions.append(changes := Subscription(f"/world/{name}/state"))
        if not all(each.started.wait(transport.ANSWER_S) for each in self._subscriptions):
            raise SensorSimError(f"Gazebo's world '{name}' sends no poses. {NO_SCENE}")
        logger.info("following Gazebo's world '%s'", name)
        self._queue = poses.queue
        self._world = LiveWorld(name, options, Poses.parse(poses.queue[-1][1]), changes.queue)
        return self._world.stage

    def attach(self, runner: Runner, editing: Editing) -> None:
        self._max_lag_s = runner.settings.max_lag or math.inf
        self._world.attach(runner.sim.scene, runner.rig, editing)
        self._frames = LinkFrames(self._world, runner.rig)

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    @property
    def why_still(self) -> str:
        return "Gazebo is paused" if time.monotonic() - self._heard_s < SILENT_S else "Gazebo has stopped sending poses"

    def tick(self, due_ns: float, grace_ns: int) -> float:
        queue = self._queue
        if any(subscription.has_failed for subscription in self._subscriptions):
            raise SensorSimError("`gz topic`, which brings Gazebo's poses, has ended")
        while self.now_ns is None and len(queue) > 1:  # these came while we loaded
            queue.popleft()
        lag_s = time.monotonic() - queue[0][0] if queue else 0.0
        self._excused_s = min(self._excused_s, lag_s)
        # A scan that waits for other poses needs the clock to go on, and past max_lag the pacer must see the lag.
        limit_ns = math.inf if grace_ns or lag_s - self._excused_s > self._max_lag_s else due_ns
        for _ in range(len(queue)):
            if self.jump or (self.now_ns is not None and self.now_ns >= limit_ns):
                return 0.0
            began_s, (self._heard_s, line) = time.monotonic(), queue.popleft()
            poses = Poses.parse(line)
            is_edited = self._world.follow(poses, self._heard_s)
            self._frames.record(poses.stamp_ns)
            self.tell(poses.stamp_ns)
            if is_edited:  # the next scan may be another now
                self._excused_s += time.monotonic() - began_s
                return 0.0
        return 0.0 if queue else IDLE_S
