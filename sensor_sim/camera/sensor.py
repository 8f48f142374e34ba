"""A running product of cameras: which frames a step delivers."""

import numpy as np

from sensor_sim.camera.full_kernel import COLOUR_IMAGES
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.camera.renderer import Images, Renderer
from sensor_sim.camera.scan import CameraScan, Request
from sensor_sim.outputs import Frame, RenderVar
from sensor_sim.outputs.channels import IMAGES
from sensor_sim.outputs.memory import Pool
from sensor_sim.sensors.model import NEVER_NS, Sensor, Setup
from sensor_sim.sensors.reference import Mount
from sensor_sim.sensors.trajectory import SensorTrajectory, StillTrajectory


class Camera(Sensor):
    """Frame k starts when its period does. With no rate, a frame ends with each step, unless it is paced."""

    profile: CameraProfile
    renderer: Renderer
    _colours: Images  # of the last whole frame, for partial ones

    def __init__(self, setup: Setup, profile: CameraProfile, render_vars: tuple[RenderVar, ...]) -> None:
        super().__init__(setup, profile, render_vars)
        self._pool, self._frame = Pool(setup.backend), 0
        self._still = StillTrajectory()
        self._configure()

    def retune(self, profile: CameraProfile, now_ns: int, presentation_only: bool) -> None:
        self.profile, self.mount = profile, Mount(self.setup.scene, self.setup.paths, profile.axes)
        self._configure()
        self.reset(now_ns)

    def request(self, render_vars: tuple[RenderVar, ...], now_ns: int) -> None:
        self.render_vars = render_vars
        self._configure()

    def prepare(self) -> None:
        if not self._waits_to_be_asked:
            self.renderer.prepare(self._request.images)

    def reset(self, now_ns: int) -> None:
        self._colours = {}
        self._go_to(0 if self.once_a_step else self.profile.schedule.first_from(now_ns), now_ns)

    def seek(self, now_ns: int) -> None:
        first = self.profile.schedule.first_from(now_ns - self.profile.delay_ns + 1)
        self._go_to(self._frame if self.once_a_step else first, now_ns)

    def step(self, start_ns: int, end_ns: int) -> list[Frame]:
        schedule, shutter, frames = self.profile.schedule, self.profile.shutter, []
        if self.once_a_step:
            if schedule.runs(self._frame):
                frames.append(self._whole(max(0, end_ns - shutter.span_ns), end_ns))
            self._go_to(self._frame + len(frames), end_ns)
            return frames
        while self.due_ns <= end_ns:
            frames.append(self._whole(self.from_ns, end_ns))
            self._go_to(self._frame + 1, end_ns)
        for frame in range(self._frame, schedule.first_from(end_ns)) if self.every_step else ():
            if schedule.runs(frame):
                frames.append(self._partial(schedule.start_ns(frame), start_ns, end_ns))
        return frames

    def scan_at(self, start_ns: int) -> CameraScan:
        """A whole frame that starts at any time. Nothing is traced until it is read."""
        shutter = self.profile.shutter
        return self._scan(start_ns, start_ns + shutter.span_ns, shutter.lines)

    def _configure(self) -> None:
        setup, profile = self.setup, self.profile
        self.renderer = Renderer(setup.scene, self._pool, profile)
        self._pool.forget()
        self._colours = {}
        self._request = Request.of(var.source_name for var in self.render_vars)
        # A node that serves a Gazebo robot's lidar must not wait for the kernels and textures of an unwanted camera.
        self._waits_to_be_asked = setup.is_paced and profile.is_gazebos
        if not self._waits_to_be_asked:
            self.renderer.read_scene(self._request.images)
        self.once_a_step = not (profile.schedule.rate_is_set or setup.is_paced)
        self.every_step = profile.partial and profile.shutter.span_ns > 0 and not setup.is_paced
        channels = [IMAGES[name] for name in self._request.images]
        pixel_bytes = sum(np.dtype(each.dtype).itemsize * len(each.parts) for each in channels)
        self.frame_bytes = profile.resolution[0] * profile.resolution[1] * pixel_bytes

    def _go_to(self, frame: int, now_ns: int) -> None:
        profile, schedule, self._frame = self.profile, self.profile.schedule, frame
        if self.once_a_step:  # `next_due` suggests a step of one period
            self.from_ns = max(0, now_ns - profile.shutter.span_ns)
            self.due_ns = schedule.start_ns(schedule.first_from(now_ns + 1))
        else:
            self.from_ns = schedule.start_ns(frame)
            self.due_ns = self.from_ns + profile.delay_ns
        if not schedule.runs(frame):
            self.due_ns = NEVER_NS

    def _whole(self, start_ns: int, now_ns: int) -> Frame:
        shutter = self.profile.shutter
        scan = self._scan(start_ns, now_ns, shutter.lines)
        if not self.setup.is_paced:
            scan.take(self._request)
        if self.every_step:
            self._colours = {name: scan.images[name] for name in COLOUR_IMAGES & scan.images.keys()}
        return Frame(start_ns, start_ns + shutter.span_ns, scan, self.render_vars)

    def _partial(self, start_ns: int, since_ns: int, now_ns: int) -> Frame:
        """The lines so far. As in ovrtx, its colours are those of the last whole frame, if there is one."""
        scan = self._scan(start_ns, now_ns, self.profile.shutter.lines_by(now_ns - start_ns))
        scan.images |= self._colours
        scan.take(self._request._replace(images=tuple(n for n in self._request.images if n not in self._colours)))
        return Frame(max(start_ns, since_ns), now_ns, scan, self.render_vars)

    def _scan(self, start_ns: int, now_ns: int, lines: int) -> CameraScan:
        window_ns = self.profile.shutter.window_ns(start_ns) if self.setup.motion else (now_ns, now_ns)
        if (fixed := self.mount.fixed()) is None:
            trajectory = SensorTrajectory.sample(self._pool, self.mount, window_ns[0], *window_ns)
        else:
            trajectory = self._still.at(self._pool, fixed)
        return CameraScan(self.renderer, self.setup, start_ns, window_ns, trajectory, lines)
