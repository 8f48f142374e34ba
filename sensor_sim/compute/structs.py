"""A kernel's arguments: a struct that the host fills, and that device code reads from device memory."""

import struct
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from sensor_sim.compute.buffers import Buffer, BufferTraits, load_constant
from sensor_sim.compute.kernels import formula
from sensor_sim.compute.values import BOOL, I32, I64, INT, U64, Value, builder, convert, llvm_type, on_gpu
from sensor_sim.compute.vectors import Vec

S = TypeVar("S", bound="Struct")


class Struct:
    """Subclasses declare `Field`, `Array`, `Input` and `Nested` members. Unset ones are zero or empty.

    The host reads back what it set. A struct keeps its arrays alive, and a stream keeps them until its work is done.
    """

    size_bytes: ClassVar[int] = 0
    members: ClassVar[dict[str, "Member"]] = {}

    def __init_subclass__(cls) -> None:
        cls.members = dict(cls.members)
        for name, member in list(vars(cls).items()):
            if isinstance(member, Member):
                if name == "view":
                    raise TypeError("Numba reserves the attribute name `view`")
                cls.members[name] = member
                member.name, member.offset = name, cls.size_bytes
                cls.size_bytes += -(-member.size_bytes // 8) * 8

    def __init__(self, **values: Any) -> None:
        self._bytes = bytearray(self.size_bytes)
        self._values: dict[object, Any] = {}
        self._address: Value | None = None
        for name, value in values.items():
            self.members[name].__set__(self, value)

    def replaced(self: S, **values: Any) -> S:
        """A copy with some members changed."""
        copy = type(self)()
        copy._bytes[:], copy._values = self._bytes, self._values.copy()
        for name, value in values.items():
            self.members[name].__set__(copy, value)
        return copy

    def renew(self, **structs: "Struct") -> None:
        """Set the nested structs that are not these very objects already. Most stay the same from scan to scan."""
        for name, value in structs.items():
            if self._values.get(name) is not value:
                self.members[name].__set__(self, value)

    def keep(self, memory: object) -> None:
        """Keep memory alive as the members' is, when a field holds only its address. It replaces what was kept."""
        self._values[" kept"] = memory

    @classmethod
    def at(cls: type[S], address: Value) -> S:
        """The struct in device memory, as device code sees it."""
        view = cls()
        view._address = address
        return view

    def seen_as(self, kind: type[S]) -> S:
        """In device code: the same memory as a subclass that adds no members, so that routines compile anew for it."""
        assert self._address is not None
        return kind.at(self._address)

    @classmethod
    @cache
    def offset_of(cls, wanted: type["Struct"]) -> int:
        """Where the one struct of type `wanted` starts in this one."""
        if issubclass(cls, wanted):
            return 0
        (offset,) = (m.offset for m in cls.members.values() if isinstance(m, Nested) and issubclass(m.kind, wanted))
        return offset


def _pointer(address: Value, dtype: np.dtype[Any]) -> Any:
    global_memory = 1 if on_gpu() else 0
    return builder().inttoptr(address.ir, llvm_type(dtype).as_pointer(global_memory))


@formula
def buffer_at(address: Value, size: Any, dtype: Any) -> Buffer:
    """The array at an address of the device, for reading."""
    return Buffer(_pointer(address, np.dtype(dtype)), convert(size, I64), BufferTraits(np.dtype(dtype), constant=True))


@formula
def advanced(buffer: Buffer, offset_bytes: Value) -> Buffer:
    """The array of the same type and size that starts some bytes after this one."""
    start = Value(builder().ptrtoint(buffer.pointer, llvm_type(I64)), I64)
    return Buffer(_pointer(start + offset_bytes, buffer.layout.dtype), buffer.size, buffer.layout)


def address_of(array: Any) -> int:
    """Where the first element of a NumPy or CuPy array is."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def _read(address: Value, dtype: np.dtype[Any], position: int = 0) -> Value:
    pointer = builder().gep(_pointer(address, dtype), [INT(position)])
    return Value(load_constant(pointer, dtype.itemsize), dtype)


class Member:
    name: str
    offset: int
    size_bytes: int

    def __get__(self, owner: Struct | None, _: type) -> Any:
        if owner is None:
            return self
        return owner._values.get(self.name) if owner._address is None else self._view(owner._address + self.offset)

    def __set__(self, owner: Struct, value: Any) -> None:
        raise NotImplementedError

    def _view(self, address: Value) -> Any:
        raise NotImplementedError


class Field(Member):
    """A number, or `count` of them. Device code sees three as a `Vec`, and any other count as a tuple."""

    def __init__(self, dtype: Any, count: int = 1) -> None:
        self.flag = np.dtype(dtype) == BOOL
        self.dtype, self.count = I32 if self.flag else np.dtype(dtype), count
        self._format = struct.Struct(f"{count}{self.dtype.char}")
        self.size_bytes = self._format.size

    def __set__(self, owner: Struct, value: Any) -> None:
        if self.count > 1:
            self._format.pack_into(owner._bytes, self.offset, *value)
        else:
            self._format.pack_into(owner._bytes, self.offset, bool(value) if self.flag else value)
        owner._values[self.name] = value

    def _view(self, address: Value) -> Any:
        dtype = BOOL if self.flag else I32 if self.dtype.itemsize < 4 else self.dtype
        values = [convert(_read(address, self.dtype, k), dtype) for k in range(self.count)]
        return values[0] if self.count == 1 else Vec(*values) if self.count == 3 else tuple(values)


class Array(Member):
    """A contiguous array on the kernel's device, of any shape, or None. Device code sees a flat `Buffer`."""

    size_bytes = 16
    _constant = False

    def __init__(self, dtype: Any) -> None:
        self.layout = BufferTraits(np.dtype(dtype), self._constant)

    def __set__(self, owner: Struct, array: Any) -> None:
        if owner._values.get(self.name) is array:  # most stay the same from launch to launch
            return
        address = size = 0
        if array is not None:
            if array.dtype != self.layout.dtype or not array.flags.c_contiguous:
                raise TypeError(f"{type(owner).__name__}.{self.name} needs a contiguous {self.layout.dtype} array")
            address, size = address_of(array), array.size
        struct.pack_into("Qq", owner._bytes, self.offset, address, size)
        owner._values[self.name] = array

    def _view(self, address: Value) -> Buffer:
        return Buffer(_pointer(_read(address, U64), self.layout.dtype), _read(address, I64, 1), self.layout)


class Input(Array):
    """An array that the kernels which read it never write. Loads from it are quicker."""

    _constant = True


class Nested(Member, Generic[S]):
    """Another struct, copied when it is assigned."""

    def __init__(self, kind: type[S]) -> None:
        self.kind, self.size_bytes = kind, kind.size_bytes

    def __set__(self, owner: Struct, value: S) -> None:
        owner._bytes[self.offset : self.offset + self.size_bytes] = value._bytes[: self.size_bytes]
        owner._values[self.name] = value
        owner._values[self] = value._values.copy()  # they must outlive later changes to `value`

    def _view(self, address: Value) -> S:
        return self.kind.at(address)
