"""The node with a `robot`, fed as robot_state_publisher or a driver would feed it."""

import math

import pytest
from robots import XACRO, assert_sees_pole
from stages import new_stage


@pytest.mark.parametrize("source", ["tf", "joint states", "nobody"])
def test_the_arm_shadows_the_lidar(ros, probe, start, save, tmp_path, source):
    from sensor_msgs.msg import JointState
    from std_msgs.msg import String

    if source == "tf":
        robot = "robot_description"
        probe.node.create_publisher(String, robot, ros.LATCHED).publish(String(data=XACRO))
    else:
        (robot := tmp_path / "swing.xacro").write_text(XACRO)
    start(save(new_stage()), robot=str(robot), pose_timeout=60)
    scans = probe.listen("/scan", "sensor_msgs/msg/LaserScan")
    for step in range(4):
        time_ns, angle = step * 10**8, step / 2
        if source == "tf":
            turn = 0, 0, math.sin(angle / 2), math.cos(angle / 2)
            probe.send("/tf", ros.transform("base", "arm", time_ns, (0, 0, 0), turn))
        elif source == "joint states":
            state = JointState(name=["swing"], position=[angle])
            ros.set_stamp(state.header.stamp, time_ns)
            probe.send("/joint_states", state, ros.BEST_EFFORT)
        probe.send("/tf", ros.transform("world", "footprint", time_ns, (step / 10, 0, 0)))
    probe.clock(0, 100, 200, 300)
    probe.until(lambda: len(scans) == 3)
    for step, scan in enumerate(scans, 1):
        assert_sees_pole(scan, 0 if source == "nobody" else step / 2)
