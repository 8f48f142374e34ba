"""A scan's params as a message, whose type is named after the kind of sensor."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rig.names import snake_case
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.messages import header, serialize, typestore


def info_type(modality: Modality) -> str:
    return f"sensor_sim/msg/{modality.name.title()}ScanInfo"


@cache
def _info_defaults(type_name: str) -> dict[str, Any]:
    """Zero for a number, and an empty array of the right type for an array."""
    fields = typestore().fielddefs[type_name][1][1:]  # all but the header
    return {
        name: np.empty(0, detail[0][1][0]) if kind.name in ("ARRAY", "SEQUENCE") else 0
        for name, (kind, detail) in fields
    }


def scan_info(type_name: str, stamp_ns: int, frame_id: str, params: Mapping[str, NDArray[Any]]) -> bytes:
    fields = _info_defaults(type_name).copy()
    for name, values in zip(map(snake_case, params), params.values(), strict=True):
        default = fields[name]
        fields[name] = values.item() if isinstance(default, int) else values.astype(default.dtype, copy=False).ravel()
    return serialize(type_name, header=header(stamp_ns, frame_id), **fields)
