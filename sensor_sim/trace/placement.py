"""Where an instance, or a deforming triangle, is at a ray's time."""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    bits_of,
    clamp,
    f32,
    fma,
    formula,
    i32,
    lerp,
    maximum,
    minimum,
    routine,
    select,
    xyz,
)
from sensor_sim.compute.poses import Matrix, inverse
from sensor_sim.trace.view import PLACEMENT_QUADS, Ray, View, first_placement, relative_origin

Corners = tuple[Vec, Vec, Vec]


class Placement(NamedTuple):
    to_shape: Matrix
    origin: Vec  # of the ray, from the shape's origin, in world axes
    radius: Value  # of a sphere about the shape's origin that holds it, in its own units


class _Blend(NamedTuple):
    """The two knots that give a position at one time, and by their difference its velocity."""

    early: Value
    late: Value
    fraction: Value


def _unpack(quads: tuple[Any, ...], ray: Ray) -> tuple[Any, Vec, Value]:
    *rows, rest = quads
    return tuple(map(xyz, rows)), relative_origin(ray, Vec(*(row[3] for row in rows)), xyz(rest)), rest[3]


@formula
def _blend_at(time: Value | float, knots: Value) -> _Blend:
    position = clamp(time, 0, 1) * f32(knots - 1)
    knot = maximum(minimum(i32(position), knots - 2), 0)
    return _Blend(knot, minimum(knot + 1, knots - 1), position - f32(knot))


@formula
def _with_cuts(blend: _Blend, knots: Value, cuts: Buffer, first: Value, step: Value | int) -> Any:
    """In an interval with a cut: the knot on the ray's side, moving as in the next interval on that side, if it can."""
    cut = cuts[first + blend.early * step]
    after = blend.fraction >= cut
    knot, beside = select(after, (blend.late, blend.late), (blend.early, blend.early - 1))
    steady = (beside >= 0) & (beside < knots - 1) & (cuts[first + maximum(beside, 0) * step] == 0)
    held = select(steady, _Blend(beside, beside + 1, f32(knot - beside)), _Blend(knot, knot, f32(0)))
    return select(cut == 0, blend, held)


@formula
def fixed_placement(view: View, instance: Value, ray: Ray) -> Placement:
    return Placement(*_unpack(view.fixed.placements.quads(instance * PLACEMENT_QUADS, PLACEMENT_QUADS), ray))


@formula
def _blended(view: View, first: Value, knots: Value, blend: _Blend, ray: Ray) -> tuple[Placement, Matrix, Vec]:
    early, late = (
        view.moving.placements.quads((first + knot) * PLACEMENT_QUADS, PLACEMENT_QUADS) for knot in blend[:2]
    )
    (start, origin, radius), (end, _, _) = _unpack(early, ray), _unpack(late, ray)
    travel = Vec(*((late[k][3] - early[k][3]) + (late[3][k] - early[3][k]) for k in range(3)))
    matrix: Any = tuple(lerp(a, b, blend.fraction) for a, b in zip(start, end, strict=True))
    intervals_per_s = view.windows_per_s * f32(knots - 1)
    change: Any = tuple((b - a) * intervals_per_s for a, b in zip(start, end, strict=True))
    return Placement(inverse(matrix), origin - travel * blend.fraction, radius), change, travel * intervals_per_s


@routine
def moving_placement(view: View, mover: Value, ray: Ray) -> tuple[Placement, Matrix, Vec]:
    """A mover's placement, NaN if it has no pose, and how its matrix and its position change in a second."""
    first = first_placement(mover, view.first_body, view.pose_knots, view.body_knots)
    knots = select(mover < view.first_body, view.pose_knots, view.body_knots)
    blend = _blend_at(ray.time, knots)
    if view.cuts.size != 0:
        blend = _with_cuts(blend, knots, view.cuts, first, 1)
    return _blended(view, first, knots, blend, ray)


@formula
def _corners(view: View, points: tuple[Value, ...], first_point: Value, blend: _Blend) -> tuple[Corners, Corners]:
    corners: Any = []
    velocities: Any = []
    for point in points[:3]:
        row = first_point + bits_of(point)
        start, end = (xyz(view.points.quads(knot * view.point_count + row, 1)[0]) for knot in blend[:2])
        # With fma, neighbouring triangles round alike.
        corners.append(Vec(*(fma(b - a, blend.fraction, a) for a, b in zip(start, end, strict=True))))
        velocities.append((end - start) * (view.windows_per_s * f32(view.point_knots - 1)))
    return tuple(corners), tuple(velocities)


@routine
def deformed_corners(view: View, points: tuple[Value, ...], first_point: Value, time: Value) -> tuple[Corners, Corners]:
    """A deforming triangle's corners and their velocities, in its shape's space."""
    blend = _blend_at(time, view.point_knots)
    if view.points_have_cuts:
        blend = _with_cuts(blend, view.point_knots, view.points, 4 * first_point + 3, 4 * view.point_count)
    return _corners(view, points, first_point, blend)
