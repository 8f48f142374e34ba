"""How large a stage may be. Each limit is checked before the memory is spent."""

from collections.abc import Collection
from functools import cache

from pxr import Usd

from sensor_sim.errors import SensorSimError

LIMITS = {
    "triangles": 100_000_000,  # stored; instances share theirs
    "instances": 20_000_000,
    "points in a cloud": 50_000_000,
    "prims": 2_000_000,  # with native instances expanded
    "object ids": 2**32 - 1,
    "levels of nesting": 200,  # of prims, counted through instancers' prototypes
    "corners in a concave face": 20_000,
}


def check_limit(what: str, count: int, path: object) -> None:
    """Raise SensorSimError if `path` brings the stage past one of `LIMITS`."""
    if count > LIMITS[what]:
        where = str(path) if len(str(path)) < 150 else f"{str(path)[:100]}...{str(path)[-40:]}"
        raise SensorSimError(f"{where} brings the stage to {count:,} {what}; the limit is {LIMITS[what]:,}")


def check_native_instances(prototypes: Collection[Usd.Prim], checked: Collection[Usd.Prim]) -> None:
    """A few lines of nested instances can stand for billions of prims, so count them without visiting them.

    Prototypes that were `checked` before are counted again only if a new one may lie within them.
    """

    @cache
    def size(prototype: Usd.Prim, depth: int) -> int:
        check_limit("levels of nesting", depth, "a native instance")
        return sum(
            size(prim.GetPrototype(), depth + 1) if prim.IsInstance() else 1 for prim in Usd.PrimRange(prototype)
        )

    total, new = 0, [prototype for prototype in prototypes if prototype not in checked]
    nested = checked and any(prim.IsInPrototype() for prototype in new for prim in prototype.GetInstances())
    for prototype in prototypes if nested else new:
        if instances := [prim for prim in prototype.GetInstances() if not (prim.IsInPrototype() or prim.IsAbstract())]:
            total += len(instances) * size(prototype, 1)
            check_limit("prims", total, instances[0].GetPath())
