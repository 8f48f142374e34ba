"""Runs the shipped parameter files, the launch files and the manual's recipes."""

import ast
import os
import re
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import stages
import yaml

from sensor_sim.demo import STREET
from sensor_sim.rig.node_settings import NodeSettings
from sensor_sim.rig.settings import Options
from sensor_sim.rig.values import setting_names
from sensor_sim.rig.weather import WEATHER_PARAMETERS

ROOT = Path(__file__).parents[2]


def recipe(language, heading="# Recipes"):
    """The first block in a language after a heading of the page."""
    text = (ROOT / "docs/recipes.md").read_text().partition(heading)[2]
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def drive(ros, probe, child_frame_id, position):
    """Stands still for one scan."""
    for time_ns in (0, 10**8):
        odometry = ros.message_class("nav_msgs/msg/Odometry")(child_frame_id=child_frame_id)
        ros.set_stamp(odometry.header.stamp, time_ns)
        ros.set_vector(odometry.pose.pose.position, position)
        probe.send("/ground_truth", odometry)
    probe.clock(0, 100)


def error_m(ros, cloud, position):
    return np.nanmedian(stages.distance_to_room(ros.xyz(cloud) + position))


@pytest.fixture
def world(save):
    stage = stages.new_stage()
    stages.add_room(stage)
    return save(stage)


def test_the_mujoco_recipe_drives_the_example_robot(ros, probe, start, world, tmp_path):
    pytest.importorskip("mujoco")
    view = tmp_path / "view.rviz"
    start(world, words=["--params-file", str(ROOT / "config/robot.yaml")], rviz_view=str(view), max_lag=0)
    clouds, scans = probe.listen("/velodyne_points"), probe.listen("/scan", "sensor_msgs/msg/LaserScan")
    _, fixed = probe.transforms()
    subprocess.run([sys.executable, "-c", recipe("python")], check=True, timeout=ros.PATIENCE_S)
    probe.until(lambda: 800 in ros.stamps_ms(clouds) and scans and fixed)
    assert error_m(ros, clouds[-1], (0, 0, 0.1 + 0.6)) < 0.03  # the box has fallen onto the plane
    links = {(entry.header.frame_id, entry.child_frame_id) for entry in fixed}
    assert links == {("base_link", "velodyne"), ("base_link", "laser")}
    assert yaml.safe_load(view.read_text())["Visualization Manager"]["Global Options"]["Fixed Frame"] == "base_link"


def test_the_mujoco_recipe_in_lockstep_has_no_failed_call_and_loses_no_scan(ros, probe, start, world):
    pytest.importorskip("mujoco")
    start(world, words=["--params-file", str(ROOT / "config/robot.yaml")], clock="step", pose_timeout=5)
    clouds = probe.listen("/velodyne_points")
    probe.introduce()
    subprocess.run([sys.executable, "-c", recipe("python"), "--lockstep"], check=True, timeout=ros.PATIENCE_S)
    probe.until(lambda: len(clouds) == 10)
    assert ros.stamps_ms(clouds) == list(range(0, 1000, 100))
    assert error_m(ros, clouds[-1], (0, 0, 0.1 + 0.6)) < 0.03


@pytest.mark.parametrize("variant", ["wheel odometry", "navigating by FAST-LIO"])
def test_the_gazebo_recipe_places_the_lidar_by_the_true_pose_whatever_else_is_on_tf(
    ros, probe, gazebo, follow, tmp_path, variant
):
    (tmp_path / "velodyne.yaml").write_text(recipe("yaml"))
    gazebo.spawn("robot", (2, 0, 0), "", link="base_footprint")
    node = follow(words=["--params-file", str(tmp_path / "velodyne.yaml")])
    clouds = probe.listen("/velodyne_points")
    tree = {child: (parent, "static" in by) for parent, child, by in re.findall(r"(\w+) -> (\w+)(.*)", recipe("text"))}
    if variant == "navigating by FAST-LIO":
        tree |= {"camera_init": ("odom", True), "base_footprint": ("body", True)}
    del tree["velodyne"]
    for child, (parent, is_static) in tree.items():
        sent = ros.transform(parent, child, 0, (0.25, 0, 0) if child == "base_link" else (3, 3, 3))
        probe.send(*(("/tf_static", sent, ros.LATCHED) if is_static else ("/tf", sent)))
    probe.until(lambda: all(map(node.rig.poses.parent_of, tree)))
    gazebo.send(0, 50, 100)
    assert np.nanmedian(ros.xyz(probe.until(lambda: clouds)[0])[:, 0]) == pytest.approx(9 - 2.25, abs=0.01)


def test_the_fast_lio_settings_for_an_ouster_give_finite_points_in_the_mounts_frame(ros, probe, start, world):
    settings = re.findall(r"`(organized|point_cloud_frame): (\w+)`", (ROOT / "docs/recipes.md").read_text())
    words = ["--params-file", str(ROOT / "config/robot.yaml")]
    ouster = {"velodyne.model": "ouster_os1", "velodyne.farRangeM": 9.0}  # some beams reach no wall
    start(world, ouster | {f"velodyne.{name}": value for name, value in settings}, words, pose_timeout=30)
    clouds = probe.listen("/velodyne_points")
    drive(ros, probe, "base_link", (2, 3, 0))
    cloud = probe.until(lambda: clouds)[0]
    assert (cloud.header.frame_id, np.isfinite(ros.xyz(cloud)).all()) == ("velodyne", True)
    assert error_m(ros, cloud, (2, 3, 0.6)) < 0.03


def test_the_autoware_recipe_has_every_lidar_of_the_kit_and_takes_their_mounts_from_tf(
    ros, probe, start, world, tmp_path
):
    (tmp_path / "autoware.yaml").write_text(recipe("yaml", "## Autoware"))
    start(world, words=["--params-file", str(tmp_path / "autoware.yaml")], pose_timeout=30)
    mounts = {"top": (1, 0, 2), "left": (1, 0.5, 1.5), "right": (1, -0.5, 1.5), "rear": (-1, 2, 0.5)}
    clouds = {name: probe.listen(f"/sensing/lidar/{name}/pointcloud_raw_ex") for name in mounts}
    for name, mount in mounts.items():
        probe.send("/tf_static", ros.transform("base_link", f"velodyne_{name}", 0, mount), ros.LATCHED)
    drive(ros, probe, "base_link", (0, 3, 0))
    probe.until(lambda: all(clouds.values()))
    for name, (cloud,) in clouds.items():
        assert (cloud.header.frame_id, cloud.point_step) == (f"velodyne_{name}", 32)
        assert ros.stamps_ms([cloud])[0] < 10  # within the concatenator's noise window
        assert error_m(ros, cloud, np.add(mounts[name], (0, 3, 0))) < 0.03


def test_the_split_example_gives_each_node_one_sensor(start):
    for name, sensor in (("first", "lidar"), ("second", "radar")):
        words = ["-r", f"__node:={name}", "--params-file", str(ROOT / "config/split.yaml")]
        assert list(start(STREET, words=words, clock="external").wire.sensors) == [sensor]


def test_the_launch_file_starts_the_node(ros, probe, device, room, tmp_path):
    pytest.importorskip("ros2launch")
    stage = room.rename(tmp_path / 'it\'s a "room": #1.usda')
    arguments = f"stage:={stage}", f"device:={device}", "clock:=internal", "namespace:=robot"
    command = "ros2", "launch", "sensor_sim", "sensor_sim.launch.py", *arguments
    prefixes = {"AMENT_PREFIX_PATH": os.pathsep.join([sys.prefix, os.environ["AMENT_PREFIX_PATH"]])}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | prefixes) as launch:
        try:
            assert probe.until(probe.listen("/robot/lidar/points").copy)[0].width == 3 * 360
        finally:
            launch.send_signal(signal.SIGINT)
    assert launch.returncode == 0


def test_each_of_the_node_s_own_parameters_is_a_launch_argument():
    source = (ROOT / "launch/sensor_sim.launch.py").read_text()  # importing it takes launch, which has no wheel
    arguments = ast.literal_eval(re.search(r"^PARAMETERS = (\{.*?^\})", source, re.DOTALL | re.MULTILINE)[1])
    assert set(arguments) == {*setting_names(NodeSettings), *setting_names(Options), *WEATHER_PARAMETERS}


def test_the_node_takes_its_parameters_as_the_text_that_launch_writes(start, room, tmp_path):
    values = {"ground_truth": "true", "seed": "3", "stage_xyz": "1 2 3", "max_lag": "1"}
    (tmp_path / "launch.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": values}}))
    node = start(room, words=["--params-file", str(tmp_path / "launch.yaml")])
    assert (node.rig.options.ground_truth, node.rig.options.seed, node.rig.options.stage_xyz) == (True, 3, (1, 2, 3))


@pytest.mark.parametrize(("words", "loops"), [([], True), (["-p", "loop:=false"], False)])
def test_the_stage_parameter_may_name_the_demo(ros, device, words, loops):
    with ros.node_thread(["-p", "stage:=demo", *words], {"device": device}) as node:
        assert (node.settings.stage, node.rig.options.loop) == (str(STREET), loops)


def test_the_manual_gives_each_parameter_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| `?([\w.]*)`? ?\|", (ROOT / "docs/ros.md").read_text(), re.MULTILINE))
    for setting in fields(NodeSettings):
        assert (yaml.safe_load(rows[setting.name]) if rows[setting.name] else "") == setting.default
