"""Linear blend skinning."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Array, Field, Input, Struct, Value, formula, kernel
from sensor_sim.rigid import Floats
from sensor_sim.scene.transforms.links import Link


@dataclass(frozen=True, eq=False)
class Skin:
    """Linear blend skinning with plain keyframes, which needs no call to USD."""

    points: NDArray[np.float32]  # [points, 3], where the skeleton was bound
    influences: NDArray[np.int32]  # [points, k], into `bones`
    weights: NDArray[np.float32]  # [points, k]
    bones: list[Link]  # from the bind pose to the skeleton's space; the parent of each is its joint
    reach: Floats  # [bones]: how far from its joint each has points


class Skinning(Struct):
    rest = Input(np.float32)  # [points, 3]
    first_influence = Input(np.int32)  # [points + 1], into `bone` and `weight`; each point has at least one
    bone = Input(np.int32)
    weight = Input(np.float32)
    columns = Input(np.float32)  # [bones, knots, 4 columns, 4]
    points = Array(np.float32)  # [knots, stride, 4]
    knots = Field(np.int32)
    stride = Field(np.int32)
    first = Field(np.int32)  # where in each knot's points these go


@formula
def _influence(job: Skinning, point: Value, influence: Value | int, knot: int) -> Value:
    """Where one bone puts a point, times its weight, as the one vector (x, y, z, 0)."""
    x, y, z, origin = (job.columns.row(4 * (job.bone[influence] * job.knots + knot) + column, 4) for column in range(4))
    moved = origin + x * job.rest[3 * point] + y * job.rest[3 * point + 1] + z * job.rest[3 * point + 2]
    return moved * job.weight[influence]


@kernel(grain=4096)
def skin_points(job: Skinning, point: Value) -> None:
    first, end = job.first_influence[point], job.first_influence[point + 1]
    for knot in range(job.knots):
        total = _influence(job, point, first, knot)
        for influence in range(first + 1, end):
            total += _influence(job, point, influence, knot)
        job.points.store_row(knot * job.stride + job.first + point, total)
