"""What is left to do for one config, as a graph of jobs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.methods.base import Method
from dfm.store.config import ConfigStore
from dfm.store.schema import AXES, PAIR_DIMENSIONS, Axis, ConfigSpec, Status
from dfm.sweep import tasks
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import mates_by_row
from dfm.sweep.mending import retryable
from dfm.sweep.specs import MOST_JOB_FIELD_BYTES
from dfm.sweep.worker_state import ConfigRun

FIELD_COMPRESSION = 3  # on the safe side: p2dw-fose's fields shrink about fourfold
SHORT_ROW = 8  # pairs, for each whose field is kept


@dataclass(eq=False)
class Job:
    assignment: ConfigRun
    function: Callable[..., tasks.TaskResult]
    arguments: tuple[Any, ...]
    after: Sequence["Job"] = ()
    then: Callable[[], Iterator["Job"]] = field(default=lambda: iter(()))  # once it has succeeded
    worker: str | None = None

    def __str__(self) -> str:
        return f"{self.function.__name__} of {self.assignment.config.name}"


class Plan:
    def __init__(
        self,
        name: str,
        spec: ConfigSpec,
        method: Callable[[], Method[Any]],
        stored: ConfigStore | None,
        inputs: Inputs,
        fields: FieldPolicy,
        restart: str = "",
    ) -> None:
        """`method` is only asked for where there is work, as it may refuse.

        `restart` is the reason, if any, why the stored results must be made again.
        """
        self._method, self.stored, self.restart = method, stored, restart
        if restart:
            stored = None
        self.name, self.spec, self.inputs, self.fields = name, spec, inputs, fields
        self._rows = {axis: inputs.manifest.rows(axis) for axis in AXES}
        self._blocks = {axis: spec.blocks(axis, len(self._rows[axis])) for axis in AXES}
        self._unprepared: dict[Axis, NDArray[np.bool_]] = {}
        hopeful: dict[Axis, NDArray[np.bool_]] = {}
        for axis, rows in self._rows.items():
            self._unprepared[axis] = hopeful[axis] = np.ones(len(rows), bool)
            if stored is not None:
                status = stored.image_notes(axis, "status", len(rows))
                hopeful[axis] = retryable(stored, inputs, axis)
                self._unprepared[axis] = hopeful[axis] & (status != Status.DONE)
        self._unprepared["probe"] = self._unprepared["probe"] & inputs.probes

        shape = len(self._rows["probe"]), len(self._rows["gallery"])
        self.pairs_total = shape[0] * shape[1]
        starts = [block.start for block in self._blocks["gallery"]]
        self._left = np.zeros((len(self._blocks["probe"]), len(starts)), np.int64)
        for n, block in enumerate(self._blocks["probe"]):
            todo = np.repeat(inputs.probes[block, None], shape[1], axis=1)
            if stored is not None and todo.any():
                status, known = np.zeros(todo.shape, np.uint8), stored.pairs.read("status", block)
                status[: len(known)] = known  # probes that are to be added are pending
                repaired = hopeful["probe"][block, None] & hopeful["gallery"]
                todo &= (status == Status.PENDING) | ((status == Status.FAILED) & repaired)
            self._left[n] = np.add.reduceat(todo.sum(axis=0), starts)

    @property
    def pairs_left(self) -> int:
        return int(self._left.sum())

    @property
    def tiles_left(self) -> int:
        return int(np.count_nonzero(self._left))

    @property
    def prepares_images(self) -> bool:
        return any(unprepared.any() for unprepared in self._unprepared.values())

    def has_work(self) -> bool:
        if self.stored is None or self.pairs_left or self.prepares_images:
            return True
        # Probes that are being added, and left for later, have no fields to miss.
        length = self.stored.pairs["status"].shape[0]
        blocks = self.spec.blocks("probe", length)
        return any(self._missing_fields(self.stored, block).any() for block in blocks)

    @property
    def field_bytes(self) -> int:
        """About how much the fields of this run's pairs take before compression."""
        gallery = len(self._rows["gallery"])
        share = 1 if self.fields.keeps_all else min(1, (self.fields.best + 1) / gallery)
        share = min(share, self.spec.share_kept(gallery))
        return 0 if self.fields.keeps_none else int(self.pairs_left * share * self.spec.field_bytes)

    @property
    def disk_bytes(self) -> int:
        """About how much this run adds to the store."""
        if not self.pairs_left:
            return 0
        images = sum(map(np.count_nonzero, self._unprepared.values())) * self.method.image_bytes
        values = self.pairs_left * 4 * (1 + len(self.spec.values))
        return int(images + values + self.field_bytes / FIELD_COMPRESSION)

    @cached_property
    def method(self) -> Method[Any]:
        return self._method()

    def fit_jobs(self, work: ConfigRun) -> list[Job]:
        if work.config.has_model:
            return []
        files = [self.inputs.file(row) for row in self.inputs.manifest.training_rows()]
        return [Job(work, tasks.fit_model, (files, self.inputs.manifest.detects))]

    def jobs(
        self, work: ConfigRun, fit: Sequence[Job], span: tuple[int, int] = (1, 1)
    ) -> Iterator[Job]:
        """The other jobs, each after those that it needs. Rows finish in order.

        One job matches `span` tiles, down and across.
        """
        gallery = [self._prepare(work, "gallery", block, fit) for block in self._blocks["gallery"]]
        unfinished: Counter[int] = Counter()
        rows, columns = (
            self.spec.blocks(axis, len(self._rows[axis]), tiles)
            for axis, tiles in zip(PAIR_DIMENSIONS, span, strict=True)
        )
        across = [slice(m * span[1], (m + 1) * span[1]) for m in range(len(columns))]
        early = self._first_pass_fields(rows[0].stop, whole_rows=len(columns) == 1)

        def tile_finished(n: int) -> Iterator[Job]:
            unfinished[n] -= 1
            return iter(()) if unfinished[n] else self._field_jobs(work, rows[n], span)

        for n, block in enumerate(rows):
            down = slice(n * span[0], (n + 1) * span[0])
            probes = [
                j for b in self._blocks["probe"][down] for j in self._prepare(work, "probe", b, fit)
            ]
            yield from probes
            left = {m for m, tiles in enumerate(across) if self._left[down, tiles].any()}
            unfinished[n] = len(left)
            for m, tiles in enumerate(across):
                enrolling = list(chain.from_iterable(gallery[tiles]))
                if n == 0:  # so the first pairs do not wait for the whole gallery
                    yield from enrolling
                if m in left:
                    yield Job(
                        work,
                        tasks.match_tile,
                        ((block, columns[m]), self.inputs.probes[block], early),
                        after=[*fit, *probes, *enrolling],
                        then=partial(tile_finished, n),
                    )
            if not left:
                yield from self._field_jobs(work, block, span)

    def _first_pass_fields(self, probes: int, *, whole_rows: bool) -> FieldPolicy:
        """Of a short row, tracing every field is quicker than matching the best pairs again."""
        gallery = len(self._rows["gallery"])
        matched = gallery * self.spec.share_kept(gallery)
        short = whole_rows and matched <= SHORT_ROW * (self.fields.best + 1)
        fits = probes * matched * self.spec.field_bytes <= MOST_JOB_FIELD_BYTES
        return self.fields if self.fields.keeps_all or (short and fits) else FieldPolicy("none")

    def _prepare(self, work: ConfigRun, axis: Axis, block: slice, fit: Sequence[Job]) -> list[Job]:
        indices = block.start + np.flatnonzero(self._unprepared[axis][block])
        rows = dict(zip(indices.tolist(), self._rows[axis][indices].tolist(), strict=True))
        if not rows:
            return []
        files = {n: self.inputs.file(row) for n, row in rows.items()}
        mate_rows = self._mates if axis == "gallery" else {}
        mates = {n: list(map(self.inputs.file, mate_rows.get(row, ()))) for n, row in rows.items()}
        apart = axis == "probe" and self._has_train_images
        return [Job(work, tasks.prepare_images, (axis, block, files, mates, apart), fit)]

    @cached_property
    def _has_train_images(self) -> bool:
        return bool(len(self.inputs.manifest.rows("train")))

    @cached_property
    def _mates(self) -> dict[int, list[int]]:
        return mates_by_row(self.inputs, self.method.most_mates)

    def _missing_fields(self, config: ConfigStore, block: slice) -> NDArray[np.bool_]:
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

    def _field_jobs(self, work: ConfigRun, block: slice, span: tuple[int, int]) -> Iterator[Job]:
        """The second pass over a block of probes. No other job writes its tiles by then."""
        missing = self._missing_fields(work.config, block)
        if not missing.any():
            return

        # A job takes as many tiles as hold no more pairs and images than one job of the first pass.
        columns = span[1] * self.spec.tile_shape[1]
        most_pairs = min(len(missing) * columns, MOST_JOB_FIELD_BYTES // self.spec.field_bytes)
        start = 0
        for tile, following in zip_longest(self._blocks["gallery"], self._blocks["gallery"][1:]):
            longer = missing[:, start : following.stop] if following else missing[:0]
            if not following or longer.sum() > most_pairs or longer.any(axis=0).sum() > columns:
                across, start = slice(start, tile.stop), tile.stop
                if missing[:, across].any():
                    yield Job(work, tasks.add_fields, ((block, across), missing[:, across]))
