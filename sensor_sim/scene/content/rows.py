"""Tables of placed shapes, and the kinds of content that a prim can place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Gf

from sensor_sim.rigid import Floats
from sensor_sim.scene.arrays import Instances, Mesh, Shape
from sensor_sim.scene.transforms.links import IDENTITY
from sensor_sim.scene.transforms.timeline import Times
from sensor_sim.scene.usd.stage import FAR

T = TypeVar("T")

ALWAYS = (-np.inf, np.inf)
Spans = tuple[tuple[float, float], ...]

_COLUMNS = {
    "shape": (np.int32, ()),
    "transform": (np.float64, (3, 4)),
    "surface": (np.int32, ()),
    "prim": (np.int32, ()),
    "instance_id": (np.uint32, ()),
    "class_id": (np.uint32, ()),
    "track": (np.int32, ()),
    "span": (np.float64, (2,)),
}
_boxes: WeakKeyDictionary[Shape, Floats] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Rows(Instances):
    """Instances that also know which track carries them, and when they are seen."""

    track: NDArray[np.int32]
    span: Floats  # [n, 2]: seen in [from, until), in time codes

    def __len__(self) -> int:
        return len(self.shape)

    def take(self, index: NDArray[Any]) -> "Rows":
        """Some rows, with only the shapes that they use."""
        arrays = {name: getattr(self, name)[index] for name in _COLUMNS}
        if len(arrays["shape"]) * 16 < len(self.shapes):  # a few rows must not cost all the shapes
            kept, arrays["shape"][:] = np.unique(arrays["shape"], return_inverse=True)
            return Rows(tuple(self.shapes[k] for k in kept), **arrays)
        used = np.bincount(arrays["shape"], minlength=len(self.shapes)) > 0
        arrays["shape"] = (np.cumsum(used, dtype=np.int32) - 1)[arrays["shape"]]
        return Rows(tuple(compress(self.shapes, used)), **arrays)

    def during(self, spans: Spans) -> "Rows":
        """The rows once for each of these spans, and seen only within it."""
        if spans == (ALWAYS,):
            return self
        copies = [replace(self, span=np.clip(self.span, *span)) for span in spans]
        return join(copies)


def make_rows(shapes: Sequence[Shape], transform: Floats, **columns: ArrayLike) -> Rows:
    """One row for each shape. Each other column is one value or one for each row; it defaults to 0 or to always."""
    unique, shape = numbered(shapes)
    values = dict.fromkeys(_COLUMNS, 0) | {"span": ALWAYS, "shape": shape, "transform": transform} | columns
    arrays = {name: np.empty((len(shapes), *tail), dtype) for name, (dtype, tail) in _COLUMNS.items()}
    for name, array in arrays.items() if shapes else ():
        array[...] = values[name]
    return Rows(unique, **arrays)


def numbered(things: Iterable[T]) -> tuple[tuple[T, ...], list[int]]:
    """The distinct things in order, and the position of each thing among those."""
    positions: dict[T, int] = {}
    index = [positions.setdefault(thing, len(positions)) for thing in things]
    return tuple(positions), index


def join(tables: Sequence[Rows]) -> Rows:
    """Tables one after another, with each shape listed once."""
    tables = [rows for rows in tables if len(rows)] or [NO_ROWS]
    if len(tables) == 1:
        return tables[0]
    shapes, index = numbered(shape for rows in tables for shape in rows.shapes)
    arrays = {name: np.concatenate([getattr(rows, name) for rows in tables]) for name in _COLUMNS}
    firsts = np.cumsum([0] + [len(rows.shapes) for rows in tables[:-1]])
    arrays["shape"] = np.array(index, np.int32)[arrays["shape"] + np.repeat(firsts, [len(rows) for rows in tables])]
    return Rows(shapes, **arrays)


def invertible(rows: Rows) -> Rows:
    """Drop the rows that are not finite or are scaled to a line or a point, and give flat ones a little thickness."""
    if not len(rows):
        return rows
    x, y, z = np.moveaxis(rows.transform[..., :3], 2, 0)
    with np.errstate(all="ignore"):
        size = np.einsum("nij,nij->n", rows.transform[..., :3], rows.transform[..., :3]) ** 1.5
        finite = (size < FAR**3) & (abs(rows.transform[..., 3]) @ np.ones(3) < FAR) & (size > FAR**-3)
        sound = finite & (abs(np.einsum("ni,ni->n", np.cross(x, y), z)) > 1e-14 * size)
    if sound.all():
        return rows
    suspects = np.flatnonzero(finite & ~sound)
    left, scales, right = np.linalg.svd(rows.transform[suspects, :, :3])
    scales[:, 2] = np.maximum(scales[:, 2], 1e-7 * scales[:, 1])
    transform = rows.transform.copy()
    transform[suspects, :, :3] = left * scales[:, None] @ right
    sound[suspects] = scales[:, 1] > 1e-10 * scales[:, 0]
    return replace(rows, transform=transform).take(sound)


def box_of(shape: Shape) -> Floats:
    """The low and high corners [2, 3] of a shape."""
    if shape not in _boxes:
        if isinstance(shape, Mesh):
            by_axis = np.ascontiguousarray(shape.points.T)
            _boxes[shape] = np.array([by_axis.min(axis=1), by_axis.max(axis=1)], np.float64)
        else:
            low, high, radius = shape.patches[:, 4].min(), shape.patches[:, 5].max(), shape.patches[:, 6].max()
            _boxes[shape] = np.array([[-radius, -radius, low], [radius, radius, high]], np.float64)
    return _boxes[shape]


def bounds(transform: Floats, boxes: Floats) -> tuple[Floats, Floats]:
    """The centres and half sizes [n, 3] of the axis-aligned boxes around transformed boxes [n, 2, 3]."""
    centre = np.einsum("nij,nj->ni", transform[..., :3], boxes.mean(axis=1)) + transform[..., 3]
    return centre, np.einsum("nij,nj->ni", abs(transform[..., :3]), (boxes[:, 1] - boxes[:, 0]) / 2)


def boxes_of(rows: Instances) -> Floats:
    """The box [rows, 2, 3] of each row's shape, in the shape's own space."""
    return np.array([box_of(shape) for shape in rows.shapes]).reshape(-1, 2, 3)[rows.shape]


NO_ROWS = make_rows((), np.empty((0, 3, 4)))


class Part(NamedTuple):
    """The usual content of a prim: one shape, and its transform into the prim's space."""

    shape: Shape
    matrix: Gf.Matrix4d = IDENTITY


class Clip(NamedTuple):
    """Rows, and the poses [tracks, times, 3, 4] of their tracks. The same rows are always the same object."""

    rows: Rows
    poses: Floats


class Content:
    """What a prim places that is more than a `Part`, in its own space: rows that never change, and clips of others."""

    count = 1  # of instances, at most
    id_count = 0  # of objects of its own; with none, it is part of its prim's object
    timed = True  # whether it has any clips

    @property
    def fixed(self) -> Rows:
        return NO_ROWS

    def sample(self, times: Times) -> list[Clip]:
        raise NotImplementedError

    def pace(self, ends: Times) -> int:
        """How many even intervals it takes to notice all that happens in a window."""
        return 1


def at_rest(times: Times) -> Floats:
    """The poses of one track that does not move."""
    return np.tile(np.eye(3, 4), (1, len(times.ns), 1, 1))
