"""A mirror of the stage's prims that remembers what it read, so that an edit costs only the prims that it touches."""

from collections.abc import Iterator
from weakref import WeakSet

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.scene.facts import Facts, overlap, read_facts
from sensor_sim.scene.geometry import Geometry, read_geometry
from sensor_sim.scene.groups import Group, Item
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.links import IDENTITY, Link, constant
from sensor_sim.scene.matrices import columns, unscaled
from sensor_sim.scene.nodes import IN_WORLD, INSIDE, OUTSIDE, PROMOTING_EDITS, Library, Node, State
from sensor_sim.scene.rows import Content
from sensor_sim.scene.sources import SourceRow, UsdTransform
from sensor_sim.scene.stage import Problem, UnusableError

_LISTED_TYPES = (*SENSOR_TYPES, "RenderProduct")
_LEAF_TYPES = ("PointInstancer", "Material", "NodeGraph")  # nothing beneath them is seen where it stands
_IN_PROTOTYPE = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimHasDefiningSpecifier)


class Tree:
    """The world, or one prototype of a PointInstancer. A prototype as a whole is its object 0."""

    def __init__(self, library: Library, path: str = "/") -> None:
        self.library, self.is_world = library, path == "/"
        self.root = Node(self, None, path)
        self.users: WeakSet[Node] = WeakSet()  # the instancers that repeat it
        self.group = Group([], 1)
        self.slot_count, self._free_slots, self._id_count = 1, [0], 1
        self._unbound: dict[Node, None] = {}
        self._updating = False

    @property
    def _origin(self) -> State:
        return (
            State(None, self.library.to_world) if self.is_world else State(None, IDENTITY, bound=OUTSIDE, instance_id=0)
        )

    @property
    def exists(self) -> bool:
        return bool((prim := self.root.prim) and prim.IsActive())

    def problems(self) -> list[Problem]:
        """Its own, and those of the prototypes that it uses."""
        found, trees = list[Problem](), [self]
        for tree in trees:
            for node in tree.root.entries:
                found += node.problems
                if node.geometry and node.geometry.prototypes and node.state.spans and node.state.drawn:
                    trees += [prototype for prototype in node.geometry.prototypes if prototype not in trees]
        return found

    def find(self, path: str) -> Node | None:
        node: Node | None = self.root
        for name in path[len(self.root.path) :].split("/"):
            if name and node is not None:
                node = node.children.get(name)
        return node

    def update(self, depth: int = 0) -> None:
        if self._updating:
            raise UnusableError(f"its prototype {self.root.path} contains it")
        if not self.root.dirty:
            return
        self._updating = True
        try:
            self._visit(self.root, self._origin, depth)
        finally:
            self._updating = False
        self._bind()
        items = [node.item or self._item(node) for node in self.root.entries if node.slot is not None]
        group = Group([item for item in items if item], self._id_count, self.group)
        check_limit("instances", group.count, self.root.path)
        self.group = group

    def prototype(self, path: str, user: Node, depth: int) -> "Tree":
        tree = self.library.prototypes.get(path) or self.library.prototypes.setdefault(path, Tree(self.library, path))
        tree.update(depth)
        tree.users.add(user)
        return tree

    def _bind(self) -> None:
        """Find the materials of the nodes that wait for one: all at once, and each native prototype's only once."""
        owners = {node: node.shared if node.shared and node.state.bound < OUTSIDE else node for node in self._unbound}
        faces = {}
        for node, owner in owners.items():
            if node.geometry and owner not in faces:
                prim = owner.prim
                faces[owner] = [prim, *map(prim.GetChild, node.geometry.subsets)]
        surfaces = dict(zip(faces, self.library.palette.bind(list(faces.values())), strict=True))
        for node, owner in owners.items():
            node.surface = surfaces[owner]
        self._unbound.clear()

    def _visit(self, node: Node, inherited: State, depth: int) -> None:
        check_limit("levels of nesting", depth, node.path)
        if node is self.root and not self.exists:
            self._adopt(node, [])
            node.entries, node.inherited, node.dirty = [], inherited, False
            return
        if node is self.root and node.facts is None and not self.is_world:
            self._root_prototype()
        if node.stale or inherited != node.inherited:
            self._derive(node, inherited, depth)
        assert node.facts is not None
        kind = node.facts.kind.name
        if not node.listed:
            self._list_children(node, node.facts)
        entries = [node] if node.geometry or node.problems or node.ids or kind in _LISTED_TYPES else []
        state = node.state
        for child in node.children.values():
            if child.dirty or state != child.inherited:
                self._visit(child, state, depth + 1)
            entries += child.entries
        node.entries, node.dirty = entries, False

    def _root_prototype(self) -> None:
        """A prototype may lie in a native instance, and inherits material bindings from wherever it lies."""
        library, prim = self.library, self.root.prim
        source = prim.GetPrimInPrototype() if prim.IsInstanceProxy() else None
        self.root.shared = source and library.shared(source.GetPath().pathString)
        while prim := prim.GetParent():
            for path in read_facts(prim, library.code, with_keys=False).bindings:
                library.binders[path].add(self.root)

    def _list_children(self, node: Node, facts: Facts) -> None:
        shared = self.library.shared(facts.prototype) if facts.prototype else node.shared
        if facts.kind.name in _LEAF_TYPES:
            names = []
        elif shared:
            names = shared.children
        else:
            names = node.prim.GetFilteredChildrenNames(IN_WORLD if self.is_world else _IN_PROTOTYPE)
        if names or node.children:
            self._adopt(node, names)
        for name, child in node.children.items():
            child.shared = shared and self.library.shared(f"{shared.path}/{name}")
        node.listed = True

    def _adopt(self, node: Node, names: list[str]) -> None:
        old, prefix = node.children, node.path.rstrip("/") + "/"
        self.library.spend("prims", len(names), node.path)
        node.children = {name: old.pop(name) if name in old else Node(self, node, prefix + name) for name in names}
        for gone in (gone for child in old.values() for gone in child.subtree()):
            self._unbound.pop(gone, None)
            self._free_slots += [] if gone.slot is None else [gone.slot]

    def _derive(self, node: Node, inherited: State, depth: int) -> None:
        """Work out a node's state, and read its geometry if that can be seen."""
        facts = node.facts = node.facts or self._read_facts(node)
        spans = () if facts.flaw else overlap(inherited.spans, facts.spans)
        drawn = inherited.drawn if facts.purpose is None else facts.purpose in ("default", "render")
        skinned = inherited.skinned or "skel:skeleton" in facts.authored
        bound = inherited.bound | ((INSIDE if node.shared else OUTSIDE) if facts.bindings else 0)
        if bound and facts.prototype:  # they are outside the prototype that its children share
            bound = OUTSIDE
        seen = bool(spans) and drawn
        if node.outdated or node.geometry is None:
            if seen:
                node.geometry = read_geometry(node, facts, skinned, depth)
            elif node.geometry:
                node.geometry = node.geometry._replace(content=None, notes=())
            node.outdated = not seen
        geometry = node.geometry if seen else None
        if geometry and geometry.content is not None:
            if node.slot is None:
                node.slot = self._free_slots.pop() if self._free_slots else self.slot_count
                self.slot_count = max(self.slot_count, node.slot + 1)
            if facts.kind.gprim and (bound or geometry.subsets):
                self._unbound[node] = None
        identity = self._identify(node, facts, geometry.content if geometry else None, inherited)
        node.state = State(*self._place(node, facts, inherited), spans, drawn, bound, skinned, *identity)
        node.problems = tuple(Problem(node.path, note) for note in self._notes(node, facts, geometry))
        node.problems += tuple(Problem(node.path, message, error=True) for message in facts.errors)
        node.inherited, node.stale, node.item, node.surface = inherited, False, None, 0

    def _identify(self, node: Node, facts: Facts, content: object, inherited: State) -> tuple[int | None, int]:
        """Give a node the object ids that it needs; return the object and the class that its children belong to."""
        instance_id, class_id, classes = inherited.instance_id, inherited.class_id, self.library.classes
        if facts.label:
            class_id = classes.setdefault(facts.label, len(classes))
        if isinstance(content, Content) and content.id_count:
            self._reserve_ids(node, content.id_count)
        elif node is self.root and not self.is_world:
            node.ids = range(1)
        elif facts.label or (content is not None and instance_id is None):
            self._reserve_ids(node, 1)
            instance_id = node.ids[0] if facts.label else None
        else:
            node.ids = range(0)
        return instance_id, class_id

    def _notes(self, node: Node, facts: Facts, geometry: Geometry | None) -> Iterator[str]:
        if facts.flaw:
            yield f"skipped: {facts.flaw}"
        if geometry:
            yield from geometry.notes
        yield from facts.notes
        if facts.kind.name in SENSOR_TYPES and not self.is_world:
            yield "a PointInstancer does not repeat sensors"
        for path in () if node.shared else facts.bindings:
            if not self.library.stage.GetPrimAtPath(path):
                yield f"its material binding names {path}, which does not exist"

    def _read_facts(self, node: Node) -> Facts:
        library = self.library
        facts = node.shared.facts if node.shared else read_facts(node.prim, library.code, node.edits < PROMOTING_EDITS)
        if facts.prototype:
            library.readers[facts.prototype].add(node)
        for path in facts.bindings:
            library.binders[path].add(node)
        return facts

    def _place(self, node: Node, facts: Facts, inherited: State) -> tuple[Link | None, Gf.Matrix4d]:
        transform, node.live_link = facts.transform, None
        link, offset = self._origin[:2] if transform.resets else inherited[:2]
        if self.is_world and node.path in self.library.drives:
            return Link(None, given=self.library.drives[node.path]), self._stretch(node)
        if transform.ops:
            return Link(link, constant(offset) + transform.ops), IDENTITY
        if transform.ask_usd or (node.edits >= PROMOTING_EDITS and self.is_world):
            if transform.ask_usd:
                given = SourceRow(UsdTransform(transform.ask_usd), 0)
            else:
                given = self.library.edited.add(columns(transform.matrix))
            node.live_link = Link(link, constant(offset), given)
            return node.live_link, IDENTITY
        return link, offset if transform.matrix is IDENTITY else transform.matrix * offset

    def _stretch(self, node: Node) -> Gf.Matrix4d:
        """What stays of a prim's transform when a source replaces its pose: its scale and the stage's units."""
        library = self.library
        authored = UsdGeom.Xformable(node.prim).ComputeLocalToWorldTransform(library.code) * library.to_world
        linear = np.array(columns(authored))
        pose = unscaled(linear)
        stretch = np.eye(4)
        stretch[:3, :3] = pose[:, :3].T @ linear[:, :3]
        return Gf.Matrix4d(stretch.T.copy())

    def _reserve_ids(self, node: Node, count: int) -> None:
        if len(node.reserved) < count:  # an instancer that keeps growing gets room to grow in
            node.reserved = range(self._id_count, self._id_count + max(count, 2 * len(node.reserved)))
            self._id_count = node.reserved.stop
            check_limit("object ids", self._id_count, node.path)
        node.ids = node.reserved

    def _item(self, node: Node) -> Item | None:
        state, geometry = node.state, node.geometry
        if not (geometry and geometry.content is not None and state.spans and state.drawn):
            return None
        anchor = geometry.anchor and Sdf.Path(geometry.anchor).HasPrefix(self.root.path) and self.find(geometry.anchor)
        if anchor and any(above.facts and above.facts.flaw for above in anchor.ancestry()):
            return None
        link, offset = (anchor or node).state[:2]
        instance_id = node.ids[0] if node.ids else state.instance_id
        assert node.slot is not None
        assert instance_id is not None
        item = Item(geometry.content, link, offset, state.spans, node.surface, node.slot, instance_id, state.class_id)
        node.item = None if anchor else item  # a skeleton may move without its mesh's knowing
        return item
