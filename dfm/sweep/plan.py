"""What is left to do for one config."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.methods.pipeline import Pipeline
from dfm.store.config import ConfigStore
from dfm.store.revised import RevisedConfig
from dfm.store.schema import (
    AXES,
    PAIR_DIMENSIONS,
    REGION_PAIRS,
    Axis,
    ConfigSpec,
    Status,
    Tile,
    in_pieces,
    is_unfinished,
)
from dfm.sweep.fields import FieldPolicy, missing_fields
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import Mates
from dfm.sweep.mending import Restart, retryable

MOST_CHECKED_PAIRS = 2**24  # whose fields the driver looks over, to spare starting workers


class Plan:
    def __init__(
        self,
        name: str,
        spec: ConfigSpec,
        method: Callable[[], Pipeline],
        stored: ConfigStore | None,
        inputs: Inputs,
        fields: FieldPolicy,
        restart: Restart | None = None,
    ) -> None:
        """`method` is only asked for where there is work, as it may refuse."""
        self._method, self.stored, self.restart = method, stored, restart
        self.shares_images = False  # with a config that is stored, or that comes before it
        if restart:
            stored = None
        self.name, self.spec, self.inputs, self.fields = name, spec, inputs, fields
        manifest = inputs.manifest
        self.rows = {axis: manifest.rows(axis) for axis in AXES}
        self.shape, self.pairs_total = manifest.shape, prod(manifest.shape)
        self.unprepared: dict[Axis, NDArray[np.bool_]] = {}
        self._unreached = np.zeros(len(self.rows["gallery"]), bool)
        may_work: dict[Axis, NDArray[np.bool_]] = {}
        for axis, rows in self.rows.items():
            self.unprepared[axis] = may_work[axis] = np.ones(len(rows), bool)
            status = np.zeros(len(rows), np.uint8)
            if stored is not None:
                status = stored.image_notes(axis, "status", len(rows))
                may_work[axis] = retryable(stored, inputs, axis)
                self.unprepared[axis] = may_work[axis] & (status != Status.DONE)
            if axis == "gallery" and spec.is_shortlist:  # a new file may be a mate, as below
                self._unreached = (status == Status.PENDING) & ~inputs.are_new[rows]
                self.unprepared[axis] = self.unprepared[axis] & ~self._unreached
            if manifest.pairs is not None:
                # One that has come back may be a mate. Its status records that it has been seen.
                is_needed = inputs.are_new[rows]
                is_needed[manifest.pairs.places(axis)[inputs.pairs]] = True
                self.unprepared[axis] = self.unprepared[axis] & is_needed
        self.unprepared["probe"] = self.unprepared["probe"] & inputs.probes
        self._left = self._count_left(stored, may_work)

    def _count_left(
        self, stored: ConfigStore | None, may_work: Mapping[Axis, NDArray[np.bool_]]
    ) -> NDArray[np.int64]:
        """In each tile."""
        spec, pairs = self.spec, self.inputs.manifest.pairs
        if stored is None and pairs is None:
            sides = self.inputs.probes, np.ones(self.shape[1], bool)
            return np.outer(*map(_sums_by_tile, sides, zip(spec.tile_shape), strict=True))
        left = np.zeros(
            tuple(map(len, map(in_pieces, self.shape, spec.tile_shape, strict=True))), np.int64
        )
        for region in spec.regions(self.shape):
            todo = self.chosen(region[0])
            if stored is not None and todo.any():
                if pairs is None:
                    probes, gallery = (
                        may_work["probe"][region[0], None],
                        may_work["gallery"][region[1]],
                    )
                else:
                    probes, gallery = (
                        may_work[a][pairs.places(a)[region]] for a in PAIR_DIMENSIONS
                    )
                todo = todo & is_unfinished(stored.statuses(region), probes & gallery)
            if todo.any():
                left[self._tiles_of(region)] = _sums_by_tile(todo, spec.tile_shape)
        return left

    def chosen(self, band: slice) -> NDArray[np.bool_]:
        """Whether each of its pairs is to be computed now, in a shape that broadcasts."""
        pairs = self.inputs.pairs
        return self.inputs.probes[band, None] if pairs is None else pairs[band]

    @property
    def chooses_all(self) -> bool:
        return bool(self.chosen(slice(None)).all())

    @property
    def has_model(self) -> bool:
        """Whether the store has the model that the run will use."""
        is_dropped = self.restart is not None and not self.restart.keeps_model
        return self.stored is not None and self.stored.has_model and not is_dropped

    @property
    def fits(self) -> bool:
        return not (self.has_model or self.spec.lineage)

    @cached_property
    def pairs_left(self) -> int:
        return int(self._left.sum())

    @property
    def tiles_left(self) -> int:
        return int(np.count_nonzero(self._left))

    def has_pairs_left(self, region: Tile) -> bool:
        """Of a rectangle of tiles."""
        return bool(self._left[self._tiles_of(region)].any())

    def _tiles_of(self, region: Tile) -> Tile:
        sides = zip(region, self.spec.tile_shape, strict=True)
        return tuple(slice(side.start // size, -(-side.stop // size)) for side, size in sides)

    @property
    def prepares_images(self) -> bool:
        is_known_to = any(unprepared.any() for unprepared in self.unprepared.values())
        return is_known_to or bool(self.unreached_images)

    @property
    def unreached_images(self) -> int:
        """Of the gallery: they are prepared only if a shortlist turns out to need them."""
        return int(np.count_nonzero(self._unreached)) if self.pairs_left else 0

    def reach(self, places: NDArray[np.intp]) -> None:
        self.unprepared["gallery"][places] |= self._unreached[places]

    def has_work(self) -> bool:
        if self.stored is None or self.pairs_left or self.prepares_images:
            return True
        # Which fields a revised config lacks is seen once it is updated.
        return not isinstance(self.stored, RevisedConfig) and self._lacks_fields

    @property
    def may_lack_fields(self) -> bool:
        """Of the pairs that earlier runs have matched."""
        if self.stored is None or self.restart or self.fields.keeps_none:
            return False
        return not self.stored.has_settled_fields(self.fields.text)

    @cached_property
    def _lacks_fields(self) -> bool:
        if self.stored is None or not self.may_lack_fields:
            return False
        if self.pairs_total > MOST_CHECKED_PAIRS:
            return True
        whole = [slice(0, length) for length in self.shape[1:]]
        for band in in_pieces(self.shape[0], self.spec.region_shape(self.shape, REGION_PAIRS)[0]):
            if len(missing_fields(self.stored, (band, *whole), self.chosen(band), self.fields)[0]):
                return True
        return False

    @cached_property
    def method(self) -> Pipeline:
        return self._method()

    @cached_property
    def mates(self) -> Mates:
        inputs = self.inputs
        return Mates(inputs.manifest, inputs.expected, inputs, self.method.most_mates)


def _sums_by_tile(cells: NDArray[np.bool_], tile_shape: Sequence[int]) -> NDArray[np.int64]:
    sums: NDArray[Any] = cells
    for axis, size in reversed(list(enumerate(tile_shape))):
        starts = np.arange(0, cells.shape[axis], size)
        sums = np.add.reduceat(sums, starts, axis=axis, dtype=np.int64)
    return sums
