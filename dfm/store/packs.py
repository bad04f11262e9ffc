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
MOST_INDEXED = 2**17  # images whose files' indices a reader keeps, at up to 300 bytes each

Address = tuple[int, int]  # an image's pack, and the stamp of its content and its place


def _by_pack(addresses: Collection[Address]) -> dict[int, list[int]]:
    stamps = defaultdict(list)
    for pack, stamp in dict.fromkeys(addresses):
        stamps[pack].append(stamp)
    return stamps


class SharedImages:
    """`key` names a kind of result, with all that determines it besides the image."""

    def __init__(self, shared: Path, pack_size: int = 64) -> None:
        self.folder = shared / IMAGES
        self._file = lru_cache(MOST_INDEXED // pack_size)(lambda *name: PackFile(self._path(*name)))

    def holds(self, key: str, addresses: Sequence[Address]) -> set[Address]:
        held = set()
        for pack, stamps in _by_pack(addresses).items():
            for file in self._files(key, pack):
                held |= {(pack, stamp) for stamp in stamps if stamp in file.rows}
        return held

    def read(
        self, key: str, addresses: Sequence[Address], names: Collection[str] | None = None
    ) -> Arrays:
        """With a row for each address."""
        places: dict[int, list[int]] = defaultdict(list)
        for place, (pack, _) in enumerate(addresses):
            places[pack].append(place)
        found: Arrays = {}
        for pack, left in places.items():
            for file in self._files(key, pack, are_needed=True):
                rows = [file.rows.get(addresses[place][1]) for place in left]
                here = {n: row for n, row in zip(left, rows, strict=True) if row is not None}
                for name, chosen, values in file.read(here, names) if here else ():
                    if name not in found:
                        found[name] = np.empty((len(addresses), *values.shape[1:]), values.dtype)
                    found[name][chosen] = values  # at once, while they are in the CPU's cache
                if len(here) == len(left):
                    break
                left = [place for place in left if place not in here]
            else:
                raise DamagedStoreError(f"{self.folder / key} has lost a file of pack {pack}")
        return found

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

    def _files(self, key: str, pack: int, *, are_needed: bool = False) -> Iterator[PackFile]:
        """To miss one that is not needed costs only time, and listing their folder costs more."""
        for place in count():
            try:
                file = self._file(key, pack, place)
            except FileNotFoundError:
                if not (are_needed and location.exists(self._path(key, pack, place))):
                    return
                file = self._file(key, pack, place)
            yield file


def check_file(path: Path) -> None:
    """Raises if any of it is damaged."""
    file = PackFile(path)
    for _ in file.read(dict(enumerate(file.rows.values())), names=None):
        pass
