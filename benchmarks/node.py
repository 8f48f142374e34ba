"""Times the node over DDS, with subscribers in other processes: python -m benchmarks.node. It needs ROS."""

import argparse
import multiprocessing
import os
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pxr import Usd, UsdGeom

import sensor_sim
from benchmarks import city, radar, stages
from benchmarks.cases import parse_cases
from benchmarks.timing import Timer, medians_ms, report, wall
from sensor_sim import rigid
from sensor_sim.presets.authoring import define_sensor
from sensor_sim.ros import transport
from sensor_sim.wire import tf

sys.path.append(str(Path(__file__).parents[1] / "test/ros"))
import harness

LIDAR_PERIOD_MS = 100
TF_PERIOD_MS = 20
QUIET = "--log-level", "warn"


def confine(folder: Path) -> None:
    """The tests' loopback-only profile, with the node's own size of segment."""
    harness.confine_to_loopback(folder)
    profile = Path(os.environ[transport.PROFILE_VARIABLE]).read_text()
    (folder / "profile.xml").write_text(profile.replace("8388608", str(transport.segment_bytes())))
    os.environ[transport.PROFILE_VARIABLE] = str(folder / "profile.xml")


@contextmanager
def helper(target: Any, *arguments: Any) -> Iterator[Connection]:
    """Runs `target(connection, *arguments)` in a process, until it is sent anything."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=target, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        if process.is_alive():
            ours.send(None)
        process.join(10)


def subscriber(connection: Connection, topics: list[str]) -> None:
    """Sends "ready", and then (topic, stamp in ms, bytes, time of arrival) for each cloud."""

    def arrived(topic: str, data: bytes) -> None:
        seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
        connection.send((topic, seconds * 1000 + nanoseconds // 10**6, len(data), time.monotonic()))

    with harness.Probe() as probe:
        for topic in topics:
            probe.listen(topic, raw=True, callback=lambda data, topic=topic: arrived(topic, data))
        probe.introduce()
        connection.send("ready")
        while not connection.poll():
            probe.executor.spin_once(0.1)


def bare_node(connection: Connection, data: bytes) -> None:
    """The least that any node can do: it answers each tick with a cloud that is already serialized."""
    with harness.Probe() as probe:
        publisher = probe.node.create_publisher(harness.PointCloud2, "/bare/points", 10)
        probe.node.create_subscription(harness.Clock, "/bare/clock", lambda _: publisher.publish(data), 10)
        while not connection.poll():
            probe.executor.spin_once(0.1)


class NodeBenchmarks:
    """Each public method is a case."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options, self._path = options, folder / "stage.usdc"

    def _node(self, stage: Usd.Stage, *words: str) -> AbstractContextManager[Any]:
        stages.save(stage, self._path)
        return harness.node_process("run", self._path, "--device", self._options.device, "--ros-args", *QUIET, *words)

    def _city(self, lidars: int, radars: int = 0) -> Usd.Stage:
        parts = list(city.parts(self._options.seed, self._options.size))
        stage = stages.add_lidars(stages.new_stage([city.merged(parts)]), lidars)
        if radars:
            radar.label_city(stage, parts)
        for number in range(radars):
            radar.add_radar(stage, f"/Radar{number}", 1 + number, {})
        return stage

    def latency(self) -> None:
        """From the tick that ends a scan to the subscriber."""
        stage, ticks_ms = self._city(1), iter(range(0, 10**9, 100))
        sim = sensor_sim.Simulator(stage, device=self._options.device)

        def scan() -> None:
            for product in sim.step(0.1).values():
                with product.frames[0].render_vars["PointCloud"].map() as cloud:
                    cloud.wait()

        with self._node(stage), harness.Probe() as probe:

            def round_trip(clock_topic: str, clouds: list[bytes]) -> Timer:
                def timer() -> float:
                    probe.idle(0.02)
                    clouds.clear()
                    tick = harness.Clock()
                    harness.set_stamp(tick.clock, next(ticks_ms) * 10**6 if clock_topic == "/clock" else 0)
                    return wall(lambda: (probe.send(clock_topic, tick), probe.until(lambda: clouds)))()

                return timer

            clouds = probe.listen(cloud_topics(probe)[0], raw=True)
            probe.clock(next(ticks_ms))
            ours = round_trip("/clock", clouds)
            ours()
            size_mb = len(clouds[0]) / 1e6
            with helper(bare_node, clouds[0]):
                echoes = probe.listen("/bare/points", raw=True)
                probe.publisher("/bare/clock", harness.Clock)
                probe.idle(1)
                ours_ms, bare_ms, scan_ms = medians_ms(ours, round_trip("/bare/clock", echoes), wall(scan), repeats=10)
        note = (
            f"{size_mb:.1f} MB; bare {bare_ms:.2f} ms, scan {scan_ms:.2f} ms: {ours_ms / (bare_ms + scan_ms):.2f} times"
        )
        report("Node: tick to subscriber", ours_ms, note=note + " their sum")

    def fleet(self) -> None:
        lidars, radars = self._options.lidars, self._options.radars
        self._keep_pace(f"{lidars} lidars, {radars} radars", self._city(lidars, radars), 10 * lidars + 20 * radars)

    def presets(self) -> None:
        """An Ouster OS1 and a Continental ARS430 on a car that drives through the city."""
        parts = list(city.parts(self._options.seed, self._options.size))
        radar.label_city(stage := stages.new_stage([city.merged(parts)]), parts)
        stages.drive(stage.DefinePrim("/Ego", "Xform"), (-150, 0.3, 1.9), (10, 0, 0))
        define_sensor(stage, "/Ego/Lidar", "ouster_os1")
        define_sensor(stage, "/Ego/Radar", "continental_ars430")
        self._keep_pace("an OS1 and an ARS430", stage, 10 + 27.4)

    def _keep_pace(self, what: str, stage: Usd.Stage, clouds_per_s: float) -> None:
        """Real time on a 1 kHz clock, and then as fast as it can."""
        duration_ms, expected = self._options.seconds * 1000, round(self._options.seconds * clouds_per_s)
        with self._node(stage, "-p", "max_lag:=0"), harness.Probe() as probe:
            topics = cloud_topics(probe)
            with helper(subscriber, topics[0::2]) as first, helper(subscriber, topics[1::2]) as second:
                for connection in (first, second):
                    connection.recv()
                arrivals: list[tuple[str, int, int, float]] = []

                def collect(count: int, timeout_s: float) -> None:
                    while len(arrivals) < count and (
                        ready := multiprocessing.connection.wait([first, second], timeout_s)
                    ):
                        arrivals.extend(each.recv() for each in ready)  # type: ignore[union-attr]

                probe.clock(0, 199)
                collect(10**9, 3)  # the first scans allocate
                arrivals.clear()
                began_s = time.monotonic() - 0.199
                for time_ms in range(200, 200 + duration_ms):
                    time.sleep(max(0, began_s + time_ms / 1000 - time.monotonic()))
                    probe.clock(time_ms)
                    collect(expected, 0)
                collect(expected, 5)
                late_ms = [
                    (arrived_s - began_s) * 1000 - stamp_ms - LIDAR_PERIOD_MS
                    for topic, stamp_ms, _, arrived_s in arrivals
                    if "lidar" in topic
                ]
                note = f"{len(arrivals)} of {expected} clouds arrived; the latest by {max(late_ms):.0f} ms"
                report(f"Node: {what}, median delay", statistics.median(late_ms), note=note)

                arrivals.clear()
                began_s = time.monotonic()
                probe.clock(199 + 2 * duration_ms)
                collect(expected, 5)
                wall_s = max(arrival[3] for arrival in arrivals) - began_s
                rate_mb_s = sum(size for _, _, size, _ in arrivals) / wall_s / 1e6
                note = f"{rate_mb_s:.0f} MB/s; {len(arrivals)} of {expected} clouds arrived"
                report("The same flat out, for each simulated second", wall_s / duration_ms * 1e6, note=note)

    def followed(self) -> None:
        """Boxes that circle a 16 x 1800 lidar, all in one tf message at 50 Hz, in real time."""
        count, steps = self._options.prims, self._options.seconds * 1000 // TF_PERIOD_MS
        stage, rig = stages.new_stage(), self._path.with_name("rig.yaml")
        stages.add_lidar(stage, "/Lidar", (0, 0, 0), rows=16, columns=1800)
        for number in range(count):
            UsdGeom.Cube.Define(stage, f"/Box{number}").CreateSizeAttr(0.5)
        follows = {f"follow.box{number}.prim": f"/Box{number}" for number in range(count)}
        rig.write_text(yaml.safe_dump({"/**": {"ros__parameters": follows}}))
        radii_m = np.linspace(5, 50, count)

        def transforms(time_ns: int) -> bytes:
            angles = np.arange(count) + 2 * time_ns / 1e9 / radii_m  # 2 m/s
            poses = np.tile(rigid.IDENTITY, (count, 1, 1, 1))
            poses[:, 0, :2, 3] = radii_m[:, None] * np.c_[np.cos(angles), np.sin(angles)]
            boxes = tf.Links("world", tuple(f"box{number}" for number in range(count)), lambda _: poses, static=False)
            return tf.tf_message([(boxes, np.array([time_ns]))])

        messages = [transforms(step * TF_PERIOD_MS * 10**6) for step in range(steps + 1)]
        with (
            self._node(stage, "--params-file", str(rig)) as node,
            harness.Probe() as probe,
            helper(subscriber, cloud_topics(probe)) as clouds,
        ):
            clouds.recv()
            publisher = probe.publisher("/tf", harness.TFMessage)
            probe.clock(0)
            began_s, before_ms = time.monotonic(), cpu_ms(node.pid)
            for step, message in enumerate(messages):
                time.sleep(max(0, began_s + step * TF_PERIOD_MS / 1000 - time.monotonic()))
                publisher.publish(message)
                probe.clock(step * TF_PERIOD_MS)
            late_ms = []
            while clouds.poll(1):
                _, stamp_ms, _, arrived_s = clouds.recv()
                late_ms.append((arrived_s - began_s) * 1000 - stamp_ms - LIDAR_PERIOD_MS)
            cores = (cpu_ms(node.pid) - before_ms) / (steps * TF_PERIOD_MS)
        note = f"{len(late_ms)} of {steps * TF_PERIOD_MS // LIDAR_PERIOD_MS} clouds arrived; {cores:.2f} cores busy"
        report(f"Node: {count} prims on tf, median delay", statistics.median(late_ms), note=note)

    def ticks(self) -> None:
        """What a 1 kHz clock costs between scans."""
        stage = stages.new_stage()
        stages.add_lidar(stage, "/Lidar", (0, 0, 0), rows=1, columns=10)
        with self._node(stage) as node, harness.Probe() as probe:
            probe.clock(0)
            before_ms = cpu_ms(node.pid)
            for time_ms in range(1, 3001):
                probe.clock(time_ms)
                time.sleep(0.001)
            report("Node: CPU time for each tick", (cpu_ms(node.pid) - before_ms) / 3000)

    def demo(self) -> None:
        """From the command to the first lidar cloud."""
        words = "demo", "--device", self._options.device, "--ros-args", *QUIET
        with tempfile.TemporaryDirectory() as cache:

            def start_ms() -> float:
                with harness.Probe() as probe:
                    began_s = time.monotonic()
                    with harness.node_process(*words, env={"SENSOR_SIM_CACHE": cache}):
                        probe.until(probe.listen("/lidar/points", raw=True).copy)
                        return (time.monotonic() - began_s) * 1000

            report("Demo to first cloud, compiling its kernels", start_ms())
            # Now and then DDS's discovery misses a beat, and takes 3 s.
            report("Demo to first cloud, with cached kernels", *medians_ms(start_ms, rounds=1))


def cloud_topics(probe: Any) -> list[str]:
    probe.listen("/diagnostics", harness.DiagnosticArray)  # advertised after the clouds
    return sorted(name for name, _ in probe.node.get_topic_names_and_types() if name.endswith("/points"))


def cpu_ms(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lidars", type=int, default=8, help="of 128 x 2048 beams, in the fleet")
    parser.add_argument("--radars", type=int, default=4, help="in the fleet")
    parser.add_argument("--prims", type=int, default=1000, help="that follow tf")
    parser.add_argument("--seconds", type=int, default=10, help="that the fleet and the followed prims run for")
    options = parse_cases(parser, NodeBenchmarks)
    with tempfile.TemporaryDirectory() as folder:
        confine(Path(folder))
        for case in options.cases:
            getattr(NodeBenchmarks(options, Path(folder)), case)()


if __name__ == "__main__":
    main()
