"""The running radar: when its scans fire, and what each is given."""

from weakref import WeakKeyDictionary

import numpy as np

from sensor_sim.compute import random_key
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.memory import Pool
from sensor_sim.radar.arguments import CHANNELS, REQUESTED_CHANNELS, Output, ProductJob
from sensor_sim.radar.attributes import OLDER_TABLE, RADAR_TABLE, SCAN_TABLE, SHARED_TABLE
from sensor_sim.radar.batch import RadarBatch
from sensor_sim.radar.output.presentation import present
from sensor_sim.radar.output.scan import LAYOUT, RadarScan
from sensor_sim.radar.placement import DOPPLER_NS, DOPPLER_SAMPLES_NS, place_product, steady_velocity
from sensor_sim.radar.profile import RadarProfile, is_from_isaac, read_profile
from sensor_sim.radar.propagation.attributes import PROPAGATION_TABLE
from sensor_sim.radar.receiver import MAP_TABLE, NOISE_TABLE, RECEIVER_TABLE
from sensor_sim.radar.scanner import Scanner
from sensor_sim.sensors.model import NEVER_NS, Modality, Model, Sensor, Setup
from sensor_sim.sensors.reference import OWN_TABLE
from sensor_sim.trace import World

# By sensor. An edit may replace a running radar with a new one, whose `frameId` must go on.
_next_frame_ids: WeakKeyDictionary[World, dict[str, int]] = WeakKeyDictionary()


class Radar(Sensor):
    profile: RadarProfile

    def __init__(self, setup: Setup, profile: RadarProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._pool = Pool(setup.backend)
        self._frame_ids = _next_frame_ids.setdefault(setup.world, {})
        self._first = 0  # the scan with which the cycle started
        self._next = self._frame_ids.get(setup.paths[0], 0)  # the scan to come
        self._frame_shift = 0  # frameId less the scan's index
        self._take_profile(profile)

    def _take_profile(self, profile: RadarProfile) -> None:
        setup, ends = self.setup, (place_product, present)
        self._scanner = Scanner(setup.paths[0], setup.scene, setup.world, self._pool, profile, ProductJob(), ends)
        self.frame_bytes = max(self._scanner.layout(LAYOUT, index).size_bytes for index in range(len(profile.scans)))

    def retune(self, profile: RadarProfile, now_ns: int, presentation_only: bool) -> None:
        """Take an accepted edit, which restarts the radar's cycle."""
        if not presentation_only:
            self._take_profile(profile)
        super().retune(profile, now_ns, presentation_only=False)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        super().request(render_vars, now_ns)
        self.reset(now_ns)

    def prepare(self) -> None:
        self._scanner.prepare()

    def reset(self, now_ns: int) -> None:
        first = self.profile.schedule.first_from(now_ns)
        self._frame_shift += max(self._next - first, 0)
        self._first = first
        self._await(first)

    def seek(self, now_ns: int) -> None:
        if self.profile.schedule.first_from(now_ns) < self._first:
            self._first = 0
        self._await(self.profile.next_scan(now_ns, self._first))

    def step(self, start_ns: int, end_ns: int) -> list[Frame]:
        frames = []
        while self.due_ns <= end_ns:
            with self._pool.lock:
                frames.append(self._fire(self._next, start_ns, end_ns))
            self._await(self._next + 1)
        return frames

    def _await(self, scan: int) -> None:
        self._next, self.from_ns = scan, self.profile.schedule.start_ns(scan)
        self.due_ns = self.profile.due_ns(scan, self._first) if self.profile.schedule.runs(scan) else NEVER_NS

    def _fire(self, scan: int, step_start_ns: int, step_end_ns: int) -> Frame:
        """The frame's window is the part of the step that lies in the scan's period, or holds its acquisition."""
        schedule, firing = self.profile.schedule, scan - self._first
        time_ns = self.profile.acquisition_ns(scan, self._first)
        start_ns = min(max(step_start_ns, schedule.start_ns(scan)), time_ns)
        end_ns = min(step_end_ns, max(schedule.start_ns(scan + 1), self.due_ns))
        poses = self.mount.poses(np.concatenate([(start_ns, end_ns), time_ns + DOPPLER_SAMPLES_NS]))[0]

        setup, reference, job = self.setup, self.profile.reference, self._scanner.job
        tensors = self._pool.take(self._scanner.layout(LAYOUT, firing))
        job.pose = poses[2].ravel().tolist()
        job.pose_rate_mps = steady_velocity(poses[2:, :, 3]) if self.mount.fixed() is None else np.zeros(3)
        if (edited := setup.scene.edit_velocities(setup.paths, time_ns)) is not None:
            job.pose_rate_mps += edited[0, 0]
        job.transform, job.spherical = reference.transforms(poses[2]).ravel().tolist(), reference.spherical
        job.seed, job.noise_key = setup.seeds[0], random_key(setup.seeds[0], scan)
        block = tensors.block
        job.output = block.arguments = block.arguments or Output(**{name: block[name] for name in Output.members})
        until_ns = time_ns + DOPPLER_NS if setup.motion else time_ns
        view = setup.world.view(self._pool.stream, time_ns, until_ns, setup.ignored_paths)
        tensors.ready = self._scanner.run(view, time_ns, firing, tensors)

        frame_id = scan + self._frame_shift
        self._frame_ids[setup.paths[0]] = frame_id + 1
        identity, settings = (setup.rank, frame_id, firing, time_ns), self._scanner.tables.settings(firing)
        result = RadarScan(self.profile, *identity, (start_ns, end_ns), poses[:2], settings, self._pool, tensors)
        return Frame(start_ns, end_ns, result, self.render_vars)


MODEL = Model(
    name="radar",
    modality=Modality.RADAR,
    tables=(
        SHARED_TABLE,
        RADAR_TABLE,
        SCAN_TABLE,
        PROPAGATION_TABLE,
        NOISE_TABLE,
        RECEIVER_TABLE,
        MAP_TABLE,
        OLDER_TABLE,
        OWN_TABLE,
    ),
    read=read_profile,
    start=Radar,
    batch=RadarBatch,
    channels=CHANNELS,
    requested_channels=REQUESTED_CHANNELS,
    is_from_isaac=is_from_isaac,
)
