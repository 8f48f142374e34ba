"""`record` beside its two halves: stepping the simulator alone, and writing the same bytes with rosbags alone.

python -m benchmarks.record [--device cuda] [--folder /fast/disk]
"""

import argparse
import tempfile
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer

from benchmarks import city, stages
from benchmarks.timing import into_a_new_folder, medians_ms, report, wall
from sensor_sim import Simulator
from sensor_sim.bag import BagWriter
from sensor_sim.bag.offline import OfflineRun
from sensor_sim.runner import RunConfig
from sensor_sim.wire.messages import Message, typestore

# Each case: lidars, rows, columns, whether they are tiles of one product, and the layout.
CASES = {
    "16 x 1800": (1, 16, 1800, False, "native"),
    "128 x 2048": (1, 128, 2048, False, "native"),
    "128 x 2048, velodyne": (1, 128, 2048, False, "velodyne"),
    "128 x 2048, ouster": (1, 128, 2048, False, "ouster"),
    "128 x 2048, autoware": (1, 128, 2048, False, "autoware"),
    "8 of 128 x 2048": (8, 128, 2048, False, "native"),
    "64 tiles of 16 x 1800": (64, 16, 1800, True, "velodyne"),
}
BEAMS = 15_000_000  # in one run, within these numbers of scans
FEWEST_SCANS, MOST_SCANS = 8, 200


def step_alone(sim: Simulator, scans: int) -> None:
    sim.reset()
    for _ in range(scans):
        for output in sim.step(0.1).values():
            output.frames[0].scan.tensors.ready.synchronize()


def write_alone(messages: list[Message], path: Path) -> None:
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        topics = {message.topic for message in messages}
        connections = {each: bag.add_connection(each.resolved(), each.type, typestore=typestore()) for each in topics}
        for message in messages:
            bag.write(connections[message.topic], message.time_ns, message.data)


def record(offline: OfflineRun, scans: int, path: Path) -> None:
    with BagWriter(path) as bag:
        for batch in offline.batches(0, scans * 10**8, 0):
            for message in batch.messages:
                bag.write(message)


def measure(name: str, scenery: city.Part, folder: Path, device: str) -> None:
    lidars, rows, columns, tiled, layout = CASES[name]
    path, scans = folder / "city.usdc", min(max(BEAMS // (lidars * rows * columns), FEWEST_SCANS), MOST_SCANS)
    stages.save(
        stages.add_lidars(stages.new_stage([scenery]), lidars, tiled, rows=rows, columns=columns, speed_mps=5), path
    )
    layouts = {f"lidar{index}.layout": layout for index in range(lidars)}
    sim, offline = Simulator(path, device), OfflineRun(RunConfig({"stage": str(path), "device": device, **layouts}))
    messages = [message for batch in offline.batches(0, scans * 10**8, 0) for message in batch.messages]
    bag = folder / "bag"
    writers = (
        into_a_new_folder(lambda: write_alone(messages, bag), bag),
        into_a_new_folder(lambda: record(offline, scans, bag), bag),
    )
    times_ms = medians_ms(wall(lambda: step_alone(sim, scans)), *writers, rounds=1, repeats=3)
    step_ms, write_ms, record_ms = (each / scans for each in times_ms)
    size_mb = sum(len(message.data) for message in messages) / scans / 1e6
    note = f"{size_mb:.1f} MB a scan; stepping {step_ms:.2f} ms, writing {write_ms:.2f} ms"
    report(f"Record, {name}", record_ms, "the slower half", max(step_ms, write_ms), note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {list(CASES)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", help="on the disk to measure; a temporary one by default")
    arguments = parser.parse_args()
    scenery = city.merged(list(city.parts()))
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(name, scenery, Path(folder), arguments.device)


if __name__ == "__main__":
    main()
