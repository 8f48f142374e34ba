"""Meshes to the builder's boxes and to the tracer's triangles, many at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import (
    Array,
    Buffer,
    Field,
    Input,
    Struct,
    Value,
    Vec,
    formula,
    from_bits,
    host,
    kernel,
    normalized,
    select,
)
from sensor_sim.compute.poses import apply
from sensor_sim.scene.arrays import Mesh
from sensor_sim.trace.building.split import store_row
from sensor_sim.trace.nodes import no_box, union
from sensor_sim.trace.placement import Corners
from sensor_sim.trace.surface import triangle_frame
from sensor_sim.trace.view import PRIMITIVE_QUADS


def _vector(buffer: Buffer, row: Value) -> Vec:
    return Vec(*(buffer[row * 3 + axis] for axis in range(3)))


class Batch(Struct):
    points = Input(np.float32)
    triangles = Input(np.int32)
    subsets = Input(np.int32)
    normals = Input(np.float32)
    mesh_of = Input(np.int32)  # for each triangle
    first_points = Input(np.int32)  # for each mesh, and one more
    first_triangles = Input(np.int32)
    first_normals = Input(np.int32)  # -1 if it has none
    centres = Input(np.float32)
    deforms = Field(bool)
    order = Input(np.int32)
    normals_used = Field(np.int32)
    boxes = Array(np.float32)
    primitives = Array(np.float32)
    stored_normals = Array(np.float32)

    def point(self, number: Any) -> Vec:
        return _vector(self.points, number)

    def corners(self, triangle: Value) -> Any:
        mesh = self.mesh_of[triangle]
        numbers = _vector(self.triangles, triangle) + self.first_points[mesh]
        return tuple(self.point(number) - _vector(self.centres, mesh) for number in numbers)


@kernel(grain=16, host_only=True)
def _bound_meshes(batch: Batch, mesh: Value) -> None:
    box = no_box()
    for number in range(batch.first_points[mesh], batch.first_points[mesh + 1]):
        box = union(box, (batch.point(number), batch.point(number)))
    store_row(batch.boxes, mesh, box)


@kernel(grain=1 << 15, host_only=True)
def _bound_triangles(batch: Batch, triangle: Value) -> None:
    a, b, c = batch.corners(triangle)
    store_row(batch.boxes, triangle, union(union((a, a), (b, b)), (c, c)))


@formula
def _store_normals(batch: Batch, source: Value, row: Value, corners: Corners) -> None:
    for k in range(3):
        normal = normalized(_vector(batch.normals, source * 3 + k))
        batch.stored_normals.store_quad(
            row * 3 + k, (*select(batch.deforms, apply(triangle_frame(corners), normal), normal), 0)
        )


@formula
def _store_triangle(batch: Batch, place: Value, triangle: Value, corners: Corners, normals_row: Value) -> None:
    first = select(batch.deforms, Vec(*map(from_bits, _vector(batch.triangles, triangle))), corners[0])
    pads = from_bits(batch.subsets[triangle]), from_bits(normals_row), 0
    for k, corner in enumerate((first, *corners[1:])):
        batch.primitives.store_quad(place * PRIMITIVE_QUADS + k, (*corner, pads[k]))


@kernel(grain=1 << 15, host_only=True)
def _arrange(batch: Batch, place: Value) -> None:
    triangle, mesh = batch.order[place], batch.mesh_of[place]
    corners, row = batch.corners(triangle), batch.first_normals[mesh]
    if row >= 0:
        start = row - batch.first_triangles[mesh]
        _store_normals(batch, start + triangle, start + place, corners)
        row = batch.normals_used + start + place
    _store_triangle(batch, place, triangle, corners, row)


def _joined(arrays: Sequence[Any], dtype: Any) -> NDArray[Any]:
    return np.ascontiguousarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [[]]), dtype)


def _starts(sizes: Any) -> NDArray[np.int32]:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


class MeshBatch:
    """Some rigid meshes, whose points are stored about their centres, or deforming ones, which keep their origin."""

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self.sizes = np.array([len(mesh.triangles) for mesh in meshes])
        smooth, first_triangles = np.array([mesh.normals is not None for mesh in meshes]), _starts(self.sizes)
        subsets = np.zeros(first_triangles[-1], np.int32)
        for mesh, first in zip(meshes, first_triangles, strict=False):
            if mesh.subsets is not None:
                subsets[first : first + len(mesh.subsets)] = mesh.subsets
        self._batch = batch = Batch(
            points=_joined([mesh.points for mesh in meshes], np.float32),
            triangles=_joined([mesh.triangles for mesh in meshes], np.int32),
            normals=_joined([mesh.normals for mesh in meshes if mesh.normals is not None], np.float32),
            subsets=subsets,
            mesh_of=np.repeat(np.arange(len(meshes), dtype=np.int32), self.sizes),
            first_points=_starts([len(mesh.points) for mesh in meshes]),
            first_triangles=first_triangles,
            first_normals=np.where(smooth, _starts(self.sizes * smooth)[:-1], -1).astype(np.int32),
            deforms=meshes[0].deforms,
            boxes=np.empty((len(meshes), 8), np.float32),
        )
        host().stream().run(batch, [(_bound_meshes, len(meshes))])
        self.smooth_count = batch.normals.size // 9
        low, high = batch.boxes[:, :3].astype(float), -batch.boxes[:, 4:7].astype(float)
        batch.centres = ((low + high) / 2 * (not batch.deforms)).astype(np.float32)
        self.centres = batch.centres.astype(float)
        self.half_sizes = np.maximum(high - self.centres, self.centres - low)

    def boxes(self) -> NDArray[np.float32]:
        """The box of each triangle."""
        batch = self._batch
        batch.boxes = boxes = host().empty((len(batch.mesh_of), 8), np.float32)
        host().stream().run(batch, [(_bound_triangles, len(boxes))])
        batch.boxes = None
        return boxes

    def arrange(
        self, order: NDArray[np.int32], primitives: NDArray[np.float32], normals: NDArray[np.float32], normals_used: int
    ) -> None:
        """Fill the triangles, and `smooth_count` rows of corner normals, in the tree's order."""
        batch = self._batch
        batch.order, batch.normals_used = order, normals_used
        batch.primitives, batch.stored_normals = primitives, normals
        host().stream().run(batch, [(_arrange, len(order))])
