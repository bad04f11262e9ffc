"""Where a sweep runs and for how long, and the Dask client that follows from that."""

import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from dfm.defaults import DEFAULT_PATIENCE
from dfm.errors import DfmError, InputError, OutOfTimeError, StoppedError
from dfm.sweep.profiles import read_profile
from dfm.sweep.tls import keep_errors_apart

if TYPE_CHECKING:
    from distributed import Client

    from dfm.sweep.batch_queue import BatchQueue

DEVICES = ("cpu", "cuda")
WATCH_SECONDS = 1.0
Duration = str | timedelta


def seconds(duration: Duration, name: str) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    number = r"(\d+(?:\.\d+)?)"
    spelled = "".join(f"(?:{number}{unit})?" for unit in ("d", "h", "m(?:in)?", "s"))
    text = str(duration).lower().replace(" ", "")
    found = re.fullmatch(spelled, text) or re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text)
    if not (text and found):
        raise InputError(f"{name} {duration!r} must look like 90m, 1h30m, 2d or 01:30:00")
    parts = zip(found.groups(0), (86400, 3600, 60, 1), strict=True)
    return sum(float(amount) * size for amount, size in parts)


@dataclass(frozen=True)
class ClusterOptions:
    """On the user's client, at an address, by a profile, or else on a new local cluster."""

    workers: int | None = None
    cluster: str | None = None
    client: "Client | None" = None
    device: str = "cpu"
    max_time: Duration | None = None
    patience: Duration = DEFAULT_PATIENCE  # with no worker
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.workers, self.cluster, self.client)) > 1:
            raise InputError("give only one of workers, cluster and client")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be at least 1, not {self.workers}")
        if self.device not in DEVICES:
            raise InputError(f"device must be {' or '.join(DEVICES)}, not {self.device!r}")
        if self.cluster is not None and not self.is_address:
            read_profile(self.cluster)
        seconds(self.patience, "patience")
        if self.max_time is not None:
            seconds(self.max_time, "max-time")
        if self.device == "cuda" and self.cluster is None and self.client is None:
            from dfm.cuda.discovery import count_gpus

            if (self.workers or 1) > (gpus := count_gpus()):
                raise InputError(f"each worker takes a GPU, and this machine has {gpus}")

    @property
    def is_address(self) -> bool:
        return bool(re.fullmatch(r".+:\d+", str(self.cluster)))

    @contextmanager
    def connect(self, useful_workers: int) -> Iterator["Connection"]:
        from distributed import Client

        keep_errors_apart()
        with ExitStack() as stack:
            client, queue, dashboard = self.client, None, ""
            if client is None:
                scheduler: Any = self.cluster
                if self.cluster is None:
                    from dfm.sweep.local import start_local

                    local = start_local(self.workers, useful_workers, self.device)
                    scheduler = stack.enter_context(local)
                elif not self.is_address:
                    from dfm.sweep.batch_queue import start_queue

                    jobs = start_queue(read_profile(self.cluster), useful_workers, self.device)
                    queue = stack.enter_context(jobs)
                    scheduler = queue.cluster
                if not self.is_address:
                    from dfm.sweep.dashboard import guard_dashboard

                    dashboard = guard_dashboard(scheduler.scheduler)
                try:
                    client = stack.enter_context(Client(scheduler, set_as_default=False))
                except TypeError as error:  # as Dask answers a TLS address without keys
                    raise DfmError(
                        f"cannot reach a scheduler at {scheduler}: give the client's keys under "
                        f"`distributed.comm.tls` in Dask's configuration ({error})"
                    ) from error
                except (OSError, ValueError) as error:
                    raise DfmError(f"cannot reach a scheduler at {scheduler}: {error}") from error
            yield Connection(self, client, queue, dashboard or client.dashboard_link)


class Connection:
    def __init__(
        self, options: ClusterOptions, client: "Client", queue: "BatchQueue | None", dashboard: str
    ) -> None:
        self.dashboard = dashboard
        self.client, self._options, self.queue = client, options, queue
        self._last_at_work = time.monotonic()

    def watch(self) -> dict[str, int]:
        """The threads of each worker that is not paused. Raises when it is time to stop."""
        options, now = self._options, time.monotonic()
        if options.max_time is not None and now - options.started >= seconds(options.max_time, ""):
            raise OutOfTimeError(f"the time limit of {options.max_time} is reached")
        try:
            threads: dict[str, int] = self.client.sync(self.client.scheduler.ncores_running)
            paused = [name for name in self.client.nthreads() if name not in threads]
            # Dask leaves a paused worker its tasks, and no other may ever get them.
            holds_up = paused and (not threads or any(self.client.processing(paused).values()))
        except (OSError, AttributeError, RuntimeError) as error:  # as a client fails and closes
            raise StoppedError("the scheduler was lost") from error
        if self.queue is not None:
            workers = list(self.queue.cluster.scheduler.workers.values())
            self.queue.replace_ended(str(worker.name) for worker in workers)
            if not threads and self.queue.has_ended:
                raise StoppedError(f"the jobs have ended without a worker; {self.queue.account()}")
        if threads and not holds_up:
            self._last_at_work = now
        elif now - self._last_at_work >= seconds(options.patience, ""):
            if holds_up:
                raise StoppedError(
                    f"Dask has paused {paused[0]} for {options.patience}: give workers more memory"
                )
            hint = f"; {self.queue.account()}" if self.queue else ""
            raise StoppedError(f"there has been no worker for {options.patience}{hint}")
        return threads

    def as_scheduler(self) -> AbstractContextManager[Any]:
        """Dask's collections are computed on these workers, which are watched meanwhile."""
        import dask

        # A gallery's labels travel in the graph, at 16 bytes an image.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1GB"}
        return dask.config.set(quiet, scheduler=self._get)

    def _get(self, graph: Any, keys: Any, **_options: Any) -> Any:
        from distributed import futures_of

        futures = self.client.get(graph, keys, sync=False)
        for future in futures_of(futures):
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=WATCH_SECONDS)
                self.watch()
        return self.client.gather(futures)
