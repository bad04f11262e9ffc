"""Feeding jobs to a cluster, a bounded number at a time."""

import errno
import time
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from weakref import WeakSet

from distributed import Future, KilledWorker
from distributed.protocol import pickle

from dfm.errors import DfmError, StoppedError
from dfm.remote import io_errors
from dfm.sweep.cluster import WATCH_SECONDS, Connection
from dfm.sweep.jobs import Job
from dfm.sweep.tasks import perform
from dfm.sweep.worker_state import ConfigRun, TaskResult

JOBS_PER_THREAD = 4
MOST_TRANSIENT_ERRORS = 50  # in a row: by then the fault is not a passing one


class Driver:
    def __init__(self, connection: Connection, advance: Callable[[str, TaskResult], None]) -> None:
        """`advance` is told of each finished task, with its config's name."""
        self._connection, self._client, self._advance = connection, connection.client, advance
        self._flying: dict[Job, Future] = {}
        self._finished: SimpleQueue[Job] = SimpleQueue()
        self._lost: WeakSet[Job] = WeakSet()
        self._follow_ups: deque[Job] = deque()
        self._in_a_row = 0
        self.transient_errors: list[str] = []  # the faults that left work pending
        self.failed_pairs: list[str] = []  # one from each job that had any

    def run(self, jobs: Iterator[Job], meanwhile: Callable[[], object] | None = None) -> None:
        """Run the jobs, and those that follow from them. `meanwhile` is called once some run."""
        looked, threads = -WATCH_SECONDS, 0
        try:
            while True:
                if time.monotonic() - looked >= WATCH_SECONDS:
                    workers, looked = self._connection.watch(), time.monotonic()
                    threads = sum(workers.values())
                    self._free_jobs_of_lost(workers)
                self._top_up(jobs, JOBS_PER_THREAD * max(2, threads))
                if not self._flying:
                    return
                if meanwhile:
                    meanwhile()
                    meanwhile = None
                with suppress(Empty):
                    self._collect(self._finished.get(timeout=WATCH_SECONDS))
        finally:
            if self._flying and self._client.status == "running":
                with suppress(OSError):
                    self._client.cancel(list(self._flying.values()))

    def _top_up(self, jobs: Iterator[Job], window: int) -> None:
        while len(self._flying) < window:
            job = self._follow_ups.popleft() if self._follow_ups else next(jobs, None)
            if job is None:
                return
            if any(earlier in self._lost for earlier in job.after):
                self._lost.add(job)
                continue
            needs = [self._flying[earlier] for earlier in job.after if earlier in self._flying]
            self._flying[job] = future = self._client.submit(
                _perform_packed,
                job.run,
                job.function,
                zlib.compress(pickle.dumps(job.arguments), level=1),
                *needs,
                key=f"{job.function.__name__}-{uuid.uuid4().hex}",
                workers=job.worker,
                allow_other_workers=job.worker is not None,
            )
            job.arguments = ()  # later jobs may name it for as long as the run lasts
            future.add_done_callback(lambda _, job=job: self._finished.put(job))

    def _free_jobs_of_lost(self, workers: Collection[str]) -> None:
        """If no worker is left at that moment, Dask never gives them to one that joins later."""
        for job in [job for job in self._flying if job.worker and job.worker not in workers]:
            with suppress(OSError):  # the next look reports a lost scheduler
                self._flying.pop(job).cancel()
            self._follow_ups.append(replace(job, worker=None))

    def _collect(self, job: Job) -> None:
        if job not in self._flying:  # it has been freed
            return
        try:
            result = self._flying.pop(job).result()
        except CancelledError as error:
            raise StoppedError("the scheduler was lost") from error
        except io_errors(KilledWorker, MemoryError) as error:
            self._lost.add(job)
            self.transient_errors.append(_transient_error(job, error))
            self._in_a_row += 1
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if full or self._in_a_row >= MOST_TRANSIENT_ERRORS:
                raise StoppedError(self.transient_errors[-1]) from error
            return
        except ImportError as error:
            raise DfmError(f"a worker lacks a package: {error}") from error
        self._in_a_row = 0
        if result.transient_error:
            self.transient_errors.append(result.transient_error)
        if result.failed_pair:
            self.failed_pairs.append(result.failed_pair)
        self._advance(job.run.config.name, result)
        self._follow_ups.extend(job.then(result))


def _perform_packed(
    run: ConfigRun, task: Callable[..., TaskResult], arguments: bytes, *after: TaskResult
) -> TaskResult:
    """A scheduler logs its last 1,000 messages to each worker, with the tasks in them.

    As objects, the arguments would keep 1.4 kB there for each image.
    """
    return perform(run, task, pickle.loads(zlib.decompress(arguments)), *after)


def _transient_error(job: Job, error: Exception) -> str:
    if isinstance(error, KilledWorker):
        return f"a task keeps killing its worker ({job})"
    return f"a worker ran out of memory ({job})" if isinstance(error, MemoryError) else str(error)
