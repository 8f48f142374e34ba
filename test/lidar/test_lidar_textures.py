"""Which sensors see colours and cut-outs, through the public interface."""

import logging

import numpy as np
import pytest
from looks import picture, preview, set_primvar, textured
from pxr import UsdShade
from stages import add_lidar, add_wall, author, new_stage, read

import sensor_sim
from sensor_sim import cli
from sensor_sim.presets.authoring import define_sensor

# From the left, as the sensors see it: white, black, and clear.
STRIPES = np.repeat([[(255, 255, 255, 255), (0, 0, 0, 255), (0, 0, 0, 0)]], 100, axis=1)
STRIPE_Y_M = 2, 0, -2
FENCE_M, WALL_M = 5, 8


def fenced(image, **labels):
    stage = new_stage()
    fence = add_wall(stage, "/Fence", (FENCE_M, 0, 0), (6, 6))
    set_primvar(fence, "st", "texCoord2f[]", [(1, 0), (1, 1), (0, 1), (0, 0)], "vertex")
    material = textured(stage, image, alpha="a")
    author(material.GetPrim(), "omni:simready:nonvisual:", **labels)
    UsdShade.MaterialBindingAPI.Apply(fence).Bind(material)
    add_wall(stage, "/Wall", (WALL_M, 0, 0))
    return stage


def stripes(points, intensity):
    """For each stripe: how far away the points behind its middle are, and their intensity."""
    x, y, z = points.T
    with np.errstate(all="ignore"):
        chosen = [(x > 1) & (abs(y / x * FENCE_M - middle) < 0.5) & (abs(z / x) < 0.05) for middle in STRIPE_Y_M]
    return np.transpose([(np.median(x[each]), np.median(intensity[each])) for each in chosen])


def stripes_of(sim, path):
    cloud = read(sim.step(0.1)[path].frames[-1])
    return stripes(cloud["Coordinates"], cloud["Intensity"])


@pytest.fixture
def image(tmp_path):
    return picture(tmp_path / "stripes.png", STRIPES)


def test_a_preset_sees_textures_and_their_edits_and_a_plain_prim_beside_it_does_not(device, image):
    stage = fenced(image)
    author(define_sensor(stage, "/Preset", "velodyne_vlp16"), "omni:sensor:Core:", elementsCoordsType="CARTESIAN")
    add_lidar(stage, "/Plain")
    sim, alone = sensor_sim.Simulator(stage, device=device), new_stage()
    ranges_m, albedos = stripes_of(sim, "/Preset")
    assert ranges_m == pytest.approx([FENCE_M, FENCE_M, WALL_M], abs=0.02)
    assert albedos == pytest.approx([0.84, 0.04, 0.15], rel=0.1, abs=0.01)
    add_wall(alone, "/Fence", (FENCE_M, 0, 0), (6, 6)), add_lidar(alone, "/Plain")
    assert stripes_of(sim, "/Plain") == pytest.approx(stripes_of(sensor_sim.Simulator(alone, device=device), "/Plain"))
    stage.GetPrimAtPath("/Look/Texture").GetAttribute("inputs:file").Set(
        str(picture(image.with_name("b.png"), STRIPES[:, ::-1]))
    )
    assert stripes_of(sim, "/Preset")[0] == pytest.approx([WALL_M, FENCE_M, FENCE_M], abs=0.02)


def test_a_plain_prim_sees_textures_once_it_uses_visual_inputs(device, image):
    lidar = add_lidar(stage := fenced(image))
    sim = sensor_sim.Simulator(stage, device=device)
    before = stripes_of(sim, "/Lidar")
    assert (before[0], sim.scene.atlas) == (pytest.approx(FENCE_M), None)
    author(lidar, "omni:sensor:LidarWpm:", useVisualMaterialInputs=True)
    sim.step(0.1)
    ranges_m, intensities = stripes_of(sim, "/Lidar")
    assert ranges_m == pytest.approx([FENCE_M, FENCE_M, WALL_M])
    assert (intensities / before[1])[:2] == pytest.approx([0.84 / 0.15, 0.04 / 0.15], rel=0.02)


def test_paint_takes_its_colours_mean_under_visual_inputs(device):
    add_lidar(stage := new_stage(), useVisualMaterialInputs=True)
    wall = add_wall(stage, "/Wall", (FENCE_M, 0, 0), material=("calibration_lambertian", "none"))
    sim = sensor_sim.Simulator(stage, device=device)
    before = stripes_of(sim, "/Lidar")[1]
    preview(stage, UsdShade.MaterialBindingAPI(wall).GetDirectBinding().GetMaterialPath(), diffuseColor=(0.9, 0.0, 0.0))
    assert stripes_of(sim, "/Lidar")[1] / before == pytest.approx(2, rel=0.02)


def test_a_batch_of_presets_that_is_added_later_sees_textures_and_ideal_rays_do_not(device, image):
    sim = sensor_sim.Simulator(fenced(image, base="concrete"), device=device)
    rays = sim.add_sensors(sensor_sim.Rays([(FENCE_M, STRIPE_Y_M[2], 0)]), count=1)
    rays.set_poses(np.zeros((1, 3)))
    sim.step(0.1)
    lidars = sim.add_sensors("velodyne_vlp16", count=2)
    lidars.set_poses(np.zeros((2, 3)))
    sim.step(0.2)
    points, intensity, ideal = map(np.asarray, (lidars.points, lidars.intensity, rays.ranges))
    ranges_m, albedos = stripes(points[1], intensity[1])
    assert ranges_m == pytest.approx([FENCE_M, FENCE_M, WALL_M], abs=0.02)
    assert albedos[:2] == pytest.approx(np.sqrt(0.33 * np.array([0.84, 0.04])), rel=0.15)
    assert ideal == pytest.approx(np.hypot(FENCE_M, STRIPE_Y_M[2]))


@pytest.mark.parametrize("model", ["velodyne_vlp16", None])
def test_check_names_a_missing_texture_once(tmp_path, image, capsys, caplog, model):
    stage = fenced(tmp_path / "lost.png")
    UsdShade.MaterialBindingAPI.Apply(stage.GetPrimAtPath("/Wall")).Bind(textured(stage, image, "/Other"))
    if model:
        define_sensor(stage, "/Lidar", model)
    stage.Export(str(tmp_path / "a.usda"))
    assert cli.main(["check", str(tmp_path / "a.usda")]) == 0
    report = capsys.readouterr().out
    assert (report.count("lost.png is not found"), "Textures   1 image" in report) == (1, True)
    with caplog.at_level(logging.WARNING):
        sensor_sim.Simulator(tmp_path / "a.usda", device="cpu").step(0.3)
    assert sum("lost.png" in message for message in caplog.messages) == bool(model)
