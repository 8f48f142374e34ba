"""A CPU's walk for rays that go their own ways: each has its own stack, and comes to its own leaf in a wide tree.

The rays take turns, a node at a time, and a turn has no branch. So the processor overlaps the turns of several rays,
where a single ray would keep it waiting for each result.

A child's key is the bits of the distance where the ray enters it, with the child's number in the last ones. A stack
has a frame for each node with children still to visit. A frame holds only the key to go on from: few rays come back to
a node, and testing it again is quicker than sorting the children of every node.
"""

from typing import NamedTuple

import numpy as np

from sensor_sim.compute import (
    LANES,
    Buffer,
    Value,
    Vec,
    bits_of,
    count_bits,
    first_bit,
    formula,
    highest,
    i64,
    lane_bits,
    lane_numbers,
    least_integer,
    load_lane,
    local,
    maximum,
    minimum,
    routine,
    select,
    spill,
    spread,
    store_lane,
    unspill,
)
from sensor_sim.trace.nodes import MAX_LEVELS, WIDE, child_at, children_of, slot_of
from sensor_sim.trace.walks.slabs import Beam, Slabs, beam_entry, beam_of, span
from sensor_sim.trace.walks.walk import DONE, Tree, Walk

GROUP_RAYS = 8  # so many rays at one node are quicker tested together, a child at a time

_CHILD_BITS = WIDE.arity - 1
_NO_KEY = 2**31 - 1
# A frame's rows, with a word for each lane: the node, its least key still to visit, and that of all the frames below.
_NODE, _NEXT_KEY, _KEY_BELOW, _FRAME = (row * LANES for row in range(4))
_FRAMES = MAX_LEVELS + 2  # with one that is read, and one that is written, to no effect

_Segment = tuple[Slabs, Value, Value]  # a ray, and its near and far limit
_Keys = tuple[Value, Value]  # the two least that are still to visit in a node


class _Cursor(NamedTuple):
    node: Value  # this and `next_key` are copies of the top frame's
    next_key: Value
    top: Value  # where that frame is
    least_key: Value  # no frame has a lower one still to visit
    link: Value  # of the child that the last turn came to, or DONE if it found none


@formula
def _new_stack() -> Buffer:
    return local(np.int32, 2 * _FRAMES * _FRAME)


@formula
def _begin(stack: Buffer, root: Value, outer: _Cursor | None, lanes: Value) -> _Cursor:
    bottom = (1 if outer is None else 1 + _FRAMES) * _FRAME
    stack.store_row((bottom + _KEY_BELOW) // LANES, spread(_NO_KEY, lane_numbers(LANES)))
    stack.store_row((bottom + _NODE) // LANES, spread(root, lane_numbers(LANES)))
    return spread(_Cursor(root, 0, lane_numbers(lanes.width) + bottom, 0, DONE), lanes)  # type: ignore[arg-type, no-any-return]


@formula
def _within(key: Value, far: Value) -> Value:
    return key <= bits_of(far) | _CHILD_BITS


@formula
def _key(child: tuple[Vec, Vec, Value], number: Value, next_key: Value, segment: _Segment) -> Value:
    """A child's key, or _NO_KEY if the ray misses it or has been there."""
    enter, leave = span(child[0], child[1], *segment)
    key = enter & ~_CHILD_BITS | number
    return select((enter <= leave) & (key >= next_key), key, _NO_KEY)  # type: ignore[no-any-return]


@formula
def _keys_of_ray(nodes: Buffer, node: Value, next_key: Value, segment: _Segment) -> _Keys:
    """Test one ray against all of a node's children in one vector."""
    keys = _key(children_of(nodes, node), lane_numbers(WIDE.arity), next_key, segment)
    least = least_integer(keys)
    return least, least_integer(select(keys > least, keys, _NO_KEY))


@formula
def _children_in_beam(nodes: Buffer, node: Value, beam: Beam, far: Value) -> Value:
    return beam_entry(*children_of(nodes, node)[:2], beam, highest(far, True))[1]


@routine
def _keys_of_groups(
    nodes: Buffer, cursor: _Cursor, walking: Value, segments: _Segment, beam: Beam
) -> tuple[_Keys, Value]:
    """Test each large group of rays at one node together. Give their keys, and a bit for each ray that is left."""
    keys, alone, node_of = spread((_NO_KEY, _NO_KEY), cursor.node), walking, spill(cursor.node)
    while count_bits(walking) >= GROUP_RAYS:
        node = node_of[first_bit(walking)]
        group = lane_bits(cursor.node == node) & walking
        walking ^= group
        if count_bits(group) >= GROUP_RAYS:
            least = second = spread(_NO_KEY, cursor.node)
            children = _children_in_beam(nodes, node, beam, segments[2])
            while children != 0:
                child, children = first_bit(children), children & children - 1
                box = child_at(nodes, slot_of(node, child, WIDE.arity), WIDE.arity)
                key = _key(box, child, cursor.next_key, segments)
                least, second = minimum(least, key), minimum(second, maximum(least, key))
            keys, alone = select(cursor.node == node, (least, second), keys), alone ^ group
    return keys, alone


@formula
def _advance(nodes: Buffer, stack: Buffer, cursor: _Cursor, keys: _Keys) -> _Cursor:
    """Take one ray to its nearest child. Drop the top frame if that was its last, and push one if it is a node."""
    (key, next_key), top = keys, i64(cursor.top)
    link = child_at(nodes, slot_of(cursor.node, key & _CHILD_BITS, WIDE.arity), WIDE.arity)[2]
    link, least_key = select(key == _NO_KEY, DONE, link), minimum(stack[top + _KEY_BELOW], next_key)
    stack[top + _NEXT_KEY] = next_key
    top += select(next_key == _NO_KEY, 0, _FRAME)
    stack[top + _NODE], stack[top + _NEXT_KEY], stack[top + _KEY_BELOW] = link, 0, least_key
    top = select(link < 0, top - _FRAME, top)
    return _Cursor(stack[top + _NODE], stack[top + _NEXT_KEY], top, least_key, link)


@formula
def _walks_on(cursor: _Cursor, far: Value) -> Value:
    return (cursor.link >= 0) | ((cursor.link == DONE) & _within(cursor.least_key, far))


@routine
def _next_leaf(
    tree: Tree, stack: Buffer, cursor: _Cursor, slabs: Slabs, beam: Beam, near: Value, far: Value
) -> tuple[Value, _Cursor]:
    cursor = _Cursor(cursor.node, cursor.next_key, cursor.top, cursor.least_key, spread(DONE, cursor.link))
    cursors, segments = spill(cursor), spill((slabs, near, far))
    walking = lane_bits(_walks_on(cursor, far))
    while walking != 0:
        found, alone = _keys_of_groups(tree.nodes, cursor, walking, (slabs, near, far), beam)
        keys = spill(found)
        while alone != 0:
            ray, alone = first_bit(alone), alone & alone - 1
            own = load_lane(cursors, ray)
            store_lane(keys, ray, _keys_of_ray(tree.nodes, own.node, own.next_key, load_lane(segments, ray)))
        while walking != 0:  # a loop of its own, as work that waits for the keys would leave less room for overlap
            ray, walking = first_bit(walking), walking & walking - 1
            store_lane(cursors, ray, _advance(tree.nodes, stack, load_lane(cursors, ray), load_lane(keys, ray)))
        cursor = unspill(cursors, cursor.node)
        walking = lane_bits(_walks_on(cursor, far))
    return cursor.link, cursor


def interleaved_walk() -> Walk:
    return Walk(_new_stack, _begin, beam_of, _next_leaf)
