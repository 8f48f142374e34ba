"""Isaac Sim's older and stock sensors. The expected beams follow from the rules in its public source."""

import json

import numpy as np
import pytest
from pxr import Usd
from stages import read

from sensor_sim import Simulator, presets
from sensor_sim.cli import main
from sensor_sim.importers import open_world
from sensor_sim.sensors.attributes import Authored

CORE = "omni:sensor:Core:"
STOCK = "https://host.invalid/Assets/Isaac/5.1/Isaac/Sensors"
PLUGIN = 'string sensorModelPluginName = "omni.sensors.nv.{}.plugin"'


@pytest.fixture
def world(tmp_path):
    """Writes a stage whose prims stand at the centre of a sphere of 3 m."""

    def write(text, metres=1, up="Z"):
        room = f'def Sphere "Room" {{ double radius = {3 / metres}; }}'
        (tmp_path / "world.usda").write_text(f'#usda 1.0\n(metersPerUnit = {metres}; upAxis = "{up}")\n{room}\n{text}')
        return tmp_path / "world.usda"

    return write


def physx(name="Lidar", **values):
    lines = (f"{'bool' if isinstance(value, bool) else 'float'} {key} = {value:g}" for key, value in values.items())
    return f'def Lidar "{name}" {{\n' + "\n".join(lines) + "\n}\n"


def camera(config, plugin="lidar.lidar_core", more=""):
    return f'def Camera "Lidar" {{ {PLUGIN.format(plugin)}\nstring sensorModelConfig = "{config}"\n{more}\n}}\n'


def beams(path, device, seconds=0.1, **options):
    """The azimuth, elevation and range of each point of the first scan, and the number of scans."""
    (product,) = Simulator(open_world(path, **options), device).step(seconds).values()
    return read(product.frames[0])["Coordinates"], len(product.frames)


def off_by(angles, expected):
    return np.abs((angles - expected + 180) % 360 - 180).max()


@pytest.mark.parametrize(
    ("values", "azimuths", "elevations", "scans"),
    [
        ({}, -180 + 0.4 * np.arange(900), 15 - 4 * np.arange(8), 2),
        ({"horizontalFov": 270, "horizontalResolution": 0.25, "highLod": False}, np.arange(-135, 135, 0.25), [0], 2),
        ({"horizontalFov": 61, "horizontalResolution": 2, "yawOffset": 90, "verticalResolution": 15,
          "rotationRate": 99}, 59.5 + 2 * np.arange(30), [15, 0, -15], 3),
        ({"horizontalFov": 0, "verticalFov": 0, "rotationRate": 10}, [-0.2], [2, -2], 1),
    ],
)  # fmt: skip
def test_a_physx_lidar_fires_its_grid(world, device, values, azimuths, elevations, scans):
    points, count = beams(world(physx(**values)), device)
    grid = points.reshape(len(azimuths), len(elevations), 3)
    assert count == scans
    assert off_by(grid[..., 0], np.array(azimuths)[:, None]) < 1e-3
    assert off_by(grid[..., 1], np.array(elevations)) < 1e-3
    assert np.abs(grid[..., 2] - 3).max() < 1e-4


def test_a_physx_lidar_starts_at_its_least_range_in_metres_and_stops_at_any_surface(world, device):
    glass = """def Material "Glass" { token omni:simready:nonvisual:base = "clear_glass"; }
    def Sphere "Dome" (apiSchemas = ["MaterialBindingAPI"]) { double radius = 100\nrel material:binding = </Glass>; }
    def Sphere "Body" { double radius = 70; }\n"""
    points, _ = beams(world(glass + physx(minRange=0.8, maxRange=90), metres=0.01, up="Y"), device)
    assert len(points) == 900 * 8
    assert np.abs(points[:, 2] - 1).max() < 1e-4


def test_a_physx_lidar_that_does_not_turn_scans_at_once_sixty_times_a_second(world, device):
    frames = Simulator(open_world(world(physx(rotationRate=0))), device).step(0.1)["/Lidar"].frames
    assert len(frames) == 6
    assert not read(frames[-1])["TimeOffsetNs"].any()


def test_a_step_that_does_not_divide_a_turn_is_rounded_and_logged(world, device, caplog):
    points, _ = beams(world(physx(horizontalResolution=0.7, highLod=False)), device)
    assert off_by(points[:, 0], -180 + 0.7 * np.arange(514)) < 0.35
    assert "0.700389 degrees apart" in caplog.text


def test_a_camera_runs_the_profile_that_it_names_even_if_that_is_a_stock_name(tmp_path, world, device):
    emitters = {"azimuthDeg": [0, 0], "elevationDeg": [-5, 20], "fireTimeNs": [0, 0]}
    profile = {"scanType": "rotary", "nearRangeM": 0.1, "farRangeM": 9, "scanRateBaseHz": 10, "reportRateBaseHz": 40}
    (folder := tmp_path / "isaac/data/lidar_configs/SLAMTEC").mkdir(parents=True)
    profile |= {"numberOfEmitters": 2, "emitterStates": [emitters]}
    (folder / "RPLIDAR_S2E.json").write_text(json.dumps({"profile": profile}))
    points, _ = beams(world(camera("RPLIDAR_S2E")), device, asset_roots=[folder.parent])
    assert off_by(points[:, 0], np.repeat([0, -90, 180, 90], 2)) < 0.1
    assert off_by(points[:, 1], np.tile([-5, 20], 4)) < 0.1


@pytest.mark.parametrize(
    ("config", "asset", "preset"),
    [
        ("Hesai_XT32_SD10", "HESAI/XT32_SD10/HESAI_XT32_SD10.usd", "hesai_xt32"),
        ("RPLIDAR_S2E", "Slamtec/RPLidar_S2e.usd", "rplidar_s2e"),
        ("Velodyne_VLS128", "Ouster/VLS_128/Ouster_VLS_128.usd", "velodyne_vls128"),
        ("OS2_REV7_128ch10hz1024res", "Ouster/OS2/OS2.usd", "ouster_os2"),
    ],
)
def test_a_stock_sensor_is_its_preset_with_isaac_sims_axes(world, caplog, config, asset, preset):
    for text in (camera(config), f'def Xform "Lidar" (references = @{STOCK}/{asset}@) {{}}'):
        caplog.clear()
        stage = open_world(world(text))
        values = Authored.of(stage.GetPrimAtPath("/Lidar")).values
        assert values["sensorSim:axes"] == "iso"
        for name, value in presets.values(preset).items():
            assert values[name] == value if isinstance(value, str) else np.allclose(values[name], value, atol=0.01)
        assert f"runs as the preset {preset}" in caplog.text


def test_an_ousters_variant_sets_its_mode_and_the_stages_own_edits_hold(world, device):
    text = f"""def "Top" (payload = @{STOCK}/Ouster/OS1/OS1.usd@
    variants = {{string sensor = "OS1_REV6_32ch20hz512res"}})
    {{ over "sensor" {{ float {CORE}rangeAccuracyM = 0; }}\n}}"""
    frames = Simulator(open_world(world(text)), device).step(0.1)["/Top/sensor"].frames
    cloud = read(frames[0])
    assert (len(frames), len(cloud["ChannelId"]), cloud["ChannelId"].max()) == (2, 32 * 512, 31)
    assert np.abs(cloud["Coordinates"][:, 2] - 3).max() < 1e-3


def test_the_stock_tim781_faces_the_way_of_its_profile(world, device):
    azimuths = beams(world(camera("SICK_tim781")), device)[0][:, 0]
    assert off_by(azimuths, 90) == pytest.approx(135, abs=0.01)


@pytest.mark.parametrize(("name", "rings"), [("Example_Rotary", 32), ("Example_Rotary_2D", 1)])
def test_nvidias_examples_run(world, device, name, rings):
    points, _ = beams(world(f'def OmniLidar "Lidar" (references = @{STOCK}/NVIDIA/{name}.usda@) {{}}'), device)
    assert len(np.unique(points[:, 1].round(1))) == rings


def test_a_stock_asset_that_is_found_is_used_as_it_is(tmp_path, world):
    (tmp_path / "OS1.usd").write_text('#usda 1.0\n(defaultPrim = "A")\ndef Cube "A" {}')
    stage = open_world(world(f'def "Top" (references = @{STOCK}/Ouster/OS1/OS1.usd@) {{}}'), [tmp_path])
    assert stage.GetPrimAtPath("/Top").GetTypeName() == "Cube"


def test_each_instance_of_a_robot_gets_its_sensors_and_the_users_layer_is_unchanged(world):
    robots = "".join(f'def "R{n}" (instanceable = true; references = </Robot>) {{}}\n' for n in range(2))
    stage = Usd.Stage.Open(str(world(f'class "Robot" {{ {physx("A")}{camera("TIM781")}}}\n{robots}')))
    sensors = [str(prim.GetPath()) for prim in open_world(stage).Traverse() if prim.GetTypeName() == "OmniLidar"]
    assert sensors == ["/R0/A", "/R0/Lidar", "/R1/A", "/R1/Lidar"]
    assert not stage.GetRootLayer().dirty


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (camera("Mine"), "put Mine.json beside the stage"),
        (camera("Example", "ultrasonic.wpm_ultrasonic"), "ultrasonic"),
        (camera("Mine", "radar.wpm_dmatapprox"), "radar sensor Mine"),
        ('def Generic "Lidar" {}\n', "Generic"),
        (physx(enabled=False), "`enabled` is false"),
        (physx(maxRange=float("nan")), "maxRange"),
        (physx(minRange=5, maxRange=1), "farRangeM"),
    ],
)
def test_a_sensor_that_cannot_run_is_named_and_the_others_do(world, caplog, text, cause):
    stage = open_world(world(text + physx("Good") + 'def Camera "Photo" { token cameraSensorType = "camera"; }'))
    (message,) = caplog.messages
    assert message.startswith("/Lidar is not simulated")
    assert cause in message
    assert [prim.GetName() for prim in stage.Traverse() if "Omni" in prim.GetTypeName()] == ["Good"]


def test_the_product_through_which_isaac_sim_rendered_a_lidar_is_no_error(world):
    render = """def RenderProduct "Saved" { rel camera = </Lidar>; rel orderedVars = </Colour>; }
    def RenderVar "Colour" { uniform string sourceName = "LdrColor"; }"""
    assert main(["check", str(world(camera("RPLIDAR_S2E") + render))]) == 0


def test_the_example_radar_looks_along_x(world):
    stage = open_world(world(camera("Example", "radar.wpm_dmatapprox")))
    authored = Authored.of(stage.GetPrimAtPath("/Lidar"))
    assert (authored.type_name, authored.values) == ("OmniRadar", {"sensorSim:axes": "iso"})


def test_a_converted_stage_gives_the_same_scans(tmp_path, world, device):
    path = world(f'def "Lidar" (references = @{STOCK}/Slamtec/RPLIDAR_S2E.usda@) {{}}')
    assert main(["convert", str(path), str(tmp_path / "out.usd")]) == 0
    assert np.array_equal(beams(path, device)[0], beams(tmp_path / "out.usd", device)[0])
