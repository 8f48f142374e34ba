"""What a step may ask for, and the errors for what it may not."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.sensors.model import Sensor, StreamingSensor
from sensor_sim.sensors.schedule import NS_PER_S

MAX_TIME_NS = 2**62
MAX_STEP_SCANS = 10_000  # of one product
MAX_STEP_BYTES = 16 * 2**30  # of the scans that a step gives beyond each product's first


def checked_seconds(seconds: float, what: str) -> float:
    try:
        if 0 <= seconds < math.inf:
            return float(str(seconds) if isinstance(seconds, np.float32) else seconds)  # 0.02 as it was typed
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is PyTorch's, for several numbers
        pass
    raise SensorSimError(f"{what} must be a finite number of seconds, at least 0, not {seconds!r}")


def checked_ns(time_ns: int) -> int:
    if not 0 <= time_ns <= MAX_TIME_NS:
        raise SensorSimError(f"the time must be from 0 to 2**62 ns (146 years), not {time_ns} ns")
    return int(time_ns)


def check_load(due: list[Sensor], keys: Mapping[Sensor, list[str]], start_ns: int, end_ns: int) -> None:
    extra_bytes = 0
    for sensor in due:
        scans = 1 if sensor.once_a_step else sensor.profile.schedule.count(start_ns, end_ns)
        extra_bytes += max(0, scans - 1) * sensor.frame_bytes
        if (scans > MAX_STEP_SCANS and not isinstance(sensor, StreamingSensor)) or extra_bytes > MAX_STEP_BYTES:
            raise SensorSimError(
                f"a step of {(end_ns - start_ns) / NS_PER_S:g} s would give {scans:,} scans of {keys[sensor][0]}, "
                f"and the limit is {MAX_STEP_SCANS:,} scans or {MAX_STEP_BYTES >> 30} GiB; "
                "take shorter steps, or jump with reset()"
            )


def out_of_memory(error: MemoryError) -> SensorSimError:
    return SensorSimError(f"out of memory: the stage or its scans are too large for this machine. {error}")


@contextmanager
def reporting_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from error
