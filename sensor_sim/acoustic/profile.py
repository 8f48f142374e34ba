"""An ultrasonic sensor's validated settings."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from sensor_sim.acoustic import air
from sensor_sim.acoustic.arguments import BINS, LEAD, SAMPLES
from sensor_sim.acoustic.attributes import ACOUSTIC_TABLE, RANGING_TABLE, SHARED_TABLE
from sensor_sim.acoustic.sequences import Sequence, Topology
from sensor_sim.errors import SensorSimError
from sensor_sim.rigid import Floats
from sensor_sim.sensors.attributes import Authored, Values
from sensor_sim.sensors.reference import Reference, read_axes
from sensor_sim.sensors.schedule import Schedule

MAX_RAYS = 2**22  # of one ping
_NOMINAL_MEMBRANE_M = 0.03
_HALF_HEIGHT_WIDTH = math.sqrt(8 * math.log(2))  # of a Gaussian, in standard deviations
_WIDEST_PULSE = 80  # its standard deviation, in samples
_NARROWEST = 300  # the greatest `narrowness`
_DEFAULT_WITH_INTERFERENCE = ("pulsePower", "gainCoeffs", "directivityCoeffs")


@dataclass(frozen=True, eq=False)
class AcousticProfile:
    schedule: Schedule
    axes: str
    values: Values
    ranging: Values
    topology: Topology
    reference = Reference()

    def sequence(self, scan: int) -> Sequence:
        return self.topology.sequences[scan % len(self.topology.sequences)]

    def instants_ns(self, scan: int) -> list[int]:
        """When a frame's pings fire, with each time given once."""
        return sorted({self.schedule.start_ns(scan) + ping.time_ns for ping in self.sequence(scan).pings})

    def due_ns(self, scan: int) -> int:
        """A frame is complete at the end of its period, unless a ping fires later."""
        return max(self.schedule.start_ns(scan + 1), self.schedule.start_ns(scan) + self._last_ping_ns)

    def next_scan(self, now_ns: int) -> int:
        """The first that is not complete at a time."""
        return min(self.schedule.scan_at(now_ns), self.schedule.first_from(now_ns - self._last_ping_ns + 1))

    def delivery_ns(self, stamp_ns: int) -> int | None:
        scan = self.schedule.first_from(stamp_ns)
        return self.due_ns(scan) if self.schedule.start_ns(scan) == stamp_ns and self.schedule.runs(scan) else None

    @cached_property
    def _last_ping_ns(self) -> int:
        return max(sequence.pings[-1].time_ns for sequence in self.topology.sequences)

    @property
    def speed_mps(self) -> float:
        return air.speed_mps(self.ranging.temperatureC)

    @property
    def wavenumber(self) -> float:
        return float(math.tau * self.values.centerFrequency / self.speed_mps)

    @property
    def spans_deg(self) -> tuple[float, float]:
        """Of the traced lobe. Nothing leaves behind a membrane."""
        return min(self.values.azSpanDeg, 180), self.values.elSpanDeg

    @property
    def rays(self) -> tuple[int, ...]:
        """Across and up. A narrow beam gets more than were asked for, so that a few lie side by side in it."""
        per_deg = max(self.values.raysPerDeg, 2 * math.radians(self.narrowness))
        return tuple(math.ceil(span * per_deg) for span in self.spans_deg)

    @property
    def narrowness(self) -> float:
        """The phase from the membrane's centre to its rim, along its longer axis. The beam is 3.2 / that wide."""
        return float(self.wavenumber * self.values.membraneDiameter / 2 * max(self.ranging.beamAspect, 1))

    @property
    def pulse_samples(self) -> float:
        """The standard deviation of an echo's envelope. Samples would miss a shorter one."""
        values = self.values
        duration_s = max(1 / values.bandwidth, values.pulseDuration * (values.signalMode.upper() == "AM"))
        return float(np.clip(duration_s / _HALF_HEIGHT_WIDTH / values.sampleDuration, 1, _WIDEST_PULSE))

    @property
    def sample_m(self) -> float:
        """The range from one sample to the next, as the sensor reckons it."""
        return float(air.NOMINAL_SPEED_MPS * self.values.sampleDuration / 2)

    @property
    def max_range_m(self) -> float:
        return float(self.ranging.maxRangeM or (SAMPLES + 1) * self.sample_m)

    @property
    def bin_ranges_m(self) -> Floats:
        return np.maximum(np.arange(BINS) - LEAD + 1.5, 0) * self.sample_m

    @property
    def gains(self) -> Floats:
        """By bin: the amplitude of an echo that is as strong as the ping is at 1 m."""
        source = self.values.pulsePower * (self.values.membraneDiameter / _NOMINAL_MEMBRANE_M) ** 2
        return np.asarray(source * np.maximum(polyval(self.bin_ranges_m, self.values.gainCoeffs), 0))

    @property
    def thresholds(self) -> Floats:
        """By bin: the amplitude above which an echo is heard. Noise alone never is."""
        given_db = self.ranging.thresholdsDb
        levels_db = np.interp(self.bin_ranges_m, np.linspace(0, self.max_range_m, len(given_db)), given_db)
        return np.where(self.gains > 0, np.maximum(self.gains * 10 ** (levels_db / 20), self.values.noiseMax), np.inf)

    def directivity(self, sines: ArrayLike) -> Floats:
        """The amplitude, one way, at some sines of the angle off the axis."""
        if len(self.values.directivityCoeffs):
            return np.maximum(polyval(np.arcsin(np.minimum(sines, 1)), self.values.directivityCoeffs), 0)  # type: ignore[no-any-return]
        # A piston's 2 J1(x) / x, as the mean phasor over strips of its disc.
        x = self.wavenumber * self.values.membraneDiameter / 2 * np.asarray(sines)
        strips = 16 + int(x.max())
        angles = (np.arange(strips) + 0.5) * math.pi / strips
        return np.asarray(np.cos(np.outer(x, np.cos(angles))) @ np.sin(angles) ** 2 * 2 / strips)

    @cached_property
    def field_of_view_rad(self) -> float:
        """The width of the beam, to where an echo has fallen by 6 dB."""
        angles = np.linspace(0, math.radians(self.spans_deg[0] / 2), 512)
        echoes = self.directivity(np.sin(angles)) ** 2
        return float(2 * angles[np.argmax(np.append(echoes[:-1] < echoes[0] / 2, True))])


def read_profile(authored: Authored) -> AcousticProfile:
    values, ranging = ACOUSTIC_TABLE.read(authored), RANGING_TABLE.read(authored)
    if values.signalMode.upper() not in ("CHIRP", "AM"):
        raise values.refuse("signalMode", "must be CHIRP or AM")
    if values.noiseMax < values.noiseMin:
        raise values.refuse("noiseMax", f"must be at least noiseMin, which is {values.noiseMin:g}")
    for table, name in ((values, "gainCoeffs"), (ranging, "thresholdsDb")):
        if not len(getattr(table, name)):
            raise table.refuse(name, "must not be empty")
    if values.enableInterference:
        defaults = ACOUSTIC_TABLE.read(replace(authored, values={}))
        vars(values).update({name: getattr(defaults, name) for name in _DEFAULT_WITH_INTERFERENCE})
        values.noiseMin = values.noiseMax = 0

    topology = Topology.read(authored, values.enableInterference)
    profile = AcousticProfile(Schedule.read(SHARED_TABLE, authored), read_axes(authored), values, ranging, topology)
    if profile.narrowness > _NARROWEST:
        raise values.refuse("membraneDiameter", "is in metres, and gives a beam narrower than 0.6 degrees")
    if (rays := math.prod(profile.rays)) > MAX_RAYS:
        raise values.refuse("raysPerDeg", f"gives {rays:,} rays for each ping; the limit is {MAX_RAYS:,}")
    if ranging.maxRangeM > (last_m := (SAMPLES + 1) * profile.sample_m):
        raise ranging.refuse("maxRangeM", f"lies past the last sample, at {last_m:.3f} m; raise sampleDuration")
    if ranging.minRangeM >= profile.max_range_m:
        raise ranging.refuse("minRangeM", f"must be below the maximum range, which is {profile.max_range_m:.3f} m")
    return profile


def read_warnings(authored: Authored) -> list[str]:
    try:
        return Topology.read(authored, interferes=False).warnings
    except SensorSimError:  # `read_profile` reports it
        return []
