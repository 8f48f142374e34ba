"""Like radars share their tables, and all the radars of a simulator share the memory that scans work in."""

from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from sensor_sim.compute import Backend, Event, Stream
from sensor_sim.radar import pipeline
from sensor_sim.radar.arguments import SENSOR_QUADS, Cube, Job, Settings
from sensor_sim.radar.profile import RadarProfile
from sensor_sim.radar.propagation.launches import SurveyMemory
from sensor_sim.radar.propagation.medium import Media
from sensor_sim.radar.settings.tables import at_entry, scan_settings
from sensor_sim.scene import Scene
from sensor_sim.scene.kinds import Kinds
from sensor_sim.scene.truth import SceneObject
from sensor_sim.trace import World

NOISE_PATH = "radar/noise"
GPU_SCANS_AT_ONCE = 2  # one radar's rays fill a GPU, but its last few and its small kernels leave room for another's

_workspaces: WeakValueDictionary[int, "Workspace"] = WeakValueDictionary()  # by the id of a `World`


class Tables:
    """What kernels take from a profile. Radars that differ only in pose, rate or frame of reference have the same."""

    def __init__(self, profile: RadarProfile, media: Media, noise_id: int, backend: Backend) -> None:
        self._profile, self.media, self._noise_id, self._backend = profile, media, noise_id, backend
        self.cube_sizes = pipeline.cube_sizes(profile)
        self._by_scan: dict[int, Settings] = {}
        self._by_entry: dict[tuple[int, float], Settings] = {}

    def settings(self, firing: int) -> Settings:
        """The settings of a firing, counted from the cycle's start."""
        index, cycle = self._profile.firing(firing)
        scan = self._profile.scans[index]
        entry = scan.sequence[cycle % len(scan.sequence)]
        if index not in self._by_scan:
            self._by_scan[index] = scan_settings(self._profile, scan, self._backend).replaced(noise_id=self._noise_id)
        if (index, entry) not in self._by_entry:
            self._by_entry[index, entry] = at_entry(self._by_scan[index], scan, entry, self._profile.wavelength_m)
        return self._by_entry[index, entry]


class Scratch:
    """The memory of one scan at a time. Each scan leaves the cube empty."""

    def __init__(self, sizes: dict[str, int], backend: Backend) -> None:
        self.free = Event()  # the end of the last scan in it
        self._arrays = {name: backend.zeros(size, getattr(Cube, name).layout.dtype) for name, size in sizes.items()}
        self._sensor = backend.zeros((SENSOR_QUADS, 4), np.float32)
        self._surveys = SurveyMemory(backend)
        self._cubes: dict[Hashable, Cube] = {}

    def lend(self, job: Job, sizes: dict[str, int], settings: Settings, instances: int) -> None:
        """Point a job at this memory. Its cube has exactly these sizes, so other radars never change its results."""
        if (key := tuple(sizes.items())) not in self._cubes:
            arrays = {name: self._arrays[name][:size] for name, size in sizes.items()}
            self._cubes[key] = Cube(**{"merged_orders": arrays["orders"], **arrays})
        job.cube, job.sensor = self._cubes[key].replaced(settings=settings), self._sensor
        job.renew(survey=self._surveys.survey_for(job, instances))


class Workspace:
    """The tables and scratch memory of one simulator's radars. It lives for as long as any of those does."""

    def __init__(self, scene: Scene, backend: Backend) -> None:
        self._scene, self._kinds, self._backend = scene, Kinds(scene), backend
        self._tables: WeakValueDictionary[Hashable, Tables] = WeakValueDictionary()
        self._radars: WeakSet[object] = WeakSet()
        self._sizes: dict[str, int] = {}
        self._scratch: deque[Scratch] = deque()
        self._fitted = 0  # how many tables there were when the sizes were worked out; 0 after a new one

    @staticmethod
    def join(radar: object, scene: Scene, world: World, backend: Backend) -> "Workspace":
        """The workspace of a radar's simulator."""
        workspace = _workspaces.setdefault(id(world), Workspace(scene, backend))
        workspace._radars.add(radar)
        return workspace

    @cached_property
    def _noise_id(self) -> int:
        """False alarms come from an object of their own, so that every detection's id is in the scene's table."""
        noise = SceneObject(self._scene.reserve_ids(1), 0, NOISE_PATH)
        self._scene.extra_objects.append(lambda: [noise])
        return noise.instance_id

    def tables(self, profile: RadarProfile) -> Tables:
        """The tables of a profile, which are shared for as long as they are held."""
        if (tables := self._tables.get(key := _signature(profile))) is None:
            media = Media(profile.wavelength_m, profile.effects, self._scene, self._kinds, self._backend)
            self._tables[key] = tables = Tables(profile, media, self._noise_id if profile.noise else 0, self._backend)
            self._fitted = 0
        return tables

    @contextmanager
    def scratch(self, stream: Stream) -> Iterator[Scratch]:
        """Memory that is large enough for every radar, for the work that is queued on `stream` meanwhile."""
        self._fit()
        at_once = 1 if self._backend.cuda_id is None else min(len(self._radars), GPU_SCANS_AT_ONCE)
        scratch = self._scratch.popleft() if len(self._scratch) >= at_once else Scratch(self._sizes, self._backend)
        stream.wait(scratch.free)
        yield scratch  # after an error it is dropped, because the next scan must not find leftovers
        scratch.free = stream.record()
        self._scratch.append(scratch)

    def _fit(self) -> None:
        if self._fitted != len(self._tables):
            every = [tables.cube_sizes for tables in self._tables.values()]
            sizes = {name: max(each.get(name, 0) for each in every) for name in set().union(*every)}
            if sizes != self._sizes:
                self._scratch.clear()
            self._sizes, self._fitted = sizes, len(every)


def _signature(profile: RadarProfile) -> Hashable:
    """All of a profile that its tables depend on."""
    scans = tuple(
        tuple(np.asarray(value).tobytes() for name, value in vars(values).items() if not name.startswith("_"))
        for scan in profile.scans
        for values in (scan.values, scan.receiver)
    )
    switches = profile.effects, profile.noise, profile.range_doppler, profile.cfar_2d
    return profile.wavelength_m, profile.depth, switches, scans
