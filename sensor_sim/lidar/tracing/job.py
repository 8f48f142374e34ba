"""The arguments of the tracing kernels."""

import numpy as np

from sensor_sim.compute import Field, Input, Nested, Struct
from sensor_sim.lidar.tracing.echoes import Receiver
from sensor_sim.lidar.tracing.structs import Beams, Records, Shift
from sensor_sim.sensors.knots import PoseSamples
from sensor_sim.trace import View


class Emitter(Struct):
    """The profile's `Beam`, as kernels read it."""

    noisy = Field(bool)
    error_mean_deg = Field(np.float32, 2)
    error_std_deg = Field(np.float32, 2)
    origin_noisy = Field(bool)
    origin_mean_m = Field(np.float32, 3)
    origin_std_m = Field(np.float32, 3)
    window_deg = Field(np.float32, 2)  # centre and half-width
    ray_count = Field(np.int32)
    rays = Input(np.float32)  # [ray_count, 4]: to the left and up in radians, and the same for the origin in metres
    divergence_rad = Field(np.float32)  # the full angle between the rays; 0 for one


class Paths(Struct):
    """The profile's `Optics`, as kernels read them."""

    start_m = Field(np.float32)
    far_m = Field(np.float32)
    window_m = Field(np.float32, 2)
    blind_m = Field(np.float32)
    surfaces = Field(np.int32)
    crossings = Field(np.int32)
    both_faces = Field(bool)
    reflection_weight = Field(np.float32)
    transmission_weight = Field(np.float32)
    shaded = Field(bool)  # by authored normals
    clipped = Field(bool)  # within `start_m`, as Gazebo's is


class Tracing(Struct):
    stops_at_first_surface = False

    scene = Nested(View)
    materials = Input(np.float32)
    beams = Nested(Beams)
    shift = Nested(Shift)
    knots = Nested(PoseSamples)
    knots_per_s = Field(np.float32)
    edit_velocities = Input(np.float32)  # [tiles, 2, 4], or empty: linear and angular, beyond what the knots give
    emitter = Nested(Emitter)
    paths = Nested(Paths)
    receiver = Nested(Receiver)
    records = Nested(Records)
    keys = Input(np.uint64)  # of each tile
    salt = Field(np.uint64)  # of the scan
    slice_ns = Field(np.int32, 2)  # only beams with a table time in [from, until) fire

    def to_first_surface(self) -> "FirstSurfaceTracing":
        return self.seen_as(FirstSurfaceTracing)


class FirstSurfaceTracing(Tracing):
    """The same job, compiled for one ray that meets one surface. With no loops, its values stay in registers."""

    stops_at_first_surface = True
