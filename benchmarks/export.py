"""`export` beside its two halves: stepping the simulator alone, and plainly writing the same files.

python -m benchmarks.export [--device cuda] [--folder /fast/disk]
"""

import argparse
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.timing import into_a_new_folder, medians_ms, report, wall
from sensor_sim import Simulator
from sensor_sim.demo import STREET
from sensor_sim.export import FORMATS
from sensor_sim.export.folder import Folder
from sensor_sim.export.format import Options
from sensor_sim.export.run import ExportRun
from sensor_sim.runner import RunConfig

NAMES = "pcd", "ply", "las", "kitti", "nuscenes"
PERIOD_NS = 100_000_000
ROOF = {"roof.parent": "/World/Ego", "roof.xyz": [0, 0, 2], "roof.ignore": "/World/Ego", "products": "roof"}
# Each case: its rig on the demo street, where some 100 of 190 labelled objects are in sight.
CASES = {
    "demo": {"products": "lidar"},
    "vls128": {**ROOF, "roof.model": "velodyne_vls128"},
}


def step_alone(sim: Simulator, first: int, scans: int) -> None:
    sim.reset_ns(first * PERIOD_NS)
    for _ in range(scans):
        for output in sim.step(0.1).values():
            output.frames[0].scan.tensors.ready.synchronize()


def write_alone(files: dict[Path, bytes], path: Path) -> None:
    for folder in {name.parent for name in files}:
        (path / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path / name).write_bytes(content)


def export(run: ExportRun, first: int, scans: int, path: Path) -> None:
    with Folder(path, run.identity, run.format, first * PERIOD_NS) as folder:
        for batch in run.batches(first * PERIOD_NS, (first + scans) * PERIOD_NS, 0):
            folder.write(batch)
        folder.finish(is_complete=True)


def measure(case: str, name: str, sim: Simulator, scans: int, path: Path, device: str) -> None:
    """Each repeat takes the next part of the lap, so that it finds none of its labels worked out."""
    config = RunConfig({"stage": str(STREET), "device": device, "loop": True, **CASES[case]})
    run, stepped, exported = ExportRun(config, FORMATS[name], Options(), 0, None), count(0, scans), count(0, scans)
    export(run, 8 * scans, scans, path)
    files = {each.relative_to(path): each.read_bytes() for each in path.rglob("*") if each.is_file()}
    writers = (
        into_a_new_folder(lambda: write_alone(files, path), path),
        into_a_new_folder(lambda: export(run, next(exported), scans, path), path),
    )
    times_ms = medians_ms(wall(lambda: step_alone(sim, next(stepped), scans)), *writers, rounds=1, repeats=3)
    step_ms, write_ms, export_ms = (each / scans for each in times_ms)
    size_mb = sum(map(len, files.values())) / scans / 1e6
    note = f"{size_mb:.1f} MB a scan; stepping {step_ms:.2f} ms, writing {write_ms:.2f} ms"
    report(f"Export, {case}, {name}", export_ms, "the slower half", max(step_ms, write_ms), note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {list(CASES)}; all by default")
    parser.add_argument("--formats", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--scans", type=int, default=32)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", help="on the disk to measure; a temporary one by default")
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        sim = Simulator(STREET, arguments.device, rig={**CASES[case], "ground_truth": True, "loop": True})
        for name in arguments.formats:
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                measure(case, name, sim, arguments.scans, Path(folder, "export"), arguments.device)


if __name__ == "__main__":
    main()
