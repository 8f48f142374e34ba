"""What the sensors of a stage need to know of each other and of its visuals, once all are authored."""

import logging

from pxr import Sdf, Usd, UsdGeom

from sensor_sim.importers.authoring import Author
from sensor_sim.importers.sdf.models import SCOPED_NAME, VISIBILITY_FLAGS
from sensor_sim.importers.sdf.outputs import VISIBILITY_MASK, ros_name

logger = logging.getLogger(__name__)


def marked(root: Usd.Prim, key: str) -> dict[Sdf.Path, str]:
    """The prims at or under `root` that have a key in their custom data, with its values."""
    return {prim.GetPath(): value for prim in Usd.PrimRange(root) if (value := prim.GetCustomDataByKey(key))}


def settled_stage(author: Author) -> Usd.Stage:
    """Open an author's layer, and settle all its sensors."""
    stage = author.stage()
    settle_sensors(stage.GetDefaultPrim(), stage.GetDefaultPrim())
    return stage


def settle_sensors(world: Usd.Prim, new: Usd.Prim) -> None:
    """Set what each sensor ignores, and give the `new` ones topics and frames that no other has.

    Cameras give way to lidars.
    """
    sensors = [prim for prim in Usd.PrimRange(world) if prim.HasAttribute("sensorSim:topics")]
    flags = marked(new, VISIBILITY_FLAGS) if sensors else {}
    taken: set[tuple[str, str]] = set()
    for sensor in sorted(sensors, key=lambda each: (each.GetPath().HasPrefix(new.GetPath()), each.IsA(UsdGeom.Camera))):
        is_new = sensor.GetPath().HasPrefix(new.GetPath())
        if is_new and taken & _names(sensor):
            model = sensor.GetPath().MakeRelativePath(world.GetPath()).GetPrefixes()[0]
            _rename(sensor, world.GetChild(model.name), taken)
        if mask := sensor.GetCustomDataByKey(VISIBILITY_MASK):
            visuals = marked(world, VISIBILITY_FLAGS) if is_new else flags
            hidden = [path for path, own in visuals.items() if not int(own) & int(mask)]
            for path in [world.GetPath()] if mask == "0" else hidden:
                sensor.CreateRelationship("sensorSim:ignore").AddTarget(path)
        taken |= _names(sensor)


def _frames(sensor: Usd.Prim) -> list[Usd.Attribute]:
    return [each for name in ("frameId", "opticalFrameId") if (each := sensor.GetAttribute(f"sensorSim:{name}"))]


def _names(sensor: Usd.Prim) -> set[tuple[str, str]]:
    topics = sensor.GetAttribute("sensorSim:topics").Get()
    return {*(("frame", frame.Get()) for frame in _frames(sensor)), *(("topic", topic) for topic in topics or ())}


def _rename(sensor: Usd.Prim, model: Usd.Prim, taken: set[tuple[str, str]]) -> None:
    """Gazebo would mix the scans of two sensors on one topic."""
    topics = sensor.GetAttribute("sensorSim:topics")
    own, shared = sensor.GetCustomDataByKey(SCOPED_NAME) or sensor.GetName(), _names(sensor) & taken
    prefix = ros_name(model.GetName())
    if any((kind, f"{prefix}/{name}") in taken for kind, name in shared):
        prefix = ros_name(str(sensor.GetPath().MakeRelativePath(model.GetPath().GetParentPath())))
    if any(kind == "topic" for kind, _ in shared):
        topics.Set([f"{prefix}/{topic}" for topic in topics.Get()])
    for frame in _frames(sensor):
        if ("frame", frame.Get()) in shared:
            frame.Set(f"{prefix}/{frame.Get()}")
    names = " and ".join(f"the {kind} '{name}'" for kind, name in sorted(shared))
    logger.warning("another sensor has %s, so those of %s start with '%s/'", names, own, prefix)
