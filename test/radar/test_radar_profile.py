"""Reading a radar prim: derived sizes, refusals and limits."""

import numpy as np
import pytest
from radar_stages import RADAR, add_ground, add_radar, add_target, frames
from stages import author, new_stage

from sensor_sim import SensorSimError, Simulator
from sensor_sim.radar.arguments import Cube
from sensor_sim.radar.attributes import RADAR_TABLE, SCAN_TABLE
from sensor_sim.radar.pipeline import cube_sizes
from sensor_sim.radar.profile import read_profile
from sensor_sim.sensors.attributes import Authored

WAVEFORM = {"datacubeMode": "WAVEFORM"}


def profile_of(**attributes):
    stage = new_stage()
    return read_profile(Authored.of(add_radar(stage, **attributes)))


def test_defaults_give_the_references_rays_and_bins():
    (scan,) = profile_of().scans
    assert (len(RADAR_TABLE.attributes), len(SCAN_TABLE.attributes)) == (6, 95)
    assert (scan.rays, scan.bins) == ((1056, 320), (500, 681, 81, 8))


def test_default_cube_takes_under_70_mb():
    sizes = cube_sizes(profile_of())
    assert sum(size * getattr(Cube, name).layout.dtype.itemsize for name, size in sizes.items()) < 70e6


def test_profile_knows_when_the_scan_of_a_stamp_is_delivered():
    profile = profile_of(timeOffsetUsec=2000, frameLimit=2)
    delivered = [profile.delivery_ns(ms * 10**6) for ms in (0, 2, 50, 52, 102)]
    assert delivered == [None, 2_000_001, None, 52_000_001, None]


def test_float32_rounding_adds_no_bin():
    assert profile_of(maxRangeM=70, rangeResM=0.7).scans[0].bins[0] == 100


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"waveLengthMm": float("nan")}, "waveLengthMm = nan must be finite"),
        ({"maxAzAngDeg": 120}, "maxAzAngDeg = 120"),
        ({"maxVelMpsSequence": []}, "maxVelMpsSequence .* 1 to 256 entries"),
        ({"rcsTuningCoefficients": [-12.0, 0.0, 0.0]}, "scale above 0"),
        ({"rcsTuningCoefficients": [-12.0]}, "3 values"),
        ({"cfarRnT": 2, "cfarRnG": 2}, "cfarRnT = 2 .* must exceed cfarRnG"),
        ({"cfarRnT": 0, "cfarVnT": 0}, "no training cell"),
        ({"txAntennaGainMode": "CUSTOM", "txAntennaAzDeg": [5.0, 5.0]}, "txAntennaAzDeg .* strictly rising"),
        ({"rxAntennaGainMode": "CUSTOM", "rxAntennaCoGain": [1.0]}, "rxAntennaCoGain .* 4 values"),
        ({**WAVEFORM, "fastTimeSamples": 2000}, "fastTimePaddingSamples = 1024 must be at least fastTimeSamples"),
        ({**WAVEFORM, "chirpDuration": 50e-6}, "at least chirpDuration"),
        ({**WAVEFORM, "frequencyStepBetweenChirps": 525e6}, "must differ from"),
        ({"timeOffsetUsec": 4_000_000_000}, "at most 1000 scan periods"),
        ({"raysPerDeg": 1e30}, "raysPerDeg .* the limit is 67,108,864"),
        ({"rangeResM": 1e-30}, "rangeResM .* the limit is 65,535"),
        ({"boreAzResDeg": 1e-44}, "boreAzResDeg .* the limit is 65,535"),
        ({"rangeResM": 1e-60}, "rangeResM .* > 0"),
        ({"binsFromSpec": False, "rBins": 65535, "vBins": 65535}, "the limit is 16,777,216 cells"),
        ({**WAVEFORM, "apertureArrayAzimuthElements": 128, "apertureArrayElevationElements": 32}, "268,435,456"),
        ({"cfarMode": "4D", "cfarRnT": 255, "cfarVnT": 255}, "CFAR window"),
    ],
)
def test_refusal_names_the_attribute_and_the_rule(attributes, message):
    with pytest.raises(SensorSimError, match=f"^/Radar: .*{message}"):
        profile_of(**attributes)


def test_scans_must_agree_on_their_mode_and_their_values():
    stage = new_stage()
    radar = author(add_radar(stage, maxRangeM=50), f"{RADAR}scan:s002:", **WAVEFORM)
    with pytest.raises(SensorSimError, match="s002:datacubeMode = 'WAVEFORM' must be FAST"):
        read_profile(Authored.of(radar))
    author(radar, f"{RADAR}scan:S001:", maxRangeM=60)
    with pytest.raises(SensorSimError, match="differ only in case"):
        read_profile(Authored.of(radar))


def random_value(rng, row):
    if row.tokens:
        return str(rng.choice(row.tokens))
    if row.type == "bool":
        return bool(rng.integers(2))
    if row.type == "uint":
        return int(rng.choice([0, 1, 2, 3, 7]))
    scale = rng.choice([0, -1, 1e-30, 1e-3, 0.3, 3, 1e3, 1e30], p=[0.05, 0.05, 0.1, 0.15, 0.2, 0.2, 0.15, 0.1])
    return (np.asarray(row.default, float) * scale if np.any(row.default) else np.float64(scale)).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_any_accepted_profile_gives_finite_detections(device, seed):
    stage, rng = new_stage(), np.random.default_rng(seed)
    mode = ("FAST", "WAVEFORM")[seed % 2]
    add_radar(stage, (0, 0, 0.5), raysPerDeg=1, datacubeMode=mode, slowTimeSamples=32, slowTimePaddingSamples=64)
    add_ground(stage)
    add_target(stage, "/Sphere", 6, 10, 5, -3, radius=1)
    simulator, found = Simulator(stage, device=device), 0
    rows = simulator.attributes("/Radar")
    varied = {*RADAR_TABLE.attributes, *SCAN_TABLE.attributes}
    names = [
        name for name, (row, _) in rows.items() if row in varied and row.name not in ("raysPerDeg", "timeOffsetUsec")
    ]
    for _ in range(15):
        accepted = {}
        for name in map(str, rng.choice(names, 12)):
            try:
                simulator.set_attributes("/Radar", {name: random_value(rng, rows[name][0])})
                accepted[name] = rows[name][1]
            except SensorSimError:
                pass
        (scan,) = frames(simulator, 0.05)
        assert np.isfinite([*scan.Coordinates.ravel(), *scan.RadialVelocityMs]).all(), simulator.attributes("/Radar")
        assert (abs(scan.RCS) <= 60).all()
        found += len(scan.rows) > 0
        simulator.set_attributes("/Radar", accepted)
    assert found > 4
