"""Worlds of every format, as USD stages.

A format is a module with `read(path: Path, locator: Locator) -> Usd.Stage`, and a line in `FORMATS`.
"""

import importlib
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from pxr import Usd

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.files import expand_user
from sensor_sim.importers import isaac
from sensor_sim.importers.locate import AssetRoots, Locator, check_content
from sensor_sim.scene.usd.composition import composition_problems, skip_missing_parts
from sensor_sim.uris import OR_SKIP

logger = logging.getLogger(__name__)

World: TypeAlias = str | os.PathLike[str] | Usd.Stage

# The module of this package that reads each suffix, and each root element of an .xml or .xacro file.
FORMATS = {
    "sdf": (".sdf", ".world", "<sdf>", "<gazebo>"),
    "urdf": (".urdf", ".xacro", "<robot>"),
    "mjcf": (".mjcf", "<mujoco>"),
    "meshes": (".glb", ".gltf", ".obj", ".stl", ".ply", ".dae"),
    "clouds": (".pcd", ".las", ".laz"),  # and a .ply with no faces
    "nav2": (".yaml", ".yml"),
}
_MODULES = {key: module for module, keys in FORMATS.items() for key in keys}
_MOST_CAUSES = 10


class MissingAssetsError(SensorSimError):
    """Some of a world's geometry is not found. The message has a line for each cause."""


def open_world(
    source: World,
    asset_roots: AssetRoots = (),
    skip_missing_assets: bool = False,
    strict: bool = True,
    xacro_arguments: Iterable[str] = (),
) -> Usd.Stage:
    """A private stage of a world's file, or of a Gazebo model's folder or URI. A stage is used as it is.

    `asset_roots` and `xacro_arguments` are those of `Locator`. Geometry that is not found is an error, unless
    `skip_missing_assets` makes it a warning. Without `strict` it is passed over.
    """
    locator = Locator(asset_roots, xacro_arguments)
    if isinstance(source, Usd.Stage):
        stage = isaac.upgrade_sensors(source, locator)
    elif isinstance(source, str | os.PathLike):
        stage = read_world(_world_path(os.fspath(source), locator), locator)
    else:
        raise SensorSimError(f"a world is a file's path or a Usd.Stage, not {source!r:.200}")
    if skip_missing_assets:
        skip_missing_parts(stage)
        report_missing(locator, "the stage", skip_missing_assets)
    elif strict:
        lines = [f"{line} {OR_SKIP}" for line in locator.problems()]
        lines += [str(problem) for problem in composition_problems(stage) if problem.error]
        if lines and asset_roots and source is stage:
            lines.insert(0, "asset_roots needs the stage's path, and it was given a stage that is already open.")
        if lines:
            raise MissingAssetsError(f"part of the stage is missing: {listed(lines, os.linesep, _MOST_CAUSES)}")
    return stage


def report_missing(locator: Locator, subject: str, skip_missing_assets: bool) -> None:
    """Raises for the geometry that a locator did not find, or logs it if that is to be skipped."""
    if (lines := locator.problems()) and not skip_missing_assets:
        raise MissingAssetsError(f"part of {subject} is missing: {listed(lines, os.linesep)} {OR_SKIP}")
    for line in lines:
        logger.warning("%s", line)


def read_world(path: Path, locator: Locator) -> Usd.Stage:
    """A file's stage, by the importer of its format. What is missing is left in `locator`."""
    if not (path.is_file() or is_model_folder(path)):
        raise SensorSimError(f"stage {path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.is_file() and not path.stat().st_size:
        raise SensorSimError(f"stage {path} is an empty file")
    check_content(path)
    if not (module := _module(path)):
        suffixes, roots = (", ".join(key for key in _MODULES if key[0] == first) for first in ".<")
        raise SensorSimError(f"stage {path} is not USD, nor {suffixes}, nor an .xml file that starts with {roots}")
    return importlib.import_module(f"{__name__}.{module}").read(path, locator)


def is_world(source: str) -> bool:
    """Whether this names a world, as opposed to a sensor's calibration. Both may be YAML or XML."""
    if "://" in source:
        return True
    module = _module(path := expand_user(source))
    return bool(re.search(rb"\bimage\W?\s*:", _head(path))) if module == "nav2" else bool(module)


def _module(path: Path) -> str | None:
    suffix = ".sdf" if is_model_folder(path) else path.suffix.lower()
    if suffix in (".xml", ".xacro") and (module := _MODULES.get(_root_element(path))):
        return module
    if suffix == ".ply" and re.match(rb"\W*ply\s(?!.*element\s+(face|tristrips)\s+0*[1-9])", _head(path), re.DOTALL):
        return "clouds"
    return _MODULES.get(suffix, "isaac" if Usd.Stage.IsSupportedFile(f"world{path.suffix}") else None)


def is_model_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in ("model.config", "model.sdf"))


def _world_path(source: str, locator: Locator) -> Path:
    if "://" not in source:
        return expand_user(source)
    if path := locator.find(source, Path.cwd()):
        return path
    raise SensorSimError(f"stage {source} is not on this machine, and nothing is fetched; see `asset_roots`")


def _root_element(path: Path) -> str:
    """The first tag, found with no parser, so that a broken file still reaches the importer that can explain it."""
    tags = (match[1] for match in re.finditer(rb"<!--.*?(?:-->|\Z)|<([A-Za-z][\w.-]*)", _head(path), re.DOTALL))
    return f"<{next(filter(None, tags), b'').decode()}>"


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1 << 20).replace(b"\0", b"")  # which makes ASCII of UTF-16
    except OSError as error:
        raise SensorSimError(f"stage {path} cannot be read: {error.strerror}") from None
