"""Discovery: which sensors a stage holds, what it asks of them, and what is wrong. Nothing here needs a device."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pxr import Usd

from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.outputs import RenderVar
from sensor_sim.outputs.channels import COUNTS
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import Model, model_of

if TYPE_CHECKING:
    from sensor_sim.scene import Scene

_SOURCE = "PointCloud"


@dataclass(eq=False)
class Product:
    """A RenderProduct that names sensors, or a sensor that none names."""

    key: str
    sensor_paths: tuple[str, ...] = ()  # the tiles, in order
    authored: Authored | None = None  # of the first tile, which supplies every attribute
    model: Model | None = None
    profile: Any = None  # what runs: the last one accepted
    accepted: Authored | None = None  # what `profile` was read from
    render_vars: tuple[RenderVar, ...] = ()
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def runs(self) -> bool:
        return self.profile is not None and any(not var.error_message for var in self.render_vars)

    def add_channels(self, names: Set[str]) -> None:
        """Give each RenderVar those of these channels that the model has."""
        known = self.model.channels + self.model.requested_channels if self.model else ()
        self.render_vars = tuple(
            replace(var, channels=tuple(name for name in known if name in names or name in var.channels))
            for var in self.render_vars
        )

    def read_profile(self, authored: Authored) -> Any:
        """The profile that `authored` would give this product. Raises SensorSimError."""
        assert self.model is not None
        profile = self.model.read(authored)
        if self.model.check_tiles:
            self.model.check_tiles(authored, profile, len(self.sensor_paths))
        elif len(self.sensor_paths) > 1:
            raise SensorSimError(f"{self.key}: a {self.model.name} cannot be tiled; give each sensor its own product")
        if self.profile is not None and self.model.check_edit:
            self.model.check_edit(authored, self.profile, profile)
        return profile


def find_products(
    scene: "Scene", previous: Mapping[str, Product] | None = None, snapshots: dict[str, Authored] | None = None
) -> dict[str, Product]:
    """The stage's products by key, each with its errors and warnings.

    A product whose attributes are invalid keeps the profile that it had in `previous`. `snapshots` caches the
    sensor prims from call to call; the caller removes those that were edited.
    """
    stage, snapshots = scene.stage, {} if snapshots is None else snapshots
    # The scene's lists lag behind the stage while it refuses an edit.
    in_order, keys = (list(filter(stage.GetPrimAtPath, paths)) for paths in (scene.sensor_paths, scene.product_paths))
    sensor_paths = set(in_order)
    for path in sensor_paths - snapshots.keys():
        snapshots[path] = Authored.of(stage.GetPrimAtPath(path))

    products: dict[str, Product] = {}
    named: set[str] = set()
    for key in keys:
        prim = stage.GetPrimAtPath(key)
        cameras = _targets(prim, "camera")
        if sensor_paths.isdisjoint(cameras) and _is_picture(prim, cameras):
            continue
        products[key] = product = Product(key)
        try:
            _read_tiles(product, cameras, {path: snapshots[path] for path in cameras if path in sensor_paths})
        except SensorSimError as error:
            product.errors.append(str(error))
            continue
        product.render_vars = tuple(_render_var(product, stage, path) for path in _targets(prim, "orderedVars"))
        if any(var.source_name == _SOURCE for var in product.render_vars):
            named.update(cameras)
        else:
            product.errors.append(f"{key}: orderedVars names no RenderVar whose sourceName is {_SOURCE}")

    for path in in_order:
        if path not in named:
            products[path] = _own_product(snapshots[path])
    for key, product in products.items():
        if product.authored is not None:
            _read_attributes(product, (previous or {}).get(key))
    return products


def _targets(prim: Usd.Prim, name: str) -> list[str]:
    relationship = prim.GetRelationship(name)
    return [str(path) for path in relationship.GetForwardedTargets()] if relationship else []


def _is_picture(product: Usd.Prim, cameras: list[str]) -> bool:
    """Omniverse saves its viewport's product with every stage, but not that product's camera."""
    at = product.GetStage().GetPrimAtPath
    if all(_value(at(path), "sourceName") != _SOURCE for path in _targets(product, "orderedVars")):
        return True
    return bool(cameras) and all(at(path) and at(path).GetTypeName() == "Camera" for path in cameras)


def _read_tiles(product: Product, cameras: list[str], sensors: Mapping[str, Authored]) -> None:
    if not cameras:
        raise SensorSimError(f"{product.key}: its camera relationship names no sensor")
    for path in cameras:
        if path not in sensors:
            raise SensorSimError(f"{product.key}: its camera {path} is not an active OmniLidar or OmniRadar prim")
    first = sensors[cameras[0]]
    model = model_of(first)
    for tile in sensors.values():
        if model_of(tile) is not model:
            raise SensorSimError(f"{product.key}: {tile.path} is not a {model.name}, as its first sensor is")
    product.sensor_paths, product.authored, product.model = tuple(cameras), first, model


def _own_product(authored: Authored) -> Product:
    model = model_of(authored)
    product = Product(authored.path, (authored.path,), authored, model)
    names = _names(authored.values.get("sensorSim:channels")) or model.channels
    product.render_vars = (_point_cloud(product, f"{authored.path}/{_SOURCE}", names),)
    return product


def _render_var(product: Product, stage: Usd.Stage, path: str) -> RenderVar:
    prim = stage.GetPrimAtPath(path)
    source_name = _value(prim, "sourceName") or ""
    if source_name == _SOURCE:
        return _point_cloud(product, path, _names(_value(prim, "channels")))
    cause = f"its sourceName is {source_name!r}, but a sensor gives only {_SOURCE}" if prim else "there is no such prim"
    return _refused(product, path, str(source_name), cause)


def _value(prim: Usd.Prim, name: str) -> Any:
    return prim.GetAttribute(name).Get() if prim and prim.HasAttribute(name) else None


def _names(value: Any) -> list[str]:
    if value is None:
        return []
    is_list = hasattr(value, "__len__") and not isinstance(value, str)
    return [str(name) for name in (value if is_list else [value])]


def _point_cloud(product: Product, path: str, names: Iterable[str]) -> RenderVar:
    model, wanted = product.model, set(names)
    assert model is not None
    known = model.channels + model.requested_channels
    for name in sorted(wanted.difference(known, COUNTS)):
        product.warnings.append(f"{path}: a {model.name} has no channel {name!r}{suggestion(name, known)}")
    if model.empty_selects_all and wanted.isdisjoint(known):
        if wanted:
            return _refused(product, path, _SOURCE, f"channels must be empty or name one of {', '.join(known)}")
        wanted.update(model.channels)
    return RenderVar(path, _SOURCE, tuple(name for name in known if name in wanted or name == "Flags"))


def _refused(product: Product, path: str, source_name: str, cause: str) -> RenderVar:
    product.errors.append(f"RenderVar {path}: {cause}")
    return RenderVar(path, source_name, (), product.errors[-1])


def _read_attributes(product: Product, previous: Product | None) -> None:
    authored, model = product.authored, product.model
    assert authored is not None
    assert model is not None
    known = model.attributes(authored)
    for name in sorted(authored.values.keys() - known.keys()):
        product.warnings.append(f"{authored.path}: a {model.name} has no attribute {name}{suggestion(name, known)}")
    for name in authored.animated:
        product.warnings.append(f"{authored.path}: {name} is animated, but a sensor takes only its first keyframe")

    if previous and previous.model is model and previous.sensor_paths == product.sensor_paths:
        product.profile, product.accepted = previous.profile, previous.accepted
    if product.accepted is authored:
        return
    try:
        product.profile, product.accepted = product.read_profile(authored), authored
    except SensorSimError as error:
        outcome = "it is silent until this is corrected" if product.profile is None else "it keeps its last settings"
        product.errors.append(f"{error}; {outcome}")
