"""Diffraction at the sharp edges of the faces that the radar lights. docs/radar-propagation.md gives the equations."""

import math

from sensor_sim.compute import Value, Vec, dot, exp, f32, formula, i32, kernel, length, maximum, normalized, routine
from sensor_sim.radar.arguments import Job
from sensor_sim.radar.processing.cube import Echo, deposit
from sensor_sim.radar.propagation.rays import (
    NEAR_M,
    bearing_of,
    boresight,
    material_of,
    ray_from,
    ray_spacing_rad,
    surface_for,
    weakest_m2,
)
from sensor_sim.trace import Hit, Ray, Surface, nearest_for
from sensor_sim.trace.bounds import corners_of, is_round, placement_for
from sensor_sim.trace.placement import Corners
from sensor_sim.trace.view import PRIMITIVE_QUADS
from sensor_sim.waves.faces import Edge, face_of, rim_of, side_of
from sensor_sim.waves.scattering import mirrored
from sensor_sim.waves.wedges import SOFT, across_edge, just_past, largest_coefficient, longer_side, sight_of, wedge

_FAINTEST, _FAINTEST_M2 = 0.03, 1e-7  # of the weakest detection, and at all


@formula
def _may_matter(job: Job, edge: Edge, factor: Value) -> Value:
    range_m, (real, imaginary) = length(edge.point), edge.integral_m
    faintest_m2 = maximum(_FAINTEST * weakest_m2(job, range_m), _FAINTEST_M2)
    return ((real**2 + imaginary**2) * factor**2 > math.pi * faintest_m2) & (range_m < job.cube.settings.max_range_m)


@formula
def _ray_to(job: Job, place: Vec) -> Ray:
    return ray_from(job, Vec(f32(0), f32(0), f32(0)), normalized(place))


@formula
def _amplitude(job: Job, face: Surface) -> Value:
    return mirrored(material_of(job, face.row), f32(1))


@formula
def _echo(job: Job, edge: Edge, face: Surface, factor: Value) -> Echo:
    range_m, direction = length(edge.point), normalized(edge.point)
    bearing = bearing_of(job, direction)
    scale = factor / math.sqrt(math.pi) * exp(-job.medium.extinction_per_m * range_m)
    real, imaginary = -edge.integral_m[1] * scale, edge.integral_m[0] * scale
    return Echo(
        real, imaginary, f32(0), real**2 + imaginary**2, bearing.transmit * bearing.receive, range_m,
        dot(direction, face.velocity_mps - job.velocity_mps), bearing.sines, face.instance_id, face.class_id,
        i32(0), f32(1),
    )  # fmt: skip


@routine
def _diffract_at(job: Job, instance: Value, primitive: Value, edge: Edge) -> None:
    range_m = length(edge.inset)
    face = surface_for(
        job, _ray_to(job, edge.inset), Hit(range_m, instance, primitive, edge.weights[0], edge.weights[1])
    )
    if not _may_matter(job, edge, _amplitude(job, face) * largest_coefficient(edge)):
        return
    if is_round(job.scene, instance) & ~face.front:
        return
    sight = sight_of(edge, ray_spacing_rad(job, instance, across_edge(edge)), job.cube.settings.wavenumber)
    past, depth_m = just_past(edge, sight)
    ray = _ray_to(job, past)
    hit = nearest_for(job.scene, job.viewer, ray, f32(NEAR_M), range_m + depth_m)
    if hit.distance_m > range_m - depth_m:
        factor = _amplitude(job, face) * wedge(edge, sight, face, surface_for(job, ray, hit), hit.instance >= 0, SOFT)
        echo = _echo(job, edge, face, factor)
        deposit(job.cube, echo, (echo.gain > 0) & (echo.weight_m2 > _FAINTEST_M2))


@formula
def _is_coarse(job: Job, instance: Value, corners: Corners) -> Value:
    """Whether a triangle is long enough for rays to find it reliably. The finer ones scatter as a crowd of plates."""
    longest = longer_side(corners)
    return length(longest) > ray_spacing_rad(job, instance, normalized(longest)) * length(corners[0])


@kernel(grain=4096)
def diffract(job: Job, slot: Value) -> None:
    key = job.survey.lit_faces[slot]
    if key == 0:
        return
    job.survey.lit_faces[slot] = 0
    instance, primitive = face_of(key)
    placement, wavenumber = placement_for(job.scene, job.viewer, instance, boresight(job)), job.cube.settings.wavenumber
    has_rims, corners = is_round(job.scene, instance), corners_of(job.scene, instance, primitive, placement)
    for number in range(4 if has_rims else 3 * i32(_is_coarse(job, instance, corners))):
        if has_rims:
            patch = job.scene.primitives.quads(primitive * PRIMITIVE_QUADS, PRIMITIVE_QUADS)
            edge = rim_of(patch, placement, i32(number), wavenumber)
        else:
            edge = side_of(corners, i32(number), wavenumber)
        if _may_matter(job, edge, largest_coefficient(edge)):
            _diffract_at(job, instance, primitive, edge)
