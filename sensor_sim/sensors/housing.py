"""Finds each sensor's housing: the small geometry that is fixed to it and encloses its origin.

A housing is looked for when the sensor or the geometry appears, and is lost when the two part. Moving a prim never
makes it one, so whatever only passes over a sensor is seen.
"""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, Sdf, Tf, Usd, UsdGeom, Vt

from sensor_sim.rigid import Floats, compose, invert
from sensor_sim.scene import Scene
from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.matrices import columns, unscaled
from sensor_sim.scene.rows import Part, bounds, boxes_of
from sensor_sim.scene.stage import stage_to_world
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.enclosure import MAX_SIZE_M, Enclosures, Solids, may_enclose

MAX_PARTS = 64  # that are weighed for one sensor
_PLAY_M = 0.01  # how far a sensor may shift within a housing that is still fixed to it
_KEYS_COMPARED = 32
_CELL_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_CELL_HASH = np.array([1, 2**21 + 1, 2**42 + 1])
_NOT_SHAPE = ("omni:", "sensorSim:", "inputs:", "primvars:", "material:", "physics:", "semantic")


class Housings:
    """The housings of a scene's sensors, kept in step with its edits."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._moved: set[str] = set()  # the prims that were edited since the last `sync`
        self._reshaped: set[str] = set()
        self._listener = Tf.Notice.Register(Usd.Notice.ObjectsChanged, self._hear, scene.stage)
        self._revision: int | None = None
        self._driven: set[str] = set()
        self._sensors: Sequence[str] = ()
        self._origins_m = np.empty((0, 3))  # of the sensors, as authored
        self._displaced: set[str] = set()  # the prims beneath which those are out of date
        self._beneath: dict[str, list[int]] = {}  # the sensors at or beneath each prim
        self._housings: dict[str, tuple[str, ...]] = {}
        self._nearby: dict[str, Sequence[str]] = {}  # the parts that a new one might complete
        self._users: defaultdict[str, set[str]] = defaultdict(set)  # the sensors that each prim or its subtree houses
        self._unplaced: set[str] = set()  # the followed sensors whose real poses have not been seen
        self._ties: dict[str, dict[str, Floats]] = {}  # a sensor's origin in each part that follows other poses

    def of(self, sensor: str) -> tuple[str, ...]:
        """The prims of a sensor's housing."""
        return self._housings.get(sensor, ())

    def ignored_paths(self, sensor: Authored) -> tuple[str, ...]:
        """Those prims as `World.view` takes them, each without its children; none if the sensor keeps its housing."""
        return () if sensor.values.get("sensorSim:keepHousing") else tuple(f"{path}/." for path in self.of(sensor.path))

    def sync(self) -> set[str]:
        """Catch up with the scene, after its own `sync`. Returns the sensors whose housing has changed."""
        scene = self._scene
        if self._revision == scene.revision:
            return set()
        driven = set(scene.driven_paths)
        redriven, self._driven, self._revision = driven ^ self._driven, driven, scene.revision
        moved, reshaped, self._moved, self._reshaped = self._moved | redriven, self._reshaped, set(), set()
        layout = _Layout(scene)
        added = self._list_sensors(layout)
        self._displaced |= (moved | reshaped) & self._beneath.keys()
        if len(driven) > 1 and (redriven or added):
            self._unplaced = set(self._under(driven))

        candidates = {
            sensor: set(self._housings.get(sensor, ()))
            for path in moved | reshaped
            for sensor in self._users.get(path, ())
            if sensor in self._ties or (sensor in self._housings and not self._moves_as_one(sensor, path, reshaped))
        }
        appeared = layout.solids(part for path in reshaped for part in scene.parts(path))
        if appeared.paths:
            for row, near in _neighbours(self._origins(layout), appeared.centres_m):
                sensor = self._sensors[row]
                paths = appeared.take(_likeliest(sensor, self._origins_m[row], appeared, near)).paths
                candidates[sensor] = {*paths, *self._nearby.get(sensor, ())}
        changed = {sensor for sensor, paths in candidates.items() if self._review(sensor, paths, layout)}
        return changed | self._search(added, layout)

    def follow(self, sensors: Iterable[str], start_ns: int, end_ns: int) -> set[str]:
        """Call it before these sensors scan a window. Returns the sensors whose housing has changed.

        When a sensor follows one source of poses and its housing another, only their poses show that they are fixed.
        """
        if not self._unplaced and not self._ties:
            return set()
        sensors = set(sensors)
        if first_seen := sorted(self._unplaced & sensors - self._housings.keys()):
            self._tie(first_seen, end_ns)
        self._unplaced -= sensors
        if sensors.isdisjoint(self._ties):
            return set()
        pairs = [(sensor, part) for sensor, parts in self._ties.items() for part in parts]
        tied_m = np.array([self._ties[sensor][part] for sensor, part in pairs])
        drift_m = abs(_offsets(self._scene, pairs, [start_ns, end_ns]) - tied_m[:, None]).max(axis=(1, 2))
        holding = set(compress(pairs, drift_m <= _PLAY_M))
        return {
            sensor
            for sensor in sensors & self._ties.keys()
            if self._set(sensor, [part for part in self._ties[sensor] if (sensor, part) in holding])
        }

    def _tie(self, sensors: list[str], time_ns: int) -> None:
        """Note which followed parts enclose some followed sensors at a time, and where."""
        scene, layout = self._scene, _Layout(self._scene)
        parts = layout.solids(each for each in scene.parts(moving_only=True) if layout.driver(each[0]))
        if not parts.paths:
            return
        parts, origins_m = layout.posed(parts, time_ns), scene.poses(sensors, [time_ns])[:, 0, :, 3]
        pairs = []
        for row, near in _neighbours(origins_m, parts.centres_m):
            likely = parts.take(_likeliest(sensors[row], origins_m[row], parts, near))
            pairs += [(sensors[row], path) for path in layout.enclosures.around(origins_m[row], likely)]
        for (sensor, part), offsets_m in zip(pairs, _offsets(scene, pairs, [time_ns]) if pairs else (), strict=True):
            self._ties.setdefault(sensor, {})[part] = offsets_m[0]
            self._watch(sensor, [part])

    def _hear(self, notice: Usd.Notice.ObjectsChanged, stage: Usd.Stage) -> None:
        edited = [path for path in notice.GetChangedInfoOnlyPaths() if path.IsPropertyPath()]
        for path in (*notice.GetResyncedPaths(), *edited):
            name = path.name if path.IsPropertyPath() else ""
            if not name.startswith(_NOT_SHAPE):
                prims = _in_instances(stage, path.GetAbsoluteRootOrPrimPath())
                (self._moved if name.startswith("xformOp") else self._reshaped).update(prims)

    def _list_sensors(self, layout: "_Layout") -> list[str]:
        """Take the scene's list of sensors, and return the new ones."""
        paths = self._scene.sensor_paths
        if paths is self._sensors or paths == self._sensors:
            return []
        known = dict(zip(self._sensors, self._origins_m, strict=True))
        for gone in known.keys() - set(paths):
            self._set(gone, ())
            self._nearby.pop(gone, None)
            self._ties.pop(gone, None)
        origins_m = [known[path] if path in known else layout.origin(path) for path in paths]
        self._sensors, self._origins_m, self._beneath = paths, np.reshape(origins_m, (-1, 3)), {}
        for row, path in enumerate(paths):
            for prim in _ancestry(path):
                self._beneath.setdefault(prim, []).append(row)
        return [path for path in paths if path not in known]

    def _under(self, paths: Iterable[str]) -> Iterator[str]:
        return (self._sensors[row] for path in paths for row in self._beneath.get(path, ()))

    def _origins(self, layout: "_Layout") -> Floats:
        for row in {row for path in self._displaced for row in self._beneath.get(path, ())}:
            self._origins_m[row] = layout.origin(self._sensors[row])
        self._displaced.clear()
        return self._origins_m

    def _moves_as_one(self, sensor: str, path: str, reshaped: set[str]) -> bool:
        """Whether an edit of a prim only moved a sensor together with its housing."""
        return path not in reshaped and all(
            f"{each}/".startswith(f"{path}/") for each in (sensor, *self._housings[sensor])
        )

    def _search(self, sensors: list[str], layout: "_Layout") -> set[str]:
        """Look through the whole scene for the housings of new sensors."""
        if not sensors:
            return set()
        scene, static = self._scene, self._scene.static
        origins_m = np.array([layout.origin(sensor) for sensor in sensors])
        # Any one point of a shape rules most prims out, at far less cost than its box.
        points = np.reshape(
            [each.points[0] if isinstance(each, Mesh) else (0, 0, 0) for each in static.shapes], (-1, 3)
        )
        points_m = np.einsum("nij,nj->ni", static.transform[..., :3], points[static.shape]) + static.transform[..., 3]
        alone = np.bincount(static.prim)[static.prim] == 1  # an instancer is ignored only as a whole
        static = static.take(alone & np.isin(_cells(points_m / 3), _cells_around(origins_m / 3)))
        static = static.take(np.isin(_cells(bounds(static.transform, boxes_of(static))[0]), _cells_around(origins_m)))
        moving = layout.solids(scene.parts(moving_only=True))
        paths = [*map(scene.path_of, static.prim.tolist()), *moving.paths]
        shapes = [*(static.shapes[shape] for shape in static.shape.tolist()), *moving.shapes]
        parts = _small(Solids(paths, shapes, np.concatenate([static.transform, moving.transforms])))
        return {
            sensors[row]
            for row, near in _neighbours(origins_m, parts.centres_m)
            if self._judge(sensors[row], origins_m[row], parts, near, layout)
        }

    def _review(self, sensor: str, paths: Collection[str], layout: "_Layout") -> bool:
        """Judge some prims again, as they now are."""
        parts = layout.solids(each for path in paths for each in self._scene.parts(path) if each[0] == path)
        return self._judge(sensor, layout.origin(sensor), parts, np.arange(len(parts.paths)), layout)

    def _judge(self, sensor: str, origin_m: Floats, parts: Solids, near: NDArray[np.intp], layout: "_Layout") -> bool:
        """Choose a sensor's housing among some of the parts. Returns whether it has changed."""
        housing: Sequence[str] = ()
        near = _likeliest(sensor, origin_m, parts, near)
        paths = [parts.paths[row] for row in near.tolist()]
        if may_enclose(parts.axes_within(origin_m, near)):
            fixed = [layout.is_fixed(sensor, path) and any(self._scene.parts(path)) for path in paths]  # no instancer
            housing = layout.enclosures.around(origin_m, parts.take(near[fixed]))
        self._nearby[sensor] = paths
        self._ties.pop(sensor, None)
        if not housing and len(self._driven) > 1 and layout.driver(sensor):
            self._unplaced.add(sensor)
        return self._set(sensor, housing)

    def _set(self, sensor: str, housing: Iterable[str]) -> bool:
        before, paths = self._housings.pop(sensor, ()), tuple(sorted(housing))
        if paths:
            self._housings[sensor] = paths
        if paths != before:
            self._watch(sensor, paths)
        return paths != before

    def _watch(self, sensor: str, parts: Iterable[str]) -> None:
        for prim in {prim for path in (sensor, *parts) for prim in _ancestry(path)}:
            self._users[prim].add(sensor)


class _Layout:
    """Where the stage's own transforms put prims, by default at its start. It holds until the next edit."""

    def __init__(self, scene: Scene, time_code: float | None = None) -> None:
        self._scene, self.enclosures = scene, Enclosures()
        self._time_code = scene.stage.GetStartTimeCode() if time_code is None else time_code
        self._matrices = {"": stage_to_world(scene.stage)}
        self._drivers = {"": ""}
        self._keys: dict[str, list[float] | None] = {}
        self._at_time: dict[float, _Layout] = {}

    def matrix(self, path: str) -> Gf.Matrix4d:
        """From a prim to the world. UsdGeom.XformCache would leave out the transform of a type that USD lacks."""
        if path not in self._matrices:
            prim = UsdGeom.Xformable(self._scene.stage.GetPrimAtPath(path))
            try:
                local, resets = prim.GetLocalTransformation(self._time_code), prim.GetResetXformStack()
            except (Tf.ErrorException, RuntimeError):  # the scene reports it
                local, resets = Gf.Matrix4d(np.nan), False
            self._matrices[path] = local * self.matrix("" if resets else _parent(path))
        return self._matrices[path]

    def origin(self, path: str) -> Floats:
        return columns(self.matrix(path))[:, 3]

    def solids(self, parts: Iterable[tuple[str, Part]]) -> Solids:
        """The small ones among some prims' shapes."""
        listed = dict(parts)
        matrices = _as_array([part.matrix * self.matrix(path) for path, part in listed.items()])
        return _small(Solids(list(listed), [part.shape for part in listed.values()], matrices))

    def posed(self, solids: Solids, time_ns: int) -> Solids:
        """The same, where they really are at a time."""
        authored = unscaled(_as_array([self.matrix(path) for path in solids.paths]))
        moves = compose(self._scene.poses(solids.paths, [time_ns])[:, 0], invert(authored))
        return _small(Solids(solids.paths, solids.shapes, compose(moves, solids.transforms)))

    def driver(self, path: str) -> str:
        """The nearest prim, at or above this one, that follows poses from outside the stage; or ""."""
        if path not in self._drivers:
            self._drivers[path] = path if path in self._scene.driven_paths else self.driver(_parent(path))
        return self._drivers[path]

    def is_fixed(self, sensor: str, part: str) -> bool:
        """Whether a sensor's origin keeps its place in a part. Either may turn about it."""
        if self.driver(sensor) != self.driver(part):
            return False
        shared = len(os.path.commonpath([sensor, part]))
        keys = [self._keyframes(prim) for end in (sensor, part) for prim in _ancestry(end) if len(prim) > shared]
        if None in keys:
            return False
        codes = sorted({code for each in keys if each for code in each})
        codes = [*codes[:: 1 + len(codes) // _KEYS_COMPARED], *codes[-1:]]
        layouts = [self._at_time.get(code) or self._layout_at(code) for code in codes]
        return all(
            np.linalg.norm(each._offset(sensor, part) - self._offset(sensor, part)) <= _PLAY_M for each in layouts
        )

    def _layout_at(self, time_code: float) -> "_Layout":
        return self._at_time.setdefault(time_code, _Layout(self._scene, time_code))

    def _offset(self, sensor: str, part: str) -> Floats:
        return invert(unscaled(columns(self.matrix(part)))) @ np.append(self.origin(sensor), 1)

    def _keyframes(self, path: str) -> list[float] | None:
        """The time codes of a prim's own transform; None if it varies without any, as a spline does."""
        if path not in self._keys:
            prim = self._scene.stage.GetPrimAtPath(path)
            varies = prim and UsdGeom.Xformable(prim).TransformMightBeTimeVarying()
            self._keys[path] = UsdGeom.Xformable(prim).GetTimeSamples() or None if varies else []
        return self._keys[path]


def _as_array(matrices: list[Gf.Matrix4d]) -> Floats:
    return columns(np.asarray(Vt.Matrix4dArray(matrices)).reshape(-1, 4, 4))


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _ancestry(path: str) -> list[str]:
    """A prim, and those above it up to the root."""
    return [path, *_ancestry(_parent(path))] if path else ["/"]


def _in_instances(stage: Usd.Stage, path: Sdf.Path) -> list[str]:
    """The prims that a path stands for. USD reports an edit of native instances on their prototype."""
    if not Usd.Prim.IsPathInPrototype(path):
        return [path.pathString]
    prototype = stage.GetPrimAtPath(root := path.GetPrefixes()[0])
    instances = prototype.GetInstances() if prototype else ()
    return [each for prim in instances for each in _in_instances(stage, path.ReplacePrefix(root, prim.GetPath()))]


def _small(solids: Solids) -> Solids:
    """Those that are small enough, in the order of their paths."""
    small = (solids.sizes_m <= MAX_SIZE_M * (1 + 1e-6)).all(axis=1) & np.isfinite(solids.centres_m).all(axis=1)
    return solids.take(sorted(np.flatnonzero(small).tolist(), key=solids.paths.__getitem__))


def _likeliest(sensor: str, origin_m: Floats, parts: Solids, near: NDArray[np.intp]) -> NDArray[np.intp]:
    """At most `MAX_PARTS` of the rows `near`. Of a crowd, such as robots that start in one place, a sensor's own."""
    if len(near) <= MAX_PARTS:
        return near
    for ancestor in _ancestry(_parent(sensor))[:-1]:
        subtree = [bisect_left(parts.paths, ancestor + end) for end in ("", "0")]  # "0" sorts right after "/"
        first, end = np.searchsorted(near, subtree)
        if first < end:
            near = near[first:end]
            break
    return near[np.argsort(-parts.axes_within(origin_m, near), kind="stable")[:MAX_PARTS]]


def _offsets(scene: Scene, ties: Sequence[tuple[str, str]], times_ns: Sequence[int]) -> Floats:
    """[ties, times, 3]: the origin of each sensor in the frame of a part."""
    poses = scene.poses([path for tie in ties for path in tie], times_ns)
    return compose(invert(poses[1::2]), poses[::2])[..., 3]


def _cells(points_m: Floats) -> NDArray[np.int64]:
    """The hashed cells of a grid that is twice as wide as a housing."""
    with np.errstate(invalid="ignore"):
        return np.floor(points_m / (2 * MAX_SIZE_M)).astype(np.int64) @ _CELL_HASH


def _cells_around(points_m: Floats) -> NDArray[np.int64]:
    return _cells(points_m[:, None] + _CELL_CORNERS * 2 * MAX_SIZE_M)


def _neighbours(origins_m: Floats, centres_m: Floats) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each origin's row, with those of the centres that are near enough to be part of a housing around it."""
    cells, wanted = _cells(centres_m), _cells_around(origins_m)
    order = np.argsort(cells)
    firsts, ends = (np.searchsorted(cells[order], wanted, side) for side in ("left", "right"))
    for row in np.flatnonzero((ends > firsts).any(axis=1)).tolist():
        near = np.concatenate([order[first:end] for first, end in zip(firsts[row], ends[row], strict=True)])
        near = near[np.linalg.norm(centres_m[near] - origins_m[row], axis=1) <= MAX_SIZE_M]
        if len(near):
            yield row, np.sort(near)
