"""One file of a pack: an `.npz` archive, read as quickly as the disk gives it.

A small array has a row for each image. A large one is `NAME/ROW`, to be read alone.

A listed pair reads two images of its own. Through `zipfile` and `np.load` that takes longer than
matching them, so only the archive's index and each kind of header are parsed by those.
"""

import io
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.store import location

STAMPS = "stamps"
SMALL_BYTES = 2**14  # below this, reading all of a pack's rows at once beats reading each alone
KEPT_BYTES = 2**12  # a member of no more stays in memory, once it has been read

# An archive's flags and sizes have no checksum, so a flipped bit can raise any of these.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ValueError,
    RuntimeError,
    EOFError,
    KeyError,
)
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of the name and the extra field
_NPY_HEADER = struct.Struct("<8xH")  # of version 1; it ends in the length of the rest


def packed(results: Mapping[int, Arrays]) -> bytes:
    """Small arrays go last, beside the index, so that one read from afar has them all."""
    rows = list(results.values())
    large: Arrays = {}
    small: Arrays = {}
    for name, first in rows[0].items():
        if first.nbytes < SMALL_BYTES:
            small[name] = np.stack([row[name] for row in rows])
        else:
            large |= {f"{name}/{n}": row[name] for n, row in enumerate(rows)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, values in (large | small | {STAMPS: np.array(list(results))}).items():
            serialised = io.BytesIO()
            np.lib.format.write_array(serialised, values, version=(1, 0), allow_pickle=False)
            # Pictures shrink to a third. Features are read by every tile, and are dense.
            is_picture = values.dtype == np.int16 and values.ndim - (member in small) > 1
            how = zipfile.ZIP_DEFLATED if is_picture else zipfile.ZIP_STORED
            archive.writestr(f"{member}.npy", serialised.getvalue(), how, compresslevel=1)
    return content.getvalue()


class PackFile:
    """It holds the index, and no open file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept: Arrays = {}
        with location.open_frozen(path) as file, self._reporting_damage():
            listed = zipfile.ZipFile(file).infolist()
            self._members = {member.filename.removesuffix(".npy"): member for member in listed}
            self.rows = {stamp: row for row, stamp in enumerate(self._array(file, STAMPS).tolist())}

    def read(
        self, rows: Mapping[int, int], names: Collection[str] | None
    ) -> Iterator[tuple[str, slice | list[int], NDArray[Any]]]:
        """`rows` go by the caller's places. Gives an array's name, some places, and their rows."""
        if names is None:
            names = {member.partition("/")[0] for member in self._members} - {STAMPS}
        places, own = _as_index(list(rows)), _as_index(list(rows.values()))
        if all(name in self._kept for name in names):
            yield from ((name, places, self._kept[name][own]) for name in names)
            return
        with self._reporting_damage(), location.open_frozen(self._path) as file:
            for name in names:
                if name in self._members:
                    values = self._array(file, name)
                    if values.nbytes <= KEPT_BYTES:
                        self._kept[name] = values
                    yield name, places, values[own]
                    continue
                for place, row in rows.items():
                    yield name, slice(place, place + 1), self._array(file, f"{name}/{row}")[None]

    def _array(self, file: BinaryIO, name: str) -> NDArray[Any]:
        member = self._members[name]
        if member.header_offset < 0:
            raise ValueError(f"{name} lies before the archive's start")
        file.seek(member.header_offset)
        skipped = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        file.seek(skipped, io.SEEK_CUR)
        content = file.read(member.compress_size)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            content = zlib.decompress(content, wbits=-zlib.MAX_WBITS)
        if imagecodecs.deflate_crc32(content) != member.CRC:  # ten times as quick as zlib's
            raise ValueError(f"{name} fails its checksum")
        start = _NPY_HEADER.size + _NPY_HEADER.unpack_from(content)[0]
        shape, is_fortran, dtype = _parsed_header(content[:start])
        return np.frombuffer(content, dtype, offset=start).reshape(
            shape, order="F" if is_fortran else "C"
        )

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, FileNotFoundError) as error:
            raise DamagedStoreError(f"{self._path} is damaged: {error}") from error


def _as_index(numbers: list[int]) -> slice | list[int]:
    """A slice, where one will do, spares a copy."""
    run = range(numbers[0], numbers[0] + len(numbers))
    return slice(run.start, run.stop) if numbers == list(run) else numbers


@lru_cache(maxsize=256)
def _parsed_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = io.BytesIO(header)
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)
