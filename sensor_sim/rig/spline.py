"""The smooth path through the poses of a trajectory file."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.rigid import Floats
from sensor_sim.scene.transforms.keyframes import ORIENT, TRANSLATE
from sensor_sim.scene.transforms.links import Link, Linkage, keyed
from sensor_sim.scene.transforms.splines import Mask, Units, smoothed
from sensor_sim.scene.transforms.timeline import Times

_STEPS_M = 1e-3, 1e-4, 1e-5, 1e-6  # that a file's positions may be rounded to
_QUIET_MPS2 = 0.025  # about how much of that rounding may reach an accelerometer
_ROUNDS = 4


class Spline:
    """A path through stamped poses [samples, 7]. `breaks` marks the stretches between them that it leaves out.

    The rounding of close samples would read as a violent shaking. So it takes only some, and then each other one that
    it misses by more than rounding explains.
    """

    def __init__(self, stamps_ns: NDArray[np.int64], poses: Floats, breaks: Mask) -> None:
        self._first_ns, seconds = stamps_ns[0], (stamps_ns - stamps_ns[0]) / 1e9
        taken, step_m = np.ones(len(poses), bool), _rounding_m(poses[:, :3])
        if step_m:
            spacing_s = np.sqrt(step_m / _QUIET_MPS2)
            apart = breaks | (np.diff(seconds) > spacing_s)
            taken[1:-1] = apart[:-1] | apart[1:] | (np.diff(seconds // spacing_s)[:-1] > 0)
        for _ in range(_ROUNDS):
            ops = keyed(TRANSLATE, seconds[taken], poses[taken, :3]), keyed(ORIENT, seconds[taken], poses[taken, 3:])
            self._linkage = Linkage([Link(None, smoothed(ops, Units(), breaks[taken[:-1]]))])
            left = np.flatnonzero(~taken)
            errors = self.poses(stamps_ns[left]) - rigid.pose(rigid.rotations(poses[left, 3:]), poses[left, :3])
            missed = left[(abs(errors) > step_m * np.array([6, 6, 6, 2])).any(axis=(1, 2))]
            if not len(missed):
                break
            taken[missed] = True

    def poses(self, times_ns: NDArray[np.int64]) -> Floats:
        """The poses [times, 3, 4]."""
        poses: Floats = self._linkage.evaluate(Times(times_ns, (times_ns - self._first_ns) / 1e9))[0]
        return poses


def _rounding_m(positions_m: Floats) -> float:
    """The last decimal that they were written with, or 0 if they have more than matter."""
    return next((step for step in _STEPS_M if (abs(positions_m / step - np.round(positions_m / step)) < 0.01).all()), 0)
