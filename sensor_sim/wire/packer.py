"""Runs the packing kernels, and brings their records to the host."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, DeviceArray, Stream, padded
from sensor_sim.outputs import memory
from sensor_sim.outputs.memory import Tensors
from sensor_sim.wire.records import PointFormat

Records = NDArray[np.uint8]  # [points, step]


class Packed(NamedTuple):
    """A scan's records, on the host."""

    records: Records
    offsets: NDArray[np.uint64]  # [tiles + 1]
    has_all_returns: bool = True  # so that `offsets` are those of the product's own output

    def of_tile(self, tile: int | None) -> Records:
        return self.records if tile is None else self.records[self.offsets[tile] : self.offsets[tile + 1]]


class Packer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._pool = memory.Pool(backend)
        self._counts: dict[int, DeviceArray] = {}

    def compile(self, record: PointFormat) -> None:
        """Compiles a format's kernel now, so that the first subscriber does not stall a scan."""
        job = record.job(Counts=self.backend.zeros(1, np.int32))
        self._pool.stream.run(job, [(record.kernel, padded(1))]).synchronize()

    def pack(self, record: PointFormat, points: Tensors, **values: object) -> Packed:
        """`values` are further fields of the format's job."""
        capacity = padded(len(points["Flags"]))
        if not capacity:
            return Packed(np.empty((0, record.step), np.uint8), _tile_offsets(points))
        block = self.room(capacity * record.step)
        packed = block["records"]
        inputs = {name: points[name] for name in ("Coordinates", "Counts", "Flags", *record.channels)}
        job = record.job(**inputs, **values, words=packed.view(np.uint32), half_words=packed.view(np.uint16))
        points.stream.run(job, [(record.kernel, capacity)])
        offsets = _tile_offsets(points)
        records = self.on_host(block, int(offsets[-1]) * record.step, points.stream)
        return Packed(records.reshape(-1, record.step), offsets)

    def pack_all(self, record: PointFormat, count: int, source: Tensors, **values: object) -> Records:
        """Packs `count` records from the job's `values` alone, on the stream that writes `source`."""
        if count not in self._counts:
            self._counts[count] = self.backend.upload([count], np.int32)
        block = self.room(padded(count) * record.step)
        packed, counts = block["records"], self._counts[count]
        job = record.job(Counts=counts, **values, words=packed.view(np.uint32), half_words=packed.view(np.uint16))
        source.stream.run(job, [(record.kernel, padded(count))])
        return self.on_host(block, count * record.step, source.stream).reshape(-1, record.step)

    def room(self, size_bytes: int) -> Tensors:
        """A block of at least `size_bytes` on the device, as the tensor `records`."""
        return self._pool.take(_room((size_bytes - 1).bit_length()))

    def on_host(self, block: Tensors, size_bytes: int, stream: Stream) -> NDArray[np.uint8]:
        """The first bytes of some `room`. It waits for the stream that writes them."""
        packed = block["records"]
        if block.on_gpu:
            records = self.backend.pinned(max(size_bytes, 1), np.uint8)
            stream.download(packed[:size_bytes], records).synchronize()
        elif size_bytes < len(packed) // 8:  # not worth holding the block for
            records = packed[:size_bytes].copy()
        else:  # through a buffer, so that every slice keeps the exported view alive, and the block out of the pool
            records = np.frombuffer(block.export("records").data, np.uint8)
        return records[:size_bytes]


def _tile_offsets(points: Tensors) -> NDArray[np.uint64]:
    """Where each tile's points start, and the last one's end. It waits for the device."""
    if "TilePointOffsets" in points:
        return points.read("TilePointOffsets")
    return np.array([0, points.read("Counts")[0]], np.uint64)


@cache
def _room(size_bits: int) -> memory.TensorLayout:
    """Fresh memory would cost more in page faults than packing does, so sizes are rounded up and pooled."""
    return memory.TensorLayout({"records": (np.uint8, (1 << size_bits,))})
