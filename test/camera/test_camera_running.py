"""Which cameras run and when, their live edits, `check`, and batches."""

import numpy as np
import pytest
from cameras import DEPTH, RANGE, add_camera, add_pictures, configure, opencv, output, rolling, shoot
from pxr import Gf, Sdf, UsdGeom
from scipy.spatial.transform import Rotation
from stages import add_lidar, add_room, add_wall, new_stage, place, read, scan

from sensor_sim import SensorSimError, Simulator
from sensor_sim.camera.model import MODEL
from sensor_sim.cli import main
from sensor_sim.engine import Engine
from sensor_sim.engine.products import find_products
from sensor_sim.registry import SENSOR_TYPES, SETTINGS
from sensor_sim.scene import Scene

VIEWPORT = "/Render/OmniverseKit/HydraTextures/omni_kit_widget_viewport_ViewportTexture_0"
CRATE = [(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], [(0, 1, 3), (0, 3, 2)]  # its face at x = -1


def room_with_camera(sources=(DEPTH,), **settings):
    stage = new_stage()
    add_room(stage)
    add_camera(stage, **settings)
    add_pictures(stage, sources)
    return stage


def windows(sim, seconds):
    return [(round(frame.start_time, 6), round(frame.end_time, 6)) for frame in sim.step(seconds)["/Product"].frames]


def depth(sim):
    return output(sim.step(0)["/Product"].frames[0], DEPTH)


def test_a_viewports_camera_is_idle_until_it_is_asked_for(device):
    stage = new_stage()
    add_room(stage)
    add_lidar(stage, "/Robot/Front")
    add_camera(stage, "/Views/Front", focalLength=1)
    stage.GetAttributeAtPath("/Views/Front.focalLength").Set(-1)
    add_camera(stage, "/Views/Side")
    add_pictures(stage, [RANGE], ["/Views/Side"], path=VIEWPORT)
    sim = Simulator(stage, device)
    assert list(sim.step(0.1)) == ["/Robot/Front"]
    assert (sim.rig.names(sim.scene.sensor_paths), sim.scene.atlas) == ({"/Robot/Front": "front"}, None)

    result = Simulator(stage, device, products=[VIEWPORT]).step(0)
    assert output(result[VIEWPORT].frames[0], RANGE).min() == pytest.approx(6 / np.sqrt(2), abs=1.2)
    assert list(Engine(stage, device, products=["/Views/Side"]).products) == ["/Views/Side"]


def test_a_camera_with_no_rate_gives_a_frame_at_the_end_of_every_step(device):
    sim = Simulator(room_with_camera(), device)
    assert [windows(sim, seconds) for seconds in (0, 0.01, 0, 1000)] == [[(t, t)] for t in (0, 0.01, 0.01, 1000.01)]


def test_a_rate_schedules_frames_from_the_start_time_up_to_the_limit(device):
    sim = Simulator(room_with_camera(frameRate=10, startTime=0.05, frameLimit=4), device)
    times = [[start for start, _ in windows(sim, seconds)] for seconds in (0.05, 0, 0.1, 0.05, 1)]
    assert times == [[], [], [0.05], [0.15], [0.25, 0.35]]
    for jump in (sim.reset_ns, sim.seek_ns):
        jump(150_000_000)
        assert windows(sim, 0.1) == [(0.15, 0.15)]


def test_a_step_within_an_exposure_gives_the_lines_so_far_and_the_last_colours(device):
    shutter = rolling("topToBottom", (1, 1880), (1, 40))  # 48 lines span 50 ms
    sim = Simulator(room_with_camera([DEPTH, "LdrColor"], frameRate=20, **shutter), device)
    assert windows(sim, 0.025) == [(0, 0.025)]
    whole, partial = sim.step(0.06)["/Product"].frames
    assert (whole.start_ns, whole.end_ns, partial.start_ns, partial.end_ns) == (0, 50_000_000, 50_000_000, 85_000_000)
    assert np.isfinite(output(partial, DEPTH)).all(axis=1).tolist() == [True] * 19 + [False] * 29
    np.testing.assert_array_equal(output(partial, "LdrColor"), output(whole, "LdrColor"))
    sim.set_attributes("/Camera", {"omni:sensor:Core:partialOutputs": False})
    assert [windows(sim, seconds) for seconds in (0.04, 0.025)] == [[], [(0.1, 0.15)]]


def test_on_a_clock_a_camera_keeps_to_30_hz_and_traces_only_what_is_used(device):
    sim = Engine(room_with_camera(**rolling("topToBottom", 1e-4)), device, is_paced=True)
    frames = [frame for _ in range(100) for frame in sim.step(0.001)["/Product"].frames]
    assert [(frame.start_ns, frame.scan.images) for frame in frames] == [(0, {}), (33_333_333, {}), (66_666_667, {})]
    assert output(frames[-1], DEPTH).max() == pytest.approx(10)


def test_edits_of_the_camera_and_its_product_hold_from_the_next_step(device, caplog):
    stage = room_with_camera()
    sim, camera = Simulator(stage, device), stage.GetPrimAtPath("/Camera")
    assert depth(sim)[24, 0] == pytest.approx(6 * 32 / 31.5)
    configure(place(camera, (1, 0, 0), (90, 0, -90)), focalLength=100)
    assert depth(sim)[24, 0] == pytest.approx(9)
    stage.GetAttributeAtPath("/Product.resolution").Set(Gf.Vec2i(5, 3))
    assert depth(sim).shape == (3, 5)
    stage.GetAttributeAtPath("/Product.resolution").Set(Gf.Vec2i(0, 3))
    assert depth(sim).shape == (3, 5)
    assert "it keeps its last settings" in caplog.text
    with pytest.raises(SensorSimError, match="comes from /Product"):
        sim.set_attributes("/Camera", {"sensorSim:resolution": (8, 8)})

    add_pictures(stage, ["LdrColor"], resolution=(8, 8))
    assert output(sim.step(0)["/Product"].frames[0], "LdrColor").shape == (8, 8, 4)
    add_camera(stage, "/Other", (-3, 0, 0), focalLength=100)
    assert sim.scene.sensor_paths == ("/Camera",)
    stage.GetRelationshipAtPath("/Product.camera").SetTargets(["/Other"])
    assert depth(sim)[4, 4] == pytest.approx(13)
    stage.RemovePrim("/Product")
    assert not sim.step(0)
    configure(camera, resolution=(4, 2), outputs=[RANGE])
    assert output(sim.step(0)["/Camera"].frames[0], RANGE).shape == (2, 4)


def test_a_camera_that_joins_a_product_does_not_see_its_own_housing(device):
    stage = room_with_camera()
    place(stage.DefinePrim("/Device", "Xform"))
    place(stage.DefinePrim("/Device/Case", "Cube"), scale=(0.05, 0.05, 0.05))
    add_camera(stage, "/Device/Camera")
    sim = Simulator(stage, device)
    stage.GetRelationshipAtPath("/Product.camera").SetTargets(["/Device/Camera"])
    assert depth(sim).min() > 3


@pytest.mark.parametrize(
    ("name", "type_name", "value", "message"),
    [
        ("focalLength", "float", 0, "focalLength = 0 must be > 0"),
        ("clippingRange", "float2", (5, 1), "near limit below its far one"),
        ("omni:lensdistortion:model", "token", "fisheye", "opencvFisheye (did you mean opencvFisheye?); it is silent"),
        ("sensorSim:topics", "token[]", ["eye"], "needs a sensorSim:layout that says what each holds"),
        ("sensorSim:fovDeg", "float", 200, "must be below 180, unless the lens is opencvFisheye"),
        ("omni:rtx:rollingShutter:lineOffset", "double2", (30, 1), "48 lines would take 1410 s"),
        ("omni:lensdistortion:opencvPinhole:k7", "float", 1, "no attribute omni:lensdistortion:opencvPinhole:k7"),
        ("omni:lensdistortion:opencvPinhole:cx", "float", 960, "outside its 64 x 48 image; give the calibration's"),
        ("sensorSim:resolution", "int2", Gf.Vec2i(8, 8), "overruled by that of /Product"),
        ("clippingPlanes", "float4[]", [(0, 0, 1, 1)], "clippingPlanes are ignored"),
    ],
)
def test_a_problem_names_its_cause(name, type_name, value, message):
    stage = room_with_camera(**rolling("topToBottom", 0))
    stage.GetPrimAtPath("/Camera").CreateAttribute(name, Sdf.ValueTypeNames.Find(type_name)).Set(value)
    product = find_products(Scene(stage))["/Product"]
    (problem,) = product.errors + product.warnings
    assert message in problem


def test_a_shutter_that_has_no_order_is_named():
    (warning,) = find_products(Scene(room_with_camera(rollingShutter__lineOffset=1e-5)))["/Product"].warnings
    assert "does not roll until it has a omni:rtx:rollingShutter:scanOrder" in warning


def test_a_product_whose_camera_is_missing_is_named_unless_it_is_a_viewports():
    stage = new_stage()
    for path in ("/Product", VIEWPORT):
        add_pictures(stage, ["LdrColor"], ["/Lost"], path=path)
    (product,) = find_products(Scene(stage)).values()
    assert (product.errors, product.warnings) == ([], ["/Product: its camera /Lost is not an active Camera prim"])


def test_a_rig_mounts_a_plain_usd_camera_and_a_viewpoint_stays_an_ordinary_parent(device, tmp_path):
    asset, stage = new_stage(), new_stage()
    asset.SetDefaultPrim(add_camera(asset))
    asset.Export(str(tmp_path / "camera.usda"))
    add_room(stage)
    add_camera(stage, "/View", (1, 0, 0), rotate=(0, 0, 0))
    settings = {"model": str(tmp_path / "camera.usda"), "parent": "/View", "resolution": [8, 6], "rate_hz": 240}
    (product,) = Simulator(stage, device, rig={"front": settings}).step(0.1).values()
    assert len(product.frames) == 24
    assert output(product.frames[0], DEPTH)[3, 4] == pytest.approx(9)


def test_a_camera_changes_nothing_for_a_lidar(device):
    stage = new_stage()
    UsdGeom.Gprim(add_room(stage)).CreateDisplayColorAttr([(0.9, 0.1, 0.1)])
    add_lidar(stage)
    alone = scan(stage, device)
    add_camera(stage)
    add_pictures(stage, ["LdrColor"])
    np.testing.assert_equal(read(Simulator(stage, device).step(0.1)["/Lidar"].frames[0]), alone)


def test_the_registry_knows_the_name_of_every_attribute():
    kind = SENSOR_TYPES["Camera"]
    assert all(
        (table.prefix + row.name).startswith(SETTINGS + kind.settings)
        for table in MODEL.tables
        for row in table.attributes
    )
    assert all(name.startswith(kind.product_settings) for name in MODEL.from_product)


def test_tiles_with_unlike_lenses_and_too_few_pixels_are_named():
    stage = room_with_camera()
    add_camera(stage, "/Long", focalLength=80)
    add_pictures(stage, [], ["/Camera", "/Long"], (1, 1))
    product = find_products(Scene(stage))["/Product"]
    assert "not /Long's focalLength" in product.warnings[0]
    assert "too small for 2 cameras" in product.errors[0]


def test_check_describes_cameras_and_passes_a_stage_that_asks_for_more(device, tmp_path, capsys):
    stage = room_with_camera([DEPTH, "HdrColor"], **opencv("opencvFisheye", imageSize=(2048, 1024), fx=900))
    add_camera(stage, "/Idle")
    stage.Export(str(tmp_path / "room.usda"))
    assert main(["check", str(tmp_path / "room.usda"), "-p", f"device:={device}"]) == 0
    text = capsys.readouterr().out
    assert "/Camera: camera at 30 Hz, in /Product" in text
    assert "64 x 48 opencvFisheye, 130.4 degrees wide, from 0.01 to 1000000 m" in text
    assert "/Idle" in text.partition("Idle cameras")[2]
    assert "a camera does not give 'HdrColor'" in text


@pytest.mark.parametrize(
    ("name", "lens"), [("omni:lensdistortion:model", "ftheta"), ("cameraProjectionType", "fisheyePolynomial")]
)
def test_a_lens_that_we_lack_leaves_its_camera_out_and_the_lidar_is_recorded(device, tmp_path, caplog, name, lens):
    stage = room_with_camera()
    stage.GetPrimAtPath("/Camera").CreateAttribute(name, Sdf.ValueTypeNames.Token).Set(lens)
    add_lidar(stage)
    stage.Export(path := str(tmp_path / "room.usda"))
    assert main(["check", path, "--device", device]) == 0
    assert main(["record", path, str(tmp_path / "bag"), "--duration", "0.1", "--device", device]) == 0
    topics = (tmp_path / "bag/metadata.yaml").read_text()
    assert ("/lidar/points" in topics, "/camera" in topics) == (True, False)
    assert f"its lens is {lens}, but must be one of" in caplog.text


def test_a_batch_refuses_an_asset_whose_lens_we_lack(device, tmp_path):
    stage = new_stage()
    add_camera(stage, "/Asset/Camera")
    stage.SetDefaultPrim(stage.GetPrimAtPath("/Asset"))
    camera = stage.GetPrimAtPath("/Asset/Camera")
    camera.CreateAttribute("sensorSim:resolution", Sdf.ValueTypeNames.Int2).Set(Gf.Vec2i(8, 8))
    camera.CreateAttribute("omni:lensdistortion:model", Sdf.ValueTypeNames.Token).Set("ftheta")
    stage.GetRootLayer().Export(path := str(tmp_path / "camera.usda"))
    with pytest.raises(SensorSimError, match=r"camera\.usda: .* its lens is ftheta"):
        Simulator(None, device).add_sensors(path)


@pytest.mark.parametrize("outputs", [[DEPTH], [DEPTH, RANGE, "LdrColor", "InstanceId"]])
def test_a_batch_sees_what_cameras_on_the_stage_do(device, outputs):
    stage, rng = new_stage(), np.random.default_rng(0)
    add_room(stage)
    positions, turns = rng.uniform(-2, 2, (3, 3)), Rotation.random(3, random_state=0)
    sim = Simulator(stage, device)
    cameras = sim.add_sensors("pinhole_camera", count=3, resolution=(13, 7), outputs=outputs)
    assert np.isposinf(cameras.depth).all()
    cameras.set_poses(positions, turns.as_quat())
    sim.step(0.02)
    batch = {name: np.asarray(cameras.channel(name)) for name in outputs}
    for number in range(3):
        add_camera(stage, "/Camera", positions[number], turns[number].as_euler("xyz", degrees=True), axes="iso")
        for name, image in zip(outputs, shoot(stage, device, *outputs, resolution=(13, 7)), strict=True):
            np.testing.assert_allclose(batch[name][number], image, atol=1 if name == "LdrColor" else 1e-4)
    assert (cameras.timestamp_ns, cameras.directions.shape) == (20_000_000, (91, 3))


def test_each_camera_of_a_batch_sees_its_own_world_and_not_its_own_body(device):
    sim = Simulator(None, device)
    robots, crates = (sim.add_bodies(CRATE, count=4, worlds=np.arange(4)) for _ in range(2))
    cameras = sim.add_sensors("pinhole_camera", on=robots, xyz=(-2, 0, 0), resolution=(8, 8), fovDeg=10)
    robots.set_poses(np.zeros((4, 3)))
    crates.set_poses(np.outer([6, 5, 4, 3], (1, 0, 0)))
    sim.step(0.02)
    np.testing.assert_allclose(
        cameras.depth, np.broadcast_to(np.reshape([7, 6, 5, 4], (4, 1, 1)), (4, 8, 8)), atol=1e-5
    )
    with pytest.raises(SensorSimError, match="Add 'LdrColor' to its `outputs`"):
        _ = cameras.colors
    with pytest.raises(SensorSimError, match="must be images"):
        sim.add_sensors("pinhole_camera", outputs=["SemanticIdMap"])
    with pytest.raises(SensorSimError, match="4,096 cameras of 640 x 480 are too many"):
        sim.add_sensors("pinhole_camera", count=4096)


def test_a_batch_keeps_its_rate_and_rolls_its_shutter_across_steps(device):
    stage = new_stage()
    add_wall(stage, "/Wall", (20, 0, 0))
    sim, shutter = (
        Simulator(stage, device),
        {"rollingShutter.scanOrder": "topToBottom", "rollingShutter.lineOffset": 0.01},
    )
    cameras, stamps_ns = sim.add_sensors("pinhole_camera", resolution=(4, 6), rate_hz=10, **shutter), []
    cameras.set_poses([(0, 0, 0)])
    sim.step(0)
    for step in range(1, 9):
        cameras.set_poses([(0.2 * step, 0, 0)])
        sim.step(0.02)
        stamps_ns.append(cameras.timestamp_ns)
    assert stamps_ns == [None, None, *[0] * 5, 100_000_000]
    np.testing.assert_allclose(np.asarray(cameras.depth)[0, :, 0], 19 - 0.1 * np.arange(6), atol=1e-4)
