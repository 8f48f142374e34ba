"""Isaac Sim's PhysX `Lidar` prim as a core lidar: a grid of ideal rays, with no noise."""

import numpy as np
from pxr import Usd

from sensor_sim.presets.calibration.sensor import Calibration
from sensor_sim.presets.calibration.values import number

# Those of Isaac Sim's schema. Angles are in degrees, and ranges are in metres whatever the stage's units.
_DEFAULTS = {
    "minRange": 0.4,
    "maxRange": 100,
    "horizontalFov": 360,
    "verticalFov": 30,
    "horizontalResolution": 0.4,
    "verticalResolution": 4,
    "yawOffset": 0,
    "rotationRate": 20,
    "highLod": 1,
}
_FINEST_DEG = 0.005
_FASTEST_HZ = 30
_FRAME_RATE_HZ = 60  # with no rotation it scans once in each of Isaac Sim's steps
_IDEAL = {
    "maxReturns": 1,
    "minDistBetweenEchosM": 0,
    "minReflectance": 0,
    "rangeAccuracyM": 0,
    "azimuthErrorStd": 0,
    "reflectionPowerFraction": 0,
    "transmissionPowerFraction": 0,
}


def physx_lidar(prim: Usd.Prim) -> Calibration:
    """Its columns run counter-clockwise about +Z, centred on `yawOffset` from +X, and its rows run downwards."""
    given = {name: _read(prim, name) for name in _DEFAULTS}
    width_deg, step_deg, columns = _grid(given["horizontalFov"], given["horizontalResolution"])
    height_deg, row_step_deg, gaps = _grid(given["verticalFov"], given["verticalResolution"])
    elevation_deg = height_deg / 2 - row_step_deg * np.arange(gaps + 1) if given["highLod"] else np.zeros(1)
    rate_hz, near_m = min(given["rotationRate"], _FASTEST_HZ), max(given["minRange"], 0)

    calibration = Calibration({"omni:sensor:frameRate": (rate_hz if rate_hz > 0 else _FRAME_RATE_HZ, 1)})
    calibration.rename("PhysX lidar")
    ticks = max(round(360 / step_deg), columns)
    if abs(ticks * step_deg - 360) > 0.01:
        calibration.assumed.append(f"its columns are {360 / ticks:.6g} degrees apart, which divides a turn evenly")
    step_deg = 360 / ticks
    calibration.set(
        **_IDEAL,
        rotationDirection="CCW",
        rotPatternFiringResDeg=step_deg,
        startAzimuthOffsetDeg=width_deg / 2 - given["yawOffset"],
        nearRangeM=near_m,
        rangeOffsetM=near_m,
        farRangeM=given["maxRange"],
        instantLidar=rate_hz <= 0,
    )
    if columns < ticks:
        calibration.set(validStartAzimuthDeg=360 - (columns - 0.5) * step_deg, validEndAzimuthDeg=step_deg / 2)
    rows = np.arange(len(elevation_deg))
    state = {"azimuthDeg": 0 * rows, "elevationDeg": elevation_deg, "fireTimeNs": 0 * rows, "channelId": rows}
    calibration.set_states([dict(state)])
    return calibration


def _read(prim: Usd.Prim, name: str) -> float:
    value = prim.GetAttribute(name).Get(Usd.TimeCode.EarliestTime()) if prim.HasAttribute(name) else None
    return _DEFAULTS[name] if value is None else number(int(value) if isinstance(value, bool) else value, name)


def _grid(field_deg: float, step_deg: float) -> tuple[float, float, int]:
    """A field and a step within Isaac Sim's limits, and the whole steps in it, counted in float32 as it does."""
    step_deg = min(max(step_deg, _FINEST_DEG), 360)
    field_deg = min(max(field_deg, step_deg), 360)
    return field_deg, step_deg, int(np.float32(field_deg) / np.float32(step_deg))
