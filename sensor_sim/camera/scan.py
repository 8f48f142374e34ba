"""One frame of a product's cameras."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sensor_sim.camera.attributes import ORTHOGRAPHIC
from sensor_sim.camera.boxes import BOXES, TIGHT, Sight, box_record
from sensor_sim.camera.depth_kernel import DEPTH_IMAGES
from sensor_sim.camera.labels import ID_MAPS, Record
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.camera.params import camera_params
from sensor_sim.camera.renderer import Images, Renderer
from sensor_sim.camera.stereo import MEASURED_DEPTH, traced_for
from sensor_sim.outputs import Contents, RenderVar, Scan
from sensor_sim.outputs.channels import IMAGES
from sensor_sim.outputs.memory import Tensors, host_tensors
from sensor_sim.rigid import Floats, compose
from sensor_sim.scene.arrays import Instances
from sensor_sim.scene.content.rows import NO_ROWS
from sensor_sim.scene.materials import Table
from sensor_sim.scene.usd.stage import stage_axes, stage_metres
from sensor_sim.sensors.model import Setup
from sensor_sim.sensors.trajectory import SensorTrajectory

PARAMS = "CameraParams"
SOURCES = (*IMAGES, *ID_MAPS, *BOXES, PARAMS)


class Request(NamedTuple):
    """Some sourceNames, sorted by the work that they need."""

    images: tuple[str, ...]
    records: tuple[str, ...]

    @classmethod
    def of(cls, names: Iterable[str]) -> "Request":
        names = [name for name in names if name in SOURCES]
        images = [name for name in names if name in IMAGES] + ["InstanceId" for name in names if name in BOXES]
        return cls(tuple(dict.fromkeys(images)), tuple(name for name in names if name not in IMAGES))


@dataclass(eq=False, repr=False)
class CameraScan(Scan):
    """One frame. An image that was not asked for at the time is traced on first use, in the scene as it then is."""

    renderer: Renderer
    setup: Setup
    timestamp_ns: int  # when the exposure starts
    window_ns: tuple[int, int]  # from the first line to the last
    trajectory: SensorTrajectory  # over that window
    lines: int  # that have been seen
    images: Images = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.profile = self.renderer.profile
        self.tiles, self.is_whole = self.profile.tiles, self.lines == self.profile.shutter.lines
        self._id_maps: dict[str, Record] = {}
        self._objects: dict[bool, Table] = {}  # by `labelled_only`
        self._rows: Instances = NO_ROWS

    @property
    def firing_window_ns(self) -> tuple[int, int]:
        """It starts at the stamp, before the first line is seen, so that tf can place the frame's messages."""
        return self.timestamp_ns if self.setup.motion else self.window_ns[0], self.window_ns[1]

    def take(self, request: Request) -> None:
        """Queue some images, and note what some records need of the scene, so that later edits cannot change them."""
        self.render(request.images)
        for name in request.records:
            self._note(name)

    def render(self, names: Iterable[str]) -> None:
        """Queue those of some images that are still to do, in one launch."""
        due = [name for name in names if name not in self.images]
        self._trace(tuple(name for name in traced_for(due) if name not in self.images))
        if MEASURED_DEPTH in due:
            with self.renderer.pool.lock:
                self.renderer.measure(self.images, self.setup.seeds[0], self.timestamp_ns)

    def image(self, name: str) -> Tensors:
        """The tensors that hold one image, as [height, width, parts]."""
        self.render((name,))
        return self.images[name]

    def contents(self, var: RenderVar) -> Contents:
        name = var.source_name
        if name in IMAGES:
            return Contents(self.image(name), (name,))
        self._note(name)
        if name == PARAMS:
            params = camera_params(self.profile, self.trajectory.starts[0], self._to_stage)
            return Contents(host_tensors({}), (), params.copy, name)
        record = self._id_maps[name] if name in ID_MAPS else box_record(name, self._sight(BOXES[name][1]))
        return Contents(host_tensors(record), tuple(record), type=name)

    def count(self) -> int:
        """The number of pixels that meet a surface, if a depth has been traced; or else of all the pixels."""
        if name := next((name for name in DEPTH_IMAGES if name in self.images), None):
            return int(np.isfinite(self.images[name].read(name)).sum())
        return self.tiles * self.profile.lens.width * self.profile.lens.height

    def beam_directions(self, fractions: Floats) -> Floats:
        lens, rows = self.profile.lens, np.arange(len(fractions)) / len(fractions)
        rays = lens.rays_at(fractions * lens.width - 0.5, rows * lens.height - 0.5) @ OPTICAL_POSE[:, :3].T
        if lens.model == ORTHOGRAPHIC or self.profile.is_gazebos:  # plain rays from its origin would not see as it does
            return rays[:0]
        return np.resize(rays[np.isfinite(rays[:, 0])], rays.shape)

    def _trace(self, names: tuple[str, ...]) -> None:
        if not names:
            return
        renderer, setup, stream = self.renderer, self.setup, self.renderer.pool.stream
        with renderer.pool.lock:
            renderer.read_scene(names)
            view = setup.world.view(stream, *self.window_ns, setup.ignored_paths, False)
            job, launch, images = renderer.launch(names, self.trajectory.samples, view, self.window_ns[0], self.lines)
            ready = stream.run(job, [launch])
        for tensors in images.values():
            tensors.ready = ready
        self.images |= images

    def _note(self, name: str) -> None:
        if name in ID_MAPS and name not in self._id_maps:
            self._id_maps[name] = self.renderer.labels.record(name)
        if name in BOXES and (labelled_only := BOXES[name][1]) not in self._objects:
            self._objects[labelled_only] = self.setup.scene.boxes(self.window_ns[0], labelled_only)
        if name in BOXES and BOXES[name][0] != TIGHT and self._rows is NO_ROWS:
            self._rows = self.setup.scene.snapshot(self.window_ns[0])

    @property
    def _to_stage(self) -> Floats:
        stage = self.setup.scene.stage
        return stage_axes(stage).T / stage_metres(stage)

    @cached_property
    def _instance_ids(self) -> np.ndarray:
        return self.image("InstanceId").read("InstanceId")[..., 0]

    def _sight(self, labelled_only: bool) -> Sight:
        poses = compose(self.trajectory.starts, OPTICAL_POSE)
        return Sight(self.profile, self._objects[labelled_only], self._rows, self._instance_ids, poses, self._to_stage)
