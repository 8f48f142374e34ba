"""The step: time in, frames out."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from pxr import Usd

from sensor_sim.compute import open_backend
from sensor_sim.errors import SensorSimError
from sensor_sim.outputs import Frame, ProductOutput, StepResult
from sensor_sim.scene import Scene
from sensor_sim.sensors.attributes import Attribute
from sensor_sim.sensors.fleet import Fleet
from sensor_sim.sensors.model import NEVER_NS, Sensor, Setup
from sensor_sim.sensors.products import Product
from sensor_sim.sensors.reference import PoseError
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.trace import World

MAX_TIME_NS = 2**62
MAX_STEP_SCANS = 10_000  # of one product
MAX_STEP_BYTES = 16 * 2**30  # of the scans that a step gives beyond each product's first


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise SensorSimError(
            f"out of memory: the stage or its scans are too large for this machine. {error}"
        ) from error


class Engine:
    """Runs the lidars and radars of a USD stage.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `products` runs only the products with those keys. Without `motion`,
    each step sees a frozen scene. With `background_startup`, kernels compile and trees are built on another thread,
    and steps give empty startup outputs until that is done. With `lazy_outputs`, tensors are encoded only when they are
    mapped, which saves work for a caller that takes `frame.scan.points` instead. Every RenderVar also gets those of
    `extra_channels` that its model has.
    """

    @_reporting_memory()
    def __init__(
        self,
        stage: str | os.PathLike[str] | Usd.Stage,
        device: str = "auto",
        seed: int = 0,
        products: Iterable[str] | None = None,
        motion: bool = True,
        background_startup: bool = False,
        lazy_outputs: bool = False,
        extra_channels: Iterable[str] = (),
    ) -> None:
        if not isinstance(seed, int | np.integer):
            raise SensorSimError(f"seed must be a whole number, not {seed!r}")
        self.lock = threading.RLock()  # threads take turns to step and to edit
        self.backend = open_backend(device)
        self.scene = Scene(stage, self.backend)
        self.world = World(self.scene, self.backend)
        self.time_ns = 0
        self._remainder_ns = 0.0  # what rounding left of the steps so far: three steps of 1/30 s end at 0.1 s
        common = Setup(self.backend, self.scene, self.world, motion, lazy_outputs)
        self._fleet = Fleet(common, int(seed), products, extra_channels)
        self._startup: Future[None] | None = None
        if background_startup:
            executor = ThreadPoolExecutor(1, "sensor_sim startup")
            self._startup = executor.submit(self._fleet.prepare)
            executor.shutdown(wait=False)
        else:
            self._fleet.prepare()

    @property
    def stage(self) -> Usd.Stage:
        """The live stage. Edits apply from the next step."""
        return self.scene.stage

    @property
    def time(self) -> float:
        return self.time_ns / NS_PER_S

    @property
    def ready(self) -> bool:
        """Whether startup is over. Raises what made it fail."""
        if self._startup is not None and self._startup.done():
            self.wait_until_ready()
        return self._startup is None

    def wait_until_ready(self) -> None:
        if self._startup is not None:
            with _reporting_memory():
                self._startup.result()
            self._startup = None

    @property
    def products(self) -> Mapping[str, Product]:
        """By key, with their sensors, profiles, RenderVars and problems. A new object after an edit changes any."""
        self._sync()
        return self._fleet.products

    @property
    def stage_products(self) -> Mapping[str, Product]:
        """As `products`, with those that this simulator was not asked to run."""
        self._sync()
        return self._fleet.stage_products

    def step(self, seconds: float) -> StepResult:
        """Advance the clock, and return the frames that this completes. A GPU may still be tracing them."""
        exact_ns = _seconds(seconds, "a step") * NS_PER_S + self._remainder_ns
        whole_ns = max(0, round(exact_ns))
        result = self.step_to_ns(self.time_ns + whole_ns)
        self._remainder_ns = exact_ns - whole_ns
        if whole_ns:
            for sensor in self._fleet.sensors.values():
                sensor.count_step(self.time_ns)
        return result

    def step_to_ns(self, end_ns: int) -> StepResult:
        """`step` up to an exact time. A step that fails leaves the clock where it was, so it can be taken again."""
        start_ns, end_ns = self.time_ns, _checked(end_ns)
        if end_ns < start_ns:
            raise SensorSimError(f"cannot step back from {start_ns} ns to {end_ns} ns; reset() jumps to any time")
        ready = self._sync()
        due = [
            (key, sensor)
            for key, sensor in self._fleet.sensors.items()
            if end_ns >= sensor.due_ns or (sensor.every_step and end_ns > start_ns)
        ]
        result = StepResult({key: ProductOutput([]) for key in self._fleet.products})
        result.start_ns, result.end_ns = start_ns, end_ns
        if due:
            _check_load(due, start_ns, end_ns)
            try:
                with _reporting_memory():
                    for key, sensor in due:
                        result[key].frames = self._frames(key, sensor, start_ns, end_ns, ready)
                    if ready:
                        self._look_ahead(due)
            except BaseException:
                result.clear()  # the traceback would hold its memory
                for _, sensor in due:
                    sensor.seek(start_ns)
                raise
        self.time_ns = end_ns
        return result

    def next_due(self) -> tuple[int, int] | None:
        """(start_ns, end_ns): a step to end_ns completes the next frames, which need poses from start_ns on.

        None when no sensor has a scan to come. Sensors with partial outputs deliver on the steps between, too.
        """
        self._sync()
        sensors = self._fleet.sensors.values()
        end_ns = min((sensor.due_ns for sensor in sensors), default=NEVER_NS)
        if end_ns == NEVER_NS:
            return None
        return min(sensor.from_ns for sensor in sensors if sensor.due_ns == end_ns), end_ns

    def due_ns(self) -> dict[str, int]:
        """For each product that has scans to come: the time that a step must reach to complete its next frame."""
        self._sync()
        return {key: sensor.due_ns for key, sensor in self._fleet.sensors.items() if sensor.due_ns != NEVER_NS}

    def reset(self, seconds: float = 0.0) -> None:
        """Jump to a time. Scans in progress are dropped, and counters restart."""
        exact_ns = Fraction(repr(_seconds(seconds, "the time"))) * NS_PER_S  # as typed: exact at epoch times too
        self.reset_ns(round(exact_ns))
        self._remainder_ns = float(exact_ns - self.time_ns)

    def reset_ns(self, time_ns: int) -> None:
        self._jump(time_ns)
        for sensor in self._fleet.sensors.values():
            sensor.reset(self.time_ns)

    def seek_ns(self, time_ns: int) -> None:
        """Jump to a time without tracing. What follows is what stepping there from 0 would have been followed by."""
        self._jump(time_ns)
        for sensor in self._fleet.sensors.values():
            sensor.seek(self.time_ns)

    def attributes(self, sensor_path: str) -> dict[str, tuple[Attribute, Any]]:
        """Each attribute of a sensor by full name: its row of the table, and its authored or default value."""
        self._sync()
        return self._fleet.attributes(sensor_path)

    def check_attributes(self, sensor_path: str, edits: Mapping[str, Any]) -> None:
        """Raise SensorSimError with the reason, unless the sensor would accept these values, given by full name."""
        self._sync()
        self._fleet.check_attributes(sensor_path, edits)

    def set_attributes(self, sensor_path: str, edits: Mapping[str, Any]) -> None:
        """Check the values, then author them in the stage's session layer."""
        self._sync()
        self._fleet.set_attributes(sensor_path, edits)

    def _frames(self, key: str, sensor: Sensor, start_ns: int, end_ns: int, ready: bool) -> list[Frame]:
        try:
            frames = sensor.step(start_ns, end_ns) if ready else sensor.idle(start_ns, end_ns)
        except PoseError as error:
            self._fleet.report(key, f"{error}; {key} is silent meanwhile")
            sensor.seek(end_ns)
            return []
        self._fleet.report(key, "")
        return frames

    def _look_ahead(self, due: list[tuple[str, Sensor]]) -> None:
        """While a GPU traces these scans, the host works out the motion in the next ones."""
        if self.backend.cuda_id is not None and not self.scene.is_driven:
            for window in {(sensor.from_ns, sensor.due_ns) for _, sensor in due if sensor.due_ns != NEVER_NS}:
                self.world.expect(*window)

    def _jump(self, time_ns: int) -> None:
        time_ns = _checked(time_ns)
        self._sync()
        self.world.forget()
        self.time_ns, self._remainder_ns = time_ns, 0.0

    def _sync(self) -> bool:
        """Apply live edits, which wait while startup runs. Returns whether it is over."""
        if not self.ready:
            return False
        self.scene.sync()
        self._fleet.sync(self.time_ns)
        return True


def _seconds(seconds: float, what: str) -> float:
    try:
        if 0 <= seconds < math.inf:
            return float(seconds)
    except TypeError:
        pass
    raise SensorSimError(f"{what} must be a finite number of seconds, at least 0, not {seconds!r}")


def _checked(time_ns: int) -> int:
    if not 0 <= time_ns <= MAX_TIME_NS:
        raise SensorSimError(f"the time must be from 0 to 2**62 ns (146 years), not {time_ns} ns")
    return int(time_ns)


def _check_load(due: list[tuple[str, Sensor]], start_ns: int, end_ns: int) -> None:
    extra_bytes = 0
    for key, sensor in due:
        scans = sensor.profile.schedule.count(start_ns, end_ns)
        extra_bytes += max(0, scans - 1) * sensor.frame_bytes
        if scans > MAX_STEP_SCANS or extra_bytes > MAX_STEP_BYTES:
            raise SensorSimError(
                f"a step of {(end_ns - start_ns) / NS_PER_S:g} s would give {scans:,} scans of {key}, and the limit is "
                f"{MAX_STEP_SCANS:,} scans or {MAX_STEP_BYTES >> 30} GiB; take shorter steps, or jump with reset()"
            )
