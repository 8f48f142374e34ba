"""Where an instance, or a deforming triangle, is at a ray's time."""

from typing import Any, NamedTuple

from sensor_sim.compute import Value, Vec, bits_of, clamp, f32, fma, formula, i32, lerp, minimum, xyz
from sensor_sim.compute.poses import Matrix, apply, inverse  # noqa: F401
from sensor_sim.trace.view import PLACEMENT_QUADS, Ray, View, relative_origin

Corners = tuple[Vec, Vec, Vec]


class Placement(NamedTuple):
    to_shape: Matrix
    origin: Vec  # of the ray, from the shape's origin, in world axes
    radius: Value  # of a sphere about the shape's origin that holds it, in its own units


def _unpack(quads: tuple[Any, ...], ray: Ray) -> tuple[Any, Vec, Value]:
    *rows, rest = quads
    return tuple(map(xyz, rows)), relative_origin(ray, Vec(*(row[3] for row in rows)), xyz(rest)), rest[3]


def _segment(time: Any, knots: Value) -> tuple[Value, Value]:
    """The knot before `time`, and how far it is to the next."""
    position = clamp(time, 0, 1) * f32(knots - 1)
    knot = minimum(i32(position), knots - 2)
    return knot, position - f32(knot)


@formula
def fixed_placement(view: View, instance: Value, ray: Ray) -> Placement:
    return Placement(*_unpack(view.fixed.placements.quads(instance * PLACEMENT_QUADS, PLACEMENT_QUADS), ray))


@formula
def moving_placement(view: View, mover: Value, ray: Ray) -> tuple[Placement, Matrix, Vec]:
    """Also how the shape's matrix and its position change in a second."""
    knot, share = _segment(ray.time, view.pose_knots)
    quads = view.moving.placements.quads((mover * view.pose_knots + knot) * PLACEMENT_QUADS, 2 * PLACEMENT_QUADS)
    early, late = quads[:PLACEMENT_QUADS], quads[PLACEMENT_QUADS:]
    (start, origin, radius), (end, _, _) = _unpack(early, ray), _unpack(late, ray)
    travel = Vec(*((late[k][3] - early[k][3]) + (late[3][k] - early[3][k]) for k in range(3)))
    matrix: Any = tuple(lerp(a, b, share) for a, b in zip(start, end, strict=True))
    segments_per_s = view.windows_per_s * f32(view.pose_knots - 1)
    change: Any = tuple((b - a) * segments_per_s for a, b in zip(start, end, strict=True))
    return Placement(inverse(matrix), origin - travel * share, radius), change, travel * segments_per_s


@formula
def deformed_corners(view: View, points: tuple[Value, ...], first_point: Value, time: Any) -> tuple[Corners, Corners]:
    """A deforming triangle's corners and their velocities, in its shape's space."""
    knot, share = _segment(time, view.point_knots)
    corners: Any = []
    velocities: Any = []
    for point in points[:3]:
        row = knot * view.point_count + first_point + bits_of(point)
        start, end = (xyz(view.points.quads(row + later * view.point_count, 1)[0]) for later in (0, 1))
        corners.append(Vec(*(fma(b - a, share, a) for a, b in zip(start, end, strict=True))))  # neighbours round alike
        velocities.append((end - start) * (view.windows_per_s * f32(view.point_knots - 1)))
    return tuple(corners), tuple(velocities)
