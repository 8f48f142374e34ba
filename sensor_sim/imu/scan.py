"""The readings of one IMU over one step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.compute import host
from sensor_sim.imu.kernels import Readings, launches
from sensor_sim.imu.profile import ImuProfile
from sensor_sim.outputs import Contents, RenderVar, Scan
from sensor_sim.outputs.memory import host_tensors

SOURCE = "Imu"
_DOC = "An IMU's readings, oldest first, in its own axes and in SI units."


@dataclass(eq=False)
class ImuScan(Scan):
    """One step's readings. They are few, so they are worked out on the host, and only once they are asked for."""

    profile: ImuProfile
    _job: Readings
    _on_saturation: Callable[[str, int], None]  # takes the name of the range, and the first stamp that reaches it

    def __post_init__(self) -> None:
        self._instants_ns: NDArray[np.int64] = self._job.instants_ns
        self.timestamp_ns = int(self._instants_ns[2])

    @property
    def stamps_ns(self) -> NDArray[np.int64]:
        return self._instants_ns[2:-2:2]

    @property
    def firing_window_ns(self) -> tuple[int, int]:
        return int(self._instants_ns[0]), int(self._instants_ns[-1])

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The tensors by name."""
        job = self._job
        job.AngularVelocity, job.LinearAcceleration = turning, force = np.empty((2, job.readings, 3), np.float32)
        host().stream().run(job, launches(job))
        for name, values, limit in zip(("gyroRange", "accelRange"), (turning, force), job.limits, strict=True):
            if (sizes := abs(values)).max() >= limit:
                self._on_saturation(name, self.stamps_ns[sizes.argmax() // 3])
        arrays = {"TimestampNs": self.stamps_ns, "AngularVelocity": turning, "LinearAcceleration": force}
        if self.profile.orientation:
            arrays["Orientation"] = rigid.quaternions(job.poses[0, 2:-2:2]).astype(np.float32)
        return arrays

    def contents(self, var: RenderVar) -> Contents:
        return Contents(host_tensors(self.arrays), tuple(self.arrays), type=SOURCE, doc=_DOC)

    def count(self) -> int:
        return len(self.stamps_ns)
