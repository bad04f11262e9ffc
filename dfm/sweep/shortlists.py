"""The pairs that a cheap config lists for another, and what becomes of those that it does not."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dfm.data.scan import natural_order
from dfm.store.cells import Cells, Mask, are_among, cells_of, joined, mask_of, some, within
from dfm.store.config import ConfigStore
from dfm.store.schema import Status, Tile, Verdict, is_unfinished
from dfm.sweep.leaders import Leaders
from dfm.sweep.verdicts import give, having


class Shortlists:
    """Of the `chosen` among some probes, once the cheap config has finished their rows.

    What a pair that is not listed becomes never depends on how its gallery image fares here, so
    that image need not be prepared.
    """

    def __init__(self, config: ConfigStore, band: slice, chosen: Mask) -> None:
        narrowing = config.spec.narrowing
        assert narrowing is not None
        self._config, self._band, self._chosen = config, band, chosen
        self._cheap = ConfigStore(config.folder.parent / str(narrowing.by))
        keep = min(narrowing.keep, config.shape[1])
        leaders = Leaders(band, keep, tie_order=self._path_ranks)
        self._is_ready = chosen.copy()
        for region in self._cheap.regions_of(band):
            status = self._cheap.statuses(region)
            self._is_ready &= status.min(axis=1, keepdims=True) != Status.PENDING
            same = self._scored_same(region)
            most_same = int(np.bincount(within(region, same)[0]).max(initial=0))
            cells, scores = self._cheap.results.leading(region, keep + most_same)
            is_other = ~are_among(cells, same, config.shape)
            leaders.add(some(cells, is_other), {"score": scores[is_other]})
        self.listed = self._in_ready_rows(leaders.found()[0])

    def _scored_same(self, region: Tile) -> Cells:
        """Format 1 gave an image and itself a score."""
        if self._cheap.spec.image_block:
            return (np.zeros(0, np.intp),) * 2
        return cells_of(region, self._cheap.same_faces(region))

    def _path_ranks(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """Ties go by the gallery's paths, since its order depends on when each image was added."""
        distinct, place_of = np.unique(places, return_inverse=True)
        paths = self._cheap.layout.cells("gallery", "path", (slice(0), slice(None)))[0, distinct]
        keys = list(map(natural_order, paths.tolist()))
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[place_of]

    def _in_ready_rows(self, cells: Cells) -> Cells:
        return some(cells, self._is_ready[cells[0] - self._band.start, 0])

    def displaced(self) -> Cells:
        """The finished pairs that added gallery images have pushed off their lists."""
        config = self._config
        finished = joined(list(map(config.results.finished, config.regions_of(self._band))))
        finished = self._in_ready_rows(finished)
        return some(finished, ~are_among(finished, self.listed, config.shape))

    def _unfinished(self) -> Cells:
        """Of the listed pairs."""
        status = self._config.results.take("status", self.listed)
        return some(self.listed, is_unfinished(status, retryable=True))

    def reached(self) -> NDArray[np.intp]:
        """With the cheap config's failed images: only a record here shows when one is mended."""
        failed = having(self._cheap.image_notes("gallery", "status"), Status.FAILED)
        return np.union1d(self._unfinished()[1], np.flatnonzero(failed))

    def to_match(self) -> Cells:
        cells = self._unfinished()
        probes = self._probes[cells[0] - self._band.start, 0]
        gallery = self._config.images["gallery"].take("status", cells[1:])
        return some(cells, having(probes, Status.DONE) & having(gallery, Status.DONE))

    @cached_property
    def _probes(self) -> NDArray[np.uint8]:
        return self._config.images["probe"].read("status", self._band)[:, None]

    def verdict(self, region: Tile, matched: Cells) -> Verdict:
        """It holds DONE for the pairs that are to be skipped, too."""
        status, cheap = self._config.statuses(region), self._cheap.statuses(region)
        is_open = is_unfinished(status, retryable=True)
        is_open &= self._is_ready & having(self._probes, Status.DONE)
        verdict = is_open.astype(np.uint8)
        is_same = having(cheap, Status.SAME) | mask_of(region, self._scored_same(region))
        give(verdict, Status.SAME, where=is_open & is_same)
        give(verdict, Status.FAILED, where=is_open & having(cheap, Status.FAILED))
        if (left := is_open & mask_of(region, self.listed) & ~mask_of(region, matched)).any():
            gallery = self._config.images["gallery"].read("status", region[1])
            give(verdict, Status.PENDING, where=left)
            give(verdict, Status.FAILED, where=left & having(gallery, Status.FAILED))
        is_broken = self._chosen & having(self._probes, Status.FAILED)
        give(verdict, Status.FAILED, where=is_broken & having(status, Status.PENDING))
        return verdict
