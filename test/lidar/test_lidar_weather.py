"""Lidars in fog, rain and snow, against closed forms and a Monte Carlo of the published models."""

import math

import numpy as np
import pytest
import stages
from pxr import UsdGeom
from stages import add_lidar, add_product, add_wall, author, new_stage, read
from vendors.core_stages import add_core_lidar

from benchmarks.fidelity import weather as measured
from benchmarks.fidelity import weather_models as models
from sensor_sim import Rays, Simulator
from sensor_sim.lidar import particles
from sensor_sim.scene.weather import PARTICLES, Weather

IN_AIR = list(PARTICLES.values())
FAN = np.linspace(-20, 20, 64)
STORM = {"fog_visibility_m": 120, "rain_mm_h": 30, "snow_mm_h": 2, "wetness": 1}
LIDARS = {
    "wpm": lambda stage, **more: add_lidar(stage, elevation=FAN, **more),
    "waveform": lambda stage, **more: add_lidar(stage, elevation=FAN, returnProcessingMode="waveform", **more),
    "core": lambda stage, **more: add_core_lidar(stage, state={"elevation": FAN}, **more),
}


def dome(radius_m, material=None):
    stage = new_stage()
    sphere = UsdGeom.Sphere.Define(stage, "/Dome")
    sphere.CreateRadiusAttr(radius_m)
    stages.label(sphere.GetPrim(), material)
    return stage


def next_scan(sim, seconds=0.1, **weather):
    sim.set_weather(**weather)
    return read(next(iter(sim.step(seconds).values())).frames[-1])


def ranges_m(cloud, chosen=slice(None)):
    return np.linalg.norm(cloud["Coordinates"][chosen], axis=1)


def is_false(cloud):
    return np.isin(cloud["MaterialId"], IN_AIR)


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in ("Coordinates", "Intensity", "MaterialId"))


@pytest.mark.parametrize(("mm_h", "per_km"), [(1, 0.36), (10, 1.56), (100, 6.64)])
def test_rain_has_the_extinction_of_marshall_and_palmers_drops(mm_h, per_km):
    assert 1000 * particles.extinction_per_m(Weather(rain_mm_h=mm_h), 905) == pytest.approx(per_km, abs=0.006)


def test_thin_fog_lets_more_infrared_through_by_kims_law():
    for kim_km, exponent in ((0.3, 0), (0.8, 0.3), (3, 0.82), (20, 1.3), (70, 1.6)):
        visibility_m = 1000 * kim_km * math.log(20) / 3.912
        expected = 3.912e-3 / kim_km * (1550 / 550) ** -exponent
        assert particles.fog_extinction_per_m(visibility_m, 1550) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("alpha", "beyond_m"), [(0.02, 86.6), (0.06, 35.6), (0.2, 13.6)])
def test_the_fogs_echo_matches_an_ordinary_target_where_hahners_does(alpha, beyond_m):
    visibility_m = math.log(20) / alpha
    assert models.hahner_wins_beyond_m(visibility_m) == pytest.approx(beyond_m, abs=0.15)
    target = math.exp(-2 * alpha * beyond_m) / beyond_m**2
    assert particles.fog_echo(Weather(fog_visibility_m=visibility_m), 905) == pytest.approx(target, rel=0.03)


@pytest.mark.parametrize("kind", LIDARS)
def test_a_surface_dims_by_the_extinction_out_and_back(device, kind):
    LIDARS[kind](stage := dome(20))
    sim = Simulator(stage, device)
    clear = next_scan(sim)["Intensity"].mean()
    weather, alpha = {}, 0
    for name, value in (("rain_mm_h", 25), ("snow_mm_h", 2), ("fog_visibility_m", 200)):
        weather[name], alpha = value, alpha + models.extinction_per_m(name, value)
        cloud = next_scan(sim, **weather)
        assert cloud["Intensity"][~is_false(cloud)] == pytest.approx(clear * math.exp(-40 * alpha), rel=2e-3)
        assert ranges_m(cloud, ~is_false(cloud)) == pytest.approx(20, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "mm_h", "target_m"), [("rain_mm_h", 10, 150), ("rain_mm_h", 80, 25), ("snow_mm_h", 2, 60)]
)
def test_drops_and_flakes_are_lisas_for_lisas_beam(device, name, mm_h, target_m):
    half_deg = math.degrees(0.0015)
    beam = {"divergenceHorDeg": half_deg, "divergenceVerDeg": half_deg, "beamWaistHorM": 1e-5, "beamWaistVerM": 1e-5}
    LIDARS["core"](stage := dome(target_m), farRangeM=160, maxReturns=1, rotPatternFiringResDeg=0.25, **beam)
    cloud = next_scan(Simulator(stage, device), **{name: mm_h})
    ours, theirs = ranges_m(cloud, is_false(cloud)), models.lisa(name, mm_h, target_m, 160)
    assert set(cloud["MaterialId"][is_false(cloud)]) == {PARTICLES[name.removesuffix("_mm_h")]}
    assert len(ours) / (64 * 1440) == pytest.approx(np.isfinite(theirs).mean(), rel=0.15)
    assert np.percentile(ours, [10, 50, 90]) == pytest.approx(np.nanpercentile(theirs, [10, 50, 90]), rel=0.07)


def test_a_default_preset_meets_the_targets(device):
    assert [row for row in measured.rows(device) if not row[2]] == []


@pytest.mark.parametrize(
    ("model", "weather", "brightest"),
    [
        ("hokuyo_ust10lx", {"fog_visibility_m": 5}, 0.2),
        ("rplidar_s2e", {"fog_visibility_m": 5}, 0.2),
        ("velodyne_vlp16", {"fog_visibility_m": 20}, 0.1),
        ("hesai_pandar40p", {"rain_mm_h": 100, "snow_mm_h": 10}, 0.03),
    ],
)
def test_echoes_from_the_air_are_dim_whatever_a_lidars_range(device, model, weather, brightest):
    sim = Simulator(None, device)
    sim.set_weather(**weather)
    (lidar := sim.add_sensors(model)).set_poses(np.zeros((1, 3)))
    sim.step(0.1)
    assert np.isfinite(np.asarray(lidar.ranges)).mean() > 0.2
    assert 0 < np.asarray(lidar.intensity).max() < brightest


@pytest.mark.parametrize("kind", LIDARS)
def test_fog_spares_near_walls_and_takes_the_place_of_far_ones(device, kind):
    LIDARS[kind](stage := dome(8), maxReturns=1)
    sim = Simulator(stage, device)
    assert not is_false(next_scan(sim, fog_visibility_m=50)).any()
    stage.GetPrimAtPath("/Dome").GetAttribute("radius").Set(70)
    cloud = next_scan(sim)
    assert set(cloud["MaterialId"]) == {PARTICLES["fog"]}
    assert 0.5 < cloud["Counts"][0] / (64 * 360) < 1
    assert np.median(ranges_m(cloud)) == pytest.approx(1.6, abs=0.1)
    assert next_scan(sim, fog_lidar_ratio_sr=20)["Counts"][0] > cloud["Counts"][0]
    assert not is_false(next_scan(sim, fog_visibility_m=2000)).any()


@pytest.mark.parametrize("kind", LIDARS)
def test_a_false_echo_leaves_the_wall_as_a_second_return(device, kind):
    LIDARS[kind](stage := dome(60), maxReturns=2)
    cloud = next_scan(Simulator(stage, device), rain_mm_h=20)
    false = is_false(cloud)
    assert np.count_nonzero(~false) == 64 * 360
    assert np.count_nonzero(cloud["EchoId"] == 1) == np.count_nonzero(false) > 100


def test_false_returns_keep_to_the_range_window_and_stay_before_walls(device):
    add_lidar(stage := new_stage(), elevation=FAN, nearRangeM=2.0)
    add_wall(stage, "/Black", (2.5, 0, 0), material="mirror")
    cloud = next_scan(Simulator(stage, device), **STORM)
    false = is_false(cloud)
    assert set(cloud["MaterialId"][false]) == set(IN_AIR)
    assert ranges_m(cloud, false).min() >= 2 - 1e-4
    assert cloud["Coordinates"][false, 0].max() < 2.5


def test_false_returns_have_their_own_labels_and_fall(device):
    stage = dome(150)
    author(stage.GetPrimAtPath("/Dome"), "semantics:labels:", **{"class": ["sky"]})
    LIDARS["core"](stage, at={0: (0, 0, 0), 1: (10, 0, 0)})
    sim = Simulator(stage, device, extra_channels=["InstanceId", "ClassId"])
    cloud = next_scan(sim, **STORM)
    paths = {found.instance_id: found.path for found in sim.scene.objects()}
    for kind, (slowest, fastest) in {"fog": (0, 0), "rain": (0.5, 9.65), "snow": (1, 1)}.items():
        own = cloud["MaterialId"] == PARTICLES[kind]
        (instance_id,), (class_id,) = set(cloud["InstanceId"][own]), set(cloud["ClassId"][own])
        assert paths[instance_id] == sim.scene.classes[class_id] == f"weather:{kind}"
        assert instance_id not in sim.scene.boxes(0, labelled_only=False)["instance_id"]
        assert np.allclose(cloud["Velocity"][own, :2], (-10, 0), atol=1e-2)
        assert np.all(np.abs(-cloud["Velocity"][own, 2] - (slowest + fastest) / 2) <= (fastest - slowest) / 2 + 1e-2)


def test_what_faces_up_is_darker_when_wet_and_walls_and_ceilings_stay_dry(device):
    add_lidar(stage := new_stage(), elevation=[-60, -25, 0, 60], maxReturns=1)
    stages.add_room(stage, size=(12, 12, 4), material="calibration_lambertian")
    sim = Simulator(stage, device)
    dry, damp, wet = (next_scan(sim, wetness=wetness) for wetness in (0, 0.5, 1))
    floor = dry["Coordinates"][:, 2] < -1.999
    assert np.array_equal(wet["Intensity"][~floor], dry["Intensity"][~floor])
    incident = np.arccos(2 / ranges_m(dry, floor))
    refracted = np.arcsin(np.sin(incident) / 1.33)
    low, high = incident - refracted, incident + refracted
    fresnel = ((np.sin(low) / np.sin(high)) ** 2 + (np.tan(low) / np.tan(high)) ** 2) / 2
    darkening = (1 - fresnel) ** 2 / 1.33**2 / (1 - 0.472 * 0.15)
    assert wet["Intensity"][floor] == pytest.approx(dry["Intensity"][floor] * darkening, rel=1e-3)
    assert damp["Intensity"] == pytest.approx((dry["Intensity"] + wet["Intensity"]) / 2, rel=1e-3)


def test_wet_ground_glints_straight_down_and_mirrors_a_wall(device):
    add_lidar(stage := new_stage(), at=(0, 0, 1), elevation=[-89.9, -8], maxReturns=2, returnProcessingMode="waveform")
    stages.add_box(stage, "/Road", (0, 0, -0.5), (200, 200, 1), material="asphalt")
    add_wall(stage, "/Wall", (12, 0, 0), material="paper")
    sim = Simulator(stage, device)
    dry, wet = next_scan(sim), next_scan(sim, wetness=1)
    assert wet["Intensity"][ranges_m(wet) < 1.01].min() > 5 * dry["Intensity"][ranges_m(dry) < 1.01].max()
    assert dry["Coordinates"][:, 2].min() > -1.001
    ghosts = wet["Coordinates"][wet["Coordinates"][:, 2] < -1.1]
    assert len(ghosts) > 50
    assert ghosts[:, 0] == pytest.approx(12, abs=0.01)


@pytest.mark.parametrize("partial", [False, True])
def test_animated_weather_depends_on_the_seed_and_not_on_the_steps(device, partial):
    add_lidar(stage := dome(70), elevation=FAN, partialOutputs=partial)
    rain = author(stage.DefinePrim("/Sky"), "sensorSim:weather:", rainMmH=0.0).GetAttribute("sensorSim:weather:rainMmH")
    rain.Set(0, 0)
    rain.Set(90, 0.3)

    def third_scan(steps, seed=0):
        sim = Simulator(stage, device, seed)
        return [read(frame) for seconds in steps for frame in sim.step(seconds)["/Lidar"].frames][-1]

    whole = third_scan([0.3])
    assert same(whole, third_scan([0.013, 0.2, 0.05, 0.037]))
    assert not same(whole, third_scan([0.3], seed=1))
    assert not is_false(third_scan([0.1])).any()
    rain.Set(60, 0)
    rain.Set(60, 0.3)
    assert same(whole, third_scan([0.3]))


def test_weather_that_has_passed_leaves_no_trace(device):
    sims = [Simulator(dome(30), device, rig={"lidar.model": "velodyne_vlp16"}) for _ in range(2)]
    assert not same(next_scan(sims[0]), next_scan(sims[1], **STORM))
    assert same(next_scan(sims[0]), next_scan(sims[1], **dict.fromkeys(STORM)))


def test_each_tile_has_drops_of_its_own(device):
    stage = new_stage()
    add_product(stage, "/Product", [add_lidar(stage, f"/Lidar{n}", elevation=FAN).GetPath() for n in range(2)])
    cloud = next_scan(Simulator(stage, device), rain_mm_h=20)
    first, second = np.split(ranges_m(cloud), [int(cloud["TilePointCounts"][0])])
    assert len(first) == pytest.approx(len(second), rel=0.2)
    assert len(np.intersect1d(first, second)) < len(first) / 20


def test_batches_of_lidars_have_the_weather_and_rays_do_not(device):
    sim = Simulator(dome(80), device)
    lidars, rays = sim.add_sensors("velodyne_vlp16", count=2), sim.add_sensors(Rays(np.eye(3), far_m=99), count=2)
    for batch in (lidars, rays):
        batch.set_poses(np.zeros((2, 3)))
    sim.set_weather(fog_visibility_m=30)
    sim.step(0.1)
    found_m, ids, ideal_m = map(np.asarray, (lidars.ranges, lidars.instance_ids, rays.ranges))
    assert ideal_m == pytest.approx(80)
    assert np.isfinite(found_m).mean() > 0.5
    assert found_m[np.isfinite(found_m)].max() < 5
    assert set(ids[np.isfinite(found_m)]) == {sim.scene.weather.particles[0].instance_id}
    assert not np.array_equal(*found_m)


def test_a_lidar_that_gazebo_declares_loses_range_and_keeps_near_walls(device):
    lidar = LIDARS["core"](stage := dome(8), farRangeM=100, maxReturns=1, minReflectance=0)
    author(lidar, "sensorSim:", gpuLidar=True)
    sim = Simulator(stage, device)
    assert np.mean(np.abs(ranges_m(next_scan(sim, fog_visibility_m=50, rain_mm_h=10)) - 8) < 0.01) > 0.99
    stage.GetPrimAtPath("/Dome").GetAttribute("radius").Set(40)
    assert is_false(next_scan(sim)).all()


@pytest.mark.parametrize(
    "weather", [{"fog_visibility_m": 1, "rain_mm_h": 500, "snow_mm_h": 100}, {"rain_mm_h": 1e-300}]
)
def test_the_ends_of_the_ranges_give_finite_points(device, weather):
    add_lidar(stage := dome(3), elevation=FAN, farRangeM=1e9, minDetectableReflectance=0.0)
    cloud = next_scan(Simulator(stage, device), **weather)
    assert np.isfinite(cloud["Intensity"]).all()
    assert 0 < ranges_m(cloud).max() < 3.001


def test_an_fmcw_preset_sees_snow_fall_towards_it(device):
    rig = {"lidar": {"model": "aeva_aeries2", "rpy": [0, -math.pi / 4, 0], "elementsCoordsType": "CARTESIAN"}}
    cloud = next_scan(Simulator(None, device, rig=rig), snow_mm_h=2)
    upward = cloud["Coordinates"] @ [0.5**0.5, 0, 0.5**0.5] / ranges_m(cloud)
    assert len(upward) > 500
    assert np.mean(cloud["RadialVelocityMs"] + upward) == pytest.approx(0, abs=0.02)
