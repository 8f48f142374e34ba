"""Rigid bodies that an application poses from arrays: copies of a model, or prims of the stage."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pxr import Sdf

from sensor_sim import rigid
from sensor_sim.batch.body_models import Material, Model, read_model
from sensor_sim.batch.body_poses import BodyPoses
from sensor_sim.batch.posed import Posed
from sensor_sim.engine import Engine
from sensor_sim.errors import SensorSimError
from sensor_sim.rig.mounts import body_axes, find_prim
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.truth import SceneObject


class Bodies(Posed):
    """A batch of bodies. Member k is body `first_body + k`, which is how a sensor that rides it knows it."""

    first_body: int
    _shown = False

    def set_poses(self, positions: Any, quaternions: Any = None, scalar_first: bool = False, jump: Any = False) -> None:
        with self._engine.lock:
            if quaternions is None and not self._shown:
                quaternions, scalar_first = self._first_quaternions(), False
            super().set_poses(positions, quaternions, scalar_first, jump)
            if not self._shown:
                self._show()
                self._shown = True

    set_poses.__doc__ = Posed.set_poses.__doc__

    def _first_quaternions(self) -> rigid.Floats | None:
        """The rotations that the bodies have before their first poses, if they have any."""
        return None

    def _show(self) -> None:
        """Hand the bodies to the scene, once they have poses."""
        raise NotImplementedError


class ModelBodies(Bodies):
    """Copies of one model. They are not there until they are first posed.

    Each is one object, whose `InstanceId` is in `instance_ids`. All have the `ClassId` `class_id`.
    """

    def __init__(
        self,
        engine: Engine,
        model: Model,
        count: int,
        worlds: Any,
        scale: ArrayLike,
        material: Material | None,
        label: str | None,
    ) -> None:
        if not isinstance(label, str | None):
            raise SensorSimError(f"label must be text, not {label!r:.100}")
        parts, surfaces, own_label = read_model(model, scale, material)
        name = os.path.basename(model) if isinstance(model, str | os.PathLike) else "bodies"  # noqa: PTH119
        if isinstance(count, int | np.integer):
            check_limit("instances", int(count) * len(parts), name)
        super().__init__(engine, count, worlds, name)
        scene, members = engine.scene, np.arange(len(self), dtype=np.int32).repeat(len(parts))
        self.first_body = engine.bodies_source.reserve(len(self))
        self.class_id = scene.class_id(own_label if label is None else label)
        self.instance_ids: NDArray[np.uint32] = np.arange(len(self), dtype=np.uint32) + scene.reserve_ids(len(self))
        self.instance_ids.flags.writeable = False
        rows = parts.take(np.tile(np.arange(len(parts)), len(self)))
        self._rows = replace(
            rows,
            track=members,
            surface=rows.surface + np.int32(scene.add_surfaces(surfaces)),
            prim=np.full_like(rows.prim, scene.reserve_prim()),
            instance_id=self.instance_ids[members],
            class_id=np.full_like(rows.class_id, self.class_id),
        )
        scene.extra_objects.append(self._objects)

    def _show(self) -> None:
        self._engine.bodies_source.add(self._rows, BodyPoses(self.history), self.first_body, self.worlds)

    def _objects(self) -> Iterator[SceneObject]:
        for member, instance_id in enumerate(self.instance_ids.tolist()):
            yield SceneObject(instance_id, self.class_id, f"{self.name}[{member}]")


class PrimBodies(Bodies):
    """Prims of the stage, with all beneath them. They stay as the stage has them until they are first posed.

    A pose is that of the prim's origin, with x forward and z up whatever the stage's up axis. Its scale stays.
    """

    def __init__(self, engine: Engine, paths: Iterable[str | Sdf.Path], taken: Collection[str]) -> None:
        if isinstance(paths, str | Sdf.Path) or not isinstance(paths, Iterable):
            raise SensorSimError(f"bodies takes a list of prim paths, not {paths!r:.100}")
        prims = [find_prim(engine.stage, str(path), "paths") for path in paths]
        self.paths = tuple(str(prim.GetPath()) for prim in prims)
        if not self.paths or "/" in self.paths:
            raise SensorSimError("bodies needs the path of at least one prim, and the stage's root is none")
        if repeated := [path for path, count in Counter(self.paths).items() if count > 1 or path in taken]:
            raise SensorSimError(f"{repeated[0]} is given more than once, but a prim can follow only one pose")
        self._frames = np.array([rigid.pose(body_axes(prim).T) for prim in prims])
        self._stage_poses(engine)  # so that a prim which cannot move is refused now
        super().__init__(engine, len(prims), None, "bodies")
        self.first_body = engine.bodies_source.reserve(len(self))

    def _stage_poses(self, engine: Engine) -> rigid.Floats:
        engine.scene.sync()
        return engine.scene.poses(self.paths, [engine.time_ns])[:, 0]

    def _first_quaternions(self) -> rigid.Floats:
        poses = rigid.compose(self._stage_poses(self._engine), rigid.invert(self._frames))
        return rigid.quaternions(np.where(np.isfinite(poses), poses, rigid.IDENTITY))

    def _show(self) -> None:
        engine = self._engine
        engine.wait_until_ready()  # startup reads the scene
        self.history.smooth |= any(path in engine.scene.smooth_paths for path in self.paths)
        engine.scene.drive(self.paths, BodyPoses(self.history, self._frames, self._stage_poses(engine)))
        engine.bodies_source.claim(self.paths, self.first_body)
