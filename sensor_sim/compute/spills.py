"""Packets in local arrays, for CPU loops that visit only some of their lanes: one by one, or a piece at a time."""

from typing import Any

from sensor_sim.compute.buffers import Buffer, local
from sensor_sim.compute.kernels import LANES, formula
from sensor_sim.compute.lanes import first_bit
from sensor_sim.compute.machine import processor
from sensor_sim.compute.values import Value, common, convert, rebuild, u32

PIECE_LANES = 16 if "+avx512f" in processor()[1].split(",") else 8  # a piece fills one vector register


@formula
def spill(values: Any) -> Any:
    """Copy a value, or a nest of tuples of them, to local arrays, for a loop that visits its lanes one by one."""
    if isinstance(values, tuple):
        return rebuild(values, map(spill, values))
    (value,) = common(values)
    array = local(value.dtype, LANES)
    array.store_row(0, convert(value, value.dtype, LANES))
    return array


@formula
def load_lane(spilled: Any, position: Value) -> Any:
    """One lane of what `spill` gave, in the same nest of tuples."""
    if isinstance(spilled, tuple):
        return rebuild(spilled, [load_lane(member, position) for member in spilled])
    return spilled[position]


@formula
def store_lane(spilled: tuple[Buffer, ...], position: Value, values: tuple[Any, ...]) -> None:
    """Write one lane of a flat tuple of spilled values."""
    for array, value in zip(spilled, values, strict=True):
        array[position] = value


@formula
def unspill(spilled: tuple[Buffer, ...], like: Value) -> Any:
    """What a flat tuple of spilled values now holds, with as many lanes as `like`."""
    return rebuild(spilled, [array.row(0, like.width) for array in spilled])


@formula
def next_piece(lanes: Value) -> tuple[Value, Value]:
    """The first piece that has any of some `lane_bits`, and the bits that are left without it."""
    first = first_bit(lanes) & -PIECE_LANES
    return u32(first) // PIECE_LANES, lanes & ~((1 << PIECE_LANES) - 1 << first)


@formula
def load_piece(spilled: Any, piece: Value) -> Any:
    """One piece of what `spill` gave, in the same nest of tuples."""
    if isinstance(spilled, tuple):
        return rebuild(spilled, [load_piece(member, piece) for member in spilled])
    return spilled.row(piece, PIECE_LANES)


@formula
def store_piece(spilled: tuple[Buffer, ...], piece: Value, values: tuple[Value, ...]) -> None:
    """Write one piece of a flat tuple of spilled values."""
    for array, value in zip(spilled, values, strict=True):
        array.store_row(piece, value)
