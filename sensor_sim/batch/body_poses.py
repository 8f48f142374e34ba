"""A batch's history of poses, sampled at the knots of a window on the device."""

import math

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.compute import (
    Array,
    DeviceArray,
    Field,
    Input,
    Nested,
    Stream,
    Struct,
    Value,
    f32,
    f64,
    i32,
    i64,
    kernel,
    maximum,
    routine,
    select,
)
from sensor_sim.compute.poses import compose, load_pose, store_pose
from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import CUT_AT_START
from sensor_sim.scene.transforms.timeline import BRIEF_NS
from sensor_sim.sensors.model import NEVER_NS
from sensor_sim.sensors.pose_history import PoseHistory
from sensor_sim.sensors.pose_kernels import PoseTrack, sample

KNOT_NS = 2_500_000  # over this, a turn of 10 rad/s strays from its chord by 0.08 mm for each metre of radius


class BodyKnots(Struct):
    track = Nested(PoseTrack)
    since_ns = Field(np.int64)  # of the first poses
    start_ns = Field(np.int64)
    length_ns = Field(np.int64)
    knots = Field(np.int32)
    frames = Input(np.float64)  # [members, 3, 4], or empty: from each prim to the frame that is posed
    earlier = Input(np.float64)  # [members, 3, 4]: where each prim is before its first pose; if empty, nowhere
    poses = Array(np.float64)  # [members, knots, 3, 4]
    cuts = Array(np.float32)  # [members, knots]


@routine
def _store_knot(job: BodyKnots, member: Value, row: Value, time_ns: Value) -> Value:
    """Store a member's pose at one time. Give the time of its last jump, or -1 before its first pose."""
    if time_ns < job.since_ns:
        if job.earlier.size != 0:
            store_pose(job.poses, 3 * row, load_pose(job.earlier, 3 * member))
        else:
            for quad in range(3):
                job.poses.store_quad(3 * row + quad, (np.nan, np.nan, np.nan, np.nan))
        return i64(-1)
    pose, jump_ns = sample(job.track, member, time_ns)
    store_pose(job.poses, 3 * row, compose(pose, load_pose(job.frames, 3 * member)) if job.frames.size != 0 else pose)
    return jump_ns


@kernel(grain=2048)
def _sample_knots(job: BodyKnots, member: Value) -> None:
    row, time_ns = member * job.knots, job.start_ns
    jump_ns = _store_knot(job, member, row, time_ns)
    for knot in range(1, job.knots):
        before_ns, time_ns = time_ns, job.start_ns + job.length_ns * i32(knot) // (job.knots - 1)
        earlier_jump_ns, jump_ns = jump_ns, _store_knot(job, member, row + knot, time_ns)
        cut = f32(f64(maximum(jump_ns, job.since_ns) - before_ns) / f64(time_ns - before_ns))
        job.cuts[row + knot - 1] = select(jump_ns == earlier_jump_ns, 0, select(cut > 0, cut, CUT_AT_START))
    job.cuts[row + job.knots - 1] = 0


class BodyPoses:
    """Gives a history to the tracer as `DevicePoses`, and to `Scene.drive`, which samples on the host if it must.

    For prims of the stage, `frames` [members, 3, 4] leads from each prim to the frame that is posed, and `earlier` says
    where the prims are until their first poses.
    """

    def __init__(self, history: PoseHistory, frames: Floats | None = None, earlier: Floats | None = None) -> None:
        self.count, self._history, self._frames, self._earlier = history.count, history, frames, earlier
        self._job = BodyKnots()
        if frames is not None:
            self._job.frames, self._job.earlier = history.backend.upload(frames), history.backend.upload(earlier)

    def intervals(self, start_ns: int, end_ns: int, most: int) -> int:
        """A whole number for each step, so that the knots of evenly spaced steps fall where the motion changes."""
        if end_ns - start_ns <= BRIEF_NS or not self._history.is_posed:
            return 1
        steps = self._history.steps_within(start_ns, end_ns)
        return min(steps * max(min(math.ceil((end_ns - start_ns) / steps / KNOT_NS), most // steps), 1), most)

    def write(self, stream: Stream, start_ns: int, end_ns: int, poses: DeviceArray, cuts: DeviceArray) -> None:
        job, history = self._job, self._history
        job.since_ns = history.since_ns if history.is_posed else NEVER_NS
        if history.is_posed:
            job.track = history.track(stream, start_ns, end_ns)
        job.start_ns, job.length_ns, job.knots = start_ns, end_ns - start_ns, cuts.shape[1]
        job.poses, job.cuts = poses, cuts
        stream.run(job, [(_sample_knots, self.count)])

    def runs(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._history.sample(times_ns)[1]

    def __call__(self, times_ns: NDArray[np.int64]) -> Floats:
        """The poses [members, times, 3, 4] on the host, which waits for the device."""
        history = self._history
        poses = history.poses(times_ns)
        if self._frames is not None:
            poses = rigid.compose(poses, self._frames[:, None])
        too_early = times_ns < (history.since_ns if history.is_posed else NEVER_NS)
        poses[:, too_early] = np.nan if self._earlier is None else self._earlier[:, None]
        return poses
