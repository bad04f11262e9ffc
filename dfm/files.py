"""Writes that a kill or a power cut leaves either complete or absent."""

import errno
import fcntl
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dfm import shared_disk
from dfm.errors import DfmError, InputError

WRITE_TRIES = 4
# NFS reports these for a write that its server lost, as late as when the file is closed.
LOST_WRITES = (errno.EIO, errno.ESTALE)


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if full_flush := getattr(
        fcntl, "F_FULLFSYNC", None
    ):  # macOS's fsync stops at the drive's cache
        with suppress(OSError):  # only some of its file systems have it
            fcntl.fcntl(descriptor, full_flush)


def flush_folder(folder: Path) -> None:
    """Make the renames in a folder last."""
    descriptor = shared_disk.afresh(folder, lambda: os.open(folder, os.O_RDONLY))
    try:
        _flush(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # SMB's, for one, cannot be flushed
            raise
    finally:
        os.close(descriptor)


def write_durably(
    path: Path, content: bytes | memoryview, check: Callable[[], None] = lambda: None
) -> None:
    """Replace a file and flush it to disk. `check` may raise, at the last moment, to prevent it."""
    for tries_left in reversed(range(WRITE_TRIES)):
        try:
            _replace(path, content, check)
            break
        except OSError as error:
            if not (tries_left and error.errno in LOST_WRITES):
                raise
    flush_folder(path.parent)


def _replace(path: Path, content: bytes | memoryview, check: Callable[[], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            _flush(file.fileno())
        check()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file that the user named. If that fails, the file of that name stays as it was."""
    target = path.resolve() if path.is_file() else path  # through a link, not in its place
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    try:
        write_durably(target, content)
    except OSError as error:
        raise DfmError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which then becomes `target`, unless someone else has filled that first."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", target.parent) as holder:
        folder = Path(holder, target.name)
        folder.mkdir()
        yield folder
        try:
            folder.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
    flush_folder(target.parent)


@contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """A folder to fill, whose entries then move into `folder`, unless one of the names is taken."""
    if not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist")
    with tempfile.TemporaryDirectory(".partial", ".", folder) as holder:
        yield Path(holder)
        entries = sorted(Path(holder).iterdir())
        for entry in entries:
            if (folder / entry.name).exists():
                raise InputError(f"{folder / entry.name} exists already")
        for entry in entries:
            entry.rename(folder / entry.name)
