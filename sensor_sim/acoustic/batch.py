"""Many ultrasonic sensors of one profile, whose poses stay on the device."""

import numpy as np

from sensor_sim.acoustic.arguments import SAMPLES, Output
from sensor_sim.acoustic.profile import AcousticProfile
from sensor_sim.acoustic.scanner import Scanner, most_sensors
from sensor_sim.errors import SensorSimError
from sensor_sim.outputs.memory import TensorLayout
from sensor_sim.rigid import Floats
from sensor_sim.sensors.batching import BatchScan, BatchSetup, BatchTracer
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.sensors.knots_kernel import Knotting, sample_knots
from sensor_sim.trace import View


class AcousticBatch(BatchTracer):
    """A batch of ultrasonic sensors. Each mount counts as a beam, along its axis."""

    channels = ("Range", "Coordinates", "Amplitudes")

    def __init__(self, setup: BatchSetup, profile: AcousticProfile) -> None:
        count, self.beams = len(setup), len(profile.topology.names)
        if count > (limit := most_sensors(profile)):
            raise SensorSimError(f"a batch cannot have {count:,} of these ultrasonic sensors; the limit is {limit:,}")
        self._setup, self._profile, self._knotting = setup, profile, Knotting()
        self.shapes = {"Amplitudes": (count, profile.topology.ways, SAMPLES)}
        shapes = self.shapes | {"Range": (count, self.beams), "Coordinates": (count, self.beams, 3)}
        self._layout = TensorLayout({name: (np.float32, shape) for name, shape in shapes.items()})
        self._scanner = Scanner(setup.scene, setup.pool, profile, setup.seeds)
        self._scanner.prepare()

    def scan(self, since_ns: int, start_ns: int, end_ns: int) -> BatchScan | None:
        setup, profile, schedule = self._setup, self._profile, self._profile.schedule
        scan = min(profile.next_scan(end_ns) - 1, schedule.last_ended(end_ns))
        if scan < profile.next_scan(start_ns) or schedule.start_ns(scan) < since_ns:
            return None
        times_ns, tensors = profile.instants_ns(scan), setup.pool.take(self._layout)

        def place(instant: int) -> tuple[View, PoseSamples, int]:
            time_ns = times_ns[instant]
            knots = self._knotting.plan(setup, 1, time_ns, time_ns)
            setup.pool.stream.run(self._knotting, [(sample_knots, len(setup))])
            return setup.view(time_ns, time_ns, velocities=False), knots, 0

        tensors.ready = self._scanner.run(scan, place, Output(**tensors))
        return BatchScan(schedule.start_ns(scan), lambda _: tensors)

    def poses_needed_from_ns(self, now_ns: int) -> int:
        schedule, scan = self._profile.schedule, self._profile.next_scan(now_ns)
        return min(schedule.start_ns(scan), now_ns) if schedule.runs(scan) else now_ns

    def directions(self, timestamp_ns: int | None) -> Floats:
        return self._profile.topology.poses[:, :, 0].copy()
