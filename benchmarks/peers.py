"""The ray casters that we compare with. Each gets the scene in its best form, its rays ready made, and every core."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import indoor
from benchmarks.city import Part
from benchmarks.stages import COLUMNS, RANGE_M, ROWS
from benchmarks.timing import Timer, medians_ms, wall

TILES = (4, 4), (8, 4), (16, 2), (8, 8), (1, ROWS), (COLUMNS, 1)  # columns and rows
HAS_OPEN3D = find_spec("open3d") is not None
THREADS = int(os.environ.get("NUMBA_NUM_THREADS") or len(os.sched_getaffinity(0)))

Vectors = NDArray[np.float32]  # [sensors, beams, 3], in the world


class Caster(NamedTuple):
    """A ray caster with one set of rays."""

    timer: Timer
    ranges_m: Callable[[], NDArray[np.floating]]  # flat, of all the sensors or of the first few; `far_m` for a miss


def directions(tile_columns: int = 8, tile_rows: int = 4) -> NDArray[np.float32]:
    """[3, beams] of the benchmark's lidar, tile after tile."""
    azimuth, elevation = np.meshgrid(
        np.linspace(0, 2 * np.pi, COLUMNS), np.radians(np.linspace(-22.5, 22.5, ROWS)), indexing="ij"
    )
    beams = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
    tiled = beams.reshape(3, -1, tile_columns, ROWS // tile_rows, tile_rows).transpose(0, 1, 3, 2, 4)
    return np.ascontiguousarray(tiled.reshape(3, -1), np.float32)


def rays_from(places: NDArray[np.float32], beams: NDArray[np.float32]) -> tuple[Vectors, Vectors]:
    """The origins and directions of the same [3, beams] from each place."""
    origins, ways = np.broadcast_arrays(places.reshape(-1, 1, 3), beams.T)
    return origins, ways


def quickest(timers: list[Timer]) -> Timer:
    return timers[int(np.argmin(medians_ms(*timers, rounds=2, repeats=1)))]


def _rows(vectors: Vectors) -> NDArray[np.float32]:
    return np.ascontiguousarray(vectors.reshape(-1, 3), np.float32)


class Mitsuba:
    """Ranges through OptiX on a GPU, or Embree's packets on a CPU. Only its kernel is timed, not its Python."""

    def __init__(self, part: Part, gpu: bool) -> None:
        import drjit
        import mitsuba

        self.name, self._jit, self._mi = "OptiX" if gpu else "Embree packets", drjit, mitsuba
        mitsuba.set_variant("cuda_ad_rgb" if gpu else "llvm_ad_rgb")
        drjit.set_flag(drjit.JitFlag.KernelHistory, True)
        drjit.set_thread_count(THREADS)
        mesh = mitsuba.Mesh("scene", len(part[0]), len(part[1]))
        buffers = mitsuba.traverse(mesh)
        buffers["vertex_positions"] = mitsuba.Float(part[0].ravel())
        buffers["faces"] = mitsuba.UInt32(part[1].ravel().astype(np.uint32))
        buffers.update()
        self._scene = mitsuba.load_dict({"type": "scene", "mesh": mesh})

    def caster(self, origins: Vectors, directions: Vectors, far_m: float = RANGE_M) -> Caster:
        rays = self._mi.Ray3f(self._mi.Point3f(_rows(origins).T.copy()), self._mi.Vector3f(_rows(directions).T.copy()))
        rays.maxt = self._mi.Float(far_m)
        self._jit.eval(rays)

        def kernel_ms(coherent: bool) -> float:
            self._jit.kernel_history()
            ranges_m = self._scene.ray_intersect_preliminary(rays, coherent=coherent).t
            self._jit.eval(ranges_m)
            self._jit.sync_thread()
            return sum(kernel["execution_time"] for kernel in self._jit.kernel_history())

        timer = quickest([partial(kernel_ms, True), partial(kernel_ms, False)])
        return Caster(timer, lambda: np.minimum(self._scene.ray_intersect_preliminary(rays).t.numpy(), far_m))

    def timer(self, places: NDArray[np.float32]) -> Timer:
        """The benchmark's lidar from each place, in its quickest order."""
        return quickest([self.caster(*rays_from(places, directions(*tile))).timer for tile in TILES])


class Open3D:
    """Embree on a CPU, one ray at a time, with normals and ids."""

    name = "Open3D cast_rays"

    def __init__(self, part: Part) -> None:
        import open3d

        self._tensor, self._scene = open3d.core.Tensor, open3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(self._tensor.from_numpy(part[0]), self._tensor.from_numpy(part[1].view(np.uint32)))
        self._scene.cast_rays(self._tensor(np.ones((1, 6), np.float32)))  # it builds at the first ray

    def caster(self, origins: Vectors, directions: Vectors, far_m: float = RANGE_M) -> Caster:
        cast = partial(self._scene.cast_rays, self._tensor(np.hstack([_rows(origins), _rows(directions)])), THREADS)
        return Caster(wall(cast), lambda: np.minimum(cast()["t_hit"].numpy(), far_m))

    def timer_of(self, place: NDArray[np.float32], beams: NDArray[np.float32]) -> Timer:
        return self.caster(*rays_from(place, beams)).timer

    def timer(self, place: NDArray[np.float32]) -> Timer:
        """The benchmark's lidar, in its quickest order."""
        return quickest([self.timer_of(place, directions(*tile)) for tile in TILES])


class Embreex:
    """Embree on a CPU, one ray at a time, ranges only. It has one thread but releases the GIL, so we give it more."""

    name = "embreex"

    def __init__(self, part: Part) -> None:
        from embreex import mesh_construction, rtcore_scene

        self._scene, self._pool = rtcore_scene.EmbreeScene(), ThreadPoolExecutor(THREADS)
        mesh_construction.TriangleMesh(self._scene, *part)
        self._scene.run(*np.ones((2, 1, 3), np.float32))  # it builds at the first ray

    def caster(self, origins: Vectors, directions: Vectors, far_m: float) -> Caster:
        shares = [np.array_split(_rows(vectors), 4 * THREADS) for vectors in (origins, directions)]

        def cast_share(starts: Vectors, ways: Vectors) -> NDArray[np.float32]:
            return self._scene.run(starts, ways, np.full(len(starts), far_m, np.float32), query="DISTANCE")

        def cast() -> list[NDArray[np.float32]]:
            return list(self._pool.map(cast_share, *shares))

        return Caster(wall(cast), lambda: np.concatenate(cast()))


class MujocoLidar:
    """MuJoCo-LiDAR's CPU back end, a call of mj_multiRay for each sensor, on threads of ours.

    Boxes and drums are MuJoCo's own shapes, and neighbours share a body, by which it culls. It is so slow that a sample
    of the sensors is timed, and the time is scaled up.
    """

    name = "MuJoCo-LiDAR"
    SAMPLE, BODY_M = 64, 4.0

    def __init__(self, warehouse: indoor.Warehouse) -> None:
        import mujoco

        spec = mujoco.MjSpec()
        bodies: dict[tuple[float, ...], mujoco.MjsBody] = {}
        meshes: dict[tuple[int, indoor.Triple], mujoco.MjsMesh] = {}
        for shape, centre_m, size_m, yaw_rad in warehouse.items:
            cell = centre_m if max(size_m) > 2 * self.BODY_M else tuple(np.floor_divide(centre_m, self.BODY_M))
            if cell not in bodies:
                bodies[cell] = spec.worldbody.add_body()
            turn = np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)
            geom = bodies[cell].add_geom(pos=centre_m, quat=turn, contype=0, conaffinity=0)
            if shape == indoor.BOX:
                geom.type, geom.size = mujoco.mjtGeom.mjGEOM_BOX, np.divide(size_m, 2)
            elif shape == indoor.DRUM:
                geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, (size_m[0] / 2, size_m[2] / 2, 0)
            else:
                if (shape, size_m) not in meshes:
                    points, triangles = warehouse.meshes[shape]
                    meshes[shape, size_m] = spec.add_mesh(
                        name=str(len(meshes)), uservert=points.ravel(), userface=triangles.ravel(), scale=size_m
                    )
                geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, meshes[shape, size_m].name
        self._model, self._pool = spec.compile(), ThreadPoolExecutor(THREADS)
        self._states = [mujoco.MjData(self._model) for _ in range(THREADS)]
        for state in self._states:
            mujoco.mj_forward(self._model, state)

    def caster(self, origins: Vectors, directions: Vectors, far_m: float) -> Caster:
        """All the rays of a sensor must share their origin."""
        from mujoco_lidar.core_cpu import MjLidarCPU

        poses = np.tile(np.eye(4), (len(origins[: self.SAMPLE]), 1, 1))
        poses[:, :3, 3] = origins[: self.SAMPLE, 0]
        x, y, z = np.moveaxis(directions[: self.SAMPLE].astype(float), -1, 0)
        shares = [np.array_split(part, THREADS) for part in (poses, np.arctan2(y, x), np.arcsin(z))]

        def cast_share(state: object, *sensors: NDArray[np.float64]) -> list[NDArray[np.float64]]:
            lidar, ranges_m = MjLidarCPU(self._model, far_m), []
            lidar.update(state)
            for sensor in zip(*sensors, strict=True):
                lidar.trace_rays(*sensor)
                ranges_m.append(lidar.get_distances())
            return ranges_m

        def cast() -> NDArray[np.float64]:
            ranges_m = np.ravel([row for rows in self._pool.map(cast_share, self._states, *shares) for row in rows])
            return np.where(ranges_m < 0, far_m, np.minimum(ranges_m, far_m))

        return Caster(lambda: wall(cast)() * len(origins) / len(poses), cast)
