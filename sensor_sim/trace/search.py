"""The search of both levels of the scene: the trees over instances, and the shape of each instance that is met."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sensor_sim.compute import (
    Value,
    Vec,
    afresh,
    any_lane,
    dot,
    first_lane,
    fma,
    formula,
    i32,
    maximum,
    routine,
    select,
    sqrt,
)
from sensor_sim.compute.poses import apply, determinant
from sensor_sim.trace.cutouts import past_cutouts
from sensor_sim.trace.leaves import Found, MeshLeaf, ShapeRays, among_patches, distance_of, nothing_within, or_first
from sensor_sim.trace.nodes import EMPTY_LEAF, ROUNDING, leaf_range
from sensor_sim.trace.placement import Placement, fixed_placement, moving_placement
from sensor_sim.trace.primitives import point_along, ray_axes
from sensor_sim.trace.view import (
    DEFORMING,
    INSTANCE,
    PATCHES,
    PLACEMENT_QUADS,
    PRIMITIVE_QUADS,
    Hit,
    Layer,
    Ray,
    View,
    relative_origin,
)
from sensor_sim.trace.walks.slabs import slabs_of
from sensor_sim.trace.walks.walk import DONE, Tree, Walk

_INSTANCE_WORDS = INSTANCE.itemsize // 4
_SURFACE_WORD, _BODY_WORD = (INSTANCE.names.index(name) for name in ("surface", "body"))  # type: ignore[union-attr]


class _Shape(NamedTuple):
    """An instance's shape, as the lanes that have `seen` it are to search it."""

    root: Value
    kind: Value
    first_point: Value
    first_row: Value  # of Scene.surfaces
    seen: Value
    radius: Value
    time: Value
    is_mirrored: Value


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
    """A viewer sees neither the body that it rides nor the prims that it ignores."""
    seen = number >= 0
    if view.viewers.size != 0:
        body = layer.instances[number * _INSTANCE_WORDS + _BODY_WORD]
        seen = (body == 0) | (body != view.viewers[2 * viewer + 1])
    if view.groups.size != 0:
        seen = seen & (view.hidden[view.groups[prim] + viewer] == 0)
    return seen


@formula
def _is_alive(view: View, mover: Value, time: Any) -> Any:
    return (view.alive[2 * mover] <= time) & (time < view.alive[2 * mover + 1])


def search_by(walk: Walk, movers: bool = True, cutouts: bool = False) -> Callable[..., Hit]:
    """The routine `(view, viewer, ray, near, miss)` that gives the nearest hit, by one kind of walk.

    A walk brings all its lanes to one leaf, or each to its own. The same code serves both: values that come from the
    leaf then have one lane, or many. Without `movers` it is for a scene that has none, and needs fewer registers.
    With `cutouts`, it passes where the view's textures cut a surface out.
    """
    new_stack, begin, beam_of, next_leaf, hold_rays, test_leaf = walk

    @routine
    def in_scene(view: View, viewer: Value, ray: Ray, near: Value, hit: Hit) -> Hit:
        stack = new_stack()
        # The fixed instances, the movers that all viewers share, and those of this one's world.
        for moves in range(select(view.moving.count == 0, 1, 3) if movers else 1):
            layer = view.moving if moves else view.fixed
            root = _own_root(view, viewer) if moves == 2 else layer.root
            if layer.count == 0 or root < 0:
                continue
            tree = Tree(layer.nodes, layer.placements, 4 * PLACEMENT_QUADS, False)
            cursor = begin(stack, root, None, hit.distance_m)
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
                first_row = layer.instances[number * _INSTANCE_WORDS + _SURFACE_WORD]
                if moves:
                    placement = moving_placement(view, number, ray)[0]
                    far, number = select(_is_alive(view, number, ray.time), far, -1), number + view.fixed.count
                else:
                    placement = fixed_placement(view, number, ray)
                (top, kind, _, first_point), is_mirrored = instance, determinant(placement.to_shape) < 0
                shape = _Shape(top, kind, first_point, first_row, seen, placement.radius, ray.time, is_mirrored)
                origin, direction, skipped = _entering(placement, ray)
                start, far = maximum(near - skipped, 0), select(dot(direction, direction) < np.inf, far - skipped, -1)
                distance, primitive, u, v = search(view, shape, origin, direction, start, far, (stack, cursor))
                distance += skipped
                nearer = (distance < hit.distance_m) | ((distance == hit.distance_m) & (number < hit.instance))
                hit = select(nearer & (primitive >= 0), Hit(distance, number, primitive, u, v), hit)
        return hit

    @routine
    def in_shape(view: View, shape: _Shape, origin: Vec, direction: Vec, limit: Any, far: Value, walk: Any) -> Found:
        root, kinds, first_point, _, seen, radius, time, _ = shape
        (stack, outer), near = walk, distance_of(limit)
        found = nothing_within(far)
        if any_lane(seen & (kinds == PATCHES)):
            leaf = select(seen & (kinds == PATCHES), root, EMPTY_LEAF)
            found = among_patches(view, leaf, origin, direction, near, radius, found)
        meshes = seen & (kinds != PATCHES)
        while any_lane(meshes):  # once, unless some lanes are in rigid meshes and others in deforming ones
            kind = first_lane(kinds, meshes)
            chosen, meshes = meshes & (kinds == kind), meshes & (kinds != kind)
            deforms = movers and kind == DEFORMING
            tree = Tree(view.moving.nodes if deforms else view.nodes, view.primitives, 4 * PRIMITIVE_QUADS, True)
            slabs, beam = slabs_of(origin, direction), beam_of(origin, direction, far)
            rays = hold_rays(ShapeRays(ray_axes(origin, direction), limit, time))
            cursor = begin(stack, root, outer, far)
            while True:
                leaf, cursor = next_leaf(tree, stack, cursor, slabs, beam, near, select(chosen, found.distance, -1))
                if not any_lane(leaf != DONE):
                    break
                found = test_leaf(view, MeshLeaf(leaf, deforms, first_point, cursor), rays, found)
        return found

    search = past_cutouts(in_shape) if cutouts else in_shape
    return in_scene
