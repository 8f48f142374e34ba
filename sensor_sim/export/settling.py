"""The kernel that labels a scan: it brings each point to the stamp, and counts what each object has and loses."""

import math

import numpy as np

from sensor_sim.compute import (
    LANES,
    Array,
    Field,
    Input,
    Nested,
    Struct,
    Value,
    Vec,
    any_lane,
    atan2,
    clamp,
    dot,
    f32,
    first_lane,
    formula,
    highest,
    i32,
    kernel,
    maximum,
    minimum,
    rint,
    routine,
    select,
    spread,
    xyz,
)
from sensor_sim.compute.poses import Pose, inverse_rotate, load_pose, rotate, transform_point
from sensor_sim.export.whole_packets import load_xyz, store_xyz
from sensor_sim.sensors.knots import PoseSamples, pose_at

SECTORS = 128  # of azimuth, a power of two, each with a list of the boxes that a beam in it may meet
BOX_QUADS = 5
# An object's returns; the beams that head for its box; those that fall short; and its returns that lie near its box.
OWN, AIMED, STOPPED, DIRECT, TALLIES = range(5)
NEAR_M = 0.5  # a lidar's return that is farther from its object's box came by way of a mirror
STEPS_PER_M = 1000  # of `bounds`


class Settling(Struct):
    """One sensor's points. Positions are in the world's axes, about the scan's origin. A slot is a nearby object."""

    Coordinates = Array(np.float32)  # in the sensor's frame at each point's time; it leaves them as `output` says
    TimeOffsetNs = Input(np.int32)
    InstanceId = Input(np.uint32)
    Ghost = Input(np.uint8)  # a radar's
    Counts = Input(np.int32)
    TilePointOffsets = Input(np.uint64)  # if the scan has several tiles

    tile = Field(np.int32)
    sensor = Nested(PoseSamples)  # it has no knots if the scan is a radar's
    anchor_m = Field(np.float32, 3)  # the sensor's
    deskews = Field(bool)  # else `output` takes points as they came
    output = Field(np.float32, 12)  # [3, 4]

    # These serve several scans.
    scan = Field(np.int32)  # its place among them
    movers = Nested(PoseSamples)  # [scans, moved]
    moved = Field(np.int32)  # how many of the first slots take their points along
    least_id = Field(np.int32)
    slots = Input(np.int32)  # by id, from `least_id` on; -1 for none, as at both ends
    boxes = Input(np.float32)  # [scans, slots, BOX_QUADS, 4]: the pose into its frame, half its size, its m per ns
    slot_count = Field(np.int32)
    arcs = Input(np.int32)  # [scans, slots, 2]: the first sector that a box is in, and how many
    sectors = Input(np.int32)  # [scans x SECTORS + 1] places in itself, where the slots of each sector follow

    tallies = Array(np.int32)  # [slots, TALLIES]
    bounds = Array(np.int32)  # the greatest x, y, z, -x, -y, -z


@kernel(lanes=True, grain=1 << 14)
def settle(job: Settling, index: Value) -> None:
    first, end = i32(0), job.Counts[0]
    if job.TilePointOffsets.size != 0:
        first, end = i32(job.TilePointOffsets[job.tile]), i32(job.TilePointOffsets[job.tile + 1])
    at = index + (first & -LANES)
    live = (at >= first) & (at < end)
    if not any_lane(live):
        return
    if job.sensor.count != 0:
        point, number, counts = load_xyz(job.Coordinates, at), job.InstanceId[at], live
    else:  # a radar's tensors may end within a packet
        own = minimum(at, end - 1)
        point = Vec(job.Coordinates[3 * own], job.Coordinates[3 * own + 1], job.Coordinates[3 * own + 2])
        number, counts = job.InstanceId[own], live & (job.Ghost[own] == 0)
    point = select(live, point, Vec(1.0, 0.0, 0.0))
    slot = select(counts, job.slots[clamp(i32(number) - job.least_id, 0, i32(job.slots.size) - 1)], -1)
    if job.tallies.size != 0:
        _count(job, slot, slot >= 0)
    if job.sensor.count != 0:
        time_ns = select(live, job.TimeOffsetNs[at], 0)
        fraction = job.sensor.fraction(time_ns)
        pose = pose_at(job.sensor, job.tile, fraction)
        origin, beam = pose.position + job.anchor_m, rotate(pose, point)
        if job.tallies.size != 0:
            _follow(job, origin, beam, f32(time_ns), slot, live)
        if job.deskews:
            point = _carried(job, origin + beam, fraction, slot)
    point = _output(job, point)
    store_xyz(job.Coordinates, at, point, first, end)
    if job.bounds.size != 0:
        _widen(job, 0, point.x, live)
        _widen(job, 1, point.y, live)
        _widen(job, 2, point.z, live)


@formula
def _output(job: Settling, point: Vec) -> Vec:
    rows = job.output[:4], job.output[4:8], job.output[8:]
    return Vec(*(dot(xyz(row), point) + row[3] for row in rows))


@formula
def _widen(job: Settling, axis: int, coordinate: Value, live: Value) -> None:
    for place, signed in ((axis, coordinate), (axis + 3, -coordinate)):
        most = i32(rint(highest(signed, live) * STEPS_PER_M))
        job.bounds.atomic_max(place, most, most > job.bounds[place])


@formula
def _tally(job: Settling, slot: Value, which: int, mask: Value) -> None:
    job.tallies.atomic_count(TALLIES * slot + which, mask)


@routine
def _count(job: Settling, slot: Value, live: Value) -> None:
    while any_lane(live):
        one = first_lane(slot, live)
        _tally(job, one, OWN, live & (slot == one))
        live = live & (slot != one)


@routine
def _carried(job: Settling, point: Vec, fraction: Value, slot: Value) -> Vec:
    """Where a point of a moving object was at the stamp."""
    live = (slot >= 0) & (slot < job.moved)
    while any_lane(live):
        one = first_lane(slot, live)
        mover = job.scan * job.moved + one
        point = select(slot == one, _taken_back(job.movers, mover, pose_at(job.movers, mover, fraction), point), point)
        live = live & (slot != one)
    return point


@formula
def _taken_back(movers: PoseSamples, mover: Value, then: Pose, point: Vec) -> Vec:
    anchor = movers.anchor(mover)
    return transform_point(movers.knot(mover, 0), inverse_rotate(then, point - anchor - then.position)) + anchor


@routine
def _follow(job: Settling, origin: Vec, beam: Vec, time_ns: Value, slot: Value, live: Value) -> None:
    """Tally the beams that head for each box, and those that something else stops before it."""
    sector, waiting = spread(_sector(beam) + job.scan * SECTORS, slot), live
    while any_lane(waiting):
        one = first_lane(sector, waiting)
        place = job.sectors[one]
        while place < job.sectors[one + 1]:
            # Staggered lasers put a packet in several sectors. It meets each box once, at the first that lists it.
            covered = live & _covers(job, job.sectors[place], sector)
            if not any_lane(covered & ~waiting):
                _meet(job, job.sectors[place], origin, beam, time_ns, slot, covered)
            place += i32(1)
        waiting = waiting & (sector != one)


@formula
def _sector(beam: Vec) -> Value:
    return clamp(i32((atan2(beam.y, beam.x) + math.pi) * (SECTORS / math.tau)), 0, SECTORS - 1)


@formula
def _covers(job: Settling, box: Value, sector: Value) -> Value:
    at = 2 * (job.scan * job.slot_count + box)
    return ((sector - job.arcs[at]) & (SECTORS - 1)) < job.arcs[at + 1]


@formula
def _meet(job: Settling, box: Value, origin: Vec, beam: Vec, time_ns: Value, slot: Value, live: Value) -> None:
    first_quad = BOX_QUADS * (job.scan * job.slot_count + box)
    into = load_pose(job.boxes, first_quad)
    half, velocity = (xyz(job.boxes.quad(first_quad + quad)) for quad in (3, 4))
    start, way = transform_point(into, origin - velocity * time_ns), rotate(into, beam)
    enters, leaves = f32(0), f32(math.inf)  # in lengths of the beam
    is_direct = live & (slot == box)
    for axis in range(3):
        per_m = 1 / select(abs(way[axis]) < 1e-9, 1e-9, way[axis])
        middle, reach = -start[axis] * per_m, half[axis] * abs(per_m)
        enters, leaves = maximum(enters, middle - reach), minimum(leaves, middle + reach)
        is_direct &= abs(start[axis] + way[axis]) < half[axis] + NEAR_M
    aimed = live & (enters <= leaves)
    _tally(job, box, DIRECT, is_direct)
    _tally(job, box, AIMED, aimed)
    _tally(job, box, STOPPED, aimed & (enters > 1) & (slot != box))
