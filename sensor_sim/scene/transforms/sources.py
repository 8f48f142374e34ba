"""Where the matrices of links come from when keyframes cannot give them. A source serves many links at once."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError
from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import DevicePoses
from sensor_sim.scene.transforms.timeline import Times

PoseFunction = Callable[[NDArray[np.int64]], Floats]  # from times in nanoseconds to poses in the world


class Source(Protocol):
    """A table with one matrix for each row and time."""

    def sample(self, rows: NDArray[np.intp], times: Times) -> Floats:
        """The matrices [rows, times, 3, 4] of some of its rows."""


class SourceRow(NamedTuple):
    """One row of a source."""

    source: Source
    row: int


@dataclass(eq=False)
class Drive:
    """The poses that a program's function gives to `count` prims. A prim is not there while its pose is NaN."""

    function: PoseFunction
    count: int

    def __post_init__(self) -> None:
        self.on_device = isinstance(self.function, DevicePoses)

    def sample(self, rows: NDArray[np.intp], times: Times) -> Floats:
        poses, shape = np.asarray(self.function(times.ns)), (self.count, len(times.ns), 3, 4)
        if poses.shape != shape:
            raise SensorSimError(f"a pose source must give [paths, times, 3, 4] = {shape}, but it gave {poses.shape}")
        return poses.take(rows, axis=0)


@dataclass(eq=False)
class UsdTransform:
    """One prim's transform that only USD can evaluate, such as a spline."""

    evaluate: Callable[[Times], Floats]

    def sample(self, rows: NDArray[np.intp], times: Times) -> Floats:
        return self.evaluate(times)[None]


class EditedTransforms:
    """The transforms of the prims that live edits keep moving."""

    def __init__(self) -> None:
        self.matrices = np.empty((0, 3, 4))
        self._free_rows: list[int] = []

    def add(self, matrix: Floats) -> SourceRow:
        if not self._free_rows:
            count = len(self.matrices)
            self.matrices = np.resize(self.matrices, (2 * count + 16, 3, 4))
            self._free_rows += range(count, len(self.matrices))
        self.matrices[row := self._free_rows.pop()] = matrix
        return SourceRow(self, row)

    def free_with(self, owner: object, given: SourceRow) -> None:
        """Reuse a row once its owner is gone."""
        weakref.finalize(owner, self._free_rows.append, given.row).atexit = False

    def sample(self, rows: NDArray[np.intp], times: Times) -> Floats:
        return self.matrices[rows, None].repeat(len(times.ns), axis=1)
