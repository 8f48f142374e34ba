"""A running lidar: the ways to trace a scan, from which each model's delivery rules choose."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sensor_sim.errors import listed
from sensor_sim.lidar.firing import Firing
from sensor_sim.lidar.output.encoder import OutputEncoder, Request
from sensor_sim.lidar.output.scan import Capture, LidarScan
from sensor_sim.lidar.profile import MAX_POINTS, LidarProfile
from sensor_sim.lidar.tracer import WHOLE_NS, Run, Trace, Tracer
from sensor_sim.lidar.tracing.structs import DETAILS, UNFIRED_NS
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.memory import Pool
from sensor_sim.sensors.model import NEVER_NS, Sensor, Setup
from sensor_sim.sensors.reference import Mount, is_authored_on_its_side
from sensor_sim.sensors.trajectory import SensorTrajectory, StillTrajectory

POINT_BYTES = 48  # about, in records and tensors
_VELOCITY_SPAN_NS = 1_000_000  # a flash takes velocities from the motion over this long before it

logger = logging.getLogger(__name__)


@dataclass
class _Progress:
    """A scan that is traced step by step."""

    trace: Trace
    first_poses: np.ndarray  # at its start or, without motion, at the end of its first step
    traced_ns: int = 0  # from its start


def group_size(profile: LidarProfile, tiles: int) -> int:
    """How many products of one profile fit in one launch."""
    return max(1, MAX_POINTS // (tiles * profile.receivers * profile.max_returns))


class Lidar(Sensor):
    """All the tiles of all its products are traced in one launch. A product whose pose is lost gives no frames."""

    profile: LidarProfile
    _firing: Callable[[int], Firing]

    def __init__(self, setup: Setup, profile: LidarProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._vars_of_products = [render_vars]
        self._scan = 0
        self._progress: _Progress | None = None
        self._still = StillTrajectory()
        self._axis_checked = False
        self._configure_tracing()

    @property
    def phase(self) -> Hashable:
        progress = self._progress
        return self._scan, progress and (progress.traced_ns, progress.trace.records.details_kept)

    def take_over(self, members: Sequence[tuple["Lidar", int]]) -> None:
        first, tiles = members[0][0], self.setup.tiles
        self._vars_of_products = [sensor._vars_of_products[product] for sensor, product in members]
        self._axis_checked = all(sensor._axis_checked for sensor, _ in members)
        self._firing = first._firing
        self._go_to(first._scan)
        if first._progress:
            trace = self._tracer.begin(self._firing(self._scan), first._progress.trace.records.details_kept)
            poses = []
            for place, (sensor, product) in enumerate(members):
                assert sensor._progress is not None
                trace.copy_tiles(sensor._progress.trace, product * tiles, place * tiles, tiles)
                poses.append(sensor._progress.first_poses[product * tiles : (product + 1) * tiles])
            self._progress = _Progress(trace, np.concatenate(poses), first._progress.traced_ns)

    def retune(self, profile: LidarProfile, now_ns: int, presentation_only: bool) -> None:
        self.profile = profile
        self._forget("_encoder", "_request")
        if not presentation_only:
            self._configure_tracing()
            self._go_to(profile.schedule.first_from(now_ns))

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        self.render_vars, self._vars_of_products = render_vars, [render_vars]
        self._forget("_encoder", "_request")
        if self._progress and self._progress.trace.records.details_kept < self._request.details:
            self.reset(now_ns)

    def prepare(self) -> None:
        trajectory = SensorTrajectory(self._pool, np.broadcast_to(np.eye(3, 4), (len(self.setup.paths), 1, 3, 4)))
        firing = self._firing(self._scan)
        trace = self._tracer.begin(firing, self._request.details)
        capture = self._capture(firing, trace, trajectory, (0, 0))
        capture.encode(after=self._tracer.warm_up(trace, trajectory.samples)).ready.synchronize()

    def reset(self, now_ns: int) -> None:
        self._go_to(self.profile.schedule.first_from(now_ns))

    def seek(self, now_ns: int) -> None:
        self._go_to(self.profile.schedule.scan_at(now_ns))

    # These wait for their first use, because a product's own sensor is often gathered into a group before that.
    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.setup.backend)

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self.setup.scene, self._pool, self.profile, self.setup.seeds)

    @cached_property
    def _encoder(self) -> OutputEncoder:
        self._pool.forget()
        return OutputEncoder(self._pool, replace(self.profile, firing=self._firing), self.setup.tiles)

    @cached_property
    def _request(self) -> Request:
        profile, every_var = self.profile, (var for render_vars in self._vars_of_products for var in render_vars)
        names = [name for var in every_var for name in var.channels] + ["RadialVelocityMs"] * profile.doppler
        channels = tuple(dict.fromkeys(names))
        return Request(channels, profile.reference, profile.dense, range(profile.max_returns), True)

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    def _configure_tracing(self) -> None:
        setup, profile = self.setup, self.profile
        self._forget("_tracer")
        if profile.optics.sees_textures:
            setup.scene.read_textures(colours=profile.optics.sees_colour)
        self.mount = Mount(setup.scene, setup.paths, profile.axes, strict=False)
        self._firing = profile.firing  # it keeps its tables, so it outlasts a presentation edit
        self.every_step = profile.partial or not (setup.motion or profile.instant)
        self.frame_bytes = len(setup.paths) * profile.receivers * profile.max_returns * POINT_BYTES

    def _go_to(self, scan: int) -> None:
        schedule = self.profile.schedule
        self._scan, self._progress, self.from_ns = scan, None, schedule.start_ns(scan)
        self.due_ns = schedule.start_ns(scan + 1) if schedule.runs(scan) else NEVER_NS

    def _pieces(self, start_ns: int, end_ns: int) -> Iterator[tuple[int, int, bool]]:
        """Give a step's part of each scan, and whether it closes the scan. Meanwhile that scan is the current one."""
        while self.due_ns != NEVER_NS and end_ns > self.from_ns:
            closes = end_ns >= self.due_ns
            yield max(start_ns, self.from_ns), min(end_ns, self.due_ns), closes
            if not closes:
                return
            self._go_to(self._scan + 1)

    def _sweep(self, from_ns: int, to_ns: int, closes: bool) -> list[Frame]:
        """Fire a step's part of the current scan. It waits for the scan's end unless every step must be traced."""
        if self.every_step:
            return self._continue(from_ns, to_ns, closes)
        return self._whole(self._firing(self._scan), self.from_ns, to_ns, self.profile.receivers) if closes else []

    def _whole(self, firing: Firing, start_ns: int, end_ns: int, receivers: int) -> list[Frame]:
        """Fire every beam of a table, each at its own time."""
        window_ns = (start_ns, end_ns) if self.setup.motion else (end_ns, end_ns)
        trajectory, trace = self._trajectory(start_ns, *window_ns), self._tracer.begin(firing, self._request.details)
        capture = self._capture(firing, trace, trajectory, (start_ns, end_ns))
        capture.receivers = receivers
        return self._deliver(start_ns, capture, self._launch(trace, start_ns, trajectory, window_ns))

    def _flash(self, time_ns: int) -> list[Frame]:
        """Fire every beam of the current scan at one instant."""
        has_velocity = self._request.details == DETAILS and self.setup.motion
        since_ns = max(0, time_ns - _VELOCITY_SPAN_NS) if has_velocity else time_ns
        firing, trajectory = self._firing(self._scan), SensorTrajectory.flash(self._pool, self.mount, since_ns, time_ns)
        trace = self._tracer.begin(firing, self._request.details)
        tracing = self._launch(trace, time_ns, trajectory, (since_ns, time_ns))
        return self._deliver(time_ns, self._capture(firing, trace, trajectory, (time_ns, time_ns)), tracing)

    def _continue(self, from_ns: int, to_ns: int, closes: bool) -> list[Frame]:
        """Add a step's beams to the current scan, and deliver all of it so far if that is due."""
        scan_ns, firing, motion = self.from_ns, self._firing(self._scan), self.setup.motion
        poses = self.mount.poses([scan_ns if motion else to_ns])
        # An edit that moves the sensor moves its past too, which would misplace the returns so far.
        if self._progress is None or (motion and not np.array_equal(poses, self._progress.first_poses, equal_nan=True)):
            self._progress = _Progress(self._tracer.begin(firing, self._request.details), poses)
        progress = self._progress
        window_ns = (scan_ns + progress.traced_ns if motion else to_ns, to_ns)
        until_ns = UNFIRED_NS if closes else to_ns - scan_ns - firing.delay_ns
        slice_ns = progress.traced_ns - firing.delay_ns if progress.traced_ns else 0, until_ns
        trajectory = self._trajectory(scan_ns, *window_ns)
        self._pool.stream.run(*self._launch(progress.trace, scan_ns, trajectory, window_ns, slice_ns))
        progress.traced_ns = to_ns - scan_ns
        if not closes and not self.profile.partial:
            return []
        if motion:
            trajectory = self._trajectory(scan_ns, scan_ns, to_ns)
        else:
            trajectory = SensorTrajectory.between(self._pool, progress.first_poses, poses, to_ns - scan_ns)
        capture = self._capture(firing, progress.trace, trajectory, (scan_ns, to_ns))
        capture.until_ns = until_ns
        return self._deliver(scan_ns if closes else from_ns, capture)

    def _launch(
        self,
        trace: Trace,
        scan_ns: int,
        trajectory: SensorTrajectory,
        window_ns: tuple[int, int],
        slice_ns: tuple[int, int] = WHOLE_NS,
    ) -> Run:
        setup, (start_ns, end_ns) = self.setup, window_ns
        has_velocity = self._request.details == DETAILS and setup.motion
        view = setup.world.view(self._pool.stream, start_ns, end_ns, setup.ignored_paths, has_velocity)
        velocities = setup.scene.edit_velocities(setup.paths, end_ns) if has_velocity else None
        return self._tracer.launch(trace, scan_ns, trajectory.samples, view, end_ns - start_ns, slice_ns, velocities)

    def _trajectory(self, scan_ns: int, start_ns: int, end_ns: int) -> SensorTrajectory:
        if (fixed := self.mount.fixed()) is None:
            return SensorTrajectory.sample(self._pool, self.mount, scan_ns, start_ns, end_ns)
        return self._still.at(self._pool, fixed, start_ns - scan_ns, end_ns - start_ns)

    def _capture(
        self, firing: Firing, trace: Trace | None, trajectory: SensorTrajectory, window_ns: tuple[int, int]
    ) -> Capture:
        return Capture(self._encoder, self._request, firing, trace, trajectory, window_ns, self.profile.receivers)

    def _deliver(self, start_ns: int, capture: Capture, tracing: Run | None = None) -> list[Frame]:
        """Queue the capture's `tracing`, if that is still to do, and its encoding. Give a frame for each product."""
        if not self.setup.lazy_outputs:
            capture.encode(after=tracing)
        elif tracing:
            self._pool.stream.run(*tracing)
        if not self._axis_checked:
            self._check_axis(capture.trajectory)
        return self._frames(start_ns, capture.window_ns[1], capture)

    def _frames(self, start_ns: int, end_ns: int, capture: Capture) -> list[Frame]:
        lost_tiles = capture.trajectory.unposed
        self.failures = {tile // self.setup.tiles: self.mount.no_pose(tile) for tile in lost_tiles[::-1]}
        return [
            Frame(start_ns, end_ns, LidarScan(capture, product), render_vars, product)
            for product, render_vars in enumerate(self._vars_of_products)
            if product not in self.failures
        ]

    def _check_axis(self, trajectory: SensorTrajectory) -> None:
        self._axis_checked, setup = True, self.setup
        if not (self.profile.rotary and self.profile.axes == "camera"):
            return
        level = (setup.paths[tile] for tile in np.flatnonzero(abs(trajectory.starts[:, 2, 2]) < 0.1))
        if paths := [path for path in level if is_authored_on_its_side(setup.scene.stage, path)]:
            logger.warning(
                "%s spins about a level axis. A sensor prim looks along its -Z with +Y up, so a level one needs "
                "xformOp:rotateXYZ = (90, 0, -90) on a Z-up stage, or (0, -90, 0) on a Y-up one",
                listed(paths),
            )
