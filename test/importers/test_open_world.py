"""Choosing a file's importer, and writing any world as USD."""

import numpy as np
import pytest
from PIL import Image
from stages import scan

from sensor_sim import SensorSimError
from sensor_sim.cli import main
from sensor_sim.importers import is_world, open_world

SDF = """<sdf version="1.9"{}><world name="w"><model name="wall"><pose>3 0 0 0 0 0.3</pose><link name="l">
<visual name="v"><geometry><box><size>1 4 4</size></box></geometry></visual></link></model></world></sdf>"""
URDF = """<robot name="r"><link name="l"><visual><origin xyz="3 0 0"/>
<geometry><sphere radius="1"/></geometry></visual></link></robot>"""
WORLDS = {
    "a.WORLD": SDF.format(""),
    "a.sdf.xacro": SDF.format(' xmlns:xacro="http://www.ros.org/wiki/xacro"'),
    "sdf.xml": '<?xml version="1.0"?>\n<!-- not a <robot> -->' + SDF.format(""),
    "a.urdf": URDF,
    "urdf.xml": URDF,
    "mjcf.xml": '<mujoco><worldbody><geom type="box" size="1 1 1" pos="3 0 0"/></worldbody></mujoco>',
    "a.obj": "v 3 -5 -5\nv 3 5 -5\nv 3 0 5\nf 1 2 3\n",
    "map.yaml": "image: map.png\nresolution: 1\norigin: [2, -1, 0]\nnegate: 0\noccupied_thresh: 0.6\nfree_thresh: 0.2",
}


@pytest.mark.parametrize("name", WORLDS)
def test_a_converted_world_gives_the_same_scan(tmp_path, device, name):
    Image.new("L", (2, 2)).save(tmp_path / "map.png")
    (world := tmp_path / name).write_text(WORLDS[name])
    assert main(["convert", str(world), str(tmp_path / "out.usd")]) == 0
    rig = {"ground_truth": True, "lidar": {"model": "rplidar_s2e", "xyz": [0, 0, 0.2]}}
    before, after = (scan(path, device, rig=rig) for path in (world, tmp_path / "out.usd"))
    assert before["Counts"][0] > 100
    for channel in ("Coordinates", "Intensity", "InstanceId", "ClassId"):
        assert np.array_equal(before[channel], after[channel])


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", "distance_resolution: 1\nlasers: []"), ("db.xml", "<boost_serialization/>"), ("a.json", "{}")],
)
def test_a_calibration_is_no_world(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert not is_world(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("a.fbx", "x", r"not USD, nor \.sdf"), ("a.xml", "<scene/>", "starts with <sdf>"), ("a.sdf", "", "empty file")],
)
def test_a_file_that_is_no_world_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(SensorSimError, match=f"{name}.*{cause}"):
        open_world(tmp_path / name)


def test_a_world_may_be_named_by_its_uri(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/a.urdf").write_text(URDF)
    assert main(["check", "package://site/a.urdf", "-p", f"asset_roots:={tmp_path}", "-p", "a.model:=rplidar_s2e"]) == 0
    with pytest.raises(SensorSimError, match="package://site/b.urdf is not on this machine"):
        open_world("package://site/b.urdf", tmp_path)
