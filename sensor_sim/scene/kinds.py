"""What kind of thing each prim stands for, by its class, by the names in its path, or by its wheels."""

import logging
from collections import defaultdict
from functools import cache, partial
from itertools import islice

import numpy as np
from pxr import Gf, Usd, UsdGeom

from sensor_sim.scene.guesses import MATERIAL_WORDS, by_word, meaning_of
from sensor_sim.scene.materials import TABLE, bases_of
from sensor_sim.scene.scene import Scene
from sensor_sim.scene.usd.stage import stage_axes

logger = logging.getLogger(__name__)

# Any other kind is the name of a base, which is what a thing's unlabelled surfaces are taken to be.
UNKNOWN, VEHICLE, PERSON, METALWORK = "none", "vehicle", "person", "metalwork"
_CARS = (
    "vehicle car automobile sedan saloon hatchback coupe suv jeep taxi van minivan pickup truck lorry bus buses "
    "ambulance"
)
_OTHER_VEHICLES = (  # they have no glossy body, so to a lidar they are like any other thing
    "trailer tractor tram motorcycle motorbike scooter bicycle bike cyclist forklift agv pallettruck handtruck "
    "lifttruck forklifttruck reachtruck"
)
_WHOLES = by_word(
    {
        VEHICLE: f"{_CARS} {_OTHER_VEHICLES}",
        PERSON: "person people pedestrian walker human humanoid man men woman women worker rider animal dog deer",
        METALWORK: "guardrail barrier railing fence rack shelf shelves dumpster scaffold scaffolding gantry",
    }
)
# These are never part of a whole, so /Car/Reflector stays a reflector.
_SCENERY = by_word(
    {
        UNKNOWN: "reflector trihedral calibration",
        "concrete": "ground plane floor wall building house ceiling pillar sidewalk garage",
        "dirt": "terrain",
        "asphalt": "road lane",
        "steel": "pole lamppost sign hydrant bollard",
    }
)
# After one of these, the words before it say nothing: /CarPark is no vehicle.
_PLACES = by_word(
    {"": "world scene env environment map test demo city town yard park parking lot stop station depot dock shelter"}
)
_OWN_KINDS = _WHOLES | _SCENERY | _PLACES
_WHEELS = by_word({"one": "wheel tire tyre", "all": "wheels tires tyres"})
_FEWEST_WHEELS, _MOST_PARTS, _LONGEST_M = 3, 64, 20
_NAMED_IN_LOG = 3


class Kinds:
    """The kinds of a scene's classes and prims, as indices into `names`.

    With `for_radar`, it also knows a vehicle by its wheels, and logs each kind when it first assumes it. Otherwise
    only what has a car's body is a vehicle.
    """

    def __init__(self, scene: Scene, for_radar: bool = True) -> None:
        self._for_radar = for_radar
        self._own_kinds = _OWN_KINDS if for_radar else _OWN_KINDS | by_word({METALWORK: _OTHER_VEHICLES})
        self._all_kinds = MATERIAL_WORDS | self._own_kinds
        self.names = [UNKNOWN]
        self.of_classes = np.zeros(0, np.int32)  # -1 where the class says nothing
        self.of_prims = np.zeros(0, np.int32)  # by slot
        self.revision = 0
        self._scene, self._seen = scene, (-1, -1)
        self._takes = 0  # of the scene's slots, when they were last read
        self._logged: set[str] = set()
        self._surfaces = scene.surfaces[:0]

    def update(self) -> None:
        scene, assumed = self._scene, defaultdict[str, dict[str, None]](dict)
        if self._seen == (scene.revision, scene.objects_revision):
            return
        self._seen = scene.revision, scene.objects_revision
        if len(scene.classes) != len(self.of_classes):
            kinds = {label: meaning_of(label, self._all_kinds) for label in scene.classes[len(self.of_classes) :]}
            numbers = [self._number(kind) if kind else -1 for kind in kinds.values()]
            self.of_classes = np.append(self.of_classes, np.array(numbers, np.int32))
            for label, kind in kinds.items():
                if kind and not label.startswith("weather:"):  # those have no surfaces
                    assumed[kind][f"the class {label!r}"] = None
            self.revision += 1
        if self._takes != scene.slots.takes:
            self._read_prims(assumed)
        if scene.surfaces is not self._surfaces:
            self._surfaces = surfaces = scene.surfaces
            for base in TABLE["base"][np.unique(surfaces["guessed_base"][bases_of(surfaces) == 0])]:
                assumed[str(base)]["visual materials"] = None
        if self._for_radar:
            self._log(assumed)

    def _number(self, kind: str) -> int:
        if kind not in self.names:
            self.names.append(kind)
        return self.names.index(kind)

    def _read_prims(self, assumed: defaultdict[str, dict[str, None]]) -> None:
        slots, known = self._scene.slots, {"": (UNKNOWN, "")}
        own_kind, any_kind = (cache(partial(meaning_of, meanings=each)) for each in (self._own_kinds, self._all_kinds))

        def kind_at(path: str, is_group: bool) -> tuple[str, str]:
            """A prim's kind, and the path of the prim that decides it."""
            if path not in known:
                parent, _, name = path.rpartition("/")
                inherited, name = kind_at(parent, True), name.rstrip("0123456789_")  # so that copies are looked up once
                # Of a whole, a part's name says nothing more; nor is all of /Street made of asphalt.
                in_whole = inherited[0] in (VEHICLE, PERSON, METALWORK)
                kind = own_kind(name) if in_whole or (is_group and not parent) else any_kind(name)
                may_roll = self._for_radar and is_group and not (in_whole or meaning_of(name, _OWN_KINDS))
                if may_roll and _stands_on_wheels(self._scene.stage.GetPrimAtPath(path)):
                    kind = VEHICLE
                known[path] = (kind, path) if kind else inherited
            return known[path]

        new, self._takes, numbers = slots.taken_since(self._takes), slots.takes, []
        for slot in new:
            kind, source = kind_at(slots.paths[slot], False)
            assumed[kind][source] = None
            numbers.append(self._number(kind))
        if len(self.of_prims) < slots.count:
            self.of_prims = np.pad(self.of_prims, (0, slots.count - len(self.of_prims)))
        if (self.of_prims[new] != numbers).any():
            self.of_prims[new], self.revision = numbers, self.revision + 1

    def _log(self, assumed: dict[str, dict[str, None]]) -> None:
        parts = []
        for kind in sorted(assumed.keys() - self._logged - {UNKNOWN}):
            more = len(assumed[kind]) - _NAMED_IN_LOG
            named = ", ".join(islice(assumed[kind], _NAMED_IN_LOG)) + (f" and {more:,} more" if more > 0 else "")
            parts.append(f"{kind}{'' if kind in (VEHICLE, PERSON, METALWORK) else ', where unlabelled,'} for {named}")
        self._logged |= assumed.keys()
        if parts:
            logger.info("Radars assume %s. `sensorSim:radar:assumeMaterials` turns that off", "; ".join(parts))


def _stands_on_wheels(prim: Usd.Prim) -> bool:
    """Whether a prim is no larger than a vehicle, and a few of its children, but not all, are wheels."""
    if not prim:
        return False
    parts, below = [], iter(Usd.PrimRange(prim, Usd.TraverseInstanceProxies()))
    for part in islice(below, 1, _MOST_PARTS):
        below.PruneChildren()
        parts.append(part)
    wheels = [_wheels_in(part) for part in parts]
    if all(wheels) or sum(wheels) < _FEWEST_WHEELS:
        return False
    box = UsdGeom.BBoxCache(Usd.TimeCode.EarliestTime(), ["default", "render"]).ComputeWorldBound(prim)
    return bool(max(box.ComputeAlignedRange().GetSize()) * UsdGeom.GetStageMetersPerUnit(prim.GetStage()) < _LONGEST_M)


def _wheels_in(prim: Usd.Prim) -> int:
    """How many wheels a prim counts for, by its name or as a cylinder that lies on its side."""
    if named := meaning_of(prim.GetName(), _WHEELS):
        return _FEWEST_WHEELS if named == "all" else 1
    if not (cylinder := UsdGeom.Cylinder(prim)):
        return 0
    axis = Gf.Vec3d(*(float(name == cylinder.GetAxisAttr().Get()) for name in "XYZ"))
    axis = cylinder.ComputeLocalToWorldTransform(Usd.TimeCode.EarliestTime()).TransformDir(axis).GetNormalized()
    return int(abs(stage_axes(prim.GetStage())[2] @ axis) < 0.3)
