"""The kernel of ovrtx's lidars: it aims each beam, follows its rays, and records its returns."""

import math

from sensor_sim.compute import (
    Value,
    Vec,
    any_lane,
    cross,
    f32,
    formula,
    i32,
    kernel,
    normalized,
    routine,
    select,
    spread,
)
from sensor_sim.lidar.tracing.aiming import Pair, fire, pointing_error, record_error
from sensor_sim.lidar.tracing.echoes import MAX_LOBES, Lobes, detect, empty_lobes, record
from sensor_sim.lidar.tracing.job import Tracing
from sensor_sim.lidar.tracing.paths import Found, follow, nothing_found
from sensor_sim.lidar.tracing.structs import TOO_NEAR, UNFIRED_NS
from sensor_sim.sensors.knots import split
from sensor_sim.trace import Ray

_DEG_PER_RAD = 180 / math.pi


@kernel(lanes=True, grain=2048, registers=72)
def trace(job: Tracing, index: Value) -> None:
    """Most beams end at their first surface. The others are traced again, to their end."""
    if job.emitter.ray_count > 1 or not trace_beam(job.to_first_surface(), index):
        trace_beam(job, index)


@routine
def trace_beam(job: Tracing, index: Value) -> bool:
    """Record a beam's returns, or give False if the job stops short of them."""
    beams, emitter = job.beams, job.emitter
    tile, beam = split(index, beams.count)
    aim = beams.aim(beam)
    time_ns = aim.time_ns
    fired = (time_ns >= job.slice_ns[0]) & (time_ns < job.slice_ns[1])
    lobes, power = _empty_lobes(job, index), spread(1.0, index)
    found = nothing_found(job.paths.far_m, index)
    count = found.lobes
    key, fraction = job.keys[tile] + job.salt, job.knots.fraction(time_ns + job.shift.delay_ns)
    if beams.power_scale.size != 0:
        power = beams.power_scale[beam]
    if any_lane(fired):
        error_deg = pointing_error(job, key, beam)
        record_error(job.records, index, error_deg)
        axis, left, in_window = fire(job, tile, beam, aim, key, fraction, error_deg)
        for number in range(_ray_count(job)):
            ray, weight = _ray_of(job, axis, left, error_deg, emitter.rays.quad(number))
            weight = select(fired & in_window, weight * power, 0)
            found = follow(job, tile, beam, ray, weight, job.paths.far_m, lobes, found)
        if any_lane(found.is_cut_short):
            return False
        count = add_air(job, tile, beam, key, select(fired & in_window, power, 0), lobes, found)
    most = detect(job.receiver, lobes, count, key, beam)
    bias_m = beams.range_correction_m[beam] if beams.range_correction_m.size != 0 else spread(0.0, index)
    fired |= time_ns == UNFIRED_NS
    count = record(job.receiver, lobes, most, job.records, index, power, bias_m, fired)
    job.records.counts.store(index, count + select(found.too_near, TOO_NEAR, 0), fired)
    return True


@formula
def _empty_lobes(job: Tracing, index: Value) -> Lobes:
    return empty_lobes(index, 1 if job.stops_at_first_surface else MAX_LOBES)


@formula
def _ray_count(job: Tracing) -> Value:
    return i32(1 if job.stops_at_first_surface else job.emitter.ray_count)


@routine
def add_air(job: Tracing, tile: Value, beam: Value, key: Value, power: Value, lobes: Lobes, found: Found) -> Value:
    """The count of lobes, with any from the air. Here it is clear."""
    return found.lobes


@routine
def _ray_of(job: Tracing, axis: Ray, left: Vec, error_deg: Pair, offsets: tuple[Value, ...]) -> tuple[Ray, Value]:
    """One ray of a beam, and its part of what the receiver sees."""
    left_rad, up_rad, left_m, up_m = offsets
    origin, direction = axis.origin, axis.direction
    if _ray_count(job) > 1:
        up = cross(direction, left)
        origin, direction = origin + left * left_m + up * up_m, normalized(direction + left * left_rad + up * up_rad)
    seen = job.receiver.sensitivity(error_deg[0] + left_rad * _DEG_PER_RAD, error_deg[1] + up_rad * _DEG_PER_RAD)
    return Ray(axis.anchor, origin, direction, axis.time), seen / f32(_ray_count(job))
