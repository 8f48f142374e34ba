"""The running radar: when its scans fire, and what each is given."""

from weakref import WeakKeyDictionary

import numpy as np

from sensor_sim.compute import random_key
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.memory import Pool
from sensor_sim.radar import pipeline
from sensor_sim.radar.arguments import CHANNELS, REQUESTED_CHANNELS
from sensor_sim.radar.attributes import OLDER_TABLE, RADAR_TABLE, SCAN_TABLE, SHARED_TABLE
from sensor_sim.radar.output.losses import Losses
from sensor_sim.radar.output.scan import LAYOUT, RadarScan, output_into
from sensor_sim.radar.profile import RadarProfile, is_from_isaac, read_profile
from sensor_sim.radar.propagation.rays import Job
from sensor_sim.radar.workspace import Workspace
from sensor_sim.rigid import Floats
from sensor_sim.scene.jumps import ABRUPT, FAST_M_S
from sensor_sim.sensors.model import NEVER_NS, Modality, Model, Sensor, Setup
from sensor_sim.sensors.reference import OWN_TABLE
from sensor_sim.trace import View, World, anchor_near
from sensor_sim.trace.bounds import instance_count

DOPPLER_NS = 1_000_000  # velocities are the means over this long after the acquisition
_DOPPLER_SAMPLES_NS = np.linspace(0, DOPPLER_NS, 17).astype(np.int64)

# By sensor. An edit may replace a running radar with a new one, whose `frameId` must go on.
_next_frame_ids: WeakKeyDictionary[World, dict[str, int]] = WeakKeyDictionary()


class Radar(Sensor):
    profile: RadarProfile
    frame_bytes = LAYOUT.size_bytes

    def __init__(self, setup: Setup, profile: RadarProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._pool, self._workspace = Pool(setup.backend), Workspace.join(self, setup)
        self._frame_ids = _next_frame_ids.setdefault(setup.world, {})
        self._first = 0  # the scan with which the cycle started
        self._next = self._frame_ids.get(setup.paths[0], 0)  # the scan to come
        self._frame_shift = 0  # frameId less the scan's index
        self._take_profile(profile)

    def _take_profile(self, profile: RadarProfile) -> None:
        self._tables, self._job = self._workspace.tables(profile), Job()
        self._losses = Losses(self.setup.paths[0], self.setup.backend)

    def retune(self, profile: RadarProfile, now_ns: int, presentation_only: bool) -> None:
        """Every accepted edit restarts the cycle."""
        if not presentation_only:
            self._take_profile(profile)
        super().retune(profile, now_ns, presentation_only=False)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        super().request(render_vars, now_ns)
        self.reset(now_ns)

    def prepare(self) -> None:
        """Allocate, and load the kernels by running them on nothing."""
        for firing, scan in enumerate(self.profile.scans):
            self._tables.settings(firing)
            with self._workspace.scratch(self._pool.stream) as scratch:
                scratch.lend(self._job, self._tables.cube_sizes, View())
                launches = pipeline.launches(self.profile, scan, self._job.cube, 0)
                self._pool.stream.run(self._job, [(kernel, 0) for kernel, _ in launches])

    def reset(self, now_ns: int) -> None:
        first = self.profile.schedule.first_from(now_ns)
        self._frame_shift += max(self._next - first, 0)
        self._first = first
        self._await(first)

    def seek(self, now_ns: int) -> None:
        schedule = self.profile.schedule
        longest_ns = max(scan.values.timeOffsetUsec for scan in self.profile.scans) * 1000
        if schedule.first_from(now_ns) < self._first:
            self._first = 0
        scan = max(schedule.scan_at(now_ns - longest_ns - 1), self._first)
        while self._due_ns(scan) <= now_ns:
            scan += 1
        self._await(scan)

    def step(self, start_ns: int, end_ns: int) -> list[Frame]:
        frames = []
        while self.due_ns <= end_ns:
            with self._pool.lock:
                frames.append(self._fire(self._next, start_ns, end_ns))
            self._await(self._next + 1)
        self._losses.warn()
        return frames

    def _await(self, scan: int) -> None:
        self._next, self.from_ns = scan, self.profile.schedule.start_ns(scan)
        self.due_ns = self._due_ns(scan) if self.profile.schedule.runs(scan) else NEVER_NS

    def _acquisition_ns(self, scan: int) -> int:
        schedule = self.profile.schedule
        if not schedule.rate_is_set:
            return schedule.start_ns(scan + 1)
        index, _ = self.profile.firing(scan - self._first)
        return int(schedule.start_ns(scan) + self.profile.scans[index].values.timeOffsetUsec * 1000)

    def _due_ns(self, scan: int) -> int:
        """A step holds the instants before its end, but for the one that ends a capture of unset rate."""
        return self._acquisition_ns(scan) + (1 if self.profile.schedule.rate_is_set else 0)

    def _fire(self, scan: int, step_start_ns: int, step_end_ns: int) -> Frame:
        """The frame's window is the part of the step that lies in the scan's period, or holds its acquisition."""
        schedule, time_ns, firing = self.profile.schedule, self._acquisition_ns(scan), scan - self._first
        start_ns = min(max(step_start_ns, schedule.start_ns(scan)), time_ns)
        end_ns = min(step_end_ns, max(schedule.start_ns(scan + 1), self.due_ns))
        poses = self.mount.poses([start_ns, end_ns, *(time_ns + _DOPPLER_SAMPLES_NS)])[0]
        self._place(poses[2], steady_velocity(poses[2:, :, 3]))

        job, setup, tables, stream = self._job, self.setup, self._tables, self._pool.stream
        settings, config = tables.settings(firing), self.profile.scans[self.profile.firing(firing)[0]]
        job.scene = setup.world.view(stream, time_ns, time_ns + DOPPLER_NS * setup.motion, setup.ignored_paths)
        job.materials, job.has_panes = tables.materials(setup.scene.surfaces)
        tensors = self._pool.take(LAYOUT)
        job.output, job.grid_rays, job.worst = (
            output_into(tensors.block),
            pipeline.grid_rays(config),
            self._losses.worst,
        )
        with self._workspace.scratch(stream) as scratch:
            scratch.lend(job, tables.cube_sizes, job.scene)
            job.cube = job.cube.replaced(settings=settings, noise_key=random_key(setup.seeds[0], scan))
            tensors.ready = stream.run(
                job, pipeline.launches(self.profile, config, job.cube, instance_count(job.scene))
            )
        self._losses.fetch(stream)

        frame_id = scan + self._frame_shift
        self._frame_ids[setup.paths[0]] = frame_id + 1
        identity = setup.rank, frame_id, firing, time_ns
        result = RadarScan(self.profile, *identity, (start_ns, end_ns), poses[:2], settings, self._pool, tensors)
        return Frame(start_ns, end_ns, result, self.render_vars)

    def _place(self, pose: Floats, velocity_mps: Floats) -> None:
        job, reference = self._job, self.profile.reference
        job.forward, job.left, job.up, position = pose.T
        job.anchor = anchor = anchor_near(position)
        job.origin, job.velocity_mps = position - anchor, velocity_mps
        job.transform, job.spherical = reference.transforms(pose).ravel(), reference.spherical


def steady_velocity(positions_m: Floats) -> Floats:
    """The mean velocity along positions [samples, 3] that span `DOPPLER_NS`; or, across a jump, that beside it."""
    velocities = np.diff(positions_m, axis=0) * (1e9 / _DOPPLER_SAMPLES_NS[1])
    speeds = np.linalg.norm(velocities, axis=1)
    jumps = (speeds > FAST_M_S) & (speeds > ABRUPT * speeds.min())
    if jumps.any():
        return np.median(velocities[~jumps], axis=0)
    return (positions_m[-1] - positions_m[0]) * (1e9 / DOPPLER_NS)


MODEL = Model(
    name="radar",
    modality=Modality.RADAR,
    tables=(SHARED_TABLE, RADAR_TABLE, SCAN_TABLE, OLDER_TABLE, OWN_TABLE),
    read=read_profile,
    start=Radar,
    channels=CHANNELS,
    requested_channels=REQUESTED_CHANNELS,
    is_from_isaac=is_from_isaac,
)
