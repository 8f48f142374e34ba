"""Running ultrasonic sensors: when their frames fire, and what each is given."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from sensor_sim.acoustic import attributes
from sensor_sim.acoustic.arguments import SAMPLES, Output
from sensor_sim.acoustic.batch import AcousticBatch
from sensor_sim.acoustic.profile import AcousticProfile, read_profile, read_warnings
from sensor_sim.acoustic.scan import SOURCES, AcousticScan
from sensor_sim.acoustic.scanner import Scanner, most_sensors
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.channels import SIGNAL_WAYS, TENSORS
from sensor_sim.outputs.memory import Pool, TensorLayout
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.sensors.model import NEVER_NS, Modality, Model, Sensor, Setup
from sensor_sim.sensors.reference import OWN_TABLE, Mount
from sensor_sim.sensors.trajectory import SensorTrajectory, StillTrajectory
from sensor_sim.trace import View


class Acoustic(Sensor):
    """Like ultrasonic sensors, traced in one launch. A product whose pose is lost gives no frames."""

    profile: AcousticProfile

    def __init__(self, setup: Setup, profile: AcousticProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._vars_of_products = [render_vars]
        self._scan = self._frame_shift = 0  # frameId less the scan's index
        self._still = StillTrajectory()
        self._configure()

    @property
    def phase(self) -> Hashable:
        return self._scan, self._frame_shift

    def take_over(self, members: Sequence[tuple["Acoustic", int]]) -> None:
        self._vars_of_products = [sensor._vars_of_products[product] for sensor, product in members]
        self._frame_shift = members[0][0]._frame_shift
        self._go_to(members[0][0]._scan)

    def retune(self, profile: AcousticProfile, now_ns: int, presentation_only: bool) -> None:
        """The frame in progress takes the edit, unless that changes when frames are."""
        before, self.profile = self.profile, profile
        self._configure()
        self._go_to(self._scan)
        if profile.schedule != before.schedule:
            self.reset(now_ns)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        self.render_vars, self._vars_of_products = render_vars, [render_vars]

    def prepare(self) -> None:
        self._scanner.prepare()

    def reset(self, now_ns: int) -> None:
        first = self.profile.schedule.first_from(now_ns)
        self._frame_shift += max(self._scan - first, 0)
        self._go_to(first)

    def seek(self, now_ns: int) -> None:
        self._go_to(self.profile.next_scan(now_ns))

    def step(self, start_ns: int, end_ns: int) -> list[Frame]:
        frames = []
        while self.due_ns <= end_ns:
            with self._pool.lock:
                frames += self._fire()
            self._go_to(self._scan + 1)
        return frames

    # These wait for their first use, because a product's own sensor is often gathered into a group before that.
    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.setup.backend)

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self.setup.scene, self._pool, self.profile, np.array(self.setup.seeds, np.uint64))

    def _configure(self) -> None:
        setup, topology = self.setup, self.profile.topology
        vars(self).pop("_scanner", None)
        self.mount = Mount(setup.scene, setup.paths, self.profile.axes, strict=False)
        sizes = dict.fromkeys(SIGNAL_WAYS, topology.ways * SAMPLES) | {"Range": len(topology.names)}
        tensors = {name: (TENSORS[name].dtype, (size,)) for name, size in sizes.items()}
        self._layout = TensorLayout(tensors, parts=len(setup.paths))
        self.frame_bytes = self._layout.size_bytes * len(setup.paths)

    def _go_to(self, scan: int) -> None:
        self._scan, self.from_ns = scan, self.profile.schedule.start_ns(scan)
        self.due_ns = self.profile.due_ns(scan) if self.profile.schedule.runs(scan) else NEVER_NS

    def _trajectory(self, times_ns: list[int]) -> SensorTrajectory:
        if (fixed := self.mount.fixed()) is None:
            return SensorTrajectory(self._pool, self.mount.poses(times_ns))
        return self._still.at(self._pool, fixed)

    def _fire(self) -> list[Frame]:
        setup, scan, stream = self.setup, self._scan, self._pool.stream
        times_ns, tensors = self.profile.instants_ns(scan), self._pool.take(self._layout)
        trajectory = self._trajectory(times_ns)

        def place(instant: int) -> tuple[View, PoseSamples, int]:
            view = setup.world.view(stream, times_ns[instant], times_ns[instant], setup.ignored_paths, velocities=False)
            return view, trajectory.samples, min(instant, trajectory.samples.count - 1)

        block = tensors.block
        stream.clear(block.memory)
        block.arguments = block.arguments or Output(part_bytes=self._layout.size_bytes, **tensors.part(0))
        tensors.ready = self._scanner.run(scan, place, block.arguments)

        self.failures = {product: self.mount.no_pose(product) for product in trajectory.unposed}
        identity, end_ns = (scan, scan + self._frame_shift, self.from_ns), self.profile.schedule.start_ns(scan + 1)
        return [
            Frame(self.from_ns, end_ns, AcousticScan(self.profile, *identity, tensors.part(product)), outputs, product)
            for product, outputs in enumerate(self._vars_of_products)
            if product not in self.failures
        ]


def _describe(profile: AcousticProfile) -> str:
    beam = f"{profile.values.centerFrequency / 1000:g} kHz, {np.degrees(profile.field_of_view_rad):.0f} degrees wide"
    limits = f"{profile.ranging.minRangeM:.3g} to {profile.max_range_m:.3g} m"
    return f"{beam}, {limits}; mounts: {', '.join(profile.topology.names)}"


MODEL = Model(
    name="sonar",
    modality=Modality.ACOUSTIC,
    tables=(
        attributes.SHARED_TABLE,
        attributes.ACOUSTIC_TABLE,
        attributes.MOUNT_TABLE,
        attributes.GROUP_TABLE,
        attributes.SEQUENCE_TABLE,
        attributes.RANGING_TABLE,
        OWN_TABLE,
    ),
    read=read_profile,
    start=Acoustic,
    sources=SOURCES,
    own_sources=lambda _: SOURCES,
    group_size=lambda profile, _: most_sensors(profile),
    batch=AcousticBatch,
    warnings=read_warnings,
    describe=_describe,
)
