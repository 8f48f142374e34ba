"""Discovery: which sensors a stage holds, what it asks of them, and what is wrong. Nothing here needs a device."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pxr import Usd

from sensor_sim.engine.edit_listener import EditListener
from sensor_sim.engine.profiles import OUTPUT_ONLY, shared_profile
from sensor_sim.errors import NotSimulatedError, SensorSimError, listed, suggestion
from sensor_sim.outputs import POINT_CLOUD, RenderVar
from sensor_sim.outputs.channels import COUNTS
from sensor_sim.registry import IDLE_TYPES, SENSOR_TYPES, SETTINGS, TYPES_IN_WORDS
from sensor_sim.scene import Scene
from sensor_sim.scene.cameras import ISAAC_OUTPUTS, asks_for_pictures, targets
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import Modality, Model, model_of
from sensor_sim.sensors.schedule import FASTEST_SCANNER_HZ, rpm_hint


@dataclass(eq=False)
class Product:
    """A RenderProduct that names sensors, or a sensor that none names."""

    key: str
    sensor_paths: tuple[str, ...] = ()  # the tiles, in order
    tiles: tuple[Authored, ...] = ()  # what their prims say
    targets: tuple[str, ...] = ()  # the prims that its relationships name, whether or not they exist
    settings: Mapping[str, Any] = field(default_factory=dict)  # its own attributes, by the names that they overrule
    model: Model | None = None
    profile: Any = None  # what runs: the last one accepted
    accepted: Authored | None = None  # what `profile` was read from
    render_vars: tuple[RenderVar, ...] = ()
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def runs(self) -> bool:
        reports = self.model and self.model.fails_unknown_outputs  # its frames say why, even if all its outputs fail
        return self.profile is not None and any(reports or not var.error_message for var in self.render_vars)

    @cached_property
    def authored(self) -> Authored | None:
        """The attributes of the product's first sensor, which hold for all its tiles."""
        if self.tiles and self.model and self.model.from_product:
            return replace(self.tiles[0].edited(self.settings), tiles=len(self.tiles))
        return self.tiles[0] if self.tiles else None

    def read_profile(self, authored: Authored) -> Any:
        """The profile that `authored` would give this product. Raises SensorSimError."""
        assert self.model is not None
        profile = shared_profile(self.model, authored) if self.model.group_size else self.model.read(authored)
        if self.model.check_tiles:
            self.model.check_tiles(authored, profile, len(self.sensor_paths))
        elif len(self.sensor_paths) > 1:
            raise SensorSimError(f"{self.key}: a {self.model.name} cannot be tiled; give each sensor its own product")
        if self.profile is not None and self.model.check_edit:
            self.model.check_edit(authored, self.profile, profile)
        return profile


def find_products(
    scene: Scene,
    previous: Mapping[str, Product] | None = None,
    listener: EditListener | None = None,
    extra_channels: Set[str] = frozenset(),
) -> dict[str, Product]:
    """The stage's products by key, each with its errors and warnings.

    A product whose attributes are invalid keeps the profile that it had in `previous`, and one that `listener` has
    heard no edit of is the very same object. Each RenderVar also gets those of `extra_channels` that its model has.
    """
    stage, previous = scene.stage, previous or {}
    snapshots, rewired = (listener.snapshots, listener.rewired) if listener else ({}, True)
    # The scene's lists lag behind the stage while it refuses an edit.
    for path in scene.sensor_paths:
        prim = None if path in snapshots else stage.GetPrimAtPath(path)
        if prim and prim.GetTypeName() in SENSOR_TYPES:
            snapshots[path] = Authored.of(prim)
    sensors = {path: snapshots[path] for path in scene.sensor_paths if path in snapshots}

    def find(key: str) -> Product | None:
        old = previous.get(key)
        if old and old.tiles and (key in sensors or not rewired) and all(sensors.get(t.path) is t for t in old.tiles):
            return old
        product = _own_product(sensors[key]) if key in sensors else _render_product(scene, key, sensors)
        if product and product.model:
            _add_channels(product, product.model, extra_channels)
            _read_attributes(product, old)
        return product

    products = {key: product for key in scene.product_paths if (product := find(key))}
    named = {path for product in products.values() if _is_served(product) for path in product.sensor_paths}
    return products | {path: product for path in sensors if path not in named and (product := find(path))}


def _render_product(scene: Scene, key: str, sensors: Mapping[str, Authored]) -> Product | None:
    """Read a RenderProduct. It gives None if the prim is gone, or if it is a camera's that nobody asked for."""
    stage = scene.stage
    if not (prim := stage.GetPrimAtPath(key)):
        return None
    cameras, var_paths = targets(prim, "camera"), targets(prim, "orderedVars")
    kinds = {sensors[path].type_name for path in cameras if path in sensors}
    if kinds and kinds <= IDLE_TYPES and not asks_for_pictures(prim, scene.asked_paths):
        return None
    if not kinds and _is_picture(prim, cameras):
        if not asks_for_pictures(prim, scene.asked_paths):
            return None
        cause = f"its camera {listed(cameras)} is not an active Camera prim" if cameras else "it names no camera"
        return Product(key, targets=(*cameras, *var_paths), warnings=[f"{key}: {cause}"])
    product = Product(key, targets=(*cameras, *var_paths))
    if var_paths and all(_is_isaac_output(_value(stage.GetPrimAtPath(path), "sourceName")) for path in var_paths):
        return product  # it gives nothing, and its sensor gets a product of its own
    try:
        model = _read_tiles(product, cameras, sensors)
    except SensorSimError as error:
        product.errors.append(str(error))
        return product
    product.render_vars = tuple(_render_var(product, model, stage.GetPrimAtPath(path), path) for path in var_paths)
    for name, own_name in model.from_product.items():
        if (value := _value(prim, name)) is not None:
            product.settings = {**product.settings, own_name: value}
    if not _is_served(product):
        product.errors.append(f"{product.key}: orderedVars names no RenderVar whose sourceName is {_sources(model)}")
    return product


def _is_served(product: Product) -> bool:
    """Whether it asks for something that its sensors give."""
    model = product.model
    return bool(
        model and any(model.fails_unknown_outputs or var.source_name in model.sources for var in product.render_vars)
    )


def _sources(model: Model) -> str:
    return " or ".join(model.sources)


def _is_isaac_output(source_name: object) -> bool:
    """Isaac Sim's sensor assets ask for these outputs, which ovrtx skips too. They are no mistake of the user's."""
    return str(source_name).startswith(ISAAC_OUTPUTS)


def _add_channels(product: Product, model: Model, names: Set[str]) -> None:
    known = model.channels + model.requested_channels
    product.render_vars = tuple(
        replace(var, channels=tuple(name for name in known if name in names or name in var.channels))
        if var.source_name == POINT_CLOUD
        else var
        for var in product.render_vars
    )


def _is_picture(product: Usd.Prim, cameras: list[str]) -> bool:
    """Omniverse saves its viewport's product with every stage, but not that product's camera."""
    at = product.GetStage().GetPrimAtPath
    if all(_value(at(path), "sourceName") != POINT_CLOUD for path in targets(product, "orderedVars")):
        return True
    return bool(cameras) and all(at(path) and at(path).GetTypeName() == "Camera" for path in cameras)


def _read_tiles(product: Product, cameras: list[str], sensors: Mapping[str, Authored]) -> Model:
    if not cameras:
        raise SensorSimError(f"{product.key}: its camera relationship names no sensor")
    for path in cameras:
        if path not in sensors:
            raise SensorSimError(f"{product.key}: its camera {path} is not an active {TYPES_IN_WORDS} prim")
    tiles = tuple(sensors[path] for path in cameras)
    model = model_of(tiles[0])
    for tile in tiles:
        if model_of(tile) is not model:
            raise SensorSimError(f"{product.key}: {tile.path} is not a {model.name}, as its first sensor is")
    product.sensor_paths, product.tiles, product.model = tuple(cameras), tiles, model
    return model


def _own_product(authored: Authored) -> Product:
    model = model_of(authored)
    product = Product(authored.path, (authored.path,), (authored,), model=model)
    channels = _names(authored.values.get("sensorSim:channels")) or model.channels
    sources = model.own_sources(authored) if model.own_sources else model.sources[:1]
    product.render_vars = tuple(_output(product, model, f"{authored.path}/{name}", name, channels) for name in sources)
    return product


def _render_var(product: Product, model: Model, prim: Usd.Prim, path: str) -> RenderVar:
    if not prim:
        return _refused(product, path, "", "there is no such prim")
    return _output(product, model, path, str(_value(prim, "sourceName") or ""), _names(_value(prim, "channels")))


def _output(product: Product, model: Model, path: str, source_name: str, channels: Iterable[str]) -> RenderVar:
    if source_name in model.sources:
        is_cloud = source_name == POINT_CLOUD
        return _point_cloud(product, model, path, channels) if is_cloud else RenderVar(path, source_name)
    cause = f"its sourceName is {source_name!r}, but a {model.name} gives only {_sources(model)}"
    if model.fails_unknown_outputs:
        hint = suggestion(source_name, model.sources) or f"; it gives {', '.join(model.sources)}"
        cause = f"a {model.name} does not give {source_name!r}{hint}"
        product.warnings.append(f"RenderVar {path}: {cause}")
    if _is_isaac_output(source_name) or model.fails_unknown_outputs:
        return RenderVar(path, source_name, (), f"RenderVar {path}: {cause}")
    return _refused(product, path, source_name, cause)


def _value(prim: Usd.Prim, name: str) -> Any:
    return prim.GetAttribute(name).Get() if prim and prim.HasAttribute(name) else None


def _names(value: Any) -> list[str]:
    if value is None:
        return []
    is_list = hasattr(value, "__len__") and not isinstance(value, str)
    return [str(name) for name in (value if is_list else [value])]


def _point_cloud(product: Product, model: Model, path: str, names: Iterable[str]) -> RenderVar:
    wanted = set(names)
    known = model.channels + model.requested_channels
    for name in sorted(wanted.difference(known, COUNTS)):
        product.warnings.append(f"{path}: a {model.name} has no channel {name!r}{suggestion(name, known)}")
    if model.empty_selects_all and wanted.isdisjoint(known):
        if wanted:
            return _refused(product, path, POINT_CLOUD, f"channels must be empty or name one of {', '.join(known)}")
        wanted.update(model.channels)
    return RenderVar(path, POINT_CLOUD, tuple(name for name in known if name in wanted or name == "Flags"))


def _refused(product: Product, path: str, source_name: str, cause: str) -> RenderVar:
    product.errors.append(f"RenderVar {path}: {cause}")
    return RenderVar(path, source_name, (), product.errors[-1])


def _read_attributes(product: Product, previous: Product | None) -> None:
    authored, model = product.authored, product.model
    assert authored is not None
    assert model is not None
    known = model.attributes(authored)
    for name in sorted(name for name in authored.values.keys() - known.keys() if name.startswith(SETTINGS)):
        product.warnings.append(f"{authored.path}: a {model.name} has no attribute {name}{suggestion(name, known)}")
    product.warnings += model.warnings(authored)
    product.warnings += _overruled(product) if model.from_product else ()
    for name in authored.animated:
        product.warnings.append(f"{authored.path}: {name} is animated, but a sensor takes only its first keyframe")

    if previous and previous.model is model and previous.sensor_paths == product.sensor_paths:
        product.profile, product.accepted = previous.profile, previous.accepted
    try:
        if product.accepted is not authored:
            product.profile, product.accepted = product.read_profile(authored), authored
        product.warnings += _rate_warnings(authored.path, model, product.profile)
    except SensorSimError as error:
        if product.profile is None and isinstance(error, NotSimulatedError):
            product.warnings.append(f"{error}; it is left out")
            return
        outcome = "it is silent until this is corrected" if product.profile is None else "it keeps its last settings"
        product.errors.append(f"{error}; {outcome}")


def _overruled(product: Product) -> Iterator[str]:
    """Name the attributes of its sensors that a product does not go by."""
    first, *others = product.tiles
    assert product.authored is not None
    for name in sorted(first.changed_names(product.authored) & first.values.keys()):
        yield f"{first.path}: its {name} is overruled by that of {product.key}"
    for tile in others:
        if names := sorted(tile.changed_names(first).difference(OUTPUT_ONLY)):
            yield f"{product.key}: all its tiles have the settings of {first.path}, and not {tile.path}'s {names[0]}"
            return


def _rate_warnings(path: str, model: Model, profile: Any) -> list[str]:
    """Only a flash is really so quick. The rate is not refused, since ovrtx runs it."""
    rate_hz = profile.schedule.rate_hz
    is_flash = model.modality == Modality.LIDAR and (profile.instant or not profile.rotary)
    if rate_hz <= FASTEST_SCANNER_HZ or is_flash or not model.modality.has_returns:
        return []
    return [f"{path}: frameRate is in Hz, and no real scanner makes {rate_hz:g} scans a second; {rpm_hint(rate_hz)}"]
