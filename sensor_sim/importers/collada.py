"""COLLADA files as submeshes. pycollada reads the geometry and the nodes, and is shown nothing else to stumble on."""

import re
from collections.abc import Callable, Iterator
from functools import cache, reduce
from pathlib import Path
from xml.etree.ElementTree import Element

import collada
import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Geometry, Look, Submesh
from sensor_sim.rigid import Floats
from sensor_sim.scene.limits import LIMITS, check_limit
from sensor_sim.scene.xml import numbers, read_xml, where

_TRANSFORMS = "matrix", "translate", "rotate", "scale", "lookat"


def read_collada(
    path: Path, find_texture: Callable[[str], Path | None], edit: Callable[[Element], None] | None = None
) -> tuple[list[Submesh], str]:
    """The submeshes in metres, each named for its node, and the axis that the file says is up."""
    root = read_xml(path)
    if root.tag != "COLLADA":
        raise SensorSimError(f"{where(root)} is not <COLLADA>")
    for unit in root.findall("asset/unit[@meter]"):
        if "," in unit.attrib["meter"]:  # 3ds Max writes every number with its locale's decimal comma
            unit.set("meter", unit.attrib["meter"].replace(",", "."))
            for each in root.iter():
                each.text = each.text and re.sub(r"(?<=\d),(?=\d)", ".", each.text)
    if edit:
        edit(root)
    reader = _Reader(root, find_texture)
    scene = reader.target(root.find("scene/instance_visual_scene"), "visual_scene", root.find("*/visual_scene"))
    (metres,) = numbers(root.find("asset/unit"), [1], "meter")
    if scene is None:
        return [], "Z"
    reader.count(scene, 0)
    up = (root.findtext("asset/up_axis") or "").strip()[:1].upper() or "Y"
    return list(reader.submeshes(scene, np.diag([metres, metres, metres, 1]), "")), up


class _Reader:
    def __init__(self, root: Element, find_texture: Callable[[str], Path | None]) -> None:
        self._find = find_texture
        self._by_id = {(each.tag, each.get("id")): each for each in root.iter() if "id" in each.attrib}
        self._document = collada.Collada()
        self._document.tag = str  # our tags have no namespace
        self._counts: dict[Element, int] = {}
        self._primitives, self._look = cache(self._read_primitives), cache(self._read_look)

    def target(
        self, link: Element | None, tag: str, default: Element | None = None, attribute: str = "url"
    ) -> Element | None:
        url = "" if link is None else link.get(attribute, "")
        return self._by_id.get((tag, url.removeprefix("#")), default)

    def _needed(self, link: Element, tag: str, attribute: str = "url") -> Element:
        if (found := self.target(link, tag, attribute=attribute)) is None:
            raise SensorSimError(f"{where(link)}: the file has no <{tag}> {link.get(attribute)!r}")
        return found

    def _children(self, node: Element) -> list[Element]:
        return node.findall("node") + [self._needed(link, "node") for link in node.findall("instance_node")]

    def count(self, node: Element, depth: int) -> int:
        """Refuse nodes that instance themselves, or billions of others, without visiting the instances."""
        if depth > LIMITS["levels of nesting"]:
            raise SensorSimError(f"{where(node)} contains itself, or is nested too deeply")
        if node not in self._counts:
            self._counts[node] = len(node) + sum([self.count(child, depth + 1) for child in self._children(node)])
            check_limit("prims", self._counts[node], where(node))
        return self._counts[node]

    def submeshes(self, node: Element, matrix: Floats, name: str) -> Iterator[Submesh]:
        name = node.get("name", name) if node.tag == "node" else name
        steps = [step_matrix(step) for step in node if step.tag in _TRANSFORMS]
        if not np.isfinite(steps).all():  # SketchUp writes such nodes, and no viewer draws them
            return
        matrix = reduce(np.matmul, steps, matrix)
        for link in node.findall("instance_geometry") + node.findall("instance_controller"):
            geometry, placed = self._geometry(link, matrix)
            bound = {each.get("symbol"): each for each in link.iter("instance_material")}
            for symbol, triangles in self._primitives(geometry):
                look = self._look(self.target(bound.get(symbol), "material", attribute="target"))
                yield Submesh(name or node.get("id", "mesh"), triangles, placed[:3], look)
        for child in self._children(node):
            yield from self.submeshes(child, matrix, name)

    def _geometry(self, link: Element, matrix: Floats) -> tuple[Element, Floats]:
        """A skin is taken in its bind pose, and a morph as its base."""
        if link.tag == "instance_geometry":
            return self._needed(link, "geometry"), matrix
        source = self._needed(link, "controller").find("*[@source]")
        source = link if source is None else source
        bind_shape = numbers(source.find("bind_shape_matrix"), np.eye(4).ravel().tolist()).reshape(4, 4)
        morph = self.target(source, "controller", source, "source")
        base = None if morph is None else morph.find("morph")
        return self._needed(source if base is None else base, "geometry", "source"), matrix @ bind_shape

    def _read_primitives(self, geometry: Element) -> list[tuple[str | None, Geometry]]:
        """Each set of faces, with the symbol of its material."""
        for mesh in geometry.findall("mesh"):
            mesh[:] = [child for child in mesh if child.tag not in ("extra", "lines", "linestrips")]
        try:
            loaded = collada.geometry.Geometry.load(self._document, {}, geometry)
            return [(each.material, _triangles(each)) for each in loaded.primitives if len(each)]
        except Exception as error:  # it fails in many ways
            raise SensorSimError(f"{where(geometry)} cannot be read: {error}") from None

    def _read_look(self, material: Element | None) -> Look | None:
        effect = None if material is None else self.target(material.find("instance_effect"), "effect")
        if material is None or effect is None:
            return None
        try:
            colour = effect.find(".//diffuse/color")
            rgb = None if colour is None else tuple(map(float, (colour.text or "").split()))[:3]
            look = Look(rgb if rgb and len(rgb) == 3 else None, _opacity(effect), self._texture(effect))
            is_cut = look.texture and effect.find(".//transparent/texture") is not None  # as in Gazebo, by its alpha
            return look._replace(name=material.get("name") or material.get("id", ""), cutoff=0.5 if is_cut else None)
        except (ValueError, SensorSimError):  # a look is no reason to refuse a mesh
            return None

    def _texture(self, effect: Element) -> Path | str | None:
        texture = effect.find(".//diffuse/texture")
        name = "" if texture is None else texture.get("texture", "")
        parameters = {each.get("sid"): each for each in effect.iter("newparam")}
        for step in ("sampler2D/source", "surface/init_from"):
            if name in parameters:
                name = parameters[name].findtext(step, name).strip()
        if (image := self._by_id.get(("image", name))) is None:
            return None
        return self._find(file := "".join(image.itertext()).strip()) or file or None


def step_matrix(step: Element) -> Floats:
    """The [4, 4] matrix of a <matrix>, <translate>, <rotate>, <scale> or <lookat>."""
    try:
        kind = {"lookat": "LookAt"}.get(step.tag, step.tag.title())
        return np.array(getattr(collada.scene, f"{kind}Transform").load(None, step).matrix, float)
    except Exception as error:
        raise SensorSimError(f"{where(step)} cannot be read: {error}") from None


def _triangles(faces: collada.primitive.Primitive) -> Geometry:
    found = faces.triangleset() if isinstance(faces, collada.polylist.Polylist) else faces
    uvs = found.texcoordset[0][found.texcoord_indexset[0]].reshape(-1, 2) if found.texcoordset else None
    used, corners = np.unique(found.vertex_index, return_inverse=True)  # the sets of one geometry share its points
    normals = None if found.normal is None else found.normal.take(found.normal_index.ravel(), axis=0, mode="clip")
    if normals is not None and len(used) == len(normals):  # then they would be taken as the points'
        normals = normals[corners.ravel().argsort()]
    return Geometry(found.vertex[used], corners.reshape(-1, 3), uvs, normals=normals)


def _opacity(effect: Element) -> float:
    """An effect's opacity. Some exporters invert it, which would make solid things vanish, so 0 counts as 1."""
    transparent = effect.find(".//transparent[color]")
    if transparent is None:
        return 1.0
    colour = numbers(transparent.find("color"), [1, 1, 1, 1])
    (factor,) = numbers(effect.find(".//transparency/float"), [1])
    mode = transparent.get("opaque", "A_ONE")
    amount = factor * (colour[:3].mean() if mode.startswith("RGB") else colour[3])
    return float(np.clip(1 - amount if mode.endswith("ZERO") else amount, 0, 1)) or 1.0
