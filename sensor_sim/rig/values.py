"""Settings from parameters' values, as people type them. A parser raises ValueError with the rule that is broken."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import field, fields
from typing import Any, TypeVar

from sensor_sim.errors import SensorSimError, suggestion

Settings = TypeVar("Settings")


def setting(default: Any, parse: Callable[[Any], Any], doc: str) -> Any:
    """A dataclass field that `fill` reads from the parameter of the same name."""
    return field(default=default, metadata={"parse": parse, "doc": doc})


def fill(kind: type[Settings], values: Mapping[str, Any], prefix: str = "", **fixed: Any) -> Settings:
    """Builds `kind` from those of `values` that are its settings. An empty value leaves the default."""
    for entry in fields(kind):  # type: ignore[arg-type]
        value = values.get(entry.name)
        if "parse" in entry.metadata and value is not None and not (isinstance(value, str) and not value):
            fixed[entry.name] = parsed(prefix + entry.name, value, entry.metadata["parse"])
    return kind(**fixed)


def parsed(name: str, value: Any, parse: Callable[[Any], Any]) -> Any:
    """A parameter's value through its parser, whose complaint becomes an error that names the parameter."""
    try:
        return parse(value)
    except ValueError as error:
        raise SensorSimError(f"parameter {name} is {value!r:.200}, but {error}") from None


def setting_names(kind: type) -> list[str]:
    return [entry.name for entry in fields(kind) if "parse" in entry.metadata]


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("it must be text")
    return str(value).strip()


def texts(value: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(text, value if isinstance(value, list | tuple) else [value])))


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("it must be true or false")
    return word in ("true", "yes", "on", "1")


def number(value: Any) -> float:
    try:
        result = float(str(value))
    except ValueError:
        raise ValueError(f"{value!r:.40} is not a number") from None
    if not math.isfinite(result):
        raise ValueError("it must be finite")
    return result


def whole(value: Any) -> int:
    if number(value) < 0 or number(value) % 1:
        raise ValueError("it must be a whole number, 0 or more")
    return int(value if str(value).strip().isdecimal() else number(value))  # a float would round a long seed


def triple(value: Any) -> tuple[float, ...]:
    """A list, or one string as in URDF."""
    items = re.split(r",?\s+|,", value.strip(" []()")) if isinstance(value, str) else value
    if not hasattr(items, "__len__") or len(items) != 3:
        raise ValueError("it must be three numbers")
    return tuple(map(number, items))


def angles(value: Any) -> tuple[float, ...]:
    radians = triple(value)
    if max(map(abs, radians)) > math.tau + 0.01:
        raise ValueError("it is in radians, within one turn (90 degrees is 1.5708)")
    return radians


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        word = text(value).lower().replace("-", "_")
        if word not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}{suggestion(word, choices)}")
        return word

    return parse
