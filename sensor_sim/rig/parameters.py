"""ROS parameter files, and `name:=value` words, read without ROS."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from sensor_sim.errors import SensorSimError
from sensor_sim.files import expand_user

NODE_NAME = "sensor_sim"
SECTION = "ros__parameters"
PATH_SETTINGS = ("stage", "robot", "model", "firetimes", "trajectory")
NEW_PATH_SETTINGS = ("record", "rviz_view")
MAX_FILE_BYTES = 16 << 20
MAX_PARAMETERS = 100_000


class Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_parameters(path: str | os.PathLike[str], node: str | None = None, namespace: str = "/") -> dict[str, Any]:
    """The parameters in a ROS parameter file, under their dotted names.

    They are those that ROS gives to `node`, a full name. Without one they are those of our node, or of the file's only
    section; `namespace` chooses if there are several. The files that it names are looked for beside it first.
    """
    path = expand_user(Path(path))
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SensorSimError(f"{path} is too large for a parameter file (over {MAX_FILE_BYTES >> 20} MB)")
        with path.open("rb") as file:
            flat = _flatten(yaml.load(file, Loader))
    except (OSError, yaml.YAMLError, ValueError, RecursionError) as error:
        raise SensorSimError(f"cannot read the parameter file {path}: {' '.join(str(error).split())}") from None

    folder = path.resolve().parent
    return {name: located(name, value, folder) for name, value in _unwrap(str(path), flat, node, namespace).items()}


def dotted_parameters(document: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters in a dict that is dotted or nested, with or without a file's `/**: ros__parameters:` around it."""
    try:
        flat = _flatten(document)
    except ValueError as error:
        raise SensorSimError(f"cannot read the rig: {error}") from None
    if any(name.startswith("/") or f".{SECTION}" in name for name in flat):
        flat = _unwrap("the rig", flat, None, "/")
    return {name: located(name, value, Path.cwd()) for name, value in flat.items() if value is not None}


def _unwrap(origin: str, flat: Mapping[str, Any], node: str | None, namespace: str) -> dict[str, Any]:
    """The parameters in our node's sections. `ros2 param dump` writes null for those that have no value."""
    sections: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        owner, found, parameter = name.partition(f".{SECTION}.")
        if found:
            sections.setdefault("/" + "/".join(re.findall("[^./]+", owner)), {})[parameter] = value
        elif not name.endswith(f".{SECTION}"):
            raise SensorSimError(f"{origin}: '{name}' must be nested under '/**:' and '{SECTION}:' (two underscores)")
    ours = [each for each in sections if _matches(each, node)] if node else _our_sections(origin, sections, namespace)
    return {name: value for owner in ours for name, value in sections[owner].items() if value is not None}


def located(name: str, value: Any, folder: Path) -> Any:
    """A parameter's value: as a full path if it names a file in `folder`."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if name.partition(".")[0] == "asset_roots":
        return [_root(each, folder) for each in value] if isinstance(value, list | tuple) else _root(value, folder)
    if name.rpartition(".")[2] in (*PATH_SETTINGS, *NEW_PATH_SETTINGS) and isinstance(value, str):
        value = _file_name(value)
    if name.rpartition(".")[2] in PATH_SETTINGS and isinstance(value, str) and Path(value).suffix:
        beside = folder / expand_user(value.strip())
        return str(beside) if os.path.exists(beside) else value  # noqa: PTH110 (Path's raises for a long name)
    return value


def _root(entry: Any, folder: Path) -> Any:
    """FOLDER or PREFIX=FOLDER, with a full path if it is a folder in `folder`."""
    if not entry or not isinstance(entry, str | os.PathLike):
        return entry
    prefix, equals, root = os.fspath(entry).rpartition("=")
    beside = folder / expand_user(_file_name(root.strip()))
    return f"{prefix}{equals}{beside}" if root and os.path.isdir(beside) else os.fspath(entry)  # noqa: PTH112


def _file_name(text: str) -> str:
    """A path that the locale cannot spell, by its bytes in UTF-8."""
    try:
        return os.fsdecode(os.fsencode(text))
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))


def spelled(text: str, errors: str = "backslashreplace") -> str:
    """Text from the system, with the bytes that the locale could not read taken as UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors=errors)


def typed_parameter(word: str) -> tuple[str, Any]:
    """`name:=value` from a command line. Only a list or a quoted value is YAML, so `#` and `: ` in a path stay text."""
    name, found, value = spelled(word, "surrogateescape").partition(":=")
    if not (found and name):
        raise SensorSimError(f"-p takes name:=value, not {word!r}")
    try:
        return name, yaml.safe_load(value) if value.startswith(("[", "'", '"')) else value
    except (yaml.YAMLError, ValueError, RecursionError):
        raise SensorSimError(f"parameter {name}: {value!r:.200} is not a complete list or quoted text") from None


def _matches(pattern: str, node: str) -> bool:
    expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return re.fullmatch(expression, node) is not None


def _our_sections(origin: str, owners: Collection[str], namespace: str) -> list[str]:
    ours = [owner for owner in owners if owner.rpartition("/")[2] in (NODE_NAME, "*", "**")]
    if not ours and len(owners) > 1:
        raise SensorSimError(f"{origin} has no section for '{NODE_NAME}' or '/**', only for {', '.join(owners)}")
    homes = {owner.rpartition("/")[0] or "/" for owner in ours if owner != "/**"}
    homes = {home for home in homes if "*" not in home}
    if len(homes) < 2:
        return ours or list(owners)
    if namespace == "/" or namespace not in homes:
        raise SensorSimError(
            f"{origin} configures nodes in several namespaces ({', '.join(sorted(homes))}); "
            "give a file with one of them, or choose with record's --namespace"
        )
    return [owner for owner in ours if _matches(owner, f"{namespace}/{NODE_NAME}")]


def _flatten(document: Any) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise ValueError("it holds no 'name: value' pairs")
    flat: dict[str, Any] = {}
    pending = [*document.items()][::-1]
    for _ in range(MAX_PARAMETERS):  # also ends an alias that holds itself
        if not pending:
            return flat
        name, value = pending.pop()
        if isinstance(value, Mapping):
            pending += [(f"{name}.{key}"[:1000], inner) for key, inner in [*value.items()][::-1]]
        elif flat.setdefault(str(name), value) is not value:
            raise ValueError(f"'{name}' is given twice")
    raise ValueError(f"it has over {MAX_PARAMETERS} entries")
