"""All the bodies of a MuJoCo model, in any number of worlds, posed by one call."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.batch.bodies import Bodies
from sensor_sim.batch.body_models import merged
from sensor_sim.batch.body_poses import BodyPoses
from sensor_sim.batch.posed import MAX_MEMBERS, MAX_WORLDS, check_count, indices, on_host
from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.files import expand_user
from sensor_sim.importers.authoring import Author
from sensor_sim.rigid import IDENTITY, Floats
from sensor_sim.scene import Scene
from sensor_sim.scene.arrays import NO_WORLD
from sensor_sim.scene.content.rows import Rows, join
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.truth import SceneObject

if TYPE_CHECKING:
    from mujoco import MjModel


class Frames(NamedTuple):
    """One body or site in each copy of a model, for sensors to ride."""

    bodies: "MujocoBodies"
    members: NDArray[np.int32]
    offset: Floats  # its pose on the body
    hides_body: bool  # from the sensors. The world body is the scenery, so they do see it


class MujocoBodies(Bodies):
    """Copies of a model. Member `copy * model.nbody + body` is one body. They are not there until the first `sync`.

    `instance_ids` [copies, model.nbody] holds each body's `InstanceId`, and 0 for one with nothing to see. It is 0 for
    the world body too, each of whose geoms is an object of its own.
    """

    def __init__(
        self,
        engine: Engine,
        model: "MjModel | str | os.PathLike[str]",
        count: int | None,
        worlds: Any,
        groups: Collection[int] | None,
    ) -> None:
        self.model, self.copies = _compiled(model), 1 if count is None else count
        name, size = "the MuJoCo model", self.model.nbody
        check_count(self.copies, name, MAX_MEMBERS // size)
        self._shares_scenery = worlds is None  # in worlds of the caller's choice, other models' may lie between
        if worlds is not None or count is not None:
            worlds = np.arange(self.copies) if worlds is None else worlds
            worlds = indices(worlds, self.copies, MAX_WORLDS, f"{name}: worlds").repeat(size)
        scene, parts = _read_bodies(self.model, groups)
        check_limit("instances", self.copies * len(parts), name)
        super().__init__(engine, self.copies * size, worlds, name)
        self.first_body = engine.bodies_source.reserve(len(self))

        copy, part = np.divmod(np.arange(self.copies * len(parts), dtype=np.int32), np.int32(len(parts)))
        kept = (copy == 0) | (parts.track[part] != 0) | (not self._shares_scenery)
        copy, rows, world = copy[kept], parts.take(part[kept]), engine.scene
        keys = copy.astype(np.int64) << 32 | rows.instance_id
        _, self._first_rows, ranks = np.unique(keys, return_index=True, return_inverse=True)
        self._names = {each.instance_id: each.path.removeprefix("/World") for each in scene.objects()}
        self._own_ids = rows.instance_id
        self._rows = rows = replace(
            rows,
            track=copy * np.int32(size) + rows.track,
            surface=rows.surface + np.int32(world.add_surfaces(scene.surfaces)),
            prim=np.full_like(rows.prim, world.reserve_prim()),
            instance_id=(ranks + world.reserve_ids(len(self._first_rows))).astype(np.uint32),
            class_id=np.array([world.class_id(label) for label in scene.classes], np.uint32)[rows.class_id],
        )
        self.instance_ids = np.zeros((self.copies, size), np.uint32)
        self.instance_ids.flat[rows.track] = rows.instance_id
        self.instance_ids[:, 0], self.instance_ids.flags.writeable = 0, False
        world.extra_objects.append(self._objects)

    def body(self, name: str) -> Frames:
        """A body of each copy, to give to `add_sensors` as `on`."""
        return self._frames(self._number("body", name, self.model.nbody), IDENTITY)

    def site(self, name: str) -> Frames:
        """A site of each copy, to give to `add_sensors` as `on`. Its x is the sensor's forward, and its z is up."""
        from sensor_sim.importers.mjcf import pose_of

        model, site = self.model, self._number("site", name, self.model.nsite)
        return self._frames(model.site_bodyid[site], pose_of(model.site_pos[site], model.site_quat[site]))

    def sync(self, data: Any, jump: Any = False) -> None:
        """Take the poses for the end of the next step from an `MjData`, or from a list of one for each copy.

        Anything whose `xpos` and `xquat` have a leading axis of copies will do, such as the data of MJX or mujoco_warp;
        arrays on the GPU stay there. `jump`, a bool or a mask of [copies], marks the copies that were reset.
        """
        positions, quaternions = self._field(data, "xpos"), self._field(data, "xquat")
        if isinstance(quaternions, np.ndarray) and not quaternions[:: self.model.nbody].any(axis=-1).all():
            raise SensorSimError(f"{self.name}: its data has no poses yet; call mj_forward or mj_step first")
        self.set_poses(positions, quaternions, True, jump if isinstance(jump, bool | np.bool_) else self._spread(jump))

    def _field(self, data: Any, name: str) -> Any:
        """[members, ...], in the library that it came from, which orders the work on its own stream."""
        size = self.model.nbody
        try:
            array = np.stack([getattr(each, name) for each in data]) if _is_list(data, name) else getattr(data, name)
            shape = tuple(array.shape)
        except (AttributeError, ValueError):
            raise SensorSimError(f"{self.name}: sync takes data with xpos and xquat, or a list of such") from None
        if self.copies == 1 and shape[:1] == (size,) and len(shape) == 2:
            return array
        if shape[:2] != (self.copies, size) or (len(shape) == 2 and isinstance(array, np.ndarray)):
            raise SensorSimError(
                f"{self.name}: {name} has the shape {list(shape)}, but there are {self.copies} copies of {size} bodies"
            )
        return array.reshape((len(self), *shape[2:]))  # Warp's elements are vectors, so it has no third axis

    def _spread(self, mask: Any) -> Any:
        """A mask of copies as one of members."""
        mask = mask if hasattr(mask, "repeat") else on_host(mask, f"{self.name}: jump")
        if tuple(mask.shape) != (self.copies,):
            raise SensorSimError(f"{self.name}: jump must have the shape [{self.copies}], not {list(mask.shape)}")
        return getattr(mask, "repeat_interleave", mask.repeat)(self.model.nbody)  # PyTorch's `repeat` tiles

    def _number(self, kind: str, name: str, count: int) -> int:
        names = [getattr(self.model, kind)(number).name for number in range(count)]
        if not name or name not in names:
            raise SensorSimError(f"{self.name} has no {kind} {name!r}{suggestion(str(name), filter(None, names))}")
        return names.index(name)

    def _frames(self, body: int, offset: Floats) -> Frames:
        return Frames(self, np.arange(body, len(self), self.model.nbody, dtype=np.int32), offset, bool(body))

    def _show(self) -> None:
        worlds = self.worlds.copy()
        if self._shares_scenery:
            worlds[0] = NO_WORLD
        self._engine.bodies_source.add(self._rows, BodyPoses(self.history), self.first_body, worlds)

    def _objects(self) -> Iterator[SceneObject]:
        rows = self._rows
        for row in self._first_rows.tolist():
            path = f"mujoco[{rows.track[row] // self.model.nbody}]{self._names[self._own_ids[row]]}"
            yield SceneObject(int(rows.instance_id[row]), int(rows.class_id[row]), path)


def _is_list(data: object, field: str) -> bool:
    return isinstance(data, Sequence) and not hasattr(data, field)


def _compiled(model: "MjModel | str | os.PathLike[str]") -> "MjModel":
    from sensor_sim.importers.mjcf_compiling import compile_model, mujoco

    if isinstance(model, mujoco.MjModel):
        return model
    if not isinstance(model, str | os.PathLike):
        raise SensorSimError(f"a MuJoCo model is an MjModel or the path of an MJCF file, not a {type(model).__name__}")
    return compile_model(expand_user(model))


def _read_bodies(model: "MjModel", groups: Collection[int] | None) -> tuple[Scene, Rows]:
    """A scene with every body at its origin, and its shapes, whose tracks are their bodies."""
    from sensor_sim.importers.mjcf import Geoms, body_name

    if groups is not None and not (isinstance(groups, Collection) and all(each in range(6) for each in groups)):
        raise SensorSimError(f"groups must be a list of geom groups, from 0 to 5, not {groups!r:.100}")
    author, body_of_path = Author(), {}
    geoms = Geoms(model, author, groups)
    for body in range(1, model.nbody):
        prim = author.xform(author.root, body_name(model, body), label=body_name(model, body))
        body_of_path[str(prim.path)] = body
        geoms.add(prim, body)
    geoms.add(author.root, 0)
    scene = Scene(author.stage())
    scene.read_textures(images=False)
    rows, parts = scene.snapshot(0), []
    if not len(rows):
        raise SensorSimError("the MuJoCo model has no geom that rays can hit")
    for instance_id, class_id, path in scene.objects():
        if len(part := rows.take(rows.instance_id == instance_id)):
            part = merged(part, path) if len(part) > 1 else part
            part.track[:], part.instance_id[:], part.class_id[:] = body_of_path.get(path, 0), instance_id, class_id
            parts.append(part)
    return scene, join(parts)
