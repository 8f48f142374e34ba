"""Ray sensors publish what ros_gz_bridge, or their ROS plugin, would."""

import numpy as np
import pytest
from messages import decoded, publish, records, start, xyz
from sdf_text import link, model, pose, visual, world

from sensor_sim import SensorSimError
from sensor_sim.importers import open_world, sdf
from sensor_sim.importers.locate import Locator

NAMED = "<topic>/scan</topic><gz_frame_id>base_scan</gz_frame_id>"


def sensor(more=NAMED, rays="", fan=(360, 0, 6.28), rows=(1, 0, 0), kind="gpu_lidar", name="lds", rate=10):
    angles = "<samples>{}</samples><min_angle>{}</min_angle><max_angle>{}</max_angle>"
    tag = "ray" if "ray" in kind else "lidar"
    return f"""<sensor name="{name}" type="{kind}"><update_rate>{rate}</update_rate>{more}<{tag}>{rays}
        <scan><horizontal>{angles.format(*fan)}</horizontal><vertical>{angles.format(*rows)}</vertical></scan>
        <range><min>0.3</min><max>8</max></range></{tag}></sensor>"""


def wall(x=4, more="", name="wall"):
    return model(pose(f"{x + 0.5} 0 0 0 0 0") + link(visual("<box><size>1 90 90</size></box>", more)), name)


def robot(content, name="robot"):
    return model(link(content, "base"), name)


def test_the_scan_and_the_cloud_have_the_beams_as_written(tmp_path, device):
    content = robot(sensor(NAMED + pose("1 0 0 0 0 0"), rows=(4, -0.3, 0.3)))
    found = publish(world(tmp_path, content + wall(more="<laser_retro>700</laser_retro>")), device)
    (scan,), (cloud,) = found["scan"], found["scan/points"]
    azimuth, elevation = np.meshgrid(np.linspace(0, 6.28, 360), np.linspace(-0.3, 0.3, 4))
    aims = np.dstack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    expected = np.where(aims[..., 0] > 3 / 8, 3 / aims[..., 0], np.inf)
    hit = expected < np.inf

    assert scan.header.frame_id == cloud.header.frame_id == "base_scan"
    assert (scan.angle_min, scan.angle_max, scan.angle_increment) == pytest.approx((0, 6.28, 6.28 / 359))
    assert (scan.range_min, scan.range_max, scan.time_increment) == pytest.approx((0.3, 8, 0))
    np.testing.assert_allclose(scan.ranges, expected[2], atol=1e-4)
    np.testing.assert_allclose(scan.intensities, 700 * hit[2], atol=1e-2)
    points = records(cloud)
    assert (cloud.point_step, [each.offset for each in cloud.fields]) == (32, [0, 4, 8, 16, 24])
    np.testing.assert_allclose(
        xyz(points).reshape(aims.shape), aims * np.where(hit, expected, np.nan)[..., None], atol=1e-4
    )
    assert (points["ring"] == np.arange(4)[:, None]).all()


def test_the_rate_and_the_noise(tmp_path, device):
    noise = "<noise><type>gaussian</type><mean>0.05</mean><stddev>0.02</stddev></noise>"
    _, sim, wire = start(world(tmp_path, robot(sensor(rays=noise, fan=(2000, -1, 1), rate=5)) + wall()), device)
    scans = decoded(message for _ in range(10) for message in wire.messages(sim.step(0.1)))["scan"]
    errors = np.array([scan.ranges for scan in scans]) - 4 / np.cos(np.linspace(-1, 1, 2000))
    assert len(scans) == 5
    assert not scans[0].intensities.any()
    for part in (errors[:, :300], errors[:, 850:1150]):  # far and near
        assert (part.mean(), part.std()) == pytest.approx((0.05, 0.02), abs=0.002)


def test_names_are_gazebos_by_default_and_a_rig_overrules_them(tmp_path):
    content = model(robot(sensor("", kind="lidar"), "head-1"), "robot")
    topic = "world/site/model/robot/model/head_1/link/base/sensor/lds/scan"
    assert publish(world(tmp_path, content), "cpu")[topic][0].header.frame_id == "robot/head-1/base/lds"
    found = publish(world(tmp_path, content), "cpu", lds={"topic": "front", "frame_id": "laser"})
    assert found["front"][0].header.frame_id == found[f"{topic}/points"][0].header.frame_id == "laser"


PLUGINS = {
    "ROS 2": (
        """<plugin name="laser" filename="libgazebo_ros_ray_sensor.so"><output_type>sensor_msgs/LaserScan</output_type>
        <ros><namespace>/bot</namespace><remapping>~/out:=scan</remapping></ros></plugin>""",
        ("bot/scan", "base", "LaserScan"),
    ),
    "ROS 1": (
        """<plugin name="laser" filename="libgazebo_ros_velodyne_laser.so">
        <topicName>/velodyne_points</topicName><frameName>velodyne</frameName></plugin>""",
        ("velodyne_points", "velodyne", "PointCloud2"),
    ),
}


@pytest.mark.parametrize(("plugin", "expected"), PLUGINS.values(), ids=PLUGINS)
def test_a_plugin_of_gazebo_classic_names_the_topic_and_frame(tmp_path, plugin, expected):
    topic, frame, kind = expected
    found = publish(world(tmp_path, robot(sensor(plugin, kind="ray"))), "cpu")
    assert found.keys() == {topic, "lds/scan_info", "/tf_static"}
    assert found[topic][0].header.frame_id == frame
    assert type(found[topic][0]).__name__.endswith(kind)


def test_sensors_that_share_a_topic_or_a_frame_are_told_apart(tmp_path, caplog):
    stage = world(tmp_path, robot(sensor(), "one") + robot(sensor() + sensor(name="rear"), "two"))
    sdf.add_model(stage.GetDefaultPrim(), robot(sensor(), "late"), Locator())
    frames = {name: each[0].header.frame_id for name, each in publish(stage, "cpu").items() if name.endswith("scan")}
    assert frames == {f"{each}scan": f"{each}base_scan" for each in ("", "two/", "two/base/rear/", "late/")}
    assert "another sensor has the frame 'base_scan' and the topic 'scan'" in caplog.text


def test_a_mask_hides_the_visuals_that_share_no_flag_with_it(tmp_path):
    flags = "<visibility_flags>{}</visibility_flags>"
    sensors = "".join(
        sensor(f"<topic>m{mask}</topic>", f"<visibility_mask>{mask}</visibility_mask>", name=f"s{mask}")
        for mask in (0, 1, 2, 4)
    )
    stage = world(
        tmp_path, robot(sensors) + wall(1, flags.format(0), "a") + wall(3, flags.format("0x3"), "b") + wall(6)
    )
    sdf.add_model(stage.GetDefaultPrim(), wall(1.5, flags.format(1), "spawned"), Locator())
    found = publish(stage, "cpu")
    assert [found[f"m{mask}"][0].ranges[0] for mask in (0, 1, 2, 4)] == pytest.approx([np.inf, 1.5, 3, 6])


def test_a_sensor_sees_out_of_its_body_and_through_what_is_too_near(tmp_path):
    body = visual("<box><size>2 2 2</size></box>") + visual("<cylinder><radius>1.5</radius></cylinder>", name="ring")
    post = visual("<box><size>0.1 0.1 0.1</size></box>", pose("0.2 0 0 0 0 0"), "post")
    mast = visual("<cylinder><radius>0.5</radius></cylinder>", pose("0 0 0.7 0 0 0"), "mast")
    content = robot(body + post + mast + sensor(fan=(1, 0, 0), rows=(2, 0, np.pi / 2)).replace("0.3<", "0.28<"))
    cloud = publish(world(tmp_path, content + wall()), "cpu")["scan/points"][0]
    assert xyz(records(cloud)) == pytest.approx(np.array([[4, 0, 0], [0, 0, 1.2]]), abs=1e-4)


def test_a_urdfs_sensor_sees_out_of_its_body_too(tmp_path):
    shape = '<visual><origin xyz="{} 0 0"/><geometry><box size="2 2 2"/></geometry></visual>'
    content = f'<link name="base">{shape.format(0)}{shape.format(5)}</link><gazebo reference="base">{sensor()}</gazebo>'
    (tmp_path / "robot.urdf").write_text(f'<robot name="robot">{content}</robot>')
    assert publish(open_world(tmp_path / "robot.urdf"), "cpu")["scan"][0].ranges[0] == pytest.approx(4)


def test_a_spawned_sensor_starts_and_outlives_what_it_masks(tmp_path, caplog):
    _, sim, wire = start(world(tmp_path, wall() + wall(1, "<visibility_flags>1</visibility_flags>", "veil")), "cpu")
    sim.step(0.1)
    sdf.add_model(sim.stage.GetDefaultPrim(), robot(sensor(rays="<visibility_mask>2</visibility_mask>")), Locator())
    assert decoded(wire.messages(sim.step(0.2)))["scan"][-1].ranges[0] == pytest.approx(4)
    caplog.clear()
    sim.stage.RemovePrim("/World/veil")
    assert decoded(wire.messages(sim.step(0.2)))["scan"][-1].ranges[0] == pytest.approx(4)
    assert not caplog.text


def test_laser_retro_only_ever_brightens_a_surface_for_a_real_lidar(tmp_path):
    def percent(retro):
        stage = world(tmp_path, wall(more=f"<laser_retro>{retro}</laser_retro>"))
        return publish(stage, "cpu", top={"model": "rplidar_s2e"})["top/scan"][0].intensities.max()

    assert np.array([percent(1), percent(200)]) / percent(0) == pytest.approx([1, 200 / 15], rel=1e-3)


def test_too_many_beams_are_refused(tmp_path):
    with pytest.raises(SensorSimError, match=r'world.sdf:3: <sensor name="lds"> has 10,000,000,000 beams'):
        world(tmp_path, robot(sensor(fan=(100_000, 0, 1), rows=(100_000, 0, 1))))
