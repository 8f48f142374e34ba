"""The output contract: tensors, params, frames of reference, the scan cycle, live edits and repeatability."""

import logging

import numpy as np
import pytest
from pxr import Sdf
from radar_stages import (
    NARROW,
    RADAR,
    add_ground,
    add_radar,
    add_target,
    detections,
    frames,
    moving,
    towards,
    tune,
)
from scipy.spatial.transform import Rotation
from stages import add_box, add_product, add_sensor, author, new_stage, place, read

from sensor_sim import Device, Simulator

MS = 1_000_000
TINY = {"maxAzAngDeg": 2, "maxElAngDeg": 2}
PARAMS = {
    "uint64": "frameId timestampNs frameStartTimeStampNs frameEndTimeStampNs cycleCnt",
    "uint32": "modality coordsType maxPoints",
    "uint16": "frameOfReference",
    "uint8": "sensorID scanIdx",
    "float32": "modelToAppTransform frameStartPosM frameStartOrientation frameEndPosM frameEndOrientation "
    "maxRangeM minVelMps maxVelMps minAzRad maxAzRad minElRad maxElRad",
}


def radar_and_target(**attributes):
    stage = new_stage()
    radar = add_radar(stage, **{**NARROW, **attributes})
    add_target(stage, "/Sphere", 20, 1)
    return stage, radar


def two_scans(**attributes):
    stage, radar = radar_and_target(**TINY, **attributes)
    radar.AddAppliedSchema("OmniSensorGenericRadarWpmDmatScanCfgAPI:s002")
    author(radar, f"{RADAR}scan:s002:", maxRangeM=10, **TINY)
    return stage, radar


def values(scans, *names):
    rows = [tuple(getattr(scan, name)[0] for name in names) for scan in scans]
    return rows if len(names) > 1 else [row[0] for row in rows]


def test_tensors_and_params_have_the_contracts_types_and_shapes(device):
    stage, _ = radar_and_target()
    (frame,) = Simulator(stage, device=device).step(0.05)["/Radar/Product"].frames
    with frame.render_vars["PointCloud"].map(device=Device.CPU) as cloud:
        tensors = {name: np.from_dlpack(tensor) for name, tensor in cloud.items()}
        params = {name: np.from_dlpack(tensor) for name, tensor in cloud.params.items()}
    assert {name: (tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()} == {
        "Counts": ("int32", (1,)),
        "Coordinates": ("float32", (3, 2500)),
        **dict.fromkeys(("RCS", "RadialVelocityMs"), ("float32", (2500,))),
        "TimeOffsetNs": ("int32", (2500,)),
        **dict.fromkeys(("Flags", "Ghost"), ("uint8", (2500,))),
        **dict.fromkeys(("InstanceId", "ClassId"), ("uint32", (2500,))),
    }
    assert tensors["Coordinates"].strides == (10_000, 4)
    assert tensors["Flags"].tolist() == [0x40] + [0] * 2499
    assert not tensors["TimeOffsetNs"].any()
    assert {name: value.dtype.name for name, value in params.items()} == {
        name: dtype for dtype, names in PARAMS.items() for name in names.split()
    }
    assert len(params) == 23
    expected = {"modality": 2, "coordsType": 1, "frameOfReference": 0, "maxPoints": 2500, "maxRangeM": 200}
    expected |= {"minAzRad": -np.radians(10), "maxAzRad": np.radians(10), "minElRad": -np.radians(5)}
    assert {name: params[name][0] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("channels", "delivered"), [([], set()), (["RCS", "MaterialId"], {"RCS"})])
def test_counts_and_flags_come_with_the_channels_asked_for(device, channels, delivered):
    stage, _ = radar_and_target()
    add_product(stage, "/Other", ["/Radar"], PointCloud=channels)
    (frame,) = Simulator(stage, device=device, products=["/Other"]).step(0.05)["/Other"].frames
    with frame.render_vars["PointCloud"].map(device=Device.CPU) as cloud:
        assert set(cloud) == {"Counts", "Flags", *delivered}


def test_empty_scan_is_published_with_its_params(device):
    stage = new_stage()
    add_radar(stage, **TINY)
    scans = frames(Simulator(stage, device=device), 0.1)
    assert values(scans, "Counts", "timestampNs", "cycleCnt") == [(0, 0, 0), (0, 50 * MS, 1)]


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("frame", ["SENSOR", "WORLD", "CUSTOM"])
def test_frames_of_reference(device, frame, spherical):
    stage, custom = new_stage(), [1.0, 2.0, 3.0, 0.1, 0.2, 0.3]
    settings = {"outputFrameOfReference": frame, "customFrameOfReferenceTrafo": custom}
    settings["elementsCoordsType"] = "SPHERICAL" if spherical else "CARTESIAN"
    add_radar(stage, towards(5, 93), (90, 0, 0), **NARROW, **settings)  # it looks along +Y
    add_target(stage, "/Sphere", 25, 93, radial_mps=4)
    (whole,) = Simulator(stage, device=device).step(0.05)["/Radar/Product"].frames
    scan, own = detections(whole), towards(20, 3)
    in_custom = Rotation.from_euler("xyz", custom[3:]).apply(own) + custom[:3]
    expected = {"SENSOR": own, "WORLD": towards(25, 93), "CUSTOM": in_custom}[frame]
    (point,) = scan.Coordinates
    assert (towards(point[2], *point[:2]) if spherical else point) == pytest.approx(expected, abs=0.01)
    assert scan.RadialVelocityMs == pytest.approx([4], abs=0.01)
    assert (scan.frameOfReference, scan.coordsType) == (["SENSOR", "WORLD", "CUSTOM"].index(frame), spherical)
    for sensor_frame, xyz in ((False, expected), (True, own)):
        assert whole.scan.points(["RCS"], sensor_frame).on_host()["Coordinates"][0] == pytest.approx(xyz, abs=0.01)


def test_scans_take_turns_and_step_through_their_own_sequences(device):
    scans = frames(Simulator(two_scans()[0], device=device), 0.25)
    assert values(scans, "scanIdx", "cycleCnt", "maxVelMps", "maxRangeM", "Counts") == [
        (0, 0, 50, 200, 1), (1, 0, 50, 10, 0), (0, 1, 55, 200, 1), (1, 1, 55, 10, 0), (0, 2, 50, 200, 1),
    ]  # fmt: skip
    assert values(scans, "timestampNs") == [50 * MS * k for k in range(5)]


def test_scans_are_ordered_by_their_names_in_lower_case(device):
    stage, radar = radar_and_target(**TINY)
    for name, range_m in (("s2", 2), ("S10", 10), ("s1", 1)):
        author(radar, f"{RADAR}scan:{name}:", maxRangeM=range_m)
        author(radar, f"{RADAR}scan:{name.lower()}:", **TINY)
    assert values(frames(Simulator(stage, device=device), 0.2), "maxRangeM") == [200, 1, 10, 2]


def test_offset_delays_the_acquisition_but_not_the_window(device):
    stage, radar = radar_and_target(timeOffsetUsec=30_000, startTime=(1, 10))
    place(radar, moving((0, 0, 0), (10, 0, 0)), (90, 0, -90))
    simulator = Simulator(stage, device=device)
    assert frames(simulator, 0.1) == []
    (scan,) = frames(simulator, 0.05)
    assert values([scan], "timestampNs", "frameStartTimeStampNs", "frameEndTimeStampNs") == [
        (130 * MS, 100 * MS, 150 * MS)
    ]
    assert (scan.frameStartPosM[0], scan.frameEndPosM[0]) == pytest.approx((1, 1.5))
    assert scan.rows.range == pytest.approx([20 - 1.3], abs=0.01)
    assert [len(frames(simulator, 0.01)) for _ in range(5)] == [0, 0, 0, 1, 0]


def test_unset_rate_scans_at_the_end_of_each_capture(device):
    stage, _ = radar_and_target(frameRate=(0, 1), timeOffsetUsec=5000, **TINY)
    scans = frames(Simulator(stage, device=device), 0.1)
    assert values(scans, "timestampNs") == values(scans, "frameEndTimeStampNs") == [33_333_333, 66_666_667, 100 * MS]


def test_frame_limit_stops_the_radar(device):
    stage, _ = radar_and_target(frameLimit=3, **TINY)
    assert len(frames(Simulator(stage, device=device), 1)) == 3


def test_edits_and_resets_restart_the_cycle_but_not_the_frame_counter(device, caplog):
    stage, radar = two_scans()
    simulator = Simulator(stage, device=device)

    def cycle():
        return values(frames(simulator, 0.15), "scanIdx", "cycleCnt", "frameId")

    assert cycle() == [(0, 0, 0), (1, 0, 1), (0, 1, 2)]
    place(radar, (1, 0, 0), (90, 0, -90))
    assert cycle() == [(1, 1, 3), (0, 2, 4), (1, 2, 5)]
    tune(radar, elementsCoordsType="CARTESIAN")
    assert cycle() == [(0, 0, 6), (1, 0, 7), (0, 1, 8)]
    tune(radar, raysPerDeg=-1)
    assert cycle() == [(1, 1, 9), (0, 2, 10), (1, 2, 11)]
    assert "raysPerDeg = -1 must be > 0" in caplog.text
    simulator.reset(0)
    assert cycle() == [(0, 0, 12), (1, 0, 13), (0, 1, 14)]
    stage.GetPrimAtPath("/Radar/Product/PointCloud").GetAttribute("channels").Set(["RCS"])
    first = read(simulator.step(0.05)["/Radar/Product"].frames[0])
    assert (first["scanIdx"], first["cycleCnt"], first["frameId"]) == (0, 0, 15)


def test_frame_counter_outlives_the_edits_that_start_a_radar_afresh(device):
    stage, radar = radar_and_target(**TINY)
    simulator, frame_ids = Simulator(stage, device=device), []
    for edit in (
        lambda: simulator.reset(0),
        lambda: radar.CreateRelationship("sensorSim:ignore").SetTargets(["/Sphere"]),
        lambda: tune(radar, frameRate=(10, 1)),
        lambda: (radar.SetActive(False), simulator.step(0.1), simulator.reset(0), radar.SetActive(True)),
        lambda: None,
    ):
        frame_ids += values(frames(simulator, 0.2), "frameId")
        edit()
    assert frame_ids == list(range(16))


def test_mode_and_scans_can_change_live_while_frames_are_held(device):
    stage, radar = radar_and_target()
    simulator = Simulator(stage, device=device)
    (held,) = simulator.step(0.05)["/Radar/Product"].frames
    tune(radar, datacubeMode="WAVEFORM")
    author(radar, f"{RADAR}scan:s002:", datacubeMode="WAVEFORM", apertureArrayAzimuthElements=8, **TINY)
    scans = [*frames(simulator, 0.15), detections(held)]
    assert values(scans, "maxVelMps") == pytest.approx([27.857] * 3 + [50], abs=1e-3)
    assert [scan.rows.range[0] for scan in scans] == pytest.approx([20] * 4, abs=0.01)


def test_radars_are_numbered_in_stage_order(device):
    stage, _ = radar_and_target()
    add_radar(stage, path="/Second", **TINY)
    (scan,) = frames(Simulator(stage, device=device, products=["/Second/Product"]), 0.05, "/Second")
    assert scan.sensorID == 1


def busy_stage(mode):
    stage, rng = new_stage(), np.random.default_rng(5)
    noisy = {"rangeNoiseSDev": 0.1, "rcsTuningCoefficients": [-35.0, 150.0, 1.0], "cfarMinVal": 1e-19}
    common = {"datacubeMode": mode, "maxAzAngDeg": 20, "maxElAngDeg": 8, "raysPerDeg": 4, **noisy}
    radar = add_radar(stage, moving((0, 0, 1), (5, 0, 0)), cfarMode="4D", **common)
    author(radar, f"{RADAR}scan:s002:", timeOffsetUsec=70_000, **common)
    add_ground(stage)
    for index, at in enumerate(rng.uniform((10, -8, 0), (40, 8, 2), (20, 3))):
        turn, material = rng.uniform(0, 90, 3), ("steel", "concrete", "plastic", None)[index % 4]
        add_box(stage, f"/Box{index}", moving(at, rng.uniform(-3, 3, 3)), (2, 2, 2), turn, material)
    return stage


def contents(scans):
    counters = values(scans, "timestampNs", "scanIdx", "cycleCnt", "frameId")
    return [(*counter, scan.rows.tobytes()) for counter, scan in zip(counters, scans, strict=True)]


@pytest.mark.parametrize("mode", ["FAST", "WAVEFORM"])
def test_scans_depend_only_on_the_seed_and_their_index(device, mode, monkeypatch):
    stage = busy_stage(mode)
    scans = frames(Simulator(stage, device=device), 0.33)
    whole = contents(scans)
    assert len(whole) == 7
    assert min(values(scans, "Counts")) > 20

    simulator = Simulator(stage, device=device)
    monkeypatch.setattr(simulator.backend, "threads", 7, raising=False)
    assert contents([scan for _ in range(30) for scan in frames(simulator, 0.011)]) == whole
    for time_ms, done in ((100, 1), (120, 1), (121, 3), (0, 0)):
        simulator.seek_ns(time_ms * MS)
        assert contents(frames(simulator, 0.33 - time_ms / 1000)) == whole[done:]
    assert contents(frames(Simulator(stage, device=device, seed=1), 0.01))[0] != whole[0]


def test_ground_truth_names_the_target(device):
    stage, _ = radar_and_target()
    for path, name, range_m in (("/Car", "car", 30), ("/Walker", "person", 40)):
        target = add_target(stage, path, range_m, range_m / 5 - 12)
        target.AddAppliedSchema("SemanticsLabelsAPI:class")
        target.CreateAttribute("semantics:labels:class", Sdf.ValueTypeNames.TokenArray).Set([name])
    for mode in ("FAST", "WAVEFORM"):
        tune(stage.GetPrimAtPath("/Radar"), datacubeMode=mode, cfarMinVal=0)
        simulator = Simulator(stage, device=device)
        (scan,) = frames(simulator, 0.05)
        paths = {instance_id: path for instance_id, _, path in simulator.scene.objects()}
        by_range = np.argsort(scan.rows.range)
        assert [paths[each] for each in scan.InstanceId[by_range]] == ["/Sphere", "/Car", "/Walker"]
        assert scan.ClassId[by_range[0]] == 0
        assert [simulator.scene.classes[each] for each in scan.ClassId[by_range[1:]]] == ["car", "person"]


def test_isaac_sim_radar_looks_along_x_and_keeps_its_older_names(device, caplog):
    stage = new_stage()
    radar = add_sensor(stage, "/Radar", "OmniRadar", "OmniSensorGenericRadarWpmDmatAPI", rotate=(0, 0, 0))
    author(tune(radar, **NARROW), "omni:sensor:", tickRate=10)
    author(radar, RADAR, tracetreedepth=1, antennagainmode="COSINEFALLOFF")
    add_target(stage, "/Sphere", 20)
    with caplog.at_level(logging.WARNING):
        (frame,) = Simulator(stage, device=device).step(0.1)["/Radar"].frames
    assert read(frame)["Coordinates"][0] == pytest.approx([0, 0, 20], abs=0.01)
    assert frame.scan.profile.depth == 1
    assert "+X forward" in caplog.text
