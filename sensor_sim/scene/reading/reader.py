"""Brings a tree up to date with its stage, reading only the nodes that are new or that edits have marked."""

from pxr import Usd

from sensor_sim.scene.content.groups import Group
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.reading.binding import bind_materials
from sensor_sim.scene.reading.node_reader import NO_IDS, NodeReader
from sensor_sim.scene.reading.prim_info import read_info
from sensor_sim.scene.reading.tree import IN_WORLD, Node, State, Tree
from sensor_sim.scene.usd.calls import filtered_child_names_of
from sensor_sim.scene.usd.stage import UnusableError

_LEAF_TYPES = {"PointInstancer", "Material", "NodeGraph"}  # nothing beneath them is seen where it stands
_IN_PROTOTYPE = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimHasDefiningSpecifier)
_RUN = 64  # siblings that are read together


def update(tree: Tree, depth: int = 0) -> None:
    """Read what is out of date. If a limit stops that, the tree's group stays as it was until the next update."""
    if tree.updating:
        raise UnusableError(f"its prototype {tree.root.path} contains it")
    if tree.root.dirty or tree.changed:
        tree.updating = True
        try:
            _Reader(tree).read(depth)
        finally:
            tree.updating = False


class _Reader:
    """One update of one tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._cache, self._nodes = tree, tree.cache, NodeReader(tree, update)
        self._predicate = IN_WORLD if tree.is_world else _IN_PROTOTYPE

    def read(self, depth: int) -> None:
        tree, root = self._tree, self._tree.root
        if not tree.exists:
            self._drop(root)
            root.children, root.dirty_children, root.stale, root.children_known = {}, None, False, True
        else:
            if root.info is None and not tree.is_world:
                self._find_prototype_context()
            try:
                self._visit(root, None, self._nodes.origin, depth)
            finally:
                self._nodes.finish_small_meshes()
        bind_materials(tree)
        items = {slot: self._nodes.item(node, slot) if node else None for slot, node in tree.changed.items()}
        if tree.is_world:
            tree.group.update(items, tree.id_count, root.path)
        else:  # instancers hold its group, and must not see it change
            group = Group()
            group.update(tree.group.items | items, tree.id_count, root.path)
            tree.group = group
        tree.changed = {}

    def _visit(self, node: Node, prim: Usd.Prim | None, inherited: State, depth: int) -> None:
        before = node.inherited and node.state
        if node.stale or inherited != node.inherited:
            if prim is None:
                prim = node.native.prim if node.native else node.prim
            self._nodes.derive(node, prim, inherited, depth)
        if not node.children_known:
            visits = self._list_children(node, node.prim if prim is None else prim)
        else:
            names = self._recheck_children(node)
            visits = [(node.children[name], None) for name in (names if node.state == before else node.children)]
        if visits:
            try:
                check_limit("levels of nesting", depth + 1, visits[0][0].path)
                for first in range(0, len(visits), _RUN):
                    self._visit_run(visits[first : first + _RUN], node.state, depth + 1)
            except BaseException:
                node.dirty_children = {child.path.rpartition("/")[2]: False for child, _ in visits}
                raise
        if node.dirty_children:
            node.dirty_children = None

    def _visit_run(self, siblings: list[tuple[Node, Usd.Prim | None]], inherited: State, depth: int) -> None:
        """Doing one task at a time for a few prims keeps both its code and their data in the processor's caches."""
        for node, prim in siblings:
            if node.info is None and prim is not None:
                self._nodes.read_info(node, prim)
        for node, prim in siblings:
            self._visit(node, prim, inherited, depth)

    def _find_prototype_context(self) -> None:
        """A prototype may lie in a native instance, and inherits material bindings from wherever it lies."""
        cache, root = self._cache, self._tree.root
        prim = root.prim
        source = prim.GetPrimInPrototype() if prim.IsInstanceProxy() else None
        root.native = source and cache.native_prim(source.GetPath().pathString)
        while prim := prim.GetParent():
            bindings = read_info(prim, cache.code, with_keys=False).bindings
            for path in bindings.prims if bindings else ():
                cache.binders.add(path, root)

    def _list_children(self, node: Node, prim: Usd.Prim) -> list[tuple[Node, Usd.Prim | None]]:
        info, cache = node.info, self._cache
        assert info is not None
        native = cache.native_prim(info.prototype) if info.prototype else node.native
        names: list[str] = []
        if info.type.name not in _LEAF_TYPES:
            names = native.children if native else filtered_child_names_of(prim, self._predicate)
        if not (names or node.children):
            node.children_known = True
            return []
        cache.spend("prims", len(names), node.path)
        tree, old, prefix = self._tree, node.children, node.path.rstrip("/") + "/"
        node.children = {name: old.pop(name) if name in old else Node(tree, node, prefix + name) for name in names}
        for gone in old.values():
            self._drop(gone)
        for name, child in node.children.items():
            if native or child.native:
                child.native = native and cache.native_prim(f"{native.path}/{name}")
        node.children_known = True
        if native or not names:
            return [(child, None) for child in node.children.values()]
        return list(zip(node.children.values(), prim.GetFilteredChildren(self._predicate), strict=True))

    def _recheck_children(self, node: Node) -> list[str]:
        """Add and drop the children that edits have named, and give the names of those to visit."""
        assert node.info is not None
        marked = node.dirty_children or {}
        # A native instance's children change only with its prototype, which has them all listed again.
        if not (node.native or node.info.prototype or node.info.type.name in _LEAF_TYPES):
            for name in (name for name, may_come_or_go in marked.items() if may_come_or_go):
                prim = node.prim.GetChild(name)
                if not (prim and self._predicate(prim)):
                    if name in node.children:
                        self._drop(node.children.pop(name))
                elif name not in node.children:
                    node.children[name] = Node(self._tree, node, prim.GetPath().pathString)
        return [name for name in marked if name in node.children]

    def _drop(self, top: Node) -> None:
        """Forget all that the nodes of a subtree gave."""
        tree = self._tree
        for node in top.subtree():
            if node.slot is not None:
                tree.changed[node.slot] = None
                tree.slots.free(node.slot)
            tree.objects_revision += bool(node.ids)
            if tree.changed_objects is not None:
                tree.changed_objects.add(node)
            tree.notes_changed |= node in tree.noted
            tree.listed_changed |= node in tree.listed
            for nodes in (tree.unbound, tree.noted, tree.listed):
                nodes.pop(node, None)
            node.slot = node.inherited = node.info = node.geometry = node.live_link = None
            node.ids, node.prototypes, node.children_known = NO_IDS, (), False
            self._nodes.tell_skins(node)
