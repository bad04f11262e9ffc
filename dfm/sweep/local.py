"""A cluster of worker processes on this machine."""

import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from dfm.errors import DfmError
from dfm.sweep.dashboard import NO_WORKER_PAGES

LOOPBACK = "127.0.0.1"
GPU_THREADS = 8  # of a worker: while one matches, the others prepare, read and write
WORKER_BYTES = 2 * 10**9
OWN_FILES, WORKER_FILES = 64, 16  # that the driver holds open: twice as many as were counted
# Dask makes glibc hand freed memory back at once, and then every temporary array faults in anew.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}
# By default Dask's watch over itself takes 5% of a core in each process. Our tasks take seconds.
UNHURRIED = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "2s",
    "distributed.scheduler.active-memory-manager.interval": "10s",
}
# Else a worker that is down 15 s after an earlier death is taken to be gone, and never restarted.
ALWAYS_RESTARTED = {"distributed.deploy.lost-worker-timeout": "1000d"}


@contextmanager
def start_local(workers: int | None, useful_workers: int, device: str) -> Iterator[LocalCluster]:
    key, threads, gpus = "distributed.nanny.pre-spawn-environ", 1, []
    fitting = max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES, useful_workers))
    if device == "cuda":
        from dfm.cuda.discovery import count_gpus

        fitting, visible = count_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else list(map(str, range(fitting)))
        threads = max(2, min(GPU_THREADS, CPU_COUNT // (workers or fitting)))
    _check_can_start(workers or fitting)
    settings = {key: dask.config.get(key) | ALLOCATOR, "dfm.gpus": gpus}
    with (
        _main_module_not_rerun(),
        _environment_restored(),
        dask.config.set(settings | UNHURRIED | ALWAYS_RESTARTED | NO_WORKER_PAGES),
        ExitStack() as stack,
    ):
        with _interrupts_held(), _naming_cause():
            cluster = LocalCluster(
                n_workers=workers or fitting,
                threads_per_worker=threads,
                memory_limit=None,
                host=LOOPBACK,
                # Dashboards listen on every interface unless told otherwise.
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=None,  # their bare servers then listen on `host`
                # A Dask port runs any code sent to it, and other users can reach loopback.
                security=True,
                preload=[__name__],
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield cluster


def _check_can_start(workers: int) -> None:
    if multiprocessing.current_process().daemon:
        raise DfmError(
            "a daemon process, as in a multiprocessing.Pool, cannot start workers: call dfm from "
            "the main process or a concurrent.futures.ProcessPoolExecutor, or give it a client"
        )
    needed = psutil.Process().num_fds() + OWN_FILES + WORKER_FILES * workers
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY or allowed >= needed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, most))
    except (ValueError, OSError) as error:
        raise DfmError(
            f"a local cluster of {workers} needs {needed} open files, and `ulimit -n` allows {most}"
        ) from error


@contextmanager
def _naming_cause() -> Iterator[None]:
    """Dask wraps it in "Nanny failed to start" and "Cluster failed to start"."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise DfmError(f"the local cluster cannot start: {cause}") from error


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C and SIGTERM wait until the cluster is whole, and so can be closed.

    Workers inherit the blocked Ctrl-C, which would otherwise end each in a traceback.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker. Ctrl-C reaches them too, but is the driver's affair."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if gpus := dask.config.get("dfm.gpus", []):
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[int(worker.name)]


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
