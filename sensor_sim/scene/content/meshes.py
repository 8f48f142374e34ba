"""Meshes and tetrahedral meshes as triangles, with their normals, subsets and animation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pxr import Usd, UsdGeom

from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Mesh, Shape
from sensor_sim.scene.content.rows import Clip, Content, Part, Rows, at_rest, make_rows
from sensor_sim.scene.content.skin import Skin
from sensor_sim.scene.content.triangulation import ALL, Indices, Points, Triangulation, cut_faces, value_numbers
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.transforms.timeline import Epochs, Times
from sensor_sim.scene.usd.stage import FAR, UnusableError, prim_metres, read_array, sample_codes

PartReader = Callable[[float, Callable[[float], float]], Part | None]  # as `MeshReader.part`

_SHADING = ("normals", "subsets")
_TOPOLOGY = ("faceVertexCounts", "faceVertexIndices", "holeIndices", "tetVertexIndices", "surfaceFaceVertexIndices")


@dataclass(frozen=True, eq=False)
class Deforming(Mesh):
    """A mesh whose points come from `points_at(code, base code)`. With a `skin`, a kernel does the same faster."""

    deforms: bool = True
    points_at: Callable[[float, float], object] = field(kw_only=True)
    keys: Floats = field(kw_only=True)  # the time codes of its samples
    metres_per_unit: float = field(kw_only=True)  # where it is placed
    skin: Skin | None = None
    held: bool = False  # whether each sample holds until the next, where the points jump

    def posed(self, code: float, base: float) -> Points:
        """The points [points, 3] at a time code. A sample that cannot be used gives the typical pose."""
        points = np.asarray(self.points_at(code, base), np.float32)
        if points.shape != self.points.shape:
            if points.shape[1:] != (3,) or len(points) <= self.triangles.max():
                return self.points
            points = np.concatenate([points, self.points[len(points) :]])[: len(self.points)]
        usable = abs(points) < FAR
        return points if usable.all() else np.where(usable, points, self.points)


def deforming(mesh: Mesh, points_at: Callable[[float, float], object], keys: Floats, placed_by: Usd.Prim) -> Deforming:
    """A mesh with moving points, in the space of the prim `placed_by`."""
    stage = placed_by.GetStage()
    scale = prim_metres(placed_by, stage.GetStartTimeCode())
    arrays = mesh.points, mesh.triangles, mesh.normals, mesh.subsets
    held = stage.GetInterpolationType() == Usd.InterpolationTypeHeld
    return Deforming(*arrays, points_at=points_at, keys=keys, metres_per_unit=scale, held=held)


class MeshReader:
    """Reads one prim, and keeps `notes` of what was left out.

    `placed` gives the prim in the world, which differs for a native prototype's. `spend` is told of the triangles
    before they are made.
    """

    def __init__(
        self, prim: Usd.Prim, authored: Collection[str], placed: Callable[[], Usd.Prim], spend: Callable[[int], None]
    ) -> None:
        self._prim, self._authored, self._placed, self.spend = prim, authored, placed, spend
        self._attributes = {name: prim.GetAttribute(name) for name in (*_TOPOLOGY, "points") if name in authored}
        self.notes: dict[str, None] = {}
        self.subsets = [child for child in prim.GetChildren() if _binds_faces(child)]

    def read(self, code: float, part: PartReader | None = None) -> Part | Content | None:
        """The prim's content. `part` reads each stretch of time with one topology, in place of `self.part`."""
        part = part or self.part
        attributes = [self._attributes[name] for name in _TOPOLOGY if name in self._attributes]
        attributes += [subset.GetAttribute("indices") for subset in self.subsets]
        points = self._attributes.get("points") or self._prim.GetAttribute("points")
        sampled = points.ValueMightBeTimeVarying()
        resizes = sampled and len({np.shape(points.Get(code)) for code in sample_codes(points)}) > 1
        if resizes or any(attribute.ValueMightBeTimeVarying() for attribute in attributes):
            epochs = Epochs(attributes, sized=[points] if resizes else [])
            if len(epochs) > 1:
                return Remeshed(self, part, epochs, self._prim.GetPath())
        return part(code, lambda code: code)

    def part(self, code: float, within: Callable[[float], float]) -> Part | None:
        """The mesh with its topology at `code`. `within` gives the nearest time code at which that topology holds."""
        drifts = "velocities" in self._authored and self._prim.GetAttribute("velocities").GetNumTimeSamples() > 0
        mesh = self.mesh(code)
        if mesh is None:
            return None
        attribute = self._attributes["points"]
        if not (drifts or (attribute.ValueMightBeTimeVarying() and len(Epochs([attribute], at_most=2)) > 1)):
            return Part(mesh)
        usd, size = UsdGeom.PointBased(self._prim), len(mesh.points)

        def points_at(code: float, base: float) -> object:
            drifted = usd.ComputePointsAtTime(code, within(base)) if drifts else ()
            # In a layer with an offset, USD may carry forward the sample of another topology.
            return drifted if len(drifted) == size else attribute.Get(within(code))

        return Part(deforming(mesh, points_at, sample_codes(attribute), self._placed() or self._prim))

    def mesh(self, code: float) -> Mesh | None:
        """The triangles at one time, or None if there are none."""
        if (cut := self.triangulation(code)) is None:
            return None
        try:
            normals = self._normals(code, len(cut.points), cut.counts, cut.indices)
        except UnusableError as reason:
            normals = None
            self.notes.setdefault(f"its normals are ignored: {reason}")
        subsets = None
        if self.subsets:
            subsets = _by_triangle(self._subset_of_faces(code, len(cut.counts)), cut.counts)[cut.kept]
        if not len(triangles := cut.by_corner(cut.indices)):
            return None
        return Mesh(cut.points, triangles, None if normals is None else cut.by_corner(normals), subsets)

    def triangulation(self, code: float) -> Triangulation | None:
        """How its faces are cut at one time, or None if it has none."""
        counts, indices = self._faces(code)
        if not len(counts) and not len(indices):
            return None
        fewest, most = (int(counts.min()), int(counts.max())) if len(counts) else (0, 0)
        if fewest < 0 or (most * len(counts) if fewest == most else counts.sum()) != len(indices):
            raise UnusableError(f"faceVertexCounts do not add up to its {len(indices)} faceVertexIndices")
        if most < 3:
            raise UnusableError("no face has three corners")
        total = len(indices) - 2 * len(counts) if fewest >= 2 else int(np.maximum(counts - 2, 0).sum())
        self.spend(total)
        points = self._array("points", code, np.float32, 3)
        if indices.view(np.uint32).max() >= len(points):
            raise UnusableError(
                f"its indices run from {indices.min()} to {indices.max()}, but it has {len(points)} points"
            )

        corners = ALL if fewest == most == 3 else cut_faces(points, counts, indices, total, most)
        cut, keep = Triangulation(points, counts, indices, corners), None
        if "holeIndices" in self._authored:
            keep = _by_triangle(~np.isin(np.arange(len(counts)), self._array("holeIndices", code, np.int32)), counts)
        if not -FAR < points.min() <= points.max() < FAR:
            usable: Any = (abs(points) < FAR).all(axis=1)
            whole: Any = cut.by_corner(usable[indices]).all(axis=1)
            self.notes.setdefault(f"{np.count_nonzero(~whole)} triangles are skipped: their points are NaN or infinite")
            points = np.where(usable[:, None], points, points[usable.argmax()])
            keep = whole if keep is None else keep & whole
        flips = "orientation" in self._authored and self._prim.GetAttribute("orientation").Get() == "leftHanded"
        if keep is None and not flips:
            return cut
        kept = ALL if keep is None else keep
        corners = cut.by_corner(np.arange(len(indices), dtype=np.int32))[kept, :: -1 if flips else 1].ravel()
        return Triangulation(points, counts, indices, corners, kept)

    def _array(self, name: str, code: float, dtype: Any, width: int = 0) -> NDArray[Any]:
        return read_array(self._attributes.get(name) or self._prim.GetAttribute(name), code, dtype, width)

    def _faces(self, code: float) -> tuple[Indices, Indices]:
        if self._prim.GetTypeName() != "TetMesh":
            return self._array("faceVertexCounts", code, np.int32), self._array("faceVertexIndices", code, np.int32)
        faces = self._array("surfaceFaceVertexIndices", code, np.int32, 3)
        if not len(faces) and len(self._array("tetVertexIndices", code, np.int32, 4)):
            faces = np.array(UsdGeom.TetMesh.ComputeSurfaceFaces(UsdGeom.TetMesh(self._prim), code), np.int32)
        return np.full(len(faces), 3, np.int32), faces.ravel()

    def _normals(self, code: float, point_count: int, counts: Indices, indices: Indices) -> Points | None:
        """Unit normals for each of `indices`, if any are authored."""
        for name in ("primvars:normals", "normals"):
            if name in self._authored and len(normals := self._array(name, code, np.float32, 3)):
                break
        else:
            return None
        index = self._array(f"{name}:indices", code, np.int32) if f"{name}:indices" in self._authored else None
        if index is None or not len(index):
            index = np.arange(len(normals), dtype=np.int32)
        interpolation = self._prim.GetAttribute(name).GetMetadata("interpolation")
        numbers = value_numbers(index, interpolation, point_count, counts, indices)
        if index.view(np.uint32).max() >= len(normals):
            raise UnusableError(f"their indices run from {index.min()} to {index.max()}, but there are {len(normals)}")
        normals = unit_normals(normals).take(numbers, axis=0)
        if not np.isfinite(normals.sum()):
            raise UnusableError("some are zero, NaN or infinite")
        return normals

    def _subset_of_faces(self, code: float, face_count: int) -> Indices:
        """0 for the mesh's own material, else 1 + the position in `subsets`."""
        owners = np.zeros(face_count, np.int32)
        for number, subset in enumerate(self.subsets, 1):
            try:
                faces = read_array(subset.GetAttribute("indices"), code, np.int32)
            except UnusableError as reason:
                self.notes.setdefault(f"its subset {subset.GetName()} is ignored: {reason}")
                continue
            known = faces.view(np.uint32) < face_count
            if not known.all():
                self.notes.setdefault(f"its subset {subset.GetName()} names faces that it does not have")
            owners[faces[known]] = number
        return owners


class Remeshed(Content):
    """A mesh whose topology changes, or whose points come and go: another mesh in each epoch, read when needed."""

    def __init__(self, reader: MeshReader, part: PartReader, epochs: Epochs, path: object) -> None:
        self._reader, self._part, self._epochs, self._path = reader, part, epochs, path
        self._rows = lru_cache(32)(self._read)
        for epoch in range(len(epochs)):  # so that what is wrong with any of them is known now
            self._rows(epoch)
            reader.spend = lambda count: check_limit("triangles", count, path)  # only a few are kept at once

    def changed(self, change: Callable[[Part, float], Part]) -> "Remeshed":
        """The same with `change(part, time code)` applied to each epoch's mesh."""

        def part(code: float, within: Callable[[float], float]) -> Part | None:
            return (found := self._part(code, within)) and change(found, code)

        return Remeshed(self._reader, part, self._epochs, self._path)

    def _read(self, epoch: int) -> Rows | None:
        start = self._epochs.starts[epoch]
        try:
            part = self._part(start, lambda code: self._epochs.inside(epoch, code))
        except UnusableError as reason:
            self._reader.notes.setdefault(f"skipped from time code {start:g}: {reason}")
            return None
        return part and make_rows([part.shape], np.array(part.matrix).T[:3], span=self._epochs.span(epoch))

    def sample(self, times: Times) -> list[Clip]:
        return [Clip(rows, at_rest(times)) for epoch in self._epochs.during(times) if (rows := self._rows(epoch))]


def unit_normals(normals: Points) -> Points:
    """Normals [n, 3] scaled to unit length. Those with no length become NaN."""
    with np.errstate(all="ignore"):
        unit: Points = normals / np.sqrt(np.einsum("ni,ni->n", normals, normals))[:, None]
    return unit


def _by_triangle(by_face: NDArray[Any], counts: Indices) -> NDArray[Any]:
    return np.repeat(by_face, np.maximum(counts - 2, 0), axis=0)


def _binds_faces(prim: Usd.Prim) -> bool:
    return (
        prim.GetTypeName() == "GeomSubset"
        and prim.GetAttribute("elementType").Get() == "face"
        and any(name.startswith("material:binding") for name in prim.GetAuthoredPropertyNames())
    )


def edited_shape(old: Shape, new: Shape, moving: Usd.Prim | None) -> Shape:
    """What a prim that was read again should place. An equal mesh stays, so that the tracer's work on it does.

    For a prim that edits keep `moving`, a mesh with new points counts as deforming, so that they can have velocities.
    """
    if type(new) is not Mesh or not isinstance(old, Mesh) or not np.array_equal(old.triangles, new.triangles):
        return new
    if not np.array_equal(old.points, new.points):
        return deforming(new, lambda *_: new.points, np.empty(0), moving) if moving else new
    same = type(old) is Mesh and all(np.array_equal(getattr(old, name), getattr(new, name)) for name in _SHADING)
    return old if same else new
