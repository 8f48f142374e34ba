"""The knots of a batch's sensors, sampled on the device from the poses that were given as arrays."""

import numpy as np

from sensor_sim.compute import Array, Field, Nested, Struct, Value, f32, f64, i64, kernel, maximum, select
from sensor_sim.compute.poses import Pose, store_pose
from sensor_sim.sensors.batching import BatchSetup
from sensor_sim.sensors.jumps import NO_CUT
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.sensors.pose_kernels import Mounting, sample_mounted


class Knotting(Struct):
    """A batch's knots. They serve one stream, which reads each scan's before the next scan's overwrite them."""

    mounting = Nested(Mounting)
    start_ns = Field(np.int64)
    span_ns = Field(np.int64)
    count = Field(np.int32)
    quads = Array(np.float32)
    cuts = Array(np.float32)
    _timing: tuple[int, int, int] | None = None

    def plan(self, setup: BatchSetup, count: int, start_ns: int, end_ns: int, first_ns: int = 0) -> PoseSamples:
        """On the host: prepare `sample_knots` for a window that starts `first_ns` into its scan."""
        if self._timing != (count, first_ns, end_ns - start_ns):
            self._timing, self.span_ns = (count, first_ns, end_ns - start_ns), end_ns - start_ns
            if count != self.count:
                self.quads = setup.pool.backend.empty((len(setup), 1 + 3 * count, 4), np.float32)
                self.count, self.cuts = count, setup.pool.backend.empty((len(setup), count), np.float32)
            self._knots = PoseSamples.over(*self._timing).replaced(quads=self.quads, cuts=self.cuts)
        self.mounting, self.start_ns = setup.mounting(start_ns, end_ns), start_ns
        return self._knots

    def time_ns(self, knot: Value) -> Value:
        return self.start_ns + i64(knot) * self.span_ns // maximum(self.count - 1, 1)


@kernel(grain=1024)
def sample_knots(job: Knotting, index: Value) -> None:
    sensor, knot = index // job.count, index % job.count
    first_quad, time_ns = sensor * (1 + 3 * job.count), job.time_ns(knot)
    pose, last_jump_ns = sample_mounted(job.mounting, sensor, time_ns)
    start, start_jump_ns = pose, last_jump_ns
    if knot > 0:
        start, start_jump_ns = sample_mounted(job.mounting, sensor, job.start_ns)
    anchor = f32(start.position)
    store_pose(job.quads, first_quad + 1 + 3 * knot, Pose(pose.matrix, pose.position - f64(anchor)))

    if knot == 0:
        job.quads.store_quad(first_quad, (anchor.x, anchor.y, anchor.z, 0))
        job.cuts[index + job.count - 1] = NO_CUT
    else:
        before_ns = job.time_ns(knot - 1)
        jumped = (last_jump_ns != start_jump_ns) & (last_jump_ns >= before_ns)
        job.cuts[index - 1] = select(jumped, f32(last_jump_ns - before_ns) / f32(time_ns - before_ns), NO_CUT)
