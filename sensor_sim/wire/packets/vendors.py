"""Which packets a sensor sends."""

import re
from dataclasses import dataclass
from typing import Any

from sensor_sim import rigid
from sensor_sim.engine import Engine
from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.registry import IMU_TYPE
from sensor_sim.rig import Rig
from sensor_sim.rig.mounts import pose_in_host
from sensor_sim.rig.names import host_of
from sensor_sim.rig.values import fill, one_of, setting, text
from sensor_sim.scene import Scene
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import Modality
from sensor_sim.sensors.reference import read_axes
from sensor_sim.wire.driver import is_made_by, name_of
from sensor_sim.wire.encoder import LayoutOptions
from sensor_sim.wire.packer import Packer
from sensor_sim.wire.packets import hesai, ouster, velodyne
from sensor_sim.wire.packets.stream import PacketStream
from sensor_sim.wire.packets.unit import Unit

_ISAAC_NAMES = {"velodyne": "VL[PS]", "ouster": r"OS[012]\b", "hesai": "XT.?32"}  # its profiles may name no vendor
_VENDOR_OF_OPTION = {"udp_profile_lidar": "ouster", "packet_messages": "hesai"}


def _address(value: Any) -> str:
    match = re.fullmatch(r"(?:udp://)?([\w.-]+|\[[\w:.%]+\]):(\d{1,5})", text(value), re.ASCII)
    if not match or not 0 < int(match[2]) < 2**16:
        raise ValueError("it must be HOST:PORT, such as 127.0.0.1:2368, with a port from 1 to 65535")
    return f"{match[1]}:{int(match[2])}"


def _ouster_profile(value: Any) -> str:
    return one_of(*map(str.lower, ouster.PROFILES))(value).upper()


@dataclass(frozen=True)
class UdpOptions(LayoutOptions):
    udp: str = setting("", _address, "HOST:PORT, to which the node also sends the packets")


@dataclass(frozen=True)
class PacketOptions(UdpOptions):
    udp_profile_lidar: str = setting("", _ouster_profile, "An Ouster's kind of packet")
    packet_messages: str = setting("", one_of(*hesai.MESSAGE_PACKAGES), "The package of a Hesai's messages")


def open_stream(packer: Packer, scene: Scene, product: Product, options: PacketOptions) -> PacketStream:
    """Raises SensorSimError if the sensor has no packets."""
    title = name_of(product) or "lidar"
    vendors = (each for each, model in _ISAAC_NAMES.items() if is_made_by(product, each) or re.match(model, title))
    if not (vendor := next(vendors, None)):
        raise SensorSimError(f"there are no packets for this {title}, only for a Velodyne, Ouster or Hesai")
    unit = Unit(product)
    for option, owner in _VENDOR_OF_OPTION.items():
        if getattr(options, option) and vendor != owner:
            raise SensorSimError(f"{option} is for {owner.title()}'s lidars, and this is a {unit.title}")
    if vendor == "ouster":
        path = product.sensor_paths[0]
        imu = built_in_imu(scene, path)
        axes = read_axes(Authored.of(scene.stage.GetPrimAtPath(imu)), "iso") if imu else ""
        imu_pose = pose_in_host(imu, axes, scene) if imu else rigid.IDENTITY
        protocol = ouster.protocol(unit, options.udp_profile_lidar, path, imu_pose)
    else:
        protocol = hesai.protocol(unit, options.packet_messages) if vendor == "hesai" else velodyne.protocol(unit)
    return PacketStream(packer, unit, protocol)


def built_in_imu(scene: Scene, path: str) -> str:
    """The path of the IMU that is built into a sensor, or nothing."""
    children = (each for each in scene.stage.GetPrimAtPath(path).GetChildren() if each.GetTypeName() == IMU_TYPE)
    return next((str(each.GetPath()) for each in children if host_of(str(each.GetPath()), [path])), "")


def open_streams(sim: Engine, rig: Rig) -> tuple[dict[str, PacketStream], list[str]]:
    """A stream for each lidar that runs, by its name and whatever its layout; and why the other lidars have none.

    Raises SensorSimError if no lidar has one.
    """
    names, packer = rig.names(sim.scene.sensor_paths), Packer(sim.backend)
    streams, refusals = dict[str, PacketStream](), dict[str, str]()
    for product in sim.products.values():
        if product.runs and product.model and product.model.modality == Modality.LIDAR:
            name = names[product.sensor_paths[0]]  # a lidar that has packets is never one of several tiles
            try:
                streams[name] = open_stream(packer, sim.scene, product, fill(PacketOptions, rig.settings(name).options))
            except SensorSimError as error:
                refusals[name] = f"{name}: {error}"
    if not streams:
        raise SensorSimError(listed(refusals.values(), "; ") or "no lidar runs here; add one with a rig")
    return streams, list(refusals.values())
