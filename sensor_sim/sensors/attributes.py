"""A sensor's attributes as one table. Reading, validation, ROS parameters and the reference page all come from it."""

import operator
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from sensor_sim.errors import SensorSimError
from sensor_sim.registry import SENSOR_TYPES, SETTINGS

_INTEGER_RANGES = {"uchar": (0, 2**8 - 1), "uint": (0, 2**32 - 1), "int": (-(2**31), 2**31 - 1)}
_VECTORS = {
    "int2": ("int", 2),
    "float2": ("float", 2),
    "double2": ("double", 2),
    "float3": ("float", 3),
    "color3f": ("float", 3),
}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Attribute:
    """One row of a table. Numbers must be finite, and limits apply to each entry of an array."""

    name: str  # without the table's prefix
    type: str  # as USD spells it: bool, int, uint, float, double2, token, string, or an array such as float[]
    default: Any
    doc: str
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    tokens: tuple[str, ...] = ()
    off_on: tuple[str, ...] = ()  # of a switch that is a bool in one schema and these tokens in another; it takes both
    length: int | None = None
    presentation: bool = False  # an edit changes only how a scan is encoded, so the scan in progress is kept
    no_effect: bool = False  # accepted and validated, but unused; `doc` says why

    @property
    def usd_type(self) -> Sdf.ValueTypeName:
        return Sdf.ValueTypeNames.Find(self.type)

    @property
    def rule(self) -> str:
        """What is allowed beyond the type, in words; empty when anything is."""
        parts = [f"{sign} {bound}" for sign, _, bound in self._limits()]
        if self.tokens:
            parts.append("one of " + ", ".join(self.tokens))
        if self.off_on:
            parts.append(f"false or {self.off_on[0]}, true or {self.off_on[1]}")
        if self.length is not None:
            parts.append(f"{self.length} values")
        return " and ".join(parts)

    def convert(self, value: Any) -> Any:
        """`value` as a bool, int, float, str, tuple or NumPy array. Raises ValueError with the rule that it breaks."""
        if self.off_on:
            return self._switch(value)
        if self.type in ("token", "string"):
            return self._text(value)
        if self.type == "token[]":
            if isinstance(value, str) or not np.iterable(value):
                raise ValueError("must be a token[]")
            return tuple(map(self._text, value))
        numbers = self._numbers(value)
        sized = self.length is None or numbers.size == self.length
        if not sized or not all(holds(numbers, bound).all() for _, holds, bound in self._limits()):
            raise ValueError(f"must be {self.rule}")
        element, width = self._element
        typed = numbers.astype(bool if element == "bool" else np.int64 if element in _INTEGER_RANGES else np.float64)
        if width:
            return tuple(typed.tolist())
        return typed if typed.ndim else typed.item()

    def checked(self, path: str, full_name: str, value: Any) -> Any:
        """As `convert`, but it raises SensorSimError, which names the prim, the attribute and the value too."""
        try:
            return self.convert(value)
        except ValueError as rule:
            raise _refusal(path, full_name, value, str(rule)) from None

    def for_usd(self, converted: Any) -> Any:
        """A value from `convert`, as USD takes it for this type."""
        if self.type in _VECTORS:
            return self.usd_type.type.pythonClass(*converted)
        return converted.tolist() if isinstance(converted, np.ndarray) else converted

    @property
    def _element(self) -> tuple[str, int]:
        """The type of each number, and how many a vector has; 0 for a scalar or an array."""
        return _VECTORS.get(self.type, (self.type.removesuffix("[]"), 0))

    def _limits(self) -> list[tuple[str, Any, float]]:
        signs = (">", operator.gt), (">=", operator.ge), ("<", operator.lt), ("<=", operator.le)
        bounds = self.above, self.at_least, self.below, self.at_most
        return [(*sign, bound) for sign, bound in zip(signs, bounds, strict=True) if bound is not None]

    def _switch(self, value: Any) -> bool | str:
        if not (np.isscalar(value) and value in (False, True, *self.off_on)):
            raise ValueError(f"must be {self.rule}")
        is_on = value in (True, self.off_on[1])
        return is_on if self.type == "bool" else self.off_on[is_on]

    def _text(self, value: Any) -> str:
        if not isinstance(value, str) or (self.tokens and value not in self.tokens):
            raise ValueError(f"must be {self.rule or 'text'}")
        return value

    def _numbers(self, value: Any) -> np.ndarray:
        element, width = self._element
        try:
            numbers = np.asarray(value)
        except ValueError:  # a ragged list
            numbers = np.array(None)
        if self.type == "double2" and numbers.ndim == 0:
            numbers = np.append(numbers, 1)  # a plain rate or time is a fraction over 1
        is_array = element != self.type
        kinds = "biuf" if element == "bool" else "iuf"
        if numbers.dtype.kind not in kinds or numbers.ndim != is_array or (width and numbers.size != width):
            wanted = f"a {self.type}" if width == 0 or element == "double" else f"{width} numbers"
            raise ValueError(f"must be {wanted}")
        numbers = numbers.astype(np.float64)
        if not (np.abs(numbers) <= _LARGEST_FLOAT).all():
            raise ValueError("must be finite")
        if element == "float":  # a double must give the same sensor as the float that the schema declares
            return numbers.astype(np.float32).astype(np.float64)
        if element == "bool" and not np.isin(numbers, (0, 1)).all():
            raise ValueError("must be true or false")
        if element in _INTEGER_RANGES:
            low, high = _INTEGER_RANGES[element]
            if ((numbers < low) | (numbers > high) | (numbers % 1 != 0)).any():
                raise ValueError(f"must be a whole number from {low} to {high}")
        return numbers


@dataclass(frozen=True, eq=False)
class Authored:
    """What a sensor prim says, apart from its transform: a snapshot that later edits do not change."""

    path: str
    type_name: str
    schemas: tuple[str, ...]  # without version suffixes
    values: Mapping[str, Any]  # by full attribute name
    types: Mapping[str, str] = field(default_factory=dict)
    ignored_paths: tuple[str, ...] = ()  # targets of `sensorSim:ignore`
    animated: tuple[str, ...] = ()  # attributes with keyframes, of which `values` has the first
    metres_per_unit: float = 1  # of its stage
    tiles: int = 1  # of its product, for a model that takes attributes from that

    @classmethod
    def of(cls, prim: Usd.Prim) -> "Authored":
        values, types, animated, kind = {}, {}, [], prim.GetTypeName()
        prefixes = SETTINGS + (SENSOR_TYPES[kind].settings if kind in SENSOR_TYPES else ())
        for attribute in prim.GetAuthoredAttributes():
            name = attribute.GetName()
            if name.startswith(prefixes) and (value := attribute.Get(Usd.TimeCode.EarliestTime())) is not None:
                values[name], types[name] = value, str(attribute.GetTypeName())
                if attribute.GetNumTimeSamples() > 1:
                    animated.append(name)
        # USD drops schemas that no plugin declares from GetAppliedSchemas, but not from the type info.
        applied = prim.GetPrimTypeInfo().GetAppliedAPISchemas()
        schemas = tuple(re.sub(r"API_\d+", "API", schema, count=1) for schema in applied)
        ignore = prim.GetRelationship("sensorSim:ignore")
        ignored_paths = tuple(map(str, ignore.GetForwardedTargets())) if ignore else ()
        metres = UsdGeom.GetStageMetersPerUnit(prim.GetStage())
        return cls(str(prim.GetPath()), kind, schemas, values, types, ignored_paths, tuple(animated), metres)

    def edited(self, edits: Mapping[str, Any]) -> "Authored":
        types = {name: type_name for name, type_name in self.types.items() if name not in edits}
        return replace(self, values={**self.values, **edits}, types=types)

    def changed_names(self, other: "Authored") -> set[str]:
        common = self.values.keys() & other.values.keys()
        differing = {name for name in common if not np.array_equal(self.values[name], other.values[name])}
        return differing | (self.values.keys() ^ other.values.keys())


class Values(SimpleNamespace):
    """A table's converted values, as attributes under their short names."""

    def refuse(self, name: str, rule: str) -> SensorSimError:
        """The error for a rule that the table cannot state, such as one between two attributes."""
        return _refusal(self._path, self._prefix + name, getattr(self, name), rule)


@dataclass(frozen=True, eq=False)
class Table:
    """The attributes under one prefix.

    The table of a multiple-apply `schema` holds once for each instance, under `prefix` + the instance's name + ":".
    """

    title: str
    prefix: str
    attributes: tuple[Attribute, ...]
    schema: str = ""
    first_instance: str = ""  # exists whether or not it is applied

    def read(self, authored: Authored, instance: str = "") -> Values:
        prefix = self._prefix(instance)
        values = {}
        for attribute in self.attributes:
            name = prefix + attribute.name
            given = authored.values.get(name, attribute.default)
            values[attribute.name] = attribute.checked(authored.path, name, given)
        return Values(_path=authored.path, _prefix=prefix, **values)

    def instances(self, authored: Authored) -> list[str]:
        """The instances that are applied or have an attribute authored, in lexicographic order."""
        names = {self.first_instance}
        names.update(schema.partition(":")[2] for schema in authored.schemas if schema.startswith(self.schema + ":"))
        for name in authored.values:
            if name.startswith(self.prefix):
                names.add(name.removeprefix(self.prefix).rpartition(":")[0])
        return sorted(names - {""})

    def read_instances(self, authored: Authored, at_most: int) -> list[Values]:
        names = self.instances(authored)
        if len(names) > at_most:
            raise SensorSimError(f"{authored.path}: {len(names)} instances of {self.schema}; the limit is {at_most}")
        for name in names:
            if not _IDENTIFIER.fullmatch(name):
                rule = "must hold only letters, digits and underscores, and not start with a digit"
                raise SensorSimError(f"{authored.path}: the name of {self.schema}:{name} {rule}")
        return [self.read(authored, name) for name in names]

    def named(self, authored: Authored) -> Iterator[tuple[str, Attribute]]:
        """Each attribute that this prim has, authored or not, with its full name."""
        for instance in self.instances(authored) if self.schema else [""]:
            for attribute in self.attributes:
                yield self._prefix(instance) + attribute.name, attribute

    def _prefix(self, instance: str) -> str:
        return f"{self.prefix}{instance}:" if instance else self.prefix


def _refusal(path: str, name: str, value: Any, rule: str) -> SensorSimError:
    array = np.asarray(value, dtype=object)
    plain = array[:7].tolist() if array.ndim else value
    shown = f"{plain:.7g}" if isinstance(plain, float) else reprlib.repr(plain)
    return SensorSimError(f"{path}: {name} = {shown} {rule}")
