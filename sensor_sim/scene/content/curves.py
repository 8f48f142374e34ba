"""BasisCurves, HermiteCurves and NurbsCurves as tubes, or as ribbons if they have normals."""

import numpy as np
from numpy.typing import NDArray
from pxr import Usd

from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Singles
from sensor_sim.scene.content.implicits import grid_triangles
from sensor_sim.scene.content.meshes import unit_normals
from sensor_sim.scene.content.points import PointReader, among, fitting, perpendicular, repeated_mesh
from sensor_sim.scene.content.rows import NO_ROWS, Rows
from sensor_sim.scene.materials import intensity_levels
from sensor_sim.scene.usd.stage import FAR, UnusableError, read_array

_SIDES, _CUBIC_STEPS, _HIGHEST_ORDER = 8, 8, 16
# Rows are the coefficients of 1, t, t² and t³; columns are a segment's control points.
_BASES = {
    "linear": np.array([[1, 0], [-1, 1]]),
    "bezier": np.array([[1, 0, 0, 0], [-3, 3, 0, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]),
    "bspline": np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6,
    "catmullRom": np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2,
}


class _Segments:
    """The segments of a prim's curves, `lengths` in each. Each is sampled at `steps` + 1 places."""

    steps = _CUBIC_STEPS

    def __init__(self, counts: NDArray[np.int32], lengths: NDArray[np.integer], periodic: bool = False) -> None:
        ends = lengths + (not periodic)
        self.sizes = {"vertex": int(counts.sum()), "varying": int(ends.sum()), "uniform": len(counts), "constant": 1}
        self.sizes["faceVarying"] = self.sizes["varying"]
        self.curve = curve = np.repeat(np.arange(len(counts)), lengths)
        self._number = (np.arange(len(curve)) - _firsts(lengths)[curve])[:, None]  # of each in its curve
        self._first, self._count = _firsts(counts)[curve, None], counts[curve, None]
        self._ends = _firsts(ends)[curve, None] + (self._number + np.arange(2)) % ends[curve, None]

    def sample(self, values: Singles, interpolation: str, at: Floats | None = None) -> Singles:
        """A primvar's values [segments, places, width], at even steps or else `at` fractions of each segment."""
        at, values = np.linspace(0, 1, self.steps + 1) if at is None else at, values.reshape(len(values), -1)
        if interpolation == "vertex":
            return self._blend(values, at).astype(np.float32)
        ends = self._ends
        if interpolation in ("constant", "uniform"):
            ends = self.curve[:, None].repeat(2, axis=1) * (interpolation == "uniform")
        return _evaluate(at, "linear", values[ends]).astype(np.float32)

    def middles(self, colours: Singles, interpolation: str) -> Singles:
        """The colour in the middle of each segment."""
        return self.sample(colours, fitting("colours", len(colours), interpolation, self.sizes), np.array([0.5]))[:, 0]

    def centres(self, points: Singles, at: Floats) -> Singles:
        return self.sample(points, "vertex", at)

    def _blend(self, values: Singles, at: Floats) -> Floats:
        return _evaluate(at, "linear", values[self._ends])


class _BasisSegments(_Segments):
    def __init__(self, prim: Usd.Prim, counts: NDArray[np.int32], code: float) -> None:
        kind, basis, wrap = (prim.GetAttribute(name).Get() for name in ("type", "basis", "wrap"))
        if (basis := "linear" if kind == "linear" else basis) not in _BASES:
            raise UnusableError(f"its basis is {basis!r}, not bezier, bspline or catmullRom")
        self._basis, self._periodic, self.steps = basis, wrap == "periodic", 1 if basis == "linear" else _CUBIC_STEPS
        order, stride = len(_BASES[basis]), 3 if basis == "bezier" else 1
        pinned = wrap == "pinned" and basis in ("bspline", "catmullRom")
        lengths = np.maximum(counts // stride if self._periodic else (counts + 2 * pinned - order) // stride + 1, 0)
        super().__init__(counts, lengths, self._periodic)
        self._controls: NDArray[np.intp] = self._number * stride + np.arange(order) - pinned

    def _blend(self, values: Singles, at: Floats) -> Floats:
        if self._periodic:
            return _evaluate(at, self._basis, values[self._first + self._controls % self._count])
        inside = np.clip(self._controls, 0, self._count - 1)  # past a pinned end is a mirror image
        mirrored = values[self._first + 2 * inside - self._controls]
        return _evaluate(at, self._basis, 2 * values[self._first + inside] - mirrored)


class _HermiteSegments(_Segments):
    def __init__(self, prim: Usd.Prim, counts: NDArray[np.int32], code: float) -> None:
        self._tangents = read_array(prim.GetAttribute("tangents"), code, np.float32, 3)
        if len(self._tangents) != counts.sum():
            raise UnusableError(f"its {len(self._tangents)} tangents do not fit its {counts.sum()} points")
        super().__init__(counts, np.maximum(counts - 1, 0))
        self._ends = self._first + self._number + np.arange(2)

    def centres(self, points: Singles, at: Floats) -> Singles:
        controls = points[self._ends].repeat(2, axis=1)
        controls[:, 1:3] += self._tangents[self._ends] * [[1 / 3], [-1 / 3]]
        return _evaluate(at, "bezier", controls).astype(np.float32)


class _NurbsSegments(_Segments):
    """A segment is a span between knots, cut to the curve's range."""

    def __init__(self, prim: Usd.Prim, counts: NDArray[np.int32], code: float) -> None:
        orders = read_array(prim.GetAttribute("order"), code, np.int32)
        knots, weights = (read_array(prim.GetAttribute(name), code, np.float64) for name in ("knots", "pointWeights"))
        ranges = read_array(prim.GetAttribute("ranges"), code, np.float64, 2)
        if len(orders) != len(counts) or not ((orders >= 2) & (orders <= np.minimum(counts, _HIGHEST_ORDER))).all():
            raise UnusableError(f"each curve needs an order from 2 to {_HIGHEST_ORDER}, and as many points at least")
        if len(knots) != (counts + orders).sum() or len(weights) not in (0, counts.sum()):
            raise UnusableError(f"its {len(knots)} knots or {len(weights)} pointWeights do not fit its points")
        super().__init__(counts, counts - orders + 1)
        span = _firsts(counts + orders)[self.curve] + orders[self.curve] - 1 + self._number[:, 0]
        limits = knots[span[:, None] + np.arange(2)]
        limits = limits.clip(*ranges.T[:, self.curve, None]) if len(ranges) == len(counts) else limits
        kept = limits[:, 0] < limits[:, 1]
        self.curve, self._ends, self._limits = self.curve[kept], self._ends[kept], limits[kept]
        self._degree, most = orders[self.curve, None] - 1, orders.max(initial=2)
        self._controls = (self._first + self._number)[kept] + np.minimum(np.arange(most), self._degree)
        self._knots = knots.take(span[kept, None] + np.arange(2 - most, most), mode="clip")  # around each span
        self._weights = weights[self._controls] if len(weights) else np.ones(self._controls.shape)

    def _blend(self, values: Singles, at: Floats) -> Floats:
        """Blend the control values by the recurrence of Cox and de Boor."""
        place, most = _evaluate(at, "linear", self._limits[..., None]), self._controls.shape[1]
        shares = np.zeros((len(place), len(at), most))
        shares[..., 0] = 1
        for degree in range(1, most):
            low, high = (self._knots[:, None, start : start + degree] for start in (most - 1 - degree, most - 1))
            onward = np.where(degree <= self._degree[..., None], shares[..., :degree] * (place - low) / (high - low), 0)
            shares[..., :degree] -= onward
            shares[..., 1 : degree + 1] += onward
        shares *= self._weights[:, None]
        return shares @ values[self._controls] / shares.sum(axis=2, keepdims=True)


CURVES = {"BasisCurves": _BasisSegments, "HermiteCurves": _HermiteSegments, "NurbsCurves": _NurbsSegments}


def _evaluate(at: Floats, basis: str, controls: NDArray[np.floating]) -> Floats:
    return np.vander(at, len(_BASES[basis]), increasing=True) @ _BASES[basis] @ controls


class CurveReader(PointReader):
    """Reads a prim of one of the types in `CURVES`."""

    def rows(self, code: float) -> Rows:
        points = read_array(self.prim.GetAttribute("points"), code, np.float32, 3)
        counts = read_array(self.prim.GetAttribute("curveVertexCounts"), code, np.int32)
        if (counts < 0).any() or counts.sum() != len(points):
            raise UnusableError(f"curveVertexCounts do not add up to its {len(points)} points")
        segments = CURVES[self.prim.GetTypeName()](self.prim, counts, code)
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
        triangles = grid_triangles(grid if normals else np.hstack([grid, grid[:, :1]]))
        levels = intensity_levels(segments.sample(*intensity, np.array([0.5])).ravel())[usable] if intensity else None
        pick = among(segments.middles, usable) if self.may_be_coloured else None
        return repeated_mesh(rings[usable].reshape(np.count_nonzero(usable), -1, 3), triangles, levels, pick)


def _rings(segments: _Segments, points: Singles, radii: Singles, normals: Singles | None) -> Singles:
    """The corners [segments, places, corners, 3] around a tube, or across a ribbon."""
    places = np.linspace(0, 1, segments.steps + 1)
    centres, ahead, behind = (segments.centres(points, np.clip(places + step, 0, 1)) for step in (0, 0.02, -0.02))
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
