"""A config as it will be once its manifest is edited, read from the arrays that it has now."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.edits import NEW, Edits, Origins
from dfm.store.config import ConfigStore
from dfm.store.schema import PAIR_DIMENSIONS, Axis, ConfigSpec, Status, fill_value


class RevisedConfig(ConfigStore):
    """Only its spec, shape, notes, prototypes and statuses are the later ones."""

    def __init__(
        self, before: ConfigStore, spec: ConfigSpec, edits: Edits, origins: Mapping[Axis, Origins]
    ) -> None:
        """`origins` are NEW for the images whose results do not hold any more."""
        super().__init__(before.folder)
        self.before, self.spec, self.had_model = before, spec, before.has_model
        self.image_origins = {
            axis: np.where(places < before.length(axis), places, NEW)
            for axis, places in origins.items()
        }
        self.origins = tuple(self.image_origins[axis] for axis in PAIR_DIMENSIONS)
        if (pairs := edits.after.pairs) is not None:
            ends = (self.image_origins[axis][pairs.places(axis)] for axis in PAIR_DIMENSIONS)
            self.origins = (np.where(np.minimum(*ends) == NEW, NEW, edits.pairs),)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.origins))

    @property
    def is_disturbed(self) -> bool:
        """Whether any result moves, goes, or may be displaced by a better one."""
        grows_wider = self.shape[1:] != self.before.shape[1:]
        if self.spec.tile_shape != self.before.spec.tile_shape:
            return True
        stay = (
            np.array_equal(origins[:length], np.arange(length))
            for origins, length in zip(self.origins, self.before.shape, strict=True)
        )
        return not all(stay) or bool(self.spec.narrowing and grows_wider)

    def image_notes(self, axis: Axis, name: str, length: int | None = None) -> NDArray[Any]:
        return carried(self.before.image_notes(axis, name), self.image_origins[axis])

    def prototypes(self, places: NDArray[np.intp]) -> NDArray[Any]:
        return self.before.prototypes(self.image_origins["gallery"][places])

    def statuses(self, band: slice) -> NDArray[np.uint8]:
        status = self.earlier_rows("status", band)
        status[self.reopened(status)[..., None] & (status == Status.SKIPPED)] = Status.PENDING
        return self.in_later_columns(status)

    def lost_scores(self) -> int:
        """How many finished pairs do not stay."""
        before = np.count_nonzero(self.before.pairs.read("status") == Status.DONE)
        bands = self.spec.wide_bands(self.shape)
        return int(before - sum(np.count_nonzero(self.statuses(b) == Status.DONE) for b in bands))

    def earlier_rows(self, name: str, band: slice) -> NDArray[Any]:
        """Of a small array: the rows that become a band's, with the columns that they have now."""
        origins, array = self.origins[0][band], self.before.pairs[name]
        rows = np.full((len(origins), *array.shape[1:]), array.fill_value, array.dtype)
        if (kept := origins != NEW).any():
            rows[kept] = self.before.pairs.read(name, origins[kept])
        return rows

    def in_later_columns(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows if self.spec.is_list else carried(rows.T, self.origins[1]).T

    def reopened(self, earlier_status: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """The rows that lose a pair for which they may have skipped others."""
        if self.spec.is_list:
            return np.zeros((), bool)
        holders = [Status.DONE, Status.PENDING]
        if (
            self.spec.narrowing and self.spec.narrowing.by
        ):  # a listed pair may have failed here only
            holders.append(Status.FAILED)
        return np.asarray(np.isin(earlier_status[:, self._lost_columns], holders).any(axis=1))

    @cached_property
    def _lost_columns(self) -> NDArray[np.intp]:
        return np.setdiff1d(np.arange(self.before.shape[1]), self.origins[1])


def carried(values: NDArray[Any], origins: Origins) -> NDArray[Any]:
    """Along the first axis, with "not written" for what is new."""
    later = values[origins]
    later[origins == NEW] = fill_value(values.dtype)
    return later
