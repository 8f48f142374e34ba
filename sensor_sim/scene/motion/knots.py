"""How finely a window must be sampled for straight lines between the knots to be true enough.

The measure is the bend: the largest second difference of any point from knot to knot. A path strays from its chords
by an eighth of that on a smooth curve, and by a quarter to a half at a corner.
"""

import math
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

FINEST_BEND_M = 0.001


def allowed_bend_m(count: int, crowd: int, coarsest_m: float) -> float:
    """The bend allowed to `count` movers. A few get more knots, which cost little; a crowd gets the coarsest."""
    return min(max(coarsest_m * count / crowd, FINEST_BEND_M), coarsest_m)


def denser(bend: float, allowed: float) -> float:
    """By how much to multiply the knots of a path that bends too much. A corner takes several rounds of it."""
    return 1.05 * math.sqrt(bend / allowed)


def refined(attempt: Callable[[int], tuple[T, float]], intervals: int, allowed: float, most: int) -> tuple[T, float]:
    """The first result and bend from `attempt(intervals)` whose bend is allowed, or that has `most` intervals."""
    intervals = max(2, min(intervals, most))
    while True:
        result, bend = attempt(intervals)
        if not bend > allowed or intervals >= most:
            return result, bend
        intervals = math.ceil(min(most, intervals * denser(bend, allowed)))
