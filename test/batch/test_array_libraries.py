"""Poses from, and ranges to, each array library. On a GPU the application orders nothing by itself."""

import contextlib
import gc

import numpy as np
import pytest
from stages import add_room, new_stage

from sensor_sim import Rays, SensorSimError, Simulator

COUNT = 64
AHEAD = 10 - np.linspace(-8, 8, COUNT)


@pytest.fixture
def gpu(backend):
    if backend.cuda_id is None:
        pytest.skip("needs a CUDA device")
    return backend


def rig(device):
    stage = new_stage()
    add_room(stage)
    sim = Simulator(stage, device)
    return sim, sim.add_sensors(Rays([(1, 0, 0), (0, 1, 0)]), count=COUNT)


def states():
    """Rows of a position, a quaternion and a velocity, as a physics engine keeps them."""
    rows = np.zeros((COUNT, 13), np.float32)
    rows[:, 0], rows[:, 6] = 10 - AHEAD, 1
    return rows


def library(name, backend):
    """How it takes a NumPy array and a DLPack tensor, and gives a NumPy array back."""
    module, _, place = name.partition(" ")
    if backend.cuda_id is None and (place == "cuda" or module == "cupy"):
        pytest.skip("needs a CUDA device")
    xp = pytest.importorskip(module)
    if module == "torch":
        return lambda array: xp.tensor(array, device=place), xp.from_dlpack, lambda array: array.cpu().numpy()
    if module == "jax":
        return lambda array: xp.device_put(array, xp.devices(place)[0]), xp.numpy.from_dlpack, np.asarray
    return xp.asarray, xp.from_dlpack, xp.asnumpy


@pytest.mark.parametrize("on_cpu", [False, True], ids=["own device", "CPU simulator"])
@pytest.mark.parametrize("name", ["cupy", "torch cpu", "torch cuda", "jax cpu", "jax cuda"])
def test_arrays_go_in_and_out_on_either_device(backend, name, on_cpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    to_library, from_dlpack, to_numpy = library(name, backend)
    sim, batch = rig("cpu" if on_cpu else backend.name)
    rows = to_library(states())
    batch.set_poses(rows[:, :3], rows[:, 3:7], jump=to_library(np.zeros(COUNT, bool)))
    sim.step(0.02)
    if name == "cupy" and on_cpu:  # CuPy imports only what is on a GPU
        from_dlpack, to_numpy = np.from_dlpack, np.asarray
    np.testing.assert_allclose(to_numpy(from_dlpack(batch.ranges))[:, 0], AHEAD, rtol=1e-5)
    assert to_numpy(from_dlpack(batch.points)).shape == (COUNT, 2, 3)
    assert to_numpy(from_dlpack(batch.instance_ids)).min() == 1


def test_a_tensor_that_needs_gradients_gives_its_values(device):
    torch = pytest.importorskip("torch")
    sim, batch = rig(device)
    batch.set_poses(torch.tensor(states()[:, :3], device=device, requires_grad=True))
    sim.step(0.02)
    np.testing.assert_allclose(np.asarray(batch.ranges)[:, 0], AHEAD, rtol=1e-5)


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_loop_that_never_waits_keeps_its_order(gpu, side_stream):
    """The poses are written late and overwritten at once, and the ranges are read late and dropped at once."""
    torch = pytest.importorskip("torch")
    sim, batch = rig(gpu.name)
    with torch.cuda.stream(torch.cuda.Stream()) if side_stream else contextlib.nullcontext():
        start, seen = torch.tensor(states()[:, :3], device="cuda"), []
        positions = torch.full_like(start, torch.nan)
        for step in range(20):
            torch.cuda._sleep(2_000_000)
            positions.copy_(start)
            positions[:, 0] += step / 20
            batch.set_poses(positions)
            positions.fill_(torch.nan)
            sim.step(0.02)
            ranges = torch.from_dlpack(batch.ranges)
            torch.cuda._sleep(2_000_000)
            seen.append(ranges[:, 0].clone())
            del ranges
            sim.step(0.02), sim.step(0.02), sim.step(0.02)
        found = torch.stack(seen).cpu().numpy()
    np.testing.assert_allclose(found, AHEAD - np.arange(20)[:, None] / 20, rtol=1e-5)


def test_a_step_does_not_wait_for_the_work_that_gives_its_poses(gpu):
    torch = pytest.importorskip("torch")
    sim, batch = rig(gpu.name)
    positions = torch.tensor(states()[:, :3], device="cuda")
    for cycles in (0, 0, 0, 0, 2_000_000_000):
        torch.cuda.synchronize()
        torch.cuda._sleep(cycles)
        (slept := torch.cuda.Event()).record()
        batch.set_poses(positions)
        sim.step(0.02)
        ranges = torch.from_dlpack(batch.ranges)
    assert not slept.query()
    np.testing.assert_allclose(ranges.cpu()[:, 0], AHEAD, rtol=1e-5)


def test_ranges_outlive_their_simulator(gpu):
    sim, batch = rig(gpu.name)
    batch.set_poses(gpu.upload(states())[:, :3])
    sim.step(0.02)
    ranges = gpu.xp.from_dlpack(batch.ranges)
    del sim, batch
    gc.collect()
    rig(gpu.name)[0].step(0.02)
    np.testing.assert_allclose(gpu.xp.asnumpy(ranges)[:, 0], AHEAD, rtol=1e-5)


@pytest.mark.parametrize(("column", "value", "cause"), [(1, np.nan, "positions"), (6, 3, "quaternions")])
def test_a_bad_pose_on_the_gpu_is_a_miss_that_the_next_step_reports(gpu, column, value, cause):
    sim, batch = rig(gpu.name)
    rows = states()
    rows[5, column] = value
    batch.set_poses(gpu.upload(rows)[:, :3], gpu.upload(rows)[:, 3:7])
    sim.step(0.02)
    np.testing.assert_allclose(
        np.asarray(batch.ranges)[:, 0], np.where(np.arange(COUNT) == 5, np.inf, AHEAD), rtol=1e-5
    )
    batch.set_poses(gpu.upload(states())[:, :3], gpu.upload(states())[:, 3:7])
    with pytest.raises(SensorSimError, match=rf"{cause}\[5\]"):
        sim.step(0.02)
    assert sim.time == 0.02
    sim.step(0.02)
    np.testing.assert_allclose(np.asarray(batch.ranges)[:, 0], AHEAD, rtol=1e-5)


def test_a_gpu_array_of_another_type_is_refused(gpu):
    with pytest.raises(SensorSimError, match="positions must be float32 or float64, not float16"):
        rig(gpu.name)[1].set_poses(gpu.upload(np.zeros((COUNT, 3), np.float16)))
