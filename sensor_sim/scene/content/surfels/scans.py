"""One scan of a spinning lidar, in its own frame. Its beams' grid tells what a map cannot: where there was nothing."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import (
    Array,
    Input,
    Nested,
    Struct,
    Value,
    Vec,
    cross,
    host,
    i32,
    kernel,
    local,
    normalized,
    padded,
    select,
    spread,
    xyz,
)
from sensor_sim.scene.arrays import Singles
from sensor_sim.scene.content.surfels.neighbours import Cloud, Sector, SortedPoints, find_nearest, padded_rows, row_of

_FEWEST, _MOST = 100, 2_000_000  # points
_RADIUS_M = 40.0  # of the sphere on which beams are looked for; it parts those that are 0.015 degrees apart
_MOST_GAP_RAD, _RING_RAD = 0.2, 0.002  # between neighbouring beams; and among the elevations of one ring
_NOISE_M, _STEEPEST = 0.14, 1.5  # neighbours are joined if their ranges differ by this, and this times their gap
_OVERLAP, _SEAM = 1.15, 0.03  # how much a cell is enlarged at an open corner, and all round
_OPPOSITE = [1, 0, 3, 2]  # the sides are left, right, up and down
_CORNERS = (0, 3), (1, 3), (1, 2), (0, 2)


class _Grid(Struct):
    cloud = Nested(Cloud)
    rows = Input(np.int32)
    beside = Array(np.int32)  # [rows, 4]: the nearest beam to each side, or the beam itself


@kernel(lanes=True, grain=256, host_only=True)
def _find_beside(job: _Grid, index: Value) -> None:
    own = job.rows[index]
    point, found = xyz(job.cloud.points.quad(own)), local(np.float64, 1, own)
    ahead = normalized(cross(Vec(0.0, 0.0, 1.0), point))
    across, most = normalized(cross(point, ahead)), spread((_MOST_GAP_RAD * _RADIUS_M) ** 2, own)
    for side in range(4):
        narrow = across * select(side < 2, 2.5, 0.75)  # 12 degrees along its own ring, and 42 across
        find_nearest(job.cloud, own, point, most, Sector(narrow, spread(1e-3, own), -ahead), found, i32(1))
        job.beside[4 * index + side] = row_of(found[0])
        ahead, across = (across, ahead) if side == 1 else (-ahead, across)


def fit_scan(points: Singles, metres_per_unit: float) -> tuple[NDArray[np.intp], Singles] | None:
    """Each beam's point and the corners of its cell of the grid; or None if the points are not one scan."""
    if not _FEWEST <= len(points) <= _MOST:
        return None
    ranges = np.linalg.norm(points, axis=1)
    returns = np.flatnonzero(ranges * metres_per_unit > 0.01)  # some drivers put a miss at the origin
    if len(returns) < _FEWEST:
        return None
    ordered = SortedPoints(points[returns] / ranges[returns, None], _RADIUS_M)
    cloud, starts = ordered.cells(0)
    if cloud.count < 0.6 * len(returns) or not _is_grid(cloud):  # a few beams may have two returns
        return None
    source = returns[ordered.order[starts]]
    return source, _cells(points[source], _beside(cloud, np.arange(cloud.count)), _NOISE_M / metres_per_unit)


def _beside(cloud: Cloud, rows: NDArray[np.intp]) -> NDArray[np.int32]:
    job = _Grid(cloud=cloud, rows=padded_rows(rows), beside=np.empty((padded(len(rows)), 4), np.int32))
    host().stream().run(job, [(_find_beside, len(job.rows))])
    return job.beside[: len(rows)]


def _is_grid(cloud: Cloud) -> bool:
    """Whether most beams are one even step of azimuth from the next, over more than a quarter of a turn."""
    rows = np.arange(0, cloud.count, cloud.count // 2048 + 1)
    own, left = (cloud.points[each, :2] @ np.array([1, 1j]) for each in (rows, _beside(cloud, rows)[:, 0]))
    steps = np.angle(left * own.conj())
    step = np.median(steps)
    even = abs(steps - step) < 0.15 * step
    return bool(even.mean() > 0.7 and abs(np.exp(1j * np.angle(own[even])).mean()) < 0.9)


def _cells(points: Singles, beside: NDArray[np.int32], noise: float) -> Singles:
    """A cell reaches halfway to each neighbour that is on its surface, and as far as its beam's share elsewhere."""
    ranges = np.linalg.norm(points, axis=1, keepdims=True)
    beams, own = points / ranges, np.arange(len(points))[:, None]
    gaps = np.where(beside == own, np.inf, np.linalg.norm(beams[beside] - beams[:, None], axis=2))
    usual = _usual_gaps(gaps, np.arcsin(beams[:, 2].clip(-1, 1)))
    adjacent = gaps < 1.5 * usual
    slopes = np.where(adjacent, (1 / ranges[beside, 0] - 1 / ranges) / gaps, np.nan)  # even on a plane, however steep
    planar = np.fmin(abs(slopes + slopes[:, _OPPOSITE]), abs(slopes - slopes[beside, range(4)])) < 0.3 * abs(slopes)
    joined = adjacent & (planar | (abs(ranges[beside, 0] - ranges) < _STEEPEST * usual * ranges + noise))

    left = np.cross((0, 0, 1), beams) / np.maximum(np.hypot(beams[:, :1], beams[:, 1:2]), 1e-9)
    sides = np.stack([left, -left, np.cross(beams, left), np.cross(left, beams)], axis=1)
    onward = np.where((joined & planar)[:, _OPPOSITE], -slopes[:, _OPPOSITE] * usual * ranges, 0).clip(-0.5, 1)
    unseen = (beams[:, None] + sides * usual[..., None]) * (ranges / (1 + onward))[..., None]
    steps = np.where(joined[..., None], points[beside], unseen) - points[:, None]
    return _through(points, _corners(steps, beside, joined), noise)


def _corners(steps: Singles, beside: NDArray[np.int32], joined: NDArray[np.bool_]) -> Singles:
    """Each cell's corners about its point, from the steps [n, 4, 3] to its sides."""
    corners = np.empty(steps.shape, np.float32)
    for corner, (level, upright) in enumerate(_CORNERS):
        above = beside[:, upright]
        closed = joined[:, level] & joined[:, upright] & joined[above, level]
        twist = (steps[above, level] - steps[:, level]) * closed[:, None]  # so that four cells share the corner
        offsets = (steps[:, level] + steps[:, upright]) / 2 + twist / 4
        corners[:, corner] = np.where(closed[:, None], offsets, _OVERLAP * offsets)
    corners += _SEAM * (corners - corners.mean(axis=1, keepdims=True))
    return corners


def _through(points: Singles, corners: Singles, noise: float) -> Singles:
    """The cells in place. One that cuts across a crease misses its point, so it slides along its beam."""
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    with np.errstate(all="ignore"):
        late = ((corners[:, 0] + corners[:, 2]) * normals).sum(axis=1) / (2 * points * normals).sum(axis=1)
        scale = np.where(abs(late) * np.linalg.norm(points, axis=1) > noise, 1 / (1 + late), 1).clip(0.5, 2)
    return (points[:, None] + corners) * scale[:, None, None]


def _usual_gaps(gaps: Singles, elevations_rad: Singles) -> Singles:
    """The median angle to each side over each beam's ring. An outermost ring takes its inner side's for both."""
    _, rings, counts = np.unique(np.rint(elevations_rad / _RING_RAD), return_inverse=True, return_counts=True)
    middles = (np.cumsum(counts) - counts + (counts - 1) // 2)[rings]
    usual = np.column_stack([column[np.lexsort((column, rings))][middles] for column in gaps.T])
    usual = np.minimum(usual, 3 * usual[:, _OPPOSITE])
    usual[:, 2:] = np.where(np.isinf(gaps[:, 2:]), usual[:, 2:].min(axis=1, keepdims=True), usual[:, 2:])
    return np.where(np.isfinite(usual), usual, np.median(gaps[:, 0]))
