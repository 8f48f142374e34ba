"""nuScenes: one scene, whose samples are some of the first lidar's scans. All other scans are sweeps."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.export.classes import NUSCENES
from sensor_sim.export.clouds import pcd_header
from sensor_sim.export.ego import body_of
from sensor_sim.export.format import Content, Entry, Note, Options, Sensor
from sensor_sim.export.labelled import LABEL, LabelledFormat
from sensor_sim.export.labels import Labels
from sensor_sim.export.nuscenes_tables import CAMERA_BEARINGS_DEG, Channel, Tables, blank_cameras
from sensor_sim.export.object_motion import INSTANT_NS
from sensor_sim.export.pictures import Pictures, intrinsic, picture_size
from sensor_sim.export.whole_packets import PaddedPoint
from sensor_sim.outputs import Scan
from sensor_sim.outputs.memory import Tensors
from sensor_sim.rig.mounts import body_axes
from sensor_sim.rigid import Floats
from sensor_sim.runner import Runner
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.records import Column, PointFormat, xyz

LIDAR = PointFormat(__name__, 20, ("Intensity", "Row"), (
    *xyz(),
    Column("intensity", np.float32, 12, lambda point: point.whole_percent),
    Column("ring", np.float32, 16, lambda point: point.ring),
), PaddedPoint)  # fmt: skip
RADAR = np.dtype([
    ("x", "f4"), ("y", "f4"), ("z", "f4"), ("dyn_prop", "i1"), ("id", "i2"), ("rcs", "f4"), ("vx", "f4"), ("vy", "f4"),
    ("vx_comp", "f4"), ("vy_comp", "f4"), ("is_quality_valid", "i1"), ("ambig_state", "i1"), ("x_rms", "i1"),
    ("y_rms", "i1"), ("invalid_state", "i1"), ("pdh0", "i1"), ("vx_rms", "i1"), ("vy_rms", "i1"),
])  # fmt: skip
RADAR_BEARINGS_DEG = {"FRONT": 0, "FRONT_LEFT": 70, "FRONT_RIGHT": -70, "BACK_LEFT": 170, "BACK_RIGHT": -170}
PLACES = {  # how channels' names start, and the bearing of each of their ends
    Modality.LIDAR: ("LIDAR", {"TOP": 0}),
    Modality.RADAR: ("RADAR", RADAR_BEARINGS_DEG),
    Modality.CAMERA: ("CAM", CAMERA_BEARINGS_DEG),
}
MOVING, STATIONARY, ONCOMING, STILL_MPS = 0, 1, 2, 0.5  # values of `dyn_prop`, and the speed that parts them
KEYFRAME_HZ, SCENE = 2, 103  # the devkit's split `mini_val` has that scene
THINGS = range(NUSCENES.index("animal"), NUSCENES.index("vehicle.truck") + 1)
PER_CLASS = 1000  # a panoptic label is this times the class, plus the instance


class NuScenes(LabelledFormat):
    name, column, takes = "nuscenes", "nuscenes", ("deskew", "classes", "sequence", "keyframe_hz")
    also_serves = (Modality.CAMERA,)

    def __init__(self, run: Runner, sensors: list[Sensor], options: Options, start_ns: int, digest: str) -> None:
        self._pictures = Pictures(run, sensors)
        scanners = [each for each in sensors if each.modality != Modality.CAMERA]
        super().__init__(run, [*scanners, *self._pictures.cameras], options, start_ns, digest)

    @cached_property
    def has_box(self) -> NDArray[np.bool_]:
        return np.array([each in THINGS or NUSCENES[each] == "static.other" for each in self._categories])

    @cached_property
    def lead(self) -> Sensor:
        """The sensor whose scans the samples are."""
        return min(self.sensors, key=lambda sensor: sensor.modality)

    @cached_property
    def _slowest(self) -> Sensor:
        return max(self.sensors, key=lambda sensor: sensor.product.profile.schedule.period_ns)

    @cached_property
    def _wanted_per_sample(self) -> int:
        return max(1, round(self.lead.product.profile.schedule.rate_hz / (self.options.keyframe_hz or KEYFRAME_HZ)))

    @cached_property
    def _scans_per_sample(self) -> int:
        """Of the lead. Loaders need each sample to have a scan of every sensor."""
        lead, slowest = (each.product.profile.schedule for each in (self.lead, self._slowest))
        return int(max(self._wanted_per_sample, math.ceil(slowest.period_ns / lead.period_ns)))

    def warnings(self) -> Iterable[str]:
        yield from super().warnings()
        yield from self._pictures.warnings()
        if self._scans_per_sample > self._wanted_per_sample:
            rate_hz = self.lead.product.profile.schedule.rate_hz / self._scans_per_sample
            yield f"samples come at {rate_hz:.3g} Hz, so that each has a scan of {self._slowest.name}"
        if self.lead.modality != Modality.LIDAR:
            yield "no lidar runs here, and the devkit needs LIDAR_TOP to render or to score a sample"

    def channel(self, sensor: Sensor, taken: Iterable[str]) -> Channel:
        """It has the name of nuScenes' own sensor in that place, if there is one and that is free."""
        mount = rigid.compose(rigid.invert(self._ego_at_start), self._pose_at_start(sensor))
        kind, places = PLACES[sensor.modality]
        bearing_deg = math.degrees(math.atan2(mount[1, 0], mount[0, 0]))
        place = min(places, key=lambda each: abs(math.remainder(places[each] - bearing_deg, 360)))
        names = f"{kind}_{place}", f"{kind}_{sensor.name.upper()}", f"{kind}_{self.sensors.index(sensor)}_{sensor.name}"
        name = next(name for name in names if name not in taken)
        if sensor.modality != Modality.CAMERA:
            return Channel(name, kind.lower(), mount)
        return Channel(
            name, "camera", rigid.compose(mount, OPTICAL_POSE), intrinsic(sensor).tolist(), picture_size(sensor)
        )

    def sample_of(self, sensor: Sensor, stamp_ns: int) -> int | None:
        """The number of the sample to which a scan is nearer than any other of its sensor, if there is one."""
        lead, own = self.lead.product.profile.schedule, sensor.product.profile.schedule
        first, every = lead.first_from(self.start_ns), self._scans_per_sample
        scan = own.scan_at(stamp_ns)
        number = max(0, round((own.start_ns(scan) - lead.start_ns(first)) / (every * lead.period_ns)))
        nearest = own.scan_at(lead.start_ns(first + number * every) + own.period_ns // 2)
        return number if scan == max(nearest, own.first_from(self.start_ns)) else None

    def entries(self, scan: Scan, sensors: Sequence[Sensor]) -> Iterator[Entry]:
        stamp_ns, is_lidar = scan.timestamp_ns, sensors[0].modality == Modality.LIDAR
        sample = self.sample_of(sensors[0], stamp_ns)
        if sensors[0].modality == Modality.CAMERA:
            yield from (self._picture(camera, stamp_ns, sample) for camera in sensors)
            return
        is_segmented = is_lidar and sample is not None and self.lead.name in (each.name for each in sensors)
        channels = (*LIDAR.channels, *LABEL.channels * is_segmented) if is_lidar else ()
        points, found = self.labeller.label(scan, sensors, channels, counted=sample is not None)
        clouds = self.pack(LIDAR, scan, points) if is_lidar else None
        for labels in found:
            sensor = labels.sensor
            name = self._tables.file_name(sensor.name, stamp_ns, sample is not None, "pcd.bin" if is_lidar else "pcd")
            files = {name: [clouds.of_tile(sensor.tile)] if clouds else self._detections(points, labels, stamp_ns)}
            if is_segmented and sensor.name == self.lead.name:
                files |= zip(
                    self._tables.label_names(sensor.name, stamp_ns), self._segments(points, labels), strict=True
                )
            visible = np.nan_to_num(1 - labels.occlusion).tolist()
            seen = zip(labels.boxes["instance_id"].tolist(), labels.points.tolist(), visible, strict=True)
            note = {
                "file": name,
                "pose": labels.pose.tolist(),
                "sample": sample,
                "window": scan.firing_window_ns,
                "seen": list(seen),
            }
            yield Entry(sensor.name, stamp_ns, files, note=note)

    def index(self, notes: Sequence[Note]) -> Mapping[str, Content]:
        return {"ids.json": [self.ids_json()], **self._tables.files(notes)}

    def _picture(self, camera: Sensor, stamp_ns: int, sample: int | None) -> Entry:
        name = self._tables.file_name(camera.name, stamp_ns, sample is not None, "jpg")
        note = {"file": name, "pose": self._pictures.poses(camera, [stamp_ns])[0].tolist(), "sample": sample}
        return Entry(camera.name, stamp_ns, {name: self._pictures.take(camera, stamp_ns, "jpeg")}, note=note)

    def _segments(self, points: Tensors, labels: Labels) -> tuple[Content, Content]:
        """The files of nuScenes-lidarseg and of Panoptic nuScenes."""
        by_object = {number: self._panoptic[number] for number in labels.boxes["instance_id"].tolist()}
        by_object |= dict.fromkeys(self.labeller.ego_ids.tolist(), NUSCENES.index("vehicle.ego") * PER_CLASS)
        packed = self.pack_labels(points, [each * PER_CLASS for each in self._categories], by_object)
        numbers, file = packed.of_tile(labels.sensor.tile).view(np.uint32).ravel().astype(np.uint16), io.BytesIO()
        np.savez(file, data=numbers)
        return [(numbers // PER_CLASS).astype(np.uint8)], [file.getvalue()]

    def _detections(self, points: Tensors, labels: Labels, stamp_ns: int) -> Content:
        """A radar's file. Velocities are along the line of sight, as those of nuScenes' own radars are."""
        found = points.on_host()
        count = int(found["Counts"][0])
        places, speeds, ids = (found[name][:count] for name in ("Coordinates", "RadialVelocityMs", "InstanceId"))
        sights = places / np.maximum(np.linalg.norm(places, axis=1, keepdims=True), 1e-6)
        later = self.labeller.mounts[labels.sensor.name].poses([stamp_ns + INSTANT_NS])[0, 0]
        own_mps = (later[:, 3] - labels.pose[:, 3]) @ labels.pose[:, :3] * (1e9 / INSTANT_NS)
        over_ground = speeds + sights @ own_mps
        rows = np.zeros(count, RADAR)
        rows["x"], rows["y"], rows["z"] = places.T
        rows["vx"], rows["vy"] = sights.T[:2] * speeds
        rows["vx_comp"], rows["vy_comp"] = sights.T[:2] * over_ground
        rows["dyn_prop"] = np.where(
            abs(over_ground) < STILL_MPS, STATIONARY, np.where(over_ground < 0, ONCOMING, MOVING)
        )
        rows["id"], rows["rcs"] = np.where(ids < 2**15, ids, 0), found["RCS"][:count]
        rows["is_quality_valid"], rows["ambig_state"], rows["pdh0"] = 1, 3, 1  # valid, unambiguous and likely
        if not count:  # the devkit's sign for none
            rows = np.zeros(1, RADAR)
            rows["x"] = rows["y"] = rows["z"] = math.nan
        return [pcd_header(RADAR, len(rows)), rows.tobytes(), b"\n"]  # it also wants a byte after the last

    def _pose_at_start(self, sensor: Sensor) -> Floats:
        return self.labeller.mounts[sensor.name].poses([self.start_ns])[0, 0]

    @cached_property
    def _ego_at_start(self) -> Floats:
        """The pose of the vehicle that carries the lead sensor, or else of that sensor."""
        scene = self.run.sim.scene
        body = body_of(scene, self.run.rig, self.lead.path, {path for _, path in self.objects.values()})
        if body is None or not scene.moves(body):
            return self._pose_at_start(self.lead)
        axes = rigid.pose(body_axes(scene.stage.GetPrimAtPath(body)))
        return rigid.compose(scene.poses([body], [self.start_ns])[0, 0], axes)

    @cached_property
    def _tables(self) -> Tables:
        channels: dict[str, Channel] = {}
        for sensor in self.sensors:
            channels[sensor.name] = self.channel(sensor, {each.name for each in channels.values()})
        taken, blanks = {each.name for each in channels.values()}, blank_cameras(channels[self.lead.name].mount[:, 3])
        channels |= {key: blank for key, blank in blanks.items() if blank.name not in taken}
        scene = SCENE if self.options.sequence is None else self.options.sequence
        return Tables(self.digest, scene, channels, self.lead.name, self.labeller, self._categories, self._panoptic)

    @cached_property
    def _categories(self) -> list[int]:
        """By class id."""
        return [NUSCENES.index(each) for each in self.classes.column("nuscenes")]

    @cached_property
    def _panoptic(self) -> dict[int, int]:
        """By object. Past 999 of one class, the instances' numbers repeat."""
        counts, found = Counter[int](), {}
        for number, (class_id, _) in self.objects.items():
            category = self._categories[class_id]
            found[number] = category * PER_CLASS + (counts[category] % (PER_CLASS - 1) + 1) * (category in THINGS)
            counts[category] += 1
        return found
