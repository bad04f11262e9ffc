"""What a class without a file consists of, in a form that is the same in every process.

Its pickle will not do: that holds a random id, and the file names of a notebook's cells.
"""

import hashlib
import inspect
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, np.generic)


def fingerprint(kind: type) -> bytes:
    """Of its code, and of the functions, classes and plain data of its module that it uses."""
    return repr(list(_Walk(kind.__module__).parts(kind))).encode()


class _Walk:
    def __init__(self, module: str) -> None:
        self._module = module
        self._seen: dict[int, Any] = {}  # it keeps the objects, so that their ids stay theirs

    def parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, set | frozenset):
            yield from sorted(str(list(self.parts(member))) for member in value)
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, tuple) or id(value) not in self._seen:
            self._seen[id(value)] = value
            yield type(value).__name__
            for member in self._members(value):
                yield from self.parts(member)

    def _members(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if not inspect.isclass(value) and hasattr(value, "__wrapped__"):  # as Numba's functions
            return [value.__wrapped__]
        if getattr(value, "__module__", None) != self._module:
            return [getattr(value, "__name__", None)]
        if isinstance(value, FunctionType):
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, used, closed_over]
        if inspect.isclass(value):
            own = {key: member for key, member in vars(value).items() if _counts(key, member)}
            return [value.__bases__, own]
        return [type(value), getattr(value, "__dict__", None)]


def _names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]


def _counts(key: str, member: Any) -> bool:
    """Python's own entries hold line numbers and caches. One that makes annotations sees those."""
    is_method = isinstance(member, FunctionType) and key != "__annotate_func__"
    return is_method or not key.startswith("__")
