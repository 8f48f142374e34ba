"""The materials of the prims that have been read."""

from collections.abc import Hashable

from pxr import Usd

from sensor_sim.scene.reading.tree import BY_COLLECTION, OUTSIDE, Node, Tree


def bind_materials(tree: Tree) -> None:
    """Find the materials of the nodes that wait for one. USD is asked once for all that must have the same."""
    keys: dict[Node, Hashable] = {}
    faces: dict[Hashable, list[Usd.Prim]] = {}
    for node in tree.unbound:
        if not (node.geometry and node.info and node.inherited):
            continue
        if node.geometry.has_intensity:
            node.surface = tree.cache.palette.first_intensity_row
            continue
        owner = node.native if node.native and not node.state.bound & OUTSIDE else node
        if node.native or node.geometry.subsets or node.state.bound & BY_COLLECTION or not tree.is_world:
            keys[node] = owner
        else:
            keys[node] = node.inherited.binder, node.info.bindings
        if keys[node] not in faces:
            prim = owner.prim
            faces[keys[node]] = [prim, *map(prim.GetChild, node.geometry.subsets)]
    if faces:
        surfaces = dict(zip(faces, tree.cache.palette.bind(list(faces.values())), strict=True))
        for node, key in keys.items():
            node.surface = surfaces[key]
    tree.unbound = {}
    if tree.cache.dress:
        tree.cache.dress(tree)
