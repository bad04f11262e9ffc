"""Workers as jobs of SLURM, PBS, SGE or LSF, replaced as they retire."""

import importlib
import logging
import shlex
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Security, Status

from dfm.errors import DfmError, InputError
from dfm.sweep.dashboard import NO_WORKER_PAGES
from dfm.sweep.local import ALLOCATOR, LOOPBACK, UNHURRIED
from dfm.sweep.profiles import Profile, plain

SUBMITTERS = {"slurm": "sbatch", "pbs": "qsub", "sge": "qsub", "lsf": "bsub"}
ROLES = ("client", "scheduler", "worker")
ORPHAN_SECONDS = 60  # a worker that finds no scheduler for so long ends its job


def cluster_class(profile: Profile) -> Any:
    if threading.current_thread() is not threading.main_thread():
        raise DfmError("a cluster profile can only be started from the main thread")
    handler = signal.getsignal(signal.SIGINT)
    module = importlib.import_module("dask_jobqueue")  # which makes Ctrl-C exit with status 0
    signal.signal(signal.SIGINT, handler)
    classes = module.SLURMCluster, module.PBSCluster, module.SGECluster, module.LSFCluster
    return dict(zip(SUBMITTERS, classes, strict=True))[profile.scheduler]


def job_options(profile: Profile, logs: Path, device: str) -> dict[str, Any]:
    hours, minutes = divmod(profile.wall_minutes, 60)
    # Staggered, so that the jobs do not all return to the queue at once.
    stagger = profile.retire_seconds // 4
    lifetime = 60 * profile.wall_minutes - profile.retire_seconds - stagger
    megabytes = round(1000 * profile.memory_gb)
    settings = UNHURRIED | NO_WORKER_PAGES
    options = {
        "job_name": "dfm",
        "cores": profile.cores,
        "processes": 1 if device == "cuda" else profile.cores,
        "memory": f"{megabytes}MB",
        "walltime": f"{hours:02}:{minutes:02}" + ("" if profile.scheduler == "lsf" else ":00"),
        "queue": profile.queue,
        "account" if profile.scheduler in ("slurm", "pbs") else "project": profile.account,
        "interface": profile.interface,
        "python": shlex.quote(sys.executable),
        "log_directory": str(logs),
        "death_timeout": ORPHAN_SECONDS,
        "job_extra_directives": list(profile.directives),
        "job_script_prologue": [
            *(f"export {name}={value}" for name, value in ALLOCATOR.items()),
            *(f"export {_variable(key)}={value}" for key, value in settings.items()),
            *profile.prologue,
        ],
        "worker_extra_args": [
            *("--lifetime", f"{lifetime}s", "--lifetime-stagger", f"{stagger}s"),
            *("--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"),
        ],
    }
    if profile.scheduler == "sge":  # dask-jobqueue asks it for no memory
        options["resource_spec"] = f"m_mem_free={megabytes // profile.cores}M"
    return options


def _variable(key: str) -> str:
    """The environment variable for a key of Dask's configuration."""
    return "DASK_" + key.upper().replace(".", "__").replace("-", "_")


class BatchQueue:
    def __init__(self, cluster: Any, jobs: int, logs: Path) -> None:
        self.cluster, self.logs = cluster, logs
        self._started: set[str] = set()
        self._submit(jobs)

    def replace_ended(self, worker_names: Iterable[str]) -> None:
        """A job that has had workers and now has none has ended. Dask does not notice that."""
        jobs, names = set(self.cluster.worker_spec), set(worker_names)
        running = jobs & (names | {name.rpartition("-")[0] for name in names})
        ended, self._started = self._started - running, running
        if ended:
            self._submit(len(jobs), ended)

    def _submit(self, jobs: int, ended: Collection[str] = ()) -> None:
        async def submit() -> None:
            # In this order, so that no new job gets the name of an old one.
            self.cluster.scale(jobs=jobs + len(ended))
            for name in ended:
                self.cluster.worker_spec.pop(name, None)
            try:
                await self.cluster  # at once, or a refusal would only be logged
            finally:
                for job in self.cluster.workers.values():
                    if job.status == Status.created:  # the cluster could not close with it so
                        job.status = Status.failed

        try:
            self.cluster.sync(submit)
        except RuntimeError as error:
            reason = str(error).rpartition("stderr:")[2].strip()
            raise DfmError(f"the batch scheduler refused a job: {reason}") from error


def _temporary_keys(folder: Path) -> Security:
    """In files, for the jobs to read. One self-signed certificate serves every role."""
    made, files = Security.temporary(), dict[str, str]()
    for part, text in (("key", made.tls_worker_key), ("cert", made.tls_worker_cert)):
        (folder / part).touch(0o600)
        (folder / part).write_text(text)
        files |= {f"tls_{role}_{part}": str(folder / part) for role in ROLES}
    return Security(require_encryption=True, tls_ca_file=str(folder / "cert"), **files)


@contextmanager
def start_queue(profile: Profile, useful_workers: int, device: str) -> Iterator[BatchQueue]:
    if not shutil.which(SUBMITTERS[profile.scheduler]):
        raise InputError(f"this machine has no {SUBMITTERS[profile.scheduler]} to submit jobs with")
    shared = Path(profile.shared_folder).expanduser().resolve()
    try:
        plain(str(shared))
    except ValueError as error:
        raise InputError(f"the profile's shared_folder: {error}") from error
    logs = shared / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=shared) as keys,  # only its owner can enter
        dask.config.set(UNHURRIED),
        cluster_class(profile)(
            security=_temporary_keys(Path(keys)),
            scheduler_options={"dashboard_address": f"{LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
            **job_options(profile, logs, device),
        ) as cluster,
    ):
        yield BatchQueue(cluster, min(profile.jobs, -(-useful_workers // profile.cores)), logs)
