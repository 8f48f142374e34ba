"""URDF and xacro robots. Rays see their visuals, and what only physics needs is not read."""

from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

from pxr import Usd

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Look, Prim, Submesh
from sensor_sim.importers.kinematics import Kinematics, origin_of
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.meshes import GLTF_SUFFIXES, read_mesh
from sensor_sim.importers.sdf.looks import stock_colour
from sensor_sim.importers.sdf.neighbours import settled_stage
from sensor_sim.importers.sdf.sensors import add_sensor
from sensor_sim.importers.xacro import expanded
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import numbers, read_xml, where

VISUAL = "urdfVisual"  # a key of a prim's custom data


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A world of one robot, with its root link at the origin and its joints at 0."""
    author = Author()
    add_robot(author, expanded(read_xml(path), path, locator), path, locator)
    return settled_stage(author)


def add_robot(author: Author, robot: Element, file: Path, locator: Locator) -> dict[str, Prim]:
    """Add an Xform for a <robot> of `file`, and give its links by name.

    Each link is a labelled Xform inside its parent link, so it is carried along until it is driven itself. The
    lidars and depth cameras of <gazebo> blocks are sensors in their links.
    """
    tree, visuals = Kinematics(robot), _Visuals(author, robot, file, locator)
    name = robot.get("name") or "robot"
    model = author.xform(author.root, name)
    links = {tree.links[0]: author.xform(model, tree.links[0], label=tree.links[0])}
    for joint in tree.joints:
        links[joint.child] = author.xform(links[joint.parent], joint.child, joint.rest(), label=joint.child)
    for link in robot.findall("link"):
        for visual in link.findall("visual"):
            if prim := visuals.add(links[link.attrib["name"]], visual, link):
                prim.customData[VISUAL] = True
    for block in robot.findall("gazebo"):
        if (reference := block.get("reference", "")) in links:  # as in Gazebo, a block for no link does nothing
            for sensor in block.findall("sensor"):
                add_sensor(author, links[reference], sensor, (name, reference))
    return links


class _Visuals:
    def __init__(self, author: Author, robot: Element, file: Path, locator: Locator) -> None:
        self._author, self._file, self._locator = author, file, locator
        self._submeshes = cache(_submeshes)
        defined = [*robot.findall("material"), *robot.findall("link/visual/material")]
        self._materials = {each.get("name"): each for each in reversed(defined) if len(each)}
        blocks = robot.findall("gazebo[material]")
        self._stock = {each.get("reference"): stock_colour(each.findtext("material", "").strip()) for each in blocks}

    def add(self, prim: Prim, visual: Element, link: Element) -> Prim | None:
        if (shape := visual.find("geometry/*")) is None:
            raise SensorSimError(f"{where(visual)} of the link {link.get('name')!r} has no shape in a <geometry>")
        author, name, pose = self._author, visual.get("name") or "visual", origin_of(visual)
        look = self._look(visual.find("material")) or Look(self._stock.get(link.get("name")))
        look = look._replace(one_sided=True)
        if shape.tag == "box":
            return author.box(prim, name, _sizes(shape, "size", 3), pose, look)
        if shape.tag == "sphere":
            return author.sphere(prim, name, _sizes(shape, "radius")[0], pose, look)
        if shape.tag in ("cylinder", "capsule"):
            add = author.cylinder if shape.tag == "cylinder" else author.capsule
            return add(prim, name, _sizes(shape, "radius")[0], _sizes(shape, "length")[0], pose, look)
        if shape.tag != "mesh":
            raise SensorSimError(f"{where(shape)} is not a box, sphere, cylinder, capsule or mesh")
        if not (uri := shape.get("filename", "").strip()):
            raise SensorSimError(f"{where(shape)} has no filename")
        if path := self._locator.require(uri, self._file, f"<mesh> of the link {link.get('name')}"):
            try:
                submeshes = [
                    each._replace(look=(each.look or look)._replace(one_sided=True)) for each in self._submeshes(path)
                ]
            except SensorSimError as error:
                raise SensorSimError(f"{where(shape)}: {error}") from None
            return author.mesh(prim, name, submeshes, pose, numbers(shape, [1, 1, 1], "scale"))
        return None

    def _look(self, material: Element | None) -> Look | None:
        if material is not None and not len(material):
            material = self._materials.get(material.get("name"))
        if material is None:
            return None
        try:
            *colour, opacity = numbers(material.find("color"), [1, 1, 1, 1], "rgba").tolist()
        except SensorSimError:  # a colour is no reason to refuse a robot
            return None
        uri = "".join(each.get("filename", "").strip() for each in material.findall("texture")[:1])
        image = self._locator.find(uri, self._file.parent) or uri or None
        has_colour = material.find("color") is not None
        return Look(tuple(colour) if has_colour else None, opacity, image, name=material.get("name", ""))


def _submeshes(path: Path) -> list[Submesh]:
    """A file's submeshes as rviz places them: it turns glTF upright, and ignores COLLADA's up axis."""
    mesh = read_mesh(path)
    return mesh.upright() if path.suffix.lower() in GLTF_SUFFIXES else mesh.submeshes


def _sizes(shape: Element, attribute: str, count: int = 1) -> Floats:
    if not shape.get(attribute, "").strip():
        raise SensorSimError(f"{where(shape)} has no {attribute}")
    return numbers(shape, [0] * count, attribute)
