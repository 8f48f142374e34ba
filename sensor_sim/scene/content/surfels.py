"""Fits discs to bare points, so that they close into the surfaces from which the points were sampled."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.errors import SensorSimError

Singles = NDArray[np.float32]

CELL_M = 0.01  # of the points in a cube of this side, only the first is kept
_NEIGHBOURS = 12  # a point's plane is fitted to this many others
_COVERED = 8  # and its disc reaches this one of them
_LARGEST_RADIUS_M, _LARGEST_OVER_MEDIAN = 1.0, 3.0  # the greater of the two is the limit
_FLAT, _LINE = 0.1, 0.15  # the ratios of variances below which points lie in a plane, and along a line
_NOISY_NEIGHBOURS, _MOST_NOISE_M = 48, 0.08
_IN_PLANE = 0.1  # of a point's radius
_SPARSE = 4  # times the median radius
_COARSER_CELLS_M = 0.03, 0.09, 0.27
_CHUNK = 1 << 15


class Surfels(NamedTuple):
    source: NDArray[np.intp]  # the point that each stands for
    centres: Singles
    normals: Singles
    widths: Singles


class _Fits(NamedTuple):
    """What is around each of some points."""

    centres: Singles  # the point, moved onto the plane if that is a good one
    normals: Singles
    radii: Singles
    flat: NDArray[np.bool_]
    line: NDArray[np.bool_]
    neighbours: NDArray[np.int32]  # every other one, from the farthest


def fit_surfels(points: Singles, metres_per_unit: float = 1.0) -> Surfels:
    """Discs for finite points [n, 3], in the points' units. Each is as wide as the gaps around it need."""
    source = _one_per_cell(points, CELL_M / metres_per_unit)
    cloud = points[source]
    if len(cloud) < 3:
        widths = np.full(len(cloud), CELL_M / metres_per_unit, np.float32)
        return Surfels(source, cloud, np.tile(np.array([0, 0, 1], np.float32), (len(cloud), 1)), widths)
    fits = _fit(cloud, cloud)
    median = float(np.median(fits.radii))
    largest = max(_LARGEST_RADIUS_M / metres_per_unit, _LARGEST_OVER_MEDIAN * median)
    _shrink_strays(fits, median, CELL_M / metres_per_unit)
    fits.radii[~fits.flat & (fits.radii > largest)] = median
    _smooth_noise(fits, cloud, _MOST_NOISE_M / metres_per_unit)
    kept = _join_rings(fits, cloud, largest, metres_per_unit)
    widths = 2 * np.minimum(fits.radii[kept], np.float32(largest))
    return Surfels(source[kept], fits.centres[kept], fits.normals[kept], widths)


def _shrink_strays(fits: _Fits, median: float, small: float) -> None:
    """A stray is in no neighbour's plane. It has far wider gaps around it than they do, or than most points do."""
    centres, normals, radii, flat, line, neighbours = fits
    wide = np.flatnonzero(radii > 2 * np.minimum(radii[neighbours[:, 0]], median))
    own, near = radii[wide], neighbours[wide]
    heights = abs(np.einsum("nki,nki->nk", centres[near] - centres[wide, None], normals[near]))
    loose = ~(flat[near] & (heights < _IN_PLANE * own[:, None])).any(axis=1)
    alone = own > 3 * np.median(radii[near], axis=1)
    radii[wide[loose & ~(flat | line)[wide] & (own > _SPARSE * median)]] = median / 2
    radii[wide[loose & alone]] = small


def _smooth_noise(fits: _Fits, cloud: Singles, most: float) -> None:
    """A wall whose noise is near its points' spacing shows its plane only to more of them."""
    rough = np.flatnonzero(~fits.line & (fits.flat[fits.neighbours].sum(axis=1) + fits.flat <= 4))
    if len(rough):
        wider = _fit(cloud[rough], cloud, _NOISY_NEIGHBOURS)
        good = wider.flat & (np.linalg.norm(wider.centres - cloud[rough], axis=1) < most)
        fits.centres[rough[good]], fits.normals[rough[good]] = wider.centres[good], wider.normals[good]


def _join_rings(fits: _Fits, cloud: Singles, largest: float, metres_per_unit: float) -> NDArray[np.bool_]:
    """Points along a line are a wire, or one ring of a scan. A coarser look at a ring finds the rings beside it.

    One wider surfel then stands for several points. This gives a mask of those that are kept.
    """
    kept, line, coarse = np.ones(len(cloud), bool), fits.line.copy(), cloud
    for cell_m in _COARSER_CELLS_M:
        if not line.any():
            break
        coarse = coarse[_one_per_cell(coarse, cell_m / metres_per_unit)]
        members = np.flatnonzero(line)
        _, firsts, cells = np.unique(_cells(cloud[members], cell_m / metres_per_unit), True, True)
        wider = _fit(cloud[members[firsts]], coarse)
        good = wider.flat & (wider.radii <= largest)
        done, heads = members[good[cells]], members[firsts[good]]
        kept[done], line[done], kept[heads] = False, False, True
        fits.centres[heads], fits.normals[heads], fits.radii[heads] = (each[good] for each in wider[:3])
    return kept


def _cells(points: Singles, side: float) -> NDArray[np.int64]:
    """A number for each point's cube. It repeats only after two million cubes along an axis."""
    keys = np.zeros(len(points), np.int64)
    for column in points.T:
        keys = keys << 21 | np.floor(column / np.float64(side) + 0.4321).astype(np.int64) & (1 << 21) - 1
    return keys


def _one_per_cell(points: Singles, side: float) -> NDArray[np.intp]:
    return np.unique(_cells(points, side), return_index=True)[1]


def _fit(points: Singles, cloud: Singles, neighbours: int = _NEIGHBOURS) -> _Fits:
    try:
        from scipy.spatial import KDTree
    except ImportError:
        raise SensorSimError("point-cloud maps need SciPy: pip install 'sensor_sim[maps]'") from None

    tree, count = KDTree(cloud, 16, compact_nodes=False, balanced_tree=False), min(neighbours + 1, len(cloud))

    def fit(first: int) -> _Fits:
        own = points[first : first + _CHUNK]
        distances, near = (each.reshape(len(own), count) for each in tree.query(own, count))
        offsets = cloud[near] - own[:, None]
        mean = offsets.mean(axis=1)
        offsets -= mean[:, None]
        variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
        normals, line = axes[:, :, 0], variances[:, 1] <= _LINE * variances[:, 2]
        flat = ~line & (variances[:, 0] < _FLAT * variances[:, 1])
        centres = own + normals * (np.einsum("ni,ni->n", mean, normals) * flat)[:, None]
        radii = distances[:, min(_COVERED, count - 1)].astype(np.float32)
        return _Fits(centres, normals, radii, flat, line, near[:, ::-2][:, :6].astype(np.int32))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return _Fits(*map(np.concatenate, zip(*threads.map(fit, range(0, len(points), _CHUNK)), strict=True)))
