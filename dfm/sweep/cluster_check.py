"""One small job that tries, in order, all that a sweep needs of a cluster."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfm import __version__
from dfm.data import images
from dfm.data.manifest import Entry, Manifest
from dfm.errors import DfmError, ImageError, InputError
from dfm.faces.framing import evenly_spaced
from dfm.methods.users.code import Code, CodeReference
from dfm.remote import io_errors, is_remote
from dfm.store import location
from dfm.store.root import Store
from dfm.sweep.cluster import ClusterOptions, Connection, seconds

CHECKED_IMAGES = 8
LOOK_SECONDS = 0.2


@dataclass(frozen=True)
class Needs:
    """What the sweep would use, as far as the user has named it."""

    manifest: Manifest | None = None
    store: Path | None = None
    code: Code = field(default_factory=dict)


def check_cluster(options: ClusterOptions, needs: Needs, say: Callable[[str], None]) -> None:
    """`say` gets a line for each step that passes. The first that fails raises, with its name."""
    with ExitStack() as stack:
        with _step("connect" if options.is_address else "submit"):
            connection = stack.enter_context(options.connect(useful_workers=1))
        check = _Check(connection, needs, seconds(options.patience, "patience"))
        steps = {"start": check.start, "connect": check.connect, "dfm": check.release}
        steps |= {"code": check.code, "images": check.images, "store": check.store}
        if options.device == "cuda":
            steps["gpu"] = check.gpu
        if connection.queue:
            say(f"submit: job {connection.queue.job_ids[0]} is accepted")
        else:
            del steps["start"]
        for name, step in steps.items():
            with _step(name):
                say(f"{name}: {step()}")


@contextmanager
def _step(name: str) -> Iterator[None]:
    try:
        yield
    except io_errors(DfmError) as error:
        raise DfmError(f"the step '{name}' failed: {error}") from error


class _Check:
    """Each public method is a step, and says what it found."""

    def __init__(self, connection: Connection, needs: Needs, patience: float) -> None:
        self._client, self._queue = connection.client, connection.queue
        self._needs, self._patience = needs, patience
        self._workers: dict[str, str] = {}  # one address for each host

    def start(self) -> str:
        queue = self._queue
        assert queue is not None
        if not self._wait(lambda: queue.has_started):
            raise DfmError(
                f"after {self._patience:.0f} s the job has left no mark in the shared folder. "
                "Either it is still queued, and needs more --patience, or its node lacks that "
                f"folder; {queue.account()}"
            )
        return "the job runs, and writes to the shared folder"

    def connect(self) -> str:
        queue = self._queue
        self._wait(lambda: bool(self._client.nthreads() or (queue and queue.has_ended)))
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._workers = {facts["host"]: address for address, facts in workers.items()}
        if self._workers:
            return f"workers on {', '.join(self._workers)} reach {self._client.scheduler.address}"
        if queue and queue.has_ended:
            raise DfmError(f"the job ended before a worker connected; {queue.account()}")
        hint = (
            f". The job may be slow to begin, or need another `interface`; {queue.account()}"
            if queue
            else ""
        )
        raise DfmError(
            f"no worker reached {self._client.scheduler.address} in {self._patience:.0f} s{hint}"
        )

    def release(self) -> str:
        def installed() -> str:  # local, so that it travels as code
            import dfm.sweep.tasks

            return dfm.__version__

        for host, version in self._ask(installed).items():
            if version != __version__:
                raise DfmError(f"{host} has dfm {version}, and this machine has {__version__}")
        return f"the workers have {__version__} too"

    def code(self) -> str:
        for name, reference in self._needs.code.items():
            own = _version_of(reference)
            for host, version in self._ask(_version_of, reference).items():
                if version != own:
                    raise DfmError(f"{host} imports another version of {name}")
        if not self._needs.code:
            return "not checked; name your own with --solver or --set"
        return f"the workers import {', '.join(self._needs.code)}"

    def images(self) -> str:
        manifest = self._needs.manifest
        if manifest is None:
            return "not checked; give a SOURCE"
        entries = map(manifest.entry, evenly_spaced(len(manifest), CHECKED_IMAGES))
        own = [(entry, digest) for entry in entries if (digest := images.file_digest(entry.path))]
        if not own:
            raise InputError(f"this machine cannot read {manifest.file(0)} either")
        self._ask(_compare_images, own)
        return f"the workers read the same {len(own)} files under {manifest.folder}"

    def store(self) -> str:
        store = self._needs.store
        if store is None:
            return "not checked; give --out"
        if not location.is_vacant(store):
            Store(store)  # refuses what a run would
        folder = store
        if not is_remote(store):
            folder = next(path for path in (store, *store.parents) if path.is_dir())
        question, answer = (folder / f".{uuid.uuid4().hex}.partial" for _ in range(2))
        try:
            for host in self._workers:
                location.write(question, secret := uuid.uuid4().bytes)
                self._ask(_copy_file, question, answer, hosts=[host])
                if not (location.exists(answer) and location.read(answer) == secret):
                    raise DfmError(f"this machine does not see what {host} writes to {folder}")
        finally:
            for path in (question, answer):
                with suppress(*io_errors()):
                    location.remove(path)
        return f"the workers read and write in {folder}"

    def gpu(self) -> str:
        from dfm.cuda.discovery import first_hardware

        return ", ".join(
            f"{host} has the {gpu.name}" for host, gpu in self._ask(first_hardware).items()
        )

    def _wait(self, condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + self._patience
        while not (holds := condition()) and time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)
        return holds

    def _ask(
        self, function: Callable[..., Any], *arguments: Any, hosts: list[str] | None = None
    ) -> dict[str, Any]:
        """The answer of one worker on each host."""
        futures = {
            host: self._client.submit(function, *arguments, workers=self._workers[host], pure=False)
            for host in hosts or self._workers
        }
        answers = {}
        for host, future in futures.items():
            if not self._wait(future.done):
                hint = f"; {self._queue.account()}" if self._queue else ""
                raise DfmError(f"{host} has not answered in {self._patience:.0f} s{hint}")
            try:
                answers[host] = future.result()
            except Exception as error:  # whatever a broken installation raises
                raise DfmError(f"on {host}: {str(error) or type(error).__name__}") from error
        return answers


def _version_of(reference: CodeReference) -> int:
    return reference.traits().version


def _compare_images(expected: list[tuple[Entry, str]]) -> None:
    for entry, digest in expected:
        try:
            content = images.read_bytes(entry.path)
        except ImageError as error:
            raise DfmError(f"{entry.path}: {error}") from error
        if images.digest(content) != digest:
            raise DfmError(f"{entry.path} is another file than the driver's")


def _copy_file(source: Path, target: Path) -> None:
    if not location.exists(source):
        raise DfmError(f"{source.parent} is absent, or is another folder than the driver's")
    location.write(target, location.read(source))
