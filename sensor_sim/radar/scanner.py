"""Queues the kernels of a radar's scans, whether it is one on the stage or a batch."""

from typing import Generic, TypeVar

from sensor_sim.compute import Event, Launch
from sensor_sim.compute.kernels import Kernel
from sensor_sim.compute.repeats import repeat
from sensor_sim.outputs.channels import MAPS
from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.radar import pipeline
from sensor_sim.radar.arguments import MAX_DETECTIONS, Job
from sensor_sim.radar.output.losses import Losses
from sensor_sim.radar.profile import RadarProfile
from sensor_sim.radar.propagation.launches import plan
from sensor_sim.radar.settings.map_grid import map_grid
from sensor_sim.radar.workspace import Scratch, Workspace
from sensor_sim.scene import Scene
from sensor_sim.trace import View, World
from sensor_sim.trace.bounds import instance_count

J = TypeVar("J", bound=Job)


class Scanner(Generic[J]):
    """Queues scans. The caller fills in what its kind of `job` adds.

    `ends` are the kernel that places a radar and the one that writes its output.
    """

    def __init__(
        self,
        name: str,
        scene: Scene,
        world: World,
        pool: Pool,
        profile: RadarProfile,
        job: J,
        ends: tuple[Kernel, Kernel],
    ) -> None:
        self.job, self._stream, self._profile, self._ends = job, pool.stream, profile, ends
        self._workspace, self._losses = Workspace.join(self, scene, world, pool.backend), Losses(name, pool.backend)
        self._backend, self.tables = pool.backend, self._workspace.tables(profile)
        self._layouts: dict[int, TensorLayout] = {}
        self._planned: tuple[object, list[Launch]] = None, []  # what the job was last set up for, and its launches
        job.worst = self._losses.worst

    def prepare(self) -> None:
        """Allocate, and load the kernels by running them on nothing."""
        job, job.medium = self.job, self.tables.media.latest
        for firing in range(len(self._profile.scans)):
            with self._workspace.scratch(self._stream) as scratch:
                self._stream.run(job, [(kernel, 0) for kernel, _ in self._launches(scratch, firing, 0)])

    def layout(self, detections: TensorLayout, firing: int, radars: int | None = None) -> TensorLayout:
        """A firing's tensors: those of its detections, and then any map, or one for each radar of a batch."""
        if not self._profile.range_doppler:
            return detections
        if (index := self._profile.firing(firing)[0]) not in self._layouts:
            rows, columns = self._profile.scans[index].map_shape
            shapes = (rows, columns) if radars is None else (radars, rows, columns), (rows,), (columns,)
            tensors = {name: place[1:] for name, place in detections.places.items()}
            tensors |= {name: (MAPS[name].dtype, shape) for name, shape in zip(MAPS, shapes, strict=True)}
            self._layouts[index] = TensorLayout(tensors)
        return self._layouts[index]

    def run(self, view: View, time_ns: int, firing: int, tensors: Tensors, radars: int = 1) -> Event:
        """Queue one firing of the cycle for each radar in turn, in the scene as it is at the acquisition."""
        job, stream = self.job, self._stream
        job.scene = view
        if (profile := self._profile).range_doppler:
            grid = map_grid(profile, profile.scans[profile.firing(firing)[0]], self.tables.settings(firing))
            job.range_doppler = grid.replaced(**{name: tensors[name] for name in MAPS})
        job.renew(medium=self.tables.media.at(time_ns))
        with self._workspace.scratch(stream) as scratch:
            ready = repeat(self._backend, stream, job, self._launches(scratch, firing, instance_count(view)), radars)
        self._losses.report(stream)
        return ready

    def _launches(self, scratch: Scratch, firing: int, instances: int) -> list[Launch]:
        """Give the job its memory and settings, and list the kernels of one scan."""
        job, profile, (place, present) = self.job, self._profile, self._ends
        settings = self.tables.settings(firing)
        if self._planned[0] != (inputs := (scratch, settings, job.medium, instances)):
            scratch.lend(job, self.tables.cube_sizes, settings, instances)
            middle = pipeline.launches(profile, profile.scans[profile.firing(firing)[0]], plan(job, instances))
            self._planned = inputs, [(place, 1), *middle, (present, MAX_DETECTIONS)]
        return self._planned[1]
