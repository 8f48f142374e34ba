import numpy as np
import pytest
from messages import decoded_bag, in_world, publish, stamp_ns, transforms
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from stages import add_box, add_room, distance_to_room, new_stage

EPOCH_S = 1_700_000_000
TF_TYPE = "tf2_msgs/msg/TFMessage"
FOLLOW = "-p", "follow.robot.prim:=/Robot", "-p", "products:=lidar"
DRIVE = [(EPOCH_S + second, second) for second in range(3)]


def write_poses(path, samples):
    """A ROS 1 or ROS 2 bag in which `robot` is at (x, 1, 0) for each (seconds, x), on /tf and on /truth."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_TYPE))
    serialize, types = store.serialize_ros1 if is_ros1 else store.serialize_cdr, store.types

    def geometry(name, *values):
        return types[f"geometry_msgs/msg/{name}"](*values)

    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8) as bag:
        tf = bag.add_connection("/tf", TF_TYPE, typestore=store)
        truth = bag.add_connection("/truth", "geometry_msgs/msg/PoseStamped", typestore=store)
        for order, (seconds, x) in enumerate(samples):
            stamp, turn = types["builtin_interfaces/msg/Time"](seconds, 0), geometry("Quaternion", 0, 0, 0, 1)
            top = types["std_msgs/msg/Header"](*[order] * is_ros1, stamp, "world")
            link = geometry("TransformStamped", top, "robot", geometry("Transform", geometry("Vector3", x, 1, 0), turn))
            pose = geometry("PoseStamped", top, geometry("Pose", geometry("Point", x, 1, 0), turn))
            bag.write(tf, order, serialize(types[TF_TYPE]([link]), TF_TYPE))
            bag.write(truth, order, serialize(pose, truth.msgtype))
    return str(path)


def test_a_tum_trajectory_moves_the_robot_and_keeps_its_stamps(record, tmp_path):
    (tmp_path / "drive.tum").write_text(f"{EPOCH_S}.05 -1 0 0 0 0 0 1\n{EPOCH_S}.55 1 2 0 0 0 0.6 0.8\n")
    follow = "-p", "follow.robot.prim:=/Robot", "-p", "follow.robot.frame:=base_link", "-p", "products:=lidar"
    found = decoded_bag(record("--poses", str(tmp_path / "drive.tum"), *follow))
    assert [stamp_ns(cloud) - EPOCH_S * 10**9 for cloud in found["/lidar/points"]] == [142_857_143, 285_714_286]
    assert {(each.header.frame_id, each.child_frame_id) for each in transforms(found, "/tf")} == {
        ("world", "base_link")
    }
    assert transforms(found, "/tf")[0].transform.translation.x == pytest.approx(-1 + 4 * (1 / 7 - 0.05))
    assert distance_to_room(in_world(found, "/lidar/points", 1)).max() < 1e-3


def test_a_tum_trajectory_moves_the_prim_that_the_rig_mounts_sensors_on(record, tmp_path):
    (tmp_path / "drive.tum").write_text("0 0 2 0 0 0 0 1\n0.2 0 3 0 0 0 0 1\n")
    rig = "-p", "top.model:=sick_tim781", "-p", "top.parent:=/Robot", "-p", "products:=top"
    found = decoded_bag(record("--poses", str(tmp_path / "drive.tum"), *rig))
    np.testing.assert_allclose(found["/top/scan_info"][-1].frame_end_pos_m, (0, 3, 0), atol=1e-6)


@pytest.mark.parametrize("period_s", [0.01, 0.05])
def test_a_followed_prim_that_teleports_is_never_seen_on_its_way(device, tmp_path, period_s):
    add_room(stage := new_stage())
    add_box(stage, "/Box")
    rows = (f"{time_s:.2f} {-4 if time_s < 0.275 else 5} 3 0 0 0 0 1\n" for time_s in np.arange(0, 0.51, period_s))
    (tmp_path / "box.tum").write_text("".join(rows))
    follow = {"box": {"prim": "/Box", "trajectory": str(tmp_path / "box.tum")}}
    found = publish(stage, device, 0.5, top={"model": "velodyne_vlp16", "layout": "native"}, follow=follow)
    points = np.concatenate([in_world(found, "top/points", index) for index in range(5)])
    x = points[distance_to_room(points) > 0.2, 0]
    before, after = abs(x + 4) < 0.6, abs(x - 5) < 0.6
    assert (before.any(), after.any(), (before | after).all()) == (True, True, True)


def test_at_unix_times_the_animation_starts_with_the_poses(record, tmp_path):
    (tmp_path / "still.tum").write_text(f"{EPOCH_S} 0 0 0 0 0 0 1\n{EPOCH_S + 1} 0 0 0 0 0 0 1\n")
    words = "--poses", str(tmp_path / "still.tum"), "-p", "follow.mast.prim:=/Radar", "-p", "products:=lidar"
    positions = [info.frame_start_pos_m for info in decoded_bag(record(*words))["/lidar/scan_info"]]
    np.testing.assert_allclose(positions, np.outer(np.arange(7) / 7, (3, 1, 0)), atol=1e-5)


@pytest.mark.parametrize("name", ["poses", "poses.bag"])
def test_poses_may_come_from_a_bags_tf_or_its_topics(record, tmp_path, name):
    words = "--poses", write_poses(tmp_path / name, DRIVE), *FOLLOW, "--start", "1"
    by_tf = decoded_bag(record(*words))
    by_topic = decoded_bag(record(*words, "-p", "follow.robot.topic:=truth", name="by topic"))
    assert not record(*words[:2], name="nothing follows", status=1).exists()
    assert "/tf" not in by_tf  # the bag of poses has it, and both may play together
    assert stamp_ns(by_tf["/lidar/points"][0]) == (EPOCH_S + 1) * 10**9
    np.testing.assert_allclose(by_tf["/lidar/scan_info"][0].frame_start_pos_m, (1, 1, 0))
    assert [c.data.tobytes() for c in by_tf["/lidar/points"]] == [c.data.tobytes() for c in by_topic["/lidar/points"]]


def test_poses_stamped_before_their_node_had_a_clock_are_left_out(record, tmp_path):
    poses = write_poses(tmp_path / "poses", [(0, 5), DRIVE[0], (0, 5), *DRIVE[1:]])
    found = decoded_bag(record("--poses", poses, *FOLLOW, "--duration", "0.2"))
    assert stamp_ns(found["/lidar/points"][0]) == EPOCH_S * 10**9


def test_a_bag_of_two_runs_is_refused_rather_than_mixed(record, tmp_path, capsys):
    poses = write_poses(tmp_path / "poses", [(1, 0), (3, 1), (5, 2), (2, -4), (4, -5)])
    assert not record("--poses", poses, *FOLLOW, status=1).exists()
    assert "world -> robot goes back in time after 5.000 s" in capsys.readouterr().err


def test_a_bag_that_is_damaged_within_is_refused(record, tmp_path, capsys):
    path = tmp_path / "poses.bag"
    write_poses(path, [(second, 0) for second in range(1, 200)])
    data = bytearray(path.read_bytes())
    data[20_000:23_000] = b"\xff" * 3000
    path.write_bytes(data)
    assert not record("--poses", str(path), *FOLLOW, status=1).exists()
    assert "cannot read the bag" in capsys.readouterr().err
