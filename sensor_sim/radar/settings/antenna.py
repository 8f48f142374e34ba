"""Antenna patterns and windows, tabulated on the host."""

import numpy as np

from sensor_sim.radar.arguments import GAIN_COLUMNS, GAIN_ROWS
from sensor_sim.radar.attributes import WINDOWS
from sensor_sim.radar.profile import ScanConfig
from sensor_sim.rigid import Floats


def window(name: str, samples: int) -> Floats:
    """Weights that sum to 1. Each is taken at the middle of its sample, so that none of a small array is zero."""
    turns = (np.arange(samples) + 0.5) / samples - 0.5
    weights = np.cos(2 * np.pi * np.outer(turns, np.arange(len(WINDOWS[name])))) @ WINDOWS[name]
    return weights / weights.sum()


def gain_table(scan: ScanConfig, side: str, wavelength_m: float) -> Floats:
    """The power gain of the "tx" or "rx" antenna, [rows, columns] over the field of view and even in sine."""
    azimuth_limit, elevation_limit = scan.limits_rad
    azimuths = _centres(azimuth_limit, GAIN_COLUMNS)
    elevations = _centres(elevation_limit, GAIN_ROWS)[:, None]
    settings = {name.removeprefix(side): value for name, value in vars(scan.values).items() if name.startswith(side)}

    mode = settings["AntennaGainMode"]
    if mode == "CONSTANT":
        return np.ones((GAIN_ROWS, GAIN_COLUMNS))
    if mode == "COSINE_FALLOFF":
        return np.cos(np.pi / 2 * azimuths / azimuth_limit) * np.cos(np.pi / 2 * elevations / elevation_limit)
    if mode == "CUSTOM":
        columns, rows = np.radians(settings["AntennaAzDeg"]), np.radians(settings["AntennaElDeg"])
        nodes = (settings["AntennaCoGain"] + settings["AntennaCrossGain"]).reshape(len(rows), len(columns))
        by_row = np.array([np.interp(azimuths, columns, row, left=0, right=0) for row in nodes])
        return np.array([np.interp(elevations[:, 0], rows, column, left=0, right=0) for column in by_row.T]).T

    steer_azimuth, steer_elevation = np.radians([settings[f"{a}SteeringAngleDeg"] for a in ("Azimuth", "Elevation")])
    off_beam = {  # in direction cosines
        "Azimuth": np.sin(azimuths) * np.cos(elevations) - np.sin(steer_azimuth) * np.cos(steer_elevation),
        "Elevation": np.sin(elevations) - np.sin(steer_elevation),
    }
    gain = np.cos(azimuths) * np.cos(elevations)  # one patch
    for angle, cosines in off_beam.items():
        weights = window(settings[f"Window{angle}"], settings[f"Array{angle}Elements"])
        step = np.exp(2j * np.pi * settings[f"{angle}ElementSpacing"] / wavelength_m * cosines)
        gain *= abs(np.polyval(weights, step)) ** 2 / (weights @ weights)
    return gain


def _centres(limit_rad: float, count: int) -> Floats:
    return np.arcsin(np.sin(limit_rad) * ((2 * np.arange(count) + 1) / count - 1))
