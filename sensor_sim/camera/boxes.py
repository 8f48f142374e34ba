"""The boxes around the objects in a camera's view. Those in pixels are within one tile, and include both ends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.camera.labels import UNLABELLED, Record, stable_ids
from sensor_sim.camera.outlines import NOWHERE, loose_extents
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.rigid import Floats, invert
from sensor_sim.scene.arrays import Instances
from sensor_sim.scene.materials import Table

TIGHT, LOOSE, SOLID = range(3)
# By sourceName: the kind of box, and whether it is for labelled objects only.
BOXES = {
    "BoundingBox2DTightSD": (TIGHT, False),
    "BoundingBox2DLooseSD": (LOOSE, False),
    "BoundingBox3DSD": (SOLID, False),
    "SemanticBoundingBox2DTight": (TIGHT, True),
    "SemanticBoundingBox2DLoose": (LOOSE, True),
    "SemanticBoundingBox3D": (SOLID, True),
}


class Sight(NamedTuple):
    """What a frame's boxes are made from."""

    profile: CameraProfile
    objects: Table  # `truth.BOX` rows, in order of id
    rows: Instances  # their shapes, if a loose or a solid box is wanted
    instance_ids: NDArray[np.uint32]  # the image, [height, width]
    poses: Floats  # of each tile's optical frame
    to_stage: Floats  # [3, 3]: from the world's axes and metres to the stage's axes and units


def box_record(name: str, sight: Sight) -> Record:
    kind, labelled_only = BOXES[name]
    objects = sight.objects[sight.objects["class_id"] >= labelled_only]
    seen, extents = [], []
    for tile, pose in enumerate(sight.poses):
        extent = _tight(sight.instance_ids[sight.profile.window(tile)], objects["instance_id"])
        if kind != TIGHT:
            loose = loose_extents(sight.profile, objects, sight.rows, invert(pose))
            extent = np.stack([np.minimum(extent, loose)[:, 0], np.maximum(extent, loose)[:, 1]], axis=1)
        seen.append(np.flatnonzero(extent[:, 1, 0] >= 0))
        extents.append(extent[seen[-1]])

    objects = objects[np.concatenate(seen)]
    record: Record = {"instance_id": objects["instance_id"]}
    if labelled_only:
        record = {"id": stable_ids(objects["instance_id"]), "semantic_id": stable_ids(objects["class_id"] + UNLABELLED)}
    record["render_tile_id"] = np.repeat(np.arange(len(seen), dtype=np.uint32), [len(each) for each in seen])
    record |= _solids(objects, sight.to_stage) if kind == SOLID else {"extent": np.concatenate(extents).astype("i4")}
    return record | ({"valid_count": np.array([len(objects)], np.uint32)} if labelled_only else {})


def _tight(image: NDArray[np.uint32], ids: NDArray[np.uint32]) -> Floats:
    """The extent [ids, 2, 2] of each object's pixels. Only the ends of its runs along the rows can bound it."""
    ends = np.ones(image.shape, bool)
    ends[:, 1:-1] = (image[:, 1:-1] != image[:, :-2]) | (image[:, 1:-1] != image[:, 2:])
    rows, columns = np.nonzero(ends)
    found = image[rows, columns]
    known = np.isin(found, ids)
    owners, extent = np.searchsorted(ids, found[known]), np.tile(NOWHERE, (len(ids), 1, 1))
    for axis, places in enumerate((columns[known], rows[known])):
        np.minimum.at(extent[:, 0, axis], owners, places.astype(float))
        np.maximum.at(extent[:, 1, axis], owners, places.astype(float))
    return extent


def _solids(objects: Table, to_stage: Floats) -> Record:
    """Each box about its own middle, along its prim's axes. The matrices multiply row vectors."""
    units_per_m = np.linalg.norm(to_stage[0])
    turn, matrices = to_stage / units_per_m, np.tile(np.eye(4), (len(objects), 1, 1))
    matrices[:, :3, :3] = (turn @ objects["rotation"] @ turn.T).swapaxes(1, 2)
    matrices[:, 3, :3] = objects["center"] @ to_stage.T
    halves = abs(objects["size"] @ to_stage.T) / 2
    return {
        "extent": np.stack([-halves, halves], axis=1, dtype=np.float32),
        "object_to_world": matrices.astype(np.float32),
    }
