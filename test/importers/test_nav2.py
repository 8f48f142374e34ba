"""Nav2 maps, against a march through the cells and map_server's rules."""

import numpy as np
import pytest
from PIL import Image
from world_files import cast, simulator, write

from sensor_sim import SensorSimError
from sensor_sim.importers import open_world
from sensor_sim.importers.nav2 import walls

USUAL = {"image": "map.png", "resolution": 1, "origin": [0, 0, 0], "negate": 0}
USUAL |= {"occupied_thresh": 0.65, "free_thresh": 0.25}


def map_file(folder, pixels, **settings):
    settings = {key: value for key, value in (USUAL | settings).items() if value is not None}
    Image.fromarray(pixels).save(folder / ("map.pgm" if settings.get("image") == "map.pgm" else "map.png"))
    return write(folder, "map.yaml", "".join(f"{key}:\t{value}\r\n" for key, value in settings.items()), "utf-8-sig")


def test_ranges_are_those_to_the_occupied_cells(tmp_path, device):
    rng, turn = np.random.default_rng(0), np.exp(0.7j)
    occupied = rng.random((20, 30)) < 0.15
    occupied[[0, -1]] = occupied[:, [0, -1]] = True
    pixels = np.where(occupied, 0, rng.choice([205, 254], occupied.shape)).astype(np.uint8)[::-1]
    path = map_file(tmp_path, pixels, image="map.pgm", resolution="5e-2", origin=[-3, 2, 0.7])
    row, column = np.argwhere(~occupied)[rng.integers(400, size=200)].T
    starts, ways = column + 0.5 + 1j * (row + 0.5), np.exp(1j * rng.uniform(0, 7, 200))
    cells = np.argwhere(occupied)[:, ::-1]  # each ray against each cell's square
    start, way = (np.column_stack([each.real, each.imag])[:, None] for each in (starts, ways))
    low, high = np.sort([(cells - start) / way, (cells + 1 - start) / way], axis=0)
    enters, leaves = low.max(axis=2), high.min(axis=2)
    expected = 0.05 * np.where((enters > 0) & (enters < leaves), enters, np.inf).min(axis=1)
    origins, directions = -3 + 2j + 0.05 * turn * starts, turn * ways
    ranges, classes = cast(
        simulator(path, device),
        np.column_stack([origins.real, origins.imag, rng.choice([0, 0.2, 2.4], 200)]),
        np.column_stack([directions.real, directions.imag, np.zeros(200)]),
    )
    assert (ranges, set(classes)) == (pytest.approx(expected, abs=1e-4), {"wall"})


@pytest.mark.parametrize(
    ("pixels", "settings", "expected"),
    [
        (np.uint8([0, 89, 90, 205, 255]), {}, "##..."),
        (np.uint8([0, 165, 166, 255]), {"negate": "True"}, "..##"),
        (np.uint8([0, 1]), {"occupied_thresh": 1}, "#."),
        (np.uint8([0, 100, 101, 99, 255]), {"mode": "Raw", "negate": 1}, ".#..."),
        (np.uint8([0, 1, 2]), {"mode": "scale", "occupied_thresh": 1, "free_thresh": 0}, "##."),
        (np.uint8([(0, 0, 0, 255), (0, 0, 0, 254), (0, 0, 255, 255), (0, 255, 0, 255)]), {}, "#.#."),
        (np.uint16([0, 20_000, 30_000]), {}, "##."),
        (np.array([False, True]), {}, "#."),
        (np.uint8([254, 254]), {}, ".."),
    ],
)
def test_cells_are_walls_by_map_servers_rules(tmp_path, device, pixels, settings, expected):
    sim = simulator(map_file(tmp_path, pixels[None], wall_height=2, **settings), device)
    ranges, classes = cast(sim, [(x + 0.5, 0.5, 3) for x in range(len(pixels))], (0, 0, -1))
    assert ranges == pytest.approx([1 if cell == "#" else 3.001 for cell in expected])
    assert classes == ["wall" if cell == "#" else "floor" for cell in expected]


def test_a_straight_wall_is_five_rectangles_that_face_outwards():
    geometry = walls(np.ones((1, 1000), bool), "map")
    a, b, c = geometry.points[geometry.triangles].transpose(1, 0, 2)
    assert len(a) == 10
    assert ((np.cross(b - a, c - a) * (a - (500, 0.5, 0.5))).sum(axis=1) > 0).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image": None}, "is not a Nav2 map"),
        ({"image": "lost.pgm"}, "lost.pgm"),
        ({"image": "map.yaml"}, "image .* cannot be read"),
        ({"resolution": "0,05"}, "`resolution` must be a positive number"),
        ({"origin": "[0, 0, -nan]"}, "`origin` must be three numbers"),
        ({"origin": "[0, 0"}, "is not YAML"),
        ({"occupied_thresh": None}, "`occupied_thresh` is missing"),
        ({"mode": "binary"}, "`mode` must be trinary, scale or raw"),
    ],
)
def test_a_bad_map_is_refused_by_its_key(tmp_path, settings, message):
    with pytest.raises(SensorSimError, match=message):
        open_world(map_file(tmp_path, np.zeros((1, 1), np.uint8), **settings))


def test_a_huge_image_is_refused_before_it_is_read(tmp_path):
    path = map_file(tmp_path, np.zeros((1, 1), np.uint8), image="huge.pgm")
    write(tmp_path, "huge.pgm", "P5 100000 100000 255\n")
    with pytest.raises(SensorSimError, match="huge.pgm.*exceeds limit"):
        open_world(path)
