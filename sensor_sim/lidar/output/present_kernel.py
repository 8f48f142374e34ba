"""Presentation, second half: records become tensors. It runs over the slots, so it writes each tensor in sequence."""

import math
from typing import NamedTuple

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    any_lane,
    bits_of,
    clamp,
    dot,
    f32,
    formula,
    from_bits,
    i32,
    i64,
    kernel,
    lane,
    length,
    maximum,
    minimum,
    normal_pair,
    rint,
    routine,
    select,
    spread,
)
from sensor_sim.compute.lanes import shuffle
from sensor_sim.compute.poses import load_pose, rotate
from sensor_sim.compute.spherical import spherical_deg
from sensor_sim.compute.structs import advanced
from sensor_sim.lidar.output.place_kernel import QUANTITIES, Intensities, Presentation
from sensor_sim.lidar.tracing.structs import (
    CLASS,
    INSTANCE,
    NORMAL,
    PART,
    TOO_NEAR,
    VELOCITY,
    Aim,
    Records,
    Return,
    axes_at,
    wrapped,
)
from sensor_sim.outputs.frames import VALID
from sensor_sim.sensors.knots import pose_at, split

_REFLECTIVITY, _CORRECTED = QUANTITIES["reflectivity"], QUANTITIES["corrected"]
_AHEAD = 1024  # beams


class _Slot(NamedTuple):
    offset_bytes: Value  # from the first product's tensors to this one's
    at: Value
    end: Value  # of the slots that are delivered
    valid: Value
    tile: Value
    beam: Value
    echo: Value
    aim: Aim


@kernel(lanes=True, grain=1 << 14)
def present(job: Presentation, index: Value) -> None:
    product, at = split(index, job.slots)
    end, flags = job.tiles * job.cells * job.echoes, spread(0, index)
    if not job.dense:
        end = job.returns_before(product + 1) - job.returns_before(product)
    if any_lane(at < job.tiles):
        _write_counts(job, product * job.product_bytes, at, end)
    if job.sources.size != 0 and any_lane(at < end):
        slot = _slot(job, product, index, at, end)
        _prefetch(job, slot)
        _write_beam(job, slot)
        _write_return(job, slot)
        flags = select(slot.valid, VALID | look_up(job.beams.flags, slot.beam), 0)
    target = advanced(job.output.Flags, product * job.product_bytes)
    target.store(at, flags, at < i32(target.size))  # the tail too: its memory is reused


@routine
def _write_counts(job: Presentation, offset_bytes: Value, tile: Value, end: Value) -> None:
    offsets, last = advanced(job.output.TilePointOffsets, offset_bytes), job.tiles - 1
    advanced(job.output.Counts, offset_bytes).store(tile, end, tile == 0)
    if offsets.size != 0:
        tile_end = select(tile < last, i32(offsets[minimum(tile + 1, last)]), end)
        count = tile_end - i32(offsets[minimum(tile, last)])
        advanced(job.output.TilePointCounts, offset_bytes).store(tile, count, tile <= last)
        offsets.store(tile + 1, end, tile == last)


@formula
def _slot(job: Presentation, product: Value, index: Value, at: Value, end: Value) -> _Slot:
    source = select(at < end, job.sources[index], -1)
    valid, source = source >= 0, select(source >= 0, source, ~source)
    beam, tile = source & (1 << job.beam_bits) - 1, source >> job.beam_bits & (1 << job.tile_bits) - 1
    echo, offset_bytes = source >> job.beam_bits + job.tile_bits, product * job.product_bytes
    return _Slot(offset_bytes, at, end, valid, tile + product * job.tiles, beam, echo, job.beams.aim(beam))


@formula
def _prefetch(job: Presentation, slot: _Slot) -> None:
    """Slots read the beams in strides that a CPU does not foresee, though they move steadily through the table."""
    beam, index = slot.beam + _AHEAD, job.record_of(slot.tile, slot.beam) + _AHEAD
    for k in range(0, beam.width, 4):  # a cache line holds four quads
        job.beams.aims.prefetch(4 * i64(lane(beam, k)))
        job.records.returns.prefetch(4 * i64(lane(index, k)))


@routine
def look_up(column: Buffer, position: Value) -> Value:
    return i32(column[position]) if column.size != 0 else spread(0, position)


@routine
def _put(target: Buffer, slot: _Slot, value: Value, shown: Value | bool) -> None:
    if target.size != 0:
        advanced(target, slot.offset_bytes).store(slot.at, select(shown, value, 0), slot.at < slot.end)


@routine
def _copy(target: Buffer, slot: _Slot, column: Buffer, position: Value, shown: Value | bool) -> None:
    if target.size != 0:
        _put(target, slot, look_up(column, position), shown)


@routine
def _write_beam(job: Presentation, slot: _Slot) -> None:
    """The channels that the firing table gives."""
    beams, output, beam = job.beams, job.output, slot.beam
    shown = slot.valid | (job.marks_misses & (beam != beams.count - 1))
    _put(output.TimeOffsetNs, slot, slot.aim.time_ns + job.shift.delay_ns, shown & job.timed)
    _put(output.ChannelId, slot, slot.aim.channel_id, shown)
    _put(output.EchoId, slot, slot.echo, shown)
    if job.slot_patterns.size != 0:
        _put(output.FiringPatternIndex, slot, job.slot_patterns[slot.at], True)
    else:
        _copy(output.FiringPatternIndex, slot, beams.pattern, beam, shown)
    _copy(output.TickState, slot, beams.pattern, beam, shown)
    _copy(output.EmitterId, slot, beams.emitter, beam, shown)
    _copy(output.TickId, slot, beams.tick, beam, shown)
    _copy(output.Row, slot, beams.row, beam, True)


@routine
def _write_return(job: Presentation, slot: _Slot) -> None:
    """The channels that the trace gives."""
    records, output, valid = job.records, job.output, slot.valid
    index, echo = job.record_of(slot.tile, slot.beam), select(valid, slot.echo, 0)
    found = records.get(index, echo)
    point = spread(Vec(found.range_m, 0.0, 0.0), index)
    if output.Coordinates.size != 0 or (output.Range.size != 0 and job.beams.origin_m.size != 0):
        point = _coordinates(job, slot, index, found.range_m)
    if output.Range.size != 0:
        range_m = length(point) if job.beams.origin_m.size != 0 else found.range_m
        _put(output.Range, slot, select(valid, range_m, math.inf), True)
    if output.Coordinates.size != 0:
        missing = select(job.marks_misses, math.nan, 0.0)
        point = select(valid, point, Vec(missing, missing, missing))
        if job.point_first:
            _store_rows(output.Coordinates, slot, point)
        else:
            _store_columns(output.Coordinates, slot, point, i32(output.Flags.size))
    if output.Intensity.size != 0:
        _put(output.Intensity, slot, intensity_of(job.intensities, found), valid)
    _put(output.Signal, slot, rint(found.signal * job.intensities.photons_per_signal), valid)
    if output.Ambient.size != 0:
        photons = records.ambient[index] if records.ambient.size != 0 else spread(0.0, index)
        _put(output.Ambient, slot, photons, valid | (job.marks_misses & (slot.aim.time_ns < job.until_ns)))
    if output.RadialVelocityMs.size != 0:
        speed = _radial_velocity(job, slot, index, echo, found) if records.details_kept > NORMAL else spread(0.0, index)
        _put(output.RadialVelocityMs, slot, speed, valid)
    if output.TooNear.size != 0:
        _put(output.TooNear, slot, i32(records.counts[index] >= TOO_NEAR), slot.aim.time_ns < job.until_ns)
    _put(output.MaterialId, slot, found.material_id, valid)
    _copy(output.InstanceId, slot, records.details, records.detail_slot(index, echo, INSTANCE), valid)
    _copy(output.ClassId, slot, records.details, records.detail_slot(index, echo, CLASS), valid)
    if output.ObjectId.size != 0:
        instance = records.details[records.detail_slot(index, echo, INSTANCE)]
        part = records.details[records.detail_slot(index, echo, PART)]
        _store_rows(output.ObjectId, slot, select(valid, (instance, 0, 0, part), (0, 0, 0, 0)))
    for detail in range(NORMAL, records.details_kept, 3):
        target = output.Velocity if detail == VELOCITY else output.HitNormal
        if target.size != 0:
            vector = _placed(job, slot, _load_vector(records, records.detail_slot(index, echo, detail)), 0.0)
            _store_rows(target, slot, select(valid, vector, Vec(0.0, 0.0, 0.0)))


@routine
def _coordinates(job: Presentation, slot: _Slot, index: Value, range_m: Value) -> Vec:
    beams, azimuth_deg, elevation_deg = job.beams, slot.aim.azimuth_deg + job.shift.yaw_deg, slot.aim.elevation_deg
    errors_deg = job.records.errors_deg
    if errors_deg.size != 0:
        azimuth_deg += errors_deg[index]
    if errors_deg.size > job.records.stride:
        elevation_deg += errors_deg[index + job.records.stride]
    moved = (beams.origin_m.size != 0) | job.compensated | (job.transforms.size != 0)
    if job.spherical and not moved:
        return Vec(wrapped(azimuth_deg), elevation_deg, range_m)
    point = axes_at(azimuth_deg, elevation_deg)[0] * range_m
    if beams.origin_m.size != 0:
        point = point + job.shift.apply(beams.origin(slot.beam))
    point = _placed(job, slot, point, 1.0)
    return spherical_deg(point) if job.spherical else point


@routine
def _placed(job: Presentation, slot: _Slot, vector: Vec, is_point: float) -> Vec:
    """From the sensor's frame at the firing time to the presented frame."""
    if job.compensated:
        pose = pose_at(job.knots, slot.tile, job.knots.fraction(slot.aim.time_ns + job.shift.delay_ns))
        vector = rotate(pose, vector) + pose.position * is_point
    if job.transforms.size != 0:
        pose = load_pose(job.transforms, 3 * slot.tile)
        vector = rotate(pose, vector) + pose.position * is_point
    return vector


@routine
def intensity_of(mapping: Intensities, found: Return) -> Value:
    value = found.reflectivity if mapping.quantity == _REFLECTIVITY else found.signal
    if mapping.quantity == _CORRECTED:
        value *= maximum(found.range_m, 1)
    value = clamp(value * mapping.gain, 0, 1)
    if mapping.table.size != 0:
        last = i32(mapping.table.size) - 1
        value = mapping.table[minimum(i32(value * f32(last)), last)] + select(mapping.table_adds, value, 0)
    value *= mapping.scale
    return rint(value / mapping.step) * mapping.step if mapping.step > 0 else value


@formula
def _radial_velocity(job: Presentation, slot: _Slot, index: Value, echo: Value, found: Return) -> Value:
    direction, _ = axes_at(slot.aim.azimuth_deg + job.shift.yaw_deg, slot.aim.elevation_deg)
    velocity = _load_vector(job.records, job.records.detail_slot(index, echo, VELOCITY))
    noise, _ = normal_pair(bits_of(found.signal), slot.beam, echo)  # the signal's own noise makes it a random key
    return dot(velocity, direction) + noise * job.velocity_std_mps


@formula
def _load_vector(records: Records, first: Value) -> Vec:
    return Vec(*(from_bits(records.details[first + axis * records.stride]) for axis in range(3)))


@formula
def _store_columns(target: Buffer, slot: _Slot, vector: Vec, stride: Value) -> None:
    for axis, component in enumerate(vector):
        advanced(target, slot.offset_bytes).store(slot.at + axis * stride, component, slot.at < slot.end)


@formula
def _store_rows(target: Buffer, slot: _Slot, columns: tuple[Value, ...]) -> None:
    """Interleave three or four columns. On a CPU, shuffling the lanes is many times quicker than scattering them."""
    width, count = slot.at.width, len(columns)
    if width > 1:
        low, high = (shuffle(a, list(range(2 * width)), b) for a, b in (columns[:2], (columns[2], columns[-1])))
        places = [column * width + row for row in range(width) for column in range(count)]
        columns = tuple(shuffle(low, places[k * width : (k + 1) * width], high) for k in range(count))
    for k, part in enumerate(columns):
        element = slot.at + ((count - 1) * lane(slot.at, 0) + k * width)
        advanced(target, slot.offset_bytes).store(element, part, element < count * slot.end)
