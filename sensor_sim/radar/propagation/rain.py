"""Rain's clutter. A beam in each cell of angles fills each cell of range that it reaches with the drops' mean echo."""

import math

from sensor_sim.compute import (
    Value,
    Vec,
    dot,
    exp,
    f32,
    formula,
    i32,
    kernel,
    maximum,
    minimum,
    normal_pair,
    u64,
    uniform_pair,
)
from sensor_sim.radar.arguments import Job, Settings
from sensor_sim.radar.processing.cube import FAINTEST_M2, Echo, cos_from_sin, deposit
from sensor_sim.radar.propagation.rays import NEAR_M, bearing_of, prominence, ray_from, threshold_m2, weakest_m2
from sensor_sim.trace import nearest_for

_CELLS = 16  # of range, in the stretch of a beam that one thread takes, unless the beam is very long
_FEWEST_BEAMS, _MOST_BEAMS, _MOST_STRETCHES = 4, 128, 64  # along each angle, and along a beam
_FALL_MPS, _FALL_SPREAD_MPS = 4.0, 1.5  # of the drops that scatter the most
_FAINTEST = 0.15  # of the weakest detection
_DRAW = 100  # past those of detection


def rain_grid(settings: Settings) -> tuple[int, int, int]:
    """How many columns and rows of beams there are, and how many stretches each has."""
    range_m, *cells = settings.resolution
    columns, rows = (
        min(max(round(2 * sine / cell), _FEWEST_BEAMS), _MOST_BEAMS)
        for sine, cell in zip(settings.max_sines, cells, strict=True)
    )
    return columns, rows, min(math.ceil(settings.max_range_m / range_m / _CELLS), _MOST_STRETCHES)


@formula
def _beam(job: Job, beam: Value) -> tuple[Vec, Value, Value, Value]:
    """A beam's direction, solid angle and radial velocity, and its echoes' place in their cells, in this scan."""
    (columns, rows, _), (widest, highest) = job.rain_grid, job.cube.settings.max_sines
    key = job.cube.noise_key[0] + u64(_DRAW)
    across, up = uniform_pair(key, beam, 0)
    aside = (2 * (beam % columns + across) / columns - 1) * widest
    rise = (2 * (beam // columns + up) / rows - 1) * highest
    direction = (job.forward * cos_from_sin(aside) + job.left * aside) * cos_from_sin(rise) + job.up * rise
    solid_sr = 4 * widest * highest / (columns * rows * (cos_from_sin(aside) + 0.01))
    fall_mps = _FALL_MPS + _FALL_SPREAD_MPS * normal_pair(key, beam, 1)[0]
    rate_mps = -fall_mps * direction.z - dot(direction, job.velocity_mps)
    return direction, solid_sr, rate_mps, uniform_pair(key, beam, 2)[0]


@formula
def _echo(job: Job, direction: Vec, solid_sr: Value, range_m: Value, rate_mps: Value) -> Echo:
    cell_m = job.cube.settings.resolution[0]
    medium, bearing, zero = job.medium, bearing_of(job, direction), f32(0)
    mean_m2 = medium.rain_m2_per_m3 * solid_sr * range_m**2 * cell_m * exp(-2 * medium.extinction_per_m * range_m)
    gain, labels = bearing.transmit * bearing.receive, (*medium.rain_ids, i32(0), prominence(job, solid_sr, 1.0))
    return Echo(zero, zero, mean_m2, mean_m2, gain, range_m, rate_mps, bearing.sines, *labels)


@formula
def _is_significant(job: Job, echo: Echo) -> Value:
    return (echo.gain > 0) & (echo.diffuse_m2 > maximum(_FAINTEST * weakest_m2(job, echo.range_m), FAINTEST_M2))


@formula
def _is_below_noise(job: Job, echo: Echo) -> Value:
    """Whether rain is too faint here, and so everywhere beyond."""
    return echo.diffuse_m2 < _FAINTEST * threshold_m2(job, echo.range_m)


@kernel(grain=128)
def rain(job: Job, index: Value) -> None:
    direction, solid_sr, rate_mps, offset = _beam(job, index // job.rain_grid[2])
    cell_m, farthest_m = job.cube.settings.resolution[0], job.cube.settings.max_range_m
    cells = i32(farthest_m / cell_m) // job.rain_grid[2] + 1
    first = f32(index % job.rain_grid[2] * cells) + offset
    if _is_below_noise(job, _echo(job, direction, solid_sr, first * cell_m, rate_mps)):
        return
    far_m = minimum((first + f32(cells)) * cell_m, farthest_m)
    ray = ray_from(job, Vec(f32(0), f32(0), f32(0)), direction)
    far_m = nearest_for(job.scene, job.viewer, ray, f32(NEAR_M), far_m).distance_m
    for cell in range(cells):
        echo = _echo(job, direction, solid_sr, (first + f32(cell)) * cell_m, rate_mps)
        deposit(job.cube, echo, (echo.range_m < far_m) & _is_significant(job, echo))
