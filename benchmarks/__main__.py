"""Times sensor_sim beside its peers, in one process. It needs the `bench` extra. See docs/performance.md."""

import argparse
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from pxr import Usd, UsdGeom

import sensor_sim
from benchmarks import city, peers, stages
from benchmarks.cases import parse_cases
from benchmarks.scenes import agreement, lidars_as_rays
from benchmarks.timing import Timer, medians_ms, memory_mb, report, stepper, wall
from sensor_sim.compute import open_backend

MODES = {
    "directDetector": {"returnProcessingMode": "directDetector"},
    "directMaterial": {"returnProcessingMode": "directMaterial"},
    "Gaussian beam": {"rayType": "gaussianBeam"},
    "dense": {"includeInvalidPoints": True},
    "Cartesian, world, compensated": {
        "elementsCoordsType": "CARTESIAN",
        "outputFrameOfReference": "WORLD",
        "outputMotionCompensationState": True,
    },
    "partial outputs": {"partialOutputs": True},
    "instant": {"instantLidar": True},
}


class Benchmarks:
    """Each public method is a case."""

    def __init__(self, device: str, seed: int, size: float) -> None:
        self._backend, self._seed, self._size = open_backend(device), seed, size
        self._gpu = self._backend.cuda_id is not None

    @cached_property
    def _parts(self) -> list[city.Part]:
        return list(city.parts(self._seed, self._size))

    @cached_property
    def _whole(self) -> city.Part:
        return city.merged(self._parts)

    @cached_property
    def _mitsuba(self) -> peers.Mitsuba:
        return peers.Mitsuba(self._whole, self._gpu)

    def _city(self) -> Usd.Stage:
        return stages.new_stage([self._whole])

    def _stepper(
        self, stage: Usd.Stage | Path, where: sensor_sim.Device = sensor_sim.Device.DEFAULT, motion: bool = True
    ) -> Timer:
        return stepper(sensor_sim.Simulator(stage, device=self._backend.name, motion=motion), where)

    def _first_scan(self, path: Path) -> Timer:
        timer = self._stepper(path)
        timer()
        return timer

    def _report_steps(self, what: str, stage: Usd.Stage | Path, beams: int = 0) -> None:
        (step_ms,) = medians_ms(self._stepper(stage), rounds=3)
        report(what, step_ms, note=f"{beams / step_ms / 1e3:.0f} M beams/s" if beams else "")

    def ranges(self) -> None:
        for name, parts in (("one mesh", [self._whole]), (f"{len(self._parts)} meshes", self._parts)):
            for places in map(city.street_places, (1, 16)):
                ours = lidars_as_rays(stages.new_stage(parts), places, self._backend)
                ours_ms, peer_ms = medians_ms(ours.timer, self._mitsuba.timer(places))
                note = agreement(ours, self._mitsuba, places)
                report(f"Rays, {len(places)} lidars, {name}", ours_ms, self._mitsuba.name, peer_ms, note)

    def scans(self) -> None:
        for count, tiled in ((1, False), (16, False), (16, True)):
            ours = self._stepper(stages.add_lidars(self._city(), count, tiled))
            ours_ms, peer_ms = medians_ms(ours, self._mitsuba.timer(city.street_places(count)))
            report(
                f"Whole scans, {count} lidars{', tiled' * tiled}",
                ours_ms,
                f"{self._mitsuba.name}, ranges only",
                peer_ms,
            )
        ours = self._stepper(stages.add_lidars(self._city(), 1), sensor_sim.Device.CPU)
        if peers.HAS_OPEN3D:
            ours_ms, peer_ms = medians_ms(ours, peers.Open3D(self._whole).timer(city.street_places(1)[0]))
            report("Whole scan, mapped to the CPU", ours_ms, peers.Open3D.name, peer_ms)
        else:
            report("Whole scan, mapped to the CPU", *medians_ms(ours))

    def modes(self) -> None:
        for name, attributes in {"default": {}, **MODES}.items():
            self._report_steps(f"Whole scan, {name}", stages.add_lidars(self._city(), 1, **attributes))
        report("Whole scan, motion=False", *medians_ms(self._stepper(stages.add_lidars(self._city(), 1), motion=False)))
        stages.add_core_lidar(stage := self._city(), "/Lidar", city.street_places(1)[0])
        self._report_steps("Whole scan, core model", stage)

    def fleets(self) -> None:
        room = stages.new_stage()
        UsdGeom.Cube.Define(room, "/Room").CreateSizeAttr(20)
        stages.add_lidar(room, "/Lidar", (1, 2, 0), rows=16, columns=1800)
        self._report_steps("16 x 1800 in a room", room)
        sim = sensor_sim.Simulator(room, device=self._backend.name)
        report("A step with no scan due", *medians_ms(wall(lambda: sim.step(1e-6)), repeats=200))
        for tiled in (True, False):
            stage = stages.add_lidars(self._city(), 256, tiled, rows=16, columns=1800)
            self._report_steps(f"256 lidars of 16 x 1800{', tiled' * tiled}", stage, 256 * 16 * 1800)

    def traffic(self) -> None:
        for lidars in (1, 16):
            timers = []
            for speed_mps, walkers in ((0, 0), (8, 0), (8, 50)):
                stage = stages.add_vehicles(self._city(), 1000, self._seed, speed_mps)
                stages.add_walkers(stages.add_lidars(stage, lidars, speed_mps=1), walkers, self._seed)
                timers.append(self._stepper(stage))
            still_ms, *moving_ms = medians_ms(*timers)
            for what, time_ms in zip(("1,000 moving vehicles", "and 50 skinned walkers"), moving_ms, strict=True):
                note = f"{time_ms / still_ms:.2f} times the {still_ms:.3f} ms among parked ones"
                report(f"{lidars} moving lidars, {what}", time_ms, note=note)

    def loading(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stage.usdc")
            for name, parts in (("one mesh", [self._whole]), (f"{len(self._parts)} meshes", self._parts)):
                stages.save(stages.add_lidars(stages.new_stage(parts), 1), path)
                timers = [wall(lambda: self._first_scan(path))]
                timers += [wall(lambda: peers.Open3D(self._whole))] * peers.HAS_OPEN3D
                ours_ms, *peer_ms = medians_ms(*timers, rounds=2, repeats=2)
                report(f"File to first scan, {name}", ours_ms, "Open3D's build" * peers.HAS_OPEN3D, *peer_ms)

    def scaling(self) -> None:
        """Each stage in a new process, so that its memory shows."""
        recipes = {
            "An empty stage": stages.new_stage,
            "The city": self._city,
            "Ten times the city": lambda: stages.new_stage(
                [city.merged(list(city.parts(self._seed, 10 * self._size)))]
            ),
            "A million trees": lambda: stages.add_forest(stages.new_stage(), 1_000_000, self._seed),
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, recipe in recipes.items():
                path = Path(folder, f"{name}.usdc")
                stages.save(stages.add_lidars(recipe(), 1), path)
                subprocess.run(
                    [sys.executable, "-m", "benchmarks", "--device", self._backend.name, "--stage", path], check=True
                )


def time_stage(benchmarks: Benchmarks, path: Path) -> None:
    steppers = []
    load_ms = wall(lambda: steppers.append(benchmarks._first_scan(path)))()
    report(
        f"{path.stem}: a step",
        *medians_ms(*steppers),
        note=f"loaded in {load_ms:.0f} ms and {memory_mb('VmHWM'):.0f} MB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, help="only write the city, with a lidar, to this USD file")
    parser.add_argument("--stage", type=Path, help="only time this stage, with its own sensors")
    options = parse_cases(parser, Benchmarks)
    benchmarks = Benchmarks(options.device, options.seed, options.size)
    if options.write:
        stages.save(stages.add_lidars(benchmarks._city(), 1), options.write)
    elif options.stage:
        time_stage(benchmarks, options.stage)
    else:
        print(f"On {benchmarks._backend.description}, seed {options.seed}, size {options.size:g}")
        for case in options.cases:
            getattr(benchmarks, case)()


if __name__ == "__main__":
    main()
