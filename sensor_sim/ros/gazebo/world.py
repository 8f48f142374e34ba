"""A stage that holds what a running Gazebo world holds."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from pxr import Sdf, Usd

from sensor_sim import rigid
from sensor_sim.errors import SensorSimError
from sensor_sim.importers import report_missing, sdf
from sensor_sim.importers.authoring import usd_matrix
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.sdf.actors import Actor
from sensor_sim.rig import Options, Rig
from sensor_sim.rigid import Floats
from sensor_sim.ros.gazebo.actors import ActorKeyframes, ActorPoses
from sensor_sim.ros.gazebo.motion import Motion, Part
from sensor_sim.ros.gazebo.state import Entity, State
from sensor_sim.ros.gazebo.transport import Lines, Poses
from sensor_sim.scene import Scene

logger = logging.getLogger(__name__)

Editing = Callable[[], AbstractContextManager[None]]  # within it, sensors may come and go


class Model(NamedTuple):
    source: tuple[str, str, list[int]]  # its name, SDF and entities: if any of these changes, it is another model
    parts: dict[int, Part]  # by entity. There are none if it could not be read


class LiveWorld:
    """Make it, run its `stage`, `attach` what runs that, and then `follow` each message of poses in turn."""

    def __init__(self, name: str, options: Options, poses: Poses, changes: Lines) -> None:
        changes.clear()
        self._name, self._options, self._changes, self._state = name, options, changes, State(name)
        self._unanswered_s = math.inf  # when Gazebo last failed to tell its state, unless it has since
        self._actor_poses, self._keyframes, actors = ActorPoses(changes), ActorKeyframes(), list[Actor]()
        self._actor_poses.restart(self._state)
        self._poses = poses = self._actor_poses.added_to(poses, 0)
        present = self._present(poses)
        root, locator = Element("sdf"), self._locator()
        SubElement(root, "world", name=name).extend(map(self._state.element, present))
        self.stage = sdf.read_document(root, locator, actors)
        report_missing(locator, "Gazebo's world", options.skip_missing_assets)
        paths = sdf.scoped_paths(self.stage.GetDefaultPrim())
        self._models = {entity.id: self._placed(entity, paths, poses) for entity in present}
        for entity, actor in zip((each for each in present if each.tag == "actor"), actors, strict=True):
            self._keyframes.add(entity.id, [actor], poses.stamp_ns)

    def attach(self, scene: Scene, rig: Rig, editing: Editing) -> None:
        self._scene, self._rig, self._editing, self._motion = scene, rig, editing, Motion(scene)
        self._set_moving(self._poses, self._poses)

    def follow(self, poses: Poses, heard_s: float) -> bool:
        """Takes a message with the time that it came. Returns whether entities came or went."""
        before, is_reset = self._poses, poses.stamp_ns < self._poses.stamp_ns
        is_stale = is_reset or heard_s > self._unanswered_s or len(self._changes) == self._changes.maxlen
        if is_stale:
            self._changes.clear()
            self._read_state()
            self._actor_poses.restart(self._state)
        poses = self._actor_poses.added_to(poses, heard_s)
        changed = [entity for entity, entry in poses.entries.items() if entry != before.entries.get(entity)]
        fresh = [entity for entity in changed if _name(poses, entity) != _name(before, entity)]
        if is_edited := bool(is_stale or fresh or len(poses.entries) != len(before.entries)):
            self._update_models(poses, fresh)
        if is_reset or not self._motion.rows.keys() >= set(changed):
            self._set_moving(before, poses)
        if is_reset:
            self._motion.rewind(poses)
        self._motion.record(poses)
        self._keyframes.advance(poses.stamp_ns)
        self._poses = poses
        return is_edited

    def links_named(self, frame: str) -> list[int]:
        """The links that a tf frame names, as `link` or as `model/link`."""
        ending = "::" + frame.replace("/", "::")
        parts = (each for model in self._models.values() for each in model.parts.items())
        return [entity for entity, part in parts if entity not in self._models and f"::{part.name}".endswith(ending)]

    def pose_in_world(self, entity: int) -> Floats | None:
        """A model's or a link's newest pose, unless it has gone."""
        if entity not in self._poses.entries or entity not in self._state.entities:
            return None
        own, outer = _matrix(self._poses, entity), self.pose_in_world(self._state.entities[entity].parent)
        return own if outer is None else rigid.compose(outer, own)

    def _present(self, poses: Poses) -> list[Entity]:
        """The state may be ahead of the poses."""
        return [each for each in self._state.models if each.name == _name(poses, each.id)]

    def _source(self, entity: Entity) -> tuple[str, str, list[int]]:
        return entity.name, entity.sdf, [each.id for _, each in self._state.members(entity)]

    def _locator(self) -> Locator:
        return Locator([*self._options.asset_roots, *self._state.resource_paths])

    def _read_state(self) -> None:
        try:
            self._state, self._unanswered_s = State(self._name), math.inf
        except SensorSimError as error:
            self._unanswered_s = time.monotonic()
            logger.warning("new models wait until Gazebo answers: %s", error)

    def _update_models(self, poses: Poses, fresh: Iterable[int]) -> None:
        if any(self._state.name(entity) != _name(poses, entity) for entity in fresh):
            self._read_state()
        present = {entity.id: entity for entity in self._present(poses)}
        gone = [
            number
            for number, model in self._models.items()
            if model.source[0] != _name(poses, number)
            or (number in present and model.source != self._source(present[number]))
        ]
        if gone or present.keys() - self._models.keys():
            with self._editing():
                for number in gone:
                    self._remove(number)
                for entity in (each for each in present.values() if each.id not in self._models):
                    self._add(entity, poses)

    def _add(self, entity: Entity, poses: Poses) -> None:
        locator, self._models[entity.id] = self._locator(), Model(self._source(entity), {})
        try:
            element, actors = self._state.element(entity), list[Actor]()
            prim = sdf.add_model(self.stage.GetDefaultPrim(), element, locator, self._name, actors)
            assert prim
            self._keyframes.add(entity.id, actors, poses.stamp_ns)
            self._models[entity.id] = self._placed(entity, sdf.scoped_paths(prim), poses)
            self._rig.adopt(prim)
            logger.info("added the %s '%s'", entity.tag, entity.name)
        except SensorSimError as error:
            logger.error("the %s '%s' is not simulated in full: %s", entity.tag, entity.name, error)
        for problem in locator.problems():
            logger.log(logging.WARNING if self._options.skip_missing_assets else logging.ERROR, "%s", problem)

    def _remove(self, number: int) -> None:
        model = self._models.pop(number)
        self._motion.remove(model.parts)
        self._keyframes.remove(number)
        if model.parts:
            for layer in (self.stage.GetSessionLayer(), self.stage.GetRootLayer()):  # the rig edits the first
                with Usd.EditContext(self.stage, layer):
                    self.stage.RemovePrim(model.parts[number].path)
            logger.info("removed '%s'", model.source[0])

    def _placed(self, entity: Entity, paths: dict[str, Sdf.Path], poses: Poses) -> Model:
        """Puts a model's prims where Gazebo has them now. An actor's links go where its script takes them."""
        members = [(name, each) for name, each in self._state.members(entity) if name in paths]
        members = members[:1] if entity.tag == "actor" else members
        parts = {
            each.id: Part(name, str(paths[name]), each.parent) for name, each in members if each.id in poses.entries
        }
        transforms = {
            each: self.stage.GetAttributeAtPath(f"{part.path}.xformOp:transform") for each, part in parts.items()
        }
        with Sdf.ChangeBlock():
            for each, transform in transforms.items():
                transform.Set(usd_matrix(_matrix(poses, each)))
        return Model(self._source(entity), parts)

    def _set_moving(self, before: Poses, poses: Poses) -> None:
        """A model is part of the still scene, which costs nothing, until it first moves or if it carries a sensor."""
        carriers = {str(prefix) for path in self._scene.sensor_paths for prefix in Sdf.Path(path).GetPrefixes()}
        starting: dict[bool, dict[int, Part]] = {}
        since = Poses(before.stamp_ns, poses.entries | before.entries)
        for number, (_, parts) in self._models.items():
            if parts and number not in self._motion.rows:
                has_sensors = parts[number].path in carriers
                if has_sensors or any(since.entries.get(each) != poses.entries.get(each) for each in parts):
                    starting.setdefault(has_sensors, {}).update(
                        each for each in parts.items() if each[0] in since.entries
                    )
        for has_sensors, parts in starting.items():
            self._motion.add(parts, has_sensors, since)


def _name(poses: Poses, entity: int) -> str | None:
    return poses.entries[entity].get("name", "") if entity in poses.entries else None


def _matrix(poses: Poses, entity: int) -> Floats:
    pose = np.array(poses.pose(entity))
    return rigid.pose(rigid.rotations(pose[3:]), pose[:3])
