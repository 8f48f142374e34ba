"""Turns records into envelopes, and those into signal ways and ranges."""

import math

from sensor_sim.acoustic.arguments import BINS, LEAD, SAMPLES, Job
from sensor_sim.acoustic.records import SPREAD, glint_in, power_in, wave_in
from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    any_lane,
    clamp,
    exp,
    f32,
    formula,
    i32,
    i64,
    kernel,
    log,
    maximum,
    minimum,
    random_bits,
    routine,
    select,
    spread,
    sqrt,
    u64,
    uniform_pair,
)
from sensor_sim.compute.poses import load_pose, transform_point
from sensor_sim.compute.structs import advanced
from sensor_sim.outputs.frames import VALID
from sensor_sim.sensors.knots import split

_TAILS = 4  # of a pulse, in standard deviations


@formula
def _noise(job: Job, sensor: Value, way: Value, number: Value) -> Value:
    low, high = random_bits(job.seeds[sensor], job.scan, job.scan >> 32)
    least, more = job.settings.noise
    return least + more * uniform_pair(u64(high) << 32 | u64(low), number, way)[0]


@formula
def _bell(offset: Value, variance: Value) -> Value:
    return exp(-0.5 * offset**2 / variance)


@kernel(lanes=True, grain=8192)
def shape(job: Job, index: Value) -> None:
    """Give each echo the pulse's shape. A glint stands in for the tubes' own estimate of it, if that is weaker."""
    (record, number), records, variance = split(index, i32(BINS)), job.records, job.settings.pulse_bins**2
    real, imaginary, power, glint = spread((0.0, 0.0, 0.0, 0.0), index)
    reach = i32(_TAILS * job.settings.pulse_bins) + 1
    for tap in range(-reach, reach + 1):
        offset = i32(tap)
        slot, inside = index + (BINS + offset), (number + offset >= 0) & (number + offset < BINS)
        waves, powers, glints = records.waves[slot], records.powers[slot], records.glints[slot]
        if any_lane((waves | powers) != 0):
            share = select(inside, _bell(f32(offset), variance - SPREAD) * sqrt(variance / (variance - SPREAD)), 0)
            wave = wave_in(waves)
            real, imaginary = real + wave[0] * share, imaginary + wave[1] * share
            power = power + power_in(powers) * select(inside, _bell(f32(offset), variance / 2), 0)
        if any_lane(glints != 0):
            amplitude, place = glint_in(glints)
            glint = maximum(glint, select(inside, amplitude * _bell(f32(number) - place, variance), 0))

    level = sqrt(maximum(real**2 + imaginary**2, glint**2) + power) * job.settings.gains[number]
    sensor, way = record // job.firing.records, job.firing.record_ways[record % job.firing.records]
    noisy = level + _noise(job, sensor, way, number)
    records.levels[index], records.noisy[index] = level, noisy
    heard = noisy > job.settings.thresholds[number]
    if any_lane(heard):
        records.onsets.atomic_max(record, BINS - number, heard)


@formula
def _own(job: Job, tensor: Buffer, sensor: Value, entries: Value) -> Buffer:
    """One sensor's part of an output."""
    part_bytes = job.output.part_bytes
    return advanced(tensor, i64(sensor) * select(part_bytes > 0, part_bytes, entries * tensor.layout.dtype.itemsize))


@kernel(lanes=True, grain=32768)
def present(job: Job, index: Value) -> None:
    firing = job.firing
    sensor, entry = split(index, firing.ways * SAMPLES)
    way, sample = split(entry, i32(SAMPLES))
    power = spread(0.0, index)
    for member in range(firing.way_starts[way], firing.way_starts[way + 1]):
        record = sensor * firing.records + firing.way_records[member]
        power = power + job.records.levels[sample + (record * BINS + LEAD)] ** 2
    amplitudes = _own(job, job.output.Amplitudes, sensor, firing.ways * SAMPLES)
    amplitudes[entry] = sqrt(power) + _noise(job, sensor, way, sample + LEAD)


@routine
def _range_m(job: Job, record: Value) -> Value:
    """The range of the first peak over the threshold, as REP 117 has it."""
    noisy, onset = job.records.noisy, i32(job.records.onsets[record])
    if onset < 2:
        return f32(math.inf)
    peak, last = record * BINS + maximum(BINS - onset, 1), record * BINS + (BINS - 2)
    ahead = peak + 1
    while ahead <= minimum(peak + i32(job.settings.pulse_bins), last):  # far enough to pass a dip in the noise
        peak, ahead = select(noisy[ahead] > noisy[peak], ahead, peak), ahead + 1
    before, top, after = log(noisy[peak - 1]), log(noisy[peak]), log(noisy[peak + 1])
    between = clamp((after - before) / maximum(4 * top - 2 * (before + after), 1e-9), -0.5, 0.5)
    range_m = (f32(peak - record * BINS - LEAD) + 1.5 + between) * job.settings.sample_m
    near_m, far_m = job.settings.limits_m
    return select(range_m < near_m, -math.inf, select(range_m > far_m, math.inf, range_m))


@formula
def _label(job: Job, sensor: Value, way: Value, record: Value) -> None:
    output = job.output
    tensors = output.TransmitterIds, output.ReceiverIds, output.ChannelIds, output.TimeOffsetNs, output.Flags
    for tensor, value in zip(tensors, (*job.firing.labels.quad(record), VALID), strict=True):
        _own(job, tensor, sensor, job.firing.ways * SAMPLES)[way] = value


@formula
def _place(job: Job, sensor: Value, mount: Value, range_m: Value) -> None:
    point = transform_point(load_pose(job.settings.mounts, 3 * mount), Vec(range_m, 0.0, 0.0))
    for axis, value in enumerate(point):
        slot = 3 * (sensor * i32(job.firing.readings.size) + mount) + axis
        job.output.Coordinates[slot] = select(abs(range_m) < math.inf, value, math.nan)


@kernel(grain=4096)
def report(job: Job, index: Value) -> None:
    """Label a way by the first of its pings that was heard, and give the mount of the same number its range."""
    firing = job.firing
    sensor, number, mounts = index // firing.ways, index % firing.ways, i32(firing.readings.size)
    if job.output.Flags.size != 0:
        for member in range(firing.way_starts[number], firing.way_starts[number + 1]):
            if job.records.onsets[sensor * firing.records + firing.way_records[member]] != 0:
                _label(job, sensor, number, firing.way_records[member])
                break
    if number < mounts:
        record = firing.readings[number]
        range_m = _range_m(job, sensor * firing.records + record) if record >= 0 else f32(math.nan)
        _own(job, job.output.Range, sensor, mounts)[number] = range_m
        if job.output.Coordinates.size != 0:
            _place(job, sensor, number, range_m)
