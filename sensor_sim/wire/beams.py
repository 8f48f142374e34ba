"""The ways in which layouts number and order a lidar's beams."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sensor_sim.lidar.firing import FiringTable, Lasers

MAX_LASERS = 512  # more distinct elevations than this come from a few lasers behind a moving mirror
EMPTY = -1


@dataclass(frozen=True, eq=False)
class Arrangement:
    order: NDArray[np.int32]  # the table's rows in the order of the cloud; a grid has EMPTY where a cell has none
    rings: NDArray[np.int32]  # for each row of the table or, in a grid, for each cell
    width: int = 0  # of a grid, which keeps its misses; 0 leaves them out


Numbers = NDArray[np.int64]  # one for each emitter of all patterns, so that every scan agrees


@lru_cache(256)
def channel_ranks(lasers: Lasers) -> Numbers:
    return np.unique(np.concatenate(lasers.channel_ids), return_inverse=True)[1]


def elevation_ranks(lasers: Lasers) -> Numbers:
    return np.unique(np.concatenate(lasers.elevations_deg).round(4), return_inverse=True)[1]


@lru_cache(256)
def rings_upwards(lasers: Lasers) -> Numbers:
    """Each emitter's laser, ranked by elevation. Channel ids are only labels: they may repeat, or follow any order."""
    channels, elevations_deg = channel_ranks(lasers), np.concatenate(lasers.elevations_deg)
    distinct, rings = np.unique(elevation_ranks(lasers) * (channels.max() + 1) + channels, return_inverse=True)
    if len(distinct) <= MAX_LASERS:
        return rings
    mean_elevations_deg = np.bincount(channels, elevations_deg) / np.bincount(channels)
    return np.argsort(np.argsort(mean_elevations_deg, kind="stable"))[channels]


@lru_cache(256)
def rings_downwards(lasers: Lasers) -> Numbers:
    rings = rings_upwards(lasers)
    return rings.max() - rings


def in_time_order(table: FiringTable, lasers: Lasers, numbers: Numbers) -> Arrangement:
    return Arrangement(by_time(table).astype(np.int32), numbers[emitters(table, lasers)].astype(np.int32))


def by_time(table: FiringTable) -> NDArray[np.int64]:
    return np.argsort(table.time_ns, kind="stable")


def emitters(table: FiringTable, lasers: Lasers) -> NDArray[np.int64]:
    """Each row's place among the emitters of all patterns."""
    return np.cumsum([0, *map(len, lasers.channel_ids)])[table.pattern] + table.emitter


def ring_by_ring(table: FiringTable, lasers: Lasers, numbers: Numbers) -> NDArray[np.int64]:
    """[rings, firings]: each ring's rows in time order."""
    rings = numbers[emitters(table, lasers)]
    rows = np.lexsort((table.time_ns, rings))
    counts = np.bincount(rings, minlength=numbers.max() + 1)
    cells = np.full((len(counts), max(counts.max(), 1)), EMPTY)
    cells[np.arange(cells.shape[1]) < counts[:, None]] = rows
    return cells


def grid(cells: NDArray[np.int64], rings: NDArray[np.int64]) -> Arrangement:
    every_ring = np.broadcast_to(rings, cells.shape)
    return Arrangement(cells.astype(np.int32).ravel(), every_ring.astype(np.int32).ravel(), cells.shape[1])
