"""Actors: skins and links that follow a script, as keyframes."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from pxr import Sdf, Vt

from sensor_sim.importers.authoring import Author, Prim, usd_matrix
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.sdf.bvh import read_bvh
from sensor_sim.importers.sdf.elements import is_true, number, text
from sensor_sim.importers.sdf.includes import file_of, require
from sensor_sim.importers.sdf.scripts import Script, Trajectory, common_duration_s
from sensor_sim.importers.sdf.skins import Animation, Skin, Track
from sensor_sim.importers.sdf.visuals import Visuals
from sensor_sim.rigid import Floats
from sensor_sim.scene.xml import where

logger = logging.getLogger(__name__)

STEERED = "sensorSim:steered"  # an attribute of an <actor> that a plugin moves, whose root joint is then at rest


class _Clip(NamedTuple):
    """An <animation>."""

    tracks: Animation
    follows_distance: bool = False  # so that feet do not slide

    @property
    def length_s(self) -> float:
        return max((float(track.times_s[-1]) for track in self.tracks.values()), default=0)

    def clock_s(self, root: str, trajectory: Trajectory | None, times_s: Floats) -> Floats:
        """The times within the clip that play at some times of a trajectory."""
        if trajectory and self.follows_distance and (track := self.tracks.get(root)):
            reached, walked_m = np.maximum.accumulate(track.poses[:, 0, 3]), trajectory.walked_m(times_s)
            if reached[-1] > max(reached[0], 0) + 1e-6 and walked_m.any():
                return np.interp(walked_m % reached[-1], reached, track.times_s)
        return times_s % self.length_s if trajectory and self.length_s else times_s


class Actor(NamedTuple):
    script: Script
    body: Prim
    skin: Skin | None = None
    animation: Prim | None = None
    clips: tuple[_Clip, ...] = ()  # one for each trajectory, or else one
    is_steered: bool = False

    def keyframe(self, start_s: float, end_s: float) -> None:
        """Author the keyframes of a span of time, in place of any others."""
        times_s = self.script.sample_times(start_s, end_s)
        index, own_s = self.script.locate(times_s)
        with Sdf.ChangeBlock():
            if self.script.trajectories:
                poses = np.empty((len(times_s), 3, 4))
                for stretch, trajectory in enumerate(self.script.trajectories):
                    poses[index == stretch] = trajectory.at(own_s[index == stretch])
                _key(self.body.attributes["xformOp:transform"], times_s, map(usd_matrix, poses))
            if self.skin and self.animation:
                positions, turns = self._joints(self.skin, index, own_s)
                _key(self.animation.attributes["translations"], times_s, map(Vt.Vec3fArray.FromNumpy, positions))
                _key(self.animation.attributes["rotations"], times_s, map(Vt.QuatfArray.FromNumpy, turns))

    def _joints(self, skin: Skin, index: NDArray[np.intp], own_s: Floats) -> tuple[NDArray[np.float32], ...]:
        """The joints' positions and quaternions, at times within trajectories."""
        positions, turns = (np.zeros((len(own_s), len(skin.names), size), np.float32) for size in (3, 4))
        for stretch, clip in enumerate(self.clips):
            now, trajectory = index == stretch, self.script.trajectories[stretch] if self.script.trajectories else None
            clock_s = clip.clock_s(skin.names[0], trajectory, own_s[now])
            clock_s, repeats = np.unique(clock_s.round(4), return_inverse=True)
            for joint, (name, rest) in enumerate(zip(skin.names, skin.rest, strict=True)):
                track = clip.tracks.get(name) if joint or not self.is_steered else None
                position, turn = (track or Track(np.zeros(1), rest[None, :3])).at(clock_s)
                positions[now, joint], turns[now, joint] = position[repeats], turn[repeats]
        if self.script.trajectories:  # they carry the root joint
            positions[:, 0] = 0
        return positions, turns


class Actors:
    """A world's actors. They are keyframed last, when it is known how long the stage must play."""

    def __init__(self, author: Author, locator: Locator, visuals: Visuals) -> None:
        self._author, self._locator, self._visuals = author, locator, visuals
        self._skin, self._capture = cache(Skin), cache(read_bvh)
        self.added: list[Actor] = []

    def add(self, prim: Prim, element: Element) -> Prim:
        """Gives the child of the actor's prim that its script moves."""
        body, uri = self._author.xform(prim, "script"), text(element, "skin/filename")
        self._author.layer.timeCodesPerSecond = 1
        path = require(self._locator, uri, element) if uri else None
        skin = None
        if path:
            submeshes, scale = self._visuals.mesh(element, path), number(element, "skin/scale", 1)
            if not (path.suffix.lower() == ".dae" and (skin := self._skin(path)).joints):
                self._author.mesh(body, "skin", submeshes, scale=scale)
        if not (skin and skin.joints):
            self.added.append(Actor(Script(element, 0), body))
            return body
        clips = {each.get("name", ""): self._clip(each, skin) for each in element.iterfind("animation")}
        own, is_steered = _Clip(skin.animation), STEERED in element.attrib
        unscripted = next(iter(clips.values()), own) if is_steered else own
        script = Script(element, unscripted.length_s)
        played = tuple(clips.get(each.animation, own) for each in script.trajectories) or (unscripted,)
        animation = skin.add(self._author, body, submeshes, scale)
        self.added.append(Actor(script, body, skin, animation, played, is_steered))
        return body

    def animate(self, duration_s: float | None = None) -> None:
        """Author the keyframes, by default for as long as all the scripts need. Then a stage loops if any does."""
        layer, scripts = self._author.layer, [actor.script for actor in self.added]
        duration_s = duration_s or common_duration_s(scripts)
        if scripts and duration_s:
            layer.startTimeCode, layer.endTimeCode = 0, duration_s
            layer.customLayerData = {"sensorSim:loop": any(script.loops for script in scripts)}
        for actor in self.added:
            actor.keyframe(0, duration_s)

    def _clip(self, element: Element, skin: Skin) -> _Clip:
        uri = text(element, "filename")
        path = self._locator.find(uri, file_of(element).parent)
        kind, tracks = path and path.suffix.lower(), Animation()
        if path and kind == ".bvh":
            tracks = self._capture(path, number(element, "scale", 1) / skin.unit_m, skin)
        elif path and kind == ".dae":
            tracks = self._skin(path).animation
        if not tracks:
            message = "%s: '%s' is no COLLADA or BVH animation of this skeleton, so the skin's own plays"
            logger.warning(message, where(element), uri)
        return _Clip(tracks or skin.animation, is_true(text(element, "interpolate_x")))


def _key(attribute: Sdf.AttributeSpec, times_s: Floats, values: Iterable[object]) -> None:
    attribute.ClearInfo("timeSamples")
    layer, path = attribute.layer, attribute.path
    for time_s, value in zip(times_s.tolist(), values, strict=True):
        layer.SetTimeSample(path, time_s, value)
