"""The skeleton, weights and animation of a COLLADA file, as UsdSkel prims."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import count
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from pxr import Sdf, Vt

from sensor_sim import rigid
from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Prim, Submesh, Types, apply_schema, set_attribute, usd_matrix
from sensor_sim.importers.collada import step_matrix
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import numbers, read_xml

_STEPS = "matrix", "translate", "rotate", "scale"


class Track(NamedTuple):
    times_s: Floats
    poses: Floats  # [times, 3, 4], in the joint's parent

    def at(self, times_s: Floats) -> tuple[Floats, Floats]:
        """The positions and the quaternions."""
        place = np.interp(times_s, self.times_s, np.arange(len(self.times_s)))
        before, after, fraction = place.astype(int), np.ceil(place).astype(int), place % 1
        positions, linear = self.poses[:, :, 3], self.poses[:, :, :3]
        turns = rigid.quaternions(linear / np.linalg.norm(linear, axis=1, keepdims=True))
        moved = positions[before] + (positions[after] - positions[before]) * fraction[:, None]
        return moved, rigid.slerp(turns[before], turns[after], fraction)


Animation = dict[str, Track]  # by the name of the joint


class Skin:
    """A file with no skin has no `joints`. Lengths are in the file's unit."""

    def __init__(self, path: Path) -> None:
        root = read_xml(path)
        self._by_id = {f"#{each.get('id')}": each for each in root.iter() if "id" in each.attrib}
        (self.unit_m,) = numbers(root.find("asset/unit"), [1], "meter")
        self._inverse_binds: dict[str, Floats] = {}
        self._vertices: dict[bytes, tuple[Floats, list[str], Floats]] = {}  # by position: bound point, joints, weights
        self._numbers = count()
        try:
            self.animation = dict(self._read_tracks(root))
            for skin in root.iterfind("library_controllers/controller/skin"):
                self._read_weights(skin)
            scenes = root.findall("library_visual_scenes/visual_scene")
            self.joints = dict(each for scene in scenes for each in self._read_joints(scene, ""))
            self.rest = [_matrix(node) for node in self.joints.values()]
        except (KeyError, IndexError, ValueError) as error:
            raise SensorSimError(f"{path}: its <skin> or <animation> is broken: {error!r:.200}") from None
        self.names = [_name(node) for node in self.joints.values()]
        places = {path: place for place, path in enumerate(self.joints)}
        self.parents = [places.get(path.rpartition("/")[0], -1) for path in self.joints]

    def add(self, author: Author, parent: Prim, submeshes: list[Submesh], scale: float) -> Prim:
        """Add the skinned meshes, and give the SkelAnimation that poses them."""
        root = author.prim(parent, "skin", "SkelRoot", scale=scale * self.unit_m)
        skeleton, animation = author.prim(root, "skeleton", "Skeleton"), author.prim(root, "animation", "SkelAnimation")
        nodes = list(self.joints.values())
        index = {key: number for number, node in enumerate(nodes) for key in _keys(node)}
        binds = np.tile(np.eye(4), (len(nodes), 1, 1))
        for key in self._inverse_binds.keys() & index.keys():
            binds[index[key]] = np.linalg.pinv(self._inverse_binds[key])
        for prim in (skeleton, animation):
            set_attribute(prim, "joints", Types.TokenArray, list(self.joints), uniform=True)
        for name, matrices in (("bindTransforms", binds), ("restTransforms", self.rest)):
            set_attribute(skeleton, name, Types.Matrix4dArray, list(map(usd_matrix, matrices)), uniform=True)
        scales = np.linalg.norm(np.array(self.rest)[:, :3, :3], axis=1).astype(np.float16)
        set_attribute(animation, "scales", Types.Half3Array, Vt.Vec3hArray.FromNumpy(scales))
        set_attribute(animation, "translations", Types.Float3Array)
        set_attribute(animation, "rotations", Types.QuatfArray)
        _bind(skeleton, "skel:animationSource", animation)
        for submesh in submeshes:
            vertices = [self._vertices.get(point.tobytes()) for point in submesh.geometry.points.astype(np.float32)]
            if len(bound := list(filter(None, vertices))) < len(vertices):
                author.mesh(parent, submesh.name, [submesh], scale=scale)
                continue
            joints, weights = np.zeros((2, len(bound), max(1, *(len(names) for _, names, _ in bound))))
            for row, (_, names, own) in enumerate(bound):
                joints[row, : len(own)], weights[row, : len(own)] = [index.get(name, 0) for name in names], own
            weights[~weights.any(axis=1), 0] = 1
            points = np.array([point for point, _, _ in bound])
            mesh = author.triangles(root, submesh.name, replace(submesh.geometry, points=points))
            _add_influences(mesh, "Indices", Types.IntArray, joints.astype(np.int32))
            _add_influences(mesh, "Weights", Types.FloatArray, weights / weights.sum(axis=1, keepdims=True))
            _bind(mesh, "skel:skeleton", skeleton)
            author.bind(mesh, submesh.look)
        return animation

    def _words(self, holder: Element, path: str) -> list[str]:
        """The array in the <source> that an <input> names."""
        return "".join(self._by_id[holder.findall(path)[0].attrib["source"]].itertext()).split()

    def _input(self, holder: Element, semantic: str) -> Floats:
        return np.array(self._words(holder, f".//input[@semantic='{semantic}']"), float)

    def _read_tracks(self, root: Element) -> Iterator[tuple[str, Track]]:
        """The animation's channels that give whole matrices, as Blender and Gazebo's own actors do."""
        for channel in root.iter("channel"):
            sampler, node = self._by_id[channel.attrib["source"]], channel.attrib["target"].partition("/")[0]
            times_s, values = self._input(sampler, "INPUT"), self._input(sampler, "OUTPUT")
            if len(times_s) and len(values) == 16 * len(times_s) and f"#{node}" in self._by_id:
                yield _name(self._by_id[f"#{node}"]), Track(times_s, values.reshape(-1, 4, 4)[:, :3])

    def _read_weights(self, skin: Element) -> None:
        names, table = self._words(skin, "joints/input[@semantic='JOINT']"), skin.findall("vertex_weights")[0]
        self._inverse_binds |= zip(names, self._input(skin, "INV_BIND_MATRIX").reshape(-1, 4, 4), strict=True)
        offsets = {each.attrib["semantic"]: int(each.attrib["offset"]) for each in table.iterfind("input")}
        pairs = _integers(table, "v").reshape(-1, max(offsets.values()) + 1)
        joints, weights = np.array(names)[pairs[:, offsets["JOINT"]]], self._input(table, "WEIGHT")
        points = self._input(self._by_id[skin.attrib["source"]], "POSITION").reshape(-1, 3)
        shape = numbers(skin.find("bind_shape_matrix"), np.eye(4).ravel().tolist()).reshape(4, 4)
        bound, ends = points @ shape[:3, :3].T + shape[:3, 3], np.cumsum(_integers(table, "vcount"))[:-1]
        rows = zip(
            bound, map(list, np.split(joints, ends)), np.split(weights[pairs[:, offsets["WEIGHT"]]], ends), strict=True
        )
        self._vertices |= zip((point.tobytes() for point in points.astype(np.float32)), rows, strict=True)

    def _read_joints(self, parent: Element, above: str) -> Iterator[tuple[str, Element]]:
        """Each node by its UsdSkel path, from the topmost that the skin names. Gazebo too leaves out those above."""
        for node in parent.iterfind("node"):
            is_joint = above or not self._inverse_binds.keys().isdisjoint(_keys(node))
            path = f"{above}/joint{next(self._numbers)}" if is_joint else ""
            if is_joint:
                yield path[1:], node
            yield from self._read_joints(node, path)


def _name(node: Element) -> str:
    return node.get("name") or node.get("id", "")


def _keys(node: Element) -> list[str]:
    """What a skin may call a joint."""
    return [node.attrib[key] for key in ("id", "name", "sid") if key in node.attrib]


def _matrix(node: Element) -> Floats:
    return reduce(np.matmul, (step_matrix(step) for step in node if step.tag in _STEPS), np.eye(4))


def _integers(parent: Element, path: str) -> NDArray[np.int64]:
    return np.array((parent.findtext(path) or "").split(), np.int64)


def _bind(prim: Prim, relationship: str, target: Prim) -> None:
    apply_schema(prim, "SkelBindingAPI")
    Sdf.RelationshipSpec(prim, relationship, custom=False).targetPathList.explicitItems = [target.path]


def _add_influences(mesh: Prim, name: str, kind: Sdf.ValueTypeName, values: NDArray[np.generic]) -> None:
    primvar = set_attribute(mesh, f"primvars:skel:joint{name}", kind, values.ravel().tolist())
    primvar.SetInfo("interpolation", "vertex")
    primvar.SetInfo("elementSize", values.shape[1])
