import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from sensor_sim.rig.poses import PoseTree
from sensor_sim.rig.routes import Link

S = 10**9
EPOCH_NS = 1_700_000_000 * S
STILL = (0, 0, 0, 1)


def yaw(radians):
    return Rotation.from_euler("z", radians).as_quat()


def tree_of(*frames, timeout_ns=0):
    tree = PoseTree("world", timeout_ns)
    tree.frames = frames
    return tree


def missing(tree, *window):
    return tree.explain(window, ~tree.coverage(window).posed)


def sample(tree, times_ns):
    return tree.sample(tree.frames, times_ns)[0]


def test_a_mount_follows_its_interpolated_base_at_epoch_times():
    tree = tree_of("lidar")
    tree.add_transform("base", "lidar", 0, (2, 0, 1), STILL, static=True)
    for step in range(5):
        tree.add_transform("world", "base", EPOCH_NS + step * S // 4, (step, 0, 0), yaw(step) * (-1) ** step)
    times_s = np.array([0, 0.1, 0.625, 1, 1.001])
    poses = sample(tree, EPOCH_NS + np.rint(times_s * S).astype(np.int64))
    angles = 4 * times_s
    np.testing.assert_allclose(
        poses[:, :, 3], np.c_[angles + 2 * np.cos(angles), 2 * np.sin(angles), [1] * 5], atol=1e-9
    )
    assert missing(tree, EPOCH_NS, EPOCH_NS + S) == ""


def test_ground_truth_wins_over_estimated_tf_and_may_be_of_another_link(caplog):
    tree = tree_of("lidar")
    tree.add_source("base", "base", "/truth")
    for parent, child, xyz in [("footprint", "base", (0, 0, 1)), ("footprint", "lidar", (1, 0, 3))]:
        tree.add_transform(parent, child, 0, xyz, STILL, static=True)
    tree.add_transform("world", "footprint", 0, (99, 0, 0), STILL)
    assert missing(tree, 0, 0) == "no pose for 'lidar': /truth -> base has given nothing yet"
    tree.add_pose("base", 0, (5, 0, 1), STILL, "world")
    np.testing.assert_allclose(sample(tree, [0])[0, :, 3], (6, 0, 3))
    tree.add_pose("base", 0, (5, 0, 0), STILL, "world", "footprint")
    np.testing.assert_allclose(sample(tree, [0])[0, :, 3], (6, 0, 3))
    assert not caplog.records


def test_each_kind_of_missing_pose_is_named():
    tree = tree_of("base")
    assert "tf gives it no parent" in missing(tree, 0, S)
    tree.add_transform("earth", "base", S, (0, 0, 0), STILL)
    assert "ends at 'earth', not at 'world'" in missing(tree, 0, S)
    tree.add_transform("world", "earth", 0, (0, 0, 0), STILL, static=True)
    assert "earth -> base starts at 1.000 s, after 0.000 s" in missing(tree, 0, S)
    assert "earth -> base ends at 1.000 s, before 2.000 s" in missing(tree, S, 2 * S)


def test_estimated_frames_gaps_and_broken_poses_are_each_logged_once(caplog):
    tree = tree_of("base")
    tree.add_transform("world", "robot/odom", 0, (0, 0, 0), STILL, static=True)
    for stamp_ns in (0, 5 * S, 10 * S):
        tree.add_transform("robot/odom", "base", stamp_ns, (0, 0, 0), STILL)
        tree.add_transform("robot/odom", "base", stamp_ns + 1, (np.nan, 0, 0), STILL)
        assert missing(tree, 0, stamp_ns) == ""
    for message, words in zip(caplog.messages, ["not finite", "through 'robot/odom'", "has gaps"], strict=True):
        assert words in message


def test_a_live_source_keeps_a_bounded_history_and_can_start_over():
    tree = tree_of("base")
    for second in range(1000):
        tree.add_transform("world", "base", second * S, (second, 0, 0), STILL)
    assert 900 * S < tree.bounds_ns()[0] < 975 * S
    assert not tree.coverage((500 * S, 501 * S)).placed[0]
    tree.add_transform("world", "base", S, (7, 0, 0), STILL)
    tree.clear(after_ns=500 * S)
    assert tree.bounds_ns() == (S, S)
    tree.clear()
    assert "has given nothing yet" in missing(tree, S, S)


def test_a_loop_in_tf_is_reported_and_our_own_transforms_are_not_routes():
    tree = tree_of("a")
    tree.own("world", "b")
    for parent, child in ("ab", "ba", ("world", "b")):
        tree.add_transform(parent, child, 0, (0, 0, 0), STILL)
    assert "not at 'world'" in missing(tree, 0, 0)


MS = S // 1000


def feed(tree, times_ms, x=lambda time_ms: time_ms**2):
    for time_ms in times_ms:
        tree.add_transform("world", "base", time_ms * MS, (x(time_ms), 0, 0), STILL)


@pytest.mark.parametrize("seed", range(5))
def test_poses_that_come_out_of_order_cost_no_history(seed):
    tree, times_ms = tree_of("base"), np.arange(10, 1000, 10)
    arrivals = times_ms + np.random.default_rng(seed).uniform(0, 150, len(times_ms))
    feed(tree, [0, *times_ms[arrivals.argsort()].tolist(), 1000])
    assert missing(tree, 0, S) == ""
    np.testing.assert_allclose(sample(tree, times_ms * MS)[:, 0, 3], times_ms**2)


def test_an_old_pose_that_arrives_after_a_jump_back_is_not_part_of_the_new_run():
    tree = tree_of("base")
    feed(tree, range(0, 500, 10))
    tree.clear()
    feed(tree, [500])
    feed(tree, range(0, 700, 200), x=lambda _: 7)
    np.testing.assert_allclose(sample(tree, np.arange(600) * MS)[:, 0, 3], 7)


def test_a_dropout_is_missing_or_logged_but_a_slow_or_parked_source_is_interpolated(caplog):
    tree, slow, parked = tree_of("base"), tree_of("base"), tree_of("base")
    times_ms = [*range(0, 101, 10), *range(1000, 1101, 10)]
    feed(tree, times_ms), feed(slow, range(0, 5000, 900)), feed(parked, times_ms, x=lambda _: 1)
    assert "has nothing from 0.100 s to 1.000 s" in missing(tree, 500 * MS, 600 * MS)
    assert missing(tree, 0, 100 * MS) == missing(tree, S, 1100 * MS) == ""
    assert missing(slow, 0, 4 * S) == missing(parked, 0, S) == ""
    assert caplog.messages == []
    tree = tree_of("base", timeout_ns=S)
    feed(tree, times_ms)
    assert missing(tree, 500 * MS, 600 * MS) == ""
    assert "has dropouts" in caplog.text


def x_at(tree, *times_ms):
    return sample(tree, np.array(times_ms) * MS)[:, 0, 3].tolist()


def test_a_frame_stands_where_it_was_through_a_hole_and_after_its_last_pose():
    tree = tree_of("base", timeout_ns=S // 2)
    feed(tree, [*range(0, 101, 10), *range(1000, 1101, 10)], x=float)
    assert x_at(tree, 95, 100, 103, 999, 1000, 1005, 1103, 9000) == [95, 100, 100, 100, 1000, 1005, 1100, 1100]
    assert x_at(tree, 101, 1101) == [101, 1101]  # a radar's velocity at the last pose


def test_the_return_of_a_frame_that_was_given_up_on_is_a_jump_although_it_has_no_usual_rate():
    tree = tree_of("base")
    feed(tree, [0], x=float)
    tree.give_up(np.array([True]), 100 * MS)
    feed(tree, [3000], x=float)
    assert x_at(tree, 2999, 3000, 3001) == [0, 3000, 3000]
    tree.give_up(np.array([True]), 4 * S)
    tree.clear(after_ns=5 * S)
    assert "has given nothing yet" in missing(tree, 0, 0)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (lambda ms: ms / 100 + 9 * (ms >= 60), [0.3, 0.4, 0.4, 9.6, 9.7]),  # put 9 m further on
        (lambda ms: ms / 100 + 1 * (ms >= 60), [0.3, 1.0, 1.54, 1.6, 1.7]),  # too slow for a teleport
        (lambda ms: ms / 4, [7.5, 12.5, 14.75, 15, 17.5]),  # an aircraft
    ],
)
def test_a_sudden_move_at_teleport_speed_is_a_jump(x, expected):
    tree = tree_of("base")
    feed(tree, range(0, 101, 20), x=x)
    assert x_at(tree, 30, 50, 59, 60, 70) == pytest.approx(expected)
    assert tree.coverage((0, 100 * MS)).posed.all()


def test_a_first_pose_holds_from_the_start_only_if_it_comes_within_the_timeout():
    for first_ms, placed in ((400, True), (600, False)):
        tree = tree_of("base", timeout_ns=S // 2)
        feed(tree, [first_ms, 700], x=float)
        coverage = tree.coverage((0, 100 * MS))
        assert (coverage.posed[0], coverage.placed[0]) == (False, placed)
        np.testing.assert_equal(x_at(tree, 50, first_ms), [first_ms if placed else np.nan, first_ms])


def test_a_thousand_missing_or_broken_frames_take_one_short_line_each_time(caplog):
    tree = tree_of(*(f"box{number}" for number in range(1000)))
    assert missing(tree, 0, S).endswith("; and 997 more")
    links = tuple(Link("odom", frame) for frame in tree.frames)
    tree.add_transform("world", "odom", 0, (0, 0, 0), STILL, static=True)
    tree.add_transforms(links, np.zeros(1000, int), np.full((1000, 7), np.nan))
    assert "and 997 more" in missing(tree, 0, S)
    assert ["and 995 more" in line and len(line) < 400 for line in caplog.messages] == [True, True]


@pytest.mark.parametrize("seed", range(4))
def test_messages_of_many_transforms_give_each_frame_its_own_interpolated_path(seed):
    """Frames drop in and out of the messages, have stamps of their own, repeat, and hang from one another."""
    rng, count = np.random.default_rng(seed), 24
    tree = tree_of(*(f"f{number}" for number in range(count)), timeout_ns=100 * S)
    links = [Link("world" if number < 12 else f"f{number - 12}", f"f{number}") for number in range(count)]
    sent = [{} for _ in links]
    for step in range(150):
        chosen = rng.choice(count, count) if step % 10 == 5 else np.arange(count - (step % 7 == 3))
        stamps_ns = EPOCH_NS + step * S // 2 + rng.integers(0, 3, len(chosen)) * S // 4
        poses = np.c_[rng.normal(size=(len(chosen), 3)), Rotation.random(len(chosen), rng).as_quat() * 1.01]
        tree.add_transforms(tuple(links[number] for number in chosen), stamps_ns, poses)
        for number, stamp_ns, pose in zip(chosen, stamps_ns, poses, strict=True):
            sent[number][stamp_ns - EPOCH_NS] = pose

    times_ns = rng.integers(46 * S, 73 * S, 50)

    def expected(number):
        stamps_ns = sorted(sent[number])
        poses = np.array([sent[number][stamp_ns] for stamp_ns in stamps_ns])
        position = np.stack([np.interp(times_ns, stamps_ns, column) for column in poses.T[:3]], axis=1)
        turn = Slerp(stamps_ns, Rotation.from_quat(poses[:, 3:]))(times_ns)
        if number < 12:
            return position, turn
        parent_position, parent_turn = expected(number - 12)
        return parent_position + parent_turn.apply(position), parent_turn * turn

    for number, poses in enumerate(tree.sample(tree.frames, EPOCH_NS + times_ns)):
        position, turn = expected(number)
        np.testing.assert_allclose(poses, np.dstack([turn.as_matrix(), position]), atol=1e-9)
