"""What a sensor model gives the simulator. A model is a module with a `MODEL`; `model_of` chooses it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from importlib import import_module
from typing import Any, Protocol

from sensor_sim.compute import Backend
from sensor_sim.outputs import POINT_CLOUD, Frame, RenderVar
from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.scene import Scene
from sensor_sim.sensors.attributes import Attribute, Authored, Table
from sensor_sim.sensors.batching import BatchSetup, BatchTracer
from sensor_sim.sensors.reference import Mount, Reference
from sensor_sim.sensors.schedule import Schedule
from sensor_sim.trace import World

NEVER_NS = 2**63 - 1
GROUND_TRUTH = ("InstanceId", "ClassId")


class Modality(IntEnum):
    """The first numbers are ovrtx's, which has none for a camera or an IMU."""

    LIDAR = 1
    RADAR = 2
    ACOUSTIC = 3
    CAMERA = 100
    IMU = 101

    @property
    def has_returns(self) -> bool:
        """Whether its output is a list of returns, which has a `native` cloud and a `scan_info`."""
        return self in (Modality.LIDAR, Modality.RADAR)

    @property
    def sees_objects(self) -> bool:
        """Whether its scans show objects, so that ground truth is wanted at their stamps."""
        return self.has_returns or self == Modality.CAMERA


class Profile(Protocol):
    """A sensor's validated settings. It is immutable, and cheap to make: an edit is checked by reading it."""

    @property
    def schedule(self) -> Schedule: ...

    @property
    def reference(self) -> Reference: ...

    @property
    def axes(self) -> str: ...

    def delivery_ns(self, stamp_ns: int) -> int | None:
        """When the scan with this stamp is complete. None if there is none, or if stamps depend on the steps."""


@dataclass(frozen=True)
class Setup:
    """What stays the same for as long as a sensor runs."""

    backend: Backend
    scene: Scene
    world: World
    motion: bool  # False is ovrtx's "without motion BVH"
    lazy_outputs: bool  # a frame's tensors may wait until they are asked for
    is_paced: bool = False  # a clock sets the steps, and each frame is used before the next
    paths: tuple[str, ...] = ()  # one for each tile, product by product
    tiles: int = 1  # of each product
    seeds: tuple[int, ...] = ()  # a random key for each tile, from the simulator's seed and the tile's path
    ignored_paths: tuple[tuple[str, ...], ...] = ()  # the subtrees that each tile does not see
    rank: int = 0  # of a sensor that always runs alone, among the stage's of its prim type


class Sensor(ABC):
    """One running product, or several like ones that have been gathered.

    The engine makes it for one product, calls `reset`, and calls `prepare` before a scan is traced. Only a sensor of
    one product is retuned.
    """

    due_ns = NEVER_NS  # a step that ends at or after this completes a frame, and needs poses up to it
    from_ns = 0  # the earliest time at which that frame needs poses
    every_step = False  # whether steps that end before `due_ns` have work too
    once_a_step = False  # whether it has no rate, and gives a frame in each step, even in one of no time
    frame_bytes = 0  # about what one frame allocates
    failures: Mapping[int, str] = {}  # by product: why it was left out of the last frames

    def __init__(self, setup: Setup, profile: Any, render_vars: tuple[RenderVar, ...]) -> None:
        self.setup, self.profile, self.render_vars = setup, profile, render_vars
        self.mount = Mount(setup.scene, setup.paths, profile.axes)

    @property
    def phase(self) -> Hashable:
        """How far the sensor is through its scans. Like sensors are gathered only when this is equal."""
        return self

    def take_over(self, members: Sequence[tuple[Any, int]]) -> None:
        """Continue the scans of some products instead of a `reset`. Each is given as (its sensor, its index there)."""
        raise NotImplementedError

    def retune(self, profile: Any, now_ns: int, presentation_only: bool) -> None:
        """Take an accepted edit."""
        self.profile = profile
        if not presentation_only:
            self.mount = Mount(self.setup.scene, self.setup.paths, profile.axes)
            self.reset(now_ns)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        """Take a change of the product's RenderVars or their channels."""
        self.render_vars = render_vars

    @abstractmethod
    def prepare(self) -> None:
        """Compile and allocate. It may run on a background thread, so it must not read the stage."""

    @abstractmethod
    def reset(self, now_ns: int) -> None:
        """Forget the past: the next scan is the first that starts at or after `now_ns`."""

    @abstractmethod
    def seek(self, now_ns: int) -> None:
        """Go on as if every step from time 0 to `now_ns` had been taken."""

    @abstractmethod
    def step(self, start_ns: int, end_ns: int) -> list[Frame]:
        """Start the work of a step, without waiting for the device. After an error the simulator seeks."""

    def count_step(self, now_ns: int) -> None:  # noqa: B027
        """Follows each `Simulator.step` that advances, whether or not it gave this sensor work."""

    def idle(self, start_ns: int, end_ns: int) -> list[Frame]:
        """Take a step while the simulator is still starting, and return the startup outputs, if the model has any."""
        self.seek(end_ns)
        return []


class StreamingSensor(Sensor):
    """A sensor that sees nothing, and whose frame holds all the many readings of a step. Its schedule numbers those."""

    @abstractmethod
    def read(self, numbers: range, start_ns: int, end_ns: int) -> Frame:
        """The frame of any readings, whatever the clock says. Each needs poses from a period before its stamp."""


@dataclass(frozen=True, eq=False)
class Model:
    """A kind of sensor. Its callables raise SensorSimError, naming the prim, the attribute, its value and the rule."""

    name: str
    modality: Modality
    tables: tuple[Table, ...]  # every attribute that it accepts, `shared_table` and `OWN_TABLE` included
    read: Callable[[Authored], Profile]
    start: Callable[[Setup, Any, tuple[RenderVar, ...]], Sensor]
    sources: tuple[str, ...] = (POINT_CLOUD,)  # the sourceNames that it gives; its `Scan.contents` fills each
    own_sources: Callable[[Authored], Sequence[str]] | None = None  # if no product names it; None: the first source
    fails_unknown_outputs: bool = False  # another sourceName is then only a warning, and a failed output in each frame
    from_product: Mapping[str, str] = field(default_factory=dict)  # a RenderProduct's attributes, to its own names
    channels: tuple[str, ...] = ()  # of a PointCloud, in the order of the output, `Flags` included
    requested_channels: tuple[str, ...] = GROUND_TRUTH  # further ones, delivered only when named
    claims: Callable[[Authored], bool] = lambda _: True  # whether a prim of its type is of this model
    casts_rays: bool = True  # else it has no housing
    empty_selects_all: bool = False  # then a list that names no channel is refused, too
    is_from_isaac: Callable[[Authored], bool] = lambda _: False  # by its older names; then its axes are guessed as ISO
    check_tiles: Callable[[Authored, Any, int], None] | None = None  # (prim, profile, tiles); None: no tiling
    group_size: Callable[[Any, int], int] | None = None  # (profile, tiles): how many products one sensor may run
    batch: Callable[[BatchSetup, Any], BatchTracer] | None = None  # (setup, profile); None: no `add_sensors`
    warnings: Callable[[Authored], list[str]] = lambda _: []
    describe: Callable[[Any], str] | None = None  # a profile in one line, for `check`
    check_edit: Callable[[Authored, Any, Any], None] | None = None  # (edited prim, running profile, new profile)

    def attributes(self, authored: Authored) -> dict[str, Attribute]:
        """Each attribute that a prim of this model has, by full name."""
        return {name: attribute for table in self.tables for name, attribute in table.named(authored)}


def models_of(type_name: str) -> list[Model]:
    """The models of a prim type, which are imported on first use."""
    return [import_module(module).MODEL for module in SENSOR_TYPES[type_name].modules]


def model_of(authored: Authored) -> Model:
    return next(model for model in models_of(authored.type_name) if model.claims(authored))
