"""A spinning lidar as its packets describe it, and what a vendor's module makes of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.core.settings import Settings
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.wire.driver import name_of
from sensor_sim.wire.packets.parts import Part, Pixels


class Unit:
    """One spinning lidar. Its arrays go by laser, in the order of the channel ids, and its angles run clockwise."""

    def __init__(self, product: Product) -> None:
        """Raises SensorSimError if the lidar does not fire as a real spinning one does."""
        self.title = name_of(product)
        self.profile: LidarProfile = product.profile
        if self.profile.has_tile_outputs or not self.profile.rotary:
            raise self.refuse("it is not a core lidar whose scanType is ROTARY")
        assert product.accepted is not None
        self.settings = settings = Settings.read(product.accepted)
        core, head, state = settings.core, settings.head, settings.states[0]
        is_steered = (
            len(getattr(head, "sweep:rateHz")) or getattr(head, "sweep:spinHz") or getattr(head, "raster:sweeps")
        )
        for is_faulty, reason in (
            (self.profile.instant, "it fires all at once; give it a frameRate, and turn instantLidar off"),
            (self.profile.partial, "packets are made from whole scans; turn partialOutputs off"),
            (core.rotationDirection != "CW", "a real one turns clockwise; set rotationDirection to CW"),
            (core.maxReturns > 2, f"they hold two returns at most, and maxReturns is {core.maxReturns}"),
            (len(settings.states) > 1 or is_steered, "its beams change their angles from one firing to the next"),
            (len(np.unique(state.channelId)) < core.numberOfEmitters, "its emitters share a channelId"),
        ):
            if is_faulty:
                raise self.refuse(reason)
        self.emitters = np.argsort(state.channelId)  # of each laser
        self.lasers, self.returns, self.rate_hz = len(self.emitters), core.maxReturns, settings.schedule.rate_hz
        self.ticks_per_scan: Fraction = settings.ticks_per_scan
        self.start_deg = float(core.startAzimuthOffsetDeg)
        self.radius_m = float(head.beamOriginRadiusM)
        self.elevation_deg, self.azimuth_deg, self.fire_ns, self.left_m, self.up_m = (
            np.resize(getattr(state, name), self.lasers).astype(float)[self.emitters]
            for name in ("elevationDeg", "azimuthDeg", "fireTimeNs", "horOffsetM", "vertOffsetM")
        )

    def refuse(self, reason: str) -> SensorSimError:
        return SensorSimError(f"there are no packets for this {self.title}: {reason}")

    def turn_deg(self, time_ns: NDArray[np.float64] | float) -> NDArray[np.float64]:
        """How far the head turns in some time."""
        return np.multiply(time_ns, 360 * self.rate_hz / 1e9)

    @property
    def fired_deg(self) -> NDArray[np.float64]:
        """Where each laser looks as it fires, from where the head was as the firing began."""
        return self.azimuth_deg + self.turn_deg(self.fire_ns * self.settings.head.turnsWhileFiring)

    @cached_property
    def fired_ticks(self) -> NDArray[np.int64]:
        """The ticks of scan 0 that are within the azimuth window."""
        return np.unique(self.profile.firing(0).table.tick)


class Envelope(NamedTuple):
    """What a driver's message puts around each packet. The kernels write that too, so no packet is ever copied."""

    message_type: str
    topic_end: str
    head: Sequence[Part]
    tail: Sequence[Part] = ()
    padding: int = 0  # after the tail, of all but a sequence's last element


@dataclass(frozen=True, eq=False)
class Protocol:
    """All that one unit sends."""

    parts: Sequence[Part]
    envelope: Envelope
    port: int
    range_step_m: float
    files: dict[str, bytes]  # what its decoders need to know of it, by the end of each file's name
    farthest_first: bool = True  # of two returns, and a lone one is sent as both; else they keep the lidar's order
    range_offsets_m: NDArray[np.float64] | float = 0  # added to each laser's range
    start_deg: float = 0  # the azimuth that is sent for a scan's start
    mirror_faces: int = 0  # the azimuth is then that of a mirror, which takes another face for each scan
    metadata: str = field(default="", repr=False)  # that the driver takes from a topic

    @cached_property
    def firings(self) -> int:
        """How many firings one packet holds."""
        return 1 + max(part.firing for part in self.parts if isinstance(part, Pixels))
