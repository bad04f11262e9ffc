"""What is left to do for one config."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dfm.methods.pipeline import Pipeline
from dfm.store.config import ConfigStore
from dfm.store.schema import AXES, Axis, ConfigSpec, Status, Tile, is_unfinished
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import mates_by_row
from dfm.sweep.mending import retryable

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
        restart: str = "",
    ) -> None:
        """`method` is only asked for where there is work, as it may refuse.

        `restart` is the reason, if any, why the stored results must be made again.
        """
        self._method, self.stored, self.restart = method, stored, restart
        self.shares_images = False  # with a config that is stored, or that comes before it
        if restart:
            stored = None
        self.name, self.spec, self.inputs, self.fields = name, spec, inputs, fields
        self.rows = {axis: inputs.manifest.rows(axis) for axis in AXES}
        self._blocks = {axis: spec.blocks(axis, len(self.rows[axis])) for axis in AXES}
        self.unprepared: dict[Axis, NDArray[np.bool_]] = {}
        may_work: dict[Axis, NDArray[np.bool_]] = {}
        for axis, rows in self.rows.items():
            self.unprepared[axis] = may_work[axis] = np.ones(len(rows), bool)
            if stored is not None:
                status = stored.image_notes(axis, "status", len(rows))
                may_work[axis] = retryable(stored, inputs, axis)
                self.unprepared[axis] = may_work[axis] & (status != Status.DONE)
        self.unprepared["probe"] = self.unprepared["probe"] & inputs.probes

        shape = len(self.rows["probe"]), len(self.rows["gallery"])
        self.pairs_total = shape[0] * shape[1]
        starts = [block.start for block in self._blocks["gallery"]]
        self._left = np.zeros((len(self._blocks["probe"]), len(starts)), np.int64)
        for n, block in enumerate(self._blocks["probe"]):
            todo = np.repeat(inputs.probes[block, None], shape[1], axis=1)
            if stored is not None and todo.any():
                status, known = np.zeros(todo.shape, np.uint8), stored.pairs.read("status", block)
                status[: len(known)] = known  # probes that are to be added are pending
                todo &= is_unfinished(status, may_work["probe"][block, None] & may_work["gallery"])
            self._left[n] = np.add.reduceat(todo.sum(axis=0), starts)

    @property
    def pairs_left(self) -> int:
        return int(self._left.sum())

    @property
    def tiles_left(self) -> int:
        return int(np.count_nonzero(self._left))

    def has_pairs_left(self, region: Tile) -> bool:
        """Of a rectangle of tiles."""
        down, across = (
            slice(side.start // size, -(-side.stop // size))
            for side, size in zip(region, self.spec.tile_shape, strict=True)
        )
        return bool(self._left[down, across].any())

    @property
    def prepares_images(self) -> bool:
        return any(unprepared.any() for unprepared in self.unprepared.values())

    def has_work(self) -> bool:
        if self.stored is None or self.pairs_left or self.prepares_images:
            return True
        # Probes that are being added, and left for later, have no fields to miss.
        length = self.stored.pairs["status"].shape[0]
        blocks = self.spec.blocks("probe", length)
        return any(self.missing_fields(self.stored, block).any() for block in blocks)

    @property
    def field_bytes(self) -> int:
        """About how much the fields of this run's pairs take before compression."""
        gallery = len(self.rows["gallery"])
        share = 1 if self.fields.keeps_all else min(1, (self.fields.best + 1) / gallery)
        share = min(share, self.spec.share_kept(gallery))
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
        return mates_by_row(self.inputs, self.method.most_mates)

    def missing_fields(self, config: ConfigStore, block: slice) -> NDArray[np.bool_]:
        """Of a block of probes: the fields that are wanted, of finished rows, and not stored."""
        if self.fields.keeps_none or not self.inputs.probes[block].any():
            return np.zeros((0, 0), bool)
        missing = ~config.pairs.read("has_field", block)
        if missing.any():
            finished = (config.pairs.read("status", block) != Status.PENDING).all(axis=1)
            genuine = config.genuine((block, slice(None)))
            missing &= self.fields.wanted(config.read_finished("score", block), genuine)
            missing &= (finished & self.inputs.probes[block])[:, None]
        return missing
