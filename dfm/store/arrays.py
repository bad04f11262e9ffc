"""Zarr as the store's rules need it: flushed, checksummed, and fenced against older drivers."""

import asyncio
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer
from zarr.storage import LocalStore

from dfm.errors import DamagedStoreError
from dfm.files import write_durably
from dfm.store.schema import fill_value

METADATA = "zarr.json"


class DurableStore(LocalStore):
    """Zarr's own local store never calls fsync."""

    def __init__(
        self, root: Path, *, read_only: bool = False, check: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(root, read_only=read_only)
        self._check = check

    def with_read_only(self, read_only: bool = False) -> "DurableStore":
        return DurableStore(self.root, read_only=read_only, check=self._check)

    def set_sync(self, key: str, value: Buffer) -> None:
        self._check_writable()
        write_durably(self.root / key, memoryview(value.as_numpy_array().data), self._check)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)


def create_group(folder: Path, attributes: Mapping[str, Any] | None = None) -> None:
    zarr.create_group(DurableStore(folder), attributes=dict(attributes or {}))


def read_attributes(folder: Path) -> dict[str, Any]:
    """Without Zarr's event loop, so that a write in progress may call it."""
    try:
        return dict(json.loads((folder / METADATA).read_bytes())["attributes"])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"{folder / METADATA} is missing or damaged") from error


def members(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{METADATA}"))


def create_array(
    folder: Path,
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    *,
    chunks: Sequence[int] | None = None,
    shards: Sequence[int] | None = None,
    compress: bool = True,
    attributes: Mapping[str, Any] | None = None,
) -> zarr.Array:
    return zarr.create_array(
        DurableStore(folder),
        shape=tuple(shape),
        dtype=str if np.dtype(dtype).kind == "T" else np.dtype(dtype),
        chunks=tuple(chunks or shape),
        shards=tuple(shards) if shards else None,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compress else [Crc32cCodec()],
        fill_value=fill_value(dtype),
        dimension_names=tuple(dimensions),
        # Nested keys would cost a folder for each axis of each tile.
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=dict(attributes or {}),
    )


def save_array(folder: Path, values: NDArray[Any], dimensions: Sequence[str]) -> None:
    create_array(folder, values.shape, values.dtype, dimensions)[...] = values


class Arrays:
    """The arrays of one group. Reading damage raises an error that names the array."""

    def __init__(self, folder: Path, check: Callable[[], None] | None = None) -> None:
        """With a `check` to pass before each write, the group can be written."""
        self.folder, self._check = folder, check
        self._open: dict[str, zarr.Array] = {}

    def __getitem__(self, name: str) -> zarr.Array:
        if name not in self._open:
            path = self.folder / name
            if not (path / METADATA).exists():
                raise DamagedStoreError(f"{path} is missing")
            if self._check is None:
                self._open[name] = zarr.open_array(LocalStore(path, read_only=True), mode="r")
            else:
                self._open[name] = zarr.open_array(DurableStore(path, check=self._check), mode="r+")
        return self._open[name]

    def read(self, name: str, selection: Any = ...) -> NDArray[Any]:
        try:
            return np.asarray(self[name][selection])
        except (ValueError, RuntimeError) as error:
            raise DamagedStoreError(f"{self.folder / name} is damaged: {error}") from error

    def update(
        self, name: str, region: Any, cells: NDArray[np.bool_], values: Any, keep: bool = True
    ) -> None:
        """Rewrite a region whole, with new values in some cells. `keep` keeps the others."""
        if not cells.any():
            return
        array = self[name]
        if keep and not cells.all():
            content = self.read(name, region).copy()
        else:
            shape = cells.shape + array.shape[cells.ndim :]
            content = np.full(shape, array.fill_value, array.dtype)
        content[cells] = values
        array[region] = content


def consolidate(folder: Path) -> None:
    """Gather the metadata below a group, without which xarray warns when it opens it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # a staged folder
        zarr.consolidate_metadata(DurableStore(folder))


def consolidated_members(folder: Path) -> set[str]:
    consolidated = json.loads((folder / METADATA).read_bytes()).get("consolidated_metadata")
    return set(consolidated["metadata"]) if consolidated else set()
