"""A config's prepared images: the result of all the work that depends on one image."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError
from dfm.store.arrays import Arrays, create_array, create_group, read_attributes
from dfm.store.schema import Axis, Status, is_unwritten

NOTES = ("failure", "file_sha256", "pixels_sha256")
MOST_SKIPPED = 4  # images: reading so many in vain is quicker than another read
SMALL_BYTES = 2**14  # below this, reading a block's rows at once beats reading each alone


@dataclass(frozen=True)
class Outcome:
    """How loading one image went."""

    file_sha256: str
    pixels_sha256: str = ""
    failure: str = ""


def create_images(
    folder: Path, axis: Axis, length: int, block: int, sample: Mapping[str, NDArray[Any]]
) -> None:
    """Arrays for `length` images that are prepared like the one in `sample`."""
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
            compress=values.dtype != np.int8,  # descriptors: read by every tile, and dense
        )


class PreparedImages(Arrays):
    @cached_property
    def names(self) -> list[str]:
        """Of the arrays that a method prepared."""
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

    def erase_block(self, block: slice) -> None:
        self.erase(("status", *NOTES, *self.names), [block])

    def load(self, indices: NDArray[np.intp]) -> dict[str, NDArray[Any]]:
        """The arrays of some prepared images, by ascending index."""
        # Zarr indexes a shard element by element unless it is given a slice.
        runs = np.split(indices, 1 + np.flatnonzero(np.diff(indices) > MOST_SKIPPED))
        loaded = {}
        for name in self.names:
            parts = [self.read(name, slice(int(r[0]), int(r[-1]) + 1))[r - r[0]] for r in runs]
            loaded[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        for name, values in loaded.items():
            if is_unwritten(values.reshape(len(indices), -1)[:, 0]).any():
                raise DamagedStoreError(f"{self.folder / name} has lost a chunk")
        return loaded

    def save(
        self, block: slice, outcomes: Mapping[int, Outcome], prepared: Mapping[str, NDArray[Any]]
    ) -> None:
        """Record outcomes, by ascending index. `prepared` has a row for each that did not fail."""
        indices = np.arange(block.start, block.stop)
        tried = np.isin(indices, list(outcomes))
        done = np.isin(indices, [n for n, outcome in outcomes.items() if not outcome.failure])
        keep = bool((self.read("status", block) == Status.DONE).any())
        for name, values in prepared.items():
            self.update(name, block, done, values, keep)
        for name in NOTES:
            self.update(name, block, tried, [getattr(o, name) for o in outcomes.values()])
        self.update("status", block, tried, np.where(done, Status.DONE, Status.FAILED)[tried])
