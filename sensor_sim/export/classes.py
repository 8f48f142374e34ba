"""From a world's labels to each format's classes, by `classes.csv` and the user's own file."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from sensor_sim.errors import SensorSimError, listed, suggestion
from sensor_sim.files import expand_user
from sensor_sim.rig.parameters import Loader

Row = dict[str, str]  # a class for each column; an empty one is none

SEMANTIC_KITTI = {
    "unlabeled": 0, "outlier": 1, "car": 10, "bicycle": 11, "bus": 13, "motorcycle": 15, "on-rails": 16,
    "truck": 18, "other-vehicle": 20, "person": 30, "bicyclist": 31, "motorcyclist": 32, "road": 40, "parking": 44,
    "sidewalk": 48, "other-ground": 49, "building": 50, "fence": 51, "other-structure": 52, "lane-marking": 60,
    "vegetation": 70, "trunk": 71, "terrain": 72, "pole": 80, "traffic-sign": 81, "other-object": 99,
}  # fmt: skip
# In the order of nuScenes-lidarseg's numbers.
NUSCENES = (
    "noise", "animal", "human.pedestrian.adult", "human.pedestrian.child", "human.pedestrian.construction_worker",
    "human.pedestrian.personal_mobility", "human.pedestrian.police_officer", "human.pedestrian.stroller",
    "human.pedestrian.wheelchair", "movable_object.barrier", "movable_object.debris",
    "movable_object.pushable_pullable", "movable_object.trafficcone", "static_object.bicycle_rack",
    "vehicle.bicycle", "vehicle.bus.bendy", "vehicle.bus.rigid", "vehicle.car", "vehicle.construction",
    "vehicle.emergency.ambulance", "vehicle.emergency.police", "vehicle.motorcycle", "vehicle.trailer",
    "vehicle.truck", "flat.driveable_surface", "flat.other", "flat.sidewalk", "flat.terrain", "static.manmade",
    "static.other", "static.vegetation", "vehicle.ego",
)  # fmt: skip
UNLABELLED: Row = {"kitti": "", "semantic_kitti": "unlabeled", "nuscenes": "noise", "las": "1"}
OTHERS = "*"
# What follows the noun in models' names, as in `hatchback_red`, `person_walking` and `ground_plane`.
_QUALIFIERS = {
    "black", "blue", "brown", "gray", "green", "grey", "red", "white", "yellow", "small", "large",
    "sitting", "standing", "walking", "running", "parked", "clone", "copy", "model", "plane",
}  # fmt: skip
_NONE = "", "none", "null", "~", "no", "false", "ignore", "unlabeled", "unlabelled"


@cache
def _defaults() -> dict[str, Row]:
    with Path(__file__).with_name("classes.csv").open(encoding="utf-8") as file:
        return {label: row for row in csv.DictReader(file) for label in row.pop("labels").split()}


def _words(label: str) -> list[str]:
    """`TrafficCone`, `traffic cone` and `traffic_cone_02` have the same."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", label)]


def _forms(label: str) -> list[str]:
    """The names that a label answers to, the best first: all its words or its last noun, singular or plural."""
    words = _words(label)
    nouns = [word for word in words if len(word) > 1 and word not in _QUALIFIERS]
    return [word.removesuffix(ending) for word in ("".join(words), *nouns[-1:]) for ending in ("", "s", "es")]


def _default(label: str) -> Row | None:
    return next((_defaults()[form] for form in _forms(label) if form in _defaults()), None)


def read_classes(path: Path) -> dict[str, Row]:
    """A user's file, as the columns that it sets for each label."""
    try:
        with expand_user(path).open("rb") as file:
            document = _read_csv(file) if path.suffix.lower() == ".csv" else yaml.load(file, _TextLoader)
    except (OSError, yaml.YAMLError, csv.Error, ValueError, RecursionError) as error:
        hint = "; put quotes around a label that starts with *" * ("alias" in str(error))
        raise SensorSimError(f"cannot read the class table {path}: {' '.join(str(error).split())}{hint}") from None
    if not (isinstance(document, dict) and document):
        raise SensorSimError(f"the class table {path} must have a label on each line, as in `forklift: truck`")
    found = {}
    for label, value in document.items():
        try:
            found[label] = _row(value)
        except ValueError as error:
            raise SensorSimError(f"{path}: {label}: {error}") from None
    return found


class _TextLoader(Loader):
    """Every word stays as it is typed, so the labels `no` and `007` are not False and 7."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


def _read_csv(file: BinaryIO) -> dict[str, Any]:
    """A table in the form of the default one."""
    text = file.read().decode("utf-8-sig", "replace")
    if "\0" in text or "\ufffd" in text:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8")
    delimiter = max(",;\t", key="".join(text.strip().splitlines()[:1]).count)  # spreadsheets follow the locale
    rows = csv.DictReader(io.StringIO(text, newline=""), restval="", delimiter=delimiter, skipinitialspace=True)
    rows.fieldnames = ["_".join(title.lower().split()) for title in next(filter(any, rows.reader), [])]
    if "labels" not in rows.fieldnames:
        raise ValueError(f"its first line must name the columns, parted by commas: labels,{','.join(UNLABELLED)}")
    found: dict[str, Any] = {}
    for row in rows:
        if None in row or row.pop("", "").strip():
            raise ValueError(f"line {rows.line_num} has more cells than there are columns")
        for label in row.pop("labels").split():
            if found.setdefault(label, row) is not row:
                raise ValueError(f"'{label}' is given twice, the second time on line {rows.line_num}")
    return found


def _row(value: Any) -> Row:
    if isinstance(value, dict):
        return {column.lower(): _checked(column.lower(), each) for column, each in value.items()}
    if not isinstance(value, str) or value.isdecimal():
        raise ValueError("give a label of the default table, or a class for each format, as in {las: 64}")
    if value.lower() in _NONE:
        return UNLABELLED
    if value in NUSCENES and "." in value:
        return {"nuscenes": value}
    if row := _defaults().get("".join(_words(value))):
        return row
    if value.lower() in SEMANTIC_KITTI:
        return {"semantic_kitti": value.lower()}
    hint = suggestion(value, [*_defaults(), *NUSCENES, *SEMANTIC_KITTI])
    raise ValueError(f"the default table has no '{value}'{hint}; for a class of your own, write {{kitti: {value}}}")


def _checked(column: str, value: Any) -> str:
    if column not in UNLABELLED:
        raise ValueError(f"there is no column '{column}'; there are {listed(UNLABELLED)}")
    if not isinstance(value, str):
        raise ValueError(f"give {column} one class")
    text = UNLABELLED[column] if value.strip().lower() in _NONE else value.strip()
    text = re.sub(r"^(\d+)\.0+$", r"\1", text)  # as pandas writes a column of numbers that has gaps
    is_number = text.isascii() and text.isdecimal()
    if column == "kitti" and not re.fullmatch(r"[!-~]*", text):
        raise ValueError(f"the kitti class '{text}' must be one word of ASCII")
    if column == "las" and not (is_number and int(text) < 256):
        raise ValueError(f"the las class '{text}' must be a number from 0 to 255")
    if column == "semantic_kitti" and not (text in SEMANTIC_KITTI or (is_number and int(text) < 2**16)):
        raise ValueError(f"semantic_kitti has no class '{text}'{suggestion(text, SEMANTIC_KITTI)}; a number will do")
    if column == "nuscenes" and text not in NUSCENES:
        raise ValueError(f"nuscenes has no class '{text}'{suggestion(text, NUSCENES)}")
    return text


class ClassTable:
    """The classes of a world's labels, which are given in the order of their ids."""

    def __init__(self, labels: Sequence[str], own: Mapping[str, Row] | None) -> None:
        self._labels, self._own = labels, own or {}
        self._by_spelling = {name.casefold(): name for name in self._own}
        # `shelf` stands for `Shelf_02` too, but `shelf_01` only for itself.
        plain = [name for name in self._own if not re.search(r"[\d*]", name)]
        self._by_form = {_forms(name)[ending]: name for ending in (2, 1, 0) for name in plain}
        self._by_form.pop("", None)

    def column(self, name: str) -> list[str]:
        """By class id."""
        others = _defaults()[OTHERS] | self._own.get(OTHERS, {})
        return [(others | self._known(label))[name] for label in self._labels]

    def warnings(self, name: str) -> Iterator[str]:
        unknown = [label for label in self._labels if name not in self._known(label)]
        if unknown and name not in self._own.get(OTHERS, {}):
            usual = _defaults()[OTHERS][name]
            yield f"the class table lacks {listed(unknown, at_most=20)}, which get the class {usual}; see --classes"
        used = {OTHERS, *map(self._own_name, self._labels)}
        # A whole table, such as a copy of the default one, is meant for many worlds.
        if unused := [name for name, row in self._own.items() if name not in used and row != _default(name)]:
            yield f"--classes names {listed(unused)}, but the world's labels are {listed(self._labels[1:], at_most=20)}"

    def _own_name(self, label: str) -> str | None:
        """The user's line for a label."""
        named = (self._by_form[form] for form in _forms(label) if form in self._by_form)
        patterns = (name for name in self._own if name != OTHERS and fnmatchcase(label.casefold(), name.casefold()))
        return self._by_spelling.get(label.casefold()) or next(chain(patterns, named), None)

    def _known(self, label: str) -> Row:
        return (_default(label) or {}) | self._own.get(self._own_name(label) or "", {}) if label else UNLABELLED
