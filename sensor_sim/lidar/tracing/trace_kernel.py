"""The lidar's one tracing kernel: it aims each beam, follows its rays, and records its returns."""

from typing import Any, NamedTuple

import numpy as np

from sensor_sim.compute import (
    Field,
    Input,
    Nested,
    Struct,
    Value,
    Vec,
    any_lane,
    bits_of,
    clamp,
    cross,
    dot,
    f32,
    formula,
    i32,
    kernel,
    maximum,
    minimum,
    normal_pair,
    normalized,
    reflected,
    routine,
    select,
    spread,
    sqrt,
    xyz,
)
from sensor_sim.compute.poses import inverse_rotate, rotate
from sensor_sim.lidar.tracing.echoes import Lobes, Receiver, deposit, detect, empty_lobes, record
from sensor_sim.lidar.tracing.scatter import Response, respond
from sensor_sim.lidar.tracing.structs import (
    CLASS,
    DETAILS,
    INSTANCE,
    NORMAL,
    PART,
    TOO_NEAR,
    UNFIRED_NS,
    VELOCITY,
    Aim,
    Beams,
    PoseSamples,
    Records,
    Shift,
    axes_at,
    pose_at,
    segment_at,
    split,
    wrapped,
)
from sensor_sim.trace import Hit, Ray, Surface, View, nearest_for, surface_at
from sensor_sim.trace.view import PRIMITIVE_QUADS

_DEG_PER_RAD = 180 / np.pi
_TOUCHING_M = 1e-3  # a surface this near is the one that the sensor stands on
_OPAQUE = 0.1  # a surface that lets less light through blocks a beam
_BELOW_ONE = 1 - 2.0**-24


class Emitter(Struct):
    """The profile's `Beam`, as kernels read it."""

    noisy = Field(bool)
    error_mean_deg = Field(np.float32, 2)
    error_std_deg = Field(np.float32, 2)
    origin_noisy = Field(bool)
    origin_mean_m = Field(np.float32, 3)
    origin_std_m = Field(np.float32, 3)
    window_deg = Field(np.float32, 2)  # centre and half-width
    ray_count = Field(np.int32)
    rays = Input(np.float32)  # [ray_count, 4]: to the left and up in radians, and the same for the origin in metres
    divergence_rad = Field(np.float32)  # the full angle between the rays; 0 for one


class Paths(Struct):
    """The profile's `Optics`, as kernels read them."""

    start_m = Field(np.float32)
    far_m = Field(np.float32)
    window_m = Field(np.float32, 2)
    blind_m = Field(np.float32)
    surfaces = Field(np.int32)
    crossings = Field(np.int32)
    both_faces = Field(bool)
    reflection_weight = Field(np.float32)
    transmission_weight = Field(np.float32)
    shaded = Field(bool)  # by authored normals


class Tracing(Struct):
    scene = Nested(View)
    materials = Input(np.float32)
    beams = Nested(Beams)
    shift = Nested(Shift)
    knots = Nested(PoseSamples)
    knots_per_s = Field(np.float32)
    edit_velocities = Input(np.float32)  # [tiles, 2, 4], or empty: linear and angular, beyond what the knots give
    emitter = Nested(Emitter)
    paths = Nested(Paths)
    receiver = Nested(Receiver)
    records = Nested(Records)
    keys = Input(np.uint64)  # of each tile
    salt = Field(np.uint64)  # of the scan
    slice_ns = Field(np.int32, 2)  # only beams with a table time in [from, until) fire


class _Path(NamedTuple):
    ray: Ray
    near_m: Value
    length_m: Value  # up to the ray's origin
    weight: Value  # of the light that returns, out and back; 0 when the path has ended
    surfaces: Value
    crossings: Value
    pane: Value  # the instance and side that would be the exit of the pane just entered, or -1


@kernel(lanes=True, grain=2048, registers=72)
def trace(job: Tracing, index: Value) -> None:
    beams, emitter = job.beams, job.emitter
    tile, beam = split(index, beams.count)
    aim = beams.aim(beam)
    time_ns = aim.time_ns
    fired = (time_ns >= job.slice_ns[0]) & (time_ns < job.slice_ns[1])
    lobes, (count, power, too_near) = empty_lobes(index), spread((0, 1.0, False), index)
    key, fraction = job.keys[tile] + job.salt, job.knots.fraction(time_ns + job.shift.delay_ns)
    if beams.power_scale.size != 0:
        power = beams.power_scale[beam]
    if any_lane(fired):
        error_deg = _pointing_error(job, key, beam, index)
        axis, left, in_window = _fire(job, tile, beam, aim, key, fraction, error_deg)
        for number in range(emitter.ray_count):
            ray, weight = _ray_of(job, axis, left, error_deg, emitter.rays.quad(number))
            weight = select(fired & in_window, weight * power, 0)
            path = _Path(ray, *spread((minimum(job.paths.start_m, _TOUCHING_M), 0.0, weight, 0, 0, -1), index))
            count, too_near = _follow(job, tile, beam, path, lobes, count, too_near)
    most = detect(job.receiver, lobes, count, key, beam)
    bias_m = beams.range_correction_m[beam] if beams.range_correction_m.size != 0 else spread(0.0, index)
    fired |= time_ns == UNFIRED_NS
    count = record(job.receiver, lobes, most, job.records, index, power, bias_m, fired)
    job.records.counts.store(index, count + select(too_near, TOO_NEAR, 0), fired)


@routine
def _pointing_error(job: Tracing, key: Value, beam: Value, index: Value) -> tuple[Value, Value]:
    emitter, records = job.emitter, job.records
    left_deg, up_deg = spread(emitter.error_mean_deg, beam)
    if emitter.noisy:
        first, second = normal_pair(key, beam, 0)
        left_deg, up_deg = left_deg + first * emitter.error_std_deg[0], up_deg + second * emitter.error_std_deg[1]
    if records.errors_deg.size != 0:
        records.errors_deg[index] = left_deg
    if records.errors_deg.size > records.stride:
        records.errors_deg[index + records.stride] = up_deg
    return left_deg, up_deg


@routine
def _fire(
    job: Tracing, tile: Value, beam: Value, aim: Aim, key: Value, fraction: Value, error_deg: Any
) -> tuple[Ray, Vec, Value]:
    """A beam's axis and the unit vector to its left, in the world, and whether it lies in the azimuth window."""
    beams, emitter = job.beams, job.emitter
    azimuth_deg = aim.azimuth_deg + (error_deg[0] + job.shift.yaw_deg)
    direction, left = axes_at(azimuth_deg, aim.elevation_deg + error_deg[1])
    origin = spread(Vec(0.0, 0.0, 0.0), beam)
    if beams.origin_m.size != 0:
        origin = job.shift.apply(beams.origin(beam))
    if emitter.origin_noisy:
        (x, y), (z, _) = normal_pair(key, beam, 1), normal_pair(key, beam, 2)
        origin = origin + Vec(x, y, z) * emitter.origin_std_m + emitter.origin_mean_m
    pose = pose_at(job.knots, tile, fraction)
    origin, direction = pose.position + rotate(pose, origin), rotate(pose, direction)
    in_window = abs(wrapped(azimuth_deg - emitter.window_deg[0])) <= emitter.window_deg[1]
    return Ray(job.knots.anchor(tile), origin, direction, clamp(fraction, 0, _BELOW_ONE)), rotate(pose, left), in_window


@routine
def _ray_of(job: Tracing, axis: Ray, left: Vec, error_deg: Any, offsets: Any) -> tuple[Ray, Value]:
    """One ray of a beam, and its part of what the receiver sees."""
    left_rad, up_rad, left_m, up_m = offsets
    origin, direction = axis.origin, axis.direction
    if job.emitter.ray_count > 1:
        up = cross(direction, left)
        origin, direction = origin + left * left_m + up * up_m, normalized(direction + left * left_rad + up * up_rad)
    seen = job.receiver.sensitivity(error_deg[0] + left_rad * _DEG_PER_RAD, error_deg[1] + up_rad * _DEG_PER_RAD)
    return Ray(axis.anchor, origin, direction, axis.time), seen / f32(job.emitter.ray_count)


@routine
def _follow(
    job: Tracing, tile: Value, beam: Value, path: _Path, lobes: Lobes, count: Value, too_near: Value
) -> tuple[Value, Value]:
    """Deposit what each surface on a ray's path sends back. Give the new count of lobes, and the new `too_near`."""
    paths, beams = job.paths, job.beams
    while any_lane(path.weight > 0):
        ray = path.ray
        hit = nearest_for(job.scene, tile, ray, path.near_m, select(path.weight > 0, paths.far_m - path.length_m, 0))
        if not any_lane(hit.instance >= 0):
            break
        surface = surface_at(job.scene, ray, hit)
        range_m = path.length_m + surface.distance_m
        met = (hit.instance >= 0) & (path.weight > 0)
        skipped = met & (path.length_m == 0) & (hit.distance_m <= paths.start_m)
        reached = met & ~skipped & (range_m >= paths.blind_m)
        normal = select(paths.shaded, surface.shading_normal, surface.normal)
        cosine = clamp(-dot(normal, ray.direction), 0, 1)
        response = respond(job.materials, surface.row, cosine)
        leaves_pane = (2 * hit.instance + i32(surface.front) == path.pane) & (response.transmitted > 0)

        nearest_m, farthest_m = spread(paths.window_m, beam)
        if beams.range_window_m.size != 0:
            nearest_m, farthest_m = beams.range_window_m[beam], beams.range_window_m[beam + beams.count]
        # What encloses the sensor is met from within. It is a housing, which the start of the path is there to skip.
        blocks = met & (surface.front | ~skipped) & (response.transmitted < _OPAQUE)
        too_near |= blocks & (skipped | (range_m < maximum(nearest_m, paths.blind_m)))
        signal = path.weight * response.reflectivity * job.receiver.unit_signal(range_m)
        arrives = reached & (range_m >= nearest_m) & (range_m <= farthest_m) & (signal > 0)
        arrives &= ~leaves_pane | paths.both_faces
        # A slanted surface stretches the pulse, so the rays of one beam that land on it stay in one lobe.
        stretch_m = job.emitter.divergence_rad * range_m * sqrt(1 - cosine * cosine) / maximum(cosine, 0.01)
        count, leads = deposit(job.receiver, lobes, count, range_m, signal, job.receiver.merge_m + stretch_m, arrives)
        _describe(job, tile, lobes, leads, ray, hit, surface, normal, response.material_id)
        if not any_lane(skipped | (reached & (response.mirrored + response.transmitted > 0))):
            break
        onward = _onward(paths, path, hit, surface, normal, response, reached, leaves_pane)
        path = select(skipped, _resumed(path, paths.start_m), onward)
    return count, too_near


@formula
def _resumed(path: _Path, near_m: Value) -> _Path:
    return path._replace(near_m=near_m)


@formula
def _onward(
    paths: Paths, path: _Path, hit: Hit, surface: Surface, normal: Vec, response: Response, reached: Any, leaves: Any
) -> _Path:
    """The path after a surface: through it or off it, whichever takes more of the light."""
    ray, distance_m = path.ray, surface.distance_m
    mirrored, transmitted = (
        response.mirrored * paths.reflection_weight,
        response.transmitted * paths.transmission_weight,
    )
    through = leaves | (transmitted >= mirrored)
    enters = through & ~leaves
    onward = select(leaves, 1, maximum(mirrored, transmitted))
    surfaces, crossings = path.surfaces + i32(~leaves | paths.both_faces), path.crossings + i32(enters)
    goes_on = reached & (surfaces < paths.surfaces) & (crossings <= paths.crossings)
    bounce = ray.origin + ray.direction * distance_m + surface.normal * surface.margin_m
    origin, direction = select(
        through, (ray.origin, ray.direction), (bounce, normalized(reflected(ray.direction, normal)))
    )
    slant = maximum(-dot(surface.normal, ray.direction), 0.01)
    return _Path(
        ray=Ray(ray.anchor, origin, direction, ray.time),
        near_m=select(through, maximum(distance_m, hit.distance_m) + surface.margin_m / slant, 0),
        length_m=path.length_m + select(through, 0, distance_m),
        weight=select(goes_on, path.weight * onward * onward, 0),
        surfaces=surfaces,
        crossings=crossings,
        pane=select(enters, 2 * hit.instance + i32(~surface.front), -1),
    )


@routine
def _describe(
    job: Tracing,
    tile: Value,
    lobes: Lobes,
    leads: Value,
    ray: Ray,
    hit: Hit,
    surface: Surface,
    normal: Vec,
    material: Any,
) -> None:
    """Keep a surface's details in the lobes that it leads."""
    kept = job.records.details_kept
    lobe = i32(0)
    while any_lane(leads >= lobe):
        first, here = lobe * DETAILS, leads == lobe
        lobes.material_id.store(lobe, material, here)
        if kept > INSTANCE:
            lobes.details.store(first + INSTANCE, surface.instance_id, here)
            lobes.details.store(first + CLASS, surface.class_id, here)
            subset = bits_of(job.scene.primitives[hit.primitive * (4 * PRIMITIVE_QUADS) + 3])
            lobes.details.store(first + PART, subset, here)
        if kept > NORMAL:
            pose = pose_at(job.knots, tile, ray.time)
            offset = ray.origin - pose.position + ray.direction * surface.distance_m
            velocity = inverse_rotate(pose, surface.velocity_mps - _carried_velocity(job, tile, ray.time, offset))
            _keep_vector(lobes, first + NORMAL, inverse_rotate(pose, normal), here)
            _keep_vector(lobes, first + VELOCITY, velocity, here)
        lobe += 1


@routine
def _carried_velocity(job: Tracing, tile: Value, fraction: Value, offset: Vec) -> Vec:
    """In the world, of a point that is fixed to the sensor at `offset` from it."""
    edited = spread(Vec(0.0, 0.0, 0.0), offset.x)
    if job.edit_velocities.size != 0:
        edited = xyz(job.edit_velocities.quad(2 * tile)) + cross(xyz(job.edit_velocities.quad(2 * tile + 1)), offset)
    if job.knots.count == 1:
        return edited
    first, second, _ = segment_at(job.knots, tile, fraction)
    before, after = job.knots.knot(tile, first), job.knots.knot(tile, second)
    ahead, behind = rotate(after, inverse_rotate(before, offset)), rotate(before, inverse_rotate(after, offset))
    return (after.position - before.position + (ahead - behind) * 0.5) * job.knots_per_s + edited


@formula
def _keep_vector(lobes: Lobes, first: Value, vector: Vec, here: Value) -> None:
    for axis, component in enumerate(vector):
        lobes.details.store(first + axis, bits_of(component), here)
