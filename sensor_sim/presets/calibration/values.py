"""Numbers and mappings out of calibration files, with messages that say where a file is wrong."""

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError


def number(value: Any, what: str) -> float:
    """A finite number, also from text: YAML reads `1e-05` as a string, and spreadsheets write `-1,5`."""
    try:
        result = float(value.replace("\N{MINUS SIGN}", "-").replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        raise _refusal(what, value, "a finite number")
    return result


def whole(value: Any, what: str) -> int:
    result = number(value, what)
    if not 0 <= result < 2**32 or result % 1:
        raise _refusal(what, value, f"a whole number from 0 to {2**32 - 1}")
    return int(result)


def numbers(values: Any, what: str, length: int | None = None) -> NDArray[np.float64]:
    if not isinstance(values, list) or not values:
        raise _refusal(what, values, "a list of numbers")
    if length not in (None, len(values)):
        raise SensorSimError(f"{what} has {len(values)} values, not {length}")
    return np.array([number(value, f"{what}[{index}]") for index, value in enumerate(values)])


def fields(value: Any, what: str) -> dict[str, Any]:
    """A JSON or YAML mapping, without its nulls."""
    if not isinstance(value, dict):
        raise _refusal(what, value, "a mapping of names to values")
    return {str(name): entry for name, entry in value.items() if entry is not None}


def _refusal(what: str, value: Any, wanted: str) -> SensorSimError:
    missing = value is None or value == ""
    return SensorSimError(f"{what} is missing" if missing else f"{what} is {reprlib.repr(value)}, not {wanted}")
