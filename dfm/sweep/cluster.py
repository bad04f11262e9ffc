"""The Dask client that a sweep runs on."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from dfm.errors import DfmError, InputError

if TYPE_CHECKING:
    from distributed import Client

LOOPBACK = "127.0.0.1"
WORKER_BYTES = 2 * 10**9
# Dask makes glibc hand freed memory back at once, and then every temporary array faults in anew.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}


@dataclass(frozen=True)
class Venue:
    """Where a sweep runs: on the user's client, at an address, or on a new local cluster."""

    workers: int | None = None
    cluster: str | None = None
    client: "Client | None" = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.cluster, self.client)) > 1:
            raise InputError("give only one of workers, cluster and client")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be at least 1, not {self.workers}")
        if self.cluster is not None and not self.cluster.rpartition(":")[2].isdigit():
            raise InputError(f"cluster {self.cluster!r} is not an address like tcp://host:8786")

    @contextmanager
    def connect(self, useful_workers: int) -> Iterator["Client"]:
        import dask
        from distributed import Client, LocalCluster
        from distributed.system import MEMORY_LIMIT

        if self.client is not None:
            yield self.client
        elif self.cluster is not None:
            try:
                client = Client(self.cluster, set_as_default=False)
            except (OSError, ValueError) as error:
                raise DfmError(f"cannot reach a scheduler at {self.cluster}: {error}") from error
            with client:
                yield client
        else:
            from dask.system import CPU_COUNT

            key = "distributed.nanny.pre-spawn-environ"
            fitting = max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES, useful_workers))
            with (
                _main_module_not_rerun(),
                _environment_restored(),
                dask.config.set({key: dask.config.get(key) | ALLOCATOR}),
                LocalCluster(
                    n_workers=self.workers or fitting,
                    threads_per_worker=1,
                    memory_limit=None,
                    host=LOOPBACK,
                    # Dashboards listen on every interface unless told otherwise.
                    dashboard_address=f"{LOOPBACK}:0",
                    worker_dashboard_address=f"{LOOPBACK}:0",
                    # A Dask port runs any code sent to it, and other users can reach loopback.
                    security=True,
                    preload=[__name__],
                    silence_logs=logging.CRITICAL,
                ) as cluster,
                Client(cluster, set_as_default=False) as client,
            ):
                yield client


def dask_setup(_worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C reaches them too, but is the driver's affair."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets its workers' variables, such as one BLAS thread, in the calling process."""
    before = set(os.environ)
    try:
        yield
    finally:
        for name in set(os.environ) - before:
            del os.environ[name]


@contextmanager
def _main_module_not_rerun() -> Iterator[None]:
    """Let a script without `if __name__ == "__main__"` start workers.

    A spawned process imports its parent's script, unless that is a module named `__main__`.
    Our tasks need nothing from the script.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
