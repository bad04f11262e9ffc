"""How a worker finds the pairs that a narrowed config skips.

A verdict holds the status that a task will give each pair of its region: DONE for those to match,
and PENDING for those that it leaves as they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.scan import natural_order
from dfm.methods.pair_values import Matches, Pairs
from dfm.named_arrays import Arrays
from dfm.store.config import ConfigStore
from dfm.store.schema import Narrowing, Status, Tile, Verdict
from dfm.sweep.fields import among_best
from dfm.sweep.worker_state import WorkerState

FIRST_PAIRS = 32  # at least so many are matched before any limit is known: they fill the lanes


def _listed(scores: NDArray[Any], keep: int, config: ConfigStore) -> NDArray[np.bool_]:
    """Ties go by the gallery's paths, since its order depends on when each image was added."""
    listed = among_best(scores, keep)
    if np.array_equal(listed, among_best(scores[:, ::-1], keep)[:, ::-1]):
        return listed
    paths = list(map(natural_order, config.pairs.read("gallery").tolist()))
    order = np.array(sorted(range(len(paths)), key=paths.__getitem__))
    return among_best(scores[:, order], keep)[:, np.argsort(order)]


def shortlists(config: ConfigStore, narrowing: Narrowing, rows: slice) -> Verdict:
    """Of whole rows. What the cheap config does not list is skipped, and its failures fail."""
    cheap = ConfigStore(config.folder.parent / str(narrowing.by))
    status = cheap.pairs.read("status", rows)
    scores = cheap.read_finished("score", rows)
    scores[cheap.same_faces((rows, slice(None)))] = np.nan  # earlier releases scored these
    listed = np.select(
        [
            (status == Status.PENDING).any(axis=1, keepdims=True),
            status == Status.FAILED,
            _listed(scores, narrowing.keep, cheap),
        ],
        [Status.PENDING, Status.FAILED, Status.DONE],
        Status.SKIPPED,
    )
    return listed.astype(np.uint8)


def apply_shortlist(
    config: ConfigStore, narrowing: Narrowing, region: Tile, verdict: Verdict
) -> Verdict:
    rows, columns = region
    return np.where(
        verdict == Status.DONE, shortlists(config, narrowing, rows)[:, columns], verdict
    )


def match_best(
    worker: WorkerState, keep: int, rows: Tile, verdict: Verdict
) -> tuple[Verdict, Arrays]:
    """Of whole rows: the best pairs, with all that tie with the last, and their values.

    Stored pairs that these displace are withdrawn at once, while the rows are still unfinished.
    """
    config, matching = worker.config, worker.matching
    candidates = verdict == Status.DONE
    stored, columns = config.read_finished("score", rows), verdict.shape[1]
    scores = np.nan_to_num(stored, nan=np.inf)
    values = {name: np.zeros(verdict.shape) for name in config.spec.values} | {"score": scores}
    blocks, last = config.spec.gallery_blocks(columns), min(keep, columns) - 1

    def limits() -> NDArray[np.float32]:
        return np.partition(scores, last, axis=1)[:, last]

    def run(function: Callable[..., Matches], probes: Any, gallery: Any) -> Arrays:
        return worker.apply(function, gallery, probes + rows[0].start).values

    def match(probes: Any, gallery: Any) -> None:
        within = limits()[probes]

        def function(enrolled: Arrays, tried: Arrays, pairs: Pairs) -> Matches:
            return matching.match_within(enrolled, tried, pairs, within)

        found = run(function, probes, gallery)
        for name, numbers in values.items():
            numbers[probes, gallery] = found[name]

    def cells_in(block: slice, cells: NDArray[np.bool_]) -> tuple[Any, Any]:
        probes, gallery = np.nonzero(cells[:, block])
        return probes, gallery + block.start

    guesses = np.full(verdict.shape, np.inf)
    for cells in (cells_in(block, candidates) for block in blocks):
        if len(cells[0]):
            guesses[cells] = run(matching.guess, *cells)["score"]
    first = candidates & among_best(guesses, max(keep, FIRST_PAIRS // len(verdict)))
    least = guesses.min(axis=1).clip(1e-9, None)
    together = [slice(0, columns)] if first.sum() <= blocks[0].stop else blocks
    for part, chosen in ((together, first), (blocks, candidates & ~first)):
        for probes, gallery in (cells_in(block, chosen) for block in part):
            order = np.argsort(guesses[probes, gallery] / least[probes])
            if len(order):
                match(probes[order], gallery[order])

    kept = candidates & (scores <= limits()[:, None])
    if (contested := candidates.any(axis=1, keepdims=True) & ~np.isnan(stored)).any():
        config.withdraw(rows, contested & (stored > limits()[:, None]))
    skipped = (verdict == Status.DONE) & ~kept
    values = {name: numbers[kept] for name, numbers in values.items()}
    return np.where(skipped, Status.SKIPPED, verdict).astype(np.uint8), values
