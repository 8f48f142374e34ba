"""Arrays of 3 x 4 float64 matrices that act on column vectors."""

import numpy as np

from sensor_sim import rigid
from sensor_sim.compute import host
from sensor_sim.rigid import Floats
from sensor_sim.scene.transforms.keyframes import Tracks, measure_bend, remove_scale

HOST = host().stream()


def columns(matrices: object) -> Floats:
    """USD's 4 x 4 matrices, which act on row vectors, as a view [..., 3, 4]."""
    return np.asarray(matrices).swapaxes(-1, -2)[..., :3, :]


def compose(outer: Floats, inner: Floats) -> Floats:
    """The transforms that apply `inner` and then `outer`, broadcast over the leading axes."""
    with np.errstate(all="ignore"):  # what is not finite is weeded out later
        return rigid.compose(outer, inner)


def unscaled(matrices: Floats) -> Floats:
    """Rigid poses with the same Z axes and YZ planes; NaN where those are scaled to nothing."""
    poses = np.array(matrices, order="C")
    HOST.run(Tracks(poses=poses), [(remove_scale, poses.size // 12)])
    return poses


def bend(poses: Floats, reach: Floats) -> float:
    """The largest second difference along [tracks, knots, 3, 4], out to each track's reach. -1 leaves a track out."""
    job = Tracks(poses=poses, knots=poses.shape[1], reach=reach, worst=np.zeros(poses.shape[1], np.int32))
    HOST.run(job, [(measure_bend, len(poses))])
    return float(job.worst.view(np.float32).max())
