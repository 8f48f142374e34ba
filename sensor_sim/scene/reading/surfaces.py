"""The table of surfaces, read from the labels and shaders of bound Material prims."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np
from pxr import Gf, Tf, Usd, UsdShade, Vt

from sensor_sim.scene import materials
from sensor_sim.scene.usd.path_map import PathMap, path_and_ancestors
from sensor_sim.scene.usd.stage import Problem, quietly

LABEL_PREFIXES = ("omni:simready:nonvisual:", "inputs:nonvisual:")
_OLDER = {"calibration_lambertion": "calibration_lambertian", "oxidized_bronze_patina": "oxidized_Bronze_Patina"}
_VOCABULARY = {"base": materials.BASES, "coating": materials.COATINGS, "attributes": materials.FLAGS}
_COLOUR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color")  # UsdPreviewSurface, OmniPBR, MaterialX
_ROUGHNESS_INPUTS = ("roughness", "reflection_roughness_constant", "specular_roughness")
_UNBOUND = ""

_Run = tuple[str, ...]  # the materials of a gprim and of its subsets, which have consecutive rows
_Surface = tuple[int, float, float, float, int]  # a row of `materials.SURFACE`


class Palette:
    """The table of surfaces. A row stands for a material's path, so relabelling touches no geometry. Row 0 is none."""

    def __init__(self, stage: Usd.Stage, code: float) -> None:
        self._stage, self._code = stage, code
        self._first_rows: dict[_Run, int] = {(_UNBOUND,): 0}
        self._row_count = 1
        self._spare_rows: defaultdict[int, list[int]] = defaultdict(list)  # first rows, by the length of the run
        self._runs_of: PathMap[dict[_Run, None]] = PathMap()  # by material
        self._read: dict[str, _Surface] = {_UNBOUND: (0, np.nan, np.nan, 0, 0)}
        self._outdated: dict[_Run, None] = {}
        self.problems: dict[str, list[Problem]] = {}  # by material
        self.problems_changed = False
        self.surfaces = materials.surfaces_of([0])

    def bind(self, faces: list[list[Usd.Prim]]) -> list[int]:
        """For each gprim and its subsets, the first of the consecutive rows that hold their materials."""
        with quietly():  # older stages bind without applying the schema, which works
            found, _ = UsdShade.MaterialBindingAPI.ComputeBoundMaterials(list(chain.from_iterable(faces)), "full")
        paths = (_shared_path(material.GetPrim()) for material in found)
        return [self._first_row(tuple(next(paths) for _ in prims)) for prims in faces]

    def forget(self, path: str) -> None:
        """A prim has changed: read the materials in it or around it again at the next `update`."""
        for known in {*self._runs_of.under(path), *self._runs_of.values.keys() & path_and_ancestors(path)}:
            self._outdated |= self._runs_of.values[known]
            self._read.pop(known, None)
            self.problems_changed |= bool(self.problems.pop(known, None))

    def update(self) -> None:
        """Read the materials that are new or edited, and free the rows of those that are gone. Call it after `bind`."""
        if not self._outdated:
            return
        surfaces, unbound = self._grown(), self._read[_UNBOUND]
        for run in self._outdated:
            first, unread = self._first_rows[run], [path for path in run if path not in self._read]
            if all(prims := list(map(self._stage.GetPrimAtPath, unread))):
                for path, prim in zip(unread, prims, strict=True):
                    self._read[path], problems = self._read_material(prim)
                    if problems:
                        self.problems[path], self.problems_changed = problems, True
                surfaces[first : first + len(run)] = [self._read[path] for path in run]
            else:
                surfaces[first : first + len(run)] = unbound
                self._free(run)
        self._outdated = {}
        self._publish(surfaces)

    def add(self, table: materials.Table) -> int:
        """Append rows that stand for no material of the stage, and give the first."""
        first, self._row_count = self._row_count, self._row_count + len(table)
        surfaces = self._grown()
        surfaces[first:] = table
        self._publish(surfaces)
        return first

    @cached_property
    def first_intensity_row(self) -> int:
        """Where the rows for points' intensities start. They are added when first asked for."""
        return self.add(materials.intensity_surfaces())

    def _grown(self) -> materials.Table:
        return np.concatenate([self.surfaces, self.surfaces[:1].repeat(self._row_count - len(self.surfaces))])

    def _publish(self, surfaces: materials.Table) -> None:
        """Replace `surfaces` only if it differs, since sensors compare it by identity."""
        if surfaces.tobytes() != self.surfaces.tobytes():
            surfaces.setflags(write=False)
            self.surfaces = surfaces

    def _first_row(self, run: _Run) -> int:
        if run not in self._first_rows:
            spare = self._spare_rows[len(run)]
            self._first_rows[run] = spare.pop() if spare else self._row_count
            self._row_count, self._outdated[run] = max(self._row_count, self._first_rows[run] + len(run)), None
            for path in set(run) - {_UNBOUND}:
                (self._runs_of.values.get(path) or self._runs_of.set(path, {}))[run] = None
        return self._first_rows[run]

    def _free(self, run: _Run) -> None:
        self._spare_rows[len(run)].append(self._first_rows.pop(run))
        for path in set(run) - {_UNBOUND}:
            del self._runs_of.values[path][run]
            if not self._runs_of.values[path]:
                self._runs_of.remove(path)
                self._read.pop(path, None)
                self.problems_changed |= bool(self.problems.pop(path, None))

    def _read_material(self, prim: Usd.Prim) -> tuple[_Surface, list[Problem]]:
        path, problems = prim.GetPath().pathString, []
        labels: dict[str, list[str]] = {field: [] for field in _VOCABULARY}
        for field, valid in _VOCABULARY.items():
            for word in self._words(prim, field):
                if word in valid:
                    labels[field].append(word)
                else:
                    problems.append(Problem(path, f"unknown {field} label {word!r}; {_nearest(word, valid)}"))
        for name in prim.GetAuthoredPropertyNames():
            if name.startswith(LABEL_PREFIXES) and (field := name.rpartition(":")[2]) not in _VOCABULARY:
                problems.append(Problem(path, f"unknown attribute {name}; {_nearest(field, _VOCABULARY)}"))
        base, coating = ((labels[field] or ["none"])[0] for field in ("base", "coating"))
        colour, roughness = (self._shader_input(prim, names) for names in (_COLOUR_INPUTS, _ROUGHNESS_INPUTS))
        retro = prim.GetAttribute("sensorSim:laserRetro").Get(self._code)
        retro = retro if isinstance(retro, int | float) and retro > 0 else 0
        return (materials.material_id(base, coating, labels["attributes"]), colour, roughness, retro, 0), problems

    def _words(self, prim: Usd.Prim, field: str) -> Iterator[str]:
        """A label's words: it may be a token, a string or an array of either."""
        for prefix in LABEL_PREFIXES:
            attribute = prim.GetAttribute(prefix + field)
            if attribute and (value := attribute.Get(self._code)) is not None:
                text = " ".join(map(str, value)) if isinstance(value, Vt.TokenArray | Vt.StringArray) else str(value)
                yield from (_OLDER.get(word, word) for word in text.replace(",", " ").split())
                return

    def _shader_input(self, prim: Usd.Prim, names: Collection[str]) -> float:
        """The mean of the first of these inputs that the surface shader has as a constant."""
        with suppress(Tf.ErrorException):  # a broken network has no bearing on the labels
            outputs = UsdShade.Material(prim).GetSurfaceOutputs()
            shaders = [source.GetPrim() for output in outputs for source in output.GetValueProducingAttributes()]
            for found in filter(None, (UsdShade.Shader(shader).GetInput(name) for shader in shaders for name in names)):
                for attribute in found.GetValueProducingAttributes():
                    value = attribute.Get(self._code)
                    if isinstance(value, float | Gf.Vec3f | Gf.Vec3d):
                        return float(np.clip(np.mean(value), 0, 1))
        return np.nan


def _shared_path(material: Usd.Prim) -> str:
    """Instances of one prototype share the materials inside it."""
    if not material:
        return _UNBOUND
    return (material.GetPrimInPrototype() if material.IsInstanceProxy() else material).GetPath().pathString


def _nearest(word: str, valid: Collection[str]) -> str:
    by_case = {name.lower(): name for name in valid}
    return f"the nearest valid one is {by_case[difflib.get_close_matches(word.lower(), by_case, 1, 0)[0]]!r}"
