"""Kernels to machine code: each gets an entry point that its device can launch."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types

from sensor_sim.compute.buffers import Buffer, BufferTraits
from sensor_sim.compute.kernels import BLOCK_THREADS, LANES, Kernel, formula
from sensor_sim.compute.machine import host_machine
from sensor_sim.compute.maths import minimum
from sensor_sim.compute.targets import cpu_compiler, cuda_compiler
from sensor_sim.compute.values import I32, I64, INT, Value, builder, call, i32, i64, u64

_REGISTER_FILE = 1 << 16


def _arguments_reader(kernel: Kernel) -> Callable[[Any], Any]:
    return formula(lambda address: kernel.struct.at(u64(address)))


@formula
def _claim(counter_address: Value, chunk: Value) -> Value:
    counter = builder().inttoptr(counter_address.ir, ir.IntType(64).as_pointer())
    return Buffer(counter, i64(1), BufferTraits(I64)).atomic_add(0, chunk)


@formula
def _packet(first: Value) -> Value:
    index = i32(first) + Value(ir.VectorType(INT, LANES)(list(range(LANES))), I32)
    index.linear = True
    return index


def object_code(kernel: Kernel) -> bytes:
    """An object file with `entry(result, error, arguments, counter, chunk, count)`, in Numba's calling convention.

    Each thread that calls it claims chunks from the counter until none is left.
    """
    body, arguments_at = kernel.function, _arguments_reader(kernel)
    index_at, stride = (_packet, LANES) if kernel.lanes else (i32, 1)

    def entry(address: int, counter_address: int, chunk: int, count: int) -> None:
        first = _claim(counter_address, chunk)  # type: ignore[arg-type]
        while first < count:
            last = minimum(first + chunk, count)
            while first < last:
                body(arguments_at(address), index_at(first))
                first += stride
            first = _claim(counter_address, chunk)  # type: ignore[arg-type]

    compiled = cpu_compiler().compile(entry, (types.int64,) * 4)
    module = compiled.library.linked(compiled.fndesc.llvm_func_name)
    module.get_function(compiled.fndesc.llvm_func_name).name = "entry"
    machine = host_machine()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@formula
def _thread() -> Value:
    block, thread = (Value(call(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT), I32) for name in ("ctaid", "tid"))
    return block * BLOCK_THREADS + thread


def ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    """PTX with the kernel `symbol(arguments, first, end)`. It needs NVVM but no GPU."""
    from numba.cuda.compiler import kernel_fixup
    from numba.cuda.cudadrv.nvvm import set_launch_bounds

    body, arguments_at = kernel.function, _arguments_reader(kernel)

    def entry(address: int, first: int, end: int) -> None:
        index = _thread() + first
        if index < end:
            body(arguments_at(address), index)

    compiled = cuda_compiler(capability).compile(entry, (types.int64, types.int32, types.int32))
    name = compiled.fndesc.llvm_func_name
    function = compiled.library.get_function(name)
    kernel_fixup(function, debug=False)
    set_launch_bounds(function, (BLOCK_THREADS, max(_REGISTER_FILE // (BLOCK_THREADS * kernel.registers), 1)))
    (text,) = compiled.library.get_asm_strs(cc=capability)
    return str(text.replace(name, kernel.symbol))


def cubin(kernel: Kernel, capability: tuple[int, int]) -> bytes:
    """Machine code for one kind of GPU. Unlike PTX, it also loads on a driver that is older than the toolkit."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    code = ObjectCode.from_ptx(ptx(kernel, capability).encode())
    return bytes(Linker(code, options=LinkerOptions(arch="sm_{}{}".format(*capability))).link("cubin").code)
