"""The two cameras of a picture of clouds: one above and behind the first sensor, and one that looks straight down."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensor_sim import rigid
from sensor_sim.rigid import Floats
from sensor_sim.viewer.clouds import Cloud

PITCH_RAD, YAW_RAD = 0.7, 0.95  # on the sensor's heading
FOCAL_WIDTHS = 0.85
SHOWN_PERCENT, MARGIN = 97, 1.1
WORTH_BACKING = 1.4  # how much farther a camera goes if that shows every point
DOWN = np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]])  # with the stage's x to the right, and its y upwards


class Camera(NamedTuple):
    pose: Floats  # x forward, z up
    width_m: float = 0.0  # of its view, if that has no perspective

    def project(self, points: Floats, size: np.ndarray) -> tuple[Floats, Floats]:
        """The pixels [..., 2] of points, with NaN for those behind it, and their depths."""
        local = (points - self.pose[:, 3]) @ self.pose[:, :3]
        depths = local[..., :1]
        width_m = self.width_m or np.where(depths > 1e-6, depths, np.nan) / FOCAL_WIDTHS
        return size / 2 - size[0] * local[..., 1:] / width_m, depths[..., 0]


def behind(clouds: Sequence[Cloud], aspect: float) -> Camera:
    """A camera just far enough behind to show the sensors and all but the most outlying points."""
    forward, origin = clouds[0].pose[:, 0], clouds[0].pose[:, 3]
    turn = rigid.from_xyz_rpy(origin, (0, PITCH_RAD, np.arctan2(forward[1], forward[0]) + YAW_RAD))[:, :3]
    points = (_positions(clouds) - origin) @ turn
    whole, most = (_fit(points, len(clouds), aspect, percent) for percent in (100, SHOWN_PERCENT))
    return Camera(rigid.pose(turn, origin + turn @ (whole if whole[0] > WORTH_BACKING * most[0] else most)))


def above(clouds: Sequence[Cloud], aspect: float) -> Camera:
    points, views = _positions(clouds), []
    for percent in (100, (100 + SHOWN_PERCENT) / 2):
        ends = np.vstack([np.percentile(points, [100 - percent, percent], axis=0), points[: len(clouds)]])
        width_m = MARGIN * max(*np.ptp(ends, axis=0)[:2] * (1, aspect), 1.0)
        views.append(Camera(rigid.pose(DOWN, (ends.min(axis=0) + ends.max(axis=0)) / 2), width_m))
    return views[0] if views[0].width_m < WORTH_BACKING * views[1].width_m else views[1]


def _positions(clouds: Sequence[Cloud]) -> Floats:
    """The sensors' positions, and then their points."""
    return np.vstack([*(cloud.pose[:, 3] for cloud in clouds), *(cloud.points for cloud in clouds)])


def _fit(points: Floats, sensors: int, aspect: float, percent: float) -> Floats:
    """Where, in its own axes, the camera has the first `sensors` points and `percent` of all within each edge."""
    slopes = np.array([1, 1 / aspect]) / (2 * FOCAL_WIDTHS) / MARGIN
    upper, lower = (
        np.maximum(np.percentile(reach, percent, axis=0), reach[:sensors].max(axis=0))
        for reach in (sign * points[:, 1:] - slopes * points[:, :1] for sign in (1, -1))
    )
    back = max(((upper + lower) / (2 * slopes)).max(), 1 - points[:sensors, 0].min())
    return np.array([-back, *(upper - lower) / 2])
