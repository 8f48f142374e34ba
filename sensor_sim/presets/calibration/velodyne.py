"""Velodyne calibrations: the drivers' YAML, in radians and metres, and a unit's db.xml, in degrees and centimetres."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from sensor_sim import presets
from sensor_sim.errors import SensorSimError
from sensor_sim.presets.calibration.sensor import Calibration, channel_order, identify, preset_beams, preset_models
from sensor_sim.presets.calibration.values import fields, number, whole

# Lasers that number as many fire alike, whatever their angles: the Puck Hi-Res is timed as a VLP-16.
_BY_COUNT = {16: "velodyne_vlp16", 32: "velodyne_vlp32c", 64: "velodyne_hdl64e", 128: "velodyne_vls128"}
_COARSEST_STEP_M = 0.01  # the driver's own converter writes 0.2 for a db.xml that states none
_XML_FIELDS = {  # the YAML's name, and its units in one of the XML's
    "vertCorrection_": ("vert_correction", math.pi / 180),
    "rotCorrection_": ("rot_correction", math.pi / 180),
    "vertOffsetCorrection_": ("vert_offset_correction", 0.01),
    "horizOffsetCorrection_": ("horiz_offset_correction", 0.01),
}


def read_xml(root: Element) -> Calibration:
    """Every db.xml has room for 64 lasers or more, and flags those that the unit has."""
    if (db := next(root.iter("DB"), None)) is None or db.find("points_") is None:
        raise SensorSimError("it is not a calibration: it has no <DB> with <points_>, as a Velodyne's db.xml has")
    enabled = [whole(item.text, "an item of enabled_") for item in db.iterfind("enabled_/item")]
    lasers = []
    for index, entry in enumerate(db.iterfind("points_/item/px")):
        laser_id = whole(entry.findtext("id_"), f"id_ of item {index} of points_")
        if enabled and laser_id >= len(enabled):
            raise SensorSimError(f"enabled_ has {len(enabled)} items, and none for laser {laser_id}")
        if not enabled or enabled[laser_id]:
            lasers.append({"laser_id": laser_id, **_laser(entry, laser_id)})
    if (flagged := np.count_nonzero(enabled)) > len(lasers):
        raise SensorSimError(f"enabled_ flags {flagged} lasers, but points_ has {len(lasers)} of them")
    return read({"lasers": lasers, "distance_resolution": number(db.findtext("distLSB_", "0"), "distLSB_") / 100})


def _laser(entry: Element, laser_id: int) -> dict[str, float]:
    """One laser of a db.xml, in the YAML's names and units. Offsets that are left out are zero."""
    values = {
        name: unit * number(entry.findtext(tag, "0" if "Offset" in tag else None), f"{tag} of laser {laser_id}")
        for tag, (name, unit) in _XML_FIELDS.items()
    }
    if abs(values["vert_correction"]) >= math.pi / 2:
        raise SensorSimError(f"vertCorrection_ of laser {laser_id} must be between -90 and 90 degrees")
    return values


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
    step_m = number(document.get("distance_resolution", 0), "distance_resolution")
    if 0 < step_m <= _COARSEST_STEP_M and len(lasers) != 128:  # the driver ignores the VLS-128's, which is wrong
        calibration.set(rangeResolutionM=step_m)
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
