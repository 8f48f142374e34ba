"""The tree of a URDF's links, and where its joints put them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np

from sensor_sim import rigid
from sensor_sim.errors import SensorSimError, listed, suggestion
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import numbers, where

MOVING = "revolute", "continuous", "prismatic"  # those that one position describes
_TYPES = *MOVING, "fixed", "floating", "planar"


@dataclass(frozen=True, eq=False)
class Joint:
    """A joint whose position is `multiplier` times that of `source`, plus `offset`. Most are their own source."""

    type: str
    parent: str
    child: str
    origin: Floats
    axis: Floats
    source: str
    multiplier: float
    offset: float

    def track(self, source_position: float = 0) -> list[float]:
        """The child link's x, y, z and quaternion in its parent's frame."""
        position = self.multiplier * source_position + self.offset
        position = position if math.isfinite(position) else math.nan  # the pose tree warns of it
        half = position / 2 if self.type != "prismatic" else 0
        return list(np.dot((1, position, math.cos(half), math.sin(half)), self._terms).tolist())

    def rest(self) -> Floats:
        """The child link's pose while the source is at 0."""
        track = np.array(self.track())
        return rigid.pose(rigid.rotations(track[3:]), track[:3]) if self.offset else self.origin

    @cached_property
    def _terms(self) -> Floats:
        """A track is linear in 1, the position, and the cosine and sine of half of it. Drivers send 1 kHz."""
        terms, turn = np.zeros((4, 7)), rigid.quaternions(self.origin)
        terms[0, :3], terms[2, 3:] = self.origin[:, 3], turn
        terms[1, :3] = self.origin[:, :3] @ self.axis * (self.type == "prismatic")
        terms[3, 3:] = *(turn[3] * self.axis + np.cross(turn[:3], self.axis)), -turn[:3] @ self.axis
        return terms


class Kinematics:
    """`links` and `joints` are in an order that has parents first, so `links[0]` is the root."""

    def __init__(self, robot: Element) -> None:
        if robot.tag != "robot":
            raise SensorSimError(f"{where(robot)} is not a URDF's <robot>")
        links = _by_name(robot.findall("link"))
        if not links:
            raise SensorSimError(f"{where(robot)} has no <link>; a file of macros must be included by one that has")
        elements = _by_name(robot.findall("joint"))
        children: dict[str, list[Joint]] = {link: [] for link in links}
        roots = dict.fromkeys(links)
        for element in elements.values():
            joint = _read_joint(element, elements, links)
            if joint.child not in roots:
                raise SensorSimError(f"{where(element)} gives the link {joint.child!r} a second parent")
            del roots[joint.child]
            children[joint.parent].append(joint)
        if len(roots) > 1:
            raise SensorSimError(f"{where(robot)} has more than one root link: no joint leads to {listed(roots)}")
        self.links, self.joints = list(roots), list[Joint]()
        for link in self.links:  # it grows on the way
            self.joints += children[link]
            self.links += [joint.child for joint in children[link]]
        if loop := sorted(links.keys() - set(self.links)):
            raise SensorSimError(f"{where(robot)}: its joints form a loop, among the links {listed(loop)}")


def origin_of(element: Element) -> Floats:
    """The pose that an element's <origin> gives it."""
    origin = element.find("origin")
    xyz = numbers(origin, [0, 0, 0], "xyz")
    if origin is not None and "rpy" not in origin.attrib and (turn := numbers(origin, [0] * 4, "quat_xyzw")).any():
        return rigid.pose(rigid.rotations(turn / np.linalg.norm(turn)), xyz)  # from URDF 1.1 on
    return rigid.from_xyz_rpy(xyz, numbers(origin, [0, 0, 0], "rpy"))


def _by_name(elements: list[Element]) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in elements:
        if not (name := element.get("name")):
            raise SensorSimError(f"{where(element)} has no name")
        if found.setdefault(name, element) is not element:
            raise SensorSimError(f"{where(element)} is the second of that name")
    return found


def _named(element: Element, tag: str, attribute: str, among: Mapping[str, Element]) -> str:
    """What a child of a joint names, such as `<parent link="base">`."""
    child = element.find(tag)
    name = "" if child is None else child.get(attribute, "")
    if name not in among:
        raise SensorSimError(f"{where(element)}: its <{tag}> {name!r} is no {attribute}{suggestion(name, among)}")
    return name


def _read_joint(element: Element, joints: Mapping[str, Element], links: Mapping[str, Element]) -> Joint:
    if (kind := element.get("type", "")) not in _TYPES:
        raise SensorSimError(f"{where(element)}: its type is {kind!r}, not one of {', '.join(_TYPES)}")
    axis = numbers(element.find("axis") if kind in MOVING else None, [1, 0, 0], "xyz")
    if not axis.any():
        raise SensorSimError(f"{where(element)}: its <axis> has no length")
    ends = _named(element, "parent", "link", links), _named(element, "child", "link", links)
    source, multiplier, offset, seen = element, 1.0, 0.0, {element}
    while kind in MOVING and (mimic := source.find("mimic")) is not None:
        offset += multiplier * numbers(mimic, [0], "offset")[0]
        multiplier *= numbers(mimic, [1], "multiplier")[0]
        if (source := joints[_named(source, "mimic", "joint", joints)]) in seen:
            raise SensorSimError(f"{where(source)} mimics itself")
        seen.add(source)
    return Joint(
        kind, *ends, origin_of(element), axis / np.linalg.norm(axis), source.attrib["name"], multiplier, offset
    )
