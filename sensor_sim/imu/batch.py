"""Many IMUs of one profile, whose poses and readings stay on the device."""

from functools import lru_cache

import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.imu.kernels import deviations, launches, new_job, sample_batch
from sensor_sim.imu.profile import ImuProfile
from sensor_sim.outputs.memory import TensorLayout
from sensor_sim.sensors.batching import BatchScan, BatchSetup, BatchTracer

MAX_READINGS = 2**23  # of a whole batch in one step


class ImuBatch(BatchTracer):
    """A batch of IMUs. Its scan is all the readings that one step completes, so its tensors' length may vary."""

    beams, channels = 0, ("AngularVelocity", "LinearAcceleration")

    def __init__(self, setup: BatchSetup, profile: ImuProfile) -> None:
        self._setup, self._profile, backend = setup, profile, setup.pool.backend
        self._job = new_job(profile, backend.upload(setup.seeds), backend.upload(deviations(profile)))
        self._layouts = lru_cache(4)(self._lay_out)
        self.shapes = dict.fromkeys(self.channels, (len(setup), 0, 3))
        setup.history.smooth = True

    def scan(self, since_ns: int, start_ns: int, end_ns: int) -> BatchScan | None:
        setup, job, pool = self._setup, self._job, self._setup.pool
        if not (numbers := self._profile.completed(since_ns, start_ns, end_ns)):
            return None
        if len(setup) * len(numbers) > MAX_READINGS:
            total = f"{len(setup) * len(numbers):,} readings of a batch of IMUs"
            raise SensorSimError(f"this step would give {total}; the limit is {MAX_READINGS:,}. Take shorter steps")
        instants_ns = self._profile.instants_ns(numbers)
        tensors, scratch = map(pool.take, self._layouts(len(numbers)))
        job.mounting = setup.mounting(int(instants_ns[0]), int(instants_ns[-1]))
        job.readings, job.first, job.instants_ns = len(numbers), numbers.start, pool.stream.on_device(instants_ns)
        job.poses, job.runs = scratch["poses"], scratch["runs"]
        job.AngularVelocity, job.LinearAcceleration = (tensors[name] for name in self.channels)
        tensors.ready = pool.stream.run(job, [(sample_batch, len(setup) * len(instants_ns)), *launches(job)])
        return BatchScan(int(instants_ns[2]), lambda _: tensors)

    def poses_needed_from_ns(self, now_ns: int) -> int:
        schedule = self._profile.schedule
        return min(now_ns, schedule.start_ns(schedule.scan_at(now_ns) - 1))

    def _lay_out(self, readings: int) -> tuple[TensorLayout, TensorLayout]:
        """The tensors of a step, and its scratch memory."""
        count, instants = len(self._setup), 2 * readings + 3
        scratch = {"poses": (np.float64, (count, instants, 3, 4)), "runs": (np.int64, (count, instants))}
        return TensorLayout(dict.fromkeys(self.channels, (np.float32, (count, readings, 3)))), TensorLayout(scratch)
