"""Zarr as the store's rules need it: flushed, checksummed, and fenced against older drivers."""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec

from dfm.data.names import to_system
from dfm.errors import DamagedStoreError
from dfm.store.location import METADATA, zarr_store
from dfm.store.schema import fill_value

MAX_NAME_BYTES = 255  # of a file's name, on ext4, NFS, Lustre and APFS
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
    try:
        metadata = json.loads((folder / METADATA).read_bytes())
        return dict(metadata, attributes=dict(metadata["attributes"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"{folder / METADATA} is missing or damaged") from error


def read_attributes(folder: Path) -> dict[str, Any]:
    return dict(read_metadata(folder)["attributes"])


def chunk_files(folder: Path) -> list[Path]:
    """Of the array in a folder; none if there is no such folder."""
    try:
        return [path for path in folder.iterdir() if path.name.startswith("c.")]
    except (FileNotFoundError, NotADirectoryError):  # the latter on S3
        return []


def members(folder: Path) -> list[str]:
    below = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path.name for path in below if path.name != METADATA and is_group(path))


def is_group(folder: Path) -> bool:
    return (folder / METADATA).exists()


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

    def __getitem__(self, name: str) -> zarr.Array:
        if name not in self._open:
            path = self.folder / to_system(array_name(name))
            mode = "r" if self._check is None else "r+"
            try:
                store = zarr_store(path, self._check)
                self._open[name] = zarr.open_array(store, mode=mode, zarr_format=3)
            except (FileNotFoundError, ValueError) as error:
                raise DamagedStoreError(f"{path / METADATA} is missing or damaged") from error
        return self._open[name]

    def forget(self, name: str) -> None:
        """Open an array anew at its next use."""
        self._open.pop(name, None)

    def read(self, name: str, selection: Any = ...) -> NDArray[Any]:
        try:
            return np.asarray(self[name][selection])
        except (ValueError, RuntimeError, IndexError) as error:
            raise DamagedStoreError(f"{self.folder / name} is damaged: {error}") from error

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
        assert self._check is not None
        for name in names:
            key = self.key_of(name, region)
            self._check()
            (self.folder / name / key).unlink(missing_ok=True)

    def key_of(self, name: str, region: Sequence[slice]) -> str:
        """The name of the one object that holds a tile or block."""
        array = self[name]
        sizes = array.shards or array.chunks
        place = [side.start // size for side, size in zip(region, sizes, strict=False)]
        return array.metadata.encode_chunk_key((*place, *[0] * (array.ndim - len(place))))

    def erase_all(self, names: Sequence[str]) -> None:
        """Delete, in this order, every chunk of some arrays."""
        assert self._check is not None
        for name in names:
            for chunk in chunk_files(self.folder / name):
                self._check()
                chunk.unlink(missing_ok=True)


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
