"""Real physics: a beam's width at edges, bloom, rough ground and car paint, on presets too."""

import numpy as np
import pytest
from pxr import Sdf, UsdGeom
from real_stages import CORE, FLOOR_M, HALF_DEG, add_real_lidar, azimuths, ranges
from stages import add_box, add_room, add_wall, author, distance_to_room, new_stage, read, scan

from sensor_sim import Simulator, presets
from sensor_sim.lidar.photons import passes
from sensor_sim.outputs.frames import VALID
from sensor_sim.presets.authoring import define_sensor

RINGS = np.linspace(-2, 2, 81)
NARROW = {"validStartAzimuthDeg": 357, "validEndAzimuthDeg": 3, "rotPatternFiringResDeg": 0.02}


def at_an_edge(device, gap_m, **core):
    """A wall at 10 m covers the left half of another."""
    stage = new_stage()
    add_wall(stage, "/Near", (10, 5, 0), size=(10, 10))
    add_wall(stage, "/Far", (10 + gap_m, 0, 0))
    add_real_lidar(stage, RINGS, core=NARROW | core)
    cloud = scan(stage, device)
    return cloud, ranges(cloud) * np.cos(np.radians(azimuths(cloud))) * np.cos(np.radians(cloud["Coordinates"][:, 1]))


def test_an_edge_gives_mixed_points_within_the_beams_width(device):
    widths = []
    for half_deg in (HALF_DEG, 2 * HALF_DEG):
        cloud, depths_m = at_an_edge(device, 0.6, divergenceHorDeg=half_deg)
        mixed = (depths_m > 10.04) & (depths_m < 10.56)
        assert np.abs(azimuths(cloud)[mixed]).max() < 2 * half_deg
        assert np.histogram(depths_m[mixed], 4, (10.1, 10.5))[0].min() > mixed.sum() / 10
        assert abs(depths_m - 10.3).max() < 0.33
        widths.append(mixed.sum() * 0.02 / len(RINGS))
    assert 0.3 * HALF_DEG < widths[0] < 2 * HALF_DEG
    assert widths[1] / widths[0] == pytest.approx(2, rel=0.3)


def test_surfaces_farther_apart_than_the_pulse_give_two_returns_and_no_mixed_point(device):
    cloud, depths_m = at_an_edge(device, 3, maxReturns=2)
    assert np.minimum(abs(depths_m - 10), abs(depths_m - 13)).max() < 0.05
    (second,) = np.nonzero(cloud["EchoId"] == 1)
    assert len(second) > len(RINGS)
    assert np.abs(azimuths(cloud)[second]).max() < 2 * HALF_DEG
    assert (cloud["Signal"][second] <= cloud["Signal"][second - 1]).all()
    assert (cloud["InstanceId"][second] != cloud["InstanceId"][second - 1]).all()
    np.testing.assert_allclose((cloud["Intensity"][second] + cloud["Intensity"][second - 1]).mean(), 0.15, rtol=0.03)


@pytest.mark.parametrize("size", [(0.004, 0.004, 5), (0.004, 5, 0.004)])
def test_a_wire_between_the_beams_axes_is_seen_with_the_wall_behind_it(device, size):
    stage = new_stage()
    add_box(stage, "/Wire", (10, 0.008, 0.008), size)
    add_wall(stage, "/Wall", (15, 0, 0))
    add_real_lidar(stage, np.arange(-40, 41) / 10, core={"maxReturns": 2})
    cloud = scan(stage, device)
    beams = cloud["TickId"] * 100 + cloud["ChannelId"]
    on_wire = beams[ranges(cloud) < 11]
    assert len(on_wire) > 5
    assert np.isin(on_wire, beams[ranges(cloud) > 14]).mean() > 0.8


def test_a_slanted_plane_is_measured_along_the_beams_axis(device):
    stage = new_stage()
    add_box(stage, "/Ground", (0, 0, -2.5), size=(200, 200, 1), material="paper")
    add_real_lidar(stage, [-10], core={"rangeAccuracyM": FLOOR_M})
    errors_m = ranges(scan(stage, device)) - 2 / np.sin(np.radians(10))
    assert (len(errors_m), errors_m.mean(), errors_m.std()) == pytest.approx((3600, 0, FLOOR_M), abs=3e-4)


def test_a_retroreflector_blooms_on_every_side_and_paper_does_not(device):
    def reach_deg(material, **own):
        stage = new_stage()
        add_wall(stage, "/Sign", (20, 0, 0), size=(0.35, 0.35), material=material)  # half a degree each way
        add_real_lidar(stage, RINGS[::2], core=NARROW | {"rotPatternFiringResDeg": 0.1}, **own)
        cloud = scan(stage, device)
        np.testing.assert_allclose(ranges(cloud), 20, atol=0.3)
        assert len(set(cloud["InstanceId"])) == 1
        return np.array([*cloud["Coordinates"][:, :2].max(axis=0), *-cloud["Coordinates"][:, :2].min(axis=0)]) - 0.5

    retro = "paper", "none", "retroreflective"
    photons = 20 * 20.8 / 0.1 * (50 / 20) ** 2
    np.testing.assert_allclose(reach_deg(retro), 0.3 * np.log(0.02 * photons / 6), atol=0.25)
    assert reach_deg(retro, bloomDeg=0).max() < 0.21
    assert reach_deg("paper").max() < 0.21


def on_ground(device, material, ranges_m):
    stage = new_stage()
    add_box(stage, "/Ground", (0, 0, -2.5), size=(400, 400, 1), material=material)
    add_real_lidar(stage, -np.degrees(np.arcsin(2 / np.array(ranges_m))), sunlightKlx=50)
    cloud = scan(stage, device)
    rings = [cloud["Intensity"][cloud["ChannelId"] == ring] for ring in range(len(ranges_m))]
    return np.array([len(ring) / 3600 for ring in rings]), [ring.mean() for ring in rings if len(ring)]


def test_a_road_keeps_its_reflectivity_at_grazing_angles_and_fades_gradually(device):
    returned, reflectivity = on_ground(device, "asphalt", [10, 15, 30, 35, 40, 45, 80])
    grain = 0.45 * 0.36 / 0.45 / (1 - 0.18 / 0.69)  # Oren and Nayar's, for a slope of 0.6
    assert reflectivity[:2] == pytest.approx([0.1 * (cos + grain * (1 - cos**2)) for cos in (0.2, 2 / 15)], rel=0.02)
    assert returned[0] == 1
    assert returned[-1] < 0.03
    assert (np.diff(returned[1:]) < -0.03).all()
    assert on_ground(device, ("asphalt", "paint"), [15])[1][0] > 3 * reflectivity[1]
    assert on_ground(device, "calibration_lambertian", [10])[1] == pytest.approx([0.15 * 0.2], rel=0.02)


def body_seen(device, material=None, semantic_class=None, colour=None, path="/Body"):
    """The share of an upright cylinder's beams that return, and their median reflectivity."""
    stage = new_stage()
    body = add_box(stage, path, (20, 0, 0), size=(3, 3, 3), material=material)
    body.SetTypeName("Cylinder")
    UsdGeom.Cylinder(body).CreateRadiusAttr(0.5)
    if semantic_class:
        body.CreateAttribute("semantics:labels:class", Sdf.ValueTypeNames.TokenArray).Set([semantic_class])
    if colour is not None:
        UsdGeom.Gprim(body).CreateDisplayColorAttr([(colour,) * 3])
    add_real_lidar(stage, RINGS[::8], sunlightKlx=50)
    cloud = scan(stage, device)
    return len(ranges(cloud)) / 11 / (20 * np.degrees(np.arcsin(1.5 / 20))), np.median(cloud["Intensity"])


def test_car_paint_is_dark_and_loses_beams_by_its_label_or_its_class(device):
    gloss = "steel", "paint_clearcoat"
    black, white, wall = body_seen(device, gloss, None, 0.0), body_seen(device, gloss, None, 1.0), body_seen(device)
    assert 0.3 < black[0] < 0.75 < white[0] < wall[0]
    assert black[1] < 0.03 < 0.1 < white[1] < 0.3
    assert body_seen(device, None, "Parked_Car", 0.0) == pytest.approx(black, rel=0.1)
    assert body_seen(device, None, None, 0.0, "/PoliceCar") == pytest.approx(black, rel=0.1)
    assert body_seen(device, None, "carpet") == body_seen(device, None, "bus_stop") == wall
    assert body_seen(device, path="/Car") == wall
    for label in ("forklift", "pallet_truck", "vehicle.bicycle", "cyclist", "truck dock"):
        assert body_seen(device, None, label) == wall
    assert body_seen(device, None, None, 0.0, "/Forklift") == body_seen(device, None, None, 0.0)
    assert body_seen(device, "concrete", "car") == body_seen(device, "concrete")


def preset_in_room(device, name, edit=lambda _: None):
    stage = new_stage()
    add_room(stage, size=(5, 4, 3), material="concrete")
    lidar = author(define_sensor(stage, "/Lidar", name), CORE, elementsCoordsType="CARTESIAN")
    edit(author(lidar, "sensorSim:", channels=["Coordinates"]))
    return distance_to_room(scan(stage, device, 0.21)["Coordinates"], (5, 4, 3))


@pytest.mark.parametrize("name", [name for name in presets.names() if presets.figures(name).points_per_s])
def test_a_preset_sees_an_ordinary_room_to_its_accuracy(device, name):
    real = preset_in_room(device, name)
    ideal = preset_in_room(device, name, lambda lidar: author(lidar, "sensorSim:", physics="ideal"))
    assert ideal.max() < 1e-3
    assert 0.97 < len(real) / len(ideal) < 1.01
    assert 5e-4 < np.median(real) < 0.02
    assert real.max() < 0.15


@pytest.mark.parametrize("name", ["ouster_os0", "livox_avia", "velodyne_hdl64e"])
def test_a_floor_at_a_grazing_angle_ends_at_the_wall(device, name):
    stage = new_stage()
    add_box(stage, "/Room", (0, 0, 1.2), size=(12, 5, 3), material="paper")
    author(define_sensor(stage, "/Lidar", name), CORE, elementsCoordsType="CARTESIAN", outputFrameOfReference="WORLD")
    points = scan(stage, device)["Coordinates"]
    assert (abs(points[:, :2]) - (6, 2.5)).max() < 0.08


def test_a_sensor_that_was_converted_before_it_had_these_attributes_gets_real_physics(device):
    stage = new_stage()
    add_room(stage)
    lidar = add_real_lidar(stage, grazingReturn=0.15)
    for name in ("physics", "dropoutRate", "intensityStep", "sunlightKlx"):
        lidar.RemoveProperty(f"sensorSim:{name}")
    lidar.RemoveProperty(CORE + "rangeResolutionM")
    cloud = scan(stage, device)
    assert 3570 < len(ranges(cloud)) < 3600
    assert np.abs((ranges(cloud) / 0.004 + 0.5) % 1 - 0.5).max() < 0.01
    assert cloud["Ambient"].any()


def test_a_batch_has_the_same_physics_however_many_of_it_are_traced_at_once(device, monkeypatch):
    stage = new_stage()
    add_room(stage)
    add_box(stage, "/Crate", (9.3, 0, 0), size=(0.2, 1, 1))

    def batch_ranges():
        sim = Simulator(stage, device=device)
        batch = sim.add_sensors("rplidar_s2e", count=5)
        batch.set_poses(np.arange(15.0).reshape(5, 3) * (0.5, 0.01, 0))
        sim.step(0.1)
        return np.asarray(batch.ranges)

    together = batch_ranges()
    for room in (passes._Room(600_000, 0), passes._Room(1 << 30, 0), passes._Room(1 << 30, 1 << 20)):
        monkeypatch.setattr(passes, "_CPU_ROOM", room)
        monkeypatch.setattr(passes, "_GPU_ROOM", room)
        np.testing.assert_array_equal(batch_ranges(), together)
    assert 0 < np.isinf(together).mean() < 0.1


@pytest.mark.parametrize(
    "mode",
    [
        {"partialOutputs": True},
        {"instantLidar": True},
        {"scanType": "SOLID_STATE"},
        {"includeInvalidPoints": True, "maxReturns": 3},
        {"partialOutputs": True, "validStartAzimuthDeg": 10, "validEndAzimuthDeg": 20},  # most slices are empty
    ],
)
def test_every_way_of_delivering_has_as_many_returns_as_ideal_physics(device, mode):
    def count(physics):
        stage = new_stage()
        add_room(stage)
        add_box(stage, "/Sign", (9.9, 0, 0), material=("steel", "none", "retroreflective"))
        add_real_lidar(stage, (-1, 0, 1), core=mode, physics=physics)
        sim = Simulator(stage, device=device)
        return sum(
            (read(frame)["Flags"] & VALID != 0).sum() for _ in range(8) for frame in sim.step(0.025)["/Lidar"].frames
        )

    assert count("real") == count("ideal") > 0


def test_the_physics_may_change_while_the_sensor_runs(device):
    stage = new_stage()
    add_room(stage)
    lidar, sim = add_real_lidar(stage, core={"elementsCoordsType": "CARTESIAN"}), None
    for physics in ("real", "ideal", "real"):
        author(lidar, "sensorSim:", physics=physics)
        sim = sim or Simulator(stage, device=device)
        errors_m = distance_to_room(read(sim.step(0.2)["/Lidar"].frames[-1])["Coordinates"])
        assert (errors_m.max() < 1e-4) == (physics == "ideal")
