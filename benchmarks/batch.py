"""Times batches of small sensors in a warehouse, beside the peers that are installed. See docs/performance.md.

Every step has new poses, and is timed from `set_poses` until the ranges are ready on the device.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

import sensor_sim
from benchmarks import indoor, peers, stages
from benchmarks.cases import parse_cases
from benchmarks.timing import Timer, medians_ms, report, stepper, wall
from sensor_sim.batch.posed import Posed
from sensor_sim.batch.sensors import Sensors
from sensor_sim.compute import open_backend

FAR_M = 30.0
AGREEMENT_M = 0.01  # the peers' drums have flat sides
LAP_STEPS, LAP_RADIUS_M = 16, 0.2  # each robot and each crate goes round a small circle, turning to and fro
CRATE_M = 0.4

Peer = peers.Mitsuba | peers.Open3D | peers.Embreex | peers.MujocoLidar


def unit_vectors(azimuth_rad: NDArray[np.float64], elevation_rad: NDArray[np.float64]) -> NDArray[np.float64]:
    level = np.cos(elevation_rad)
    return np.column_stack([np.cos(azimuth_rad) * level, np.sin(azimuth_rad) * level, np.sin(elevation_rad)])


def fan(beams: int) -> sensor_sim.Rays:
    return sensor_sim.Rays(unit_vectors(np.arange(beams) * 2 * np.pi / beams, np.zeros(beams)), far_m=FAR_M)


def flower(beams: int) -> sensor_sim.Rays:
    """A rosette 70 degrees wide, as two prisms that turn against each other draw it in 0.1 s."""
    time_s = np.arange(beams) * 0.1 / beams
    angles_rad = np.radians(17.5) * (np.exp(2j * np.pi * 121.6 * time_s) + np.exp(-2j * np.pi * 77.7 * time_s))
    return sensor_sim.Rays(unit_vectors(angles_rad.real, angles_rad.imag), far_m=FAR_M)


def height_grid() -> sensor_sim.Rays:
    """17 x 11 rays, 0.1 m apart, straight down from 1 m above the sensor."""
    x, y = np.meshgrid(np.linspace(-0.8, 0.8, 17), np.linspace(-0.5, 0.5, 11))
    return sensor_sim.Rays((0, 0, -1), np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)]), far_m=FAR_M)


class Laps:
    """The poses of many things at each step of a lap."""

    def __init__(self, places_m: NDArray[np.floating], rng: np.random.Generator) -> None:
        phases = np.arange(LAP_STEPS)[:, None] * 2 * np.pi / LAP_STEPS + rng.uniform(0, 2 * np.pi, len(places_m))
        offsets_m = LAP_RADIUS_M * np.stack([np.cos(phases), np.sin(phases), 0 * phases], axis=-1)
        self.positions_m = (places_m + offsets_m).astype(np.float32)
        self.yaws_rad = rng.uniform(0, 2 * np.pi, len(places_m)) + 0.3 * np.sin(phases)

    def first_rays(self, rays: sensor_sim.Rays) -> tuple[peers.Vectors, peers.Vectors]:
        """The origins and directions in the world, at the first step."""
        origins_m = self.positions_m[0, :, None] + indoor.turned(rays.origins, self.yaws_rad[0])
        return origins_m.astype(np.float32), indoor.turned(rays.directions, self.yaws_rad[0]).astype(np.float32)


class BatchBenchmarks:
    """Each public method is a case."""

    def __init__(self, device: str, seed: int) -> None:
        self.backend, self._rng = open_backend(device), np.random.default_rng(seed)
        self._gpu, self._warehouse = self.backend.cuda_id is not None, indoor.Warehouse(seed)
        self._repeats = LAP_STEPS if self._gpu else 3

    @cached_property
    def _peers(self) -> list[Peer]:
        mesh = self._warehouse.triangles()
        makers: dict[str, Callable[[], Peer]] = {"mitsuba": lambda: peers.Mitsuba(mesh, self._gpu)}
        if not self._gpu:
            makers["embreex"], makers["open3d"] = lambda: peers.Embreex(mesh), lambda: peers.Open3D(mesh)
            makers["mujoco_lidar"] = lambda: peers.MujocoLidar(self._warehouse)
        if missing := [module for module in makers if not find_spec(module)]:
            print(f"Not installed, and so left out: {', '.join(missing)}")
        return [make() for module, make in makers.items() if module not in missing]

    def _simulator(self) -> sensor_sim.Simulator:
        return sensor_sim.Simulator(self._warehouse.stage(), device=self.backend.name)

    def _laps(self, count: int) -> Laps:
        return Laps(self._warehouse.free_places(count), self._rng)

    def _timer(
        self, sim: sensor_sim.Simulator, sensors: Sensors, laps: dict[Posed, Laps], step_s: float = 0.02
    ) -> tuple[Timer, NDArray[np.float32]]:
        """A timer of one step, and the ranges at the first."""
        xp, steps = self.backend.xp, itertools.cycle(range(LAP_STEPS))
        poses = [
            [(batch, xp.asarray(lap.positions_m[k]), xp.asarray(indoor.yaw_quaternions(lap.yaws_rad[k])))
             for batch, lap in laps.items()]
            for k in range(LAP_STEPS)
        ]  # fmt: skip

        def step() -> NDArray[np.float32]:
            for batch, positions_m, quaternions in poses[next(steps)]:
                batch.set_poses(positions_m, quaternions)
            sim.step(step_s)
            ranges_m = xp.from_dlpack(sensors.ranges)
            if self._gpu:
                xp.cuda.get_current_stream().synchronize()
            return ranges_m

        return wall(step), self.backend.download(step()).copy()

    def _beside_peers(self, what: str, rays: sensor_sim.Rays, count: int) -> None:
        sim, laps = self._simulator(), self._laps(count)
        sensors = sim.add_sensors(rays, count=count)
        timer, ranges_m = self._timer(sim, sensors, {sensors: laps})
        able = [peer for peer in self._peers if not (isinstance(peer, peers.MujocoLidar) and rays.origins.any())]
        casters = [peer.caster(*laps.first_rays(rays), FAR_M) for peer in able]
        ours_ms, *peers_ms = medians_ms(timer, *(caster.timer for caster in casters), repeats=self._repeats)
        report(f"{count:,} {what}", ours_ms, note=f"{ranges_m.size / ours_ms / 1e3:.1f} M rays/s")
        for peer, caster, peer_ms in zip(able, casters, peers_ms, strict=True):
            report("", ours_ms, peer.name, peer_ms, _agreement(ranges_m, caster.ranges_m()))

    def small_fans(self) -> None:
        self._beside_peers("fans of 64 Rays", fan(64), 1024)

    def fans(self) -> None:
        self._beside_peers("fans of 360 Rays", fan(360), 4096)

    def flowers(self) -> None:
        self._beside_peers("flowers of 2,000 Rays", flower(2000), 256)

    def height_grids(self) -> None:
        self._beside_peers("height grids of 187 Rays", height_grid(), 4096)

    def worlds(self, count: int = 4096, crates_each: int = 8, checked: int = 64) -> None:
        """Each robot has crates of its own within 3 m. The first few robots' ranges are checked in closed form."""
        sim, laps, rays = self._simulator(), self._laps(count), fan(360)
        around = unit_vectors(self._rng.uniform(0, 2 * np.pi, count * crates_each), np.zeros(count * crates_each))
        places_m = np.repeat(laps.positions_m[0], crates_each, 0) + around * self._rng.uniform(1, 3, (len(around), 1))
        crate_laps, worlds = Laps(places_m, self._rng), np.arange(count)
        sensors = sim.add_sensors(rays, count=count, worlds=worlds)
        bare_m = self._timer(sim, sensors, {sensors: laps})[1][:checked]
        crates = sim.add_bodies(indoor.box(size=(CRATE_M,) * 3), count=len(around), worlds=worlds.repeat(crates_each))
        timer, ranges_m = self._timer(sim, sensors, {sensors: laps, crates: crate_laps})
        origins_m, directions = (np.repeat(part[:checked], crates_each, 0) for part in laps.first_rays(rays))
        centres_m, yaws_rad = crate_laps.positions_m[0, : len(origins_m)], crate_laps.yaws_rad[0, : len(origins_m)]
        crates_m = _to_crate(*(indoor.turned(part, -yaws_rad) for part in (origins_m - centres_m[:, None], directions)))
        expected_m = np.minimum(bare_m, crates_m.reshape(checked, crates_each, -1).min(axis=1))
        what = f"{count:,} fans of 360 Rays, {crates_each} crates in each world"
        report(what, medians_ms(timer, repeats=self._repeats)[0], note=_agreement(ranges_m, expected_m))

    def rplidars(self) -> None:
        """All of the preset's physics, and a whole turn in each step."""
        sim, count = self._simulator(), 4096 if self._gpu else 256
        sensors = sim.add_sensors("rplidar_s2e", count=count)
        timer, ranges_m = self._timer(sim, sensors, {sensors: self._laps(count)}, step_s=0.1)
        (step_ms,) = medians_ms(timer)
        note = f"{ranges_m.size / step_ms / 1e6:.3f} G beams/s, of which {np.isfinite(ranges_m).mean():.0%} return"
        report(f"{count:,} moving rplidar_s2e", step_ms, note=note)

    def products(self, count: int = 256) -> None:
        """Lidars of the stage, as one tiled product and as a product each."""
        sims, places_m = [], self._warehouse.free_places(count)
        for tiled in (False, True):
            stage = self._warehouse.stage()
            lidars = [stages.add_lidar(stage, f"/Lidar{k}", place, 16, 1800) for k, place in enumerate(places_m)]
            if tiled:
                stages.add_product(stage, [lidar.GetPath() for lidar in lidars])
            sims.append(sensor_sim.Simulator(stage, device=self.backend.name))
        for what, timer_of in (("ready", _until_ready), ("each mapped", stepper)):
            separate_ms, tiled_ms = medians_ms(*map(timer_of, sims), rounds=3, repeats=self._repeats)
            report(f"{count} products of 16 x 1800, {what}", separate_ms, "tiled", tiled_ms)


def _until_ready(sim: sensor_sim.Simulator) -> Timer:
    """A step, until the device has finished every product. Products of one launch share their event."""

    def step() -> None:
        frames = [frame for product in sim.step(0.1).values() for frame in product.frames]
        for ready in {frame.render_vars["PointCloud"]._scan.tensors.ready for frame in frames}:
            ready.synchronize()

    return wall(step)


def _to_crate(origins_m: NDArray[np.floating], directions: NDArray[np.floating]) -> NDArray[np.floating]:
    """The range to a crate from outside it, for rays in its frame."""
    with np.errstate(divide="ignore"):
        planes_m = np.array([(side * CRATE_M - origins_m) / directions for side in (-0.5, 0.5)])
    enter_m, leave_m = planes_m.min(axis=0).max(axis=-1), planes_m.max(axis=0).min(axis=-1)
    return np.where((enter_m > 0) & (enter_m <= leave_m), enter_m, np.inf)


def _agreement(ranges_m: NDArray[np.floating], expected_m: NDArray[np.floating]) -> str:
    """`expected_m` may be of the first few sensors only."""
    ours_m, theirs_m = (np.minimum(each.ravel()[: expected_m.size], FAR_M) for each in (ranges_m, expected_m))
    share = np.mean(abs(ours_m - theirs_m) < AGREEMENT_M)
    if share < 0.99:
        raise SystemExit(f"Only {share:.2%} of the ranges agree within {AGREEMENT_M} m")
    return f"{share:.5f} agree within {AGREEMENT_M * 100:g} cm"


def main() -> None:
    options = parse_cases(argparse.ArgumentParser(description=__doc__), BatchBenchmarks, city_size=False)
    benchmarks = BatchBenchmarks(options.device, options.seed)
    print(f"On {benchmarks.backend.description}, seed {options.seed}")
    for case in options.cases:
        getattr(benchmarks, case)()


if __name__ == "__main__":
    main()
