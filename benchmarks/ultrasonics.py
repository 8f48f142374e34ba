"""Times ultrasonic sensors in the city and in the warehouse, until their ranges are ready. See docs/ultrasonics.md."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pxr import Usd

import sensor_sim
from benchmarks import city, indoor, stages
from benchmarks.cases import parse_cases
from benchmarks.timing import medians_ms, report, wall
from sensor_sim import presets
from sensor_sim.compute import open_backend
from sensor_sim.presets.authoring import define_sensor

Places = Callable[[int], NDArray[np.float32]]
PRESETS = ("hc_sr04", "parking_sensor")


class UltrasonicBenchmarks:
    """Each public method is a case."""

    def __init__(self, device: str, seed: int, size: float) -> None:
        self.backend, self._seed, self._size = open_backend(device), seed, size
        self._rng, self._gpu = np.random.default_rng(seed), self.backend.cuda_id is not None

    def warehouse(self) -> None:
        warehouse = indoor.Warehouse(self._seed)
        self._time("warehouse", warehouse.stage(), warehouse.free_places)

    def city(self) -> None:
        """Along the kerb, between the parked cars and the walls."""

        def places(count: int) -> NDArray[np.float32]:
            return self._rng.uniform((5, 5, 0.5), (35, 6.5, 0.5), (count, 3)).astype(np.float32)

        self._time("city", stages.new_stage(list(city.parts(self._seed, self._size))), places)

    def _time(self, where: str, stage: Usd.Stage, places: Places) -> None:
        for preset in PRESETS:
            sim = sensor_sim.Simulator(stage, device=self.backend.name)
            period_s = 1 / presets.values(preset)["omni:sensor:frameRate"][0]
            for count in (1, 12):
                for number, place_m in enumerate(places(count)):
                    stages.drive(stage.DefinePrim(f"/Robots/R{number}", "Xform"), place_m, (0.02, 0, 0), 40 + number)
                    define_sensor(stage, f"/Robots/R{number}/Sonar", preset)
                (time_ms,) = medians_ms(wall(partial(_step, sim, period_s)))
                report(f"{where}: {count} {preset} on the stage", time_ms)
                stage.RemovePrim("/Robots")
            self._batch(where, sim, preset, period_s, places(4096 if self._gpu else 128))

    def _batch(
        self, where: str, sim: sensor_sim.Simulator, preset: str, period_s: float, places_m: NDArray[np.float32]
    ) -> None:
        xp, batch = self.backend.xp, sim.add_sensors(preset, count=len(places_m))
        poses = xp.asarray(places_m), xp.asarray(indoor.yaw_quaternions(self._rng.uniform(0, 7, len(places_m))))

        def step() -> NDArray[np.float32]:
            batch.set_poses(*poses)
            sim.step(period_s)
            return np.asarray(batch.ranges)

        (time_ms,) = medians_ms(wall(step), rounds=2, repeats=3)
        note = f"{time_ms / len(batch) * 1e3:.1f} us each, {np.isfinite(step()).mean():.0%} hear something"
        report(f"{where}: a batch of {len(batch):,} {preset}", time_ms, note=note)


def _step(sim: sensor_sim.Simulator, period_s: float) -> None:
    for product in sim.step(period_s).values():
        for frame in product.frames:
            with frame.render_vars["Range"].map() as ranges:
                ranges.wait()


def main() -> None:
    options = parse_cases(argparse.ArgumentParser(description=__doc__), UltrasonicBenchmarks)
    benchmarks = UltrasonicBenchmarks(options.device, options.seed, options.size)
    print(f"On {benchmarks.backend.description}, seed {options.seed}")
    for case in options.cases:
        getattr(benchmarks, case)()


if __name__ == "__main__":
    main()
