"""The running sensors of a stage, kept in step with its live edits."""

import logging
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sensor_sim.compute import random_key
from sensor_sim.engine.edit_listener import EditListener
from sensor_sim.engine.editing import author_attributes, edited_rows
from sensor_sim.engine.housing.housings import Housings
from sensor_sim.engine.products import Product, find_products
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.sensors.attributes import Attribute, Authored
from sensor_sim.sensors.model import Model, Sensor, Setup, StreamingSensor
from sensor_sim.sensors.reference import read_axes

_AXES_IN_WORDS = {"iso": "+X forward and +Z up", "camera": "-Z forward and +Y up"}

logger = logging.getLogger(__name__)


@dataclass
class _Running:
    """A product that runs, and where: as a number among the products of a sensor."""

    product: Product
    model: Model
    setup: Setup  # its own
    sensor: Sensor
    number: int = 0
    moves: bool = False


class SensorSet:
    """The running sensors. `products` holds each selected product, and `sensors` the keys that each sensor runs.

    Like products share a sensor, which traces them in one launch. One that is edited gets its own, and is gathered
    again as soon as it is in phase with its like.
    """

    def __init__(self, common: Setup, seed: int, keys: set[str] | None, extra_channels: set[str]) -> None:
        """`common` holds what all sensors share."""
        self._common, self._seed = common, seed
        self._scene = scene = common.scene
        self._keys, self._extra_channels = keys, extra_channels
        self._listener = EditListener(scene.stage)
        self._housings = Housings(scene)
        self._listed: tuple[tuple[str, ...], ...] = ()
        self._revision: int | None = None
        self._ranks: dict[str, int] = {}
        self._running: dict[str, _Running] = {}
        self._like: list[list[Sensor]] = []  # sensors that only their phase keeps apart
        self._can_gather = False
        self._logged: set[str] = set()
        self.products: dict[str, Product] = {}
        self.stage_products: dict[str, Product] = {}
        self.sensors: dict[Sensor, list[str]] = {}
        self.scanning: dict[Sensor, list[str]] = {}  # those of them that are not streams
        self.streams: dict[str, StreamingSensor] = {}
        self.sync(0)
        if missing := sorted((self._keys or set()) - self.products.keys()):
            present = listed(self.stage_products, at_most=20) or "none"
            raise SensorSimError(f"the stage has no product {listed(missing)}; it has {present}")

    def sync(self, now_ns: int) -> None:
        scene = self._scene
        if self._listener.rewired:
            scene.list_sensors(self._keys or ())
        if rehoused := self._housings.sync():
            self._rehouse(rehoused)
        if self._listener.edited or self._listed != (scene.sensor_paths, scene.product_paths):
            self._find_products(now_ns)
            self._gather()
        elif self._can_gather and self._revision != scene.revision:
            self._revision = scene.revision
            if any(each.moves != self._moves(each) for each in self._running.values()):
                self._gather()
        elif self._like and any(len({sensor.phase for sensor in like}) < len(like) for like in self._like):
            self._gather()

    def follow_housings(self, due: list[Sensor], end_ns: int) -> None:
        """Before some sensors scan, find which housings their followed poses bear out."""
        if self._scene.is_driven:
            start_ns = min(max(sensor.from_ns for sensor in due), end_ns)
            paths = (path for sensor in due for path in sensor.setup.paths)
            self._rehouse(self._housings.follow(paths, start_ns, end_ns))

    def ignored_paths(self, key: str) -> tuple[tuple[str, ...], ...]:
        """What each tile of a running product does not see."""
        return self._running[key].setup.ignored_paths

    def attributes(self, path: str) -> dict[str, tuple[Attribute, Any]]:
        product, authored = self._led_by(path)[0]
        assert product.model is not None
        rows = product.model.attributes(authored)
        return {name: (row, authored.values.get(name, row.default)) for name, row in rows.items()}

    def check_attributes(self, path: str, edits: Mapping[str, Any]) -> None:
        for product, authored in self._led_by(path):
            edited_rows(authored, edits)
            if names := edits.keys() & product.settings.keys():
                raise SensorSimError(f"{path}: its {min(names)} comes from {product.key}, so edit that RenderProduct")
            product.read_profile(authored.edited(edits))

    def set_attributes(self, path: str, edits: Mapping[str, Any]) -> None:
        self.check_attributes(path, edits)
        author_attributes(self._scene.stage, path, edits)

    def _rehouse(self, sensor_paths: set[str]) -> None:
        """Let the sensors whose housings have changed go on with the new ones."""
        if not sensor_paths:
            return
        touched = [each for each in self._running.values() if not sensor_paths.isdisjoint(each.setup.paths)]
        for each in touched:
            each.setup = replace(each.setup, ignored_paths=self._ignored(each.product))
        for sensor in {each.sensor for each in touched}:
            ignored = tuple(paths for key in self.sensors[sensor] for paths in self.ignored_paths(key))
            sensor.setup = replace(sensor.setup, ignored_paths=ignored)

    def _ignored(self, product: Product) -> tuple[tuple[str, ...], ...]:
        if product.model and not product.model.casts_rays:
            return ((),)
        return tuple(tile.ignored_paths + self._housings.ignored_paths(tile) for tile in product.tiles)

    def _led_by(self, path: str) -> list[tuple[Product, Authored]]:
        """The products that take their attributes from a sensor."""
        led = [(each, each.authored) for each in self.products.values() if each.authored and each.authored.path == path]
        if not led:
            raise SensorSimError(f"{path} is not a sensor, or the first tile, of any product")
        return led

    def _find_products(self, now_ns: int) -> None:
        scene, listener = self._scene, self._listener
        listener.rewired |= self._listed != (scene.sensor_paths, scene.product_paths)
        found = find_products(scene, self.stage_products, listener, self._extra_channels)
        if listener.rewired:
            listener.watch([*scene.sensor_paths, *scene.product_paths, *(t for p in found.values() for t in p.targets)])
            self._ranks = _ranks(listener.snapshots[path] for path in scene.sensor_paths if path in listener.snapshots)
        self._listed, listener.edited, listener.rewired = (scene.sensor_paths, scene.product_paths), False, False
        products = {key: product for key, product in found.items() if self._keys is None or key in self._keys}
        self._log_problems(products.values())
        self._running = {key: self._run(product, now_ns) for key, product in products.items() if product.runs}
        self.products, self.stage_products = products, found

    def _log_problems(self, products: Iterable[Product]) -> None:
        problems = {}
        for product in products:
            if product.warnings or product.errors:
                problems.update(dict.fromkeys(product.warnings, logging.WARNING))
                problems.update(dict.fromkeys(product.errors, logging.ERROR))
        for message, level in problems.items():
            if message not in self._logged:
                logger.log(level, "%s", message)
        self._logged = set(problems)

    def _run(self, product: Product, now_ns: int) -> _Running:
        """Go on with a product, retuned if it was edited, or else start it."""
        assert product.model is not None
        running = self._running.get(product.key)
        if running and running.product is product and running.setup.rank == self._rank(product):
            return running
        setup = self._setup(product)
        if running is None or running.model is not product.model or running.setup != setup:
            _log_isaac_axes(product)
            sensor = product.model.start(setup, product.profile, product.render_vars)
            sensor.reset(now_ns)
            return _Running(product, product.model, setup, sensor)

        before, (changed, presentation_only) = running.product, _changes(running.product, product)
        if (changed or product.render_vars != before.render_vars) and running.sensor.setup.paths != setup.paths:
            self._give_sensor([running])
        if product.render_vars != before.render_vars:
            running.sensor.request(product.render_vars, now_ns)
        if changed:
            running.sensor.retune(product.profile, now_ns, presentation_only)
        else:
            product.profile = before.profile
        running.product = product
        return running

    def _setup(self, product: Product) -> Setup:
        paths = product.sensor_paths
        seeds = tuple(random_key(self._seed, path) for path in paths)
        ignored, rank = self._ignored(product), self._rank(product)
        return replace(self._common, paths=paths, tiles=len(paths), seeds=seeds, ignored_paths=ignored, rank=rank)

    def _rank(self, product: Product) -> int:
        return self._ranks[product.sensor_paths[0]] if product.model and not product.model.group_size else 0

    def _moves(self, running: _Running) -> bool:
        try:
            return any(map(self._scene.moves, running.setup.paths))
        except SensorSimError:  # a step reports it
            return False

    def _gather(self) -> None:
        """Give each set of like products that are in phase one sensor. Those at rest stay apart, as they cost less."""
        sizes: dict[Hashable, int] = {}
        sets: dict[Hashable, dict[Hashable, list[_Running]]] = {}
        for each in self._running.values():
            profile, tiles, group_size = each.product.profile, each.setup.tiles, each.model.group_size
            each.moves = bool(group_size) and self._moves(each)
            likeness: Hashable = (id(profile), tiles, each.moves) if group_size else each.product.key
            sizes[likeness] = sizes.get(likeness) or (group_size(profile, tiles) if group_size else 1)
            sets.setdefault(likeness, {}).setdefault(each.sensor.phase, []).append(each)

        self._like = []
        for likeness, by_phase in sets.items():
            for members in by_phase.values():
                for first in range(0, len(members), sizes[likeness]):
                    group = members[first : first + sizes[likeness]]
                    sensor, paths = group[0].sensor, tuple(path for each in group for path in each.setup.paths)
                    if sensor.setup.paths != paths or any(each.sensor is not sensor for each in group):
                        self._give_sensor(group)
            if len(by_phase) > 1:
                self._like.append([members[0].sensor for members in by_phase.values()])
        self.sensors = {}
        for key, each in self._running.items():
            self.sensors.setdefault(each.sensor, []).append(key)
        self.streams = {keys[0]: each for each, keys in self.sensors.items() if isinstance(each, StreamingSensor)}
        self.scanning = {each: keys for each, keys in self.sensors.items() if keys[0] not in self.streams}
        self._revision = self._scene.revision
        self._can_gather = len({id(each.product.profile) for each in self._running.values()}) < len(self._running)

    def _give_sensor(self, group: list[_Running]) -> None:
        """Move some products from the sensors that run them to a new one."""
        first, setups = group[0], [each.setup for each in group]
        joined: dict[str, Any] = {
            name: tuple(value for setup in setups for value in getattr(setup, name))
            for name in ("paths", "seeds", "ignored_paths")
        }
        sensor = first.model.start(replace(first.setup, **joined), first.product.profile, first.product.render_vars)
        sensor.take_over([(each.sensor, each.number) for each in group])
        for number, each in enumerate(group):
            each.sensor, each.number = sensor, number


def _changes(before: Product, after: Product) -> tuple[bool, bool]:
    """Whether an edit changed a product's settings, and whether it changed only how its scans are presented."""
    old, new, model = before.accepted, after.accepted, after.model
    assert old is not None
    assert new is not None
    assert model is not None
    if old is new or old.schemas != new.schemas:
        return old is not new, False
    rows = model.attributes(old) | model.attributes(new)
    changed = new.changed_names(old) & rows.keys()
    return bool(changed), all(rows[name].presentation for name in changed)


def _ranks(sensors: Iterable[Authored]) -> dict[str, int]:
    """Each sensor's place among those of its prim type."""
    by_type: dict[str, list[str]] = {}
    for sensor in sensors:
        by_type.setdefault(sensor.type_name, []).append(sensor.path)
    return {path: rank for paths in by_type.values() for rank, path in enumerate(paths)}


def _log_isaac_axes(product: Product) -> None:
    if product.model and product.accepted and product.model.is_from_isaac(product.accepted):
        axes, guessed = product.profile.axes, read_axes(product.accepted, "auto") == "auto"
        message = "%s has Isaac Sim's attribute names; its axes are taken as %s (`sensorSim:axes` = %r)"
        level = logging.WARNING if guessed else logging.INFO
        logger.log(level, message, product.accepted.path, _AXES_IN_WORDS[axes], axes)
