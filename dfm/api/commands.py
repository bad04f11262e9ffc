"""The command that would start a run again, for the store's record."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dfm.data.names import from_system
from dfm.data.source import Source
from dfm.methods.configs import spell
from dfm.methods.users.code import Named, refer_to
from dfm.remote import is_remote, reached_path
from dfm.sweep.narrowing import PairSelection


def run_command(
    source: Source,
    solvers: Sequence[Named],
    preset: str | None,
    settings: Mapping[str, Sequence[Any]],
    wanted: PairSelection | None,
    model: Any,
) -> tuple[str, ...]:
    """With all that affects a result, and so without the store, the cluster or `--where`."""
    options: list[tuple[str, Any]] = [("solver", _typed(solver)) for solver in solvers]
    options.append(("preset", preset))
    options += [("set", f"{key}={','.join(map(_typed, own))}") for key, own in settings.items()]
    options += [
        (key.replace("_", "-"), own) for key, own in vars(wanted or PairSelection()).items()
    ]
    options.append(("model", model and (model if is_remote(model) else reached_path(model))))
    return tuple(map(from_system, ("dfm", "run", *source.words, *_given(options))))


def _typed(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return refer_to(value).name if isinstance(value, type) else spell(value)


def _given(options: Sequence[tuple[str, Any]]) -> Iterator[str]:
    for name, value in options:
        if value is not None:
            yield from (f"--{name}", str(value))
