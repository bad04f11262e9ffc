"""The digests of a manifest's files. A store remembers them, so that a resume reads few files.

A file counts as unchanged while its name, inode, size and two times are. The second time is that
of its last change of any kind, which copying tools cannot set back. On S3, its ETag counts.
"""

import hashlib
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.manifest import Manifest
from dfm.data.names import find_file
from dfm.remote import S3, as_path, file_system, io_errors, is_remote, reaching
from dfm.store import location
from dfm.store.pack_file import DAMAGE
from dfm.store.schema import in_pieces

KNOWN_FILES = ".known-files.npz"
READING_THREADS = 8  # they wait for the disk, and hashing and decoding release the GIL
FILES_AT_ONCE = 64
# For a file. Below this the system has it in memory, and threads only queue for the GIL.
WAITING_SECONDS = 2e-4
# A file that changed less long ago could change again within one tick of a coarse clock.
SETTLED_NANOSECONDS = 3 * 10**9
STAMP_BYTES, DIGEST_BYTES = 16, 32
NO_STAMP = bytes(STAMP_BYTES)


def current_digests(manifest: Manifest, rows: Sequence[int] | None = None) -> list[str]:
    """The digest of each row's file; "" where it cannot be read now."""

    def attempt(path: str, _label: str) -> str:
        try:
            return images.file_digest(as_path(path))
        except OSError:  # a worker tries again, and reports it
            return ""

    return list(_for_each_file(attempt, manifest, rows))


def are_present(manifest: Manifest, rows: Sequence[int]) -> list[bool]:
    """By their folders' listings, which a disk gives much sooner than each file's own record."""

    @cache
    def listing(folder: str) -> set[str]:
        if is_remote(folder):
            return set(_object_facts(folder))
        try:
            return set(os.listdir(folder))  # noqa: PTH208  (no Path for each of a million)
        except OSError:
            return set()

    def is_present(path: str, _label: str) -> bool:
        folder, _, name = path.rpartition("/")
        if name in listing(folder):
            return True
        return (
            bool(images.file_digest(as_path(path))) if is_remote(path) else os.access(path, os.R_OK)
        )

    return list(_for_each_file(is_present, manifest, rows))


def _object_facts(folder: str) -> dict[str, str]:
    """By name, for the objects in a folder on S3. Some users may read those, but not list them."""
    path = as_path(folder)
    with reaching(path), suppress(FileNotFoundError, PermissionError):
        listed = (each for each in file_system(path).ls(folder, detail=True) if "ETag" in each)
        return {
            each["name"].rpartition("/")[2]: f"{each['ETag']} {each['size']} {each['LastModified']}"
            for each in listed
        }
    return {}


def _for_each_file[Result](
    look: Callable[[str, str], Result], manifest: Manifest, rows: Sequence[int] | None
) -> Iterator[Result]:
    labels, folder = manifest.columns["path"], str(manifest.folder)
    labels = labels if rows is None else labels[np.array(rows, np.intp)]
    is_local = not is_remote(folder)

    def path(label: str) -> str:
        # A Path takes longer than the system call.
        is_plain = is_local and label.isascii() and label[0] != "/" and not label.startswith(S3)
        return f"{folder}/{label}" if is_plain else str(find_file(manifest.folder, label))

    def look_at(part: slice) -> list[Result]:
        return [look(path(label), label) for label in labels[part].tolist()]

    parts = in_pieces(len(labels), FILES_AT_ONCE)
    with ThreadPoolExecutor(READING_THREADS) as pool:
        while parts:
            began = time.monotonic()
            yield from look_at(parts.pop(0))
            if time.monotonic() - began > FILES_AT_ONCE * WAITING_SECONDS:
                together, parts = parts[: 8 * READING_THREADS], parts[8 * READING_THREADS :]
                yield from chain.from_iterable(pool.map(look_at, together))


@dataclass(frozen=True)
class KnownFiles:
    stamps: NDArray[np.uint64]  # (files, 2), by the first column
    digests: NDArray[np.uint8]  # (files, DIGEST_BYTES)

    @classmethod
    def in_store(cls, store: Path) -> "KnownFiles":
        """None are known if the record is missing or damaged, which costs only time."""
        with suppress(FileNotFoundError, *DAMAGE):
            saved = np.load(io.BytesIO(location.read(store / KNOWN_FILES)))
            return cls(saved["stamps"], saved["digests"])
        return cls.none()

    @classmethod
    def none(cls) -> "KnownFiles":
        return cls(np.zeros((0, 2), np.uint64), np.zeros((0, DIGEST_BYTES), np.uint8))

    def save(self, store: Path) -> None:
        content = io.BytesIO()
        np.savez(content, stamps=self.stamps, digests=self.digests)
        with suppress(*io_errors()):  # a store that can only be read may have no work
            location.write(store / KNOWN_FILES, content.getbuffer())

    def look_up(self, manifest: Manifest, rows: NDArray[np.intp]) -> tuple[list[str], "KnownFiles"]:
        """As `current_digests`, with what is known afterwards: this object, if that is no more."""
        stamps = _stamps(manifest, rows)  # first, so that a later change is never missed
        places = self.stamps[:, 0].searchsorted(stamps[:, 0])
        is_known = places < len(self.stamps)
        is_known[is_known] = (self.stamps[places[is_known]] == stamps[is_known]).all(axis=1)
        digests = np.zeros((len(rows), DIGEST_BYTES), np.uint8)
        digests[is_known] = self.digests[places[is_known]]
        unknown = np.flatnonzero(~is_known)
        read = current_digests(manifest, rows[unknown].tolist())
        is_read = np.array(list(map(bool, read)), bool)
        digests[unknown[is_read]] = np.frombuffer(bytes.fromhex("".join(read)), np.uint8).reshape(
            -1, DIGEST_BYTES
        )
        found = digests.tobytes().hex(" ", DIGEST_BYTES).split()
        for n in unknown[~is_read].tolist():
            found[n] = ""
        is_kept = is_known.copy()
        is_kept[unknown] = is_read & stamps[unknown].any(axis=1)
        if np.array_equal(is_kept, is_known):
            return found, self
        order = np.flatnonzero(is_kept)[np.argsort(stamps[is_kept, 0])]
        return found, KnownFiles(stamps[order], digests[order])


def _stamps(manifest: Manifest, rows: NDArray[np.intp]) -> NDArray[np.uint64]:
    latest = time.time_ns() - SETTLED_NANOSECONDS

    objects = cache(_object_facts)

    def facts_of(path: str) -> str | None:
        if path.startswith(S3):
            folder, _, name = path.rpartition("/")
            return objects(folder).get(name)
        try:
            file = os.stat(path)  # noqa: PTH116
        except OSError:
            return None
        if file.st_ctime_ns > latest:
            return None
        return f"{file.st_ino} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"

    def stamp(path: str, label: str) -> bytes:
        if (facts := facts_of(path)) is None:
            return NO_STAMP
        return hashlib.blake2s(f"{facts} {label}".encode(), digest_size=STAMP_BYTES).digest()

    found = b"".join(_for_each_file(stamp, manifest, rows.tolist()))
    return np.frombuffer(found, np.uint64).reshape(-1, 2)
