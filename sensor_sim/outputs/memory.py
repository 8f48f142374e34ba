"""Pooled device memory. The tensors of one frame share one allocation, so a map to the CPU is one copy."""

import math
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from sensor_sim.compute import Backend, DeviceArray, Event, Stream, host, open_backend

_ALIGNMENT_BYTES = 256
_SPARE_BLOCKS = 8  # of each layout
_DONE = Event()

Places = dict[str, tuple[slice, Any, tuple[int, ...]]]  # bytes, dtype and shape


class TensorLayout:
    """Where named tensors, each given as (dtype, shape), lie in one allocation. Make it once, not for each frame.

    An allocation may hold several `parts` of `size_bytes`, one after another, for products that are written together.
    """

    def __init__(self, tensors: Mapping[str, tuple[Any, tuple[int, ...]]], parts: int = 1) -> None:
        self.size_bytes, self.parts = 0, parts
        self.places: Places = {}
        for name, (dtype, shape) in tensors.items():
            size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            self.places[name] = slice(self.size_bytes, self.size_bytes + size_bytes), dtype, shape
            self.size_bytes += -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


class Block(dict[str, DeviceArray]):
    """One allocation, and its tensors by name."""

    def __init__(self, places: Places, memory: DeviceArray, parts: int = 1, whole: "Block | None" = None) -> None:
        self._parts: list[Block | None] = [None] * parts
        self.is_whole = parts == 1
        self.places, self.memory = places, memory  # not the layout: the pool forgets those that are dropped
        self.releases: list[Any] = [] if whole is None else whole.releases  # CuPy events that end the user's work on it
        if not isinstance(memory, np.ndarray):  # not __del__: in a cycle, the events might be destroyed before it runs
            weakref.finalize(self, _wait_for, self.releases)
        self.arguments: Any = None  # its owner may keep a struct that points into it here

    def __missing__(self, name: str) -> DeviceArray:
        span, dtype, shape = self.places[name]
        self[name] = self.memory[span].view(dtype).reshape(shape)
        return self[name]

    def part(self, number: int) -> "Block":
        """One part of the memory. The application's work on it holds up the reuse of the whole."""
        part = self._parts[number]
        if part is None:
            size_bytes = len(self.memory) // len(self._parts)
            part = self._parts[number] = Block(self.places, self.memory[number * size_bytes :][:size_bytes], whole=self)
        return part


def _wait_for(events: list[Any]) -> None:
    for event in events:
        event.synchronize()


class Pool:
    """The memory of one stream. A block is reused once nothing holds its `Tensors` or an array exported from them."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.stream = backend, backend.stream()
        self.stream.defers = True
        self.lock = threading.RLock()  # hold it to use `stream`: any thread may map a frame
        self.spare_events: list[Any] = []
        self._spare: weakref.WeakKeyDictionary[TensorLayout, list[Block]] = weakref.WeakKeyDictionary()

    @cached_property
    def relay(self) -> Stream:
        """Turns an event of the application, which may not last, into one of ours."""
        return self.backend.stream()

    def forget(self) -> None:
        """Free the spare blocks. Call it when the layouts change."""
        self._spare.clear()

    def take(self, layout: TensorLayout) -> "Tensors":
        """Uninitialised tensors. Write them on `stream`, then set their `ready`."""
        spare = self._spare.setdefault(layout, [])
        size_bytes = layout.size_bytes * layout.parts
        block = spare.pop() if spare else Block(layout.places, self.backend.empty(size_bytes, np.uint8), layout.parts)
        while block.releases:
            event = block.releases.pop()
            self.backend.xp.cuda.runtime.streamWaitEvent(self.stream.handle, event.ptr)
            self.spare_events.append(event)
        return Tensors(self, block, spare)

    def upload(self, layout: TensorLayout, **arrays: np.ndarray) -> "Tensors":
        """Tensors that hold host arrays, for work on `stream`."""
        tensors = self.take(layout)
        for name, array in arrays.items():
            self.stream.upload(array, tensors[name])
        return tensors


class Tensors(Mapping[str, DeviceArray]):
    """Device arrays by name. They are valid while this object is held, for work on `stream` or after `ready`."""

    _whole: "Tensors | None" = None
    _awaits_default_stream = False

    def __init__(self, pool: Pool, block: Block, spare: list[Block] | None = None) -> None:
        self.block, self.ready = block, _DONE
        self._pool, self._spare = pool, spare

    @property
    def stream(self) -> Stream:
        return self._pool.stream

    @property
    def on_gpu(self) -> bool:
        return self._pool.backend.cuda_id is not None

    def part(self, number: int) -> "Tensors":
        """The tensors of one part of the layout. They keep the whole out of the pool."""
        if self.block.is_whole:
            return self
        part = Tensors(self._pool, self.block.part(number))
        part.ready, part._whole = self.ready, self
        return part

    def on_host(self) -> "Tensors":
        """The same tensors as NumPy arrays. It waits for them."""
        if not self.on_gpu:
            return self
        return Tensors(_pool_of(host()), Block(self.block.places, self._download(self.block.memory)))

    def read(self, name: str) -> np.ndarray:
        """A copy of one tensor on the host. It waits for it."""
        return self._download(self.block[name])

    def on_cuda(self) -> "Tensors":
        if self.on_gpu:
            return self
        pool = _pool_of(open_backend("cuda"))
        copy = Tensors(pool, Block(self.block.places, pool.backend.upload(self.block.memory)))
        copy.ready = pool.stream.record()
        return copy

    def as_cuda_array(self, name: str) -> Any:
        """A copy of an image [height, width, parts] that is on a GPU, as CuPy's `CUDAarray`. It waits for it."""
        backend, image = self._pool.backend, self.block[name]
        cuda, (height, width, parts) = backend.xp.cuda, image.shape
        is_float = image.dtype.kind == "f"
        kind = cuda.runtime.cudaChannelFormatKindFloat if is_float else cuda.runtime.cudaChannelFormatKindUnsigned
        bits = [8 * image.itemsize * (part < parts) for part in range(4)]
        self.ready.synchronize()
        with cuda.Device(backend.cuda_id):
            form = cuda.texture.ChannelFormatDescriptor(*bits, kind)
            array = cuda.texture.CUDAarray(form, width, height, flags=cuda.runtime.cudaArraySurfaceLoadStore)
            array.copy_from(image.reshape(height, width * parts))
            cuda.get_current_stream().synchronize()
        return array

    def export(self, name: str) -> DeviceArray:
        """A view that keeps the block out of the pool, as does a DLPack capsule made from it."""
        view = self.block[name].view()
        weakref.finalize(view, id, self)
        return view

    def order_before(self, stream: Any) -> None:
        """Make a stream of the application wait for `ready`."""
        if not self.ready.seen_done:
            self.stream.hold_stream(_handle(stream), self.ready)

    def owner_of(self, handle: int | None) -> Any:
        """CuPy's current stream if this is its handle, else the handle. CuPy destroys streams that nothing holds."""
        current = self._pool.backend.xp.cuda.get_current_stream(self._pool.backend.cuda_id)
        return current if current.ptr == handle else handle

    def reuse_after(self, streams: Sequence[Any], event: Any = None) -> None:
        """Keep the block until an event of the application, and the work queued so far on its streams, are done."""
        if self._whole is not None and event is None and not any(map(_handle, streams)):
            self._whole._awaits_default_stream = True  # one event, when the last part is let go, serves them all
            return
        pool, block, cuda = self._pool, self.block, self._pool.backend.xp.cuda
        handles = set(map(_handle, streams))
        with cuda.Device(pool.backend.cuda_id):
            if event is not None:
                cuda.runtime.streamWaitEvent(pool.relay.handle, _handle(event))
                handles.add(_handle(pool.relay.handle))
            for handle in handles:
                queued = pool.spare_events.pop() if pool.spare_events else cuda.Event(disable_timing=True)
                cuda.runtime.eventRecord(queued.ptr, handle)
                block.releases.append(queued)

    def _download(self, array: DeviceArray) -> np.ndarray:
        copy = self._pool.backend.pinned(array.shape, array.dtype)
        with self._pool.lock:
            copied = self.stream.download(array, copy)
        copied.synchronize()
        return copy

    def __getitem__(self, name: str) -> DeviceArray:
        return self.block[name]

    def __contains__(self, name: object) -> bool:
        return name in self.block.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.block.places)

    def __len__(self) -> int:
        return len(self.block.places)

    def __del__(self) -> None:
        if self._awaits_default_stream:
            self.reuse_after([None])
        if self._spare is not None and len(self._spare) < _SPARE_BLOCKS:
            self._spare.append(self.block)


def host_tensors(arrays: Mapping[str, np.ndarray]) -> Tensors:
    """Copies of some arrays, for an output that is worked out on the host."""
    layout = TensorLayout({name: (array.dtype, array.shape) for name, array in arrays.items()})
    block = Block(layout.places, np.empty(layout.size_bytes, np.uint8))
    for name, array in arrays.items():
        block[name][...] = array
    return Tensors(_pool_of(host()), block)


@cache
def _pool_of(backend: Backend) -> Pool:
    return Pool(backend)


def _handle(stream_or_event: Any) -> int:
    """Of a CuPy, PyTorch or Warp object, or given as it is. None is the default stream."""
    if stream_or_event is None:
        return 0
    for name in ("ptr", "cuda_stream", "cuda_event"):
        if hasattr(stream_or_event, name):
            return int(getattr(stream_or_event, name) or 0)
    return int(stream_or_event or 0)
