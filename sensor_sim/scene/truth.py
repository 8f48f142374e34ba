"""Ground truth: which objects there are, and the boxes around them.

An object is a labelled prim with all beneath it, an unlabelled gprim outside those, or one instance of an instancer.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rigid import Floats, compose_paths
from sensor_sim.scene.arrays import Instances, Mesh
from sensor_sim.scene.content.groups import Group, Item
from sensor_sim.scene.content.implicits import CUBE
from sensor_sim.scene.content.instancers import Instancer
from sensor_sim.scene.content.meshes import Deforming
from sensor_sim.scene.content.rows import ALWAYS, Part, Rows, join
from sensor_sim.scene.content.static import StaticTable
from sensor_sim.scene.extents import extents
from sensor_sim.scene.reading.tree import Node, Tree
from sensor_sim.scene.transforms.matrices import unscaled
from sensor_sim.scene.transforms.timeline import Times
from sensor_sim.scene.usd.stage import stage_axes

BOX = np.dtype([
    ("instance_id", "u4"), ("class_id", "u4"), ("center", "f8", 3), ("size", "f8", 3), ("rotation", "f8", (3, 3)),
    ("offset", "f8", 3),  # of the centre from the object's origin, along the box's axes
])  # fmt: skip


class SceneObject(NamedTuple):
    """One row of the table of `InstanceId`s."""

    instance_id: int
    class_id: int
    path: str  # an instancer's instance has its id in brackets: /Forest[17]


def objects(tree: Tree, labelled_only: bool, inherited_class: int = 0) -> Iterator[SceneObject]:
    """A tree's objects, with paths from its root."""
    for node in (node for node in tree.root.subtree() if node.ids and node.inherited):
        path, class_id = node.path[len(tree.root.path.rstrip("/")) :], node.state.class_id or inherited_class
        if node.geometry and isinstance(instancer := node.geometry.content, Instancer):
            inner = [list(objects(prototype, labelled_only, class_id)) for prototype in node.prototypes]
            usd_ids, found = instancer.usd_ids.tolist() if any(inner) else [], dict[int, SceneObject]()
            for rank, kind in instancer.kinds() if usd_ids else ():
                for own, label, tail in inner[kind]:
                    number = node.ids[0] + rank * instancer.stride + own
                    found.setdefault(number, SceneObject(number, label, f"{path}[{usd_ids[rank]}]{tail}"))
            yield from found.values()
        elif class_id or not labelled_only:
            yield SceneObject(node.ids[0], class_id, path)


class _Frames:
    """A stand-in for a tree's group with one row for each object, whose transform is that object's own frame."""

    def __init__(self, tree: Tree) -> None:
        self.group, self._tree = Group(), tree
        self._numbers: dict[Node, int] = {}
        self._counter = count()
        self.update(tree.root.subtree())

    def update(self, nodes: Iterable[Node]) -> None:
        items: dict[int, Item | None] = {}
        for node in nodes:
            if node in self._numbers:
                items[self._numbers.pop(node)] = None
            if node.ids and node.inherited and node.state.spans:
                self._numbers[node] = number = next(self._counter)
                content = node.geometry and node.geometry.content
                if isinstance(content, Instancer):
                    content = content.of([_Frames(prototype).group for prototype in node.prototypes])
                else:
                    content = Part(CUBE)
                items[number] = Item(content, node.state.link, node.state.offset, (ALWAYS,), 0, number, node.ids[0], 0)
        self.group.update(items, self._tree.group.id_count, self._tree.root.path)


def _clips(group: Group, laps: Sequence[Times]) -> Iterator[tuple[Rows, NDArray[np.intp], NDArray[np.intp], Floats]]:
    """Each table of rows that move and, wherever one is seen: its row, the time's number and its transform."""
    first = 0
    for times in laps if group.timed else ():
        for rows, poses in group.sample(times):
            row, time = np.nonzero((rows.span[:, :1] <= times.codes) & (times.codes < rows.span[:, 1:]))
            with np.errstate(all="ignore"):  # what is not finite is weeded out later
                placed = compose_paths(poses[rows.track], rows.transform)
            yield rows, row, first + time, placed[row, time]
        first += len(times.ns)


def moving_rows(group: Group, laps: Sequence[Times], labelled_only: bool = False) -> Rows:
    """The rows that are not `group.fixed`, where they are at each of some times. `track` is the time's number."""
    tables, codes = [], np.concatenate([times.codes for times in laps]).tolist()
    for rows, row, time, placed in _clips(group, laps):
        seen = np.isfinite(placed).all(axis=(1, 2)) & (rows.class_id[row] >= labelled_only)
        tables.append(replace(rows.take(row[seen]), transform=placed[seen], track=time[seen].astype(np.int32)))
    rows = join(tables)
    if not any(isinstance(shape, Deforming) for shape in rows.shapes):
        return rows
    shapes = (
        Mesh(shape.posed(code, code), shape.triangles, None, shape.subsets) if isinstance(shape, Deforming) else shape
        for shape in rows.shapes
        for code in codes
    )
    return replace(rows, shapes=tuple(shapes), shape=rows.shape * len(codes) + rows.track)


class Boxes:
    """The boxes of a tree's objects. Those with no part that moves or has been edited are worked out once."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._frames = tree, _Frames(tree)
        self._still: dict[bool, tuple[tuple[StaticTable, StaticTable], NDArray[Any]]] = {}  # by `labelled_only`
        tree.changed_objects = WeakSet()

    def frames_at(self, laps: Sequence[Times]) -> tuple[NDArray[np.uint32], Floats]:
        """The ids, in order, of the objects whose own frames may move, and those frames [objects, times, 3, 4].

        A frame is NaN while its object is not there.
        """
        clips = list(_clips(self._current_frames(), laps))
        ids = np.unique(np.concatenate([np.zeros(0, np.uint32), *(rows.instance_id for rows, *_ in clips)]))
        found = np.full((len(ids), sum(len(times.ns) for times in laps), 3, 4), np.nan)
        for rows, row, time, placed in clips:
            found[np.searchsorted(ids, rows.instance_id)[row], time] = placed
        return ids, unscaled(found)

    def _current_frames(self) -> Group:
        if changed := self._tree.changed_objects:
            self._frames.update(sorted(changed, key=lambda node: node.path))
            changed.clear()
        return self._frames.group

    def at(self, times: Times, labelled_only: bool) -> NDArray[Any]:
        """The boxes of the objects that are seen at one time, as `BOX` rows in order of id."""
        still, (changing,) = self.over([times], labelled_only)
        every = np.concatenate([still, changing[changing["instance_id"] != 0]])
        return every[np.argsort(every["instance_id"], kind="stable")]

    def over(self, laps: Sequence[Times], labelled_only: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """The boxes that are the same at all of some times, and the others as [times, objects]; zeros while unseen."""
        group, frames, axes = self._tree.group, self._current_frames(), stage_axes(self._tree.cache.stage)

        def wanted(rows: Rows) -> Rows:
            return rows.take(rows.class_id > 0) if labelled_only else rows

        tables, still = self._still.get(labelled_only, (None, np.zeros(0, BOX)))
        if tables != (group.static, frames.static):
            still = boxes(wanted(group.fixed), frames.fixed, axes)
            self._still[labelled_only] = (group.static, frames.static), still
        count, moving = sum(len(times.ns) for times in laps), moving_rows(group, laps, labelled_only)
        ids = np.unique(np.concatenate([moving.instance_id, group.static.edited_ids(), frames.static.edited_ids()]))
        rows = _each_time(wanted(group.static.rows_of(ids)), moving, count)
        fresh = boxes(rows, _each_time(frames.static.rows_of(ids), moving_rows(frames, laps), count), axes)
        changing, keys = np.zeros((count, len(ids)), BOX), np.unique(rows.instance_id)
        changing[keys >> 32, np.searchsorted(ids, fresh["instance_id"])] = fresh
        is_changing = np.isin(still["instance_id"], ids)
        return still[~is_changing] if is_changing.any() else still, changing


def _each_time(fixed: Rows, moving: Rows, count: int) -> Rows:
    """The rows at each of so many times. The time's number stands above the 32 bits of an id, to tell them apart."""
    time, row = np.divmod(np.arange(count * len(fixed)), len(fixed))
    rows = join([replace(fixed.take(row), track=time), moving]) if len(fixed) else moving
    keys: NDArray[Any] = rows.track.astype(np.int64) << 32 | rows.instance_id
    return replace(rows, instance_id=keys)


def boxes(rows: Instances, own_frames: Instances, axes: Floats) -> NDArray[Any]:
    """The box around each object's rows, in order of id. It lies along its frame's axes, with the stage's up as Z."""
    order = np.argsort(rows.instance_id, kind="stable")
    ids, firsts, owner = np.unique(rows.instance_id[order], return_index=True, return_inverse=True)
    out = np.zeros(len(ids), BOX)
    if not len(ids):
        return out
    poses = _poses_of(ids, own_frames, rows.transform[order[firsts]])
    rotation, origin = poses[..., :3] @ axes.T, poses[..., 3]
    owner[order] = owner.copy()
    relative = rows.transform.copy()
    relative[..., 3] -= origin[owner]
    centre, half = (each[order] for each in extents(rows, rotation[owner].swapaxes(1, 2) @ relative))
    low, high = np.minimum.reduceat(centre - half, firsts), np.maximum.reduceat(centre + half, firsts)
    out["instance_id"], out["class_id"] = ids, rows.class_id[order[firsts]]
    out["offset"] = (low + high) / 2
    out["center"] = origin + np.einsum("nij,nj->ni", rotation, out["offset"])
    out["size"], out["rotation"] = high - low, rotation
    return out


def _poses_of(ids: NDArray[np.uint32], own_frames: Instances, fallback: Floats) -> Floats:
    """Each object's rigid pose. One whose frame is scaled to nothing gets the world's axes."""
    _, at_id, at_frame = np.intersect1d(ids, own_frames.instance_id, return_indices=True)
    fallback[at_id] = own_frames.transform[at_frame]
    poses = unscaled(fallback)
    poses[~np.isfinite(poses).all(axis=(1, 2)), :, :3] = np.eye(3)
    return poses
