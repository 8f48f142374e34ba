"""The scene's surfaces as rows of `scattering.Material`, with what each kind of object adds to them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensor_sim.radar.propagation.attributes import Effects
from sensor_sim.scene import materials
from sensor_sim.scene.kinds import METALWORK, PERSON, VEHICLE
from sensor_sim.scene.materials import BASES
from sensor_sim.waves.surfaces import with_bases

# Land clutter's "constant gamma": the cross section of each square metre of the beam that the ground intercepts.
_GAMMAS_DB = {
    "asphalt": -20,
    "concrete": -24,
    "brick": -20,
    "stone": -17,
    "gravel": -11,
    "dirt": -15,
    "mud": -18,
    "snow": -12,
    "leaf_grass": -10,
    "dead_leaf_grass": -13,
    "bark": -13,
}
_GAMMAS = np.array([10 ** (_GAMMAS_DB.get(base, -math.inf) / 10) for base in BASES])
_PAVED = [BASES["asphalt"], BASES["concrete"]]
_WET_GAMMA = 0.1  # of the dry one: water fills the pores that scatter

# A coarse mesh lacks the bends, seams and corners that spread a metal body's reflection. Half of it goes into a wide
# lobe about each face's normal, and half goes evenly everywhere.
_DETAIL_M, _DETAIL_SLOPE, _SPREAD = 1e-3, 0.3, 0.5
_BEHIND = 0.25  # the gamma of a vehicle's glass, plastic and rubber: the seats, frames and rims that they cover
_BODY = 0.1  # a person's: the third that skin reflects, less what clothes absorb
_METAL = 0.9  # reflectance


def material_table(
    surfaces: materials.Table, wavelength_m: float, effects: Effects, kinds: Sequence[str], wetness: float
) -> NDArray[np.float32]:
    """The rows [kinds, surfaces, 8] of `scattering.Material`, padded to two quads."""
    table = np.zeros((len(kinds), len(surfaces), 8), np.float32)
    for out, kind in zip(table, kinds, strict=True):
        labelled = with_bases(surfaces, kind) if effects.assume_materials else surfaces
        rows, bases = materials.radio(labelled, wavelength_m * 1000), materials.bases_of(labelled)
        gammas = _GAMMAS[bases] * np.where(np.isin(bases, _PAVED), _WET_GAMMA**wetness, 1) * effects.clutter
        if kind == PERSON:
            rows[:], gammas[:] = (0, 0, 1, 0, 0), _BODY
        elif kind in (VEHICLE, METALWORK):
            _add_detail(rows, gammas, kind)
        amplitude = np.minimum(np.sqrt(rows["reflectance"]), 0.9999)
        index, roughness = (1 + amplitude) / (1 - amplitude), rows["roughness_m"] * math.tau / wavelength_m
        out[:, :6] = np.column_stack([index, roughness, rows["slope"], rows["diffuse"], rows["transmittance"], gammas])
    return table


def _add_detail(rows: materials.Table, gammas: NDArray[np.float64], kind: str) -> None:
    metal = rows["reflectance"] > _METAL
    detailed = metal | (kind == VEHICLE)
    rows["roughness_m"][detailed], rows["slope"][detailed] = _DETAIL_M, _DETAIL_SLOPE
    gammas[detailed] = np.where(metal, _SPREAD, _BEHIND)[detailed]
    rows["reflectance"][metal] = 1 - _SPREAD
