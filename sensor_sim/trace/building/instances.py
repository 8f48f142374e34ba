"""Instances to placements and boxes. They are worked out in float64, and rounded last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Array, Buffer, Field, Input, Struct, Value, Vec, f32, f64, formula, host, kernel, length
from sensor_sim.compute.poses import Matrix, apply, inverse, load_pose
from sensor_sim.scene.arrays import Instances
from sensor_sim.trace.building.build import Forest, build
from sensor_sim.trace.building.shapes import Shapes
from sensor_sim.trace.building.split import store_row
from sensor_sim.trace.nodes import EMPTY_LEAF, LINK, ROUNDING, Box, Fanout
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
    """The box around a placed shape, with room for the rounding of a ray that comes from as far as 1 km."""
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
    """The centre and half size [shapes, 2, 3] of each of the instances' shapes."""
    return shapes.table(instances.shapes)["bounds"].copy()


def instance_rows(instances: Instances, shapes: Shapes, room: int = 0) -> NDArray[Any]:
    """The instances as `INSTANCE` rows, followed by one for lanes that miss and by `room` more."""
    count, built = len(instances.shape), shapes.table(instances.shapes)
    rows = np.zeros(count + 1 + room, INSTANCE)
    for name in ("root", "kind"):
        rows[name][:count] = built[name][instances.shape]
    for name in ("prim", "surface", "instance_id", "class_id"):
        rows[name][:count] = getattr(instances, name)
    return rows


def middle_of(positions: NDArray[np.float64]) -> NDArray[np.float32]:
    """A point among most of them, whatever a few far ones do."""
    sample = np.sort(positions[:: len(positions) // 256 + 1], axis=0)
    return sample[len(sample) // 2].astype(np.float32)


def centre_of(instances: Instances, shapes: Shapes) -> NDArray[np.float32]:
    """A point among most of one or more instances."""
    some = slice(None, None, len(instances.shape) // 256 + 1)
    transforms, built = instances.transform[some], shapes.table([instances.shapes[k] for k in instances.shape[some]])
    return middle_of(np.einsum("nij,nj->ni", transforms[..., :3], built["bounds"][:, 0]) + transforms[..., 3])


def instance_tree(
    boxes: NDArray[np.float32],
    arity: int,
    first_node: int = 0,
    links: NDArray[np.int64] | None = None,
    spare_nodes: int = 0,
) -> Forest:
    """A tree whose leaves are the numbers of `boxes`, or else their `links`. It reorders the boxes."""
    forest = build(boxes, [len(boxes)], [0], Fanout(arity, 1), first_node, spare_nodes=spare_nodes)
    children = forest.nodes.view(np.int32)[:, LINK]
    leaves = children < EMPTY_LEAF
    numbers = forest.order[~children[leaves] >> 3]
    children[leaves] = ~(numbers << 3 | 1) if links is None else links[numbers]
    return forest


def place(
    instances: Instances, shapes: Shapes, centre: NDArray[np.float32], room: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The placements of fixed instances, with `room` more rows, and their boxes relative to `centre`."""
    count = len(instances.shape)
    job = Fixed(
        transforms=host().upload(instances.transform, np.float64),
        shape=host().upload(instances.shape, np.int32),
        bounds=shape_bounds(instances, shapes),
        centre=centre,
        placements=host().empty((count + room, PLACEMENT_QUADS, 4), np.float32),
        boxes=host().empty((count, 8), np.float32),
    )
    host().stream().run(job, [(_place, count)])
    return job.placements, job.boxes
