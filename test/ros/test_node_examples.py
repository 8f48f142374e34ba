"""Runs the shipped parameter files, the launch files and the manual's recipes."""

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

ROOT = Path(__file__).parents[2]


def recipe(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    return text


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
    landed_m = (0, 0, 0.1 + 0.6)  # the box has fallen onto the plane
    assert np.median(stages.distance_to_room(ros.xyz(clouds[-1]) + landed_m)) < 0.03
    links = {(entry.header.frame_id, entry.child_frame_id) for entry in fixed}
    assert links == {("base_link", "velodyne"), ("base_link", "laser")}
    assert yaml.safe_load(view.read_text())["Visualization Manager"]["Global Options"]["Fixed Frame"] == "base_link"


def test_the_autoware_recipe_takes_its_mount_from_tf(ros, probe, start, world, tmp_path):
    (tmp_path / "autoware.yaml").write_text(recipe("yaml"))
    start(world, words=["--params-file", str(tmp_path / "autoware.yaml")], pose_timeout=30)
    clouds = probe.listen("/sensing/lidar/top/pointcloud_raw_ex")
    probe.send("/tf_static", ros.transform("base_link", "velodyne_top", 0, (1, 0, 2)), ros.LATCHED)
    for time_ns in (0, 10**8):
        odometry = ros.message_class("nav_msgs/msg/Odometry")(child_frame_id="base_link")
        ros.set_stamp(odometry.header.stamp, time_ns)
        odometry.pose.pose.position.y = 3.0
        probe.send("/ground_truth", odometry)
    probe.clock(0, 100)
    cloud = probe.until(lambda: clouds)[0]
    assert (cloud.header.frame_id, cloud.point_step) == ("velodyne_top", 32)
    assert np.median(stages.distance_to_room(ros.xyz(cloud) + (1, 3, 2))) < 0.03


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


def test_the_manual_gives_each_parameter_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| `?([\w.]*)`? ?\|", (ROOT / "docs/ros.md").read_text(), re.MULTILINE))
    for setting in fields(NodeSettings):
        assert type(setting.default)(rows[setting.name]) == setting.default
