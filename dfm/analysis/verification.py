"""Error rates of accepting a claim when its score is at most a threshold.

Definitions follow bob.measure. A failed comparison has an infinite score, and is never accepted.
"""

from bisect import bisect_left
from functools import partial
from math import ceil
from operator import add, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.analysis.tally import GENUINE, IMPOSTOR, LARGEST, Sides, Tally
from dfm.analysis.tiles import HeldTile, Tiles

CURVE_POINTS = 2000
NO_RANKS = np.zeros(0, np.intp)


def trials_needed(rate: float) -> int:
    """With fewer, one false match is already over the rate, and so nothing is known of it.

    A rate of 0 asks only that none of the given trials is accepted.
    """
    return ceil(round(1 / rate, 6)) if rate else 1


class Scores:
    """The genuine ones and the impostors'. Every figure is exact, however they are tiled."""

    def __init__(self, tiles: Tiles[Sides]) -> None:
        self._tiles, self.tally = tiles, Tally(tiles)
        self.genuine, self.impostors = self.tally.sizes

    @classmethod
    def of(cls, *, genuine: NDArray[Any], impostor: NDArray[Any]) -> "Scores":
        return cls(HeldTile((np.sort(genuine), np.sort(impostor))))

    @property
    def usable(self) -> bool:
        return bool(self.genuine and self.impostors)

    def rates(self, threshold: Any) -> tuple[Any, Any]:
        """FMR and FNMR."""
        if not self.usable or np.isnan(threshold).any():
            return (np.full(np.shape(threshold), np.nan)[()],) * 2
        hits, false_matches = self.tally.accepted(threshold)
        return false_matches / self.impostors, 1 - hits / self.genuine

    def threshold_at(self, rate: float) -> float:
        """The highest impostor score that accepts at most this share of them."""
        count = self.impostors
        if count < trials_needed(rate):
            return np.nan
        allowed = bisect_left(range(count + 1), True, key=lambda n: n / count > rate) - 1
        if allowed == count:
            return min(self._impostor(count - 1), LARGEST)
        refused = self._impostor(allowed)
        just_below = float(np.nextafter(refused, -np.inf))
        below = int(self.tally.accepted(just_below)[IMPOSTOR])
        return self._impostor(below - 1) if below else just_below

    def _impostor(self, rank: int) -> float:
        return float(self.tally.at(NO_RANKS, np.array([rank]))[0])

    def equal_error_threshold(self) -> float:
        """Midway between the adjacent scores where FMR and FNMR are closest; in a tie, lower."""
        if not self.usable:
            return np.nan

        def gap(passed: NDArray[np.int64]) -> int:
            hits, false_matches = passed.tolist()  # their products can pass 64 bits
            return int(false_matches * self.genuine - (self.genuine - hits) * self.impostors)

        def crossing() -> NDArray[np.intp]:
            return np.array([bisect_left(self.tally.passed.T[1:], 0, key=gap)])

        taken = int(self.tally.isolate(crossing)[0])  # bins, so far those before the crossing
        around = [abs(gap(passed)) for passed in self.tally.passed.T[taken : taken + 2]]
        taken += around.index(min(around))
        last = np.append(-np.inf, self.tally.bins.greatest)[taken]
        following = np.append(self.tally.bins.least, np.inf)[taken]
        if np.isfinite(last) and np.isfinite(following):
            return float((last + following) / 2)
        return float(last if last > -np.inf else np.nextafter(following, -np.inf))

    def eer(self) -> float:
        return float(np.mean(self.rates(self.equal_error_threshold())))

    def auc(self) -> float:
        """How often a genuine score is better than an impostor's, with ties as halves."""
        if not self.usable:
            return np.nan
        genuine = np.sort(np.concatenate(self._tiles.map(itemgetter(GENUINE)).gather()))
        halves = self._tiles.map(partial(_halves_won, genuine=genuine)).reduce(add)
        return float(halves / (2 * self.genuine * self.impostors))

    def fnmr(self, fmr: float) -> float:
        return float(self.rates(self.threshold_at(fmr))[1])

    def thresholds(self, most: int = CURVE_POINTS) -> NDArray[np.float64]:
        """Every distinct score, or of many a selection that is dense in both tails."""
        ranks = []
        for count in self.tally.sizes:
            if count > most // 2:
                tail = np.geomspace(1, count, most // 4).round().astype(int)
                ranks.append(np.concatenate([tail - 1, count - tail]))
            else:
                ranks.append(np.arange(count))
        chosen = self.tally.at(*ranks)
        return np.unique(np.append(-np.inf, chosen[np.isfinite(chosen)]))


def _halves_won(sides: Sides, genuine: NDArray[Any]) -> int:
    """Two for each genuine score below one of a tile's impostors, and one for each tie."""
    impostor = sides[IMPOSTOR]
    return sum(int(genuine.searchsorted(impostor, side).sum()) for side in ("left", "right"))
