"""MuJoCo models as stages. Rays see the geoms that `mj_ray` sees."""

import io
from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from pxr import Usd

from sensor_sim import rigid
from sensor_sim.importers.authoring import Author, Geometry, Look, Prim, Submesh
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.mjcf_compiling import compile_model, mujoco
from sensor_sim.rigid import Floats
from sensor_sim.scene.limits import LIMITS

ENDLESS_PLANE_M = 10_000  # the side of a plane that has no size
_DEFAULT_RGBA = [0.5, 0.5, 0.5, 1.0]
_DEEPEST = LIMITS["levels of nesting"] // 2


def read(path: Path, locator: Locator) -> Usd.Stage:
    """A world of the model in its reference configuration. Each body is a labelled Xform inside its parent."""
    model, author = compile_model(path, locator), Author()
    data, geoms = mujoco.MjData(model), Geoms(model, author)
    mujoco.mj_kinematics(model, data)
    poses = rigid.pose(data.xmat.reshape(-1, 3, 3), data.xpos)
    prims = [author.root]
    for body in range(1, model.nbody):
        parent = model.body_parentid[body]
        parent = parent if prims[parent].path.pathElementCount < _DEEPEST else 0  # a long cable starts again
        pose, name = rigid.compose(rigid.invert(poses[parent]), poses[body]), body_name(model, body)
        prims.append(author.xform(prims[parent], name, pose, label=name))
    for body, prim in enumerate(prims):
        geoms.add(prim, body)
    return author.stage()


def body_name(model: mujoco.MjModel, body: int) -> str:
    return model.body(body).name or f"body{body}"


def pose_of(position: Floats, scalar_first_quaternion: Floats) -> Floats:
    return rigid.pose(rigid.rotations(np.roll(scalar_first_quaternion, -1)), position)


class Geoms:
    """Authors a model's geoms: those of `groups`, or of every group, unless they are wholly transparent."""

    def __init__(self, model: mujoco.MjModel, author: Author, groups: Collection[int] | None = None) -> None:
        self._model, self._author, self._groups = model, author, groups
        self._mesh, self._height_field = cache(self._read_mesh), cache(self._read_height_field)
        self._image = cache(self._read_image)

    def add(self, prim: Prim, body: int) -> None:
        """Put a body's geoms in its prim. A named geom of the world body is an object of that class."""
        model, first = self._model, self._model.body_geomadr[body]
        for geom in range(first, first + model.body_geomnum[body]):
            group, look = np.clip(model.geom_group[geom], 0, mujoco.mjNGROUP - 1), self._look(geom)
            if look.opacity and (self._groups is None or group in self._groups):
                name = model.geom(geom).name
                parent = self._author.xform(prim, name, label=name) if name and not body else prim
                self._add_shape(parent, name or f"geom{geom}", geom, look)

    def _add_shape(self, parent: Prim, name: str, geom: int, look: Look) -> None:
        model, author, kinds = self._model, self._author, mujoco.mjtGeom
        pose, size = pose_of(model.geom_pos[geom], model.geom_quat[geom]), model.geom_size[geom]
        kind, asset = kinds(model.geom_type[geom]), int(model.geom_dataid[geom])
        look = self._textured(look, geom, kind)
        if kind == kinds.mjGEOM_PLANE:
            author.plane(parent, name, np.where(size[:2] > 0, 2 * size[:2], ENDLESS_PLANE_M), pose, look)
        elif kind == kinds.mjGEOM_SPHERE:
            author.sphere(parent, name, size[0], pose, look)
        elif kind == kinds.mjGEOM_CAPSULE:
            author.capsule(parent, name, size[0], 2 * size[1], pose, look)
        elif kind == kinds.mjGEOM_ELLIPSOID:
            author.ellipsoid(parent, name, size, pose, look)
        elif kind == kinds.mjGEOM_CYLINDER:
            author.cylinder(parent, name, size[0], 2 * size[1], pose, look)
        elif kind == kinds.mjGEOM_BOX:
            author.box(parent, name, 2 * size, pose, look)
        elif kind == kinds.mjGEOM_HFIELD:
            author.mesh(parent, name, [Submesh("hfield", self._height_field(asset))], pose, look=look)
        else:  # a mesh, or a signed distance field, of which the compiler makes one
            author.mesh(parent, name, [Submesh("mesh", self._mesh(asset))], pose, look=look)

    def _look(self, geom: int) -> Look:
        """A geom's own colour comes before its material's, and MuJoCo's default is no colour."""
        model, own, material = self._model, self._model.geom_rgba[geom].tolist(), self._model.geom_matid[geom]
        colour = None if own == _DEFAULT_RGBA else tuple(own[:3])
        if material < 0:
            return Look(colour, own[3])
        *shared, opacity = model.mat_rgba[material].tolist()
        name, metallic = model.material(material).name, max(float(model.mat_metallic[material]), 0)
        return Look(colour or tuple(shared), opacity, name=name, metallic=metallic)

    def _textured(self, look: Look, geom: int, kind: mujoco.mjtGeom) -> Look:
        """A mesh has its own texture coordinates. On other shapes the image repeats as the material says."""
        model, material, roles = self._model, self._model.geom_matid[geom], mujoco.mjtTextureRole
        if material < 0:
            return look
        texture = max(model.mat_texid[material, [int(roles.mjTEXROLE_RGB), int(roles.mjTEXROLE_RGBA)]])
        if texture < 0:
            return look
        look, size = look._replace(texture=self._image(int(texture))), model.geom_size[geom, :2]
        if kind in (mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF):
            return look
        per_size = np.where(size > 0, size if model.mat_texuniform[material] else 1, ENDLESS_PLANE_M / 2)
        is_flat = kind in (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_BOX)
        repeats = model.mat_texrepeat[material] * (per_size if is_flat else 1)
        return look._replace(uv_scale=tuple(repeats.tolist()), uv_offset=tuple(((1 - repeats) / 2 % 1).tolist()))

    def _read_mesh(self, mesh: int) -> Geometry:
        model, uvs = self._model, None
        faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
        if (first := model.mesh_texcoordadr[mesh]) >= 0:
            uvs = model.mesh_texcoord[first + model.mesh_facetexcoord[faces].ravel()] * (1, -1) + (0, 1)
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        corners, normals = model.mesh_facenormal[faces], None
        if (corners != model.mesh_face[faces]).any():  # the file's own. The compiler's round off sharp edges
            normals = model.mesh_normal[model.mesh_normaladr[mesh] + corners.ravel()]
        return Geometry(points, model.mesh_face[faces], uvs, normals=normals)

    def _read_image(self, texture: int) -> bytes:
        model, file = self._model, io.BytesIO()
        shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
        pixels = model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)
        if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:  # the first of a cube's faces
            pixels = pixels[: shape[1]]
        Image.fromarray(pixels if shape[2] > 1 else pixels[..., 0]).save(file, "PNG", compress_level=0)
        return file.getvalue()

    def _read_height_field(self, field: int) -> Geometry:
        """The surface, with the sides and the bottom of its base."""
        model = self._model
        rows, columns = int(model.hfield_nrow[field]), int(model.hfield_ncol[field])
        half_x, half_y, height, depth = model.hfield_size[field]
        x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
        z = height * model.hfield_data[model.hfield_adr[field] :][: x.size]
        top, grid = np.column_stack([x.ravel(), y.ravel(), z]), np.arange(x.size).reshape(x.shape)
        rim = np.concatenate([grid[0, :-1], grid[:-1, -1], grid[-1, :0:-1], grid[:0:-1, 0]])  # anticlockwise
        foot = x.size + np.arange(len(rim))
        quads = [
            np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=-1).reshape(-1, 4),
            np.column_stack([foot, np.roll(foot, -1), np.roll(rim, -1), rim]),
            foot[None, [0, 1 - rows, rows + columns - 2, columns - 1]],
        ]
        points = np.concatenate([top, top[rim] * (1, 1, 0) - (0, 0, depth)])
        return Geometry(points, np.concatenate(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
