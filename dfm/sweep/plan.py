"""What is left to do for one config, as a graph of jobs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import Manifest
from dfm.methods.configs import find_method
from dfm.store.config import ConfigStore
from dfm.store.schema import AXES, Axis, ConfigSpec, Status
from dfm.sweep import tasks
from dfm.sweep.fields import FieldPolicy


@dataclass(eq=False)
class Job:
    function: Callable[..., tasks.Receipt]
    arguments: tuple[Any, ...]
    after: Sequence["Job"] = ()
    then: Callable[[], Iterator["Job"]] = field(default=lambda: iter(()))  # once it has succeeded


@dataclass(frozen=True)
class Inputs:
    manifest: Manifest
    probes: NDArray[np.bool_]  # those to compute now
    current: Sequence[str]  # the digest of each row's file
    expected: Sequence[str]

    def source(self, row: int) -> tasks.Source:
        return self.manifest.entry(row), self.expected[row]


class Plan:
    def __init__(
        self,
        name: str,
        spec: ConfigSpec,
        stored: ConfigStore | None,
        inputs: Inputs,
        fields: FieldPolicy,
    ) -> None:
        self.name, self.spec, self.inputs, self.fields = name, spec, inputs, fields
        self._rows = {axis: inputs.manifest.rows(axis) for axis in AXES}
        self._blocks = {axis: spec.blocks(axis, len(self._rows[axis])) for axis in AXES}
        self._unprepared: dict[Axis, NDArray[np.bool_]] = {}
        hopeful: dict[Axis, NDArray[np.bool_]] = {}
        for axis, rows in self._rows.items():
            self._unprepared[axis] = hopeful[axis] = np.ones(len(rows), bool)
            if stored is not None:
                status = stored.image_notes(axis, "status")
                same = stored.image_notes(axis, "file_sha256") == np.array(inputs.current)[rows]
                hopeful[axis] = ~((status == Status.FAILED) & same)
                self._unprepared[axis] = hopeful[axis] & (status != Status.DONE)
        self._unprepared["probe"] = self._unprepared["probe"] & inputs.probes

        shape = len(self._rows["probe"]), len(self._rows["gallery"])
        self.pairs_total = shape[0] * shape[1]
        starts = [block.start for block in self._blocks["gallery"]]
        self._left = np.zeros((len(self._blocks["probe"]), len(starts)), np.int64)
        for n, block in enumerate(self._blocks["probe"]):
            todo = np.repeat(inputs.probes[block, None], shape[1], axis=1)
            if stored is not None and todo.any():
                status = stored.pairs.read("status", block)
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
    def field_bytes(self) -> int:
        """About how much the fields of this run's pairs take before compression."""
        gallery = len(self._rows["gallery"])
        share = 1 if self.fields.keeps_all else min(1, (self.fields.best + 1) / gallery)
        each = 2 * np.prod(self.spec.field_shape) * np.dtype(self.spec.field_dtype).itemsize
        return 0 if self.fields.keeps_none else int(self.pairs_left * share * each)

    def fit_jobs(self, config: ConfigStore) -> list[Job]:
        if config.has_model:
            return []
        sources = [self.inputs.source(row) for row in self.inputs.manifest.training_rows()]
        return [Job(tasks.fit_model, (config, sources, self.inputs.manifest.detects))]

    def jobs(self, config: ConfigStore, fit: Sequence[Job]) -> Iterator[Job]:
        """The other jobs, each after those that it needs. Rows finish in order."""
        gallery = [
            self._prepare(config, "gallery", block, fit) for block in self._blocks["gallery"]
        ]
        for jobs in gallery:
            yield from jobs
        unfinished: Counter[int] = Counter()

        def tile_finished(n: int) -> Iterator[Job]:
            unfinished[n] -= 1
            return iter(()) if unfinished[n] else self._field_jobs(config, self._blocks["probe"][n])

        for n, block in enumerate(self._blocks["probe"]):
            probes = self._prepare(config, "probe", block, fit)
            yield from probes
            columns = np.flatnonzero(self._left[n])
            unfinished[n] = len(columns)
            for m in columns:
                tile = block, self._blocks["gallery"][m]
                yield Job(
                    tasks.match_tile,
                    (config, tile, self.inputs.probes[block], self.fields.keeps_all),
                    after=[*fit, *probes, *gallery[m]],
                    then=partial(tile_finished, n),
                )
            if not len(columns):
                yield from self._field_jobs(config, block)

    def _prepare(
        self, config: ConfigStore, axis: Axis, block: slice, fit: Sequence[Job]
    ) -> list[Job]:
        indices = block.start + np.flatnonzero(self._unprepared[axis][block])
        sources = {int(n): self.inputs.source(self._rows[axis][n]) for n in indices}
        if not sources:
            return []
        most = find_method(self.spec.solver).most_mates if axis == "gallery" else 0
        mates = {n: self._mates(self._rows[axis][n], most) for n in sources} if most else {}
        return [Job(tasks.prepare_images, (config, axis, block, sources, mates), fit)]

    def _mates(self, row: int, most: int) -> list[tasks.Source]:
        """The first other gallery images of a row's subject."""
        subjects, gallery = self.inputs.manifest.columns["subject"], self._rows["gallery"]
        others = gallery[(subjects[gallery] == subjects[row]) & (gallery != row)]
        return [self.inputs.source(other) for other in others[:most]]

    def _field_jobs(self, config: ConfigStore, block: slice) -> Iterator[Job]:
        """The second pass over a block of probes. No other job writes its tiles by then."""
        if self.fields.keeps_none or not self.inputs.probes[block].any():
            return
        missing = ~config.pairs.read("has_field", block)
        if not missing.any():
            return
        finished = (config.pairs.read("status", block) != Status.PENDING).all(axis=1)
        subjects = self.inputs.manifest.columns["subject"]
        genuine = subjects[self._rows["probe"][block], None] == subjects[self._rows["gallery"]]
        missing &= self.fields.wanted(config.read_finished("score", block), genuine)
        missing &= (finished & self.inputs.probes[block])[:, None]
        for columns in self._blocks["gallery"]:
            if missing[:, columns].any():
                yield Job(tasks.add_fields, (config, (block, columns), missing[:, columns]))
