"""The pixels that things would cover if nothing hid them. An extent is [2, 2]: the least x and y, then the greatest."""

import itertools
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sensor_sim.camera.attributes import FISHEYE
from sensor_sim.camera.lens import Lens
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.rigid import Floats, compose
from sensor_sim.scene.arrays import Instances, Mesh, Shape
from sensor_sim.scene.materials import Table

NOWHERE = np.array([[np.inf] * 2, [-np.inf] * 2])

_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1])
_DIRECTIONS = np.array([each for each in itertools.product(range(-4, 5), repeat=3) if max(map(abs, each)) == 4], "f4")
_AROUND = np.exp(2j * np.pi * np.arange(32) / 32)
_CURVE_POINTS = 9  # along an edge that the lens bends
_POINTS_AT_ONCE = 1 << 16
_NEAREST_M = 1e-6

_hulls: WeakKeyDictionary[Shape, Floats] = WeakKeyDictionary()


def loose_extents(profile: CameraProfile, objects: Table, rows: Instances, to_camera: Floats) -> Floats:
    """The extent of each of some `truth.BOX` rows, in whole pixels of the image; or `NOWHERE`.

    It is that of the object's shapes, which are among `rows`. For a body, which has none there, and for an object that
    a clipping plane or the rim of the lens cuts, it is that of its box.
    """
    extents, is_cut = _of_boxes(profile, objects, to_camera)
    ids = objects["instance_id"]
    whole = ids[~is_cut & (_in_pixels(profile.lens, extents)[:, 1, 0] >= 0)]
    chosen = np.flatnonzero(np.isin(rows.instance_id, whole))
    owners = np.searchsorted(ids, rows.instance_id[chosen])
    found = np.empty((len(chosen), 2, 2))
    for shape in np.unique(rows.shape[chosen]):
        hull, own = _hull(rows.shapes[shape]), np.flatnonzero(rows.shape[chosen] == shape)
        for part in np.array_split(own, 1 + len(own) * len(hull) // _POINTS_AT_ONCE):
            placed = compose(to_camera, rows.transform[chosen[part]])
            found[part] = _of_hulls(profile.lens, hull @ placed[..., :3].swapaxes(1, 2) + placed[:, None, :, 3])
    extents[owners] = NOWHERE
    np.minimum.at(extents[:, 0], owners, found[:, 0])
    np.maximum.at(extents[:, 1], owners, found[:, 1])
    return _in_pixels(profile.lens, extents)


def _in_pixels(lens: Lens, extents: Floats) -> Floats:
    """The pixels whose middles are within some extents."""
    low = np.maximum(np.ceil(extents[:, 0]), 0)
    high = np.minimum(np.floor(extents[:, 1]), (lens.width - 1, lens.height - 1))
    return np.where(np.all(low <= high, axis=1, keepdims=True)[..., None], np.stack([low, high], axis=1), NOWHERE)


def _of_boxes(profile: CameraProfile, objects: Table, to_camera: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The extents of what the clipping planes leave of each box's edges, and whether any of a box is out of sight."""
    lens = profile.lens
    corners = (_CORNERS * objects["size"][:, None]) @ objects["rotation"].swapaxes(1, 2) + objects["center"][:, None]
    corners = corners @ to_camera[:, :3].T + to_camera[:, 3]
    start, step = corners[:, _EDGES[:, 0]], corners[:, _EDGES[:, 1]] - corners[:, _EDGES[:, 0]]
    first, last = np.zeros(start.shape[:2]), np.ones(start.shape[:2])
    if lens.model != FISHEYE:
        climbs = np.where(step[..., 2], step[..., 2], 1e-30)
        crossings = [(z_m - start[..., 2]) / climbs for z_m in (max(profile.near_m, _NEAREST_M), profile.far_m)]
        first, last = np.maximum(np.minimum(*crossings), 0), np.minimum(np.maximum(*crossings), 1)
    kept, is_cut = first <= last, ((first > 0) | (last < 1)).any(axis=1)
    shares = np.linspace(first[kept], last[kept], _CURVE_POINTS if lens.bends else 2, axis=1)
    points = start[kept][:, None] + step[kept][:, None] * shares[..., None]
    pixels, edges = lens.project(points), np.tile(NOWHERE, (*kept.shape, 1, 1))
    edges[kept] = np.stack([pixels.min(axis=1), pixels.max(axis=1)], axis=1)
    extents = np.stack([edges[:, :, 0].min(axis=1), edges[:, :, 1].max(axis=1)], axis=1)
    if lens.bends:  # what is behind the camera, or beyond the lens's field, would lie around the image
        in_reach = (np.linalg.norm(points, axis=-1) <= profile.far_m) | (lens.model != FISHEYE)
        in_image = ((pixels > -1) & (pixels < (lens.width, lens.height))).all(axis=-1)
        shows = np.zeros(kept.shape, bool)
        shows[kept] = (lens.covers(points) & in_reach & in_image).any(axis=1)
        extents[~shows.any(axis=1)] = NOWHERE
        is_cut |= ~lens.covers(corners).all(axis=1)
    return extents, np.asarray(is_cut)


def _of_hulls(lens: Lens, points: Floats) -> Floats:
    """The extents of the convex hulls of [n, points, 3]."""
    pixels = lens.project(points)
    if lens.bends:  # the outline's edges bulge beyond its corners
        outermost = (pixels @ np.array([_AROUND.real, _AROUND.imag])).argmax(axis=1)
        corners = np.take_along_axis(points, outermost[..., None], axis=1)
        pixels = lens.project(np.concatenate(np.linspace(corners, np.roll(corners, 1, axis=1), _CURVE_POINTS), axis=1))
    return np.stack([pixels.min(axis=1), pixels.max(axis=1)], axis=1)


def _hull(shape: Shape) -> Floats:
    """A shape's outermost points. They fall short of a ball by 1.5% of its radius at most."""
    if shape not in _hulls:
        points = shape.points if isinstance(shape, Mesh) else np.concatenate(list(map(_points_on, shape.patches)))
        if len(points) > len(_DIRECTIONS):
            scaled = (points - points[0]) / np.maximum(np.ptp(points, axis=0), 1e-30)
            points = points[np.unique([(scaled @ direction).argmax() for direction in _DIRECTIONS])]
        _hulls[shape] = points.astype(np.float64)
    return _hulls[shape]


def _points_on(patch: NDArray[np.float32]) -> Floats:
    """Points all over one patch of a `Revolved`."""
    k, a, b, c, low, high, radius = patch.tolist()
    z = (low + high) / 2 + (high - low) / 2 * _AROUND.real[: len(_AROUND) // 2 + 1, None]
    across = np.sqrt(np.clip(-(a * z * z + b * z + c) / k, 0, radius**2)) if k else radius
    return np.stack(np.broadcast_arrays(across * _AROUND.real, across * _AROUND.imag, z), axis=-1).reshape(-1, 3)
