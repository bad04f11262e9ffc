"""The tasks that match pairs. Each reads what is left from the store, so it is safe to repeat."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.errors import DfmError
from dfm.methods.matching import Matching
from dfm.methods.pair_values import Matches
from dfm.remote import io_errors, is_outage
from dfm.solvers.simd.device import CPU
from dfm.store.cells import Cells, Mask, are_among, cells_of, some
from dfm.store.schema import Status, Tile
from dfm.sweep.best_pairs import match_best
from dfm.sweep.fields import FieldPolicy, missing_fields
from dfm.sweep.shortlists import Shortlists
from dfm.sweep.tls import keep_errors_apart
from dfm.sweep.verdicts import (
    Faulty,
    RegionImages,
    fail,
    faulty_cells,
    having,
    skip_others,
    task_result,
    withdraw_others,
)
from dfm.sweep.worker_state import ConfigRun, TaskResult, WorkerState, worker_state

LISTED_AT_ONCE = 128  # measured: 32 and 64 were a tenth slower
LISTED_AT_ONCE_ON_GPU = 1024  # their images take about 300 MB
# Seconds before a task starts again. Together they outlast a file server's restart.
OUTAGE_WAITS = (0.1, 0.3, 1, 3, 10, 15, 30, 30, 30, 30, 30)


class Traced(NamedTuple):
    """Fields that came with their pairs' scores."""

    cells: Cells
    fields: NDArray[Any]

    @classmethod
    def of(cls, cells: Cells, matches: Matches) -> "Traced | None":
        return None if matches.field is None else cls(cells, matches.field)


def perform(
    run: ConfigRun, task: Callable[..., TaskResult], arguments: Sequence[Any], *_after: TaskResult
) -> TaskResult:
    """Every task starts here, so a worker that joins late is checked like the first."""
    cv2.setNumThreads(1)  # it ignores the thread limits that Dask sets
    keep_errors_apart()
    worker, waits = worker_state(run), iter(OUTAGE_WAITS)
    while True:
        try:
            worker.check()
            return task(worker, *arguments)
        except io_errors(DfmError) as error:
            if not (is_outage(error) and (wait := next(waits, 0))):
                raise
        time.sleep(wait)


def check_worker(_worker: WorkerState) -> TaskResult:
    return TaskResult()


def rehearse(worker: WorkerState) -> TaskResult:
    """For the workers that are idle while another one fits the model."""
    with worker.device.in_use():
        Matching(worker.unfitted_method()).rehearse()
    return TaskResult()


def match_tile(worker: WorkerState, tile: Tile, chosen: Mask, fields: FieldPolicy) -> TaskResult:
    """Finish the `chosen` pairs in a tile, or in a rectangle of tiles.

    It must hold whole rows for a config that skips pairs, and for the best `fields`.
    """
    config, narrowing = worker.config, worker.config.spec.narrowing
    config.check_owner()
    if narrowing and narrowing.by:
        return _match_shortlists(worker, tile, chosen, fields)
    if narrowing:
        return match_best(worker, tile[0], chosen, narrowing.keep)
    # A job of embeddings has more pairs than are good to hold.
    parts = config.spec.regions_in(tile) if worker.method.solver.distance else [tile]
    finished = [_match_all(worker, part, chosen, fields) for part in parts]
    faulty = [fault for _, own in finished for fault in own]
    return task_result(config, sum(pairs for pairs, _ in finished), faulty)


def _match_all(
    worker: WorkerState, region: Tile, chosen: Mask, fields: FieldPolicy
) -> tuple[int, Faulty]:
    config = worker.config
    verdict = RegionImages.of(config, region).verdict(config.statuses(region), chosen)
    todo, faulty = having(verdict, Status.DONE), []
    traced = None
    if todo.any():
        cells = with_fields = cells_of(region, todo)
        if config.spec.is_list:
            is_traced = fields.wanted_at_any_rank(config.genuine(region))[todo]
            matches, with_fields = _match_listed(worker, cells, is_traced), some(cells, is_traced)
        else:
            matches = worker.match(cells, fields=not fields.keeps_none)
        faulty, traced = faulty_cells(cells, matches.faults), Traced.of(with_fields, matches)
        fail(verdict, region, faulty)
        config.results.save_values(region, todo, matches.values)
    config.results.save_status(region, verdict)
    add_fields(worker, region, chosen, fields, traced)
    return int(np.count_nonzero(verdict)), faulty


def _match_listed(worker: WorkerState, cells: Cells, is_traced: Mask) -> Matches:
    """It has the fields of the traced pairs alone.

    Few listed pairs share an image, so reading one costs about as much as matching it. Hence they
    go in batches whose memory is used again, each of pairs that can fill its lanes together.
    """
    probes, _ = worker.config.layout.images_of(cells)
    kinds = 2 * worker.sides(probes) + is_traced
    size = LISTED_AT_ONCE if worker.device is CPU else LISTED_AT_ONCE_ON_GPU
    batches = [
        alike[start : start + size]
        for alike in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
        for start in range(0, len(alike), size)
    ]
    found = [worker.match(some(cells, own), fields=bool(is_traced[own[0]])) for own in batches]
    return Matches.joined(found, batches)


def reach_gallery(worker: WorkerState, band: slice, chosen: Mask) -> TaskResult:
    """Find the gallery images that some probes' shortlists still need."""
    return TaskResult(reached=Shortlists(worker.config, band, chosen).reached())


def _match_shortlists(
    worker: WorkerState, rows: Tile, chosen: Mask, fields: FieldPolicy
) -> TaskResult:
    config, band = worker.config, rows[0]
    lists = Shortlists(config, band, chosen)
    withdraw_others(config, band, lists.displaced())
    cells, faulty, traced = lists.to_match(), [], None
    if batches := worker.batches(cells):
        found = [worker.match(some(cells, own), fields=not fields.keeps_none) for own in batches]
        matches = Matches.joined(found, batches)
        faulty, traced = faulty_cells(cells, matches.faults), Traced.of(cells, matches)
        config.results.put(cells, matches.values)
    result = skip_others(config, band, partial(lists.verdict, matched=cells), cells, faulty)
    add_fields(worker, rows, chosen, fields, traced)
    return result


def add_fields(
    worker: WorkerState,
    region: Tile,
    chosen: Mask,
    fields: FieldPolicy,
    traced: Traced | None = None,
) -> TaskResult:
    """Store the fields that some finished pairs lack. Those not `traced` are matched again."""
    if fields.keeps_none:
        return TaskResult()
    config = worker.config
    missing = missing_fields(config, region, chosen, fields)
    if traced:
        is_wanted = are_among(traced.cells, missing, config.shape)
        wanted = slice(None) if is_wanted.all() else is_wanted
        config.results.save_fields(some(traced.cells, wanted), traced.fields[wanted])
        missing = some(missing, ~are_among(missing, traced.cells, config.shape))
    for cells in (some(missing, own) for own in worker.batches(missing)):
        matches = worker.match(cells, fields=True)
        if not np.array_equal(matches.values["score"], config.results.take("score", cells)):
            raise DfmError(f"this worker does not reproduce the stored scores of {config.name}")
        assert matches.field is not None
        config.results.save_fields(cells, matches.field)
    return TaskResult()
