"""A scan's labels: its points as they lie at its stamp, and the objects that they lie on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.compute import LANES, padded
from sensor_sim.export import settling
from sensor_sim.export.ego import ego_ids
from sensor_sim.export.format import Sensor
from sensor_sim.export.object_motion import objects_during
from sensor_sim.export.surroundings import Surroundings
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.outputs import Scan
from sensor_sim.outputs.memory import Tensors
from sensor_sim.rig.poses import Window
from sensor_sim.rigid import Floats
from sensor_sim.runner import Runner
from sensor_sim.sensors.reference import Mount

MOVING_MPS = 0.2  # a slower object counts as standing
MOST_SCANS, MOST_BOXES = 32, 1 << 16  # that are worked out together
BOXES_PER_MOVER = 8  # which cost about as much as one of its parts does


@dataclass
class Labels:
    """What one sensor saw in one scan. The arrays have a row for each object with a box and a return, by id."""

    sensor: Sensor
    pose: Floats  # the sensor's in the world, at the stamp
    boxes: NDArray[Any]  # `truth.BOX`, in the world, at the stamp
    velocities_mps: Floats  # of their centres, in the world
    points: NDArray[np.int32]
    occlusion: Floats  # the share of the beams towards the box that something else stopped first; NaN for a radar
    origin_m: Floats  # what has been taken off its points, if those are in the world's axes
    bounds: NDArray[np.int32]  # as `Settling.bounds`, if they were asked for

    def in_frame(self, pose: Floats) -> tuple[Floats, Floats, Floats]:
        """The boxes' centres, rotations and velocities in a frame that has this pose in the world."""
        axes = pose[:, :3]
        return (self.boxes["center"] - pose[:, 3]) @ axes, axes.T @ self.boxes["rotation"], self.velocities_mps @ axes


class Labeller:
    def __init__(self, run: Runner, sensors: Sequence[Sensor], deskew: str, has_box: NDArray[np.bool_]) -> None:
        """`has_box` is by class id."""
        scene = run.sim.scene
        self._deskew, self._has_box = deskew, has_box
        self.ego_ids = ego_ids(scene, run.rig, [sensor.path for sensor in sensors])
        self.mounts = {each.name: Mount(scene, [each.path], each.product.profile.axes) for each in sensors}
        size = len(scene.objects(labelled_only=True)) + BOXES_PER_MOVER * scene.moving_count
        self.scans_at_once = min(max(MOST_BOXES // max(size, 1), 1), MOST_SCANS)
        self.objects = lru_cache(4)(partial(objects_during, scene))  # sensors that scan together share these
        self._scene = scene
        self._plans: dict[str, tuple[tuple[Window, ...], Surroundings, settling.Settling]] = {}  # by sensor

    def boxed(self, boxes: NDArray[Any]) -> NDArray[np.bool_]:
        """Which of the scene's boxes belong in the export, if they are seen."""
        found = self._has_box[boxes["class_id"]]
        return found & (boxes["instance_id"][..., None] != self.ego_ids).all(axis=-1)

    def label(
        self,
        scan: Scan,
        sensors: Sequence[Sensor],
        channels: Sequence[str],
        frame: str = "sensor",
        counted: bool = True,
        bounded: bool = False,
    ) -> tuple[Tensors, list[Labels]]:
        """A scan's points with these channels, and the labels of some of its tiles, which are empty unless `counted`.

        If they are to be `bounded`, points in the world are given from a whole metre near the sensor.
        """
        inputs = "Coordinates", "TimeOffsetNs", "InstanceId", *["Ghost"] * (not isinstance(scan, LidarScan))
        names = tuple(dict.fromkeys((*inputs, *channels)))
        points = scan.points(names, True, dense=False) if isinstance(scan, LidarScan) else scan.points(names, True)
        found = []
        for sensor in sensors:
            around, job = self._plan(scan, sensor, points)
            for name in (*inputs, "Counts", *["TilePointOffsets"] * (scan.tiles > 1)):
                setattr(job, name, points[name])
            found.append(self._settle(job, scan, sensor, around, points, frame, counted, bounded))
        return points, found

    def _plan(self, scan: Scan, sensor: Sensor, points: Tensors) -> tuple[Surroundings, settling.Settling]:
        """Those of a run of scans, set for this one. The runs are the same wherever an export starts or resumes."""
        window = scan.firing_window_ns
        if sensor.name not in self._plans or window not in self._plans[sensor.name][0]:
            schedule = sensor.product.profile.schedule
            own = schedule.scan_at(window[0])
            first, late_ns = own - own % self.scans_at_once, window[0] - schedule.start_ns(own)
            edges_ns = [schedule.start_ns(first + each) + late_ns for each in range(self.scans_at_once + 1)]
            windows = tuple(zip(edges_ns, edges_ns[window[1] > window[0] :], strict=False))[: self.scans_at_once]
            windows = windows if window in windows else (window,)
            path, reach_m = None, math.inf
            if isinstance(scan, LidarScan):
                path, reach_m = scan.trajectory, scan.profile.optics.far_m
            objects = self.objects(windows)
            path_m = self._scene.poses([sensor.path], objects.times_ns.ravel())[0, :, :, 3]
            around = Surroundings(objects, path_m.reshape(len(windows), -1, 3), reach_m, self.boxed)
            job = around.job(points.stream, path, self._deskew == "all")
            job.tile, job.deskews = sensor.tile, path is not None and self._deskew != "none"
            self._plans[sensor.name] = windows, around, job
        windows, around, job = self._plans[sensor.name]
        return around, job.replaced(scan=windows.index(window))

    def _settle(
        self,
        job: settling.Settling,
        scan: Scan,
        sensor: Sensor,
        around: Surroundings,
        points: Tensors,
        frame: str,
        counted: bool,
        bounded: bool,
    ) -> Labels:
        stream, about_m = points.stream, around.origins_m[job.scan]
        if isinstance(scan, LidarScan):
            path = scan.trajectory
            pose, job.sensor, job.anchor_m = (
                path.starts[sensor.tile],
                path.samples,
                path.anchors_m[sensor.tile] - about_m,
            )
        else:
            pose = self.mounts[sensor.name].poses([scan.timestamp_ns])[0, 0]
        origin_m = pose[:, 3].round() if bounded and frame == "world" else np.zeros(3)
        source = rigid.pose(rigid.IDENTITY[:, :3], about_m) if job.deskews else pose
        if frame == "world":
            output = rigid.pose(source[:, :3], source[:, 3] - origin_m)
        else:
            output = rigid.compose(rigid.invert(pose), source) if job.deskews else rigid.IDENTITY
        job.output = output.ravel().tolist()
        tallies, bounds = np.zeros((len(around.ids), settling.TALLIES), np.int32), np.full(6, -(2**31), np.int32)
        job.tallies = stream.on_device(tallies) if counted and len(tallies) else None
        job.bounds = stream.on_device(bounds) if bounded else None
        done = stream.run(job, [(settling.settle, padded(len(points["Flags"]) // scan.tiles) + LANES)])
        for on_device, on_host in ((job.tallies, tallies), (job.bounds, bounds)):
            if points.on_gpu and on_device is not None:
                done = stream.download(on_device, on_host)
        done.synchronize()

        direct = tallies[:, settling.DIRECT if isinstance(scan, LidarScan) else settling.OWN]
        seen = around.by_id[(around.is_boxed[job.scan] & (direct > 0))[around.by_id]]
        own, aimed, stopped = tallies[seen].T[[settling.OWN, settling.AIMED, settling.STOPPED]]
        occlusion = stopped / np.maximum(aimed, 1) if isinstance(scan, LidarScan) else np.full(len(seen), np.nan)
        boxes, velocities = around.boxes[job.scan].take(seen), around.velocities_mps[job.scan].take(seen, axis=0)
        return Labels(sensor, pose, boxes, velocities, own, occlusion, origin_m, bounds)
