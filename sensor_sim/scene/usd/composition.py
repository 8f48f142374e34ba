"""Whether an edit can have changed a stage's composition errors. Listing them all takes USD a look at every prim."""

from collections.abc import Iterable, Iterator

from pxr import Pcp, Sdf, Usd

from sensor_sim.scene.usd.path_map import path_and_ancestors
from sensor_sim.scene.usd.stage import Problem


def may_change_problems(stage: Usd.Stage, recomposed: Iterable[Sdf.Path], known: Iterable[Problem]) -> bool:
    """Whether any of the recomposed subtrees had a composition error, or has one now."""
    exact = {path for problem in known for path in (problem.path, *problem.other_paths)}
    above = {ancestor for path in exact for ancestor in path_and_ancestors(path)}
    for path in recomposed:
        if path.IsAbsoluteRootPath() or (exact and Usd.Prim.IsPathInPrototype(path)):  # those are named by an instance
            return True
        if path.pathString in above or not exact.isdisjoint(path_and_ancestors(path.pathString)):
            return True
        if (top := stage.GetPrimAtPath(path)) and any(map(_has_errors, Usd.PrimRange.AllPrims(top))):
            return True
    return False


def _has_errors(prim: Usd.Prim) -> bool:
    if prim.IsPrototype():  # it has no index of its own
        return False
    index = prim.GetPrimIndex()
    return bool(index.localErrors) or any(node.layerStack.localErrors for node in _arcs(index.rootNode))


def _arcs(node: Pcp.NodeRef) -> Iterator[Pcp.NodeRef]:
    for child in node.children:
        yield child
        yield from _arcs(child)
