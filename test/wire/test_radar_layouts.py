"""The radars' layouts, against the structs of their drivers."""

import ctypes

import numpy as np
import pytest
from messages import publish, records, xyz
from radar.radar_stages import add_target
from stages import new_stage

from sensor_sim import presets

MEASURES = [f"{name}{end}" for name in ("azimuth", "elevation", "range", "range_rate") for end in ("", "_std")]


def clouds(device, model, range_m, seconds=0.03, **settings):
    """Each scan of a sphere at 20 degrees, in the preset's own layout or the given one, and in `native`."""
    add_target(stage := new_stage(), "/Sphere", range_m, 20, 3, radial_mps=-2, radius=0.1)
    layout = settings.pop("layout", presets.values(model)["sensorSim:layout"])
    channels = ["Coordinates", "RCS", "RadialVelocityMs", "SNR"]
    settings |= {"model": model, "layout": [layout, "native"], "channels": channels}
    found = publish(stage, device, seconds, radar=settings)
    return [[records(cloud).ravel() for cloud in found[f"radar/{topic}"]] for topic in ("points", "points_native")]


def test_ars548_is_nebulas_struct_and_its_deviations_are_those_of_the_detections(device):
    class Detection(ctypes.Structure):
        _fields_ = (
            *((name, ctypes.c_float) for name in ("x", "y", "z", "padding", *MEASURES)),
            ("rcs", ctypes.c_int8),
            ("measurement_id", ctypes.c_uint16),
            *((name, ctypes.c_uint8) for name in ("positive_predictive_value", "classification")),
            ("multi_target_probability", ctypes.c_uint8),
            ("object_id", ctypes.c_uint16),
            ("ambiguity_flag", ctypes.c_uint8),
        )

    scans, natives = clouds(device, "continental_ars548", 50, seconds=1, rate_hz=60)
    points, native = scans[0], natives[0]
    assert points.itemsize == 64
    assert dict(points.dtype.fields) == {k: v for k, v in np.dtype(Detection).fields.items() if k != "padding"}
    np.testing.assert_array_equal(xyz(points), xyz(native))
    np.testing.assert_array_equal(points["rcs"], np.rint(native["RCS"]))
    np.testing.assert_array_equal(points["measurement_id"], np.arange(len(points)))
    sphere = np.concatenate([scan[abs(scan["range_rate"] + 2) < 0.1][:1] for scan in scans])
    truth = np.radians(20), np.radians(3), 50 - np.arange(60) / 30, -2
    for name, true in zip(MEASURES[::2], truth, strict=True):
        assert 0.7 < np.std((sphere[name] - true) / sphere[f"{name}_std"]) < 1.4, name


def test_ti_mmwave_has_the_snr_in_tenths_of_a_decibel_as_its_intensity(device):
    (points,), (native,) = clouds(device, "ti_iwr6843", 4)
    offsets = {"x": 0, "y": 4, "z": 8, "intensity": 16, "velocity": 20}
    assert points.itemsize == 32
    assert {name: at for name, (_, at) in points.dtype.fields.items()} == offsets
    np.testing.assert_allclose(points["intensity"], native["SNR"].round(1), atol=1e-4)
    assert (points["velocity"][0], points["y"][0]) == pytest.approx((-2, 4 * np.sin(np.radians(20))), abs=0.1)
    assert points["intensity"][0] > 15


def test_ars430_maps_the_rcs_onto_an_intensity_from_0_to_100(device):
    (_, points), (_, native) = clouds(device, "continental_ars430", 10, 0.06, layout="ars430")
    assert (points.dtype.names, points.itemsize) == (("x", "y", "z", "intensity"), 16)
    assert len(points) > 0
    np.testing.assert_allclose(2 * points["intensity"] - 100, native["RCS"], atol=1e-4)
