"""A CPU's walk for rays that run side by side: they go through a wide tree together.

A beam that holds all the rays picks the candidates among a node's children in one vector, and the rays themselves are
tested only against the doubtful ones. A leaf is often smaller than the packet, so its triangles meet only the pieces of
the packet that enter its box. The cursor is the next node, the stack's depth, and a bit for each lane at the leaf.
"""

from typing import Any

import numpy as np

from sensor_sim.compute import (
    Buffer,
    Value,
    bits_of,
    by_lanes,
    first_bit,
    formula,
    from_bits,
    highest,
    i32,
    i64,
    lane_bits,
    load_piece,
    local,
    lowest,
    next_piece,
    routine,
    spill,
    store_piece,
    unspill,
)
from sensor_sim.trace.leaves import Found, MeshLeaf, ShapeRays, among_triangles
from sensor_sim.trace.nodes import FIELDS, MAX_LEVELS, WIDE, child_at, children_of, leaf_range, slot_of
from sensor_sim.trace.view import View
from sensor_sim.trace.walks.slabs import Beam, Slabs, beam_entry, beam_of, span
from sensor_sim.trace.walks.walk import DONE, ONWARDS, Cursor, Tree, Walk, begin_shared

_ARITY = WIDE.arity


@formula
def _new_stack() -> Buffer:
    """It holds the key and the slot of each candidate."""
    return local(np.int32, 2 * (2 * (_ARITY - 1) * MAX_LEVELS + 4))


@formula
def _begin(stack: Buffer, root: Value, outer: Cursor | None, lanes: Value) -> Cursor:
    return *begin_shared(stack, root, outer, lanes), i32(0)


@formula
def _candidates(nodes: Buffer, node: Value, beam: Beam, reach: Value) -> tuple[Value, Value]:
    """A key for each child, and a bit for each child that the beam enters.

    A key is the bits of the distance where the beam enters. Its last bit says that the child is small beside the beam.
    """
    centre, half, _ = children_of(nodes, node)
    enter, children = beam_entry(centre, half, beam, from_bits(reach))
    small = 4 * (beam.width + beam.opening * enter) > half.x + half.y + half.z
    return bits_of(enter) & ~1 | i32(small), children


@routine
def _prefetch(tree: Tree, slot: Value) -> None:
    link = child_at(tree.nodes, slot, _ARITY)[2]
    if link >= 0:
        for field in range(FIELDS):
            tree.nodes.prefetch(i64(link) * (FIELDS * _ARITY) + field * _ARITY)
    else:
        for line in range(3):
            tree.leaves.prefetch(i64(leaf_range(link)[0]) * tree.floats_per_primitive + line * 16)


@formula
def _lanes_entering(nodes: Buffer, slot: Value, slabs: Slabs, near: Value, far: Value) -> Value:
    enter, leave = span(*child_at(nodes, slot, _ARITY)[:2], slabs, near, far)
    return lane_bits(enter <= leave)


@routine
def _next_leaf(
    tree: Tree, stack: Buffer, cursor: Cursor, slabs: Slabs, beam: Beam, near: Value, far: Value
) -> tuple[Value, Cursor]:
    (link, depth, _), live = cursor, lane_bits(far > 0)
    reach, least, keys = bits_of(highest(far, True)), bits_of(lowest(far, far > 0)), local(np.int32, _ARITY)
    while True:
        if link >= 0:
            found, children = _candidates(tree.nodes, link, beam, reach)
            keys.store_row(0, found)
            bottom = depth
            while children != 0:
                child, place = first_bit(children), depth
                key = keys[child]
                _prefetch(tree, slot_of(link, child, _ARITY))
                while place > bottom and stack[place - 2] < key:
                    stack[place], stack[place + 1] = stack[place - 2], stack[place - 1]
                    place -= 2
                stack[place], stack[place + 1] = key, slot_of(link, child, _ARITY)
                children, depth = children & children - 1, depth + 2
        while True:
            slot = stack[depth - 1]
            if slot == DONE:
                return slot, (i32(ONWARDS), depth - 1, live)
            depth -= 2
            key = stack[depth]
            likely = key & 1 == 0 and key < least  # a wide child, in every ray's reach: testing it would seldom pay
            if key <= reach:
                lanes = live if likely else _lanes_entering(tree.nodes, slot, slabs, near, far)
                if lanes != 0:
                    break
        link = child_at(tree.nodes, slot, _ARITY)[2]
        if link < 0:
            return link, (i32(ONWARDS), depth, lanes)


@formula
def _hold_rays(rays: ShapeRays) -> Any:
    return spill(rays) if rays.axes[0].constant.width > 1 else rays


@routine
def _test_pieces(view: View, leaf: MeshLeaf, rays: ShapeRays, found: Found) -> Found:
    results, lanes = spill(found), leaf.cursor[2]
    while lanes != 0:
        piece, lanes = next_piece(lanes)
        store_piece(results, piece, among_triangles(view, leaf, load_piece(rays, piece), load_piece(results, piece)))
    return unspill(results, found.distance)  # type: ignore[no-any-return]


def packet_walk() -> Walk:
    test_leaf = by_lanes(many=_test_pieces, one=among_triangles, single=among_triangles)
    return Walk(_new_stack, _begin, beam_of, _next_leaf, _hold_rays, test_leaf)
