"""A config as it will be once its manifest is edited, read from the arrays that it has now."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.edits import NEW, Edits, Origins
from dfm.store.cells import around, shape_of, within
from dfm.store.config import ConfigStore
from dfm.store.schema import PAIR_DIMENSIONS, Axis, ConfigSpec, Status, Tile, fill_value
from dfm.store.status import count_statuses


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
    def has_same_tiles(self) -> bool:
        then, now = self.before.spec, self.spec
        return (then.tile_shape, then.slots) == (now.tile_shape, now.slots)

    @property
    def is_disturbed(self) -> bool:
        """Whether any result moves, goes, or may be displaced by a better one."""
        grows_wider = self.shape[1:] != self.before.shape[1:]
        if not self.has_same_tiles:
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

    def statuses(self, region: Tile) -> NDArray[np.uint8]:
        status = self.earlier("status", region)
        if not self.spec.is_list and (is_skipped := status == Status.SKIPPED.value).any():
            status[is_skipped & self.reopened[region[0], None]] = Status.PENDING
        return status

    def lost_scores(self) -> int:
        """How many finished pairs do not stay."""
        then, now = (count_statuses(config, config.shape) for config in (self.before, self))
        return then[Status.DONE] - now[Status.DONE]

    def earlier(self, name: str, region: Tile) -> NDArray[Any]:
        """What an array holds now of the pairs that will make up a region."""
        origins = [own[side] for own, side in zip(self.origins, region, strict=True)]
        sources = tuple(own[own != NEW] for own in origins)
        if not all(map(len, sources)):
            dtype = self.before.pairs.dtype(name)
            return np.full(shape_of(region), fill_value(dtype), dtype)
        values = self.before.results.read(name, around(sources))
        for axis, own in enumerate(within(around(sources), tuple(origins))):
            if not np.array_equal(own, np.arange(values.shape[axis])):
                values = values.take(own.clip(0), axis)
                np.moveaxis(values, axis, 0)[own < 0] = fill_value(values.dtype)
        return values

    @cached_property
    def reopened(self) -> NDArray[np.bool_]:
        """The later rows that have skipped some pairs, and lose one that they preferred."""
        holders = [Status.DONE, Status.PENDING]
        if self.spec.is_shortlist:  # a listed pair may have failed here only
            holders.append(Status.FAILED)
        probes, gallery = self.before.shape
        is_lost = ~np.isin(np.arange(gallery), self.origins[1])
        loses, has_skipped = np.zeros((2, probes), bool)
        for rows, columns in self.before.spec.regions(self.before.shape) if is_lost.any() else ():
            status = self.before.statuses((rows, columns))
            loses[rows] |= np.isin(status[:, is_lost[columns]], holders).any(axis=1)
            has_skipped[rows] |= (status == Status.SKIPPED.value).any(axis=1)
        return carried(loses & has_skipped, self.origins[0])


def carried(values: NDArray[Any], origins: Origins) -> NDArray[Any]:
    """Along the first axis, with "not written" for what is new."""
    later = values[origins]
    later[origins == NEW] = fill_value(values.dtype)
    return later
