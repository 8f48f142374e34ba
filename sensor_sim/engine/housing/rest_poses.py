"""Where prims are by the stage's own transforms, and whether two of them are fixed to each other."""

import os
from collections.abc import Iterable

import numpy as np
from pxr import Gf, Tf, UsdGeom, Vt

from sensor_sim.engine.housing.enclosure import Enclosures, Solids
from sensor_sim.rigid import Floats, compose, invert
from sensor_sim.scene import Scene
from sensor_sim.scene.content.rows import Part
from sensor_sim.scene.transforms.matrices import columns, unscaled
from sensor_sim.scene.usd.path_map import path_and_ancestors
from sensor_sim.scene.usd.stage import stage_to_world

PLAY_M = 0.01  # how far a sensor may shift against something that is still fixed to it
_KEYS_COMPARED = 32


class RestPoses:
    """Where the stage's own transforms put prims, by default at its start. It holds until the next edit."""

    def __init__(self, scene: Scene, time_code: float | None = None) -> None:
        self._scene, self.enclosures = scene, Enclosures()
        self._time_code = scene.stage.GetStartTimeCode() if time_code is None else time_code
        self._matrices = {"": stage_to_world(scene.stage)}
        self._drivers = {"": ""}
        self._keys: dict[str, list[float] | None] = {}
        self._at_time: dict[float, RestPoses] = {}

    def matrix(self, path: str) -> Gf.Matrix4d:
        """From a prim to the world. UsdGeom.XformCache would leave out the transform of a type that USD lacks."""
        if path not in self._matrices:
            prim = UsdGeom.Xformable(self._scene.stage.GetPrimAtPath(path))
            try:
                local, resets = prim.GetLocalTransformation(self._time_code), prim.GetResetXformStack()
            except (Tf.ErrorException, RuntimeError):  # the scene reports it
                local, resets = Gf.Matrix4d(np.nan), False
            self._matrices[path] = local * self.matrix("" if resets else _parent(path))
        return self._matrices[path]

    def origin(self, path: str) -> Floats:
        return columns(self.matrix(path))[:, 3]

    def solids(self, parts: Iterable[tuple[str, Part]]) -> Solids:
        """The small ones among some prims' shapes."""
        listed = dict(parts)
        matrices = _as_array([part.matrix * self.matrix(path) for path, part in listed.items()])
        return Solids(list(listed), [part.shape for part in listed.values()], matrices).small()

    def posed(self, solids: Solids, time_ns: int) -> Solids:
        """The same, where they really are at a time."""
        authored = unscaled(_as_array([self.matrix(path) for path in solids.paths]))
        moves = compose(self._scene.poses(solids.paths, [time_ns])[:, 0], invert(authored))
        return Solids(solids.paths, solids.shapes, compose(moves, solids.transforms)).small()

    def driver(self, path: str) -> str:
        """The nearest prim, at or above this one, that follows poses from outside the stage; or ""."""
        if path not in self._drivers:
            self._drivers[path] = path if path in self._scene.driven_paths else self.driver(_parent(path))
        return self._drivers[path]

    def is_fixed(self, sensor: str, part: str) -> bool:
        """Whether a sensor's origin keeps its place in a part. Either may turn about it."""
        if self.driver(sensor) != self.driver(part):
            return False
        shared = len(os.path.commonpath([sensor, part]))
        prims = *path_and_ancestors(sensor), *path_and_ancestors(part)
        keys = [self._keyframes(prim) for prim in prims if len(prim) > shared]
        if None in keys:
            return False
        codes = sorted({code for each in keys if each for code in each})
        codes = [*codes[:: 1 + len(codes) // _KEYS_COMPARED], *codes[-1:]]
        self._at_time |= {code: RestPoses(self._scene, code) for code in codes if code not in self._at_time}
        later = [self._at_time[code] for code in codes]
        return all(np.linalg.norm(each._offset(sensor, part) - self._offset(sensor, part)) <= PLAY_M for each in later)

    def _offset(self, sensor: str, part: str) -> Floats:
        return invert(unscaled(columns(self.matrix(part)))) @ np.append(self.origin(sensor), 1)

    def _keyframes(self, path: str) -> list[float] | None:
        """The time codes of a prim's own transform; None if it varies without any, as a spline does."""
        if path not in self._keys:
            prim = self._scene.stage.GetPrimAtPath(path)
            varies = prim and UsdGeom.Xformable(prim).TransformMightBeTimeVarying()
            self._keys[path] = UsdGeom.Xformable(prim).GetTimeSamples() or None if varies else []
        return self._keys[path]


def _as_array(matrices: list[Gf.Matrix4d]) -> Floats:
    return columns(np.asarray(Vt.Matrix4dArray(matrices)).reshape(-1, 4, 4))


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
