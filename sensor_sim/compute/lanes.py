"""Operations across lanes.

A CPU runs a packet of 32 indices in one vector, so a branch is taken for all of them or none. A GPU thread holds one
lane and branches alone. `any_lane` and `first_lane` steer control flow, and results must not depend on which other
lanes they see. `packet_prefix` sees the same 32 indices on both devices.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir

from sensor_sim.compute.kernels import LANES, formula
from sensor_sim.compute.maths import maximum, minimum
from sensor_sim.compute.values import (
    BOOL,
    I32,
    INT,
    Value,
    builder,
    call,
    common,
    convert,
    i32,
    on_gpu,
    rebuild,
    select,
)


@formula
def spread(number: Any, like: Value) -> Any:
    """`number`, or each member of a tuple, with as many lanes as `like`."""
    if isinstance(number, tuple):
        return rebuild(number, [spread(member, like) for member in number])
    (value,) = common(number)
    return convert(value, value.dtype, like.width)


@formula
def lane(value: Value, position: Any) -> Value:
    return value if value.width == 1 else Value(builder().extract_element(value.ir, i32(position).ir), value.dtype)


def device_lanes() -> int:
    """In a formula: `Backend.lanes` of the device that it is compiled for."""
    return 1 if on_gpu() else LANES


@formula
def lane_bits(mask: Value) -> Value:
    """A mask as one integer, with a bit for each lane."""
    return Value(builder().zext(builder().bitcast(mask.ir, ir.IntType(mask.width)), INT), I32)


@formula
def first_bit(bits: Value) -> Value:
    """The place of the lowest bit that is set. One must be."""
    return Value(call("llvm.cttz.i32", INT, bits.ir, ir.IntType(1)(1)), I32)


@formula
def count_bits(bits: Value) -> Value:
    """The number of bits that are set in a single 32-bit integer."""
    return Value(call("llvm.ctpop.i32", INT, bits.ir), I32)


def lane_numbers(width: int) -> Value:
    """In a formula: 0, 1, 2 and so on, in `width` lanes."""
    return Value(_constant_lanes(*range(width)) if width > 1 else INT(0), I32)


def least_integer(value: Value) -> Value:
    """In a formula: the least of the lanes of a 32-bit integer."""
    return Value(call(f"llvm.vector.reduce.smin.v{value.width}i32", INT, value.ir), I32)


@formula
def any_lane(mask: Any) -> Any:
    value = convert(mask, BOOL)
    return value if value.width == 1 else lane_bits(value) != 0


@formula
def first_lane(value: Value, mask: Value) -> Value:
    """`value` in the first lane where `mask` holds, as a single number. The mask must hold somewhere."""
    return lane(value, 0 if mask.width == 1 else first_bit(lane_bits(mask)))


def fold(number: Any, mask: Any, neutral: float, choose: Callable[[Value, Value], Value]) -> Value:
    """In a formula: the lanes where `mask` holds, combined two by two. A single number is given back as it is."""
    (value,) = common(number)
    if value.width > 1:
        value = select(mask, value, neutral)
    while value.width > 2:
        half = value.width // 2
        value = choose(shuffle(value, list(range(half))), shuffle(value, list(range(half, value.width))))
    return value if value.width == 1 else choose(lane(value, 0), lane(value, 1))


@formula
def lowest(number: Any, mask: Any) -> Value:
    """The least of the float lanes where `mask` holds."""
    return fold(number, mask, 1e30, minimum)


@formula
def highest(number: Any, mask: Any) -> Value:
    return fold(number, mask, -1e30, maximum)


def shuffle(value: Value, positions: list[int], other: Value | None = None) -> Value:
    """The lanes at `positions` of `value` followed by `other`."""
    second = value if other is None else other
    return Value(builder().shuffle_vector(value.ir, second.ir, _constant_lanes(*positions)), value.dtype)


@cache
def _constant_lanes(*numbers: int) -> Any:
    """A kernel has thousands of a few patterns, and llvmlite is slow to make each and to write it out."""
    return ir.VectorType(INT, len(numbers))(numbers)


def _earlier(value: Value, distance: int) -> Value:
    """Each index gets the value of the index `distance` before it in its packet, or 0."""
    if not on_gpu():
        return shuffle(spread(0, value), [LANES + k - distance for k in range(LANES)], value)
    place = Value(call("llvm.nvvm.read.ptx.sreg.laneid", INT), I32)  # a packet is a warp
    instruction = f"shfl.sync.up.b32 $0, $1, {distance}, 0, -1;"
    moved = builder().asm(ir.FunctionType(INT, [INT]), instruction, "=r,r", [value.ir], True)
    return select(place >= distance, Value(moved, I32), 0)


def pooled_ones(position: Value) -> Value:
    """In a formula for a GPU: what each thread that is here must add at its position, for every one to count once.

    Atomics at one address take turns. So one thread of a warp adds for all that share its position, and those add 0.
    """
    instructions = """{
        .reg .b32 here, leader, own, theirs, count; .reg .pred shares, leads;
        activemask.b32 here; bfind.u32 leader, here; mov.u32 own, %laneid; setp.eq.u32 leads, own, leader;
        shfl.sync.idx.b32 theirs, $1, leader, 31, here; setp.eq.s32 shares, theirs, $1;
        vote.sync.ballot.b32 count, shares, here; popc.b32 count, count;
        selp.b32 count, count, 0, leads; selp.b32 $0, count, 1, shares;
    }"""
    return Value(
        builder().asm(ir.FunctionType(INT, [INT]), " ".join(instructions.split()), "=r,r", [position.ir], True), I32
    )


@formula
def packet_prefix(count: Any) -> Value:
    """The sum of `count` over the earlier indices of the packet. All its indices must reach the call."""
    total: Value = i32(count)
    for distance in (1, 2, 4, 8, 16):
        total = total + _earlier(total, distance)
    return total - i32(count)
