"""Point-cloud maps: each format gives the same points, and a sampled room is the room."""

import struct
import sys

import numpy as np
import pytest
from pxr import UsdGeom
from world_files import cast, simulator

import sensor_sim
from sensor_sim.importers import open_world
from sensor_sim.importers.clouds import cloud_stage

laspy, lzf = pytest.importorskip("laspy"), pytest.importorskip("lzf")

HALF_M, UTM_M = np.array([3.0, 2.0, 1.5]), np.array([512_345.0, 5_412_345.0, 250.0])
GRID = np.array([(x / 4, y / 4, 1.0, 10 + x + 10 * y) for x in range(5) for y in range(5)])


def room(count, rng):
    points, axes = rng.uniform(-1, 1, (count, 3)), rng.choice(3, count, p=1 / HALF_M / (1 / HALF_M).sum())
    points[np.arange(count), axes] = rng.choice([-1, 1], count)
    return points * HALF_M


def directions(count, rng):
    found = rng.normal(size=(count, 3))
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def pcd(table, encoding):
    """With bytes after the end, and a field of two values before the intensity."""
    columns = [*table.T[:3].astype("<f8"), np.ones((len(table), 2), "u1"), table[:, 3].astype("<u2")]
    header = "# a map\r\nVERSION .5\nFIELDS x y z pair Intensity\nSIZE 8 8 8 1 2\nTYPE F F F U U\nCOUNT 1 1 1 2 1\n"
    header += f"WIDTH {len(table)}\nHEIGHT 1\nDATA {encoding}\n"
    data = b"".join(column[row].tobytes() for row in range(len(table)) for column in columns) + bytes(7)
    if encoding == "ascii":
        data = "".join(f"{x}  {y}\t{z} 1 1 {value} \r\n" for x, y, z, value in table).encode()
    elif encoding == "binary_compressed":
        packed = lzf.compress(plain := b"".join(column.tobytes() for column in columns))
        data = struct.pack("<II", len(packed), len(plain)) + packed
    return header.encode() + data


def ply(table, encoding):
    fields = "".join(f"property double {name}\n" for name in ("x", "y", "z", "scalar_Intensity"))
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(table)}\n{fields}"
    header += "element face 0\nproperty list uchar int vertex_indices\nend_header\n"
    text = "".join(" ".join(map(str, row)) + "\n" for row in table).encode()
    return header.encode() + (
        text if encoding == "ascii" else table.astype(">f8" if "big" in encoding else "<f8").tobytes()
    )


def write_las(path, table, wkt=""):
    las = laspy.create(point_format=6)
    las.header.offsets, las.header.scales = table[0, :3], [1e-4] * 3
    las.x, las.y, las.z, las.intensity = *table.T[:3], table[:, 3].astype(int)
    las.classification = np.where(table[:, 3] == 0, 7, 2)
    las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    las.write(path)


def table_of(path):
    stage = open_world(path)
    prim = UsdGeom.Points(stage.GetPrimAtPath("/World/map/points"))
    points = np.array(prim.GetPointsAttr().Get()) + prim.ComputeLocalToWorldTransform(0).ExtractTranslation()
    intensity = np.array(prim.GetPrim().GetAttribute("primvars:intensity").Get())
    return np.column_stack([points, intensity])[intensity.argsort()]


@pytest.mark.parametrize(
    "kind",
    [
        "pcd:ascii",
        "pcd:binary",
        "pcd:binary_compressed",
        "las:",
        "LAZ:",
        "ply:ascii",
        "ply:binary_little_endian",
        "ply:binary_big_endian",
    ],
)
def test_every_format_gives_its_points_less_the_bad_and_the_repeated(tmp_path, kind):
    suffix, encoding = kind.split(":")
    path, table = tmp_path / f"map.{suffix}", GRID + [*UTM_M, 0]
    if encoding:
        bad = [(np.nan, 0, 0, 1), (0, np.inf, 0, 1), (3e38, 0, 0, 1)]
        path.write_bytes({"pcd": pcd, "ply": ply}[suffix](np.vstack([bad, table, table]), encoding))
    else:
        write_las(path, np.vstack([table, table, [*UTM_M - 5, 0]]))
    np.testing.assert_allclose(table_of(path), table[table[:, 3].argsort()], rtol=0, atol=1e-3)


def test_a_las_file_in_feet_is_in_metres_and_one_in_degrees_is_refused(tmp_path):
    degrees = 'GEOGCS["NAD83",UNIT["degree",0.0174532925199433]]'
    write_las(path := tmp_path / "map.las", GRID, f'PROJCS["Oregon",{degrees},UNIT["foot",0.3048]]')
    np.testing.assert_allclose(table_of(path)[-1], [0.3048, 0.3048, 0.3048, 54], atol=1e-4)
    write_las(path, GRID, degrees)
    with pytest.raises(sensor_sim.SensorSimError, match="map.las.*degrees"):
        open_world(path)


def test_an_uneven_noisy_room_far_from_the_origin_has_no_holes_and_true_ranges(tmp_path, device):
    rng = np.random.default_rng(1)
    dense = room(40_000, rng)
    points = np.vstack([room(20_000, rng), dense[dense[:, 0] > 1]])
    points = np.vstack([points + rng.normal(0, 0.003, points.shape), rng.uniform(-1, 1, (10, 3))])  # and strays
    path = tmp_path / "room.ply"
    path.write_bytes(ply(np.column_stack([points + UTM_M, np.ones(len(points))]), "binary_little_endian"))
    sim, aims = simulator(path, device), directions(20_000, rng)
    rays = sim.add_sensors(sensor_sim.Rays(aims))
    rays.set_poses(UTM_M[None])
    sim.step(0.01)
    ranges = np.asarray(rays.ranges)[0]
    assert np.isfinite(ranges).all()
    off_m = abs((abs(aims * ranges[:, None]) - HALF_M).max(axis=1))
    assert np.median(off_m) < 0.003
    assert np.mean(off_m < 0.03) > 0.97
    assert "room" in sim.scene.classes


def test_a_noisy_wall_is_smoothed(device):
    rng = np.random.default_rng(3)
    points = np.column_stack([rng.normal(5, 0.02, 6000), rng.uniform(-2, 2, (6000, 2))])
    sim = sensor_sim.Simulator(cloud_stage(points, None, "wall"), device=device)
    ranges, _ = cast(sim, rng.uniform(-1.5, 1.5, (1000, 3)) * (0, 1, 1), (1, 0, 0))
    assert np.median(abs(ranges - 5)) < 0.01


def test_the_rings_of_one_scan_close_into_a_wall_but_a_wire_stays_thin(device):
    wall = [(5, y, z) for y in np.arange(-2, 2, 0.012) for z in np.arange(-1.5, 1.6, 0.17)]
    wire = [(2, y, 4) for y in np.arange(-2, 2, 0.012)]
    sim = sensor_sim.Simulator(cloud_stage(np.array(wall + wire), None, "scan"), device=device)
    origins = np.random.default_rng(2).uniform(-1.3, 1.3, (2000, 3)) * (0, 1, 1)
    ranges, _ = cast(sim, np.vstack([origins, (0, 0, 4.1), (0, 0, 3.9)]), (1, 0, 0))
    np.testing.assert_allclose(ranges, [5] * 2000 + [np.inf] * 2, atol=1e-3)


@pytest.mark.parametrize("white", [1, 100, 65535])
def test_intensity_comes_back_on_any_scale(device, white):
    y, z = np.mgrid[-3:3:0.1, -1:1:0.1].reshape(2, -1)
    shares = np.select([y < -0.5, y < 0.5], [0.08, 0.4], 1.0)
    sim = sensor_sim.Simulator(cloud_stage(np.column_stack([0 * y + 4, y, z]), shares * white, "wall"), device=device)
    lidars = sim.add_sensors("rplidar_s2e", count=3)
    lidars.set_poses([(0, -2, 0), (0, 0, 0), (0, 2, 0)])
    sim.step(0.25)
    ahead = (abs(np.asarray(lidars.points)[..., 1]) < 0.2) & np.isfinite(np.asarray(lidars.ranges))
    found = np.array([np.median(each[mask]) for each, mask in zip(np.asarray(lidars.intensity), ahead, strict=True)])
    np.testing.assert_allclose(found, [0.08, 0.4, 1], rtol=0.1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pcd", b"version https://git-lfs.github.com/spec/v1", "no FIELDS"),
        ("a.pcd", pcd(GRID, "binary")[:-50], "ends after 23 of its 25"),
        ("a.pcd", pcd(GRID, "ascii").replace(b"WIDTH 25", b"WIDTH 26"), "ends after 25 of its 26"),
        ("a.pcd", pcd(GRID, "binary_compressed")[:-5], "compressed data"),
        ("a.pcd", pcd(GRID, "binary").replace(b"WIDTH 25", b"WIDTH 9000000000"), "the limit is 50,000,000"),
        ("a.pcd", pcd(GRID, "binary").replace(b"x y z", b"x y w"), "no field z"),
        ("a.pcd", pcd(GRID, "zip"), "DATA is zip"),
        ("a.pcd", pcd(GRID[:0], "ascii"), "no points"),
        ("a.pcd", pcd(GRID * [np.nan, 1, 1, 1], "ascii"), "no finite points"),
        ("a.ply", ply(GRID, "binary_little_endian")[:-50], "point cloud"),
        ("a.ply", ply(GRID, "ascii")[:-50], "point cloud"),
        ("a.las", b"not one", "point cloud"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sensor_sim.SensorSimError, match=f"{name}.*{cause}"):
        open_world(tmp_path / name)


@pytest.mark.parametrize("module", ["lzf", "scipy.spatial"])
def test_a_missing_library_gives_the_install_line(tmp_path, monkeypatch, module):
    (tmp_path / "a.pcd").write_bytes(pcd(GRID, "binary_compressed"))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sensor_sim.SensorSimError, match=r"pip install 'sensor_sim\[maps\]'"):
        open_world(tmp_path / "a.pcd")
