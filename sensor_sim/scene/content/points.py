"""Points prims as discs or spheres, and what they share with curves: primvars, intensity and animation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from pxr import Usd

from sensor_sim.scene.arrays import Mesh, Revolved, Singles
from sensor_sim.scene.content.implicits import SPHERE
from sensor_sim.scene.content.meshes import unit_normals
from sensor_sim.scene.content.rows import NO_ROWS, Clip, Content, Part, Rows, at_rest, make_rows
from sensor_sim.scene.content.surfels import fit_surfels
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.materials import intensity_levels
from sensor_sim.scene.transforms.timeline import Epochs, Times
from sensor_sim.scene.usd.stage import FAR, UnusableError, prim_metres, read_array

INTENSITY = "primvars:intensity"
ATTRIBUTES = (
    *("points", "widths", "normals", "curveVertexCounts", "tangents", "knots", "order", "ranges", "pointWeights"),
    *(name + suffix for name in ("primvars:widths", "primvars:normals", INTENSITY) for suffix in ("", ":indices")),
)
FEWEST_IN_MAP = 100  # fewer points with no widths have USD's default width, 1
IS_MAP = "isMap"  # unless this key of the prim's custom data is true
MOST_ROUND = 1000  # more discs than this are squares, which cost a seventh as much
_ROUND_SIDES = 16

Pick = Callable[[Singles, str], Singles]  # from a primvar's values and their interpolation, the value of each piece


@dataclass(frozen=True, eq=False)
class Pieces(Mesh):
    """Discs or segments, each with the same number of triangles, of a prim that may have colours for them."""

    pick: Pick = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class Balls(Revolved):
    """The sphere that such a prim places for each of its points."""

    pick: Pick


class PointReader:
    """Reads a Points prim, and keeps `notes` of what was left out. `spend` is told of triangles before they exist."""

    def __init__(self, prim: Usd.Prim, spend: Callable[[int], None]) -> None:
        self.prim, self.spend, self.notes = prim, spend, dict[str, None]()
        self.has_intensity = prim.HasAttribute(INTENSITY) and prim.GetAttribute(INTENSITY).HasAuthoredValue()
        self.may_be_coloured = not self.has_intensity and bool(prim.GetAuthoredPropertiesInNamespace("primvars"))

    def read(self, code: float) -> Part | Content:
        epochs = Epochs([self.prim.GetAttribute(name) for name in ATTRIBUTES])
        if len(epochs) > 1:
            return Sampled(self, epochs)
        rows = self.rows(code)
        if not len(rows):
            raise UnusableError("it has no points with a width")
        return Part(rows.shapes[0]) if isinstance(rows.shapes[0], Mesh) else Spheres(rows)

    def rows(self, code: float) -> Rows:
        """What the prim places at one time."""
        points = read_array(self.prim.GetAttribute("points"), code, np.float32, 3)
        if not len(points):
            return NO_ROWS
        each = {"vertex": len(points), "constant": 1}
        widths, normals, intensity = (
            None if found is None else np.broadcast_to(found[0], (len(points), *found[0].shape[1:]))
            for found in (self.primvar(name, code, each) for name in ("widths", "normals", "intensity"))
        )
        levels = None if intensity is None else intensity_levels(intensity)
        pick: Pick | None = partial(_of_points, len(points)) if self.may_be_coloured else None
        if widths is not None or not -FAR < points.min() <= points.max() < FAR:
            usable = (abs(points) < FAR).all(axis=1) & (True if widths is None else abs(widths) < FAR)
            if not usable.all():
                self.notes.setdefault(f"{np.count_nonzero(~usable)} points are skipped: they are NaN or infinite")
            if not (kept := usable if widths is None else usable & (widths > 0)).any():
                return NO_ROWS
            widths, normals = (None if each is None else each[kept] for each in (widths, normals))
            points, levels = points[kept], None if levels is None else levels[kept]
            pick = among(pick, kept)
        if widths is None and (len(points) >= FEWEST_IN_MAP or self.prim.GetCustomDataByKey(IS_MAP)):
            self.spend(2 * len(points))
            source, corners = fit_surfels(points, max(prim_metres(self.prim, code), 1 / FAR))
            return repeated_mesh(corners, _fan(4), None if levels is None else levels[source], among(pick, source))
        widths = np.ones(len(points), np.float32) if widths is None else widths
        if normals is not None:
            if np.isfinite(normals := unit_normals(normals)).all():
                return self._discs(points, normals, widths, levels, pick)
            self.notes.setdefault("its normals are ignored: some are zero, NaN or infinite")
        check_limit("instances", len(points), self.prim.GetPath())
        transform = np.eye(3, 4) * (widths / 2)[:, None, None]
        transform[..., 3] = points
        sphere = Balls(SPHERE.patches, pick) if pick else SPHERE
        return make_rows([sphere] * len(points), transform, surface=0 if levels is None else levels)

    def primvar(self, name: str, code: float, sizes: Mapping[str, int]) -> tuple[Singles, str] | None:
        """A primvar's values, or those of the plain attribute, and the interpolation in `sizes` that they fit."""
        for full_name in [INTENSITY] if name == "intensity" else [f"primvars:{name}", name]:
            attribute = self.prim.GetAttribute(full_name)
            if len(values := read_array(attribute, code, np.float32, 3 * (name == "normals"))):
                break
        else:
            return None
        if len(index := read_array(self.prim.GetAttribute(f"{full_name}:indices"), code, np.int32)):
            if index.view(np.uint32).max() >= len(values):
                raise UnusableError(f"the indices of its {name} name values that it does not have")
            values = values[index]
        return values, fitting(name, len(values), attribute.GetMetadata("interpolation"), sizes)

    def _discs(
        self, centres: Singles, normals: Singles, widths: Singles, levels: NDArray[np.int32] | None, pick: Pick | None
    ) -> Rows:
        """Each is the regular polygon around its disc."""
        count, sides = len(centres), _ROUND_SIDES if len(centres) <= MOST_ROUND else 4
        self.spend(count * (sides - 2))
        across = perpendicular(normals, normals) * (widths / np.float32(2 * np.cos(np.pi / sides)))[:, None]
        along, corners = np.cross(normals, across), np.empty((count, sides, 3), np.float32)
        for corner, angle in enumerate((np.arange(sides, dtype=np.float32) + 0.5) * (2 * np.pi / sides)):
            corners[:, corner] = centres + across * np.cos(angle) + along * np.sin(angle)
        return repeated_mesh(corners, _fan(sides), levels, pick)


def fitting(name: str, count: int, interpolation: str, sizes: Mapping[str, int]) -> str:
    """The interpolation in `sizes` that a primvar's values fit. Exporters often leave it out."""
    for each in (interpolation, *sizes):
        if sizes.get(each) == count:
            return each
    raise UnusableError(f"its {count} {name} do not fit its {sizes['vertex']} points")


def among(pick: Pick | None, kept: NDArray[np.integer] | NDArray[np.bool_] | np.bool_) -> Pick | None:
    """A `Pick` that gives the values of only the pieces that are `kept`."""
    return (lambda values, interpolation: pick(values, interpolation)[kept]) if pick else None


def _of_points(count: int, values: Singles, interpolation: str) -> Singles:
    fitting("colours", len(values), interpolation, {"vertex": count, "constant": 1})
    return np.broadcast_to(values, (count, values.shape[1]))


def _fan(sides: int) -> NDArray[np.int32]:
    return np.array([(0, corner, corner + 1) for corner in range(1, sides - 1)], np.int32)


def perpendicular(directions: Singles, typical: Singles) -> Singles:
    """Unit vectors across `directions` [n, 3], and across the axis that has least of `typical`."""
    return unit_normals(np.cross(directions, np.eye(3, dtype=np.float32)[abs(typical).argmin(axis=1)]))


def repeated_mesh(
    corners: Singles, triangles: NDArray[np.int32], levels: NDArray[np.int32] | None, pick: Pick | None
) -> Rows:
    """One mesh of pieces [pieces, corners, 3] that all have the same triangles, and each an intensity level."""
    firsts = np.arange(len(corners), dtype=np.int32) * corners.shape[1]
    subsets = None if levels is None else levels.repeat(len(triangles))
    arrays = corners.reshape(-1, 3), (firsts[:, None, None] + triangles).reshape(-1, 3), None, subsets
    return make_rows([Pieces(*arrays, pick=pick) if pick else Mesh(*arrays)], np.eye(3, 4))


class Spheres(Content):
    """A sphere for each point."""

    timed = False

    def __init__(self, rows: Rows, kept: object = None) -> None:
        """`kept` is held only so that it stays alive: the rows' surfaces depend on it."""
        self._rows, self.count, self._kept = rows, len(rows), kept

    @property
    def fixed(self) -> Rows:
        return self._rows


class Sampled(Content):
    """Points or curves with time samples. Each holds until the next, and is read when needed."""

    def __init__(
        self, reader: PointReader, epochs: Epochs, change: Callable[[Rows, float], Rows] = lambda rows, _: rows
    ) -> None:
        self._change = change
        self._reader, self._epochs, self._rows = reader, epochs, lru_cache(8)(self._read)
        for epoch in range(len(epochs)):  # so that what is wrong with any of them is known now
            self.count = max(self.count, len(self._rows(epoch)))
            reader.spend = lambda count: check_limit("triangles", count, reader.prim.GetPath())  # only a few are kept

    def changed(self, change: Callable[[Rows, float], Rows]) -> "Sampled":
        """The same with `change(rows, time code)` applied to each sample."""
        return Sampled(self._reader, self._epochs, change)

    def _read(self, epoch: int) -> Rows:
        start = self._epochs.starts[epoch]
        try:
            return self._change(self._reader.rows(start), start).during((self._epochs.span(epoch),))
        except UnusableError as reason:
            self._reader.notes.setdefault(f"skipped from time code {start:g}: {reason}")
            return NO_ROWS

    def sample(self, times: Times) -> list[Clip]:
        return [Clip(rows, at_rest(times)) for epoch in self._epochs.during(times) if len(rows := self._rows(epoch))]
