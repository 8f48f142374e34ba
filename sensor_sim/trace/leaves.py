"""Rays against the primitives of a leaf. The lanes may all be at one leaf, or each at its own."""

from typing import Any, NamedTuple

from sensor_sim.compute import Value, Vec, any_lane, device_lanes, first_lane, formula, routine, select, spread, xyz
from sensor_sim.trace.nodes import leaf_range
from sensor_sim.trace.placement import Corners, deformed_corners
from sensor_sim.trace.primitives import Axes, crossing, may_cross, patch_distance
from sensor_sim.trace.view import PRIMITIVE_QUADS, View


class Found(NamedTuple):
    """The nearest primitive so far in one shape. Until there is one, `primitive` is -1 and `distance` the far limit."""

    distance: Value
    primitive: Value
    u: Value
    v: Value


class After(NamedTuple):
    """A near limit that still lets in the later triangles at exactly its distance."""

    distance: Value
    primitive: Value


class MeshLeaf(NamedTuple):
    link: Value
    deforms: bool
    first_point: Value  # of the mesh, if it deforms
    cursor: Any  # of the walk that has come to it


class ShapeRays(NamedTuple):
    """Rays in a shape's space, as its triangles are tested against them."""

    axes: Axes
    near: Value | After
    time: Any


@formula
def distance_of(near: Value | After) -> Value:
    return near.distance if isinstance(near, After) else near


@formula
def nothing_within(far: Value) -> Found:
    return Found(far, *spread((-1, 0.0, 0.0), far))


@formula
def or_first(index: Value, live: Value) -> Value:
    """Give idle lanes the index of the first live one, so that their loads are in range and cost nothing more."""
    return index if index.width == 1 else select(live, index, first_lane(index, live))  # type: ignore[no-any-return]


@formula
def _primitive(view: View, number: Value, live: Value) -> tuple[Any, ...]:
    return view.primitives.quads(or_first(number, live) * PRIMITIVE_QUADS, PRIMITIVE_QUADS)


@formula
def _rigid_corners(quads: tuple[Any, ...]) -> Corners:
    return xyz(quads[0]), xyz(quads[1]), xyz(quads[2])


@formula
def _nearer(found: Found, triangle: Value, live: Value, corners: Corners, axes: Axes, near: Any) -> Found:
    """Of two triangles at one distance it keeps the first in memory, so that the order of visits does not matter."""
    inside, distance, u, v = crossing(corners, axes)
    nearer = (distance < found.distance) | ((distance == found.distance) & (triangle < found.primitive))
    beyond = distance > distance_of(near)
    if isinstance(near, After):
        beyond |= (distance == near.distance) & (triangle > near.primitive)
    return select(live & inside & beyond & nearer, Found(distance, triangle, u, v), found)  # type: ignore[no-any-return]


@formula
def _is_worth_testing(triangle: Value, corners: Corners, axes: Axes) -> Any:
    """A packet often misses a triangle whole. Among rays at triangles of their own, as in a warp, some ray hits."""
    return any_lane(may_cross(corners, axes)) if triangle.width == 1 and device_lanes() > 1 else True


@routine
def _with_triangle(found: Found, triangle: Value, live: Value, corners: Corners, axes: Axes, near: Any) -> Found:
    if _is_worth_testing(triangle, corners, axes):
        found = _nearer(found, triangle, live, corners, axes, near)
    return found


@routine
def among_triangles(view: View, leaf: MeshLeaf, rays: ShapeRays, found: Found) -> Found:
    (link, deforms, first_point, _), (axes, near, time) = leaf, rays
    triangle, end = leaf_range(link)
    while any_lane(triangle < end):
        live = triangle < end
        quads = _primitive(view, triangle, live)
        if deforms:
            corners = deformed_corners(view, quads[0], or_first(first_point, live), time)[0]
            found = _with_triangle(found, triangle, live, corners, axes, near)
        else:
            found = _with_triangle(found, triangle, live, _rigid_corners(quads), axes, near)
        triangle += 1
    return found


@routine
def among_patches(
    view: View, leaf: Value, origin: Vec, direction: Vec, near: Value, radius: Value, found: Found
) -> Found:
    """Test a round shape's few patches, which are all in one leaf."""
    patch, end = leaf_range(leaf)
    while any_lane(patch < end):
        distance = patch_distance(_primitive(view, patch, patch < end), origin, direction, near, radius)
        found = select((patch < end) & (distance < found.distance), Found(distance, patch, found.u, found.v), found)
        patch += 1
    return found
