"""The running radar: when its scans fire, and what each is given."""

import logging

import numpy as np

from sensor_sim.compute import random_key
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.memory import Pool
from sensor_sim.radar import pipeline
from sensor_sim.radar.arguments import CHANNELS, KEPT, LOST, MAX_DETECTIONS, REQUESTED_CHANNELS, TALLIES, Cube, Settings
from sensor_sim.radar.attributes import OLDER_TABLE, RADAR_TABLE, SCAN_TABLE, SHARED_TABLE
from sensor_sim.radar.output.scan import LAYOUT, RadarScan, output_into
from sensor_sim.radar.profile import RadarProfile, is_from_isaac, read_profile
from sensor_sim.radar.propagation.aiming import MAX_TARGETS
from sensor_sim.radar.propagation.rays import Job
from sensor_sim.radar.settings.tables import at_entry, material_table, scan_settings, to_turns
from sensor_sim.sensors.model import NEVER_NS, Modality, Model, Sensor, Setup
from sensor_sim.sensors.reference import OWN_TABLE
from sensor_sim.trace import anchor_near
from sensor_sim.trace.bounds import instance_count

logger = logging.getLogger(__name__)

DOPPLER_NS = 1_000_000  # velocities are the means over this long after the acquisition


class Radar(Sensor):
    profile: RadarProfile
    frame_bytes = LAYOUT.size_bytes

    def __init__(self, setup: Setup, profile: RadarProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._pool = Pool(setup.backend)
        self._next = self._first = 0  # the scan to come, and the one with which the cycle started
        self._frame_shift = 0  # frameId less the scan's index
        self._forget_profile()

    def _forget_profile(self) -> None:
        self._cube: Cube | None = None
        self._by_scan: dict[int, Settings] = {}
        self._by_entry: dict[tuple[int, float], Settings] = {}
        self._job = Job()
        self._surfaces: np.ndarray | None = None
        self._worst = self.setup.backend.pinned(TALLIES, np.int32)
        self._worst.fill(0)
        self._warned: set[int] = set()

    def retune(self, profile: RadarProfile, now_ns: int, presentation_only: bool) -> None:
        """Every accepted edit restarts the cycle."""
        if not presentation_only:
            self._pool.stream.synchronize()  # a download to `_worst` may be under way
            self._forget_profile()
        super().retune(profile, now_ns, presentation_only=False)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        super().request(render_vars, now_ns)
        self.reset(now_ns)
        self._frame_shift = -self._next

    def prepare(self) -> None:
        """Load the kernels, by running them on nothing."""
        for firing, scan in enumerate(self.profile.scans):
            self._settings(firing)
            launches = pipeline.launches(self.profile, scan, self._empty_cube(), 0)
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
        self._warn_of_losses()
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

    def _empty_cube(self) -> Cube:
        if self._cube is None:
            job, backend = self._job, self.setup.backend
            self._cube = pipeline.allocate(self.profile, backend)
            job.worst, job.aims = backend.zeros(TALLIES, np.int32), backend.zeros((2 * MAX_TARGETS, 3, 4), np.float32)
        return self._cube

    def _settings(self, firing: int) -> Settings:
        index, cycle = self.profile.firing(firing)
        scan = self.profile.scans[index]
        entry = scan.sequence[cycle % len(scan.sequence)]
        if index not in self._by_scan:
            self._by_scan[index] = scan_settings(self.profile, scan, self.setup.backend)
        if (index, entry) not in self._by_entry:
            matrix = to_turns(scan, entry, self.profile.wavelength_m)
            self._by_entry[index, entry] = at_entry(self._by_scan[index], matrix)
        return self._by_entry[index, entry]

    def _fire(self, scan: int, step_start_ns: int, step_end_ns: int) -> Frame:
        """The frame's window is the part of the step that lies in the scan's period, or holds its acquisition."""
        schedule, time_ns, firing = self.profile.schedule, self._acquisition_ns(scan), scan - self._first
        start_ns = min(max(step_start_ns, schedule.start_ns(scan)), time_ns)
        end_ns = min(step_end_ns, max(schedule.start_ns(scan + 1), self.due_ns))
        poses = self.mount.poses([time_ns, time_ns + DOPPLER_NS, start_ns, end_ns])[0]
        settings, config = self._settings(firing), self.profile.scans[self.profile.firing(firing)[0]]
        self._look(time_ns)
        self._place(poses[0], poses[1])

        job, stream, tensors = self._job, self._pool.stream, self._pool.take(LAYOUT)
        cube, self._cube = self._empty_cube(), None  # if the scan is interrupted, the next must not find its leftovers
        cube.settings, cube.noise_key = settings, random_key(self.setup.seeds[0], scan)
        job.cube, job.output, job.grid_rays = cube, output_into(tensors.block), pipeline.grid_rays(config)
        tensors.ready = stream.run(job, pipeline.launches(self.profile, config, cube, instance_count(job.scene)))
        stream.download(job.worst, self._worst)
        self._cube = cube

        identity = self.setup.rank, scan + self._frame_shift, firing
        result = RadarScan(
            self.profile, *identity, time_ns, (start_ns, end_ns), poses[2:], settings, self._pool, tensors
        )
        return Frame(start_ns, end_ns, result, self.render_vars)

    def _look(self, time_ns: int) -> None:
        """Give the job the scene as it is at an acquisition."""
        job, setup = self._job, self.setup
        end_ns = time_ns + DOPPLER_NS if setup.motion else time_ns
        job.scene = setup.world.view(self._pool.stream, time_ns, end_ns, setup.ignored_paths)
        if self._surfaces is not setup.scene.surfaces:
            self._surfaces = setup.scene.surfaces
            table = material_table(self._surfaces, self.profile.wavelength_m)
            job.materials, job.has_panes = setup.backend.upload(table), table[:, 4].any()
        if job.bands is None or len(job.bands) <= instance_count(job.scene):  # one to spare, for lanes that miss
            job.bands, job.first_aim = setup.backend.zeros((2, instance_count(job.scene) + 1), np.int32)

    def _place(self, pose: np.ndarray, later_pose: np.ndarray) -> None:
        job, reference = self._job, self.profile.reference
        job.forward, job.left, job.up, position = pose.T
        job.anchor = anchor = anchor_near(position)
        job.origin = position - anchor
        job.velocity_mps = (later_pose[:, 3] - position) * (1e9 / DOPPLER_NS)
        job.transform, job.spherical = reference.transforms(pose).ravel(), reference.spherical

    def _warn_of_losses(self) -> None:
        """Once for each profile. The GPU's tallies may be a scan late, as nothing waits for them."""
        path, kept = self.setup.paths[0], self._worst[KEPT]
        if kept > MAX_DETECTIONS and KEPT not in self._warned:
            self._warned.add(KEPT)
            logger.warning(
                "%s found %d detections in a scan; only the strongest %d are kept", path, kept, MAX_DETECTIONS
            )
        if self._worst[LOST] and LOST not in self._warned:
            self._warned.add(LOST)
            logger.error("%s lost echoes: they fill too many cells of its cube. Make its resolution coarser", path)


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
