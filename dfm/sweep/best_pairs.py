"""Each probe's exact best pairs, with all that tie with the last. Most others are not finished."""

from functools import partial

import numpy as np

from dfm.methods.pair_values import Matches
from dfm.ordering import among_lowest
from dfm.solvers.embeddings import Bounds
from dfm.store.cells import Cells, Mask, cells_of, joined, shape_of, some, within
from dfm.store.schema import Status, Tile, Verdict, in_pieces
from dfm.sweep.leaders import Leaders
from dfm.sweep.specs import MOST_GALLERY
from dfm.sweep.verdicts import (
    Faulty,
    RegionImages,
    faulty_cells,
    having,
    skip_others,
    withdraw_others,
)
from dfm.sweep.worker_state import TaskResult, WorkerState

FIRST_PAIRS = 32  # at least so many are matched before any limit is known: they fill the lanes


def match_best(worker: WorkerState, band: slice, chosen: Mask, keep: int) -> TaskResult:
    """Of some whole rows. Those that are stored compete with the new ones."""
    config, results = worker.config, worker.config.results
    if having(config.image_notes("gallery", "status"), Status.PENDING).any():
        # A better pair may yet come, so only the probes that have failed can be finished.
        chosen = (
            chosen & having(config.images["probe"].read("status", band), Status.FAILED)[:, None]
        )
    search = _Search(worker, band, min(keep, config.shape[1]))
    regions = config.regions_of(band)
    images = {region[1].start: RegionImages.of(config, region) for region in regions}

    def decide(region: Tile) -> Verdict:
        return images[region[1].start].verdict(config.statuses(region), chosen)

    stored = joined(list(map(results.finished, regions)))
    stored_scores = results.take_written("score", stored)
    search.leaders.compete(stored, stored_scores)
    for region in regions:
        if (candidates := having(decide(region), Status.DONE)).any():
            search.offer(region, candidates)

    kept, values = search.leaders.found()
    withdraw_others(config, band, some(stored, ~search.leaders.are_within(stored, stored_scores)))
    results.put(kept, values)
    return skip_others(config, band, decide, kept, search.faulty)


class _Search:
    def __init__(self, worker: WorkerState, band: slice, keep: int) -> None:
        self._worker, self._matching, self._keep = worker, worker.matching, keep
        self.leaders = Leaders(band, keep)
        self.faulty: Faulty = []
        self.offer = self._offer_embeddings if worker.method.distance else self._offer_to_solver

    def _add(self, cells: Cells, matches: Matches) -> None:
        self.leaders.add(cells, matches.values)
        self.faulty += faulty_cells(cells, matches.faults)

    def _offer_embeddings(self, region: Tile, candidates: Mask) -> None:
        """A matrix product rules out nearly all, and the rest get their exact scores."""
        method = self._worker.method
        assert method.distance is not None
        rows, columns = (np.flatnonzero(candidates.any(axis=axis)) for axis in (1, 0))
        if (len(rows), len(columns)) != candidates.shape:
            candidates = candidates[np.ix_(rows, columns)]
        places = region[0].start + rows, region[1].start + columns
        probes, gallery = (
            self._worker.load("probe", places[0]),
            self._worker.load("gallery", places[1]),
        )
        bounds = Bounds(gallery[method.descriptor.array], probes[method.descriptor.array])

        def match(cells: Mask) -> None:
            probe_of, gallery_of = np.divmod(np.flatnonzero(cells), len(columns))
            if len(probe_of):
                found = self._matching.match(gallery, probes, (gallery_of, probe_of), fields=False)
                self._add((places[0][probe_of], places[1][gallery_of]), found)

        if np.isinf(self.leaders.limits[rows]).any():
            first = candidates & among_lowest(bounds.others, self._keep)
            match(first)
            candidates = candidates & ~first
        limits = method.distance.squared_length(self.leaders.limits[rows].astype(np.float64))
        match(candidates & bounds.may_reach(limits))

    def _offer_to_solver(self, region: Tile, candidates: Mask) -> None:
        """The likeliest go first, so that the solver can give up on the others early."""
        spec = self._worker.config.spec
        tiles = in_pieces(shape_of(region)[1], MOST_GALLERY if spec.slots else spec.tile_shape[1])

        def cells_in(columns: slice, chosen: Mask) -> Cells:
            start = region[1].start + columns.start
            return cells_of((region[0], slice(start, region[1].stop)), chosen[:, columns])

        guesses = np.full(candidates.shape, np.inf)
        for cells in (cells_in(columns, candidates) for columns in tiles):
            if len(cells[0]):
                guessed = self._worker.apply(self._matching.guess, cells)
                guesses[within(region, cells)] = guessed.values["score"]
        first = candidates & among_lowest(guesses, max(self._keep, FIRST_PAIRS // len(guesses)))
        guesses /= np.nan_to_num(guesses.min(axis=1, keepdims=True)).clip(1e-9, None)
        together = [slice(0, tiles[-1].stop)] if first.sum() <= tiles[0].stop else tiles
        for part, chosen in ((together, first), (tiles, candidates & ~first)):
            for cells in (cells_in(columns, chosen) for columns in part):
                if len(cells[0]):
                    cells = some(cells, np.argsort(guesses[within(region, cells)]))
                    limits = self.leaders.limits[within(region, cells)[0]]
                    match = partial(self._matching.match_within, limits=limits)
                    self._add(cells, self._worker.apply(match, cells))
