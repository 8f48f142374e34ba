"""The node serves the ray sensor that an SDF world declares."""

import pytest

WORLD = """<sdf version="1.9"><world name="site"><model name="robot"><link name="base">
  <visual name="wall"><pose>4.5 0 0 0 0 0</pose><geometry><box><size>1 9 9</size></box></geometry></visual>
  <sensor name="lds" type="gpu_lidar"><topic>scan</topic><gz_frame_id>base_scan</gz_frame_id>
    <update_rate>5</update_rate><lidar><scan><horizontal><samples>360</samples><max_angle>6.28</max_angle></horizontal></scan>
    <range><min>0.1</min><max>8</max></range></lidar>
  </sensor></link></model></world></sdf>"""


def test_it_publishes_on_the_declared_topic_as_soon_as_each_scan_is_due(ros, probe, start, tmp_path):
    (tmp_path / "site.sdf").write_text(WORLD)
    start(tmp_path / "site.sdf")
    scans = probe.listen("/scan", "sensor_msgs/msg/LaserScan")
    probe.clock(0, *range(10, 601, 10))
    probe.until(lambda: len(scans) == 3)
    assert ros.stamps_ms(scans) == [200, 400, 600]
    assert {(scan.header.frame_id, len(scan.ranges)) for scan in scans} == {("base_scan", 360)}
    assert scans[0].ranges[0] == pytest.approx(4)
