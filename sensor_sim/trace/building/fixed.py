"""The fixed layer: a tree over a scene's static table, which follows the table's edits in place."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, Stream
from sensor_sim.scene.content.rows import join
from sensor_sim.scene.content.static import MOST_ADDED, StaticTable
from sensor_sim.scene.usd.stage import FAR
from sensor_sim.trace.building.instances import centre_of, instance_rows, instance_tree, place
from sensor_sim.trace.building.shapes import Shapes
from sensor_sim.trace.nodes import EMPTY_LEAF
from sensor_sim.trace.view import INSTANCE, PATCHES, PLACEMENT_QUADS, Layer

# A removed instance keeps its leaf, but has no surface and lies beyond every sensor's range.
_BLANK_ROW = np.zeros(1, INSTANCE)
_BLANK_ROW["root"], _BLANK_ROW["kind"] = EMPTY_LEAF, PATCHES
_BLANK_PLACEMENT = np.array([[[1, 0, 0, FAR], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]], np.float32)


class FixedLayer:
    """Rows that edits add get a small tree of their own, which one more node joins to the first rows' tree.

    `shapes` must already have those of the first rows.
    """

    def __init__(self, table: StaticTable, shapes: Shapes, backend: Backend) -> None:
        self.table, self._shapes = table, shapes
        self._tables_seen, self._removed_seen = 1, 0
        first, upload = table.tables[0], backend.upload
        self._first_count = count = len(first.shape)
        self.layer = Layer(instances=upload(instance_rows(first, shapes, table.room).view(np.int32)))
        if not count:
            self.layer.placements = upload(np.eye(PLACEMENT_QUADS), np.float32)
            return
        centre = centre_of(first, shapes)
        placements, boxes = place(first, shapes, centre, table.room)
        self._first_box = boxes.min(axis=0)
        spare_nodes = 2 * min(table.room, MOST_ADDED)
        nodes = instance_tree(boxes, shapes.fanout.arity, spare_nodes=spare_nodes).nodes
        self._joint = len(nodes) - spare_nodes
        self.layer = self.layer.replaced(
            nodes=upload(nodes),
            centre=centre,
            root=0,
            count=count,
            placements=upload(placements),
        )
        self._added_boxes, self._added_there = np.empty((table.room, 8), np.float32), np.zeros(table.room, bool)

    @property
    def behind(self) -> bool:
        """Whether the table has edits that `follow` has yet to apply."""
        return (self._tables_seen, self._removed_seen) != (len(self.table.tables), len(self.table.removed))

    def follow(self, stream: Stream) -> None:
        """Queue the table's new edits on a stream, which must already wait for all that reads the layer."""
        layer, first_count = self.layer, self._first_count
        added, removed = join(self.table.tables[self._tables_seen :]), self.table.removed[self._removed_seen :]
        if len(added):
            self._shapes.add(added.shapes)
            placements, boxes = place(added, self._shapes, layer.centre)
            self._write(stream, layer.count, instance_rows(added, self._shapes)[:-1], placements)
            places = slice(layer.count - first_count, layer.count - first_count + len(added))
            self._added_boxes[places], self._added_there[places] = boxes, True
        for run in _merged(removed):
            self._write(stream, run.start, _BLANK_ROW.repeat(len(run)), _BLANK_PLACEMENT.repeat(len(run), axis=0))
            self._added_there[max(run.start - first_count, 0) : max(run.stop - first_count, 0)] = False
        root = self._join_added(stream) if len(added) else layer.root
        self.layer = layer.replaced(root=root, count=layer.count + len(added))  # last, as memory may run out
        self._tables_seen, self._removed_seen = len(self.table.tables), len(self.table.removed)

    def _write(self, stream: Stream, first: int, rows: NDArray[np.void], placements: NDArray[np.float32]) -> None:
        stream.upload(rows.view(np.int32), self.layer.instances[first * INSTANCE.itemsize // 4 :])
        stream.upload(placements, self.layer.placements[first:])

    def _join_added(self, stream: Stream) -> int:
        """Build the added rows' tree and the node above both trees, and give the root."""
        there, arity = np.flatnonzero(self._added_there), self._shapes.fanout.arity
        if not len(there):
            return 0
        boxes = self._added_boxes[there]
        joint = instance_tree(
            np.stack([self._first_box, boxes.min(axis=0)]), arity, links=np.array([0, self._joint + 1])
        )
        added = instance_tree(boxes, arity, self._joint + 1, links=~((there + self._first_count) << 3 | 1))
        stream.upload(np.concatenate([joint.nodes, added.nodes]), self.layer.nodes[self._joint :])
        return self._joint


def _merged(runs: list[range]) -> list[range]:
    """The same numbers in as few runs as may be."""
    merged: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        merged.append(range(merged.pop().start, run.stop) if merged and merged[-1].stop == run.start else run)
    return merged
