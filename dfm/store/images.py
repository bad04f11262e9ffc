"""How each of a config's images fared, and the way to its prepared arrays."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.store.arrays import ArrayGroup, create_array, create_group, read_attributes
from dfm.store.pack_file import SMALL_BYTES
from dfm.store.packs import Address, SharedImages
from dfm.store.schema import SHARED, Axis, Outcome, Status, is_unwritten

NOTES = ("failure", "file_sha256", "pixels_sha256")
ADDRESS = "address"  # of each image's shared results
TINY_BYTES = 32  # a row of no more stays in memory, once its chunk has been read
MOST_SKIPPED = 4  # images: reading so many in vain is quicker than another read


def create_images(
    folder: Path, axis: Axis, length: int, block: int, sample: Mapping[str, NDArray[Any]]
) -> None:
    """For `length` images, whose arrays of this config alone are like those in `sample`."""
    create_group(folder, {"arrays": list(sample)})
    for name in NOTES:
        create_array(folder / name, [length], np.dtypes.StringDType(), [axis], chunks=[block])
    create_array(folder / "status", [length], np.uint8, [axis], chunks=[block])
    for name, values in sample.items():
        each, small = values.shape[1:], values[0].nbytes < SMALL_BYTES
        create_array(
            folder / name,
            (length, *each),
            values.dtype,
            (axis, *(f"{name}_{n}" for n in range(len(each)))),
            chunks=(block if small else 1, *each),
            shards=None if small else (block, *each),
        )


def _lacks_any(rows: NDArray[Any]) -> bool:
    return bool(is_unwritten(rows.reshape(len(rows), -1)[:, 0]).any())


class PreparedImages(ArrayGroup):
    """A config of format 1 holds all its prepared arrays itself. Later ones share most."""

    def __init__(
        self,
        folder: Path,
        check: Callable[[], None] | None,
        shared_arrays: Callable[[], Mapping[str, list[str]]],
    ) -> None:
        """`shared_arrays` gives their names under each key."""
        super().__init__(folder, check)
        self._shared_arrays = shared_arrays
        # By array and chunk. A prepared image's row never changes.
        self._tiny_rows: dict[str, dict[int, NDArray[Any]]] = defaultdict(dict)

    @cached_property
    def _shared(self) -> SharedImages:
        return SharedImages(self.folder.parent.parent / SHARED, pack_size=self.chunks("status")[0])

    @cached_property
    def names(self) -> list[str]:
        """Of the arrays that it holds itself, besides the status and the notes."""
        return list(read_attributes(self.folder)["arrays"])

    def notes(self, name: str, block: slice) -> NDArray[Any]:
        """The "status" of some images, or one of their notes."""
        status = self.read("status", block)  # first, as it is written last
        if name == "status":
            return status
        notes = self.read(name, block)
        promised = status == (Status.FAILED if name == "failure" else Status.DONE)
        if (promised & (notes == "")).any():
            raise DamagedStoreError(f"{self.folder / name} has lost a chunk")
        return notes

    def forget(self) -> None:
        super().forget()
        self._tiny_rows.clear()

    def erase_block(self, block: slice) -> None:
        self.erase(("status", *NOTES, *self.names), [block])
        self._tiny_rows.clear()

    def offers(self, name: str) -> bool:
        return any(name in names for names in (self.names, *self._shared_arrays().values()))

    def load(self, indices: NDArray[np.intp], names: Collection[str] | None = None) -> Arrays:
        """All or some arrays of some prepared images, by ascending index."""

        def wanted(offered: list[str]) -> list[str]:
            return [name for name in offered if name != ADDRESS and (not names or name in names)]

        loaded = {}
        for name in wanted(self.names):
            is_tiny = prod(self.shape(name)[1:]) * self.dtype(name).itemsize <= TINY_BYTES
            loaded[name] = (self._load_tiny if is_tiny else self.load_own)(name, indices)
        shared = {
            key: own for key, offered in self._shared_arrays().items() if (own := wanted(offered))
        }
        addresses = self._addresses(indices) if shared else []
        for key, own in shared.items():
            loaded |= self._shared.read(key, addresses, own)
        return loaded

    def load_shared(self, key: str, indices: NDArray[np.intp], names: Collection[str]) -> Arrays:
        """Of a result that came before the prepared arrays."""
        return self._shared.read(key, self._addresses(indices), names)

    def load_own(self, name: str, indices: NDArray[np.intp]) -> NDArray[Any]:
        # Zarr indexes a shard element by element unless it is given a slice.
        runs = np.split(indices, 1 + np.flatnonzero(np.diff(indices) > MOST_SKIPPED))
        parts = [self.read(name, slice(int(r[0]), int(r[-1]) + 1))[r - r[0]] for r in runs]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if _lacks_any(values):
            raise DamagedStoreError(f"{self.folder / name} has lost a chunk")
        return values

    def check_shared(self, indices: NDArray[np.intp]) -> None:
        """Raises unless the store has the shared results of some prepared images."""
        for key in self._shared_arrays():
            addresses = self._addresses(indices)
            if self._shared.holds(key, addresses) != set(addresses):
                raise DamagedStoreError(f"{self._shared.folder / key} has lost a file")

    def _addresses(self, indices: NDArray[np.intp]) -> list[Address]:
        return list(zip(*self._load_tiny(ADDRESS, indices).T.tolist(), strict=True))

    def _load_tiny(self, name: str, indices: NDArray[np.intp]) -> NDArray[Any]:
        """A list's images lie scattered, and one read takes longer than a match."""
        known, size = self._tiny_rows[name], self.chunks(name)[0]
        parts = []
        for own in np.split(indices, 1 + np.flatnonzero(np.diff(indices // size))):
            start = int(own[0]) // size * size
            if start not in known or _lacks_any(known[start][own - start]):
                known[start] = self.read(name, slice(start, start + size))
            parts.append(known[start][own - start])
        values = np.concatenate(parts)
        if _lacks_any(values):
            raise DamagedStoreError(f"{self.folder / name} has lost a chunk")
        return values

    def save(self, block: slice, outcomes: Mapping[int, Outcome], prepared: Arrays) -> None:
        """Record outcomes, by ascending index. `prepared` has a row for each that did not fail."""
        indices = np.arange(block.start, block.stop)
        tried = np.isin(indices, list(outcomes))
        done = np.isin(indices, [n for n, outcome in outcomes.items() if not outcome.failure])
        keep = bool((self.read("status", block) == Status.DONE).any())
        for name in self.names if done.any() else ():
            self.update(name, block, done, prepared[name], keep)
        for name in NOTES:
            self.update(name, block, tried, [getattr(o, name) for o in outcomes.values()])
        self.update("status", block, tried, np.where(done, Status.DONE, Status.FAILED)[tried])
