"""What serialized messages hold, as arrays: the points of every layout, and images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.viewer.clouds import Cloud, Poses, placed, thinning
from sensor_sim.wire.encoder import POINT_CLOUD
from sensor_sim.wire.layouts.livox_custom import LivoxCustomEncoder
from sensor_sim.wire.layouts.radar_scan import RadarScanEncoder
from sensor_sim.wire.messages import CDR_START, header_of, typestore

LASER_SCAN, RANGE = "sensor_msgs/msg/LaserScan", "sensor_msgs/msg/Range"
LIVOX_CUSTOM, RADAR_SCAN = LivoxCustomEncoder.message_type, RadarScanEncoder.message_type
CLOUD_TYPES = (POINT_CLOUD, LASER_SCAN, LIVOX_CUSTOM, RADAR_SCAN)
POINT_TYPES = (*CLOUD_TYPES, RANGE)
ARC = np.linspace(-0.5, 0.5, 33)
FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}
FIELDS = {  # the drivers' names for each value, best first
    "intensity": ("reflectivity", "intensity"),
    "class": ("ClassId",),
    "velocity": ("RadialVelocityMs", "range_rate", "velocity"),
}
OFFSETS_NS = {"TimeOffsetNs": 1, "t": 1, "time_stamp": 1, "offset_time": 1, "time_offset_ns": 1, "time": NS_PER_S}
LONGEST_SCAN_NS = 10 * NS_PER_S
PIXELS = {  # by encoding
    "rgb8": ("u1", 3), "bgr8": ("u1", 3), "rgba8": ("u1", 4), "bgra8": ("u1", 4), "mono8": ("u1", 1), "8UC1": ("u1", 1),
    "mono16": ("u2", 1), "16UC1": ("u2", 1), "32SC1": ("i4", 1), "32FC1": ("f4", 1),
}  # fmt: skip


def cloud_of(
    type_name: str, data: bytes, poses: Poses, most: int = 2**31, is_radar: bool = False, is_deskewed: bool = False
) -> Cloud:
    """A message of one of `POINT_TYPES`, without its misses. `is_deskewed` is what its scan_info says."""
    stamp_ns, fields = header_of(data).stamp_ns, _fields(type_name, data)
    if absent := [axis for axis in "xyz" if axis not in fields]:
        raise ValueError(f"it has no field {absent[0]}")
    x, y, z = (fields[axis] for axis in "xyz")
    hits = np.flatnonzero(np.isfinite(x + y + z) & ((x != 0) | (y != 0) | (z != 0)))  # some drivers' misses are zeros
    hits = hits[thinning(len(hits), most)]
    offsets_ns = np.zeros(len(hits))
    if name := next((name for name in OFFSETS_NS if name in fields), None):
        offsets_ns = fields[name][hits] * float(OFFSETS_NS[name] * (not is_deskewed or name != "TimeOffsetNs"))
    elif "timestamp" in fields:  # Livox's is in nanoseconds, and the others' in seconds
        offsets_ns = fields["timestamp"][hits] * (1.0 if "line" in fields else 1e9) - stamp_ns
    times_ns = stamp_ns + np.where(abs(offsets_ns) < LONGEST_SCAN_NS, offsets_ns, 0).astype(np.int64)
    points = placed(np.stack([x[hits], y[hits], z[hits]]).T, times_ns, poses)
    values = {key: fields[name][hits] for key, names in FIELDS.items() for name in names[::-1] if name in fields}
    is_radar |= type_name == RADAR_SCAN or not fields.keys().isdisjoint(("RCS", "rcs"))
    return Cloud(is_radar, poses(np.array([stamp_ns]))[0], points, values)


def _fields(type_name: str, data: bytes) -> dict[str, NDArray[Any]]:
    if type_name == LIVOX_CUSTOM:  # an object for each point would take longer than the scan did
        end, record = header_of(data).end, LivoxCustomEncoder.format
        body = bytes(data[len(CDR_START) + end + -end % 8 + 20 :]) + b"\0"  # past `timebase` and four more words
        known = [column[:3] for column in record.columns]
        return _columns(np.frombuffer(body, np.uint8), known, record.step, len(body) // record.step)
    message = typestore().deserialize_cdr(data, type_name)
    if type_name == POINT_CLOUD:
        order = ">" if message.is_bigendian else "<"
        columns = [(each.name, order + FIELD_TYPES[each.datatype], each.offset) for each in message.fields]
        rows = message.data.reshape(message.height, message.row_step)[:, : message.width * message.point_step]
        return _columns(rows.ravel(), columns, message.point_step, message.height * message.width)
    if type_name == LASER_SCAN:
        beams = np.arange(len(message.ranges))
        is_hit = (message.range_min <= message.ranges) & (message.ranges < message.range_max)
        ranges = np.where(is_hit, message.ranges, 0)
        fields = _cartesian(ranges, message.angle_min + beams * message.angle_increment, 0 * beams)
        fields["time"] = beams * message.time_increment
        return fields | ({"intensity": message.intensities} if len(message.intensities) == len(beams) else {})
    if type_name == RANGE:  # the echo may have come from anywhere across the beam
        is_echo = message.min_range <= message.range <= message.max_range
        return _cartesian(np.full(len(ARC), message.range if is_echo else 0), ARC * message.field_of_view, 0 * ARC)
    returns = [(each.range, each.azimuth, each.elevation, each.doppler_velocity) for each in message.returns]
    *spherical, velocity = np.reshape(returns, (-1, 4)).T
    return _cartesian(*spherical) | {"velocity": velocity}


def _columns(data: NDArray[Any], columns: list[tuple[str, Any, int]], step: int, count: int) -> dict[str, NDArray[Any]]:
    return {name: np.ndarray(count, dtype, data[offset:], 0, (step,)) for name, dtype, offset in columns}


def _cartesian(range_m: NDArray[Any], azimuth: NDArray[Any], elevation: NDArray[Any]) -> dict[str, NDArray[Any]]:
    level = range_m * np.cos(elevation)
    return {"x": level * np.cos(azimuth), "y": level * np.sin(azimuth), "z": range_m * np.sin(elevation)}


def pixels_of(image: Any) -> NDArray[Any]:
    """An Image as [height, width] or [height, width, RGB or RGBA]."""
    if image.encoding not in PIXELS:
        raise ValueError(f"its encoding, {image.encoding}, is none of {', '.join(PIXELS)}")
    kind, channels = PIXELS[image.encoding]
    dtype = np.dtype((">" if image.is_bigendian else "<") + kind)
    strides = image.step, channels * dtype.itemsize, dtype.itemsize
    pixels = np.ndarray((image.height, image.width, channels), dtype, image.data, 0, strides).astype(kind)
    if image.encoding.startswith("bgr"):
        pixels[..., :3] = pixels[..., 2::-1].copy()
    return pixels[..., 0] if channels == 1 else pixels
