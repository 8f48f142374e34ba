"""Firing tables: every beam of one scan."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

NEXT_SCAN = 0x20  # the bit of `Flags` that marks a return of the scan after the one in which a slice starts

_ROWS = np.arange(128)
DEFAULT_PATTERN = {  # of both lidar models
    "azimuthDeg": -3.0 + 2 * (_ROWS // 32),
    "elevationDeg": np.round(-15 + 25 * (_ROWS % 32) / 31, 2),
    "fireTimeNs": 3500 * (_ROWS // 16),
    "channelId": _ROWS + 1,
}


@dataclass(frozen=True, eq=False)
class FiringTable:
    """One row for each beam that fires, in output order. Angles and offsets are in the ISO 8855 sensor frame.

    Tables are compared by identity: return the same object for scans that fire alike, and it is uploaded once.
    Any numeric dtype will do, and a table may have no rows.
    """

    azimuth_deg: NDArray  # counter-clockwise from forward
    elevation_deg: NDArray
    time_ns: NDArray  # from the scan's start; below 2**31
    channel_id: NDArray
    pattern: NDArray  # FiringPatternIndex or TickState
    emitter: NDArray  # the row of its pattern
    tick: NDArray
    receiver: NDArray  # its row of the dense output; rising, and below `LidarProfile.receivers`
    origin_m: NDArray | None = None  # [rows, 3]
    range_window_m: NDArray | None = None  # [rows, 2]; replaces `Optics.range_window_m`
    range_correction_m: NDArray | None = None  # subtracted from the reported range
    power_scale: NDArray | None = None  # multiplies the signal
    flags: NDArray | None = None  # set in `Flags` beside the valid bit

    def __len__(self) -> int:
        return len(self.azimuth_deg)

    def columns(self) -> dict[str, NDArray]:
        return {field.name: column for field in fields(self) if (column := getattr(self, field.name)) is not None}


@dataclass(frozen=True, eq=False)
class Lasers:
    """What all of a lidar's tables draw on, as authored: for each `pattern`, an array by `emitter`."""

    elevations_deg: list[NDArray]
    channel_ids: list[NDArray]


@dataclass(frozen=True, eq=False)
class Firing:
    """What one scan fires: a table, which may be turned and delayed as a whole at no cost."""

    table: FiringTable
    yaw_deg: float = 0  # turns its directions and origins counter-clockwise
    delay_ns: int = 0  # added to its times

    def directions(self, rows: NDArray | slice) -> NDArray[np.float64]:
        """The unit vectors [rows, 3] of some beams, in the sensor's frame."""
        azimuth = np.radians(self.table.azimuth_deg[rows] + self.yaw_deg, dtype=np.float64)
        elevation = np.radians(self.table.elevation_deg[rows], dtype=np.float64)
        level = np.cos(elevation)
        return np.column_stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])


def wrapped_deg(angle_deg: NDArray) -> NDArray:
    """The same angles, in (-180, 180]."""
    angle_deg = np.asarray(angle_deg, np.float64)
    return angle_deg - 360 * np.ceil((angle_deg - 180) / 360)
