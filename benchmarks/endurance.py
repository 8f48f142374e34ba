"""Memory over long runs of small scans. Each line gives the least and the most since the line before.

Replaced meshes stay in the pool of shapes until it is mostly unused, so memory rises and falls between level bounds.
"""

import argparse
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count, islice

import numpy as np
from pxr import Usd

import sensor_sim
from benchmarks import city, stages
from benchmarks.timing import memory_mb
from sensor_sim.compute import Backend, open_backend
from sensor_sim.importers import sdf
from sensor_sim.importers.locate import Locator
from sensor_sim.rigid import IDENTITY

ROUND = 100  # scans
ROBOTS = 4
SPAWNED = 5  # models that are there at once
WEATHERS: list[dict[str, float | None]] = [
    {"fog_visibility_m": 80, "rain_mm_h": None, "snow_mm_h": None, "wetness": None},
    {"fog_visibility_m": None, "rain_mm_h": 20, "wetness": 1},
    {"rain_mm_h": None, "snow_mm_h": 3},
    {"snow_mm_h": None, "wetness": None},
]
MODEL = """
<model name="crate_{number}"><pose>{x} {y} 0.5 0 0 0</pose><link name="body">
  <visual name="box">
    <geometry><box><size>{size} 1 1</size></box></geometry><material><diffuse>{shade} 0.4 0.2 1</diffuse></material>
  </visual>
  <visual name="post"><geometry><cylinder><radius>0.1</radius><length>2</length></cylinder></geometry></visual>
  {sensor}
</link></model>"""
SENSOR = """
<sensor name="laser" type="gpu_lidar"><pose>0 0 1.2 0 0 0</pose><update_rate>10</update_rate><lidar>
  <scan><horizontal><samples>90</samples><min_angle>-1</min_angle><max_angle>1</max_angle></horizontal></scan>
  <range><min>0.2</min><max>30</max></range>
</lidar></sensor>"""

Run = Callable[[str], Iterator[None]]  # on a device; it yields after each round, without end


def street(device: str) -> sensor_sim.Simulator:
    stage = stages.add_vehicles(stages.new_stage(list(islice(city.parts(), 1, 40))), 10, 0)
    return sensor_sim.Simulator(stages.add_lidars(stage, 1, rows=4, columns=90), device=device)


def edit(sim: sensor_sim.Simulator, round_number: int) -> None:
    """Change the lidar's pattern; in every tenth round, reset too."""
    sim.set_attributes("/Lidar0", {"omni:sensor:LidarWpm:rotPatternFiringResDeg": 3 + round_number % 5})
    if round_number % 10 == 0:
        sim.reset(0)


def scan(sim: sensor_sim.Simulator) -> None:
    sim.step(0.1)["/Lidar0"].frames[0].render_vars["PointCloud"].map(device=sensor_sim.Device.CPU).unmap()


def spawn(sim: sensor_sim.Simulator, number: int) -> str:
    """Add a model as a live Gazebo world does. Each has a name, a size and a colour of its own; some have a lidar."""
    rng = np.random.default_rng(number)
    x, y = city.street_places(1)[0][:2] + rng.uniform(3, 9, 2)
    sensor = SENSOR * (number % 10 == 0)
    text = MODEL.format(number=number, x=x, y=y, size=rng.uniform(0.5, 2), shade=rng.random(), sensor=sensor)
    prim = sdf.add_model(sim.stage.GetPrimAtPath("/World"), text, Locator())
    assert prim
    sim.rig.adopt(prim)
    if number % 2:
        pose = IDENTITY.copy()
        pose[:, 3] = x, y, 0.5
        sim.scene.drive([str(prim.GetPath())], lambda times_ns: np.tile(pose, (1, len(times_ns), 1, 1)))
    return str(prim.GetPath())


def remove(sim: sensor_sim.Simulator, path: str) -> None:
    sim.scene.drive([path], None)
    for layer in (sim.stage.GetSessionLayer(), sim.stage.GetRootLayer()):
        with Usd.EditContext(sim.stage, layer):
            sim.stage.RemovePrim(path)


def edits(device: str) -> Iterator[None]:
    """A new mesh and a new pattern every 100 scans, and a reset every 1,000"""
    sim = street(device)
    for round_number in count():
        sim.stage.RemovePrim("/Crate")
        city.define_mesh(sim.stage, "/Crate", city.body(round_number % 7, -70))
        edit(sim, round_number)
        for _ in range(ROUND):
            scan(sim)
        yield


def everything(device: str) -> Iterator[None]:
    """Those patterns and resets, batches posed at each step, new weather every 25 scans and a new model every 10"""
    sim, rng, spawned = street(device), np.random.default_rng(0), deque[str]()
    sim.stage.DefinePrim("/World", "Xform")
    bodies = sim.add_bodies(city.body(0, 0), count=ROBOTS, worlds=np.arange(ROBOTS), scale=0.2, label="robot")
    fans = sim.add_sensors(sensor_sim.Rays(rng.normal(size=(32, 3)), far_m=30), ROBOTS, worlds=np.arange(ROBOTS))
    lidar = sim.add_sensors("sick_tim781", on=bodies, body_indices=[0], xyz=(0, 0, 0.5))
    for round_number in count():
        edit(sim, round_number)
        for number in range(round_number * ROUND, (round_number + 1) * ROUND):
            if number % 25 == 0:
                sim.set_weather(**WEATHERS[number // 25 % len(WEATHERS)])
            if number % 10 == 0:
                spawned.append(spawn(sim, number // 10))
                if len(spawned) > SPAWNED:
                    remove(sim, spawned.popleft())
            for batch in (bodies, fans):
                batch.set_poses(city.street_places(1) + rng.uniform(-1, 1, (ROBOTS, 3)), jump=number % 50 == 0)
            scan(sim)
            for sensors in (fans, lidar):
                np.asarray(sensors.ranges)
        yield


def watch(run: Run, backend: Backend, scans: int) -> None:
    """Print the memory after each tenth of a run."""
    rounds, start_s, host_mb = max(scans // ROUND, 1), time.perf_counter(), list[float]()
    print(f"{run.__doc__}:", flush=True)
    for done, _ in zip(range(1, rounds + 1), run(backend.name), strict=False):
        host_mb.append(memory_mb("VmRSS"))
        if done * 10 // rounds > (done - 1) * 10 // rounds:
            held, host_mb = f"host {min(host_mb):.1f} to {max(host_mb):.1f} MB", []
            if backend.cuda_id is not None:
                pool = backend.xp.get_default_memory_pool()
                held += f"; GPU {pool.used_bytes() / 1e6:.1f} MB used of {pool.total_bytes() / 1e6:.1f} MB pooled"
            print(f"  After {done * ROUND:>7,} scans, {time.perf_counter() - start_s:4.0f} s: {held}", flush=True)


def main() -> None:
    runs = {"edits": edits, "everything": everything}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scans", type=int, default=100_000, help="of each run")
    parser.add_argument("--only", choices=runs, help="one of the runs")
    options = parser.parse_args()
    backend = open_backend(options.device)
    print(f"On {backend.description}")
    for name in [options.only] if options.only else runs:
        watch(runs[name], backend, options.scans)


if __name__ == "__main__":
    main()
