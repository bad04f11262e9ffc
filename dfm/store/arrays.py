"""Zarr as the store's rules need it: flushed, checksummed, and fenced against older drivers."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec

from dfm.data.names import to_system
from dfm.errors import DamagedStoreError
from dfm.remote import is_remote
from dfm.store import location
from dfm.store.cells import Cells, around, by_block, mask_of, some, within
from dfm.store.chunks import PlainArray
from dfm.store.location import METADATA, zarr_store
from dfm.store.schema import fill_value

MAX_NAME_BYTES = 255  # of a file's name, on ext4, NFS, Lustre and APFS
LARGE_METADATA = 2**20  # bytes. Only a root's, with its list of many configs, has more
IMAGE_GROUPS = ("probe_images", "gallery_images")


def array_name(name: str) -> str:
    """For a manifest's column or a coordinate, whose name is the user's."""
    if name in IMAGE_GROUPS:
        return f"{name}_"  # no column's name ends so
    content = name.encode()
    if len(content) <= MAX_NAME_BYTES:
        return name
    digest = hashlib.sha256(content).hexdigest()[:12]
    return f"{content[: MAX_NAME_BYTES - len(digest) - 1].decode(errors='ignore')}~{digest}"


def writer(folder: Path) -> Any:
    return zarr_store(folder, lambda: None)


def create_group(folder: Path, attributes: Mapping[str, Any] | None = None) -> None:
    zarr.create_group(writer(folder), attributes=dict(attributes or {}))


def write_attributes(folder: Path, attributes: Mapping[str, Any]) -> None:
    """Change some of a group's attributes."""
    zarr.open_group(writer(folder), mode="r+").update_attributes(dict(attributes))


def read_metadata(folder: Path) -> dict[str, Any]:
    """Without Zarr's event loop, so that a write in progress may call it."""
    with _reading_metadata(folder) as content:
        metadata = _parsed(content)
        return dict(metadata, attributes=dict(metadata["attributes"]))


def read_attributes(folder: Path) -> dict[str, Any]:
    with _reading_metadata(folder) as content:
        is_large = len(content) > LARGE_METADATA
        return dict(_parsed(content)["attributes"] if is_large else _attributes(content))


@contextmanager
def _reading_metadata(folder: Path) -> Iterator[bytes]:
    try:
        yield location.read(folder / METADATA)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"{folder / METADATA} is missing or damaged") from error


# A run reads its store's metadata again and again, since others may change it. Parsing is what
# takes the time, and that is done once for the same bytes.
_parsed_large = lru_cache(maxsize=1)(json.loads)


def _parsed(content: bytes) -> Any:
    return _parsed_large(content) if len(content) > LARGE_METADATA else json.loads(content)


@lru_cache(maxsize=1024)
def _attributes(content: bytes) -> Any:
    return json.loads(content)["attributes"]


def chunk_files(folder: Path) -> list[Path]:
    """Of the array in a folder; none if there is no such folder."""
    try:
        return [path for path in location.list_folder(folder) if path.name.startswith("c.")]
    except FileNotFoundError, NotADirectoryError:  # the latter on S3
        return []


def members(folder: Path) -> list[str]:
    below = (path for path in location.list_folder(folder) if not path.name.startswith("."))
    return sorted(path.name for path in below if path.name != METADATA and is_group(path))


def is_group(folder: Path) -> bool:
    return location.exists(folder / METADATA)


def create_array(
    folder: Path,
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    *,
    chunks: Sequence[int] | None = None,
    shards: Sequence[int] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> zarr.Array:
    return zarr.create_array(
        writer(folder),
        shape=tuple(shape),
        dtype=str if np.dtype(dtype).kind == "T" else np.dtype(dtype),
        chunks=tuple(chunks or shape),
        shards=tuple(shards) if shards else None,
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        fill_value=fill_value(dtype),
        dimension_names=tuple(dimensions),
        # Nested keys would cost a folder for each axis of each tile.
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=dict(attributes or {}),
        overwrite=True,
    )


def save_array(folder: Path, values: NDArray[Any], dimensions: Sequence[str]) -> None:
    create_array(folder, values.shape, values.dtype, dimensions)[...] = values


def save_column(group: Path, name: str, values: NDArray[Any], dimension: str) -> None:
    save_array(group / to_system(array_name(name)), values, [dimension])


class ArrayGroup:
    """The arrays of one group. Reading damage raises an error that names the array."""

    def __init__(self, folder: Path, check: Callable[[], None] | None = None) -> None:
        """With a `check` to pass before each write, the group can be written."""
        self.folder, self._check = folder, check
        self._open: dict[str, zarr.Array] = {}
        self._readers: dict[str, PlainArray | zarr.Array] = {}

    def __getitem__(self, name: str) -> zarr.Array:
        if name not in self._open:
            path = self.folder / to_system(array_name(name))
            mode = "r" if self._check is None else "r+"
            try:
                if not is_remote(path):
                    location.read(path / METADATA)  # Zarr would judge its folder by `stat`
                store = zarr_store(path, self._check)
                self._open[name] = zarr.open_array(store, mode=mode, zarr_format=3)
            except (FileNotFoundError, ValueError) as error:
                raise DamagedStoreError(f"{path / METADATA} is missing or damaged") from error
        return self._open[name]

    def forget(self) -> None:
        """Open each array anew at its next use."""
        self._open.clear()
        self._readers.clear()

    def _reader(self, name: str) -> PlainArray | zarr.Array:
        if name not in self._readers:
            path = self.folder / to_system(array_name(name))
            # From afar, Zarr asks for many chunks at once.
            plain = None if is_remote(path) else PlainArray.described(path, read_metadata(path))
            self._readers[name] = plain or self[name]
        return self._readers[name]

    def shape(self, name: str) -> tuple[int, ...]:
        return self._reader(name).shape

    def chunks(self, name: str) -> tuple[int, ...]:
        return self._reader(name).chunks

    def dtype(self, name: str) -> np.dtype[Any]:
        return self._reader(name).dtype

    def read(self, name: str, selection: Any = ...) -> NDArray[Any]:
        """By integers and slices."""
        try:
            return np.asarray(self._reader(name)[selection])
        except (ValueError, RuntimeError, IndexError) as error:
            raise DamagedStoreError(f"{self.folder / name} is damaged: {error}") from error
        except ExceptionGroup as group:  # of the reads of a shard's parts
            raise group.exceptions[0] from None

    def take(self, name: str, cells: Cells) -> NDArray[Any]:
        """It reads each chunk that holds any of them once."""
        values = np.empty((len(cells[0]), *self.shape(name)[len(cells) :]), self.dtype(name))
        for chosen in by_block(cells, self._file_shape(name)):
            own = some(cells, chosen)
            values[chosen] = self.read(name, around(own))[within(around(own), own)]
        return values

    def put(self, name: str, cells: Cells, values: Any, *, marked_in: str = "") -> None:
        """`marked_in` names flags of the cells that are written, which may spare reading them."""
        sizes, shape = self._file_shape(name), self.shape(name)
        for chosen in by_block(cells, sizes):
            starts = (int(own[chosen[0]]) // n * n for own, n in zip(cells, sizes, strict=False))
            sides = zip(starts, sizes, shape, strict=False)
            region = tuple(slice(start, min(start + n, length)) for start, n, length in sides)
            keep = not marked_in or bool(self.read(marked_in, region).any())
            is_whole = not np.ndim(values) or np.array_equal(chosen, np.arange(len(values)))
            own = values if is_whole else values[chosen]  # fields are too large to copy in vain
            self.update(name, region, mask_of(region, some(cells, chosen)), own, keep)

    def _file_shape(self, name: str) -> tuple[int, ...]:
        return getattr(self._reader(name), "shards", None) or self.chunks(name)

    def update(
        self, name: str, region: Any, cells: NDArray[np.bool_], values: Any, keep: bool = True
    ) -> None:
        """Rewrite a region whole, with new values in some cells. `keep` keeps the others."""
        if not cells.any():
            return
        array = self[name]
        shape = cells.shape + array.shape[cells.ndim :]
        if cells.all() and np.ndim(values):
            content = np.asarray(values, array.dtype).reshape(shape)
        else:
            fresh = cells.all() or not keep
            content = (
                np.full(shape, array.fill_value, array.dtype)
                if fresh
                else np.require(self.read(name, region), requirements="W")
            )
            content[cells] = values
        array[region] = content

    def erase(self, names: Sequence[str], region: Sequence[slice]) -> None:
        """Delete, in this order, the one object that holds a tile or block in each array."""
        self.delete(self.folder / name / self.key_of(name, region) for name in names)

    def key_of(self, name: str, region: Sequence[slice]) -> str:
        """The name of the one object that holds a tile or block."""
        array, sizes = self[name], self._file_shape(name)
        place = [side.start // size for side, size in zip(region, sizes, strict=False)]
        return array.metadata.encode_chunk_key((*place, *[0] * (array.ndim - len(place))))

    def erase_all(self, names: Sequence[str]) -> None:
        """Delete, in this order, every chunk of some arrays."""
        self.delete(chunk for name in names for chunk in chunk_files(self.folder / name))

    def delete(self, files: Iterable[Path]) -> None:
        assert self._check is not None
        for file in files:
            self._check()
            location.remove(file)


def consolidate(folder: Path) -> None:
    """Gather the metadata below a group, without which xarray warns when it opens it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # staged, or a spare
        zarr.consolidate_metadata(writer(folder))


def consolidated(folder: Path) -> dict[str, Any]:
    """The metadata of all that lay below a group when it was last consolidated, by path."""
    found = read_metadata(folder).get("consolidated_metadata")
    return dict(found["metadata"]) if found else {}


def consolidated_length(folder: Path, array: str) -> int:
    return int(consolidated(folder).get(array, {"shape": [0]})["shape"][0])
