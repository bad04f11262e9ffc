"""The same kernel source, with other forms of its operations."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

Function = Callable[..., Any]


def retarget(kernel: Any, forms: Mapping[str, Any], step: Function) -> Function:
    """A kernel's own code, with `forms` for its operations and `step(...)` for its steps."""
    source = kernel.py_func
    names = source.__globals__ | forms
    for name in source.__code__.co_names:
        if name not in forms and hasattr(names.get(name), "py_func"):
            names[name] = step(names[name])
    # Numba refuses a global that hides a builtin, so `range` gets another name.
    used = tuple("short_range" if name == "range" else name for name in source.__code__.co_names)
    return FunctionType(source.__code__.replace(co_names=used), names, source.__name__)
