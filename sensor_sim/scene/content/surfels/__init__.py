"""Fits small patches to bare points, so that they close into the surfaces from which the points were sampled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Kernel, host
from sensor_sim.scene.arrays import Singles
from sensor_sim.scene.content.surfels.neighbours import SortedPoints, padded_rows
from sensor_sim.scene.content.surfels.patches import FLAT, RING, ROUGH, SURE, Patches, fit_patches, refit_patches
from sensor_sim.scene.content.surfels.scans import fit_scan

_COARSER_LEVELS = 2, 3, 4  # cubes of 4, 8 and 16 cm, whose centroids show the plane of a noisy wall
_SETTLED = 0.035  # the roughness below which cubes are large enough. Smaller ones cut a wall into layers
_FEW = 500  # doubt of one point in this many is chance, and not worth a coarser look
_SAMPLES = 4096


class Surfels(NamedTuple):
    source: NDArray[np.intp]  # the point that each stands for
    corners: Singles  # [n, 4, 3]; one may be folded along the diagonal from its first corner


class _Fits(NamedTuple):
    corners: Singles
    kinds: NDArray[np.uint8]
    reaches_m: Singles


def fit_surfels(points: Singles, metres_per_unit: float = 1.0) -> Surfels:
    """Surfels for finite points [n, 3], in the points' units. Each is as wide as the gaps around it need."""
    if scan := fit_scan(points, metres_per_unit):
        return Surfels(*scan)
    ordered = SortedPoints(points, metres_per_unit)
    cloud, starts = ordered.cells(0)
    job, rows = Patches(cloud=cloud, planes=np.empty_like(cloud.points)), np.arange(cloud.count)
    job.typical_m = float(np.median(_run(fit_patches, job, rows[:: len(rows) // _SAMPLES + 1]).reaches_m))
    fits = _fit(job, rows)
    kept = _merge_noise(ordered, starts, job, fits)
    corners = fits.corners[kept]
    corners /= np.float32(metres_per_unit)
    return Surfels(ordered.order[starts[kept]], corners)


def _merge_noise(ordered: SortedPoints, starts: NDArray[np.int64], job: Patches, fits: _Fits) -> NDArray[np.intp]:
    """Where noise hides a surface, one surfel of a cube's centroid replaces those in the cube. Gives the rows left."""
    kept, doubtful = np.ones(len(starts), bool), np.flatnonzero(fits.kinds >= FLAT)
    for level in _COARSER_LEVELS:
        side_m = ordered.cell_m * 2**level
        members = doubtful[fits.reaches_m[doubtful] < 1.5 * side_m]
        if len(members) <= len(starts) // _FEW:
            continue
        cloud, cube_starts = ordered.cells(level)
        inner = starts.searchsorted(cube_starts)  # until a cube is fitted, it is as its first point
        cloud.lines = job.cloud.lines.take(inner, axis=0)
        coarse = Patches(cloud=cloud, planes=job.planes.take(inner, axis=0), typical_m=2 * side_m)
        cubes, firsts, cube_of = np.unique(inner.searchsorted(members, "right") - 1, True, True)
        wider = _fit(coarse, cubes)
        askew = abs(np.einsum("ni,ni->n", job.planes[members, :3], coarse.planes[cubes[cube_of], :3])) < 0.7
        lost = np.bincount(cube_of, (askew | (fits.kinds[members] == ROUGH)) * job.cloud.points[members, 3])
        roughness = coarse.planes[cubes, 3]
        needed = np.where(roughness < 0.06, 0.4, 0.8) * cloud.points[cubes, 3]  # clutter may look like a crease
        good = (wider.kinds <= FLAT) & (wider.reaches_m < 3 * side_m) & (lost > needed)
        good |= (wider.kinds == RING) & (wider.reaches_m < 6 * side_m) & (level < _COARSER_LEVELS[-1])
        done, heads = members[good[cube_of]], members[firsts[good]]
        kept[done], kept[heads], fits.corners[heads] = False, True, wider.corners[good]
        settled = (wider.kinds == RING) | (roughness < _SETTLED)
        fits.kinds[done] = np.where(settled, SURE, ROUGH)[cube_of][good[cube_of]]
        doubtful = doubtful[fits.kinds[doubtful] != SURE]
    return np.flatnonzero(kept)


def _fit(job: Patches, rows: NDArray[np.intp]) -> _Fits:
    fits = _run(fit_patches, job, rows)
    if len(again := np.flatnonzero(fits.kinds != SURE)):
        fits.corners[again], fits.kinds[again], _ = _run(refit_patches, job, rows[again])
    return fits


def _run(kernel: Kernel, job: Patches, rows: NDArray[np.intp]) -> _Fits:
    count = len(filled := padded_rows(rows))
    fits = _Fits(np.empty((count, 4, 3), np.float32), np.empty(count, np.uint8), np.empty(count, np.float32))
    host().stream().run(job.replaced(rows=filled, **fits._asdict()), [(kernel, count)])
    return _Fits._make(each[: len(rows)] for each in fits)
