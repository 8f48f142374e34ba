"""Follows the radar's ray tubes through the scene, and puts their echoes in the cube."""

from sensor_sim.compute import (
    Value,
    Vec,
    any_lane,
    dot,
    formula,
    i32,
    kernel,
    length,
    maximum,
    minimum,
    routine,
    select,
    spread,
)
from sensor_sim.radar.arguments import LOST, Job
from sensor_sim.radar.propagation.echoes import Path, send_back
from sensor_sim.radar.propagation.rays import (
    EVEN,
    NEAR_M,
    Launched,
    aimed_ray,
    bearing_of,
    covers,
    grid_ray,
    has_aim,
    material_of,
    ray_from,
    reach_m,
    surface_for,
)
from sensor_sim.radar.scene_arguments import TARGETS
from sensor_sim.trace import Surface, nearest_for
from sensor_sim.waves.faces import note_lit
from sensor_sim.waves.grids import TILE
from sensor_sim.waves.scattering import Patch, Tube, continued, curvature_squared, footprint, glints, is_followed

_DIMMED, _WEAK, _WEAKEST = 0.9, 0.5, 0.01  # amplitudes
_ARRIVED = -2  # in place of the number of a tube's grid, once it has met its target
_SMALL_CURVATURE = 1.0  # per m²: a small target spreads its echo as a curved one does


@formula
def _started(job: Job, solid_sr: Value) -> Path:
    nowhere, zero = spread((Vec(0.0, 0.0, 0.0), 0.0), solid_sr)
    velocity_mps = spread(job.velocity_mps, solid_sr)
    one = zero + 1
    return Path(nowhere, velocity_mps, zero, zero, solid_sr, i32(one), one, i32(zero), nowhere, zero, zero)


@routine
def _assign_grid(job: Job, grid: Value, instance: Value, mirrors: Value, launched: Vec) -> tuple[Value, Value, Value]:
    """Decide which grid of rays accounts for a hit, so that a small target is not counted twice.

    Returns the tube's grid after the hit, whether another grid accounts for it, and whether it is on a small target.
    """
    first_aim = select(instance >= 0, job.survey.first_aims[maximum(instance, 0)], EVEN)
    owner, imaged = select(mirrors == 0, first_aim, EVEN), (mirrors == 1) & (first_aim >= 0)
    if any_lane(imaged):
        owner = select(imaged & covers(job, select(imaged, first_aim + 1, 0), launched), first_aim + 1, owner)
    grid = select((owner != EVEN) & (owner == grid), _ARRIVED, grid)
    return grid, (owner != EVEN) & (grid != _ARRIVED), first_aim >= 0


@formula
def _extended(path: Path, tube: Tube, surface: Surface, patch: Patch, on_face: Vec, small: Value) -> Path:
    point = on_face + surface.normal * surface.bulge_m
    return path._replace(
        point=point,
        curvature=curvature_squared(patch) + select(small, _SMALL_CURVATURE, 0),
        velocity_mps=surface.velocity_mps,
        length_m=path.length_m + length(point - path.point),
        rate_mps=path.rate_mps + dot(tube.direction, surface.velocity_mps - path.velocity_mps),
    )


@formula
def _after_surface(path: Path, patch: Patch, factor: Value, reflects: Value) -> Path:
    first = reflects & (path.mirrors == 0)
    return path._replace(
        amplitude=path.amplitude * factor,
        mirrors=path.mirrors + i32(reflects),
        first_normal=select(first, patch.normal, path.first_normal),
        first_curvature=select(first, path.curvature, path.first_curvature),
    )


@formula
def _thinned(job: Job, path: Path, tube: Tube, index: Value) -> tuple[Path, Tube, Value]:
    """After two mirrors, keep one of every four weak tubes and make it twice as wide, as they are costly to trace.

    That is a launch grid of half the density, over which the windows still sum to 1. Faint ghosts are lost in clutter,
    so with that, tubes count as weak one mirror sooner. Also returns whether the tube is kept.
    """
    sooner = job.medium.clutter
    weak = select(path.mirrors > 1, select(sooner, _DIMMED, _WEAK), select(sooner & (path.mirrors > 0), _WEAK, 0))
    thins = (path.stride < TILE) & (abs(path.amplitude) * path.stride**2 < weak)
    width = select(thins, 2, 1)
    offsets, fans = (tuple(vector * width for vector in pair) for pair in (tube.offsets, tube.fans))
    path = path._replace(solid_sr=path.solid_sr * width**2, stride=path.stride * width)
    column, row = index % TILE, index // TILE % TILE
    return path, Tube(tube.direction, offsets, fans), (column | row) & (path.stride - 1) == 0


@formula
def _continues(path: Path, tube: Tube, normal: Vec, reflects: Value) -> Value:
    return is_followed(tube, normal, reflects) & (abs(path.amplitude) > _WEAKEST)


@routine
def _follow(job: Job, first: Launched, index: Value) -> None:
    settings, (tube, solid_sr, grid, live) = job.cube.settings, first
    launch, path = bearing_of(job, tube.direction), _started(job, solid_sr)
    start, zero, launched = path.point, path.length_m, tube.direction
    for hits in range(1, settings.depth + 1):
        ray = ray_from(job, start, tube.direction)
        far_m = minimum(2 * settings.max_range_m - path.length_m, settings.max_range_m + length(start))
        if any_lane(grid >= 0):
            far_m = select(grid >= 0, minimum(far_m, reach_m(job, maximum(grid, 0)) - path.length_m), far_m)
        hit = nearest_for(job.scene, job.viewer, ray, select(hits == 1, NEAR_M, zero), select(live, far_m, 0))
        live, small = live & (hit.instance >= 0), zero > 0
        if job.survey.tally[TARGETS] > 0:
            grid, foreign, small = _assign_grid(job, grid, hit.instance, path.mirrors, launched)
            live = live & ~foreign
        if not any_lane(live):
            return
        surface = surface_for(job, ray, hit)
        on_face = start + tube.direction * surface.distance_m
        patch = footprint(tube, surface, surface.distance_m)
        path = _extended(path, tube, surface, patch, on_face, small)
        counts = live & (grid < 0)  # an aimed tube gives no echo on the way to its target
        if job.medium.diffraction and hits == 1:
            shines = counts & glints(material_of(job, surface.row), zero + 1)
            if note_lit(job.survey.lit_faces, hit, shines) > 0:
                job.cube.tally[LOST] = 1

        send_back(job, path, tube, patch, surface, on_face, launch, counts, hits < settings.depth)
        if hits == settings.depth:
            return

        tube, factor, reflects = continued(tube, patch, material_of(job, surface.row))
        path, tube, chosen = _thinned(job, _after_surface(path, patch, factor, reflects), tube, index)
        start = on_face + surface.normal * select(reflects, surface.margin_m, -surface.margin_m)
        on_course = (grid < 0) | (path.mirrors <= grid % 2)
        live = live & chosen & on_course & _continues(path, tube, surface.normal, reflects)
        if not any_lane(live):
            return


@kernel(lanes=True, grain=1024, registers=128)
def propagate(job: Job, thread: Value) -> None:
    skipped = i32(0)
    while True:
        index = thread + skipped
        if any_lane(index < job.grid_rays):
            first = grid_ray(job, index)
        elif any_lane(has_aim(job, index)):
            first = aimed_ray(job, index)
        else:
            return
        _follow(job, first, index)
        skipped += job.ray_threads
