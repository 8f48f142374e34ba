"""The nearest surface along a ray."""

from typing import Any

import numpy as np

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    any_lane,
    dot,
    first_lane,
    formula,
    i32,
    maximum,
    routine,
    select,
    spread,
    sqrt,
    xyz,
)
from sensor_sim.trace.nodes import ROUNDING, leaf_range
from sensor_sim.trace.placement import Corners, Placement, apply, deformed_corners, fixed_placement, moving_placement
from sensor_sim.trace.primitives import crossing, may_cross, patch_distance, ray_axes
from sensor_sim.trace.slabs import beam_of, slabs_of
from sensor_sim.trace.view import (
    DEFORMING,
    PATCHES,
    PLACEMENT_QUADS,
    PRIMITIVE_QUADS,
    Hit,
    Layer,
    Ray,
    View,
    relative_origin,
)
from sensor_sim.trace.walk import DONE, ONWARDS, Tree, new_stack, next_leaf

BUNDLE_RAD, BUNDLE_M = 0.12, 2.0  # how far the rays of one walk may differ from its first


@formula
def _entering(placement: Placement, ray: Ray) -> tuple[Vec, Vec, Value]:
    """The ray in the shape's space, and how far its origin was moved up. Close by, rounding scales with the shape."""
    origin, direction = apply(placement.to_shape, placement.origin), apply(placement.to_shape, ray.direction)
    scale = 1 / sqrt(dot(direction, direction))
    skipped = maximum((-dot(origin, direction) * scale * (1 - ROUNDING) - placement.radius * 1.01) * scale, 0)
    return origin + direction * skipped, direction, skipped


@formula
def _corners(quads: tuple[Any, ...]) -> Corners:
    return xyz(quads[0]), xyz(quads[1]), xyz(quads[2])


@routine
def _nearer(found: Any, triangle: Value, corners: Corners, axes: Any, near: Value) -> Any:
    if any_lane(may_cross(corners, axes)):
        inside, distance, u, v = crossing(corners, axes)
        found = select(inside & (distance > near) & (distance < found[0]), (distance, triangle, u, v), found)
    return found


@routine
def _in_shape(
    view: View, instance: Any, placement: Placement, ray: Ray, near: Value, far: Value, stack: Buffer, depth: Value
) -> tuple[Value, ...]:
    """The distance, the primitive (or -1) and its two weights."""
    link, kind, _, first_point = instance
    origin, direction, skipped = _entering(placement, ray)
    near, best = maximum(near - skipped, 0), select(dot(direction, direction) < np.inf, far - skipped, -1)
    primitive, u, v = spread((-1, 0.0, 0.0), best)
    if kind == PATCHES:
        first, end = leaf_range(link)
        for candidate in range(first, end):
            patch = view.primitives.quads(i32(candidate) * PRIMITIVE_QUADS, PRIMITIVE_QUADS)
            distance = patch_distance(patch, origin, direction, near, placement.radius)
            best, primitive = select(distance < best, (distance, candidate), (best, primitive))
        return best + skipped, primitive, u, v
    tree = Tree(view.moving.nodes if kind == DEFORMING else view.nodes, view.primitives, 4 * PRIMITIVE_QUADS)
    slabs, beam, axes = slabs_of(origin, direction), beam_of(origin, direction, best), ray_axes(origin, direction)
    stack[depth], depth, found = DONE, depth + 1, (best, primitive, u, v)
    while True:
        link, depth = next_leaf(tree, link, stack, depth, slabs, beam, near, found[0])
        if link == DONE:
            break
        triangle, end = leaf_range(link)
        while triangle < end:
            quads = view.primitives.quads(triangle * PRIMITIVE_QUADS, PRIMITIVE_QUADS)
            if kind == DEFORMING:
                found = _nearer(found, triangle, deformed_corners(view, quads[0], first_point, ray.time)[0], axes, near)
            else:
                found = _nearer(found, triangle, _corners(quads), axes, near)
            triangle += 1
        link = i32(ONWARDS)
    best, primitive, u, v = found
    return best + skipped, primitive, u, v


@formula
def _checksum(ray: Ray) -> Any:
    """It is finite only if all of the ray is, and it has as many lanes as the ray's widest part."""
    return sum((*ray.anchor, *ray.origin, *ray.direction, ray.time))


@formula
def _miss(ray: Ray, near_m: Any, far_m: Any) -> Hit:
    widest = _checksum(ray) + near_m + far_m
    return spread(Hit(far_m * 1.0, -1, 0, 0.0, 0.0), widest)  # type: ignore[arg-type, no-any-return]


@routine
def _own_root(view: View, viewer: Value) -> Value:
    """The root of the tree over the bodies of a viewer's world, or -1."""
    world = view.viewers[2 * viewer] if view.viewers.size != 0 else i32(-1)
    return view.world_roots[world] if (world >= 0) & (world < i32(view.world_roots.size)) else i32(-1)


@routine
def _is_seen(view: View, viewer: Value, layer: Layer, number: Value, prim: Value) -> Any:
    if view.viewers.size != 0:
        body = layer.instances.quad(2 * number + 1)[3]
        if (body != 0) & (body == view.viewers[2 * viewer + 1]):
            return False
    return view.groups.size == 0 or view.hidden[view.groups[prim] + viewer] == 0


@routine
def _in_scene(view: View, viewer: Value, ray: Ray, near: Value, hit: Hit) -> Hit:
    stack = new_stack()
    for moves in range(3):  # the fixed instances, the movers that all viewers share, and those of this one's world
        layer = view.moving if moves else view.fixed
        link, depth = _own_root(view, viewer) if moves == 2 else layer.root, i32(1)
        if layer.count == 0 or link < 0:
            continue
        stack[0] = DONE
        tree = Tree(layer.nodes, layer.placements, 4 * PLACEMENT_QUADS)
        beam = beam_of(relative_origin(ray, layer.centre, 0), ray.direction, hit.distance_m)
        while True:
            slabs = slabs_of(relative_origin(ray, layer.centre, 0), ray.direction)
            # Coincident surfaces go to the first instance, however the tree is built, so look a little further.
            far = select(hit.distance_m > near, hit.distance_m * (1 + ROUNDING), -1)
            link, depth = next_leaf(tree, link, stack, depth, slabs, beam, near, far)
            if link == DONE:
                break
            number = leaf_range(link)[0]
            instance = layer.instances.quad(2 * number)
            if _is_seen(view, viewer, layer, number, instance[2]):
                if moves:
                    placement = moving_placement(view, number, ray)[0]
                    far = select(
                        (view.alive[2 * number] <= ray.time) & (ray.time < view.alive[2 * number + 1]), far, -1
                    )
                    number += view.fixed.count
                else:
                    placement = fixed_placement(view, number, ray)
                distance, primitive, u, v = _in_shape(view, instance, placement, ray, near, far, stack, depth)
                nearer = (distance < hit.distance_m) | ((distance == hit.distance_m) & (number < hit.instance))
                hit = select(nearer & (primitive >= 0), Hit(distance, number, primitive, u, v), hit)
            link = i32(ONWARDS)
    return hit


@formula
def _bundle(ray: Ray, pending: Value) -> Value:
    """The pending lanes that run alongside the first of them. Rays that fan out are quicker traced apart."""
    if pending.width == 1:
        return pending
    turn, gap = (
        vector - Vec(*(first_lane(part, pending) for part in vector)) for vector in (ray.direction, ray.origin)
    )
    return pending & ~((dot(turn, turn) > BUNDLE_RAD**2) | (dot(gap, gap) > BUNDLE_M**2))


@routine
def nearest(view: View, ray: Ray, near_m: Any, far_m: Any) -> Hit:
    """The first surface, from either side, between two distances.

    A lane misses at no cost if its `far_m` is 0 or less, or if its ray is not finite.
    """
    return nearest_for(view, i32(0), ray, near_m, far_m)


@routine
def nearest_for(view: View, viewer: Value, ray: Ray, near_m: Any, far_m: Any) -> Hit:
    """As `nearest`, for one of several viewers. All lanes share it."""
    hit, near = _miss(ray, near_m, far_m), maximum(near_m, 0.0)
    pending = (hit.distance_m > near) & (abs(_checksum(ray)) < np.inf)  # a NaN would spoil the whole packet's beam
    while any_lane(pending):
        bundle = _bundle(ray, pending)
        found = _in_scene(view, viewer, ray, near, _miss(ray, near, select(bundle, far_m, -1.0)))
        hit, pending = select(bundle, found, hit), pending & ~bundle
    return hit
