"""Arrays as device code sees them: flat, and indexed by one number or by one for each lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from sensor_sim.compute.kernels import BOUNDS_CHECKED, formula
from sensor_sim.compute.lanes import any_lane, count_bits, lane, lane_bits, lane_numbers, pooled_ones, shuffle, spread
from sensor_sim.compute.values import (
    BOOL,
    F32,
    I32,
    I64,
    INT,
    Value,
    as_value,
    builder,
    call,
    common,
    convert,
    i32,
    i64,
    llvm_type,
    on_gpu,
    select,
    suffix,
)


class BufferTraits(NamedTuple):
    """What is known of a buffer at compile time."""

    dtype: np.dtype[Any]
    constant: bool = False  # nothing writes it during a launch, so the GPU may use its read-only cache
    width: int = 1  # lanes in each element of a local array


def load_constant(pointer: Any, align: int) -> Any:
    loaded = builder().load(pointer, align=align)
    loaded.set_metadata("invariant.load", builder().module.add_metadata([]))
    return loaded


def _where(mask: Any, action: Callable[[], Any], otherwise: Any = None) -> Any:
    """Emit `action` under a single condition; give its result, or `otherwise` where it did not run."""
    if mask is True:
        return action()
    emit = builder()
    condition, before = convert(mask, BOOL).ir, emit.block
    with emit.if_then(condition):
        result, inside = action(), emit.block
    if otherwise is None:
        return None
    merged = emit.phi(result.type)
    merged.add_incoming(result, inside)
    merged.add_incoming(otherwise, before)
    return merged


def _sealed(row: Value) -> Any:
    """The same lanes, to be stored whole. LLVM would store a choice between new and old ones with a slow mask."""
    if on_gpu() or row.dtype.itemsize != 4:
        return row.ir
    emit, floats = builder(), llvm_type(F32, row.width)
    name = f"llvm.arithmetic.fence.{suffix(F32, row.width)}"
    return emit.bitcast(call(name, floats, emit.bitcast(row.ir, floats)), row.ir.type)


def _transposed(quads: list[Value]) -> tuple[Value, ...]:
    """Four values, with a lane for each quad. It mixes numbers only within 128 bits, which is what a CPU does best."""
    rows, width = [quads[k::4] for k in range(4)], len(quads)
    while len(rows[0]) > 1:
        rows = [
            [shuffle(a, list(range(2 * a.width)), b) for a, b in zip(row[::2], row[1::2], strict=True)] for row in rows
        ]

    def mixed(first: Value, second: Value, *pattern: int) -> Value:
        return shuffle(first, [start + k % 4 + k // 4 * width for start in range(0, width, 4) for k in pattern], second)

    (a,), (b,), (c,), (d,) = rows
    halves = [(mixed(a, b, *pattern), mixed(c, d, *pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return tuple(mixed(*half, *pattern) for half in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7)))


class Buffer:
    """Loads widen small integers to 32 bits, and stores convert to the buffer's type. Every index must be in range."""

    def __init__(self, pointer: Any, size: Value, layout: BufferTraits) -> None:
        self.pointer, self.size, self.layout = pointer, size, layout

    def __getitem__(self, position: Any) -> Value:
        dtype, index = self.layout.dtype, self._index(position)
        if index.width == 1 or index.linear:
            loaded = self._load(lane(index, 0), max(index.width, self.layout.width), dtype.itemsize)
        else:
            vector, everywhere = llvm_type(dtype, index.width), convert(True, BOOL, index.width).ir
            name = f"llvm.masked.gather.{suffix(dtype, index.width)}.v{index.width}p0"
            loaded = call(name, vector, self._addresses(index), INT(dtype.itemsize), everywhere, vector(None))
        return convert(Value(loaded, dtype), I32 if dtype.itemsize < 4 else dtype)

    def __setitem__(self, position: Any, number: Any) -> None:
        self.store(position, number, True)

    def store(self, position: Any, number: Any, mask: Any) -> None:
        """Write where `mask` holds; elsewhere the index may be anything."""
        dtype, index = self.layout.dtype, self._index(position, mask)
        width = max(index.width, self.layout.width)
        value, align = convert(number, dtype, width), dtype.itemsize
        if max(value.width, as_value(mask).width) > width:
            raise TypeError("lanes cannot be stored at a single index")
        emit, mask, kind = builder(), mask if mask is True else convert(mask, BOOL), suffix(dtype, width)
        if index.width > 1 and not index.linear:
            operands = value.ir, self._addresses(index), INT(align), convert(mask, BOOL, width).ir
            call(f"llvm.masked.scatter.{kind}.v{width}p0", ir.VoidType(), *operands)
            return
        # Without AVX-512 a masked store is many times slower than a plain one, so it is the last resort.
        address = self._address(lane(index, 0), width)
        if as_value(mask).width == 1:
            _where(mask, lambda: emit.store(value.ir, address, align=align))
        elif self.layout.width > 1:  # a local array, which no other thread writes
            emit.store(_sealed(select(mask, value, Value(self._read(address, align), dtype))), address, align=align)
        else:
            with emit.if_else(any_lane(~mask).ir) as (some_lanes, all_lanes):
                with some_lanes:
                    call(f"llvm.masked.store.{kind}.p0", ir.VoidType(), value.ir, address, INT(align), mask.ir)
                with all_lanes:
                    emit.store(value.ir, address, align=align)

    def quad(self, position: Any) -> tuple[Value, ...]:
        """Elements 4 `position` to 4 `position` + 3, in one load for each lane. Far quicker than four lookups."""
        (index,) = common(position)
        if index.width == 1:
            row = self.row(index, 4)
            return tuple(lane(row, k) for k in range(4))
        if not index.linear:
            return self._gathered_quads(index, 1)[0]
        self._index(index * 4 + 3)
        rows = Value(self._load(i64(lane(index, 0)) * 4, 4 * index.width, 4), self.layout.dtype)
        return tuple(shuffle(rows, list(range(k, 4 * index.width, 4))) for k in range(4))

    def quads(self, position: Any, count: int) -> tuple[tuple[Value, ...], ...]:
        """`count` quads from `position` on. Quick when all lanes name the same place, as neighbouring rays tend to."""
        (index,) = common(position)
        if index.width == 1:
            return tuple(self.quad(i64(index) + k) for k in range(count))
        emit, loaded, ways = builder(), [], [(self._gathered_quads, index), (self.quads, lane(index, 0))]
        with emit.if_else(any_lane(index != lane(index, 0)).ir) as branches:
            for branch, (load, start) in zip(branches, ways, strict=True):
                with branch:
                    loaded.append(
                        ([spread(value, index).ir for quad in load(start, count) for value in quad], emit.block)
                    )
        merged = [emit.phi(value.type) for value in loaded[0][0]]
        for values, block in loaded:
            for phi, value in zip(merged, values, strict=True):
                phi.add_incoming(value, block)
        return tuple(tuple(Value(phi, self.layout.dtype) for phi in merged[4 * k : 4 * k + 4]) for k in range(count))

    def _gathered_quads(self, index: Value, count: int) -> tuple[tuple[Value, ...], ...]:
        """These are half of a tracing kernel's instructions, so it emits no more than it must."""
        self._check_rows(index, 4, count)
        emit, dtype = builder(), self.layout.dtype
        rows = emit.bitcast(self.pointer, llvm_type(dtype, 4).as_pointer())
        addresses, quads = [emit.gep(rows, [i64(lane(index, k)).ir]) for k in range(index.width)], []
        for k in range(count):
            addresses = [emit.gep(address, [INT(1)]) for address in addresses] if k else addresses
            quads.append(_transposed([Value(self._read(address, dtype.itemsize), dtype) for address in addresses]))
        return tuple(quads)

    def store_quad(self, position: Any, numbers: tuple[Any, ...]) -> None:
        (index,) = common(position)
        values = [convert(number, self.layout.dtype, index.width) for number in numbers]
        for k in range(index.width):
            row = llvm_type(self.layout.dtype, 4)(None)
            for column, value in enumerate(values):
                row = builder().insert_element(row, lane(value, k).ir, INT(column))
            self.store_row(i64(lane(index, 0)) + k if index.linear else lane(index, k), Value(row, self.layout.dtype))

    def row(self, position: Any, width: int) -> Value:
        """Row `position` of a buffer with `width` columns, as the lanes of one value."""
        self._check_rows(position, width)
        return Value(self._load(i64(position) * width, width, self._row_alignment()), self.layout.dtype)

    def store_row(self, position: Any, row: Value) -> None:
        self._check_rows(position, row.width)
        stored = _sealed(row) if row.dtype == F32 else row.ir
        builder().store(stored, self._address(i64(position) * row.width, row.width), align=self._row_alignment())

    def prefetch(self, position: Any) -> None:
        """Start a CPU's load of the cache line at a single index, which may be out of range."""
        if not on_gpu():
            address = builder().bitcast(self._address(i64(position), 1), ir.IntType(8).as_pointer())
            call("llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))

    def atomic_add(self, position: Any, number: Any, mask: Any = True) -> Value:
        """Add where `mask` holds, and give the element's earlier value. All the atomics are for integers."""
        return self._atomic("add", position, mask, number)

    def atomic_count(self, position: Value, mask: Value) -> None:
        """Add 1 at a single index for each lane where `mask` holds. It is quick where many threads name one index."""

        def add() -> None:
            count = pooled_ones(i32(position)) if on_gpu() else count_bits(lane_bits(mask))
            self.atomic_add(position, count, count != 0)

        _where(any_lane(mask), add)

    def atomic_max(self, position: Any, number: Any, mask: Any = True) -> Value:
        return self._atomic("max" if self.layout.dtype.kind == "i" else "umax", position, mask, number)

    def atomic_swap_if(self, position: Any, expected: Any, number: Any, mask: Any = True) -> Value:
        return self._atomic("swap_if", position, mask, expected, number)

    def _atomic(self, operation: str, position: Any, mask: Any, *numbers: Any) -> Value:
        dtype, index, emit = self.layout.dtype, self._index(position, mask), builder()
        values = [convert(number, dtype) for number in numbers]
        width = max(value.width for value in (index, as_value(mask), *values))

        def update(k: int) -> Any:
            address, operands = self._address(lane(index, k), 1), [lane(value, k).ir for value in values]
            if operation == "swap_if":
                return emit.extract_value(emit.cmpxchg(address, *operands, "monotonic"), 0)
            return emit.atomic_rmw(operation, address, *operands, "monotonic")

        earlier = llvm_type(dtype, width)(None)
        for k in range(width):
            one = _where(mask is True or lane(as_value(mask), k), lambda: update(k), llvm_type(dtype)(0))  # noqa: B023
            earlier = one if width == 1 else emit.insert_element(earlier, one, INT(k))
        return Value(earlier, dtype)

    def _index(self, position: Any, mask: Any = True) -> Value:
        (index,) = common(position)
        if index.dtype.kind not in "iu":
            raise TypeError("an index must be an integer")
        if BOUNDS_CHECKED:
            _where(any_lane(((index < 0) | (index >= self.size)) & mask), lambda: call("llvm.trap", ir.VoidType()))
        if self.layout.width == 1:
            return index
        if index.width == 1:
            return index * self.layout.width
        return index * index.width + lane_numbers(index.width)

    def _check_rows(self, position: Any, width: int, count: int = 1) -> None:
        for row in range(count) if BOUNDS_CHECKED else ():
            self._index((i64(position) + row) * width + (width - 1))

    def _row_alignment(self) -> int:
        return 16 if on_gpu() else self.layout.dtype.itemsize

    def _address(self, index: Value, width: int) -> Any:
        element = builder().gep(self.pointer, [i64(index).ir])
        return builder().bitcast(element, llvm_type(self.layout.dtype, width).as_pointer(self.pointer.type.addrspace))

    def _addresses(self, index: Value) -> Any:
        addresses = builder().gep(self.pointer, [index.ir], source_etype=llvm_type(self.layout.dtype))
        addresses.type = ir.VectorType(self.pointer.type, index.width)  # llvmlite does not infer a vector of pointers
        return addresses

    def _load(self, index: Value, width: int, align: int) -> Any:
        return self._read(self._address(index, width), align)

    def _read(self, address: Any, align: int) -> Any:
        return load_constant(address, align) if self.layout.constant else builder().load(address, align=align)


@formula
def local(dtype: Any, size: int, like: Value | None = None) -> Buffer:
    """An uninitialised array of constant size, private to this call. With `like`, each lane has its own."""
    if not isinstance(size, int):
        raise TypeError("the size of a local array must be a constant; a routine does not work out expressions")
    layout = BufferTraits(np.dtype(dtype), width=1 if like is None else like.width)
    with builder().goto_entry_block():
        storage = builder().alloca(ir.ArrayType(llvm_type(layout.dtype), size * layout.width))
        storage.align = 16 if on_gpu() else 64
    return Buffer(builder().gep(storage, [INT(0), INT(0)]), convert(size, I64), layout)
