"""What a layout can say about one point. This is device code: each property is computed only if a field uses it."""

from functools import cached_property
from typing import Any

import numpy as np

from sensor_sim.compute import Array, Field, Input, Value, Vec, clamp, i32, length, minimum, rint, select
from sensor_sim.compute.spherical import angles_rad
from sensor_sim.outputs.channels import BEAM_CHANNELS, CHANNELS, TENSORS, tensor_struct
from sensor_sim.outputs.frames import VALID

Channels: Any = tensor_struct([*CHANNELS, *BEAM_CHANNELS, "Counts"], Input)


class PackJob(Channels):
    rings = Input(np.int32)  # for each row of the table or, in a grid, for each cell
    fire_times_ns = Input(np.int32)  # for each cell of a grid
    delay_ns = Field(np.int32)  # added to those
    instant = Field(bool)
    grid_width = Field(np.int32)

    echoes = Field(np.int32)  # slots for each beam
    percent_per_intensity = Field(np.float32)

    # The output: the same bytes, twice, since a record's size may not be a whole number of words.
    words = Array(np.uint32)
    half_words = Array(np.uint16)


class Point:
    """The point at an index of the message."""

    def __init__(self, job: PackJob, index: Value) -> None:
        self.job = job
        self.last = job.Counts[0] - 1
        self.slot = minimum(index, self.last)

    def channel(self, name: str, part: int = 0) -> Value:
        return getattr(self.job, name)[self.slot * len(TENSORS[name].parts) + part]

    @cached_property
    def xyz(self) -> Vec:
        return self.position(self.slot)

    @cached_property
    def valid(self) -> Value:
        return (self.channel("Flags") & VALID) != 0

    def unless_missed(self, value: Value, otherwise: Value | float) -> Value:
        return select(self.valid, value, otherwise)

    @cached_property
    def range_m(self) -> Value:
        return length(self.xyz)

    @cached_property
    def angles_rad(self) -> tuple[Value, Value]:
        """Its azimuth and elevation."""
        return angles_rad(self.xyz)

    @cached_property
    def percent(self) -> Value:
        """Reflectivity as vendors scale it: up to 100 is diffuse, and up to 255 retroreflective."""
        return clamp(self.channel("Intensity") * self.job.percent_per_intensity, 0, 255)

    @property
    def whole_percent(self) -> Value:
        return rint(self.percent)

    @property
    def ring(self) -> Value:
        return self.job.rings[self.job.Row[self.slot]]

    @property
    def time_ns(self) -> Value:
        """The time since the message's stamp."""
        return self.channel("TimeOffsetNs")

    def position(self, slot: Value) -> Vec:
        return Vec(*(self.job.Coordinates[3 * slot + axis] for axis in range(3)))


class GridPoint(Point):
    """A point of an organised cloud, where each return has rows of its own and a miss keeps its ring and time."""

    def __init__(self, job: PackJob, index: Value) -> None:
        super().__init__(job, index)
        row = self.slot // job.grid_width
        firing = row // job.echoes
        cell = self.slot + (firing - row) * job.grid_width
        self.slot = cell * job.echoes + row - firing * job.echoes
        self._cell = cell % i32(job.rings.size)  # every tile has the same cells

    @property
    def ring(self) -> Value:
        return self.job.rings[self._cell]

    @property
    def time_ns(self) -> Value:
        job = self.job
        return select(job.instant, 0, job.fire_times_ns[self._cell] + job.delay_ns)
