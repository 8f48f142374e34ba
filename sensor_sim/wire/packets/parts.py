"""The parts that a packet is declared with. A format lists them in order, and the kernels take their work from it."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from sensor_sim.sensors.schedule import NS_PER_S

FINE_PER_DEG = 25_600  # the unit of `Source.AZIMUTH`


class Source(IntEnum):
    """What is known of a firing, which is one shot of every laser."""

    TIME_NS = 0  # of its first laser
    AZIMUTH = 1  # of the head, clockwise
    NUMBER = 2  # counted from the first firing of scan 0
    SEQUENCE = 3  # of its packet
    DATE = 4  # three bytes, from the lowest: month, day, and years since 1900; `add` moves the instant
    FIRED = 5  # 0 outside the azimuth window


class Counter(NamedTuple):
    """A little-endian integer: `base` + (source x `factor` + `add`) // `divisor` % `modulus`, cut to its size."""

    size: int
    source: Source
    firing: int = 0  # among its packet's
    factor: int = 1
    add: int = 0
    divisor: int = 1
    modulus: int = 2**63 - 1
    base: int = 0


class Quantity(IntEnum):
    """What is known of a beam. Those that end in 2 are of its second return."""

    RANGE = 0
    REFLECTIVITY = 1
    SIGNAL = 2
    RANGE2 = 3
    REFLECTIVITY2 = 4
    SIGNAL2 = 5
    AMBIENT = 6


class Bits(NamedTuple):
    """A quantity's place in a pixel. It lies within one 32-bit word, and saturates."""

    quantity: Quantity
    first: int
    width: int
    dropped: int = 0  # its lowest bits that are not sent


class Pixel(NamedTuple):
    size: int
    fields: tuple[Bits, ...]


class Pixels(NamedTuple):
    """A pixel for each of these lasers."""

    firing: int
    lasers: range
    pixel: Pixel

    @property
    def size(self) -> int:
        return len(self.lasers) * self.pixel.size


class Checksum(NamedTuple):
    """The CRC-32/MPEG-2 of the bytes just before it."""

    covered: int
    size: int = 4


Part = bytes | Counter | Pixels | Checksum


class Clock(NamedTuple):
    """The instant that a packet's stamp gives: some time after one of its firings."""

    firing: int = 0
    delay_ns: int = 0

    def counter(self, size: int, unit_ns: int, modulus: int = 2**63 - 1) -> Counter:
        return Counter(size, Source.TIME_NS, self.firing, add=self.delay_ns, divisor=unit_ns, modulus=modulus)

    def ros_time(self) -> list[Part]:
        return [self.counter(4, NS_PER_S), self.counter(4, 1, NS_PER_S)]


def hundredths_of_a_degree(firing: int) -> Counter:
    return Counter(2, Source.AZIMUTH, firing, add=128, divisor=256, modulus=36_000)


def range_and_reflectivity(echo: int, size: int = 3) -> Pixel:
    """The pixel of a Velodyne or a Hesai."""
    range_ = Quantity.RANGE2 if echo else Quantity.RANGE
    reflectivity = Quantity.REFLECTIVITY2 if echo else Quantity.REFLECTIVITY
    return Pixel(size, (Bits(range_, 0, 16), Bits(reflectivity, 16, 8)))


def constant(size: int, value: int) -> bytes:
    return value.to_bytes(size, "little")


def checked(*parts: Part) -> list[Part]:
    return [*parts, Checksum(size_of(parts))]


def size_of(parts: Sequence[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.size for part in parts)


def placed(parts: Sequence[Part]) -> Iterator[tuple[int, Part]]:
    """Each part, with its offset in bytes."""
    offset = 0
    for part in parts:
        yield offset, part
        offset += size_of([part])
