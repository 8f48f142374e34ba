"""Instances to placements and boxes. They are worked out in float64, and rounded last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Array, Buffer, Field, Input, Struct, Value, Vec, f32, f64, formula, host, kernel, length
from sensor_sim.compute.poses import Matrix, apply, inverse, load_pose
from sensor_sim.scene.arrays import Instances
from sensor_sim.trace.build import Forest, build
from sensor_sim.trace.nodes import EMPTY_LEAF, LINK, ROUNDING, Box, Fanout
from sensor_sim.trace.shapes import Shapes
from sensor_sim.trace.split import store_row
from sensor_sim.trace.view import INSTANCE, PLACEMENT_QUADS


@formula
def load_bounds(bounds: Buffer, shape: Value) -> tuple[Vec, Vec]:
    """A shape's centre and half size."""
    return Vec(*(bounds[shape * 6 + k] for k in range(3))), Vec(*(bounds[shape * 6 + k] for k in range(3, 6)))


@formula
def store_placement(placements: Buffer, row: Value, matrix: Matrix, position: Vec, radius: Value) -> None:
    high = f32(position)
    for k in range(3):
        placements.store_quad(row * PLACEMENT_QUADS + k, (*matrix[k], high[k]))
    placements.store_quad(row * PLACEMENT_QUADS + 3, (*(position - f64(high)), radius))


@formula
def placed_box(matrix: Matrix, centre: Vec, half_size: Vec) -> Box:
    """With room for the rounding of a ray that comes from as far as 1 km."""
    half = apply((abs(matrix[0]), abs(matrix[1]), abs(matrix[2])), half_size)
    half = half + (length(half) + length(centre) + 1000) * ROUNDING
    return f32(centre - half), f32(centre + half)


class Fixed(Struct):
    transforms = Input(np.float64)
    shape = Input(np.int32)
    bounds = Input(np.float64)
    centre = Field(np.float64, 3)
    placements = Array(np.float32)
    boxes = Array(np.float32)


@kernel(grain=4096, host_only=True)
def _place(job: Fixed, instance: Value) -> None:
    matrix, position = load_pose(job.transforms, 3 * instance)
    centre, half_size = load_bounds(job.bounds, job.shape[instance])
    position = position + apply(matrix, centre)
    store_placement(job.placements, instance, inverse(matrix), position, length(half_size))
    store_row(job.boxes, instance, placed_box(matrix, position - job.centre, half_size))


def shape_bounds(instances: Instances, shapes: Shapes) -> NDArray[np.float64]:
    return np.array([(shapes.built[shape].centre, shapes.built[shape].half_size) for shape in instances.shapes], float)


def instance_rows(instances: Instances, shapes: Shapes) -> NDArray[Any]:
    """With one row to spare, for lanes that miss."""
    rows = np.zeros(len(instances.shape) + 1, INSTANCE)
    for name in ("root", "kind"):
        of_shapes = np.array([getattr(shapes.built[shape], name) for shape in instances.shapes], np.int32)
        rows[name][:-1] = of_shapes[instances.shape]
    for name in ("prim", "surface", "instance_id", "class_id"):
        rows[name][:-1] = getattr(instances, name)
    return rows


def middle_of(positions: NDArray[np.float64]) -> NDArray[np.float32]:
    """A point among most of them, whatever a few far ones do."""
    sample = np.sort(positions[:: len(positions) // 256 + 1], axis=0)
    return sample[len(sample) // 2].astype(np.float32)


def instance_tree(boxes: NDArray[np.float32], arity: int, first_node: int = 0) -> Forest:
    forest = build(boxes, [len(boxes)], [0], Fanout(arity, 1), first_node)
    links = forest.nodes.view(np.int32)[:, LINK]
    leaves = links < EMPTY_LEAF
    links[leaves] = ~(forest.order[~links[leaves] >> 3] << 3 | 1)
    return forest


def place_fixed(instances: Instances, shapes: Shapes) -> tuple[NDArray[np.float32], Forest, NDArray[np.float32]]:
    """The placements of one or more instances, their tree and its centre."""
    count, bounds = len(instances.shape), shape_bounds(instances, shapes)
    some = slice(None, None, count // 256 + 1)
    transforms = instances.transform[some]
    centre = middle_of(
        np.einsum("nij,nj->ni", transforms[..., :3], bounds[instances.shape[some], 0]) + transforms[..., 3]
    )
    job = Fixed(
        transforms=host().upload(instances.transform, np.float64),
        shape=host().upload(instances.shape, np.int32),
        bounds=bounds,
        centre=centre,
        placements=host().empty((count, PLACEMENT_QUADS, 4), np.float32),
        boxes=host().empty((count, 8), np.float32),
    )
    host().stream().run(job, [(_place, count)])
    return job.placements, instance_tree(job.boxes, shapes.fanout.arity), centre
