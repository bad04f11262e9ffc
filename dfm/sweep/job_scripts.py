"""What a batch job asks of its scheduler, and what it does before it starts its workers."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dfm.sweep.dashboard import NO_WORKER_PAGES
from dfm.sweep.local import ALLOCATOR, LOOPBACK, UNHURRIED
from dfm.sweep.profiles import Profile

ORPHAN_SECONDS = 60  # a worker that finds no scheduler for so long ends its job
STARTED, ENDED = "started-", "ended-"  # each job leaves these marks in the private folder
# Our workers hold no results that Dask could spill, so a paused one would never go on.
NEVER_PAUSED = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}

# Variables that describe the driver's host, login or job. A worker's job has its own.
_OF_HOST = re.compile(
    r"(SLURM|SLURMD|PBS|SGE|LSB|SSH|DBUS|BASH|XDG_SESSION)_.*"
    r"|HOME|USER|LOGNAME|SHELL|HOST|HOSTNAME|PWD|OLDPWD|SHLVL|_|SHELLOPTS|BASHOPTS|E?UID|PPID"
    r"|TMP|TEMP|TMPDIR|DISPLAY|XDG_RUNTIME_DIR|KRB5CCNAME|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|JOB_(ID|NAME|SCRIPT)|ENVIRONMENT|QUEUE|REQUEST|PE|PE_HOSTFILE|N(CPUS|SLOTS|HOSTS|QUEUES)"
)


@dataclass(frozen=True)
class Folders:
    """Both are seen by all nodes."""

    logs: Path
    private: Path  # only its owner can enter it, and it goes when the run ends


def job_options(profile: Profile, folders: Folders, device: str) -> dict[str, Any]:
    """The keywords of dask-jobqueue's clusters."""
    hours, minutes = divmod(profile.wall_minutes, 60)
    # Staggered, so that the jobs do not all return to the queue at once.
    stagger = profile.retire_seconds // 4
    lifetime = 60 * profile.wall_minutes - profile.retire_seconds - stagger
    common = {
        "job_name": "dfm",
        "cores": profile.cores,
        "processes": 1 if device == "cuda" else profile.cores,
        "memory": f"{profile.megabytes}MB",
        "walltime": f"{hours:02}:{minutes:02}" + ("" if profile.scheduler == "lsf" else ":00"),
        "queue": profile.queue,
        "interface": profile.interface,
        "python": shlex.quote(sys.executable),
        "log_directory": str(folders.logs),
        "death_timeout": ORPHAN_SECONDS,
        "job_script_prologue": _prologue(profile, folders.private),
        "worker_extra_args": [
            *("--lifetime", f"{lifetime}s", "--lifetime-stagger", f"{stagger}s"),
            *("--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"),
        ],
    }
    requests = {"slurm": _slurm, "pbs": _pbs, "sge": _sge, "lsf": _lsf}
    return common | requests[profile.scheduler](profile, folders)


def _slurm(profile: Profile, _folders: Folders) -> dict[str, Any]:
    return {"account": profile.account, "job_extra_directives": list(profile.directives)}


def _pbs(profile: Profile, _folders: Folders) -> dict[str, Any]:
    """Beside `select`, PBS refuses a host's resources in any other `-l`."""
    chunk = "select=1", f"ncpus={profile.cores}", f"mem={profile.megabytes}mb", *profile.resources
    return {
        "account": profile.account,
        "resource_spec": ":".join(chunk),
        "job_extra_directives": ["-S /bin/bash", *profile.directives],
    }


def _sge(profile: Profile, folders: Folders) -> dict[str, Any]:
    """A queue's default shell is csh, whatever the script's first line says. Memory is by slot."""
    return {
        "project": profile.account,
        "resource_spec": f"{profile.memory_resource}={profile.megabytes // profile.cores}M",
        # A job whose working folder is not on its node never starts.
        "job_directives_skip": ["#$ -cwd"],
        "job_extra_directives": ["-S /bin/bash", f"-wd {folders.logs}", *profile.directives],
    }


def _lsf(profile: Profile, _folders: Folders) -> dict[str, Any]:
    """`-M` limits memory, and `rusage` reserves it. Without units, both would take the site's."""
    memory = [f"-M {profile.megabytes}MB"]
    if not any("rusage" in directive for directive in profile.directives):
        memory.append(f'-R "rusage[mem={profile.megabytes}MB/host]"')
    return {
        "project": profile.account,
        "use_stdin": False,  # which would discard the reason of a refusal: see `batch_queue`
        "job_directives_skip": ["#BSUB -M"],
        "job_extra_directives": [*memory, *profile.directives],
    }


def _prologue(profile: Profile, private: Path) -> list[str]:
    started, ended = (f'{private}/{mark}"$HOSTNAME-$$"' for mark in (STARTED, ENDED))
    lines = [f"touch {started}", f"trap 'touch {ended} 2> /dev/null' EXIT"]
    if profile.scheduler in ("pbs", "sge"):  # the others pass both on by themselves
        lines.append(f". {_save_surroundings(private)}")
    settings = UNHURRIED | NO_WORKER_PAGES | NEVER_PAUSED
    variables = ALLOCATOR | {_variable(key): value for key, value in settings.items()}
    return [*lines, *_exports(variables), *profile.prologue]


def _save_surroundings(private: Path) -> Path:
    """The driver's variables and working folder. With `-V`, `qstat` would show others its keys."""
    names = (name for name in os.environ if name.isascii() and name.isidentifier())
    variables = {name: os.environ[name] for name in names if not _OF_HOST.fullmatch(name)}
    lines = [*_exports(variables), f"cd {shlex.quote(str(Path.cwd()))}", ""]
    path = private / "surroundings.sh"
    path.touch(0o600)
    path.write_bytes(os.fsencode("\n".join(lines)))
    return path


def _exports(variables: Mapping[str, object]) -> list[str]:
    return [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]


def _variable(key: str) -> str:
    """The environment variable for a key of Dask's configuration."""
    return "DASK_" + key.upper().replace(".", "__").replace("-", "_")
