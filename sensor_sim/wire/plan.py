"""Which topics each product has, and their frames."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.outputs import RenderVar
from sensor_sim.rig import Rig
from sensor_sim.rig.names import distinct_names, host_of
from sensor_sim.rig.settings import topic_name
from sensor_sim.rig.values import fill, setting_names
from sensor_sim.scene import Scene
from sensor_sim.sensors.attributes import Values
from sensor_sim.sensors.model import Modality
from sensor_sim.sensors.reference import OWN_TABLE, FrameOfReference
from sensor_sim.wire import encoder
from sensor_sim.wire.encoder import POINT_CLOUD, LayoutOptions, TopicBinding
from sensor_sim.wire.info import info_type
from sensor_sim.wire.layouts import LAYOUTS
from sensor_sim.wire.layouts.native import NativeEncoder
from sensor_sim.wire.messages import Qos, Topic
from sensor_sim.wire.packer import Packer

Encoder = encoder.Encoder[Any]  # of any kind of scan


@dataclass
class Plan:
    """What one product publishes."""

    product: Product
    frames: list[str]  # of its tiles
    cloud_frame: str  # of its native cloud
    info: Topic | None  # its `scan_info`
    encoders: list[Encoder]
    host_frame: str = ""  # of the sensor that it is built into

    @property
    def modality(self) -> Modality:
        return _modality(self.product)

    @property
    def topics(self) -> list[Topic]:
        return [*(binding.topic for binding in self.bindings), *filter(None, [self.info])]

    @property
    def bindings(self) -> list[TopicBinding]:
        return [binding for each in self.encoders for binding in each.bindings]


class Planner:
    """Names depend on all the stage's products, so they are the same whichever of them a node runs."""

    def __init__(
        self, rig: Rig, names: Mapping[str, str], stage_products: Mapping[str, Product], packer: Packer, scene: Scene
    ) -> None:
        self._rig, self._names, self._packer, self._scene = rig, names, packer, scene
        self._first_products: dict[str, str] = {}
        self._declared: dict[str, Values] = {}  # what each product's first sensor says of its own outputs
        outputs: dict[str, list[str]] = {}
        for key, product in stage_products.items():
            if product.runs and product.accepted:
                self._declared[product.sensor_paths[0]] = OWN_TABLE.read(product.accepted)
            for path in product.sensor_paths if product.runs else ():
                self._first_products.setdefault(path, key)
                outputs.setdefault(path, []).extend(_output_path(key, var) for var in product.render_vars)
        self._output_names = {path: distinct_names(each) for path, each in outputs.items() if len(each) > 1}

    @property
    def naming(self) -> tuple[object, ...]:
        """All that a plan takes from the other products."""
        return self._names, self._first_products, self._output_names

    def frame_of(self, path: str) -> str:
        """A built-in sensor's is named after its host's, so that one `frame_id` renames a whole device."""
        name, declared = self._names[path], self._declared[path].frameId if path in self._declared else ""
        if (host := host_of(path, self._names)) and not (declared or self._rig.settings(name).frame_id):
            frame = self.frame_of(host).removesuffix("_link") + name.removeprefix(self._names[host])
            return f"{frame}_built_in" if self._rig.names_frame(frame) else frame
        return self._rig.frame_of(name, declared)

    def plan(self, product: Product) -> Plan:
        lead, modality = product.sensor_paths[0], _modality(product)
        frames = [self.frame_of(path) for path in product.sensor_paths]
        groups: dict[tuple[type[Encoder], LayoutOptions], list[TopicBinding]] = {}  # like tiles are packed together
        host_frame = self.frame_of(host) if (host := host_of(lead, self._names)) else ""
        borrowed = "" if self._rig.settings(self._names[lead]).frame_id else host_frame
        try:
            for tile, path in enumerate(product.sensor_paths):
                topics = self._topics(product, path)
                options = self._options(product, path, list(topics))
                for kind, topic in topics.items():
                    frame = borrowed if kind.in_host_frame and borrowed else frames[tile]
                    binding = TopicBinding(topic, frame, path, modality, kind.layout, tile)
                    groups.setdefault((kind, options[kind]), []).append(binding)
            path = lead
            encoders = [each for key, own in groups.items() for each in self._encoders(product, *key, own)]
        except SensorSimError as error:
            raise SensorSimError(f"{self._names[path]}: {error}") from None
        for var in _render_vars(product)[1:] if modality.has_returns else ():
            topic = self._topic(lead, f"{self._names[lead]}/{self._output_name(product, lead, var)}/points")
            binding = TopicBinding(topic, self._cloud_frame(product), lead, modality, NativeEncoder.layout, None)
            encoders.append(self._native(product, var, [binding]))
        return Plan(product, frames, self._cloud_frame(product), self._info(product), encoders, host_frame)

    def presence_topic(self, product: Product) -> Topic:
        """A topic whose publisher shows that some node runs the product."""
        return self._info(product) or next(iter(self._topics(product, product.sensor_paths[0]).values()))

    def _info(self, product: Product) -> Topic | None:
        lead, modality = product.sensor_paths[0], _modality(product)
        name = f"{self._base(product, lead)}/scan_info"
        return self._topic(lead, name, info_type(modality)) if modality.has_returns else None

    def _encoders(
        self, product: Product, kind: type[Encoder], options: LayoutOptions, bindings: list[TopicBinding]
    ) -> Iterator[Encoder]:
        """The native cloud holds all tiles, and each tile has a further topic for its own points."""
        if not issubclass(kind, NativeEncoder):
            yield from kind(self._packer, product, bindings, options, scene=self._scene).expand()
            return
        var = _render_vars(product)[0]
        if bindings[0].tile == 0:
            yield self._native(product, var, [bindings[0]._replace(frame_id=self._cloud_frame(product), tile=None)])
        if len(product.sensor_paths) > 1:
            paths = [each.sensor_path for each in bindings]
            topics = [self._topic(path, f"{self._base(product, path)}/tile_points") for path in paths]
            tiles = [each._replace(topic=topic, is_tile=True) for each, topic in zip(bindings, topics, strict=True)]
            yield self._native(product, var, tiles)

    def _native(self, product: Product, var: RenderVar, bindings: list[TopicBinding]) -> Encoder:
        kind = LAYOUTS[_modality(product)][NativeEncoder.layout]
        assert issubclass(kind, NativeEncoder)
        return kind(self._packer, product, bindings, channels=var.channels)

    def _output_name(self, product: Product, path: str, var: RenderVar) -> str:
        return self._output_names[path][_output_path(product.key, var)]

    def _suffix(self, product: Product, path: str) -> str:
        """Nothing for a sensor's first product. A later one is known by its first RenderVar."""
        is_first = self._first_products[path] == product.key
        return "" if is_first else self._output_name(product, path, product.render_vars[0])

    def _base(self, product: Product, path: str) -> str:
        """What a sensor's topics start with. A built-in sensor's are among its host's, unless both have clouds."""
        host = "" if _modality(product).has_returns else host_of(path, self._names)
        return f"{self._names[host or path]}/{self._suffix(product, path)}".rstrip("/")

    def _cloud_frame(self, product: Product) -> str:
        frame, own = product.profile.reference.frame, self.frame_of(product.sensor_paths[0])
        if frame == FrameOfReference.WORLD:
            return self._rig.stage_frame
        return own if frame == FrameOfReference.SENSOR else f"{own}/custom"

    def _topic(self, path: str, name: str, type_name: str = POINT_CLOUD) -> Topic:
        owner = path if self._names[path] in self._rig.sensors else host_of(path, self._names) or path
        settings = self._rig.settings(self._names[owner])
        return Topic(name, type_name, Qos(reliable=settings.reliability == "reliable", depth=settings.depth))

    def _topics(self, product: Product, path: str) -> dict[type[Encoder], Topic]:
        """A sensor's topics by layout. The first cloud is `points`, and each later one is named after its layout."""
        is_first, own_table = not self._suffix(product, path), self._declared.get(path)
        given = self._rig.settings(self._names[path]).topic if is_first else ()
        declared = dict(zip(own_table.layout.split(), own_table.topics, strict=False)) if is_first and own_table else {}
        topics: dict[type[Encoder], Topic] = {}
        for position, kind in enumerate(self._layouts(product, path)):
            is_later = any(other.topic_end == kind.topic_end for other in topics)
            own = f"{self._base(product, path)}/{kind.topic_end}" + f"_{kind.layout}" * is_later
            own = _checked_topic(declared[kind.layout]) if kind.layout in declared else own
            if renamed := [topic.name for each, topic in [*topics.items()][: len(given)] if each.layout in kind.beside]:
                sibling = posixpath.join(posixpath.dirname(renamed[0]), posixpath.basename(kind.topic_end))
                own = own if any(topic.name == sibling for topic in topics.values()) else sibling
            topics[kind] = self._topic(path, given[position] if position < len(given) else own, kind.message_type)
        return topics

    def _options(self, product: Product, path: str, kinds: list[type[Encoder]]) -> dict[type[Encoder], LayoutOptions]:
        """A later tile that takes the first one's layouts takes its options too."""
        name, lead = self._names[path], self._rig.settings(self._names[product.sensor_paths[0]])
        own, known = self._rig.settings(name), [key for kind in kinds for key in setting_names(kind.options_type)]
        for key in own.options.keys() - known:
            every = {
                each: kind for kind in LAYOUTS[_modality(product)].values() for each in setting_names(kind.options_type)
            }
            hint = f" (the {every[key].layout} layout has)" if key in every else suggestion(key, known)
            layouts = ", ".join(kind.layout for kind in kinds)
            raise SensorSimError(f"it has no setting {key:.40}, nor has its layout {layouts}{hint}")
        values = own.options if own.layout else {**lead.options, **own.options}
        is_given = bool(own.frame_id) or not self._rig.options.publish_tf
        of_rig = {"frame_is_given": is_given, "frame_prefix": self._rig.options.frame_prefix}
        return {kind: fill(kind.options_type, values, f"{name}.", **of_rig) for kind in kinds}

    def _layouts(self, product: Product, path: str) -> list[type[Encoder]]:
        known = LAYOUTS[_modality(product)]
        lead = product.sensor_paths[0]
        names = self._rig.settings(self._names[path]).layout or self._rig.settings(self._names[lead]).layout
        if not names:
            assert product.accepted is not None
            own = OWN_TABLE.read(product.accepted)
            further = (name for name, kind in known.items() if not len(own.topics) and kind.is_default(product))
            is_unset = own.layout == NativeEncoder.layout and own.layout not in known
            names = tuple(dict.fromkeys([*(() if is_unset else own.layout.split() or [""]), *further]))
            hosts = self._rig.settings(self._names[host]).layout if (host := host_of(path, self._names)) else ()
            if shared := tuple(name for name in hosts if name in known and known[name].follows_host(product)):
                names = shared if shared == hosts else (*names, *shared)
        for name in names:
            if name not in known:
                hint = suggestion(name, known)
                raise SensorSimError(f"its layout is '{name:.40}', but must be one of {', '.join(known)}{hint}")
        for name, kind in known.items():
            if name not in names and kind.joins(product, names, self._rig.options.ground_truth):
                names += (name,)
        return [known[name] for name in names]


def _checked_topic(name: str) -> str:
    try:
        return topic_name(str(name))
    except ValueError as error:
        raise SensorSimError(f"sensorSim:topics holds '{name:.80}', but {error}") from None


def _modality(product: Product) -> Modality:
    assert product.model is not None
    return product.model.modality


def _render_vars(product: Product) -> list[RenderVar]:
    return [var for var in product.render_vars if not var.error_message]


def _output_path(key: str, var: RenderVar) -> str:
    """Products may share a RenderVar, so its own path does not tell their outputs apart."""
    return var.path if var.path.startswith(f"{key}/") else key + var.path
