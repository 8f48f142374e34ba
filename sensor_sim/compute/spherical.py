"""Spherical coordinates in device code: azimuth counter-clockwise from X, and elevation up from the XY plane."""

import math

from sensor_sim.compute.kernels import formula
from sensor_sim.compute.maths import atan2, sqrt
from sensor_sim.compute.values import Value
from sensor_sim.compute.vectors import Vec, length


@formula
def angles_rad(point: Vec) -> tuple[Value, Value]:
    """A point's azimuth and elevation."""
    return atan2(point.y, point.x), atan2(point.z, sqrt(point.x * point.x + point.y * point.y))


@formula
def spherical_deg(point: Vec) -> Vec:
    """A point's azimuth and elevation in degrees, and its range."""
    azimuth_rad, elevation_rad = angles_rad(point)
    return Vec(azimuth_rad * (180 / math.pi), elevation_rad * (180 / math.pi), length(point))
