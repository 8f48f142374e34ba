"""What one prim says of itself, apart from its geometry. Loading a stage is mostly this, so calls to USD are few."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pxr import Sdf, Usd, UsdGeom, Vt

from sensor_sim.scene.content.rows import ALWAYS, Spans
from sensor_sim.scene.reading.authoring_warnings import (
    matrix_warnings,
    missing_clips,
    name_warnings,
    order_warnings,
    value_warnings,
)
from sensor_sim.scene.transforms.links import IDENTITY
from sensor_sim.scene.transforms.xforms import Transform, read_transform
from sensor_sim.scene.usd.calls import (
    attribute_of,
    has_metadata,
    has_variant_sets,
    is_instance,
    is_loaded,
    property_names_of,
    relationship_of,
    targets_of,
    type_name_of,
    value_of,
)
from sensor_sim.scene.usd.stage import just_after

_NO_TRANSFORM = Transform(IDENTITY)
_ALWAYS = (ALWAYS,)
_MESH_ARRAYS = {"points", "faceVertexCounts", "faceVertexIndices"}
_MESH_OPTIONS = {"velocities", "holeIndices", "orientation", "normals:indices", "primvars:normals:indices"}
_NORMALS = {"normals", "primvars:normals"}


class PrimType(NamedTuple):
    """A type of prim. One that USD does not know, such as a sensor, is taken to be placed like an Xform."""

    name: str
    imageable: bool
    xformable: bool
    gprim: bool


class Bindings(NamedTuple):
    """A prim's own material bindings."""

    prims: tuple[str, ...]  # that they name
    by_collection: bool
    text: str  # all their names and targets


@dataclass(slots=True)
class PrimInfo:
    """What a prim says of itself. The prims in native instances share their prototype's."""

    type: PrimType
    authored: frozenset[str]  # the names of its properties
    transform: Transform
    spans: Spans  # when it does not hide itself
    purpose: str | None
    label: str | None  # its semantic class
    bindings: Bindings | None
    plain_normals: str | None  # of a mesh with only points, faces and normals: the name of those, or "" with none
    flaw: str | None  # why it is skipped, with all beneath it
    warnings: tuple[str, ...]  # of mistakes that USD passes over in silence
    errors: tuple[str, ...]  # of files that are missing
    prototype: str | None  # the path of the prototype that it is a native instance of


class _Layout:
    """What follows from a prim's type and the names of its properties. A stage's prims share a few of these."""

    def __init__(self, prim_type: PrimType, *names: str) -> None:
        self.authored = authored = frozenset(names)
        self.bindings = tuple(name for name in names if name.startswith("material:binding"))
        self.labels = [name for name in names if name.startswith("semantics:labels:")]
        self.labels += [name for name in names if name.endswith(":semanticData")]
        self.placed = prim_type.xformable and "xformOpOrder" in authored
        self.has_purpose = prim_type.imageable and "purpose" in authored
        self.has_visibility = prim_type.imageable and "visibility" in authored
        plain = prim_type.name == "Mesh" and authored >= _MESH_ARRAYS and authored.isdisjoint(_MESH_OPTIONS)
        self.plain_normals = "".join(authored & _NORMALS) if plain and not authored >= _NORMALS else None
        self.warnings = tuple(name_warnings(*prim_type, authored))
        self.plain_order = Vt.TokenArray()  # the last xformOpOrder with no mistake and no reset


_types: dict[str, PrimType] = {}
_layout = lru_cache(1024)(_Layout)


def read_info(prim: Usd.Prim, code: float, with_keys: bool = True) -> PrimInfo:
    """Read a prim at a time code. `with_keys` is as for `read_transform`."""
    prim_type = _types.get(type_name_of(prim)) or _type_of(prim)
    layout = _layout(prim_type, *property_names_of(prim))
    purpose, transform, warnings = None, _NO_TRANSFORM, layout.warnings
    if layout.has_purpose and (attribute := attribute_of(prim, "purpose")) and attribute.HasAuthoredValue():
        purpose = value_of(attribute)
    if purpose is not None or has_variant_sets(prim):
        warnings += tuple(value_warnings(prim, purpose))
    if layout.placed:
        order = value_of(attribute_of(prim, "xformOpOrder"))
        if type(order) is Vt.TokenArray and order == layout.plain_order:
            transform = read_transform(prim, code, with_keys, False)
        else:
            transform, mistakes = read_transform(prim, code, with_keys), tuple(order_warnings(order, layout.authored))
            if order and not (mistakes or transform.resets or transform.flaw):
                layout.plain_order = order
            warnings += mistakes
        warnings += matrix_warnings(transform.matrix)
    return PrimInfo(
        prim_type,
        layout.authored,
        transform,
        _visible_spans(attribute_of(prim, "visibility")) if layout.has_visibility else _ALWAYS,
        purpose,
        _label(prim, layout.labels, code) if layout.labels else None,
        _read_bindings(prim, layout.bindings) if layout.bindings else None,
        layout.plain_normals,
        transform.flaw if is_loaded(prim) else "its payload is not loaded",
        warnings,
        tuple(missing_clips(prim)) if has_metadata(prim, "clips") else (),
        prim.GetPrototype().GetPath().pathString if is_instance(prim) else None,
    )


def overlap(first: Spans, second: Spans) -> Spans:
    """The stretches of time that lie in both."""
    if second == _ALWAYS:
        return first
    shared = ((max(a, c), min(b, d)) for a, b in first for c, d in second)
    return tuple((start, until) for start, until in shared if start < until)


def _type_of(prim: Usd.Prim) -> PrimType:
    name = prim.GetTypeName()
    foreign = bool(name) and prim.GetPrimTypeInfo().GetSchemaType().isUnknown
    imageable, xformable = foreign or prim.IsA(UsdGeom.Imageable), foreign or prim.IsA(UsdGeom.Xformable)
    return _types.setdefault(name, PrimType(name, imageable, xformable, prim.IsA(UsdGeom.Gprim)))


def _read_bindings(prim: Usd.Prim, names: tuple[str, ...]) -> Bindings | None:
    key: list[str | Sdf.Path] = []
    for name in names:
        if relationship := relationship_of(prim, name):
            key += name, *targets_of(relationship)
    return _bindings(*key)


@lru_cache(1024)
def _bindings(*key: str | Sdf.Path) -> Bindings | None:
    """From each relationship's name, followed by its targets."""
    prims = tuple(target.GetPrimPath().pathString for target in key if isinstance(target, Sdf.Path))
    by_collection = any(isinstance(name, str) and name.startswith("material:binding:collection") for name in key)
    return Bindings(prims, by_collection, " ".join(map(str, key))) if prims else None


def _visible_spans(attribute: Usd.Attribute) -> Spans:
    codes = attribute.GetTimeSamples()
    seen = [attribute.Get(just_after(code)) != "invisible" for code in codes or [0.0]]
    edges = [-np.inf, *codes[1:], np.inf]
    changes = [edge for edge, was, now in zip(edges, [False, *seen], [*seen, False], strict=True) if was != now]
    return tuple(zip(changes[::2], changes[1::2], strict=True))


def _label(prim: Usd.Prim, names: list[str], code: float) -> str | None:
    """The first label of the taxonomy "class", from UsdSemantics or Isaac Sim's older schema; or else of any other."""
    found = None
    for name in names:
        if value := value_of(attribute_of(prim, name), code):
            label = str(value[0] if isinstance(value, (Vt.TokenArray, Vt.StringArray)) else value)
            if label and (name == "semantics:labels:class" or _taxonomy(prim, name, code) == "class"):
                return label
            found = found or label
    return found


def _taxonomy(prim: Usd.Prim, name: str, code: float) -> object:
    if name.startswith("semantics:"):
        return name.rpartition(":")[2]
    return value_of(attribute_of(prim, name.replace(":semanticData", ":semanticType")), code)
