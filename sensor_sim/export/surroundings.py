"""The objects around a sensor during several scans, as the tables that `settle` reads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Stream
from sensor_sim.export.object_motion import Objects
from sensor_sim.export.settling import BOX_QUADS, NEAR_M, SECTORS, Settling
from sensor_sim.rigid import Floats
from sensor_sim.sensors.jumps import NO_CUT, find_cuts
from sensor_sim.sensors.reference import Mount
from sensor_sim.sensors.trajectory import SensorTrajectory

SPARE_M = 30  # beyond a sensor's reach, since an object may come nearer during a scan


class Surroundings:
    """Its arrays are [scans, slots]. The objects that change have the first slots, and near still ones follow."""

    def __init__(
        self, objects: Objects, path_m: Floats, reach_m: float, boxed: Callable[[NDArray[Any]], NDArray[np.bool_]]
    ) -> None:
        """`path_m` is where the sensor is at each of the objects' times. `boxed` picks the boxes to count points in."""
        is_posed: Any = np.isfinite(path_m).all(axis=(1, 2))  # a scan to come may not be
        self._objects, self._path_m = objects, np.where(is_posed[:, None, None], path_m, path_m[is_posed.argmax(), 0])
        self.origins_m = self._path_m[:, 0]
        middle_m, still = self.origins_m.mean(axis=0), objects.still
        reach_m += SPARE_M + np.linalg.norm(self.origins_m - middle_m, axis=1).max()

        def near(boxes: NDArray[Any]) -> NDArray[np.bool_]:
            return _lengths(boxes["center"] - middle_m) - _lengths(boxes["size"]) / 2 < reach_m

        self._changing = np.flatnonzero(near(objects.boxes).any(axis=0))
        still, count = still[near(still)], len(self._changing)
        still = still[boxed(still)]
        self.boxes = np.empty((len(path_m), count + len(still)), still.dtype)
        self.boxes[:, :count], self.boxes[:, count:] = objects.boxes[:, self._changing], still
        self.velocities_mps = np.zeros((*self.boxes.shape, 3))
        self.velocities_mps[:, :count] = objects.velocities_mps[:, self._changing]
        self.is_boxed = boxed(self.boxes) & (self.boxes["instance_id"] != 0)
        self.ids = self.boxes["instance_id"].max(axis=0)
        self.by_id = np.argsort(self.ids)  # the slots

    def job(self, stream: Stream, sensor: SensorTrajectory | None, carries: bool) -> Settling:
        """What these scans share. `sensor` is a lidar's in one of them; if it `carries`, movers take their points."""
        least_id, slots = table_by_id(self.ids, np.arange(len(self.ids)))
        job = Settling(least_id=least_id, slots=stream.on_device(slots), slot_count=len(self.ids))
        if sensor:
            arcs = self._arcs()
            job.boxes, job.arcs, job.sectors = map(stream.on_device, (self._box_quads(), arcs, _sectors(arcs)))
        if sensor and sensor.span_ns and carries and len(self._changing):
            self._movers = self._trajectory(sensor)  # it holds their knots on the device
            job.movers, job.moved = self._movers.samples, len(self._changing)
        return job

    def _trajectory(self, sensor: SensorTrajectory) -> SensorTrajectory:
        objects, cuts = self._objects, None
        poses = objects.poses[:, self._changing]
        for scan, times_ns in enumerate(objects.times_ns):
            if (own := find_cuts(_Movers(objects, scan, self._changing), times_ns, poses[scan])) is not None:
                cuts = np.full(poses.shape[:3], NO_CUT, np.float32) if cuts is None else cuts
                cuts[scan] = own
        poses[..., 3] -= self.origins_m[:, None, None]
        return SensorTrajectory(sensor.pool, poses.reshape(-1, *poses.shape[2:]), cuts=cuts)

    def _box_quads(self) -> NDArray[np.float32]:
        boxes = self.boxes
        quads = np.zeros((*boxes.shape, BOX_QUADS, 4), np.float32)
        quads[..., :3, :3] = boxes["rotation"].swapaxes(-1, -2)
        quads[..., :3, 3] = np.einsum("...ji,...j", boxes["rotation"], self.origins_m[:, None] - boxes["center"])
        quads[..., 3, :3], quads[..., 4, :3] = boxes["size"] / 2, self.velocities_mps / 1e9
        return quads

    def _arcs(self) -> NDArray[np.int32]:
        """Each box is in all the sectors that it covers as it and the sensor move past one another."""
        boxes, arcs = self.boxes, np.zeros((*self.boxes.shape, 2), np.int32)
        travels_m = _lengths((self._path_m - self.origins_m[:, None])[..., :2]).max(axis=1, keepdims=True)
        spans_s = np.ptp(self._objects.times_ns, axis=1, keepdims=True) / 1e9
        radii_m = _lengths(np.einsum("...ij,...j", abs(boxes["rotation"][..., :2, :]), boxes["size"] / 2))
        radii_m += NEAR_M + travels_m + _lengths(self.velocities_mps[..., :2]) * spans_s
        x, y, _ = (boxes["center"] - self.origins_m[:, None])[self.is_boxed].T
        sines = radii_m[self.is_boxed] / np.maximum(np.hypot(x, y), 1e-9)
        widths = np.where(sines < 1, np.arcsin(np.minimum(sines, 1)), math.pi) * SECTORS / math.tau
        middles = (np.arctan2(y, x) + math.pi) * SECTORS / math.tau
        firsts = np.floor(middles - widths)
        arcs[self.is_boxed] = np.column_stack([firsts, np.minimum(np.floor(middles + widths) - firsts + 1, SECTORS)])
        return arcs


def _sectors(arcs: NDArray[np.int32]) -> NDArray[np.int32]:
    """The slots in each sector of each scan."""
    scans, slots = np.nonzero(arcs[..., 1])
    firsts, lengths = arcs[scans, slots].T
    sectors = (np.arange(lengths.sum()) + np.repeat(firsts + lengths - lengths.cumsum(), lengths)) % SECTORS
    sectors = (sectors + np.repeat(scans * SECTORS, lengths)).astype(np.uint16)  # which sorts by radix
    counts = np.bincount(sectors, minlength=len(arcs) * SECTORS)
    starts = np.cumsum(np.append(len(counts) + 1, counts))
    return np.concatenate([starts, np.repeat(slots, lengths)[np.argsort(sectors, kind="stable")]], dtype=np.int32)


def table_by_id(ids: NDArray[np.uint32], values: NDArray[Any]) -> tuple[int, NDArray[np.int32]]:
    """The least id of a table that gives these values by id, and the table. Other ids, and both its ends, give -1."""
    values, ids = values[ids != 0], ids[ids != 0]
    least_id, greatest_id = (int(ids.min()) - 1, int(ids.max()) + 1) if len(ids) else (0, 0)
    table = np.full(greatest_id - least_id + 1, -1, np.int32)
    table[ids - least_id] = values
    return least_id, table


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


class _Movers(Mount):
    """Some objects during one scan, posed as sensors are, so that their jumps are found in the same way."""

    def __init__(self, objects: Objects, scan: int, movers: NDArray[Any]) -> None:
        self._objects, self._scan, self._movers = objects, scan, movers

    def poses(self, times_ns: Sequence[int] | NDArray[np.int64]) -> Floats:
        return self._objects.poses_at(self._scan, times_ns)[self._movers]

    def of_tile(self, tile: int) -> Mount:
        return _Movers(self._objects, self._scan, self._movers[tile : tile + 1])
