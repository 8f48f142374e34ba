"""USD stages as Isaac Sim saves them: with assets on servers, and sensors of its older kinds."""

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pxr import Sdf, Usd, UsdRender, UsdUtils

from sensor_sim import uris
from sensor_sim.errors import SensorSimError
from sensor_sim.importers.isaac.physx import physx_lidar
from sensor_sim.importers.isaac.stock import stock_lidar
from sensor_sim.importers.locate import Locator
from sensor_sim.presets.authoring import define_lidar
from sensor_sim.presets.calibration import read_calibration
from sensor_sim.presets.calibration.sensor import Calibration
from sensor_sim.scene.usd.layers import usd_path
from sensor_sim.scene.usd.stage import editable, open_stage
from sensor_sim.sensors.attributes import Authored

logger = logging.getLogger(__name__)

_OLDER_TYPES = {"Camera", "Lidar", "Generic"}
_STOCK_ASSET = "stockSensorAsset"  # the attribute by which a stand-in tells the name of the file that it replaces


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A USD file's stage. An asset that USD does not find is the one that `locator` does, or else a stock sensor."""
    stand_ins, is_open = [], False

    def relocate(asset: str, folder: Path) -> str | None:
        if found := locator.find(asset, folder):
            return usd_path(found)
        address = Path(uris.split(asset)[1])
        if is_open or "Sensors" not in address.parts or not stock_lidar(address.stem):
            return None
        stand_ins.append(layer := _stand_in(address.stem))
        return layer.identifier

    stage = open_stage(path, relocate)
    is_open = True  # nothing would upgrade a stand-in that a later edit brings
    return upgrade_sensors(stage, locator, bool(stand_ins))


def upgrade_sensors(stage: Usd.Stage, locator: Locator, has_stand_ins: bool = False) -> Usd.Stage:
    """Turns older sensors and stand-ins into OmniLidar and OmniRadar prims, in the session layer."""
    if not has_stand_ins and _OLDER_TYPES.isdisjoint(_type_names(stage)):
        return stage
    paths = list(_candidates(stage.GetPseudoRoot(), has_stand_ins, {}))
    if not paths:
        return stage
    with Usd.EditContext(stage, stage.GetSessionLayer()):
        for path in paths:
            try:
                _upgrade(stage.GetPrimAtPath(path), locator)
            except SensorSimError as error:
                logger.warning("%s is not simulated: %s", path, error)
        for product in [prim for prim in stage.Traverse() if _is_picture_from(prim, paths)]:
            product.SetActive(False)
    return stage


@cache
def _stand_in(name: str) -> Sdf.Layer:
    layer = Sdf.Layer.CreateAnonymous(name)
    prim = Sdf.PrimSpec(layer, "Sensor", Sdf.SpecifierDef, "Xform")
    Sdf.AttributeSpec(prim, _STOCK_ASSET, Sdf.ValueTypeNames.String).default = name
    layer.defaultPrim = prim.name
    return layer


def _type_names(stage: Usd.Stage) -> set[str]:
    """USD counts them some thirty times quicker than Python visits the prims."""
    counts = UsdUtils.ComputeUsdStageStats(stage)
    return {name for part in ("primary", "prototypes") for name in counts.get(part, {}).get("primCountsByType", ())}


def _candidates(top: Usd.Prim, has_stand_ins: bool, within: dict[Usd.Prim, list[Sdf.Path]]) -> Iterator[Sdf.Path]:
    """The paths of the prims to upgrade. `within` keeps those of each prototype, which is searched once."""
    for prim in Usd.PrimRange(top):
        is_older = (kind := prim.GetTypeName()) in _OLDER_TYPES and (kind != "Camera" or _camera_kind(prim))
        if is_older or (has_stand_ins and prim.HasAttribute(_STOCK_ASSET)):
            yield prim.GetPath()
        if prim.IsInstance():
            if (prototype := prim.GetPrototype()) not in within:
                within[prototype] = list(_candidates(prototype, has_stand_ins, within))
            yield from (path.ReplacePrefix(prototype.GetPath(), prim.GetPath()) for path in within[prototype])


def _camera_kind(prim: Usd.Prim) -> str:
    """The kind of sensor that a Camera prim stands for, such as "lidar". It is empty if it takes pictures."""
    plugin = _text(prim, "sensorModelPluginName")
    named = (kind for kind in ("lidar", "radar", "ultrasonic", "ids") if f".{kind}." in plugin)
    kind = next(named, _text(prim, "cameraSensorType"))
    if not kind and _config(prim):
        return "radar" if "IsaacRtxRadarSensorAPI" in prim.GetPrimTypeInfo().GetAppliedAPISchemas() else "lidar"
    return "" if kind in ("camera", "rtxsensor") else kind


def _is_picture_from(prim: Usd.Prim, cameras: list[Sdf.Path]) -> bool:
    """Isaac Sim drives a camera's sensor by rendering through it, and may save the product that does so."""
    product = UsdRender.Product(prim)
    if not product or set(product.GetCameraRel().GetTargets()).isdisjoint(cameras):
        return False
    outputs = map(prim.GetStage().GetPrimAtPath, product.GetOrderedVarsRel().GetTargets())
    return all(_text(output, "sourceName") != "PointCloud" for output in outputs if output)


def _upgrade(prim: Usd.Prim, locator: Locator) -> None:
    kind = _camera_kind(prim) if prim.GetTypeName() == "Camera" else prim.GetTypeName()
    if asset := _text(prim, _STOCK_ASSET):
        variants = prim.GetVariantSets().GetAllVariantSelections().values()
        calibration = next(filter(None, map(stock_lidar, (*variants, asset))))
        calibration.assumed.append(f"the asset {asset} is not found, so its housing is left out")
        edited = (each for each in Usd.PrimRange.AllPrims(prim) if Authored.of(each).values)  # the sensor within it
        _define(next(edited, prim), calibration)
    elif kind == "Lidar":
        if prim.GetAttribute("enabled") and prim.GetAttribute("enabled").Get() in (False, 0):
            raise SensorSimError("its `enabled` is false")
        _define(prim, physx_lidar(prim))
    elif kind == "lidar":
        _define(prim, _configured_lidar(prim, locator))
    elif kind == "radar" and _config(prim) == "Example":
        logger.warning("%s: NVIDIA's Example radar runs as an OmniRadar with the default attributes", prim.GetPath())
        prim = editable(prim)
        prim.SetTypeName("OmniRadar")
        if not prim.HasAttribute("sensorSim:axes"):
            prim.CreateAttribute("sensorSim:axes", Sdf.ValueTypeNames.Token).Set("iso")
    else:
        what = f"{kind} sensor {_config(prim)}".strip()
        raise SensorSimError(f"nothing here stands for Isaac Sim's {what}; mount a preset in its place with a rig")


def _configured_lidar(prim: Usd.Prim, locator: Locator) -> Calibration:
    """The lidar of the JSON profile that a camera names, which Isaac Sim's URDF importer leaves beside the layer."""
    name = _config(prim).removesuffix(".json")
    layers = [*(spec.layer for spec in prim.GetPrimStack()), prim.GetStage().GetRootLayer()]
    folders = [Path(os.fsdecode(layer.realPath.encode())).parent for layer in layers if layer.realPath]
    for folder in dict.fromkeys(folders or [Path.cwd()]) if name else ():
        if profile := locator.find(f"{name}.json", folder) or locator.search(f"{Path(name).name}.json", folder):
            logger.info("%s runs as the profile %s", prim.GetPath(), profile)
            return read_calibration(profile)
    if calibration := stock_lidar(name):
        return calibration
    raise SensorSimError(
        f"its sensorModelConfig, {name!r}, has no preset; put {name}.json beside the stage or in one of asset_roots"
    )


def _define(prim: Usd.Prim, calibration: Calibration) -> None:
    """The sensor attributes that the stage itself authors on the prim hold."""
    own = Authored.of(prim).values
    values = calibration.values | {"sensorSim:axes": "iso"}
    calibration.values = values | {name: value for name, value in own.items() if name in values}
    rate_hz = own.get("omni:sensor:Core:scanRateBaseHz")
    define_lidar(prim.GetStage(), str(editable(prim).GetPath()), calibration, str(prim.GetPath()), rate_hz)


def _config(prim: Usd.Prim) -> str:
    return _text(prim, "sensorModelConfig") or _text(prim, "rtxsensor:sensorModelConfig")


def _text(prim: Usd.Prim, name: str) -> str:
    return str(prim.GetAttribute(name).Get() or "").strip() if prim.HasAttribute(name) else ""
