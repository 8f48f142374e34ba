"""The nearest surface along a ray."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    afresh,
    any_lane,
    by_lanes,
    dot,
    f32,
    first_lane,
    fma,
    formula,
    i32,
    maximum,
    routine,
    select,
    spread,
    sqrt,
)
from sensor_sim.compute.poses import apply
from sensor_sim.trace.binary_walk import binary_walk
from sensor_sim.trace.interleaved_walk import interleaved_walk
from sensor_sim.trace.leaves import Found, among_patches, among_triangles, nothing_within, or_first
from sensor_sim.trace.nodes import EMPTY_LEAF, ROUNDING, leaf_range
from sensor_sim.trace.packet_walk import packet_walk
from sensor_sim.trace.placement import Placement, fixed_placement, moving_placement
from sensor_sim.trace.primitives import point_along, ray_axes
from sensor_sim.trace.slabs import slabs_of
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
from sensor_sim.trace.walk import DONE, Cursor, Tree, Walk

PACKET_RAD, PACKET_M = 0.3, 2.0  # how far the rays that walk as one packet may differ from its first
BUNDLE_RAD, MOST_BUNDLES = 0.06, 5  # failing that, a few narrow bundles, as off a wall and a floor, are a packet each


@formula
def _entering(placement: Placement, ray: Ray) -> tuple[Vec, Vec, Value]:
    """The ray in the shape's space, and how far its origin was moved up. Close by, rounding scales with the shape."""
    origin, direction = apply(placement.to_shape, placement.origin), apply(placement.to_shape, ray.direction)
    scale = 1 / sqrt(dot(direction, direction))
    skipped = maximum(fma(-dot(origin, direction) * scale, 1 - ROUNDING, placement.radius * -1.01) * scale, 0)
    return point_along(origin, direction, skipped), direction, skipped


@routine
def _own_root(view: View, viewer: Value) -> Value:
    """The root of the tree over the bodies of a viewer's world, or -1."""
    world = view.viewers[2 * viewer] if view.viewers.size != 0 else i32(-1)
    return view.world_roots[world] if (world >= 0) & (world < i32(view.world_roots.size)) else i32(-1)


@routine
def _is_seen(view: View, viewer: Value, layer: Layer, number: Value, prim: Value) -> Any:
    seen = number >= 0
    if view.viewers.size != 0:
        body = layer.instances[8 * number + 7]
        seen = (body == 0) | (body != view.viewers[2 * viewer + 1])
    if view.groups.size != 0:
        seen = seen & (view.hidden[view.groups[prim] + viewer] == 0)
    return seen


def _search(walk: Walk) -> Callable[..., Hit]:
    """The search of the whole scene by one kind of walk. Its lanes are at one leaf, or each at its own."""
    new_stack, begin, beam_of, next_leaf = walk

    @routine
    def in_scene(view: View, viewer: Value, ray: Ray, near: Value, hit: Hit) -> Hit:
        stack = new_stack()
        # The fixed instances, the movers that all viewers share, and those of this one's world.
        for moves in range(select(view.moving.count == 0, 1, 3)):
            layer = view.moving if moves else view.fixed
            root = _own_root(view, viewer) if moves == 2 else layer.root
            if layer.count == 0 or root < 0:
                continue
            tree, cursor = (
                Tree(layer.nodes, layer.placements, 4 * PLACEMENT_QUADS),
                begin(stack, root, None, hit.distance_m),
            )
            beam = beam_of(relative_origin(ray, layer.centre, 0), ray.direction, hit.distance_m)
            while True:
                slabs = slabs_of(relative_origin(ray, layer.centre, 0), afresh(ray.direction))
                # Coincident surfaces go to the first instance, however the tree is built, so look a little further.
                far = select(hit.distance_m > near, hit.distance_m * (1 + ROUNDING), -1)
                leaf, cursor = next_leaf(tree, stack, cursor, slabs, beam, near, far)
                if not any_lane(leaf != DONE):
                    break
                number = leaf_range(or_first(leaf, leaf != DONE))[0]
                instance = layer.instances.quad(2 * number)
                seen = (leaf != DONE) & _is_seen(view, viewer, layer, number, instance[2])
                if not any_lane(seen):
                    continue
                if moves:
                    placement = moving_placement(view, number, ray)[0]
                    far = select(
                        (view.alive[2 * number] <= ray.time) & (ray.time < view.alive[2 * number + 1]), far, -1
                    )
                    number += view.fixed.count
                else:
                    placement = fixed_placement(view, number, ray)
                distance, primitive, u, v = in_shape(view, instance, seen, placement, ray, near, far, stack, cursor)
                nearer = (distance < hit.distance_m) | ((distance == hit.distance_m) & (number < hit.instance))
                hit = select(nearer & (primitive >= 0), Hit(distance, number, primitive, u, v), hit)
        return hit

    @routine
    def in_shape(
        view: View,
        instance: tuple[Value, ...],
        seen: Value,
        placement: Placement,
        ray: Ray,
        near: Value,
        far: Value,
        stack: Buffer,
        outer: Cursor,
    ) -> Found:
        root, kinds, _, first_point = instance
        origin, direction, skipped = _entering(placement, ray)
        near, far = maximum(near - skipped, 0), select(dot(direction, direction) < np.inf, far - skipped, -1)
        found = nothing_within(far)
        if any_lane(seen & (kinds == PATCHES)):
            leaf = select(seen & (kinds == PATCHES), root, EMPTY_LEAF)
            found = among_patches(view, leaf, origin, direction, near, placement.radius, found)
        meshes = seen & (kinds != PATCHES)
        while any_lane(meshes):  # once, unless some lanes are in rigid meshes and others in deforming ones
            kind = first_lane(kinds, meshes)
            chosen, meshes = meshes & (kinds == kind), meshes & (kinds != kind)
            tree = Tree(view.moving.nodes if kind == DEFORMING else view.nodes, view.primitives, 4 * PRIMITIVE_QUADS)
            slabs, beam = slabs_of(origin, direction), beam_of(origin, direction, far)
            axes, cursor = ray_axes(origin, direction), begin(stack, root, outer, far)
            while True:
                leaf, cursor = next_leaf(tree, stack, cursor, slabs, beam, near, select(chosen, found.distance, -1))
                if not any_lane(leaf != DONE):
                    break
                found = among_triangles(view, leaf, kind == DEFORMING, first_point, ray.time, axes, near, found)
        return Found(found.distance + skipped, found.primitive, found.u, found.v)

    return in_scene


_search_binary, _search_packet, _search_interleaved = map(_search, (binary_walk(), packet_walk(), interleaved_walk()))


@formula
def _start(ray: Ray, near_m: Any, far_m: Any) -> tuple[Hit, Value, Value]:
    """A miss in every lane, the near limit, and the lanes that have anything to search."""
    near, checksum = maximum(near_m, 0.0), sum((*ray.anchor, *ray.origin, *ray.direction, ray.time))
    miss = _miss(spread(far_m * 1.0, checksum + near))
    return miss, near, (miss.distance_m > near) & (abs(checksum) < np.inf)  # a NaN would spoil the whole packet's beam


@formula
def _miss(far_m: Value) -> Hit:
    return Hit(far_m, *spread((-1, 0, 0.0, 0.0), far_m))


@formula
def _strays(ray: Ray, live: Value, within_rad: Any) -> Value:
    """The live lanes that do not run alongside the first of them."""
    turn, gap = (vector - Vec(*(first_lane(part, live) for part in vector)) for vector in (ray.direction, ray.origin))
    return live & ((dot(turn, turn) > within_rad**2) | (dot(gap, gap) > PACKET_M**2))


@routine
def _packet_angle(ray: Ray, live: Value) -> Value:
    """How widely to bundle the live rays into packets, or 0 if they are quicker walked apart."""
    if not any_lane(live) or not any_lane(_strays(ray, live, PACKET_RAD)):
        return f32(PACKET_RAD)
    for _ in range(MOST_BUNDLES):
        live = _strays(ray, live, BUNDLE_RAD)
        if not any_lane(live):
            return f32(BUNDLE_RAD)
    return f32(0)


@routine
def _nearest_in_lanes(view: View, viewer: Value, ray: Ray, near_m: Any, far_m: Any) -> Hit:
    hit, near, live = _start(ray, near_m, far_m)
    angle_rad = _packet_angle(ray, live)
    if angle_rad == 0:
        return select(live, _search_interleaved(view, viewer, ray, near, _miss(select(live, far_m, -1.0))), hit)
    while any_lane(live):
        bundle = live & ~_strays(ray, live, angle_rad)
        found = _search_packet(view, viewer, ray, near, _miss(select(bundle, far_m, -1.0)))
        hit, live = select(bundle, found, hit), live & ~bundle
    return hit


@routine
def _nearest_in_thread(view: View, viewer: Value, ray: Ray, near_m: Any, far_m: Any) -> Hit:
    hit, near, pending = _start(ray, near_m, far_m)
    return _search_binary(view, viewer, ray, near, hit) if pending else hit


# (view, viewer, ray, near_m, far_m): as `nearest`, for one of several viewers. All lanes share the viewer.
nearest_for = by_lanes(many=_nearest_in_lanes, one=_nearest_in_thread)


@routine
def nearest(view: View, ray: Ray, near_m: Any, far_m: Any) -> Hit:
    """The first surface, from either side, between two distances.

    A lane misses at no cost if its `far_m` is 0 or less, or if its ray is not finite.
    """
    return nearest_for(view, i32(0), ray, near_m, far_m)
