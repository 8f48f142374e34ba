"""The instances that stand still, as a table that an edit changes at the cost of the rows that it touches."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.scene.arrays import Mesh, Shape
from sensor_sim.scene.content.rows import Rows, join

FEWEST_ROWS = 256  # a smaller table is made anew at each edit, which is as quick
MOST_ROOM = 1 << 16
MOST_ADDED = 2048  # of the added rows that are still there: the tracer builds a tree over them at each edit
SPARE_TRIANGLES = 1 << 16  # edits may add this many more than the first rows have, as removed ones stay in memory


class StaticTable:
    """Rows are only ever appended or removed, and keep their numbers. Readers follow `tables` and `removed`.

    `room` more rows may follow the first table. After many edits, `patch` asks for a new table instead.
    """

    def __init__(self, rows: Rows) -> None:
        self.tables, self.removed = [rows], list[range]()
        count = len(rows.shape)
        self.room = min(count // 4, MOST_ROOM) if count >= FEWEST_ROWS else 0
        self._rows: Rows | None = rows
        self._firsts = [0]  # the first row of each table, and the end
        self._there = np.zeros(count + self.room, bool)
        self._instance_ids = np.zeros(len(self._there), np.uint32)
        self._runs: dict[int, range] = {}  # the rows of each prim
        self._added_count = self._removed_count = 0
        self._shapes = set(rows.shapes)
        self._spare_triangles = _triangles(self._shapes) + SPARE_TRIANGLES
        self._index(rows)

    @property
    def rows(self) -> Rows:
        """All the rows that are there, as one table."""
        if self._rows is None:
            self._rows = join(self.tables).take(self._there[: self._firsts[-1]])
        return self._rows

    def rows_of(self, instance_ids: NDArray[np.uint32]) -> Rows:
        """The rows that are there of some objects."""
        numbers = np.flatnonzero(np.isin(self._instance_ids, instance_ids) & self._there)
        tables, starts = np.unique(np.searchsorted(self._firsts, numbers, "right") - 1, return_index=True)
        parts = zip(tables, np.split(numbers, starts[1:]), strict=False)
        return join([self.tables[table].take(part - self._firsts[table]) for table, part in parts])

    def edited_ids(self) -> NDArray[np.uint32]:
        """The objects that have gained or lost rows since the first table."""
        edited = ~self._there[: self._firsts[-1]]
        edited[self._firsts[1] :] = True
        return self._instance_ids[: len(edited)][edited]

    def patch(self, gone: list[int], added: Rows) -> bool:
        """Remove the rows of some prims and append others; or, if a new table is due, do nothing and give False."""
        first_count, runs = self._firsts[1], [self._runs[prim] for prim in gone if prim in self._runs]
        removed_count = self._removed_count + sum(map(len, runs))
        added_count = self._added_count + len(added) - sum(len(run) for run in runs if run.start >= first_count)
        spare_triangles = self._spare_triangles - _triangles(set(added.shapes) - self._shapes)
        full = self._firsts[-1] + len(added) > len(self._there) or added_count > MOST_ADDED or spare_triangles < 0
        if full or removed_count > first_count // 2:
            return False
        self._removed_count, self._added_count, self._spare_triangles = removed_count, added_count, spare_triangles
        self._rows = None
        self.removed += runs
        for prim in gone:
            run = self._runs.pop(prim, range(0))
            self._there[run.start : run.stop] = False
        if len(added):
            self.tables.append(added)
            self._shapes.update(added.shapes)
            self._index(added)
        return True

    def _index(self, rows: Rows) -> None:
        first = self._firsts[-1]
        self._firsts.append(first + len(rows.shape))
        self._there[first : self._firsts[-1]], self._instance_ids[first : self._firsts[-1]] = True, rows.instance_id
        if self.room:
            starts = np.flatnonzero(np.diff(rows.prim, prepend=-1))  # each prim's rows lie together
            edges = (np.append(starts, len(rows.shape)) + first).tolist()
            self._runs.update(zip(rows.prim[starts].tolist(), map(range, edges, edges[1:]), strict=True))


def _triangles(shapes: set[Shape]) -> int:
    return sum(len(shape.triangles) for shape in shapes if isinstance(shape, Mesh))
