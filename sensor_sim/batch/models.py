"""Reads the model and the settings that `add_sensors` is given."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pxr import Usd, UsdGeom

from sensor_sim import rigid
from sensor_sim.batch.rays import Rays, RaysBatch
from sensor_sim.engine.products import find_products
from sensor_sim.errors import SensorSimError
from sensor_sim.registry import BUILT_IN_IMU
from sensor_sim.rig import Rig
from sensor_sim.rig.settings import MOUNT_SETTINGS, SensorSettings
from sensor_sim.rig.values import fill
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.sensors.batching import BatchSetup, BatchTracer
from sensor_sim.sensors.reference import Mount

_NAME = "sensors"
_ONLY_IN_A_RIG = frozenset(("parent", "ignore", "layout", "topic", "frame_id", "reliability", "depth"))


def read_model(
    model: Rays | str | os.PathLike[str], settings: Mapping[str, Any]
) -> tuple[Callable[[BatchSetup], BatchTracer], Floats]:
    """What starts a batch of a model, and the pose of each sensor in the frame that it is posed by.

    `settings` are those that a rig gives one sensor, such as `xyz`, `rate_hz` or an attribute.
    """
    settings = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in settings.items()}
    if isinstance(model, Rays):
        if unknown := settings.keys() - {"xyz", "rpy"}:
            raise SensorSimError(f"Rays take the settings xyz and rpy, but not {unknown.pop()}")
        mount = fill(SensorSettings, settings)
        return partial(RaysBatch, rays=model), rigid.from_xyz_rpy(mount.xyz, mount.rpy)
    if not isinstance(model, str | os.PathLike):
        raise SensorSimError(f"a sensor model is a preset's name, a file or Rays, not {model!r:.100}")

    part = settings.pop("part", None)
    if part not in (None, "imu"):
        raise SensorSimError(f'`part` can only be "imu", for the IMU that is built into a lidar, not {part!r:.100}')
    own = settings if part is None else {name: settings.pop(name) for name in MOUNT_SETTINGS if name in settings}
    rig = Rig.read({_NAME: {**own, "model": model}, **({f"{_NAME}_imu": settings} if part and settings else {})})
    if unknown := (settings.keys() & _ONLY_IN_A_RIG) | rig.settings(_NAME).options.keys():
        raise SensorSimError(f"a batch has no setting {unknown.pop()}")
    stage = empty_stage()
    rig.mount(stage)
    scene = Scene(stage)
    products = (each for each in find_products(scene).values() if each.model)
    product = next((each for each in products if not part or each.key.endswith(BUILT_IN_IMU)), None)
    if product is None:
        raise SensorSimError(f"{model} has no built-in IMU")
    assert product.model is not None
    assert product.authored is not None
    try:
        profile = product.profile or product.read_profile(product.authored)  # reading it again raises the reason
    except SensorSimError as error:
        raise SensorSimError(f"{model}: {error}") from None
    if (start := product.model.batch) is None:
        raise SensorSimError(f"{model}: a {product.model.name} cannot run in a batch")
    return lambda setup: start(setup, profile), Mount(scene, product.sensor_paths, profile.axes).poses([0])[0, 0]


def empty_stage() -> Usd.Stage:
    """A stage in memory, in metres with Z up."""
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    return stage
