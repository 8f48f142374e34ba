"""Hesai angle-correction and firetime CSV files. Azimuths are clockwise from +Y, as in Hesai's drivers."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim import presets
from sensor_sim.errors import SensorSimError
from sensor_sim.presets.calibration.sensor import Calibration, channel_order, identify, preset_beams, preset_models
from sensor_sim.presets.calibration.sheet import Sheet, columns_with
from sensor_sim.presets.calibration.values import number, whole

_CHANNEL = "channel", "laser"
_STANDARD_MODE = "2"


class _Model(NamedTuple):
    beams: tuple[int, float, float]  # as `identify` takes them
    step_deg: float  # at 10 Hz
    near_m: float
    far_m: float


# Models that have no preset, with Nebula's figures. The Pandar128E3X and the OT128 share a field of view.
_MODELS = {
    "PandarXT-16": _Model((16, -15, 15), 0.18, 0.05, 120),
    "XT32M2X": _Model((32, -20.8, 19.5), 0.18, 0.5, 300),
    "PandarQT": _Model((64, -52.1, 52.1), 0.6, 0.1, 60),
    "QT128": _Model((128, -52.6, 52.6), 0.4, 0.05, 50),
    "Pandar128 or OT128": _Model((128, -25, 15), 0.2, 0.3, 230),
}
_UNKNOWN = _Model((0, 0, 0), 0.2, 0.3, 200)


def is_angles(titles: list[str]) -> bool:
    return bool(columns_with(titles, "elevation")) and bool(columns_with(titles, "azimuth"))


def is_firetimes(titles: list[str]) -> bool:
    simple = columns_with(titles[:2], *_CHANNEL, "loop1") and columns_with(titles, "fire", "firing")
    return bool(simple or titles[0].startswith("operation") or titles[1].startswith("distance>="))


def read(sheet: Sheet, fire_times_ns: dict[int, int] | None) -> Calibration:
    ids = sheet.wholes(sheet.find(*_CHANNEL))
    order = channel_order(ids, "channel")
    ids, elevation_deg, azimuth_deg = ids[order], sheet.degrees("elevation")[order], sheet.degrees("azimuth")[order]
    model = identify(elevation_deg, preset_models(presets.names("hesai_")) | {n: m.beams for n, m in _MODELS.items()})
    if fire_times_ns is not None:
        if odd := fire_times_ns.keys() ^ set(ids.tolist()):
            counts = f"it has {len(ids)} channels and the firetime file has {len(fire_times_ns)}"
            raise SensorSimError(f"{counts}; channel {min(odd)} is in only one of them")
        times_ns = np.array([fire_times_ns[channel] for channel in ids])
        times_ns -= times_ns.min()  # files count from before the first laser or back from the end of the block
    elif model in presets.names():
        times_ns = preset_beams(model, "fireTimeNs")
    else:
        times_ns = np.zeros(len(ids), int)
    calibration = Calibration.like(model) if model in presets.names() else _without_preset(model, times_ns)
    calibration.set_states(
        [{"azimuthDeg": azimuth_deg, "elevationDeg": elevation_deg, "fireTimeNs": times_ns, "channelId": ids}]
    )
    return calibration


def _without_preset(name: str | None, times_ns: NDArray[np.int64]) -> Calibration:
    calibration = Calibration.like("hesai_pandar64")
    calibration.rename(name or f"{len(times_ns)} channels")
    model = _MODELS[name] if name else _UNKNOWN
    step_deg = model.step_deg
    if name is None:
        step_deg *= max(1, np.ceil(times_ns.max() / (1e8 * step_deg / 360)))  # a tick must hold its firings
        figures = f"10 Hz, {step_deg:g} degree steps and {model.near_m:g} to {model.far_m:g} m"
        calibration.assumed.append(f"these beams are no model that we know, so it gets {figures}")
    calibration.set(rotPatternFiringResDeg=step_deg, farRangeM=model.far_m, minReflectionRangeM=model.far_m)
    calibration.set(nearRangeM=model.near_m, minDistBetweenEchosM=model.near_m, rangeOffsetM=min(model.near_m, 0.1))
    return calibration


def read_firetimes(path: Path) -> dict[int, int]:
    """Each channel's firing time in nanoseconds."""
    sheet = Sheet.read(path, is_firetimes)
    if sheet is None:
        raise SensorSimError("it is not a Hesai firetime file: no header is like `Channel,fire time(us)`")
    if sheet.titles[0] == "loop1":
        return _by_loop(sheet)
    if not columns_with(sheet.titles[:2], *_CHANNEL):
        return _by_mode(sheet)
    ids, column = sheet.wholes(sheet.find(*_CHANNEL)), sheet.find("fire", "firing")
    channel_order(ids, "channel")
    unit_ns = 1 if re.search(r"(?<![a-z])ns", sheet.titles[column]) else 1000
    return {int(channel): _ns(time, unit_ns) for channel, time in zip(ids, sheet.numbers(column), strict=True)}


def _by_mode(sheet: Sheet) -> dict[int, int]:
    """The 128-channel spinners have a column for each operating mode and angle state. Take the standard mode's."""
    rows = [(line, sheet.row(index)) for index, line in enumerate(sheet.lines)]
    by_distance = bool(columns_with(sheet.titles, "distance"))  # these count nanoseconds, with 0 for a channel at rest
    modes = rows[0][1] if by_distance and rows else sheet.titles
    columns = [n for n, title in enumerate(sheet.titles) if modes[n] == _STANDARD_MODE and "<" not in title]
    if not columns:
        raise SensorSimError(f"it has no column for the standard operating mode, {_STANDARD_MODE}")
    unit_ns, at_rest = (1, "0") if by_distance else (1000, "-")
    times_ns = {}
    for line, row in rows[1 + by_distance :]:
        time = next((row[column] for column in columns if row[column] != at_rest), 0)
        times_ns[whole(row[0], f"the channel on line {line}")] = _ns(number(time, f"the time on line {line}"), unit_ns)
    return times_ns


def _by_loop(sheet: Sheet) -> dict[int, int]:
    """The QT128 alternates two firing sequences, each padded with channel 0. Take a channel's first."""
    times_ns: dict[int, int] = {}
    for column in range(0, len(sheet.titles) - 1, 2):
        for channel, time in zip(sheet.wholes(column), sheet.numbers(column + 1), strict=True):
            if channel:
                times_ns.setdefault(int(channel), _ns(time, 1000))
    return times_ns


def _ns(time: float, unit_ns: int) -> int:
    if abs(time) > 1e6 / unit_ns:
        raise SensorSimError(f"a firing time of {time:g} is over a millisecond; check the unit")
    return round(time * unit_ns)
