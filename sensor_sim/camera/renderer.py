"""The host's side of tracing cameras: a profile as the kernels' arguments, and the launch."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from sensor_sim.camera.attributes import FISHEYE, ORTHOGRAPHIC, SCAN_ORDERS
from sensor_sim.camera.depth_kernel import DEPTH_IMAGES, PACKET_HEIGHT, PACKET_WIDTH, trace_depth
from sensor_sim.camera.full_kernel import COLOUR_IMAGES, OtherImages, Rendering, render
from sensor_sim.camera.labels import Labels
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.camera.shading import lighting_at
from sensor_sim.camera.stereo import MEASURED_DEPTH, TRUE_DEPTH, DepthMeter, traced_for
from sensor_sim.compute import LANES, DeviceArray, Launch, random_key
from sensor_sim.outputs.channels import IMAGES
from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.scene import Scene, materials
from sensor_sim.scene.usd.stage import stage_axes, stage_metres
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.trace import View
from sensor_sim.trace.building.textures import TexturedViews, device_textures

_FARTHEST_M = 1e30  # float32 holds it, and its sums

Images = dict[str, Tensors]  # each holds the image of its name alone, so that mapping one copies no other


class Renderer:
    """Traces the cameras of one profile: the tiles of a product, or else a batch of `count`."""

    def __init__(self, scene: Scene, pool: Pool, profile: CameraProfile, count: int | None = None) -> None:
        self.scene, self.pool, self.profile = scene, pool, profile
        lens, self._count = profile.lens, count
        self.cameras, columns = (profile.tiles, profile.columns) if count is None else (count, 1)
        self._grid = columns, -(-self.cameras // columns)
        self._size = profile.resolution if count is None else (lens.width, lens.height * count)
        last = np.subtract(self._size, np.subtract(self._grid, 1) * (lens.width, lens.height))  # the largest tile
        self._packets = (-(-last // (PACKET_WIDTH, PACKET_HEIGHT))).tolist()
        self._stride = LANES * self._packets[0] * self._packets[1]
        self.indices = self._stride * columns * self._grid[1]
        self._layouts = {name: TensorLayout({name: (row.dtype, self.shape(name))}) for name, row in IMAGES.items()}
        self._jobs: dict[tuple[str, ...], Rendering] = {}
        self._views = {coloured: TexturedViews(scene, partial(self._looks, coloured)) for coloured in (False, True)}
        self._labels: Labels | None = None
        self._numbers: tuple[Labels, DeviceArray] | None = None

    def shape(self, name: str) -> tuple[int, ...]:
        """A product's image is [height, width, parts]. A batch's have an axis before, and none for a lone part."""
        lens, parts = self.profile.lens, len(IMAGES[name].parts)
        if self._count is None:
            return *self._size[::-1], parts
        return self._count, lens.height, lens.width, *[parts] * (parts > 1)

    @property
    def labels(self) -> Labels:
        """The scene's objects as they are now."""
        if self._labels is None or self._labels.revision != self.scene.objects_revision:
            self._labels = Labels(self.scene)
        return self._labels

    def read_scene(self, names: Sequence[str]) -> None:
        """Have the scene read what these images need. Call it before taking a view for them."""
        self.scene.read_textures(colours=not COLOUR_IMAGES.isdisjoint(names))

    def prepare(self, names: tuple[str, ...]) -> None:
        """Load the kernel of these images. It does not read the stage."""
        if MEASURED_DEPTH in names:
            self._meter.prepare()
        _, is_plain = self._textured(names := traced_for(names), View())
        self.pool.stream.run(self._job(names), [(trace_depth if is_plain else render, 0)])

    def measure(self, images: Images, seed: int, stamp_ns: int) -> None:
        """Queue a frame's measured depth, and add it to its images. Those hold the true depth."""
        key, layout = random_key(seed, stamp_ns), self._layouts[MEASURED_DEPTH]
        images[MEASURED_DEPTH] = self._meter.measure(images[TRUE_DEPTH], layout, key)

    def launch(
        self, names: tuple[str, ...], knots: PoseSamples, view: View, time_ns: int, lines: int
    ) -> tuple[Rendering, Launch, Images]:
        """The launch that fills some images, with misses after the shutter's first `lines`. Queue it at once.

        `knots` and `view` cover the window from the first line, at `time_ns`, to the last.
        """
        job, (view, is_plain) = self._job(names), self._textured(names, view)
        job.renew(scene=view, knots=knots)
        images = {name: self.pool.take(self._layouts[name]) for name in names}
        for name in names:
            if name in DEPTH_IMAGES:
                setattr(job, name, images[name][name])
        if is_plain:
            return job, (trace_depth, self.indices), images

        stage = self.scene.stage
        others = {name: images[name][name] for name in names if name not in DEPTH_IMAGES}
        job.images = OtherImages(**others | {name: others[name].view(np.uint32) for name in COLOUR_IMAGES & {*names}})
        job.lines, job.is_y_up, job.units_per_m = lines, stage_axes(stage)[2, 1], 1 / stage_metres(stage)
        if not COLOUR_IMAGES.isdisjoint(names):
            job.lighting = lighting_at(self.scene, self.profile.shading, time_ns)
        if "NonStableInstanceSegmentation" in names:
            if self._numbers is None or self._numbers[0] is not self.labels:
                self._numbers = self.labels, self.pool.backend.upload(self.labels.numbers)
            job.instance_numbers = self._numbers[1]
        return job, (render, self.indices), images

    def _textured(self, names: tuple[str, ...], view: View) -> tuple[View, bool]:
        """The view with the looks that some images need, and whether `trace_depth` will do for them."""
        textured = self._views[not COLOUR_IMAGES.isdisjoint(names)].of(view)
        return textured, textured is view and not self.profile.shutter.span_ns and set(names) <= set(DEPTH_IMAGES)

    def _looks(self, coloured: bool) -> dict[str, object]:
        surfaces, atlas, backend = self.scene.surfaces, self.scene.atlas, self.pool.backend
        cutoffs, fields = materials.cutoffs(surfaces), dict[str, object]()
        if self.profile.is_gazebos and surfaces["one_sided"].any():
            fields["one_sided"] = backend.upload(surfaces["one_sided"].astype(np.uint8))
        if atlas and (coloured or cutoffs.any()):
            fields["textures"] = device_textures(surfaces, atlas, cutoffs, np.zeros(len(surfaces), np.int32), backend)
        return fields

    def _job(self, names: tuple[str, ...]) -> Rendering:
        if names not in self._jobs:
            self._jobs[names] = self._blank_job.replaced()
        return self._jobs[names]

    @cached_property
    def _meter(self) -> DepthMeter:
        return DepthMeter(self.pool, self.profile.depth, self.profile.lens, self._size, self._grid[0])

    @cached_property
    def _blank_job(self) -> Rendering:
        profile, lens, shutter = self.profile, self.profile.lens, self.profile.shutter
        last = shutter.lines - 1
        lines = dict(zip(SCAN_ORDERS, ((0, 1, 0), (0, -1, last), (1, 0, 0), (-1, 0, last)), strict=True))
        job = Rendering(
            cameras=self.cameras,
            grid=self._grid,
            tile_size=(lens.width, lens.height),
            image_size=self._size,
            packets=self._packets,
            stride=self._stride,
            centre=(lens.cx, lens.cy),
            per_pixel=np.minimum((1 / lens.fx, 1 / lens.fy), _FARTHEST_M),
            is_parallel=lens.model == ORTHOGRAPHIC,
            clips_range=lens.model == FISHEYE,
            near_m=min(profile.near_m, _FARTHEST_M),
            far_m=min(profile.far_m, _FARTHEST_M),
            line=lines.get(shutter.order, (0, 0, 0)),
            fraction_per_line=1 / max(last, 1),
        )
        if lens.bends:
            to_quads = np.pad(OPTICAL_POSE[:, :3].T, ((0, 0), (0, 1)))
            job.directions = self.pool.backend.upload(lens.directions @ to_quads, np.float32)
        return job
