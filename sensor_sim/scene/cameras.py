"""Which Camera prims are sensors. Most on a stage are only viewpoints, and cost nothing."""

from collections.abc import Callable, Collection, Iterable

from pxr import Usd

from sensor_sim.registry import SENSOR_TYPES

# Isaac Sim's sensor assets ask for these, and its lidars and radars were once Camera prims.
ISAAC_OUTPUTS = "GenericModelOutput", "RtxSensor"


def targets(prim: Usd.Prim, name: str) -> list[str]:
    """The paths that one of a prim's relationships names."""
    relationship = prim.GetRelationship(name)
    return [str(path) for path in relationship.GetForwardedTargets()] if relationship else []


def asks_for_pictures(product: Usd.Prim, asked: Collection[str]) -> bool:
    """Whether a RenderProduct wants something of a camera. A viewport's does only if its path is among `asked`."""
    names = [product.GetName(), *(path.rpartition("/")[2] for path in targets(product, "camera"))]
    is_viewport = "viewport" in names[0].lower() or any(name.startswith("OmniverseKit_") for name in names)
    if is_viewport and product.GetPath().pathString not in asked:
        return False
    outputs = (product.GetStage().GetAttributeAtPath(f"{path}.sourceName") for path in targets(product, "orderedVars"))
    return any(output and not str(output.Get()).startswith(("PointCloud", *ISAAC_OUTPUTS)) for output in outputs)


def sensors_among(
    prims: Iterable[Usd.Prim], asked: Collection[str] = (), leaves_out: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """The paths of the sensors among some prims, in order.

    A camera is one if a RenderProduct among them wants its pictures, if its path is among `asked`, or if it has a
    resolution of its own and `leaves_out` does not pick it.
    """
    found, named = [], set(asked)
    for prim in prims:
        if (kind := prim.GetTypeName()) in SENSOR_TYPES:
            path, needed = prim.GetPath().pathString, SENSOR_TYPES[kind].idle_without
            found.append((path, not needed or (prim.HasAttribute(needed) and not leaves_out(path))))
        elif kind == "RenderProduct" and asks_for_pictures(prim, asked):
            named.update(targets(prim, "camera"))
    return [path for path, is_sensor in found if is_sensor or path in named]
