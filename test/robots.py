"""A robot whose arm swings a pole about its lidar, and the ranges that the lidar must then measure."""

import numpy as np

BEAMS, POLE_M = 720, 0.1
XACRO = f"""<robot name="swing" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="reach" default="1"/>
  <link name="footprint"/>
  <link name="base"><visual><geometry><box size="1 1 0.2"/></geometry></visual></link>
  <link name="laser"><visual><geometry><box size="0.8 0.8 0.1"/></geometry></visual></link>
  <link name="arm"/>
  <link name="pole"><visual><geometry><cylinder radius="{POLE_M}" length="2"/></geometry></visual></link>
  <joint name="lift" type="fixed"><parent link="footprint"/><child link="base"/><origin xyz="0 0 0.2"/></joint>
  <joint name="mount" type="fixed"><parent link="base"/><child link="laser"/><origin xyz="0 0 0.3"/></joint>
  <joint name="swing" type="continuous"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/></joint>
  <joint name="slide" type="prismatic"><parent link="arm"/><child link="pole"/><origin xyz="$(arg reach) 0 0"/></joint>
  <gazebo reference="laser"><sensor name="lds" type="gpu_lidar">
    <topic>scan</topic><gz_frame_id>laser</gz_frame_id><update_rate>10</update_rate>
    <lidar><range><min>0.05</min><max>3</max></range><scan><horizontal>
      <samples>{BEAMS}</samples><min_angle>-3.1</min_angle><max_angle>3.1</max_angle>
    </horizontal></scan></lidar>
  </sensor></gazebo>
</robot>"""


def assert_sees_pole(scan, angle, reach_m=1):
    """The scan has the pole's circle, and nothing else."""
    off = np.linspace(-3.1, 3.1, BEAMS) - angle
    beside_m, along_m = reach_m * np.sin(off), reach_m * np.cos(off)
    hits = (abs(beside_m) < POLE_M) & (along_m > 0)
    expected = np.where(hits, along_m - np.sqrt(abs(POLE_M**2 - beside_m**2)), np.inf)
    clear = abs(abs(beside_m) - POLE_M) > 1e-3
    np.testing.assert_allclose(np.asarray(scan.ranges)[clear], expected[clear], atol=2e-3)
