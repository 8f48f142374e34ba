"""Writing a stage in metres with Z up. It works on layer specs, which is many times faster than on a live stage."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Gf, Sdf, Usd, Vt

from sensor_sim.importers.looks import Look as Look
from sensor_sim.importers.looks import write_material
from sensor_sim.rigid import IDENTITY, Floats

Prim: TypeAlias = Sdf.PrimSpec
Types = Sdf.ValueTypeNames


@dataclass(frozen=True, eq=False)
class Geometry:
    """Triangles. A stage stores each of these objects once, however often it is placed."""

    points: NDArray[np.floating]  # [n, 3]
    triangles: NDArray[np.integer]  # [m, 3]
    uvs: NDArray[np.floating] | None = None  # [n, 2], or [3 m, 2] for each corner; v runs up the image
    colours: NDArray[np.floating] | None = None  # linear RGB or RGBA, for each point or else for each triangle
    normals: NDArray[np.floating] | None = None  # [n, 3], or [3 m, 3] for each corner


class Submesh(NamedTuple):
    name: str
    geometry: Geometry
    transform: Floats = IDENTITY  # [3, 4], into the frame of the whole mesh
    look: Look | None = None


class Author:
    """Builds one layer under its default prim, `root`.

    Each method adds a child to `parent` and returns it. Any text will do as a `name`: the prim's is legal and differs
    from its siblings', and the original is its display name. A `pose` is a [3, 4] matrix in the parent's frame.
    """

    def __init__(self) -> None:
        self.layer = Sdf.Layer.CreateAnonymous(".usdc")
        self._repeats: dict[tuple[Sdf.Path, str], int] = {}
        self._prototypes: dict[Geometry, Sdf.Path] = {}
        self._materials: dict[Look, Sdf.Path] = {}
        self.root = self.prim(self.layer.pseudoRoot, "World", "Xform")
        self.layer.defaultPrim = self.root.name
        self.layer.pseudoRoot.SetInfo("metersPerUnit", 1.0)
        self.layer.pseudoRoot.SetInfo("upAxis", "Z")
        self._library = self.prim(self.layer.pseudoRoot, "Prototypes", "")
        self._library.specifier = Sdf.SpecifierClass
        self._looks: Prim | None = None

    def stage(self) -> Usd.Stage:
        """Open the layer. Authoring is slow after this, as the stage follows each change."""
        return Usd.Stage.Open(self.layer)

    def prim(self, parent: Prim, name: str, type_name: str, pose: Floats | None = None, scale: ArrayLike = 1) -> Prim:
        """A prim of any type. `scale` is one factor or three, and acts before the pose."""
        distinct = legal = legal_name(name)
        while self.layer.GetPrimAtPath(parent.path.AppendChild(distinct)):
            self._repeats[parent.path, legal] = number = self._repeats.get((parent.path, legal), 0) + 1
            distinct = f"{legal}_{number}"
        prim = Prim(parent, distinct, Sdf.SpecifierDef, type_name)
        if distinct != name:
            prim.SetInfo("displayName", name)
        if pose is not None or np.any(np.not_equal(scale, 1)):
            set_attribute(prim, "xformOp:transform", Types.Matrix4d, usd_matrix(scaled(pose, scale)))
            set_attribute(prim, "xformOpOrder", Types.TokenArray, ["xformOp:transform"], uniform=True)
        return prim

    def xform(self, parent: Prim, name: str, pose: Floats = IDENTITY, label: str | None = None) -> Prim:
        """A frame, posed by `xformOp:transform`. With a `label`, all beneath it is one object of that class."""
        prim = self.prim(parent, name, "Xform", pose)
        if label:
            apply_schema(prim, "SemanticsLabelsAPI:class")
            set_attribute(prim, "semantics:labels:class", Types.TokenArray, [label])
        return prim

    def box(self, parent: Prim, name: str, size: ArrayLike, pose: Floats = IDENTITY, look: Look | None = None) -> Prim:
        return self._shape(parent, name, "Cube", scaled(pose, size), look, size=1)

    def sphere(self, parent: Prim, name: str, radius: float, pose: Floats = IDENTITY, look: Look | None = None) -> Prim:
        return self._shape(parent, name, "Sphere", pose, look, radius=radius)

    def ellipsoid(
        self, parent: Prim, name: str, radii: ArrayLike, pose: Floats = IDENTITY, look: Look | None = None
    ) -> Prim:
        return self.sphere(parent, name, 1, scaled(pose, radii), look)

    def cylinder(
        self, parent: Prim, name: str, radius: float, length: float, pose: Floats = IDENTITY, look: Look | None = None
    ) -> Prim:
        """A centred cylinder along z."""
        return self._shape(parent, name, "Cylinder", pose, look, radius=radius, height=length)

    def capsule(
        self, parent: Prim, name: str, radius: float, length: float, pose: Floats = IDENTITY, look: Look | None = None
    ) -> Prim:
        """A centred capsule along z. The length leaves out the caps."""
        return self._shape(parent, name, "Capsule", pose, look, radius=radius, height=length)

    def cone(
        self, parent: Prim, name: str, radius: float, length: float, pose: Floats = IDENTITY, look: Look | None = None
    ) -> Prim:
        """A cone with its tip at z = length / 2, and its base at -length / 2."""
        return self._shape(parent, name, "Cone", pose, look, radius=radius, height=length)

    def plane(
        self, parent: Prim, name: str, size: ArrayLike, pose: Floats = IDENTITY, look: Look | None = None
    ) -> Prim:
        """A rectangle that faces +z, with `size` along x and y."""
        width, length = np.asarray(size, float)
        return self._shape(parent, name, "Plane", pose, look, width=width, length=length)

    def mesh(
        self,
        parent: Prim,
        name: str,
        submeshes: Iterable[Submesh],
        pose: Floats = IDENTITY,
        scale: ArrayLike = 1,
        look: Look | None = None,
    ) -> Prim:
        """An Xform with an instance of each submesh. A `look` replaces theirs."""
        prim = self.prim(parent, name, "Xform", pose, scale)
        for submesh in submeshes:
            instance = self.prim(prim, submesh.name, "Xform", submesh.transform)
            instance.referenceList.Prepend(Sdf.Reference(primPath=self._prototype(submesh.geometry)))
            instance.instanceable = True
            self.bind(instance, look or submesh.look)
        return prim

    def triangles(self, parent: Prim, name: str, geometry: Geometry) -> Prim:
        """A Mesh prim that shares nothing, as one that is to be skinned must be."""
        prim, corners = self.prim(parent, name, "Mesh"), np.ascontiguousarray(geometry.triangles, np.int32).ravel()
        counts = np.full(len(geometry.triangles), 3, np.int32)
        set_attribute(prim, "points", Types.Point3fArray, Vt.Vec3fArray.FromNumpy(_singles(geometry.points)))
        set_attribute(prim, "faceVertexIndices", Types.IntArray, Vt.IntArray.FromNumpy(corners))
        set_attribute(prim, "faceVertexCounts", Types.IntArray, Vt.IntArray.FromNumpy(counts))
        set_attribute(prim, "subdivisionScheme", Types.Token, "none", uniform=True)
        if (uvs := geometry.uvs) is not None:
            st = set_attribute(prim, "primvars:st", Types.TexCoord2fArray, Vt.Vec2fArray.FromNumpy(_singles(uvs)))
            st.SetInfo("interpolation", "faceVarying" if len(uvs) == len(corners) else "vertex")
        if (normals := _smooth_normals(geometry)) is not None:
            values = set_attribute(prim, "normals", Types.Normal3fArray, Vt.Vec3fArray.FromNumpy(normals))
            values.SetInfo("interpolation", "vertex" if len(normals) == len(geometry.points) else "faceVarying")
        if (colours := geometry.colours) is not None:
            rgb, alphas = Vt.Vec3fArray.FromNumpy(_singles(colours[:, :3])), _singles(colours[:, 3:]).ravel()
            primvars = [set_attribute(prim, "primvars:displayColor", Types.Color3fArray, rgb)]
            if (alphas < 1).any():
                opacities = Vt.FloatArray.FromNumpy(alphas)
                primvars.append(set_attribute(prim, "primvars:displayOpacity", Types.FloatArray, opacities))
            for primvar in primvars:
                primvar.SetInfo("interpolation", "vertex" if len(colours) == len(geometry.points) else "uniform")
        return prim

    def bind(self, prim: Prim, look: Look | None) -> None:
        """Give a material to a prim, and to all beneath it that has none. Equal looks share one Material."""
        if look is not None:
            apply_schema(prim, "MaterialBindingAPI")
            binding = Sdf.RelationshipSpec(prim, "material:binding", custom=False)
            binding.targetPathList.explicitItems = [self._material(look)]

    def _shape(self, parent: Prim, name: str, kind: str, pose: Floats, look: Look | None, **sizes: float) -> Prim:
        prim = self.prim(parent, name, kind, pose)
        for dimension, size in sizes.items():
            set_attribute(prim, dimension, Types.Double, float(size))
        self.bind(prim, look)
        return prim

    def _prototype(self, geometry: Geometry) -> Sdf.Path:
        if geometry not in self._prototypes:
            holder = self.prim(self._library, f"Mesh{len(self._prototypes)}", "Xform")
            self.triangles(holder, "Mesh", geometry)
            self._prototypes[geometry] = holder.path
        return self._prototypes[geometry]

    def _material(self, look: Look) -> Sdf.Path:
        if look not in self._materials:
            self._looks = self._looks or self.prim(self.root, "Looks", "Scope")
            material = self.prim(self._looks, look.name or f"Material{len(self._materials)}", "Material")
            write_material(material, look)
            self._materials[look] = material.path
        return self._materials[look]


def legal_name(name: str) -> str:
    """A prim name: `_` stands for each character other than an ASCII letter or digit, and precedes a leading digit."""
    return re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)


def set_attribute(
    prim: Prim, name: str, kind: Sdf.ValueTypeName, value: object = None, uniform: bool = False
) -> Sdf.AttributeSpec:
    """Add an attribute to a prim that does not have it yet."""
    attribute = Sdf.AttributeSpec(prim, name, kind, Sdf.VariabilityUniform if uniform else Sdf.VariabilityVarying)
    if value is not None:
        attribute.default = value
    return attribute


def apply_schema(prim: Prim, name: str) -> None:
    prim.SetInfo("apiSchemas", Sdf.TokenListOp.Create([*prim.GetInfo("apiSchemas").prependedItems, name]))


def scaled(pose: Floats | None, scale: ArrayLike) -> Floats:
    """The [3, 4] matrix that scales, by one factor or three, and then applies the pose."""
    return (IDENTITY if pose is None else pose[:3]) * np.append(np.broadcast_to(np.asarray(scale, float), 3), 1)


def usd_matrix(pose: Floats) -> Gf.Matrix4d:
    x, y, z, origin = pose[:3].T.tolist()
    return Gf.Matrix4d(*x, 0, *y, 0, *z, 0, *origin, 1)


def _smooth_normals(geometry: Geometry) -> NDArray[np.float32] | None:
    """A file's normals, unless some are void, or each face has just one and so shades as it would with none."""
    if geometry.normals is None:
        return None
    normals = _singles(geometry.normals)
    corners = normals[geometry.triangles] if len(normals) == len(geometry.points) else normals.reshape(-1, 3, 3)
    squares = np.einsum("nki,nki->nk", corners, corners)
    return normals if 0.25 < squares.min() <= squares.max() < 4 and (corners != corners[:, :1]).any() else None


def _singles(array: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.ascontiguousarray(array, np.float32)
