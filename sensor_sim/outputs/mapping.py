"""Mapped outputs: named tensors and params that speak DLPack."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, NamedTuple

import numpy as np

from sensor_sim.compute.backend import NO_ORDERING
from sensor_sim.compute.structs import address_of
from sensor_sim.errors import SensorSimError
from sensor_sim.outputs.channels import TENSORS
from sensor_sim.outputs.memory import Tensors


class Device(Enum):
    """Where a mapping puts its tensors. DEFAULT leaves them where they were made."""

    DEFAULT = 0
    CPU = 1
    CUDA = 2
    CUDA_ARRAY = 3


class DLDeviceType(IntEnum):
    kDLCPU = 1
    kDLCUDA = 2


class DLDevice(NamedTuple):
    device_type: DLDeviceType
    device_id: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor or a param. It keeps its memory alive, and so does every array made from it."""

    name: str
    _array: Any

    @property
    def doc(self) -> str:
        return TENSORS[self.name].doc if self.name in TENSORS else ""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._array.dtype)

    @property
    def device(self) -> DLDevice:
        device_type, device_id = self.__dlpack_device__()
        return DLDevice(DLDeviceType(device_type), device_id)

    @property
    def data(self) -> int:
        """The address of the first element."""
        return address_of(self._array)

    @property
    def cuda_array(self) -> int | None:
        """The cudaArray_t, if it is mapped as one."""
        return None

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


@dataclass(frozen=True, eq=False)
class OrderedTensor(Tensor):
    """A tensor that needs no mapping: a consumer's stream waits for it, and its memory's reuse for that stream."""

    _tensors: Tensors

    def __dlpack__(self, stream: int | None = None, **options: Any) -> Any:
        view, tensors = self._array.view(), self._tensors
        if not tensors.on_gpu:
            weakref.finalize(view, id, tensors)  # it only holds them for as long as the view lives
            return view.__dlpack__(stream=stream, **options)
        if (options.get("dl_device") or self.device) != self.device or options.get("copy"):
            tensors.ready.synchronize()  # CuPy copies it on a stream of its own choice
        if stream == NO_ORDERING:
            stream = None
        else:
            tensors.order_before(stream)
        weakref.finalize(view, tensors.reuse_after, [tensors.owner_of(stream)]).atexit = False
        return view.__dlpack__(stream=NO_ORDERING, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy on the host, for `np.asarray`."""
        return np.array(self._tensors.read(self.name), dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class ArrayTensor(Tensor):
    """An image in a CUDA array, for textures and surfaces. The array lasts for as long as this or its mapping does."""

    _cuda_array: Any

    @property
    def cuda_array(self) -> int:
        return int(self._cuda_array.ptr)

    @property
    def data(self) -> int:
        return self.cuda_array

    def __dlpack__(self, **_options: Any) -> Any:
        raise SensorSimError(f"{self.name} is mapped as a CUDA array, which DLPack cannot read; use its `cuda_array`")


class _Params(Mapping[str, Tensor]):
    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Tensor:
        return Tensor(name, self._values[name].copy())  # frames share the values that stay the same

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Contents(NamedTuple):
    """What one output holds."""

    tensors: Tensors
    names: Sequence[str]  # in their order; those that `tensors` lacks are left out
    params: Callable[[], Mapping[str, np.ndarray]] = dict
    type: str = ""  # an image has none
    doc: str = ""


class MappedRenderVar(Mapping[str, Tensor]):
    """One output's tensors by name, and its `params`. What was looked up before `unmap` stays readable after it.

    The mapping of a single tensor, such as an image, speaks DLPack itself.
    """

    version = 0
    _tensors: Tensors | None = None
    _opaque: ArrayTensor | None = None

    def __init__(self, path: str, contents: Contents, device: Device, sync_stream: Any) -> None:
        tensors, self._candidates, self._params, self.type, self.doc = contents
        if not isinstance(device, Device) or (device is Device.CUDA_ARRAY and self.type and len(tensors)):
            valid = f"CPU and CUDA are valid for a {self.type}" if self.type else "CPU, CUDA and CUDA_ARRAY are valid"
            raise SensorSimError(f"{path}: only Device.DEFAULT, {valid}, not {device}")
        self.render_var_path = path
        self._on_gpu = tensors.on_gpu if device is Device.DEFAULT else device is not Device.CPU and len(tensors) > 0
        self._streams: list[Any] = []
        self._tensors = tensors = tensors.on_cuda() if self._on_gpu else tensors.on_host()
        self._places = tensors.block.places
        if device is Device.CUDA_ARRAY and self._on_gpu:
            (name,) = self._names
            self._opaque = ArrayTensor(name, tensors.export(name), tensors.as_cuda_array(name))
        self.wait_on(sync_stream)

    @property
    def _names(self) -> list[str]:
        return [name for name in self._candidates if name in self._places]

    @property
    def params(self) -> Mapping[str, Tensor]:
        self._mapped()
        return _Params(self._params())

    @property
    def device(self) -> DLDevice:
        return next(iter(self.values())).device if self._names else DLDevice(DLDeviceType.kDLCPU, 0)

    @property
    def wait_event(self) -> int | None:
        """The handle of a CUDA event that follows the writing of every tensor; None for a CPU mapping."""
        return self._mapped().ready.handle if self._on_gpu else None

    def wait(self) -> None:
        """Block until the tensors are written."""
        self._mapped().ready.synchronize()

    def wait_on(self, stream: Any) -> None:
        """Make a CUDA stream wait for the tensors: a handle, a CuPy or PyTorch stream, or None for the default one."""
        if self._on_gpu:
            self._mapped().order_before(stream)
            self._streams.append(stream)

    def unmap(self, stream: Any = None, event: Any = None) -> None:
        """End the mapping. Its memory is reused only after `event`, and after the work queued so far on `stream` and on
        every stream that waited for it."""
        tensors, self._tensors = self._tensors, None
        if tensors is not None and self._on_gpu:
            tensors.reuse_after([*self._streams, *([] if stream is None else [stream])], event)
        self._params, self._opaque = dict, None

    def _mapped(self) -> Tensors:
        if self._tensors is None:
            raise SensorSimError(f"{self.render_var_path} is unmapped; look tensors and params up before unmapping")
        return self._tensors

    def __getitem__(self, name: str) -> Tensor:
        tensors = self._mapped()
        if name not in self._names:
            raise KeyError(f"{self.render_var_path} has no tensor {name!r}, only {', '.join(self._names)}")
        return self._opaque or Tensor(name, tensors.export(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __dlpack__(self, **options: Any) -> Any:
        self._mapped()
        if len(names := self._names) == 1:
            return self[names[0]].__dlpack__(**options)
        held = f"several tensors; choose one of {', '.join(names)}" if names else "no tensor, only params"
        raise SensorSimError(f"{self.render_var_path} holds {held}")

    def __dlpack_device__(self) -> Any:
        return self.device

    def __enter__(self) -> "MappedRenderVar":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.unmap()

    def __del__(self) -> None:
        self.unmap()
