"""Matrices, poses and quaternions in device code. They are float32 or float64, as their operands are."""

from typing import Any, NamedTuple

from sensor_sim.compute.buffers import Buffer
from sensor_sim.compute.kernels import formula, routine
from sensor_sim.compute.maths import acos, lerp, sin
from sensor_sim.compute.values import Value, select
from sensor_sim.compute.vectors import Vec, cross, dot, xyz

Matrix = tuple[Vec, Vec, Vec]  # its rows; it acts on column vectors
Quaternion = tuple[Value, ...]  # x, y, z, w


class Pose(NamedTuple):
    """A transform from a frame to its parent. In memory it is a 3 x 4 matrix, row by row."""

    matrix: Matrix  # a rotation, or for a shape any linear map
    position: Vec


@formula
def apply(matrix: Matrix, vector: Vec) -> Vec:
    return Vec(*(dot(row, vector) for row in matrix))


@formula
def apply_transposed(matrix: Matrix, vector: Vec) -> Vec:
    return matrix[0] * vector.x + matrix[1] * vector.y + matrix[2] * vector.z


@formula
def transposed(matrix: Matrix) -> Matrix:
    x, y, z = (Vec(*column) for column in zip(*matrix, strict=True))
    return x, y, z


@formula
def determinant(matrix: Matrix) -> Value:
    return dot(matrix[0], cross(matrix[1], matrix[2]))


@formula
def inverse(matrix: Matrix) -> Matrix:
    x, y, z = matrix
    scale = 1 / determinant(matrix)
    return transposed((cross(y, z) * scale, cross(z, x) * scale, cross(x, y) * scale))


@formula
def load_pose(poses: Buffer, first_quad: Value | int) -> Pose:
    """The pose in three quads of a buffer. Pose n of an array of poses starts at quad 3 n."""
    x, y, z = poses.quads(first_quad, 3)
    return Pose((xyz(x), xyz(y), xyz(z)), Vec(x[3], y[3], z[3]))


@formula
def store_pose(poses: Buffer, first_quad: Value | int, pose: Pose) -> None:
    for row in range(3):
        poses.store_quad(first_quad + row, (*pose.matrix[row], pose.position[row]))


@formula
def rotate(pose: Pose, vector: Vec) -> Vec:
    """A direction in the pose's frame, in its parent's axes."""
    return apply(pose.matrix, vector)


@formula
def inverse_rotate(pose: Pose, vector: Vec) -> Vec:
    """A direction in the parent's axes, in the frame of a pose that has no scale."""
    return apply_transposed(pose.matrix, vector)


@formula
def transform_point(pose: Pose, point: Vec) -> Vec:
    return apply(pose.matrix, point) + pose.position


@formula
def compose(outer: Pose, inner: Pose) -> Pose:
    """The pose that applies `inner` and then `outer`."""
    x, y, z = (apply_transposed(inner.matrix, row) for row in outer.matrix)
    return Pose((x, y, z), transform_point(outer, inner.position))


@formula
def lerp_pose(start: Pose, end: Pose, fraction: Value) -> Pose:
    """Blend two poses number by number. Between two rotations the result shrinks a little."""
    x, y, z = (lerp(a, b, fraction) for a, b in zip(start.matrix, end.matrix, strict=True))
    return Pose((x, y, z), lerp(start.position, end.position, fraction))


@formula
def from_quaternion(quaternion: Quaternion, position: Vec) -> Pose:
    """The quaternion may have any length but zero."""
    x, y, z, w = quaternion
    s = 2 / (x * x + y * y + z * z + w * w)
    rows = (
        Vec(1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w)),
        Vec(s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w)),
        Vec(s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y)),
    )
    return Pose(rows, position)


@formula
def _weighted_sum(first: Quaternion, p: Value, second: Quaternion, q: Value) -> Any:
    return tuple(a * p + b * q for a, b in zip(first, second, strict=True))


@routine
def slerp(start: Quaternion, end: Quaternion, fraction: Value) -> Any:
    """Turn steadily between two unit quaternions, the short way. The result is not of unit length.

    It branches, so it takes single values and not lanes.
    """
    cosine = dot(xyz(start), xyz(end)) + start[3] * end[3]
    p, q = 1 - fraction, fraction
    if abs(cosine) > 0.995:  # the sines' series: as good, and far cheaper
        curl = (1 - abs(cosine)) / 3
        p, q = p * (1 - p * p * curl), q * (1 - q * q * curl)
    else:
        angle = acos(abs(cosine))
        p, q = sin(p * angle), sin(q * angle)
    return _weighted_sum(start, p, end, select(cosine < 0, -q, q))
