"""The surface-area heuristic: where to cut a run of boxes in two.

A box is one row of 8 floats, (low, size, -high, -size), so that a union is a single vector minimum. Its size is a
fourth axis to cut along. That parts a floor or a long beam from the small things around it, whose boxes it would swell.
"""

from typing import Any

import numpy as np

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    clamp,
    f32,
    formula,
    i32,
    i64,
    lane,
    lane_numbers,
    local,
    maximum,
    minimum,
    routine,
    select,
    shuffle,
    spread,
)
from sensor_sim.trace.nodes import Box

AXES = 4  # x, y, z and size
BINS = 16
SAMPLES = 4096  # a longer run is binned by a sample
FAR = 1e30


def _other_half(row: Value) -> Value:
    return shuffle(row, [4, 5, 6, 7, 0, 1, 2, 3])


@formula
def empty_row() -> Value:
    """The box that holds nothing."""
    return spread(FAR, lane_numbers(8))  # type: ignore[no-any-return]


@formula
def _centre(row: Value) -> Value:
    """Twice a box's centre, as the row of a box of no extent."""
    return row - _other_half(row)


@formula
def _size(row: Value) -> Value:
    return -(row + _other_half(row))


@formula
def half_area(row: Value) -> Value:
    x, y, z = (maximum(lane(_size(row), axis), 0) for axis in range(3))
    return x * (y + z) + y * z


@formula
def corners(row: Value) -> Box:
    return Vec(*(lane(row, k) for k in range(3))), -Vec(*(lane(row, k) for k in range(4, 7)))


@formula
def store_row(boxes: Buffer, position: Any, box: Box) -> None:
    size = sum(box[1] - box[0])
    boxes.store_quad(2 * position, (*box[0], size))
    boxes.store_quad(2 * position + 1, (*-box[1], -size))


@formula
def _bins_of(row: Value, low: Value, scale: Value, count: Value) -> Value:
    return i32(clamp((_centre(row) - low) * scale, 0, f32(count - 1)))


@formula
def _bin_storage() -> tuple[Buffer, Buffer]:
    return local(np.float32, AXES * BINS * 8), local(np.int32, AXES * BINS)


@routine
def bound(boxes: Buffer, first: Value, end: Value) -> Value:
    box = boxes.row(first, 8)
    for position in range(first + 1, end):
        box = minimum(box, boxes.row(position, 8))
    return box


@routine
def _cheapest_cut(bins: Buffer, counts: Buffer, count: Value, axes: Value, nothing: Value) -> tuple[Value, Value]:
    """Find the cut of least cost. Give its axis, or -1 if there is none, and the last bin before it."""
    costs_after = local(np.float32, BINS)
    best_cost, best_axis, best_bin = f32(np.inf), i32(-1), i32(0)
    for axis in range(axes):
        start = i32(axis * BINS)
        box, total = nothing, i32(0)
        for k in range(count - 1, 0, -1):
            box, total = minimum(box, bins.row(start + k, 8)), total + counts[start + k]
            costs_after[k] = select(total > 0, half_area(box) * total, np.inf)
        box, total = nothing, i32(0)
        for k in range(count - 1):
            box, total = minimum(box, bins.row(start + k, 8)), total + counts[start + k]
            cost = half_area(box) * total + costs_after[k + 1]
            better = (cost < best_cost) & (total > 0)
            best_cost, best_axis, best_bin = select(better, (cost, axis, k), (best_cost, best_axis, best_bin))
    return best_axis, best_bin


@routine
def _partition(
    boxes: Buffer, order: Buffer, first: Value, end: Value, axis: Value, low: Value, scale: Value, last_bin: Value
) -> Value:
    """Bring the boxes of the bins up to `last_bin` to the front of a run, and give where the others start."""
    middle = first
    for position in range(first, end):  # it always swaps, as a branch here is mispredicted half the time
        row, primitive, word = boxes.row(position, 8), order[position], i64(position) * 8 + axis
        is_late = (boxes[word] - boxes[word + 4] - low) * scale >= f32(last_bin + 1)
        boxes.store_row(position, boxes.row(middle, 8))
        boxes.store_row(middle, row)
        order[position], order[middle] = order[middle], primitive
        middle += i32(~is_late)
    return middle


@routine
def split(
    boxes: Buffer, order: Buffer, first: Value, end: Value, halve: bool, axes: Value
) -> tuple[Value, Value, Value]:
    """Reorder a run of two or more boxes. Give where its second part starts, and the box of each part."""
    axis, last_bin = i32(-1), i32(0)
    nothing = empty_row()
    step, count = (end - first) // SAMPLES + 1, minimum(end - first, BINS)
    centres = nothing
    for position in range(first, end, step):
        centres = minimum(centres, _centre(boxes.row(position, 8)))
    scale = count / maximum(_size(centres), 1e-30)
    if not halve and count > 2:
        bins, counts = _bin_storage()
        for slot in range(count):
            for k in range(AXES):
                bins.store_row(k * BINS + slot, nothing)
                counts[k * BINS + slot] = 0
        for position in range(first, end, step):
            row = boxes.row(position, 8)
            slots = _bins_of(row, centres, scale, count)
            for k in range(AXES):
                if k < axes:
                    target = lane(slots, k) + k * BINS
                    bins.store_row(target, minimum(bins.row(target, 8), row))
                    counts[target] += 1
        axis, last_bin = _cheapest_cut(bins, counts, count, axes, nothing)
    middle = (first + end) >> 1
    if axis >= 0:
        middle = _partition(boxes, order, first, end, axis, lane(centres, axis), lane(scale, axis), last_bin)
    return middle, bound(boxes, first, middle), bound(boxes, middle, end)
