"""Velodyne's packets: 12 blocks of 32 pixels, and the calibration file of velodyne_pointcloud."""

from itertools import product

import numpy as np
import yaml
from numpy.typing import NDArray

from sensor_sim.wire.messages import FOREIGN_TYPES
from sensor_sim.wire.packets.parts import Clock, Part, Pixels, hundredths_of_a_degree, range_and_reflectivity, size_of
from sensor_sim.wire.packets.unit import Envelope, Protocol, Unit

FOREIGN_TYPES |= {
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp, uint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header, VelodynePacket[] packets",
}
_BLOCKS, _BLOCK_BYTES, _BANK_LASERS = 12, 100, 32
_BANKS = b"\xff\xee", b"\xff\xdd", b"\xff\xcc", b"\xff\xbb"
_STRONGEST, _DUAL = 0x37, 0x39
_VLP16, _PUCK_HI_RES, _HDL32E, _VLP32C, _VLS128 = 0x22, 0x24, 0x21, 0x28, 0xA1
_HI_RES_TOP_DEG = 11  # a Puck Hi-Res looks up to 10 degrees, and a VLP-16 up to 15
_VLS128_STAMP_NS = 8700  # it stamps its fourth group of lasers
_US_PER_HOUR = 3600 * 10**6


def protocol(unit: Unit) -> Protocol:
    if unit.lasers not in (16, 32, 64, 128):
        raise unit.refuse(f"a Velodyne has 16, 32, 64 or 128 lasers, and it has {unit.lasers}")
    if unit.radius_m:
        raise unit.refuse("a Velodyne's calibration has no place for beamOriginRadiusM")
    model = _model(unit)
    clock, step_m = Clock(0, _VLS128_STAMP_NS * (model == _VLS128)), 0.004 if model in (_VLP32C, _VLS128) else 0.002
    blocks = _blocks(unit)
    mode = _DUAL if unit.returns == 2 else _STRONGEST
    factory = bytes([mode, model]) if model else bytes(2)  # an HDL-64E has its status there
    return Protocol(
        parts=[*blocks, bytes(_BLOCKS * _BLOCK_BYTES - size_of(blocks)), clock.counter(4, 1000, _US_PER_HOUR), factory],
        envelope=Envelope("velodyne_msgs/msg/VelodyneScan", "velodyne_packets", clock.ros_time(), padding=2),
        port=2368,
        range_step_m=step_m,
        files=_calibrations(unit, step_m),
        range_offsets_m=unit.up_m * np.sin(np.radians(unit.elevation_deg)),
        start_deg=unit.start_deg,
    )


def _model(unit: Unit) -> int:
    if unit.lasers == 16:
        return _PUCK_HI_RES if unit.elevation_deg.max() < _HI_RES_TOP_DEG else _VLP16
    if unit.lasers == 32:
        return _HDL32E if "hdl" in unit.title.lower() else _VLP32C
    return _VLS128 if unit.lasers == 128 else 0


def _blocks(unit: Unit) -> list[Part]:
    """A block holds two firings of 16 lasers, or one bank of a firing. The last return's comes before the other's."""
    banks, echoes = range(max(unit.lasers // _BANK_LASERS, 1)), range(unit.returns)
    firings_per_block = max(_BANK_LASERS // unit.lasers, 1)
    order = list(product(banks, echoes))
    if unit.lasers == 64:  # both banks of the strongest return, then both of the last
        order = [(bank, echo) for echo in reversed(echoes) for bank in banks]
    parts: list[Part] = []
    for group, (bank, echo) in product(range(_BLOCKS // len(order)), order):
        first, lasers = group * firings_per_block, range(unit.lasers)[bank * _BANK_LASERS :][:_BANK_LASERS]
        parts += _BANKS[bank], hundredths_of_a_degree(first)
        parts += (Pixels(first + k, lasers, range_and_reflectivity(echo)) for k in range(firings_per_block))
    return parts


def _calibrations(unit: Unit, step_m: float) -> dict[str, bytes]:
    """A laser's vertical offset is square to its beam for the ROS driver, and upright for velodyne-decoder."""
    elevation = np.radians(unit.elevation_deg)
    common = {
        "rot_correction": np.radians(unit.turn_deg(unit.fire_ns) - unit.fired_deg),  # decoders add the head's turn
        "vert_correction": elevation,
        "horiz_offset_correction": unit.left_m,
    }
    files = {".yaml": _yaml(step_m, **common, vert_offset_correction=unit.up_m * np.cos(elevation))}
    if unit.up_m.any():
        upright = {"vert_offset_correction": unit.up_m, "dist_correction": -unit.up_m * np.sin(elevation)}
        files[".velodyne_decoder.yaml"] = _yaml(step_m, **common, **upright)
    return files


def _yaml(step_m: float, **columns: NDArray[np.float64]) -> bytes:
    zeros = "dist_correction", "dist_correction_x", "dist_correction_y", "focal_distance", "focal_slope"
    rows = (np.column_stack(list(columns.values())).round(9) + 0.0).tolist()
    lasers = [
        {"laser_id": laser, **dict.fromkeys(zeros, 0.0), **dict(zip(columns, row, strict=True))}
        for laser, row in enumerate(rows)
    ]
    document = {"num_lasers": len(lasers), "distance_resolution": step_m, "lasers": lasers}
    return yaml.safe_dump(document, sort_keys=False).encode()
