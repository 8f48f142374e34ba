"""Live edits: which nodes each of USD's change notices puts out of date."""

from collections.abc import Iterable, Iterator
from itertools import islice
from weakref import WeakSet

from pxr import Sdf, Tf, Usd

from sensor_sim.scene.content import points
from sensor_sim.scene.content.groups import deforms
from sensor_sim.scene.content.implicits import DIMENSIONS
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.content.static import MOST_ADDED
from sensor_sim.scene.reading.surfaces import LABEL_PREFIXES, OWN_ATTRIBUTES
from sensor_sim.scene.reading.tree import MOVED, PROMOTING_EDITS, RESHAPED, Node, Tree
from sensor_sim.scene.transforms.matrices import columns
from sensor_sim.scene.transforms.sources import UsdTransform
from sensor_sim.scene.transforms.xforms import read_transform
from sensor_sim.scene.usd.path_map import PathMap

_GEOMETRY = {
    *("points", "velocities", "accelerations", "faceVertexCounts", "faceVertexIndices", "holeIndices", "orientation"),
    *("normals", "normals:indices", "primvars:normals", "primvars:normals:indices"),
    *("tetVertexIndices", "surfaceFaceVertexIndices", "axis"),
    *(*points.ATTRIBUTES, "type", "basis", "wrap"),
    *(name for names in DIMENSIONS.values() for name in names),
    *("prototypes", "protoIndices", "ids", "invisibleIds", "inactiveIds"),
    *("positions", "orientations", "orientationsf", "scales", "angularVelocities"),
}
_INHERITED = ("visibility", "purpose", "semantics:", "semantic:")
_MATERIAL = (*LABEL_PREFIXES, "inputs:", "outputs:", "info:", *OWN_ATTRIBUTES)
_NATIVE_PROTOTYPE = "/__Prototype_"


class Edits:
    """Collects the paths that change on a stage. It must be kept alive to keep listening."""

    def __init__(self, stage: Usd.Stage) -> None:
        self.pending: dict[tuple[Sdf.Path, str | None], None] = {}  # (prim, property or field); None for a resync
        self._busy: WeakSet[Node] = WeakSet()  # edited since the last review
        self._watched: WeakSet[Node] = WeakSet()  # edited before it
        self._listener = Tf.Notice.Register(Usd.Notice.ObjectsChanged, self._hear, stage)

    def _hear(self, notice: Usd.Notice.ObjectsChanged, _: Usd.Stage) -> None:
        for path in notice.GetResyncedPaths():
            self.pending[path.GetPrimPath() or path, path.name if path.IsPropertyPath() else None] = None
        for path in notice.GetChangedInfoOnlyPaths():
            for name in [path.name] if path.IsPropertyPath() else notice.GetChangedFields(path):
                self.pending[path.GetPrimPath() or path, name] = None

    def apply(self, world: Tree) -> "Changes":
        """Mark the nodes that the pending edits outdate."""
        pending, self.pending = self.pending, {}
        changes = Changes(world)
        for path, name in pending:
            changes.add(path, name)
        return changes

    def note(self, edited: Iterable[Node]) -> None:
        self._busy.update(edited)

    def review(self) -> None:
        """Send back to the static table the prims that edits have left alone since the last review."""
        for node in sorted(self._watched - self._busy, key=lambda node: node.path):
            if node.edits >= PROMOTING_EDITS:
                content = node.geometry and node.geometry.content
                node.edits, node.info = PROMOTING_EDITS - 1, None
                node.outdated |= isinstance(content, Part) and deforms(content.shape)
                node.touch()
        self._watched, self._busy = self._busy, WeakSet()


class Changes:
    """One batch of edits, marked on the trees."""

    def __init__(self, world: Tree) -> None:
        self._world, self._cache = world, world.cache
        self.recomposed: list[Sdf.Path] = []
        self.settings = self.moved = self.materials = False

    def add(self, prim: Sdf.Path, name: str | None) -> None:
        """Mark what an edit of a prim's property or field outdates. With no name, the prim was composed again."""
        path = prim.pathString
        self.settings |= path == "/"
        if name is None:
            self.recomposed.append(prim)
        if name is None or name.startswith(_MATERIAL):
            self.materials = True
            self._cache.palette.forget(path)
        if name is not None and name.startswith((*_MATERIAL, "omni:", "sensorSim:")):
            return
        if path.startswith(_NATIVE_PROTOTYPE):
            self._native_prototype(prim.GetPrefixes()[0].pathString)
        elif name is None:
            self._resync(prim)
        elif name.startswith("xformOp"):
            for node in self._nodes(prim):
                self._move(node)
        elif name.startswith(("skel:", "primvars:skel:")):
            self._renew(prim)
        else:
            self._property(prim, name)

    def _property(self, prim: Sdf.Path, name: str) -> None:
        cache, nodes = self._cache, list(self._nodes(prim))
        if name.startswith("primvars:") and name not in _GEOMETRY:
            cache.recoloured.update([*nodes, *self._roots_under(prim)])
            self.materials |= cache.palette.textured
        if name.startswith("material:binding"):
            self._rebind([*nodes, *self._roots_under(prim)])
        elif name.startswith("collection:"):  # collections may include others, so any binding may have changed
            for tree in (self._world, *cache.prototypes.values()):
                tree.root.renew(geometry=False)
        elif name in _GEOMETRY or name.startswith(_INHERITED):
            for node in nodes:
                node.info, node.outdated = None, node.outdated or name in _GEOMETRY
                if name in _GEOMETRY or _is_large(node):
                    node.count_edit(RESHAPED if name in _GEOMETRY else 0)
                node.touch()
        if not name.startswith(_INHERITED):
            for node in cache.readers.of(prim.pathString):
                node.count_edit(RESHAPED)
                node.renew()
            self._subset(prim)

    def _move(self, node: Node) -> None:
        """Once a prim has a link of its own, moving it changes one matrix and nothing is rebuilt."""
        node.count_edit(MOVED)
        info, given = node.info, node.live_link and node.live_link.given
        placed = info and info.type.xformable and "xformOpOrder" in info.authored
        if given and info and placed and node.tree.is_world and not node.stale and (prim := node.prim):
            old, new = info.transform, read_transform(prim, self._cache.code, with_keys=False)
            if not (new.flaw or info.flaw) and new.resets == old.resets and bool(new.ask_usd) == bool(old.ask_usd):
                info.transform, node.matrix, self.moved = new, new.matrix, True
                if isinstance(given.source, UsdTransform) and new.ask_usd:
                    given.source.evaluate = new.ask_usd
                else:
                    self._cache.edited_transforms.matrices[given.row] = columns(new.matrix)
                return
        node.info = None
        node.touch()

    def _resync(self, prim: Sdf.Path) -> None:
        self._renew(prim)
        self._rebind(self._cache.binders.take_under(prim.pathString))
        if prim == Sdf.Path.absoluteRootPath:
            self._cache.native = PathMap()
            return
        for parent in self._nodes(prim.GetParentPath()):
            parent.recheck_child(prim.name)
        self._subset(prim)

    def _rebind(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.info = None
            node.renew(geometry=False)

    def _renew(self, prim: Sdf.Path) -> None:
        for node in [*self._nodes(prim), *self._roots_under(prim), *self._cache.readers.take_under(prim.pathString)]:
            node.renew()

    def _subset(self, prim: Sdf.Path) -> None:
        """A GeomSubset that is edited, added or removed changes its mesh."""
        now = self._cache.stage.GetPrimAtPath(prim)
        for parent in self._nodes(prim.GetParentPath()):
            geometry = parent.geometry
            if geometry and (prim.name in geometry.subsets or (now and now.GetTypeName() == "GeomSubset")):
                parent.outdated = True
                parent.touch()

    def _native_prototype(self, root: str) -> None:
        cache = self._cache
        for path in cache.native.under(root):
            cache.native.remove(path)
        for node in cache.readers.take_under(root):
            self._renew(Sdf.Path(node.path))

    def _nodes(self, prim: Sdf.Path) -> Iterator[Node]:
        """A prim's node in each tree that has one."""
        prototypes = self._cache.prototypes
        ancestors = prim.GetPrefixes() if prototypes and not prim.isEmpty else ()
        for tree in (self._world, *(prototypes.get(ancestor.pathString) for ancestor in ancestors)):
            if tree and not prim.isEmpty and (node := tree.find(prim.pathString)):
                yield node

    def _roots_under(self, prim: Sdf.Path) -> list[Node]:
        prefix = prim.pathString.rstrip("/") + "/"
        return [tree.root for path, tree in self._cache.prototypes.items() if path.startswith(prefix)]


def _is_large(node: Node) -> bool:
    """Whether a subtree has so many instances that the static table would be made anew each time it is shown."""
    contents = [each.geometry and each.geometry.content for each in islice(node.subtree(), MOST_ADDED)]
    return sum(content.count if isinstance(content, Content) else 1 for content in contents) >= MOST_ADDED
