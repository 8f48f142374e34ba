"""From the listed peaks to a frame's tensors: ranking, measurement noise and the frame of reference."""

from sensor_sim.compute import (
    Value,
    Vec,
    any_lane,
    clamp,
    dot,
    f32,
    formula,
    from_bits,
    i32,
    kernel,
    maximum,
    minimum,
    select,
    spread,
)
from sensor_sim.compute.spherical import spherical_deg
from sensor_sim.outputs.frames import VALID
from sensor_sim.radar.arguments import KEPT, LOST, MAX_DETECTIONS, Cube, Presentation
from sensor_sim.radar.processing.cube import cos_from_sin
from sensor_sim.radar.processing.detection import MEASUREMENT_DRAW, normals, outranks, peak_count


@kernel(lanes=True, grain=16384)
def rank(cube: Cube, peak: Value) -> None:
    """Place each peak by counting the stronger ones, which no order of listing can change."""
    count = peak_count(cube)
    if not any_lane(peak < count):
        return
    order = cube.merged_orders[peak]
    live = (peak < count) & (order > 0)
    cube.tally.atomic_add(KEPT, 1, live)
    stronger, other = spread(0, peak), i32(0)
    while (other < count) & any_lane(live & (stronger < MAX_DETECTIONS)):
        stronger += i32(outranks(other, cube.merged_orders[other], peak, order))
        other += 1
    cube.winners.store(stronger, peak, live & (stronger < MAX_DETECTIONS))


@formula
def _noisy(cube: Cube, peak: Value) -> tuple[Vec, Value]:
    """A peak's place in the sensor's frame, and its radial velocity. Angle noise is in the sine, as phase noise is."""
    settings, key = cube.settings, cube.peak_keys[peak]
    draws = *normals(cube, key, MEASUREMENT_DRAW), *normals(cube, key, MEASUREMENT_DRAW + 1)
    terms = zip(cube.peaks.quad(2 * peak + 1), settings.noise_means, settings.noise_deviations, draws, strict=True)
    range_m, velocity_mps, lateral, vertical = (true + mean + deviation * draw for true, mean, deviation, draw in terms)
    lateral, vertical = clamp(lateral, -1, 1), clamp(vertical, *settings.elevation_sines)
    level = cos_from_sin(vertical)
    return Vec(cos_from_sin(lateral) * level, lateral * level, vertical) * maximum(range_m, 0), velocity_mps


@formula
def _write(job: Presentation, slot: Value, count: Value) -> None:
    cube, output, valid = job.cube, job.output, slot < count
    peak = select(valid, cube.winners[slot], 0)
    sensor_point, velocity_mps = _noisy(cube, peak)
    rows = [job.transform[4 * k : 4 * k + 4] for k in range(3)]
    point = f32(Vec(*(dot(Vec(*row[:3]), sensor_point) + row[3] for row in rows)))
    for axis, coordinate in enumerate(select(job.spherical, spherical_deg(point), point)):
        output.Coordinates[axis * MAX_DETECTIONS + slot] = select(valid, coordinate, 0)
        output.Points[3 * slot + axis] = select(valid, point[axis], 0)
        output.SensorPoints[3 * slot + axis] = select(valid, sensor_point[axis], 0)

    instance_id, class_id, ghost, rcs_bits = cube.peak_labels.quad(peak)
    for tensor, value in (
        (output.RCS, from_bits(rcs_bits)),
        (output.RadialVelocityMs, velocity_mps),
        (output.TimeOffsetNs, 0),
        (output.Flags, VALID),
        (output.InstanceId, instance_id),
        (output.ClassId, class_id),
        (output.Ghost, ghost),
    ):
        tensor[slot] = select(valid, value, 0)


@kernel(grain=MAX_DETECTIONS)
def present(job: Presentation, slot: Value) -> None:
    tally = job.cube.tally
    count = minimum(tally[KEPT], MAX_DETECTIONS)
    _write(job, slot, count)
    if slot == 0:
        job.output.Counts[0] = count
        job.worst.atomic_max(KEPT, tally[KEPT])
        job.worst.atomic_max(LOST, tally[LOST])
