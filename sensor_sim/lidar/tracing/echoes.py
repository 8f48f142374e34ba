"""The receiver, on the device: arrivals gather into lobes, and the lobes that pass become returns."""

from typing import NamedTuple

import numpy as np

from sensor_sim.compute import (
    Buffer,
    Field,
    Struct,
    Value,
    any_lane,
    formula,
    i32,
    local,
    maximum,
    minimum,
    normal_pair,
    routine,
    select,
    spread,
    sqrt,
)
from sensor_sim.lidar.tracing.structs import DETAILS, Records, Return
from sensor_sim.scene.weather import PARTICLES

MAX_LOBES = 10
_FIRST_DRAW = 3  # the emitter takes the earlier random numbers
_ROUNDING = 1 - 1e-5  # a reference target at exactly its rated range is detected


class Receiver(Struct):
    """The profile's `Detector`, as kernels read it."""

    gain = Field(np.float32)
    flat_m = Field(np.float32)
    defocus_m = Field(np.float32)
    defocus_slope = Field(np.float32)
    per_half_fov_deg = Field(np.float32, 2)
    noisy = Field(bool)
    noise_variance = Field(np.float32)
    range_std_m = Field(np.float32, 2)
    least_signal = Field(np.float32)
    floor_signal = Field(np.float32)
    least_arrival = Field(np.float32)
    lobes = Field(np.int32)
    returns = Field(np.int32)
    merge_m = Field(np.float32)
    gap_m = Field(np.float32)
    strongest_first = Field(bool)

    def unit_signal(self, range_m: Value) -> Value:
        range_m = maximum(range_m, self.flat_m)
        return self.gain / (range_m**2 + (self.defocus_m - self.defocus_slope * range_m) ** 2)

    def sensitivity(self, left_deg: Value, up_deg: Value) -> Value:
        """To light from that far off the receiver's axis."""
        left, up = left_deg * self.per_half_fov_deg[0], up_deg * self.per_half_fov_deg[1]
        return (maximum(1 - left * left, 0) * maximum(1 - up * up, 0)) ** 2


class Lobes(NamedTuple):
    """The peaks of one beam's return signal. Arrivals are few, so these stand for its whole histogram."""

    range_m: Buffer  # the mean, weighted by signal
    signal: Buffer
    rank: Buffer  # the signal of the strongest arrival; later, the order of the returns, or 0 for none
    material_id: Buffer  # of the strongest arrival, as the details are
    details: Buffer


@formula
def empty_lobes(index: Value, room: int = MAX_LOBES) -> Lobes:
    range_m, signal, rank = (local(np.float32, room, index) for _ in range(3))
    return Lobes(range_m, signal, rank, local(np.int32, room, index), local(np.int32, room * DETAILS, index))


@formula
def room(lobes: Lobes) -> Value:
    """How many lobes fit. It is a constant, so a loop over a single lobe compiles to none."""
    return i32(lobes.rank.size)


@routine
def deposit(
    receiver: Receiver, lobes: Lobes, count: Value, range_m: Value, signal: Value, reach_m: Value, arrives: Value
) -> tuple[Value, Value]:
    """Add an arrival to the first lobe within reach, or open one.

    Gives the new count, and the lobe whose details should now be this arrival's, or -1.
    """
    leads, lobe = spread(-1, count), i32(0)
    while lobe < room(lobes) and lobe < receiver.lobes and any_lane(arrives):
        used = lobe < count
        mean_m, total, strongest = select(
            used, (lobes.range_m[lobe], lobes.signal[lobe], lobes.rank[lobe]), (range_m, 0.0, 0.0)
        )
        lands = arrives & select(used, abs(range_m - mean_m) < reach_m, signal >= receiver.least_arrival)
        lobes.range_m.store(lobe, mean_m + (range_m - mean_m) * signal / (total + signal), lands)
        lobes.signal.store(lobe, total + signal, lands)
        lobes.rank.store(lobe, maximum(strongest, signal), lands)
        leads = select(lands & (signal > strongest), lobe, leads)
        count += i32(lands & ~used)
        arrives &= used & ~lands
        lobe += 1
    return count, leads


@routine
def detect(receiver: Receiver, lobes: Lobes, count: Value, key: Value, beam: Value) -> Value:
    """Add noise to the lobes, and rank those that pass the thresholds. Gives the most lobes that any lane has."""
    lobe = i32(0)
    while lobe < room(lobes) and any_lane(lobe < count):
        range_m, signal = lobes.range_m[lobe], lobes.signal[lobe]
        if receiver.noisy:
            first, second = normal_pair(key, beam, _FIRST_DRAW + lobe)
            signal += first * sqrt(receiver.noise_variance * signal)
            lobes.signal[lobe] = signal
            lobes.range_m[lobe] = range_m + second * (receiver.range_std_m[0] + receiver.range_std_m[1] * range_m)
        passes = (lobe < count) & (signal >= receiver.least_signal * _ROUNDING)
        passes &= signal > receiver.floor_signal
        lobes.rank[lobe] = select(passes, select(receiver.strongest_first, minimum(signal, 1), 1), 0)
        lobe += 1
    return lobe


@routine
def record(
    receiver: Receiver,
    lobes: Lobes,
    most: Value,
    records: Records,
    index: Value,
    power: Value,
    bias_m: Value,
    fired: Value,
) -> Value:
    """Write the best lobes as returns, by rank and the nearer first on a tie, and give their number."""
    count = spread(0, index)
    for echo in range(minimum(receiver.returns, most)):
        best, rank, range_m, signal, material_id = spread((0, 0.0, 0.0, 0.0, 0), index)
        for lobe in range(most):
            other = lobe, lobes.rank[lobe], lobes.range_m[lobe], lobes.signal[lobe], lobes.material_id[lobe]
            better = (other[1] > rank) | ((other[1] == rank) & (other[2] < range_m))
            best, rank, range_m, signal, material_id = select(better, other, (best, rank, range_m, signal, material_id))
        found = rank > 0
        if not any_lane(found):
            break
        count += i32(found)
        echoed = Return(
            range_m - bias_m, signal / (power * _white(receiver, range_m, material_id)), signal, material_id
        )
        if any_lane(~fired):  # an earlier slice may have fired those
            echoed = select(fired, echoed, records.get(index, echo))
        records.put(index, echo, echoed)
        for detail in range(records.details_kept):
            word = lobes.details[detail] if most == 1 else lobes.details[best * DETAILS + detail]
            records.details.store(records.detail_slot(index, echo, detail), word, found)
        for lobe in range(most):
            lobes.rank.store(lobe, 0.0, (best == lobe) | (abs(lobes.range_m[lobe] - range_m) < receiver.gap_m))
    return count


@formula
def _white(receiver: Receiver, range_m: Value, material_id: Value) -> Value:
    """The signal that reads as 100%. An echo from the air has had no near-range loss, so none is made up for."""
    in_air = (material_id >= min(PARTICLES.values())) & (material_id <= max(PARTICLES.values()))
    return select(in_air, receiver.gain / (range_m * range_m), receiver.unit_signal(range_m))
