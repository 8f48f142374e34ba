"""Tables of materials that have a set of rows for each kind of object, such as a person or a vehicle."""

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Buffer, Value, formula, minimum, select
from sensor_sim.scene.kinds import METALWORK, VEHICLE, Kinds
from sensor_sim.scene.materials import BASES, Table, bases_of


def with_bases(surfaces: Table, kind: str) -> Table:
    """Give the unlabelled surfaces the base that their visual material suggests, or else the kind's."""
    own = BASES["steel"] if kind in (VEHICLE, METALWORK) else BASES.get(kind, 0)
    surfaces, guessed = surfaces.copy(), np.where(surfaces["guessed_base"], surfaces["guessed_base"], own)
    surfaces["material_id"] |= np.where(bases_of(surfaces), 0, guessed).astype(np.uint32)
    return surfaces


def kind_rows(kinds: Kinds, surfaces: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Where the rows of each class's kind start, or -1 if the class says nothing; and where those of each prim's do."""
    return np.maximum(kinds.of_classes * surfaces, -1), np.append(kinds.of_prims * surfaces, 0).astype(np.int32)


@formula
def row_of_kind(class_rows: Buffer, prim_rows: Buffer, class_id: Value, prim: Value) -> Value:
    """Look an instance up in `kind_rows`. Its class decides, if it can."""
    row = class_rows[select(class_id < class_rows.size, class_id, 0)]
    return select(row >= 0, row, prim_rows[minimum(prim, prim_rows.size - 1)])
