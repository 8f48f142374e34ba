"""Attribute validation, and edits of a running sensor."""

import gc
import tracemalloc

import numpy as np
import pytest
from pxr import Sdf
from stages import WPM, add_lidar, add_pattern, add_product, add_room, author, new_stage, place, read, scan

from sensor_sim import SensorSimError, Simulator
from sensor_sim.lidar.wpm.model import MODEL
from sensor_sim.sensors.attributes import Authored

PATTERN = WPM + "firingPattern:p001:"


def running(device, **attributes):
    """Halfway through its first scan."""
    stage = new_stage()
    add_room(stage)
    lidar = add_lidar(stage, at=(1, 0, 0), **attributes)
    sim = Simulator(stage, device)
    sim.step(0.05)
    return sim, lidar


def next_frames(sim, seconds=0.05):
    return next(iter(sim.step(seconds).values())).frames


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({WPM + "peakPowerW": float("nan")}, "peakPowerW = nan must be finite"),
        ({WPM + "farRangeM": 1e300}, "must be finite"),
        ({WPM + "farRangeM": True}, "must be a float"),
        ({WPM + "nearRangeM": -1}, "nearRangeM = -1 must be >= 0"),
        ({WPM + "farRangeM": 0.2}, "farRangeM = 0.2 must be > nearRangeM, which is 0.3"),
        ({WPM + "quantumEfficiency": 1.5}, "must be >= 0 and <= 1"),
        ({WPM + "rotPatternFiringResDeg": 0}, "must be > 0"),
        ({WPM + "firingPatternDwellTicks": 0}, "must be > 0"),
        ({WPM + "maxReturns": 2.5}, "must be a whole number"),
        ({WPM + "maxReturns": "two"}, "maxReturns = 'two' must be a uint"),
        ({WPM + "maxReturns": [1, 2]}, "must be a uint"),
        ({WPM + "maxReturns": [1, [2]]}, "must be a uint"),
        ({WPM + "partialOutputs": 2}, "must be true or false"),
        ({WPM + "scanType": "ROTARY"}, "scanType = 'ROTARY' must be one of rotary, solidState"),
        ({WPM + "returnProcessingMode": "directDetector", WPM + "maxReturns": 9}, "must be <= 8 in directDetector"),
        ({WPM + "returnProcessingMode": "directMaterial", WPM + "rayType": "gaussianBeam"}, "must be idealized"),
        ({WPM + "intensityMappingType": "nonlinear"}, "intensityMappingEncoding = [] must not be empty"),
        ({WPM + "customFrameOfReferenceTrafo": [0, 0, 0]}, "must be 6 values"),
        ({WPM + "tiledSubSampling": 361}, "must leave at least one row"),
        ({WPM + "rotPatternFiringResDeg": 1e-30}, "beams; the limit is 8,388,608"),
        ({WPM + "rotPatternFiringResDeg": 1e-4, WPM + "maxReturns": 255}, "the limit is 134,217,728"),
        ({WPM + "maxReturn": 1}, f"no attribute {WPM}maxReturn (did you mean {WPM}maxReturns?)"),
        ({PATTERN + "elevationDeg": [1, 2]}, "elevationDeg = [1.0, 2.0] has 2 rows, but must have the 1 of azimuthDeg"),
        ({PATTERN + "rangeId": [0, 0]}, "has 2 rows"),
        ({PATTERN + "azimuthDeg": []}, "must have at least one row"),
        ({PATTERN + "channelId": [-1]}, "must be a whole number from 0 to 4294967295"),
        ({PATTERN + "fireTimeNs": [2_100_000_000]}, "to fit TimeOffsetNs"),
        ({WPM + "firingPattern:2nd:rangeId": []}, "must hold only letters, digits and underscores"),
        ({f"{WPM}firingPattern:q{k}:rangeId": [] for k in range(256)}, "257 instances"),
        ({"omni:sensor:frameRate": (0, 1)}, "must be at least 0.466 Hz"),
        ({"omni:sensor:frameRate": (0.46, 1)}, "must be at least 0.466 Hz"),
        ({"omni:sensor:frameRate": (10, 0)}, "must have a denominator above 0"),
        ({"omni:sensor:frameRate": (-10, 1)}, "must be >= 0"),
        ({"omni:sensor:frameRate": (1e9, 1)}, "must be at most 100000 Hz"),
    ],
)
def test_a_bad_value_is_refused_with_the_prim_and_the_rule(device, edits, reason):
    sim, _ = running(device)
    with pytest.raises(SensorSimError, match="^/Lidar: ") as refusal:
        sim.set_attributes("/Lidar", edits)
    assert reason in str(refusal.value)
    assert read(next_frames(sim)[0])["Counts"] == 360


def test_values_typed_as_a_person_would_give_the_same_sensor(device):
    typed = {"farRangeM": ("int", 9), "maxReturns": ("double", 1), "scanType": ("string", "rotary")}
    typed |= {"rotPatternFiringResDeg": ("double", 0.7), "includeInvalidPoints": ("int", 1)}
    typed |= {"firingPattern:p001:elevationDeg": ("int[]", [5]), "firingPattern:p001:channelId": ("double[]", [3])}
    values = {WPM + name: value for name, (_, value) in typed.items()} | {"omni:sensor:frameRate": 20}
    sim, lidar = running(device)
    sim.set_attributes("/Lidar", values)
    expected = read(next_frames(sim)[0])
    sim.stage.GetSessionLayer().Clear()
    for name, (type_name, value) in typed.items():
        lidar.RemoveProperty(WPM + name)
        lidar.CreateAttribute(WPM + name, Sdf.ValueTypeNames.Find(type_name)).Set(value)
    lidar.RemoveProperty("omni:sensor:frameRate")
    lidar.CreateAttribute("omni:sensor:frameRate", Sdf.ValueTypeNames.Int).Set(20)
    np.testing.assert_equal(scan(sim.stage, device), expected)
    assert expected["Counts"] == 515


def test_an_accepted_edit_replaces_the_profile_and_drops_the_scan_in_progress(device):
    sim, lidar = running(device)
    author(lidar, WPM, rotPatternFiringResDeg=10)
    add_pattern(lidar, "p002", 0, [1, 2])
    assert next_frames(sim) == []
    assert read(next_frames(sim, 0.1)[0])["Counts"] == 18 + 36
    assert sim.attributes("/Lidar")[WPM + "rotPatternFiringResDeg"][1] == 10


@pytest.mark.parametrize("partial", [False, True])
def test_a_presentation_edit_keeps_the_scan_and_applies_to_all_of_it(device, partial):
    sim, lidar = running(device, partialOutputs=partial)
    edits = {"outputFrameOfReference": "WORLD", "elementsCoordsType": "SPHERICAL", "intensityProcessing": "raw"}
    author(lidar, WPM, intensityScale=100, outputMotionCompensationState=True, **edits)
    np.testing.assert_equal(read(next_frames(sim)[0]), scan(sim.stage, device))


def test_a_move_an_equal_value_an_edit_of_a_later_tile_and_new_channels_keep_the_scan(device):
    stage = new_stage()
    add_room(stage)
    lidar, other = add_lidar(stage), add_lidar(stage, "/Tile")
    add_product(stage, "/Product", ["/Lidar", "/Tile"])
    sim = Simulator(stage, device)
    sim.step(0.05)
    author(place(lidar, (1, 1, 0)), WPM, rotPatternFiringResDeg=1)
    author(other, WPM, maxReturns=1)
    stage.GetAttributeAtPath("/Product/PointCloud.channels").Set(["EchoId"])
    cloud = read(next_frames(sim)[0])
    assert (cloud["Counts"], cloud["maxReturns"], "Intensity" in cloud) == (720, 2, False)


def test_removing_a_tile_drops_the_scan_in_progress(device):
    stage = new_stage()
    product = add_product(stage, "/Product", [add_lidar(stage, path).GetPath() for path in ("/A", "/B")])
    sim = Simulator(stage, device)
    sim.step(0.05)
    product.GetRelationship("camera").SetTargets(["/A"])
    assert next_frames(sim) == []
    assert read(next_frames(sim, 0.1)[0])["tileCount"] == 1


def test_an_invalid_edit_changes_nothing_and_blocks_later_ones_until_it_is_corrected(device, caplog):
    sim, lidar = running(device)
    author(lidar, WPM, maxReturns=0, rotPatternFiringResDeg=10)
    assert read(next_frames(sim)[0])["Counts"] == 360
    author(lidar, WPM, rotPatternFiringResDeg=20)
    assert read(next_frames(sim, 0.1)[0])["Counts"] == 360
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("ERROR", f"/Lidar: {WPM}maxReturns = 0 must be >= 1 and <= 255; it keeps its last settings")
    ]
    author(lidar, WPM, maxReturns=1)
    assert read(next_frames(sim, 0.1)[0])["Counts"] == 18


def test_a_sensor_that_starts_invalid_is_silent_until_corrected_and_stops_no_other(device, caplog):
    stage = new_stage()
    bad, _ = add_lidar(stage, "/Bad", firingPatternDwellTicks=0), add_lidar(stage, "/Good")
    sim = Simulator(stage, device)
    assert [len(product.frames) for product in sim.step(0.1).values()] == [0, 1]
    assert "silent until this is corrected" in caplog.text
    author(bad, WPM, firingPatternDwellTicks=1)
    assert [len(product.frames) for product in sim.step(0.1).values()] == [1, 1]


def test_an_unknown_attribute_is_named_with_the_nearest_valid_one(device, caplog):
    sim, lidar = running(device)
    author(lidar, "omni:sensor:", **{"LidarWpm:farRange": 1, "Core:nearRangeM": 50})
    assert read(next_frames(sim)[0])["Counts"] == 360
    assert f"no attribute {WPM}farRange (did you mean {WPM}farRangeM?)" in caplog.text
    assert f"no attribute omni:sensor:Core:nearRangeM (did you mean {WPM}nearRangeM?)" in caplog.text


def test_an_animated_attribute_is_named_and_takes_its_first_keyframe(device, caplog):
    sim, lidar = running(device)
    for seconds, step_deg in ((5, 10), (6, 20)):
        lidar.GetAttribute(WPM + "rotPatternFiringResDeg").Set(step_deg, seconds)
    sim.reset(7)
    assert read(next_frames(sim, 0.1)[0])["Counts"] == 36
    assert "rotPatternFiringResDeg is animated" in caplog.text


def test_memory_stays_flat_through_edits_and_resets(device):
    sim, _ = running(device)

    def used_after(rounds):
        for number in rounds:
            sim.set_attributes("/Lidar", {WPM + "rotPatternFiringResDeg": 0.1 + number / 1000})
            sim.reset(number)
            assert len(next_frames(sim, 0.3)) == 3
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = used_after(range(5)), used_after(range(5, 30))
    finally:
        tracemalloc.stop()
    assert late < early + 500_000  # one round allocates more than that


def test_any_numbers_are_refused_or_give_finite_points(device):
    rng = np.random.default_rng(0)
    sim, lidar = running(device, rotPatternFiringResDeg=10, rayType="gaussianBeam")
    rows = MODEL.attributes(Authored.of(lidar))
    names = [name for name, row in rows.items() if row.type in ("float", "uint") and "FiringRes" not in name]
    accepted = 0
    for _ in range(150):
        sim.stage.GetSessionLayer().Clear()
        edits = {name: rng.choice([0, 1e-44, 1e-20, 0.5, 1, 4e9, 1e20, 3e38]) for name in rng.choice(names, 3)}
        try:
            sim.set_attributes("/Lidar", edits)
        except SensorSimError:
            continue
        cloud, accepted = read(next_frames(sim, 0.2)[-1]), accepted + 1
        assert np.isfinite(cloud["Coordinates"]).all(), edits
        assert np.isfinite(cloud["Intensity"]).all(), edits
    assert accepted > 40
