"""A run in the browser. What the browser or the machine has no time for is left out, so the run never waits."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from queue import Queue

from sensor_sim.outputs import StepResult
from sensor_sim.rig.node_settings import Address
from sensor_sim.runner import Runner
from sensor_sim.sensors.model import Modality
from sensor_sim.viewer.clouds import clouds_of, frame_poses
from sensor_sim.viewer.display import MOST_POINTS, SHOWN_TYPES, Display
from sensor_sim.viewer.scenery import Scenery
from sensor_sim.viewer.server import Server
from sensor_sim.wire import TopicBinding
from sensor_sim.wire.images import IMAGE
from sensor_sim.wire.messages import Message, header_of
from sensor_sim.wire.wire import Wanted

logger = logging.getLogger(__name__)

HISTORY_BYTES = 256 << 20  # for a browser that joins late
PERIOD_NS = 90_000_000  # the least between two showings of one thing: a 10 Hz sensor shows every scan
STILL_PERIOD_S = 3.0  # and of a scene that is being edited
WAITING_STEPS = 16

Task = Callable[[], object]  # for the thread that talks to Rerun


class LiveView:
    """Take each step's messages from here, in place of the wire, and the step is shown once they have been taken.

    With `waits_for_browser`, it costs nothing until its page has been opened.
    """

    def __init__(
        self, runner: Runner, address: Address, colour: str = "height", waits_for_browser: bool = False
    ) -> None:
        self._sim, self._wire, self._waits = runner.sim, runner.wire, waits_for_browser
        self._server = Server(address, HISTORY_BYTES)
        self.url, self.close = self._server.url, self._server.close
        self._display = Display(self._server.recording, colour)
        self._scenery = Scenery(self._display)
        self._queue: Queue[list[Task]] = Queue(WAITING_STEPS)
        self._shown_ns: dict[object, int] = {}  # when each product, topic and the scene was last shown
        self._now_ns = self._offset_ns = 0
        self._still: object = None
        self._still_s = -math.inf
        threading.Thread(target=self._work, name="view", daemon=True).start()

    def messages(self, result: StepResult, wanted: Wanted = lambda _: False) -> Iterator[Message]:
        if result.end_ns < self._now_ns:  # the clock jumped back, and the view's time goes on
            self._offset_ns += self._now_ns - result.start_ns
            self._shown_ns.clear()
        self._now_ns = result.end_ns
        if self._queue.full() or (self._waits and not self._server.visited.is_set()):
            yield from self._wire.messages(result, wanted)
            return
        outputs, newest = self._wire.outputs, {}
        due = {each.topic: each for each in outputs if _is_shown(each) and self._is_due(each.topic)}
        for message in self._wire.messages(result, lambda topic: topic in due or wanted(topic)):
            yield message
            if message.topic in due:
                newest[message.topic] = message
        shown = [*self._scans(result), *(self._message(each, due[topic]) for topic, each in newest.items())]
        tasks = [task for _, task in shown]
        if (shown or all(each.modality == Modality.IMU for each in outputs)) and self._take("scene"):
            tasks += self._scene(shown[0][0] if shown else result.end_ns)
        if tasks:
            display = self._display
            self._queue.put([partial(display.set_time, result.end_ns + self._offset_ns), *tasks, display.arrange])

    def wait(self) -> None:
        """Returns once all that was shown is in the recording."""
        self._queue.join()

    def _scans(self, result: StepResult) -> Iterator[tuple[int, Task]]:
        """Lidars and radars, whatever their layouts, each with the time in the middle of its scan."""
        for key, output in result.items():
            product = self._sim.products[key]
            if output.frames and product.model and product.model.modality.has_returns and self._take(key):
                scan, names = output.frames[-1].scan, self._wire.names
                clouds = clouds_of(scan, product, self._sim.scene, self._display.colour, MOST_POINTS)
                for path, cloud in zip(product.sensor_paths, clouds, strict=True):
                    yield sum(scan.firing_window_ns) // 2, partial(self._display.cloud, names[path], cloud)

    def _message(self, message: Message, binding: TopicBinding) -> tuple[int, Task]:
        topic, stamp_ns = message.topic, header_of(message.data).stamp_ns
        self._take(topic)
        product = next(each for each in self._sim.products.values() if binding.sensor_path in each.sensor_paths)
        poses = frame_poses(self._sim.scene, binding, product, stamp_ns)
        return stamp_ns, partial(self._display.message, topic.name, topic.type, message.data, poses)

    def _scene(self, time_ns: int) -> Iterator[Task]:
        scene = self._sim.scene
        yield partial(self._scenery.moving, scene.movers_at(time_ns), scene.surfaces, self._now_ns)
        yield partial(self._display.boxes, scene.boxes(time_ns), scene.classes)
        if time.monotonic() > self._still_s + STILL_PERIOD_S and (rows := scene.static) is not self._still:
            self._still, self._still_s = rows, time.monotonic()
            yield partial(self._scenery.still, rows, scene.surfaces)

    def _is_due(self, thing: object) -> bool:
        return self._now_ns >= self._shown_ns.get(thing, -PERIOD_NS) + PERIOD_NS

    def _take(self, thing: object) -> bool:
        """Whether something is due. If so, it is not again for a while."""
        if is_due := self._is_due(thing):
            self._shown_ns[thing] = self._now_ns
        return is_due

    def _work(self) -> None:
        while True:
            for task in self._queue.get():
                try:
                    task()
                except Exception:  # the sensors go on
                    logger.exception("the view failed to show something")
            self._queue.task_done()


def _is_shown(binding: TopicBinding) -> bool:
    """Whether a topic is shown from its messages. Returns are taken from their scan."""
    return binding.topic.type == IMAGE or (binding.topic.type in SHOWN_TYPES and not binding.modality.has_returns)
