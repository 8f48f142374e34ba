"""The link budget, materials, return processing and noise, against closed forms."""

import math

import numpy as np
import pytest
from pxr import Sdf, UsdGeom, UsdShade
from stages import WPM, add_box, add_lidar, add_mesh, add_wall, author, new_stage, scan

from sensor_sim.scene import materials

MODES = "waveform", "directDetector", "directMaterial"
RAW = {"intensityProcessing": "raw", "intensityScale": 1}


def looking_ahead(beams=1, **attributes):
    """A stage with a lidar whose beams all point along +X."""
    stage = new_stage()
    add_lidar(stage, azimuth=np.zeros(beams), scanType="solidState", **attributes)
    return stage


def add_target(stage, range_m, reflectance=0.1, incidence_deg=0):
    wall = add_wall(stage, "/Target", (range_m, 0, 0), rotate=(0, 0, incidence_deg), material="calibration_lambertian")
    material = UsdShade.MaterialBindingAPI(wall).ComputeBoundMaterial()[0]
    shader = UsdShade.Shader.Define(stage, material.GetPath().AppendChild("Shader"))
    shader.CreateIdAttr("UsdPreviewSurface")
    shader.CreateInput("diffuseColor", Sdf.ValueTypeNames.Color3f).Set((reflectance,) * 3)
    material.CreateSurfaceOutput().ConnectToSource(shader.ConnectableAPI(), "surface")
    author(stage.GetPrimAtPath("/Lidar"), WPM, useVisualMaterialInputs=True)
    return stage


def target_scan(device, range_m, reflectance=0.1, incidence_deg=0, **attributes):
    return scan(add_target(looking_ahead(**attributes), range_m, reflectance, incidence_deg), device)


def ranges(stage, device):
    return np.linalg.norm(scan(stage, device)["Coordinates"], axis=1).tolist()


def optical(base):
    return materials.optical(materials.surfaces_of([materials.material_id(base)]), 903)[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_ten_percent_target_reads_a_tenth_at_any_range(device, mode):
    for range_m in (0.5, 3, 40, 199):
        cloud = target_scan(device, range_m, returnProcessingMode=mode)
        np.testing.assert_allclose(cloud["Intensity"], [0.1], rtol=1e-5)
        np.testing.assert_allclose(cloud["Coordinates"], [[range_m, 0, 0]], atol=1e-4)


def test_reflectivity_falls_with_the_cosine_of_incidence(device):
    for angle_deg in (20, 60, 85):
        intensity = target_scan(device, 10, incidence_deg=angle_deg)["Intensity"]
        np.testing.assert_allclose(intensity, [0.1 * math.cos(math.radians(angle_deg))], rtol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_the_reference_target_is_lost_just_beyond_its_rated_range(device, mode):
    rated = {"farRangeM": 1000, "minDetectableReflectanceRangeM": 150, "returnProcessingMode": mode}
    assert [target_scan(device, range_m, **rated)["Counts"] for range_m in (150, 150.1)] == [1, 0]
    assert [target_scan(device, range_m, 0.4, **rated)["Counts"] for range_m in (298, 302)] == [1, 0]
    assert target_scan(device, 900, minDetectableReflectance=0, **rated)["Counts"] == 1


def test_the_raw_signal_is_the_link_budget(device):
    photons = 5.35 * 2e-9 / (6.62607015e-34 * 299792458 / 903e-9)
    collected = 0.1 / (math.pi * 30**2) * math.pi * 0.005**2
    in_focus = 1 / (1 + (0.01 * (1 / 30 - 1 / 0.15) / math.radians(1.5)) ** 2)
    expected = photons * collected * in_focus * 0.9 * 40 / 65536
    direct = target_scan(device, 30, returnProcessingMode="directDetector", **RAW)
    np.testing.assert_allclose(direct["Intensity"], [expected], rtol=1e-5)
    np.testing.assert_allclose(target_scan(device, 30, **RAW)["Intensity"], [expected * 0.9973], rtol=1e-4)
    assert target_scan(device, 1, **RAW)["Intensity"] == 1


@pytest.mark.parametrize(
    ("edit", "factor"),
    [
        ({"peakPowerW": 10.7}, 2),
        ({"pulseTimeNs": 6}, 3),
        ({"waveLengthNm": 1550}, 1550 / 903),
        ({"quantumEfficiency": 0.45}, 0.5),
        ({"calibrationGain": 10}, 0.25),
        ({"bitDepthResolution": 32768}, 2),
        ({"effectiveApertureSizeM": 0.02}, 4),
        ({"pulseDepositSupportSigma": 1}, 0.68269 / 0.9973),
        ({"beamDivergenceHorDeg": math.degrees(3.2e-3)}, 0.68269),
        ({"beamDivergenceVerDeg": math.degrees(1.6e-3)}, 0.9545),
        ({"pixelPitch": 25_000 * math.radians(0.012)}, 0.68269 * math.erf(4 / 3 / math.sqrt(2))),
        ({"focusDistM": 0.3}, 1 / (1 + (0.01 * (1 / 0.3 - 1 / 30) / math.radians(1.5)) ** 2)),
        ({"jitterAzimuthMeanDeg": 0.05, "detectorFovHorizontalDeg": 0.2}, 0.75**2),
        ({"offsetElevationMeanDeg": -0.05, "detectorFovVerticalDeg": 0.2}, 0.75**2),
    ],
)
def test_each_term_of_the_link_budget_scales_the_signal(device, edit, factor):
    focused = {"focusDistM": 30, **RAW}
    before, after = (target_scan(device, 30, **attributes)["Intensity"] for attributes in (focused, focused | edit))
    np.testing.assert_allclose(after / before, [factor], rtol=1e-4)


def test_direct_material_is_flat_up_to_its_reference_distance_and_has_no_noise(device):
    mode = {
        "returnProcessingMode": "directMaterial",
        "directMaterialReferenceDistanceM": 5,
        "calibrationGain": 2,
        **RAW,
    }
    signals = [target_scan(device, range_m, detectorNoiseVariance=100, **mode)["Intensity"] for range_m in (2, 5, 20)]
    np.testing.assert_allclose(np.ravel(signals), [0.2, 0.2, 0.2 / 16], rtol=1e-5)
    floors = [
        target_scan(device, 2, directMaterialIntensityThreshold=floor, **mode)["Counts"] for floor in (0.19, 0.21)
    ]
    assert floors == [1, 0]


def test_each_threshold_removes_the_returns_below_it(device):
    photons = target_scan(device, 30, **RAW)["Intensity"][0] * 65536 / 40
    in_peak_bin = math.erf(2.35482 / 4 / math.sqrt(2)) / 0.9973
    thresholds = [
        ("waveform", "peakPhotonThreshold", photons * in_peak_bin),
        ("waveform", "pulseDepositWeightEpsilon", photons),
        ("waveform", "peakSumThresholdScale", (200 / 30) ** 2),
        ("directDetector", "peakPhotonThreshold", photons / 0.9973),
    ]
    for mode, name, edge in thresholds:
        clouds = [target_scan(device, 30, returnProcessingMode=mode, **{name: edge * k}) for k in (0.98, 1.02)]
        assert [cloud["Counts"] for cloud in clouds] == [1, 0], name


def test_a_retroreflector_is_brighter_than_paint_and_paint_than_asphalt(device):
    clouds = []
    for material in (("steel", "paint", "retroreflective"), ("steel", "paint"), "asphalt"):
        stage = looking_ahead(intensityScale=100)
        add_wall(stage, "/Wall", (20, 0, 0), rotate=(0, 0, 30), material=material)
        clouds.append(scan(stage, device))
    retro, paint, asphalt = (cloud["Intensity"][0] for cloud in clouds)
    assert retro > 10 * paint > 30 * asphalt > 0
    assert [cloud["MaterialId"][0] for cloud in clouds] == [4354, 258, 24]


def add_pane(stage, path, range_m, kind="quad"):
    if kind == "quad":
        return add_wall(stage, path, (range_m, 0, 0), material="clear_glass")
    return add_box(stage, path, (range_m + 0.002, 0, 0), (0.004, 2, 2), material="clear_glass")


def test_a_beam_s_return_is_the_same_whether_or_not_its_neighbours_go_through_glass(device):
    stage = new_stage()
    add_lidar(stage, azimuth=np.linspace(-20, 20, 96), scanType="solidState")
    add_wall(stage, "/Wall", (12, 0, 0))
    bare = scan(stage, device)
    add_box(stage, "/Pane", (10, 0, 0), (0.004, 0.5, 2), material="clear_glass")
    glazed = scan(stage, device)
    beside, still_beside = (abs(cloud["Coordinates"][:, 1]) > 0.5 for cloud in (bare, glazed))
    assert 80 < beside.sum() < len(beside) == 96
    assert glazed["Intensity"][~still_beside].tolist() != bare["Intensity"][~beside].tolist()
    for name in ("Coordinates", "Intensity", "ChannelId"):
        np.testing.assert_allclose(glazed[name][still_beside], bare[name][beside], rtol=1e-6)


@pytest.mark.parametrize("kind", ["quad", "box"])
def test_a_wall_shows_behind_one_pane_only_in_waveform_mode_and_never_behind_two(device, kind):
    for mode in MODES:
        stage = looking_ahead(returnProcessingMode=mode, maxReturns=4)
        add_pane(stage, "/Pane", 10, kind)
        add_wall(stage, "/Wall", (12, 0, 0))
        cloud = scan(stage, device)
        np.testing.assert_allclose(cloud["Coordinates"][:, 0], [10, 12] if mode == "waveform" else [10], atol=1e-4)
        if mode == "waveform":
            assert (cloud["EchoId"].tolist(), cloud["MaterialId"].tolist()) == ([0, 1], [19, 0])
            np.testing.assert_allclose(cloud["Intensity"][1], 0.15 * optical("clear_glass")["transmission"] ** 2, 1e-5)
        add_pane(stage, "/Second", 11, kind)
        assert max(ranges(stage, device)) < 11.1


@pytest.mark.parametrize("mode", MODES)
def test_a_mirror_gives_a_ghost_at_the_path_length_in_the_order_of_its_mode(device, mode):
    stage = looking_ahead(returnProcessingMode=mode)
    add_wall(stage, "/Mirror", (8, 0, 0), size=(2, 2), rotate=(0, 0, 45), material="mirror")
    add_wall(stage, "/Wall", (8, -5, 0), rotate=(0, 0, -90))
    cloud = scan(stage, device)
    order = [0, 1] if mode == "waveform" else [1, 0]
    np.testing.assert_allclose(cloud["Coordinates"][order], [[13, 0, 0], [8, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(cloud["Intensity"][order[0]], 0.15 * optical("mirror")["specular"] ** 2, rtol=1e-3)
    author(stage.GetPrimAtPath("/Lidar"), WPM, farRangeM=12.9)
    assert ranges(stage, device) == pytest.approx([8])


def test_the_path_ends_after_as_many_surfaces_as_the_mode_allows(device):
    def echoes(**attributes):
        stage = looking_ahead(**attributes)
        add_wall(stage, "/Ahead", (2, 0, 0), material="mirror")
        add_wall(stage, "/Behind", (-1, 0, 0), material="mirror")
        return ranges(stage, device)

    # The first of these saturate the detector, and ties go to the nearer.
    assert echoes(maxReturns=255, sparseTofBinCapacity=99) == pytest.approx([2 + 3 * k for k in range(10)], abs=0.01)
    assert echoes(maxReturns=255, sparseTofBinCapacity=18) == pytest.approx([2, 5, 8], abs=0.01)
    assert echoes(maxReturns=3, returnProcessingMode="directDetector") == pytest.approx([2, 5, 8], abs=0.01)
    assert echoes(maxReturns=8, minDistBetweenReturnsM=4, returnProcessingMode="directMaterial") == pytest.approx(
        [2, 8, 14, 20], abs=0.01
    )


def on_edge(gap_m=2, edge_m=0, near_m=20, **attributes):
    stage = looking_ahead(rayType="gaussianBeam", **attributes)
    add_wall(stage, "/Near", (near_m, 1 + edge_m, 0), size=(2, 2))
    add_wall(stage, "/Far", (near_m + gap_m, 0, 0))
    return stage


def test_a_beam_on_an_edge_splits_its_power_between_two_echoes(device):
    cloud = scan(on_edge(), device)
    np.testing.assert_allclose(cloud["Coordinates"], [[20, 0, 0], [22, 0, 0]], atol=1e-4)
    np.testing.assert_allclose(cloud["Intensity"], [0.075, 0.075], rtol=1e-3)
    radius_m = math.hypot(20 * math.radians(0.012), 1.4 * 903e-9 / math.pi / math.radians(0.012))
    assert ranges(on_edge(edge_m=radius_m), device) == pytest.approx([22])
    assert ranges(on_edge(edge_m=radius_m / 2), device) == pytest.approx([22, 20])


def test_a_poorer_beam_is_wider_at_its_waist(device):
    assert [len(ranges(on_edge(near_m=1, edge_m=0.004, Msquared=quality), device)) for quality in (1.4, 6)] == [1, 2]


def test_close_arrivals_form_one_lobe_at_their_weighted_range(device):
    near, far = 1 / 20**2, 1 / 20.2**2
    assert ranges(on_edge(0.2), device) == pytest.approx([(20 * near + 20.2 * far) / (near + far)], abs=1e-4)
    assert ranges(on_edge(0.35), device) == pytest.approx([20])
    assert ranges(on_edge(0.35, minDistBetweenReturnsM=0), device) == pytest.approx([20, 20.35])
    assert len(ranges(on_edge(2, tofBinWidthNs=8), device)) == 1


def test_a_beam_that_grazes_the_ground_gives_one_echo(device):
    stage = new_stage()
    add_box(stage, "/Ground", (0, 0, -2.5), (600, 600, 1))
    attributes = {"rayType": "gaussianBeam", "scanType": "solidState", "minDetectableReflectance": 0}
    add_lidar(stage, elevation=[-1, -2, -5], **attributes)
    np.testing.assert_allclose(scan(stage, device)["Coordinates"][:, 2], [-2, -2, -2], atol=2e-3)


def test_a_surface_within_the_near_range_is_passed_through(device):
    stage = looking_ahead(nearRangeM=1)
    add_wall(stage, "/Housing", (0.9, 0, 0))
    add_wall(stage, "/Wall", (5, 0, 0))
    assert ranges(stage, device) == [5]


def test_pointing_noise_turns_the_ray_but_not_the_reported_direction(device):
    sigmas = {"jitterAzimuthStdDevDeg": 0.03, "offsetAzimuthStdDevDeg": 0.04, "jitterElevationStdDevDeg": 0.012}
    means = {"jitterAzimuthMeanDeg": 0.03, "offsetAzimuthMeanDeg": -0.01, "jitterElevationMeanDeg": -0.02}
    for rotate, mean_deg, sigma_deg in (((0, 0, -45), 0.02, 0.05), ((0, 45, 0), -0.02, 0.02)):
        stage = looking_ahead(20_000, offsetElevationStdDevDeg=0.016, **sigmas, **means)
        add_wall(stage, "/Wall", (20, 0, 0), rotate=rotate)
        points = scan(stage, device)["Coordinates"]
        assert not points[:, 1:].any()
        errors_deg = np.degrees(1 - 20 / points[:, 0].astype(float))
        assert errors_deg.mean() == pytest.approx(mean_deg, abs=0.0015)
        assert errors_deg.std() == pytest.approx(sigma_deg, rel=0.03)


def test_shot_noise_has_a_variance_in_proportion_to_the_counts(device):
    for range_m, mode in ((20, "waveform"), (80, "directDetector")):
        noise = {"detectorNoiseVariance": 0.5, "returnProcessingMode": mode}
        counts = target_scan(device, range_m, beams=20_000, **noise, **RAW)["Intensity"].astype(float) * 65536
        assert counts.var() == pytest.approx(0.5 * counts.mean(), rel=0.05)
    at_the_limit = target_scan(device, 200, beams=20_000, detectorNoiseVariance=0.135, farRangeM=300)
    assert at_the_limit["Counts"][0] == pytest.approx(10_000, rel=0.03)


def test_authored_normals_count_only_with_visual_inputs(device):
    for visual, expected in ((False, 0.15), (True, 0.15 * 0.6)):
        stage = looking_ahead(useVisualMaterialInputs=visual)
        mesh = UsdGeom.Mesh(add_mesh(stage, "/Wall", [(5, -1, -1), (5, 0, 1), (5, 1, -1)], [(0, 1, 2)]))
        mesh.CreateNormalsAttr([(-0.6, 0.8, 0)] * 3)
        np.testing.assert_allclose(scan(stage, device)["Intensity"], [expected], rtol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"intensityScale": 0.25}, 0.25),
        ({"intensityScale": 0}, 0),
        ({"intensityMappingType": "nonlinearDecodingOnly", "intensityMappingEncoding": [9.0]}, 0.4),
        ({"intensityMappingType": "nonlinear", "intensityMappingEncoding": np.arange(255.0)}, 2.55 * 39),
        (
            {"intensityMappingType": "nonlinearEncodingOnly", "intensityMappingEncoding": np.arange(254.0)},
            2.55 * 39 + 0.4,
        ),
    ],
)
def test_the_scale_is_a_ceiling_and_a_table_adds_or_replaces_by_its_length(device, attributes, expected):
    np.testing.assert_allclose(target_scan(device, 10, 0.4, **attributes)["Intensity"], [expected], rtol=1e-5)
