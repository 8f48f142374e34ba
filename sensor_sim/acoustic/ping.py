"""A ping in device code: its transmitter and receivers, and its rays. Places are relative to the transmitter."""

from typing import NamedTuple

from sensor_sim.acoustic.arguments import Job
from sensor_sim.compute import Value, Vec, any_lane, clamp, f32, formula, i32, lerp, maximum, routine, select, sqrt
from sensor_sim.compute.poses import Pose, compose, inverse_rotate, load_pose
from sensor_sim.trace import Hit, Ray, Surface, surface_at
from sensor_sim.waves.scattering import Material
from sensor_sim.waves.surfaces import row_of_kind

_ASKEW = 0.3  # the cosine beyond which `clear_m` grows no more
_FADE = 0.2  # of the traced lobe's area, at its rim. A sharp rim would echo as an edge does


class Ping(NamedTuple):
    sensor: Value
    anchor: Vec
    transmitter: Pose  # from the anchor
    mount: Value
    first_link: Value
    end_link: Value


class Listener(NamedTuple):
    pose: Pose
    record: Value  # among those of all sensors
    is_transmitter: Value


def _mount_pose(job: Job, sensor: Value, mount: Value) -> Pose:
    return compose(job.knots.knot(sensor, job.knot), load_pose(job.settings.mounts, 3 * mount))


@formula
def ping_of(job: Job, shot: Value) -> Ping:
    sensor, number = (job.first_shot + shot) // job.pings, (job.first_shot + shot) % job.pings
    mount, first_link, end_link, _ = job.firing.pings.quad(job.first_ping + number)
    return Ping(sensor, job.knots.anchor(sensor), _mount_pose(job, sensor, mount), mount, first_link, end_link)


@formula
def listener_of(job: Job, ping: Ping, link: Value) -> Listener:
    mount, record = job.firing.links[2 * link], job.firing.links[2 * link + 1]
    matrix, position = _mount_pose(job, ping.sensor, mount)
    pose = Pose(matrix, position - ping.transmitter.position)
    return Listener(pose, ping.sensor * job.firing.records + record, mount == ping.mount)


@formula
def ray_from(ping: Ping, start: Vec, direction: Vec) -> Ray:
    return Ray(ping.anchor, ping.transmitter.position + start, direction, 0.0)


@formula
def clear_m(job: Job, mount: Pose, direction: Vec) -> Value:
    """Where a mount's ray starts to see: past a plane, so that none of them meets a flat bumper."""
    return job.settings.pass_through_m / maximum(inverse_rotate(mount, direction).x, _ASKEW)


@formula
def directivity(job: Job, mount: Pose, direction: Vec) -> Value:
    """A membrane's amplitude in a direction."""
    settings, (ahead, aside, above) = job.settings, inverse_rotate(mount, direction)
    sine = sqrt(aside**2 + (above * settings.aspect) ** 2)
    place = clamp(sine * settings.pattern_per_sine, 0, f32(settings.pattern.size - 2))
    before = i32(place)
    return select(ahead > 0, lerp(settings.pattern[before], settings.pattern[before + 1], place - f32(before)), 0)


@formula
def sent(job: Job, ping: Ping, direction: Vec) -> Value:
    """A ping's amplitude at 1 m in a direction."""
    (_, aside, above), (widest, highest) = inverse_rotate(ping.transmitter, direction), job.settings.lobe_sines
    inside = clamp((1 - (aside / widest) ** 2 - (above / highest) ** 2) / _FADE, 0, 1)
    return directivity(job, ping.transmitter, direction) * inside**2 * (3 - 2 * inside)


@formula
def material_of(job: Job, surface: Surface) -> Material:
    first, second = job.medium.materials.quads(2 * surface.row, 2)
    return Material._make((*first, *second[:2]))


@formula
def _of_kind(job: Job, surface: Surface, prim: Value) -> Surface:
    first_row = row_of_kind(job.medium.class_rows, job.medium.prim_rows, i32(surface.class_id), maximum(prim, 0))
    return surface._replace(row=surface.row + first_row)


@routine
def surface_for(job: Job, ray: Ray, hit: Hit) -> Surface:
    """What is at a hit. Its row is among the materials of its object's kind."""
    scene, surface = job.scene, surface_at(job.scene, ray, hit)
    if job.medium.class_rows.size == 0:
        return surface
    mover = hit.instance - scene.fixed.count
    prim = scene.fixed.instances[8 * select(mover < 0, maximum(hit.instance, 0), 0) + 2]
    if any_lane(mover >= 0):
        prim = select(mover >= 0, scene.moving.instances[8 * maximum(mover, 0) + 2], prim)
    return _of_kind(job, surface, prim)
