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
from dfm.solvers.simd.device import CPU
from dfm.store.schema import PAIR_DIMENSIONS, Status, Tile, Verdict, is_unfinished
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.skipping import apply_shortlist, match_best, shortlists
from dfm.sweep.worker_state import ConfigRun, TaskResult, WorkerState, worker_state

LISTED_AT_ONCE = 128  # measured: 32 and 64 were a tenth slower
LISTED_AT_ONCE_ON_GPU = 1024  # their images take about 300 MB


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
    worker: WorkerState, tile: Tile, chosen: NDArray[np.bool_], fields: FieldPolicy
) -> TaskResult:
    """Finish the `chosen` pairs in a tile, or in a rectangle of tiles.

    It must hold whole rows for a config that keeps its best pairs, and for the best `fields`.
    """
    config, narrowing = worker.config, worker.config.spec.narrowing
    config.check_owner()
    status, images = config.pairs.read("status", tile), config.image_statuses(tile)
    usable = chosen & (images == Status.DONE).all(axis=0)
    broken = chosen & (images == Status.FAILED).any(axis=0)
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
    if todo.any() and config.spec.is_list:
        traced = todo & fields.wanted_in_list(config.genuine(tile))
        matches = match_listed(worker, tile, todo, traced)
        values = matches.values
        if matches.faults:
            values, failed_pair = _without_faults(worker, tile, verdict, matches)
        if matches.field is not None:
            is_done = verdict == Status.DONE
            config.save_fields(tile, traced & is_done, matches.field[is_done[traced]])
    elif todo.any() and not values:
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
    cells = tuple(places[faulty] for places in np.nonzero(verdict == Status.DONE))
    verdict[cells] = Status.FAILED
    paths = (worker.config.layout.cells(axis, "path", tile) for axis in PAIR_DIMENSIONS)
    probe, gallery = (np.broadcast_to(side, verdict.shape)[cells][0] for side in paths)
    reason = f"{probe} and {gallery}: {matches.faults[faulty[0]]}"
    return {name: np.delete(numbers, faulty) for name, numbers in matches.values.items()}, reason


def trim_shortlists(worker: WorkerState, band: slice) -> TaskResult:
    """Withdraw the pairs that added gallery images have pushed off some probes' shortlists."""
    config = worker.config
    assert config.spec.narrowing is not None
    is_off = shortlists(config, config.spec.narrowing, band) == Status.SKIPPED
    is_done = config.pairs.read("status", band) == Status.DONE
    config.withdraw((band, slice(0, config.shape[1])), is_done & is_off)
    return TaskResult()


def add_fields(worker: WorkerState, region: Tile, cells: NDArray[np.bool_]) -> TaskResult:
    """Match some finished pairs again, for their fields."""
    config, matches = worker.config, match_cells(worker, region, cells, fields=True)
    if not np.array_equal(matches.values["score"], config.read_finished("score", region)[cells]):
        raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
    assert matches.field is not None
    config.save_fields(region, cells, matches.field)
    return TaskResult()


def match_cells(worker: WorkerState, tile: Tile, cells: NDArray[np.bool_], fields: bool) -> Matches:
    probes, gallery = worker.config.layout.images_in(tile, cells)
    match = partial(worker.matching.match, fields=fields)
    return worker.apply(match, gallery, probes)


def match_listed(
    worker: WorkerState, tile: Tile, cells: NDArray[np.bool_], traced: NDArray[np.bool_]
) -> Matches:
    """It has the fields of the `traced` pairs alone.

    Few listed pairs share an image, so reading one costs about as much as matching it. Hence they
    go in batches whose memory is used again, each of pairs that can fill its lanes together.
    """
    probes, _ = worker.config.layout.images_in(tile, cells)
    kinds = 2 * worker.sides(probes) + traced[cells]
    size = LISTED_AT_ONCE if worker.device is CPU else LISTED_AT_ONCE_ON_GPU
    batches = [
        alike[start : start + size]
        for alike in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
        for start in range(0, len(alike), size)
    ]
    found, positions = [], np.flatnonzero(cells)
    for batch in batches:
        own = np.zeros(len(cells), bool)
        own[positions[batch]] = True
        found.append(match_cells(worker, tile, own, fields=bool(traced[own][0])))
    return Matches.joined(found, batches)
