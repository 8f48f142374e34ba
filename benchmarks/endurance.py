"""Memory over a long run of small scans, with edits every 100 and resets every 1,000."""

import argparse

import sensor_sim
from benchmarks import city, stages
from benchmarks.timing import memory_mb
from sensor_sim.compute import open_backend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scans", type=int, default=100_000)
    options = parser.parse_args()
    backend, rounds = open_backend(options.device), options.scans // 100
    stage = stages.add_vehicles(stages.new_stage(list(city.parts(0, 1))[1:40]), 10, 0)
    sim = sensor_sim.Simulator(stages.add_lidars(stage, 1, rows=4, columns=90), device=backend.name)
    for round_number in range(rounds):
        stage.RemovePrim("/Crate")
        city.define_mesh(stage, "/Crate", city.body(round_number % 7, -70))
        sim.set_attributes("/Lidar0", {"omni:sensor:LidarWpm:rotPatternFiringResDeg": 3 + round_number % 5})
        if round_number % 10 == 0:
            sim.reset(0)
        for _ in range(100):
            sim.step(0.1)["/Lidar0"].frames[0].render_vars["PointCloud"].map(device=sensor_sim.Device.CPU).unmap()
        if round_number + 1 in (rounds // 10, rounds // 2, rounds):
            held = f"{memory_mb('VmRSS'):.0f} MB"
            if backend.cuda_id is not None:
                pool = backend.xp.get_default_memory_pool()
                held += f"; GPU {pool.used_bytes() / 1e6:.1f} MB used of {pool.total_bytes() / 1e6:.1f} MB pooled"
            print(f"After {100 * (round_number + 1):,} scans: {held}", flush=True)


if __name__ == "__main__":
    main()
