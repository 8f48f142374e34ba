"""Three-vectors in device code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from sensor_sim.compute.kernels import formula
from sensor_sim.compute.maths import copysign, fma, maximum, sqrt
from sensor_sim.compute.values import Value


def _each(operation: Callable[[Any, Any], Any], vector: Vec, other: Any) -> Vec:
    return Vec(*map(operation, vector, other if isinstance(other, tuple) else (other,) * 3))


class Vec(NamedTuple):
    """Arithmetic is by component, with another vector or a number."""

    x: Any
    y: Any
    z: Any

    def __add__(self, other: Any) -> Vec:  # type: ignore[override]
        return _each(operator.add, self, other)

    def __sub__(self, other: Any) -> Vec:
        return _each(operator.sub, self, other)

    def __mul__(self, other: Any) -> Vec:  # type: ignore[override]
        return _each(operator.mul, self, other)

    def __rmul__(self, other: Any) -> Vec:  # type: ignore[override]
        return self * other

    def __truediv__(self, other: Any) -> Vec:
        return _each(operator.truediv, self, other) if isinstance(other, tuple) else self * (1 / other)

    def __neg__(self) -> Vec:
        return Vec(-self.x, -self.y, -self.z)

    def __abs__(self) -> Vec:
        return Vec(abs(self.x), abs(self.y), abs(self.z))


@formula
def xyz(values: tuple[Any, ...]) -> Vec:
    """The first three values of a quad, as a vector."""
    return Vec(*values[:3])


@formula
def dot(a: Vec, b: Vec) -> Value:
    return fma(a.x, b.x, fma(a.y, b.y, a.z * b.z))


@formula
def cross(a: Vec, b: Vec) -> Vec:
    return Vec(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@formula
def length(vector: Vec) -> Value:
    return sqrt(dot(vector, vector))


@formula
def normalized(vector: Vec) -> Vec:
    """The vector scaled to unit length. A zero vector stays zero."""
    return vector / sqrt(maximum(dot(vector, vector), 1e-37))


@formula
def reflected(direction: Vec, unit_normal: Vec) -> Vec:
    return direction - unit_normal * (2 * dot(direction, unit_normal))


@formula
def tangents(unit: Vec) -> tuple[Vec, Vec]:
    """Two unit vectors that make a right-handed frame with `unit` as its Z."""
    sign = copysign(1.0, unit.z)
    scale = -1 / (sign + unit.z)
    mixed = unit.x * unit.y * scale
    first = Vec(1 + sign * unit.x * unit.x * scale, sign * mixed, -sign * unit.x)
    return first, Vec(mixed, sign + unit.y * unit.y * scale, -unit.y)
