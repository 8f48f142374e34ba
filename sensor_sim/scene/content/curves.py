"""BasisCurves as tubes, or as ribbons if they have normals."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.scene.content.meshes import unit_normals
from sensor_sim.scene.content.points import PointReader, perpendicular, repeated_mesh
from sensor_sim.scene.content.rows import NO_ROWS, Rows
from sensor_sim.scene.content.surfels import Singles
from sensor_sim.scene.materials import intensity_levels
from sensor_sim.scene.usd.stage import FAR, UnusableError, read_array

_SIDES, _CUBIC_STEPS = 8, 8
# Rows are the coefficients of 1, t, t² and t³; columns are a segment's control points.
_BASES = {
    "linear": np.array([[1, 0], [-1, 1]]),
    "bezier": np.array([[1, 0, 0, 0], [-3, 3, 0, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]),
    "bspline": np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6,
    "catmullRom": np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2,
}


class _Segments:
    """The segments of a prim's curves, each sampled at `steps` + 1 places."""

    def __init__(self, counts: NDArray[np.int32], basis: str, wrap: str) -> None:
        self._basis, self._periodic = _BASES[basis], wrap == "periodic"
        order, stride = len(self._basis), 3 if basis == "bezier" else 1
        pinned = wrap == "pinned" and basis in ("bspline", "catmullRom")
        lengths = np.maximum(counts // stride if self._periodic else (counts + 2 * pinned - order) // stride + 1, 0)
        knots = lengths + (not self._periodic)
        self.sizes = {"vertex": int(counts.sum()), "varying": int(knots.sum()), "uniform": len(counts), "constant": 1}
        self.sizes["faceVarying"], self.steps = self.sizes["varying"], 1 if basis == "linear" else _CUBIC_STEPS
        self.curve = curve = np.repeat(np.arange(len(counts)), lengths)
        number = (np.arange(len(curve)) - _firsts(lengths)[curve])[:, None]
        self._controls = number * stride + np.arange(order) - pinned
        self._first, self._count = _firsts(counts)[curve, None], counts[curve, None]
        self._knots = _firsts(knots)[curve, None] + (number + np.arange(2)) % knots[curve, None]

    def sample(self, values: Singles, interpolation: str, at: NDArray[np.float64] | None = None) -> Singles:
        """A primvar's values [segments, places, width], at even steps or else `at` fractions of each segment."""
        at = np.linspace(0, 1, self.steps + 1) if at is None else at
        values, basis = values.reshape(len(values), -1), _BASES["linear"]
        if interpolation in ("constant", "uniform"):
            controls = values[self.curve * (interpolation == "uniform"), None].repeat(2, axis=1)
        elif interpolation != "vertex":
            controls = values[self._knots]
        elif self._periodic:
            controls, basis = values[self._first + self._controls % self._count], self._basis
        else:  # beyond each end of a pinned curve is the mirror image of the point before that end
            inside, basis = np.clip(self._controls, 0, self._count - 1), self._basis
            controls = 2 * values[self._first + inside] - values[self._first + 2 * inside - self._controls]
        return (np.vander(at, len(basis), increasing=True) @ basis @ controls).astype(np.float32)


class CurveReader(PointReader):
    """Reads a BasisCurves prim."""

    def rows(self, code: float) -> Rows:
        points = read_array(self.prim.GetAttribute("points"), code, np.float32, 3)
        counts = read_array(self.prim.GetAttribute("curveVertexCounts"), code, np.int32)
        kind, basis, wrap = (self.prim.GetAttribute(name).Get() for name in ("type", "basis", "wrap"))
        if (basis := "linear" if kind == "linear" else basis) not in _BASES:
            raise UnusableError(f"its basis is {basis!r}, not bezier, bspline or catmullRom")
        if (counts < 0).any() or counts.sum() != len(points):
            raise UnusableError(f"curveVertexCounts do not add up to its {len(points)} points")
        segments = _Segments(counts, basis, wrap)
        if not len(segments.curve):
            return NO_ROWS
        widths, normals, intensity = (self.primvar(n, code, segments.sizes) for n in ("widths", "normals", "intensity"))
        self.spend(len(segments.curve) * segments.steps * (2 if normals else 2 * _SIDES))
        with np.errstate(all="ignore"):
            radii = segments.sample(*widths or (np.ones(1, np.float32), "constant")).clip(0) / np.float32(2)
            rings = _rings(segments, points, radii, segments.sample(*normals) if normals else None)
        usable = (abs(rings) < FAR).all(axis=(1, 2, 3))
        if not usable.all():
            self.notes.setdefault(f"{np.count_nonzero(~usable)} segments are skipped: they are NaN or have no length")
        if not usable.any():
            return NO_ROWS
        grid = np.arange(rings[0].size // 3, dtype=np.int32).reshape(rings.shape[1:3])
        grid = grid if normals else np.hstack([grid, grid[:, :1]])
        quads = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=-1)
        levels = intensity_levels(segments.sample(*intensity, np.array([0.5])).ravel())[usable] if intensity else None
        triangles = quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
        return repeated_mesh(rings[usable].reshape(np.count_nonzero(usable), -1, 3), triangles, levels)


def _rings(segments: _Segments, points: Singles, radii: Singles, normals: Singles | None) -> Singles:
    """The corners [segments, places, corners, 3] around a tube, or across a ribbon."""
    centres, places = segments.sample(points, "vertex"), np.linspace(0, 1, segments.steps + 1)
    ahead, behind = (segments.sample(points, "vertex", np.clip(places + step, 0, 1)) for step in (0.02, -0.02))
    tangents = unit_normals((ahead - behind).reshape(-1, 3))
    if normals is None:  # one axis for a whole segment, so that it does not twist
        typical = abs(tangents).reshape(centres.shape).max(axis=1).repeat(len(places), axis=0)
        across, sides = perpendicular(tangents, typical), _SIDES
    else:
        across, sides = unit_normals(np.cross(tangents, normals.reshape(-1, 3))), 2
    angles = np.arange(sides, dtype=np.float32)[:, None] * (2 * np.pi / sides)
    around = across[:, None] * np.cos(angles) + np.cross(tangents, across)[:, None] * np.sin(angles)
    return centres[:, :, None] + around.reshape(*centres.shape[:2], sides, 3) * radii[..., None]


def _firsts(sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.cumsum(sizes, dtype=np.int64) - sizes
