"""Mistakes in a prim that USD passes over in silence, though they lose or misplace geometry."""

import math
import struct
from collections.abc import Iterator

from pxr import Gf, Sdf, Tf, Usd, Vt

from sensor_sim.scene.content.implicits import DIMENSIONS
from sensor_sim.scene.reading.surfaces import LABEL_PREFIXES

_MATERIAL_LABELS = [f"{prefix}base" for prefix in LABEL_PREFIXES]
_TYPES_BY_CASE = {name.lower(): name for name in ("Mesh", "PointInstancer", *DIMENSIONS)}
_last_column = struct.Struct("24xd" * 4).unpack  # of a Gf.Matrix4d


def name_warnings(
    type_name: str, imageable: bool, xformable: bool, gprim: bool, names: frozenset[str]
) -> Iterator[str]:
    """The mistakes that show in a prim's type and the names of its properties."""
    if imageable and not names.isdisjoint(_MATERIAL_LABELS):
        yield "its non-visual labels have no effect here; they belong on the Material prim that it binds"
    if (meant := _TYPES_BY_CASE.get(type_name.lower(), type_name)) != type_name:
        yield f"skipped: its type is {type_name!r} rather than {meant!r}"
    elif not gprim and "faceVertexIndices" in names:
        yield f"skipped: it has faces, but its type is {type_name!r} rather than 'Mesh'"
    elif type_name == "Mesh" and "points" in names and names.isdisjoint(("faceVertexCounts", "faceVertexIndices")):
        yield "skipped: it has points but no faces"
    if any(name.startswith("xformOp:") for name in names):
        if not xformable:
            yield f"its transform has no effect: its type is {type_name!r} rather than 'Xform'"
        elif "xformOpOrder" not in names:
            yield "its transform has no effect: it has no xformOpOrder"


def order_warnings(order: object, names: frozenset[str]) -> Iterator[str]:
    """The mistakes in an xformOpOrder, given the names of its prim's properties."""
    if isinstance(order, Vt.TokenArray):
        for op in order:
            if op not in names and op != "!resetXformStack!" and op.removeprefix("!invert!") not in names:
                yield f"its xformOpOrder names {op}, which it does not have"
    elif order:
        yield "its transform has no effect: xformOpOrder must be a token[]"


def matrix_warnings(matrix: Gf.Matrix4d) -> tuple[str, ...]:
    if math.dist(_last_column(matrix), (0, 0, 0, 1)) <= 1e-3:
        return ()
    return ("its matrix's last column is ignored; USD keeps the translation in the last row",)


def value_warnings(prim: Usd.Prim, purpose: str | None) -> Iterator[str]:
    """The mistakes in a prim's purpose and variant selections."""
    if purpose not in (None, "default", "render", "proxy", "guide"):
        yield f"skipped: its purpose is {purpose!r}, not default or render"
    for name in prim.GetVariantSets().GetNames() if prim.HasVariantSets() else ():
        variants = prim.GetVariantSet(name)
        choice, choices = prim.GetVariantSets().GetAllVariantSelections().get(name), variants.GetVariantNames()
        if choice and choices and choice not in choices:
            yield f"its variant set {name!r} has no variant {choice!r}; it has {', '.join(choices)}"
        elif choices and not choice and not (prim.GetAllChildrenNames() or prim.IsInstance()):
            yield f"its variant set {name!r} has no selection; it has {', '.join(choices)}"


def missing_clips(prim: Usd.Prim) -> Iterator[str]:
    """An error for each set of value clips whose files are missing, which leaves all that it animates at rest."""
    clips = Usd.ClipsAPI(prim)
    for name, settings in clips.GetClips().items():
        if not isinstance(settings, dict):
            continue
        try:
            assets = [*clips.ComputeClipAssetPaths(name), settings.get("manifestAssetPath")]
        except Tf.ErrorException:  # the set names no files
            continue
        lost = [asset.path for asset in assets if isinstance(asset, Sdf.AssetPath) and _is_lost(asset)]
        if lost:
            yield f"could not open the value clip {lost[0]}" + (f", and {len(lost) - 1} more" if lost[1:] else "")
        elif len(assets) == 1 and "templateAssetPath" in settings:
            yield f"no value clip matches {settings['templateAssetPath']}"


def _is_lost(asset: Sdf.AssetPath) -> bool:
    return bool(asset.path) and not (asset.resolvedPath or Sdf.Layer.Find(asset.path))
