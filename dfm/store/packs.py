"""Each image's results, which configs share: one folder for each kind, and files of many images.

A file is written once and never changed. Its name is its pack's number and its place in line, and
of two writers only one gets a name. So any task of any run may add results without a lock, and an
image's first result stays its only one.
"""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.store import location

IMAGES = "images"  # the folder, in a store's shared one
FILE = "arrays.npz"
STAMPS = "stamps"
SMALL_BYTES = 2**14  # below this, reading all of a pack's rows at once beats reading each alone

Address = tuple[int, int]  # an image's pack, and the stamp of its content and its place
# An archive's flags and sizes have no checksum, so a flipped bit can raise any of these.
DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, KeyError)


class _PackFile:
    """A small array has a row for each image. A large one is `NAME/ROW`, to be read alone."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.members = [name.removesuffix(".npy") for name in archive.namelist()]
        self.rows = {stamp: row for row, stamp in enumerate(self.array(STAMPS).tolist())}

    def array(self, member: str) -> NDArray[Any]:
        content = self._archive.read(f"{member}.npy")  # whole, so that its checksum comes first
        return np.asarray(np.load(io.BytesIO(content)))

    def read(self, stamps: Sequence[int], names: Collection[str] | None) -> list[Arrays]:
        if names is None:
            names = {member.partition("/")[0] for member in self.members} - {STAMPS}
        small = {name: self.array(name) for name in names if name in self.members}
        return [
            {n: small[n][row] if n in small else self.array(f"{n}/{row}") for n in names}
            for row in map(self.rows.__getitem__, stamps)
        ]


def _packed(results: Mapping[int, Arrays]) -> bytes:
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
            np.save(serialised, values, allow_pickle=False)
            # Pictures shrink to a third. Features are read by every tile, and are dense.
            how = zipfile.ZIP_DEFLATED if values.dtype == np.int16 else zipfile.ZIP_STORED
            archive.writestr(f"{member}.npy", serialised.getvalue(), how, compresslevel=1)
    return content.getvalue()


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise DamagedStoreError(f"{path} is damaged: {error}") from error


def _by_pack(addresses: Collection[Address]) -> dict[int, list[int]]:
    stamps = defaultdict(list)
    for pack, stamp in dict.fromkeys(addresses):
        stamps[pack].append(stamp)
    return stamps


class SharedImages:
    """`key` names a kind of result, with all that determines it besides the image."""

    def __init__(self, shared: Path) -> None:
        self.folder = shared / IMAGES

    def holds(self, key: str, addresses: Sequence[Address]) -> set[Address]:
        held = set()
        for pack in _by_pack(addresses):
            for file in self._files(key, pack):
                held |= {(pack, stamp) for stamp in file.rows}
        return held & set(addresses)

    def read(
        self, key: str, addresses: Sequence[Address], names: Collection[str] | None = None
    ) -> Arrays:
        """With a row for each address."""
        found: dict[Address, Arrays] = {}
        for pack, stamps in _by_pack(addresses).items():
            with closing(self._files(key, pack)) as files:
                for file in files:
                    here = [s for s in stamps if s in file.rows and (pack, s) not in found]
                    with _reporting_damage(self.folder / key):
                        rows = file.read(here, names) if here else []
                    found |= {(pack, stamp): row for stamp, row in zip(here, rows, strict=True)}
                    if all((pack, stamp) in found for stamp in stamps):
                        break
                else:
                    raise DamagedStoreError(f"{self.folder / key} has lost a file of pack {pack}")
        return {name: np.stack([found[a][name] for a in addresses]) for name in found[addresses[0]]}

    def add(self, key: str, results: Mapping[Address, Arrays]) -> None:
        for pack, stamps in _by_pack(results).items():
            while True:
                held = [file.rows for file in self._files(key, pack)]
                new = {s: results[pack, s] for s in stamps if not any(s in rows for rows in held)}
                if not new or location.create_once(self._path(key, pack, len(held)), _packed(new)):
                    break

    def all_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"*/[0-9]*/{FILE}"))

    def _path(self, key: str, pack: int, place: int) -> Path:
        return self.folder / key / f"{pack}.{place}" / FILE

    def _files(self, key: str, pack: int) -> Generator[_PackFile, None, None]:
        for path in (self._path(key, pack, place) for place in count()):
            try:
                opened = location.open_frozen(path)
            except FileNotFoundError:
                return
            with opened:
                with _reporting_damage(path):
                    file = _PackFile(zipfile.ZipFile(opened))
                yield file


def check_file(path: Path) -> None:
    """Raises if any of it is damaged."""
    with _reporting_damage(path), zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        file = _PackFile(archive)
        file.read(list(file.rows), names=None)
