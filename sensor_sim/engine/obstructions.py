"""Names what blinds a sensor: something fixed to it that blocks most beams, or the cause of an empty scan."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Array, Backend, Field, Input, Nested, Struct, Value, Vec, f32, kernel, xyz
from sensor_sim.engine.housing.rest_poses import PLAY_M
from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.outputs import Scan, StepResult
from sensor_sim.rigid import IDENTITY, Floats, compose, invert
from sensor_sim.scene import Scene
from sensor_sim.sensors.reference import Mount
from sensor_sim.trace import Ray, View, World, anchor_near, nearest_for
from sensor_sim.trace.bounds import prim_and_class
from sensor_sim.trace.world import Ignored

INTERVAL_NS = 5 * 10**9  # between two looks at one product
REACH_M = 3.0  # of a body that carries a sensor
CLOSE_M = 0.5  # within this, it need not be part of the sensor's own model
_BEAMS, _FEWEST_BEAMS, _BEAMS_OF_ALL_TILES = 512, 32, 2**14
_STRIDE = (5**0.5 - 1) / 2  # of the beams sampled, so that they follow no period of a firing pattern
_MISS = -1


class _Probe(Struct):
    scene = Nested(View)
    beams = Field(np.int32)
    anchors = Input(np.float32)  # [tiles, 4]
    directions = Input(np.float32)  # [tiles, beams, 4], in world axes
    ranges_m = Array(np.float32)  # [tiles, beams]
    prims = Array(np.int32)  # likewise: `Instances.prim`, or _MISS


@kernel()
def probe(job: _Probe, index: Value) -> None:
    view, tile, zero = job.scene, index // job.beams, f32(0)
    ray = Ray(xyz(job.anchors.quad(tile)), Vec(zero, zero, zero), xyz(job.directions.quad(index)), zero)
    hit = nearest_for(view, tile, ray, f32(0.001), f32(1e6))
    job.ranges_m[index], job.prims[index] = hit.distance_m, _MISS
    if hit.instance >= 0:
        job.prims[index] = prim_and_class(view, hit.instance)[0]


class Obstructions:
    """Looks at each product's first scan, and at one every `INTERVAL_NS` after that."""

    def __init__(self, scene: Scene, world: World, backend: Backend, ignored: Callable[[str], Ignored]) -> None:
        """Watch a scene. `ignored` gives, for a product's key, the paths that each of its tiles does not see."""
        self._scene, self._world, self._backend, self._ignored = scene, world, backend, ignored
        self._stream = backend.stream()
        self._looked_ns: dict[str, int] = {}
        self._said: dict[str, set[tuple[str, str]]] = {}

    def prepare(self) -> None:
        """Loads the kernel, which would otherwise be compiled while a clock runs."""
        self._trace((), IDENTITY[None], np.eye(3), 0)

    def warnings(self, products: Mapping[str, Product], result: StepResult, at_most: int | None) -> list[str]:
        """What is newly wrong with a step's scans. It looks at `at_most` products, and waits for the device if so."""
        due = [
            key
            for key, output in result.items()
            if output.frames and abs(result.end_ns - self._looked_ns.get(key, -INTERVAL_NS)) >= INTERVAL_NS
        ]
        messages = []
        for key in sorted(due, key=lambda key: self._looked_ns.get(key, -1))[:at_most]:
            self._looked_ns[key] = result.end_ns
            try:
                found = dict(self._causes(products[key].sensor_paths, self._ignored(key), result[key].frames[-1].scan))
            except SensorSimError:  # a pose is missing, which the step reports
                continue
            fresh = [message for cause, message in found.items() if cause not in self._said.get(key, ())]
            self._said.setdefault(key, set()).update(found)
            messages += [listed(fresh, "\n")] if fresh else []
        return messages

    def _causes(self, sensors: tuple[str, ...], ignored: Ignored, scan: Scan) -> Iterator[tuple[tuple[str, str], str]]:
        """Find what blinds each sensor. Each cause is a sensor and a prim, with its message."""
        count = min(max(_BEAMS_OF_ALL_TILES // len(sensors), _FEWEST_BEAMS), _BEAMS)
        directions = scan.beam_directions(np.arange(count, dtype=np.float64) * _STRIDE % 1)
        if not len(directions):
            return
        start_ns, end_ns = scan.firing_window_ns
        poses = Mount(self._scene, sensors, scan.profile.axes).poses([end_ns])[:, 0]
        ranges_m, prims = self._trace(ignored, poses, directions, end_ns)
        is_blocked = False
        for tile in np.flatnonzero((ranges_m < REACH_M).mean(axis=1) > 0.5):
            sensor = sensors[tile]
            if blockers := self._blockers(sensor, ranges_m[tile], prims[tile], [start_ns, end_ns]):
                is_blocked, (worst, _) = True, blockers.most_common(1)[0]
                names, fraction = listed(path for path, _ in blockers.most_common()), blockers.total() / count
                yield (
                    (sensor, worst),
                    f"{sensor}: {fraction:.0%} of its beams are blocked by {names}, fixed to the sensor. Move the "
                    "sensor clear, or name what it should not see in `sensorSim:ignore` (in a rig, `ignore`)",
                )
        if not is_blocked and scan.is_whole and not scan.has_returns():
            met = prims[0][prims[0] != _MISS]
            cause = "its beams meet nothing. Check where it looks"
            if len(met):
                prim = int(np.bincount(met).argmax())
                fraction, range_m = np.mean(prims[0] == prim), np.median(ranges_m[0][prims[0] == prim])
                cause = (
                    f"{fraction:.0%} of its beams meet {self._scene.path_of(prim)}, about {range_m:.3g} m away, "
                    "which is too near, too far or too faint"
                )
            yield (sensors[0], ""), f"{sensors[0]}: a scan has no valid point: {cause}"

    def _trace(
        self, ignored: Ignored, poses: Floats, directions: Floats, time_ns: int
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """The distance to each beam's first surface, and that surface's prim, as [tiles, beams]."""
        backend, shape = self._backend, (len(poses), len(directions))
        in_world = np.pad(directions @ poses[..., :3].swapaxes(1, 2), ((0, 0), (0, 0), (0, 1)))
        job = _Probe(
            scene=self._world.view(self._stream, time_ns, time_ns, ignored, velocities=False),
            beams=len(directions),
            anchors=backend.upload(np.pad(anchor_near(poses[..., 3]), ((0, 0), (0, 1)))),
            directions=backend.upload(in_world, np.float32),
            ranges_m=backend.empty(shape, np.float32),
            prims=backend.empty(shape, np.int32),
        )
        self._stream.run(job, [(probe, shape[0] * shape[1])]).synchronize()
        return backend.download(job.ranges_m), backend.download(job.prims)

    def _blockers(
        self, sensor: str, ranges_m: NDArray[np.float32], prims: NDArray[np.int32], window_ns: list[int]
    ) -> Counter[str]:
        """How many beams each prim that is fixed to a sensor blocks; nothing unless they block most."""
        scene, blockers = self._scene, Counter[str]()
        for prim in np.unique(prims[ranges_m < REACH_M]).tolist():
            path = scene.path_of(prim)
            if scene.moves(path) != scene.moves(sensor):
                continue
            own, other = scene.poses([sensor, path], window_ns)
            if np.ptp(compose(invert(other), own)[..., 3], axis=0).max() < PLAY_M:
                reach_m = REACH_M if scene.moves(sensor) or self._are_one_model(sensor, path) else CLOSE_M
                blockers[path] = int(np.sum((prims == prim) & (ranges_m < reach_m)))
        return +blockers if blockers.total() > len(prims) / 2 else Counter()

    def _are_one_model(self, sensor: str, path: str) -> bool:
        """Whether two prims share a parent that is not the whole world. Nothing else tells a parked car from a room."""
        stage, parent = self._scene.stage, os.path.commonpath([sensor, path])
        return not (parent in ("/", "/World") or stage.GetPrimAtPath(parent) == stage.GetDefaultPrim())
