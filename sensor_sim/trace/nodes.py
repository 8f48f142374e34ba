"""The node format that the builder and the refit write and that queries read.

A node has 6 fields, each with one word for each child: centre x, y and z, link, half sizes x and y in 16 bits each,
and half size z. A link of 0 or more is a node; a negative one is the leaf ~(first primitive << 3 | count). A missing
child has a negative size.
"""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Backend,
    Buffer,
    Value,
    Vec,
    bits_of,
    formula,
    from_bits,
    i32,
    i64,
    maximum,
    minimum,
    select,
)

FIELDS, LINK = 6, 3
MAX_LEVELS = 56
MAX_PRIMITIVES = 1 << 28
EMPTY_LEAF = -1
ROUNDING = 2.0**-20  # bounds the error of a ray test, relative to the size of the coordinates in it
Box = tuple[Vec, Vec]  # its lowest and its highest corner


class Fanout(NamedTuple):
    arity: int
    leaf_size: int


WIDE = Fanout(16, 7)  # a CPU tests all of a node's children in one vector
NARROW = Fanout(2, 3)  # a GPU thread tests them one by one


def fanout_for(backend: Backend) -> Fanout:
    return WIDE if backend.lanes > 1 else NARROW


@formula
def leaf_link(first: Any, count: Any) -> Value:
    return ~(i32(first) << 3 | count)


@formula
def leaf_range(link: Value) -> tuple[Value, Value]:
    return ~link >> 3, (~link >> 3) + (~link & 7)


@formula
def no_box() -> Box:
    return Vec(1e30, 1e30, 1e30), Vec(-1e30, -1e30, -1e30)


@formula
def union(a: Box, b: Box) -> Box:
    return Vec(*map(minimum, a[0], b[0])), Vec(*map(maximum, a[1], b[1]))


@formula
def slot_of(node: Any, child: Any, arity: Any) -> Value:
    """The index in the nodes' array of a child's first field."""
    return i32(node) * (FIELDS * arity) + child


@formula
def store_child(nodes: Buffer, slot: Value, arity: Any, link: Any, box: Box, margin: Any) -> None:
    low, high = box
    half = (high - low) * 0.5 + Vec(*map(maximum, abs(low), abs(high))) * ROUNDING + margin
    half = select(low.x <= high.x, half, Vec(0.0, 0.0, -1e30))
    pair = (bits_of(half.x) + 0xFFFF) & ~0xFFFF | (bits_of(half.y) + 0xFFFF) >> 16  # both round up
    for field, value in enumerate((*((low + high) * 0.5), from_bits(link), from_bits(pair), half.z)):
        nodes[slot + field * arity] = value


def decode(fields: Any) -> tuple[Vec, Vec, Value]:
    """A child's centre, half size and link. Half size y is left in the last bits of x, where it only adds a little."""
    x, y, z, link, pair, half_z = fields
    return Vec(x, y, z), Vec(pair, from_bits(bits_of(pair) << 16), half_z), bits_of(link)


def children_of(nodes: Buffer, node: Value) -> tuple[Vec, Vec, Value]:
    """In a formula: all the children of a wide node, one in each lane."""
    return decode([nodes.row(i64(node) * FIELDS + field, WIDE.arity) for field in range(FIELDS)])


@formula
def child_at(nodes: Buffer, slot: Value, arity: Any) -> tuple[Vec, Vec, Value]:
    return decode([nodes[i64(slot) + field * arity] for field in range(FIELDS)])
