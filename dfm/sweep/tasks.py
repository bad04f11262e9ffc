"""The tasks that match pairs. Each reads what is left from the store, so it is safe to repeat."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.errors import DfmError
from dfm.methods.pair_values import Matches
from dfm.named_arrays import Arrays
from dfm.store.schema import Status, Tile, Verdict, is_unfinished
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.skipping import apply_shortlist, match_best
from dfm.sweep.worker_state import ConfigRun, TaskResult, WorkerState, worker_state


def perform(
    run: ConfigRun, task: Callable[..., TaskResult], arguments: Sequence[Any], *_after: TaskResult
) -> TaskResult:
    """Every task starts here, so a worker that joins late is checked like the first."""
    cv2.setNumThreads(1)  # it ignores the thread limits that Dask sets
    worker = worker_state(run)
    worker.check()
    return task(worker, *arguments)


def check_worker(_worker: WorkerState) -> TaskResult:
    return TaskResult()


def match_tile(
    worker: WorkerState, tile: Tile, probes: NDArray[np.bool_], fields: FieldPolicy
) -> TaskResult:
    """Finish the pairs of the chosen `probes` in a tile, or in a rectangle of tiles.

    It must hold whole rows for a config that keeps its best pairs, and for the best `fields`.
    """
    config, narrowing = worker.config, worker.config.spec.narrowing
    config.check_owner()
    status, images = config.pairs.read("status", tile), config.image_statuses(tile)
    usable = probes[:, None] & (images == Status.DONE).all(axis=0)
    broken = probes[:, None] & (images == Status.FAILED).any(axis=0)
    pending = status == Status.PENDING
    cases = [usable & is_unfinished(status, retryable=usable), broken & pending]
    verdict = np.select(cases, [Status.DONE, Status.FAILED], Status.PENDING).astype(np.uint8)
    verdict[(verdict == Status.DONE) & config.same_faces(tile)] = Status.SAME
    values: Arrays = {}
    failed_pair = ""
    if narrowing and narrowing.by is None:
        verdict[~(usable | broken).all(axis=1)] = Status.PENDING  # a better pair may yet come
        verdict, values = match_best(worker, narrowing.keep, tile, verdict)
    elif narrowing:
        verdict = apply_shortlist(config, narrowing, tile, verdict)

    todo = verdict == Status.DONE
    if todo.any() and not values:
        matches = match_cells(worker, tile, todo, not fields.keeps_none)
        values, kept, field = matches.values, todo, matches.field
        if matches.faults:
            values, failed_pair = _without_faults(worker, tile, verdict, matches)
        if field is not None and not fields.keeps_all:
            scores = config.read_finished("score", tile)
            scores[todo] = values["score"]
            finished = ~(pending & (verdict == Status.PENDING)).any(axis=1, keepdims=True)
            kept = todo & finished & fields.wanted(scores, config.genuine(tile))
            field = field[kept[todo]]
        if field is not None:
            config.save_fields(tile, kept, field)
    config.save_values(tile, verdict, values)
    return TaskResult(int((verdict != Status.PENDING).sum()), failed_pair=failed_pair)


def _without_faults(
    worker: WorkerState, tile: Tile, verdict: Verdict, matches: Matches
) -> tuple[Arrays, str]:
    """Fail the pairs that have no score. Returns the others' values, and the first's reason."""
    faulty = list(matches.faults)
    rows, columns = (cells[faulty] for cells in np.nonzero(verdict == Status.DONE))
    verdict[rows, columns] = Status.FAILED
    probe = worker.config.pairs.read("probe", tile[0].start + int(rows[0]))
    gallery = worker.config.pairs.read("gallery", tile[1].start + int(columns[0]))
    reason = f"{probe} and {gallery}: {matches.faults[faulty[0]]}"
    return {name: np.delete(numbers, faulty) for name, numbers in matches.values.items()}, reason


def add_fields(worker: WorkerState, region: Tile, cells: NDArray[np.bool_]) -> TaskResult:
    """Match some finished pairs again, for their fields."""
    config, matches = worker.config, match_cells(worker, region, cells, fields=True)
    if not np.array_equal(matches.values["score"], config.read_finished("score", region)[cells]):
        raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
    assert matches.field is not None
    config.save_fields(region, cells, matches.field)
    return TaskResult()


def match_cells(worker: WorkerState, tile: Tile, cells: NDArray[np.bool_], fields: bool) -> Matches:
    probes, gallery = (n + block.start for n, block in zip(np.nonzero(cells), tile, strict=True))
    match = partial(worker.matching.match, fields=fields)
    return worker.apply(match, gallery, probes)
