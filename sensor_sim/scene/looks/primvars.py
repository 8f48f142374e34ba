"""Primvars as the texture coordinates and colours of triangles' corners."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pxr import Usd

from sensor_sim.scene.arrays import Singles
from sensor_sim.scene.colour import packed
from sensor_sim.scene.content.triangulation import Triangulation, value_numbers
from sensor_sim.scene.usd.stage import UnusableError, read_array

# For a face that looks along -X, -Y, -Z, +X, +Y and +Z: the directions of u and v. Walls have their images upright.
_ACROSS = np.array([(0, -1, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)], np.float32)
_UP = np.array([(0, 0, 1), (0, 0, 1), (0, 1, 0)] * 2, np.float32)


@dataclass(frozen=True, eq=False)
class Primvar:
    name: str
    values: NDArray[Any]  # [n, width], with its indices applied
    interpolation: str  # empty if it is not authored

    @property
    def is_constant(self) -> bool:
        return len(self.values) == 1 or self.interpolation == "constant"

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha1(np.ascontiguousarray(self.values).data).digest() + self.interpolation.encode()

    def by_corner(self, cut: Triangulation) -> NDArray[Any]:
        """Its values [triangles, 3 corners, width]."""
        index = np.arange(len(self.values), dtype=np.int32)
        try:
            numbers = value_numbers(index, self.interpolation, len(cut.points), cut.counts, cut.indices)
        except UnusableError as reason:
            raise UnusableError(f"the values of its primvar {self.name} are ignored: {reason}") from None
        return self.values[cut.by_corner(numbers)]


def read_primvar(prim: Usd.Prim, name: str, width: int, code: float) -> Primvar | None:
    """A prim's own primvar, cut to `width` numbers; a single number stands for all. None if it has no value."""
    attribute = prim.GetAttribute(f"primvars:{name}")
    if not attribute or (value := attribute.Get(code)) is None or not (values := np.asarray(value)).size:
        return None
    values = values.reshape(len(values) if attribute.GetTypeName().isArray else 1, -1)
    if values.dtype.kind not in "iuf" or 1 < values.shape[1] < width:
        raise UnusableError(f"its primvar {name} is ignored: it has the wrong type")
    values = (values[:, :width] if values.shape[1] >= width else values.repeat(width, 1)).astype(np.float32, copy=False)
    indices = f"primvars:{name}:indices"
    if prim.HasAttribute(indices) and len(index := read_array(prim.GetAttribute(indices), code, np.int32)):
        if index.view(np.uint32).max() >= len(values):
            raise UnusableError(f"its primvar {name} is ignored: its indices name values that it does not have")
        values = values[index]
    authored = len(values) > 1 and attribute.HasAuthoredMetadata("interpolation")
    return Primvar(name, values, attribute.GetMetadata("interpolation") if authored else "")


def first_coordinates(prim: Usd.Prim) -> str:
    """The name of the primvar that most likely holds a prim's texture coordinates."""
    pairs = [
        each.GetName().removeprefix("primvars:")
        for each in prim.GetAuthoredPropertiesInNamespace("primvars")
        if isinstance(each, Usd.Attribute) and each.GetTypeName().type.typeName.startswith("VtArray<GfVec2")
    ]
    return min(pairs, key=lambda name: not name.startswith("st"), default="")


def projected(corners: Singles) -> Singles:
    """Texture coordinates [triangles, 3, 2] of corners [triangles, 3, 3], seen along each triangle's nearest axis."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    side = np.hstack([-normals, normals]).argmax(axis=1)
    return (corners @ np.stack([_ACROSS[side], _UP[side]], axis=-1)).astype(np.float32)


def colour_words(colour: Singles | None, opacity: Singles | None) -> NDArray[np.int32]:
    """`packed` words of colours [..., 3] and opacities [..., 1], of which one may be missing."""
    given = opacity if colour is None else colour
    assert given is not None
    rgba = np.ones((*given.shape[:-1], 4), np.float32)
    rgba[..., :3], rgba[..., 3:] = (1 if each is None else each for each in (colour, opacity))
    return packed(rgba)
