"""Compiled kernels on disk. Where that cannot be read, written or locked, they are compiled anew.

Hosts share one folder. An entry's name says all that its code depends on, the CPU included, so
whoever writes it writes an equal one, and a lock only saves time.
"""

import fcntl
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
from platformdirs import user_cache_path

from dfm import shared_disk
from dfm.files import write_durably

KERNEL_SOURCES = ("jit.py", *(f"{n}/**/*.py" for n in ("features", "solvers", "scoring", "cuda")))
DIGEST_BYTES = 32
LONGEST_WAIT_SECONDS = 120  # for another process's compilation: several times the slowest kernel's
LOOK_SECONDS = 0.05
DAY_SECONDS = 86400
KEPT_DAYS = 30  # of a folder that no process has used

# Other programs may share NUMBA_CACHE_DIR. Every folder of ours has such a name and such a lock.
_OUR_FOLDER, _OUR_LOCKS = re.compile(r".+-[0-9a-f]{16}"), "dfm.*.lock"
_LAST_USE = "dfm.used.lock"


def entry_name(kernel: str, *identity: object) -> str:
    return f"{kernel}.{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"


def load(name: str) -> bytes | None:
    """None if it is absent or damaged."""
    if folder := cache_folder():
        with suppress(OSError):
            stored = shared_disk.read_bytes(folder / name)
            digest, content = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
            return content if hashlib.sha256(content).digest() == digest else None
    return None


def save(name: str, content: bytes) -> None:
    if folder := cache_folder():
        with suppress(OSError):
            write_durably(folder / name, hashlib.sha256(content).digest() + content)


@contextmanager
def turn_to_compile(name: str) -> Iterator[None]:
    """Wait while another process compiles the entry, since loading that is far quicker."""
    with ExitStack() as stack:
        folder = cache_folder()
        if folder and load(name) is None and _takes_entries(folder):
            with suppress(OSError):  # as on a file system without locks
                lock = stack.enter_context((folder / f"{name}.lock").open("ab"))
                deadline = time.monotonic() + LONGEST_WAIT_SECONDS
                while not (_take(lock.fileno()) or load(name) or time.monotonic() > deadline):
                    time.sleep(LOOK_SECONDS)
        yield


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@cache
def _takes_entries(folder: Path) -> bool:
    """If not, as over a quota, processes would wait for each other in vain."""
    try:
        write_durably(folder / _LAST_USE, b"\n")
    except OSError:
        return False
    return True


@cache
def cache_folder() -> Path | None:
    """The folder for these sources. Numba's own cache misses edits to a kernel's callees."""
    try:
        base = Path(numba.config.CACHE_DIR).absolute() if numba.config.CACHE_DIR else None
        base = base or user_cache_path("dfm")
    except RuntimeError:  # the user has no home
        return None
    if not base.is_absolute():
        return None
    versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
    sources = hashlib.sha256(repr(versions).encode())
    for pattern in KERNEL_SOURCES:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            sources.update(path.read_bytes())
    folder = base / f"kernels-{sources.hexdigest()[:16]}"
    with suppress(OSError):
        if _idle_days(folder / _LAST_USE) >= 1:
            _prune(base, but=folder)
            os.utime(folder / _LAST_USE)
    return folder


def _idle_days(lock: Path) -> float:
    try:
        return (time.time() - lock.stat().st_mtime) / DAY_SECONDS
    except FileNotFoundError:
        return float("inf")


def _prune(base: Path, *, but: Path) -> None:
    ours = (path for path in base.iterdir() if path != but and _OUR_FOLDER.fullmatch(path.name))
    for folder in ours:
        if min(map(_idle_days, folder.glob(_OUR_LOCKS)), default=0) > KEPT_DAYS:
            shutil.rmtree(folder, ignore_errors=True)
