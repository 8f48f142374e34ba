"""The kernels that lead from a placed radar to the echoes in its cube, and the memory that they work in."""

import math

import numpy as np

from sensor_sim.compute import LANES, Backend, Launch
from sensor_sim.radar.arguments import Job
from sensor_sim.radar.propagation.aiming import aim
from sensor_sim.radar.propagation.edges import diffract
from sensor_sim.radar.propagation.paths import propagate
from sensor_sim.radar.propagation.rain import rain, rain_grid
from sensor_sim.radar.propagation.rays import AIMED_RAYS
from sensor_sim.radar.scene_arguments import MAX_TARGETS, Survey
from sensor_sim.waves.grids import grid_indices

_AIMED_THREADS = 2**18  # more aimed rays than this take turns
_FACE_SLOTS = 64  # for each small target
_MOST_FACE_SLOTS = 2**24


def _face_slots(job: Job, instances: int) -> int:
    """The size of the set of lit faces: a power of two, with room for twice as many as there are even rays."""
    wanted = 2 * grid_indices(job.cube.settings.rays) + _FACE_SLOTS * min(instances + 1024, MAX_TARGETS)
    return 1 << (min(wanted, _MOST_FACE_SLOTS) - 1).bit_length() if job.medium.diffraction else 0


class SurveyMemory:
    """The arrays of a `Survey`, which grow with the scene and with the finest radar."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._instances = backend, -1
        self._survey = Survey(tally=backend.zeros(2, np.int32))
        self._lit_faces = backend.zeros(1, np.int64)
        self._by_slots: dict[int, Survey] = {}

    def survey_for(self, job: Job, instances: int) -> Survey:
        if instances > self._instances:
            self._grow(instances + instances // 8)  # leave room for edits
        if (slots := _face_slots(job, instances)) > len(self._lit_faces):
            self._lit_faces, self._by_slots = self._backend.zeros(slots, np.int64), {}
        if slots not in self._by_slots:
            self._by_slots[slots] = self._survey.replaced(lit_faces=self._lit_faces[: max(slots, 1)])
        return self._by_slots[slots]

    def _grow(self, instances: int) -> None:
        zeros, grids = self._backend.zeros, 2 * min(instances + 1, MAX_TARGETS)
        self._instances, self._by_slots = instances, {}
        self._survey = self._survey.replaced(
            first_rows=zeros(instances + 1, np.int32),  # lanes that miss read the first
            first_aims=zeros(instances + 1, np.int32),
            aims=zeros((grids, 3, 4), np.float32),
            packets=zeros(grids * AIMED_RAYS // LANES, np.int32),
        )


def plan(job: Job, instances: int) -> list[Launch]:
    """The launches for a job that has its cube, medium and survey. It also tells the job how they are laid out."""
    step = 1 << max(instances.bit_length() - 3, 0)
    instances = -(-instances // step) * step  # so that a GPU's graph outlasts edits that add a few
    job.grid_rays = grid_indices(job.cube.settings.rays)
    job.ray_threads = job.grid_rays + min(2 * instances * AIMED_RAYS, _AIMED_THREADS)
    launches: list[Launch] = [(aim, instances), (propagate, job.ray_threads)]
    if job.medium.diffraction:
        launches.append((diffract, job.survey.lit_faces.size))
    if job.medium.rain_m2_per_m3:
        job.rain_grid = rain_grid(job.cube.settings)
        launches.append((rain, math.prod(job.rain_grid)))
    return launches
