"""What a running world holds, from its `state` service. That has each model's SDF as it was loaded or spawned.

The SDF that `generate_world_sdf` writes serves only where the state has none, because it drops a sensor's frame.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from sensor_sim.errors import SensorSimError
from sensor_sim.ros.gazebo.actor_sdf import actor_sdf
from sensor_sim.ros.gazebo.transport import QUOTED, call, strings, unquoted
from sensor_sim.scene.xml import parse_xml

_FIELDS = re.compile(rb"^\s*(?:id:\s*(\d+)|type:\s*(\d+)(?:\s*component:\s*" + QUOTED + rb")?)", re.MULTILINE)
_EXPANDED = "global_entity_gen_config { expand_include_tags { data: true } }"
_KINDS = "Model", "Link", "Actor"
NO_SCENE = "It needs the SceneBroadcaster system, as Gazebo's own window does"


def component_type(name: str) -> int:
    """Gazebo numbers a type of component by the 64-bit FNV-1a hash of its name."""
    data = f"gz_sim_components.{name}".encode()
    return reduce(lambda value, byte: (value ^ byte) * 0x100000001B3 % 2**64, data, 0xCBF29CE484222325)


_USED = *_KINDS, "Name", "ParentEntity", "Pose", "ModelSdf", "SourceFilePath", "TrajectoryPose", "AnimationName"
COMPONENTS = {component_type(name): name for name in _USED}
Components = dict[str, bytes]  # by name


class Entity(NamedTuple):
    """A model, a link or an actor."""

    id: int
    tag: str  # its element in SDF
    name: str
    parent: int
    pose: str  # as in SDF, to six digits
    sdf: str
    file: str


class State:
    def __init__(self, world: str) -> None:
        self._world = world
        with ThreadPoolExecutor() as pool:
            paths = pool.submit(call, "/gazebo/resource_paths/get", "StringMsg_V")
            if not (reply := call(f"/world/{world}/state", "SerializedStepMap")).strip():
                raise SensorSimError(f"Gazebo's world '{world}' does not tell its state. {NO_SCENE}")
        self.resource_paths = [path for path in strings(paths.result()) if path and Path(path).is_dir()]
        self.components = _components(reply)
        self.entities = {entity.id: entity for entity in _entities(self.components)}
        self._children: dict[int, list[Entity]] = {}
        for entity in self.entities.values():
            self._children.setdefault(entity.parent if entity.parent in self.entities else 0, []).append(entity)
        self.models = self._children.get(0, [])  # and actors

    def name(self, entity: int) -> str | None:
        """The name of an entity of any kind, if the world has it."""
        return _text(self.components[entity], "Name") if entity in self.components else None

    def members(self, entity: Entity, scope: str = "") -> Iterator[tuple[str, Entity]]:
        """A model and then all the models and links in it, each with its scoped name and after its parent."""
        yield scope + entity.name, entity
        for child in self._children.get(entity.id, ()):
            yield from self.members(child, f"{scope}{entity.name}::")

    def element(self, entity: Entity) -> Element:
        """The SDF of a model or an actor of the world, with its present name and pose."""
        element = parse_xml(entity.sdf, entity.name).find(entity.tag) if entity.sdf else self._generated_element(entity)
        if element is None:
            raise SensorSimError(f"Gazebo does not tell the SDF of the {entity.tag} '{entity.name}'")
        has_links = entity.tag == "actor" and entity.id in self._children  # which its message leaves out
        if has_links and (whole := self._generated_element(entity)) is not None:
            element.extend(whole.iterfind("link"))
        element.set("name", entity.name)
        element.attrib.pop("placement_frame", None)
        element[:] = [child for child in element if child.tag != "pose"]
        SubElement(element, "pose").text = entity.pose
        self._locate(element, entity)
        return element

    def _locate(self, element: Element, entity: Entity) -> None:
        """Gives each part the file that it came from, where its relative paths start."""
        for each in element.iter() if entity.file else ():
            if hasattr(each, "file"):
                vars(each)["file"] = entity.file
        for child in self._children.get(entity.id, ()):
            if (inner := _named(element, child)) is not None:
                self._locate(inner, child)

    @cached_property
    def _generated(self) -> str:
        reply = call(f"/world/{self._world}/generate_world_sdf", "StringMsg", "SdfGeneratorConfig", _EXPANDED)
        # Gazebo takes model:// and package:// for relative paths, and puts the model's folder before them.
        return re.sub(r"(?<=<uri>)file://[^<]*?(?=\b\w+://)", "", "".join(strings(reply))) or "<sdf/>"

    def _generated_element(self, entity: Entity) -> Element | None:
        world = parse_xml(self._generated, entity.name).find("world")
        return None if world is None else _named(world, entity)


def _named(parent: Element, entity: Entity) -> Element | None:
    return next((each for each in parent.iterfind(entity.tag) if each.get("name") == entity.name), None)


def _components(reply: bytes) -> dict[int, Components]:
    """The components that we use, by entity and then by name."""
    found: dict[int, Components] = {}
    components: Components = {}
    for entity, kind, data in _FIELDS.findall(reply):
        if entity:
            components = found[int(entity)] = {}
        elif name := COMPONENTS.get(int(kind)):
            components[name] = unquoted(data)
    return found


def _entities(components: dict[int, Components]) -> Iterator[Entity]:
    for number, own in sorted(components.items()):
        if kind := next((each for each in _KINDS if each in own), None):
            name, pose, sdf, file = (_text(own, each) for each in ("Name", "Pose", "ModelSdf", "SourceFilePath"))
            if kind == "Actor":
                sdf = actor_sdf(own[kind], _text(own, "AnimationName") if "TrajectoryPose" in own else None)
            yield Entity(number, kind.lower(), name, int(own.get("ParentEntity", 0)), pose, sdf, file)


def _text(components: Components, name: str) -> str:
    return components.get(name, b"").decode(errors="replace")
