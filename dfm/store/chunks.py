"""Reading a plain array's chunks from a disk, with Zarr's codecs but without its event loop.

Zarr takes about a millisecond to open an array, and half of one for each chunk. A plan reads
thousands of small chunks, and a tile of embeddings is scored in less time than its few take.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
from numpy.typing import NDArray

from dfm import shared_disk
from dfm.store.cells import as_region, shape_of
from dfm.store.schema import Tile, fill_value

CHECKSUM_BYTES = 4
_TEXT = np.dtypes.StringDType()
_DTYPES: dict[str, np.dtype[Any]] = {"string": _TEXT} | {
    name: np.dtype(name).newbyteorder("<")
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}


def _as_created(dtype: np.dtype[Any]) -> dict[str, Any]:
    """The metadata that `create_array` gives every array of a type, unless it has shards."""
    serialiser: dict[str, Any] = {"name": "bytes"}
    if dtype == _TEXT:
        serialiser = {"name": "vlen-utf8", "configuration": {}}
    elif dtype.itemsize > 1:
        serialiser["configuration"] = {"endian": "little"}
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "NaN" if dtype.kind == "f" else fill_value(dtype),
        "codecs": [serialiser, zstd, {"name": "crc32c"}],
        "storage_transformers": [],
    }


_AS_CREATED = {name: _as_created(dtype).items() for name, dtype in _DTYPES.items()}


@dataclass(frozen=True)
class PlainArray:
    folder: Path
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def described(cls, folder: Path, metadata: Mapping[str, Any]) -> "PlainArray | None":
        """None for any other kind of array, which is left to Zarr."""
        try:
            kind, shape = metadata["data_type"], tuple(metadata["shape"])
            chunks = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
            is_plain = all(metadata[key] == value for key, value in _AS_CREATED[kind])
        except KeyError, TypeError:
            return None
        is_plain &= len(shape) == len(chunks) and all(chunks)
        return cls(folder, shape, chunks, _DTYPES[kind]) if is_plain else None

    def __getitem__(self, selection: Any) -> NDArray[Any]:
        """By integers and slices."""
        region, inside = as_region(selection, self.shape)
        values = np.empty(shape_of(region), self.dtype)
        sides = zip(region, self.chunks, strict=True)
        for numbers in product(*(range(s.start // n, -(-s.stop // n)) for s, n in sides)):
            target, source = self._overlap(region, numbers)
            chunk = self._chunk(numbers)
            values[target] = fill_value(self.dtype) if chunk is None else chunk[source]
        return values[(*inside, ...)]

    def _overlap(self, region: Tile, numbers: tuple[int, ...]) -> tuple[Tile, Tile]:
        """Of a region and a chunk: where it lies in each."""
        in_region, in_chunk = [], []
        for side, number, size in zip(region, numbers, self.chunks, strict=True):
            origin = number * size
            start, stop = max(side.start, origin), min(side.stop, origin + size)
            in_region.append(slice(start - side.start, stop - side.start))
            in_chunk.append(slice(start - origin, stop - origin))
        return tuple(in_region), tuple(in_chunk)

    def _chunk(self, numbers: tuple[int, ...]) -> NDArray[Any] | None:
        name = ".".join(map(str, ("c", *numbers)))
        try:
            stored = shared_disk.read_bytes(f"{self.folder}/{name}")
        except FileNotFoundError, NotADirectoryError:
            return None
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little") != checksum:
            raise ValueError(f"{name} fails its checksum")
        decoded = numcodecs.Zstd().decode(content)
        if self.dtype == _TEXT:
            return np.asarray(numcodecs.VLenUTF8().decode(decoded)).reshape(self.chunks)
        return np.frombuffer(decoded, self.dtype).reshape(self.chunks)
