"""Arrays of other libraries, taken in by DLPack with no copy and in stream order."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sensor_sim.compute.backend import Backend, DeviceArray, Event, Stream
from sensor_sim.compute.devices import open_backend

DL_CUDA = 2  # the device type in DLPack

# DLPack does not tell on which stream a library will next write an array, so each is asked in its own way.
_CURRENT_STREAM: dict[str, Callable[[Any, int], int]] = {
    "cupy": lambda cupy, cuda_id: cupy.cuda.get_current_stream(cuda_id).ptr,
    "torch": lambda torch, cuda_id: torch.cuda.current_stream(cuda_id).cuda_stream,
}
_IMMUTABLE = ("jax", "jaxlib")


def borrow(array: Any, backend: Backend, stream: Stream) -> DeviceArray:
    """An array or nested list as a NumPy array or, if it is on the backend's GPU, as a CuPy view.

    Call `wait_for_writers` before `stream` reads such a view, and `hold_writers` after.
    """
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    array = array.detach() if getattr(array, "requires_grad", False) else array  # PyTorch exports no other
    device_type, cuda_id = array.__dlpack_device__()
    if device_type != DL_CUDA:
        return np.from_dlpack(array)
    if cuda_id == backend.cuda_id:
        return stream.from_dlpack(array, ordered=_library_of(array) not in _CURRENT_STREAM)
    other = open_backend(f"cuda:{cuda_id}")
    transfers = other.stream()
    view = transfers.from_dlpack(array)
    transfers.synchronize()
    return other.download(view)


def wait_for_writers(arrays: Iterable[Any], backend: Backend, stream: Stream) -> list[int | None]:
    """Make `stream` wait for the work that writes some borrowed GPU arrays: once for each library, not each array.

    Returns the streams on which they may be written next, with None for a library that does not tell.
    """
    writers: list[int | None] = []
    for library in {_library_of(array) for array in arrays}.difference(_IMMUTABLE):
        if library in _CURRENT_STREAM and backend.cuda_id is not None:
            writers.append(writer := _CURRENT_STREAM[library](sys.modules[library], backend.cuda_id))
            stream.wait_for_stream(writer)
        else:
            writers.append(None)
    return writers


def hold_writers(writers: Iterable[int | None], stream: Stream, read: Event) -> None:
    """Keep borrowed arrays from being overwritten until `stream` has `read` them."""
    for writer in writers:
        if writer is None:
            read.synchronize()
        else:
            stream.hold_stream(writer, read)


def _library_of(array: Any) -> str:
    return type(array).__module__.partition(".")[0]
