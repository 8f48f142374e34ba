"""The ego: what carries a sensor."""

from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import NDArray
from pxr import Sdf

from sensor_sim.rig import Rig
from sensor_sim.rig.mounts import ROBOT
from sensor_sim.scene import Scene


def body_of(scene: Scene, rig: Rig, sensor_path: str, labelled: Container[str]) -> str | None:
    """The prim that carries a sensor: the nearest above it that is labelled or followed, else the first that moves."""
    above = [str(prefix) for prefix in Sdf.Path(sensor_path).GetPrefixes()[:-1]]
    moving = [path for path in above if scene.moves(path)]
    marked = [path for path in moving or above if path in labelled or path in rig.followed]
    return marked[-1] if marked else next(iter(moving), None)


def ego_ids(scene: Scene, rig: Rig, sensor_paths: Iterable[str]) -> NDArray[np.uint32]:
    """The labelled objects that carry these sensors, or are part of what does."""
    labelled = {found.path: found.instance_id for found in scene.objects(labelled_only=True)}
    carriers, roots = set[str](), {ROBOT}
    for sensor_path in sensor_paths:
        above = [str(prefix) for prefix in Sdf.Path(sensor_path).GetPrefixes()]
        frames = {rig.followed[path].tf_frame for path in above if path in rig.followed}
        roots |= {sensor_path, *(path for path, follow in rig.followed.items() if follow.tf_frame in frames)}
        if body := body_of(scene, rig, sensor_path, labelled):
            (roots if scene.moves(body) else carriers).add(body)  # a room's label does not make its furniture the ego
    beneath = tuple(root + mark for root in roots for mark in "/[")
    found = [
        number for path, number in labelled.items() if path in roots or path in carriers or path.startswith(beneath)
    ]
    return np.array(found, np.uint32)
