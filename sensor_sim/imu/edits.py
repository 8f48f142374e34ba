"""What an IMU reads of edits, which give it a velocity but leave it still within each step."""

import numpy as np

from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.scene.transforms.curves import ABRUPT, REACH_M, least_jump_m

_UNDER_WAY_NS = 250_000_000  # a motion that shows this soon in a run began before it
_ROUNDING_MPS = 1e-4  # what time samples seem to be edited by, if they miss the steps' ends by a nanosecond
_REST = np.zeros((2, 3))


class EditedMotion:
    """A velocity that goes steadily to that of each edit by the time that the next is due, so no change is lost."""

    def __init__(self, scene: Scene, path: str, now_ns: int) -> None:
        self._scene, self._path, self._began_ns = scene, path, now_ns
        self._reached_mps: Floats | None = None  # what the readings add up to; unknown at the start and after a jump
        self._speed_mps, self._due_ns, self._jumps = np.inf, 0, False  # of the last edit

    def over(self, start_ns: int, from_ns: int, to_ns: int) -> tuple[Floats, Floats] | None:
        """The acceleration and rate of turn in the world, for the readings that a step completes; None at rest."""
        given = self._scene.edit_velocities([self._path], start_ns)
        is_still = given is None or abs(given).max() < _ROUNDING_MPS
        if is_still and not 0 < self._speed_mps < np.inf:
            if start_ns - self._began_ns >= _UNDER_WAY_NS:
                self._reached_mps, self._speed_mps = _REST[0], 0
            return None
        velocity_mps, turning_rad_s = twist = _REST if given is None or is_still else given[0]
        speed_mps = np.linalg.norm(twist, axis=1) @ (1, REACH_M)
        due_ns, gap_s, teleports = self._scene.edit_pace(self._path)
        if due_ns != self._due_ns:
            is_quick = speed_mps > ABRUPT * self._speed_mps and speed_mps * gap_s >= least_jump_m(gap_s, max)
            self._due_ns, self._jumps = due_ns, teleports or is_quick
        if self._jumps:
            self._reached_mps, self._speed_mps = None, np.inf
            return _REST[0], _REST[1]
        reached_mps = velocity_mps if self._reached_mps is None else self._reached_mps
        mps2 = (velocity_mps - reached_mps) * 1e9 / (max(due_ns, to_ns) - from_ns)
        self._reached_mps, self._speed_mps = reached_mps + mps2 * (to_ns - from_ns) / 1e9, speed_mps
        return mps2, turning_rad_s
