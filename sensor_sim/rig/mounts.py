"""Puts a rig's sensors on a stage. Every edit goes to the session layer, so the user's files never change."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

from sensor_sim import rigid
from sensor_sim.camera.attributes import DEFAULT_RESOLUTION
from sensor_sim.engine.editing import author_attributes
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.presets.authoring import USD_SUFFIXES, define_sensor
from sensor_sim.registry import CAMERA, OWN_RESOLUTION
from sensor_sim.rig.names import BUILT_IN
from sensor_sim.rig.settings import SensorSettings
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.scene.cameras import sensors_among
from sensor_sim.scene.transforms.matrices import unscaled
from sensor_sim.scene.usd.stage import editable, open_stage, stage_axes
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import model_of
from sensor_sim.sensors.reference import AXES, MOUNT_OP, Mount

ROBOT = "/SensorSimRobot"  # holds a rig's robot, whose links have ROS's axes on any stage


def sensors_under(prim: Usd.Prim, asked: Collection[str] = ()) -> list[str]:
    return sensors_among(Usd.PrimRange(prim, Usd.TraverseInstanceProxies()), asked)


def find_prim(stage: Usd.Stage, path: str, parameter: str) -> Usd.Prim:
    path = path.rstrip("/") or "/"
    is_path = path.startswith("/") and Sdf.Path.IsValidPathString(path) and Sdf.Path(path).IsAbsoluteRootOrPrimPath()
    prim = stage.GetPrimAtPath(path) if is_path else None
    if not (prim and prim.IsActive() and prim.IsDefined()):
        hint = suggestion(
            path, (str(each.GetPath()) for each in Usd.PrimRange(stage.GetPseudoRoot()) if each.IsA(UsdGeom.Xformable))
        )
        raise SensorSimError(f"parameter {parameter}: the stage has no active prim '{path}'{hint}")
    return prim


def add_model(parent: Usd.Prim, name: str, settings: SensorSettings, prim_name: str) -> Usd.Prim:
    stage, path = parent.GetStage(), editable(parent).GetPath().AppendChild(prim_name)
    if stage.GetPrimAtPath(path):
        raise SensorSimError(f"sensor '{name}' cannot be mounted, because the stage already has a prim {path}")
    prim = define_sensor(stage, str(path), settings.model, settings.firetimes or None, settings.rate_hz or None)
    for variant_set, choice in settings.variants.items():
        _choose_variant(prim, f"{name}.variants.{variant_set}", variant_set, choice)
    if prim.GetTypeName() == CAMERA and not sensors_under(prim):  # it takes a resolution to make it a sensor
        author_attributes(stage, str(path), {OWN_RESOLUTION: DEFAULT_RESOLUTION})
    return prim


def _choose_variant(prim: Usd.Prim, parameter: str, variant_set: str, choice: str) -> None:
    sets = prim.GetVariantSets()
    if variant_set not in sets.GetNames():
        raise SensorSimError(f"parameter {parameter}: the asset's variant sets are {list(sets.GetNames())}")
    if choice not in (choices := sets.GetVariantSet(variant_set).GetVariantNames()):
        raise SensorSimError(f"parameter {parameter} is '{choice}', but it must be one of {', '.join(choices)}")
    sets.SetSelection(variant_set, choice)


def share_ignored(sensor: Usd.Prim) -> None:
    """Makes the sensors that are built into one ignore what it does."""
    for part in (each for each in sensor.GetChildren() if each.GetName().startswith(BUILT_IN)):
        for target in Authored.of(sensor).ignored_paths:
            editable(part).CreateRelationship("sensorSim:ignore").AddTarget(target)


def body_axes(prim: Usd.Prim) -> Floats:
    """The columns are ROS's forward, left and up in a prim's own axes."""
    if not sensors_among([prim]):
        return np.eye(3) if prim.GetPath().HasPrefix(ROBOT) else stage_axes(prim.GetStage()).T
    authored = Authored.of(prim)
    return AXES[model_of(authored).read(authored).axes]


def pose_in_host(path: str, axes: str, scene: Scene) -> Floats:
    """A built-in sensor's pose in the frame of its host."""
    host = scene.stage.GetPrimAtPath(path).GetParent()
    in_world = rigid.compose(scene.poses([str(host.GetPath())], [0]), rigid.pose(body_axes(host)))
    pose: Floats = rigid.compose(rigid.invert(in_world), Mount(scene, [path], axes).poses([0]))[0, 0]
    return pose


def place(prim: Usd.Prim, mount: Floats, model: str) -> None:
    """Puts a sensor's own frame, or else its asset's origin, at `mount`: ROS's axes and metres, on its parent."""
    metres = UsdGeom.GetStageMetersPerUnit(prim.GetStage())
    order = prim.GetAttribute("xformOpOrder") or prim.CreateAttribute("xformOpOrder", Sdf.ValueTypeNames.TokenArray)
    if sensors_among([prim]):
        own, operations = body_axes(prim).T, [MOUNT_OP]
    else:
        own, operations = _asset_axes(model) / metres, [MOUNT_OP, *(order.Get() or ())]
    parent = prim.GetParent()
    local = _unscaling(parent) @ body_axes(parent) @ rigid.pose(mount[:, :3] @ own, mount[:, 3] / metres)
    matrix = Gf.Matrix4d(np.vstack([local, [0, 0, 0, 1]]).T.tolist())
    prim.CreateAttribute(MOUNT_OP, Sdf.ValueTypeNames.Matrix4d).Set(matrix)
    order.Set(operations)


def _asset_axes(model: str) -> Floats:
    """The matrix from an asset's own units and up axis, where it states them, to metres with Z up."""
    if Path(model).suffix.lower() not in USD_SUFFIXES:
        return np.eye(3)
    asset = open_stage(model)
    metres = UsdGeom.GetStageMetersPerUnit(asset) if UsdGeom.StageHasAuthoredMetersPerUnit(asset) else 1.0
    return metres * (stage_axes(asset) if asset.HasAuthoredMetadata("upAxis") else np.eye(3))


def _unscaling(prim: Usd.Prim) -> Floats:
    """Undoes the scale that a prim's children inherit."""
    linear = np.array(UsdGeom.XformCache(Usd.TimeCode.EarliestTime()).GetLocalToWorldTransform(prim))[:3, :3].T
    if not (np.isfinite(linear).all() and np.linalg.matrix_rank(linear) == 3):
        raise SensorSimError(f"nothing can be mounted on {prim.GetPath()}: its scale is zero or not finite")
    return np.linalg.solve(linear, unscaled(rigid.pose(linear))[:, :3])
