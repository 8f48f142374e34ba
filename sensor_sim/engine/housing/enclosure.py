"""Whether some shapes enclose a point: the geometry behind `housing`.

Shapes enclose a point if some plane through it cuts them in a ring around it. So a tube with open ends does, and a
plate in front does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rigid import Floats, compose, invert, pose
from sensor_sim.scene.arrays import Mesh, Shape
from sensor_sim.scene.content.implicits import tessellate
from sensor_sim.scene.content.rows import bounds, box_of
from sensor_sim.scene.transforms.matrices import unscaled

MAX_SIZE_M = 0.5  # the longest side of a housing's box
_CLOSED = 0.9  # of a ring; the rest may be seams and slots
_CONTACT_M = 0.001
_LID_M = 0.02  # how far a part that touches a housing may stand out from it
_AROUND = np.exp(2j * np.pi * (np.arange(120) + 0.5) / 120)


def _planes(count: int) -> Floats:
    """[3 + count, 3, 3]: two axes in each plane, and its normal. Those of a frame come first, then an even spread."""
    height, turn = (np.arange(count) + 0.5) / count, np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(count))
    level = np.sqrt(1 - height**2)
    normals = np.column_stack([level * turn.real, level * turn.imag, height])
    across = np.column_stack([-turn.imag, turn.real, np.zeros(count)])
    spread = np.stack([across, np.cross(normals, across), normals], axis=1)
    return np.concatenate([[np.roll(np.eye(3), shift, axis=0) for shift in range(3)], spread])


_PLANES = _planes(32)


@dataclass(frozen=True, eq=False)
class Solids:
    """Placed shapes, each of them one prim."""

    paths: Sequence[str]
    shapes: Sequence[Shape]
    transforms: Floats  # [shapes, 3, 4]: to the world, in metres

    def take(self, index: Sequence[int] | NDArray[np.intp]) -> "Solids":
        return Solids([self.paths[k] for k in index], [self.shapes[k] for k in index], self.transforms[index])

    def small(self) -> "Solids":
        """Those that are small enough for a housing, in the order of their paths."""
        small = (self.sizes_m <= MAX_SIZE_M * (1 + 1e-6)).all(axis=1) & np.isfinite(self.centres_m).all(axis=1)
        return self.take(sorted(np.flatnonzero(small).tolist(), key=self.paths.__getitem__))

    @cached_property
    def boxes(self) -> Floats:
        """[shapes, 2, 3], each in its shape's own space."""
        return np.array([box_of(shape) for shape in self.shapes]).reshape(-1, 2, 3)

    @cached_property
    def centres_m(self) -> Floats:
        return bounds(self.transforms, self.boxes)[0]

    @cached_property
    def _scales(self) -> Floats:
        return np.maximum(np.linalg.norm(self.transforms[..., :3], axis=1), 1e-30)

    @cached_property
    def sizes_m(self) -> Floats:
        """[shapes, 3]: the sides of their boxes."""
        return (self.boxes[:, 1] - self.boxes[:, 0]) * self._scales

    def axes_within(self, point_m: Floats, index: NDArray[np.intp]) -> NDArray[np.intp]:
        """On how many of its axes each of some boxes spans a point: 3 if it holds the point, and 2 if it faces it."""
        offsets_m = np.einsum("nij,ni->nj", self.transforms[index, :, :3], point_m - self.centres_m[index])
        return np.sum(abs(offsets_m) / self._scales[index] <= self.sizes_m[index] / 2 + _CONTACT_M, axis=1)


class Enclosures:
    """Finds the solids that enclose a point. Copies of one arrangement, as on a fleet of robots, are judged once."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[object, ...], list[int]] = {}

    def around(self, point_m: Floats, solids: Solids) -> list[str]:
        """Those that enclose the point, alone or together, with their lids and whatever else they hold."""
        rows = np.arange(len(solids.paths))
        within = solids.axes_within(point_m, rows)
        housing = [k for k in rows[within == 3] if self._rings(_inwards(point_m, solids, k), solids.take([k]))]
        rest = [k for k in np.argsort(-within, kind="stable") if k not in housing]
        if len(rest) > 1 and may_enclose(within[rest]):
            housing += [rest[k] for k in self._rings(point_m, solids.take(rest))]
        if not housing or len(housing) == len(rows):
            return [solids.paths[k] for k in housing]
        centres, halves = bounds(_seen_from(point_m, solids.transforms, housing[0]), solids.boxes)
        lows, highs = centres - halves, centres + halves
        low, high = lows[housing].min(axis=0), highs[housing].max(axis=0)
        touching = (lows <= high + _CONTACT_M) & (highs >= low - _CONTACT_M)
        held = touching & (lows >= low - _LID_M) & (highs <= high + _LID_M)
        return [solids.paths[k] for k in rows[held.all(axis=1)]]

    def _rings(self, point_m: Floats, solids: Solids) -> list[int]:
        transforms = _seen_from(point_m, solids.transforms, 0)
        key = (*map(_fingerprint, solids.shapes), (transforms.round(6) + 0.0).tobytes())
        if key not in self._verdicts:
            self._verdicts[key] = _in_rings(Solids(solids.paths, solids.shapes, transforms))
        return self._verdicts[key]


def may_enclose(axes_within: NDArray[np.intp]) -> bool:
    """A quick test by boxes alone, which most of what merely lies near a point fails."""
    return bool((axes_within == 3).any() or (axes_within == 2).sum() >= 3)


def _inwards(point_m: Floats, solids: Solids, row: int) -> Floats:
    """The point, a little nearer a box's centre: a sensor's origin is often on the base of its housing."""
    towards = solids.centres_m[row] - point_m
    return point_m + towards * _CONTACT_M / max(float(np.linalg.norm(towards)), _CONTACT_M)


def _seen_from(point_m: Floats, transforms: Floats, row: int) -> Floats:
    """The transforms into a frame that lies at a point and has the axes of one of them."""
    return compose(invert(pose(unscaled(transforms[row])[:, :3], point_m)), transforms)


def _fingerprint(shape: Shape) -> int:
    arrays = (shape.points, shape.triangles) if isinstance(shape, Mesh) else (shape.patches,)
    return hash(tuple(array.tobytes() for array in arrays))


def _in_rings(solids: Solids) -> list[int]:
    """The solids that are the nearest to the origin somewhere on a ring, which must be closed and small."""
    meshes = [shape if isinstance(shape, Mesh) else tessellate(shape) for shape in solids.shapes]
    placed = zip(meshes, solids.transforms, strict=True)
    corners = np.concatenate([(mesh.points @ to[:, :3].T + to[:, 3])[mesh.triangles] for mesh, to in placed])
    owners = np.repeat(np.arange(len(meshes)), [len(mesh.triangles) for mesh in meshes])
    centres, halves = bounds(solids.transforms, solids.boxes)
    found: set[int] = set()
    for plane in _PLANES:
        triangles = _nearest_around(corners, plane)
        if len(triangles) >= _CLOSED * len(_AROUND):
            ring = np.unique(owners[triangles])
            size_m = (centres + halves)[ring].max(axis=0) - (centres - halves)[ring].min(axis=0)
            if len(ring) == 1 or size_m.max() <= MAX_SIZE_M:
                found.update(ring.tolist())
        if len(found) == len(meshes):
            break
    return sorted(found)


def _nearest_around(corners: Floats, plane: Floats) -> NDArray[np.intp]:
    """For each direction in a plane through the origin that meets any of the triangles [n, 3, 3], the nearest."""
    heights = (corners.reshape(-1, 3) @ plane[2]).reshape(-1, 3)
    crosses = (heights > 0) != (heights[:, [1, 2, 0]] > 0)
    triangle, edge = np.nonzero(crosses)  # two edges of each triangle that the plane cuts
    if not len(triangle):
        return triangle
    following = (edge + 1) % 3
    fraction = heights[triangle, edge] / (heights[triangle, edge] - heights[triangle, following])
    cuts = corners[triangle, edge] + fraction[:, None] * (corners[triangle, following] - corners[triangle, edge])
    ends = (cuts @ (plane[0] + 1j * plane[1]))[:, None] / _AROUND  # as seen along each direction
    first, second = ends[::2], ends[1::2]
    with np.errstate(all="ignore"):
        ranges = (first.real * second.imag - second.real * first.imag) / (second.imag - first.imag)
    ranges[((first.imag > 0) == (second.imag > 0)) | ~(ranges > 0)] = np.inf
    return triangle[2 * ranges.argmin(axis=0)[np.isfinite(ranges.min(axis=0))]]
