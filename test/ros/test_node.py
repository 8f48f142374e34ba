import numpy as np
import pytest
import stages
import yaml
from rosbags.highlevel import AnyReader

from sensor_sim import cli
from sensor_sim.errors import SensorSimError


@pytest.fixture
def two_lidars_and_a_radar(save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_box(stage, "/Crate", at=(6, 0, 0), material="steel")
    stages.add_lidar(stage, "/Front", at={0: (0, 0, 1), 1: (1, 0, 1)}, jitterAzimuthStdDevDeg=0.1)
    stages.add_lidar(stage, "/Rear", at=(-2, 0, 1), rate=(25, 1), jitterAzimuthStdDevDeg=0.1)
    stages.add_sensor(stage, "/Radar", "OmniRadar", "OmniSensorGenericRadarWpmDmatAPI")
    return save(stage)


def test_sensors_of_different_rates_and_kinds_each_publish_every_scan(ros, probe, start, two_lidars_and_a_radar):
    start(two_lidars_and_a_radar)
    front, rear, radar = (probe.listen(f"/{name}/points") for name in ("front", "rear", "radar"))
    infos = probe.listen("/radar/scan_info", "sensor_sim/msg/RadarScanInfo")
    probe.clock(0, 200)
    probe.until(lambda: len(front) == 2 and len(rear) == 5 and len(radar) >= 4 and len(infos) >= 4)
    assert ros.stamps_ms(rear) == [0, 40, 80, 120, 160]
    assert ros.stamps_ms(radar)[:4] == ros.stamps_ms(infos)[:4] == [0, 50, 100, 150]
    detections = ros.decode(radar[0])
    assert {"RCS", "RadialVelocityMs"} <= set(detections.dtype.names)
    assert np.linalg.norm(ros.xyz(radar[0]) - (5.5, 0, 0), axis=1).min() < 0.5


def test_two_nodes_that_share_the_products_equal_one_node(ros, probe, start, two_lidars_and_a_radar):
    start(two_lidars_and_a_radar, words=["-r", "__ns:=/whole", "-r", "/tf:=tf", "-r", "/tf_static:=tf_static"])
    for name, products in (("first", ["/Front"]), ("second", ["/Rear", "/Radar"])):
        start(two_lidars_and_a_radar, words=["-r", f"__node:={name}"], products=products)
    topics = {"/front/points": 3, "/rear/points": 7, "/radar/points": 6}
    heard = {prefix + topic: probe.listen(prefix + topic) for topic in topics for prefix in ("", "/whole")}
    (moving, fixed), (whole_moving, whole_fixed) = probe.transforms(), probe.transforms("/whole")
    probe.until(lambda: probe.publisher("/clock", ros.Clock).get_subscription_count() == 3)
    probe.clock(0, 299, 300)
    probe.until(lambda: all(len(clouds) >= topics[name.removeprefix("/whole")] for name, clouds in heard.items()))
    probe.idle()
    for topic in topics:
        assert heard[topic] == heard["/whole" + topic]
    assert sorted(map(repr, moving + fixed)) == sorted(map(repr, whole_moving + whole_fixed))
    assert {entry.child_frame_id for entry in moving + fixed} == {"front", "rear", "radar"}


def test_a_parameter_retunes_a_running_sensor_and_a_refusal_gives_its_reason(ros, probe, start, room):
    start(room, clock="step")
    clouds = probe.listen("/lidar/points")
    assert probe.parameter("lidar.rotPatternFiringResDeg") == 1.0
    probe.step(0.1)
    assert probe.set_parameters({"lidar.rotPatternFiringResDeg": 2, "lidar.frameRate": 20}).successful
    for name, value in (("lidar.farRangeM", -1.0), ("lidar.farRangeM", "far"), ("lidar.farRangeM", float("nan"))):
        refusal = probe.set_parameters({name: value})
        assert not refusal.successful
        assert "farRangeM" in refusal.reason
    assert not probe.set_parameters({"clock": "wall"}).successful
    for name, cause in (("lidar.farRange", "did you mean lidar.farRangeM"), ("lidar.rate_hz", "only at the start")):
        refusal = probe.set_parameters({name: 20})
        assert not refusal.successful
        assert cause in refusal.reason
        assert probe.parameter(name) is None
    probe.step(0.1)
    probe.until(lambda: len(clouds) == 3)
    assert ros.stamps_ms(clouds) == [0, 100, 150]
    assert [cloud.width for cloud in clouds] == [3 * 360, 3 * 180, 3 * 180]
    assert probe.parameter("lidar.rotPatternFiringResDeg") == 2


def test_a_node_started_from_anothers_parameters_gives_the_same_clouds(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, "/Wpm")
    stages.add_sensor(stage, "/Core", "OmniLidar", "OmniSensorGenericLidarCoreAPI")
    stages.add_sensor(stage, "/Radar", "OmniRadar", "OmniSensorGenericRadarWpmDmatAPI")
    parameters = start(save(stage), words=["-r", "__ns:=/a"]).node.get_parameters_by_prefix("")
    dump = {name: each.value for name, each in parameters.items() if each.value is not None}
    start(dump["stage"], dump, words=["-r", "__ns:=/b"])
    pairs = [[probe.listen(f"/{space}/{name}/points") for space in "ab"] for name in ("wpm", "core", "radar")]
    probe.until(lambda: probe.publisher("/clock", ros.Clock).get_subscription_count() == 2)
    probe.clock(0, 100)
    probe.until(lambda: all(first and second for first, second in pairs))
    for first, second in pairs:
        assert first[0].width > 0
        assert first[0] == second[0]


def test_a_paused_sensor_resumes_at_the_present(ros, probe, start, room):
    start(room, {"lidar.frameLimit": 0}, clock="step")
    clouds = probe.listen("/lidar/points")
    assert probe.step(1.05).scans == 0
    assert probe.set_parameters({"lidar.frameLimit": -1}).successful
    assert probe.step(0.15).scans == 1
    assert ros.stamps_ms(probe.until(lambda: clouds)) == [1100]


def test_an_invalid_sensor_is_named_leaves_the_others_running_and_can_be_corrected(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, "/Good")
    stages.add_lidar(stage, "/Bad", farRangeM=-5.0)
    stages.add_lidar(stage, "/Blind", farRangeM=2.0)
    start(save(stage), clock="step")
    probe.status("clock")
    assert probe.step(0.1).scans == 2
    assert "/Bad" in probe.logged("farRangeM")
    probe.logged("/Blind: a scan has no valid point")
    status, _ = probe.status("bad")
    assert status.level == status.ERROR
    status, values = probe.status("good", lambda _, values: values["scans"] == "1")
    assert (status.level, values["points"], values["skipped_scans"]) == (status.OK, "360", "0")
    assert float(values["latency_ms"]) > 0
    assert float(values["rate_hz"]) > 0
    assert values["device"]

    assert probe.set_parameters({"bad.farRangeM": 50}).successful
    clouds = probe.listen("/bad/points")
    probe.step(0.1)
    assert probe.until(lambda: clouds)[0].width == 360


def test_a_stage_with_no_sensor_is_logged(probe, start, save):
    start(save(stages.new_stage()), clock="step", real_time_facter=2)
    probe.logged("has no sensor: no active OmniLidar, OmniRadar, OmniAcoustic, Camera or Imu prim")
    probe.logged("did you mean real_time_factor")
    assert probe.step(0.5).success
    assert probe.step(0).message == "no sensor has a scan to come"


def test_a_namespace_a_prefix_a_remapping_and_qos_overrides_apply(ros, probe, start, room):
    words = ["-r", "__ns:=/robot", "-r", "lidar/points:=cloud", "-p", "frame_prefix:=robot/", "-p", "publish_tf:=false"]
    for policy in ("reliability:=best_effort", "depth:=3"):
        words += ["-p", f"qos_overrides./robot/cloud.publisher.{policy}"]
    node = start(room, words=words).node
    assert [each.qos_profile.depth for each in node.publishers if each.topic_name == "/robot/cloud"] == [3]
    clouds = probe.listen("/robot/cloud", qos=ros.BEST_EFFORT)
    moving, fixed = probe.transforms()
    probe.clock(0, 100)
    assert probe.until(lambda: clouds)[0].header.frame_id == "robot/lidar"
    (offer,) = probe.node.get_publishers_info_by_topic("/robot/cloud")
    assert offer.qos_profile.reliability == ros.ReliabilityPolicy.BEST_EFFORT
    assert moving + fixed == []


def test_one_sensor_publishes_several_layouts_and_ground_truth(ros, probe, start, save):
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage)
    layouts = {"lidar.layout": ["native", "velodyne", "laser_scan"], "lidar.topic": ["a", "b", "c"]}
    node = start(save(stage), layouts, ground_truth=True)
    native, velodyne, scans = probe.listen("/a"), probe.listen("/b"), probe.listen("/c", "sensor_msgs/msg/LaserScan")
    probe.clock(0, 100)
    probe.until(lambda: native and velodyne and scans)
    assert probe.parameter("lidar.topic") == ["a", "b", "c"]
    assert "ring" in ros.decode(velodyne[0]).dtype.names
    assert min(scans[0].ranges) == pytest.approx(6, abs=1e-3)
    (topic,) = (topic for topic in node.wire.topics if topic.type.endswith("IdTable"))
    table = probe.until(lambda tables=probe.listen(topic.name, topic.type, ros.LATCHED): tables)[0]  # noqa: B008
    paths = dict(zip(table.instance_ids, table.instance_paths, strict=True))
    assert {paths[number] for number in ros.decode(native[0])["InstanceId"]} == {"/Room"}


def test_the_scene_is_a_latched_marker_and_the_view_shows_each_cloud(
    ros, probe, start, two_lidars_and_a_radar, tmp_path
):
    view = tmp_path / "new" / "v.rviz"
    start(two_lidars_and_a_radar, words=["-r", "__ns:=/sim"], marker_triangles=12, rviz_view=str(view))
    manager = yaml.safe_load(view.read_text())["Visualization Manager"]
    assert {display["Topic"]["Value"]: display.get("Channel Name") for display in manager["Displays"]} == {
        "/sim/scene": None,
        "/sim/front/points": "intensity",
        "/sim/front/scan": "intensity",
        "/sim/rear/points": "intensity",
        "/sim/rear/scan": "intensity",
        "/sim/radar/points": "RadialVelocityMs",
    }
    for _ in ("first subscriber", "late subscriber"):
        arrays = probe.listen("/sim/scene", "visualization_msgs/msg/MarkerArray", ros.LATCHED)
        (marker,) = probe.until(arrays.copy)[0].markers
        corners = np.array([(point.x, point.y, point.z) for point in marker.points])
        assert (marker.header.frame_id, marker.type) == (manager["Global Options"]["Fixed Frame"], marker.TRIANGLE_LIST)
        assert corners.shape == (36, 3)
        assert stages.distance_to_room(corners).max() < 1e-5  # the room is in, and the small crate is out


def test_a_recording_holds_all_that_a_replay_needs(ros, probe, device, room, tmp_path):
    bag = tmp_path / "my bag"
    with ros.node_thread(["-r", "__ns:=/sim"], {"stage": str(room), "device": device, "record": str(bag)}):
        clouds = probe.listen("/sim/lidar/points", raw=True)
        probe.send("/tf", ros.transform("world", "theirs", 0, (1, 2, 3)))
        for run in (1, 2):
            probe.clock(0, 100, 200)
            probe.until(lambda run=run: len(clouds) == 2 * run)
        probe.send("/tf", ros.transform("world", "theirs", 0, (1, 2, 3)))
        probe.until(probe.listen("/sim/scene", "visualization_msgs/msg/MarkerArray", ros.LATCHED).copy)
        for _ in range(3):  # each answer is a turn of the node, which takes its inputs in rotation
            probe.parameter("stage", node="/sim/sensor_sim")
    with AnyReader([bag]) as reader:
        messages = [(connection.topic, time_ns, bytes(data)) for connection, time_ns, data in reader.messages()]
        (static,) = (connection for connection in reader.connections if connection.topic == "/tf_static")
    assert {"/clock", "/tf", "/tf_static", "/sim/scene", "/sim/lidar/scan_info"} <= {topic for topic, *_ in messages}
    recorded = [(time_ns, data) for topic, time_ns, data in messages if topic == "/sim/lidar/points"]
    assert [data for _, data in recorded] == [
        cloud[: len(data)] for cloud, (_, data) in zip(clouds, recorded, strict=True)
    ]
    assert recorded[2][0] > recorded[0][0]
    assert static.ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"
    with (
        pytest.raises(SensorSimError, match="never overwritten"),
        ros.node_thread([], {"stage": str(room), "record": str(bag)}),
    ):
        pass


def test_the_node_and_the_record_command_give_the_same_bytes(
    ros, probe, start, device, two_lidars_and_a_radar, tmp_path
):
    rig = tmp_path / "rig.yaml"
    rig.write_text("/**: {ros__parameters: {seed: 7, front: {layout: ouster}, rear: {layout: autoware}}}")
    words = [two_lidars_and_a_radar, tmp_path / "bag", "--duration", 0.2, "--params-file", rig, "--device", device]
    assert cli.main(["record", *map(str, words)]) == 0
    recorded = {topic: [] for topic in ("/front/points", "/rear/points", "/radar/points", "/front/scan_info")}
    with AnyReader([tmp_path / "bag"]) as reader:
        types = {topic: reader.topics[topic].msgtype for topic in recorded}
        for connection, _, data in reader.messages([each for each in reader.connections if each.topic in recorded]):
            recorded[connection.topic].append(bytes(data))

    start(two_lidars_and_a_radar, words=["--params-file", str(rig)])
    live = {topic: probe.listen(topic, types[topic], raw=True) for topic in recorded}
    probe.clock(0, 70, 200)
    probe.until(lambda: all(len(live[topic]) >= len(recorded[topic]) >= 2 for topic in recorded))
    for topic, messages in recorded.items():
        for stored, sent in zip(messages, live[topic], strict=False):
            assert sent[: len(stored)] == stored
            assert len(sent) - len(stored) < 4  # DDS pads to whole words


def test_a_start_that_fails_leaves_no_bag(start, tmp_path):
    with pytest.raises(SensorSimError, match="absent.usda"):
        start(tmp_path / "absent.usda", record=str(tmp_path / "bag"))
    assert not (tmp_path / "bag").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-p", "clock:=intrnal"], "did you mean internal"),
        (["-p", "real_time_factor:=-1"], "real_time_factor"),
        (["-p", "stage"], "name:=value"),
        (["-r", "__ns:=not a namespace"], "ROS did not start"),
        (["--params-file", "absent.yaml"], "absent.yaml"),
        (["-p", "qos_overrides./lidar/points.publisher.reliability:=sometimes"], "lidar/points"),
    ],
)
def test_bad_arguments_are_named(start, room, words, cause):
    with pytest.raises(SensorSimError, match=cause):
        start(room, words=words)
