"""Builds trees over boxes, top down, on every core. A tree's shape does not depend on the number of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import (
    Array,
    Buffer,
    Field,
    Input,
    Struct,
    Value,
    f32,
    formula,
    host,
    i32,
    kernel,
    local,
    minimum,
    routine,
    select,
)
from sensor_sim.trace.building.split import AXES, corners, half_area, split
from sensor_sim.trace.nodes import (
    EMPTY_LEAF,
    FIELDS,
    MAX_LEVELS,
    MAX_PRIMITIVES,
    WIDE,
    Fanout,
    leaf_link,
    no_box,
    slot_of,
    store_child,
)

SHARED_RUN = 8192  # a longer run goes back to the queue, for any thread to take
NODE_BATCH = 64  # nodes are claimed in batches, so that a subtree lies together
BATCH_SHARE = 64  # a batch is at most this share of its run, which bounds the nodes left unused
HALVING_LEVEL = MAX_LEVELS - MAX_PRIMITIVES.bit_length()  # from here on runs are halved, which bounds the depth


class Forest(NamedTuple):
    nodes: NDArray[np.float32]  # [nodes, FIELDS, arity]; node k is the root of tree k
    order: NDArray[np.int32]  # leaves refer to places in it
    levels: NDArray[np.uint8]  # 1 for a root, and 0 for a node that is not used


class Build(Struct):
    boxes = Array(np.float32)
    order = Array(np.int32)
    nodes = Array(np.float32)
    levels = Array(np.uint8)
    margins = Input(np.float32)
    tasks = Input(np.int32)  # [tasks, 4]: first box, end, node, tree << 8 | level
    next_tasks = Array(np.int32)
    counters = Array(np.int32)  # nodes claimed, next tasks
    arity = Field(np.int32)
    leaf_size = Field(np.int32)
    first_node = Field(np.int32)
    first_primitive = Field(np.int32)


@routine
def _divide(job: Build, first: Value, end: Value, level: Value, runs: Buffer, boxes: Buffer) -> Value:
    """Cut a run into a node's children, always cutting the largest. Give their number."""
    count, largest = i32(1), i32(0)
    axes = select(job.leaf_size == 1, AXES, 3)  # among triangles, size costs a tenth of the time and gains nothing
    runs[0], runs[1] = first, end
    boxes.store_row(0, job.boxes.row(first, 8))
    while largest >= 0 and count < job.arity and end - first > 1:
        start, stop = runs[2 * largest], runs[2 * largest + 1]
        middle, before, after = split(job.boxes, job.order, start, stop, level >= HALVING_LEVEL, axes)
        runs[2 * largest + 1], runs[2 * count], runs[2 * count + 1] = middle, middle, stop
        boxes.store_row(largest, before)
        boxes.store_row(count, after)
        count, largest, most = count + 1, i32(-1), f32(-1)
        for child in range(count):
            area = half_area(boxes.row(child, 8))
            if runs[2 * child + 1] - runs[2 * child] > minimum(job.leaf_size, 2) and area > most:
                largest, most = i32(child), area
    return count


@formula
def _storage() -> tuple[Buffer, Buffer, Buffer]:
    """Local arrays for the tasks that wait, and for each child's run and box."""
    return (
        local(np.int32, 4 * WIDE.arity * MAX_LEVELS),
        local(np.int32, 2 * WIDE.arity),
        local(np.float32, 8 * WIDE.arity),
    )


@kernel(grain=1, host_only=True)
def _grow(job: Build, task: Value) -> None:
    pending, runs, boxes = _storage()
    pending.store_quad(0, job.tasks.quad(task))
    waiting, free, last_free = i32(1), i32(0), i32(0)
    size = pending[1] - pending[0]
    batch = select(size > SHARED_RUN, 1, minimum(NODE_BATCH, size // BATCH_SHARE + 1))
    while waiting > 0:
        waiting -= 1
        first, end, node, place = pending.quad(waiting)
        count = _divide(job, first, end, place & 255, runs, boxes)
        job.levels[node] = place & 255
        for child in range(job.arity - 1, -1, -1):
            link, box = i32(EMPTY_LEAF), no_box()
            if child < count:
                start, stop = runs[2 * child], runs[2 * child + 1]
                box = corners(boxes.row(child, 8))
                if stop - start <= job.leaf_size:
                    link = leaf_link(job.first_primitive + start, stop - start)
                else:
                    if free == last_free:
                        free = job.counters.atomic_add(0, batch)
                        last_free = free + batch
                    if end - first > SHARED_RUN:
                        job.next_tasks.store_quad(job.counters.atomic_add(1, 1), (start, stop, free, place + 1))
                    else:
                        pending.store_quad(waiting, (start, stop, free, place + 1))
                        waiting += 1
                    link, free = job.first_node + free, free + 1
            store_child(job.nodes, slot_of(node, child, job.arity), job.arity, link, box, job.margins[place >> 8])


def build(
    boxes: NDArray[np.float32],
    sizes: Any,
    margins: Any,
    fanout: Fanout,
    first_node: int = 0,
    first_primitive: int = 0,
    allocate: Callable[[int], NDArray[np.float32]] | None = None,
    spare_nodes: int = 0,
) -> Forest:
    """Build one tree for each run of `sizes` rows of `boxes`, which it reorders.

    Links count from the two `first` values. `allocate` gives room for so many nodes, where they are built in place.
    The forest ends with `spare_nodes` that it does not use.
    """
    cpu, trees, ends = host(), np.arange(len(sizes)), np.cumsum(sizes)
    # A node is full, or it has only leaves and more than one leaf's worth of boxes. Most of this is never paged in.
    most_nodes = len(boxes) // (fanout.leaf_size + 1) + len(boxes) // (fanout.arity - 1)
    capacity = min(most_nodes, len(boxes)) + len(boxes) // BATCH_SHARE + len(trees) + spare_nodes
    job = Build(
        boxes=boxes,
        order=np.arange(len(boxes), dtype=np.int32),
        margins=np.asarray(margins, np.float32),
        nodes=allocate(capacity) if allocate else cpu.zeros((capacity, FIELDS, fanout.arity), np.float32),
        levels=np.zeros(capacity, np.uint8),
        counters=np.array([len(trees), 0], np.int32),
        arity=fanout.arity,
        leaf_size=fanout.leaf_size,
        first_node=first_node,
        first_primitive=first_primitive,
    )
    tasks = np.stack([ends - sizes, ends, trees, trees << 8 | 1], axis=1).astype(np.int32)
    while len(tasks):
        job.tasks, job.next_tasks = tasks, np.empty((fanout.arity * len(tasks), 4), np.int32)
        cpu.stream().run(job, [(_grow, len(tasks))])
        tasks, job.counters[1] = job.next_tasks[: job.counters[1]], 0
    count = job.counters[0] + spare_nodes
    return Forest(job.nodes[:count], job.order, job.levels[:count])
