import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    """The harness. A test is skipped only where ROS is neither asked for nor installed; a broken build fails it."""
    if os.environ.get("SENSOR_SIM_ROS", "installed" if find_spec("rclpy") else "none") == "none":
        pytest.skip("needs ROS 2")
    import harness

    harness.confine_to_loopback(tmp_path_factory.mktemp("ros_logs"))
    return harness


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def probe(ros, cleanup):
    return cleanup.enter_context(ros.Probe())


@pytest.fixture
def save(tmp_path):
    def export(stage, name="stage.usda"):
        stage.GetRootLayer().Export(str(tmp_path / name))
        return tmp_path / name

    return export


@pytest.fixture
def room(save):
    """A 10 Hz lidar of 3 x 360 beams, off the middle of the room."""
    import stages

    stage = stages.new_stage()
    stages.add_room(stage)
    stages.add_lidar(stage, at=(1, 2, 0.5), elevation=[-10, 0, 10])
    return save(stage)


@pytest.fixture
def start(ros, device, cleanup, monkeypatch):
    """Starts the node on a thread of this process, with parameters by keyword or in a dict."""
    monkeypatch.setattr("sensor_sim.ros.diagnostics.PERIOD_S", 0.1)

    def start_node(stage, parameters=None, words=(), **more):
        values = {"stage": str(stage), "device": device, **(parameters or {}), **more}
        return cleanup.enter_context(ros.node_thread(words, values))

    return start_node


@pytest.fixture
def gazebo(ros, tmp_path, cleanup, monkeypatch):
    """A stand-in for a running Gazebo, whose world has a wall at x = 9."""
    from fake_gazebo import FakeGazebo

    fake = FakeGazebo(tmp_path / "gazebo")
    cleanup.callback(fake.close)
    monkeypatch.setenv("PATH", str(fake.folder), os.pathsep)
    fake.spawn("wall", (10, 0, 0), "<visual><geometry><box><size>2 40 40</size></box></geometry></visual>")
    return fake


@pytest.fixture
def follow(gazebo, start, probe):
    """Starts the node beside that Gazebo, at time 0."""

    def start_node(parameters=None, **more):
        gazebo.send(0)
        node = start("gazebo://", parameters, **more)
        probe.until(lambda: node.clock.now_ns == 0)
        return node

    return start_node
