"""What the three ways to walk a tree share. Each visits near children first, and serves both levels of the scene."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sensor_sim.compute import Buffer, Value, Vec, formula, i32
from sensor_sim.trace.leaves import Found, ShapeRays, among_triangles
from sensor_sim.trace.nodes import MAX_PRIMITIVES

DONE = ~(MAX_PRIMITIVES - 1 << 3)  # in place of a leaf: the walk is over. It reads as a leaf of no primitives
ONWARDS = -1  # in place of a node: go on from the stack

Cursor = tuple[Value, ...]  # how far a walk has come; each kind of walk has its own


class Tree(NamedTuple):
    nodes: Buffer
    leaves: Buffer  # what the caller will read at a leaf, to prefetch it
    floats_per_primitive: Any
    may_pause: bool  # the caller passes over an empty leaf cheaply, so a walk may give one before it has found a leaf


@formula
def as_they_are(rays: ShapeRays) -> ShapeRays:
    return rays


class Walk(NamedTuple):
    """The device functions of one way to walk."""

    new_stack: Callable[..., Buffer]  # with room for a walk of each level
    begin: Callable[..., Cursor]  # (stack, root, the cursor of the walk around it or None, a value with its lanes)
    beam_of: Callable[..., Any]  # (origin, direction, far): what `next_leaf` needs to know of all the rays together
    next_leaf: Callable[..., tuple[Value, Cursor]]  # (tree, stack, cursor, slabs, beam, near, far): its link, or DONE
    hold_rays: Callable[..., Any] = as_they_are  # (rays): the form in which `test_leaf` takes them
    test_leaf: Callable[..., Found] = among_triangles


@formula
def begin_shared(stack: Buffer, root: Value, outer: Cursor | None, lanes: Value) -> Cursor:
    """Begin a walk with one stack for all lanes. Its cursor is the next node and the stack's depth."""
    depth = i32(0) if outer is None else outer[1]
    stack[depth] = DONE
    return root, depth + 1


@formula
def no_beam(origin: Vec, direction: Vec, far: Value) -> int:
    return 0
