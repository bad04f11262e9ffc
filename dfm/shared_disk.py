"""Files that other hosts write too.

An NFS client remembers for up to a minute that a name was absent, and what `stat` said of it. But
whenever it opens a file or a folder, it asks its server (nfs(5), "Close-to-open cache
consistency"). So presence is judged by opening, and an absence is believed only after the folder
has been opened.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MOST_TRIES = 8  # each stale handle means that another host has replaced the file meanwhile
REMEMBERED_SECONDS = 70  # NFS's default `acdirmax` is 60
LOOK_SECONDS = 0.2


def afresh[Result](path: Path | str, action: Callable[[], Result]) -> Result:
    """Do something to a file, and again if it failed on what this host remembered of the file."""
    is_absence_checked = False
    for _ in range(MOST_TRIES):
        try:
            return action()
        except FileNotFoundError:
            if is_absence_checked:
                raise
            is_absence_checked = True
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        _refresh(Path(path).parent)
    return action()


def read_bytes(path: Path | str) -> bytes:
    def read() -> bytes:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (quicker)
            return file.readall()

    return afresh(path, read)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        afresh(path, path.unlink)


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises where it cannot tell.

    A mount with `nocto` does not ask its server on opening. There the listing has the last word.
    """
    deadline = time.monotonic() + REMEMBERED_SECONDS
    while True:
        try:
            afresh(path, lambda: _touch(path))
        except FileNotFoundError:
            if time.monotonic() > deadline or not _is_listed_but_hidden(path):
                return False
            time.sleep(LOOK_SECONDS)
        except NotADirectoryError:
            return False
        else:
            return True


def _touch(path: Path) -> None:
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def _refresh(folder: Path) -> None:
    try:
        _touch(folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE) and folder != folder.parent:
            _refresh(folder.parent)


def _is_listed_but_hidden(path: Path) -> bool:
    """Whether the first part of a path that cannot be opened is in its folder's listing."""
    try:
        names = os.listdir(path.parent)  # noqa: PTH208
    except FileNotFoundError:
        return path.parent != path and _is_listed_but_hidden(path.parent)
    except OSError:
        return False
    return path.name in names and not path.is_symlink()
