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
_COVERED = 7  # and its disc reaches this one of them
_LARGEST_RADIUS_M, _LARGEST_OVER_MEDIAN = 1.0, 3.0  # the greater of the two is the limit
_FLAT, _LINE = 0.1, 0.04  # the ratios of variances below which points lie in a plane, and along a line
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
    centres, normals, radii, flat, line, neighbours = _fit(cloud, cloud)
    median = float(np.median(radii))
    largest = max(_LARGEST_RADIUS_M / metres_per_unit, _LARGEST_OVER_MEDIAN * median)
    # A stray point has far wider gaps around it than its neighbours do. A swarm of them is sparse, and has no surface.
    wide = np.flatnonzero(radii > 2 * np.minimum(radii[neighbours[:, 0]], median))
    own, around = radii[wide], radii[neighbours[wide]]
    by_surface = (flat | line)[wide] | (flat[neighbours[wide]] & (2 * around > own[:, None])).any(axis=1)
    radii[wide[~by_surface & (own > _SPARSE * median)]] = median / 2
    radii[wide[own > 3 * np.median(around, axis=1)]] = CELL_M / metres_per_unit
    radii[~flat & (radii > largest)] = median

    # Points along a line are a wire, or one ring of a scan. A coarser look at a ring finds the rings beside it.
    kept, coarse = np.ones(len(cloud), bool), cloud
    for cell_m in _COARSER_CELLS_M:
        if not line.any():
            break
        coarse = coarse[_one_per_cell(coarse, cell_m / metres_per_unit)]
        members = np.flatnonzero(line)
        _, firsts, cells = np.unique(_cells(cloud[members], cell_m / metres_per_unit), True, True)
        fits = _fit(cloud[members[firsts]], coarse)
        good = fits.flat & (fits.radii <= largest)
        done, heads = members[good[cells]], members[firsts[good]]
        kept[done], line[done] = False, False
        kept[heads], centres[heads], normals[heads], radii[heads] = True, *(each[good] for each in fits[:3])
    return Surfels(source[kept], centres[kept], normals[kept], 2 * np.minimum(radii[kept], np.float32(largest)))


def _cells(points: Singles, side: float) -> NDArray[np.int64]:
    """A number for each point's cube. It repeats only after two million cubes along an axis."""
    keys = np.zeros(len(points), np.int64)
    for column in points.T:
        keys = keys << 21 | np.floor(column / np.float64(side) + 0.4321).astype(np.int64) & (1 << 21) - 1
    return keys


def _one_per_cell(points: Singles, side: float) -> NDArray[np.intp]:
    return np.unique(_cells(points, side), return_index=True)[1]


def _fit(points: Singles, cloud: Singles) -> _Fits:
    try:
        from scipy.spatial import KDTree
    except ImportError:
        raise SensorSimError("point-cloud maps need SciPy: pip install 'sensor_sim[maps]'") from None

    tree, count = KDTree(cloud, 16, compact_nodes=False, balanced_tree=False), min(_NEIGHBOURS + 1, len(cloud))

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
