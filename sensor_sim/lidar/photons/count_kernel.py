"""The kernel that counts photons: a beam's arrivals gather into lobes, and those that stand out become returns."""

from sensor_sim.compute import (
    Value,
    any_lane,
    exp,
    f32,
    formula,
    from_bits,
    i32,
    kernel,
    lerp,
    maximum,
    minimum,
    normal_pair,
    rint,
    routine,
    select,
    spread,
    sqrt,
    uniform_pair,
)
from sensor_sim.lidar.photons.bloom import leak_of
from sensor_sim.lidar.photons.job import (
    MATERIAL,
    ON_PLANE,
    RANGE,
    SHIFT,
    SIGNAL,
    SKY_M,
    STRETCH,
    WORDS,
    Arrivals,
    Counter,
    PhotonTracing,
)
from sensor_sim.lidar.tracing.echoes import Lobes, deposit, empty_lobes, record
from sensor_sim.lidar.tracing.full_kernel import add_air
from sensor_sim.lidar.tracing.paths import Found
from sensor_sim.lidar.tracing.structs import DETAILS, PADDING
from sensor_sim.sensors.knots import split

DARK_PHOTONS = 2.0  # the detector's own noise within one pulse, as a count
_INDOORS = 0.01  # of the daylight outdoors
_SKY_ALBEDO = 0.15
_UNEVENNESS = 0.5  # the sigma of the logarithm of a footprint's depth, as ground is never flat
_LEAST_SHARE = 0.1  # of a beam, on one side of an edge that passes between its two rays
_ONE_PLANE_M = 0.01
_BEAM_DRAW, _LOBE_DRAW = 33, 35


@kernel(lanes=True, grain=1 << 13, registers=64)
def count_photons(job: PhotonTracing, index: Value) -> None:
    beams, counter, records = job.beams, job.counter, job.records
    tile, beam = split(index, beams.count)
    slot, key = beam + job.first_slot(tile), job.keys[tile] + job.salt
    fired = job.arrivals.sides[slot] != 0
    if not any_lane(fired):
        return
    power = beams.power_scale[beam] if beams.power_scale.size != 0 else spread(1.0, index)
    bias_m = beams.range_correction_m[beam] if beams.range_correction_m.size != 0 else spread(0.0, index)
    (share, luck), (flicker, unevenness) = uniform_pair(key, beam, _BEAM_DRAW), normal_pair(key, beam, _BEAM_DRAW + 1)
    lobes, noise = empty_lobes(index), normal_pair(key, beam, _LOBE_DRAW)  # a CPU overlaps draws that stand together
    count = _gather(job, tile, lobes, slot, lerp(_LEAST_SHARE, 1 - _LEAST_SHARE, share))
    _describe(job, lobes, count, slot)
    if job.air.echoes:
        no = spread(False, index)
        found = Found(count, no, job.arrivals.clear_m[slot], job.arrivals.number(slot, SIGNAL), no)
        count = add_air(job, tile, beam, key, power, lobes, found)
    count = select(luck < counter.dropout_rate, 0, count)

    ambient = _ambient(job, tile, slot)
    records.ambient.store(index, maximum(rint(ambient + flicker * sqrt(ambient)), 0), fired)
    background, depth_scale = DARK_PHOTONS + ambient * counter.gate, exp(unevenness * _UNEVENNESS)
    lobe = i32(0)
    while any_lane(lobe < count):
        if lobe > 0:
            noise = normal_pair(key, beam, _LOBE_DRAW + lobe)
        depth_m = lobes.rank[lobe] * depth_scale
        passes, signal, error_m = _measure(counter, lobes.signal[lobe], depth_m, background, noise)
        range_m = _stepped(lobes.range_m[lobe] + error_m, bias_m - counter.range_origin_m, counter.range_step_m)
        lobes.signal[lobe], lobes.range_m[lobe] = signal, range_m
        lobes.rank[lobe] = select(passes & (lobe < count), select(job.receiver.strongest_first, signal, 1), 0)
        lobe += 1
    count = record(job.receiver, lobes, lobe, records, index, power, bias_m, fired)
    records.counts.store(index, records.counts[index] + count, fired)


@routine
def _gather(job: PhotonTracing, tile: Value, lobes: Lobes, slot: Value, share: Value) -> Value:
    """Deposit all that reaches a beam's detector, and give the count of lobes.

    At an edge, the first ray stands for `share` of the beam, and the second for the rest. In place of its material,
    a lobe holds where its strongest arrival is.
    """
    arrivals, count = job.arrivals, spread(0, slot)
    second, halo = arrivals.seconds[slot], arrivals.halos[slot]
    at_edge, on_plane, stretch_m = second > 0, second == ON_PLANE, arrivals.number(slot, STRETCH)
    if any_lane(at_edge):
        apart_m = _axis_range(arrivals, slot) - _axis_range(arrivals, select(at_edge, second, slot))
        on_plane |= at_edge & (abs(apart_m) < _ONE_PLANE_M)
        at_edge &= ~on_plane
    share = select(at_edge, share, 1)
    for echo in range(arrivals.kept):
        place = slot + echo * arrivals.stride
        own = arrivals.get(place)
        range_m, signal = own.range_m + select(on_plane, own.shift_m, 0), own.signal * share
        if echo == 0:  # for most beams that is all, and it needs no search
            lobes.range_m[0], lobes.signal[0], lobes.rank[0], lobes.material_id[0] = range_m, signal, signal, place
            count = i32(signal > 0)
        else:
            count = _add(job, lobes, count, place, range_m, signal, own.stretch_m)
    if any_lane(at_edge):
        for echo in range(arrivals.kept):
            other_place = select(at_edge, second, slot) + echo * arrivals.stride
            other = arrivals.get(other_place)
            signal = other.signal * (1 - share)
            count = _add(job, lobes, count, other_place, other.range_m, signal, minimum(other.stretch_m, stretch_m))
    if any_lane(halo != 0):
        bright, signal = leak_of(job, tile, halo)
        count = _add(job, lobes, count, bright, arrivals.number(bright, RANGE), signal, stretch_m * 0)
    return count


@formula
def _axis_range(arrivals: Arrivals, place: Value) -> Value:
    return arrivals.number(place, RANGE) + arrivals.number(place, SHIFT)


@routine
def _add(
    job: PhotonTracing, lobes: Lobes, count: Value, place: Value, range_m: Value, signal: Value, stretch_m: Value
) -> Value:
    count, leads = deposit(job.receiver, lobes, count, range_m, signal, job.receiver.merge_m + stretch_m, signal > 0)
    lobe = i32(0)
    while any_lane(leads >= lobe):
        lobes.material_id.store(lobe, place, leads == lobe)
        lobe += 1
    return count


@routine
def _describe(job: PhotonTracing, lobes: Lobes, count: Value, slot: Value) -> None:
    """Give each lobe the material and details of its strongest arrival and, in place of a rank, its stretch."""
    lobe = i32(0)
    while any_lane(lobe < count):
        source = select(lobe < count, lobes.material_id[lobe], slot)
        lobes.rank[lobe] = from_bits(_word(job.arrivals, slot, source, STRETCH))
        lobes.material_id[lobe] = _word(job.arrivals, slot, source, MATERIAL)
        for detail in range(job.records.details_kept):
            lobes.details[lobe * DETAILS + detail] = _word(job.arrivals, slot, source, WORDS + detail)
        lobe += 1


@routine
def _word(arrivals: Arrivals, slot: Value, source: Value, word: int) -> Value:
    if any_lane(source != slot):
        return arrivals.words[source + word * arrivals.slots]
    return arrivals.words[slot + word * arrivals.slots]  # a CPU loads neighbours far quicker than it gathers


@routine
def _ambient(job: PhotonTracing, tile: Value, slot: Value) -> Value:
    """The mean count of daylight along a beam. The tile's padding beams have looked for a roof."""
    arrivals, openings = job.arrivals, i32(0)
    for probe in range(PADDING):
        openings += i32(arrivals.clear_m[job.first_slot(tile) + job.beams.count - 1 - probe] >= SKY_M)
    seen = select(arrivals.number(slot, SIGNAL) > 0, arrivals.daylight[slot], _SKY_ALBEDO * job.daylight.overall)
    openness = maximum(f32(openings) / PADDING, _INDOORS) if job.daylight.shaded_by_roofs else f32(1)
    return job.counter.ambient * openness * seen


@formula
def _measure(
    counter: Counter, signal: Value, depth_m: Value, background: Value, noise: tuple[Value, Value]
) -> tuple[Value, Value, Value]:
    """Whether a lobe is detected, its signal as it is counted, and the error of its range."""
    # A deep footprint spreads the pulse, so less of it stands above the background at once.
    photons_per_signal = counter.per_signal / sqrt(1 + (depth_m * counter.per_pulse_m) ** 2)
    photons = maximum(signal * photons_per_signal, 1e-3)
    variance = photons + background
    counted = photons + noise[0] * sqrt(variance)
    std_m = sqrt(counter.floor_std_m**2 + counter.jitter_m**2 * (variance / photons) / maximum(counted, 1))
    return counted > counter.sigmas * sqrt(background), counted / photons_per_signal, noise[1] * std_m


@formula
def _stepped(number: Value, zero: Value, step: Value) -> Value:
    return select(step > 0, rint((number - zero) / step) * step + zero, number)
