"""From one prim to its content, whatever its type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pxr import Tf, Usd

from sensor_sim.scene.content.curves import CURVES, CurveReader
from sensor_sim.scene.content.implicits import DIMENSIONS, read_implicit
from sensor_sim.scene.content.instancers import Instancer
from sensor_sim.scene.content.meshes import MeshReader
from sensor_sim.scene.content.points import PointReader
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.skinning import Skeletons
from sensor_sim.scene.reading.prim_info import PrimInfo
from sensor_sim.scene.usd.stage import UnusableError

POINT_READERS = {"Points": PointReader, **dict.fromkeys(CURVES, CurveReader)}
_NO_SURFACE = "skipped: a {} prim has no surface that rays can hit; convert it to a Mesh"


@dataclass(slots=True)
class Geometry:
    """What a prim places, in its own space. Prims that are alike may share it."""

    content: Part | Content | None
    notes: tuple[str, ...] = ()  # what was left out, and why
    subsets: tuple[str, ...] = ()  # the names of the children that bind materials to its faces
    anchor: str | None = None  # the skeleton in whose space the content is
    has_intensity: bool = False  # then its surfaces are the palette's rows for intensities, and not a material's


def skipped(reason: UnusableError | Tf.ErrorException) -> Geometry:
    """No content, and a note of why."""
    why = reason if isinstance(reason, UnusableError) else f"USD cannot read it: {reason.args[0].commentary}"
    return Geometry(None, (f"skipped: {why}",))


def read_gprim(
    prim: Usd.Prim,
    info: PrimInfo,
    code: float,
    skeletons: Skeletons | None,
    placed: Callable[[], Usd.Prim],
    spend: Callable[[int], None],
) -> Geometry:
    """What a gprim places. `skeletons` is given if one may skin it; `placed` and `spend` are `MeshReader`'s."""
    kind = info.type.name
    notes: list[str] = []
    if kind not in DIMENSIONS and kind not in ("Mesh", "TetMesh", *POINT_READERS):
        return Geometry(None, (_NO_SURFACE.format(kind),))
    try:
        if kind in POINT_READERS:
            points = POINT_READERS[kind](prim, spend)
            return Geometry(points.read(code), tuple(points.notes), has_intensity=points.has_intensity)
        rigging = skeletons.find(prim, notes) if skeletons else None
        anchor = rigging.anchor if rigging else None
        if kind in DIMENSIONS:
            part = read_implicit(prim, kind, code)
            return Geometry(rigging.rigid(part) if rigging else part, tuple(notes), (), anchor)
        reader = MeshReader(prim, info.authored, placed, spend)
        content = rigging.mesh(reader) if rigging else reader.read(code)
    except (UnusableError, Tf.ErrorException) as reason:
        return skipped(reason)
    return Geometry(content, (*notes, *reader.notes), tuple(subset.GetName() for subset in reader.subsets), anchor)


def read_instancer(prim: Usd.Prim, prototypes: Sequence[Content], missing: Sequence[str], code: float) -> Geometry:
    """A PointInstancer, given the content of its prototypes and the paths of those that do not exist."""
    notes = tuple(f"its prototype {path} does not exist, or is inactive" for path in missing)
    try:
        instancer = Instancer(prim, prototypes, code)
    except (UnusableError, Tf.ErrorException) as reason:
        return Geometry(None, notes + skipped(reason).notes)
    notes += tuple(f"some of its instances are skipped: their {name} are not finite" for name in instancer.not_finite)
    return Geometry(instancer if instancer.id_count else None, notes)
