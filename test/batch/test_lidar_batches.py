"""Lidars that are posed from arrays, against the same lidars on a stage."""

import numpy as np
import pytest
from stages import add_box, add_room, distance_to_room, new_stage, place

from sensor_sim import Simulator
from sensor_sim.rigid import from_xyz_rpy

QUIET = {"rangeAccuracyM": 0, "azimuthErrorStd": 0}


def yawed(yaws_rad):
    half = np.asarray(yaws_rad, float) / 2
    return np.column_stack([0 * half, 0 * half, np.sin(half), np.cos(half)])


def furnished():
    stage = new_stage()
    add_room(stage, material="concrete")
    add_box(stage, "/Crate", (4, 2, 0), material="wood")
    return stage


def stage_scan(scan):
    """The first return of each beam, in the order of a batch."""
    order = np.arange(len(scan.table)) if scan.profile.steady else None
    return scan.points(("Intensity", "InstanceId"), True, dense=True, order=order, echoes=range(1)).on_host()


@pytest.mark.parametrize("model", ["rplidar_s2e", "sick_tim781", "velodyne_vlp16"])
def test_a_moving_batch_equals_the_same_lidars_keyframed_on_the_stage(device, model):
    rng, stage, count, step_s = np.random.default_rng(0), furnished(), 3, 1 / 60
    positions = rng.uniform(-2, 2, (count, 3)) * (1, 1, 0.2) + np.cumsum(rng.normal(0, 0.03, (13, count, 3)), axis=0)
    yaws = rng.uniform(-3, 3, count) + np.cumsum(rng.normal(0, 0.02, (13, count)), axis=0)
    rig = {}
    for k in range(count):
        at = {step * step_s: positions[step, k] for step in range(13)}
        turn = {step * step_s: (0, 0, np.degrees(yaws[step, k])) for step in range(13)}
        place(stage.DefinePrim(f"/Robot{k}", "Xform"), at, turn)
        rig[f"lidar{k}"] = {"model": model, "parent": f"/Robot{k}", "xyz": [0.1, 0, 0.2], **QUIET}
    sim = Simulator(stage, device, rig=rig, extra_channels="InstanceId")
    batch = sim.add_sensors(model, count=count, xyz=(0.1, 0, 0.2), **QUIET)
    batch.set_poses(positions[0], yawed(yaws[0]))
    sim.step(0)
    compared = 0
    for step in range(1, 13):
        batch.set_poses(positions[step], yawed(yaws[step]))
        for k, output in enumerate(sim.step(step_s).values()):
            for frame in output.frames:
                expected, compared = stage_scan(frame.scan), compared + 1
                ranges_m = np.nan_to_num(np.linalg.norm(expected["Coordinates"], axis=1), nan=np.inf)
                same = np.isclose(np.asarray(batch.ranges)[k], ranges_m, atol=1e-4)
                assert same.mean() > 0.999  # a beam that grazes an edge may go either way
                assert np.isfinite(ranges_m).mean() > 0.8
                assert batch.timestamp_ns == frame.scan.timestamp_ns
                np.testing.assert_allclose(np.asarray(batch.points)[k, same], expected["Coordinates"][same], atol=1e-4)
                np.testing.assert_allclose(np.asarray(batch.intensity)[k, same], expected["Intensity"][same], atol=1e-3)
                assert (np.asarray(batch.instance_ids)[k] == expected["InstanceId"])[same].mean() > 0.999
    assert compared >= 2 * count


def test_noise_is_each_sensors_own_and_does_not_depend_on_how_they_are_batched(device):
    def ranges(counts, seed=0):
        sim = Simulator(furnished(), device, seed)
        batches = [sim.add_sensors("rplidar_s2e", count=count) for count in counts]
        for batch in batches:
            batch.set_poses(np.zeros((len(batch), 3)))
        sim.step(0.1)
        return np.concatenate([batch.ranges for batch in batches])

    together = ranges([4])
    np.testing.assert_array_equal(together, ranges([1, 1, 2]))
    assert (together[0] != together[1]).mean() > 0.9
    assert (together != ranges([4], seed=1)).mean() > 0.9


@pytest.mark.parametrize("step_s", [0.02, 0.0137, 0.1, 0.25])
def test_a_jump_is_never_blended_and_the_others_keep_moving(device, step_s):
    stage = new_stage()
    add_room(stage, material="concrete")
    sim = Simulator(stage, device)
    batch = sim.add_sensors("rplidar_s2e", count=2, **QUIET)
    jump_s, velocity = int(0.25 / step_s) * step_s, np.array([3.0, 0, 0])

    def position(seconds, jumped):
        return np.multiply.outer(seconds, velocity) + np.multiply.outer(jumped, (-4, 3, 0))

    batch.set_poses(np.zeros((2, 3)))
    sim.step(0)
    while sim.time < 0.6:
        start_s, end_s = sim.time, sim.time + step_s
        jumps = abs(start_s - jump_s) < 1e-6
        batch.set_poses(position([end_s] * 2, [start_s > jump_s - 1e-6, False]), jump=np.array([jumps, False]))
        sim.step(step_s)
        if batch.timestamp_ns is not None:
            fired_s = batch.timestamp_ns / 1e9 + np.arange(3200) / 32000
            after = fired_s >= jump_s
            held_s = np.where(after, np.maximum(fired_s, jump_s + step_s), fired_s)  # it waits where it landed
            for points, origins in zip(np.asarray(batch.points), (position(held_s, after), position(fired_s, 0))):  # noqa: B905
                seen = np.isfinite(points[:, 0]) & (abs(fired_s - jump_s) > 1e-6)
                assert seen.mean() > 0.9
                assert distance_to_room((points + origins)[seen]).max() < 0.006


def test_ranges_hold_the_newest_whole_scan_at_the_rate_that_was_asked_for(device):
    sim = Simulator(furnished(), device)
    sim.step(0.01)
    batch = sim.add_sensors("rplidar_s2e", rate_hz=20, farRangeM=7)
    batch.set_poses([[0, 0, 0]])
    stamps = [(sim.step(seconds), batch.timestamp_ns)[1] for seconds in (0.04, 0.04, 0.01, 0.04, 0.3)]
    assert stamps == [None, None, 50_000_000, 50_000_000, 350_000_000]
    ranges_m = np.asarray(batch.ranges)
    assert ranges_m.shape == (1, 1600)
    assert 6.9 < ranges_m[np.isfinite(ranges_m)].max() < 7.1
    seen = np.isfinite(ranges_m[0])
    np.testing.assert_allclose(np.asarray(batch.points)[0, seen], batch.directions[seen] * ranges_m.T[seen], atol=1e-4)


def test_a_pattern_that_never_repeats_keeps_one_shape(device):
    stage = new_stage()
    add_room(stage, material="concrete")
    sim, pose = Simulator(stage, device), from_xyz_rpy((1, 2, 0), (0, 0, 0.5))
    batch = sim.add_sensors("livox_mid360", **QUIET, elevationErrorStd=0)
    batch.set_poses([pose[:, 3]], yawed([0.5]))
    scans = [(sim.step(0.1), np.asarray(batch.points)[0])[1] for _ in range(2)]
    assert scans[0].shape == scans[1].shape
    assert not np.allclose(*scans, equal_nan=True)
    for points in scans:
        assert distance_to_room(points[np.isfinite(points[:, 0])] @ pose[:, :3].T + pose[:, 3]).max() < 1e-3


def test_a_rig_is_a_file_or_a_dict(device, tmp_path):
    (tmp_path / "rig.yaml").write_text(
        "/**:\n  ros__parameters:\n    seed: 3\n    top: {model: sick_tim781, xyz: [1, 0, 0]}\n"
    )
    rigs = tmp_path / "rig.yaml", {"seed": 3, "top": {"model": "sick_tim781", "xyz": [1, 0, 0]}}
    scans = []
    for rig in rigs:
        (output,) = Simulator(furnished(), device, rig=rig).step(0.07).values()
        scans.append(stage_scan(output.frames[0].scan)["Coordinates"].copy())
    np.testing.assert_array_equal(*scans)
    assert np.nanmax(scans[0][:, 0]) == pytest.approx(9, abs=0.15)
