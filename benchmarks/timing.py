"""How figures are taken and printed."""

import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import sensor_sim

Timer = Callable[[], float]  # runs the work once, and gives milliseconds


def wall(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1e3

    return timer


def into_a_new_folder(work: Callable[[], object], path: Path) -> Timer:
    """Work that writes the folder at `path`. Removing the last one is not timed."""

    def timer() -> float:
        shutil.rmtree(path, ignore_errors=True)
        return wall(work)()

    return timer


def stepper(sim: sensor_sim.Simulator, where: sensor_sim.Device = sensor_sim.Device.DEFAULT) -> Timer:
    """A step of one scan period, until every output is ready."""

    def step() -> None:
        for product in sim.step(0.1).values():
            for frame in product.frames:
                with frame.render_vars["PointCloud"].map(device=where) as cloud:
                    cloud.wait()

    return wall(step)


def medians_ms(*timers: Timer, rounds: int = 5, repeats: int = 5) -> list[float]:
    """Timers take turns, so that a busy spell costs each the same. The first run of a turn only warms the caches."""
    runs: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, times_ms in zip(timers, runs, strict=True):
            times_ms += [timer() for _ in range(repeats + 1)][1:]
    return [statistics.median(times_ms) for times_ms in runs]


def memory_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def report(what: str, ours_ms: float, peer: str = "", peer_ms: float = 0, note: str = "") -> None:
    versus = f"{peer} {peer_ms:.3f} ms, {peer_ms / ours_ms:.2f}x" if peer else ""
    print(f"{what:<52}{ours_ms:>10.3f} ms   {versus}  {note}".rstrip(), flush=True)
