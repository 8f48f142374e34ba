"""A lidar looks at a followed wall whose poses stop, never start, or come back."""

import numpy as np
import pytest
import stages
from messages import decoded_bag, records

from sensor_sim.cli import main

AUTHORED_M = 3
FOLLOW = {"follow.target.prim": "/Wall"}
BEFORE_MS, AFTER_MS = range(0, 201, 20), range(1250, 1511, 20)


def distance_m(time_ms):
    return 5 + time_ms / 1000 if time_ms <= BEFORE_MS[-1] else 6.5


@pytest.fixture
def world(save):
    stage = stages.new_stage()
    stages.add_wall(stage, "/Wall", at=(AUTHORED_M, 0, 0), size=(40, 40))
    stages.add_lidar(stage)
    return save(stage)


def send(ros, probe, times_ms):
    for time_ms in times_ms:
        probe.send("/tf", ros.transform("world", "target", time_ms * 10**6, (distance_m(time_ms), 0, 0)))


def assert_held_and_then_jumps(scans):
    """Each point is on the wall as it moves, where it stopped, or where it is from its return on."""
    assert len(scans) == 15
    for number, points in enumerate(scans):
        times_ms = number * 100 + points["TimeOffsetNs"] / 1e6
        expected_m = np.where(times_ms < AFTER_MS[0], 5 + times_ms.clip(max=BEFORE_MS[-1]) / 1000, 6.5)
        assert len(times_ms) > 100
        np.testing.assert_allclose(points["x"], expected_m, atol=3e-3)


def test_a_prim_that_stops_is_held_and_named_and_comes_back_with_a_jump(ros, probe, start, world):
    node = start(world, FOLLOW, pose_timeout=0.2)
    clouds = probe.listen("/lidar/points")
    probe.status("followed poses", lambda status, _: status.message == "ok")
    send(ros, probe, BEFORE_MS)
    probe.clock(0, 1200)
    probe.until(lambda: len(clouds) == 12)  # the last two too, although the clock is not a timeout past them
    assert "world -> target ends at 0.200 s" in probe.logged("holding /Wall")
    status, _ = probe.status("followed poses", lambda _, values: values["held_frames"] == "1")
    assert (status.level, "/Wall" in status.message) == (status.WARN, True)
    send(ros, probe, AFTER_MS)
    probe.idle()
    probe.clock(1500)
    probe.until(lambda: len(clouds) == 15)
    assert_held_and_then_jumps([ros.decode(cloud) for cloud in clouds])
    assert not node.pacer.holding


def test_record_treats_a_hole_in_a_trajectory_in_the_same_way(world, device, tmp_path, caplog):
    rows = (f"{time_ms / 1000} {distance_m(time_ms)} 0 0 0 0 0 1\n" for time_ms in (*BEFORE_MS, *AFTER_MS))
    (tmp_path / "path.tum").write_text("".join(rows))
    words = "--device", device, "--poses", str(tmp_path / "path.tum")
    assert main(["record", str(world), str(tmp_path / "seen"), *words, "-p", "follow.target.prim:=/Wall"]) == 0
    assert_held_and_then_jumps([records(cloud).ravel() for cloud in decoded_bag(tmp_path / "seen")["/lidar/points"]])
    assert "holding /Wall in place" in caplog.text
    assert "has nothing from 0.200 s to 1.250 s" in caplog.text

    assert main(["record", str(world), str(tmp_path / "own"), *words]) == 0
    clouds = decoded_bag(tmp_path / "own")["/lidar/points"]
    assert [cloud.header.stamp.sec * 10 + cloud.header.stamp.nanosec // 10**8 for cloud in clouds] == [0, 1, 13, 14]
    assert "skipping scans: no pose for 'lidar'" in caplog.text


def test_a_prim_that_never_publishes_stays_where_the_stage_has_it(ros, probe, start, world):
    start(world, FOLLOW, pose_timeout=0.1)
    clouds = probe.listen("/lidar/points")
    probe.clock(0, 300)
    probe.until(lambda: len(clouds) == 3)
    assert np.concatenate([ros.xyz(cloud) for cloud in clouds])[:, 0] == pytest.approx(AUTHORED_M, abs=1e-3)
    assert "tf gives it no parent" in probe.logged("holding /Wall")


def test_the_internal_clock_goes_on_flat_out_without_a_prim(ros, probe, start, world):
    node = start(world, FOLLOW, clock="internal", real_time_factor=0, pose_timeout=0.2)
    probe.logged("holding /Wall")
    node.pacer._pose_timeout_s = 10**6  # so that another wait would never end
    probe.status("lidar", lambda _, values: int(values["scans"]) > 100 and values["skipped_scans"] == "0")


def test_a_pause_holds_nothing(ros, probe, start, world):
    start(world, FOLLOW, pose_timeout=0.05)
    clouds = probe.listen("/lidar/points")
    send(ros, probe, BEFORE_MS[:5])
    probe.clock(0, 100)
    probe.logged("a scan is waiting")
    send(ros, probe, [100])
    points = ros.decode(probe.until(lambda: clouds)[0])
    np.testing.assert_allclose(points["x"], 5 + points["TimeOffsetNs"] / 1e9, atol=1e-3)


def test_in_lockstep_only_the_first_step_waits_for_a_prim_that_has_stopped(ros, probe, start, world):
    node = start(world, FOLLOW, clock="step", pose_timeout=0.3)
    send(ros, probe, BEFORE_MS)
    assert [probe.step(0.1).message for _ in range(2)] == ["", ""]
    answers = [probe.step(0.1)]
    node.pacer._pose_timeout_s = 10**6  # so that another wait would never end
    answers += [probe.step(0.1) for _ in range(3)]
    assert [(each.success, each.scans, "holding /Wall" in each.message) for each in answers] == [(True, 1, True)] * 4


def test_a_sensor_that_lost_its_pose_does_not_delay_the_others_again(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, "/Fixed")
    stages.add_lidar(stage, "/Carried")
    start(save(stage), {"follow.robot.prim": "/Carried"}, pose_timeout=0.25)
    fixed, carried = probe.listen("/fixed/points"), probe.listen("/carried/points")
    probe.clock(0, 500)
    probe.until(lambda: len(fixed) == 5)
    for time_ms in (500, 600):
        probe.send("/tf", ros.transform("world", "robot", time_ms * 10**6, (1, 0, 0)))
    probe.idle()
    probe.clock(600)
    assert ros.stamps_ms(probe.until(lambda: carried)) == [500]


@pytest.mark.parametrize("seed", range(3))
def test_the_bytes_of_ros_own_tf_messages_are_read_whatever_their_names(ros, seed):
    from rclpy.serialization import serialize_message

    from sensor_sim import SensorSimError
    from sensor_sim.rig.poses import PoseTree
    from sensor_sim.runner.pose_messages import TfReader

    rng, tree = np.random.default_rng(seed), PoseTree("world")
    names = [f"{'é' * (number % 3)}{'x' * (number % 11)}{number}" for number in range(40)]
    read = TfReader(tree, static=False)
    for step in range(6):
        order = [0, *rng.permutation(39) + 1] if step % 2 else range(40)  # the same size and start, but other names
        positions, time_ns = rng.normal(size=(40, 3)), 2 * 10**18 + step
        entries = [ros.transform("/world", names[each], time_ns, positions[each]).transforms[0] for each in order]
        read(data := serialize_message(ros.TFMessage(transforms=entries)))
        np.testing.assert_allclose(tree.sample(tuple(names), [time_ns])[:, 0, :, 3], positions, atol=1e-12)
    read(serialize_message(ros.TFMessage()))
    for size in rng.integers(0, len(data) - 8, 20):
        with pytest.raises(SensorSimError, match="cut short"):
            read(data[:size])
