"""The moving layer: trees whose shape is kept, and whose boxes are fitted to each time window on the device.

The stage's movers share a tree with the bodies that have no world, and each world has a tree of its own bodies.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, DeviceArray, Event, Launch, Stream
from sensor_sim.scene.arrays import NO_WORLD, Motion, Movers
from sensor_sim.trace.building.build import Forest, build
from sensor_sim.trace.building.instances import instance_rows, middle_of, shape_bounds
from sensor_sim.trace.building.refit import Knots, Refit, fit_children, place_movers, sweep_points
from sensor_sim.trace.building.shapes import Shapes
from sensor_sim.trace.nodes import EMPTY_LEAF, FIELDS, LINK, ROUNDING, Fanout
from sensor_sim.trace.view import DEFORMING, PLACEMENT_QUADS, Layer, View

REBUILD_NS = 2_000_000_000  # movers drift apart, so large trees are rebuilt this often. Results do not depend on it
SMALL_WORLD = 16  # movers: the shape of so small a tree matters little, so it is never rebuilt
BODY_KNOTS, FEWEST_BODY_INTERVALS = 1 << 18, 16  # all bodies share the first, down to the second for each


class _Trees(NamedTuple):
    """Some trees whose nodes follow one another."""

    nodes: NDArray[np.float32]
    levels: NDArray[np.uint8]
    first_point: NDArray[np.int32]  # for each node: of its deforming mesh, or -1 in a tree of movers
    margins: NDArray[np.float32]


def _trees(forest: Forest, first_node: int, first_point: int = -1, margin: float = 0) -> _Trees:
    """A forest whose links count from 0, for a place that starts at `first_node`."""
    nodes, count = forest.nodes.copy(), len(forest.nodes)
    links = nodes.view(np.int32)[:, LINK]
    links[links >= 0] += first_node
    return _Trees(nodes, forest.levels, np.full(count, first_point, np.int32), np.full(count, margin, np.float32))


def _joined(parts: Sequence[_Trees], arity: int) -> _Trees:
    none = _trees(Forest(np.zeros((0, FIELDS, arity), np.float32), np.zeros(0, np.int32), np.zeros(0, np.uint8)), 0)
    return _Trees(*map(np.concatenate, zip(none, *parts, strict=True)))


class _Worlds:
    """The movers of some worlds, in the order of those."""

    def __init__(self, world: NDArray[np.int32], chosen: NDArray[np.bool_], first_node: int) -> None:
        self.movers = np.flatnonzero(chosen)[np.argsort(world[chosen], kind="stable")].astype(np.int32)
        self.numbers, sizes = np.unique(world[chosen], return_counts=True)
        self.sizes, self.first_node = tuple(sizes.tolist()), first_node

    def trees(self, forest: Forest) -> _Trees:
        """A forest with a tree for each world, whose leaves count in `movers`, with the movers' own numbers."""
        trees = _trees(forest, self.first_node)
        links = trees.nodes.view(np.int32)[:, LINK]
        leaves = links < EMPTY_LEAF
        links[leaves] = ~(self.movers[forest.order[~links[leaves] >> 3]] << 3 | 1)
        return trees


def _forest(boxes: NDArray[np.float32], sizes: Sequence[int], arity: int) -> Forest:
    return build(boxes, sizes, np.zeros(len(sizes)), Fanout(arity, 1))


@lru_cache(2)  # the same worlds come again whenever the stage's movers change
def _balanced_forest(sizes: tuple[int, ...], arity: int) -> Forest:
    """Trees that suit any poses as well as any others. The builder halves a line of boxes evenly."""
    boxes = np.tile(np.array([0, 0, 0, 0, -1, -1, -1, 0], np.float32), (sum(sizes), 1))
    boxes[:, [0, 4]] += (np.arange(len(boxes)) - np.repeat(np.cumsum(sizes), sizes))[:, None] * (1, -1)
    return _forest(boxes, sizes, arity)


class MovingLayer:
    """The device's copy of one table of movers."""

    def __init__(self, movers: Movers, shapes: Shapes, backend: Backend, stream: Stream) -> None:
        self.movers, self._shapes, self._backend, self._stream = movers, shapes, backend, stream
        instances, arity = movers.instances, shapes.fanout.arity
        self._count = len(instances.shape)
        self._first_body = self._count if movers.bodies is None else movers.bodies.first
        self._built_ns: int | None = None
        self._measured: tuple[Event, NDArray[np.float32]] | None = None  # boxes on their way to the host
        self._body_knots = Knots()
        rows = instance_rows(instances, shapes)
        rows["first_point"][:-1] = movers.first_point
        rows["body"][:-1] = 0 if movers.bodies is None else movers.bodies.number
        self._meshes = self._deforming_trees(rows)
        self._job = Refit(
            instances=backend.upload(rows.view(np.int32)),
            shape=backend.upload(instances.shape, np.int32),
            bounds=backend.upload(shape_bounds(instances, shapes)),
            transforms=backend.upload(instances.transform, np.float64),
            track=backend.upload(movers.track, np.int32),
            first_body=self._first_body,
            arity=arity,
            boxes=backend.empty((self._count, 8), np.float32),
        )
        self._always = backend.upload(np.tile(np.array([-np.inf, np.inf], np.float32), self._count))
        self._lay_out_trees(np.full(self._count, NO_WORLD, np.int32) if movers.bodies is None else movers.bodies.world)

    def fit(self, motion: Motion, start_ns: int, view: View) -> Event:
        """Fill in the moving part of `view`, which is ready at the event."""
        self._stream.wait(motion.ready)
        self._take(motion)
        job = self._job
        if self._built_ns is None:
            job.centre = view.fixed.centre if view.fixed.count else np.zeros(3, np.float32)
            if len(self._large.movers):
                self._run()
                self._measure()[0].synchronize()
        if self._measured and self._measured[0].done:
            self._rebuild(self._measured[1])
        ready = self._run()
        if self._built_ns is None:
            self._built_ns = start_ns
        elif abs(start_ns - self._built_ns) > REBUILD_NS and len(self._large.movers) and not self._measured:
            self._measure()
            self._built_ns = start_ns
        view.first_body, view.pose_knots, view.body_knots = (
            self._first_body,
            job.stage.count or 0,
            job.bodies.count or 0,
        )
        view.cuts, view.alive = job.cuts, self._always
        view.worlds, view.world_roots = self._worlds, self._world_roots
        if motion.points is not None:
            view.points, view.points_have_cuts = job.points, motion.points_have_cuts
            view.point_knots, view.point_count = job.point_knots, job.point_count
        if motion.alive is not None:
            view.alive, ready = self._alive(motion.alive), self._stream.record()
        view.moving = Layer(
            nodes=job.nodes,
            root=self._root,
            centre=job.centre,
            count=self._count,
            instances=job.instances,
            placements=job.placements,
        )
        return ready

    def _deforming_trees(self, rows: NDArray[Any]) -> _Trees:
        """A copy of its mesh's tree for each deforming mover, whose row is given its root."""
        instances, used, parts = self.movers.instances, 0, []
        for mover in np.flatnonzero(rows["kind"] == DEFORMING):
            built = self._shapes.built[instances.shapes[instances.shape[mover]]]
            assert built.tree is not None
            margin = 4 * ROUNDING * float(np.linalg.norm(built.half_size))
            parts.append(_trees(built.tree, used, rows["first_point"][mover], margin))
            rows["root"][mover], used = used, used + len(built.tree.nodes)
        return _joined(parts, self._shapes.fanout.arity)

    def _lay_out_trees(self, world: NDArray[np.int32]) -> None:
        """Build the small worlds' trees for good, and leave room for the large ones."""
        arity, small = self._job.arity, np.bincount(world - NO_WORLD)[world - NO_WORLD] <= SMALL_WORLD
        small &= (world != NO_WORLD) | (self._first_body == 0)  # the stage's movers decide where the centre is
        worlds = _Worlds(world, small, len(self._meshes.nodes))
        self._small = [worlds.trees(_balanced_forest(worlds.sizes, arity))] if small.any() else []
        self._large = _Worlds(world, ~small, worlds.first_node + sum(len(trees.nodes) for trees in self._small))
        roots = np.full(world.max() - NO_WORLD + 1, -1, np.int32)
        for each in (worlds, self._large):
            roots[each.numbers - NO_WORLD] = each.first_node + np.arange(len(each.numbers))
        self._root, self._worlds, self._world_roots = int(roots[0]), None, None
        if len(roots) > 1:
            self._worlds, self._world_roots = self._backend.upload(world), self._backend.upload(roots[1:])
        self._use(self._small)

    def _use(self, over_movers: Sequence[_Trees]) -> None:
        """Upload the trees, with an order of fitting that takes children before their parents."""
        job, upload = self._job, self._backend.upload
        trees = _joined([self._meshes, *over_movers], job.arity)
        used = np.flatnonzero(trees.levels)
        turns = np.where(trees.first_point[used] < 0, 256, 0) - trees.levels[used]  # the meshes go first
        order, (turns, sizes) = used[np.argsort(turns, kind="stable")], np.unique(turns, return_counts=True)
        ends = (np.cumsum(sizes) * job.arity).tolist()
        launches: list[Launch] = [(fit_children, range(*run)) for run in zip([0, *ends], ends, strict=False)]
        launches.insert(np.count_nonzero(turns < 0), (place_movers, self._count))
        job.links, job.exact, job.schedule, job.margins = (  # all at once, as memory may run out
            upload(trees.nodes),
            self._backend.empty((len(trees.nodes), job.arity, 8), np.float32),
            upload(np.stack([order, trees.first_point[order]], axis=1), np.int32),
            upload(trees.margins[order]),
        )
        self._launches = launches

    def _measure(self) -> tuple[Event, NDArray[np.float32]]:
        boxes = self._backend.pinned(self._job.boxes.shape, np.float32)
        self._measured = self._stream.download(self._job.boxes, boxes), boxes
        return self._measured

    def _rebuild(self, boxes: NDArray[np.float32]) -> None:
        boxes = boxes[self._large.movers]
        boxes[boxes[:, 0] > -boxes[:, 4]] = 0  # of the movers that have no pose
        middle = middle_of(self._job.centre + (boxes[:, :3] - boxes[:, 4:7]).astype(np.float64) / 2)
        self._use([*self._small, self._large.trees(_forest(boxes, self._large.sizes, self._job.arity))])
        self._job.centre, self._measured = middle, None

    def _take(self, motion: Motion) -> None:
        """Give the job a window's poses and points, and new arrays for its results: scans in flight read the old."""
        job, backend = self._job, self._backend
        stage, bodies = Knots(), self._sample_bodies(*motion.window_ns)
        if self._first_body:
            stage.poses, stage.count = self._on_device(motion.poses, np.float64), motion.poses.shape[1]
            stage.cuts = None if motion.cuts is None else self._on_device(motion.cuts, np.float32)
        rows = self._first_body * (stage.count or 0) + (self._count - self._first_body) * (bodies.count or 0)
        job.primitives, job.stage, job.bodies = self._shapes.primitives.array, stage, bodies
        job.placements = backend.empty((rows, PLACEMENT_QUADS, 4), np.float32)
        job.cuts = backend.empty(rows, np.float32) if stage.cuts is not None or (bodies.count or 0) > 1 else None
        if motion.points is not None:
            job.points = self._on_device(motion.points, np.float32)
            job.point_knots, job.point_count = motion.points.shape[:2]
            if job.swept is None or len(job.swept) < job.point_count:
                job.swept = backend.empty((job.point_count, 8), np.float32)

    def _sample_bodies(self, start_ns: int, end_ns: int) -> Knots:
        sources, knots = self.movers.bodies.sources if self.movers.bodies else (), self._body_knots
        if not sources:
            return knots
        tracks, count = sum(source.count for source in sources), 1
        if start_ns < end_ns:
            most = max(BODY_KNOTS // tracks, FEWEST_BODY_INTERVALS)
            count += max(source.intervals(start_ns, end_ns, most) for source in sources)
        if knots.count != count:
            knots.poses, knots.cuts, knots.count = (
                self._backend.empty((tracks, count, 3, 4), np.float64),
                self._backend.empty((tracks, count), np.float32),
                count,
            )
        first = 0
        for source in sources:
            poses, cuts = (knots.poses[first:], knots.cuts[first:]) if first else (knots.poses, knots.cuts)
            source.write(self._stream, start_ns, end_ns, poses, cuts)
            first += source.count
        return knots

    def _on_device(self, array: DeviceArray, dtype: type) -> DeviceArray:
        return self._stream.on_device(np.ascontiguousarray(array, dtype) if isinstance(array, np.ndarray) else array)

    def _alive(self, fractions: NDArray[np.float32]) -> DeviceArray:
        """`View.alive` for all the movers, from that of the stage's. The window's own ends count as inside it."""
        spans = np.where(fractions <= [0, -1], -np.inf, np.where(fractions >= [2, 1], np.inf, fractions))
        alive = self._backend.empty(self._always.shape, np.float32)
        self._stream.copy(self._always, alive)
        self._stream.upload(spans.astype(np.float32), alive)
        return alive

    def _run(self) -> Event:
        job = self._job
        job.nodes = self._backend.empty(job.links.shape, np.float32)
        sweep = [(sweep_points, job.point_count)] if job.point_count else []
        return self._stream.run(job, [*sweep, *self._launches])
