"""What a body looks like: a world's file or arrays, as a few shapes in the body's own frame."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Usd, UsdGeom

from sensor_sim.compute import host
from sensor_sim.compute.exchange import borrow
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.files import expand_user
from sensor_sim.importers import open_world
from sensor_sim.scene import Scene, materials
from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.content.rows import Rows, join, make_rows
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.usd.stage import FAR

Model = str | os.PathLike[str] | tuple[ArrayLike, ArrayLike]
Material = str | Sequence[str]


class BodyModel(NamedTuple):
    rows: Rows  # in metres with Z up; their `surface` is a row of `surfaces`
    surfaces: materials.Table
    label: str


def read_model(model: Model, scale: ArrayLike, material: Material | None) -> BodyModel:
    """Read a body's model. `scale` is one factor or one for each axis, and `material` replaces a file's labels."""
    stretch = np.diag(_factors(scale))
    if not isinstance(model, str | os.PathLike):
        found = BodyModel(make_rows([_mesh_of_arrays(model)], np.eye(3, 4)), materials.surfaces_of([0]), "")
    elif "://" not in os.fspath(model) and not (path := expand_user(model)).exists():
        raise SensorSimError(f"the model {path} does not exist")
    else:
        found = _read_stage(open_world(model), model)
    rows = merged(replace(found.rows, transform=stretch @ found.rows.transform), model)
    if material is None:
        return found._replace(rows=rows)
    surfaces = found.surfaces.copy()
    surfaces["material_id"], surfaces["laser_retro"], surfaces["measured"] = _material_id(material), 0, False
    return BodyModel(rows, surfaces, found.label)


def _factors(scale: ArrayLike) -> NDArray[np.float64]:
    try:
        factors = np.broadcast_to(np.asarray(scale, float), 3)
        if ((factors > 1e-9) & (factors < 1e9)).all():
            return factors
    except (TypeError, ValueError):
        pass
    raise SensorSimError(f"scale must be one positive number, or three, not {scale!r:.100}")


def _material_id(material: Material) -> int:
    words = material.replace(",", " ").split() if isinstance(material, str) else material
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise SensorSimError(f'material must be labels such as "steel" or "steel paint", not {material!r:.100}')
    vocabulary = materials.BASES, materials.COATINGS, materials.FLAGS
    known = {word for kind in vocabulary for word in kind}
    if unknown := [word for word in words if word not in known]:
        raise SensorSimError(f"material: there is no label {unknown[0]!r}{suggestion(unknown[0], known)}")
    bases, coatings, flags = ([word for word in words if word in kind and word != "none"] for kind in vocabulary)
    if len(bases) > 1 or len(coatings) > 1:
        raise SensorSimError(f"material: {material!r:.100} has more than one base or coating")
    return materials.material_id(bases[0] if bases else "none", coatings[0] if coatings else "none", flags)


def _mesh_of_arrays(arrays: tuple[ArrayLike, ArrayLike]) -> Mesh:
    name = "the model"
    try:
        vertices, triangles = (borrow(array, host(), host().stream()) for array in arrays)
    except (TypeError, ValueError, BufferError):
        raise SensorSimError(
            "a model must be the path of a mesh or any other world, or (vertices, triangles)"
        ) from None
    for what, array, kinds in (("vertices", vertices, "iuf"), ("triangles", triangles, "iu")):
        if array.shape[1:] != (3,) or not len(array) or array.dtype.kind not in kinds:
            wanted = "numbers" if "f" in kinds else "whole numbers"
            raise SensorSimError(f"{name}: {what} must be [n, 3] {wanted}, not {array.dtype} {list(array.shape)}")
    check_limit("triangles", len(triangles), name)
    if not 0 <= triangles.min() <= triangles.max() < len(vertices):
        span = f"{triangles.min()} to {triangles.max()}"
        raise SensorSimError(f"{name}: its triangles name vertices {span}, but it has {len(vertices)}")
    if not (abs(vertices.astype(float)) < FAR).all():
        raise SensorSimError(f"{name}: some of its vertices are NaN or infinite")
    return Mesh(vertices.astype(np.float32), triangles.astype(np.int32))


def _read_stage(stage: Usd.Stage, path: object) -> BodyModel:
    """All that a world shows at its start. As in a rig, it is in metres with Z up unless it says otherwise."""
    if not UsdGeom.StageHasAuthoredMetersPerUnit(stage):
        UsdGeom.SetStageMetersPerUnit(stage, 1)
    if not stage.HasAuthoredMetadata("upAxis"):
        UsdGeom.SetStageUpAxis(stage, "Z")
    scene = Scene(stage)
    scene.read_textures(images=False)
    rows = scene.snapshot(0)
    if not len(rows):
        raise SensorSimError(f"the model {path} has nothing that rays can hit")
    return BodyModel(rows, scene.surfaces, (*scene.classes[1:], "")[0])


def merged(rows: Rows, name: object) -> Rows:
    """The rows with their flat meshes as one and their smooth ones as another, so that a body is few movers."""
    meshes = np.array([isinstance(shape, Mesh) for shape in rows.shapes])[rows.shape]
    parts: dict[bool, list[Mesh]] = {}
    total = 0
    for row in np.flatnonzero(meshes):
        mesh = rows.shapes[rows.shape[row]]
        assert isinstance(mesh, Mesh)
        check_limit("triangles", total := total + len(mesh.triangles), name)
        parts.setdefault(mesh.normals is None, []).append(_placed(mesh, rows.transform[row], rows.surface[row]))
    return join([make_rows([_as_one(each) for each in parts.values()], np.eye(3, 4)), rows.take(~meshes)])


def _placed(mesh: Mesh, transform: NDArray[np.float64], surface: np.int32) -> Mesh:
    linear, normals = transform[:, :3], mesh.normals
    corners = slice(None, None, -1 if np.linalg.det(linear) < 0 else 1)  # a mirror would turn it inside out
    if normals is not None:
        turned = normals[:, corners] @ np.linalg.inv(linear)
        normals = (turned / np.linalg.norm(turned, axis=-1, keepdims=True)).astype(np.float32)
    subsets = np.full(len(mesh.triangles), surface) + (0 if mesh.subsets is None else mesh.subsets)
    points = (mesh.points @ linear.T + transform[:, 3]).astype(np.float32)
    uvs = None if mesh.uvs is None else mesh.uvs[:, corners]
    colours = None if mesh.colours is None else mesh.colours[:, corners]
    return Mesh(points, mesh.triangles[:, corners], normals, subsets, uvs=uvs, colours=colours)


def _as_one(meshes: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0, *(len(mesh.points) for mesh in meshes)], dtype=np.int32)
    triangles = np.concatenate([mesh.triangles + first for mesh, first in zip(meshes, firsts, strict=False)])
    points, normals, subsets = (
        None if getattr(meshes[0], name) is None else np.concatenate([getattr(mesh, name) for mesh in meshes])
        for name in ("points", "normals", "subsets")
    )
    assert points is not None
    uvs = _joined(meshes, "uvs", np.full((3, 2), np.nan, np.float32))
    colours = _joined(meshes, "colours", np.full(3, -1, np.int32))
    return Mesh(points, triangles, normals, subsets, uvs=uvs, colours=colours)


def _joined(meshes: Sequence[Mesh], name: str, blank: NDArray[Any]) -> NDArray[Any] | None:
    """An array that some of the meshes have, with `blank` for each triangle of the others."""
    if all(getattr(mesh, name) is None for mesh in meshes):
        return None
    arrays = (blank if (array := getattr(mesh, name)) is None else array for mesh in meshes)
    shapes = ((len(mesh.triangles), *blank.shape) for mesh in meshes)
    return np.concatenate(list(map(np.broadcast_to, arrays, shapes)))
