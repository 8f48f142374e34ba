"""What one prim says of itself, apart from its geometry. Loading a stage is mostly this, so calls to USD are few."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pxr import Sdf, Usd, UsdGeom, Vt

from sensor_sim.scene.authoring_warnings import (
    matrix_warnings,
    missing_clips,
    name_warnings,
    order_warnings,
    value_warnings,
)
from sensor_sim.scene.rows import ALWAYS, Spans
from sensor_sim.scene.stage import just_after
from sensor_sim.scene.xforms import Transform, read_transform

_NO_TRANSFORM = Transform()
_ALWAYS = (ALWAYS,)
_MESH_ARRAYS = {"points", "faceVertexCounts", "faceVertexIndices"}
_MESH_OPTIONS = {"velocities", "holeIndices", "orientation", "normals", "primvars:normals"}


class Kind(NamedTuple):
    """A type of prim. One that USD does not know, such as a sensor, is taken to be placed like an Xform."""

    name: str
    imageable: bool
    xformable: bool
    gprim: bool


class PrimInfo(NamedTuple):
    kind: Kind
    authored: frozenset[str]  # the names of its properties
    transform: Transform
    spans: Spans  # when it does not hide itself
    purpose: str | None
    label: str | None  # its semantic class
    bindings: tuple[str, ...]  # the prims that its material bindings name
    binding_key: Hashable  # equal for prims whose own bindings are the same
    binds_collections: bool
    plain_mesh: bool  # its points and faces are all that shape it
    flaw: str | None  # why it is skipped, with all beneath it
    warnings: tuple[str, ...]  # of mistakes that USD passes over in silence
    errors: tuple[str, ...]  # of files that are missing
    prototype: str | None  # the path of the prototype that it is a native instance of


class _Layout:
    """What follows from a prim's type and the names of its properties. A stage's prims share a few of these."""

    def __init__(self, kind: Kind, *names: str) -> None:
        self.authored = authored = frozenset(names)
        self.bindings = tuple(name for name in names if name.startswith("material:binding"))
        self.binds_collections = any(name.startswith("material:binding:collection") for name in names)
        self.labels = [name for name in names if name.startswith("semantics:labels:")]
        self.labels += [name for name in names if name.endswith(":semanticData")]
        self.placed = kind.xformable and "xformOpOrder" in authored
        self.has_purpose = kind.imageable and "purpose" in authored
        self.has_visibility = kind.imageable and "visibility" in authored
        self.plain_mesh = kind.name == "Mesh" and authored >= _MESH_ARRAYS and authored.isdisjoint(_MESH_OPTIONS)
        self.warnings = tuple(name_warnings(*kind, authored))
        self.sound_order = Vt.TokenArray()  # the last xformOpOrder that had no mistake


_kinds: dict[str, Kind] = {}
_layout = lru_cache(1024)(_Layout)


def read_info(prim: Usd.Prim, code: float, with_keys: bool = True) -> PrimInfo:
    """`with_keys` is as for `read_transform`."""
    kind = _kinds.get(prim.GetTypeName()) or _kind_of(prim)
    layout = _layout(kind, *prim.GetAuthoredPropertyNames())
    purpose, transform, warnings = None, _NO_TRANSFORM, layout.warnings
    if layout.has_purpose and (attribute := prim.GetAttribute("purpose")) and attribute.HasAuthoredValue():
        purpose = attribute.Get()
    if purpose is not None or prim.HasVariantSets():
        warnings += tuple(value_warnings(prim, purpose))
    if layout.placed:
        transform, order = read_transform(prim, code, with_keys), prim.GetAttribute("xformOpOrder").Get()
        if type(order) is not Vt.TokenArray or order != layout.sound_order:
            warnings += (found := tuple(order_warnings(order, layout.authored)))
            layout.sound_order = order if order and not found else layout.sound_order
        warnings += matrix_warnings(transform.matrix)
    targets = [tuple(rel.GetTargets()) if rel else () for rel in map(prim.GetRelationship, layout.bindings)]
    bindings, binding_key = _bindings(layout.bindings, *targets)
    return PrimInfo(
        kind,
        layout.authored,
        transform,
        _visible_spans(prim.GetAttribute("visibility")) if layout.has_visibility else _ALWAYS,
        purpose,
        _label(prim, layout.labels, code) if layout.labels else None,
        bindings,
        binding_key,
        layout.binds_collections,
        layout.plain_mesh,
        transform.flaw if prim.IsLoaded() else "its payload is not loaded",
        warnings,
        tuple(missing_clips(prim)) if prim.HasAuthoredMetadata("clips") else (),
        prim.GetPrototype().GetPath().pathString if prim.IsInstance() else None,
    )


def overlap(first: Spans, second: Spans) -> Spans:
    """The stretches of time that lie in both."""
    if second == _ALWAYS:
        return first
    shared = ((max(a, c), min(b, d)) for a, b in first for c, d in second)
    return tuple((start, until) for start, until in shared if start < until)


def _kind_of(prim: Usd.Prim) -> Kind:
    name = prim.GetTypeName()
    foreign = bool(name) and prim.GetPrimTypeInfo().GetSchemaType().isUnknown
    imageable, xformable = foreign or prim.IsA(UsdGeom.Imageable), foreign or prim.IsA(UsdGeom.Xformable)
    return _kinds.setdefault(name, Kind(name, imageable, xformable, prim.IsA(UsdGeom.Gprim)))


@lru_cache(1024)
def _bindings(names: tuple[str, ...], *targets: tuple[Sdf.Path, ...]) -> tuple[tuple[str, ...], Hashable]:
    """`PrimInfo.bindings` and `PrimInfo.binding_key`, from the targets of each relationship."""
    prims = tuple(path.GetPrimPath().pathString for paths in targets for path in paths)
    return prims, (names, *(tuple(map(str, paths)) for paths in targets))


def _visible_spans(attribute: Usd.Attribute) -> Spans:
    codes = attribute.GetTimeSamples()
    seen = [attribute.Get(just_after(code)) != "invisible" for code in codes or [0.0]]
    edges = [-np.inf, *codes[1:], np.inf]
    changes = [edge for edge, was, now in zip(edges, [False, *seen], [*seen, False], strict=True) if was != now]
    return tuple(zip(changes[::2], changes[1::2], strict=True))


def _label(prim: Usd.Prim, names: list[str], code: float) -> str | None:
    """The first label of the taxonomy "class", from UsdSemantics or Isaac Sim's older schema; or else of any other."""
    found: dict[str, str] = {}
    for name in names:
        attribute = prim.GetAttribute(name)
        if attribute and (value := attribute.Get(code)):
            if name.startswith("semantics:"):
                taxonomy = name.rpartition(":")[2]
            else:
                typed = prim.GetAttribute(name.replace(":semanticData", ":semanticType"))
                taxonomy = str(typed and typed.Get(code))
            found.setdefault(taxonomy, str(value[0] if isinstance(value, (Vt.TokenArray, Vt.StringArray)) else value))
    return found.get("class") or next(iter(found.values()), None)
