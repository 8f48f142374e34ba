"""The echoes that a ray tube sends back from one hit.

A path has one surface that scatters; the others mirror or let through. From each hit, the wave returns in two ways:
back along its tube, and straight to the receiver. A straight return also stands for the same path run backwards, which
rays from the transmitter sample badly whenever it starts on a small, curved or rough target.
"""

from typing import Any, NamedTuple

from sensor_sim.compute import (
    Value,
    Vec,
    any_lane,
    cross,
    dot,
    exp,
    formula,
    i32,
    length,
    maximum,
    minimum,
    routine,
    select,
    spread,
    sqrt,
)
from sensor_sim.radar.arguments import Job
from sensor_sim.radar.processing.cube import FAINTEST_M2, Echo, deposit
from sensor_sim.radar.propagation.rays import (
    NEAR_M,
    Bearing,
    bearing_of,
    material_of,
    prominence,
    ray_from,
    surface_for,
)
from sensor_sim.trace import Surface, nearest_for
from sensor_sim.waves.scattering import Patch, Tube, scatter, transmission

_CELLS_IN_A_PEAK = 2
_MAX_FACES = 4  # that a straight return may cross


class Path(NamedTuple):
    """A tube's way from the transmitter to its latest hit. Places are relative to the sensor."""

    point: Vec
    velocity_mps: Vec
    length_m: Any
    rate_mps: Any  # of the length
    solid_sr: Any  # what the tube took of the transmitter's beam
    stride: Any  # its width in rays of the launch grid
    amplitude: Any  # what the earlier surfaces left
    mirrors: Any  # how many of those reflected it
    first_normal: Vec  # of the first that did
    first_curvature: Any  # squared
    curvature: Any  # likewise, at the latest hit


@formula
def _echo(job: Job, path: Path, tube: Tube, patch: Patch, surface: Surface, retraced: Any) -> Echo:
    """A hit's echo, before the antennas and whatever stands in the way of a straight return."""
    settings, direct_m, solid_sr = job.cube.settings, length(path.point), path.solid_sr
    out = select(retraced, -tube.direction, path.point / -direct_m)
    range_m = select(retraced, path.length_m, (path.length_m + direct_m) / 2)
    rate_mps = select(retraced, path.rate_mps, (path.rate_mps + dot(out, job.velocity_mps - path.velocity_mps)) / 2)
    real, imaginary, diffuse_m2 = scatter(
        tube, patch, material_of(job, surface.row), out, direct_m, retraced, settings.wavenumber, 2 * range_m
    )
    # The field at the hit, for 1 at 1 m from the antenna. The bound keeps it finite in a focus.
    field = path.amplitude * sqrt(solid_sr / maximum(patch.section_m2, 0.01 * solid_sr * path.length_m**2))
    scale = field * select(retraced, field, 1 / direct_m) * range_m**2 * exp(-job.medium.extinction_per_m * range_m)

    # A coherent path is traced from both its ends, and the one that starts on the flatter surface counts for more.
    # If it leaves by the mirror that it came by, it was retraced from the hit before.
    first, last = (1 + curvature * range_m**2 for curvature in (path.first_curvature, path.curvature))
    was_retraced = (path.mirrors == 2) & (dot(path.first_normal, patch.normal) > 0.99)
    coherent = scale * select(retraced, 1, select(was_retraced, 0, last / (first + last)))
    real, imaginary, diffuse_m2 = real * coherent, imaginary * coherent, diffuse_m2 * scale**2
    in_phase = 1 + 6 / (settings.wavenumber * solid_sr * range_m)  # about the tubes in a Fresnel zone
    weight_m2 = diffuse_m2 + (real**2 + imaginary**2) * in_phase
    unknown = spread(0.0, range_m)
    return Echo(
        real, imaginary, diffuse_m2, weight_m2, unknown, range_m, rate_mps, (unknown, unknown),
        surface.instance_id, surface.class_id, unknown > 0, prominence(job, solid_sr, patch.cosine),
    )  # fmt: skip


@formula
def _within_cell(job: Job, echo: Echo, path: Path, tube: Tube, patch: Patch) -> Echo:
    """An echo with only as much of its diffuse part as comes from about one cell of the cube.

    At a grazing angle a footprint spans many cells of range and velocity. All of it in one would pass for a target.
    """
    settings, velocity_mps = job.cube.settings, path.velocity_mps - job.velocity_mps

    def in_cells(edge: Vec) -> Vec:
        along_m = dot(edge, tube.direction)
        turn = (edge - tube.direction * along_m) / path.length_m
        sizes = Vec(settings.resolution.x, settings.resolution.y, settings.velocity_resolution_mps)
        return Vec(along_m, dot(turn, job.left), dot(turn, velocity_mps)) / sizes

    kept_m2 = echo.diffuse_m2 * minimum(_CELLS_IN_A_PEAK / length(cross(*map(in_cells, patch.edges))), 1)
    return echo._replace(diffuse_m2=kept_m2, weight_m2=maximum(echo.weight_m2 - echo.diffuse_m2, 0) + kept_m2)


@formula
def _are_apart(job: Job, one: Bearing, other: Bearing, point: Vec) -> Value:
    """Whether two directions differ by more than a cell of angle, and by more than one of range at a place."""
    range_m, *angles = job.cube.settings.resolution
    aside, above = (
        abs(a - b) > maximum(angle, range_m / length(point))
        for a, b, angle in zip(one.sines, other.sines, angles, strict=True)
    )
    return aside | above


@formula
def _weakened(echo: Echo, power: Value) -> Echo:
    return echo._replace(
        real=echo.real * sqrt(power),
        imaginary=echo.imaginary * sqrt(power),
        diffuse_m2=echo.diffuse_m2 * power,
        weight_m2=echo.weight_m2 * power,
    )


@formula
def _received(job: Job, echo: Echo, point: Vec, departure: Bearing, arrival: Bearing, straight: Bearing) -> Echo:
    """Apply the antennas' gains to an echo. It is a ghost if it shows a cell off its hit."""
    is_late = abs(echo.range_m - length(point)) > job.cube.settings.resolution[0]
    ghost = is_late | _are_apart(job, arrival, straight, point)
    return echo._replace(gain=departure.transmit * arrival.receive, sines=arrival.sines, ghost=ghost)


@routine
def _transmittance_to(job: Job, target: Vec, live: Value) -> Value:
    """The fraction of the power that passes between the sensor and a place."""
    far_m = length(target)
    ray = ray_from(job, spread(Vec(0.0, 0.0, 0.0), far_m), target / far_m)  # in lanes, so that `nearest` compiles once
    power, near_m = select(live, 1.0, 0.0), spread(NEAR_M, far_m)
    for _ in range(_MAX_FACES + 1):
        hit = nearest_for(job.scene, job.viewer, ray, near_m, select(live, far_m, 0))
        live = live & (hit.instance >= 0)
        if not (job.medium.has_panes & any_lane(live)):
            break
        surface = surface_for(job, ray, hit)
        cosine = abs(dot(surface.normal, ray.direction))
        power = select(live, power * transmission(material_of(job, surface.row), cosine), power)
        near_m = hit.distance_m + surface.margin_m / maximum(cosine, 0.01)
        live = live & (power > 0)
    return select(live, 0, power)


@formula
def _is_significant(job: Job, echo: Echo, mirrors: Value) -> Value:
    """Whether an echo is worth its place in the cube. Multipath costs a ray more, so it must be stronger."""
    settings = job.cube.settings
    faintest_m2 = maximum(settings.faintest_m2, settings.faintest_at_1_m * echo.range_m**4)
    strong = echo.weight_m2 > maximum(select(mirrors > 0, faintest_m2, 0), FAINTEST_M2)
    return strong & (echo.range_m < settings.max_range_m)


@routine
def send_back(
    job: Job,
    path: Path,
    tube: Tube,
    patch: Patch,
    surface: Surface,
    on_face: Vec,
    launch: Bearing,
    live: Value,
    may_mirror: Value,
) -> None:
    """Put a hit's echoes in the cube. `may_mirror` says whether the depth allows one more mirror on the way back."""
    straight = bearing_of(job, path.point / length(path.point))
    # Back along the tube; then straight back, which counts both ways. A loop, so that it compiles only once.
    for ways in range(1, 3):
        retraced = ways == 1
        if retraced:
            wanted = live & (path.mirrors <= i32(may_mirror))
        else:
            wanted = live & (path.mirrors > 0) & (dot(surface.normal, path.point) < 0)
            wanted = wanted & (straight.transmit + straight.receive > 0)
        if not any_lane(wanted):
            continue
        echo = _echo(job, path, tube, patch, surface, retraced)
        if job.medium.clutter:
            echo = _within_cell(job, echo, path, tube, patch)
        if not retraced:
            is_crossed = _are_apart(job, launch, straight, path.point)
            echo = _weakened(echo, select(is_crossed, job.cube.settings.crossed_power, 1))
        wanted = wanted & _is_significant(job, echo, path.mirrors)
        if not retraced and any_lane(wanted):
            echo = _weakened(echo, _transmittance_to(job, on_face + surface.normal * surface.margin_m, wanted))
        for way in range(ways):
            other = select(retraced, launch, straight)
            departure, arrival = select(way == 0, (launch, other), (other, launch))
            received = _received(job, echo, path.point, departure, arrival, straight)
            deposit(job.cube, received, wanted & (received.gain > 0) & (received.weight_m2 > FAINTEST_M2))
