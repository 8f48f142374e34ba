"""What a rig's sensor inherits from the sensor of an SDF or URDF that it replaces."""

import math
from pathlib import Path

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

from sensor_sim import presets, rigid
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.presets.authoring import USD_SUFFIXES
from sensor_sim.registry import CAMERA, GAZEBO_CAMERA
from sensor_sim.rig.mounts import body_axes
from sensor_sim.rigid import Floats
from sensor_sim.scene import open_stage
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import model_of
from sensor_sim.sensors.reference import OWN_TABLE

SCAN_LAYOUTS = "laser_scan", "gazebo_scan"


def is_declared(sensor: Usd.Prim) -> bool:
    """Whether a sensor is one that an SDF or a URDF declares."""
    return any(map(Authored.of(sensor).values.get, ("sensorSim:gpuLidar", GAZEBO_CAMERA)))


def can_replace(model: str, declared: Usd.Prim) -> bool:
    """Only a camera takes a camera's place."""
    if declared.GetTypeName() != CAMERA:
        return True
    if model in presets.names():
        return presets.figures(model).type_name == CAMERA
    is_asset = Path(model).suffix.lower() in USD_SUFFIXES
    return is_asset and any(prim.GetTypeName() == CAMERA for prim in open_stage(model).Traverse())


def mount_of(declared: Usd.Prim) -> Floats:
    """A declared sensor's pose on its link, as `mounts.place` takes it."""
    local = np.array(UsdGeom.Xformable(declared).GetLocalTransformation()).T[:3]
    return rigid.compose(rigid.pose(body_axes(declared.GetParent()).T), local)


def replace_sensor(declared: Usd.Prim, sensor: Usd.Prim, name: str, layouts: tuple[str, ...]) -> str:
    """Switches `declared` off, and gives `sensor` its topics and what it ignores. Returns its frame.

    The first cloud among `layouts`, or among the sensor's own, takes the cloud's topic, and a LaserScan the scan's.
    A camera keeps its own topics, since Gazebo's have one CameraInfo for all lenses.
    """
    old, new = OWN_TABLE.read(Authored.of(declared)), Authored.of(sensor)
    topics = {layout in SCAN_LAYOUTS: topic for layout, topic in zip(old.layout.split(), old.topics, strict=False)}
    if not layouts:
        profile = model_of(new).read(new)
        sweeps = any(key.startswith("sensorSim:sweep:") for key in new.values)
        has_rings = isinstance(profile, LidarProfile) and profile.rotary and not sweeps
        layouts = (*OWN_TABLE.read(new).layout.split(), *SCAN_LAYOUTS[: has_rings and True in topics])
        topics.setdefault(False, f"{name}/points")
    kept = {layout: topics.pop(is_scan) for layout in layouts if (is_scan := layout in SCAN_LAYOUTS) in topics}
    if kept and declared.GetTypeName() != CAMERA:
        sensor.CreateAttribute("sensorSim:layout", Sdf.ValueTypeNames.Token).Set(" ".join(kept))
        sensor.CreateAttribute("sensorSim:topics", Sdf.ValueTypeNames.TokenArray).Set(list(map(str, kept.values())))
    sensor.CreateAttribute("sensorSim:frameId", Sdf.ValueTypeNames.Token).Set(old.frameId)
    ignored = declared.GetRelationship("sensorSim:ignore")
    for target in (*(ignored.GetTargets() if ignored else ()), *_solids_around(declared)):
        sensor.CreateRelationship("sensorSim:ignore").AddTarget(target)
    for key, value in declared.GetCustomData().items():
        sensor.SetCustomDataByKey(key, value)
    declared.SetActive(False)
    return str(old.frameId)


def _solids_around(declared: Usd.Prim) -> list[Sdf.Path]:
    """The solids of its own model that a declared sensor is inside. It sees out of them, and a real one would not."""
    transforms, model = UsdGeom.XformCache(), declared.GetPrimAtPath(declared.GetPath().GetPrefixes()[:2][-1])
    origin = UsdGeom.Xformable(declared).GetLocalTransformation().Transform(Gf.Vec3d(0))
    origin = transforms.GetLocalToWorldTransform(declared.GetParent()).Transform(origin)
    found = []
    for prim in Usd.PrimRange(model):
        if (kind := prim.GetTypeName()) in ("Cube", "Sphere", "Cylinder", "Capsule"):
            x, y, z = transforms.GetLocalToWorldTransform(prim).GetInverse().Transform(origin)
            radius, height = (prim.GetAttribute(name).Get() or 0 for name in ("radius", "height"))
            beyond = max(abs(z) - height / 2, 0)
            is_inside = math.hypot(x, y, beyond) < radius and not (kind == "Cylinder" and beyond)
            if max(abs(x), abs(y), abs(z)) < 0.5 if kind == "Cube" else is_inside:
                found.append(prim.GetPath())
    return found
