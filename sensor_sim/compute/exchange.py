"""Arrays of other libraries, taken in by DLPack with no copy and in stream order."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sensor_sim.compute.backend import Backend, DeviceArray, Event, Stream
from sensor_sim.compute.devices import open_backend

DL_CPU, DL_CUDA = 1, 2  # DLPack's device types

# DLPack does not tell on which stream a library will next write an array, so each is asked in its own way.
_CURRENT_STREAM: dict[str, Callable[[Any, int], int]] = {
    "cupy": lambda cupy, cuda_id: cupy.cuda.get_current_stream(cuda_id).ptr,
    "torch": lambda torch, cuda_id: torch.cuda.current_stream(cuda_id).cuda_stream,
}
_IMMUTABLE = ("jax", "jaxlib")


def borrow(array: Any, backend: Backend, stream: Stream) -> DeviceArray:
    """An array or nested list as a NumPy array or, if it is on the backend's GPU, as a CuPy view for `stream`."""
    array = array.detach() if getattr(array, "requires_grad", False) else array  # PyTorch exports no other
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    device_type, cuda_id = array.__dlpack_device__()
    if device_type != DL_CUDA:
        return np.from_dlpack(array)
    if cuda_id == backend.cuda_id:
        return stream.from_dlpack(array)
    other = open_backend(f"cuda:{cuda_id}")
    transfers = other.stream()
    view = transfers.from_dlpack(array)
    transfers.synchronize()
    return other.download(view)


def hold_writes(arrays: Iterable[Any], backend: Backend, read: Event) -> None:
    """Keep the libraries of some borrowed GPU arrays from overwriting them until we have `read` them."""
    assert backend.cuda_id is not None
    cuda = backend.xp.cuda
    for library in {_library_of(type(array)) for array in arrays}.difference(_IMMUTABLE):
        if library in _CURRENT_STREAM:
            with cuda.Device(backend.cuda_id):  # each has its own default stream
                current = _CURRENT_STREAM[library](sys.modules[library], backend.cuda_id)
                cuda.runtime.streamWaitEvent(current, read.handle)
        else:
            read.synchronize()


def _library_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
