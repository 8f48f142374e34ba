"""Gives a prim's shapes the texture coordinates and the colours that its materials need."""

from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray
from pxr import Usd, UsdGeom

from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Mesh, Singles
from sensor_sim.scene.content.implicits import CUBE, SQUARE, ChangingPart
from sensor_sim.scene.content.meshes import MeshReader, Remeshed
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.triangulation import Triangulation
from sensor_sim.scene.looks.maps import OBJECT_SPACE, WORLD_SPACE
from sensor_sim.scene.looks.primvars import Primvar, colour_words, first_coordinates, projected

_Coordinates = Primvar | Floats | None  # a matrix takes the shape's points to where a texture is projected

# A Cube's and a Plane's points and faces are in the order in which USD draws them, which their primvars follow.
_CUBE_POINTS = [(1, 1, 1), (-1, 1, 1), (-1, -1, 1), (1, -1, 1), (-1, -1, -1), (-1, 1, -1), (1, 1, -1), (1, -1, -1)]
_CUBE_FACES = [0, 1, 2, 3, 4, 5, 6, 7, 0, 6, 5, 1, 4, 7, 3, 2, 0, 3, 7, 6, 4, 2, 1, 5]


def _unit_shape(points: Floats, faces: list[int]) -> tuple[Mesh, Triangulation]:
    """A mesh of quads, each of which shows a whole image."""
    corners = np.arange(len(faces), dtype=np.int32).reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].ravel()
    counts, indices = np.full(len(faces) // 4, 4, np.int32), np.array(faces, np.int32)
    cut = Triangulation(points.astype(np.float32), counts, indices, corners)
    triangles = cut.by_corner(indices)
    return Mesh(cut.points, triangles, uvs=projected(cut.points[triangles]) + np.float32(0.5)), cut


_UNIT_SHAPES = {
    CUBE: _unit_shape(np.multiply(_CUBE_POINTS, 0.5), _CUBE_FACES),
    SQUARE: _unit_shape(np.multiply(_CUBE_POINTS[:4], (0.5, 0.5, 0)), _CUBE_FACES[:4]),
}


@dataclass(frozen=True)
class Corners:
    """What the corners of one prim's triangles are to hold, by the names of its primvars."""

    prim: Usd.Prim
    authored: frozenset[str]
    read: Callable[[str, int, float], Primvar | None]  # a primvar of the prim, by its name, width and time code
    uvs: list[str]  # for the mesh and each of its subsets, or one for all; empty if none has a texture
    colour: str  # empty unless it varies
    opacity: str
    made: MutableMapping[Hashable, Mesh]  # so that like prims share their meshes

    def given_to(self, content: Part | Content, code: float) -> Part | Content:
        """A mesh's or an implicit shape's content, with these corners."""
        if isinstance(content, Remeshed):
            return content.changed(self._part)
        if isinstance(content, ChangingPart):  # only its matrix changes, unless it is curved
            shape = self._part(content.part_at(code), code).shape
            if isinstance(shape, Mesh):
                return ChangingPart(lambda code: Part(shape, content.part_at(code).matrix), code)
        return self._part(content, code) if isinstance(content, Part) else content

    def colours(self, code: float) -> tuple[Primvar | None, Primvar | None]:
        """The primvars of colour and of opacity, if they vary."""
        colour = self.read(self.colour, 3, code) if self.colour else None
        return colour, self.read(self.opacity, 1, code) if self.opacity else None

    def shared(self, mesh: Mesh, sources: list[_Coordinates], make: Callable[[], Mesh]) -> Mesh:
        """What `make` gives, unless it has been made of this mesh and the same sources."""
        digests = (each.digest if isinstance(each, Primvar) else each is None or each.tobytes() for each in sources)
        return self.made.get(key := (ref(mesh), *digests)) or self.made.setdefault(key, make())

    def _part(self, part: Part, code: float) -> Part:
        if not isinstance(mesh := part.shape, Mesh):
            return part
        uvs, colours = [self._coordinates(name, part, code) for name in self.uvs], self.colours(code)
        return Part(self.shared(mesh, [*uvs, *colours], lambda: self._mesh(mesh, uvs, colours, code)), part.matrix)

    def _coordinates(self, name: str, part: Part, code: float) -> _Coordinates:
        if name not in (OBJECT_SPACE, WORLD_SPACE):  # exporters often name a primvar that the mesh calls otherwise
            return self.read(name, 2, code) or self.read(first_coordinates(self.prim) or "st", 2, code)
        matrix = part.matrix
        if name == WORLD_SPACE:
            matrix = matrix * UsdGeom.Xformable(self.prim).ComputeLocalToWorldTransform(code)
        return np.array(matrix)[:, :3] * UsdGeom.GetStageMetersPerUnit(self.prim.GetStage())  # type: ignore[no-any-return]

    def _mesh(self, mesh: Mesh, sources: list[_Coordinates], colours: tuple[Primvar | None, ...], code: float) -> Mesh:
        unit = _UNIT_SHAPES.get(mesh)
        mesh, whole = (unit[0], unit[0].uvs) if unit else (mesh, None)

        @cache
        def cut() -> Triangulation | None:
            reader = MeshReader(self.prim, self.authored, lambda: self.prim, lambda _: None)
            return unit[1] if unit else reader.triangulation(code)

        def spread(primvar: Primvar) -> NDArray[Any]:
            if primvar.interpolation in ("vertex", "varying") and len(primvar.values) == len(mesh.points):
                return primvar.values[mesh.triangles]  # with no need to read its faces again
            faces = cut()
            assert faces is not None
            return primvar.by_corner(faces)

        uvs = [
            spread(each) if isinstance(each, Primvar) else whole if each is None else _projected(mesh, each)
            for each in sources
        ]
        words = packed_primvars(colours[0], colours[1], spread)
        if words is not None and (words == words[:, :1]).all():
            words = words[:, :1].copy()
        return replace(mesh, uvs=_by_subset(uvs, mesh), colours=words)


def packed_primvars(
    colour: Primvar | None, opacity: Primvar | None, spread: Callable[[Primvar], NDArray[np.int32]]
) -> NDArray[np.int32] | None:
    """Two primvars as `packed` words. Each is packed before it is `spread` over the corners, which are more."""
    words = spread(replace(colour, values=colour_words(colour.values, None))) if colour else None
    if opacity is None:
        return words
    return (-1 if words is None else words) & spread(replace(opacity, values=colour_words(None, opacity.values)))


def _by_subset(uvs: list[Singles | None], mesh: Mesh) -> Singles | None:
    if len(uvs) < 2:
        return uvs[0] if uvs else None
    merged = np.full((len(mesh.triangles), 3, 2), np.nan, np.float32)
    for subset, own in enumerate(uvs):
        if own is not None:
            merged[mesh.subsets == subset] = own[mesh.subsets == subset]
    return merged


def _projected(mesh: Mesh, matrix: Floats) -> Singles:
    return projected((mesh.points @ matrix[:3] + matrix[3])[mesh.triangles])
