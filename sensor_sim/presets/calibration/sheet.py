"""CSV files as vendors and spreadsheets write them."""

import csv
import re
import reprlib
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError
from sensor_sim.presets.calibration.values import number, whole

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_MAX_COLUMNS = 64
_TWO_NUMBERS = re.compile(rf'\d[" ]*[{_DELIMITERS}][-+\N{{MINUS SIGN}}." ]*\d')  # side by side, as in a row of data
_ONLY_NUMBERS = re.compile(rf'(?=.*\d)[-+\N{{MINUS SIGN}}.eE\d" {_DELIMITERS}]+')
# A comment, which a spreadsheet's #N/A or #REF! is not, or the checksum that ends some Hesai files.
_NOT_DATA = re.compile("#(?!N/A|[A-Z/0]+[!?])|[0-9a-fA-F]{32,}$")


class Sheet:
    """The cells under a header, whose titles are in lower case. Blank rows and `#` comments are left out."""

    def __init__(self, lines: list[str], header_line: int, delimiter: str, titles: list[str]) -> None:
        self.titles = titles
        self.lines: list[int] = []  # of each row
        self.blank_lines: list[int] = []
        self._cells: list[str] = []  # row after row: a list for each of a million rows would be slow
        width = len(titles)
        reader = csv.reader(islice(lines, header_line, None), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            line = header_line + reader.line_num
            if not (text := "".join(row).strip()):
                self.blank_lines.append(line)
            if not text or _NOT_DATA.match(row[0]):
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    hint = "; quote decimal commas or write points" if delimiter == "," else ""
                    raise SensorSimError(f"line {line} has {len(row)} cells and the header has {width}{hint}")
                row = (row + [""] * width)[:width]
            if self.lines or re.search(r"\d", text):
                self.lines.append(line)
                self._cells += row
            else:  # units, in a row of their own
                self.titles = [f"{title} {unit.lower()}".strip() for title, unit in zip(self.titles, row, strict=True)]

    @classmethod
    def read(cls, path: Path, is_header: Callable[[list[str]], bool]) -> "Sheet | None":
        """The sheet in a file, or None if no line near the top is its header."""
        lines = _lines(path)
        header = None  # the last line before the numbers that looks like one, since a title may look like one too
        for line_number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
            if header and _TWO_NUMBERS.search(line):
                break
            for delimiter in _DELIMITERS:
                titles = [cell.lower() for cell in _cells(line, delimiter)]
                if len(titles) > 1 and is_header(titles):
                    header = line_number, delimiter, titles
        if header and len(header[2]) > _MAX_COLUMNS:
            raise SensorSimError(f"it has {len(header[2])} columns; the limit is {_MAX_COLUMNS}")
        return cls(lines, *header) if header else None

    @classmethod
    def read_untitled(cls, path: Path, titles: Sequence[str]) -> "Sheet | None":
        """A sheet with no header, whose columns are the first few of `titles`. None if it has other rows."""
        lines = _lines(path)
        start = next((n for n, line in enumerate(lines[:_HEADER_WITHIN_LINES]) if _ONLY_NUMBERS.fullmatch(line)), None)
        if start is None:
            return None
        first = lines[start]
        delimiter = next((each for each in _DELIMITERS[::-1] if each in first), " " if len(first.split()) > 1 else ",")
        width = len(_cells(first, delimiter))
        if width > len(titles):
            return None
        above = lines[start - 1] if start else ""
        if len(_cells(above, delimiter)) == width and not _NOT_DATA.match(above):  # it may be a row that is damaged
            cause = "which is no header that we know, nor a row of numbers; start a title with #"
            raise SensorSimError(f"line {start} is {above!r:.40}, {cause}")
        sheet = cls(lines, start, delimiter, list(titles[:width]))
        if delimiter == "," and width == 2 and _are_split_decimals(sheet._cells):
            raise SensorSimError(f"{first!r:.40} on line {start + 1} may be one number or two; write decimal points")
        return sheet

    def row(self, index: int) -> list[str]:
        width = len(self.titles)
        return [cell.strip() for cell in self._cells[index * width : (index + 1) * width]]

    def find(self, *words: str) -> int:
        """The one column whose title has any of the words."""
        found = columns_with(self.titles, *words)
        if len(found) != 1:
            raise SensorSimError(f"it needs one {words[0]} column, and its header is {reprlib.repr(self.titles)}")
        return found[0]

    def numbers(self, column: int) -> NDArray[np.float64]:
        with suppress(ValueError):  # plain numbers are read at once
            if np.isfinite(plain := np.array(self._cells[column :: len(self.titles)], float)).all():
                return plain
        return np.array(self._converted(column, number), float)

    def wholes(self, column: int) -> NDArray[np.int64]:
        return np.array(self._converted(column, whole), np.int64)

    def degrees(self, word: str) -> NDArray[np.float64]:
        column = self.find(word)
        in_radians = re.search(r"(?<![a-z])rad", self.titles[column])
        return np.degrees(self.numbers(column)) if in_radians else self.numbers(column)

    def _converted(self, column: int, convert: Callable[[str, str], float]) -> list[float]:
        cells = zip(self.lines, self._cells[column :: len(self.titles)], strict=True)
        return [convert(cell.strip(), f"{self.titles[column]} on line {line}") for line, cell in cells]


def _lines(path: Path) -> list[str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = unicodedata.normalize("NFKC", text).split("\n")  # no-break spaces and full-width digits become plain
    if "\0" in lines[0]:
        raise SensorSimError("it is not UTF-8 text; save it as CSV UTF-8")
    return lines


def _cells(line: str, delimiter: str) -> list[str]:
    """A line's cells, up to the last that holds something."""
    cells = [cell.strip(' "') for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return cells[: max((n for n, cell in enumerate(cells, 1) if cell), default=0)]


def _are_split_decimals(cells: list[str]) -> bool:
    """Whether two columns could be one with decimal commas, and would then mean something else."""
    fractions = cells[1::2]
    return "." not in "".join(cells) and all(map(str.isdecimal, fractions)) and bool("".join(fractions).strip("0"))


def columns_with(titles: list[str], *words: str) -> list[int]:
    return [column for column, title in enumerate(titles) if any(word in title for word in words)]


def has_columns(titles: list[str], first: str, second: str) -> bool:
    """Whether both words are there, in different titles: a line above the table may have both in one cell."""
    return any(a != b for a in columns_with(titles, first) for b in columns_with(titles, second))
