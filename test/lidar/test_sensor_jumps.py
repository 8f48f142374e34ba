"""A lidar that jumps within a scan fires each beam from one side of the jump or the other."""

import numpy as np
import pytest
from stages import add_box, add_lidar, add_room, add_wall, distance_to_room, new_stage, place, read, scan

from sensor_sim import Simulator
from sensor_sim.presets.authoring import define_sensor


def sensor_frame_points(cloud):
    return cloud["Coordinates"], cloud["TimeOffsetNs"] / 1e9


@pytest.mark.parametrize("seed", range(12))
def test_each_beam_leaves_from_its_own_side_of_a_jump(device, seed):
    rng, stage = np.random.default_rng(seed), new_stage()
    add_room(stage)
    jump_s = (0.05, 0.0501, 0.0004, 0.0995)[seed] if seed < 4 else rng.uniform(0.01, 0.09)
    velocity, leap = rng.normal(0, 2, 3) * (seed % 2), rng.normal(size=3) * (1, 1, 0.2) * (0.02, 1, 2)[seed % 3]
    at = {0: 0 * leap, jump_s: velocity * jump_s, jump_s + 1e-6: velocity * jump_s + leap, 1: velocity + leap}
    place(stage.DefinePrim("/Robot", "Xform"), at)
    add_lidar(stage, "/Robot/Lidar", rotPatternFiringResDeg=0.1)
    points, fired_s = sensor_frame_points(scan(stage, device))
    clear = abs(fired_s - jump_s) > 2e-6
    origins = np.outer(fired_s, velocity) + np.outer(fired_s > jump_s, leap)
    assert len(points) == 3600
    assert distance_to_room((points + origins)[clear]).max() < (0.008 if seed in (2, 3) else 1e-3)


def test_a_sudden_turn_is_a_jump_too(device):
    stage = new_stage()
    add_room(stage)
    place(stage.DefinePrim("/Robot", "Xform"), rotate={0.0505: (0, 0, 0), 0.050501: (0, 0, 180)})
    add_lidar(stage, "/Robot/Lidar", rotPatternFiringResDeg=0.1)
    points = scan(stage, device)["Coordinates"]
    assert len(points) == 3600
    assert distance_to_room(points).max() < 1e-3  # the room is the same either way round


def test_a_jump_that_a_knot_falls_within_leaves_no_beam_between_its_two_ends(device):
    stage = new_stage()
    add_room(stage)
    place(stage.DefinePrim("/Robot", "Xform"), {0.0499: (0, 0, 0), 0.0502: (0, 4, 0)})
    add_lidar(stage, "/Robot/Lidar", rotPatternFiringResDeg=0.1)
    points = scan(stage, device)["Coordinates"]
    assert np.minimum(distance_to_room(points), distance_to_room(points + (0, 4, 0))).max() < 1e-3


def test_the_wrap_of_a_loop_within_a_scan_is_a_jump(device):
    stage = new_stage()
    add_room(stage)
    place(stage.DefinePrim("/Robot", "Xform"), {0: (0, 0, 0), 0.1505: (0, 3.01, 0)})
    add_lidar(stage, "/Robot/Lidar", rotPatternFiringResDeg=0.1)
    sim = Simulator(stage, device)
    sim.scene.set_timeline(loop_ns=150_500_000)
    points, fired_s = sensor_frame_points(read(sim.step(0.2)["/Robot/Lidar"].frames[1]))
    origins = np.outer((0.1 + fired_s) % 0.1505, (0, 20, 0))
    assert distance_to_room((points + origins)[abs(fired_s - 0.0505) > 1e-6]).max() < 1e-3


@pytest.mark.parametrize("instant", [False, True])
def test_a_jump_gives_no_velocity(device, instant):
    stage = new_stage()
    add_room(stage)
    jump_s = 0.0995 if instant else 0.0505
    place(stage.DefinePrim("/Robot", "Xform"), {jump_s: (0, 0, 0), jump_s + 1e-6: (3, 0, 0)})
    rig = {"top": {"model": "rplidar_s2e", "parent": "/Robot", "instantLidar": instant}}
    (output,) = Simulator(stage, device, rig=rig).step(0.2).values()
    assert [abs(read(frame)["Velocity"]).max() for frame in output.frames] == [0, 0]


@pytest.mark.parametrize("model", ["wpm", "rplidar_s2e"])
def test_a_beam_is_too_near_where_something_opaque_stands_within_its_minimum_range(device, model):
    stage = new_stage()
    add_room(stage)
    add_box(stage, "/Shell", size=(0.06, 0.06, 3))
    add_box(stage, "/Plate", (0.02, 0, 0), (0.004, 0.02, 1))
    add_wall(stage, "/Window", (-0.02, 0, 0), (0.02, 1), material="clear_glass")
    add_lidar(stage) if model == "wpm" else define_sensor(stage, "/Lidar", model)
    found = Simulator(stage, device).step(0.1)["/Lidar"].frames[0].scan
    too_near = found.points(["TooNear"], dense=True, echoes=range(1)).read("TooNear")
    x, y, _ = found.firing.directions(slice(None)).T
    np.testing.assert_array_equal(too_near, (x > 0) & (abs(y / x) < 0.01 / 0.018))


def test_only_a_stage_that_puts_a_lidar_on_its_side_is_told_to_turn_it(device, caplog):
    stage = new_stage()
    add_room(stage)
    rig = {name: {"model": "velodyne_vlp16", "rpy": [0, np.pi / 2, yaw]} for name, yaw in (("a", 0), ("b", np.pi / 2))}
    Simulator(stage, device, rig=rig).step(0.1)
    assert "xformOp" not in caplog.text
    add_lidar(stage, rotate=(0, 0, 0))
    Simulator(stage, device).step(0.1)
    assert "/Lidar spins about a level axis" in caplog.text
