"""Writes that a kill or a power cut leaves either complete or absent."""

import errno
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dfm.errors import DfmError, InputError


def flush_folder(folder: Path) -> None:
    """Make the renames in a folder last."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, content: bytes | memoryview, check: Callable[[], None]) -> None:
    """Replace a file and flush it to disk. `check` may raise, at the last moment, to prevent it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        check()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    flush_folder(path.parent)


def replace_file(path: Path, content: bytes) -> None:
    """Write a file that the user named. If that fails, the file of that name stays as it was."""
    target = path.resolve() if path.is_file() else path  # through a link, not in its place
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    try:
        write_durably(target, content, lambda: None)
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
