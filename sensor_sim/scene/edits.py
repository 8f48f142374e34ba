"""Live edits: which nodes each of USD's change notices puts out of date."""

from collections.abc import Iterator
from weakref import WeakSet

from pxr import Sdf, Tf, Usd

from sensor_sim.scene.implicits import DIMENSIONS
from sensor_sim.scene.matrices import columns
from sensor_sim.scene.nodes import PROMOTING_EDITS, Node
from sensor_sim.scene.sources import UsdTransform
from sensor_sim.scene.surfaces import LABEL_PREFIXES
from sensor_sim.scene.tree import Tree
from sensor_sim.scene.xforms import read_transform

_GEOMETRY = {
    *("points", "velocities", "accelerations", "faceVertexCounts", "faceVertexIndices", "holeIndices", "orientation"),
    *("normals", "normals:indices", "primvars:normals", "primvars:normals:indices"),
    *("tetVertexIndices", "surfaceFaceVertexIndices", "axis"),
    *(name for names in DIMENSIONS.values() for name in names),
    *("prototypes", "protoIndices", "ids", "invisibleIds", "inactiveIds"),
    *("positions", "orientations", "orientationsf", "scales", "angularVelocities"),
}
_INHERITED = ("visibility", "purpose", "semantics:", "semantic:")
_MATERIAL = (*LABEL_PREFIXES, "inputs:", "outputs:")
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
        pending, self.pending = self.pending, {}
        changes = Changes(world)
        for path, name in pending:
            changes.add(path, name)
        self._busy.update(changes.edited)
        return changes

    def review(self) -> None:
        """Send back to the static set the prims that edits have left alone since the last review."""
        for node in self._watched - self._busy:
            if node.edits >= PROMOTING_EDITS:
                node.edits, node.facts = PROMOTING_EDITS - 1, None
                node.touch()
        self._watched, self._busy = self._busy, WeakSet()


class Changes:
    """One batch of edits, marked on the trees."""

    def __init__(self, world: Tree) -> None:
        self._world, self._library = world, world.library
        self.edited: set[Node] = set()
        self.settings = self.recomposed = self.moved = self.materials = False

    def add(self, prim: Sdf.Path, name: str | None) -> None:
        path = prim.pathString
        self.settings |= path == "/"
        self.recomposed |= name is None
        if name is None or name.startswith(_MATERIAL):
            self.materials = True
            self._library.palette.forget(path)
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
        library, nodes = self._library, list(self._nodes(prim))
        if name.startswith("material:binding"):
            for node in [*nodes, *self._roots_under(prim)]:
                node.facts = None
                node.renew(geometry=False)
        elif name.startswith("collection:"):  # collections may include others, so any binding may have changed
            for tree in (self._world, *library.prototypes.values()):
                tree.root.renew(geometry=False)
        elif name in _GEOMETRY or name.startswith(_INHERITED):
            for node in nodes:
                node.facts, node.outdated = None, node.outdated or name in _GEOMETRY
                self._count(node)
                node.touch()
        if not name.startswith(_INHERITED):
            for node in library.readers.get(prim.pathString, ()):
                self._count(node)
                node.renew()
            self._subset(prim)

    def _move(self, node: Node) -> None:
        """Once a prim has a link of its own, moving it changes one matrix and nothing is rebuilt."""
        self._count(node)
        placed = node.facts and node.facts.kind.xformable and "xformOpOrder" in node.facts.authored
        if node.live_link and node.facts and placed and not node.stale and node.prim:
            old, new = node.facts.transform, read_transform(node.prim, self._library.code, with_keys=False)
            if (
                not (new.flaw or node.facts.flaw)
                and new.resets == old.resets
                and bool(new.ask_usd) == bool(old.ask_usd)
            ):
                node.facts = node.facts._replace(transform=new)
                assert node.live_link.given
                source, row = node.live_link.given
                if isinstance(source, UsdTransform) and new.ask_usd:
                    source.evaluate = new.ask_usd
                else:
                    self._library.edited.matrices[row] = columns(new.matrix)
                if node.tree.is_world:
                    self.moved = True
                    return
        node.facts = None
        node.touch()

    def _count(self, node: Node) -> None:
        """A prim that is edited in two batches will be again, so it joins the movers and spares the static set."""
        if node not in self.edited:
            self.edited.add(node)
            node.edits += 1

    def _resync(self, prim: Sdf.Path) -> None:
        self._renew(prim)
        for node in _watching(self._library.binders, prim):
            node.renew(geometry=False)
        if prim == Sdf.Path.absoluteRootPath:
            self._library.native.clear()
            return
        for parent in self._nodes(prim.GetParentPath()):
            stale, parent.listed = parent.stale, False
            parent.touch()
            parent.stale = stale  # only its list of children has changed
        self._subset(prim)

    def _renew(self, prim: Sdf.Path) -> None:
        for node in [*self._nodes(prim), *self._roots_under(prim), *_watching(self._library.readers, prim)]:
            node.renew()

    def _subset(self, prim: Sdf.Path) -> None:
        """A GeomSubset that is edited, added or removed changes its mesh."""
        now = self._library.stage.GetPrimAtPath(prim)
        for parent in self._nodes(prim.GetParentPath()):
            if parent.geometry and (
                prim.name in parent.geometry.subsets or (now and now.GetTypeName() == "GeomSubset")
            ):
                parent.outdated = True
                parent.touch()

    def _native_prototype(self, root: str) -> None:
        library = self._library
        for path in [path for path in library.native if f"{path}/".startswith(f"{root}/")]:
            del library.native[path]
        for node in library.readers.pop(root, ()):  # each enrols again when it is read
            self._renew(Sdf.Path(node.path))

    def _nodes(self, prim: Sdf.Path) -> Iterator[Node]:
        """A prim's node in each tree that has one."""
        prototypes = self._library.prototypes
        ancestors = prim.GetPrefixes() if prototypes and not prim.isEmpty else ()
        for tree in (self._world, *(prototypes.get(ancestor.pathString) for ancestor in ancestors)):
            if tree and not prim.isEmpty and (node := tree.find(prim.pathString)):
                yield node

    def _roots_under(self, prim: Sdf.Path) -> list[Node]:
        prefix = prim.pathString.rstrip("/") + "/"
        return [tree.root for path, tree in self._library.prototypes.items() if path.startswith(prefix)]


def _watching(watchers: dict[str, WeakSet[Node]], prim: Sdf.Path) -> list[Node]:
    """The nodes that watch a prim or any beneath it."""
    for path in [path for path, nodes in watchers.items() if not nodes]:
        del watchers[path]
    prefix = prim.pathString.rstrip("/") + "/"
    return [node for path, nodes in watchers.items() if (path + "/").startswith(prefix) for node in nodes]
