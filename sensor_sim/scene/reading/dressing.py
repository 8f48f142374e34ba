"""A second pass over the prims that have colours or textures, which is made only once a sensor needs those."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from pxr import UsdGeom

from sensor_sim.scene.arrays import Mesh, Singles
from sensor_sim.scene.content.implicits import DIMENSIONS
from sensor_sim.scene.content.instancers import Instancer
from sensor_sim.scene.content.rows import Content, Part
from sensor_sim.scene.looks.corners import Corners
from sensor_sim.scene.looks.maps import Needs
from sensor_sim.scene.looks.members import coloured_instancer, coloured_points
from sensor_sim.scene.looks.primvars import Primvar, read_primvar
from sensor_sim.scene.looks.tints import Tinted
from sensor_sim.scene.reading.geometry import POINT_READERS, Geometry
from sensor_sim.scene.reading.surfaces import Palette
from sensor_sim.scene.reading.tree import NativePrim, Node, Tree
from sensor_sim.scene.usd.stage import Problem, UnusableError

_CURVED = DIMENSIONS.keys() - {"Cube", "Plane"}  # they have no corners, so they take their primvars' means
_Read = Callable[[str, int, float], Primvar | None]


class _Outfit(NamedTuple):
    """What a node had before it was dressed, and what it has now."""

    bare: Geometry
    surface: int
    dressed: Geometry
    tinted: Tinted | None


class Dresser:
    """Gives nodes shapes that have corners, and rows that have the prims' own colours."""

    def __init__(self, world: Tree) -> None:
        self._world, self._cache, self._palette = world, world.cache, world.cache.palette
        self._outfits: WeakKeyDictionary[Node, _Outfit] = WeakKeyDictionary()
        self._meshes: WeakValueDictionary[Hashable, Mesh] = WeakValueDictionary()
        self._tints: WeakValueDictionary[Hashable, Tinted] = WeakValueDictionary()
        self._native: dict[NativePrim, _Read] = {}  # during one pass, what the instances of each have read

    def mark(self) -> None:
        """Have the next update dress the nodes that edits of primvars or of materials may have changed."""
        cache, palette = self._cache, self._palette
        for node in sorted(cache.recoloured, key=lambda node: node.path):
            if node.info and node.info.type.name in POINT_READERS:  # it kept no link to its points if it had no primvar
                node.outdated |= not any(name.startswith("primvars:") for name in node.info.authored)
            node.info = None
            node.renew(geometry=False)
        cache.recoloured.clear()
        palette.read()
        if palette.needs_changed:
            palette.needs_changed = False
            for tree in cache.prototypes.values():
                tree.root.renew(geometry=False)
            for node in (*_candidates(self._world, *palette.all_needs()), *self._outfits):
                if node.slot is not None and node.tree.is_world:
                    self._world.changed[node.slot] = node

    def dress(self, tree: Tree) -> None:
        """Dress a tree's changed nodes, which have their materials."""
        self._palette.read()
        for node in tree.changed.values():
            if node and node.geometry and node.geometry.content is not None and not node.geometry.has_intensity:
                self._dress(node, node.geometry)
        self._native = {}

    def _dress(self, node: Node, bare: Geometry) -> None:
        if old := self._outfits.pop(node, None):
            node.geometry = bare = old.bare if bare is old.dressed else bare
            node.surface = old.surface if old.tinted and node.surface == old.tinted.first else node.surface
        assert bare.content is not None
        try:
            content, tinted = self._dressed(node, bare.content)
        except UnusableError as reason:
            self._warn(node, reason)
            return
        if tinted or content is not bare.content:
            node.geometry = bare if content is bare.content else replace(bare, content=content)
            self._outfits[node] = _Outfit(bare, node.surface, node.geometry, tinted)
            node.surface = tinted.first if tinted else node.surface

    def _dressed(self, node: Node, content: Part | Content) -> tuple[Part | Content, Tinted | None]:
        if isinstance(content, Instancer):
            return self._instancer(node, content), None
        assert node.info is not None
        needs, kind, code = self._palette.needs(node.surface), node.info.type.name, self._cache.code
        uvs, names = [each.uvs for each in needs if each.uvs], _first_names(needs)
        colour, opacity = self._primvar(node, names.colour, 3), self._primvar(node, names.opacity, 1)
        varies = [
            each.name if each and not each.is_constant and kind not in _CURVED else "" for each in (colour, opacity)
        ]
        tinted = None
        if colour or opacity:
            rgba = *_typical(colour, 3, bool(varies[0])), *_typical(opacity, 1, bool(varies[1]))
            key = node.surface, rgba, (flags := tuple(map(bool, varies)))
            if (tinted := self._tints.get(key)) is None:
                tinted = self._tints[key] = self._palette.tint(node.surface, np.array([rgba], np.float32), flags)
        if not (uvs or any(varies)):
            return content, tinted
        uvs = [each.uvs or uvs[0] for each in needs] if len(set(uvs)) > 1 else uvs[:1]
        corners = Corners(node.prim, node.info.authored, self._reader(node), uvs, varies[0], varies[1], self._meshes)
        if kind not in POINT_READERS:
            return corners.given_to(content, code), tinted
        if tinted and any(varies):
            tint = partial(_tint_over, self._palette, node.surface, rgba)
            content = coloured_points(content, corners, code, tint, tinted.first)
        return content, tinted

    def _instancer(self, node: Node, instancer: Instancer) -> Instancer:
        """An instancer's colours go to those of its prototypes' prims that have none of their own."""
        primvar = cache(partial(self._primvar, node))
        names = {first: _first_names(self._palette.needs(first)) for first in sorted(set(_first_rows(node)))}
        runs = [(first, primvar(each.colour, 3), primvar(each.opacity, 1)) for first, each in names.items()]
        return coloured_instancer(instancer, [run for run in runs if run[1] or run[2]], self._palette.tint)

    def _reader(self, node: Node) -> _Read:
        if not node.native:
            return partial(read_primvar, node.prim)
        if node.native not in self._native:
            self._native[node.native] = cache(partial(read_primvar, node.native.prim))
        return self._native[node.native]

    def _primvar(self, node: Node, name: str, width: int) -> Primvar | None:
        """A prim's own primvar, or else the constant one that it inherits."""
        attribute, code = f"primvars:{name}", self._cache.code
        try:
            for above in node.ancestry() if name else ():
                is_authored = above.info and attribute in above.info.authored
                if is_authored and (found := self._reader(above)(name, width, code)):
                    return found if above is node or found.is_constant else None
            if not name or node.tree.is_world:
                return None
            outer = UsdGeom.PrimvarsAPI(node.tree.root.prim).FindPrimvarWithInheritance(name)
            return read_primvar(outer.GetAttr().GetPrim(), name, width, code) if outer else None
        except UnusableError as reason:
            self._warn(node, reason)
            return None

    def _warn(self, node: Node, reason: UnusableError) -> None:
        if (problem := Problem(node.path, str(reason))) not in node.problems:
            node.problems, node.tree.noted[node], node.tree.notes_changed = (*node.problems, problem), None, True


def _first_names(needs: tuple[Needs, ...]) -> Needs:
    """A mesh has one primvar for its colours and one for its opacities, whatever its subsets' materials name."""
    if len(needs) < 2:
        return needs[0] if needs else Needs()
    return Needs(*(next(filter(None, names), "") for names in zip(*needs, strict=True)))


def _typical(primvar: Primvar | None, width: int, varies: bool) -> list[float]:
    """What a prim's row holds of a primvar: NaN without one, and 1 if the corners hold it."""
    if primvar is None or varies:
        return [1.0 if varies else np.nan] * width
    values = primvar.values[0] if primvar.is_constant else primvar.values.mean(axis=0)
    return [min(max(value, 0.0), 1.0) for value in values.tolist()]


def _tint_over(palette: Palette, first: int, common: tuple[float, ...], rgba: Singles) -> Tinted:
    """Rows for some colours, with those of the whole prim where they are NaN."""
    return palette.tint(first, np.where(np.isnan(rgba), common, rgba).astype(np.float32))


def _first_rows(instancer: Node) -> Iterator[int]:
    for node in (node for tree in instancer.prototypes for node in tree.root.subtree() if node.slot is not None):
        yield from _first_rows(node) if node.prototypes else [node.surface]


def _candidates(tree: Tree, textured: set[int], primvars: set[str]) -> Iterator[Node]:
    """The nodes whose first rows are among the `textured`, and those at or beneath one with any of these primvars."""
    level, attributes = [tree.root], {f"primvars:{name}" for name in primvars}
    while level:
        plain: list[Node] = []
        for node in level:
            if node.info and not attributes.isdisjoint(node.info.authored):
                yield from node.subtree()
                continue
            if node.surface in textured:
                yield node
            if node.children:
                plain += node.children.values()
        level = plain
