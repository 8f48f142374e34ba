"""Everything that a tree of prims places, sorted into what stands still and what moves."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pxr import Gf, Vt

from sensor_sim.scene.arrays import Mesh, Shape
from sensor_sim.scene.content.rows import ALWAYS, Clip, Content, Part, Rows, Spans, invertible, join, make_rows
from sensor_sim.scene.content.static import MOST_ADDED, StaticTable
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.transforms.links import IDENTITY, Link, Linkage, constant
from sensor_sim.scene.transforms.matrices import columns, compose
from sensor_sim.scene.transforms.timeline import Times

_ALWAYS = (ALWAYS,)


class Item(NamedTuple):
    """One prim's content, with everything that it inherits. It is at `offset` in the frame of `link`."""

    content: Part | Content
    link: Link | None
    offset: Gf.Matrix4d
    spans: Spans
    surface: int
    prim: int
    instance_id: int
    class_id: int


class Group(Content):
    """The content of a whole tree. An update costs its own items, and any table of movers that it changes."""

    def __init__(self) -> None:
        self.items: dict[int, Item] = {}  # by `Item.prim`
        self._static: StaticTable | None = None
        self.count = self.id_count = self.moving_count = 0
        self.timed = False
        self._still: dict[int, Item] = {}
        self._keyed: dict[int, Item] = {}  # the device plays their links, or they are not always seen
        self.steered: dict[int, Item] = {}  # edits, pose sources or USD itself move their links
        self._animated: dict[int, Item] = {}  # their content has clips of its own; they are among the others too
        self._labelled: defaultdict[int, WeakKeyDictionary[Rows, Rows]] = defaultdict(WeakKeyDictionary)

    def update(self, changes: Mapping[int, Item | None], id_count: int, path: str) -> None:
        """Put items in place of those of the same prims; None removes one. Past the limit, nothing changes."""
        items = self.items
        old = [items[prim] for prim, item in changes.items() if prim in items and item != items[prim]]
        new = {prim: item for prim, item in changes.items() if item and item != items.get(prim)}
        count = self.count + _instance_count(new.values()) - _instance_count(old)
        check_limit("instances", count, path)
        still = {prim: item for prim, item in new.items() if is_still(item)}
        self._update_static([item.prim for item in old if item.prim in self._still], still)
        for item in old:
            del items[item.prim]
            for table in self._tables_that_move(item, -1):
                del table[item.prim]
            self._labelled.pop(item.prim, None)
        items.update(new)
        for prim, item in new.items():
            if prim not in still or type(item.content) is not Part:
                for table in self._tables_that_move(item, 1):
                    table[prim] = item
        self.count, self.id_count, self.timed = count, id_count, bool(self._keyed or self.steered or self._animated)

    def _update_static(self, gone: list[int], added: dict[int, Item]) -> None:
        if not (gone or added):
            return
        table, items = self._static, list(added.values())
        if not (table and table.room and _instance_count(items) <= MOST_ADDED and table.patch(gone, _gather(items))):
            self._static = None
        for prim in gone:
            del self._still[prim]
        self._still.update(added)

    def _tables_that_move(self, item: Item, sign: int) -> Iterator[dict[int, Item]]:
        """The tables of movers that an item joins (1) or leaves (-1). What was worked out from them is dropped."""
        if not is_still(item):
            keyed = item.link is None or item.link.keyed
            self._forget("keyed" if keyed else "_steered_rows")
            self.moving_count += sign
            yield self._keyed if keyed else self.steered
        if isinstance(item.content, Content) and item.content.timed:
            self._forget("_parent_poses")
            self.moving_count += sign * item.content.count
            yield self._animated

    def _forget(self, name: str) -> None:
        vars(self).pop(name, None)
        vars(self).pop("only_edits_move_it", None)

    @property
    def moving_items(self) -> Mapping[int, Item]:
        """The items whose unchanging rows are not in the static table, by prim."""
        return ChainMap(self.steered, self._keyed)

    @property
    def static(self) -> StaticTable:
        """The rows that stand still. It is made only when asked for, so that a limit can refuse the stage first."""
        if self._static is None:
            self._static = StaticTable(_gather([self._still[prim] for prim in sorted(self._still)]))
        return self._static

    @property
    def fixed(self) -> Rows:
        return self.static.rows

    @cached_property
    def keyed(self) -> tuple[Rows, Linkage]:
        """The rigid rows that the device moves by itself, and the linkage whose rows are their tracks."""
        return _rigid(list(self._keyed.values()))

    @cached_property
    def _steered_rows(self) -> tuple[Rows, Linkage]:
        return _rigid(list(self.steered.values()))

    @cached_property
    def _parent_poses(self) -> Linkage:
        """The frame of each prim whose content is animated."""
        return Linkage(Link(item.link, constant(item.offset)) for item in self._animated.values())

    @property
    def has_unkeyed(self) -> bool:
        return bool(self._animated or len(self._steered_rows[0]))

    @cached_property
    def only_edits_move_it(self) -> bool:
        return not self._animated and not any(
            linkage.timed or np.isfinite(rows.span).any() or any(map(deforms, rows.shapes))
            for rows, linkage in (self.keyed, self._steered_rows)
        )

    def sample(self, times: Times) -> list[Clip]:
        return _clips(*self.keyed, times) + self.unkeyed(times)

    def unkeyed(self, times: Times) -> list[Clip]:
        """The clips that the host evaluates."""
        clips = _clips(*self._steered_rows, times)
        frames = self._parent_poses.evaluate(times)[self._parent_poses.rows] if self._animated else ()
        for item, frame in zip(self._animated.values(), frames, strict=True):
            assert isinstance(item.content, Content)
            labelled = self._labelled[item.prim]
            for rows, poses in item.content.sample(times):
                if rows not in labelled:
                    labelled[rows] = _label(rows, item)
                clips.append(Clip(labelled[rows], compose(frame, poses)))
        return clips

    def pace(self, ends: Times) -> int:
        return max(self.unkeyed_pace(ends), self.keyed[1].pace(ends.codes) if self.keyed[1].timed else 1)

    def unkeyed_pace(self, ends: Times) -> int:
        linkages = self._steered_rows[1], self._parent_poses
        contents = (item.content for item in self._animated.values())
        paces = [linkage.pace(ends.codes) for linkage in linkages if linkage.timed]
        return max([1, *paces, *(content.pace(ends) for content in contents if isinstance(content, Content))])


def deforms(shape: Shape) -> bool:
    return isinstance(shape, Mesh) and shape.deforms


def is_still(item: Item) -> bool:
    """Whether an item's unchanging rows belong in the static table."""
    content = item.content
    return item.link is None and item.spans == _ALWAYS and not (isinstance(content, Part) and deforms(content.shape))


def _instance_count(items: Iterable[Item]) -> int:
    return sum([(1 if isinstance(item.content, Part) else item.content.count) * len(item.spans) for item in items])


def _rigid(items: Sequence[Item]) -> tuple[Rows, Linkage]:
    root = Link(None)
    linkage = Linkage(item.link or root for item in items)
    return _gather(items, linkage.rows.tolist()), linkage


def _clips(rows: Rows, linkage: Linkage, times: Times) -> list[Clip]:
    return [Clip(rows, linkage.evaluate(times))] if len(rows) else []


def _gather(items: Sequence[Item], tracks: Sequence[int] = ()) -> Rows:
    """The unchanging rows of these items, each in the frame of its link."""
    parts, part_tracks, tables = [], [], []
    for item, track in zip(items, tracks or [0] * len(items), strict=True):
        if isinstance(item.content, Part):
            parts.append(item)
            part_tracks.append(track)
        else:
            rows = item.content.fixed
            placed = rows.transform if item.offset == IDENTITY else compose(columns(item.offset), rows.transform)
            tables.append(_label(replace(rows, transform=placed, track=np.full_like(rows.track, track)), item))
    return invertible(join([_gather_parts(parts, part_tracks), *tables] if parts else tables))


def _gather_parts(items: list[Item], tracks: list[int]) -> Rows:
    """One row for each span of each item, whose content is a `Part`."""
    contents, _, offsets, spans, *labels = zip(*items, strict=True)
    shapes, matrices = zip(*contents, strict=True)
    with np.errstate(all="ignore"):  # what is not finite is weeded out later
        transform = columns(np.matmul(Vt.Matrix4dArray(matrices), Vt.Matrix4dArray(offsets)))
    rows = make_rows(shapes, transform, track=tracks, **dict(zip(Item._fields[4:], labels, strict=True)))
    if spans.count(_ALWAYS) == len(spans):
        return rows
    repeated = rows.take(np.repeat(np.arange(len(spans)), list(map(len, spans))))
    return replace(repeated, span=np.array(list(chain(*spans)), np.float64))


def _label(rows: Rows, item: Item) -> Rows:
    """A content's rows with what they inherit from its prim."""
    return replace(
        rows,
        surface=rows.surface + np.int32(item.surface),
        prim=np.full_like(rows.prim, item.prim),
        instance_id=rows.instance_id + np.uint32(item.instance_id),
        class_id=np.where(rows.class_id, rows.class_id, np.uint32(item.class_id)),
    ).during(item.spans)
