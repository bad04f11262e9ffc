"""Workers as jobs of SLURM, PBS, SGE or LSF, replaced as they retire."""

import asyncio
import importlib
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from distributed import Security, Status

from dfm.errors import DfmError, InputError
from dfm.sweep.job_scripts import ENDED, STARTED, Folders, job_options
from dfm.sweep.local import LOOPBACK, UNHURRIED
from dfm.sweep.profiles import Profile, plain

ROLES = ("client", "scheduler", "worker")
ANSWER_SECONDS = 20  # for a scheduler to say what a job is doing
LOG_LINES = 30  # at the end, among which is the cause of a job's end
COMPLAINT = re.compile(r"(?i)error|fatal|not found|memory")
CLOCK_SLACK_SECONDS = 300  # between the driver and the file server


@dataclass(frozen=True)
class BatchSystem:
    cluster: str  # dask-jobqueue's class
    submit: str  # a shell command on the script "$0"
    accepted: str  # matches the line of its answer that has the job's id. Sites add others
    describe: tuple[str, ...]  # a command that takes a job's id
    state: str  # matches the lines of its answer that say why a job waits


SYSTEMS = {
    "slurm": BatchSystem(
        cluster="SLURMCluster",
        submit='sbatch "$0"',
        accepted=r"(?m)^(Submitted batch job )?(?P<job_id>\d+)(;\S+| on cluster \S+)?\s*$",
        describe=("squeue", "-h", "-o", "%T %r", "-j"),
        state=r".+",
    ),
    "pbs": BatchSystem(
        cluster="PBSCluster",
        submit='qsub "$0"',
        accepted=r"(?m)^(?P<job_id>\d+)(\.\S+)?\s*$",
        describe=("qstat", "-f", "-w"),
        state=r"(?:job_state|comment) =.+",
    ),
    "sge": BatchSystem(
        cluster="SGECluster",
        submit='qsub "$0"',
        accepted=r"(?m)^(Your job )?(?P<job_id>\d+)( \(|\s*$)",
        describe=("qstat", "-j"),
        state=r"(?:error reason|scheduling info).+(?:\n\s.+)*",
    ),
    "lsf": BatchSystem(
        cluster="LSFCluster",
        submit='bsub < "$0"',  # it reads directives only from its standard input
        accepted=r"Job <(?P<job_id>\d+)>",
        describe=("bjobs", "-noheader", "-p"),
        state=r".+",
    ),
}


def cluster_class(profile: Profile) -> Any:
    if threading.current_thread() is not threading.main_thread():
        raise DfmError("a cluster profile can only be started from the main thread")
    handler = signal.getsignal(signal.SIGINT)
    module = importlib.import_module("dask_jobqueue")  # which makes Ctrl-C exit with status 0
    signal.signal(signal.SIGINT, handler)
    system = SYSTEMS[profile.scheduler]
    kind = getattr(module, system.cluster)

    class Job(kind.job_cls):  # type: ignore[name-defined]
        # Ctrl-C must not cut off the answer, or the job could never be cancelled.
        submit_command = shlex.join(["sh", "-c", f"trap '' INT; exec {system.submit}"])
        job_id_regexp = system.accepted

    return type(kind.__name__, (kind,), {"job_cls": Job})


class BatchQueue:
    def __init__(self, cluster: Any, system: BatchSystem, folders: Folders) -> None:
        self.cluster, self._system, self._folders = cluster, system, folders
        self.job_ids: list[str] = []  # of all that were submitted
        self._working: set[str] = set()
        self._began = time.time()

    def submit(self, jobs: int, ended: Collection[str] = ()) -> None:
        """Keep so many, of which some take the place of those that have `ended`."""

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
                    elif job.job_id and job.job_id not in self.job_ids:
                        self.job_ids.append(job.job_id)

        async def despite_ctrl_c() -> None:
            await asyncio.shield(submit())  # closing waits for it, and then cancels the jobs

        try:
            self.cluster.sync(despite_ctrl_c)
        except (RuntimeError, ValueError) as error:  # the latter if it gave no id, but status 0
            answer = re.split(r"stdout:|output is:", str(error))[-1].replace("stderr:", "")
            reason = " ".join(answer.split())
            raise DfmError(f"the batch scheduler refused a job: {reason}") from error

    def replace_ended(self, worker_names: Iterable[str]) -> None:
        """A job that has had workers and now has none has ended. Dask does not notice that."""
        jobs, names = set(self.cluster.worker_spec), set(worker_names)
        working = jobs & (names | {name.rpartition("-")[0] for name in names})
        ended, self._working = self._working - working, working
        if ended:
            self.submit(len(jobs), ended)

    @property
    def has_started(self) -> bool:
        return self._count(STARTED) > 0

    @property
    def has_ended(self) -> bool:
        """Whether every job has, as far as they could say so."""
        return self._count(ENDED) >= len(self.job_ids)

    def _count(self, mark: str) -> int:
        return sum(1 for _ in self._folders.private.glob(f"{mark}*"))

    def account(self) -> str:
        """What the scheduler and the log say of the newest job."""
        job = self.job_ids[-1]
        sayings = {"the scheduler says": self._state(job), "its log says": self._log_end(job)}
        said = "".join(f"{who} '{text}'; " for who, text in sayings.items() if text)
        return f"of job {job}, {said}" * bool(said) + f"see the logs in {self._folders.logs}"

    def _state(self, job: str) -> str:
        with suppress(OSError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [*self._system.describe, job],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=ANSWER_SECONDS,
            )
            return " ".join(" ".join(re.findall(self._system.state, answer.stdout)).split())
        return ""

    def _log_end(self, job: str) -> str:
        """Errors have the last word, where they have a file of their own."""
        logs = (log for log in self._folders.logs.iterdir() if job in re.findall(r"\d+", log.name))
        for log in sorted(logs, key=lambda log: log.suffix not in (".err", ".ER")):
            with suppress(OSError):
                if log.stat().st_mtime > self._began - CLOCK_SLACK_SECONDS:  # ids are used again
                    lines = log.read_text(errors="replace").strip().splitlines()
                    if lines:
                        complaints = filter(COMPLAINT.search, reversed(lines[-LOG_LINES:]))
                        return next(complaints, lines[-1]).strip()
        return ""


def _temporary_keys(folder: Path) -> Security:
    """In files, for the jobs to read. One self-signed certificate serves every role."""
    made, files = Security.temporary(), dict[str, str]()
    for part, text in (("key", made.tls_worker_key), ("cert", made.tls_worker_cert)):
        (folder / part).touch(0o600)
        (folder / part).write_text(text)
        files |= {f"tls_{role}_{part}": str(folder / part) for role in ROLES}
    return Security(require_encryption=True, tls_ca_file=str(folder / "cert"), **files)


def _shared_folder(profile: Profile) -> Path:
    """By default in HOME, or in the working folder if HOME is absent or full."""
    names = [profile.shared_folder] if profile.shared_folder else ["~/.cache/dfm", ".dfm"]
    problem: object = "there is no such home"
    for name in map(os.path.expanduser, names):
        if name.startswith("~"):
            continue
        try:
            folder = Path(plain(str(Path(name).resolve())))
            (folder / "logs").mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(b"\n")
                probe.flush()
                os.fsync(probe.fileno())
        except (OSError, ValueError) as error:
            problem = error
        else:
            return folder
    raise InputError(f"the profile's shared_folder cannot be {' or '.join(names)}: {problem}")


@contextmanager
def start_queue(profile: Profile, useful_workers: int, device: str) -> Iterator[BatchQueue]:
    system = SYSTEMS[profile.scheduler]
    if not shutil.which(program := system.submit.split()[0]):
        raise InputError(f"this machine has no {program} to submit jobs with")
    shared = _shared_folder(profile)
    with tempfile.TemporaryDirectory(
        prefix="keys-", dir=shared, ignore_cleanup_errors=True
    ) as keys:
        folders = Folders(logs=shared / "logs", private=Path(keys))
        with dask.config.set(UNHURRIED), _cluster(profile, folders, device) as cluster:
            queue = BatchQueue(cluster, system, folders)
            queue.submit(min(profile.jobs, -(-useful_workers // profile.cores)))
            yield queue


def _cluster(profile: Profile, folders: Folders, device: str) -> Any:
    try:
        return cluster_class(profile)(
            security=_temporary_keys(folders.private),
            scheduler_options={"dashboard_address": f"{LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
            **job_options(profile, folders, device),
        )
    except RuntimeError as error:  # as for an `interface` that this host lacks
        raise DfmError(f"Dask's scheduler cannot start: {error.__cause__ or error}") from error
