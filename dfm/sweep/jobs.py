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
    then: Callable[[TaskResult], Iterator["Job"]] = field(default=lambda _: iter(()))  # on success
    worker: str | None = None  # only for a job that has no arguments, and that none waits for

    def __str__(self) -> str:
        return f"{self.function.__name__} of {self.run.config.name}"
