"""The defaults of every Numba kernel, and its way into the cache."""

import pickle
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler, CompileResult
from numba.core.runtime import rtsys

from dfm import kernel_cache

CACHE_LINE = 64
_CHOSEN_FEATURES = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES).split(",")
HAS_AVX2, HAS_AVX512 = "+avx2" in _FEATURES, "+avx512bw" in _FEATURES

# Kernels are handed their scratch memory, so they can do without reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class _Unoptimised(JITCodeLibrary):
    """Leaves optimising to the kernel. Alone, a step's loops would be unrolled for any length."""

    def _optimize_final_module(self) -> None:
        pass


class _AlignedStack(JITCodeLibrary):
    """Else spilled vectors straddle cache lines, or not, by the luck of each process's stack."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("nounwind")  # llvmlite prints no alignment on its own
                function.attributes.alignstack = CACHE_LINE
        super().add_ir_module(module)


def _compiler(library: type[JITCodeLibrary]) -> type[Compiler]:
    class WithLibrary(Compiler):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            self.state.library = library(self.state.targetctx.codegen(), library.__name__)
            self.state.library.enable_object_caching()

    return WithLibrary


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    dispatcher = numba.njit(
        function,
        no_cpython_wrapper=True,
        forceinline=True,
        pipeline_class=_compiler(_Unoptimised),
        **_OPTIONS,
    )
    return cast(Function, literals_as_integers(dispatcher))


def literals_as_integers(dispatcher: Any) -> Any:
    """Numba would compile a function again for each literal that it is called with."""
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: resolve(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return dispatcher


class _Cache(NullCache):
    """Numba's own numbers its files through an index, which processes may write at once."""

    def __init__(self, dispatcher: Any) -> None:
        self._kernel = f"{dispatcher.py_func.__module__}.{dispatcher.py_func.__qualname__}"
        self._codegen = dispatcher.targetctx.codegen()

    def name_of(self, signature: Any) -> str:
        return kernel_cache.entry_name(self._kernel, signature, self._codegen.magic_tuple())

    def load_overload(self, signature: Any, context: Any) -> Any:
        content = kernel_cache.load(self.name_of(signature))
        if content is None:
            return None
        # Numba would first import all that it can compile, which a finished kernel does not need.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses, which hold in this process alone
            kernel_cache.save(self.name_of(signature), serialize.dumps(compiled._reduce()))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, once for each kind of CPU."""
    dispatcher = numba.njit(function, pipeline_class=_compiler(_AlignedStack), **_OPTIONS)
    dispatcher._cache = cache = _Cache(dispatcher)
    compile_or_load = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        with kernel_cache.turn_to_compile(cache.name_of(signature)):
            return compile_or_load(signature)

    dispatcher.compile = compile_in_turn
    return cast(Function, dispatcher)
