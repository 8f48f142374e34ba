"""Reads one prim into its node: its state, its geometry, its ids and its problems."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

from pxr import Sdf, Usd, UsdGeom

from sensor_sim.registry import IDLE_TYPES, SENSOR_TYPES
from sensor_sim.scene.content.groups import Item
from sensor_sim.scene.content.meshes import edited_shape
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.skinning import rig_paths
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.reading.geometry import POINT_READERS, Geometry, read_gprim, read_instancer, skipped
from sensor_sim.scene.reading.placing import place
from sensor_sim.scene.reading.prim_info import PrimInfo, overlap, read_info
from sensor_sim.scene.reading.small_meshes import SmallMeshes
from sensor_sim.scene.reading.tree import BY_COLLECTION, INSIDE, MOVED, OUTSIDE, PROMOTING_EDITS, Node, State, Tree
from sensor_sim.scene.transforms.links import IDENTITY
from sensor_sim.scene.usd.stage import Problem, UnusableError

NO_IDS = range(0)
_LISTED_TYPES = {*SENSOR_TYPES, "RenderProduct", "DistantLight", "DomeLight", "DomeLight_1"}


class NodeReader:
    """Reads nodes during one update of one tree. `update` brings the tree of an instancer's prototype up to date."""

    def __init__(self, tree: Tree, update: Callable[[Tree, int], None]) -> None:
        self._tree, self._cache, self._update = tree, tree.cache, update
        self._small_meshes: SmallMeshes | None = SmallMeshes(tree.cache)
        self._missing = lru_cache(None)(lambda path: not tree.cache.stage.GetPrimAtPath(path))
        if tree.is_world:
            self.origin = State(None, IDENTITY if tree.cache.to_world == IDENTITY else tree.cache.to_world)
        else:
            self.origin = State(None, IDENTITY, bound=OUTSIDE, instance_id=0)

    def derive(self, node: Node, prim: Usd.Prim, inherited: State, depth: int) -> None:
        """Work out a node's state, and read its geometry if that can be seen."""
        tree, node.stale = self._tree, True
        info = node.info or self.read_info(node, prim)
        spans = () if info.flaw else overlap(inherited.spans, info.spans)
        drawn = inherited.drawn if info.purpose is None else info.purpose in ("default", "render")
        bound, binder = inherited.bound, inherited.binder
        instance_id, class_id = inherited.instance_id, inherited.class_id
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
            if info.type.gprim and (bound or geometry.subsets or geometry.has_intensity):
                tree.unbound[node] = None
        if node.slot is not None:
            tree.changed[node.slot], node.surface = node, 0

        if info.label:
            class_id = self._cache.class_id(info.label)
        ids = node.ids
        if isinstance(content, Content) and content.id_count:
            self._reserve_ids(node, content.id_count)
        elif node.parent is None and not tree.is_world:
            node.ids = range(1)
        elif info.label or (content is not None and instance_id is None):
            self._reserve_ids(node, 1)
            instance_id = node.ids[0] if info.label else None
        elif ids:
            node.ids = NO_IDS
        if node.ids != ids or (ids and node.inherited and class_id != node.state.class_id):
            tree.objects_revision += 1
        if tree.changed_objects is not None:
            tree.changed_objects.add(node)

        link, offset = place(node, info, inherited, self.origin)
        node.state = State(link, offset, spans, drawn, bound, binder, skinned, instance_id, class_id)
        if info.type.name == "Skeleton":
            self.tell_skins(node)
        self._note(node, info, geometry)
        node.inherited, node.stale = inherited, False

    def read_info(self, node: Node, prim: Usd.Prim) -> PrimInfo:
        tree, cache = self._tree, self._cache
        info = node.native.info if node.native else read_info(prim, cache.code, node.edits < PROMOTING_EDITS)
        if info.prototype:
            cache.readers.add(info.prototype, node)
        for path in info.bindings.prims if info.bindings else ():
            cache.binders.add(path, node)
        if info.type.name in _LISTED_TYPES:
            tree.listed[node] = info.type.name
            tree.listed_changed |= not node.children_known  # it is new, or was composed again and may have moved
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
        if info.type.name == "PointInstancer":
            return self._read_instancer(node, depth)
        if not info.type.gprim:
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
        if isinstance(old, Part) and isinstance(new := geometry.content, Part) and info.type.name not in POINT_READERS:
            moving = node.edits >= PROMOTING_EDITS and self._tree.is_world and not node.native
            shape = edited_shape(old.shape, new.shape, prim if moving else None)
            return replace(geometry, content=Part(shape, new.matrix))
        return geometry

    def finish_small_meshes(self) -> None:
        small_meshes, self._small_meshes = self._small_meshes, None
        for node in small_meshes.finish() if small_meshes else ():
            if node.inherited:
                node.geometry = None
                self.derive(node, node.prim, node.inherited, 0)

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
                self._update(tree, depth + 4)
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

    def tell_skins(self, skeleton: Node) -> None:
        """Skinned meshes are placed by their skeleton, wherever they lie themselves."""
        for node in self._cache.readers.of(skeleton.path):
            if node.tree is self._tree and node.slot is not None:
                self._tree.changed[node.slot] = node

    def _note(self, node: Node, info: PrimInfo, geometry: Geometry | None) -> None:
        """Work out a node's problems."""
        tree, warnings = self._tree, geometry.notes + info.warnings if geometry else info.warnings
        if info.flaw:
            warnings = (f"skipped: {info.flaw}", *warnings)
        if not tree.is_world and info.type.name in SENSOR_TYPES and info.type.name not in IDLE_TYPES:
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

    def item(self, node: Node, slot: int) -> Item | None:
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
