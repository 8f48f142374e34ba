"""A cloud in Morton order, with a tree in which 32 neighbouring points find their nearest others at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import (
    Array,
    Buffer,
    Field,
    Input,
    Struct,
    Value,
    Vec,
    any_lane,
    bits_of,
    clamp,
    dot,
    f32,
    f64,
    first_bit,
    floor,
    formula,
    from_bits,
    host,
    i32,
    i64,
    kernel,
    lane,
    maximum,
    minimum,
    padded,
    routine,
    select,
    spread,
    xyz,
)
from sensor_sim.scene.arrays import Singles

CELL_M = 0.01  # of the points in a cube of this side, only the centroid is kept
_HALF_WIDTH = 1 << 20  # cells
_LEAF = 16  # points
_ROW = (1 << 29) - 1  # a float32 leaves these bits of a float64 free, so one number holds a distance and a row
_SPREAD = (
    (32, 0x1F00000000FFFF),
    (16, 0x1F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


class Cloud(Struct):
    points = Array(np.float32)  # [count, 4]: x, y and z in metres, and how many points each stands for
    boxes = Array(np.float32)  # [2 leaves, 2, 4]: low and high. Node n has the children 2 n and 2 n + 1
    lines = Array(np.float32)  # [count, 4]: the direction of a point's line or zeros, and 1 if it is amid a surface
    count = Field(np.int32)
    leaves = Field(np.int32)  # a power of two


class Sector(NamedTuple):
    """Where a search looks: within 30 degrees of the plane across `line`, `clear_m` off it, and not `behind`."""

    line: Vec
    clear_m: Value
    behind: Vec


class _Cells(Struct):
    given = Input(np.float32)  # [n, 3]
    metres_per_unit = Field(np.float32)
    middle_m = Field(np.float32, 3)
    cell_m = Field(np.float32)
    keys = Array(np.int64)
    order = Input(np.int64)
    starts = Input(np.int64)  # in `order`, of each cell and of the end
    centres = Array(np.float32)


class SortedPoints:
    """Points along a Morton curve, on which those of any cube lie together. `cell_m` grows past 10 km."""

    def __init__(self, points: Singles, metres_per_unit: float) -> None:
        sample_m = points[:: len(points) // 10_000 + 1] * np.float64(metres_per_unit)
        middle_m, keys = np.median(sample_m, axis=0).round(), np.empty(len(points), np.int64)
        self.cell_m = max(CELL_M, 2 * float(np.percentile(abs(sample_m - middle_m).max(axis=1), 99)) / _HALF_WIDTH)
        self._job = _Cells(given=np.ascontiguousarray(points), metres_per_unit=metres_per_unit, keys=keys)
        self._job.middle_m, self._job.cell_m = middle_m, self.cell_m
        host().stream().run(self._job, [(_key, len(points))])
        self.order = self._job.order = keys.argsort()
        keys = keys[self.order]
        self._changes = np.concatenate([[-1], keys[1:] ^ keys[:-1], [-1]]).view(np.uint64)
        self._job.keys = None

    def cells(self, level: int) -> tuple[Cloud, NDArray[np.int64]]:
        """The centroid of each cube of `cell_m` times 2 ** `level`, and where its points start in `order`."""
        starts = np.flatnonzero(self._changes >= 8**level)
        count = len(starts) - 1
        leaves, centres = 1 << ((count - 1) // _LEAF).bit_length(), np.empty((count, 4), np.float32)
        host().stream().run(self._job.replaced(starts=starts, centres=centres), [(_centroid, count)])
        boxes, lines = np.empty((2 * leaves, 8), np.float32), np.zeros(centres.shape, np.float32)
        cloud = Cloud(points=centres, boxes=boxes, lines=lines, count=count, leaves=leaves)
        host().stream().run(cloud, [(_bound, range(1 << k, 2 << k)) for k in reversed(range(leaves.bit_length()))])
        return cloud, starts[:-1]


def padded_rows(rows: NDArray[np.intp]) -> NDArray[np.int32]:
    """Rows of a cloud, with the last repeated to fill its packet."""
    return np.pad(rows.astype(np.int32), (0, padded(len(rows)) - len(rows)), "edge")


@formula
def _given(job: _Cells, row: Value) -> Vec:
    return Vec(*(job.given[3 * i64(row) + axis] for axis in range(3))) * job.metres_per_unit


@formula
def _morton_key(cells: Vec) -> Value:
    key = i64(0)
    for coordinate in cells + 0.4321:  # so that no round figure is on a cube's face
        bits = i64(clamp(floor(coordinate), -_HALF_WIDTH, _HALF_WIDTH - 1)) + _HALF_WIDTH
        for shift, mask in _SPREAD:
            bits = (bits | bits << shift) & mask
        key = key << 1 | bits
    return key


@kernel(host_only=True)
def _key(job: _Cells, row: Value) -> None:
    job.keys[row] = _morton_key((_given(job, row) - job.middle_m) / job.cell_m)


@kernel(host_only=True)
def _centroid(job: _Cells, cell: Value) -> None:
    start, end = job.starts[cell], job.starts[cell + 1]
    first = _given(job, job.order[start])
    total = first - first
    for place in range(start + 1, end):
        total = total + (_given(job, job.order[place]) - first)
    centre = first + total / f32(end - start)
    job.centres.store_quad(cell, (centre.x, centre.y, centre.z, f32(end - start)))


@kernel(host_only=True)
def _bound(cloud: Cloud, node: Value) -> None:
    low = high = cloud.points.row(0, 4)
    if node < cloud.leaves:
        low = minimum(cloud.boxes.row(4 * node, 4), cloud.boxes.row(4 * node + 2, 4))
        high = maximum(cloud.boxes.row(4 * node + 1, 4), cloud.boxes.row(4 * node + 3, 4))
    else:
        low, high, first = low + np.inf, high - np.inf, (node - cloud.leaves) * _LEAF
        for row in range(first, minimum(first + _LEAF, cloud.count)):
            low, high = minimum(low, cloud.points.row(row, 4)), maximum(high, cloud.points.row(row, 4))
    cloud.boxes.store_row(2 * node, low)
    cloud.boxes.store_row(2 * node + 1, high)


@formula
def anywhere(like: Value) -> Sector:
    return Sector(*spread((Vec(0.0, 0.0, 0.0), 0.0, Vec(0.0, 0.0, 0.0)), like))


@formula
def _entry(square: Value, row: Value | int) -> Value:
    return from_bits(bits_of(f64(square + 1e-20)) | i64(row))


@formula
def row_of(entry: Value) -> Value:
    """The row of one of the entries that `find_nearest` leaves."""
    return i32(bits_of(entry) & _ROW)


@formula
def _box_square(cloud: Cloud, node: Value, point: Vec) -> Value:
    low, high = xyz(cloud.boxes.quad(2 * node)), xyz(cloud.boxes.quad(2 * node + 1))
    gap = Vec(*(maximum(maximum(a, b), 0) for a, b in zip(low - point, point - high, strict=True)))
    return dot(gap, gap)


@formula
def _is_in(sector: Sector, offset: Vec, line: Vec) -> Value:
    square, along, back = dot(offset, offset), dot(offset, sector.line), maximum(dot(offset, sector.behind), 0)
    across, towards = square - along * along, dot(offset, line)
    beside = (4 * along * along <= square) & (2 * towards * towards <= square)  # not its own line, round a corner
    return beside & (across >= sector.clear_m * sector.clear_m) & (4 * back * back <= across)


@routine
def find_nearest(
    cloud: Cloud, own: Value, point: Vec, most_square: Value, sector: Sector, found: Buffer, count: Value
) -> Value:
    """Fill `found` with the `count` rows nearest to each lane's point, or else `own`. Says if the first is another.

    The walk starts at the leaf of the rows `own`, and takes in ever larger subtrees around it.
    """
    for k in range(count):
        found[k] = _entry(most_square, own)
    in_sector = any_lane(sector.clear_m > 0)
    home, step, level = lane(own, own.width // 2) // _LEAF, i32(0), i32(0)
    while step < cloud.leaves:
        node = (cloud.leaves + (step ^ home)) >> level
        if any_lane(_box_square(cloud, node, point) < most_square):
            if level > 0:
                level -= 1
                continue
            first = (node - cloud.leaves) * _LEAF
            for row in range(first, minimum(first + _LEAF, cloud.count)):
                offset = xyz(cloud.points.quad(row)) - point
                square = dot(offset, offset)
                if in_sector:
                    square = select(_is_in(sector, offset, xyz(cloud.lines.quad(row))), square, 1e30)
                if any_lane(square < most_square):
                    entry = _entry(square, row)
                    for k in range(count):
                        found[k], entry = minimum(found[k], entry), maximum(found[k], entry)
                    most_square = f32(found[count - 1])
        step += i32(1) << level
        level = first_bit(step)
    return row_of(found[0]) != own
