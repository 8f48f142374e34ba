"""Picks the targets that get a grid of rays of their own.

A glint goes with the square of the area that rays find, so a corner reflector that falls among a few rays of the even
grid would read far too high or not at all. An instance that can glint, and looks small, is left out of that grid and
has its bounding box covered by a finer one, as has its image in the ground. Where there are too many, the nearest
bands of range go first.
"""

import math
from typing import Any, NamedTuple

from sensor_sim.compute import (
    Value,
    Vec,
    clamp,
    cross,
    dot,
    exp,
    f32,
    formula,
    i32,
    kernel,
    length,
    log,
    maximum,
    normalized,
    reflected,
    rint,
    routine,
    select,
)
from sensor_sim.compute.poses import transposed
from sensor_sim.radar.arguments import AIMS, BANDS, TALLIES, Job
from sensor_sim.radar.propagation.rays import AIMED_RAYS, EVEN, is_lit, material_of, ray_from
from sensor_sim.radar.propagation.scattering import mirrored
from sensor_sim.trace import Ray, Surface, nearest_for, surface_at
from sensor_sim.trace.bounds import OrientedBox, instance_box, placement_for, reach_along, surface_row

MAX_TARGETS = 512
_LEAST_GLINT = 0.1  # amplitude
_NARROWEST_RAD = 1e-5  # so that a plate seen edge on has tubes of some width
_MARGIN = 0.05  # in sine: a target whose middle is just out of view may reach into it
_COARSEST = 2  # steps of the even grid, along a thin target


class _Aim(NamedTuple):
    middle: Vec
    steps: Any  # across and up
    counts: Any
    is_finer: Any  # than the even grid


@formula
def _aim_at(job: Job, box: OrientedBox) -> _Aim:
    settings, distance_m = job.cube.settings, length(box.centre)
    middle = box.centre / distance_m
    across = normalized(cross(job.up, middle))
    axes = across, cross(middle, across)
    nearest_m = distance_m - reach_along(box, middle)
    width, height = (maximum(2 * reach_along(box, axis) / nearest_m, _NARROWEST_RAD) for axis in axes)
    doublings = clamp(rint(log(width / height) / math.log(4)), -2, 2)  # from 4 by 64 rays to 64 by 4
    columns = rint(math.sqrt(AIMED_RAYS) * exp(doublings * math.log(2)))
    counts = columns, rint(AIMED_RAYS / columns)
    steps = width / counts[0], height / counts[1]

    wide, tall = (step / even for step, even in zip(steps, settings.ray_steps_rad, strict=True))
    finer = (wide * tall < 1) & (maximum(wide, tall) < _COARSEST)
    return _Aim(middle, (axes[0] * steps[0], axes[1] * steps[1]), counts, finer & (nearest_m > distance_m / 2))


@formula
def _band(job: Job, place: Vec) -> Value:
    """The band of range that a place lies in, counted from 1; or 0 if it is out of view."""
    fraction = length(place) / job.cube.settings.max_range_m
    return select((fraction < 1) & is_lit(job, normalized(place), _MARGIN), 1 + i32(fraction * (BANDS - 1)), 0)


@formula
def _glints(job: Job, row: Value, cosine: Value) -> Value:
    return abs(mirrored(material_of(job, row), cosine)) > _LEAST_GLINT


@formula
def _boresight(job: Job) -> Ray:
    return ray_from(job, Vec(0.0, 0.0, 0.0), job.forward)


@kernel(grain=2048)
def survey(job: Job, instance: Value) -> None:
    """Count the small targets in each band of range. A band with too many gets no rays, so its count may stop there."""
    placement, tally = placement_for(job.scene, job.viewer, instance, _boresight(job)), job.cube.tally
    band = _band(job, -placement.origin)
    job.bands[instance], job.first_aim[instance] = 0, EVEN
    if band == 0 or tally[TALLIES + band - 1] > MAX_TARGETS:
        return
    if not _glints(job, surface_row(job.scene, instance), f32(1)):
        return
    if _aim_at(job, instance_box(job.scene, instance, placement)).is_finer:
        job.bands[instance] = band
        tally.atomic_add(TALLIES + band - 1, 1)


@formula
def _store(job: Job, grid: Value, chosen: _Aim, used: Any) -> None:
    job.aims.store_quad(3 * grid, (*chosen.middle, f32(0)))
    for k, (step, count) in enumerate(zip(chosen.steps, chosen.counts, strict=True), 1):
        job.aims.store_quad(3 * grid + k, (*step, select(used, count, 0)))


@formula
def _ray_to_ground(job: Job, box: OrientedBox) -> Ray:
    """The ray that looks for the ground, straight down from half way to a target."""
    return ray_from(job, box.centre * 0.5, f32(Vec(0.0, 0.0, -1.0)))


@formula
def _store_image(job: Job, grid: Value, box: OrientedBox, ground: Surface, found: Value) -> None:
    """Aim a grid at a target's image in the ground. On uneven ground it finds nothing, and replaces no other ray."""
    normal, spot = ground.normal, box.centre * 0.5 - Vec(0.0, 0.0, ground.distance_m)
    x, y, z = (reflected(column, normal) for column in transposed(box.to_world))
    to_world = transposed((x, y, z))
    image = _aim_at(job, OrientedBox(spot + reflected(box.centre - spot, normal), to_world, box.half_size))
    mirrors = found & _glints(job, ground.row, abs(dot(image.middle, normal))) & (job.cube.settings.depth > 1)
    _store(job, grid, image, mirrors & image.is_finer)


@routine
def _targets_up_to(job: Job, band: Value) -> Value:
    """How many small targets lie in a band of range or nearer."""
    total = i32(0)
    for nearer in range(band):
        total += job.cube.tally[TALLIES + nearer]
    return total


@kernel(grain=65536)
def aim(job: Job, instance: Value) -> None:
    """Give a small target its grids. Whole bands are taken or left, so the order of threads does not matter."""
    if job.bands[instance] == 0 or _targets_up_to(job, job.bands[instance]) > MAX_TARGETS:
        return
    box = instance_box(job.scene, instance, placement_for(job.scene, job.viewer, instance, _boresight(job)))
    job.first_aim[instance] = grid = job.cube.tally.atomic_add(AIMS, 2)
    _store(job, grid, _aim_at(job, box), True)
    ray = _ray_to_ground(job, box)
    hit = nearest_for(job.scene, job.viewer, ray, f32(0), length(box.centre))
    _store_image(job, grid + 1, box, surface_at(job.scene, ray, hit), hit.instance >= 0)
