"""What every batch has: members that are posed from arrays, each in a world."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import host
from sensor_sim.compute.exchange import borrow
from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError
from sensor_sim.scene.arrays import NO_WORLD
from sensor_sim.sensors.pose_history import PoseHistory

MAX_MEMBERS = 2**22
MAX_WORLDS = 2**22


class Posed:
    """A batch of `count` like members that are posed together. `worlds` holds each one's world, or `NO_WORLD`."""

    def __init__(self, engine: Engine, count: int, worlds: Any, name: str) -> None:
        check_count(count, name)
        self._engine, self.name = engine, name
        self.worlds = np.full(count, NO_WORLD, np.int32)
        if worlds is not None:
            self.worlds[:] = indices(worlds, count, MAX_WORLDS, f"{name}: worlds")
        self.worlds.flags.writeable = False
        self.history = PoseHistory(engine.backend, int(count), name)
        self.history.pool.lock = engine.lock  # a thread that reads ranges must not use the stream during a step

    def __len__(self) -> int:
        return len(self.worlds)

    def set_poses(self, positions: Any, quaternions: Any = None, scalar_first: bool = False, jump: Any = False) -> None:
        """Say where the members are in the world at the end of the next step. They move there steadily.

        `positions` is [count, 3] in metres and `quaternions` [count, 4] as x, y, z, w, or as w, x, y, z with
        `scalar_first`; without them, each member keeps its rotation. `jump`, a bool or a mask of [count], marks those
        that are at their new pose for the whole step. The arrays are copied, so they may be overwritten at once.
        """
        with self._engine.lock:
            self.history.set(self._engine.time_ns, positions, quaternions, scalar_first, jump)


def check_count(count: object, name: str, most: int = MAX_MEMBERS) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 0 < count <= most:
        raise SensorSimError(f"{name}: count must be a whole number from 1 to {most:,}, not {count!r}")


def on_host(values: Any, what: str) -> NDArray[Any]:
    """A list, or an array of any library, as a NumPy array."""
    try:
        return borrow(values, host(), host().stream())
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise SensorSimError(f"{what} is not an array of numbers: {error}") from None


def indices(values: Any, count: int, end: int, what: str) -> NDArray[np.int32]:
    """One whole number below `end` for each of `count` members, from any array or from one number for all."""
    array = on_host(values, what)
    if array.shape not in ((), (count,)) or array.dtype.kind not in "iu":
        given = f"{array.dtype} {list(array.shape)}"
        raise SensorSimError(f"{what} must be whole numbers, one for each of count={count:,}, not {given}")
    if not 0 <= array.min() <= array.max() < end:
        raise SensorSimError(f"{what} must be from 0 to {end - 1:,}, but go from {array.min()} to {array.max()}")
    return np.broadcast_to(array, count).astype(np.int32)
