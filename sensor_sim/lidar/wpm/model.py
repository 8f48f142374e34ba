"""The wpm lidar: its attributes as a profile. docs/lidar.md has the equations."""

import math
from dataclasses import replace

from sensor_sim.lidar.batch import LidarBatch
from sensor_sim.lidar.delivery import WpmLidar
from sensor_sim.lidar.profile import (
    LIGHT_M_PER_NS,
    MAX_TIME_OFFSET_NS,
    Beam,
    Detector,
    IntensityMap,
    LidarProfile,
    Optics,
    check_size,
    collected_photons,
)
from sensor_sim.lidar.sensor import group_size
from sensor_sim.lidar.wpm.attributes import PATTERN, SENSOR, SHARED
from sensor_sim.lidar.wpm.firing import Patterns
from sensor_sim.sensors.attributes import Authored, Values
from sensor_sim.sensors.model import Modality, Model
from sensor_sim.sensors.reference import OWN_TABLE, Reference, read_axes
from sensor_sim.sensors.schedule import Schedule

MAX_PATTERNS = 256
_MAX_DIRECT_RETURNS = 8
_MAX_WAVEFORM_SURFACES = 10
_FOCAL_LENGTH_UM = 25_000  # of the receiver's lens
_SIGMAS_PER_FWHM = 2 * math.sqrt(2 * math.log(2))


def read(authored: Authored) -> LidarProfile:
    schedule, values = Schedule.read(SHARED, authored), SENSOR.read(authored)
    if not schedule.rate_is_set or schedule.period_ns > MAX_TIME_OFFSET_NS:
        raise SHARED.read(authored).refuse("frameRate", "must be at least 0.466 Hz, for a scan to fit TimeOffsetNs")
    if values.farRangeM <= values.nearRangeM:
        raise values.refuse("farRangeM", f"must be > nearRangeM, which is {values.nearRangeM:.7g}")
    if values.returnProcessingMode != "waveform":
        if values.maxReturns > _MAX_DIRECT_RETURNS:
            raise values.refuse("maxReturns", f"must be <= {_MAX_DIRECT_RETURNS} in {values.returnProcessingMode} mode")
        if values.rayType != "idealized":
            raise values.refuse("rayType", f"must be idealized in {values.returnProcessingMode} mode")
    patterns = Patterns(authored.path, values, PATTERN.read_instances(authored, MAX_PATTERNS), schedule)
    return LidarProfile(
        has_tile_outputs=True,
        schedule=schedule,
        axes=read_axes(authored),
        reference=Reference.read(values, values.outputMotionCompensationState),
        firing=patterns.firing,
        lasers=patterns.lasers,
        rotary=patterns.rotary,
        steady=patterns.rotary or len(patterns.lasers.channel_ids) == 1,
        receivers=patterns.receivers,
        max_returns=values.maxReturns,
        beam=_beam(values),
        optics=_optics(values),
        detector=_detector(values),
        intensity=_intensity(values),
        dense=values.includeInvalidPoints,
        partial=values.partialOutputs,
        instant=values.instantLidar,
        receiver_patterns=patterns.receiver_patterns,
    )


def _half_divergences_rad(values: Values) -> tuple[float, float]:
    return math.radians(values.beamDivergenceHorDeg) / 2, math.radians(values.beamDivergenceVerDeg) / 2


def _beam(values: Values) -> Beam:
    horizontal, vertical = _half_divergences_rad(values)
    quality_m_rad = values.Msquared * values.waveLengthNm * 1e-9 / math.pi  # waist x half divergence
    return Beam(
        wavelength_nm=values.waveLengthNm,
        shape="gaussian" if values.rayType == "gaussianBeam" else "ray",
        half_divergence_rad=(horizontal, vertical),
        waist_m=(quality_m_rad / horizontal, quality_m_rad / vertical),
        error_mean_deg=(
            values.jitterAzimuthMeanDeg + values.offsetAzimuthMeanDeg,
            values.jitterElevationMeanDeg + values.offsetElevationMeanDeg,
        ),
        error_std_deg=(
            math.hypot(values.jitterAzimuthStdDevDeg, values.offsetAzimuthStdDevDeg),
            math.hypot(values.jitterElevationStdDevDeg, values.offsetElevationStdDevDeg),
        ),
    )


def _optics(values: Values) -> Optics:
    waveform = values.returnProcessingMode == "waveform"
    return Optics(
        start_m=values.nearRangeM,
        far_m=values.farRangeM,
        range_window_m=(values.nearRangeM, values.farRangeM),
        surfaces=min(2 * values.maxReturns, _MAX_WAVEFORM_SURFACES) if waveform else values.maxReturns,
        crossings=1 if waveform else 0,
        visual=values.useVisualMaterialInputs,
        shaded=values.useVisualMaterialInputs,
    )


def _detector(values: Values) -> Detector:
    pixel_rad = values.pixelPitch / _FOCAL_LENGTH_UM
    on_pixel = math.prod(math.erf(pixel_rad / (math.sqrt(2) * half)) for half in _half_divergences_rad(values))
    detector = Detector(
        gain=on_pixel,
        half_fov_deg=(values.detectorFovHorizontalDeg / 2, values.detectorFovVerticalDeg / 2),
        gap_m=values.minDistBetweenReturnsM,
    )
    if values.returnProcessingMode == "directMaterial":
        flat_m = values.directMaterialReferenceDistanceM
        gain = on_pixel * values.calibrationGain * flat_m**2
        detector = replace(detector, gain=gain, flat_m=flat_m, floor_signal=values.directMaterialIntensityThreshold)
    else:
        detector = _photon_counter(detector, values)
    nominal = values.minDetectableReflectance * detector.unit_signal(values.minDetectableReflectanceRangeM)
    scale = values.peakSumThresholdScale if values.returnProcessingMode == "waveform" else 1
    return replace(detector, least_signal=nominal * scale)


def _photon_counter(detector: Detector, values: Values) -> Detector:
    aperture_m, per_photon = values.effectiveApertureSizeM, values.calibrationGain / values.bitDepthResolution
    photons = collected_photons(values.peakPowerW, values.pulseTimeNs, values.waveLengthNm, aperture_m)
    fov_rad = math.radians(math.sqrt(values.detectorFovHorizontalDeg * values.detectorFovVerticalDeg))
    detector = replace(
        detector,
        gain=detector.gain * photons * values.quantumEfficiency * per_photon,
        focus_m=values.focusDistM,
        defocus_m=aperture_m / fov_rad,
        noise_variance=values.detectorNoiseVariance / values.bitDepthResolution,
        floor_signal=values.peakPhotonThreshold * per_photon,
    )
    if values.returnProcessingMode == "directDetector":
        return detector
    sigma_ns, bin_ns = values.pulseTimeNs / _SIGMAS_PER_FWHM, values.tofBinWidthNs or values.pulseTimeNs / 2
    binned = math.erf(values.pulseDepositSupportSigma / math.sqrt(2))
    in_peak_bin = min(1, math.erf(bin_ns / (2 * math.sqrt(2) * sigma_ns)) / binned)
    bins_per_lobe = math.ceil(2 * values.pulseDepositSupportSigma * sigma_ns / bin_ns)
    return replace(
        detector,
        gain=detector.gain * binned,
        floor_signal=detector.floor_signal / in_peak_bin,
        least_arrival=values.pulseDepositWeightEpsilon * per_photon,
        lobes=max(1, values.sparseTofBinCapacity // bins_per_lobe),
        merge_m=max(sigma_ns, bin_ns) * LIGHT_M_PER_NS,  # two of either, in a time that covers the range twice
        strongest_first=True,
    )


def _intensity(values: Values) -> IntensityMap:
    scale, table = values.intensityScale, values.intensityMappingEncoding
    if values.intensityMappingType in ("linear", "nonlinearDecodingOnly"):
        table = table[:0]
    elif not len(table):
        raise values.refuse("intensityMappingEncoding", f"must not be empty for {values.intensityMappingType}")
    table_adds = len(table) < round(100 * scale, 3)  # a float32 scale is a little off
    gain, percent_per_unit = (1 / scale, 255 / scale) if scale else (0, 0)
    if values.intensityProcessing == "raw":
        return IntensityMap("signal", 1, scale, percent_per_unit, table, table_adds)
    # Unless a table maps it, a normalised intensity is the reflectivity itself.
    return IntensityMap("reflectivity", gain, scale, percent_per_unit if len(table) else 100, table, table_adds)


def _check_tiles(authored: Authored, profile: LidarProfile, tiles: int) -> None:
    check_size(authored.path, profile.receivers, profile.max_returns, tiles)


def _claims(authored: Authored) -> bool:
    from_schema = "LidarWpm" if "OmniSensorGenericLidarWpmAPI" in authored.schemas else ""
    return bool(authored.values.get("omni:sensor:modelName", from_schema) == "LidarWpm")


MODEL = Model(
    name="wpm lidar",
    modality=Modality.LIDAR,
    tables=(SHARED, SENSOR, PATTERN, OWN_TABLE),
    read=read,
    start=WpmLidar,
    group_size=group_size,
    batch=LidarBatch,
    channels=(
        "Coordinates",
        "Intensity",
        "TimeOffsetNs",
        "Flags",
        "ChannelId",
        "MaterialId",
        "EchoId",
        "FiringPatternIndex",
    ),
    claims=_claims,
    empty_selects_all=True,
    check_tiles=_check_tiles,
)
