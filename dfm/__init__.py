"""Dense deformable face matching on large galleries."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dfm.errors import DfmError, InputError

if TYPE_CHECKING:
    from dfm.api.demo import rendered_heads
    from dfm.api.pairs import Match, match
    from dfm.api.points import landmarks
    from dfm.api.sweeps import open, resume, run, status, verify

__all__ = [
    "DfmError",
    "InputError",
    "Match",
    "landmarks",
    "match",
    "open",
    "rendered_heads",
    "resume",
    "run",
    "status",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Imported on first use: `dfm --help` and Dask's workers need none of xarray.
    if name == "__version__":
        return import_module("importlib.metadata").version("deformable-face-matching")
    if name not in __all__:
        raise AttributeError(f"module 'dfm' has no attribute {name!r}")
    modules = {"match": "pairs", "Match": "pairs", "rendered_heads": "demo", "landmarks": "points"}
    module = modules.get(name, "sweeps")
    return getattr(import_module(f"dfm.api.{module}"), name)


def __dir__() -> list[str]:
    return __all__
