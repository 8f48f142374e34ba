"""A batch of like sensors, as the application holds it."""

import logging
from typing import Any

import numpy as np

from sensor_sim.batch.posed import Posed
from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError
from sensor_sim.outputs.channels import IMAGES, TENSORS
from sensor_sim.outputs.mapping import OrderedTensor
from sensor_sim.outputs.memory import TensorLayout, Tensors
from sensor_sim.rigid import Floats
from sensor_sim.sensors.batching import BatchScan, BatchTracer

_DISTANCES = "Range", "DistanceToCameraSD", "DistanceToImagePlaneSD", "MeasuredDepth"
_MEASURES = "Coordinates", "RCS", "RadialVelocityMs", "SNR"
_MISSES = dict.fromkeys(_MEASURES, np.nan) | dict.fromkeys(_DISTANCES, np.inf)

logger = logging.getLogger(__name__)


class Sensors(Posed):
    """Like sensors that are traced in one launch. Their tensors hold the newest whole scan, or misses before the first.

    Each tensor is on the simulator's device and speaks DLPack. What is made from it keeps its values through later
    steps.
    """

    tracer: BatchTracer

    def __init__(self, engine: Engine, count: int, worlds: Any, name: str, carrier: Posed | None) -> None:
        """Sensors that ride the members of a `carrier` take its poses."""
        super().__init__(engine, count, worlds, name)
        self._carrier = carrier
        if carrier:
            self.history = carrier.history
        self.pool = self.history.pool  # on one stream, scans need no waits for their poses
        self._since_ns, self._warned = engine.time_ns, False
        self.newest: BatchScan | None = None

    def set_poses(self, positions: Any, quaternions: Any = None, scalar_first: bool = False, jump: Any = False) -> None:
        if self._carrier:
            raise SensorSimError(f"{self.name}: these sensors ride {self._carrier.name}, so set the bodies' poses")
        super().set_poses(positions, quaternions, scalar_first, jump)

    @property
    def ranges(self) -> OrderedTensor:
        """Metres as float32 [count, beams], or for cameras [count, height, width]; inf for a miss."""
        return self._tensor("DistanceToCameraSD" if "DistanceToCameraSD" in self.tracer.shapes else "Range", "ranges")

    @property
    def depth(self) -> OrderedTensor:
        """Cameras' metres along their axes, as float32 [count, height, width]; inf for a miss.

        It is `MeasuredDepth` if they give that.
        """
        is_measured = "MeasuredDepth" in self.tracer.channels
        return self._tensor("MeasuredDepth" if is_measured else "DistanceToImagePlaneSD", "depth")

    @property
    def colors(self) -> OrderedTensor:
        """Cameras' sRGB and alpha, as uint8 [count, height, width, 4]."""
        return self._tensor("LdrColor", "colors")

    @property
    def points(self) -> OrderedTensor:
        """Metres as float32 [count, beams, 3], in the sensor's frame as each beam fired; NaN for a miss."""
        return self._tensor("Coordinates", "points")

    @property
    def instance_ids(self) -> OrderedTensor:
        """The object that each beam hit, as uint32 [count, beams]; 0 for a miss."""
        return self._tensor("InstanceId", "instance_ids")

    @property
    def intensity(self) -> OrderedTensor:
        """A lidar's intensity as float32 [count, beams]; 0 for a miss."""
        return self._tensor("Intensity", "intensity")

    @property
    def angular_velocities(self) -> OrderedTensor:
        """An IMU's rad/s as float32 [count, readings, 3], of the last step that completed any. The oldest is first."""
        return self._tensor("AngularVelocity", "angular_velocities")

    @property
    def linear_accelerations(self) -> OrderedTensor:
        """An IMU's m/s², laid out as `angular_velocities`."""
        return self._tensor("LinearAcceleration", "linear_accelerations")

    @property
    def directions(self) -> Floats | None:
        """The newest scan's beams as unit vectors [beams, 3] in the sensor's frame, on the host. A radar has none."""
        return self.tracer.directions(self.timestamp_ns)

    @property
    def timestamp_ns(self) -> int | None:
        """The newest scan's stamp, or None before the first."""
        return self.newest and self.newest.timestamp_ns

    def channel(self, name: str) -> OrderedTensor:
        """Any of the model's tensors by its channel's name, such as a radar's `RadialVelocityMs`."""
        return self._tensor(name, name)

    def scan(self, start_ns: int, end_ns: int) -> BatchScan | None:
        """Queue a step's work, and give what `newest` is to be once the whole step has succeeded."""
        if self.history.is_posed:
            return self.tracer.scan(self._since_ns, start_ns, end_ns) or self.newest
        if not self._warned:
            self._warned = True
            logger.warning("%s: every beam is a miss until set_poses is called", self.name)
        return None

    def restart(self, since_ns: int) -> None:
        """Drop the newest scan, and every scan that begins before a time."""
        self._since_ns, self.newest = since_ns, None

    def _tensor(self, channel: str, name: str) -> OrderedTensor:
        if channel not in self.tracer.channels:
            cure = f". Add {channel!r} to its `outputs`" if channel in IMAGES and channel in self.tracer.shapes else ""
            given = ", ".join(self.tracer.channels)
            raise SensorSimError(f"{self.name}: the model gives no {name}; it has {given}{cure}")
        own_shape = self.tracer.shapes.get(channel)
        shape = own_shape or (len(self), *TENSORS[channel].shape(self.tracer.beams))
        with self._engine.lock:
            tensors = self.newest.tensors(channel) if self.newest else self._misses(channel, shape)
        return OrderedTensor(channel, tensors[channel] if own_shape else tensors[channel].reshape(shape), tensors)

    def _misses(self, channel: str, shape: tuple[int, ...]) -> Tensors:
        values = np.full(shape, _MISSES.get(channel, 0), TENSORS[channel].dtype)
        tensors = self.pool.upload(TensorLayout({channel: (values.dtype, shape)}), **{channel: values})
        tensors.ready = self.pool.stream.record()
        return tensors
