"""UsdSkel: meshes that follow joints and blend shapes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, Sdf, Usd, UsdGeom, UsdSkel, Vt

from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.content.implicits import ChangingPart
from sensor_sim.scene.content.meshes import MeshReader, deforming
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.skin import Skin
from sensor_sim.scene.transforms.keyframes import ORIENT, SCALE, TRANSLATE
from sensor_sim.scene.transforms.links import Link, constant, keyed
from sensor_sim.scene.transforms.matrices import columns, unscaled
from sensor_sim.scene.transforms.xforms import read_keys, unit_quaternions
from sensor_sim.scene.usd.stage import UnusableError, sample_codes


class Skeletons:
    """Finds what skins a prim. It caches what it reads, so each pass over the stage needs a new one."""

    def __init__(self, code: float) -> None:
        self._code, self._cache = code, UsdSkel.Cache()
        self._roots: set[Usd.Prim] = set()
        self._bones: dict[Usd.Prim, list[Link] | None] = {}

    def find(self, prim: Usd.Prim, notes: list[str]) -> "Rigging | None":
        """What skins a prim, if anything does. `notes` is told why a prim that is meant to move will not."""
        root, skeleton = UsdSkel.Root.Find(prim), UsdSkel.BindingAPI(prim).GetInheritedSkeleton()
        influenced = UsdGeom.PrimvarsAPI(prim).HasPossiblyInheritedPrimvar("skel:jointIndices")
        if not (influenced or UsdSkel.BindingAPI(prim).GetBlendShapesAttr().Get()):
            return None
        if not root:
            notes.append("it is not skinned, because it is not beneath a SkelRoot")
            return None
        if not skeleton:
            notes.append("it is not skinned: skel:skeleton must name a Skeleton, on a prim with SkelBindingAPI")
            return None
        if root.GetPrim() not in self._roots:
            self._roots.add(root.GetPrim())
            self._cache.Populate(root, Usd.TraverseInstanceProxies(Usd.PrimIsActive))
        skinning, query = self._cache.GetSkinningQuery(prim), self._cache.GetSkelQuery(skeleton)
        if not (skinning and query and (skinning.HasJointInfluences() or skinning.HasBlendShapes())):
            raise UnusableError(f"its joint influences or its skeleton {skeleton.GetPath()} are not valid")
        if not query.GetAnimQuery() and (named := _inherited_targets(skeleton.GetPrim(), "skel:animationSource")):
            notes.append(f"it stays at rest: its animation {named[0]} is missing, or bound without SkelBindingAPI")
        if skeleton.GetPrim() not in self._bones:
            self._bones[skeleton.GetPrim()] = _keyed_bones(query, self._code)
        return Rigging(skeleton.GetPrim(), skinning, query, self._bones[skeleton.GetPrim()], self._code)


def rig_paths(prim: Usd.Prim) -> list[str]:
    """The prims that a skinned prim's shape depends on, whether or not they exist yet."""
    skeletons = _inherited_targets(prim, "skel:skeleton")
    paths = skeletons + UsdSkel.BindingAPI(prim).GetBlendShapeTargetsRel().GetTargets()
    for skeleton in skeletons:
        paths += _inherited_targets(prim.GetStage().GetPrimAtPath(skeleton), "skel:animationSource")
    return [path.pathString for path in paths]


def _inherited_targets(prim: Usd.Prim, name: str) -> list[Sdf.Path]:
    while prim:
        if (relationship := prim.GetRelationship(name)) and relationship.HasAuthoredTargets():
            return list(relationship.GetForwardedTargets())
        prim = prim.GetParent()
    return []


class Rigging:
    """One prim's tie to a skeleton. With joint influences, its content is in the space of the skeleton, `anchor`."""

    def __init__(self, skeleton: Usd.Prim, skinning: Any, query: Any, bones: list[Link] | None, code: float) -> None:
        self._skinning, self._query, self._bones, self._code = skinning, query, bones, code
        self._prim, self._animation = skinning.GetPrim(), query.GetAnimQuery()
        self.anchor = skeleton.GetPath().pathString if skinning.HasJointInfluences() else None
        self._frame = skeleton if self.anchor else self._prim
        binding = UsdSkel.BindingAPI(self._prim)
        animation = [self._animation.GetPrim()] if self._animation else []
        self._keys = sample_codes(
            *(attribute for prim in (self._prim, *animation) for attribute in prim.GetAttributes())
        )
        self._shapes = UsdSkel.BlendShapeQuery(binding) if skinning.HasBlendShapes() and self._animation else None
        if self._shapes is not None:
            self._shape_data = self._shapes.ComputeBlendShapePointIndices(), self._shapes.ComputeSubShapePointOffsets()

    def rigid(self, part: Part | ChangingPart) -> Part | ChangingPart:
        """An implicit shape that joints carry as a whole."""

        def part_at(code: float) -> Part:
            shape, matrix = part if isinstance(part, Part) else part.part_at(code)
            joints = self._query.ComputeSkinningTransforms(code)
            if not (joints and self._skinning.IsRigidlyDeformed()):
                raise UnusableError("it has no points, so it needs constant joint influences and a complete skeleton")
            return Part(shape, matrix * self._skinning.ComputeSkinnedTransform(joints, code))

        return ChangingPart(part_at, self._code) if self.anchor else part

    def mesh(self, reader: MeshReader) -> Part | Content | None:
        """A mesh that joints or blend shapes deform. Like any other, it is gone while its points are blocked."""
        return reader.read(self._code, partial(self._part, reader))

    def _part(self, reader: MeshReader, code: float, within: Callable[[float], float]) -> Part | None:
        rest = reader.mesh(code)
        if rest is None:
            return None

        def points_at(code: float, _base: float) -> Vt.Vec3fArray | None:
            return self._skinned_points(code, within(code))

        if points_at(code, code) is None:
            raise UnusableError("its joint influences or blend shapes do not fit its points and skeleton")
        posed = _reposed(rest, deforming(rest, points_at, self._keys, self._frame).posed(code, code))
        if len(self._keys) < 2:
            return Part(posed)
        return Part(replace(deforming(posed, points_at, self._keys, self._frame), skin=self._skin(rest.points)))

    def _skinned_points(self, code: float, rest_code: float) -> Vt.Vec3fArray | None:
        points = UsdGeom.PointBased(self._prim).GetPointsAttr().Get(rest_code)
        if not isinstance(points, Vt.Vec3fArray):
            return None
        if self._shapes is not None and (weights := self._animation.ComputeBlendShapeWeights(code)):
            mapper = self._skinning.GetBlendShapeMapper()
            parts = self._shapes.ComputeSubShapeWeights(mapper.Remap(weights) if mapper else weights)
            if not self._shapes.ComputeDeformedPoints(*parts, *self._shape_data, points):
                return None
        joints = self._query.ComputeSkinningTransforms(code) if self.anchor else None
        skinned = not self.anchor or (joints and self._skinning.ComputeSkinnedPoints(joints, points, code))
        return points if skinned else None

    def _skin(self, points: NDArray[np.float32]) -> Skin | None:
        varies = any(
            attribute.ValueMightBeTimeVarying()
            for attribute in self._prim.GetAttributes()
            if attribute.GetName() == "points" or "skel:" in attribute.GetName()
        )
        linear = self._skinning.GetSkinningMethod() == UsdSkel.Tokens.classicLinear
        if not (self.anchor and self._bones and linear) or varies or self._shapes is not None:
            return None
        bones, order = self._bones, self._skinning.GetJointOrder()
        if order is not None:
            by_name = dict(zip(self._query.GetJointOrder(), bones, strict=True))
            if not set(order) <= set(by_name):
                return None
            bones = [by_name[name] for name in order]
        influences, weights = (
            np.asarray(values).reshape(len(points), -1)
            for values in self._skinning.ComputeVaryingJointInfluences(len(points), self._code)
        )
        if not (influences.view(np.uint32).max() < len(bones) and np.isfinite(weights).all()):
            return None
        bind = columns(self._skinning.GetGeomBindTransform(self._code))
        bound = points @ bind[:, :3].T + bind[:, 3]
        strongest = influences[np.arange(len(points)), weights.argmax(axis=1)]
        to_joint = np.array([bone.ops[0].values if bone.ops else np.eye(3, 4) for bone in bones])[strongest]
        reach = np.zeros(len(bones))
        distances = np.linalg.norm(np.einsum("nij,nj->ni", to_joint[..., :3], bound) + to_joint[..., 3], axis=1)
        np.maximum.at(reach, strongest, distances)
        return Skin(bound.astype(np.float32), influences, weights, bones, reach)


def _reposed(mesh: Mesh, points: NDArray[np.float32]) -> Mesh:
    """The mesh with other points. Its normals turn with their triangles."""
    if mesh.normals is None:
        return replace(mesh, points=points)
    frames = []
    for corners in (mesh.points[mesh.triangles], points[mesh.triangles]):
        edges = corners[:, 1:] - corners[:, :1]
        frames.append(
            unscaled(np.stack([edges[:, 0], edges[:, 1], edges[:, 0], corners[:, 0]], -1).astype(float))[..., :3]
        )
    normals = (mesh.normals @ frames[0] @ frames[1].swapaxes(1, 2)).astype(np.float32)
    return replace(mesh, points=points, normals=np.where(np.isfinite(normals), normals, mesh.normals))


def _keyed_bones(query: Any, code: float) -> list[Link] | None:
    """A link for each joint's skinning transform, or None if only USD can evaluate the animation."""
    animation, names = query.GetAnimQuery(), list(query.GetJointOrder())
    binds, poses = query.GetJointWorldBindTransforms(), query.ComputeJointLocalTransforms(code)
    if not animation or not binds or not poses or len(binds) != len(names):
        return None
    if not all(abs(bind.GetDeterminant()) > 0 for bind in binds):
        return None
    animated = {name: column for column, name in enumerate(animation.GetJointOrder())}
    channels = []
    for kind, name in ((TRANSLATE, "translations"), (ORIENT, "rotations"), (SCALE, "scales")):
        samples = read_keys(animation.GetPrim().GetAttribute(name), code)
        if samples is None or samples[1].shape[1] != len(animated) or not np.isfinite(samples[1]).all():
            return None
        values = unit_quaternions(samples[1]) if kind == ORIENT else samples[1]
        if values is None:
            return None
        channels.append((kind, samples[0], values))
    joints: list[Link] = []
    for name, parent, pose in zip(names, query.GetTopology().GetParentIndices(), poses, strict=True):
        ops = constant(pose)
        if name in animated:
            ops = [keyed(kind, keys, values[:, animated[name]]) for kind, keys, values in channels]
        joints.append(Link(joints[parent] if parent >= 0 else None, ops))
    return [Link(joint, constant(Gf.Matrix4d(bind).GetInverse())) for joint, bind in zip(joints, binds, strict=True)]
