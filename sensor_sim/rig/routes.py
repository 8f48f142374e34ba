"""The way from each tf frame to the world, as tracks to compose."""

from collections import defaultdict, deque
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sensor_sim.rig.tracks import FIXED, UNKNOWN, Ints, Mask


class Link(NamedTuple):
    """What a track gives: the pose of `child` in `parent`."""

    parent: str
    child: str
    static: bool = False


class Hop(NamedTuple):
    """One step towards the world."""

    row: int  # of its track
    downwards: bool = False  # from parent to child, so that the track is inverted
    frame: str | None = None  # where it leads; None is the world


class Routes(NamedTuple):
    """The routes of several frames, padded to one length with the identity."""

    rows: Ints  # [tracks]: each track that is used, once
    steps: Ints  # [frames, hops]: indices into `rows`
    downwards: Mask  # [frames, hops]


def first_hops(links: Mapping[int, Link], anchors: Mapping[str, int], guesses: Container[int] = ()) -> dict[str, Hop]:
    """Each frame's first hop towards the nearest of `anchors`, which are frames whose track ends in the world.

    Static links count as no distance, so that a robot's links reach its own ground truth first. The rows in
    `guesses` are taken only to a frame that nothing else reaches.
    """
    neighbours = defaultdict(list)
    for row, link in links.items():
        neighbours[link.parent].append((link.child, Hop(row, False, link.parent), link.static))
        neighbours[link.child].append((link.parent, Hop(row, True, link.child), link.static))
    hops: dict[str, Hop] = {}
    pending = deque((frame, Hop(row)) for frame, row in anchors.items())
    guessed: deque[tuple[str, Hop]] = deque()
    while pending or guessed:
        frame, hop = (pending or guessed).popleft()
        if frame not in hops:
            hops[frame] = hop
            for other, back, static in neighbours[frame]:
                if other not in anchors:
                    add = guessed.append if back.row in guesses else pending.appendleft if static else pending.append
                    add((other, back))
    return hops


def route(frame: str, hops: Mapping[str, Hop]) -> list[Hop]:
    """The hops from a frame to the world. A frame that nothing links to it has the track that is never known."""
    steps = [hops.get(frame, Hop(UNKNOWN))]
    while (onwards := steps[-1].frame) is not None:
        steps.append(hops[onwards])
    return [hop for hop in steps if hop.row != FIXED]


def tabulate(routes: Sequence[Sequence[Hop]]) -> Routes:
    table = np.full((len(routes), max([1, *map(len, routes)]), 2), (FIXED, False))
    for padded, hops in zip(table, routes, strict=True):
        padded[: len(hops)] = np.reshape([hop[:2] for hop in hops], (-1, 2))
    rows, steps = np.unique(table[..., 0], return_inverse=True)
    return Routes(rows, steps.reshape(table.shape[:2]), table[..., 1].astype(bool))
