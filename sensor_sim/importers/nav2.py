"""A Nav2 map as walls on a floor. A cell is a wall where map_server would publish it as occupied."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from pxr import Usd

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.authoring import Author, Geometry, Submesh
from sensor_sim.importers.locate import Locator
from sensor_sim.rigid import compose, from_xyz_rpy
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.usd.stage import FAR
from sensor_sim.scene.xml import read_text

WALL_HEIGHT_M = 2.5
_FLOOR_Z_M = -0.001  # so that a level beam at z = 0 stays clear of it
_FOOTING_M = 0.01  # walls go below the floor, so that no ray slips between the two
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), "1") | dict.fromkeys(("false", "no", "n", "off"), "0")


class _MapFile:
    """The YAML file. Each value is text until it is asked for as something else, as in map_server's parser."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._values = yaml.load(re.sub("[\t\xa0]", " ", read_text(path)), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise SensorSimError(f"the map {path} is not YAML: {' '.join(str(error).split()):.300}") from None
        if not isinstance(self._values, dict) or "image" not in self._values:
            raise SensorSimError(f"{path} is not a Nav2 map: it has no `image`")

    def error(self, key: str, wanted: str) -> SensorSimError:
        problem = "must be" if key in self._values else "is missing; it is"
        return SensorSimError(f"the map {self._path}: `{key}` {problem} {wanted}")

    def text(self, key: str, wanted: str, default: str = "") -> str:
        if not (isinstance(value := self._values.get(key, default), str) and value):
            raise self.error(key, wanted)
        return value

    def number(self, key: str, default: str = "", above: float = -FAR) -> float:
        wanted = "a positive number" if above == 0 else "a number"
        text = self.text(key, wanted, default)
        return self._parsed(key, _BOOLEANS.get(text.lower(), text) if key == "negate" else text, wanted, above)

    def origin(self) -> list[float]:
        wanted = "three numbers: [x, y, yaw]"
        if not (isinstance(values := self._values.get("origin"), list) and len(values) == 3):
            raise self.error("origin", wanted)
        return [self._parsed("origin", value, wanted, -FAR) for value in values]

    def _parsed(self, key: str, text: str, wanted: str, above: float) -> float:
        try:
            if above < float(text) < FAR:
                return float(text)
        except (TypeError, ValueError):
            pass
        raise self.error(key, wanted)


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A world in the map's frame."""
    settings, author = _MapFile(path), Author()
    cell_m, height_m = settings.number("resolution", above=0), settings.number("wall_height", str(WALL_HEIGHT_M), 0)
    x, y, yaw = settings.origin()
    if image := locator.require(settings.text("image", "a file's name"), path, "`image`"):
        occupied = _occupied(image, settings)[::-1]  # the image's last row is at the origin
        corner, size = from_xyz_rpy((x, y, 0), (0, 0, yaw)), cell_m * np.array(occupied.shape[::-1])
        floor = author.xform(author.root, "floor", corner, label="floor")
        author.plane(floor, "plane", size, from_xyz_rpy((*size / 2, _FLOOR_Z_M), (0, 0, 0)))
        if occupied.any():
            footing = compose(corner, from_xyz_rpy((0, 0, -_FOOTING_M), (0, 0, 0)))
            prim, scale = author.xform(author.root, "walls", footing, "wall"), (cell_m, cell_m, height_m + _FOOTING_M)
            author.mesh(prim, "cells", [Submesh("outline", walls(occupied, image))], scale=scale)
    return author.stage()


def _occupied(path: Path, settings: _MapFile) -> NDArray[np.bool_]:
    if (mode := settings.text("mode", modes := "trinary, scale or raw", "trinary").lower()) == "raw":
        return _pixels(path)[0] == 100
    if mode not in ("trinary", "scale"):
        raise settings.error("mode", modes)
    free, full = np.float32(settings.number("free_thresh")), np.float32(settings.number("occupied_thresh"))
    shades = np.arange(256, dtype=np.float32) / np.float32(255)  # map_server's float32 decides a shade on a threshold
    occupancy = shades if settings.number("negate") else 1 - shades
    is_wall = occupancy >= full
    if mode == "scale" and full > free:
        is_wall |= (occupancy - free) / (full - free) * np.float32(100) >= 99.5
    grey, opaque = _pixels(path)
    return (is_wall & (occupancy > free))[grey] & opaque


def _pixels(path: Path) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Each pixel's shade, and whether it is opaque."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # twice that size is still an error
            with _open_image(path) as image:
                if image.mode.startswith("I"):
                    return np.rint(np.asarray(image) / 257).astype(np.uint8), np.array(True)
                pixels = np.asarray(image.convert("RGBA").convert("LA") if image.mode == "P" else image.convert("LA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SensorSimError(f"the map's image {path} cannot be read: {error}") from None
    return pixels[..., 0], pixels[..., 1] == 255


def _open_image(path: Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError as error:
        try:  # an editor may have saved a text PGM with a byte order mark
            return Image.open(io.BytesIO(read_text(path).encode()), formats=["PPM"])
        except UnidentifiedImageError:
            raise error from None


def walls(occupied: NDArray[np.bool_], name: Path) -> Geometry:
    """Cell [row, column] as a block from (column, row, 0) to 1 more on each axis. Straight runs are one rectangle."""
    cells = np.pad(occupied, 1)
    south, north = (cells[1:] & ~cells[:-1])[:, 1:-1], (cells[:-1] & ~cells[1:])[:, 1:-1]
    west, east = (cells[:, 1:] & ~cells[:, :-1])[1:-1].T, (cells[:, :-1] & ~cells[:, 1:])[1:-1].T
    edges = [np.diff(mask, axis=1, prepend=False, append=False) for mask in (occupied, south, north, west, east)]
    check_limit("triangles", sum(map(np.count_nonzero, edges)), name)
    quads = []
    for side, changes in enumerate(edges):
        lines, ends = (each.astype(np.float32).reshape(-1, 2) for each in np.nonzero(changes))
        along, line = ends[:, [0, 1, 1, 0]], lines[:, :1]
        rise = np.array([0, 0, 1, 1], np.float32)
        x, y, z = (along, line + rise, np.float32(1)) if side == 0 else (along, line, rise)
        corners = np.stack(np.broadcast_arrays(*((y, x, z) if side > 2 else (x, y, z))), axis=-1)
        quads.append(corners[:, ::-1] if side in (2, 3) else corners)  # so that each faces outwards
    points = np.concatenate(quads).reshape(-1, 3)
    return Geometry(points, np.arange(len(points), dtype=np.int32).reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
