"""The scene's surfaces as sound meets them, as rows of `scattering.Material`. The figures are our estimates."""

import math
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from sensor_sim.acoustic.arguments import Medium
from sensor_sim.compute import Backend
from sensor_sim.scene import Scene, materials
from sensor_sim.scene.kinds import METALWORK, PERSON, UNKNOWN, VEHICLE, Kinds
from sensor_sim.scene.materials import BASES
from sensor_sim.waves.surfaces import kind_rows, with_bases

# The amplitude that porous things reflect. To air, everything else is rigid.
_POROUS = {"fabric": 0.4, "fur_hair": 0.25, "snow": 0.25, "leaf_grass": 0.5, "dead_leaf_grass": 0.5, "dirt": 0.7}
_AMPLITUDES = np.array([_POROUS.get(base, 0.9999) for base in BASES])
# What a mesh leaves out, such as folds, seams and brackets, scatters everywhere: see `Material.gamma`.
_GAMMAS = {PERSON: 0.15, VEHICLE: 0.25, METALWORK: 0.1}
_CLOTHED = 0.3  # the amplitude that a person mirrors

_shared: "WeakValueDictionary[tuple[int, float, bool], Media]" = WeakValueDictionary()


def material_table(surfaces: materials.Table, wavenumber: float, kind: str) -> NDArray[np.float32]:
    """The rows [surfaces, 8] for one kind of object, padded to two quads."""
    rows, table = materials.radio(surfaces, 1000 * math.tau / wavenumber), np.zeros((len(surfaces), 8), np.float32)
    amplitude = _CLOTHED if kind == PERSON else _AMPLITUDES[materials.bases_of(surfaces)]
    # Grains that are smaller than the wave scatter less than their height alone would.
    grain = np.minimum(wavenumber * math.sqrt(2) * rows["roughness_m"] / rows["slope"], 1)
    table[:, 0], table[:, 1] = (1 + amplitude) / (1 - amplitude), wavenumber * rows["roughness_m"] * grain
    table[:, 2], table[:, 5] = rows["slope"], _GAMMAS.get(kind, 0)
    return table


def _assumed(surfaces: materials.Table, kind: str) -> materials.Table:
    """Walls and floors stay smooth unless they are labelled, since most are painted or tiled."""
    guessed = with_bases(surfaces, kind)
    return np.where(materials.bases_of(guessed) == BASES["concrete"], surfaces, guessed)


class Media:
    """Gives a scene's `Medium`. It is the same object for as long as nothing changes."""

    def __init__(self, scene: Scene, backend: Backend, wavenumber: float, assume: bool) -> None:
        self._scene, self._backend, self._wavenumber = scene, backend, wavenumber
        self._kinds = Kinds(scene, for_radar=False) if assume else None
        self._surfaces, self._revision, self._latest = scene.surfaces[:0], -1, Medium()

    @classmethod
    def of(cls, scene: Scene, backend: Backend, wavenumber: float, assume: bool) -> "Media":
        """The one that all like sensors of a scene share."""
        key = id(scene), wavenumber, assume
        return _shared.get(key) or _shared.setdefault(key, cls(scene, backend, wavenumber, assume))

    def now(self) -> Medium:
        surfaces, kinds, upload = self._scene.surfaces, self._kinds, self._backend.upload
        if kinds:
            kinds.update()
        revision = kinds.revision if kinds else 0
        if surfaces is not self._surfaces or revision != self._revision:
            self._surfaces, self._revision = surfaces, revision
            labelled = {kind: _assumed(surfaces, kind) for kind in kinds.names} if kinds else {UNKNOWN: surfaces}
            tables = [material_table(rows, self._wavenumber, kind) for kind, rows in labelled.items()]
            self._latest = Medium(materials=upload(np.array(tables)))
            if kinds:
                self._latest.class_rows, self._latest.prim_rows = map(upload, kind_rows(kinds, len(surfaces)))
        return self._latest
