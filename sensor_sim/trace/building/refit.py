"""Kernels that fit the movers' trees to one time window. Boxes hold everything that happens in it."""

from typing import Any

import numpy as np

from sensor_sim.compute import (
    Array,
    Field,
    Input,
    Nested,
    Struct,
    Value,
    Vec,
    bits_of,
    f32,
    f64,
    formula,
    kernel,
    length,
    maximum,
    minimum,
    routine,
    select,
    xyz,
)
from sensor_sim.compute.poses import apply, compose, load_pose
from sensor_sim.trace.building.instances import load_bounds, placed_box, store_placement
from sensor_sim.trace.building.split import corners, empty_row, store_row
from sensor_sim.trace.nodes import Box, child_at, leaf_range, no_box, slot_of, store_child, union
from sensor_sim.trace.view import DEFORMING, PRIMITIVE_QUADS, first_placement


class Knots(Struct):
    """The poses of some tracks over the window."""

    count = Field(np.int32)
    poses = Input(np.float64)  # [tracks, count, 3, 4]
    cuts = Input(np.float32)  # [tracks, count], or empty


class Refit(Struct):
    primitives = Input(np.float32)
    instances = Input(np.int32)
    shape = Input(np.int32)
    bounds = Input(np.float64)
    transforms = Input(np.float64)
    track = Input(np.int32)
    stage = Nested(Knots)
    bodies = Nested(Knots)
    first_body = Field(np.int32)  # among the movers
    points = Input(np.float32)
    point_knots = Field(np.int32)
    point_count = Field(np.int32)
    centre = Field(np.float64, 3)
    links = Input(np.float32)  # the nodes as they were built
    schedule = Input(np.int32)  # [nodes, 2], deepest first: the node, and its mesh's first point or -1 above movers
    margins = Input(np.float32)
    arity = Field(np.int32)
    exact = Array(np.float32)  # [nodes, arity, 8]
    swept = Array(np.float32)  # [point_count, 8]: each point's box
    nodes = Array(np.float32)
    placements = Array(np.float32)
    cuts = Array(np.float32)  # one for each placement, or empty
    boxes = Array(np.float32)


@formula
def _with_triangle(job: Refit, triangle: Any, first_point: Value, box: Value) -> Value:
    for point in job.primitives.quad(triangle * PRIMITIVE_QUADS)[:3]:
        box = minimum(job.swept.row(first_point + bits_of(point), 8), box)
    return box


@formula
def _reach(box: Box) -> Value:
    return length(Vec(*map(maximum, abs(box[0]), abs(box[1]))))


@routine
def _node_box(job: Refit, node: Value) -> Value:
    """The box around a node, from its exact boxes: the stored ones are rounded up, and would grow at each level."""
    box = empty_row()
    for child in range(job.arity):
        box = minimum(job.exact.row(node * job.arity + child, 8), box)
    return box


@kernel(grain=8192)
def sweep_points(job: Refit, point: Value) -> None:
    box = no_box()
    for knot in range(job.point_knots):
        position = xyz(job.points.quad(knot * job.point_count + point))
        box = union(box, (position, position))
    store_row(job.swept, point, box)


@kernel(grain=4096)
def fit_children(job: Refit, index: Value) -> None:
    row, child = index // job.arity, index % job.arity
    node, first_point = job.schedule[row * 2], job.schedule[row * 2 + 1]
    slot = slot_of(node, child, job.arity)
    link, box = child_at(job.links, slot, job.arity)[2], empty_row()
    first, end = leaf_range(link)
    if link >= 0:
        box = _node_box(job, link)
    elif first_point >= 0:
        for triangle in range(first, end):
            box = _with_triangle(job, triangle, first_point, box)
    elif first < end:
        box = job.boxes.row(first, 8)
    job.exact.store_row(node * job.arity + child, box)
    store_child(job.nodes, slot, job.arity, link, corners(box), job.margins[row])


@kernel(grain=512)
def place_movers(job: Refit, mover: Value) -> None:
    root, kind, _, _ = job.instances.quad(2 * mover)
    origin, half_size = load_bounds(job.bounds, job.shape[mover])
    middle, radius = f64(Vec(0, 0, 0)), length(half_size)
    if kind == DEFORMING:
        low, high = corners(_node_box(job, root))
        middle, half_size, radius = f64(low + high) * 0.5, f64(high - low) * 0.5, f64(_reach((low, high)))
    inner, swept = load_pose(job.transforms, 3 * mover), no_box()
    knots = job.stage if mover < job.first_body else job.bodies
    first = first_placement(mover, job.first_body, job.stage.count, job.bodies.count)
    for knot in range(knots.count):
        row = job.track[mover] * knots.count + knot
        matrix, position = compose(load_pose(knots.poses, 3 * row), inner)
        position = position + apply(matrix, origin)
        store_placement(job.placements, first + knot, matrix, position, radius)
        if job.cuts.size != 0:
            job.cuts[first + knot] = knots.cuts[row] if knots.cuts.size != 0 else f32(0)
        box = placed_box(matrix, position - job.centre + apply(matrix, middle), half_size)
        swept = select(box[0].x <= box[1].x, union(swept, box), swept)  # it has no pose where that is NaN
    store_row(job.boxes, mover, swept)
