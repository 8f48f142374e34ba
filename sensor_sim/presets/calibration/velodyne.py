"""Velodyne calibration YAML, as velodyne_pointcloud and Nebula read it: radians and metres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim import presets
from sensor_sim.errors import SensorSimError
from sensor_sim.presets.calibration.sensor import Calibration, channel_order, identify, preset_beams, preset_models
from sensor_sim.presets.calibration.values import fields, number, whole

# Lasers that number as many fire alike, whatever their angles: the Puck Hi-Res is timed as a VLP-16.
_BY_COUNT = {16: "velodyne_vlp16", 32: "velodyne_vlp32c", 64: "velodyne_hdl64e", 128: "velodyne_vls128"}


def read(document: dict[str, Any]) -> Calibration:
    if not isinstance(document["lasers"], list):
        raise SensorSimError("lasers is not a list")
    lasers = [fields(laser, f"lasers[{index}]") for index, laser in enumerate(document["lasers"])]
    if whole(document.get("num_lasers", len(lasers)), "num_lasers") != len(lasers):
        raise SensorSimError(f"num_lasers is {document['num_lasers']} but {len(lasers)} lasers are listed")
    ids = [whole(laser.get("laser_id"), f"laser_id of lasers[{index}]") for index, laser in enumerate(lasers)]
    order = channel_order(ids, "laser")

    def column(name: str, default: float | None = None) -> NDArray[np.float64]:
        return np.array([number(lasers[row].get(name, default), f"{name} of laser {ids[row]}") for row in order])

    elevation = column("vert_correction")
    if np.abs(elevation).max() >= np.pi / 2:
        raise SensorSimError(f"vert_correction reaches {np.abs(elevation).max():g}; it must be in radians")
    calibration, fire_time_ns = _model(np.degrees(elevation))
    # The driver adds dist_correction to raw ranges, so its points are true ones, as ours are without it.
    state: dict[str, Any] = {
        "azimuthDeg": -np.degrees(column("rot_correction")),  # the driver subtracts it from a clockwise angle
        "elevationDeg": np.degrees(elevation),
        "fireTimeNs": fire_time_ns,
        "channelId": np.sort(ids),
    }
    left_m, across_m = column("horiz_offset_correction", 0), column("vert_offset_correction", 0)
    if left_m.any() or across_m.any():
        # The driver's vertical offset is square to the beam. This is where the same line crosses the spin axis.
        state |= {"horOffsetM": left_m, "vertOffsetM": across_m / np.cos(elevation)}
    calibration.set_states([state])
    return calibration


def _model(elevation_deg: NDArray[np.float64]) -> tuple[Calibration, NDArray[Any]]:
    count = len(elevation_deg)
    known = identify(elevation_deg, preset_models(presets.names("velodyne_")))
    preset = known or _BY_COUNT.get(count, "velodyne_vlp16")
    calibration = Calibration.like(preset)
    if known is None and count != 64:  # there is one 64-laser model, and its units differ by degrees
        calibration.assumed.append(f"these beams are no model that we know, so range and timing are those of {preset}")
        calibration.rename(f"{count} lasers")
    timed = known or count in _BY_COUNT
    return calibration, preset_beams(preset, "fireTimeNs") if timed else np.zeros(count, int)
