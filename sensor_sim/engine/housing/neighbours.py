"""Finds the small shapes near each of many points, with a hashed grid."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from sensor_sim.engine.housing.enclosure import MAX_SIZE_M
from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.content.rows import Rows, bounds, boxes_of

_CELL_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_CELL_HASH = np.array([1, 2**21 + 1, 2**42 + 1])


def rows_near(rows: Rows, origins_m: Floats) -> Rows:
    """The rows that may be part of a housing around any of the origins. An instancer's, which share a prim, are not."""
    # Any one point of a shape rules most rows out, at far less cost than its box.
    points = np.reshape([shape.points[0] if isinstance(shape, Mesh) else (0, 0, 0) for shape in rows.shapes], (-1, 3))
    points_m = np.einsum("nij,nj->ni", rows.transform[..., :3], points[rows.shape]) + rows.transform[..., 3]
    alone = np.bincount(rows.prim)[rows.prim] == 1
    rows = rows.take(alone & np.isin(_cells(points_m / 3), _cells_around(origins_m / 3)))
    return rows.take(np.isin(_cells(bounds(rows.transform, boxes_of(rows))[0]), _cells_around(origins_m)))


def _cells(points_m: Floats) -> NDArray[np.int64]:
    """The hashed cells of a grid that is twice as wide as a housing."""
    with np.errstate(invalid="ignore"):
        return np.floor(points_m / (2 * MAX_SIZE_M)).astype(np.int64) @ _CELL_HASH


def _cells_around(points_m: Floats) -> NDArray[np.int64]:
    return _cells(points_m[:, None] + _CELL_CORNERS * 2 * MAX_SIZE_M)


def neighbours(origins_m: Floats, centres_m: Floats) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each origin's row, with those of the centres that are near enough to be part of a housing around it."""
    cells, wanted = _cells(centres_m), _cells_around(origins_m)
    order = np.argsort(cells)
    firsts, ends = (np.searchsorted(cells[order], wanted, side) for side in ("left", "right"))
    for row in np.flatnonzero((ends > firsts).any(axis=1)).tolist():
        near = np.concatenate([order[first:end] for first, end in zip(firsts[row], ends[row], strict=True)])
        near = near[np.linalg.norm(centres_m[near] - origins_m[row], axis=1) <= MAX_SIZE_M]
        if len(near):
            yield row, np.sort(near)
