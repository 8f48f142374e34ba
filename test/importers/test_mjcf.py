"""MuJoCo models as worlds, against `mj_ray`."""

import sys

import mujoco
import numpy as np
import pytest
from PIL import Image
from world_files import cast, shader_inputs, simulator, write

from sensor_sim import SensorSimError
from sensor_sim.importers import open_world

EVERY_GEOM = """<mujoco><asset>
  <mesh name="wedge" vertex="0 0 0  1 0 0  0 1 0  0 0 1" scale="1 0.5 0.8"/>
  <hfield name="hills" nrow="3" ncol="4" size="0.6 0.5 1 0.2" elevation="0 1 4 2  3 0 5 1  2 6 0 1"/>
  <material name="unseen" rgba="1 1 1 0"/>
</asset><worldbody>
  <geom name="floor" type="plane" size="0 0 1" pos="0 0 -1"/>
  <geom type="plane" size="0.5 1 1" pos="1 0 -0.9"/>
  <geom type="hfield" hfield="hills" pos="-1 -1 0" euler="0 0 30"/>
  <geom size="5" material="unseen"/><geom size="4" rgba="1 1 1 0"/>
  <body name="left arm" pos="1 0 0" euler="20 30 40"><joint type="ball"/>
    <geom type="capsule" fromto="0 0 0 0.5 0.2 0" size="0.2"/>
    <geom type="box" size="0.1 0.2 0.3" pos="0 1 0" group="3"/>
    <body pos="0 0 1" euler="0 70 0"><joint ref="30"/>
      <geom type="ellipsoid" size="0.2 0.3 0.4"/><geom type="mesh" mesh="wedge" pos="0 -1 0"/>
    </body>
  </body>
  <body name="wheel" pos="-1 1 0">
    <geom type="cylinder" size="0.4 0.1" euler="50 0 0"/><geom size="0.2" pos="0 0 1"/>
  </body>
</worldbody></mujoco>"""


@pytest.mark.parametrize(("name", "encoding"), [("model.xml", "utf-8"), ("model.mjcf", "utf-16")])
def test_ranges_and_labels_are_those_of_mj_ray(tmp_path, device, name, encoding):
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(EVERY_GEOM))
    mujoco.mj_forward(model, data)
    rng, geom, expected, geoms = np.random.default_rng(0), np.zeros(1, np.int32), [], []
    origins = rng.uniform((-3, -3, -0.5), (3, 3, 3), (3000, 3))
    origins[np.hypot(*(origins[:, :2] + 1).T) < 0.8, 2] = 2  # none starts inside the height field
    directions = rng.uniform((-2, -2, -1), (2, 2, 1), (3000, 3)) - origins
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for origin, direction in zip(origins, directions, strict=True):
        expected.append(mujoco.mj_ray(model, data, origin, direction, None, 1, -1, geom))
        geoms.append(geom[0])
    ranges, classes = cast(simulator(write(tmp_path, name, EVERY_GEOM, encoding), device), origins, directions)
    assert np.where(np.isinf(ranges), -1, ranges) == pytest.approx(expected, abs=1e-3, rel=1e-5)
    labels = {-1: None, 0: "floor", 1: "", 2: "", 5: "left arm", 6: "left arm", 7: "body2", 8: "body2"}
    assert set(geoms) == {*labels, 9, 10}
    assert classes == [labels.get(each, "wheel") for each in geoms]


def test_what_means_nothing_to_rays_refuses_no_model(tmp_path, device):
    write(tmp_path, "elsewhere/part.obj", "v 0 0 1\nv 1 0 1\nv 0 1 1\nv 1 1 1\nf 1 2 3\nf 2 4 3")
    text = """<mujoco><asset><texture name="t" type="2d" file="lost.png"/><material name="m" texture="t"/>
      <mesh file="part.obj"/><mesh file="lost.stl"/></asset><worldbody><body name="b"><freejoint/>
      <inertial pos="0 0 0" mass="0" diaginertia="1 1 9"/><geom type="mesh" mesh="part" material="m"/>
      <geom type="mesh" mesh="lost"/></body></worldbody><actuator><motor joint="lost"/></actuator></mujoco>"""
    path, roots = write(tmp_path, "model.xml", text), [tmp_path / "elsewhere"]
    with pytest.raises(SensorSimError, match='lost.stl .<mesh name="lost"> in .*model.xml'):
        open_world(path, roots)
    sim = simulator(path, device, asset_roots=roots, skip_missing_assets=True)
    assert cast(sim, (0.3, 0.4, 3), (0, 0, -1)) == (pytest.approx([2]), ["b"])


def test_an_included_mesh_keeps_its_texture(tmp_path, monkeypatch):
    monkeypatch.setattr("sensor_sim.importers.looks.cache_folder", lambda: tmp_path)
    faces = "f 1/1 3/1 2/1\nf 1/1 2/1 4/1\nf 1/1 4/1 3/1\nf 2/1 3/1 4/1"
    write(tmp_path, "part.obj", f"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nvt 0.5 0.25\n{faces}")
    Image.new("RGB", (2, 2), "lime").save(tmp_path / "paint.png")
    assets = '<texture type="2d" file="paint.png"/><material name="m" texture="paint" rgba="1 0 0 0.5"/>'
    write(tmp_path, "assets.xml", f'<mujoco><asset>{assets}<mesh file="part.obj"/></asset></mujoco>')
    text = '<include file="assets.xml"/><worldbody><geom type="mesh" mesh="part" material="m"/></worldbody>'
    stage = open_world(write(tmp_path, "model.xml", f"<mujoco>{text}</mujoco>"))
    colour, opacity, texture = shader_inputs(stage, "/World/geom0/mesh")
    with Image.open(texture) as image:
        assert (colour, opacity, image.getpixel((0, 0))) == ((1, 0, 0), 0.5, (0, 255, 0))
    assert stage.GetPrimAtPath("/World/geom0/mesh/Mesh").GetAttribute("primvars:st").Get()[0] == (0.5, 0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<worldbody>", "model.xml:1: broken XML"),
        ('<worldbody><geom type="blob"/></worldbody>', "model.xml cannot be compiled.*blob.*geom"),
        ('<include file="model.xml"/>', "model.xml:1: <include>.*cycle"),
        ('<asset><hfield name="h" nrow="40000" ncol="40000" size="1 1 1 1"/></asset>', '<hfield name="h">.* limit'),
    ],
)
def test_a_bad_model_is_refused(tmp_path, text, message):
    with pytest.raises(SensorSimError, match=message):
        open_world(write(tmp_path, "model.xml", f"<mujoco>{text}</mujoco>"))


def test_without_mujoco_the_error_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.delitem(sys.modules, "sensor_sim.importers.mjcf_compiling", raising=False)
    monkeypatch.delitem(sys.modules, "sensor_sim.importers.mjcf", raising=False)
    with pytest.raises(SensorSimError, match="pip install mujoco"):
        open_world(write(tmp_path, "model.xml", "<mujoco/>"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<asset><model name="m" file="bad.xml"/></asset>', '<model name="m">.*cycle'),
        ('<replicate count="99999">' * 2 + "<geom/>" + "</replicate>" * 2, "<replicate>.*limit"),
    ],
)
def test_what_would_crash_or_stall_mujoco_is_refused_by_its_element(tmp_path, content, cause):
    with pytest.raises(SensorSimError, match=f"bad.xml:1: {cause}"):
        open_world(write(tmp_path, "bad.xml", f"<mujoco>{content}</mujoco>"))


def test_an_include_in_utf_16_is_refused_as_such(tmp_path):
    write(tmp_path, "part.xml", "<mujoco><worldbody/></mujoco>", "utf-16")
    with pytest.raises(SensorSimError, match=r"cannot include UTF-16; save .*part.xml as UTF-8"):
        open_world(write(tmp_path, "scene.xml", '<mujoco><include file="part.xml"/></mujoco>'))
