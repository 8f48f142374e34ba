"""Finding on this machine the files that a world names. Nothing is ever fetched."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from sensor_sim.errors import SensorSimError
from sensor_sim.files import expand_user
from sensor_sim.scene.xml import read_text
from sensor_sim.uris import ABSOLUTE, FUEL, by_remedy, not_found, plain, split

Folder = str | os.PathLike[str]
AssetRoots = Folder | Iterable[Folder] | Mapping[str, Folder]

_PATH_VARIABLES = (
    "GZ_SIM_RESOURCE_PATH",
    "IGN_GAZEBO_RESOURCE_PATH",
    "GAZEBO_MODEL_PATH",
    "GAZEBO_RESOURCE_PATH",
    "SDF_PATH",
    "GZ_FILE_PATH",
    "IGN_FILE_PATH",
    "ROS_PACKAGE_PATH",
)
_DEEPEST_PACKAGE, _MOST_FOLDERS = 5, 1000  # levels of a workspace that are searched, and folders in each
_LFS_POINTER = b"version https://git-lfs"
_PACKAGE_NAME = re.compile(r"<name>\s*([\w-]+)\s*</name>")


class Locator:
    """Resolves `model://`, `package://`, `file://`, URLs and paths, and keeps account of those that lead nowhere.

    `asset_roots` holds folders to search, and entries "PREFIX=FOLDER" that stand for all that starts with the prefix.
    A mapping of prefixes to folders does too. `xacro_arguments`, each NAME:=VALUE, are for every xacro file on the way.
    """

    def __init__(self, asset_roots: AssetRoots = (), xacro_arguments: Iterable[str] = ()) -> None:
        self.xacro_arguments = dict(word.split(":=", 1) for word in xacro_arguments)
        self._packages = cache(_packages_under)
        entries = [(prefix, _folder(folder)) for prefix, folder in _entries(asset_roots)]
        self._roots = [folder for prefix, folder in entries if not prefix]
        mapped = [(plain(prefix).rstrip("/"), folder) for prefix, folder in entries if prefix]
        self._mapped = sorted(mapped, key=lambda entry: -len(entry[0]))
        shares = [prefix / "share" for prefix in _variable("AMENT_PREFIX_PATH")]
        variables = [folder for name in _PATH_VARIABLES for folder in _variable(name)]
        classic = [expand_user("~/.gazebo/models"), *Path("/usr/share").glob("gazebo-*/models")]
        self._installed = [*variables, *shares, *classic]
        self._found: dict[tuple[str, Path], Path | None] = {}
        self.missing: dict[str, list[str]] = {}  # by URI: where it is named

    def find(self, uri: str, folder: Path) -> Path | None:
        """The file or folder that `uri` means in a file of `folder`, if there is one."""
        if (uri, folder) not in self._found:
            candidates = self._candidates(plain(uri), folder.absolute()) if split(uri)[1].strip("/") else ()
            self._found[uri, folder] = next(filter(os.path.exists, candidates), None)
        return self._found[uri, folder]

    def require(self, uri: str, file: Path, element: str) -> Path | None:
        """As `find`, for geometry that an element of `file` needs. If it is missing, carry on: all are told at once."""
        if not (path := self.find(uri, file.parent)):
            self.missing.setdefault(uri.strip(), []).append(f"{element} in {file}")
        return path

    def search(self, name: str, folder: Path) -> Path | None:
        """A file that is known only by its name: in `folder` or an asset root, or up to two levels beneath them."""
        folders = [folder, *self._roots, *(root for _, root in self._mapped)]
        patterns = (levels + glob.escape(name) for levels in ("", "*/", "*/*/"))
        return next((file for pattern in patterns for each in folders for file in sorted(each.glob(pattern))), None)

    def problems(self) -> list[str]:
        """A line for each cause of what is missing."""
        groups = by_remedy(self.missing).items()
        return [not_found({uri: self.missing[uri] for uri in uris}, remedy) for remedy, uris in groups]

    def _candidates(self, uri: str, folder: Path) -> Iterator[Path]:
        for spelling in dict.fromkeys([uri, unquote(uri)]):
            for prefix, root in self._mapped:
                if f"{spelling}/".startswith(f"{unquote(prefix) if spelling != uri else prefix}/"):
                    yield root / spelling[len(prefix) :].lstrip("/")
            scheme, rest = split(spelling)
            if scheme in ("model", "package"):
                name, _, inner = rest.lstrip("/").partition("/")
                yield from (each / inner.lstrip("/") for each in self._named(name, folder))
            elif scheme or ABSOLUTE.match(rest):
                yield from _in_fuel_cache(rest) if scheme else [Path(rest)]
                parts = [part for part in rest.split("/") if part]  # a copy keeps some tail of the original's path
                yield from (root.joinpath(*parts[start:]) for start in range(len(parts)) for root in self._roots)
            else:
                above = folder.parents if uri.startswith("file:") else ()  # Gazebo's are from the top of a project
                yield folder / expand_user(rest)
                yield from (each / rest for each in (*self._roots, *self._installed, *above))

    def _named(self, name: str, folder: Path) -> Iterator[Path]:
        """Where a model or a package may be: as the user says, as the environment does, then around the file."""
        for root in self._roots:
            yield from _named_in(root, name)
        yield from (each / name for each in self._installed)
        for each in (folder, *folder.parents):
            yield from _named_in(each, name)
        for workspace in (*self._roots, *(each for each in (folder, *folder.parents) if each.name == "src")):
            yield from self._packages(workspace).get(name, ())


def check_content(path: Path) -> None:
    """Refuse what a clone made without Git LFS has in a large file's place."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise SensorSimError(f"{path} is only a Git LFS pointer; run `git lfs pull` in its repository")


def _named_in(folder: Path, name: str) -> Iterator[Path]:
    if name in (folder.name, _package_name(folder)):
        yield folder
    yield from (folder / name, folder / "models" / name, folder / "src" / name)


def _packages_under(workspace: Path) -> dict[str, list[Path]]:
    """The packages that colcon would find, by name."""
    packages: dict[str, list[Path]] = {}
    level = [workspace]
    for _ in range(_DEEPEST_PACKAGE):
        inner = sorted(each for folder in level for each in folder.glob("[!.]*/") if os.path.isdir(each))  # noqa: PTH112
        names = {each: _package_name(each) for each in inner if not os.path.lexists(each / "COLCON_IGNORE")}
        for each, name in names.items():
            packages.setdefault(name or "", []).append(each)
        level = packages.pop("", [])[:_MOST_FOLDERS]
    return packages


def _package_name(folder: Path) -> str | None:
    """A checkout's folder need not have its package's name."""
    try:
        name = _PACKAGE_NAME.search(read_text(folder / "package.xml"))
    except (OSError, SensorSimError):
        return None
    return name[1] if name else None


def _in_fuel_cache(address: str) -> Iterator[Path]:
    """The cache holds server/owner/models/name/version, in a case and an escaping that vary with Gazebo's release."""
    if not (url := FUEL.fullmatch(address)):
        return
    server, owner, kind, name, version, inner = url.groups("")
    homes = map(expand_user, ("~/.gz/fuel", "~/.ignition/fuel"))
    for fuel in (*_variable("GZ_FUEL_CACHE_PATH"), *_variable("IGN_FUEL_CACHE_PATH"), *homes):
        held = [
            each
            for each in fuel.glob(f"*/*/{kind}/*/[0-9]*")
            if unquote(f"{each.parts[-4]}/{each.parts[-2]}").lower() == f"{owner}/{name}".lower()
            and version in ("", "tip", each.name)
        ]
        held.sort(key=lambda each: (each.parts[-5] == server, len(each.name), each.name), reverse=True)
        yield from (each / inner.lstrip("/") for each in held)


def _entries(asset_roots: AssetRoots) -> Iterator[tuple[str, Folder]]:
    """Each prefix, which is empty for a folder to search, and its folder."""
    if isinstance(asset_roots, Mapping):
        yield from ((str(prefix), folder) for prefix, folder in asset_roots.items())
        return
    one = isinstance(asset_roots, str) or not isinstance(asset_roots, Iterable)
    for entry in filter(None, [asset_roots] if one else asset_roots):  # type: ignore[arg-type]
        prefix, equals, folder = str(entry).partition("=")
        yield (prefix, folder.strip()) if equals and not os.path.isdir(str(entry)) else ("", str(entry))  # noqa: PTH112


def _folder(folder: Folder) -> Path:
    if not (str(folder) and os.path.isdir(path := expand_user(str(folder)))):  # noqa: PTH112
        raise SensorSimError(f"asset_roots: '{folder}' is not a folder; each entry is FOLDER or PREFIX=FOLDER")
    return path.absolute()


def _variable(name: str) -> list[Path]:
    return [expand_user(each).absolute() for each in os.environ.get(name, "").split(os.pathsep) if each]
