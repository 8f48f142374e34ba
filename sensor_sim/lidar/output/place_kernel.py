"""Presentation, first half: which return each slot of an output shows. A cell is a beam's place in the output."""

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
    spread,
)
from sensor_sim.compute.structs import advanced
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
    sources = Array(np.int32)  # of each slot: its echo, tile and beam in bit fields, inverted if it holds no return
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

    def returns_before(self, product: Value) -> Value:
        return self.prefix.before(product * self.tiles * i32(self.order.size))

    def record_of(self, tile: Value, beam: Value) -> Value:
        return beam + (self.first_tile + tile) * self.beams.count


@routine
def _locate(job: Presentation, index: Value) -> tuple[Value, Value, Value, Value]:
    """An index's tile, cell and beam, and how many of the beam's returns are presented."""
    tile, cell = split(index, i32(job.order.size))
    beam = job.order[cell]
    count = clamp(job.records.count(job.record_of(tile, beam)) - job.first_echo, 0, job.echoes)
    if job.until_ns != UNFIRED_NS:
        count = select(job.beams.aim(beam).time_ns < job.until_ns, count, 0)
    return tile, cell, beam, count


@kernel(lanes=True, grain=1 << 16)
def tally(job: Presentation, index: Value) -> None:
    job.prefix.tally(index, _locate(job, index)[3])


@kernel(lanes=True, grain=1 << 16)
def place(job: Presentation, index: Value) -> None:
    tile, cell, beam, count = _locate(job, index)
    product, tile = tile // job.tiles, tile % job.tiles
    if job.dense:
        first, slots = (cell + tile * job.cells) * job.echoes, select(cell < job.cells, job.echoes, 0)
    else:
        first, slots = job.prefix.offset(index, count) - job.returns_before(product), count
    if job.output.TilePointOffsets.size != 0 and any_lane(cell == 0):
        advanced(job.output.TilePointOffsets, product * job.product_bytes).store(spread(tile, index), first, cell == 0)
    echo, first = i32(0), first + product * job.slots
    while job.sources.size != 0 and any_lane(echo < slots):
        source = ((echo + job.first_echo) << job.tile_bits | tile) << job.beam_bits | beam
        source = select(echo < count, source, ~source)
        if any_lane(slots != 1):
            job.sources.store(first + echo, source, echo < slots)
        else:  # the usual case needs no scatter
            job.sources[index + (lane(first, 0) - lane(index, 0))] = source
        echo += 1
