import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import stages

from sensor_sim import cli
from sensor_sim.compute.cache import cache_folder

FIELDS = (
    "x",
    "y",
    "z",
    "intensity",
    "TimeOffsetNs",
    "ChannelId",
    "MaterialId",
    "EchoId",
    "FiringPatternIndex",
    "Flags",
)


def assert_ends_cleanly(process, number):
    process.send_signal(number)
    _, log = process.communicate(timeout=2)
    assert process.returncode == 0
    assert "Traceback" not in log


def test_the_node_follows_clock_in_another_process_and_its_points_lie_on_the_walls(ros, probe, device, room, tmp_path):
    stage = room.rename(tmp_path / 'it\'s a #1 "room": $(x).usda')
    with ros.node_process(
        "run", "--ros-args", "-p", f"stage:={stage}", "-p", f"device:={device}", stderr=subprocess.PIPE
    ) as node:
        clouds = probe.listen("/lidar/points")
        infos = probe.listen("/lidar/scan_info", "sensor_sim/msg/LidarScanInfo")
        _, fixed = probe.transforms()
        probe.clock(*range(0, 301, 10))
        probe.until(lambda: len(clouds) == len(infos) == 3 and fixed)
        assert_ends_cleanly(node, signal.SIGTERM)

    assert ros.stamps_ms(clouds) == [0, 100, 200]
    origin = fixed[0].transform.translation
    assert (fixed[0].header.frame_id, fixed[0].child_frame_id) == ("world", "lidar")
    for cloud, info in zip(clouds, infos, strict=True):
        points = ros.decode(cloud)
        assert (set(points.dtype.names), len(points)) == (set(FIELDS), 3 * 360)
        assert stages.distance_to_room(ros.xyz(cloud) + (origin.x, origin.y, origin.z)).max() < 1e-3
        ticks = np.repeat(np.arange(360), 3)
        assert points["TimeOffsetNs"] == pytest.approx(ticks / 360 * 1e8, abs=1)
        assert len(set(points["ChannelId"])) == 3
        assert (info.header, info.timestamp_ns) == (cloud.header, ros.nanoseconds(cloud.header.stamp))
        assert list(info.frame_start_pos_m) == pytest.approx([1, 2, 0.5])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_the_demo_publishes_and_a_signal_leaves_its_recording_readable(ros, probe, device, tmp_path, cleanup, number):
    from rosbags.highlevel import AnyReader

    words = "demo", "--device", device, "--ros-args", "-p", f"record:={tmp_path / 'bag'}"
    cleanup.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))  # even under nohup
    with ros.node_process(*words, stderr=subprocess.PIPE) as node:
        lidar, radar = probe.listen("/lidar/points"), probe.listen("/radar/points")
        probe.until(lambda: lidar and any(cloud.width for cloud in radar))
        assert_ends_cleanly(node, number)
    assert lidar[0].width * lidar[0].height > 10_000
    with AnyReader([tmp_path / "bag"]) as reader:
        assert reader.topics["/lidar/points"].msgcount >= len(lidar)


def recorded_clouds(bag):
    from rosbags.highlevel import AnyReader

    with AnyReader([bag]) as reader:
        return reader.topics["/lidar/points"].msgcount


def test_a_killed_node_s_recording_is_repaired_with_all_but_its_last_second(ros, probe, device, room, tmp_path):
    words = "run", room, "--device", device, "--ros-args", "-p", f"record:={tmp_path / 'bag'}"
    with ros.node_process(*words, "-p", "clock:=internal") as node:
        clouds = probe.listen("/lidar/points")
        probe.until(lambda: len(clouds) >= 20)
        assert cli.main(["repair", str(tmp_path / "bag")]) == 1
        node.kill()
    assert cli.main(["repair", str(tmp_path / "bag")]) == 0
    assert recorded_clouds(tmp_path / "bag") >= len(clouds) - 10


# It treats its child as launch does, for where launch is not installed.
LAUNCHER = """
import subprocess, sys, types
from sensor_sim.ros.launching import stop_on_sigterm
node = subprocess.Popen(sys.argv[1:])
stop_on_sigterm(types.SimpleNamespace(process_details={"pid": node.pid}, return_code=None))
node.wait()
"""


@pytest.mark.parametrize("first", ["the node", "a launcher", "launch"])
def test_stopping_a_container_closes_the_recording(ros, probe, device, room, tmp_path, first):
    """`docker stop` sends SIGTERM to the first process of a PID namespace. The rest are killed when that one ends."""
    container = ["unshare", "--map-root-user", "--pid", "--kill-child"]
    if device != "cpu":
        container.append("--mount-proc")  # as a container has: CUDA looks its threads up there
    if not shutil.which("unshare") or subprocess.run([*container, "true"], check=False).returncode:
        pytest.skip("needs PID namespaces")
    values = f"stage:={room}", f"device:={device}", "clock:=internal", f"record:={tmp_path / 'bag'}"
    command = [sys.executable, "-m", "sensor_sim.cli", "run", "--ros-args", *(w for v in values for w in ("-p", v))]
    environment = ros.child_environment()
    if first == "a launcher":
        command = [sys.executable, "-c", LAUNCHER, *command]
    elif first == "launch":
        pytest.importorskip("ros2launch")
        command = ["ros2", "launch", "sensor_sim", "sensor_sim.launch.py", *values]
        environment["AMENT_PREFIX_PATH"] += os.pathsep + sys.prefix
    with subprocess.Popen([*container, *command], stdin=subprocess.DEVNULL, env=environment) as outside:
        try:
            probe.until(probe.listen("/lidar/points").copy)
            (inside,) = psutil.Process(outside.pid).children()
            inside.terminate()
            outside.wait(10)
        finally:
            outside.kill()
    assert recorded_clouds(tmp_path / "bag") > 0


def test_the_node_runs_with_no_home(ros, probe, device, room, monkeypatch):
    monkeypatch.setenv("SENSOR_SIM_CACHE", str(cache_folder()))
    for name in ("HOME", "ROS_HOME", "ROS_LOG_DIR"):
        monkeypatch.delenv(name, raising=False)
    with ros.node_process("run", room, "--device", device, "--ros-args", "-p", "clock:=internal") as node:
        clouds = probe.listen("/lidar/points")
        probe.until(lambda: clouds or node.poll() is not None)
    assert clouds


def test_the_node_takes_accented_paths_and_frames_in_an_ascii_locale(ros, probe, device, room):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = "--device", device, "-p", "clock:=internal", "-p", "lidar.frame_id:=tête"
    with ros.node_process("run", room.rename(room.with_name("pièce.usda")), *words, env=ascii_only) as node:
        clouds = probe.listen("/lidar/points")
        probe.until(lambda: clouds or node.poll() is not None)
    assert clouds[0].header.frame_id == "tête"


def test_a_signal_ends_the_node_while_it_compiles(ros, device, room, tmp_path):
    cold = {"SENSOR_SIM_CACHE": str(tmp_path / "empty cache")}
    with ros.node_process("run", room, "--device", device, stderr=subprocess.PIPE, env=cold) as node:
        assert any("loading" in line for line in node.stderr)
        time.sleep(0.5)
        assert_ends_cleanly(node, signal.SIGINT)


def test_a_missing_stage_is_one_line_and_a_failure(ros, tmp_path):
    with ros.node_process("run", tmp_path / "absent.usda", stderr=subprocess.PIPE) as node:
        _, log = node.communicate(timeout=ros.PATIENCE_S)
    assert node.returncode == 1
    assert log.splitlines()[-1].startswith("sensor-sim: ")
    assert "absent.usda" in log.splitlines()[-1]
    assert "Traceback" not in log


def test_without_ros_the_node_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert cli.main(["demo"]) == 1
    assert "`ros` extra" in capsys.readouterr().err


def test_every_large_scan_arrives_with_little_shared_memory_while_other_subscribers_stall_and_die(ros, device, save):
    """With the node's own transport, in a private network, with Docker's 64 MB of /dev/shm."""
    prepare = 'ip link set lo up && mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", prepare, "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs network and mount namespaces, and iproute2")
    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, elevation=np.linspace(-20, 20, 128), rotPatternFiringResDeg=360 / 2048)
    script = Path(__file__).with_name("large_scans.py")
    subprocess.run([*isolated, sys.executable, script, save(stage), device], env=ros.child_environment(), check=True)
