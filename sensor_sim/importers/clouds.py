"""Point-cloud maps, PCD, PLY and LAS, as a Points prim, to which the scene fits surfels."""

import io
import re
import struct
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pxr import Usd, Vt

from sensor_sim.errors import SensorSimError, install_line
from sensor_sim.importers.authoring import Author, Types, set_attribute
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.ply import plain_ply
from sensor_sim.rigid import Floats, pose, rotations
from sensor_sim.scene.colour import linear
from sensor_sim.scene.content.points import INTENSITY, IS_MAP
from sensor_sim.scene.limits import check_limit

Fields = Mapping[str, NDArray[np.number]]

_INTENSITY_FIELDS = "reflectivity", "intensity", "scalar_intensity", "intensities", "reflectance", "i"
_COLOUR_FIELDS = ("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")
_VIEWPOINT = "the viewpoint"  # among the fields, none of which has a space in its name
_FARTHEST_M = 1e8  # writers mark a point with no return by NaN or by a huge number
_MOST_HEADER_LINES = 1000
_LZF_MOST_RATIO = 100
_LAS_NOISE = 7, 18  # classes
_LAS_UNIT_KEYS, _LAS_UNITS_M = (3076, 4099), {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # GeoTIFF's: x and y; z


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A world of one cloud, whose class is the file's name."""
    reader = {".pcd": _read_pcd, ".ply": _read_ply}.get(path.suffix.lower(), _read_las)
    try:
        with path.open("rb") as file:
            fields = {name.lower(): values.ravel() for name, values in reader(file).items()}
        if missing := [axis for axis in "xyz" if axis not in fields]:
            raise ValueError(f"it has no field {missing[0]}")
        points = np.column_stack([fields[axis] for axis in "xyz"])
        intensity = next((fields[name] for name in _INTENSITY_FIELDS if name in fields and fields[name].any()), None)
        return cloud_stage(points, intensity, path.stem, _colours(fields), fields.get(_VIEWPOINT))
    except ImportError as error:
        raise SensorSimError(f"{path} needs {error.name}: {install_line('laspy[lazrs]', 'python-neo-lzf')}") from None
    except Exception as error:  # each library fails in its own way
        raise SensorSimError(f"{path} cannot be read as a point cloud: {error}") from None


def cloud_stage(
    points: NDArray[np.number],
    intensity: NDArray[np.number] | None,
    name: str,
    colours: Floats | None = None,
    viewpoint: NDArray[np.number] | None = None,
) -> Usd.Stage:
    """A stage of points [n, 3] in metres. `viewpoint` is a PCD's: x, y, z and a quaternion with its scalar first."""
    if not -_FARTHEST_M < points.min() <= points.max() < _FARTHEST_M:
        if not (usable := (np.abs(points) < _FARTHEST_M).all(axis=1)).any():
            raise SensorSimError("it has no finite points")
        points, intensity = points[usable], None if intensity is None else intensity[usable]
        colours = None if colours is None else colours[usable]
    frame, author = _own_frame(points[:: len(points) // 10_000 + 1].astype(float), viewpoint), Author()
    prim = author.prim(author.xform(author.root, name, frame, label=name), "points", "Points")
    prim.customData[IS_MAP] = True
    centred = np.subtract(points, frame[:, 3], out=np.empty(points.shape, np.float32)) @ frame[:, :3].astype(np.float32)
    set_attribute(prim, "points", Types.Point3fArray, Vt.Vec3fArray.FromNumpy(centred))
    if intensity is not None:
        values = Vt.FloatArray.FromNumpy(intensity.astype(np.float32))
        set_attribute(prim, INTENSITY, Types.FloatArray, values).SetInfo("interpolation", "vertex")
    if colours is not None:
        values = Vt.Vec3fArray.FromNumpy(colours.astype(np.float32))
        set_attribute(prim, "primvars:displayColor", Types.Color3fArray, values).SetInfo("interpolation", "vertex")
    return author.stage()


def _own_frame(sample: Floats, viewpoint: NDArray[np.number] | None) -> Floats:
    """Where float32 is fine enough: the sensor's frame, in which a scan is known as one, or else near the middle."""
    frame = pose(np.eye(3), np.median(sample, axis=0).round(-2))
    if viewpoint is None or len(viewpoint) != 7 or not (np.isfinite(viewpoint).all() and viewpoint[3:].any()):
        return frame
    sensor = pose(rotations(np.roll(viewpoint[3:], -1).astype(float)), viewpoint[:3])
    distances = [np.median(np.linalg.norm(sample - each[:, 3], axis=1)) for each in (sensor, frame)]
    return sensor if distances[0] < distances[1] else frame


def _colours(fields: Fields) -> Floats | None:
    """Linear colours, if the file has any but black. It holds sRGB, up to 1, 255 or 65,535."""
    if (packed := fields.get("rgb", fields.get("rgba"))) is not None:  # PCL's bytes, which may pose as a float
        whole = packed.dtype.kind != "f" or (packed.itemsize == 8 and (packed % 1 == 0).all())
        channels = packed.astype("<u4" if whole else "<f4").view(np.uint8).reshape(-1, 4)[:, 2::-1]
    elif names := next((names for names in _COLOUR_FIELDS if fields.keys() >= set(names)), None):
        channels = np.nan_to_num(np.column_stack([fields[name] for name in names]))
    else:
        return None
    if (most := channels.max()) <= 0:
        return None
    return linear(channels / np.float32(65535 if most > 255 else 255 if most > 1 else 1))


def _check_count(count: int) -> None:
    if count <= 0:
        raise ValueError("it has no points")
    check_limit("points in a cloud", count, "it")


def _read_pcd(file: BinaryIO) -> Fields:
    header: dict[str, list[str]] = {}
    if ends_in_cr := re.search(rb"\rDATA\s", file.readline(1 << 16), re.IGNORECASE):
        file.seek(0)
        file = io.BytesIO(file.read().replace(b"\r", b"\n"))
    file.seek(0)
    for line in islice(iter(lambda: file.readline(1 << 16), b""), _MOST_HEADER_LINES):
        key, *words = line.decode("ascii", "ignore").split() or [""]
        header[key.upper()] = words
        if "DATA" in header:
            break
    if missing := [key for key in ("FIELDS", "SIZE", "TYPE", "WIDTH", "DATA") if not header.get(key)]:
        hint = "; it is damaged, or saved as UTF-16" * ("\0" in "".join(header))
        raise ValueError(f"its header has no {missing[0]}{hint}")
    if ends_in_cr and header["DATA"][0].lower() != "ascii":
        raise ValueError("it is binary, but its lines end in CR alone; a change of line ends damages its points")
    viewpoint = np.array(header.get("VIEWPOINT", ()), float)
    return {**_pcd_fields(header, file), _VIEWPOINT: viewpoint}


def _pcd_fields(header: Mapping[str, list[str]], file: BinaryIO) -> Fields:
    names, encoding = header["FIELDS"], header["DATA"][0].lower()
    repeats = header.get("COUNT", ["1"] * len(names))
    if not len(names) == len(header["SIZE"]) == len(header["TYPE"]) == len(repeats):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT differ in length")
    kinds = zip(header["TYPE"], header["SIZE"], repeats, strict=True)
    row = np.dtype([("", f"<{kind.lower()}{size}", (int(repeat),)) for kind, size, repeat in kinds])
    count = int(header["POINTS"][0] if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0]))
    _check_count(count)
    data, size = file.read(), count * row.itemsize
    if encoding == "ascii":  # as doubles, since the text may hold more digits than its TYPE
        table = np.loadtxt(io.BytesIO(data), ndmin=2, max_rows=count) if data.strip() else np.empty((0, 0))
        if len(table) < count:
            raise ValueError(f"it ends after {len(table):,} of its {count:,} points")
        firsts = np.cumsum([0, *(int(n) * (name != "_") for name, n in zip(names, repeats, strict=True))])
        return {name: table[:, first] for name, first in zip(names, firsts, strict=False) if name != "_"}
    if encoding == "binary_compressed":
        import lzf

        packed, unpacked = struct.unpack_from("<II", data)
        if unpacked != size or not size / _LZF_MOST_RATIO <= packed <= len(data) - 8:
            raise ValueError(f"its compressed data is not that of {count:,} points")
        data = lzf.decompress(data[8 : 8 + packed], size) or b""
    elif encoding != "binary":
        raise ValueError(f"its DATA is {encoding}, not ascii, binary or binary_compressed")
    if len(data) < size:
        raise ValueError(f"it ends after {len(data) // row.itemsize:,} of its {count:,} points")
    if encoding == "binary_compressed":  # which holds one whole field after another
        row, count = np.dtype([("", row[k].base, (count, *row[k].shape)) for k in range(len(names))]), 1
    rows = np.frombuffer(data, row, count)
    return {name: rows[f"f{k}"][..., 0] for k, name in enumerate(names)}


def _read_ply(file: BinaryIO) -> Fields:
    from trimesh.exchange.ply import load_ply

    file = io.BytesIO(plain_ply(Path(file.name)))
    declared = re.search(rb"element\s+vertex\s+(\d+)", file.read(1 << 16))
    _check_count(count := int(declared[1]) if declared else 0)
    file.seek(0)
    vertices = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
    fields = {name: np.asarray(vertices["data"][name]) for name in vertices["properties"]}
    if any(len(values) != count or values.dtype == object for values in fields.values()):
        raise ValueError(f"it does not hold the {count:,} points that its header declares")
    return fields


def _read_las(file: BinaryIO) -> Fields:
    import laspy

    with laspy.open(file) as reader:
        _check_count(count := reader.header.point_count)
        if reader.header.are_points_compressed:
            import lazrs  # noqa: F401

        las = reader.read()
    if len(las.points) < count:
        raise ValueError(f"it ends after {len(las.points):,} of its {count:,} points")
    records = [*las.header.vlrs, *(las.header.evlrs or ())]
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    text = "".join(getattr(record, "string", "") for record in records if record.record_id == 2112)  # WKT
    if keys.get(1024) == 2 or (re.search("GEOGC", text) and not re.search("PROJC", text)):
        raise ValueError("its coordinates are degrees; project it first, such as to UTM")
    units_m = [float(size) for size in re.findall(r'UNIT\["[^"]*(?:met|f[oe]+t)[^"]*",\s*([\d.]+)', text, re.I)]
    units_m = units_m or [_LAS_UNITS_M[keys[key]] for key in _LAS_UNIT_KEYS if keys.get(key) in _LAS_UNITS_M] or [1.0]
    level_m = units_m[-2 if re.search("VERT", text) and len(units_m) > 1 else -1 if text else 0]
    kept = ~(np.isin(las.classification, _LAS_NOISE) | np.asarray(las.withheld, bool))
    scales = {"x": level_m, "y": level_m, "z": units_m[-1], "intensity": 1}
    scales |= dict.fromkeys(set(_COLOUR_FIELDS[0]).intersection(las.point_format.dimension_names), 1)
    return {name: np.asarray(las[name])[kept] * scale for name, scale in scales.items()}
