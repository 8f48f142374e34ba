"""A ray, or a beam of them, against a box."""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Value,
    Vec,
    bits_of,
    copysign,
    fma,
    formula,
    highest,
    lane_bits,
    lowest,
    maximum,
    minimum,
    select,
)


class Slabs(NamedTuple):
    """The ray reaches the plane at p on an axis after p * scale + shift."""

    scale: Vec
    shift: Vec


def _reciprocal(number: Value) -> Value:
    return 1 / copysign(maximum(abs(number), 1e-20), number)


@formula
def slabs_of(origin: Vec, direction: Vec) -> Slabs:
    scale = Vec(*map(_reciprocal, direction))
    return Slabs(scale, -origin * scale)


def span(centre: Vec, half: Vec, slabs: Slabs, near: Value, far: Value) -> tuple[Value, Value]:
    """Where the ray enters and leaves a box, as bits. `near` must not be negative.

    Floats that are not negative order as their bits do, and integer minima are the quicker ones.
    """
    enter, leave = bits_of(near), bits_of(far)
    for axis in range(3):
        middle, stretch = fma(centre[axis], slabs.scale[axis], slabs.shift[axis]), abs(slabs.scale[axis])
        enter = maximum(enter, bits_of(fma(-half[axis], stretch, middle)))
        leave = minimum(leave, bits_of(fma(half[axis], stretch, middle)))
    return enter, leave


class Beam(NamedTuple):
    """Holds the live rays of a packet: along each axis, between its slowest and its fastest ray."""

    axes: tuple[Any, ...]  # for each: (scale, stretch, shift) of the fast side and of the slow side, and the cap
    width: Any  # summed over the axes, at the origin
    opening: Any  # how the width grows with distance


@formula
def beam_of(origin: Vec, direction: Vec, far: Value) -> Beam:
    axes, live = [], far > 0
    low, high = (Vec(*(bound(part, live) for part in origin)) for bound in (lowest, highest))
    step_low, step_high = (Vec(*(bound(part, live) for part in direction)) for bound in (lowest, highest))
    for axis in range(3):
        way = copysign(1.0, step_low[axis] + step_high[axis])
        fast, slow = select(way > 0, (step_high[axis], step_low[axis]), (step_low[axis], step_high[axis]))
        ahead, behind = select(way > 0, (high[axis], low[axis]), (low[axis], high[axis]))
        first, second = copysign(_reciprocal(fast), way), _reciprocal(slow)
        # The fast side says when the beam enters a slab. The slow side says when it leaves, unless it runs the other
        # way: then it also says when the beam enters. The cap is huge, and its sign picks the case without a branch.
        cap = second * way * -1e38
        axes.append(((first, -abs(first), -ahead * first), (second, second * way, -behind * second), cap))
    return Beam(tuple(axes), sum(high - low), sum(step_high - step_low))


def beam_entry(centre: Vec, half: Vec, beam: Beam, reach: Value) -> tuple[Value, Value]:
    """For a box in each lane: a distance before which no ray enters it, and a bit for each that a ray may enter."""
    enter: Any = 0.0
    leave = reach
    for axis, (*sides, cap) in enumerate(beam.axes):
        fast, slow = (fma(centre[axis], scale, fma(half[axis], stretch, shift)) for scale, stretch, shift in sides)
        enter, leave = maximum(maximum(fast, minimum(slow, cap)), enter), minimum(maximum(slow, cap), leave)
    return enter, lane_bits((enter <= leave) & (half.z >= 0))
