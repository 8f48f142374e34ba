"""A ray's path from surface to surface, on the device. Kernels specialise what is found, and what is kept of it."""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Buffer,
    Value,
    Vec,
    any_lane,
    bits_of,
    clamp,
    cross,
    dot,
    formula,
    i32,
    maximum,
    minimum,
    normalized,
    reflected,
    routine,
    select,
    spread,
    sqrt,
    xyz,
)
from sensor_sim.compute.poses import inverse_rotate, rotate
from sensor_sim.lidar.tracing.echoes import Lobes, deposit, room
from sensor_sim.lidar.tracing.job import Paths, Tracing
from sensor_sim.lidar.tracing.scatter import Response, material_at, respond
from sensor_sim.lidar.tracing.structs import DETAILS, INSTANCE, NORMAL
from sensor_sim.sensors.knots import pose_at, segment_at
from sensor_sim.trace import Hit, Ray, Surface, nearest_for, surface_at
from sensor_sim.trace.view import PRIMITIVE_QUADS

_TOUCHING_M = 1e-3  # a surface this near is the one that the sensor stands on
_OPAQUE = 0.1  # a surface that lets less light through blocks a beam


class Contact(NamedTuple):
    """A ray at a surface."""

    ray: Ray
    hit: Hit
    surface: Surface
    normal: Vec
    cosine: Value  # of the angle of incidence
    range_m: Value  # along the whole path
    weight: Value  # of the light that returns from here


class Found(NamedTuple):
    """What a beam's rays have found so far."""

    lobes: Value  # how many
    too_near: Value  # an opaque surface stands within the minimum range
    clear_m: Value  # the range of the nearest surface
    signal: Value  # that surface's, if the whole beam met it
    is_cut_short: Value  # a path goes on from the first surface, where the job stops


class _Path(NamedTuple):
    ray: Ray
    near_m: Value
    length_m: Value  # up to the ray's origin
    weight: Value  # of the light that returns, out and back; 0 when the path has ended
    surfaces: Value
    crossings: Value
    pane: Value  # the instance and side that would be the exit of the pane just entered, or -1


@formula
def nothing_found(far_m: Value, like: Value) -> Found:
    return Found(*spread((0, False, far_m, 0.0, False), like))


@routine
def search(job: Tracing, tile: Value, ray: Ray, near_m: Value, far_m: Value) -> Hit:
    return nearest_for(job.scene, tile, ray, near_m, far_m)


@routine
def at_start(job: Tracing, ray: Ray, hit: Hit, surface: Surface) -> tuple[Value, Value]:
    """Whether a path's first surface is skipped, and whether it may then count as too near.

    What encloses the sensor is met from within. It is a housing, which the start of the path is there to skip.
    """
    return hit.distance_m <= job.paths.start_m, surface.front


@routine
def meet(job: Tracing, contact: Contact) -> Response:
    return respond(material_at(job.materials, contact.surface.row), contact.cosine)


@routine
def collect(
    job: Tracing, tile: Value, lobes: Lobes, count: Value, contact: Contact, response: Response, signal: Value
) -> Value:
    """Add what a surface sends back to a beam's lobes, where its signal is above 0. Give their new count."""
    cosine, range_m, kept = contact.cosine, contact.range_m, job.records.details_kept
    # A slanted surface stretches the pulse, so the rays of one beam that land on it stay in one lobe.
    stretch_m = job.emitter.divergence_rad * range_m * sqrt(1 - cosine * cosine) / maximum(cosine, 0.01)
    count, leads = deposit(job.receiver, lobes, count, range_m, signal, job.receiver.merge_m + stretch_m, signal > 0)
    lobe = i32(0)
    while lobe < room(lobes) and any_lane(leads >= lobe):
        first, here = lobe * DETAILS, leads == lobe
        lobes.material_id.store(lobe, response.material_id, here)
        if kept > INSTANCE:
            keep(lobes.details, first + INSTANCE, 1, labels(job, contact), here)
        if kept > NORMAL:
            keep(lobes.details, first + NORMAL, 1, surface_motion(job, tile, contact), here)
        lobe += 1
    return count


@routine
def range_window(job: Tracing, beam: Value) -> tuple[Value, Value]:
    """The nearest and the farthest range that a beam reports."""
    beams, (nearest_m, farthest_m) = job.beams, spread(job.paths.window_m, beam)
    if beams.range_window_m.size != 0:
        nearest_m, farthest_m = beams.range_window_m[beam], beams.range_window_m[beam + beams.count]
    return nearest_m, farthest_m


@routine
def follow(
    job: Tracing, tile: Value, beam: Value, ray: Ray, weight: Value, far_m: Value, into: Any, found: Found
) -> Found:
    """Collect what each surface on a ray's path sends back, `into` whatever the job's `collect` takes."""
    paths, (count, too_near, clear_m, nearest_signal, is_cut_short) = job.paths, found
    path = _Path(ray, *spread((minimum(paths.start_m, _TOUCHING_M), 0.0, weight, 0, 0, -1), beam))
    while any_lane(path.weight > 0):
        ray = path.ray
        hit = search(job, tile, ray, path.near_m, select(path.weight > 0, far_m - path.length_m, 0))
        if not any_lane(hit.instance >= 0):
            break
        surface = surface_at(job.scene, ray, hit)
        range_m = path.length_m + surface.distance_m
        met = (hit.instance >= 0) & (path.weight > 0)
        skipped, hinders = at_start(job, ray, hit, surface)
        skipped &= met & (path.length_m == 0)
        reached = met & ~skipped & (range_m >= paths.blind_m)
        normal = select(paths.shaded, surface.shading_normal, surface.normal)
        cosine = clamp(-dot(normal, ray.direction), 0, 1)
        contact = Contact(ray, hit, surface, normal, cosine, range_m, path.weight)
        response = meet(job, contact)
        leaves_pane = (2 * hit.instance + i32(surface.front) == path.pane) & (response.transmitted > 0)

        nearest_m, farthest_m = range_window(job, beam)
        blocks = met & (hinders | ~skipped) & (response.transmitted < _OPAQUE)
        too_near |= blocks & (skipped | (range_m < maximum(nearest_m, paths.blind_m)))
        unit_signal = job.receiver.unit_signal(range_m)
        arrives = reached & (range_m >= nearest_m) & (range_m <= farthest_m) & (~leaves_pane | paths.both_faces)
        signal = path.weight * response.reflectivity * unit_signal
        count = collect(job, tile, into, count, contact, response, select(arrives, signal, 0))
        nearest = range_m, select(arrives, response.reflectivity * unit_signal, 0)
        clear_m, nearest_signal = select(met & ~skipped & (range_m < clear_m), nearest, (clear_m, nearest_signal))
        goes_on = skipped | (reached & (response.mirrored + response.transmitted > 0))
        if job.stops_at_first_surface or not any_lane(goes_on):
            is_cut_short = goes_on
            break
        onward = _onward(paths, path, contact, response, reached, leaves_pane)
        path = select(skipped, _resumed(path, paths.start_m), onward)
    return Found(count, too_near, clear_m, nearest_signal, is_cut_short)


@formula
def _resumed(path: _Path, near_m: Value) -> _Path:
    return path._replace(near_m=near_m)


@formula
def _onward(paths: Paths, path: _Path, contact: Contact, response: Response, reached: Value, leaves: Value) -> _Path:
    """The path after a surface: through it or off it, whichever takes more of the light."""
    ray, hit, surface, normal, *_ = contact
    distance_m = surface.distance_m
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


@formula
def labels(job: Tracing, contact: Contact) -> tuple[Value, ...]:
    """A return's details from `INSTANCE` on."""
    subset = bits_of(job.scene.primitives[contact.hit.primitive * (4 * PRIMITIVE_QUADS) + 3])
    return i32(contact.surface.instance_id), i32(contact.surface.class_id), subset


@routine
def surface_motion(job: Tracing, tile: Value, contact: Contact) -> tuple[Value, ...]:
    surface = contact.surface
    return normal_and_velocity(job, tile, contact.ray, surface.distance_m, contact.normal, surface.velocity_mps)


@routine
def normal_and_velocity(
    job: Tracing, tile: Value, ray: Ray, distance_m: Value, normal: Vec, velocity_mps: Vec
) -> tuple[Value, ...]:
    """A return's details from `NORMAL` on: two vectors of the world, as the sensor sees them."""
    pose = pose_at(job.knots, tile, ray.time)
    offset = ray.origin - pose.position + ray.direction * distance_m
    velocity = inverse_rotate(pose, velocity_mps - _carried_velocity(job, tile, ray.time, offset))
    return _words(inverse_rotate(pose, normal), velocity)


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
def _words(normal: Vec, velocity: Vec) -> tuple[Value, ...]:
    return tuple(map(bits_of, (*normal, *velocity)))


@formula
def keep(buffer: Buffer, first: Value, stride: Value | int, words: tuple[Value, ...], where: Value) -> None:
    """Store words at even intervals."""
    for number, word in enumerate(words):
        buffer.store(first + number * stride, word, where)
