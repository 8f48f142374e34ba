"""What is at a hit: normals, curvature, velocity and labels. The compiler drops whatever a kernel does not read."""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Value,
    Vec,
    any_lane,
    bits_of,
    copysign,
    cross,
    dot,
    formula,
    length,
    maximum,
    normalized,
    routine,
    select,
    spread,
    u32,
    xyz,
)
from sensor_sim.compute.poses import Matrix, apply, apply_transposed, determinant, inverse, transposed
from sensor_sim.trace.nodes import ROUNDING
from sensor_sim.trace.placement import Corners, Placement, deformed_corners, fixed_placement, moving_placement
from sensor_sim.trace.primitives import patch_gradient
from sensor_sim.trace.view import DEFORMING, PATCHES, PRIMITIVE_QUADS, Hit, Ray, View, relative_origin

SMOOTH_M2 = 1e30


class Surface(NamedTuple):
    """A hit in world axes. Normals are of unit length and on the ray's side. A lane that missed has row and ids 0."""

    distance_m: Value  # the hit's, refined
    normal: Vec
    shading_normal: Vec
    front: Value  # the ray came from the outside
    margin_m: Value  # a ray that starts this far off the surface, along a normal, does not hit it again
    velocity_mps: Vec
    row: Value  # of Scene.surfaces
    instance_id: Value
    class_id: Value
    bend: Matrix  # see normal_change
    bulge_m: Value  # how far the smooth surface stands off its flat triangle, along `normal`
    facet_m2: Value  # the area of a flat-shaded triangle; SMOOTH_M2 elsewhere


class _Local(NamedTuple):
    """A hit in the shape's space. Normals point outwards and have any length."""

    normal: Vec
    shading_normal: Vec
    bend: Matrix  # the derivative of `shading_normal`
    bulge: Value
    correction: Value  # to the distance


@formula
def normal_change(surface: Surface, step_m: Vec) -> Vec:
    """How the shading normal changes over a small step along the surface."""
    change = apply(surface.bend, step_m)
    return change - surface.shading_normal * dot(change, surface.shading_normal)


@formula
def triangle_frame(corners: Corners) -> Matrix:
    """Axes that turn with a triangle. A deforming mesh's normals are stored in them."""
    along, up = normalized(corners[1] - corners[0]), normalized(cross(corners[1] - corners[0], corners[2] - corners[0]))
    return along, cross(up, along), up


@formula
def _blend(corners: Any, hit: Hit) -> Any:
    return corners[0] + (corners[1] - corners[0]) * hit.u + (corners[2] - corners[0]) * hit.v


@formula
def _vectors(quads: tuple[Any, ...]) -> Any:
    return tuple(map(xyz, quads))


@formula
def _from_frame(frame: Matrix, vectors: Corners) -> Any:
    return tuple(apply_transposed(frame, vector) for vector in vectors)


@formula
def _flat(corners: Corners, origin: Vec, direction: Vec, hit: Hit, tolerance: Value) -> _Local:
    normal = cross(corners[1] - corners[0], corners[2] - corners[0])
    # The plane's equation is exact on a huge floor, where blending the corners' distances is not. At a grazing angle
    # it can be far off, and then it is not used.
    slope = dot(normal, direction)
    correction = dot(normal, corners[0] - origin) / slope - hit.distance_m
    zero = Vec(0.0, 0.0, 0.0)
    usable = abs(correction) * length(direction) < tolerance * 16
    return _Local(normal, normal, (zero, zero, zero), 0.0, select(usable, correction, 0))  # type: ignore[arg-type]


@formula
def _smooth(flat: _Local, corners: Corners, normals: Corners, hit: Hit) -> _Local:
    dual = flat.normal / maximum(dot(flat.normal, flat.normal), 1e-37)
    u_gradient, v_gradient = cross(corners[2] - corners[0], dual), cross(dual, corners[1] - corners[0])
    along_u, along_v = normals[1] - normals[0], normals[2] - normals[0]
    bend: Any = tuple(u_gradient * a + v_gradient * b for a, b in zip(along_u, along_v, strict=True))
    point, shading = _blend(corners, hit), _blend(normals, hit)
    heights = [0.5 * dot(corner - point, normal) for corner, normal in zip(corners, normals, strict=True)]
    bulge = _blend(heights, hit) * copysign(1.0, dot(shading, flat.normal))
    return _Local(flat.normal, shading, bend, bulge, flat.correction)


@formula
def _curved(patch: tuple[Any, ...], point: Vec) -> _Local:
    gradient, (k, a, _, _) = patch_gradient(patch, point), patch[0]
    gradient = select(dot(gradient, gradient) > 0, gradient, Vec(0.0, 0.0, point.z))  # a cone's apex has none
    return _Local(gradient, gradient, (Vec(k, 0.0, 0.0), Vec(0.0, k, 0.0), Vec(0.0, 0.0, a)), 0.0, 0.0)  # type: ignore[arg-type]


@formula
def _to_world(
    local: _Local, placement: Placement, ray: Ray, hit: Hit, flat: Value, velocity: Vec, labels: Any
) -> Surface:
    to_shape = placement.to_shape
    outward, shading = apply_transposed(to_shape, local.normal), apply_transposed(to_shape, local.shading_normal)
    front = dot(outward, ray.direction) < 0
    side = select(front, 1.0, -1.0)
    normal = normalized(outward * (1 / maximum(sum(abs(outward)), 1e-37))) * side
    outward_length = abs(dot(outward, normal))  # its square can leave the range of a float32
    metres_per_unit = length(local.normal) / maximum(outward_length, 1e-37)  # across the surface
    scale = copysign(1 / maximum(length(shading), 1e-37), dot(shading, normal))
    columns = transposed(to_shape)
    bend: Any = tuple(apply_transposed(to_shape, apply_transposed(local.bend, column)) * scale for column in columns)
    reach_m = placement.radius * metres_per_unit + length(ray.origin) + hit.distance_m
    row, instance_id, class_id, _ = select(hit.instance >= 0, labels, (0, 0, 0, 0))
    return Surface(
        distance_m=hit.distance_m + select(hit.instance >= 0, local.correction, 0),
        normal=normal,
        shading_normal=select(flat | (abs(scale) > 1e30), normal, shading * scale),
        front=front,
        margin_m=reach_m * ROUNDING,
        velocity_mps=velocity,
        row=row,
        instance_id=u32(instance_id),
        class_id=u32(class_id),
        bend=bend,
        bulge_m=local.bulge * metres_per_unit * side,
        facet_m2=select(flat, 0.5 * outward_length / abs(determinant(to_shape)), SMOOTH_M2),
    )


@formula
def _edit_velocity(view: View, mover: Value, ray: Ray, distance_m: Value) -> Vec:
    """The velocity that live edits imply at a hit.

    A mover's first three quads are the rows of its velocity gradient, each with one coordinate of a point. The fourth
    is the velocity at that point.
    """
    *rows, velocity = view.edit_velocities.quads(4 * mover, 4)
    arm = relative_origin(ray, Vec(*(row[3] for row in rows)), 0) + ray.direction * distance_m
    return apply(_vectors(tuple(rows)), arm) + xyz(velocity)


@formula
def _with_edited_points(view: View, points: tuple[Value, ...], first_point: Value, velocities: Corners) -> Any:
    edited = (xyz(view.point_velocities.quads(first_point + bits_of(point), 1)[0]) for point in points[:3])
    return tuple(velocity + more for velocity, more in zip(velocities, edited, strict=True))


@routine
def surface_at(view: View, ray: Ray, hit: Hit) -> Surface:
    """What is at the place where a ray hit."""
    moves, zero = hit.instance >= view.fixed.count, Vec(0.0, 0.0, 0.0)
    number = select(moves, 0, maximum(hit.instance, 0))
    instance, labels = view.fixed.instances.quads(2 * number, 2)
    placement, velocity = fixed_placement(view, number, ray), spread(zero, number)
    if any_lane(moves):
        number = maximum(hit.instance - view.fixed.count, 0)
        instance, labels = select(moves, view.moving.instances.quads(2 * number, 2), (instance, labels))
        moved, change, travel = moving_placement(view, number, ray)
        arm = apply(moved.to_shape, moved.origin + ray.direction * hit.distance_m)
        placement, velocity = select(moves, (moved, apply(change, arm) + travel), (placement, velocity))
        if view.edit_velocities.size != 0:
            velocity = select(moves, velocity + _edit_velocity(view, number, ray, hit.distance_m), velocity)
    origin, direction = apply(placement.to_shape, placement.origin), apply(placement.to_shape, ray.direction)

    found = hit.instance >= 0
    deforms, curved = found & (instance[1] == DEFORMING), found & (instance[1] == PATCHES)
    quads = view.primitives.quads(hit.primitive * PRIMITIVE_QUADS, PRIMITIVE_QUADS)
    corners, normals_row = _vectors(quads), bits_of(quads[1][3])
    if any_lane(deforms):
        points = select(deforms, quads[0], (0.0, 0.0, 0.0, 0.0))
        first_point = select(deforms, instance[3], 0)
        deformed, velocities = deformed_corners(view, points, first_point, ray.time)
        if view.point_velocities.size != 0:
            velocities = _with_edited_points(view, points, first_point, velocities)
        corners = select(deforms, deformed, corners)
        velocity = select(deforms, velocity + apply(inverse(placement.to_shape), _blend(velocities, hit)), velocity)

    local = _flat(corners, origin, direction, hit, (placement.radius + length(origin)) * ROUNDING)
    smooth = found & (normals_row >= 0)
    if any_lane(smooth):
        normals = _vectors(view.normals.quads(maximum(normals_row, 0) * 3, 3))
        if any_lane(deforms):
            normals = select(deforms, _from_frame(triangle_frame(corners), normals), normals)
        local = select(smooth, _smooth(local, corners, normals, hit), local)
    if any_lane(curved):
        local = select(curved, _curved(quads, origin + direction * hit.distance_m), local)
    labels = labels[0] + bits_of(quads[0][3]), labels[1], labels[2], labels[3]
    return _to_world(local, placement, ray, hit, ~(smooth | curved), velocity, labels)
