"""A mirror of the stage's prims that remembers what was read, so that an edit costs only the prims that it touches."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakSet, WeakValueDictionary

from pxr import Gf, Usd

from sensor_sim.scene.content.groups import Group
from sensor_sim.scene.content.rows import ALWAYS, Spans
from sensor_sim.scene.content.skinning import Skeletons
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.reading.geometry import Geometry
from sensor_sim.scene.reading.prim_info import PrimInfo, read_info
from sensor_sim.scene.reading.surfaces import Palette
from sensor_sim.scene.transforms.links import Link
from sensor_sim.scene.transforms.sources import EditedTransforms, SourceRow
from sensor_sim.scene.usd.path_map import PathMap, path_and_ancestors
from sensor_sim.scene.usd.stage import Problem, stage_to_world

PROMOTING_EDITS = 2  # a prim that this many batches of edits have moved or reshaped joins the movers
MOVED, RESHAPED = 1, 2  # what an edit did to a prim: to its transform, or to its geometry
INSIDE, OUTSIDE, BY_COLLECTION = 1, 2, 4
IN_WORLD = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimIsDefined & ~Usd.PrimIsAbstract)
_SPARE_SLOTS = 1024


@dataclass(slots=True)
class State:
    """What a prim has, and its children inherit. It is never changed, but replaced."""

    link: Link | None
    offset: Gf.Matrix4d  # from the prim to the frame of its link
    spans: Spans = (ALWAYS,)
    drawn: bool = True  # by its purpose
    bound: int = 0  # the bindings that may reach it: INSIDE its own native prototype, OUTSIDE that, BY_COLLECTION
    binder: str | None = None  # the nearest prim with a binding
    skinned: bool = False  # whether a skeleton may reach it
    instance_id: int | None = None
    class_id: int = 0


class NativePrim:
    """A prim in the prototype of native instances. It is read once, for all of them."""

    geometry: Geometry | None = None

    def __init__(self, prim: Usd.Prim, code: float) -> None:
        self.prim, self.path, self.info = prim, prim.GetPath().pathString, read_info(prim, code)
        self.children: list[str] = prim.GetFilteredChildrenNames(IN_WORLD)


class _WeaklyReferable:
    __slots__ = ("__weakref__",)


@dataclass(eq=False, repr=False, slots=True)
class Node(_WeaklyReferable):
    """What is remembered of one prim."""

    tree: "Tree"
    parent: "Node | None"
    path: str
    children: dict[str, "Node"] = field(default_factory=dict)
    info: PrimInfo | None = None  # None if it must be read again
    native: NativePrim | None = None  # inside a native instance, its prim in the prototype
    geometry: Geometry | None = None
    prototypes: tuple["Tree", ...] = ()  # of a PointInstancer
    inherited: State | None = None  # None until it is first read
    state: State = field(init=False)
    matrix: Gf.Matrix4d = field(init=False)  # its own transform, as last read
    stale: bool = True  # its state must be worked out again
    outdated: bool = False  # its geometry must be read again
    children_known: bool = False
    dirty_children: dict[str, bool] | None = None  # those to visit, and whether each may have come or gone
    edits: int = 0
    live_link: Link | None = None  # its own, if edits can move it by changing one source's row
    slot: int | None = None  # its value of `Instances.prim`
    ids: range = range(0)  # of objects
    reserved: range = range(0)  # the ids that stay its own while it is hidden
    surface: int = 0
    problems: tuple[Problem, ...] = ()

    @property
    def prim(self) -> Usd.Prim:
        """Its USD prim, found anew each time because an edit may have replaced it."""
        return self.tree.cache.stage.GetPrimAtPath(self.path)

    @property
    def dirty(self) -> bool:
        """Whether it or any node beneath it is out of date."""
        return self.stale or not self.children_known or bool(self.dirty_children)

    def subtree(self) -> Iterator["Node"]:
        """It and all beneath it, parents first."""
        nodes = [self]
        while nodes:
            yield (node := nodes.pop())
            nodes += reversed(node.children.values())

    def ancestry(self) -> Iterator["Node"]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def touch(self) -> None:
        """Have the next update work out its state again."""
        self.stale = True
        self._lead_here()

    def recheck_child(self, name: str) -> None:
        """Have the next update see whether it has a child of this name."""
        self.dirty_children = self.dirty_children or {}
        self.dirty_children[name] = True
        self._lead_here()

    def renew(self, geometry: bool = True) -> None:
        """Have the next update read its whole subtree again, with or without the geometry."""
        for node in self.subtree():
            node.stale = True
            node.dirty_children = dict.fromkeys(node.children, False) | (node.dirty_children or {})
            if geometry:
                node.info, node.outdated, node.children_known = None, True, False
        self._lead_here()

    def count_edit(self, kind: int) -> None:
        """A prim that is edited in two batches will be again, so it joins the movers."""
        edited = self.tree.cache.edited
        self.edits += self not in edited
        edited[self] = edited.get(self, 0) | kind

    def _lead_here(self) -> None:
        for node in self.ancestry():
            if parent := node.parent:
                parent.dirty_children = parent.dirty_children or {}
                parent.dirty_children.setdefault(node.path.rpartition("/")[2], False)
        for user in self.tree.users:
            if not user.outdated:
                user.outdated = True
                user.touch()


class Slots:
    """Numbers the prims that have geometry. `revision` changes with `count`, or the slots under a `watched` path."""

    def __init__(self) -> None:
        self.paths: list[str] = []  # by slot
        self.count = self.revision = 0  # `count` leaves room for more prims
        self.watched: set[str] = set()
        self.takes = 0  # how often a slot has been taken
        self._free: list[int] = []
        self._latest: deque[int] = deque(maxlen=_SPARE_SLOTS)  # the slots that were taken last, newest first

    def take(self, path: str) -> int:
        if self.watched:
            self._note(path)
        if self._free:
            self.paths[slot := self._free.pop()] = path
        else:
            if (slot := len(self.paths)) >= self.count:
                self.count, self.revision = slot + max(_SPARE_SLOTS, slot // 4), self.revision + 1
            self.paths.append(path)
        self.takes += 1
        self._latest.appendleft(slot)
        return slot

    def taken_since(self, takes: int) -> Sequence[int]:
        """The slots that have been taken since `takes` had that value, or all if that is long ago."""
        count = self.takes - takes
        return sorted(islice(self._latest, count)) if count <= len(self._latest) else range(len(self.paths))

    def free(self, slot: int) -> None:
        self._note(self.paths[slot])
        self._free.append(slot)

    def _note(self, path: str) -> None:
        self.revision += not self.watched.isdisjoint(path_and_ancestors(path))


class Tree:
    """The nodes of the world, or of one prototype of a PointInstancer. A prototype as a whole is its object 0."""

    def __init__(self, cache: "StageCache", path: str = "/") -> None:
        self.cache, self.is_world = cache, path == "/"
        self.root = Node(self, None, path)
        self.users: WeakSet[Node] = WeakSet()  # the instancers that repeat it
        self.group, self.slots = Group(), Slots()
        self.id_count = 1
        self.objects_revision = 0
        self.updating = False
        # What a walk of the nodes would find, kept up to date instead.
        self.changed: dict[int, Node | None] = {}  # by slot, those that `group` has yet to hear of
        self.unbound: dict[Node, None] = {}  # those that wait for their materials
        self.noted: dict[Node, None] = {}  # those with problems or prototypes
        self.notes_changed = False
        self.listed: dict[Node, str] = {}  # sensors, products and lights, with their types
        self.listed_changed = True
        self.changed_objects: WeakSet[Node] | None = None  # kept only for boxes, once those are asked for

    @property
    def exists(self) -> bool:
        return bool((prim := self.root.prim) and prim.IsActive())

    def find(self, path: str) -> Node | None:
        node: Node | None = self.root
        for name in path[len(self.root.path) :].split("/"):
            if name and node is not None:
                node = node.children.get(name)
        return node

    def slots_of(self, path: str) -> list[int]:
        """The slots at or beneath a path. One that ends in "/." stands for its prim alone."""
        top = self.find(path.removesuffix("/."))
        nodes = () if top is None else [top] if path.endswith("/.") else top.subtree()
        return [node.slot for node in nodes if node.slot is not None]

    def reserve_ids(self, count: int, path: str) -> range:
        check_limit("object ids", self.id_count + count, path)
        self.id_count += count
        return range(self.id_count - count, self.id_count)

    def problems(self) -> list[Problem]:
        """The problems of its prims, and of the prototypes that it uses."""
        found, trees = list[Problem](), [self]
        for tree in trees:
            for node in tree.noted:
                found += node.problems
                if node.state.spans and node.state.drawn:
                    trees += [prototype for prototype in node.prototypes if prototype not in trees]
        return found

    def listed_in_order(self) -> list[tuple[str, str]]:
        """The path and type of each sensor, product and light, in the stage's order."""
        branches: dict[Node, dict[str, Node]] = {}
        for node in (node for listed in self.listed for node in listed.ancestry()):
            if node.parent:
                branches.setdefault(node.parent, {})[node.path.rpartition("/")[2]] = node
        found, nodes = [], [self.root]
        while nodes:
            if (node := nodes.pop()) in self.listed:
                found.append((node.path, self.listed[node]))
            children = branches.get(node, {})
            names = node.prim.GetFilteredChildrenNames(IN_WORLD) if len(children) > 1 else list(children)
            nodes += [children[name] for name in reversed(names) if name in children]
        return found


class Dependants(PathMap[WeakSet[Node]]):
    """For each prim, the nodes that depend on it."""

    def add(self, path: str, node: Node) -> None:
        nodes = self.values.get(path)
        (self.set(path, WeakSet()) if nodes is None else nodes).add(node)

    def of(self, path: str) -> list[Node]:
        return list(self.values.get(path, ()))

    def take_under(self, path: str) -> list[Node]:
        """Forget and give those of a prim and of all beneath it. Each enrols again when it is read."""
        nodes: list[Node] = []
        for key in self.under(path):
            nodes += self.values[key]
            self.remove(key)
        return nodes


class StageCache:
    """What the trees of one stage share."""

    def __init__(self, stage: Usd.Stage) -> None:
        self.stage, self.code, self.to_world = stage, stage.GetStartTimeCode(), stage_to_world(stage)
        self.palette = Palette(stage, self.code)
        self.classes = {"": 0}
        self.drives: dict[str, SourceRow] = {}
        self.smooth_paths: set[str] = set()  # of the prims that carry an IMU, or are one
        self.edited_transforms = EditedTransforms()
        self.edited: dict[Node, int] = {}  # whether the current batch of edits has MOVED or RESHAPED each
        self.prototypes: WeakValueDictionary[str, Tree] = WeakValueDictionary()  # of PointInstancers
        self.native: PathMap[NativePrim] = PathMap()
        self.readers = Dependants()  # the nodes whose geometry comes from each prim
        self.binders = Dependants()  # the nodes whose bindings name each prim
        self.dress: Callable[[Tree], None] | None = None  # gives changed nodes their colours, if a sensor needs those
        self.recoloured: WeakSet[Node] = WeakSet()  # those whose primvars have been edited since that last ran
        self.begin_pass()

    def class_id(self, label: str) -> int:
        return self.classes.setdefault(label, len(self.classes))

    def native_prim(self, path: str) -> NativePrim:
        known = self.native.values.get(path)
        return known or self.native.set(path, NativePrim(self.stage.GetPrimAtPath(path), self.code))

    def begin_pass(self) -> None:
        self.skeletons = Skeletons(self.code)
        self._spent = {"triangles": 0, "prims": 0}

    def spend(self, what: str, count: int, path: object) -> None:
        self._spent[what] += count
        check_limit(what, self._spent[what], path)
