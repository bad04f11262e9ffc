"""Error rates of accepting a claim when its score is at most a threshold.

Definitions follow bob.measure. A failed comparison has an infinite score, and is never accepted.
"""

from bisect import bisect_left
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.analysis.trials import Trials

CURVE_POINTS = 2000
LARGEST = float(np.finfo(np.float32).max)


def accepted(ordered: NDArray[Any], threshold: Any) -> Any:
    """How many of some sorted scores are at most the threshold."""
    # In the scores' own type, rounded down, or NumPy would convert them all at every call.
    exact = np.minimum(np.asarray(threshold, np.float64), LARGEST)
    near = exact.astype(ordered.dtype)
    return ordered.searchsorted(np.where(near > exact, np.nextafter(near, -np.inf), near), "right")


def trials_needed(rate: float) -> int:
    """With fewer, one false match is already over the rate, and so nothing is known of it.

    A rate of 0 asks only that none of the given trials is accepted.
    """
    return ceil(round(1 / rate, 6)) if rate else 1


def threshold_at(impostor: NDArray[Any], rate: float) -> float:
    """The highest of these sorted scores that accepts at most this share of them."""
    if len(impostor) < trials_needed(rate):
        return np.nan
    allowed = (
        bisect_left(range(len(impostor) + 1), True, key=lambda n: n / len(impostor) > rate) - 1
    )
    if allowed == len(impostor):
        return min(float(impostor[-1]), LARGEST)
    below = int(impostor.searchsorted(impostor[allowed]))
    return float(impostor[below - 1]) if below else float(np.nextafter(float(impostor[0]), -np.inf))


@dataclass(frozen=True)
class Scores:
    genuine: NDArray[Any]  # sorted
    impostor: NDArray[Any]

    @classmethod
    def of(cls, trials: Trials) -> "Scores":
        return cls(np.sort(trials.score[trials.genuine]), np.sort(trials.score[trials.impostor]))

    @property
    def usable(self) -> bool:
        return bool(len(self.genuine) and len(self.impostor))

    def rates(self, threshold: Any) -> tuple[Any, Any]:
        """FMR and FNMR."""
        if not self.usable or np.isnan(threshold).any():
            return (np.full(np.shape(threshold), np.nan)[()],) * 2
        fmr = accepted(self.impostor, threshold) / len(self.impostor)
        return fmr, 1 - accepted(self.genuine, threshold) / len(self.genuine)

    def equal_error_threshold(self) -> float:
        """Midway between the adjacent scores where FMR and FNMR are closest; in a tie, lower."""
        if not self.usable:
            return np.nan
        sides, sizes = (self.genuine, self.impostor), (len(self.genuine), len(self.impostor))

        def gap(threshold: float) -> int:
            hits, false_matches = (int(accepted(side, threshold)) for side in sides)
            return false_matches * sizes[0] - (sizes[0] - hits) * sizes[1]

        near = [-np.inf]
        for side in sides:
            crossing = bisect_left(side, 0, key=gap)
            near += side[max(0, crossing - 1) : crossing + 1].tolist()
        last = min(sorted(near), key=lambda threshold: abs(gap(threshold)))
        later = (side[accepted(side, last) :][:1].tolist() for side in sides)
        following = min((score for scores in later for score in scores), default=np.inf)
        if np.isfinite(last) and np.isfinite(following):
            return float((last + following) / 2)
        return float(min(last, LARGEST) if last > -np.inf else np.nextafter(following, -np.inf))

    def eer(self) -> float:
        return float(np.mean(self.rates(self.equal_error_threshold())))

    def auc(self) -> float:
        """How often a genuine score is better than an impostor's, with ties as halves."""
        if not self.usable:
            return np.nan
        ahead = (self.impostor.searchsorted(self.genuine, side).sum() for side in ("left", "right"))
        comparisons = len(self.genuine) * len(self.impostor)
        return float((2 * comparisons - sum(map(int, ahead))) / (2 * comparisons))

    def most_accurate_threshold(self) -> float:
        """The score at which most trials are decided rightly; of several, the strictest."""
        candidates = np.concatenate([[-np.inf], self.genuine[np.isfinite(self.genuine)]])
        gains = accepted(self.genuine, candidates) - accepted(self.impostor, candidates)
        return float(candidates[gains.argmax()])

    def fnmr(self, fmr: float) -> float:
        return float(self.rates(threshold_at(self.impostor, fmr))[1])

    def thresholds(self, most: int = CURVE_POINTS) -> NDArray[np.float64]:
        """Every distinct score, or of many a selection that is dense in both tails."""
        chosen = []
        for side in (self.genuine, self.impostor):
            if len(side) > most // 2:
                tail = np.geomspace(1, len(side), most // 4).round().astype(int)
                side = side[np.concatenate([tail - 1, len(side) - tail])]
            chosen.append(side[np.isfinite(side)])
        return np.unique(np.concatenate([[-np.inf], *chosen]))
