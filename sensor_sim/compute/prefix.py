"""Prefix sums inside a list of launches, for compaction in order."""

from typing import Any

import numpy as np

from sensor_sim.compute.backend import Backend, Launch
from sensor_sim.compute.buffers import Buffer
from sensor_sim.compute.kernels import LANES, formula, kernel, padded
from sensor_sim.compute.lanes import lane, packet_prefix
from sensor_sim.compute.structs import Array, Struct
from sensor_sim.compute.values import Value, i32


class Prefix(Struct):
    """Nest it in a struct, and run three things in order.

    First a lanes kernel that calls `tally` for every index, then `launches()`, then a lanes kernel that calls `offset`
    with the same counts. Both calls must be reached by every index.
    """

    # A packet is 32 indices, a group 32 packets, and a block 32 groups. Starts are counted within the next level.
    packet_sums = Array(np.int32)
    packet_starts = Array(np.int32)
    group_sums = Array(np.int32)
    group_starts = Array(np.int32)
    block_sums = Array(np.int32)
    block_starts = Array(np.int32)
    total = Array(np.int32)  # [1]

    @classmethod
    def over(cls, backend: Backend, count: int) -> "Prefix":
        prefix = cls(total=backend.zeros(1, np.int32))
        for level in ("packet", "group", "block"):
            count = padded(count) // LANES
            setattr(prefix, f"{level}_sums", backend.zeros(padded(count), np.int32))
            setattr(prefix, f"{level}_starts", backend.zeros(padded(count), np.int32))
        return prefix

    def launches(self) -> list[Launch]:
        return [(_sum_groups, self.packet_sums.size), (_sum_blocks, self.group_sums.size), (_sum_all, LANES)]

    def tally(self, index: Value, count: Any) -> None:
        _sum_packet(index, count, self.packet_sums)

    def offset(self, index: Value, count: Any) -> Value:
        """The sum of the counts of all earlier indices."""
        return packet_prefix(count) + self.before(lane(index, 0))

    def before(self, index: Value) -> Value:
        """The sum of the counts of all the packets before that of a single index."""
        return self.packet_starts[index >> 5] + self.group_starts[index >> 10] + self.block_starts[index >> 15]


@formula
def _sum_packet(index: Value, count: Any, sums: Buffer) -> Value:
    before, last = packet_prefix(count), lane(index, LANES - 1)
    sums.store(last >> 5, lane(before + i32(count), LANES - 1), (last & LANES - 1) == LANES - 1)
    return before


@kernel(lanes=True, grain=1 << 18)
def _sum_groups(prefix: Prefix, index: Value) -> None:
    prefix.packet_starts[index] = _sum_packet(index, prefix.packet_sums[index], prefix.group_sums)


@kernel(lanes=True, grain=1 << 18)
def _sum_blocks(prefix: Prefix, index: Value) -> None:
    prefix.group_starts[index] = _sum_packet(index, prefix.group_sums[index], prefix.block_sums)


@kernel(lanes=True)
def _sum_all(prefix: Prefix, index: Value) -> None:
    """One packet: each of its indices takes an equal share of the blocks."""
    share = i32(prefix.block_sums.size) >> 5
    mine = index * 0
    for k in range(share):
        mine += prefix.block_sums[index * share + k]
    start = _sum_packet(index, mine, prefix.total)
    for k in range(share):
        prefix.block_starts[index * share + k] = start
        start += prefix.block_sums[index * share + k]
