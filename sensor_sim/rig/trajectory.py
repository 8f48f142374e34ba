"""TUM trajectory files."""

import math
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path

from sensor_sim.errors import SensorSimError
from sensor_sim.rig.track import Track

COLUMNS = ("t", "x", "y", "z", "qx", "qy", "qz", "qw")
_CELL = re.compile(r'[^\s,;"#]+')
LATEST_STAMP_S = 2**31  # of a ROS header
MAX_TUM_BYTES = 256 << 20


def read_tum(path: Path, track: Track) -> None:
    """Lines of `seconds x y z qx qy qz qw`. Stamps are read as decimals, since a float drops an epoch's nanoseconds."""
    try:
        if path.stat().st_size > MAX_TUM_BYTES:
            raise SensorSimError(f"{path} is too large for a TUM trajectory (over {MAX_TUM_BYTES >> 20} MB)")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise SensorSimError(f"cannot read the trajectory {path}: {error.strerror}") from None
    rows: dict[int, list[float]] = {}
    for number, line in enumerate(lines, 1):
        cells = _CELL.findall(line.partition("#")[0])
        try:
            if not rows and not any(map(_is_number, cells[:1])):
                _check_header(_CELL.findall(line))
            elif cells:
                stamp_ns, pose = _read_row(cells)
                if rows.setdefault(stamp_ns, pose) != pose:
                    raise ValueError(f"the stamp {cells[0]} has two different poses; write more decimals")
                if not track.add(stamp_ns, pose[:3], pose[3:]):
                    raise ValueError("qx qy qz qw is not a unit quaternion")
        except ValueError as error:
            raise SensorSimError(f"{path}, line {number}: {error}") from None
    if len(rows) < 2:
        raise SensorSimError(f"{path} is not a TUM trajectory: it needs two or more lines of '{' '.join(COLUMNS)}'")


def _is_number(cell: str) -> bool:
    try:
        Decimal(cell)
    except InvalidOperation:
        return False
    return True


def _check_header(cells: list[str]) -> None:
    """Titles and headers are skipped, unless they show that the columns are in another order."""
    axes = "".join(re.sub(r"[(\[].*", "", cell).strip("_").lower()[-1:] for cell in cells[1:])
    if sorted(axes) == sorted("xyzxyzw") and (axes != "xyzxyzw" or cells[1].lower().startswith("q")):
        raise ValueError(f"the columns must be in the order {' '.join(COLUMNS)}")
    if len(cells) == len(COLUMNS) and not _is_number(cells[0]) and all(map(_is_number, cells[1:])):
        raise ValueError(f"'{cells[0]}' is not a time in seconds")


def _read_row(cells: list[str]) -> tuple[int, list[float]]:
    if len(cells) != len(COLUMNS):
        raise ValueError(f"expected the 8 values {' '.join(COLUMNS)}, with decimal points, but found {len(cells)}")
    values = [float(cell) for cell in cells]
    if not all(map(math.isfinite, values)):
        raise ValueError("a value is not finite")
    if not 0 <= values[0] < LATEST_STAMP_S:
        raise ValueError(f"the stamp {cells[0]} must be in seconds, from 0 to {LATEST_STAMP_S}")
    return round(Decimal(cells[0]) * 10**9), values[1:]
