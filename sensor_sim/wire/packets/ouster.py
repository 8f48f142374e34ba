"""Ouster's packets, as firmware 3.0 sends them, and the metadata that describes them."""

import json
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.imu.profile import STANDARD_GRAVITY_MPS2
from sensor_sim.imu.scan import ImuScan
from sensor_sim.rigid import Floats
from sensor_sim.wire.messages import CDR_START, FOREIGN_TYPES
from sensor_sim.wire.packets.parts import Bits, Counter, Part, Pixel, Pixels, Quantity, Source, constant, size_of
from sensor_sim.wire.packets.unit import Envelope, Protocol, Unit

PACKET_MESSAGE = "ouster_sensor_msgs/msg/PacketMsg"
FOREIGN_TYPES[PACKET_MESSAGE] = "uint8[] buf"
LIDAR_PORT, IMU_PORT = 7502, 7503
_COLUMNS_PER_PACKET, _ENCODER_TICKS, _INITIALIZATION_ID, _LIDAR_PACKET = 16, 90_112, 1, 1
_MOST_LASERS = 128
_IMU_PACKET = np.dtype([("stamps_ns", "<u8", 3), ("acceleration_g", "<f4", 3), ("turning_deg_s", "<f4", 3)])


class _Profile(NamedTuple):
    pixel: Pixel
    returns: int = 1
    step_mm: int = 1


_RANGE, _REFLECTIVITY, _SIGNAL, _RANGE2, _REFLECTIVITY2, _SIGNAL2, _AMBIENT = Quantity
_WIDE = Bits(_REFLECTIVITY, 32, 8), Bits(_SIGNAL, 48, 16), Bits(_AMBIENT, 64, 16)
_NARROW = Bits(_RANGE, 0, 15), Bits(_REFLECTIVITY, 16, 8), Bits(_AMBIENT, 24, 8, dropped=4)
PROFILES = {
    "RNG19_RFL8_SIG16_NIR16": _Profile(Pixel(12, (Bits(_RANGE, 0, 19), *_WIDE))),
    "RNG15_RFL8_NIR8": _Profile(Pixel(4, _NARROW), step_mm=8),
    "RNG19_RFL8_SIG16_NIR16_DUAL": _Profile(Pixel(16, (
        Bits(_RANGE, 0, 19), Bits(_REFLECTIVITY, 24, 8), Bits(_RANGE2, 32, 19), Bits(_REFLECTIVITY2, 56, 8),
        Bits(_SIGNAL, 64, 16), Bits(_SIGNAL2, 80, 16), Bits(_AMBIENT, 96, 16),
    )), returns=2),
    "FUSA_RNG15_RFL8_NIR8_DUAL": _Profile(
        Pixel(8, (*_NARROW, Bits(_RANGE2, 32, 15), Bits(_REFLECTIVITY2, 48, 8))), returns=2, step_mm=8
    ),
    "LEGACY": _Profile(Pixel(12, (Bits(_RANGE, 0, 20), *_WIDE))),
}  # fmt: skip


def protocol(unit: Unit, profile_name: str, path: str, imu_pose: Floats) -> Protocol:
    """`path` is the sensor's, which gives it a serial number of its own."""
    _check(unit)
    name, serial = profile_name or _default_profile(unit), 990_000_000_000 + zlib.crc32(path.encode())
    profile = PROFILES[name]
    if profile.returns != unit.returns:
        raise unit.refuse(f"its udp_profile_lidar, {name}, needs maxReturns {profile.returns}, and not {unit.returns}")
    parts, metadata = _packet(unit, name, serial), _metadata(unit, name, serial, imu_pose)
    return Protocol(
        parts=parts,
        envelope=Envelope(PACKET_MESSAGE, "lidar_packets", [CDR_START, constant(4, size_of(parts))]),
        port=LIDAR_PORT,
        range_step_m=profile.step_mm / 1000,
        files={".json": metadata.encode()},
        farthest_first=False,
        range_offsets_m=unit.radius_m,
        metadata=metadata,
    )


def imu_payloads(scan: ImuScan) -> NDArray[np.uint8]:
    """[readings, 48]. They are few, and already on the host."""
    packets = np.empty(scan.count(), _IMU_PACKET)
    packets["stamps_ns"] = scan.stamps_ns[:, None]
    packets["acceleration_g"] = scan.arrays["LinearAcceleration"] / STANDARD_GRAVITY_MPS2
    packets["turning_deg_s"] = np.degrees(scan.arrays["AngularVelocity"])
    return packets.view(np.uint8).reshape(-1, _IMU_PACKET.itemsize)


def _check(unit: Unit) -> None:
    if unit.ticks_per_scan % _COLUMNS_PER_PACKET or unit.rate_hz % 1:
        mode = f"{float(unit.ticks_per_scan):g}x{unit.rate_hz:g}"
        raise unit.refuse(f"its mode would be {mode}, and an Ouster's is like 512x20, 1024x10 or 2048x10")
    if unit.lasers > _MOST_LASERS:
        raise unit.refuse(f"it has {unit.lasers} lasers, and a packet holds {_MOST_LASERS}")
    if unit.left_m.any() or np.ptp(unit.up_m):
        raise unit.refuse("an Ouster's metadata has no place for beams that start at different points")


def _default_profile(unit: Unit) -> str:
    step_mm = 8 if unit.settings.core.rangeResolutionM > 0.0079 else 1
    return next(name for name, each in PROFILES.items() if (each.returns, each.step_mm) == (unit.returns, step_mm))


def _packet(unit: Unit, profile_name: str, serial: int) -> list[Part]:
    columns, is_legacy = int(unit.ticks_per_scan), profile_name == "LEGACY"
    frame = Counter(2, Source.NUMBER, divisor=columns)
    body: list[Part] = []
    for firing in range(_COLUMNS_PER_PACKET):
        start = Counter(8, Source.TIME_NS, firing), Counter(2, Source.NUMBER, firing, modulus=columns)
        pixels = Pixels(firing, range(unit.lasers), PROFILES[profile_name].pixel)
        if is_legacy:
            encoder = Counter(4, Source.NUMBER, firing, _ENCODER_TICKS, divisor=columns, modulus=_ENCODER_TICKS)
            body += *start, frame, encoder, pixels, Counter(4, Source.FIRED, firing, factor=2**32 - 1)
        else:
            body += *start, Counter(2, Source.FIRED, firing), pixels
    if is_legacy:
        return body
    started, number = constant(3, _INITIALIZATION_ID), constant(5, serial)
    header: list[Part] = [constant(2, _LIDAR_PACKET), frame, started, number]
    if profile_name.startswith("FUSA"):
        header = [constant(1, _LIDAR_PACKET), started, frame._replace(size=4), bytes(3), number]
    return [*header, bytes(32 - size_of(header)), *body, bytes(32)]


def _metadata(unit: Unit, profile_name: str, serial: int, imu_pose: Floats) -> str:
    columns, ticks = int(unit.ticks_per_scan), unit.fired_ticks
    first, last = 0, columns - 1
    if 0 < len(ticks) < columns:  # the window starts after the widest gap
        gap = int(np.diff(ticks, append=ticks[0] + columns).argmax())
        first, last = int(ticks[(gap + 1) % len(ticks)]), int(ticks[gap])
    turn = np.radians(-unit.start_deg)
    cos, sin = (round(float(each), 9) + 0.0 for each in (np.cos(turn), np.sin(turn)))
    radius_mm, height_mm = round(unit.radius_m * 1000, 4), round(float(unit.up_m[0]) * 1000, 4)
    imu_mm = imu_pose * (1, 1, 1, 1000)
    series = next((digit for digit in "012" if f"os{digit}" in unit.title.lower().replace("-", "")), "1")
    formats = {
        "columns_per_packet": _COLUMNS_PER_PACKET,
        "udp_profile_lidar": profile_name,
        "udp_profile_imu": "LEGACY",
    }
    document = {
        "sensor_info": {
            "prod_line": f"OS-{series}-{unit.lasers}",
            "prod_pn": "sensor_sim",
            "prod_sn": str(serial),
            "build_rev": "v3.0.1",
            "image_rev": "ousteros-image-prod-bootes-v3.0.1",
            "build_date": "2023-02-09T00:00:00Z",
            "initialization_id": _INITIALIZATION_ID,
            "status": "RUNNING",
        },
        "config_params": {
            "lidar_mode": f"{columns}x{unit.rate_hz:g}",
            "azimuth_window": [360_000 * (columns - 1 - last) // columns, 360_000 * (columns - first) // columns],
            "operating_mode": "NORMAL",
            "signal_multiplier": 1,
            "timestamp_mode": "TIME_FROM_INTERNAL_OSC",
            "udp_port_lidar": LIDAR_PORT,
            "udp_port_imu": IMU_PORT,
            **formats,
        },
        "lidar_data_format": {
            "columns_per_frame": columns,
            "column_window": [first, last],
            "pixels_per_column": unit.lasers,
            "pixel_shift_by_row": np.rint(unit.fired_deg * columns / 360).astype(int).tolist(),
            **formats,
        },
        "beam_intrinsics": {
            "beam_altitude_angles": unit.elevation_deg.round(4).tolist(),
            "beam_azimuth_angles": unit.fired_deg.round(4).tolist(),
            "lidar_origin_to_beam_origin_mm": radius_mm,
            "beam_to_lidar_transform": [1, 0, 0, radius_mm, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1],
        },
        "lidar_intrinsics": {
            "lidar_to_sensor_transform": [cos, 0.0 - sin, 0, 0, sin, cos, 0, 0, 0, 0, 1, height_mm, 0, 0, 0, 1]
        },
        "imu_intrinsics": {"imu_to_sensor_transform": [*(imu_mm.round(5).ravel() + 0.0).tolist(), 0, 0, 0, 1]},
        "calibration_status": {"reflectivity": {"valid": True, "timestamp": "2023-02-09T00:00:00"}},
    }
    return json.dumps(document, indent=2) + "\n"
