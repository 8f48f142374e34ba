"""Brings a tree up to date with its stage, reading only the nodes that are new or that edits have marked."""

from dataclasses import replace
from functools import lru_cache, partial

from pxr import Sdf, Usd, UsdGeom

from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.scene.content.groups import Group, Item
from sensor_sim.scene.content.meshes import edited_shape
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.skinning import rig_paths
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.reading.binding import bind_materials
from sensor_sim.scene.reading.geometry import POINT_READERS, Geometry, read_gprim, read_instancer, skipped
from sensor_sim.scene.reading.placing import place
from sensor_sim.scene.reading.prim_info import PrimInfo, overlap, read_info
from sensor_sim.scene.reading.small_meshes import SmallMeshes
from sensor_sim.scene.reading.tree import (
    BY_COLLECTION,
    IN_WORLD,
    INSIDE,
    MOVED,
    OUTSIDE,
    PROMOTING_EDITS,
    Node,
    State,
    Tree,
)
from sensor_sim.scene.transforms.links import IDENTITY
from sensor_sim.scene.usd.calls import filtered_child_names_of
from sensor_sim.scene.usd.stage import Problem, UnusableError

_LISTED_TYPES = {*SENSOR_TYPES, "RenderProduct"}
_LEAF_TYPES = {"PointInstancer", "Material", "NodeGraph"}  # nothing beneath them is seen where it stands
_IN_PROTOTYPE = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimHasDefiningSpecifier)
_NO_IDS = range(0)
_RUN = 64


def update(tree: Tree, depth: int = 0) -> None:
    """If a limit stops it, the tree's group stays as it was, and the next update takes up what is left."""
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
        self._tree, self._cache = tree, tree.cache
        self._small_meshes: SmallMeshes | None = SmallMeshes(tree.cache)
        self._missing = lru_cache(None)(lambda path: not tree.cache.stage.GetPrimAtPath(path))
        if tree.is_world:
            to_world = tree.cache.to_world
            self._origin, self._predicate = State(None, IDENTITY if to_world == IDENTITY else to_world), IN_WORLD
        else:
            self._origin, self._predicate = State(None, IDENTITY, bound=OUTSIDE, instance_id=0), _IN_PROTOTYPE

    def read(self, depth: int) -> None:
        tree, root = self._tree, self._tree.root
        if not tree.exists:
            self._drop(root)
            root.children, root.dirty_children, root.stale, root.listed = {}, None, False, True
        else:
            if root.info is None and not tree.is_world:
                self._find_prototype_context()
            try:
                self._visit(root, None, self._origin, depth)
            finally:
                self._finish_small_meshes()
        bind_materials(tree)
        items = {slot: self._item(node, slot) if node else None for slot, node in tree.changed.items()}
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
            self._derive(node, prim, inherited, depth)
        if not node.listed:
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
                self._read_info(node, prim)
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
        if info.kind.name not in _LEAF_TYPES:
            names = native.children if native else filtered_child_names_of(prim, self._predicate)
        if not (names or node.children):
            node.listed = True
            return []
        cache.spend("prims", len(names), node.path)
        tree, old, prefix = self._tree, node.children, node.path.rstrip("/") + "/"
        node.children = {name: old.pop(name) if name in old else Node(tree, node, prefix + name) for name in names}
        for gone in old.values():
            self._drop(gone)
        for name, child in node.children.items():
            if native or child.native:
                child.native = native and cache.native_prim(f"{native.path}/{name}")
        node.listed = True
        if native or not names:
            return [(child, None) for child in node.children.values()]
        return list(zip(node.children.values(), prim.GetFilteredChildren(self._predicate), strict=True))

    def _recheck_children(self, node: Node) -> list[str]:
        """Add and drop the children that edits have named, and give the names of those to visit."""
        assert node.info is not None
        marked = node.dirty_children or {}
        # A native instance's children change only with its prototype, which has them all listed again.
        if not (node.native or node.info.prototype or node.info.kind.name in _LEAF_TYPES):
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
            node.ids, node.prototypes, node.listed = _NO_IDS, (), False
            self._tell_skins(node)

    def _derive(self, node: Node, prim: Usd.Prim, inherited: State, depth: int) -> None:
        """Work out a node's state, and read its geometry if that can be seen."""
        tree, node.stale = self._tree, True
        info = node.info or self._read_info(node, prim)
        spans = () if info.flaw else overlap(inherited.spans, info.spans)
        drawn = inherited.drawn if info.purpose is None else info.purpose in ("default", "render")
        bound, binder, instance_id, class_id = (
            inherited.bound,
            inherited.binder,
            inherited.instance_id,
            inherited.class_id,
        )
        skinned = inherited.skinned or "skel:skeleton" in info.authored
        if info.bindings:
            bound |= (INSIDE if node.native else OUTSIDE) | BY_COLLECTION * info.bindings.by_collection
            binder = node.path
        if bound and info.prototype:  # they are outside the prototype that its children share
            bound = bound & ~INSIDE | OUTSIDE
        seen = drawn and bool(spans)
        if node.outdated or node.geometry is None:
            if seen:
                node.geometry = self._read_geometry(node, prim, info, skinned, depth)
            elif node.geometry:
                node.geometry = replace(node.geometry, content=None, notes=())
            node.outdated = not seen
        geometry = node.geometry if seen else None
        content = geometry.content if geometry else None
        if content is not None and geometry:
            if node.slot is None:
                node.slot = tree.slots.take(node.path)
            if info.kind.gprim and (bound or geometry.subsets or geometry.has_intensity):
                tree.unbound[node] = None
        if node.slot is not None:
            tree.changed[node.slot], node.surface = node, 0

        if info.label:
            class_id = self._cache.classes.setdefault(info.label, len(self._cache.classes))
        ids = node.ids
        if isinstance(content, Content) and content.id_count:
            self._reserve_ids(node, content.id_count)
        elif node.parent is None and not tree.is_world:
            node.ids = range(1)
        elif info.label or (content is not None and instance_id is None):
            self._reserve_ids(node, 1)
            instance_id = node.ids[0] if info.label else None
        elif ids:
            node.ids = _NO_IDS
        if node.ids != ids or (ids and node.inherited and class_id != node.state.class_id):
            tree.objects_revision += 1
        if tree.changed_objects is not None:
            tree.changed_objects.add(node)

        link, offset = place(node, info, inherited, self._origin)
        node.state = State(link, offset, spans, drawn, bound, binder, skinned, instance_id, class_id)
        if info.kind.name == "Skeleton":
            self._tell_skins(node)
        self._note(node, info, geometry)
        node.inherited, node.stale = inherited, False

    def _read_info(self, node: Node, prim: Usd.Prim) -> PrimInfo:
        tree, cache = self._tree, self._cache
        info = node.native.info if node.native else read_info(prim, cache.code, node.edits < PROMOTING_EDITS)
        if info.prototype:
            cache.readers.add(info.prototype, node)
        for path in info.bindings.prims if info.bindings else ():
            cache.binders.add(path, node)
        if info.kind.name in _LISTED_TYPES:
            tree.listed[node] = info.kind.name
            tree.listed_changed |= not node.listed  # it is new, or was composed again and may have changed places
        elif node.inherited:
            tree.listed_changed |= bool(tree.listed.pop(node, None))
        if node.inherited and info.transform.matrix != node.matrix:  # however it was edited
            node.count_edit(MOVED)
        node.info, node.matrix = info, info.transform.matrix
        return info

    def _read_geometry(self, node: Node, prim: Usd.Prim, info: PrimInfo, skinned: bool, depth: int) -> Geometry | None:
        """Read what a prim places. It gives None for a type of prim that places nothing."""
        if node.prototypes:
            node.prototypes = ()
            self._tree.objects_revision += 1
        if info.kind.name == "PointInstancer":
            return self._read_instancer(node, depth)
        if not info.kind.gprim:
            return None
        if skinned or not node.native:
            return self._read_gprim(node, node.prim if node.native else prim, info, skinned)
        node.native.geometry = node.native.geometry or self._read_gprim(node, prim, info, skinned)
        return node.native.geometry

    def _read_gprim(self, node: Node, prim: Usd.Prim, info: PrimInfo, skinned: bool) -> Geometry:
        cache, old = self._cache, node.geometry and node.geometry.content
        small = None if skinned or old or node.native else self._small_meshes
        if small and info.plain_normals is not None and (geometry := small.read(node, prim, info.plain_normals)):
            return geometry
        for path in rig_paths(prim) if skinned else ():
            cache.readers.add(path, node)
        skeletons, spend = cache.skeletons if skinned else None, partial(cache.spend, "triangles", path=node.path)
        geometry = read_gprim(prim, info, cache.code, skeletons, lambda: node.prim, spend)
        if small and info.plain_normals is not None:
            small.found(node, geometry)
        if isinstance(old, Part) and isinstance(new := geometry.content, Part) and info.kind.name not in POINT_READERS:
            moving = node.edits >= PROMOTING_EDITS and self._tree.is_world and not node.native
            return replace(
                geometry, content=Part(edited_shape(old.shape, new.shape, prim if moving else None), new.matrix)
            )
        return geometry

    def _finish_small_meshes(self) -> None:
        small_meshes, self._small_meshes = self._small_meshes, None
        for node in small_meshes.finish() if small_meshes else ():
            if node.inherited:
                node.geometry = None
                self._derive(node, node.prim, node.inherited, 0)

    def _read_instancer(self, node: Node, depth: int) -> Geometry:
        prim, known = node.prim, self._cache.prototypes
        paths = [path.pathString for path in UsdGeom.PointInstancer(prim).GetPrototypesRel().GetForwardedTargets()]
        if "/" in paths:
            return skipped(UnusableError("the whole stage cannot be its prototype"))
        trees = []
        for path in paths:
            trees.append(tree := known.get(path) or known.setdefault(path, Tree(self._cache, path)))
            try:
                check_limit("levels of nesting", depth + 4, path)  # it takes more stack than a child
                update(tree, depth + 4)
            except UnusableError as reason:
                return skipped(reason)
            tree.users.add(node)
        node.prototypes = tuple(trees)
        self._tree.objects_revision += 1
        missing = [tree.root.path for tree in trees if not tree.exists]
        return read_instancer(prim, [tree.group for tree in trees], missing, self._cache.code)

    def _reserve_ids(self, node: Node, count: int) -> None:
        if len(node.reserved) < count:  # an instancer that keeps growing gets room to grow in
            node.reserved = self._tree.reserve_ids(max(count, 2 * len(node.reserved)), node.path)
        node.ids = node.reserved

    def _tell_skins(self, skeleton: Node) -> None:
        """Skinned meshes are placed by their skeleton, wherever they lie themselves."""
        for node in self._cache.readers.of(skeleton.path):
            if node.tree is self._tree and node.slot is not None:
                self._tree.changed[node.slot] = node

    def _note(self, node: Node, info: PrimInfo, geometry: Geometry | None) -> None:
        """Work out a node's problems."""
        tree, warnings = self._tree, geometry.notes + info.warnings if geometry else info.warnings
        if info.flaw:
            warnings = (f"skipped: {info.flaw}", *warnings)
        if not tree.is_world and info.kind.name in SENSOR_TYPES:
            warnings += ("a PointInstancer does not repeat sensors",)
        if info.bindings and not node.native:
            for path in filter(self._missing, info.bindings.prims):
                warnings += (f"its material binding names {path}, which does not exist",)
        if warnings or info.errors or node.prototypes:
            found = tuple(Problem(node.path, warning) for warning in warnings)
            found += tuple(Problem(node.path, message, error=True) for message in info.errors)
            tree.notes_changed |= found != node.problems or bool(node.prototypes)
            tree.noted[node], node.problems = None, found
        elif node in tree.noted:
            del tree.noted[node]
            node.problems, tree.notes_changed = (), True

    def _item(self, node: Node, slot: int) -> Item | None:
        state, geometry = node.state, node.geometry
        if not (geometry and geometry.content is not None and state.spans and state.drawn):
            return None
        placed = state
        if (path := geometry.anchor) and Sdf.Path(path).HasPrefix(self._tree.root.path):
            anchor = self._tree.find(path) or node
            if any(above.info and above.info.flaw for above in anchor.ancestry()):
                return None
            placed = anchor.state
        instance_id = node.ids[0] if node.ids else state.instance_id
        assert instance_id is not None
        return Item(
            geometry.content, placed.link, placed.offset, state.spans, node.surface, slot, instance_id, state.class_id
        )
