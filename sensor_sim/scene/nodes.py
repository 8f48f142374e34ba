"""What is remembered of each prim, and of the stage as a whole, between edits."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet, WeakValueDictionary

from pxr import Gf, Usd

from sensor_sim.scene.facts import Facts, read_facts
from sensor_sim.scene.geometry import Geometry
from sensor_sim.scene.groups import Item
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.links import Link
from sensor_sim.scene.rows import ALWAYS, Spans
from sensor_sim.scene.skinning import Skeletons
from sensor_sim.scene.sources import EditedTransforms, SourceRow
from sensor_sim.scene.stage import Problem, stage_to_world
from sensor_sim.scene.surfaces import Palette

if TYPE_CHECKING:
    from sensor_sim.scene.tree import Tree

PROMOTING_EDITS = 2  # a prim that is edited at this many steps joins the movers
INSIDE, OUTSIDE = 1, 2
IN_WORLD = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimIsDefined & ~Usd.PrimIsAbstract)


class State(NamedTuple):
    """What a prim has, and its children inherit."""

    link: Link | None
    offset: Gf.Matrix4d  # from the prim to the frame of its link
    spans: Spans = (ALWAYS,)
    drawn: bool = True  # by its purpose
    bound: int = 0  # the bindings that may reach it: INSIDE its own native prototype, or OUTSIDE that
    skinned: bool = False  # whether a skeleton may
    instance_id: int | None = None
    class_id: int = 0


class Shared:
    """A prim in a native prototype. It is read once, for all the instances."""

    geometry: Geometry | None = None

    def __init__(self, prim: Usd.Prim, code: float) -> None:
        self.prim, self.path, self.facts = prim, prim.GetPath().pathString, read_facts(prim, code)
        self.children: list[str] = prim.GetFilteredChildrenNames(IN_WORLD)


class Node:
    """One prim. It is `stale` if its own state must be worked out again, and `dirty` if any beneath it must."""

    facts: Facts | None = None
    shared: Shared | None = None  # inside a native instance, its prim in the prototype
    geometry: Geometry | None = None
    outdated = False  # its geometry
    inherited: State | None = None
    state: State
    item: Item | None = None
    stale = dirty = True
    listed = False  # its children
    edits = 0
    live_link: Link | None = None
    slot: int | None = None
    ids = reserved = range(0)  # of objects; they stay reserved while it is hidden
    surface = 0
    problems: tuple[Problem, ...] = ()

    def __init__(self, tree: "Tree", parent: "Node | None", path: str) -> None:
        self.tree, self.parent, self.path = tree, parent, path
        self.children: dict[str, Node] = {}
        self.entries: list[Node] = []  # those in its subtree that have something to tell

    @property
    def prim(self) -> Usd.Prim:
        """Found anew each time, because an edit may have replaced it."""
        return self.tree.library.stage.GetPrimAtPath(self.path)

    def subtree(self) -> Iterator["Node"]:
        nodes = [self]
        while nodes:
            yield (node := nodes.pop())
            nodes += node.children.values()

    def ancestry(self) -> Iterator["Node"]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def touch(self) -> None:
        self.stale = True
        for node in self.ancestry():
            node.dirty = True
        for user in self.tree.users:
            if not user.outdated:
                user.outdated = True
                user.touch()

    def renew(self, geometry: bool = True) -> None:
        """Read its whole subtree again, with or without the geometry."""
        for node in self.subtree():
            node.stale = node.dirty = True
            if geometry:
                node.facts, node.outdated, node.listed = None, True, False
        self.touch()


class Library:
    """What the trees of one stage share."""

    def __init__(self, stage: Usd.Stage) -> None:
        self.stage, self.code, self.to_world = stage, stage.GetStartTimeCode(), stage_to_world(stage)
        self.palette = Palette(stage, self.code)
        self.classes = {"": 0}
        self.drives: dict[str, SourceRow] = {}
        self.edited = EditedTransforms()
        self.prototypes: WeakValueDictionary[str, Tree] = WeakValueDictionary()  # of PointInstancers
        self.native: dict[str, Shared] = {}  # the prims of native prototypes
        self.readers: defaultdict[str, WeakSet[Node]] = defaultdict(WeakSet)  # whose geometry comes from each prim
        self.binders: defaultdict[str, WeakSet[Node]] = defaultdict(WeakSet)  # whose bindings name each prim
        self.begin_pass()

    def shared(self, path: str) -> Shared:
        if path not in self.native:
            self.native[path] = Shared(self.stage.GetPrimAtPath(path), self.code)
        return self.native[path]

    def begin_pass(self) -> None:
        self.skeletons = Skeletons(self.code)
        self._spent = {"triangles": 0, "prims": 0}

    def spend(self, what: str, count: int, path: object) -> None:
        self._spent[what] += count
        check_limit(what, self._spent[what], path)
