"""Numba's compiler for each device, in contexts of our own."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from llvmlite import binding
from numba.core import cgutils, codegen, compiler, cpu, datamodel, registry, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.target_extension import target_override

from sensor_sim.compute.bridge import MODELS, target_context, typing_context
from sensor_sim.garbage import without_collection

_MOST_COPIED_LINES = 16_000  # of IR. A longer routine takes seconds to compile for each copy, and a call is cheap
_IDLE_PASSES = "InlineClosureLikes", "InlineOverloads", "NopythonRewrites"  # for arrays and closures, which we lack


class Compiler(ABC):
    """Compiles Python functions to libraries of LLVM code. Numba's decorators are not used: they share one context."""

    def __init__(self, name: str, typing_class: type, target_class: type, models: Any) -> None:
        for numba_type, model in MODELS.items():
            models.register(numba_type, model)
        self._name = name
        self._typing = typing_context(typing_class, name == "cuda", self._compile_routine)
        self._context = target_context(target_class, self._typing)

    def compile(self, function: Callable[..., Any], argument_types: tuple[Any, ...], inline: bool = False) -> Any:
        """Numba's compile result, with the function and all that it calls in `library`."""
        with global_compiler_lock, target_override(self._name), without_collection(lasting=True):
            result = self._compile(function, argument_types, inline)
            result.library.finalize()
        return result

    def _compile_routine(self, function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
        result = self.compile(function, argument_types, inline=True)
        self._context.insert_user_function(function, result.fndesc, [result.library])
        return result.signature

    @abstractmethod
    def _compile(self, function: Callable[..., Any], argument_types: tuple[Any, ...], inline: bool) -> Any: ...


def _configured(flags: Any, inline: bool) -> Any:
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.forceinline = "numpy", inline
    return flags


class _IrLibrary(codegen.JITCodeLibrary):
    """It keeps a routine's IR as it is, so that only a whole kernel is linked and optimised.

    Numba would do both again within every caller. It would make machine code of each routine too, which leaves IR that
    is not safe to inline: an offset of 0 can become a null pointer.
    """

    def add_ir_module(self, module: Any) -> None:
        self._module = module

    def finalize(self) -> None:
        self._finalized = True

    @cached_property
    def text(self) -> str:
        """Made only if it is linked: Numba also compiles a routine for argument types that it merely tries."""
        module = self.__dict__.pop("_module")
        for function in _definitions(module):  # once it is parsed, llvmlite 0.44 would mark its result instead
            function.attributes.add("alwaysinline")
        return str(cgutils.normalize_ir_text(str(module)))

    @cached_property
    def inlined_lines(self) -> int:
        return self.text.count("\n") + sum(each.inlined_lines for each in self._callees)

    def linked(self, entry: str) -> Any:
        """One module with all that the function `entry` calls, marked for inlining."""
        module, calls = binding.parse_assembly(self.text), Counter[Any]()
        pending = list(self._linking_libraries)
        for library in pending:
            calls[library] += 1
            if calls[library] == 1 and isinstance(library, _IrLibrary):
                pending += library._linking_libraries
        for library, count in calls.items():
            if isinstance(library, _IrLibrary):
                is_shared = count > 1 and library.inlined_lines > _MOST_COPIED_LINES
                text = library.text.replace(" alwaysinline", " noinline") if is_shared else library.text
                module.link_in(binding.parse_assembly(text))
            else:  # one of Numba's own functions
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in _definitions(module):
            function.linkage = "external" if function.name == entry else "internal"
        module.verify()
        return module

    @property
    def _callees(self) -> list["_IrLibrary"]:
        """Once for each call."""
        return [each for each in self._linking_libraries if isinstance(each, _IrLibrary)]


def _definitions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class _Pipeline(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class CpuCompiler(Compiler):
    def __init__(self) -> None:
        rtsys.initialize(registry.cpu_target.target_context)  # there is one runtime, which our context would claim
        super().__init__("cpu", typing.Context, cpu.CPUContext, datamodel.default_manager)
        self._context.codegen()._library_class = _IrLibrary

    def _compile(self, function: Callable[..., Any], argument_types: tuple[Any, ...], inline: bool) -> Any:
        flags = _configured(compiler.Flags(), inline=False)  # `linked` chooses
        return compiler.compile_extra(
            self._typing, self._context, function, argument_types, None, flags, {}, pipeline_class=_Pipeline
        )


class CudaCompiler(Compiler):
    """It needs NVVM but no GPU."""

    def __init__(self, capability: tuple[int, int]) -> None:
        from numba.cuda import datamodel, target

        super().__init__("cuda", target.CUDATypingContext, target.CUDATargetContext, datamodel.default_manager)
        self._capability = capability

    def _compile(self, function: Callable[..., Any], argument_types: tuple[Any, ...], inline: bool) -> Any:
        from numba.cuda import compiler

        flags = _configured(compiler.CUDAFlags(), inline)
        flags.compute_capability, flags.nvvm_options = self._capability, {"fastmath": True, "opt": 3}
        convention = {"call_conv": compiler.CUDACallConv(self._context), "abi_info": {}}
        return compiler.compile_extra(
            self._typing, self._context, function, argument_types, None, flags, {}, **convention
        )


cpu_compiler, cuda_compiler = cache(CpuCompiler), cache(CudaCompiler)
