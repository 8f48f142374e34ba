"""One radar scan, as the application sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sensor_sim.outputs.frames import Scan
from sensor_sim.outputs.memory import Block, Pool, TensorLayout, Tensors
from sensor_sim.radar.arguments import MAX_DETECTIONS, Output, Settings
from sensor_sim.radar.processing.noise import BOUND
from sensor_sim.radar.profile import RadarProfile
from sensor_sim.radar.settings.tables import velocity_bounds_mps
from sensor_sim.rigid import Floats
from sensor_sim.sensors.model import Modality
from sensor_sim.sensors.params import scalars, shared_params

_POINTS = MAX_DETECTIONS, 3
_SHAPES = {"Counts": (1,), "Coordinates": _POINTS[::-1], "Points": _POINTS, "SensorPoints": _POINTS}
LAYOUT = TensorLayout(
    {name: (array.layout.dtype, _SHAPES.get(name, (MAX_DETECTIONS,))) for name, array in Output.members.items()}
)


class _Points(Tensors):
    """A scan's tensors, of which a chosen one is given under the name `Coordinates`."""

    def __init__(self, pool: Pool, tensors: Tensors, coordinates: str) -> None:
        places = LAYOUT.places | {"Coordinates": LAYOUT.places[coordinates]}
        super().__init__(pool, Block(places, tensors.block.memory))
        self.ready = tensors.ready
        self._owner = tensors  # it keeps the memory out of the pool


@dataclass(eq=False)
class RadarScan(Scan):
    profile: RadarProfile
    sensor_id: int
    frame_id: int
    firing: int  # counted from the cycle's start
    timestamp_ns: int
    window_ns: tuple[int, int]
    _window_poses: Floats
    _settings: Settings
    _pool: Pool
    _tensors: Tensors

    @property
    def tensors(self) -> Tensors:
        return self._tensors

    @cached_property
    def params(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        index, cycle = self.profile.firing(self.firing)
        scan = self.profile.scans[index]
        (azimuth, elevation), (slowest, fastest) = scan.limits_rad, velocity_bounds_mps(self._settings)
        return {
            **shared_params(
                modality=Modality.RADAR,
                reference=self.profile.reference,
                frame_id=self.frame_id,
                timestamp_ns=self.timestamp_ns,
                window_ns=self.window_ns,
                poses=self._window_poses,
                max_points=MAX_DETECTIONS,
            ),
            **scalars(np.uint8, sensorID=self.sensor_id % 256, scanIdx=index),
            **scalars(np.uint64, cycleCnt=cycle),
            **scalars(np.float32, maxRangeM=scan.values.maxRangeM, minVelMps=slowest, maxVelMps=fastest),
            **scalars(np.float32, minAzRad=-azimuth, maxAzRad=azimuth, minElRad=-elevation, maxElRad=elevation),
        }

    @property
    def errors(self) -> Floats:
        """The deviations of a detection's range, velocity and two sines, at a signal-to-noise ratio of 1."""
        range_m, *sines = self._settings.resolution
        return BOUND * np.array([range_m, self._settings.velocity_resolution_mps, *sines])

    def beam_directions(self, fractions: Floats) -> Floats:
        widest_rad, highest_rad = self.profile.scans[self.profile.firing(self.firing)[0]].limits_rad
        azimuth, elevation = (2 * fractions - 1) * widest_rad, np.linspace(-1, 1, len(fractions)) * highest_rad
        level = np.cos(elevation)
        return np.column_stack([np.cos(azimuth) * level, np.sin(azimuth) * level, np.sin(elevation)])

    def count(self) -> int:
        return int(self._tensors.read("Counts")[0])

    def has_returns(self) -> bool:
        ids = self._tensors.read("InstanceId")[: self.count()]
        return bool((ids != self._settings.noise_id).any()) if self.profile.noise else len(ids) > 0

    def points(self, channels: Sequence[str], sensor_frame: bool = False) -> Tensors:
        return _Points(self._pool, self._tensors, "SensorPoints" if sensor_frame else "Points")
