"""A stage's composition errors, and whether an edit can have changed them. Listing them costs a look at every prim."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from pxr import Pcp, Sdf, Usd, UsdShade

from sensor_sim.errors import listed
from sensor_sim.scene.usd.layers import one_line
from sensor_sim.scene.usd.path_map import path_and_ancestors
from sensor_sim.scene.usd.stage import Problem
from sensor_sim.uris import OR_SKIP, by_remedy, not_found

# These composition errors lose prims; the others only lose an opinion.
_LOSSES = {
    Pcp.ErrorType_ArcCycle,
    Pcp.ErrorType_SublayerCycle,
    Pcp.ErrorType_InvalidAssetPath,
    Pcp.ErrorType_InvalidSublayerPath,
    Pcp.ErrorType_InvalidPrimPath,
    Pcp.ErrorType_UnresolvedPrimPath,
    Pcp.ErrorType_IndexCapacityExceeded,
    Pcp.ErrorType_ArcCapacityExceeded,
    Pcp.ErrorType_ArcNamespaceDepthCapacityExceeded,
}
_MATERIALX = re.compile(r"[^@]*@([^@]*\.mtlx\]?)@")  # the first asset that an error names
# An asset that is absent, not one that is unreadable, and the layer that names it.
_NO_FILE = re.compile(r"Could not \w+ \w+ @(.*?)@ (?:for \w+ introduced by|of layer) @(.*?)@(?:<[^>]*>\.|; skipping\.)")
_NO_PRIM = re.compile(r"Unresolved \w+ prim path @(.*?)@<(.*?)> introduced by .*")
_SKIPS_MISSING = "sensorSim:skipMissingAssets"  # in the session layer's custom data


def composition_problems(stage: Usd.Stage) -> list[Problem]:
    """Layers, references and payloads that could not be composed. Those with one cause are one problem."""
    problems = []
    files: dict[str, dict[str, str]] = {}  # by missing asset, then by the prim that needs it: the layer that names it
    prims: dict[str, dict[str, str]] = {}  # by layer, then by the prim that references it: the prim that it lacks
    spellings = cache(_spellings)
    for error in stage.GetCompositionErrors():
        path, text = str(error.rootSite.path), str(error).strip()
        message = one_line(text)
        if looks := _MATERIALX.match(message):  # pip's USD reads none of these, and they hold no geometry
            problems.append(Problem(path, f"the MaterialX file {looks[1]} is not read; only its colours are lost"))
        elif file := _NO_FILE.fullmatch(text):
            files.setdefault(spellings(file[2]).get(file[1], file[1]), {})[path] = _file_name(file[2])
        elif prim := _NO_PRIM.fullmatch(message):
            prims.setdefault(prim[1], {})[path] = prim[2]
        elif error.errorType != Pcp.ErrorType_MutedAssetPath:
            problems.append(Problem(path, message, error.errorType in _LOSSES))

    for remedy, assets in by_remedy(files).items():
        uses = {asset: [f"{path} in {layer}" for path, layer in files[asset].items()] for asset in assets}
        problems.append(_shared(stage, [path for asset in assets for path in files[asset]], not_found(uses, remedy)))
    for layer, lacking in prims.items():
        names = listed(dict.fromkeys(lacking.values()))
        problems.append(_shared(stage, list(lacking), f"{layer} lacks prims that are referenced: {names}."))
    return [problem._replace(error=False) for problem in problems] if _skips_missing(stage) else problems


def skip_missing_parts(stage: Usd.Stage) -> None:
    """Makes warnings of the stage's composition errors, so that it runs with what it has."""
    stage.GetSessionLayer().customLayerData |= {_SKIPS_MISSING: True}


def _spellings(identifier: str) -> dict[str, str]:
    """The assets that a layer names, by the paths in USD's messages, which mangle URLs."""
    layer = Sdf.Layer.Find(identifier)
    assets = filter(None, layer.GetCompositionAssetDependencies()) if layer else ()
    return {Sdf.ComputeAssetPathRelativeToLayer(layer, asset): asset for asset in assets}


def _file_name(identifier: str) -> str:
    return Sdf.Layer.SplitIdentifier(identifier)[0].rpartition("/")[2]


def _skips_missing(stage: Usd.Stage) -> bool:
    return bool(stage.GetSessionLayer()) and _SKIPS_MISSING in stage.GetSessionLayer().customLayerData


def _shared(stage: Usd.Stage, paths: list[str], message: str) -> Problem:
    """One problem of several prims. It is no error if they are only materials."""
    prims = map(stage.GetPrimAtPath, paths)
    is_error = not (_skips_missing(stage) or all(prim and prim.IsA(UsdShade.NodeGraph) for prim in prims))
    return Problem(paths[0], f"{message} {OR_SKIP}" if is_error else message, is_error, tuple(paths[1:]))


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
