"""A scan configuration as the numbers that the kernels work with."""

import math
from typing import Any

import numpy as np

from sensor_sim.compute import Backend
from sensor_sim.radar.arguments import RESPONSE_STEPS, Settings
from sensor_sim.radar.attributes import WINDOWS
from sensor_sim.radar.bins import LIGHT_MPS
from sensor_sim.radar.profile import RadarProfile, ScanConfig
from sensor_sim.radar.receiver import noise_power, threshold_snr
from sensor_sim.radar.settings.antenna import gain_table, window
from sensor_sim.rigid import Floats

_PHYSICAL_SCALE = 150
_ALIASED_RANGES = 4  # how many times `maxRangeM` echoes come from, when they alias
_FINE_CELLS = (4, 4, 16, 16)  # WAVEFORM: cells of the sparse cube in one resolution cell
_WINDOW_NAMES = ("windowFastTime", "windowSlowTime", "apertureWindowAzimuth", "apertureWindowElevation")
_ELEVATION_SINES = {"FULL_EL": (-1, 1), "POS_EL": (0, 1), "NO_EL": (0, 0)}
_NOISES = ("range", "velocity", "azimuthRad", "elevationRad")


def cube_cells(scan: ScanConfig) -> tuple[int, ...]:
    """The sparse cube's shape. WAVEFORM's counts are odd, which puts no edge at rest or at boresight."""
    if not scan.waveform:
        return scan.bins
    return tuple(fine * count + 1 for fine, count in zip(_FINE_CELLS, scan.samples, strict=True))


def _to_turns(scan: ScanConfig, entry: float, wavelength_m: float) -> Floats:
    """The 2 x 2 matrix from range and velocity to turns. In WAVEFORM, the phase steps of a sample and a chirp."""
    values = scan.values
    if not scan.waveform:
        return np.diag([1 / values.maxRangeM, 1 / (2 * entry)])
    per_sample = np.array([values.chirpBandwidth / LIGHT_MPS, values.chirpDuration / wavelength_m])
    per_chirp = np.array([values.frequencyStepBetweenChirps / LIGHT_MPS, entry / wavelength_m])
    return 2 * np.array([per_sample / values.fastTimeSamples, per_chirp])


def velocity_bounds_mps(settings: Settings) -> tuple[float, float]:
    slowest = -settings.closing_turns
    corners = [np.dot(settings.from_turns[2:], (fast, slow)) for fast in (0, 1) for slow in slowest + np.arange(2)]
    return min(corners), max(corners)


def forced_echo_arrives(scan: ScanConfig) -> bool:
    values = scan.values
    in_range = 0 <= values.debugForceRange < (math.inf if values.enableRangeAliasing else values.maxRangeM)
    limits = (math.pi / 2,) * 2 if values.enAngAliasing else scan.limits_rad
    in_view = abs(values.debugForceAz) <= limits[0] and abs(values.debugForceEl) <= limits[1]
    return bool(in_range and in_view and values.debugForceDetectionPower > 0)


def scan_settings(profile: RadarProfile, scan: ScanConfig, backend: Backend) -> Settings:
    """The kernels' settings for a scan configuration, less the matrices that `at_entry` adds for each firing."""
    values, wavelength_m = scan.values, profile.wavelength_m
    axes = _waveform_axes(scan, wavelength_m, backend) if scan.waveform else _fast_axes(scan)
    gains = np.array([gain_table(scan, side, wavelength_m) for side in ("tx", "rx")])
    peaks = np.maximum(gains.max(axis=(1, 2), keepdims=True), 1e-30)
    steps_rad = [2 * math.radians(half_deg) / count for half_deg, count in zip(scan.lit_deg, scan.rays, strict=True)]

    forced_m = max(values.debugForceRange, 0.01)
    link = wavelength_m**2 / (4 * math.pi) ** 3
    unit_m2, gain = 1.0, peaks.prod()
    if forced_echo_arrives(scan) and values.debugForceDetection:
        unit_m2, gain = values.debugForceDetectionPower * forced_m**4 / link, 1.0
    power_scale = np.clip(link * gain * unit_m2 * values.powerFactor, 1e-37, 1e30)

    integration_s = _integration_s(scan, wavelength_m)
    noise = noise_power(scan.receiver, integration_s) if profile.noise else 0.0
    threshold = max(values.cfarMinVal, noise * threshold_snr(scan.receiver))
    # Noise adds more than twice its RMS amplitude to an echo in one scan of 400.
    floor = max(math.sqrt(threshold) - 2 * math.sqrt(noise), math.sqrt(noise) / 3) ** 2 if noise else threshold

    lowest_dbsm, scale, deviation_db = values.rcsTuningCoefficients
    offset_db = 10 * math.log10(unit_m2 * values.powerFactor * scale / _PHYSICAL_SCALE)
    least_m2 = 10 ** (min(lowest_dbsm - offset_db - 6 * deviation_db, 300) / 10) if lowest_dbsm > -60 else 0
    # Rays this weak cannot add a tenth of the weakest detection, even if all that go into one bring as much.
    faint = 0.1 / max(9 * math.prod(axes["resolution"][1:]) / math.prod(steps_rad), 1)
    return Settings(
        **axes,
        **_cfar_window(profile, scan, axes),
        wavenumber=math.tau / wavelength_m,
        depth=profile.depth,
        rays=scan.rays,
        ray_steps_rad=steps_rad,
        lit_sines=np.sin(np.radians(scan.lit_deg)),
        faintest_m2=least_m2 * faint,
        faintest_at_1_m=min(threshold / power_scale * faint, 1e30),
        crossed_power=10 ** (-scan.receiver.multipathRejectionDb / 10),
        waveform=scan.waveform,
        cells=cube_cells(scan),
        bins=scan.bins,
        max_range_m=values.maxRangeM * (_ALIASED_RANGES if values.enableRangeAliasing else 1),
        min_range_m=scan.receiver.minRangeM,
        velocity_resolution_mps=wavelength_m / (2 * integration_s),
        closing_turns=0.5 if scan.waveform else scan.receiver.closingShare,
        max_sines=np.sin(scan.limits_rad),
        wraps_angles=values.enAngAliasing,
        power_scale=power_scale,
        gains=backend.upload(gains / peaks, np.float32),
        cfar_floor=floor,
        threshold=threshold,
        noise=noise,
        self_noise=10 ** (-scan.receiver.maxSnrDb / 10),
        false_alarms=noise and scan.false_alarms * math.exp(threshold_snr(scan.receiver) - threshold / noise),
        cfar_offset=values.cfarOffset,
        cfar_noise=(values.cfarNoiseMean, values.cfarNoiseSDev),
        rcs_tuning=(lowest_dbsm, offset_db, deviation_db),
        least_m2=least_m2,
        noise_means=[getattr(values, f"{name}NoiseMean") for name in _NOISES],
        noise_deviations=[getattr(values, f"{name}NoiseSDev") for name in _NOISES],
        elevation_sines=_ELEVATION_SINES[values.elevMode],
        forced=(forced_m, values.debugForceV, math.sin(values.debugForceAz), math.sin(values.debugForceEl)),
    )


def _cfar_window(profile: RadarProfile, scan: ScanConfig, axes: dict[str, Any]) -> dict[str, Any]:
    median, bins = profile.noise or profile.effects.clutter, np.array(scan.bins)
    # Among WAVEFORM's padded bins, the median would be the target's own main lobe.
    strides = np.ceil(axes["main_lobes"] * bins).astype(int) if median and scan.waveform else np.ones(4, int)
    # A window that reached round a whole axis would hold the tested cell itself.
    widest = (bins - 1) // (1 + np.array(axes["periodic"])) // strides
    return {
        "cfar_2d": profile.cfar_2d,
        "cfar_median": median,
        "cfar_window": np.minimum(scan.cfar_window, widest),
        "cfar_guard": scan.cfar_guard,
        "cfar_strides": strides,
    }


def _integration_s(scan: ScanConfig, wavelength_m: float) -> float:
    """How long a scan listens, which its resolution in velocity tells."""
    if scan.waveform:
        return scan.samples[1] * scan.sequence[0]
    return wavelength_m * scan.bins[1] / (4 * scan.sequence[0])


def at_entry(settings: Settings, scan: ScanConfig, entry: float, wavelength_m: float) -> Settings:
    """A scan's settings for one entry of its sequence."""
    matrix = _to_turns(scan, entry, wavelength_m)
    return settings.replaced(to_turns=matrix.ravel(), from_turns=np.linalg.inv(matrix).ravel())


def _fast_axes(scan: ScanConfig) -> dict[str, Any]:
    values, (ranges, _, *angles) = scan.values, scan.bins
    spans = 2 * np.sin(scan.limits_rad)
    aliases = values.enableRangeAliasing, True, values.enAngAliasing, values.enAngAliasing
    return {
        "turns_per_sine": 1 / spans,
        "cell_shift": (0, 0.5, angles[0] / 2, angles[1] / 2),  # rest is in the middle of a bin
        "periodic": [wraps and count > 2 for wraps, count in zip(aliases, scan.bins, strict=True)],
        "resolution": (values.maxRangeM / ranges, *(spans / angles)),
        "from_bin_index": values.detValFromBinIdx,
    }


def _waveform_axes(scan: ScanConfig, wavelength_m: float, backend: Backend) -> dict[str, Any]:
    values, samples, bins = scan.values, np.array(scan.samples), np.array(scan.bins)
    names = [getattr(values, name) for name in _WINDOW_NAMES]
    windows = [window(name, count) for name, count in zip(names, samples, strict=True)]
    responses = [_point_spread(weights) for weights in windows]
    main_lobes = np.array([len(WINDOWS[name]) for name in names]) / samples
    spacings = np.array([values.apertureAzimuthElementSpacing, values.apertureElevationElementSpacing]) / wavelength_m
    turns_per_sine = spacings * (samples[2:] > 1)  # one element measures no angle

    seeds_per_cell = 4 if values.supportFactor > 1 else 2  # a sidelobe is half as wide as the main lobe
    strides = np.maximum(bins[2:] // (seeds_per_cell * samples[2:]), 1)
    seen_turns = turns_per_sine * (1 if values.enAngAliasing else np.sin(scan.limits_rad))
    seeds = np.minimum(2 * np.ceil(seen_turns * bins[2:] / strides) + 1, np.ceil(bins[2:] / strides))
    return {
        "turns_per_sine": turns_per_sine,
        "cell_shift": (0, 0.5, 0.5, 0.5),
        "periodic": (True,) * 4,
        "resolution": (LIGHT_MPS / (2 * values.chirpBandwidth), *np.minimum(1 / (spacings * samples[2:]), 2)),
        "samples": samples,
        "main_lobes": main_lobes,
        "supports": np.minimum(np.maximum(values.supportFactor * main_lobes, 0.501 / bins), 0.5),
        "responses": backend.upload(np.concatenate(responses), np.float32),
        "response_starts": np.cumsum([0, *map(len, responses[:-1])]),
        "weights": backend.upload(np.outer(windows[3], windows[2]), np.float32),
        "seeds": seeds.astype(int),
        "seed_strides": strides,
    }


def _point_spread(weights: Floats) -> Floats:
    """A window's transform about its middle, from 0 to just past half a turn."""
    length = RESPONSE_STEPS * len(weights)
    turns = np.arange(length // 2 + 2) / length
    return (np.fft.fft(weights, length)[: len(turns)] * np.exp(1j * np.pi * turns * (len(weights) - 1))).real
