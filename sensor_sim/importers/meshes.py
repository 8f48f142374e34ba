"""Mesh files as named submeshes: COLLADA, glTF, OBJ, STL and PLY."""

import io
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np
from pxr import Usd

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Geometry, Look, Submesh
from sensor_sim.importers.gltf import plain_gltf
from sensor_sim.importers.locate import Locator, check_content
from sensor_sim.importers.mesh_looks import mtl_looks
from sensor_sim.importers.ply import plain_ply
from sensor_sim.rigid import IDENTITY, Floats, compose, pose
from sensor_sim.scene.colour import linear
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.xml import read_text

if TYPE_CHECKING:
    import trimesh

GLTF_SUFFIXES = ".gltf", ".glb"
_TO_Z_UP = {"X": pose([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), "Y": pose([[1, 0, 0], [0, 0, -1], [0, 1, 0]])}


class MeshFile(NamedTuple):
    """A file's submeshes, in metres and along the axes that it is written in, which is how Gazebo takes them."""

    submeshes: list[Submesh]
    up_axis: str  # "X", "Y" or "Z": what the file or its format says

    def upright(self) -> list[Submesh]:
        """The submeshes, turned so that the file's up axis is z."""
        return moved(self.submeshes, _TO_Z_UP.get(self.up_axis, IDENTITY))


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A world of one mesh file. What has one name in it is one object, and the name is its class."""
    author, by_name = Author(), dict[str, list[Submesh]]()
    for submesh in read_mesh(path).upright():
        by_name.setdefault(submesh.name, []).append(submesh)
    for name, submeshes in by_name.items():
        author.mesh(author.xform(author.root, name, label=name), "mesh", submeshes)
    return author.stage()


def read_mesh(path: Path, edit_collada: Callable[[Element], None] | None = None) -> MeshFile:
    """Read a file. Keep the result to place it again, so that it is read and stored once."""
    if not path.is_file():
        raise SensorSimError(f"the mesh {path} {'is not a file' if path.exists() else 'does not exist'}")
    check_content(path)
    if path.suffix.lower() == ".dae":
        from sensor_sim.importers.collada import read_collada  # each library is imported only if it is needed

        found = MeshFile(*read_collada(path, _Beside(path.parent).find, edit_collada))
    else:
        found = MeshFile(_read_with_trimesh(path), "Y" if path.suffix.lower() in GLTF_SUFFIXES else "Z")
    if not found.submeshes:
        raise SensorSimError(f"the mesh {path} has no triangles")
    stored = {submesh.geometry for submesh in found.submeshes}
    check_limit("triangles", sum(len(geometry.triangles) for geometry in stored), path)
    if not all(0 <= each.triangles.min() <= each.triangles.max() < len(each.points) for each in stored):
        raise SensorSimError(f"the mesh {path} has faces that name vertices which it does not have")
    return found


def moved(submeshes: Iterable[Submesh], transform: Floats) -> list[Submesh]:
    return [each._replace(transform=compose(transform, each.transform)) for each in submeshes]


def placed_points(submesh: Submesh) -> Floats:
    """A submesh's points in the frame of the whole mesh."""
    return submesh.geometry.points @ submesh.transform[:, :3].T + submesh.transform[:, 3]


class _Beside:
    """The files that a mesh names. To trimesh it is a resolver."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.looks: dict[str, Look] = {}  # by the names that trimesh is shown

    def find(self, name: str) -> Path | None:
        """A file at its written path, or else where Gazebo looks: exporters often leave their own machine's path."""
        written = Path(unquote(name.strip()).removeprefix("file://").replace("\\", "/"))
        places = name, written, written.name, f"../materials/textures/{written.name}"
        return next(filter(os.path.isfile, (self._folder / place for place in places)), None)

    def get(self, name: str) -> bytes:
        if not (path := self.find(name)):
            raise FileNotFoundError(f"{name} does not exist")
        if path.suffix.lower() != ".mtl":
            return path.read_bytes()
        self.looks |= mtl_looks(read_text(path), lambda image: self.find(image) or _Beside(path.parent).find(image))
        return "\n".join(f"newmtl {each}" for each in self.looks).encode()

    __getitem__ = get


def _read_with_trimesh(path: Path) -> list[Submesh]:
    import trimesh

    kind = path.suffix.lower()[1:]
    try:
        content = {"ply": plain_ply, "stl": _plain_stl}.get(kind, Path.read_bytes)
        data, names = _plain_obj(read_text(path)) if kind == "obj" else (content(path), [])
        resolver = _Beside(path.parent)
        if f".{kind}" in GLTF_SUFFIXES:
            data, names, resolver.looks = plain_gltf(data, resolver.find)
        load = partial(trimesh.load_scene, file_type=kind, resolver=resolver, process=False, split_objects=True)
        try:
            scene = load(io.BytesIO(data))
        except Exception:  # a material is no reason to refuse a mesh
            scene = load(io.BytesIO(data), skip_materials=True)
        meshes = {
            key: _coloured(_geometry(mesh), mesh, _look(mesh, resolver), f".{kind}" in GLTF_SUFFIXES)
            for key, mesh in scene.geometry.items()
            if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)
        }
        if meshes and not any(geometry.points.any() for geometry, _ in meshes.values()):
            raise ValueError("its points are all zero, or this version of trimesh cannot decompress them")
        placed = [(node, *scene.graph[node]) for node in scene.graph.nodes_geometry]
    except Exception as error:  # each of its readers fails in its own way
        raise SensorSimError(f"{path} cannot be read as a mesh: {str(error) or 'it is damaged'}") from None

    def name_of(node: str) -> str:
        return (names and names[int(node.partition("_")[0])]) or path.stem

    return [
        Submesh(name_of(node), meshes[key][0], np.array(matrix[:3]), meshes[key][1])
        for node, matrix, key in placed
        if key in meshes
    ]


def _plain_stl(path: Path) -> bytes:
    """Binary STL without the padding that some exporters add, or else STL text in ASCII with plain line ends."""
    data = path.read_bytes()
    if 84 < (size := 84 + 50 * int.from_bytes(data[80:84], "little")) <= len(data):
        return data[:size]
    data = read_text(path).replace("\r", "\n").replace(",", ".").encode("ascii", "ignore")
    if re.search(rb"\n[ \t]*facet", data.lower().rpartition(b"endsolid")[2]):  # trimesh would drop that solid
        raise ValueError("it ends before its `endsolid`")
    return data


def _plain_obj(text: str) -> tuple[bytes, list[str]]:
    """OBJ text that trimesh cannot misread, in which each object or group is an object named by a number; and names.

    trimesh would count a negative index from the file's end, pass over indented lines, and add to the names.
    """
    lines, names, counts = ["o 0"], {"": 0}, {"v": 0, "vt": 0, "vn": 0}
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        word, *rest = line.partition("#")[0].split() or [""]
        if word in counts:
            counts[word] += 1
            rest = [" ".join(rest).replace(",", ".")]  # some exporters follow the locale
        elif word in ("o", "g"):
            word, rest = "o", [str(names.setdefault(" ".join(rest), len(names)))]
        elif word == "f" and "-" in line:
            corners = (zip(corner.split("/"), counts.values(), strict=False) for corner in rest)
            rest = ["/".join(str(int(i) + n + 1) if "-" in i else i for i, n in corner) for corner in corners]
        elif word in ("usemtl", "mtllib"):
            rest = line.split()[1:]
        elif word != "f":
            continue
        lines.append(" ".join([word, *rest]))
    return "\n".join(lines).encode(), list(names)


def _geometry(mesh: "trimesh.Trimesh") -> Geometry:
    uvs = np.asarray(getattr(mesh.visual, "uv", None))
    points = np.asarray(mesh.vertices)
    normals = mesh._cache["vertex_normals"]  # the file's own; the property would make some up
    return Geometry(points, np.asarray(mesh.faces), uvs if uvs.shape == (len(points), 2) else None, normals=normals)


def _look(mesh: "trimesh.Trimesh", beside: _Beside) -> Look | None:
    material = getattr(mesh.visual, "material", None)
    if look := beside.looks.get(getattr(material, "name", "")):
        return look
    content = getattr(getattr(material, "image", None), "fp", None)  # a PLY file's texture
    return Look(texture=content.getvalue()) if isinstance(content, io.BytesIO) else None


def _coloured(
    geometry: Geometry, mesh: "trimesh.Trimesh", look: Look | None, is_gltf: bool
) -> tuple[Geometry, Look | None]:
    """Adds an untextured mesh's vertex or face colours. In glTF they multiply the material's."""
    import trimesh

    visual = mesh.visual
    if visual.kind in ("vertex", "face"):
        stored = visual.vertex_colors if visual.kind == "vertex" else visual.face_colors
    elif (stored := getattr(visual, "vertex_attributes", {}).get("color")) is None or (look and look.texture):
        return geometry, look
    stored = np.asarray(stored)
    colours = trimesh.visual.to_rgba(stored / np.iinfo(stored.dtype).max if stored.dtype.kind == "u" else stored) / 255
    if not is_gltf:  # scanners leave any alpha
        return replace(geometry, colours=linear(colours[:, :3])), look
    if look and look.colour:
        colours, look = colours * (*look.colour, look.opacity), look._replace(colour=None)
    if look and look.cutoff is not None and (colours[:, 3] != look.opacity).any():
        return replace(geometry, colours=colours), look._replace(opacity=1.0)
    return replace(geometry, colours=colours[:, :3]), look
