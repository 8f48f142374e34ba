import numpy as np
import pytest
import stages
from scipy.spatial.transform import Rotation, Slerp

MOUNT = np.array([0.3, 0.0, 0.4])
SPIN_RAD_S = 3.0


def robot_pose(time_s):
    """It drives at 2 m/s and spins. Position and rotation."""
    time_s = np.asarray(time_s, float)
    position = np.stack(np.broadcast_arrays(-3 + 2 * time_s, 1.0, 0.0), axis=-1)
    return position, Rotation.from_rotvec(np.multiply.outer(time_s, [0, 0, SPIN_RAD_S]))


def send_pose(ros, probe, source, time_ms, parent="world", pose=robot_pose):
    position, rotation = pose(time_ms / 1000)
    if source == "tf":
        probe.send("/tf", ros.transform(parent, "base_link", time_ms * 10**6, position, rotation.as_quat()))
        return
    message = ros.message_class(source)()
    message.header.frame_id = parent
    ros.set_stamp(message.header.stamp, time_ms * 10**6)
    inner = getattr(message.pose, "pose", message.pose)
    ros.set_vector(inner.position, position)
    ros.set_vector(inner.orientation, rotation.as_quat())
    probe.send("/truth", message, ros.BEST_EFFORT if "PoseStamped" in source else 100)


def wall_error_m(ros, cloud, pose=robot_pose):
    offsets_ns = ros.decode(cloud)["TimeOffsetNs"].astype(np.int64)
    position, rotation = pose((ros.nanoseconds(cloud.header.stamp) + offsets_ns) / 1e9)
    assert cloud.width == 3 * 360
    return stages.distance_to_room(position + rotation.apply(ros.xyz(cloud) + MOUNT)).max()


@pytest.fixture
def robot(save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stage.DefinePrim("/Robot", "Xform")
    stages.add_lidar(stage, "/Robot/Lidar", at=MOUNT, elevation=[-10, 0, 10])
    return save(stage)


FOLLOW = {"follow.base_link.prim": "/Robot"}


@pytest.mark.parametrize("source", ["tf", "nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped"])
def test_each_ray_of_a_spinning_robot_uses_its_own_pose(ros, probe, start, robot, source):
    start(robot, FOLLOW if source == "tf" else {**FOLLOW, "follow.base_link.topic": "/truth"}, pose_timeout=30)
    clouds = probe.listen("/lidar/points")
    probe.clock(0, 300)  # the poses come after the clock, and off the scans' instants
    for time_ms in range(0, 340, 33):
        send_pose(ros, probe, source, time_ms)
    probe.until(lambda: len(clouds) == 3)
    assert ros.stamps_ms(clouds) == [0, 100, 200]
    assert max(wall_error_m(ros, cloud) for cloud in clouds) < 0.01


def test_a_rig_mounts_a_sensor_on_a_static_frame_and_gives_it_no_second_parent(ros, probe, start, save, tmp_path):
    world, asset = stages.new_stage(), stages.new_stage()
    stages.add_room(world)
    asset.SetDefaultPrim(stages.add_lidar(asset, elevation=[-10, 0, 10]))
    save(asset, "my lidar.usda")
    (tmp_path / "rig.yaml").write_text(
        "/**:\n  ros__parameters:\n    pose_timeout: 30\n"
        "    top: {model: my lidar.usda, parent: laser, frame_id: laser, xyz: [0, 0.0, 0]}\n"
    )
    start(save(world), words=["--params-file", str(tmp_path / "rig.yaml")])
    clouds = probe.listen("/top/points")
    moving, fixed = probe.transforms()
    probe.send("/tf_static", ros.transform("base_link", "laser", 0, MOUNT), ros.LATCHED)
    for time_ms in range(0, 101, 20):
        send_pose(ros, probe, "tf", time_ms)
    probe.clock(0, 100)
    assert wall_error_m(ros, probe.until(lambda: clouds)[0]) < 0.01
    probe.idle()
    links = {(entry.header.frame_id, entry.child_frame_id) for entry in moving + fixed}
    assert (clouds[0].header.frame_id, links) == ("laser", {("world", "base_link"), ("base_link", "laser")})


def test_our_tf_places_the_points_of_an_animated_sensor_on_the_walls(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.place(stage.DefinePrim("/Robot", "Xform"), {0: (-3, 1, 0), 1: (-1, 1, 0)}, {0: (0, 0, 0), 1: (0, 0, 170)})
    stages.add_lidar(stage, "/Robot/Lidar", at=MOUNT, elevation=[-10, 0, 10])
    start(save(stage))
    clouds = probe.listen("/lidar/points")
    moving, _ = probe.transforms()
    probe.clock(0, 300)
    probe.until(lambda: len(clouds) == 3 and moving and ros.stamps_ms(moving)[-1] >= 300)

    assert {(entry.header.frame_id, entry.child_frame_id) for entry in moving} == {("world", "lidar")}
    by_stamp = {ros.nanoseconds(entry.header.stamp): entry for entry in moving}  # a scan's end is the next one's start
    stamps, moving = list(by_stamp), list(by_stamp.values())
    positions = np.array([[getattr(entry.transform.translation, axis) for axis in "xyz"] for entry in moving])
    turns = Rotation.from_quat([[getattr(entry.transform.rotation, axis) for axis in "xyzw"] for entry in moving])
    for cloud in clouds:
        times = ros.nanoseconds(cloud.header.stamp) + ros.decode(cloud)["TimeOffsetNs"].astype(np.int64)
        origins = np.stack([np.interp(times, stamps, column) for column in positions.T], axis=-1)
        assert stages.distance_to_room(origins + Slerp(stamps, turns)(times).apply(ros.xyz(cloud))).max() < 0.01


def test_a_scan_with_no_pose_is_skipped_and_named_and_later_scans_go_on(ros, probe, start, robot):
    start(robot, FOLLOW, pose_timeout=0.2)
    clouds = probe.listen("/lidar/points")
    probe.clock(0, 400)
    assert "base_link" in probe.logged("skipping scans")
    for time_ms in range(400, 501, 20):
        send_pose(ros, probe, "tf", time_ms)
    probe.clock(500, 600)
    probe.until(lambda: clouds)
    assert ros.stamps_ms(clouds) == [400]
    assert wall_error_m(ros, clouds[0]) < 0.01
    probe.status("lidar", lambda _, values: values["skipped_scans"] == "4")


def test_a_scan_waits_through_a_pause_for_its_last_pose(ros, probe, start, robot):
    start(robot, FOLLOW, pose_timeout=0.1)
    clouds = probe.listen("/lidar/points")
    send_pose(ros, probe, "tf", 0), send_pose(ros, probe, "tf", 90)
    probe.clock(0, 101)
    probe.logged("a scan is waiting")
    assert not clouds
    send_pose(ros, probe, "tf", 120)
    assert wall_error_m(ros, probe.until(lambda: clouds)[0]) < 0.01


@pytest.mark.parametrize("poses_first", [False, True])
def test_after_a_jump_back_no_pose_of_the_old_run_is_used(ros, probe, start, robot, poses_first):
    def elsewhere(time_s):
        return robot_pose(time_s + 2)

    start(robot, FOLLOW, pose_timeout=30)
    clouds = probe.listen("/lidar/points")
    for time_ms in range(0, 501, 20):
        send_pose(ros, probe, "tf", time_ms)
    probe.clock(0, 500)
    probe.until(lambda: len(clouds) == 5)
    for is_clock in (not poses_first, poses_first):
        if is_clock:
            probe.clock(0, 100)
        else:
            for time_ms in range(0, 121, 30):
                send_pose(ros, probe, "tf", time_ms, pose=elsewhere)
        probe.idle()
    probe.until(lambda: len(clouds) == 6)
    assert wall_error_m(ros, clouds[5], elsewhere) < 0.01


def test_a_target_follows_tf_and_odom_is_warned_of(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_wall(stage, "/Wall", at=(0, 0, 0), size=(2, 2))
    stages.add_lidar(stage)
    start(save(stage), {"follow.target.prim": "/Wall"}, world_frame="odom", pose_timeout=30)
    clouds = probe.listen("/lidar/points")
    for time_ns in (0, 10**8):
        probe.send("/tf", ros.transform("odom", "target", time_ns, (7, 0, 0)))
    probe.clock(0, 100)
    assert ros.xyz(probe.until(lambda: clouds)[0])[:, 0] == pytest.approx(7, abs=1e-3)
    probe.logged("comes through 'odom'")


def test_a_lockstep_client_is_told_of_missing_poses_and_loses_no_scan(ros, probe, start, robot):
    start(robot, FOLLOW, clock="step", pose_timeout=0.3)
    clouds = probe.listen("/lidar/points")
    answer = probe.step(0.1)
    assert (answer.success, answer.scans) == (False, 0)
    assert "base_link" in answer.message
    for time_ms in range(0, 201, 20):
        send_pose(ros, probe, "tf", time_ms)
    assert probe.step(0.1).success
    probe.until(lambda: len(clouds) == 2)
    assert max(wall_error_m(ros, cloud) for cloud in clouds) < 0.01


def test_the_internal_clock_runs_on_for_poses_that_follow_it(ros, probe, start, robot):
    start(robot, FOLLOW, clock="internal", real_time_factor=0, pose_timeout=60)
    clouds = probe.listen("/lidar/points")
    ticks = probe.listen("/clock", ros.Clock)
    send_pose(ros, probe, "tf", 0)
    while len(clouds) < 5:
        probe.until(lambda: ticks)
        send_pose(ros, probe, "tf", ros.nanoseconds(ticks.pop(0).clock) // (30 * 10**6) * 30)
    assert set(np.diff(ros.stamps_ms(clouds))) == {100}


def test_a_pose_topic_of_the_wrong_type_is_named(ros, probe, start, robot):
    start(robot, {**FOLLOW, "follow.base_link.topic": "/truth"})
    probe.node.create_publisher(ros.Clock, "/truth", 1)
    assert "Odometry" in probe.logged("/truth is a rosgraph_msgs/msg/Clock")


def test_no_scan_is_made_up_for_a_time_in_which_the_poses_stopped(ros, probe, start, robot):
    start(robot, FOLLOW, pose_timeout=0.3)
    clouds = probe.listen("/lidar/points")
    for time_ms in (*range(0, 101, 20), *range(800, 901, 20)):
        send_pose(ros, probe, "tf", time_ms)
    probe.clock(0, 1100)
    probe.until(lambda: 800 in ros.stamps_ms(clouds))
    assert ros.stamps_ms(clouds) == [0, 800]
    assert "has nothing from 0.100 s to 0.800 s" in probe.logged("skipping scans")


@pytest.mark.parametrize("has_body", [False, True])
def test_a_missing_pose_silences_only_the_sensors_that_it_carries(ros, probe, start, save, has_body):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, "/Fixed")
    stage.DefinePrim("/Robot", "Xform")
    stages.add_lidar(stage, "/Robot/Carried")
    if has_body:
        stages.add_wall(stage, "/Robot/Body", at=(1, 0, 0))
    start(save(stage), FOLLOW, pose_timeout=0.05)
    fixed, carried = probe.listen("/fixed/points"), probe.listen("/carried/points")
    probe.status("clock")  # so that no report is missed
    probe.clock(0, 390)
    status, _ = probe.status("carried", lambda _, values: values["skipped_scans"] == "3")
    assert "base_link" in status.message
    probe.status("fixed", lambda _, values: values["scans"] == "3")
    probe.until(lambda: len(fixed) == 3)
    assert (ros.stamps_ms(fixed), carried) == ([0, 100, 200], [])


def test_a_node_does_not_wait_for_the_pose_of_another_nodes_sensor(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, "/Fixed")
    stage.DefinePrim("/Robot", "Xform")
    stages.add_lidar(stage, "/Robot/Carried")
    start(save(stage), FOLLOW, products="fixed", clock="step", pose_timeout=3600)
    answer = probe.step(0.2)
    assert (answer.success, answer.scans) == (True, 2)


def test_a_frame_that_another_claims_later_is_taken_off_our_latched_tf(ros, probe, start, room):
    node = start(room)
    sent = probe.listen("/tf_static", ros.TFMessage, ros.LATCHED)
    probe.clock(0, 100)
    probe.until(lambda: sent)
    probe.send("/tf_static", ros.transform("mast", "lidar", 0, MOUNT), ros.LATCHED)
    probe.until(lambda: node.rig.poses.parent_of("lidar"))
    probe.clock(200)
    probe.until(lambda: len(sent) == 3)
    assert [[entry.header.frame_id for entry in each.transforms] for each in sent] == [["world"], ["mast"], []]


def test_a_frame_that_moves_in_anothers_tf_gets_no_parent_from_us(ros, probe, start, room):
    node = start(room, clock="step")
    clouds = probe.listen("/lidar/points")
    probe.send("/tf", ros.transform("gimbal", "lidar", 0, MOUNT))
    probe.until(lambda: node.rig.poses.parent_of("lidar"))
    _, fixed = probe.transforms()
    assert probe.step(0.2).success
    probe.until(lambda: len(clouds) == 2)
    probe.logged("tf already gives 'lidar' the parent 'gimbal'")
    assert fixed == []
    assert "/tf" not in [each.topic_name for each in node.node.subscriptions]
