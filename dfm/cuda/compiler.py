"""From a kernel's Python source to machine code for a GPU. None of this needs a GPU."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvvm

from dfm import kernel_cache
from dfm.cuda.operations import FORMS
from dfm.cuda.retarget import Function, retarget
from dfm.jit import literals_as_integers

Capability = tuple[int, int]


@cache
def _device_function(step: Any) -> Function:
    function = retarget(step, FORMS, _device_function)
    return literals_as_integers(cuda.jit(function, device=True, forceinline=True))


@contextmanager
def _swapped(module: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, replacement)
    try:
        yield
    finally:
        setattr(module, name, original)


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """numba-cuda 0.30 has no option for either of these. The lock keeps other compilations out."""
    # Device functions ignore the kernel's `cc` and ask the driver, which needs a GPU.
    device = SimpleNamespace(compute_capability=capability)
    # A fused multiply-add rounds once, where a CPU's kernel rounds twice. NVVM fuses by default.
    compile_unfused = partial(nvvm.compile_ir, fma=False)
    with (
        global_compiler_lock,
        _swapped(dispatcher, "get_current_device", lambda: device),
        _swapped(nvvm, "compile_ir", compile_unfused),
    ):
        yield


def compile_ptx(
    kernel: Any, signature: tuple[Any, ...], capability: Capability, threads: int
) -> str:
    """For blocks of up to that many threads."""
    with _compiling_for(capability):
        function = retarget(kernel, FORMS, _device_function)
        return str(cuda.compile_ptx(function, signature, cc=capability, launch_bounds=threads)[0])


def assemble(ptx: str, capability: Capability) -> bytes:
    """A cubin whose one entry is named "kernel"."""
    source = ObjectCode.from_ptx(re.sub(r"\.entry \w+\(", ".entry kernel(", ptx).encode())
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(source, options=options).link("cubin").code)


def machine_code(
    kernel: Any, signature: tuple[Any, ...], capability: Capability, threads: int
) -> bytes:
    """Compiled once for each kind of GPU."""
    identity = signature, capability, threads, version("numba-cuda")
    name = kernel_cache.entry_name(f"{kernel.__module__}.{kernel.__name__}", *identity)
    with kernel_cache.turn_to_compile(name):
        if (code := kernel_cache.load(name)) is None:
            code = assemble(compile_ptx(kernel, signature, capability, threads), capability)
            kernel_cache.save(name, code)
    return code
