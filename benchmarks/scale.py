"""What a stage of many small prims costs to load, and what one edit adds to the next step.

python -m benchmarks.scale [--prims 200000] [--device cpu] [--flat]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

import sensor_sim
from benchmarks.timing import report, stepper
from sensor_sim.presets.authoring import define_sensor

GROUP_PRIMS = 100
BASES = ("steel", "wood", "concrete", "plastic")
CLASSES = ("crate", "pallet", "shelf")
WEDGE = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1)]) * 0.4
_PRIM = """def {kind} "p{number}" (prepend apiSchemas = ["MaterialBindingAPI", "SemanticsLabelsAPI:class"]) {{
    {shape}
    rel material:binding = </Looks/{base}>
    token[] semantics:labels:class = ["{label}"]
    double3 xformOp:translate = ({x}, {y}, 0)
    float xformOp:rotateZ = {turn}
    uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ"]
}}
"""
_MESH = """int[] faceVertexCounts = [4, 4, 4, 3, 3]
    int[] faceVertexIndices = [0, 3, 2, 1, 0, 4, 5, 3, 1, 2, 5, 4, 0, 1, 4, 3, 5, 2]
    point3f[] points = {}"""


def write_stage(path: Path, prims: int, flat: bool) -> None:
    """Cubes and meshes in turn on a grid. No two meshes are alike, and each prim has a material and a class."""
    side, rng = round(prims**0.5), np.random.default_rng(0)
    lines = ['#usda 1.0\n(metersPerUnit = 1\nupAxis = "Z")\ndef Scope "Looks" {']
    lines += [f'def Material "{base}" {{\ntoken omni:simready:nonvisual:base = "{base}"\n}}' for base in BASES]
    lines += ['}\ndef Xform "World" {']
    for first in range(0, prims, GROUP_PRIMS):
        lines += [] if flat else [f'def Xform "g{first // GROUP_PRIMS}" {{']
        for number in range(first, min(first + GROUP_PRIMS, prims)):
            points = list(map(tuple, (WEDGE * rng.uniform(0.5, 1)).tolist()))
            kind, shape = ("Mesh", _MESH.format(points)) if number % 2 else ("Cube", "double size = 0.4")
            place = {"x": number % side - side / 2, "y": number // side - side / 2, "turn": number % 360}
            labels = {"base": BASES[number % len(BASES)], "label": CLASSES[number % len(CLASSES)]}
            lines.append(_PRIM.format(kind=kind, number=number, shape=shape, **place, **labels))
        lines += [] if flat else ["}"]
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString("\n".join([*lines, "}"]))
    stage = Usd.Stage.Open(layer, Usd.Stage.LoadNone)
    UsdGeom.Xform.Define(stage, "/Robot").AddTranslateOp().Set((0.5, 0.5, 2))
    define_sensor(stage, "/Robot/Lidar", "velodyne_vlp16")
    layer.Export(str(path))


def edits(stage: Usd.Stage, path: str) -> Iterator[tuple[str, Callable[[], object]]]:
    """One edit of each kind, on or beside a prim that no edit has touched."""
    prim = stage.GetPrimAtPath(path)

    def add_mesh() -> None:
        mesh = UsdGeom.Mesh.Define(stage, f"{path}_mesh")
        mesh.CreatePointsAttr(WEDGE[:3].tolist())
        mesh.CreateFaceVertexCountsAttr([3])
        mesh.CreateFaceVertexIndicesAttr([0, 1, 2])

    yield "hide", lambda: UsdGeom.Imageable(prim).GetVisibilityAttr().Set("invisible")
    yield "show", lambda: UsdGeom.Imageable(prim).GetVisibilityAttr().Set("inherited")
    for name, height in (("move", 1), ("move again", 2), ("move a third time", 3)):
        yield name, partial(prim.GetAttribute("xformOp:translate").Set, Gf.Vec3d(3, 3, height))
    yield "add a cube", lambda: UsdGeom.Cube.Define(stage, f"{path}_cube")
    yield "add a mesh", add_mesh
    yield "remove", lambda: stage.RemovePrim(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prims", type=int, default=200_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--flat", action="store_true", help="put all the prims under one parent")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, path = Path(folder, "small.usdc"), Path(folder, "stage.usdc")
        write_stage(small, 10, options.flat)
        sensor_sim.Simulator(small, options.device).step(0.1)  # kernels are compiled once for each machine
        write_stage(path, options.prims, options.flat)
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        sim = sensor_sim.Simulator(path, options.device)
        step = stepper(sim)
        step()
        note = f"{time.process_time() - start_cpu_s:.1f} s of CPU time"
        report(f"Load {options.prims:,} prims, to the first scan", (time.perf_counter() - start_s) * 1e3, note=note)
        added_ms: dict[str, list[float]] = {}
        for number in range(1, options.prims, options.prims // 5):
            group = "" if options.flat else f"/g{number // GROUP_PRIMS}"
            for name, edit in edits(sim.stage, f"/World{group}/p{number}"):
                idle_ms = statistics.median(step() for _ in range(5))
                edit()
                added_ms.setdefault(name, []).append(step() - idle_ms)
        for name, times_ms in added_ms.items():
            note = f"the first time {times_ms[0]:.2f} ms, at worst {max(times_ms):.2f} ms"
            report(f"Added to the next step: {name}", statistics.median(times_ms), note=note)


if __name__ == "__main__":
    main()
