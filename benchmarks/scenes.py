"""Whole scans and `Rays` in four unlike scenes, beside OptiX or Embree's packets. See docs/performance.md."""

import argparse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pxr import Usd, UsdGeom, Vt

import sensor_sim
from benchmarks import city, indoor, peers, stages
from benchmarks.cases import parse_cases
from benchmarks.timing import medians_ms, report, stepper, wall
from sensor_sim.compute import Backend, open_backend

LIDARS = 16


class Site(NamedTuple):
    stage: Usd.Stage
    mesh: city.Part  # all of it, for the peer
    places_m: NDArray[np.float32]


class SceneBenchmarks:
    """Each public method is a case."""

    def __init__(self, device: str, seed: int) -> None:
        self.backend, self._seed = open_backend(device), seed

    def town(self) -> None:
        """As a map of a real town is: 563 meshes of a few large triangles each, and half of the rays see the sky."""
        rng = np.random.default_rng(self._seed)
        parts = [city.sheet(*np.meshgrid(*[np.linspace(-400, 400, 5)] * 2), np.zeros((5, 5)))]
        lots_m = np.stack(np.meshgrid(*[np.arange(-380, 400, city.BLOCK_M)] * 2), -1).reshape(-1, 1, 2)
        for x_m, y_m in rng.permutation((lots_m + [(-8, 0), (8, 0)]).reshape(-1, 2))[:562]:
            wings = [rng.uniform((6, 8, 3), (15, 28, 20)) for _ in range(2)]
            parts.append(city.merged([indoor.box((x_m, y_m, size[2] / 2), size) for size in wings]))
        self._time("A town", Site(stages.new_stage(parts), city.merged(parts), city.street_places(LIDARS)))

    def warehouse(self) -> None:
        warehouse = indoor.Warehouse(self._seed)
        self._time("The warehouse", Site(warehouse.stage(), warehouse.triangles(), warehouse.free_places(LIDARS, 1.9)))

    def hills(self) -> None:
        """Open ground of 500,000 triangles under 3,000 instances of a bush."""
        rng = np.random.default_rng(self._seed)
        x_m, y_m = np.meshgrid(*[np.linspace(-200, 200, 501)] * 2)
        ground, bush = city.sheet(x_m, y_m, _height_m(x_m, y_m)), city.leaves(rng, (0, 0, 1))
        roots_m, places_m = (_on_hills(rng.uniform(-edge, edge, (n, 2))) for edge, n in ((200, 3000), (100, LIDARS)))
        stage = stages.new_stage([ground])
        bushes = UsdGeom.PointInstancer.Define(stage, "/Bushes")
        bushes.CreatePrototypesRel().AddTarget(city.define_mesh(stage, "/Bushes/Bush", bush).GetPath())
        bushes.CreateProtoIndicesAttr(Vt.IntArray.FromNumpy(np.zeros(len(roots_m), np.int32)))
        bushes.CreatePositionsAttr(Vt.Vec3fArray.FromNumpy(roots_m))
        mesh = city.merged([ground, *((bush[0] + root_m, bush[1]) for root_m in roots_m)])
        self._time("Hills", Site(stage, mesh, places_m + np.float32([0, 0, 1.9])))

    def city(self) -> None:
        mesh = city.merged(list(city.parts(self._seed)))
        self._time("The city", Site(stages.new_stage([mesh]), mesh, city.street_places(LIDARS)))

    def _time(self, name: str, site: Site) -> None:
        rays = lidars_as_rays(site.stage, site.places_m, self.backend)
        lidars = [stages.add_lidar(site.stage, f"/Lidar{k}", place).GetPath() for k, place in enumerate(site.places_m)]
        stages.add_product(site.stage, lidars)
        scan = stepper(sensor_sim.Simulator(site.stage, self.backend.name))
        peer = peers.Mitsuba(site.mesh, self.backend.cuda_id is not None)
        scan_ms, rays_ms, peer_ms = medians_ms(scan, rays.timer, peer.timer(site.places_m), rounds=3, repeats=3)
        report(f"{name}, whole scans of {LIDARS} lidars", scan_ms, peer.name, peer_ms)
        report(f"{name}, their rays as Rays", rays_ms, peer.name, peer_ms, agreement(rays, peer, site.places_m))


def lidars_as_rays(stage: Usd.Stage, places_m: NDArray[np.float32], backend: Backend) -> peers.Caster:
    """The beams of the benchmarks' lidar from each place, timed from the step until their ranges are ready."""
    sim = sensor_sim.Simulator(stage, backend.name, products=[])
    rays = sim.add_sensors(sensor_sim.Rays(peers.directions().T, far_m=stages.RANGE_M), count=len(places_m))
    rays.set_poses(places_m)

    def cast() -> None:
        sim.step(0.1)
        backend.xp.from_dlpack(rays.ranges)
        if backend.cuda_id is not None:
            backend.xp.cuda.get_current_stream().synchronize()

    return peers.Caster(wall(cast), lambda: np.minimum(np.asarray(rays.ranges), stages.RANGE_M).ravel())


def agreement(ours: peers.Caster, peer: peers.Mitsuba, places_m: NDArray[np.float32]) -> str:
    peer_m = peer.caster(*peers.rays_from(places_m, peers.directions())).ranges_m()
    return f"{(abs(ours.ranges_m() - peer_m) < 1e-3).mean():.5f} agree within 1 mm"


def _height_m(x_m: NDArray[np.float64], y_m: NDArray[np.float64]) -> NDArray[np.float64]:
    return 8 * np.sin(x_m / 40) * np.cos(y_m / 55) + 2 * np.sin(x_m / 11 + y_m / 17)


def _on_hills(spots_m: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.column_stack([spots_m, _height_m(*spots_m.T)]).astype(np.float32)


def main() -> None:
    options = parse_cases(argparse.ArgumentParser(description=__doc__), SceneBenchmarks, city_size=False)
    benchmarks = SceneBenchmarks(options.device, options.seed)
    print(f"On {benchmarks.backend.description}, seed {options.seed}")
    for case in options.cases:
        getattr(benchmarks, case)()


if __name__ == "__main__":
    main()
