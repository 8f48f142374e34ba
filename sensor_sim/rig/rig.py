"""A rig: the sensors that a parameter file adds to a stage or retunes, and the outside poses that prims follow."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from sensor_sim import rigid
from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.importers import World, open_world
from sensor_sim.registry import BUILT_IN_IMU
from sensor_sim.rig import mounts
from sensor_sim.rig.following import FollowedPrims
from sensor_sim.rig.mounting import STAGE_FRAME, Mounting
from sensor_sim.rig.names import devices, host_of, snake_case
from sensor_sim.rig.node_settings import unknown_parameters
from sensor_sim.rig.overrides import attribute_edits, parameter_name
from sensor_sim.rig.parameters import dotted_parameters, read_parameters
from sensor_sim.rig.settings import Follow
from sensor_sim.rig.trajectory import read_tum
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.sensors.attributes import Attribute, Authored
from sensor_sim.sensors.model import GROUND_TRUTH

_SETTINGS_TOO = "sensorSim:layout", "sensorSim:topics", "sensorSim:frameId"  # a rig has its own names for these


class Rig(Mounting):
    """A rig serves one stage: `mount` it, and `attach` it to the engine that runs the stage. `simulator` does both."""

    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        super().__init__(parameters)
        self._sim: Engine | None = None
        for follow in self.follows:
            self._open_source(follow)

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> "Rig":
        """The rig in a parameter file, or in a dict with the same content. An unknown parameter is an error."""
        if not isinstance(source, str | os.PathLike | Mapping):
            raise SensorSimError(f"a rig is the path of a parameter file, or a dict, not {source!r:.200}")
        parameters = dotted_parameters(source) if isinstance(source, Mapping) else read_parameters(source)
        if unknown := unknown_parameters(parameters):
            raise SensorSimError(listed(unknown.values(), "; "))
        return cls(parameters)

    @property
    def extra_channels(self) -> tuple[str, ...]:
        """The channels that the rig adds to every RenderVar."""
        return (*GROUND_TRUTH, "Ghost") if self.options.ground_truth else ()

    @property
    def stage_frame(self) -> str:
        """The tf frame at the stage's origin."""
        is_offset = any(self.options.stage_xyz + self.options.stage_rpy)
        return self.options.frame_prefix + STAGE_FRAME if is_offset else self.options.world_frame

    def follow_trajectory(self, path: Path, stage: Usd.Stage) -> None:
        """Takes poses from a TUM file, if there is just one thing that they can move."""
        candidates = [each for each in self.follows if not each.trajectory] or self._bodies(stage)
        if len(candidates) != 1:
            raise SensorSimError(
                f"cannot tell what {path} moves: give the sensors one `parent`, such as base_link, or name a prim with "
                "-p follow.robot.prim:=/Path/Of/Prim, or give each its own follow.<name>.trajectory"
            )
        follow = replace(candidates[0], topic="", trajectory=str(path))
        self.follows = (*(each for each in self.follows if each.key != follow.key), follow)
        self._open_source(follow)

    def open(self, world: World, strict: bool = True) -> Usd.Stage:
        """A world of any format, with its assets found as the rig says."""
        options = self.options
        return open_world(world, options.asset_roots, options.skip_missing_assets, strict, options.xacro_arguments)

    def stand_robot(self) -> None:
        """Makes the robot stand at the stage's origin for as long as nothing else gives its pose."""
        if self.robot:
            self.robot.stand(self.stage_pose)

    def simulator(self, stage: World, starts_early: bool = False) -> Engine:
        """Mounts the rig, and starts a simulator whose prims follow `poses`."""
        opened, options = stage if isinstance(stage, Usd.Stage) else self.open(stage), self.options
        self.mount(opened)
        sim = Engine(
            opened,
            options.device,
            options.seed,
            self.product_keys(opened),
            lazy_outputs=True,
            extra_channels=self.extra_channels,
            is_paced=True,
            starts_early=starts_early,
        )
        self.attach(sim)
        return sim

    def attach(self, sim: Engine) -> None:
        """Sets the timeline of an engine on the mounted stage, and makes its followed prims move with `poses`."""
        self._sim = sim
        self.set_timeline(sim.scene)
        smooth = (each.tf_frame for path, each in self.followed.items() if path in sim.scene.smooth_paths)
        self.poses.smooth_frames = tuple(smooth)
        carriers = {str(prefix) for path in sim.scene.sensor_paths for prefix in Sdf.Path(path).GetPrefixes()}
        for carries in (True, False):  # apart, so that a sensor's pose does not cost that of every other prim
            frames = {path: each.tf_frame for path, each in self.followed.items() if (path in carriers) == carries}
            if frames:
                sim.scene.drive(list(frames), FollowedPrims(sim.scene, frames, self.poses, self.stage_pose))

    def set_timeline(self, scene: Scene) -> None:
        loop_ns = scene.duration_ns if self.options.loop else None
        scene.set_timeline(-round(self.options.stage_time_offset * 1e9), loop_ns or None)

    def body_poses(self, frame: str, times_ns: np.ndarray) -> Floats:
        """A followed frame's poses [times, 3, 4] on the stage."""
        return rigid.compose(rigid.invert(self.stage_pose), self.poses.sample((frame,), times_ns)[0])

    def attributes(self, name: str) -> dict[str, tuple[Attribute, Any]]:
        """A running sensor's attributes by parameter name, each with its value. Later tiles have none."""
        sim, path = self._running(name)
        if not any(product.sensor_paths[:1] == (path,) for product in sim.products.values()):
            return {}
        rows = sim.attributes(path)
        return {parameter_name(full): row for full, row in rows.items() if full not in _SETTINGS_TOO}

    def set_attributes(self, name: str, values: Mapping[str, Any]) -> None:
        """Retunes a running sensor, or raises the reason and changes nothing."""
        sim, path = self._running(name)
        sim.set_attributes(path, attribute_edits(name, Authored.of(sim.stage.GetPrimAtPath(path)), values))

    def _running(self, name: str) -> tuple[Engine, str]:
        assert self._sim is not None
        paths = {each: path for path, each in self.names(self._sim.scene.sensor_paths).items()}
        return self._sim, paths[name]

    def _bodies(self, stage: Usd.Stage) -> list[Follow]:
        """What a trajectory could move: the robot, else what carries the rig's sensors, else the stage's sensors."""
        if self.robot:
            return [] if self.robot.root == self.options.world_frame else [Follow(self.robot.root)]
        mounted = {name: settings for name, settings in self.sensors.items() if settings.model}
        if not mounted:
            names = {path: name for name, path in self._paths(stage).items()}
            others = [path for path in devices(names) if not UsdGeom.Camera.Get(stage, path)]
            return [Follow(names[path], prim=path) for path in others or devices(names)]
        if frames := {self._tf_parent(settings) for settings in mounted.values()} - {""}:
            return [Follow(frame) for frame in frames]
        prims = (
            mounts.find_prim(stage, each.parent, f"{name}.parent") for name, each in mounted.items() if each.on_prim
        )
        paths = {prim.GetPath() for prim in prims if not prim.IsPseudoRoot()}
        return [Follow(snake_case(path.name), prim=str(path)) for path in paths]

    def _open_source(self, follow: Follow) -> None:
        if follow.trajectory:
            stamps_ns, poses = read_tum(Path(follow.trajectory))
            self.poses.add_trajectory(follow.key, follow.tf_frame, follow.trajectory, stamps_ns, poses)
        elif follow.topic:
            self.poses.add_source(follow.key, follow.tf_frame, follow.topic)

    def asked_paths(self, stage: Usd.Stage) -> set[str]:
        """The paths of the sensors on a mounted stage that the rig itself speaks of."""
        paths = self._paths(stage) if self.sensors or self.options.products else {}
        named = {paths.get(name, name) for name in (*self.sensors, *self.options.products)}
        return named | {f"{path}/{BUILT_IN_IMU}" for name, path in paths.items() if self.settings(name).imu}

    def product_keys(self, stage: Usd.Stage) -> list[str] | None:
        """The keys of the products to run on a mounted stage, or None for all. `products` may name sensors too."""
        keys = list(self.options.products)
        if not keys:
            return None
        paths = self._paths(stage)
        chosen = dict.fromkeys(paths.get(key, key) for key in keys)
        return [*chosen, *(path for path in paths.values() if path not in chosen and host_of(path, chosen))]
