"""Each image's results, which configs share: one folder for each kind, and files of many images.

A file is written once and never changed. Its name is its pack's number and its place in line, and
of two writers only one gets a name. So any task of any run may add results without a lock, and an
image's first result stays its only one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.store import location
from dfm.store.pack_file import PackFile, packed

IMAGES = "images"  # the folder, in a store's shared one
FILE = "arrays.npz"
MOST_INDICES = 2048  # of files, that a reader keeps: about 20 kB each

Address = tuple[int, int]  # an image's pack, and the stamp of its content and its place


def _by_pack(addresses: Collection[Address]) -> dict[int, list[int]]:
    stamps = defaultdict(list)
    for pack, stamp in dict.fromkeys(addresses):
        stamps[pack].append(stamp)
    return stamps


class SharedImages:
    """`key` names a kind of result, with all that determines it besides the image."""

    def __init__(self, shared: Path) -> None:
        self.folder = shared / IMAGES
        self._file = lru_cache(MOST_INDICES)(lambda *name: PackFile(self._path(*name)))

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
        places = defaultdict(list)
        for place, address in enumerate(addresses):
            places[address].append(place)
        found: Arrays = {}
        for address, row in self._rows(key, list(places), names):
            for name, values in row.items():
                if name not in found:
                    found[name] = np.empty((len(addresses), *values.shape), values.dtype)
                for place in places[address]:  # at once, while it is in the CPU's cache
                    found[name][place] = values
        return found

    def _rows(
        self, key: str, addresses: Sequence[Address], names: Collection[str] | None
    ) -> Iterator[tuple[Address, Arrays]]:
        for pack, stamps in _by_pack(addresses).items():
            for file in self._files(key, pack):
                if here := [stamp for stamp in stamps if stamp in file.rows]:
                    yield from zip(((pack, s) for s in here), file.read(here, names), strict=True)
                if not (stamps := [stamp for stamp in stamps if stamp not in file.rows]):
                    break
            else:
                raise DamagedStoreError(f"{self.folder / key} has lost a file of pack {pack}")

    def add(self, key: str, results: Mapping[Address, Arrays]) -> None:
        for pack, stamps in _by_pack(results).items():
            while True:
                held = [file.rows for file in self._files(key, pack)]
                new = {s: results[pack, s] for s in stamps if not any(s in rows for rows in held)}
                if not new or location.create_once(self._path(key, pack, len(held)), packed(new)):
                    break

    def all_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"*/[0-9]*/{FILE}"))

    def _path(self, key: str, pack: int, place: int) -> Path:
        return self.folder / key / f"{pack}.{place}" / FILE

    def _files(self, key: str, pack: int) -> Iterator[PackFile]:
        for place in count():
            try:
                yield self._file(key, pack, place)
            except FileNotFoundError:
                return


def check_file(path: Path) -> None:
    """Raises if any of it is damaged."""
    file = PackFile(path)
    list(file.read(list(file.rows), names=None))
