"""The defaults of every Numba kernel, and a disk cache that is safe on clusters."""

import hashlib
import os
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler
from platformdirs import user_cache_path

KERNEL_FOLDERS = ("features", "solvers", "scoring", "cuda")
CACHE_LINE = 64
_FEATURES = numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512bw" in (get_host_cpu_features() if _FEATURES is None else _FEATURES)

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


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, once per machine."""
    dispatcher = numba.njit(function, pipeline_class=_compiler(_AlignedStack), **_OPTIONS)
    folder = cache_folder()
    if folder is None:
        return cast(Function, dispatcher)

    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder

    compile_or_load = dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        # Numba names cache files without a lock, so two processes could swap their code.
        # The lock also lets a node's other workers load what the first one compiles.
        with FileLock(folder / f"{function.__module__}.{function.__name__}.lock"):
            return compile_or_load(signature)

    dispatcher.compile = compile_under_lock
    return cast(Function, dispatcher)


@cache
def cache_folder() -> Path | None:
    """A folder for this host and these sources, or None where none can be written.

    Numba notices an edit to a kernel's own file only, not to the files of its callees.
    """
    package = Path(__file__).parent
    sources = hashlib.sha256(numba.__version__.encode() + Path(__file__).read_bytes())
    for folder_name in KERNEL_FOLDERS:
        for path in sorted(package.glob(f"{folder_name}/**/*.py")):
            sources.update(path.read_bytes())
    base = Path(numba.config.CACHE_DIR or user_cache_path("dfm"))
    folder = base / f"{platform.node()}-{sources.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
