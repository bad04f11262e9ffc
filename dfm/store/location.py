"""Where a store lies, in a folder or under an S3 prefix, and how it is written safely there."""

import asyncio
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, cast

from zarr.abc.store import Store
from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, LocalStore

from dfm.data.names import from_system, to_system
from dfm.errors import DfmError, InputError
from dfm.files import flush_folder, staged_folder, write_durably

METADATA = "zarr.json"
ORIGINAL = ".original.zip"  # a group's files as they were first written
READ_AHEAD = 2**20  # bytes: S3 sends about as many in the time that a request takes to start

Check = Callable[[], None]  # may raise, at the last moment, to prevent a write


def store_path(path: str | os.PathLike[str]) -> Path:
    """For S3, an object with the methods of a path."""
    text = str(path)
    if "://" not in text:
        return Path(path).expanduser().resolve()
    if not text.startswith("s3://"):
        raise InputError(f"{text}: a store is a folder, or s3://BUCKET/PREFIX")
    if not (find_spec("s3fs") and find_spec("upath")):
        raise InputError("a store on S3 needs the extra: pip install '.[s3]' in dfm's checkout")
    from upath import UPath

    # Others write meanwhile, so nothing that was listed or read may be remembered.
    remote = UPath(text.rstrip("/"), use_listings_cache=False, default_cache_type="none")
    try:
        remote.exists()
    except io_errors() as error:  # whose message may be no more than "Forbidden"
        raise DfmError(f"cannot reach {text}: {error}") from error
    return cast(Path, remote)


def is_remote(path: Path) -> bool:
    return str(path).startswith("s3://")


def io_errors(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """What a failed read or write raises, and `others`. s3fs passes on some errors of botocore."""
    botocore = sys.modules.get("botocore.exceptions")
    return (OSError, *others, *([botocore.BotoCoreError] if botocore else []))


def is_vacant(path: Path) -> bool:
    if is_remote(path) and (path / ORIGINAL).exists():
        return not (path / METADATA).exists()  # if not, its maker was stopped
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def write(path: Path, content: bytes | memoryview, check: Check = lambda: None) -> None:
    """Replace a file, whole or not at all."""
    if is_remote(path):
        check()
        cast(Any, path).fs.pipe_file(str(path), bytes(content))
    else:
        write_durably(path, content, check)


def move(source: Path, target: Path) -> None:
    """Replace a file by another, whole or not at all."""
    if is_remote(source):
        write(target, source.read_bytes())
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
    return path.read_bytes() == content


def _create_remote(path: Path, content: bytes) -> bool:
    try:
        cast(Any, path).fs.pipe_file(str(path), content, mode="create")
    except OSError:  # servers word the refusal in several ways
        if not path.exists():
            raise
        return False
    return True


def open_frozen(path: Path) -> BinaryIO:
    """For a file that never changes, so that what is read from afar can be kept."""
    if is_remote(path):
        remote = cast(Any, path).fs.open(str(path), block_size=READ_AHEAD, cache_type="blockcache")
        return cast(BinaryIO, remote)
    return path.open("rb", buffering=0)  # it is read in a few large pieces


class _LocalWriter(LocalStore):
    """Zarr's own local store never calls fsync."""

    check: Check

    def with_read_only(self, read_only: bool = False) -> LocalStore:  # type: ignore[override]
        return LocalStore(self.root, read_only=True) if read_only else self

    def set_sync(self, key: str, value: Buffer) -> None:
        write(self.root / key, memoryview(value.as_numpy_array().data), self.check)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    def delete_sync(self, key: str) -> None:
        self.check()  # Zarr deletes a chunk in place of writing one that holds nothing
        (self.root / key).unlink(missing_ok=True)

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
        store = _LocalWriter(folder) if check else LocalStore(folder, read_only=True)
    store.check = check
    return cast(Store, store)


def files_below(folder: Path) -> list[str]:
    """Those that belong to Zarr's groups and arrays, deepest first."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [str(path) for path in found if not any(p.startswith(".") for p in path.parts)]
    return sorted(names, key=lambda name: (-name.count("/"), name))


def remove_group(folder: Path) -> None:
    """Its metadata goes last, so that a group that is half removed is still seen."""
    (folder / ORIGINAL).unlink(missing_ok=True)
    for name in files_below(folder):
        (folder / name).unlink(missing_ok=True)
    if not is_remote(folder) and folder.exists():
        shutil.rmtree(folder)


def remove_tree(folder: Path) -> None:
    """With its hidden files."""
    if is_remote(folder):
        cast(Any, folder).fs.rm(str(folder), recursive=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def archive(folder: Path, names: list[str]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name in names:
            zipped.writestr(from_system(name), (folder / name).read_bytes())
    return content.getvalue()


def originals(folder: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO((folder / ORIGINAL).read_bytes())) as zipped:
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
