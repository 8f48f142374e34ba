"""Cubes, planes and the exact curved shapes. Prims share unit shapes, which their matrices size and turn."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, Usd

from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Mesh, Revolved
from sensor_sim.scene.content.rows import ALWAYS, Clip, Content, Part, make_rows
from sensor_sim.scene.transforms.matrices import columns
from sensor_sim.scene.transforms.timeline import Times
from sensor_sim.scene.usd.calls import attribute_of, may_vary, value_of
from sensor_sim.scene.usd.stage import FAR, UnusableError

DIMENSIONS = {
    "Cube": ("size",),
    "Sphere": ("radius",),
    "Plane": ("width", "length"),
    "Cone": ("radius", "height"),
    "Cylinder": ("radius", "height"),
    "Capsule": ("radius", "height"),
    "Cylinder_1": ("radiusBottom", "radiusTop", "height"),
    "Capsule_1": ("radiusBottom", "radiusTop", "height"),
}

_QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]], np.int32)
CUBE = Mesh(
    np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)], np.float32),
    np.ascontiguousarray(_QUADS[:, [0, 1, 2, 0, 2, 3]]).reshape(-1, 3),
)
SQUARE = Mesh(
    np.array([[-0.5, -0.5, 0], [0.5, -0.5, 0], [0.5, 0.5, 0], [-0.5, 0.5, 0]], np.float32),
    np.array([[0, 1, 2], [0, 2, 3]], np.int32),
)
SPHERE = Revolved(np.array([[1, 1, 0, -1, -1, 1, 1]], np.float32))

# From Z to each axis, by the turns that leave a Plane's width and length where its schema puts them.
_TURNS = {
    "X": Gf.Matrix4d(0, 0, -1, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1),
    "Y": Gf.Matrix4d(1, 0, 0, 0, 0, 0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 1),
    "Z": Gf.Matrix4d(1),
}


def read_implicit(prim: Usd.Prim, kind: str, code: float) -> "Part | ChangingPart":
    """A cube, a plane or a curved shape."""
    axis = "Z" if kind in ("Cube", "Sphere") else value_of(attribute_of(prim, "axis"))
    if not isinstance(axis, str) or axis not in _TURNS:
        raise UnusableError(f"its axis is {axis!r}, not X, Y or Z")
    sizes = []
    for name in DIMENSIONS[kind]:
        if may_vary(attribute := attribute_of(prim, name)):
            return ChangingPart(partial(_part_at, prim, kind, axis), code)
        sizes.append(_checked(name, value_of(attribute, code)))
    return _sized(kind, axis, *sizes)


def _part_at(prim: Usd.Prim, kind: str, axis: str, code: float) -> Part:
    return _sized(kind, axis, *(_checked(name, prim.GetAttribute(name).Get(code)) for name in DIMENSIONS[kind]))


def _checked(name: str, size: object) -> float:
    if not isinstance(size, (int, float)) or not abs(size) < FAR:
        raise UnusableError(f"its {name} is {size!r}")
    return abs(size)


@lru_cache(1024)
def _sized(kind: str, axis: str, *sizes: float) -> Part:
    shape, scale = _unit_shape(kind, list(sizes))
    matrix = Gf.Matrix4d().SetDiagonal(Gf.Vec4d(*scale, 1))
    return Part(shape, matrix if axis == "Z" else matrix * _TURNS[axis])


def _unit_shape(kind: str, sizes: list[float]) -> tuple[Mesh | Revolved, list[float]]:
    if kind in ("Cube", "Sphere"):
        return CUBE if kind == "Cube" else SPHERE, sizes * 3
    if kind == "Plane":
        return SQUARE, [*sizes, min(sizes)]
    bottom, top, height = sizes[0], 0 if kind == "Cone" else sizes[-2], sizes[-1]
    radius = max(bottom, top)
    if radius < 1 / FAR:
        return SPHERE, [0, 0, 0]
    if kind.startswith("Capsule") and height < 1e7 * radius:  # beyond that, float32 cannot tell its caps from discs
        return _capsule(bottom / radius, top / radius, height / radius / 2), [radius] * 3
    return _frustum(bottom / radius, top / radius), [radius, radius, height / 2]


def _side(low: float, high: float, low_radius: float, high_radius: float) -> tuple[float, ...]:
    slope = (high_radius - low_radius) / (high - low)
    middle = low_radius - slope * low  # the radius at z = 0
    return 1, -(slope**2), -2 * slope * middle, -(middle**2), low, high, max(low_radius, high_radius)


def _ball(centre: float, radius: float, low: float, high: float) -> tuple[float, ...]:
    return 1, 1, -2 * centre, centre**2 - radius**2, low, high, radius


@lru_cache(1024)
def _frustum(bottom: float, top: float) -> Revolved:
    discs = [(0, 0, z, -1, z, z, radius) for z, radius in ((-1, bottom), (1, top)) if radius]
    return Revolved(np.array([_side(-1, 1, bottom, top), *discs], np.float32))


@lru_cache(1024)
def _capsule(bottom: float, top: float, half: float) -> Revolved:
    """The hull of two balls at -half and +half."""
    if abs(bottom - top) >= 2 * half:
        centre = -half if bottom > top else half
        return Revolved(np.array([_ball(centre, 1, centre - 1, centre + 1)], np.float32))
    sin = (bottom - top) / (2 * half)
    cos, low, high = math.sqrt(1 - sin**2), -half + bottom * sin, half + top * sin
    caps = [_ball(-half, bottom, -half - bottom, low), _ball(half, top, high, half + top)]
    side = _side(low, high, bottom * cos, top * cos)
    return Revolved(np.array([side, *(cap for cap in caps if cap[-1])], np.float32))


class ChangingPart(Content):
    """One shape whose matrix, and perhaps whose proportions, are a function of the time code."""

    def __init__(self, part_at: Callable[[float], Part], code: float) -> None:
        part_at(code)  # so that what is wrong with it is known now
        self.part_at = part_at
        self._rows = lru_cache(1)(lambda shape: make_rows([shape], np.eye(3, 4)))

    def sample(self, times: Times) -> list[Clip]:
        try:
            shapes, matrices = zip(*map(self.part_at, times.codes), strict=True)
        except UnusableError:
            return []
        poses = columns(matrices)[None]
        if len(set(shapes)) == 1:
            return [Clip(self._rows(shapes[0]), poses)]
        # No matrix turns one proportion into another, so each knot's shape stands for the time around it.
        edges = [ALWAYS[0], *(times.codes[1:] + times.codes[:-1]) / 2, ALWAYS[1]]
        rows = make_rows(shapes, np.eye(3, 4), span=np.transpose([edges[:-1], edges[1:]]))
        return [Clip(rows, poses)]

    def pace(self, ends: Times) -> int:
        return 8


def grid_triangles(grid: NDArray[np.integer]) -> NDArray[np.int32]:
    """Two triangles for each cell of a grid [rows, columns] of point numbers."""
    quads = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=-1, dtype=np.int32)
    return quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def tessellate(shape: Revolved, segments: int = 24) -> Mesh:
    """Triangles that approximate a curved shape, for drawing it."""
    points, triangles = list[Floats](), []
    around = np.linspace(0, 2 * np.pi, segments + 1)
    for k, a, b, c, low, high, radius in shape.patches.astype(np.float64):
        z = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, segments // 2 + 1 if a > 0 else 2))) / 2
        radii = np.sqrt(np.maximum(-(a * z**2 + b * z + c), 0)) if k else np.array([radius, 0])[:: int(np.sign(b))]
        ring = radii[:, None] * np.exp(1j * around)
        grid = sum(map(len, points)) + np.arange(ring.size).reshape(ring.shape)
        triangles.append(grid_triangles(grid))
        points.append(np.stack([ring.real.ravel(), ring.imag.ravel(), np.repeat(z, segments + 1)], -1))
    return Mesh(np.concatenate(points).astype(np.float32), np.concatenate(triangles))
