"""Where a store lies, in a folder or under an S3 prefix, and how it is written safely there."""

import asyncio
import io
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, cast

from zarr.abc.store import Store
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, LocalStore

from dfm import shared_disk
from dfm.data.names import from_system, to_system
from dfm.files import flush_folder, staged_folder, write_durably
from dfm.remote import file_system, http_status, is_remote, objects_below

METADATA = "zarr.json"
ORIGINAL = ".original.zip"  # a group's files as they were first written
READ_AHEAD = 2**20  # bytes: S3 sends about as many in the time that a request takes to start
CONFLICT_TRIES = 8  # of a conditional write that meets another one under way

Check = Callable[[], None]  # may raise, at the last moment, to prevent a write


def is_vacant(path: Path) -> bool:
    if is_remote(path) and (path / ORIGINAL).exists():
        return not (path / METADATA).exists()  # if not, its maker was stopped
    return not exists(path) or (path.is_dir() and not any(path.iterdir()))


def read(path: Path) -> bytes:
    """What is there now, whichever host has written it."""
    if is_remote(path):
        return bytes(file_system(path).cat_file(str(path)))
    try:
        return shared_disk.read_bytes(path)
    except FileNotFoundError:
        if not shared_disk.exists(path):
            raise
    return shared_disk.read_bytes(path)


def exists(path: Path) -> bool:
    return path.exists() if is_remote(path) else shared_disk.exists(path)


def list_folder(folder: Path) -> list[Path]:
    if is_remote(folder):
        return list(folder.iterdir())
    return shared_disk.afresh(folder, lambda: list(folder.iterdir()))


def remove(path: Path) -> None:
    """A file, if it is there."""
    if is_remote(path):
        path.unlink(missing_ok=True)
    else:
        shared_disk.remove(path)


def write(path: Path, content: bytes | memoryview, check: Check = lambda: None) -> None:
    """Replace a file, whole or not at all."""
    if is_remote(path):
        check()
        file_system(path).pipe_file(str(path), bytes(content))
    else:
        write_durably(path, content, check)


def move(source: Path, target: Path) -> None:
    """Replace a file by another, whole or not at all."""
    if is_remote(source):
        write(target, read(source))
        source.unlink()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def flush(folders: Iterable[Path]) -> None:
    """Make the moves and deletions in some folders last."""
    for folder in folders:
        if not is_remote(folder) and folder.is_dir():
            flush_folder(folder)


def cancel_writes(folder: Path) -> None:
    """Those below a folder that have passed their check, and have yet to rename their file."""
    for partial in () if is_remote(folder) else list(folder.rglob(".*.partial")):
        if partial.is_file():
            partial.unlink(missing_ok=True)


def create_once(path: Path, content: bytes) -> bool:
    """Make the only file of its folder, unless someone else was first. Says whether it is ours."""
    if is_remote(path):
        return _create_remote(path, content)
    # Unlike a hard link, a folder's rename refuses a taken name on every file system.
    with staged_folder(path.parent) as folder:
        write(folder / path.name, content)
    return read(path) == content


def _create_remote(path: Path, content: bytes) -> bool:
    for attempt in count(1):
        try:
            file_system(path).pipe_file(str(path), content, mode="create")
        except OSError as error:  # servers word the refusal in several ways
            if path.exists():
                return False
            if http_status(error) != HTTPStatus.CONFLICT or attempt == CONFLICT_TRIES:
                raise
            time.sleep(0.05 * 2**attempt)
        else:
            break
    return True


def open_frozen(path: Path) -> BinaryIO:
    """For a file that never changes, so that what is read from afar can be kept."""
    if is_remote(path):
        remote = file_system(path).open(str(path), block_size=READ_AHEAD, cache_type="blockcache")
        return cast(BinaryIO, remote)
    # It is read in a few large pieces.
    return shared_disk.afresh(path, lambda: path.open("rb", buffering=0))


class _LocalReader(LocalStore):
    """Zarr takes an absent chunk for an empty one, so the absence must be certain."""

    def get_sync(self, key: str, **how: Any) -> Buffer | None:
        def found() -> Buffer:
            if (content := LocalStore.get_sync(self, key, **how)) is None:
                raise FileNotFoundError(key)
            return content

        try:
            return shared_disk.afresh(self.root / key, found)
        except FileNotFoundError:
            return None

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Buffer | None:
        how = {"prototype": prototype, "byte_range": byte_range}
        return await asyncio.to_thread(self.get_sync, key, **how)


class _LocalWriter(_LocalReader):
    """Zarr's own local store never calls fsync."""

    check: Check

    def with_read_only(self, read_only: bool = False) -> LocalStore:  # type: ignore[override]
        return _LocalReader(self.root, read_only=True) if read_only else self

    def set_sync(self, key: str, value: Buffer) -> None:
        write(self.root / key, memoryview(value.as_numpy_array().data), self.check)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    def delete_sync(self, key: str) -> None:
        self.check()  # Zarr deletes a chunk in place of writing one that holds nothing
        remove(self.root / key)

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self.delete_sync, key)


class _RemoteWriter(FsspecStore):
    check: Check

    async def set(self, key: str, value: Buffer, byte_range: Any = None) -> None:
        await asyncio.to_thread(self.check)
        await super().set(key, value)

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self.check)
        await super().delete(key)


def zarr_store(folder: Path, check: Check | None = None) -> Store:
    """Read-only, unless there is a `check` to pass before each write."""
    if is_remote(folder):
        options: Any = {
            "storage_options": {"use_listings_cache": False},
            "read_only": check is None,
        }
        store: Any = (_RemoteWriter if check else FsspecStore).from_url(str(folder), **options)
    else:
        store = _LocalWriter(folder) if check else _LocalReader(folder, read_only=True)
    store.check = check
    return cast(Store, store)


def files_below(folder: Path) -> list[str]:
    """Those that belong to Zarr's groups and arrays, deepest first."""
    found = objects_below(folder) if is_remote(folder) else _local_files(folder)
    names = [name for name in found if "/." not in f"/{name}"]
    return sorted(names, key=lambda name: (-name.count("/"), name))


def _local_files(folder: Path) -> Iterator[str]:
    """`rglob` would pass over a folder that it fails to read."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for parent, _, names in folder.walk(on_error=fail) if exists(folder) else ():
        yield from (str((parent / name).relative_to(folder)) for name in names)


def remove_group(folder: Path) -> None:
    """Its metadata goes last, so that a group that is half removed is still seen."""
    remove(folder / ORIGINAL)
    for name in files_below(folder):
        remove(folder / name)
    if not is_remote(folder) and exists(folder):
        shutil.rmtree(folder)


def remove_tree(folder: Path) -> None:
    """With its hidden files."""
    if is_remote(folder):
        file_system(folder).rm(str(folder), recursive=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def archive(folder: Path, names: list[str]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name in names:
            zipped.writestr(from_system(name), read(folder / name))
    return content.getvalue()


def originals(folder: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(read(folder / ORIGINAL))) as zipped:
        return {to_system(name): zipped.read(name) for name in zipped.namelist()}


def spare_copy(folder: Path) -> dict[str, bytes]:
    """A group's originals; none if they are missing or damaged."""
    try:
        files = originals(folder)
    # An archive's flags and sizes have no checksum, so a flipped bit can raise any of these.
    except FileNotFoundError, zipfile.BadZipFile, ValueError, RuntimeError, EOFError:
        return {}
    return files if METADATA in files else {}


@contextmanager
def staged_group(target: Path, *, spare: bool = False) -> Iterator[Path]:
    """A local folder to fill, which then becomes `target`, unless someone else was first.

    A `spare` copy is for what can be neither changed nor computed again.
    """
    if not is_remote(target):
        with staged_folder(target) as folder:
            yield folder
            if spare:
                write(folder / ORIGINAL, archive(folder, files_below(folder)))
        return

    def create(name: str, content: bytes) -> None:
        _create_remote(target / name, content)

    # S3 cannot rename. The first to store the archive wins, anyone can unpack it, and the group
    # appears with its metadata.
    with tempfile.TemporaryDirectory() as holder:
        yield Path(holder)
        spares = [str(path.relative_to(holder)) for path in Path(holder).rglob(ORIGINAL)]
        create(ORIGINAL, archive(Path(holder), [*spares, *files_below(Path(holder))]))
    files = originals(target)
    metadata = files.pop(METADATA)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, files, files.values()))
    create(METADATA, metadata)
