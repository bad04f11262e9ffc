"""What is left to do for one config."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.methods.pipeline import Pipeline
from dfm.store.config import ConfigStore
from dfm.store.revised import RevisedConfig
from dfm.store.schema import AXES, Axis, ConfigSpec, Status, Tile, is_unfinished
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import mates_by_row
from dfm.sweep.mending import Restart, retryable

FIELD_COMPRESSION = 3  # on the safe side: p2dw-fose's fields shrink about fourfold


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
        may_work: dict[Axis, NDArray[np.bool_]] = {}
        for axis, rows in self.rows.items():
            self.unprepared[axis] = may_work[axis] = np.ones(len(rows), bool)
            if stored is not None:
                status = stored.image_notes(axis, "status", len(rows))
                may_work[axis] = retryable(stored, inputs, axis)
                self.unprepared[axis] = may_work[axis] & (status != Status.DONE)
            if manifest.pairs is not None:
                # One that has come back may be a mate. Its status records that it has been seen.
                is_needed = np.array([inputs.is_new(row) for row in rows], bool)
                is_needed[manifest.pairs.places(axis)[inputs.pairs]] = True
                self.unprepared[axis] = self.unprepared[axis] & is_needed
        self.unprepared["probe"] = self.unprepared["probe"] & inputs.probes

        self._half_done = np.zeros(self.shape[0], bool)  # rows
        counts = []
        for band in spec.wide_bands(self.shape):
            probes, gallery = self._places(band)
            todo = np.broadcast_to(self.chosen(band), np.broadcast(probes, gallery).shape)
            if stored is not None and todo.any():
                status = stored.statuses(band)
                may_succeed = may_work["probe"][probes] & may_work["gallery"][gallery]
                todo = todo & is_unfinished(status, may_succeed)
                self._half_done[band] = _any_in_row(todo) & _any_in_row(status == Status.DONE)
            counts.append(_sums_by_tile(todo, spec.tile_shape))
        self._left = np.concatenate(counts)

    def _places(self, band: slice) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Of each pair's probe and gallery image, in shapes that broadcast."""
        if (pairs := self.inputs.manifest.pairs) is not None:
            return pairs.probe[band], pairs.gallery[band]
        return np.arange(band.start, band.stop)[:, None], np.arange(self.shape[1])

    def chosen(self, band: slice) -> NDArray[np.bool_]:
        """Whether each of its pairs is to be computed now, in a shape that broadcasts."""
        pairs = self.inputs.pairs
        return self.inputs.probes[band, None] if pairs is None else pairs[band]

    def has_half_done_rows(self, band: slice) -> bool:
        return bool(self._half_done[band].any())

    @property
    def has_model(self) -> bool:
        """Whether the store has the model that the run will use."""
        is_dropped = self.restart is not None and not self.restart.keeps_model
        return self.stored is not None and self.stored.has_model and not is_dropped

    @property
    def fits(self) -> bool:
        return not (self.has_model or self.spec.lineage)

    @property
    def pairs_left(self) -> int:
        return int(self._left.sum())

    @property
    def tiles_left(self) -> int:
        return int(np.count_nonzero(self._left))

    def has_pairs_left(self, region: Tile) -> bool:
        """Of a rectangle of tiles."""
        tiles = tuple(
            slice(side.start // size, -(-side.stop // size))
            for side, size in zip(region, self.spec.tile_shape, strict=True)
        )
        return bool(self._left[tiles].any())

    @property
    def prepares_images(self) -> bool:
        return any(unprepared.any() for unprepared in self.unprepared.values())

    def has_work(self) -> bool:
        if self.stored is None or self.pairs_left or self.prepares_images:
            return True
        if isinstance(self.stored, RevisedConfig):
            return False  # which fields it lacks is seen once it is updated
        bands = self.spec.wide_bands(self.stored.shape)
        return any(self.missing_fields(self.stored, band).any() for band in bands)

    @property
    def field_bytes(self) -> int:
        """About how much the fields of this run's pairs take before compression."""
        gallery = len(self.rows["gallery"])
        share = 1 if self.fields.keeps_all else min(1, (self.fields.best + 1) / gallery)
        share = 1 if self.spec.is_list else min(share, self.spec.share_kept(gallery))
        return 0 if self.fields.keeps_none else int(self.pairs_left * share * self.spec.field_bytes)

    @property
    def disk_bytes(self) -> int:
        """About how much this run adds to the store."""
        if not self.pairs_left:
            return 0
        images = sum(map(np.count_nonzero, self.unprepared.values())) * self.method.image_bytes
        if self.shares_images:
            images = 0
        values = self.pairs_left * 4 * (1 + len(self.spec.values))
        return int(images + values + self.field_bytes / FIELD_COMPRESSION)

    @cached_property
    def method(self) -> Pipeline:
        return self._method()

    @cached_property
    def mates(self) -> dict[int, list[int]]:
        inputs = self.inputs
        return mates_by_row(inputs.manifest, inputs.expected, inputs, self.method.most_mates)

    def missing_fields(self, config: ConfigStore, band: slice) -> NDArray[np.bool_]:
        """Of a band: the fields that are wanted, of finished rows, and not stored."""
        if self.fields.keeps_none or not self.chosen(band).any():
            return np.zeros((0, 0), bool)
        missing = ~config.pairs.read("has_field", band)
        if missing.any():
            finished = ~_any_in_row(config.pairs.read("status", band) == Status.PENDING)
            genuine = config.genuine((band, slice(None)))
            missing &= self.fields.wanted(config.read_finished("score", band), genuine)
            missing &= self.chosen(band)
            missing[~finished] = False
        return missing


def _any_in_row(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """In a list, each pair is a row."""
    return np.asarray(cells.reshape(len(cells), -1).any(axis=1))


def _sums_by_tile(cells: NDArray[np.bool_], tile_shape: Sequence[int]) -> NDArray[np.int64]:
    sums: NDArray[Any] = cells
    for axis, size in reversed(list(enumerate(tile_shape))):
        starts = np.arange(0, cells.shape[axis], size)
        sums = np.add.reduceat(sums, starts, axis=axis, dtype=np.int64)
    return sums
