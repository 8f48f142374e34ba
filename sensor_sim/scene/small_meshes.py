"""Reading many small meshes quickly. Most have the same faces as an earlier one, and many the same points too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from pxr import Usd, Vt

from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.geometry import Geometry
from sensor_sim.scene.meshes import Indices, cut_faces
from sensor_sim.scene.rows import Part
from sensor_sim.scene.stage import FAR
from sensor_sim.scene.usd_calls import attribute_of, child_names_of, may_vary, value_of

T = TypeVar("T")

MAX_CORNERS = 1024  # beyond this, a mesh's arrays cost more than the calls that check them


@dataclass
class _Faces(Generic[T]):
    """One list of faces, and the meshes that have it."""

    counts: Indices
    indices: Indices
    triangles: Indices
    meshes: dict[bytes, tuple[Geometry, list[T]]] = field(default_factory=dict)  # by their points, with their owners


class SmallMeshes(Generic[T]):
    """Reads meshes that have only points and faces. The first with some faces lends its triangles to the others.

    Whether that was right is checked for all of them together, by `misfits`.
    """

    def __init__(self) -> None:
        self._faces: dict[tuple[bytes, bytes, int], _Faces[T]] = {}

    def read(
        self, owner: T, prim: Usd.Prim, code: float, read_fully: Callable[[], Geometry], spend: Callable[[int], None]
    ) -> Geometry:
        """`spend` is told of new triangles."""
        first = attribute_of(prim, "points")
        second, third = attribute_of(prim, "faceVertexCounts"), attribute_of(prim, "faceVertexIndices")
        if may_vary(first) or may_vary(second) or may_vary(third):
            return read_fully()
        points, counts, indices = value_of(first, code), value_of(second, code), value_of(third, code)
        typed = type(points) is Vt.Vec3fArray and type(counts) is type(indices) is Vt.IntArray
        if not typed or max(len(points), len(indices)) > MAX_CORNERS or child_names_of(prim):
            return read_fully()
        key, data = (bytes(counts), bytes(indices), len(points)), bytes(points)
        faces = self._faces.get(key)
        if faces is None:
            geometry = read_fully()
            if isinstance(part := geometry.content, Part) and isinstance(part.shape, Mesh) and not geometry.notes:
                self._faces[key] = faces = _Faces(np.array(counts), np.array(indices), part.shape.triangles)
                faces.meshes[data] = geometry, [owner]
            return geometry
        if known := faces.meshes.get(data):
            known[1].append(owner)
            return known[0]
        spend(len(faces.triangles))
        geometry = Geometry(Part(Mesh(np.ndarray((key[2], 3), np.float32, data), faces.triangles)))
        faces.meshes[data] = geometry, [owner]
        return geometry

    def misfits(self) -> Iterator[T]:
        """The owners of the meshes whose points are not finite, or whose faces must be cut in another way."""
        for faces in self._faces.values():
            if (count := len(faces.meshes)) == 1:
                continue
            points = np.frombuffer(b"".join(faces.meshes), np.float32).reshape(count, -1, 3)
            fits = (abs(points) < FAR).all(axis=(1, 2))
            if faces.counts.max() > 3:
                firsts = np.arange(count, dtype=np.int32)[:, None] * points.shape[1]
                indices, total = (faces.indices + firsts).ravel(), count * len(faces.triangles)
                corners = cut_faces(points, np.tile(faces.counts, count), indices, total, int(faces.counts.max()))
                fits &= (indices[corners].reshape(count, -1) - firsts == faces.triangles.ravel()).all(axis=1)
            meshes = list(faces.meshes.values())
            yield from (owner for misfit in np.flatnonzero(~fits) for owner in meshes[misfit][1])
