"""Many cameras of one profile, whose poses stay on the device."""

from sensor_sim.camera.full_kernel import Rendering
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.camera.profile import MAX_PIXELS, CameraProfile
from sensor_sim.camera.renderer import Renderer
from sensor_sim.camera.stereo import MEASURED_DEPTH, TRUE_DEPTH, traced_for
from sensor_sim.compute import Nested, Struct
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.outputs.channels import IMAGES
from sensor_sim.rigid import Floats
from sensor_sim.sensors.batching import BatchScan, BatchSetup, BatchTracer
from sensor_sim.sensors.knots_kernel import Knotting, sample_knots
from sensor_sim.sensors.trajectory import knot_offsets_ns


class _PlaceAndRender(Struct):
    knotting = Nested(Knotting)
    rendering = Nested(Rendering)


class CameraBatch(BatchTracer):
    """Gives the images that the profile's `outputs` name. With no rate, a frame ends with each step."""

    def __init__(self, setup: BatchSetup, profile: CameraProfile) -> None:
        self._setup, self._profile, self.channels = setup, profile, profile.outputs
        if TRUE_DEPTH in self.channels and profile.depth.source not in self.channels:  # so `depth` has its errors
            self.channels += (MEASURED_DEPTH,)
        if unknown := [name for name in self.channels if name not in IMAGES]:
            name, hint = unknown[0], suggestion(unknown[0], IMAGES)
            raise SensorSimError(f"a batch's outputs must be images, of {', '.join(IMAGES)}; not {name!r:.60}{hint}")
        self._renderer = renderer = Renderer(setup.scene, setup.pool, profile, len(setup))
        self.beams = profile.lens.width * profile.lens.height
        self.shapes = {name: renderer.shape(name) for name in IMAGES}
        if renderer.indices > MAX_PIXELS:
            size = f"{len(setup):,} cameras of {profile.lens.width} x {profile.lens.height}"
            raise SensorSimError(f"{size} are too many: a batch has at most {MAX_PIXELS:,} pixels. Set `resolution`")
        renderer.read_scene(self.channels)
        self._traced = traced_for(self.channels)
        self._job, self._knotting = _PlaceAndRender(), Knotting()

    def scan(self, since_ns: int, start_ns: int, end_ns: int) -> BatchScan | None:
        setup, schedule, shutter = self._setup, self._profile.schedule, self._profile.shutter
        stamp_ns = end_ns - shutter.span_ns
        if schedule.rate_is_set:
            frame = schedule.first_from(stamp_ns + 1) - 1
            stamp_ns = schedule.start_ns(frame)
            is_old = since_ns < start_ns and stamp_ns + shutter.span_ns <= start_ns
            if frame < 0 or not schedule.runs(frame) or is_old:
                return None
        if stamp_ns < since_ns:
            return None
        first_ns, last_ns = shutter.window_ns(stamp_ns) if setup.motion else (end_ns, end_ns)
        count = len(knot_offsets_ns(last_ns - first_ns))
        knots, view = self._knotting.plan(setup, count, first_ns, last_ns), setup.view(first_ns, last_ns, False)
        rendering, launch, images = self._renderer.launch(self._traced, knots, view, first_ns, shutter.lines)
        self._job.knotting, self._job.rendering = self._knotting, rendering
        ready = setup.pool.stream.run(self._job, [(sample_knots, len(setup) * count), launch])
        for tensors in images.values():
            tensors.ready = ready
        if MEASURED_DEPTH in self.channels:
            self._renderer.measure(images, int(setup.seeds[0]), stamp_ns)
        return BatchScan(stamp_ns, images.__getitem__)

    def poses_needed_from_ns(self, now_ns: int) -> int:
        return max(0, now_ns - self._profile.shutter.span_ns)

    def directions(self, timestamp_ns: int | None) -> Floats:
        return self._profile.lens.directions.reshape(-1, 3) @ OPTICAL_POSE[:, :3].T
