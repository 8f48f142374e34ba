"""Finding where a sensor jumps between two of its sampled poses. A blend of those would put it in mid-air."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rigid import Floats
from sensor_sim.sensors.reference import Mount

NO_CUT = -1
_LEAST_M = 1e-3  # a smaller jump does no harm, and nor does a turn that moves a point this little at `_REACH_M`
_REACH_M = 10
_SMOOTH = _LEAST_M / np.array([_REACH_M, _REACH_M, _REACH_M, 1]) / 2  # the second difference of each column
_ABRUPT = 4  # a jump goes this many times as far as the motion around it
_SUDDEN_NS = 500_000  # and nearly all of it is over this soon
_PROBES, _ROUNDS = 32, 3  # they place it within 0.1 microseconds


def find_cuts(mount: Mount, times_ns: NDArray[np.int64], poses: Floats) -> NDArray[np.float32] | None:
    """[tiles, knots]: how far from each knot to the next a sensor jumps, or `NO_CUT`. None if none jumps.

    `poses` [tiles, knots, 3, 4] are the mount's at `times_ns`. One that was sampled within a jump is mended in place.
    """
    if len(times_ns) < 2:
        return None
    steps = poses[:, 1:] - poses[:, :-1]
    if len(times_ns) > 2 and (abs(steps[:, 1:] - steps[:, :-1]) < _SMOOTH).all():
        return None
    strides = _strides(poses)
    around = np.pad(strides, ((0, 0), (2, 2)))  # not the next segments, because a knot may fall within a jump
    suspects = strides > np.maximum(_ABRUPT * np.maximum(around[:, :-4], around[:, 4:]), _LEAST_M)
    cuts = np.full(poses.shape[:2], NO_CUT, np.float32)
    for knot in np.flatnonzero(suspects.any(axis=0)).tolist():
        start_ns, end_ns = times_ns[knot : knot + 2].tolist()
        probes = _strides(mount.poses(_probes_ns(start_ns, end_ns)))
        sudden_probes = min(_PROBES * _SUDDEN_NS // (end_ns - start_ns) + 1, _PROBES // 2)
        sudden = np.sort(probes, axis=1)[:, -sudden_probes:].sum(axis=1) > 0.8 * probes.sum(axis=1)
        for tile in np.flatnonzero(suspects[:, knot] & sudden).tolist():
            cuts[tile, knot] = (_midway_ns(mount.of_tile(tile), start_ns, end_ns) - start_ns) / (end_ns - start_ns)
    # A jump that a knot splits is put, whole, on the side of the knot that has most of it.
    for tile, knot in np.argwhere((cuts[:, :-1] != NO_CUT) & (cuts[:, 1:] != NO_CUT)).tolist():
        early = strides[tile, knot] > strides[tile, knot + 1]
        poses[tile, knot + 1] = poses[tile, knot + 2 * early]
        cuts[tile, knot + early] = NO_CUT
    return cuts if (cuts != NO_CUT).any() else None


def _strides(poses: Floats) -> Floats:
    """[tiles, knots - 1]: about how far a point within reach of the sensor goes from each knot to the next."""
    squares = np.diff(poses, axis=1) ** 2
    return np.sqrt(squares[..., 3].sum(-1)) + _REACH_M * np.sqrt(squares[..., :3].sum((-2, -1)) / 2)


def _probes_ns(start_ns: int, end_ns: int) -> NDArray[np.int64]:
    return start_ns + np.arange(_PROBES + 1) * (end_ns - start_ns) // _PROBES


def _midway_ns(mount: Mount, start_ns: int, end_ns: int) -> int:
    """The first instant at which one sensor is nearer to its pose at the end than to that at the start."""
    ends = mount.poses([start_ns, end_ns])[0]
    for _ in range(_ROUNDS):
        times_ns = _probes_ns(start_ns, end_ns)
        from_start, from_end = (((mount.poses(times_ns)[0] - end) ** 2).sum(axis=(1, 2)) for end in ends)
        after = max(int(np.argmax(from_end < from_start)), 1)
        start_ns, end_ns = times_ns[after - 1 : after + 1].tolist()
    return end_ns
