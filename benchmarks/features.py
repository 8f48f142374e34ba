"""Each feature through each interface, in a small world and a large one: python -m benchmarks.features. It needs ROS.

A figure is the milliseconds that one simulated second takes, so real time needs 1,000 or less.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import yaml

import sensor_sim
from benchmarks import city, export, node, stages
from benchmarks.timing import Timer, into_a_new_folder, medians_ms, wall
from sensor_sim.bag import BagWriter
from sensor_sim.bag.offline import OfflineRun
from sensor_sim.demo import STREET
from sensor_sim.export import FORMATS
from sensor_sim.export.format import Options
from sensor_sim.export.run import ExportRun
from sensor_sim.runner import RunConfig
from sensor_sim.wire.messages import Topic

SECOND_NS = 10**9
EGO = "/World/Ego"
# The settings of the one sensor, and then those of the whole rig.
FEATURES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "vlp16": ({"model": "velodyne_vlp16"}, {}),
    "ground_truth": ({"model": "velodyne_vlp16"}, {"ground_truth": True}),
    "rain": ({"model": "velodyne_vlp16"}, {"weather.rain_mm_h": 25.0}),
    "autoware": ({"model": "velodyne_vlp16", "layout": "autoware"}, {}),
    "os1": ({"model": "ouster_os1"}, {}),
    "mid360": ({"model": "livox_mid360"}, {}),
    "rplidar": ({"model": "rplidar_s2e"}, {}),
    "ars430": ({"model": "continental_ars430"}, {}),
    "ars548": ({"model": "continental_ars548"}, {}),
    "camera": ({"model": "pinhole_camera", "rate_hz": 30.0}, {}),
    "d435": ({"model": "realsense_d435"}, {}),
    "ultrasonic": ({"model": "parking_sensor"}, {}),
    "imu": ({"model": "bosch_bmi088"}, {}),
}


def save_city(path: Path, seed: int) -> Path:
    """The city as 1,401 meshes, with 1,000 labelled vehicles and an ego that drives among them."""
    stage = stages.add_vehicles(stages.new_stage(list(city.parts(seed))), 1000, seed)
    for vehicle in stage.GetPrimAtPath("/Traffic").GetChildren():
        vehicle.AddAppliedSchema("SemanticsLabelsAPI:class")
        stages.author(vehicle, "semantics:labels:", {"class": ["car"]})
    stages.drive(stage.DefinePrim(EGO, "Xform"), (-150, 0.3, 0), (5, 0, 0))
    stages.save(stage, path)
    return path


def through_python(world: Path, parameters: dict[str, Any], device: str) -> Timer:
    """Steps of 0.1 s, with every output mapped to the host."""
    sim = sensor_sim.Simulator(world, device, rig=parameters)

    def second() -> None:
        for _ in range(10):
            for frame in (frame for product in sim.step(0.1).values() for frame in product.frames):
                for output in frame.render_vars.values():
                    output.map(device=sensor_sim.Device.CPU).unmap()

    return wall(second)


def through_record(run: OfflineRun, path: Path) -> Timer:
    seconds = count()

    def second() -> None:
        start_ns = next(seconds) * SECOND_NS
        with BagWriter(path) as bag:
            for batch in run.batches(start_ns, start_ns + SECOND_NS, 0):
                for message in batch.messages:
                    bag.write(message)

    return into_a_new_folder(second, path)


def through_export(config: RunConfig, path: Path) -> Timer:
    """As PCD files with their boxes."""
    run, firsts = ExportRun(config, FORMATS["pcd"], Options(), 0, 10), count(0, 10)
    return into_a_new_folder(lambda: export.export(run, next(firsts), 10, path), path)


@contextmanager
def through_node(parameters: dict[str, Any], topics: set[Topic], path: Path) -> Iterator[Timer]:
    """In lockstep, with a subscriber to each of the topics in another process."""
    path.write_text(yaml.safe_dump({"/**": {"ros__parameters": {**parameters, "clock": "step"}}}))
    with (
        node.harness.node_process("run", "--ros-args", *node.QUIET, "--params-file", path),
        node.harness.Probe() as probe,
    ):
        for topic in topics:
            probe.listen(topic.resolved(), topic.type, callback=lambda _: None, raw=True)
        yield wall(lambda: [probe.step(0.1) for _ in range(10)])


def measure(name: str, world: Path, folder: Path, device: str) -> list[float]:
    own, shared = FEATURES[name]
    own = {**own, "parent": EGO, "xyz": [0.0, 0.0, 2.0], "ignore": EGO}
    rig = {**shared, "products": "unit", **{f"unit.{key}": value for key, value in own.items()}}
    config = RunConfig({**rig, "stage": str(world), "device": device})
    run = OfflineRun(config)
    topics = {message.topic for batch in run.batches(0, SECOND_NS // 5, 0) for message in batch.messages}
    own_topics = {
        topic for topic in topics if topic.resolved().startswith("/unit") and find_spec(topic.type.partition("/")[0])
    }
    with through_node(dict(config.parameters), own_topics, folder / "rig.yaml") as in_node:
        timers = [through_python(world, rig, device), in_node, through_record(run, folder / "bag")]
        if any(product.model.modality in FORMATS["pcd"].serves for product in run.sim.products.values()):
            timers.append(through_export(config, folder / "export"))
        return medians_ms(*timers, rounds=1, repeats=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=FEATURES, help=f"of {', '.join(FEATURES)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=7, help="of the city")
    options = parser.parse_args()
    print(f"{'':<24}{'Python':>8}{'node':>8}{'record':>8}{'export':>8}")
    with tempfile.TemporaryDirectory() as name:
        node.confine(folder := Path(name))
        worlds = {"street": STREET, "city": save_city(folder / "city.usdc", options.seed)}
        for feature in options.features:
            for place, world in worlds.items():
                times_ms = measure(feature, Path(world), folder, options.device)
                print(f"{feature + ', ' + place:<24}" + "".join(f"{each:8.1f}" for each in times_ms), flush=True)


if __name__ == "__main__":
    main()
