"""Where some sensors are during a scan."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.rigid import Floats, quaternions, rotations, slerp
from sensor_sim.sensors.jumps import find_cuts
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.sensors.params import Params, pose_params
from sensor_sim.sensors.reference import Mount
from sensor_sim.trace import anchor_near

# At 10 Hz, 60 segments put a knot on every keyframe of 30, 50, 60, 100, 120 and 200 Hz animation.
_SEGMENTS, _SEGMENTS_SPAN_NS = 60, 100_000_001


@dataclass(frozen=True, eq=False)
class SensorTrajectory:
    """Poses at evenly spaced instants of a window that starts `first_ns` after its scan does.

    With a span of 0, beams fire at the last pose.
    """

    pool: Pool
    poses: Floats  # [tiles, knots, 3, 4]
    first_ns: int = 0
    span_ns: int = 0
    cuts: NDArray[np.float32] | None = None  # as `PoseSamples.cuts`, if any sensor jumps
    _parts: dict[int, "SensorTrajectory"] = field(default_factory=dict, init=False)

    @classmethod
    def sample(cls, pool: Pool, mount: Mount, scan_ns: int, start_ns: int, end_ns: int) -> "SensorTrajectory":
        times_ns = start_ns + knot_offsets_ns(end_ns - start_ns)
        poses = mount.poses(times_ns)
        return cls(pool, poses, start_ns - scan_ns, end_ns - start_ns, find_cuts(mount, times_ns, poses))

    @classmethod
    def flash(cls, pool: Pool, mount: Mount, since_ns: int, time_ns: int) -> "SensorTrajectory":
        """Beams fire at one instant, with the velocity that the sensors have had since an earlier one."""
        times_ns = np.unique([since_ns, time_ns])
        poses = mount.poses(times_ns)
        return cls(pool, poses, cuts=None if mount.fixed() is not None else find_cuts(mount, times_ns, poses))

    @classmethod
    def between(cls, pool: Pool, first: Floats, last: Floats, span_ns: int) -> "SensorTrajectory":
        """Each tile goes from one pose, [tiles, 1, 3, 4], to another at a steady speed and rate of turn."""
        if np.array_equal(first, last):
            return cls(pool, first, 0, span_ns)
        fractions = np.linspace(0, 1, _SEGMENTS + 1)
        poses = first + (last - first) * fractions[:, None, None]
        ends = (quaternions(end[:, 0]).repeat(len(fractions), axis=0) for end in (first, last))
        turns = slerp(next(ends), next(ends), np.tile(fractions, len(first)))
        poses[..., :3] = rotations(turns).reshape(len(first), -1, 3, 3)
        return cls(pool, poses, 0, span_ns)

    def of_tiles(self, first: int, count: int) -> "SensorTrajectory":
        """One product's part. It is the same object each time, so a sensor at rest works its params out once."""
        if count == len(self.poses):
            return self
        if first not in self._parts:
            own = slice(first, first + count)
            self._parts[first] = replace(
                self, poses=self.poses[own], cuts=None if self.cuts is None else self.cuts[own]
            )
        return self._parts[first]

    @property
    def starts(self) -> Floats:
        """The poses [tiles, 3, 4] from which the first beams fire."""
        return self.poses[:, 0 if self.span_ns else -1]

    @cached_property
    def unposed(self) -> list[int]:
        """The tiles that lack a pose at some instant."""
        if math.isfinite(self.poses.sum()):
            return []
        return list(np.flatnonzero(~np.isfinite(self.poses).all(axis=(1, 2, 3))).tolist())

    @cached_property
    def anchors_m(self) -> NDArray[np.float32]:
        """The points [tiles, 3] that positions are taken from before they are rounded."""
        return anchor_near(self.starts[..., 3])

    @cached_property
    def params(self) -> Params:
        """The first tile's poses at the two ends."""
        positions_m, orientations = self._ends
        return pose_params(positions_m[:, 0], orientations[:, 0])

    @cached_property
    def tile_params(self) -> Params:
        """`params`, with the same for every tile."""
        names = "tileFrameStartPosM", "tileFrameEndPosM", "tileFrameStartOrientation", "tileFrameEndOrientation"
        return self.params | dict(zip(names, (*self._ends[0], *self._ends[1]), strict=True))

    @cached_property
    def samples(self) -> PoseSamples:
        """The poses on the device. They are valid while this trajectory is held."""
        samples = PoseSamples.over(self.poses.shape[1], self.first_ns, self.span_ns)
        samples.quads = self._tensors["quads"]
        if self.cuts is not None:
            samples.cuts = self.pool.stream.on_device(self.cuts)
        return samples

    @cached_property
    def _ends(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        poses = np.array([self.starts, self.poses[:, -1]])
        return poses[..., 3].astype(np.float32), quaternions(poses).astype(np.float32)

    @cached_property
    def _tensors(self) -> Tensors:
        tiles, count = self.poses.shape[:2]
        quads = np.zeros((tiles, 1 + 3 * count, 4), np.float32)
        quads[:, 0, :3] = self.anchors_m
        quads[:, 1:] = self.poses.reshape(tiles, -1, 4)
        quads[:, 1:, 3] = (self.poses[..., 3] - self.anchors_m[:, None]).reshape(tiles, -1)
        return self.pool.upload(_layout(quads.shape), quads=quads)


class StillTrajectory:
    """Keeps the trajectory of sensors at rest, so that their poses are uploaded once and not for each scan."""

    _kept: SensorTrajectory | None = None

    def at(self, pool: Pool, fixed: Floats, first_ns: int = 0, span_ns: int = 0) -> SensorTrajectory:
        """`fixed` is from `Mount.fixed`, which gives the same object until the stage is edited."""
        kept = self._kept
        if not kept or kept.poses is not fixed or (kept.first_ns, kept.span_ns) != (first_ns, span_ns):
            kept = self._kept = SensorTrajectory(pool, fixed, first_ns, span_ns)
        return kept


@lru_cache(64)
def knot_offsets_ns(span_ns: int) -> NDArray[np.int64]:
    """The instants, from the start of a window, at which poses are sampled."""
    segments = math.ceil(_SEGMENTS * span_ns / _SEGMENTS_SPAN_NS)
    return np.arange(segments + 1) * span_ns // max(1, segments)


@lru_cache(64)
def _layout(shape: tuple[int, ...]) -> TensorLayout:
    return TensorLayout({"quads": (np.float32, shape)})
