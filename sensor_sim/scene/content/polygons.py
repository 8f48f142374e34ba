"""Host kernels that cut a mesh's faces into triangles."""

from typing import Any

import numpy as np

from sensor_sim.compute import Array, Input, Struct, Value, Vec, cross, dot, f64, formula, i32, kernel, routine


class Faces(Struct):
    """A face of n corners gives n - 2 triangles, whose corners are positions in `indices`."""

    points = Input(np.float32)
    counts = Input(np.int32)
    indices = Input(np.int32)
    corners = Array(np.int32)  # [triangles, 3]
    following = Array(np.int32)  # scratch, as long as the largest face that may be concave
    refused = Array(np.int32)  # [1]: set if a concave face is larger than that


@formula
def _point(job: Faces, corner: Any) -> Vec:
    return f64(Vec(*(job.points[3 * job.indices[corner] + axis] for axis in range(3))))


@formula
def _turn(a: Vec, b: Vec, c: Vec, normal: Vec) -> Value:
    """Positive if a, b, c run counter-clockwise about the normal."""
    return dot(cross(b - a, c - a), normal)


@formula
def _emit(job: Faces, row: Any, corners: Any) -> None:
    for column, corner in enumerate(corners):
        job.corners[3 * row + column] = corner


@formula
def _intrudes(point: Vec, a: Vec, b: Vec, c: Vec, normal: Vec) -> Value:
    """A point that repeats a corner, as where a face is bridged to its hole, does not count."""
    inside = (_turn(a, b, point, normal) >= 0) & (_turn(b, c, point, normal) >= 0) & (_turn(c, a, point, normal) >= 0)
    for corner in (a, b, c):
        inside &= dot(point - corner, point - corner) > 0
    return inside


@routine
def _clip_ears(job: Faces, first: Value, count: Value, normal: Vec, row: Value) -> None:
    following = job.following
    for corner in range(count):
        following[corner] = (corner + 1) % count
    before, refusals = count - 1, i32(0)
    while count > 2:
        tip = following[before]
        after = following[tip]
        a, b, c = _point(job, first + before), _point(job, first + tip), _point(job, first + after)
        turn, other = _turn(a, b, c, normal), following[after]
        forced = refusals > count  # a face that crosses itself may have no ear: then cut wherever we are
        ear = forced or turn >= 0
        while ear and turn > 0 and other != before and not forced:
            ear = not _intrudes(_point(job, first + other), a, b, c, normal)
            other = following[other]
        if ear:
            _emit(job, row, (first + before, first + tip, first + after))
            following[before] = after
            row, count = row + 1, count - 1
            refusals = refusals if forced else i32(0)
        else:
            before, refusals = tip, refusals + 1


@kernel(host_only=True)
def triangulate(job: Faces, _: Value) -> None:
    """Cut each face into a fan of triangles, or clip its ears if a fan would fold over."""
    first, row = i32(0), i32(0)
    for face in range(i32(job.counts.size)):
        count = job.counts[face]
        if count > 2:
            hub, normal, folds = _point(job, first), f64(Vec(0, 0, 0)), False
            for corner in range(first + 1, first + count - 1):
                _emit(job, row + corner - first - 1, (first, corner, corner + 1))
                normal = normal + cross(_point(job, corner) - hub, _point(job, corner + 1) - hub)
            for corner in range(first + 1, first + count - 1):
                folds |= _turn(hub, _point(job, corner), _point(job, corner + 1), normal) < 0
            if folds and count > job.following.size:
                job.refused[0] = 1
            elif folds:
                _clip_ears(job, first, count, normal, row)
            row += count - 2
        first += count
