"""The points of deforming meshes at the knots of a window. Plain skins are posed on the backend, the rest by USD."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, DeviceArray, Stream
from sensor_sim.scene.arrays import Shape
from sensor_sim.scene.content.meshes import Deforming
from sensor_sim.scene.content.skin import Skin, Skinning, skin_points
from sensor_sim.scene.motion.jumps import JUMP_INTERVALS, JumpFinder, gaps_during, sudden_gaps
from sensor_sim.scene.motion.knots import allowed_bend_m, refined
from sensor_sim.scene.motion.playback import Plan, Playback
from sensor_sim.scene.transforms.links import Linkage
from sensor_sim.scene.transforms.timeline import Times, Window, keys_during

MAX_INTERVALS = 32
CROWD_POINTS, COARSEST_BEND_M = 40_000, 0.04


class Deformation:
    """Some meshes' points, one mesh after another with the skinned ones first."""

    def __init__(self, meshes: Sequence[Deforming], codes_per_second: float, backend: Backend, stream: Stream) -> None:
        self._backend, self._stream = backend, stream
        skins = {mesh: mesh.skin for mesh in meshes if mesh.skin}
        self._others = [mesh for mesh in meshes if not mesh.skin]
        sizes = [len(mesh.points) for mesh in (*skins, *self._others)]
        firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        self.first_point: dict[Shape, int] = dict(zip((*skins, *self._others), firsts, strict=True))
        self.count, self._skinned = sum(sizes), sum(sizes[: len(skins)])
        self._sizes = np.array(sizes, np.int32)
        self._metres_per_unit = max(1e-9, *(mesh.metres_per_unit for mesh in meshes))
        self._allowed = allowed_bend_m(self.count, CROWD_POINTS, COARSEST_BEND_M) / self._metres_per_unit
        # A sample that is held is as good as two keys at one time.
        key_sets = {(mesh.keys.repeat(1 + mesh.held)).tobytes() for mesh in meshes}
        self._gaps = sudden_gaps(map(np.frombuffer, key_sets), codes_per_second)
        if skins:
            self._upload(list(skins.values()), codes_per_second)

    def _upload(self, skins: list[Skin], codes_per_second: float) -> None:
        backend, linkage = self._backend, Linkage(bone for skin in skins for bone in skin.bones)
        reach, bones, weights, counts = np.full(len(linkage), -1.0), [], [], [np.zeros(1, int)]
        for skin in skins:
            np.maximum.at(reach, [linkage.row(bone.parent) for bone in skin.bones], skin.reach)
            used = skin.weights != 0
            used[~used.any(axis=1), 0] = True
            bones.append(np.array([linkage.row(bone) for bone in skin.bones])[skin.influences][used])
            weights.append(skin.weights[used])
            counts.append(used.sum(axis=1))
        self._playback = Playback(linkage, backend, self._stream)
        self._plan = Plan(self._playback, reach, self._allowed, codes_per_second)
        self._job = Skinning(
            rest=backend.upload(np.concatenate([skin.points for skin in skins])),
            first_influence=backend.upload(np.cumsum(np.concatenate(counts)), np.int32),
            bone=backend.upload(np.concatenate(bones), np.int32),
            weight=backend.upload(np.concatenate(weights), np.float32),
        )

    def sample(self, window: Window) -> tuple[DeviceArray, bool]:
        """The points [knots, laps x `count`, 4], and whether they have cuts. They are ready in the stream's order."""
        gaps = gaps_during(self._gaps, window)
        intervals = JUMP_INTERVALS if len(gaps) else 1
        if self._skinned and not window.brief:
            intervals = max(intervals, *(self._plan.intervals(*codes, MAX_INTERVALS) for codes in window.codes))
        others, bend = self._others_over(window, intervals) if self._others else ([], 0)
        knots = len(others[0]) if others else intervals + 1
        points = self._backend.empty((knots, len(window.codes) * self.count, 4), np.float32)
        for lap, posed in enumerate(others):
            for knot in range(knots):
                self._stream.upload(posed[knot], points[knot, lap * self.count + self._skinned :])
        for lap, codes in enumerate(window.codes if self._skinned else ()):
            job, links = self._job, len(self._playback.linkage)
            job.columns = self._backend.empty((links, knots, 4, 4), np.float32)
            self._playback.run(*codes, self._backend.empty((links, knots, 3, 4), np.float64), job.columns)
            job.points, job.knots, job.stride, job.first = points, knots, points.shape[1], lap * self.count
            self._stream.run(job, [(skin_points, self._skinned)])
        may_jump = len(gaps) > 0 or bend > self._allowed
        if may_jump:
            sizes = np.tile(self._sizes, len(window.codes))
            JumpFinder(self._backend, self._stream).cut_meshes(points, sizes, self._metres_per_unit, gaps, window)
        return points, may_jump

    def _others_over(self, window: Window, least: int) -> tuple[list[NDArray[np.float32]], float]:
        """For each lap, [knots, points, 4] of the meshes that USD evaluates; and how much those still bend."""

        def attempt(intervals: int) -> tuple[list[NDArray[np.float32]], float]:
            laps = [self._others_at(times) for times in window.knots(intervals)]
            return laps, max(float(abs(np.diff(points, 2, axis=0)).max(initial=0)) for points in laps)

        if window.brief:
            return attempt(least)
        paces = (keys_during(mesh.keys, ends) for ends in window.knots(1) for mesh in self._others)
        return refined(attempt, max(least, *paces), self._allowed, MAX_INTERVALS)

    def _others_at(self, times: Times) -> NDArray[np.float32]:
        points = np.zeros((len(times.ns), self.count - self._skinned, 4), np.float32)
        for mesh in self._others:
            first = self.first_point[mesh] - self._skinned
            for knot, (code, base) in enumerate(zip(times.codes, times.bases, strict=True)):
                points[knot, first : first + len(mesh.points), :3] = mesh.posed(code, base)
        return points
