"""What real surfaces add to `scatter`: the grain of rough ground, and car paint."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import (
    Value,
    any_lane,
    clamp,
    exp,
    f32,
    formula,
    i32,
    maximum,
    minimum,
    routine,
    select,
    specialises,
    u32,
    uniform_pair,
)
from sensor_sim.lidar.photons.job import PhotonTracing
from sensor_sim.lidar.tracing import full_kernel
from sensor_sim.lidar.tracing.paths import Contact
from sensor_sim.lidar.tracing.scatter import ROUGH, Material
from sensor_sim.scene import materials
from sensor_sim.trace import View
from sensor_sim.trace.view import INSTANCE

_ON_VEHICLES, _ALWAYS = 1, 2  # where a row is car paint
_WORDS, _PRIM = INSTANCE.itemsize // 4, (INSTANCE.names or ()).index("prim")  # of an instance
_PAINT_RETURN = 0.25  # of its pigment's albedo; the clear coat traps the rest
_HAZE = 0.01  # what the coat itself scatters
_PAINT_SPECULAR, _PAINT_SHARPNESS = 0.04, 0.05**-2
_LIGHTEST_PIGMENT, _PIGMENT_SPAN = 0.8, np.log(16)  # of cars that have no colour


def finish_rows(surfaces: NDArray) -> NDArray[np.float32]:
    """On the host: a quad for each row of `Scene.surfaces`, and at least one.

    It holds the share of the diffuse return that is left at grazing incidence, where the row is car paint,
    whether it has a colour, and whether it is a map's point.
    """
    base, coating = materials.bases_of(surfaces), materials.coatings_of(surfaces)
    modelled = (surfaces["measured"] == 0) & (base != materials.BASES["calibration_lambertian"])
    slope = materials.TABLE["roughness"][base]  # paint follows the grain beneath it
    grain = 0.45 * slope**2 / (slope**2 + 0.09) / (1 - 0.5 * slope**2 / (slope**2 + 0.33))  # Oren and Nayar's B / A
    glossy = (coating == materials.COATINGS["paint_clearcoat"]) | (surfaces["car_paint"] != 0)
    may_be_paint = modelled & ((surfaces["material_id"] == 0) | (coating == materials.COATINGS["paint"]))
    rows = np.zeros((max(1, len(surfaces)), 4), np.float32)
    rows[: len(surfaces), 0] = grain * (modelled & (slope >= ROUGH))
    rows[: len(surfaces), 1] = np.where(glossy, _ALWAYS, may_be_paint * _ON_VEHICLES)
    rows[: len(surfaces), 2] = materials.has_colour(surfaces)
    rows[: len(surfaces), 3] = surfaces["measured"]
    return rows


@specialises(full_kernel.finished)
def finished(job: PhotonTracing, material: Material, contact: Contact) -> Material:
    ((grain, paint, coloured, _),) = job.finishes.quads(contact.surface.row, 1)
    is_paint = paint == _ALWAYS
    if job.vehicle_classes.size != 0 and any_lane(paint == _ON_VEHICLES):
        classes, prims = job.vehicle_classes, job.vehicle_prims
        vehicle = classes[minimum(i32(contact.surface.class_id), i32(classes.size) - 1)]
        if prims.size != 0:  # a name alone leaves a surface with no colour as it is
            prim = _prim_of(job.scene, contact.hit.instance)
            vehicle = select((vehicle < 0) & (coloured > 0), prims[clamp(prim, 0, i32(prims.size) - 1)], vehicle)
        is_paint |= (paint == _ON_VEHICLES) & (vehicle > 0)
    grainy = _with_grain(material, grain, contact.cosine)
    if any_lane(is_paint):
        return select(is_paint, _as_car_paint(material, coloured > 0, contact), grainy)
    return grainy


@routine
def _prim_of(view: View, instance: Value) -> Value:
    moves = instance >= view.fixed.count
    prim = view.fixed.instances[_WORDS * select(moves, 0, maximum(instance, 0)) + _PRIM]
    if any_lane(moves):
        prim = select(moves, view.moving.instances[_WORDS * maximum(instance - view.fixed.count, 0) + _PRIM], prim)
    return prim


@formula
def is_mapped(job: PhotonTracing, contact: Contact) -> Value:
    """Whether a surface is a map's point, which has had a real beam's effects already."""
    return job.finishes.quads(contact.surface.row, 1)[0][3] > 0


@formula
def _with_grain(material: Material, grain: Value, cosine: Value) -> Material:
    """Some facets of a rough surface face the beam at any angle, and a lidar sees none of their shadows."""
    return material._replace(grazing=maximum(material.grazing, cosine + grain * (1 - cosine * cosine)))


@formula
def _as_car_paint(material: Material, coloured: Value, contact: Contact) -> Material:
    """Flakes lie flat under a clear coat, so the return falls steeply off the normal."""
    shade, _ = uniform_pair(u32(0), contact.surface.instance_id, 0)
    pigment = select(coloured, material.diffuse, _LIGHTEST_PIGMENT * exp(-_PIGMENT_SPAN * shade))
    diffuse = (pigment * _PAINT_RETURN + _HAZE) * contact.cosine**2
    specular, sharpness, none = f32((_PAINT_SPECULAR, _PAINT_SHARPNESS, 0))
    return material._replace(diffuse=diffuse, specular=specular, sharpness=sharpness, smooth=none, grazing=none)
