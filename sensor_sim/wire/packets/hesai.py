"""Hesai's packets, and its angle files. The layouts and times are those that its SDK and Nebula read."""

import hashlib
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.messages import FOREIGN_TYPES
from sensor_sim.wire.packets.parts import (
    FINE_PER_DEG,
    Clock,
    Counter,
    Part,
    Pixels,
    Source,
    checked,
    constant,
    hundredths_of_a_degree,
    range_and_reflectivity,
    size_of,
)
from sensor_sim.wire.packets.unit import Envelope, Protocol, Unit

FOREIGN_TYPES |= {
    "pandar_msgs/msg/PandarPacket": "builtin_interfaces/Time stamp, uint8[1500] data, uint32 size",
    "pandar_msgs/msg/PandarScan": "std_msgs/Header header, PandarPacket[] packets",
    "hesai_ros_driver/msg/UdpPacket": "builtin_interfaces/Time stamp, uint8[] data, uint32 size",
    "hesai_ros_driver/msg/UdpFrame": "std_msgs/Header header, UdpPacket[] packets",
}
MESSAGE_PACKAGES = "pandar_msgs", "hesai_ros_driver"
_FIRST, _STRONGEST, _LAST_AND_STRONGEST, _FIRST_AND_LAST = b"\x33", b"\x37", b"\x39", b"\x3b"
_HAS_SEQUENCE, _HAS_IMU, _HAS_SAFETY, _HAS_SIGNATURE, _HAS_CONFIDENCE = 1, 2, 4, 8, 16  # a header's flags
_FACTORY, _SEQUENCE = b"\x42", Counter(4, Source.SEQUENCE)
_MIRROR_FACES, _FIRST_FACE_DEG = 3, 30


class _Model(NamedTuple):
    pattern: str  # in its name, with only letters and digits left
    declare: Callable[["_Packet"], list[Part]]
    lasers: int
    blocks: int
    first_laser_ns: int  # after its block's azimuth is read: the least time in Hesai's firetime file
    stamp_ns: int = 0  # after the last block's azimuth is read, or the first block's
    stamps_first_block: bool = False
    step_mm: int = 4


class _Packet:
    """The parts that the models share."""

    def __init__(self, unit: Unit, model: _Model) -> None:
        self.model, self.returns = model, unit.returns
        self.firings, self.rpm = model.blocks // unit.returns, round(60 * unit.rate_hz)
        self.clock = Clock(0 if model.stamps_first_block else self.firings - 1, model.stamp_ns - model.first_laser_ns)
        self.mode = _LAST_AND_STRONGEST if unit.returns == 2 else _STRONGEST
        self.speed, self.microseconds = constant(2, self.rpm % 2**16), self.clock.counter(4, 1000, 10**6)

    def header(self, version: tuple[int, ...], flags: int, first_block: int = 1) -> bytes:
        """`first_block` says which return that block has, of two: 1 is the last, and 2 the other."""
        model, is_dual = self.model, self.returns == 2
        fields = model.lasers, model.blocks, first_block * is_dual, model.step_mm, self.returns, flags
        return b"\xee\xff" + bytes(version).ljust(4, b"\0") + bytes(fields)

    def body(
        self, pixel_bytes: int, lead: Callable[[int], list[Part]] | None = None, last_first: bool = True
    ) -> list[Part]:
        """`lead` gives what comes before the pixels of a firing's blocks, if that is not just the azimuth."""
        parts: list[Part] = []
        for firing in range(self.firings):
            for echo in range(self.returns)[:: 1 if last_first else -1]:
                parts += lead(firing) if lead else [hundredths_of_a_degree(firing)]
                parts.append(Pixels(firing, range(self.model.lasers), range_and_reflectivity(echo, pixel_bytes)))
        return parts

    def date(self, two_digit_year: bool = False) -> list[Part]:
        day = Counter(3, Source.DATE, self.clock.firing, add=self.clock.delay_ns)
        year = day._replace(size=1, divisor=1 << 16, modulus=100 if two_digit_year else 256)
        units = (3600, 24), (60, 60), (1, 60)
        return [year, day._replace(size=2), *(self.clock.counter(1, each * NS_PER_S, most) for each, most in units)]

    def safety(self) -> list[Part]:
        """The state is normal, with no fault. Its counter moves every 5 ms, or a driver takes the lidar to be stuck."""
        return [b"\x01", *checked(self.clock.counter(1, 5_000_000, 8)._replace(base=1 << 5), bytes(11))]


def _pandar_tail(packet: _Packet) -> list[Part]:
    return [bytes(8), packet.speed, packet.microseconds, packet.mode, _FACTORY, *packet.date(two_digit_year=True)]


def _pandar40(packet: _Packet) -> list[Part]:
    return [*packet.body(3, lambda firing: [b"\xff\xee", hundredths_of_a_degree(firing)]), *_pandar_tail(packet)]


def _pandar64(packet: _Packet) -> list[Part]:
    header = b"\xee\xff" + bytes([packet.model.lasers, packet.model.blocks, 0, packet.model.step_mm, 0, 0])
    return [header, *packet.body(3), *_pandar_tail(packet), _SEQUENCE]


def _xt(packet: _Packet) -> list[Part]:
    tail = bytes(10), packet.mode, packet.speed, *packet.date(), packet.microseconds, _FACTORY, _SEQUENCE
    return [packet.header((6, 1), _HAS_SEQUENCE), *packet.body(4), *tail]


def _qt64(packet: _Packet) -> list[Part]:
    mode = _FIRST_AND_LAST if packet.returns == 2 else _FIRST  # it has no mode for the strongest
    tail = bytes(10), packet.speed, packet.microseconds, mode, _FACTORY, *packet.date(), _SEQUENCE
    return [packet.header((3, 1), _HAS_SEQUENCE), *packet.body(4, last_first=False), *tail]


def _qt128(packet: _Packet) -> list[Part]:
    header = packet.header((3, 2, 3), _HAS_SEQUENCE | _HAS_SAFETY | _HAS_SIGNATURE | _HAS_CONFIDENCE)
    tail = bytes(12), packet.mode, packet.speed, *packet.date(), packet.microseconds, _FACTORY, _SEQUENCE
    return [header, *checked(*packet.body(4)), *packet.safety(), *checked(*tail), bytes(32)]


def _pandar128(packet: _Packet, status_version: int = 0) -> list[Part]:
    header, standard_mode = packet.header((1, 4, status_version), _HAS_SEQUENCE | _HAS_IMU | _HAS_SAFETY), b"\x02"
    tail = bytes(11), standard_mode, packet.mode, packet.speed, *packet.date(), packet.microseconds, _FACTORY, _SEQUENCE
    return [header, *checked(*packet.body(3)), *packet.safety(), *checked(*tail, bytes(22))]


def _ot128(packet: _Packet) -> list[Part]:
    return _pandar128(packet, status_version=128)  # by which the SDK tells the two apart


def _jt128(packet: _Packet) -> list[Part]:
    header, speed = packet.header((1, 4, 137), _HAS_SEQUENCE | _HAS_CONFIDENCE), constant(2, 10 * packet.rpm % 2**16)
    tail = bytes(12), packet.mode, speed, *packet.date(), packet.microseconds, _FACTORY, _SEQUENCE
    return [header, *checked(*packet.body(4)), *checked(*tail)]


def _at128(packet: _Packet) -> list[Part]:
    def azimuth(firing: int) -> list[Part]:
        return [hundredths_of_a_degree(firing)._replace(add=0), Counter(1, Source.AZIMUTH, firing)]

    speed = constant(2, round(10 * packet.rpm / _MIRROR_FACES) % 2**15)  # of the mirror, in tenths
    seconds = [packet.clock.counter(1, NS_PER_S << 8 * byte) for byte in reversed(range(5))]
    tail = checked(bytes(18), speed, packet.microseconds, packet.mode, _FACTORY, b"\0", *seconds, _SEQUENCE)
    header = packet.header((4, 3), _HAS_SEQUENCE | _HAS_SIGNATURE | _HAS_CONFIDENCE)
    return [header, *checked(*packet.body(4, azimuth)), *tail, bytes(32)]


_MODELS = {
    "Pandar40P": _Model("pandar40", _pandar40, 40, 10, -54_670, 28_580),
    "Pandar64": _Model("pandar64", _pandar64, 64, 6, -54_668, 42_580),
    "XT32M2X": _Model("xt32m", _xt, 32, 6, 6000, step_mm=5),
    "PandarXT-32": _Model("xt32", _xt, 32, 8, 6000),
    "PandarXT-16": _Model("xt16", _xt, 16, 8, 6000),
    "QT128": _Model("qt128", _qt128, 128, 2, 600, -9000, stamps_first_block=True),
    "PandarQT": _Model("pandarqt|qt64", _qt64, 64, 4, 2310, -25_710, stamps_first_block=True),
    "OT128": _Model("ot128", _ot128, 128, 2, 0),
    "Pandar128": _Model("pandar128", _pandar128, 128, 2, 776, -3148),
    "JT128": _Model("jt128", _jt128, 128, 2, 1200, 1_888_000),
    "AT128": _Model("at128", _at128, 128, 2, 0, 50_915),
}


def protocol(unit: Unit, message_package: str) -> Protocol:
    model = _model(unit)
    packet, has_mirror = _Packet(unit, model), model.declare is _at128
    parts = model.declare(packet)
    lead_deg = float(unit.turn_deg(model.first_laser_ns))
    start_deg = unit.start_deg + 90 - lead_deg  # Hesai's azimuth starts at +Y
    if has_mirror and (start_deg + unit.fired_ticks * float(360 / unit.ticks_per_scan) % 360).max(initial=0) >= 240:
        raise unit.refuse("one face of its mirror sees only the first 240 degrees of a turn; narrow its azimuth window")
    files = {".csv": _angle_file(unit, unit.fired_deg + lead_deg)}
    if has_mirror:
        files = {".dat": _mirror_file(unit)}
    elif (unit.fired_deg != unit.azimuth_deg).any() and model.declare is not _qt128:  # a real one has two sequences
        files[".with_firetimes.csv"] = _angle_file(unit, unit.azimuth_deg)
    return Protocol(
        parts=parts,
        envelope=_envelope(message_package, packet.clock, size_of(parts)),
        port=2368,
        range_step_m=model.step_mm / 1000,
        files=files,
        start_deg=_FIRST_FACE_DEG + start_deg / 2 if has_mirror else start_deg,
        mirror_faces=_MIRROR_FACES * has_mirror,
    )


def _model(unit: Unit) -> _Model:
    name = re.sub(r"[\W_]", "", unit.title.lower())
    if "jt16" in name:
        raise unit.refuse("a real one has a serial port, and sends no UDP")
    model = next((each for each in _MODELS.values() if re.search(each.pattern, name)), None)
    if model is None:
        raise unit.refuse(f"its marketName is none of {', '.join(_MODELS)}")
    if unit.lasers != model.lasers:
        raise unit.refuse(f"a real one has {model.lasers} lasers, and it has {unit.lasers}")
    if unit.radius_m or unit.left_m.any() or unit.up_m.any():
        raise unit.refuse("a Hesai's angle file has no place for beams that start off the origin")
    return model


def _envelope(package: str, clock: Clock, size: int) -> Envelope:
    stamp, length = clock.ros_time(), constant(4, size)
    if package == "hesai_ros_driver":
        return Envelope(f"{package}/msg/UdpFrame", "lidar_packets", [*stamp, length], [bytes(-size % 4), length])
    return Envelope("pandar_msgs/msg/PandarScan", "pandar_packets", stamp, [bytes(1500 - size), length])


def _angle_file(unit: Unit, azimuth_deg: NDArray[np.float64]) -> bytes:
    rows = (f"{k + 1},{unit.elevation_deg[k]:.4f},{azimuth_deg[k]:.4f}\n" for k in range(unit.lasers))
    return "".join(["Channel,Elevation,Azimuth\n", *rows]).encode()


def _mirror_file(unit: Unit) -> bytes:
    """An AT128's correction file, version 1.5, for flat faces that bend no line."""
    starts_deg = _FIRST_FACE_DEG + np.arange(_MIRROR_FACES) * 360 / _MIRROR_FACES
    angles_deg = np.concatenate([starts_deg, np.roll(starts_deg, -1), -unit.fired_deg, unit.elevation_deg])
    header = struct.pack("<2s5B8xB", b"\xee\xff", 1, 5, unit.lasers, _MIRROR_FACES, _MIRROR_FACES, 1)
    content = header + np.rint(angles_deg * FINE_PER_DEG).astype("<i4").tobytes() + bytes(2 * unit.lasers * 180)
    return content + hashlib.sha256(content).digest()
