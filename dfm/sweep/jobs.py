"""A task with what it must wait for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dfm.sweep.worker_state import ConfigRun, TaskResult


@dataclass(eq=False)
class Job:
    run: ConfigRun  # of its config, or of the first of several
    function: Callable[..., TaskResult]
    arguments: tuple[Any, ...]
    after: Sequence["Job"] = ()
    then: Callable[[], Iterator["Job"]] = field(default=lambda: iter(()))  # once it has succeeded
    worker: str | None = None

    def __str__(self) -> str:
        return f"{self.function.__name__} of {self.run.config.name}"
