"""A warehouse of any seed, 100 x 70 m with about 20,000 instances: racks, pallets, cartons, drums and sacks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pxr import Usd, UsdGeom, Vt

from benchmarks import city, stages
from benchmarks.city import Part

LENGTH_M, WIDTH_M, HEIGHT_M = 100.0, 70.0, 9.0
BAY_M, RACK_DEPTH_M, SHELF_M, SHELVES = 2.8, 1.1, 1.9, 3
BAYS_PER_RACK = 8
CLEARANCE_M = 0.4  # between a free place and anything that stands on the floor
DRUM_SIDES = 48  # for peers that know only triangles: within 0.7 mm of the cylinder
SHAPES = BOX, DRUM, PALLET, SACK = range(4)  # each fills the cube of side 1 about its origin

Triple = tuple[float, float, float]


class Item(NamedTuple):
    shape: int
    centre_m: Triple
    size_m: Triple
    yaw_rad: float = 0


def box(centre: Triple = (0, 0, 0), size: Triple = (1, 1, 1)) -> Part:
    corners = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
    faces = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]], np.int32)
    return (corners * size + centre).astype(np.float32), faces[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _drum() -> Part:
    around, radius = np.meshgrid(np.linspace(0, 2 * np.pi, DRUM_SIDES + 1), [0, 0.5, 0.5, 0])
    return city.sheet(radius * np.cos(around), radius * np.sin(around), 0 * around + [[-0.5], [-0.5], [0.5], [0.5]])


def _pallet() -> Part:
    """Five boards on nine blocks on three runners: 204 triangles."""
    thirds = -0.44, 0, 0.44
    boards = [box((x, 0, 0.42), (0.14, 1, 0.16)) for x in np.linspace(-0.43, 0.43, 5)]
    blocks = [box((x, y, 0), (0.12, 0.12, 0.68)) for x in thirds for y in thirds]
    return city.merged(boards + blocks + [box((x, 0, -0.42), (0.12, 1, 0.16)) for x in thirds])


def _sack() -> Part:
    """A lumpy, rounded block of 768 triangles."""
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 25), np.linspace(0, np.pi, 17))
    ball = np.stack([np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)])
    lumps = 0.48 + 0.02 * np.sin(5 * around) * np.sin(4 * down)
    return city.sheet(*(ball / np.linalg.norm(ball, 4, axis=0) * lumps))


def _building() -> Iterator[Item]:
    for z in (-0.1, HEIGHT_M + 0.1):
        yield Item(BOX, (0, 0, z), (LENGTH_M, WIDTH_M, 0.2))
    for side in (-0.5, 0.5):
        yield Item(BOX, (side * LENGTH_M, 0, HEIGHT_M / 2), (0.3, WIDTH_M, HEIGHT_M))
        yield Item(BOX, (0, side * WIDTH_M, HEIGHT_M / 2), (LENGTH_M, 0.3, HEIGHT_M))
    for y in np.arange(-30.0, 31, 10):
        yield Item(DRUM, (40, y, HEIGHT_M / 2), (0.5, 0.5, HEIGHT_M))
        yield from (Item(BOX, (x, y, HEIGHT_M - 0.5), (1.5, 0.3, 0.1)) for x in np.arange(-45.0, 46, 5))


def _loaded_pallet(rng: np.random.Generator, x: float, y: float, z: float, yaw_rad: float) -> Iterator[Item]:
    yield Item(PALLET, (x, y, z + 0.072), (1.2, 1.0, 0.144), yaw_rad)
    shape = rng.choice([BOX, DRUM, SACK], p=[0.7, 0.15, 0.15])
    height_m, layers = (0.88, 1) if shape == DRUM else (rng.uniform(0.3, 0.6), rng.integers(1, 3))
    size_m = (0.48, 0.48, height_m) if shape == DRUM else (rng.uniform(0.45, 0.56), rng.uniform(0.38, 0.46), height_m)
    for layer in range(layers):
        for corner in (0.3 + 0.25j, 0.3 - 0.25j, -0.3 + 0.25j, -0.3 - 0.25j):
            offset = corner * np.exp(1j * yaw_rad)
            centre_m = x + offset.real, y + offset.imag, z + 0.144 + (layer + 0.5) * height_m
            yield Item(shape, centre_m, size_m, yaw_rad + rng.normal(0, 0.04))


def _rack(rng: np.random.Generator, start_m: float, y: float) -> Iterator[Item]:
    faces = y - RACK_DEPTH_M / 2, y + RACK_DEPTH_M / 2
    for x in start_m + BAY_M * np.arange(BAYS_PER_RACK + 1):
        yield from (Item(BOX, (x, face, SHELVES * SHELF_M / 2), (0.09, 0.07, SHELVES * SHELF_M)) for face in faces)
    for x in start_m + BAY_M * (np.arange(BAYS_PER_RACK) + 0.5):
        for z in SHELF_M * np.arange(SHELVES):
            yield from (Item(BOX, (x, face, z - 0.06), (BAY_M, 0.05, 0.12)) for face in faces if z)
            for side in (-0.68, 0.68):
                if rng.uniform() < 0.78:
                    yield from _loaded_pallet(rng, x + side, y, z, rng.normal(0, 0.02))


def _items(rng: np.random.Generator) -> Iterator[Item]:
    """Racks stand back to back between aisles of 3.6 m. Goods wait on the open floor at the east end."""
    yield from _building()
    for y in np.arange(-30.0, 31, 6):
        for start_m in (-46, -20, 6):
            yield from _rack(rng, start_m, y - 0.62)
            yield from _rack(rng, start_m, y + 0.62)
    for x in (34.0, 37.0, 43.0, 46.0):
        for y in np.arange(-31.0, 32, 2.5):
            if rng.uniform() < 0.4:
                yield from _loaded_pallet(rng, x, y, 0, rng.uniform(0, np.pi))


class Warehouse:
    """Each array has a row for each instance."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self.items = list(_items(self._rng))
        self.shapes, self.centres_m, self.sizes_m, self.yaws_rad = map(np.array, zip(*self.items, strict=True))
        self.meshes = {BOX: box(), DRUM: _drum(), PALLET: _pallet(), SACK: _sack()}

    def stage(self) -> Usd.Stage:
        stage = stages.new_stage()
        goods = UsdGeom.PointInstancer.Define(stage, "/Warehouse")
        UsdGeom.Cube.Define(stage, f"/Warehouse/Shape{BOX}").CreateSizeAttr(1)
        drum = UsdGeom.Cylinder.Define(stage, f"/Warehouse/Shape{DRUM}")
        drum.CreateRadiusAttr(0.5)
        drum.CreateHeightAttr(1)
        for shape in (PALLET, SACK):
            city.define_mesh(stage, f"/Warehouse/Shape{shape}", self.meshes[shape])
        goods.CreatePrototypesRel().SetTargets([f"/Warehouse/Shape{shape}" for shape in SHAPES])
        goods.CreateProtoIndicesAttr(Vt.IntArray.FromNumpy(self.shapes.astype(np.int32)))
        goods.CreatePositionsAttr(Vt.Vec3fArray.FromNumpy(self.centres_m))
        goods.CreateScalesAttr(Vt.Vec3fArray.FromNumpy(self.sizes_m))
        goods.CreateOrientationsfAttr(Vt.QuatfArray.FromNumpy(yaw_quaternions(self.yaws_rad)))
        return stage

    def triangles(self) -> Part:
        """All of it as one mesh."""
        parts = []
        for shape, (points, triangles) in self.meshes.items():
            rows = np.flatnonzero(self.shapes == shape)
            placed = turned(points * self.sizes_m[rows, None], self.yaws_rad[rows]) + self.centres_m[rows, None]
            parts += [(each, triangles) for each in placed.astype(np.float32)]
        return city.merged(parts)

    def free_places(self, count: int, height_m: float = 0.35) -> NDArray[np.float32]:
        """[count, 3] places in the aisles and on the open floor, at the height of a robot's lidar."""
        cell_m, corner_m = 0.1, np.array([LENGTH_M, WIDTH_M]) / -2
        free = np.ones((round(LENGTH_M / cell_m), round(WIDTH_M / cell_m)), bool)
        standing = (self.centres_m[:, 2] > 0) & (self.centres_m[:, 2] - self.sizes_m[:, 2] / 2 < 2)
        x, y, _ = self.sizes_m[standing].T / 2
        cos, sin = abs(np.cos(self.yaws_rad[standing])), abs(np.sin(self.yaws_rad[standing]))
        reach_m = np.column_stack([x * cos + y * sin, x * sin + y * cos]) + CLEARANCE_M
        low, high = ((self.centres_m[standing, :2] - corner_m + way * reach_m) / cell_m for way in (-1, 1))
        for (x0, y0), (x1, y1) in zip(low.clip(0).astype(int), high.astype(int) + 1, strict=True):
            free[x0:x1, y0:y1] = False
        cells = self._rng.choice(np.argwhere(free), count) + self._rng.uniform(size=(count, 2))
        return np.column_stack([corner_m + cells * cell_m, np.full(count, height_m)]).astype(np.float32)


def yaw_quaternions(yaws_rad: NDArray[np.floating]) -> NDArray[np.float32]:
    """[count, 4] as x y z w."""
    return np.column_stack([0 * yaws_rad, 0 * yaws_rad, np.sin(yaws_rad / 2), np.cos(yaws_rad / 2)]).astype(np.float32)


def turned(vectors: NDArray[np.floating], yaws_rad: NDArray[np.floating]) -> NDArray[np.floating]:
    """[count, n, 3] from `vectors`, which are [n, 3] or [count, n, 3], each turned about Z by its yaw."""
    (x, y, z), cos, sin = np.moveaxis(vectors, -1, 0), np.cos(yaws_rad)[:, None], np.sin(yaws_rad)[:, None]
    return np.stack(np.broadcast_arrays(x * cos - y * sin, x * sin + y * cos, z), axis=-1)
