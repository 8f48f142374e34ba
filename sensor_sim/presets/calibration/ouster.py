"""Ouster sensor metadata, flat or nested. The result is in the sensor frame, like ouster-sdk's lookup table."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError
from sensor_sim.presets.calibration.sensor import Calibration, Reach
from sensor_sim.presets.calibration.values import fields, number, numbers, whole

_SECTIONS = (
    "sensor_info",
    "config_params",
    "beam_intrinsics",
    "lidar_intrinsics",
    "imu_intrinsics",
    "data_format",
    "lidar_data_format",
)
# What ouster-sdk assumes when old firmware does not say.
_BEAM_ORIGIN_MM = {"0": 27.67, "1": 15.806, "2": 13.762, None: 12.163}
_LIDAR_TO_SENSOR = [-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1]
_IMU_TO_SENSOR = [1, 0, 0, 6.253, 0, 1, 0, -11.775, 0, 0, 1, 7.645, 0, 0, 0, 1]
_EXTENDED_RANGES = {"gyro": 34.9, "accel": 156.9}  # 2,000 degrees a second, and 16 g
PRESET_REVISION = 7
# From the Rev 6 datasheets, as Isaac Sim's profiles quote them. That Rev C to 5 reach as far is our estimate.
_EARLIER_REACH = {"0": Reach(0.3, 50, 15), "1": Reach(0.3, 120, 45), "2": Reach(1, 240, 80)}
# The noise on a strong return and on the rated target, and the pulse. These are our estimates, from a recording or two.
_EARLIER_PRECISION = {"0": (0.004, 0.012, 6), "1": (0.004, 0.025, 5), "2": (0.011, 0.05, 6)}


def read(document: dict[str, Any]) -> Calibration:
    info = dict(document)
    for name in _SECTIONS:
        if isinstance(document.get(name), dict):  # early firmware leaves an error message in place of a section
            info |= fields(document[name], name)
    product = str(info.get("prod_line", ""))
    match = re.match(r"OS-([012])-", product)
    series = match[1] if match else None
    calibration = Calibration.like(f"ouster_os{series or 1}")
    calibration.rename(product or "OS")
    if series is None:
        calibration.assumed.append("prod_line is not an OS0, OS1 or OS2, so the range is that of ouster_os1")
    elif (revision := _revision(str(info.get("prod_pn", "")).strip().upper())) and revision <= PRESET_REVISION:
        set_revision(calibration, series, revision)
    else:
        calibration.assumed.append(f"prod_pn names no revision that we know, so the range is Rev {PRESET_REVISION}'s")

    rows, azimuth_deg, elevation_deg = _beams(info, product)
    columns, rate_hz = _mode(info)
    radius_m, height_m, turn_deg = _origin(info, series)
    profile = str(info.get("udp_profile_lidar", ""))
    if "RNG15" in profile:  # the low data rate profiles drop a range's three lowest bits
        calibration.set(rangeResolutionM=0.008)
    dual = "DUAL" in profile
    calibration.set(rotPatternFiringResDeg=360 / columns, startAzimuthOffsetDeg=-turn_deg, maxReturns=1 + dual)
    calibration.values |= {"omni:sensor:frameRate": (rate_hz, 1), "sensorSim:beamOriginRadiusM": radius_m}
    state: dict[str, Any] = {
        "azimuthDeg": azimuth_deg,
        "elevationDeg": elevation_deg,
        "fireTimeNs": np.zeros_like(rows),
        "channelId": rows,
        "vertOffsetM": np.full(len(rows), height_m),
    }
    first, last = numbers(info.get("column_window", [0, columns - 1]), "column_window", 2)
    if not (0 <= first < columns and 0 <= last < columns):
        raise SensorSimError(f"column_window [{first:g}, {last:g}] is outside the {columns} columns")
    if (last + 1 - first) % columns:
        # The window keeps whole columns. A region of interest does too, and the valid-azimuth window would not.
        start_deg, end_deg = np.array([first - 0.5, last + 0.5]) * 360 / columns % 360
        calibration.set(minAzimuthROI=start_deg, maxAzimuthROI=end_deg)
        state |= {"isROIState": True, "roi": np.ones(len(rows), bool)}
    calibration.set_states([state])
    _read_imu(calibration, info)
    return calibration


def _read_imu(calibration: Calibration, info: dict[str, Any]) -> None:
    name = "imu_to_sensor_transform"
    pose = calibration.imu_pose = _transform(info.get(name, _IMU_TO_SENSOR), name)[:3] / (1, 1, 1, 1000)
    if not (np.allclose(pose[:, :3] @ pose[:, :3].T, np.eye(3), atol=1e-3) and np.linalg.det(pose[:, :3]) > 0):
        raise SensorSimError(f"{name} is not a rotation and a translation")
    extended = (part for part in _EXTENDED_RANGES if info.get(f"{part}_fsr") == "EXTENDED")
    calibration.imu = {**calibration.imu, **{f"sensorSim:{part}Range": _EXTENDED_RANGES[part] for part in extended}}


def set_revision(calibration: Calibration, series: str, revision: int) -> None:
    """Turn a preset's figures into those of an OS0, OS1 or OS2 of that revision. The first generation is 1."""
    if revision == 1:  # from its datasheet
        calibration.set_reach(Reach(0.8, 120, 40))
        calibration.set(waveLengthNm=850, divergenceHorDeg=0.11, divergenceVerDeg=0.11)
    elif revision < PRESET_REVISION:
        calibration.set_reach(_EARLIER_REACH[series])
    if revision < PRESET_REVISION:
        calibration.values["sensorSim:rangeFloorM"], rated_m, pulse_ns = _EARLIER_PRECISION[series]
        calibration.set(rangeAccuracyM=rated_m, pulseTimeNs=pulse_ns)


def _revision(part_number: str) -> int | None:
    """A unit's revision. In ouster-sdk's test data a part number ends in it, or in a letter of its family."""
    if match := re.match(r"OS\w+-(\d\d)\d-", part_number):  # the newer form, such as OS1-070-128U-AX
        return int(match[1])
    if not (match := re.match(r"\d{3}-?(\d{6})-?(\d\d|[A-Z])\b", part_number)):
        return None
    family, ending = int(match[1]), match[2]
    if family < 102_000:
        return 1
    if ending.isdigit() and int(ending) >= 5:
        return int(ending)
    return 5 if family < 104_000 else PRESET_REVISION


def _beams(info: dict[str, Any], product: str) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    elevation_deg = numbers(info.get("beam_altitude_angles"), "beam_altitude_angles")
    azimuth_deg = numbers(info.get("beam_azimuth_angles"), "beam_azimuth_angles", len(elevation_deg))
    if not elevation_deg.any():
        raise SensorSimError("every entry of beam_altitude_angles is zero: the sensor had no calibration")
    # Early 16- and 32-beam units list 64 rows, with zeros for those that they lack.
    used = np.flatnonzero((elevation_deg != 0) | (azimuth_deg != 0))
    stated = re.match(r"OS-\w+-(\d{1,4})", product)
    padded = len(elevation_deg) == 64 and len(used) in (16, 32)
    rows = used if padded else np.arange(len(elevation_deg))
    if "pixels_per_column" in info:
        if whole(info["pixels_per_column"], "pixels_per_column") != len(elevation_deg):
            raise SensorSimError(f"pixels_per_column is {info['pixels_per_column']} for {len(elevation_deg)} angles")
    elif stated and int(stated[1]) != len(rows):
        raise SensorSimError(f"it lists {len(elevation_deg)} beams and does not say which an {product} has")
    return rows, azimuth_deg[rows], elevation_deg[rows]


def _mode(info: dict[str, Any]) -> tuple[int, float]:
    """Columns in a turn, and turns per second."""
    mode = re.fullmatch(r"(\d{1,9})x(\d{1,9})", str(info.get("lidar_mode", "")).strip().lower())
    if not mode and not {"columns_per_frame", "fps"} <= info.keys():
        raise SensorSimError("lidar_mode is missing or not like 1024x10, so the columns and the rate are unknown")
    columns = whole(mode[1] if mode else info["columns_per_frame"], "columns_per_frame")
    rate_hz = number(mode[2] if mode else info["fps"], "fps")
    if whole(info.get("columns_per_frame", columns), "columns_per_frame") != columns:
        raise SensorSimError(f"lidar_mode is {info['lidar_mode']} but columns_per_frame is {info['columns_per_frame']}")
    if columns == 0 or rate_hz <= 0:
        raise SensorSimError(f"a mode of {columns} columns at {rate_hz:g} Hz is empty")
    return columns, rate_hz


def _origin(info: dict[str, Any], series: str | None) -> tuple[float, float, float]:
    """How far from the spin axis and how high beams start, in metres, and the azimuth of column 0 in degrees."""
    to_sensor = _transform(info.get("lidar_to_sensor_transform", _LIDAR_TO_SENSOR), "lidar_to_sensor_transform")
    if not np.allclose([*to_sensor[2, :3], *to_sensor[:2, 3]], [0, 0, 1, 0, 0], atol=1e-4):
        raise SensorSimError("lidar_to_sensor_transform must keep the spin axis on the sensor's z axis")
    if "beam_to_lidar_transform" in info:
        radius_mm, _, up_mm, _ = _transform(info["beam_to_lidar_transform"], "beam_to_lidar_transform")[:, 3]
    else:
        name = "lidar_origin_to_beam_origin_mm"
        radius_mm, up_mm = number(info.get(name, _BEAM_ORIGIN_MM[series]), name), 0.0
    turn_deg = np.degrees(np.arctan2(to_sensor[1, 0], to_sensor[0, 0]))
    return radius_mm / 1000, (to_sensor[2, 3] + up_mm) / 1000, turn_deg


def _transform(values: Any, name: str) -> NDArray[np.float64]:
    return numbers(values, name, 16).reshape(4, 4)
