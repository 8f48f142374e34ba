"""A ray against one triangle or one patch of revolution, in the shape's own space.

Sums of products are fused by hand. The compiler would fuse them one way where all lanes share a primitive and another
way where they do not, and a ray's range would depend on its neighbours.
"""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Value,
    Vec,
    copysign,
    dot,
    fma,
    formula,
    maximum,
    minimum,
    select,
    sqrt,
    tangents,
)
from sensor_sim.trace.nodes import ROUNDING
from sensor_sim.trace.placement import Corners

SEAM = 1e-5  # patches overlap by this share of the shape's radius, so that no ray passes between them


class Axis(NamedTuple):
    """A linear function of position that is zero at the ray's origin."""

    gradient: Vec
    constant: Value


Axes = tuple[Axis, ...]  # two across the ray, and one along it


@formula
def point_along(origin: Vec, direction: Vec, distance: Value) -> Vec:
    return Vec(*(fma(step, distance, start) for start, step in zip(origin, direction, strict=True)))


def _at(axis: Axis, point: Vec) -> Value:
    return fma(point.x, axis.gradient.x, fma(point.y, axis.gradient.y, fma(point.z, axis.gradient.z, axis.constant)))


@formula
def ray_axes(origin: Vec, direction: Vec) -> Axes:
    """Two axes across the ray, and one that measures distance along it."""
    scale = 1 / sqrt(dot(direction, direction))
    unit = direction * scale
    return tuple(Axis(gradient, -dot(gradient, origin)) for gradient in (*tangents(unit), unit * scale))


def _edges(corners: Corners, axes: Axes) -> tuple[Any, ...]:
    """The ends of the edge opposite each corner, as seen along the ray. Triangles that share a corner see it alike."""
    a, b, c = ((_at(axes[0], corner), _at(axes[1], corner)) for corner in corners)
    return (b, c), (c, a), (a, b)


def _area(p: tuple[Value, Value], q: tuple[Value, Value]) -> Value:
    """Kahan's determinant: its sign is exact, however nearly the two products cancel."""
    product = p[1] * q[0]
    return fma(p[0], q[1], -product) - fma(p[1], q[0], -product)


@formula
def may_cross(corners: Corners, axes: Axes) -> Value:
    """A quick test that passes every ray whose line meets the triangle: rounding never reverses two products."""
    sides = [(p[0] * q[1], p[1] * q[0]) for p, q in _edges(corners, axes)]
    left, right = [x >= y for x, y in sides], [x <= y for x, y in sides]
    return (left[0] & left[1] & left[2]) | (right[0] & right[1] & right[2])  # type: ignore[no-any-return]


@formula
def crossing(corners: Corners, axes: Axes) -> tuple[Value, Value, Value, Value]:
    """Whether the ray's line meets the triangle, the distance along it, and the weights of the last two corners.

    The signs are exact, so no ray passes between neighbours, and one in the triangle's plane hits nothing beside it.
    """
    areas = Vec(*(_area(p, q) for p, q in _edges(corners, axes)))
    w, u, v = areas / sum(areas)
    a, b, c = (_at(axes[2], corner) for corner in corners)
    return (w >= 0) & (u >= 0) & (v >= 0), a + (b - a) * u + (c - a) * v, u, v


@formula
def patch_gradient(patch: tuple[Any, ...], point: Vec) -> Vec:
    """Half the gradient of the patch's equation: it points outwards."""
    k, a, b, _ = patch[0]
    return Vec(k * point.x, k * point.y, fma(a, point.z, 0.5 * b))


def _radial_square(point: Vec) -> Value:
    return fma(point.x, point.x, point.y**2)


@formula
def patch_distance(patch: tuple[Any, ...], origin: Vec, direction: Vec, near: Value, radius: Value) -> Value:
    """The distance to the first crossing beyond `near`, or infinity."""
    (k, a, b, _), (c, z_low, z_high, _), (rim, *_) = patch
    # Solving from the point nearest to the shape's origin keeps the terms small.
    start = -dot(origin, direction) / dot(direction, direction)
    point = point_along(origin, direction, start)
    square = fma(k, fma(direction.y, direction.y, direction.x**2), a * direction.z**2)
    half_linear = dot(patch_gradient(patch, point), direction)
    constant = fma(k, _radial_square(point), fma(a, point.z, b) * point.z) + c
    discriminant = fma(-square, constant, half_linear**2)
    meets = discriminant >= -ROUNDING * half_linear**2  # at a cone's apex it is zero, but for rounding
    pivot = -(half_linear + copysign(sqrt(maximum(discriminant, 0)), half_linear))
    low, high, widest = fma(radius, -SEAM, z_low), fma(radius, SEAM, z_high), fma(radius, SEAM, rim)
    best = float("inf")
    for step in (pivot / square, constant / pivot):
        end = point_along(point, direction, step)
        within = (end.z >= low) & (end.z <= high) & (_radial_square(end) <= widest**2)
        best = select(meets & within & (start + step > near), minimum(start + step, best), best)
    return best  # type: ignore[return-value]
