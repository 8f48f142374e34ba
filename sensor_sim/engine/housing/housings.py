"""Finds each sensor's housing: the small geometry that is fixed to it and encloses its origin.

A housing is looked for when the sensor or the geometry appears, and is lost when the two part. Moving a prim never
makes it one, so whatever only passes over a sensor is seen.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from pxr import Sdf, Tf, Usd

from sensor_sim.engine.housing.enclosure import Solids, may_enclose
from sensor_sim.engine.housing.neighbours import neighbours, rows_near
from sensor_sim.engine.housing.rest_poses import PLAY_M, RestPoses
from sensor_sim.rigid import Floats, compose, invert
from sensor_sim.scene import Scene
from sensor_sim.scene.usd.path_map import path_and_ancestors
from sensor_sim.sensors.attributes import Authored

MAX_PARTS = 64  # that are weighed for one sensor
_NOT_SHAPE = ("omni:", "sensorSim:", "inputs:", "primvars:", "material:", "physics:", "semantic")


class Housings:
    """The housings of a scene's sensors, kept in step with its edits."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._moved: set[str] = set()  # the prims that were edited since the last `sync`
        self._reshaped: set[str] = set()
        self._recomposed: set[str] = set()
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
        moved, reshaped = self._moved | redriven, self._reshaped | self._recomposed
        fresh = self._recomposed | (self._reshaped - moved)
        self._moved, self._reshaped, self._recomposed = set(), set(), set()
        rest = RestPoses(scene)
        added = self._list_sensors(rest)
        self._displaced |= (moved | reshaped) & self._beneath.keys()
        if len(driven) > 1 and (redriven or added):
            self._unplaced = set(self._under(driven))

        candidates = {
            sensor: set(self._housings.get(sensor, ()))
            for path in moved | reshaped
            for sensor in self._users.get(path, ())
            if sensor in self._ties or (sensor in self._housings and not self._moves_as_one(sensor, path, reshaped))
        }
        appeared = rest.solids(part for path in fresh for part in scene.parts(path))
        if appeared.paths:
            for row, near in neighbours(self._origins(rest), appeared.centres_m):
                sensor = self._sensors[row]
                paths = appeared.take(_likeliest(sensor, self._origins_m[row], appeared, near)).paths
                candidates[sensor] = {*paths, *self._nearby.get(sensor, ())}
        changed = {sensor for sensor, paths in candidates.items() if self._review(sensor, paths, rest)}
        return changed | self._search(added, rest)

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
        holding = set(compress(pairs, drift_m <= PLAY_M))
        return {
            sensor
            for sensor in sensors & self._ties.keys()
            if self._set(sensor, [part for part in self._ties[sensor] if (sensor, part) in holding])
        }

    def _tie(self, sensors: list[str], time_ns: int) -> None:
        """Note which followed parts enclose some followed sensors at a time, and where."""
        scene, rest = self._scene, RestPoses(self._scene)
        parts = rest.solids(each for each in scene.parts(moving_only=True) if rest.driver(each[0]))
        if not parts.paths:
            return
        parts, origins_m = rest.posed(parts, time_ns), scene.poses(sensors, [time_ns])[:, 0, :, 3]
        pairs = []
        for row, near in neighbours(origins_m, parts.centres_m):
            likely = parts.take(_likeliest(sensors[row], origins_m[row], parts, near))
            pairs += [(sensors[row], path) for path in rest.enclosures.around(origins_m[row], likely)]
        for (sensor, part), offsets_m in zip(pairs, _offsets(scene, pairs, [time_ns]) if pairs else (), strict=True):
            self._ties.setdefault(sensor, {})[part] = offsets_m[0]
            self._watch(sensor, [part])

    def _hear(self, notice: Usd.Notice.ObjectsChanged, stage: Usd.Stage) -> None:
        edited = [path for path in notice.GetChangedInfoOnlyPaths() if path.IsPropertyPath()]
        for path in (*notice.GetResyncedPaths(), *edited):
            name = path.name if path.IsPropertyPath() else ""
            if not name.startswith(_NOT_SHAPE):
                prims = _in_instances(stage, path.GetAbsoluteRootOrPrimPath())
                moves = name.startswith(("xformOp", "points"))
                (self._moved if moves else self._reshaped if name else self._recomposed).update(prims)

    def _list_sensors(self, rest: RestPoses) -> list[str]:
        """Take the scene's list of sensors, and return the new ones."""
        paths = self._scene.sensor_paths
        if paths is self._sensors or paths == self._sensors:
            return []
        known = dict(zip(self._sensors, self._origins_m, strict=True))
        for gone in known.keys() - set(paths):
            self._set(gone, ())
            self._nearby.pop(gone, None)
            self._ties.pop(gone, None)
        origins_m = [known[path] if path in known else rest.origin(path) for path in paths]
        self._sensors, self._origins_m, self._beneath = paths, np.reshape(origins_m, (-1, 3)), {}
        for row, path in enumerate(paths):
            for prim in path_and_ancestors(path):
                self._beneath.setdefault(prim, []).append(row)
        self._displaced &= self._beneath.keys()
        present = set(paths)
        self._users = defaultdict(set, {prim: kept for prim, users in self._users.items() if (kept := users & present)})
        return [path for path in paths if path not in known]

    def _under(self, paths: Iterable[str]) -> Iterator[str]:
        return (self._sensors[row] for path in paths for row in self._beneath.get(path, ()))

    def _origins(self, rest: RestPoses) -> Floats:
        for row in {row for path in self._displaced for row in self._beneath.get(path, ())}:
            self._origins_m[row] = rest.origin(self._sensors[row])
        self._displaced.clear()
        return self._origins_m

    def _moves_as_one(self, sensor: str, path: str, reshaped: set[str]) -> bool:
        """Whether an edit of a prim only moved a sensor together with its housing."""
        housing = self._housings[sensor]
        carried = all(f"{each}/".startswith(f"{path}/") for each in (sensor, *housing))
        return carried and path not in reshaped and path not in housing

    def _search(self, sensors: list[str], rest: RestPoses) -> set[str]:
        """Look through the whole scene for the housings of new sensors."""
        if not sensors:
            return set()
        scene, static = self._scene, self._scene.static
        origins_m = np.array([rest.origin(sensor) for sensor in sensors])
        static = rows_near(static, origins_m)
        moving = rest.solids(scene.parts(moving_only=True))
        paths = [*map(scene.path_of, static.prim.tolist()), *moving.paths]
        shapes = [*(static.shapes[shape] for shape in static.shape.tolist()), *moving.shapes]
        parts = Solids(paths, shapes, np.concatenate([static.transform, moving.transforms])).small()
        return {
            sensors[row]
            for row, near in neighbours(origins_m, parts.centres_m)
            if self._judge(sensors[row], origins_m[row], parts, near, rest)
        }

    def _review(self, sensor: str, paths: Collection[str], rest: RestPoses) -> bool:
        """Judge some prims again, as they now are."""
        parts = rest.solids(each for path in paths for each in self._scene.parts(path) if each[0] == path)
        return self._judge(sensor, rest.origin(sensor), parts, np.arange(len(parts.paths)), rest)

    def _judge(self, sensor: str, origin_m: Floats, parts: Solids, near: NDArray[np.intp], rest: RestPoses) -> bool:
        """Choose a sensor's housing among some of the parts. Returns whether it has changed."""
        housing: Sequence[str] = ()
        near = _likeliest(sensor, origin_m, parts, near)
        paths = [parts.paths[row] for row in near.tolist()]
        if may_enclose(parts.axes_within(origin_m, near)):
            fixed = [rest.is_fixed(sensor, path) and any(self._scene.parts(path)) for path in paths]  # no instancer
            housing = rest.enclosures.around(origin_m, parts.take(near[fixed]))
        self._nearby[sensor] = paths
        self._ties.pop(sensor, None)
        if not housing and len(self._driven) > 1 and rest.driver(sensor):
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
        for prim in {prim for path in (sensor, *parts) for prim in path_and_ancestors(path)}:
            self._users[prim].add(sensor)


def _in_instances(stage: Usd.Stage, path: Sdf.Path) -> list[str]:
    """The prims that a path stands for. USD reports an edit of native instances on their prototype."""
    if not Usd.Prim.IsPathInPrototype(path):
        return [path.pathString]
    prototype = stage.GetPrimAtPath(root := path.GetPrefixes()[0])
    instances = prototype.GetInstances() if prototype else ()
    return [each for prim in instances for each in _in_instances(stage, path.ReplacePrefix(root, prim.GetPath()))]


def _likeliest(sensor: str, origin_m: Floats, parts: Solids, near: NDArray[np.intp]) -> NDArray[np.intp]:
    """At most `MAX_PARTS` of the rows `near`. Of a crowd, such as robots that start in one place, a sensor's own."""
    if len(near) <= MAX_PARTS:
        return near
    for ancestor in list(path_and_ancestors(sensor))[1:-1]:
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
