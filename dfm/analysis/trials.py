"""Some probes of one config, with the rules that every metric and export shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.comparisons import Comparisons, Counts, Mask, Tile
from dfm.analysis.matrix import Labels, Matrix
from dfm.analysis.tiles import Tiles
from dfm.analysis.verification import Scores
from dfm.errors import MaskedError, SkippedError

MASKED = (
    "the selection masks some pairs of its probes and gallery images, or only claims were "
    "imported, so the probes would meet different candidates"
)


@dataclass(frozen=True)
class Trials:
    """Its arrays have a value for each probe. In a list, each pair is a probe."""

    matrix: Matrix
    row: NDArray[np.intp]  # each probe's position in the dataset
    outsiders: Mask | None = None  # by the dataset's row, if the trials are a protocol's claims

    @classmethod
    def of(cls, ds: xr.Dataset, labels: Labels | None = None) -> "Trials":
        """From a dataset of one config, with both its axes."""
        matrix = Matrix(ds, labels)
        return cls(matrix, np.arange(len(matrix.dev)))

    def __len__(self) -> int:
        return len(self.row)

    def take(self, probes: Mask) -> "Trials":
        return self if probes.all() else replace(self, row=self.row[probes])

    def tests(self) -> "Trials":
        """The probes with any pair that counts; `dev` ones only if there are no others."""
        present = self.matrix.summary.counted[self.row] > 0
        return self.take(present & ~self.dev if (present & ~self.dev).any() else present)

    @property
    def config(self) -> str:
        return self.matrix.config

    @property
    def subject(self) -> NDArray[np.int32]:
        """As a code."""
        return self.matrix.labels.probes["subject"][self.row]

    @property
    def dev(self) -> Mask:
        return self.matrix.dev[self.row]

    @property
    def complete(self) -> Mask:
        """None of its pairs is pending."""
        return np.asarray(self.matrix.summary.pending[self.row] == 0)

    @property
    def skipped(self) -> Counts:
        """How many of its pairs. They rank after all that have a score."""
        return self.matrix.summary.skipped[self.row]

    @property
    def enrolled(self) -> Mask:
        return self.matrix.summary.genuine[self.row] > 0

    @property
    def best_genuine(self) -> NDArray[np.floating]:
        return self.matrix.summary.best_genuine.score[self.row]

    @property
    def best_rival(self) -> NDArray[np.floating]:
        return self.matrix.summary.best_rival.score[self.row]

    @property
    def rank(self) -> NDArray[np.float64]:
        """Among subjects. Ties go against it; a failure's rank is infinite."""
        ahead = self.matrix.rivals_ahead[self.row]
        return np.where(np.isfinite(self.best_genuine), 1.0 + ahead, np.inf)

    @property
    def tied(self) -> Mask:
        """It misses rank 1 only because another subject has the very same score."""
        return np.asarray(np.isfinite(self.best_rival) & (self.best_rival == self.best_genuine))

    @property
    def unranked(self) -> Mask:
        """It is only known that its rank is past the subjects with a score."""
        is_skipped = self.matrix.summary.genuine_skipped[self.row] > 0
        return np.asarray(is_skipped & ~np.isfinite(self.best_genuine))

    def require_ranks(self) -> None:
        if self.matrix.is_list:
            raise MaskedError("a list of pairs has no ranks: see auc, eer and accuracy")
        if self.matrix.is_masked:
            raise MaskedError(f"there are no ranks: {MASKED}")

    def within(self, k: int) -> Mask:
        """Whether each probe's rank is k or better."""
        self.require_ranks()
        if k == 1 and np.isfinite(self.best_rival[self.unranked]).all():  # it needs no second pass
            return np.isfinite(self.best_genuine) & (self.best_genuine < self.best_rival)
        if self.unranked.any():
            known = self.matrix.rivals_with_scores[self.row[self.unranked]].min()
            if k > known:
                raise SkippedError(
                    f"rank {k} needs pairs that {self.config} skipped: it gives ranks up to {known}"
                )
        return self.rank <= k

    def require_all(self, what: str) -> "Trials":
        if self.skipped.any():
            raise SkippedError(
                f"{what} needs every pair, and {self.config} skipped {self.skipped.sum():,}"
            )
        return self

    def claims(self) -> "Trials":
        """The verification trials: every pair, unless the protocol names its impostors.

        Then, as in the Lausanne protocol, they alone make false claims, and claims are of subjects.
        """
        return replace(self.require_all("verification"), outsiders=self.matrix.outsiders)

    @property
    def tiles(self) -> Tiles[Comparisons]:
        own = partial(_tile_of, chosen=self._chosen, outsiders=self.outsiders)
        return self.matrix.tiles.with_rows(self.row).map(own)

    def whole_rows(self) -> Iterator[Comparisons]:
        """In order, and a few at a time."""
        for pairs in self.matrix.whole_rows(self.row):
            yield _pairs_of(pairs, self._chosen, self.outsiders)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.tiles.map(Comparisons.sorted_scores))

    @cached_property
    def _chosen(self) -> Mask:
        chosen = np.zeros(len(self.matrix.dev), bool)
        chosen[self.row] = True
        return chosen


def _tile_of(tile: Tile, chosen: Mask, outsiders: Mask | None) -> Comparisons:
    return _pairs_of(tile.pairs, chosen, outsiders)


def _pairs_of(pairs: Comparisons, chosen: Mask, outsiders: Mask | None) -> Comparisons:
    own = pairs.take(chosen[pairs.row])
    if outsiders is None:
        return own
    claims = own.by_subject()
    return replace(claims, impostor=claims.impostor & outsiders[claims.row, None])


def each_config(ds: xr.Dataset) -> Iterator[tuple[str, Trials]]:
    """One config at a time, so that memory holds at most one score matrix."""
    labels = Labels.of(ds)
    for n, name in enumerate(ds.config.values):
        yield str(name), Trials.of(ds.isel(config=n), labels)
