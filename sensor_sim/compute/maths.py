"""Elementary functions. They are series rather than library calls, so they fill lanes and agree between devices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sensor_sim.compute.kernels import formula
from sensor_sim.compute.values import (
    F32,
    Value,
    bits_of,
    common,
    convert,
    from_bits,
    i32,
    intrinsic,
    on_gpu,
    real,
    select,
)


@formula
def fma(a: Any, b: Any, c: Any) -> Value:
    """a b + c, rounded once. Use it where two expressions must round alike: the compiler fuses others as it likes."""
    return intrinsic("fma", a, b, c)


def _has_instruction(value: Value) -> bool:
    """Whether a minimum of it is best asked for by name. A CPU's compiler finds the instruction by itself."""
    return on_gpu() and value.dtype.kind == "f" and value.width == 1


@formula
def minimum(first: Any, second: Any) -> Any:
    """The lower number, or `second` if `first` is NaN."""
    a, b = common(first, second)
    return intrinsic("fmin", a, b) if _has_instruction(a) else select(a < b, a, b)


@formula
def maximum(first: Any, second: Any) -> Any:
    """The higher number, or `second` if `first` is NaN."""
    a, b = common(first, second)
    return intrinsic("fmax", a, b) if _has_instruction(a) else select(a > b, a, b)


@formula
def clamp(x: Any, low: Any, high: Any) -> Any:
    """NaN gives `low`."""
    return minimum(maximum(x, low), high)


@formula
def lerp(start: Any, end: Any, share: Any) -> Any:
    return start + (end - start) * share


@formula
def sqrt(x: Any) -> Value:
    return intrinsic("sqrt", x)


@formula
def floor(x: Any) -> Value:
    return intrinsic("floor", x)


@formula
def rint(x: Any) -> Value:
    return intrinsic("rint", x)


@formula
def copysign(size: Any, sign: Any) -> Value:
    return intrinsic("copysign", size, sign)


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial in `x`. Float32 needs only the first half of the coefficients."""
    *lower, last = coefficients[: len(coefficients) // 2] if x.dtype == F32 else coefficients
    total = convert(last, x.dtype)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def _remainder(x: Value, multiple: Value, step: float, step_error: float) -> Value:
    """x - multiple (step + step_error), with the step split in two so that nothing is lost."""
    head = float(x.dtype.type(step))
    return fma(multiple, head - step - step_error, fma(multiple, -head, x))


@formula
def sincos(angle_rad: Any) -> tuple[Value, Value]:
    quarters = rint(real(angle_rad) * (2 / math.pi))
    rest = _remainder(real(angle_rad), quarters, math.pi / 2, math.cos(math.pi / 2))
    sine = rest * _series(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)])
    cosine = _series(rest * rest, [(-1) ** k / math.factorial(2 * k) for k in range(10)])
    quadrant = i32(quarters)
    sine, cosine = select((quadrant & 1) != 0, (cosine, -sine), (sine, cosine))
    return select((quadrant & 2) != 0, (-sine, -cosine), (sine, cosine))


@formula
def sin(angle_rad: Any) -> Value:
    return sincos(angle_rad)[0]


@formula
def atan2(y: Any, x: Any) -> Value:
    y, x = map(real, common(y, x))
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    wide = low > high * math.tan(math.pi / 8)
    ratio = select(wide, low - high, low) / maximum(select(wide, low + high, high), np.finfo(x.dtype).tiny)
    angle = ratio * _series(ratio * ratio, [(-1) ** k / (2 * k + 1) for k in range(18)])
    angle = select(wide, angle + math.pi / 4, angle)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return copysign(select(x < 0, math.pi - angle, angle), y)


@formula
def acos(x: Any) -> Value:
    return atan2(sqrt(maximum((1 - x) * (1 + x), 0)), x)


@formula
def exp(exponent: Any) -> Value:
    """Zero where the result would be subnormal, and finite where it would overflow."""
    x = real(exponent)
    info = np.finfo(x.dtype)
    lowest = info.minexp * math.log(2)
    bounded = clamp(x, lowest, (info.maxexp - 1) * math.log(2))
    octaves = rint(bounded * (1 / math.log(2)))
    rest = _remainder(bounded, octaves, math.log(2), 0.0)
    scale = from_bits(convert(octaves + (info.maxexp - 1), bits_of(x).dtype) << info.nmant)
    return select(x < lowest, 0, scale * _series(rest, [1 / math.factorial(k) for k in range(16)]))


@formula
def log(positive: Any) -> Value:
    """Zero and below count as the least normal number."""
    info = np.finfo(real(positive).dtype)
    bits = bits_of(maximum(real(positive), info.tiny))
    octaves = (bits - bits_of(convert(math.sqrt(0.5), info.dtype))) >> info.nmant
    mantissa = from_bits(bits - (octaves << info.nmant))
    ratio = (mantissa - 1) / (mantissa + 1)
    rest = ratio * _series(ratio * ratio, [2 / (2 * k + 1) for k in range(10)])
    return fma(convert(octaves, info.dtype), math.log(2), rest)
