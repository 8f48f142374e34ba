"""Livox scan patterns: a long list of directions, counter-clockwise from +X, that is played in a loop."""

from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.core.attributes import MAX_STATES
from sensor_sim.presets.calibration.sensor import Calibration, Reach
from sensor_sim.presets.calibration.sheet import Sheet, columns_with, has_columns

_RATE_HZ = 10


class _Model(NamedTuple):
    width_deg: float
    height_deg: float
    points_per_s: int
    lasers: int
    preset: str = "livox_avia"  # its own, or one with a like beam
    reach: Reach | None = None  # where that is not the preset's


# Files do not name their model, so we take the nearest field of view. The Horizon's ranges are from Livox's wiki, and
# the other reaches are our estimates.
MODELS = {
    "Mid-360": _Model(360, 59, 200_000, 4, "livox_mid360"),
    "Avia": _Model(70.4, 77.2, 240_000, 6),
    "Mid-40": _Model(38.4, 38.4, 100_000, 1, reach=Reach(1, 260, 90)),
    "Mid-70": _Model(70.4, 70.4, 100_000, 1, reach=Reach(0.05, 260, 90)),
    "Horizon": _Model(81.7, 25.1, 240_000, 6, reach=Reach(0.5, 260, 90)),
    "HAP": _Model(120, 25, 452_000, 6, "livox_hap"),
    "Tele-15": _Model(14.5, 16.1, 240_000, 6, reach=Reach(1, 500, 320)),
}


def is_pattern(titles: list[str]) -> bool:
    return has_columns(titles, "zenith", "azimuth")


def read(sheet: Sheet) -> Calibration:
    """The pattern in a CSV file of livox_laser_simulation."""
    points_per_s = None
    if columns_with(sheet.titles, "time") and len(sheet.lines) > 1:
        times = sheet.numbers(sheet.find("time"))
        step_s = (times[-1] - times[0]) / (len(times) - 1)
        if 1e-7 < step_s <= 1e-3:  # else the column only counts rows, whatever its title says
            points_per_s = float(f"{1 / step_s:.3g}")
    return _pattern(sheet.degrees("azimuth"), 90 - sheet.degrees("zenith"), points_per_s)


def read_array(path: Path) -> Calibration:
    """The pattern in a NumPy array of azimuth and elevation pairs in radians, as MuJoCo-LiDAR ships them."""
    try:
        angles = np.lib.format.open_memmap(path, "r")  # mapped, so a false header allocates nothing
    except (ValueError, SyntaxError, TokenError, OverflowError) as error:
        raise SensorSimError(f"it is not a NumPy array of numbers: {error}") from None
    if angles.ndim != 2 or angles.shape[1] != 2 or angles.dtype.kind != "f":
        raise SensorSimError(f"it holds {angles.dtype} {angles.shape}, not rows of azimuth and elevation in radians")
    if not (np.abs(angles) <= [2 * np.pi + 1e-6, np.pi / 2]).all():
        raise SensorSimError("its angles must be finite and in radians")
    azimuth_deg, elevation_deg = np.degrees(angles, dtype=float).T
    return _pattern(azimuth_deg, elevation_deg, None)


def _pattern(azimuth_deg: NDArray[np.float64], elevation_deg: NDArray[np.float64], rate: float | None) -> Calibration:
    rows = len(azimuth_deg)
    if not rows:
        raise SensorSimError("it lists no directions")
    azimuth_deg = (azimuth_deg + 180) % 360 - 180
    width_deg, height_deg = 2 * np.abs(azimuth_deg).max(), np.ptp(elevation_deg)
    nearest = min(MODELS, key=lambda name: np.hypot(*np.subtract(MODELS[name][:2], (width_deg, height_deg))))
    name = "Mid-360" if width_deg > 180 else nearest
    model = MODELS[name]
    points_per_s = rate or model.points_per_s
    calibration = Calibration.like(model.preset)
    calibration.rename(name)
    calibration.set(scanType="SOLID_STATE")
    if model.reach:
        calibration.set_reach(model.reach)
    figures = f"{points_per_s:,.0f} points a second and a range of {calibration.get('farRangeM'):g} m"
    calibration.assumed.append(f"its field of view is nearest to the {name}'s, so it gets {figures}")

    per_scan = min(rows, round(points_per_s / _RATE_HZ))
    scans = -(-rows // per_scan)
    if scans > MAX_STATES:
        raise SensorSimError(f"its {rows} directions make {scans} scans; the limit is {MAX_STATES}")
    fire_time_ns = np.round(np.arange(per_scan) * 1e9 / points_per_s)
    played = np.arange(scans * per_scan).reshape(scans, per_scan) % rows  # the last scan wraps round
    calibration.set_states(
        [
            {
                "azimuthDeg": -azimuth_deg[scan],
                "elevationDeg": elevation_deg[scan],
                "fireTimeNs": fire_time_ns,
                "channelId": scan % model.lasers,
            }
            for scan in played
        ]
    )
    return calibration
