"""Radars that are posed from arrays, against closed forms and the same radars on a stage."""

import sys

import numpy as np
import pytest
from radar_stages import NARROW, add_ground, add_target
from scipy.spatial.transform import Rotation
from stages import add_box, new_stage, place

from sensor_sim import SensorSimError, Simulator
from sensor_sim.scene.content.implicits import CUBE

MODEL = "smartmicro_drvegrd169"
QUIET = {"radar.noise": False, "scan.s001.maxRangeM": 100, "scan.s001.rcsTuningCoefficients": [-12, 150, 0]}
QUICK = {**QUIET, **{f"scan.s001.{name}": value for name, value in NARROW.items()}}
TINY = {**QUIET, "scan.s001.maxAzAngDeg": 2, "scan.s001.maxElAngDeg": 1}


def yawed(yaws_deg):
    return Rotation.from_euler("z", np.reshape(yaws_deg, (-1, 1)), degrees=True).as_quat()


def along_x(xs_m):
    return np.outer(xs_m, (1.0, 0, 0))


def on_host(tensor):
    return np.asarray(tensor)


def strongest(batch, channel="Range"):
    return on_host(batch.channel(channel))[:, 0]


def target_at(range_m):
    stage = new_stage()
    add_target(stage, "/Sphere", range_m)
    return stage


@pytest.mark.parametrize("settings", [{}, {"scan.s002.timeOffsetUsec": 70_000, "scan.s002.raysPerDeg": 1}])
def test_moving_batch_equals_the_same_radars_keyframed_on_the_stage(device, settings):
    rng, stage, count, step_s = np.random.default_rng(0), new_stage(), 3, 0.04
    add_ground(stage)
    for k in range(6):
        add_target(stage, f"/Target{k}", 15 + 7 * k, rng.uniform(-7, 7), 2, rng.uniform(-9, 9))
    add_box(stage, "/Van", (30, 3, 1), (4, 2, 2), material="concrete")
    positions = (0, 0, 1) + np.cumsum(rng.normal(0, (0.3, 0.1, 0.01), (8, count, 3)), axis=0)
    yaws_deg = np.cumsum(rng.normal(0, 0.5, (8, count)), axis=0)
    settings, rig = {"xyz": [2, 0.5, 0], **QUICK, **settings}, {}
    for k in range(count):
        at = {step * step_s: positions[step, k] for step in range(8)}
        turn = {step * step_s: (0, 0, yaws_deg[step, k]) for step in range(8)}
        place(stage.DefinePrim(f"/Car{k}", "Xform"), at, turn)
        rig[f"radar{k}"] = {"model": MODEL, "parent": f"/Car{k}", **settings}
    sim = Simulator(stage, device, rig=rig, extra_channels="InstanceId")
    batch, compared = sim.add_sensors(MODEL, count=count, **settings), 0
    for step in range(8):
        batch.set_poses(positions[step], yawed(yaws_deg[step]))
        for k, output in enumerate(sim.step(step_s if step else 0).values()):
            for frame in output.frames[-1:]:
                found, expected = frame.scan.count(), frame.scan.points((), sensor_frame=True).on_host()
                compared += found
                assert batch.timestamp_ns == frame.scan.timestamp_ns
                ranges_m, points_m = on_host(batch.ranges)[k], on_host(batch.points)[k]
                assert ranges_m.shape == (2500,)
                assert np.isposinf(ranges_m[found:]).all()
                assert np.isnan(points_m[found:]).all()
                assert ranges_m[:found] == pytest.approx(np.linalg.norm(points_m[:found], axis=1))
                assert points_m[:found] == pytest.approx(expected["Coordinates"][:found], abs=1e-3)
                for name in ("RCS", "RadialVelocityMs", "InstanceId"):
                    assert on_host(batch.channel(name))[k, :found] == pytest.approx(expected[name][:found], abs=0.01)
    assert compared > 40


def test_each_of_many_radars_reads_its_own_range_and_speed(device):
    sim, speeds_mps = Simulator(target_at(40), device), np.linspace(-20, 20, 70)
    batch = sim.add_sensors(MODEL, count=70, **TINY)
    assert np.isposinf(on_host(batch.ranges)).all()
    for step in range(1, 7):
        batch.set_poses(along_x(speeds_mps * step * 0.02))
        sim.step(0.02)
    assert batch.timestamp_ns == 100_000_000
    assert strongest(batch) == pytest.approx(40 - speeds_mps * 0.1, abs=0.02)
    assert strongest(batch, "RadialVelocityMs") == pytest.approx(-speeds_mps, abs=0.01)
    assert np.isnan(on_host(batch.channel("RCS"))[:, 1:]).all()


def test_every_channel_has_the_same_miss_before_the_first_scan_as_after_it(device):
    sim = Simulator(target_at(40), device)
    batch = sim.add_sensors(MODEL, count=2, **TINY)
    before = {name: on_host(batch.channel(name)) for name in batch.tracer.channels}
    batch.set_poses(along_x([0, 1]))
    sim.step(0.1)
    assert batch.timestamp_ns is not None
    for name, misses in before.items():
        np.testing.assert_array_equal(misses[:, -1], on_host(batch.channel(name))[:, -1], name)


def test_step_runs_no_python_for_each_radar(device):
    def calls(count):
        sim, seen = Simulator(target_at(40), device), []
        sim.add_sensors(MODEL, count=count, **TINY).set_poses(np.zeros((count, 3)))
        for _ in range(8):  # a GPU captures its graphs
            sim.step(0.05)
        sys.setprofile(lambda *_: seen.append(1))
        sim.step(0.05)
        sys.setprofile(None)
        return len(seen)

    assert calls(102) < calls(2) + 100


def test_radar_that_jumps_scans_from_its_new_pose_with_no_speed_and_held_ranges_stay(device):
    sim = Simulator(target_at(40), device)
    batch = sim.add_sensors(MODEL, count=2, **TINY)
    batch.set_poses(along_x([0, 0]))
    sim.step(0.05)
    held = batch.ranges
    batch.set_poses(along_x([10, 0.5]), jump=np.array([True, False]))
    sim.step(0.05)
    assert strongest(batch) == pytest.approx([30, 40], abs=0.02)
    assert strongest(batch, "RadialVelocityMs") == pytest.approx([0, -10], abs=0.01)
    sim.step(0.2)
    assert on_host(held)[:, 0] == pytest.approx([40, 40], abs=0.02)


def test_noise_is_each_radars_own_however_they_are_batched_or_stepped(device):
    def ranges(counts, steps):
        sim = Simulator(target_at(40), device)
        batches = [sim.add_sensors(MODEL, count, **TINY, **{"scan.s001.rangeNoiseSDev": 0.5}) for count in counts]
        for batch in batches:
            batch.set_poses(np.zeros((len(batch), 3)))
        for step_s in steps:
            sim.step(step_s)
        return np.concatenate([strongest(batch) for batch in batches])

    first, second = ranges([40], [0.05]), ranges([40], [0.1])
    assert np.array_equal(second, ranges([10, 30], [0.03, 0.03, 0.04]))
    assert 0.35 < first.std() < 0.65
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.5


def test_batch_keeps_to_its_frame_limit_and_starts_again_after_a_reset(device):
    sim = Simulator(target_at(40), device)
    batch = sim.add_sensors(MODEL, count=1, frameLimit=3, **TINY)
    batch.set_poses(along_x([0]))
    sim.step(1)
    assert batch.timestamp_ns == 100_000_000
    sim.reset(0.02)
    sim.step(0.03)
    assert batch.timestamp_ns is None
    sim.step(0.001)
    assert batch.timestamp_ns == 50_000_000


def test_batch_says_what_it_lacks_and_how_large_it_may_be(device):
    sim = Simulator(target_at(40), device)
    with pytest.raises(SensorSimError, match="the limit is 50,000"):
        sim.add_sensors(MODEL, count=50_001)
    with pytest.raises(SensorSimError, match=r"no intensity; it has .*RCS"):
        sim.add_sensors(MODEL, **TINY).intensity  # noqa: B018


def cube(side_m):
    """The vertices and triangles of a cube."""
    return CUBE.points * side_m, CUBE.triangles


def test_each_radar_sees_the_bodies_of_its_own_world_as_a_radar_alone_with_them_would(device):
    def scan(worlds):
        sim = Simulator(target_at(60), device)
        radars = sim.add_sensors(MODEL, count=len(worlds), worlds=worlds, **QUICK)
        plates = sim.add_bodies(cube(0.1), count=len(worlds), worlds=worlds, material="steel")  # they get aimed rays
        radars.set_poses(np.zeros((len(worlds), 3)))
        for step in range(1, 5):
            plates.set_poses([(20 + 5 * world + (world + 1) * 0.025 * step, 0, 0) for world in worlds])
            sim.step(0.025)
        return np.stack([on_host(radars.channel(name))[:, :3] for name in ("Range", "RadialVelocityMs", "RCS")], -1)

    together = scan([0, 1, 2])
    for world, rows in enumerate(together):
        assert rows[0, :2] == pytest.approx([19.95 + 5 * world + (world + 1) * 0.05, world + 1], abs=0.02)
        assert not (np.isfinite(rows[1:, 0]) & (rows[1:, 0] < 35)).any()
        assert np.array_equal(rows, scan([world])[0], equal_nan=True)


def test_radar_rides_its_body_and_sees_the_others_but_not_its_own(device):
    sim = Simulator(target_at(60), device)
    cars = sim.add_bodies(cube(2), count=2, material="concrete")
    radars = sim.add_sensors(MODEL, on=cars, xyz=(0.5, 0, 0), **TINY)
    for step in range(1, 5):
        cars.set_poses(along_x([0, 20] + np.array([10, 4]) * 0.025 * step))
        sim.step(0.025)
    assert strongest(radars) == pytest.approx([19.2 - 1, 60 - 20.7], abs=0.03)
    assert strongest(radars, "RadialVelocityMs") == pytest.approx([-6, -4], abs=0.01)
