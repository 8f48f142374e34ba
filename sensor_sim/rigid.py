"""Rigid poses on the host: float64 [..., 3, 4] matrices that act on column vectors. Quaternions are x, y, z, w."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
IDENTITY = np.eye(3, 4)
IDENTITY.flags.writeable = False


def pose(rotation: ArrayLike, position: ArrayLike = (0.0, 0.0, 0.0)) -> Floats:
    result = np.empty((*np.shape(rotation)[:-2], 3, 4))
    result[..., :3] = rotation
    result[..., 3] = position
    return result


def compose(outer: Floats, inner: Floats) -> Floats:
    """Applies `inner` first."""
    result = np.matmul(outer[..., :3], inner, order="C")
    result[..., 3] += outer[..., 3]
    return result


def compose_paths(paths: Floats, inner: Floats) -> Floats:
    """As `compose`, for poses [..., times, 3, 4] whose `inner` [..., 3, 4] stays the same. It is far quicker."""
    square = np.zeros((*inner.shape[:-2], 4, 4))
    square[..., :3, :], square[..., 3, 3] = inner, 1
    return (paths.reshape(*paths.shape[:-3], 3 * paths.shape[-3], 4) @ square).reshape(paths.shape)


def invert(poses: Floats) -> Floats:
    rotation = np.swapaxes(poses[..., :3], -1, -2)
    return np.concatenate([rotation, -rotation @ poses[..., 3:]], axis=-1)


def from_xyz_rpy(xyz: ArrayLike, rpy: ArrayLike) -> Floats:
    """As in URDF: Rz(yaw) Ry(pitch) Rx(roll), in radians."""
    (cr, cp, cy), (sr, sp, sy) = np.cos(np.asarray(rpy, float)), np.sin(np.asarray(rpy, float))
    about_x = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
    about_y = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
    about_z = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
    return pose(about_z @ about_y @ about_x, xyz)


def _products() -> Floats:
    """[16, 9]: what each product of two of a quaternion's parts adds to each entry of its matrix."""
    table = np.zeros((4, 4, 3, 3))
    table[3, 3] = np.eye(3)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        table[i, i] = -np.eye(3)
        table[i, i, i, i] = 1
        table[i, j, [i, j], [j, i]] = table[j, i, [i, j], [j, i]] = 1
        table[i, 3, [k, j], [j, k]] = table[3, i, [k, j], [j, k]] = 1, -1
    return table.reshape(16, 9)


_PRODUCTS = _products()
_EYE = np.eye(4).ravel()


def rotations(quaternions: Floats) -> Floats:
    """Unit quaternions [..., 4] as matrices [..., 3, 3]."""
    shape = quaternions.shape[:-1]
    products = quaternions[..., :, None] * quaternions[..., None, :]
    return (products.reshape(*shape, 16) @ _PRODUCTS).reshape(*shape, 3, 3)


def quaternions(poses: Floats) -> Floats:
    """The rotations of poses or 3 x 3 matrices as unit quaternions [..., 4], with w >= 0."""
    # This is 4 q q^T. Every row is a multiple of q, and the one with the largest diagonal entry is well conditioned.
    outer = poses[..., :3].reshape(-1, 9) @ _PRODUCTS.T + _EYE
    row = outer.reshape(-1, 4, 4)[np.arange(len(outer)), outer[:, ::5].argmax(axis=1)]
    row /= np.copysign(np.sqrt(np.add.reduce(row * row, axis=1, keepdims=True)), row[:, 3:])
    return row.reshape(*poses.shape[:-2], 4)


def slerp(start: Floats, end: Floats, fraction: Floats) -> Floats:
    """Turns at a steady rate the short way round. Quaternions are [n, 4]; fractions [n] may lie outside 0 to 1."""
    cosine = (start * end).sum(axis=1, keepdims=True)
    half_turns = np.arccos(np.minimum(np.abs(cosine), 1.0)) / np.pi
    after, before = fraction[:, None], 1.0 - fraction[:, None]
    # sinc keeps the weights finite when the two are equal.
    mixed = before * np.sinc(before * half_turns) * start
    mixed += after * np.sinc(after * half_turns) * np.copysign(1.0, cosine) * end
    return mixed / np.linalg.norm(mixed, axis=1, keepdims=True)
