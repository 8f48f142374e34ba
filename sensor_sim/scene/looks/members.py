"""Colours for each member of a prim: an instancer's instances, and the points or segments of Points and curves."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sensor_sim.scene.arrays import Mesh, Singles
from sensor_sim.scene.colour import unpacked
from sensor_sim.scene.content.instancers import Instancer
from sensor_sim.scene.content.points import Balls, Pick, Pieces, Sampled, Spheres
from sensor_sim.scene.content.rows import Content, Part, Rows, make_rows
from sensor_sim.scene.looks.corners import Corners, packed_primvars
from sensor_sim.scene.looks.primvars import Primvar
from sensor_sim.scene.looks.tints import Tinted

Tint = Callable[[int, Singles], Tinted]  # as `Palette.tint`
MOST_COLOURS = 1 << 15  # of one prim's members, each of which has rows of its own


def distinct_colours(
    colour: Primvar | None, opacity: Primvar | None, spread: Callable[[Primvar], NDArray[np.int32]]
) -> tuple[Singles, NDArray[np.int32]]:
    """The colours [n, 4] that members have, with NaN for what is not given, and which is each member's.

    Beyond `MOST_COLOURS`, close ones become one.
    """
    words = packed_primvars(colour, opacity, spread)
    assert words is not None
    for low_bits in (0, 3, 7, 15, 31):
        _, firsts, which = np.unique(words | low_bits * 0x01010101, return_index=True, return_inverse=True)
        if len(firsts) <= MOST_COLOURS:
            break
    given = [colour is not None] * 3 + [opacity is not None]
    return np.where(given, unpacked(words[firsts]), np.float32(np.nan)), which.astype(np.int32)


def coloured_instancer(
    instancer: Instancer, runs: Iterable[tuple[int, Primvar | None, Primvar | None]], tint: Tint
) -> Instancer:
    """The instancer with colours for its instances. Each of `runs` is a first row, with the primvars that it takes."""
    tables: dict[int, tuple[Tinted, NDArray[np.int32]]] = {}
    found: dict[tuple[Primvar | None, ...], tuple[Singles, NDArray[np.int32]]] = {}
    for first, *primvars in runs:
        if (key := tuple(primvars)) not in found:
            count = max(len(each.values) for each in key if each)
            found[key] = distinct_colours(key[0], key[1], lambda each: np.resize(each.values, count))  # noqa: B023
        tables[first] = tint(first, found[key][0]), found[key][1]

    def surfaces(own: NDArray[np.int32], members: NDArray[np.intp]) -> NDArray[np.int32]:
        rows = np.tile(own, (len(members), 1))
        for first, (tinted, which) in tables.items():
            rows[:, own == first] = tinted.first + tinted.stride * which.take(members, mode="clip")[:, None]
        return rows.ravel()

    return instancer.with_surfaces(surfaces) if tables else instancer


def coloured_points(
    content: Part | Content, corners: Corners, code: float, tint: Callable[[Singles], Tinted], first: int
) -> Part | Content:
    """Points or curves with the colours that `corners` names. Their prim's row is `first`, and `tint` copies that."""
    tints: dict[float, Tinted] = {}  # they must live as long as the content does

    def picked(pick: Pick, code: float) -> list[Primvar | None]:
        return [each and replace(each, values=pick(each.values, each.interpolation)) for each in corners.colours(code)]

    def mesh(pieces: Pieces, code: float) -> Mesh:
        colour, opacity = picked(pieces.pick, code)
        if (words := packed_primvars(colour, opacity, lambda each: each.values)) is None:
            return pieces
        return replace(pieces, colours=words.repeat(len(pieces.triangles) // len(words))[:, None])

    def coloured(rows: Rows, code: float) -> Rows:
        shape = rows.shapes[0] if len(rows) else None
        if isinstance(shape, Pieces):
            return replace(rows, shapes=(corners.shared(shape, [*corners.colours(code)], lambda: mesh(shape, code)),))
        if not (isinstance(shape, Balls) and any(primvars := picked(shape.pick, code))):
            return rows
        rgba, which = distinct_colours(primvars[0], primvars[1], lambda each: each.values)
        tints[code] = tints.get(code) or tint(rgba)
        return replace(rows, surface=which + np.int32(tints[code].first - first))

    if isinstance(content, Sampled):
        return content.changed(coloured)
    if isinstance(content, Part):
        return Part(coloured(make_rows([content.shape], np.eye(3, 4)), code).shapes[0])
    return Spheres(coloured(content.fixed, code), tints)
