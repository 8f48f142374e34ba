"""A kernel that runs the tracer and nothing else, to time it beside the kernels of its peers."""

import numpy as np

from sensor_sim.compute import Array, Field, Input, Nested, Struct, Value, Vec, kernel, lane, xyz
from sensor_sim.trace import Ray, View, nearest


class Cast(Struct):
    """The same beams from each of several places. Neighbouring beams should be neighbours in memory."""

    scene = Nested(View)
    anchors = Input(np.float32)  # [places, 4]
    directions = Input(np.float32)  # [3, beams], a padded count
    beams = Field(np.int32)
    far_m = Field(np.float32)
    ranges_m = Array(np.float32)  # [places, beams]; `far_m` for a miss


@kernel(lanes=True, grain=4096, registers=64)
def cast(job: Cast, index: Value) -> None:
    place = lane(index, 0) // job.beams
    beam = index + -place * job.beams
    direction = Vec(job.directions[beam], job.directions[beam + job.beams], job.directions[beam + 2 * job.beams])
    ray = Ray(xyz(job.anchors.quad(place)), Vec(0.0, 0.0, 0.0), direction, 0.0)
    job.ranges_m[index] = nearest(job.scene, ray, 0.0, job.far_m).distance_m
