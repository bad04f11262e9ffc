"""From a kernel's Python source to machine code for a GPU. None of this needs a GPU."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import version
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvvm

from dfm.cuda.operations import FORMS
from dfm.files import write_durably
from dfm.jit import cache_folder, literals_as_integers

Function = Callable[..., Any]
Capability = tuple[int, int]


def retarget(kernel: Any, forms: Mapping[str, Any], step: Function) -> Function:
    """A kernel's own code, with `forms` for its operations and `step(...)` for each of its steps."""
    source = kernel.py_func
    names = source.__globals__ | forms
    for name in source.__code__.co_names:
        if name not in forms and hasattr(names.get(name), "py_func"):
            names[name] = step(names[name])
    # Numba refuses a global that hides a builtin, so `range` gets another name.
    used = tuple("short_range" if name == "range" else name for name in source.__code__.co_names)
    return FunctionType(source.__code__.replace(co_names=used), names, source.__name__)


@cache
def _device_function(step: Any) -> Function:
    function = retarget(step, FORMS, _device_function)
    return literals_as_integers(cuda.jit(function, device=True, forceinline=True))


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """numba-cuda has no option for either of these."""
    device = SimpleNamespace(compute_capability=capability)
    with (
        global_compiler_lock,
        patch.object(dispatcher, "get_current_device", lambda: device),
        # A fused multiply-add rounds once, where a CPU's kernel rounds twice.
        patch.object(nvvm, "compile_ir", partial(nvvm.compile_ir, fma=False)),
    ):
        yield


def compile_ptx(
    kernel: Any, signature: tuple[Any, ...], capability: Capability, threads: int
) -> str:
    """For blocks of up to that many threads."""
    with _compiling_for(capability):
        function = retarget(kernel, FORMS, _device_function)
        return str(cuda.compile_ptx(function, signature, cc=capability, launch_bounds=threads)[0])


def machine_code(
    kernel: Any, signature: tuple[Any, ...], capability: Capability, threads: int
) -> bytes:
    """A cubin whose one entry is named "kernel", compiled once per machine."""
    identity = kernel.__module__, kernel.__name__, signature, capability, threads
    key = hashlib.sha256(f"{identity} {version('numba-cuda')}".encode()).hexdigest()[:32]
    folder = cache_folder()
    if folder and (folder / f"{key}.cubin").exists():
        return (folder / f"{key}.cubin").read_bytes()
    ptx = compile_ptx(kernel, signature, capability, threads)
    ptx = re.sub(r"\.entry \w+\(", ".entry kernel(", ptx)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    code = bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)
    if folder:
        write_durably(folder / f"{key}.cubin", code, lambda: None)
    return code
