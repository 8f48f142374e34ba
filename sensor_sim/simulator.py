"""The simulator that applications make: the engine, with a rig and with batches that are posed from arrays."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pxr import Sdf

from sensor_sim.batch.bodies import Bodies, ModelBodies, PrimBodies
from sensor_sim.batch.body_models import Material, Model
from sensor_sim.batch.models import empty_stage, read_model
from sensor_sim.batch.mujoco_bodies import Frames, MujocoBodies
from sensor_sim.batch.posed import Posed, check_count, indices, on_host
from sensor_sim.batch.rays import Rays
from sensor_sim.batch.sensors import Sensors
from sensor_sim.compute import random_key
from sensor_sim.engine import Engine, locked, name_set, reporting_memory
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.importers import World, open_world
from sensor_sim.importers.locate import AssetRoots
from sensor_sim.outputs import StepResult
from sensor_sim.registry import BUILT_IN_IMU, GAZEBO_CAMERA, TYPES_IN_WORDS
from sensor_sim.rig import Rig
from sensor_sim.rigid import compose
from sensor_sim.scene.arrays import NO_WORLD
from sensor_sim.scene.weather import Weather, set_weather
from sensor_sim.sensors.batching import BatchSetup

logger = logging.getLogger(__name__)

_KEY_MIXER = np.uint64(0xD1342543DE82EF95)  # spreads the sensors' numbers over all 64 bits of their keys


class Simulator(Engine):
    """Runs the sensors of a world: those of its stage, of a rig, and of `add_sensors`.

    `stage` is a world's file, a `Usd.Stage`, or None for an empty world. `rig` is a parameter file or a dict, whose
    settings hold unless they are given here. The other arguments are those of `Engine` and `open_world`.
    """

    def __init__(
        self,
        stage: World | None = None,
        device: str | None = None,
        seed: int | None = None,
        products: Iterable[str] | None = None,
        motion: bool = True,
        background_startup: bool = False,
        lazy_outputs: bool = False,
        extra_channels: Iterable[str] = (),
        rig: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        asset_roots: AssetRoots = (),
        skip_missing_assets: bool = False,
    ) -> None:
        self._batches: list[Sensors] = []
        self._posed: list[Posed] = []  # each batch that has poses of its own
        self._body_paths: set[str] = set()
        self._sensor_count, self._said_no_sensor = 0, False
        self.rig, self._has_rig = Rig.read({} if rig is None else rig), rig is not None
        options = self.rig.options
        roots, skips = asset_roots or options.asset_roots, skip_missing_assets or options.skip_missing_assets
        opened = empty_stage() if stage is None else open_world(stage, roots, skips, True, options.xacro_arguments)
        self.rig.mount(opened, roots, skips)
        self.rig.stand_robot()
        asked = self.rig.asked_paths(opened) if products is None else (products := name_set(products))

        def leaves_out(path: str) -> bool:
            """A program that maps the PointCloud of every frame must not meet a sensor that came unasked."""
            if path in asked:
                return False
            mark = opened.GetAttributeAtPath(f"{path}.{GAZEBO_CAMERA}")
            return path.endswith(f"/{BUILT_IN_IMU}") or bool(mark and mark.Get())

        if products is None and (products := self.rig.product_keys(opened)):
            products = [key for key in products if not leaves_out(key)]
        super().__init__(
            opened,
            options.device if device is None else device,
            options.seed if seed is None else seed,
            products,
            motion,
            background_startup,
            lazy_outputs,
            name_set(extra_channels) | set(self.rig.extra_channels),
            leaves_out=leaves_out,
        )
        if unused := [f"{name}.{key}" for name, sensor in self.rig.sensors.items() for key in sensor.options]:
            logger.warning("ignoring %s: those are no attributes, and only messages have layouts", listed(unused))

    def _start(self, in_background: bool) -> None:
        if self._has_rig:
            self.rig.attach(self)
        super()._start(in_background)

    @locked
    @reporting_memory()
    def add_sensors(
        self,
        model: Rays | str | os.PathLike[str],
        count: int | None = None,
        worlds: Any = None,
        on: Bodies | Frames | None = None,
        body_indices: Any = None,
        **settings: Any,
    ) -> Sensors:
        """Add `count` sensors of one model: `Rays`, a preset's name, a calibration file or a USD asset.

        `worlds` gives each a world, whose bodies it then sees too. With `on`, a batch of bodies, sensor i rides body i,
        or body `body_indices[i]`; it is in that body's world and does not see it. `settings` are those that a rig gives
        a sensor, such as `xyz`, `rpy`, `rate_hz` or `farRangeM`.
        """
        self.wait_until_ready()
        name = "Rays" if isinstance(model, Rays) else str(model)
        start, offset = read_model(model, settings)
        members, hides_body = None, True
        if isinstance(on, Frames):
            if body_indices is not None:
                raise SensorSimError(f"{name}: each copy of a body or site carries one, so leave `body_indices` out")
            body_indices, offset, hides_body, on = on.members, compose(on.offset, offset), on.hides_body, on.bodies
        if on is not None:
            if not (isinstance(on, Bodies) and on in self._posed):
                raise SensorSimError(f"{name}: `on` must be bodies of this simulator, from add_bodies() or bodies()")
            if worlds is not None:
                raise SensorSimError(f"{name}: sensors on bodies are in their bodies' worlds, so leave `worlds` out")
            given = np.arange(len(on)) if body_indices is None else on_host(body_indices, f"{name}: body_indices")
            check_count(count := given.size if count is None else count, name)
            if body_indices is None and count != len(on):
                raise SensorSimError(f"{name}: {count:,} sensors on {len(on):,} bodies need `body_indices`")
            members = indices(given, count, len(on), f"{name}: body_indices")
        elif body_indices is not None:
            raise SensorSimError(f"{name}: body_indices needs `on`, the bodies that it counts in")

        batch = Sensors(self, 1 if count is None else count, worlds, name, on)
        ridden = np.zeros(len(batch), np.int32)
        if on is not None and members is not None:
            batch.worlds, ridden = on.worlds[members], (on.first_body + members) * hides_body
        viewers = np.column_stack([batch.worlds, ridden]) if ridden.any() or batch.worlds[0] != NO_WORLD else None
        numbers = np.arange(self._sensor_count, self._sensor_count + len(batch), dtype=np.uint64)
        seeds = numbers * _KEY_MIXER + np.uint64(random_key(self.seed, "batch"))
        batch.tracer = start(
            BatchSetup(self.scene, self.world, batch.pool, self.motion, seeds, batch.history, members, offset, viewers)
        )
        self._sensor_count += len(batch)
        self._batches.append(batch)
        self._posed += [batch] if on is None else []
        return batch

    @locked
    @reporting_memory()
    def add_bodies(
        self,
        model: Model,
        count: int = 1,
        worlds: Any = None,
        scale: ArrayLike = 1,
        material: Material | None = None,
        label: str | None = None,
    ) -> ModelBodies:
        """Add `count` rigid copies of any world's file, or of (vertices, triangles). They appear when first posed.

        `worlds` gives each a world, whose sensors alone see it. `scale` is one factor or three, `material` holds
        non-visual labels such as "steel paint", and `label` is their semantic class.
        """
        self.wait_until_ready()
        self._posed.append(bodies := ModelBodies(self, model, count, worlds, scale, material, label))
        return bodies

    @locked
    @reporting_memory()
    def add_mujoco(
        self, model: Any, count: int | None = None, worlds: Any = None, groups: Collection[int] | None = None
    ) -> MujocoBodies:
        """Add all the bodies of an `MjModel` or an MJCF file. They appear at their first `sync`.

        With `count`, there are that many copies, and copy i is in world i, or in `worlds[i]`. `groups` are the geom
        groups that rays see; by default they see all, as `mj_ray` does.
        """
        self.wait_until_ready()
        self._posed.append(bodies := MujocoBodies(self, model, count, worlds, groups))
        return bodies

    @locked
    def bodies(self, paths: Iterable[str | Sdf.Path]) -> PrimBodies:
        """Take prims of the stage as bodies. From their first poses on, they and all beneath them follow those."""
        self.wait_until_ready()
        self._posed.append(bodies := PrimBodies(self, paths, self._body_paths))
        self._body_paths.update(bodies.paths)
        return bodies

    @locked
    def set_weather(self, **values: float | None) -> None:
        """Set any of `fog_visibility_m`, `rain_mm_h`, `snow_mm_h`, `wetness` and `fog_lidar_ratio_sr`.

        They hold from the next step on, and the others stay as they are. None leaves one to the stage again. If any
        value is refused, nothing changes.
        """
        set_weather(self.stage, values)

    @property
    @locked
    def weather(self) -> Weather:
        """The weather now."""
        self.wait_until_ready()
        self._sync()
        return self.scene.weather_at(self.time_ns)

    def reset_ns(self, time_ns: int) -> None:
        with self.lock:
            super().reset_ns(time_ns)
            self._restart(self.time_ns)

    def seek_ns(self, time_ns: int) -> None:
        with self.lock:
            super().seek_ns(time_ns)
            self._restart(0)

    def _restart(self, since_ns: int) -> None:
        for each in self._posed:
            each.history.restart(self.time_ns)
        for batch in self._batches:
            batch.restart(since_ns)

    def _advance(self, start_ns: int, end_ns: int, ready: bool) -> StepResult:
        if not (self._batches or self.scene.sensor_paths or self._said_no_sensor):
            self._said_no_sensor, layer = True, self.stage.GetRootLayer()
            name = layer.realPath or layer.identifier
            idle = listed(self.scene.camera_paths)
            hint = idle and f". Its cameras are idle until `products` names them: {idle}"
            logger.error("%s has no sensor: no active %s prim, and no batch%s", name, TYPES_IN_WORDS, hint)
        if not self._posed:
            return super()._advance(start_ns, end_ns, ready)
        for each in self._posed:
            each.history.begin_step(start_ns, end_ns)
            if isinstance(each, Bodies) and each.history.changes:  # a step of no time asks for the same window again
                self.world.forget()
        # Poses are kept from the start of the scans that this step completes, for the boxes that go with those.
        needs_ns = [batch.tracer.poses_needed_from_ns(start_ns) for batch in self._batches]
        keep_from_ns = min([start_ns, *needs_ns, *(sensor.from_ns for sensor in self._sensors.sensors)])
        scans = [batch.scan(start_ns, end_ns) for batch in self._batches]
        result = super()._advance(start_ns, end_ns, ready)
        for batch, scan in zip(self._batches, scans, strict=True):
            batch.newest = scan
        for each in self._posed:
            each.history.end_step(keep_from_ns)
        return result
