"""Presentation, first half: which return each slot of an output shows. A cell is a beam's place in the output."""

from typing import NamedTuple

import numpy as np

from sensor_sim.compute import (
    Array,
    Field,
    Input,
    Nested,
    Prefix,
    Struct,
    Value,
    any_lane,
    clamp,
    i32,
    kernel,
    lane,
    routine,
    select,
)
from sensor_sim.lidar.tracing.structs import UNFIRED_NS, Beams, Records, Shift
from sensor_sim.outputs.channels import TENSORS, tensor_struct
from sensor_sim.sensors.knots import PoseSamples, split

QUANTITIES = {"reflectivity": 0, "signal": 1, "corrected": 2}


class LidarTensors(tensor_struct(TENSORS)):  # type: ignore[misc]
    """Where each tensor is written. Those that are not wanted are empty."""


class Intensities(Struct):
    """The profile's `IntensityMap`, as kernels read it."""

    quantity = Field(np.int32)
    gain = Field(np.float32)
    scale = Field(np.float32)
    table = Input(np.float32)
    table_adds = Field(bool)
    step = Field(np.float32)
    photons_per_signal = Field(np.float32)


class Presentation(Struct):
    beams = Nested(Beams)
    shift = Nested(Shift)
    records = Nested(Records)
    knots = Nested(PoseSamples)
    output = Nested(LidarTensors)
    intensities = Nested(Intensities)
    prefix = Nested(Prefix)
    tiles = Field(np.int32)  # of one product
    first_tile = Field(np.int32)  # among those of `records`
    slots = Field(np.int32)  # of one product, padded
    product_bytes = Field(np.int64)  # from one product's tensors to the next one's
    cells = Field(np.int32)  # of one tile
    order = Input(np.int32)  # the beam of each cell, padded
    sources = Array(np.int32)  # on a CPU, each slot's echo, tile and beam in bit fields; inverted if it has no return
    beam_bits = Field(np.int32)
    tile_bits = Field(np.int32)
    slot_patterns = Input(np.uint8)  # if given, the pattern of each slot, fired or not
    first_echo = Field(np.int32)
    echoes = Field(np.int32)
    until_ns = Field(np.int32)  # beams from this time on have not fired yet
    timed = Field(bool)  # else every time offset is 0
    dense = Field(bool)
    marks_misses = Field(bool)  # an empty slot has NaN coordinates and its beam's channels, rather than zeros
    spherical = Field(bool)
    compensated = Field(bool)  # points are placed by `knots`
    transforms = Input(np.float32)  # if given, [tiles, 3, 4]: applied after that
    point_first = Field(bool)
    velocity_std_mps = Field(np.float32)

    def returns_before(self, tile: Value) -> Value:
        return self.prefix.before(tile * i32(self.order.size))

    def record_of(self, tile: Value, beam: Value) -> Value:
        return beam + (self.first_tile + tile) * self.beams.count


class Cell(NamedTuple):
    product: Value
    tile: Value  # of its product
    number: Value  # in its tile
    beam: Value
    returns: Value  # how many of the beam's are presented


@routine
def cell_at(job: Presentation, index: Value) -> Cell:
    tile, number = split(index, i32(job.order.size))
    beam = job.order[number]
    count = clamp(job.records.count(job.record_of(tile, beam)) - job.first_echo, 0, job.echoes)
    if job.until_ns != UNFIRED_NS:
        count = select(job.beams.aim(beam).time_ns < job.until_ns, count, 0)
    return Cell(tile // job.tiles, tile % job.tiles, number, beam, count)


@routine
def first_slot_of(job: Presentation, product: Value, tile: Value) -> Value:
    """Where a tile's points start in its product's tensors. The tile after the last gives where they all end."""
    if job.dense:
        return tile * job.cells * job.echoes
    return job.returns_before(product * job.tiles + tile) - job.returns_before(product * job.tiles)


@routine
def slots_of(job: Presentation, index: Value, cell: Cell) -> tuple[Value, Value]:
    """A cell's first slot in its product's tensors, and how many it has. Every index must reach the call."""
    if job.dense:
        return (cell.number + cell.tile * job.cells) * job.echoes, select(cell.number < job.cells, job.echoes, 0)
    return job.prefix.offset(index, cell.returns) - job.returns_before(cell.product * job.tiles), cell.returns


@kernel(lanes=True, grain=1 << 16)
def tally(job: Presentation, index: Value) -> None:
    job.prefix.tally(index, cell_at(job, index).returns)


@kernel(lanes=True, grain=1 << 16, host_only=True)
def place(job: Presentation, index: Value) -> None:
    cell = cell_at(job, index)
    first, slots = slots_of(job, index, cell)
    echo, first = i32(0), first + cell.product * job.slots
    while job.sources.size != 0 and any_lane(echo < slots):
        source = ((echo + job.first_echo) << job.tile_bits | cell.tile) << job.beam_bits | cell.beam
        source = select(echo < cell.returns, source, ~source)
        if any_lane(slots != 1):
            job.sources.store(first + echo, source, echo < slots)
        else:  # the usual case needs no scatter
            job.sources[index + (lane(first, 0) - lane(index, 0))] = source
        echo += 1
