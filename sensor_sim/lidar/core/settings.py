"""Reading a core lidar's attributes: Isaac Sim's older names, and the rules that tie attributes together."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.core.attributes import CORE, HEAD, ISAAC, MAX_STATES, PHYSICS, SHARED, STATES
from sensor_sim.lidar.profile import MAX_BEAMS
from sensor_sim.sensors.attributes import Authored, Values
from sensor_sim.sensors.schedule import NS_PER_S, Schedule

_LEAST_RATE_HZ = Fraction("0.466")  # a longer scan overflows TimeOffsetNs
_MAX_PRISMS = 8
_WHOLE_TICKS_WITHIN = 2e-6  # relative: enough for a step typed to six digits, such as 0.333333
_FASTER_MOTOR = "rotPatternFiringResDeg must grow in step with frameRate"
_REQUIRED = "azimuthDeg", "elevationDeg", "fireTimeNs", "channelId"
_IDEAL = {
    "rayType": "IDEALIZED",
    "rangeAccuracyM": 0,
    **dict.fromkeys(("azimuthErrorMean", "azimuthErrorStd", "elevationErrorMean", "elevationErrorStd"), 0),
    **dict.fromkeys(("originErrorMean", "originErrorStd"), np.zeros(3)),
}


@dataclass(frozen=True)
class Settings:
    """A core lidar's attributes under their current names, checked against each other."""

    schedule: Schedule
    core: Values
    states: list[Values]
    head: Values
    physics: Values

    @classmethod
    def read(cls, authored: Authored) -> "Settings":
        from_isaac = is_from_isaac(authored)
        authored = _with_current_names(authored) if from_isaac else authored
        states = STATES.read_instances(authored, MAX_STATES)
        core, head, physics = CORE.read(authored), HEAD.read(authored), PHYSICS.read(authored)
        if physics.physics == "ideal":
            vars(core).update(_IDEAL)
            head.rangeNoiseM = 0
        settings = cls(Schedule.read(SHARED, authored), core, states, head, physics)
        if settings.schedule.period_ns > NS_PER_S / _LEAST_RATE_HZ:
            raise SHARED.read(authored).refuse("frameRate", f"must be at least {float(_LEAST_RATE_HZ)} Hz, or 0")
        if (rows := len(states) * settings.core.numberOfEmitters) > MAX_BEAMS:
            raise SensorSimError(f"{authored.path}: its states hold {rows:,} emitters; the limit is {MAX_BEAMS:,}")
        settings._check_states()
        settings._check_ranges()
        settings._check_prisms()
        if not from_isaac:  # Isaac Sim's own solid-state example breaks this rule
            settings._check_lines()
        return settings

    @property
    def rotary(self) -> bool:
        return bool(self.core.scanType == "ROTARY")

    @property
    def ticks_per_scan(self) -> Fraction:
        if not self.rotary:
            return Fraction(1)
        ticks = 360 / Fraction(str(np.float32(self.core.rotPatternFiringResDeg)))  # the decimal that was typed
        return Fraction(round(ticks)) if abs(ticks - round(ticks)) <= _WHOLE_TICKS_WITHIN * ticks else ticks

    def _check_states(self) -> None:
        core, count = self.core, self.core.numberOfEmitters
        tick_ns = math.ceil(self.schedule.period_ns / self.ticks_per_scan)
        for state in self.states:
            for name in (attribute.name for attribute in STATES.attributes if attribute.type.endswith("[]")):
                length = len(getattr(state, name))
                if length != count and (length or name in _REQUIRED):
                    raise state.refuse(name, f"has {length} values, but numberOfEmitters is {count}")
            if (np.diff(state.fireTimeNs) < 0).any():
                raise state.refuse("fireTimeNs", "must never decrease")
            if self.schedule.rate_is_set and state.fireTimeNs[-1] > tick_ns:
                span = f"one tick of {tick_ns} ns; {_FASTER_MOTOR}" if self.rotary else f"one scan of {tick_ns} ns"
                raise state.refuse("fireTimeNs", f"ends at {state.fireTimeNs[-1]}, after {span}")
        distinct = len(np.unique(np.concatenate([state.channelId for state in self.states])))
        if distinct > core.numberOfChannels:
            raise core.refuse("numberOfChannels", f"must be at least the {distinct} distinct values of channelId")
        if not self.rotary and core.numberOfChannels < count:
            raise core.refuse("numberOfChannels", f"must be at least numberOfEmitters, {count}, when solid state")

    def _check_ranges(self) -> None:
        core, windows = self.core, max(self.core.rangeCount, 1)
        if core.farRangeM <= max(core.nearRangeM, core.rangeOffsetM):
            raise core.refuse("farRangeM", "must be above nearRangeM and rangeOffsetM")
        for name in ("rangesMinM", "rangesMaxM"):
            if len(getattr(core, name)) not in (0, windows):
                raise core.refuse(name, f"must have one value for each of rangeCount's {windows} windows")
        if core.rangesMinM.size and core.rangesMaxM.size and (core.rangesMinM > core.rangesMaxM).any():
            raise core.refuse("rangesMaxM", "must not be below rangesMinM")
        for state in self.states:
            if (state.rangeId >= windows).any():
                raise state.refuse("rangeId", f"must be below rangeCount's {windows} windows")

    def _check_lines(self) -> None:
        core = self.core
        for state in self.states:
            if (state.bank >= core.numLines).any():
                raise state.refuse("bank", f"must be below numLines, {core.numLines}")
        if self.rotary or not (core.numLines or core.numRaysPerLine.size):
            return
        if len(core.numRaysPerLine) != core.numLines or core.numRaysPerLine.sum() != core.numberOfEmitters:
            rule = f"must have numLines, {core.numLines}, values that add up to numberOfEmitters"
            raise core.refuse("numRaysPerLine", f"{rule}, {core.numberOfEmitters}")

    def _check_prisms(self) -> None:
        if getattr(self.head, "raster:sweeps") > (self.ticks_per_scan if self.rotary else 0):
            raise self.head.refuse("raster:sweeps", "needs a ROTARY lidar, with a tick for each sweep")
        prisms = len(getattr(self.head, "sweep:rateHz"))
        if prisms > _MAX_PRISMS or (prisms and not self.rotary):
            raise self.head.refuse("sweep:rateHz", f"needs a ROTARY lidar, and has at most {_MAX_PRISMS} values")
        for name in ("sweep:azimuthDeg", "sweep:elevationDeg"):
            if len(getattr(self.head, name)) != prisms:
                raise self.head.refuse(name, f"must have as many values as sweep:rateHz, {prisms}")


def is_from_isaac(authored: Authored) -> bool:
    """Whether a prim uses a name that only Isaac Sim has. Nothing else on it tells that its axes differ."""
    return any(name in authored.values for name, _ in ISAAC.named(authored))


def _with_current_names(authored: Authored) -> Authored:
    old = vars(ISAAC.read(authored))

    def first_authored(*names: str) -> Any:
        """The first of these that is authored and not 0, or else the first one's default."""
        return next((old[n] for n in names if ISAAC.prefix + n in authored.values and old[n]), old[names[0]])

    current: dict[str, Any] = {SHARED.prefix + "frameRate": first_authored("Core:scanRateBaseHz", "tickRate")}
    period_ns = Schedule.read(SHARED, authored.edited(current).edited(authored.values)).period_ns
    tick_rate_hz = first_authored("Core:patternFiringRateHz", "Core:reportRateBaseHz")
    current |= {
        CORE.prefix + "rotPatternFiringResDeg": min(360, 360 * float(NS_PER_S / period_ns) / tick_rate_hz),
        CORE.prefix + "includeInvalidPoints": old["Core:skipDroppingInvalidPoints"],
        CORE.prefix + "partialOutputs": not old["Core:accumulateOutputs"],
    }
    return authored.edited(current).edited(authored.values)
