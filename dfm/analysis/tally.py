"""Exact order statistics of more scores than fit in memory.

A tally divides the finite scores into bins, and counts the genuine ones and the impostors' in
each. A question about a rank cuts the bin that holds it into many, in one pass over the tiles,
until that bin holds a single value.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.analysis.tiles import Tiles, added
from dfm.errors import DfmError

GENUINE, IMPOSTOR = 0, 1  # the two sides
LARGEST = float(np.finfo(np.float32).max)  # of the scores that can be accepted
# In one pass. Finding so many in a tile takes less time than sorting it does.
CUTS, LEAST_CUTS_IN_BIN = 2**16, 256

Sides = tuple[NDArray[Any], NDArray[Any]]  # a tile's scores, each side sorted


def accepted(ordered: NDArray[Any], threshold: Any) -> Any:
    """How many of some sorted scores are at most the threshold."""
    # In the scores' own type, rounded down, or NumPy would convert them all at every call.
    exact = np.minimum(np.asarray(threshold, np.float64), LARGEST)
    with np.errstate(over="ignore"):
        near = exact.astype(ordered.dtype)
        below = np.where(near > exact, np.nextafter(near, -np.inf), near)
    return ordered.searchsorted(below, "right")


class Bins(NamedTuple):
    """In ascending order."""

    least: NDArray[np.float64]  # of the scores in each
    greatest: NDArray[np.float64]
    counts: NDArray[np.int64]  # (side, bin)

    @classmethod
    def between(cls, sides: Sides, *, edges: NDArray[np.float64]) -> "Bins":
        """Each row of `edges` bounds some adjacent bins. A bin includes its upper edge."""
        size = len(edges) * (edges.shape[1] - 1)
        found = cls(np.full(size, np.inf), np.full(size, -np.inf), np.zeros((2, size), np.int64))
        for side, scores in enumerate(sides):
            passed = accepted(scores, edges)
            starts, ends = passed[:, :-1].ravel(), passed[:, 1:].ravel()
            found.counts[side] = ends - starts
            used = np.flatnonzero(ends > starts)
            found.least[used] = np.minimum(found.least[used], scores[starts[used]])
            found.greatest[used] = np.maximum(found.greatest[used], scores[ends[used] - 1])
        return found

    def joined(self, other: "Bins") -> "Bins":
        return Bins(
            least=np.minimum(self.least, other.least),
            greatest=np.maximum(self.greatest, other.greatest),
            counts=self.counts + other.counts,
        )

    def take(self, chosen: NDArray[Any]) -> "Bins":
        return Bins(self.least[chosen], self.greatest[chosen], self.counts[:, chosen])


class Tally:
    def __init__(self, tiles: Tiles[Sides]) -> None:
        self._tiles = tiles
        # The second bin stands for those that are never accepted.
        whole = tiles.map(_accepted_or_not).reduce(Bins.joined)
        self.sizes: list[int] = whole.counts.sum(axis=1).tolist()
        self.bins = whole.take(np.flatnonzero(whole.counts[:, :1].any(axis=0)))

    @property
    def passed(self) -> NDArray[np.int64]:
        """(side, bin): how many scores lie before each bin, and at the end before none."""
        return np.pad(self.bins.counts.cumsum(axis=1), [(0, 0), (1, 0)])

    def isolate(self, locate: Callable[[], NDArray[np.intp]]) -> NDArray[np.intp]:
        """The bins that `locate` names, once each holds one value. Some may be past the last."""
        while True:
            found = locate()
            own = np.unique(found[found < len(self.bins.least)])
            wide = own[self.bins.least[own] < self.bins.greatest[own]]
            if not len(wide):
                return found
            self._cut(wide)

    def at(self, *ranks: NDArray[np.intp]) -> NDArray[np.float64]:
        """The scores of some ranks from 0: first those among the genuine, then the impostors'."""

        def locate() -> NDArray[np.intp]:
            sides = zip(self.passed[:, 1:], ranks, strict=True)
            return np.concatenate([ends.searchsorted(own, "right") for ends, own in sides])

        found = self.isolate(locate)
        return np.append(self.bins.least, np.inf)[found]

    def accepted(self, thresholds: Any) -> tuple[Any, ...]:
        """For each side, how many scores are at most each threshold."""
        before = self.bins.greatest.searchsorted(thresholds, "right")
        if np.all(before == self.bins.least.searchsorted(thresholds, "right")):
            return tuple(self.passed[:, before])
        return self._tiles.map(partial(_accepted_on_each, thresholds=thresholds)).reduce(added)

    def _cut(self, wide: NDArray[np.intp]) -> None:
        old = self.bins.take(wide)
        cuts = min(max(CUTS // len(wide), LEAST_CUTS_IN_BIN), 2 * int(old.counts.max()))
        low, high = old.least[:, None], old.greatest[:, None]
        inner = low + (high - low) * np.linspace(0, 1, cuts, endpoint=False)
        inner = np.minimum(inner, np.nextafter(high, -np.inf))
        edges = np.hstack([np.nextafter(low, -np.inf), inner, high])
        new = self._tiles.map(partial(Bins.between, edges=edges)).reduce(Bins.joined)
        if not np.array_equal(new.counts.reshape(2, len(wide), -1).sum(axis=2), old.counts):
            raise DfmError("the scores have changed while they were being read: try again")
        others = self.bins.take(np.delete(np.arange(len(self.bins.least)), wide))
        parts = zip(others, new.take(np.flatnonzero(new.counts.any(axis=0))), strict=True)
        both = Bins(*(np.concatenate(part, axis=-1) for part in parts))
        self.bins = both.take(np.argsort(both.least, kind="stable"))


def _accepted_or_not(sides: Sides) -> Bins:
    found = Bins.between(sides, edges=np.array([[-np.inf, np.inf, np.inf]]))
    found.counts[:, 1] = [len(scores) for scores in sides] - found.counts[:, 0]
    return found


def _accepted_on_each(sides: Sides, thresholds: Any) -> tuple[Any, ...]:
    return tuple(accepted(scores, thresholds) for scores in sides)
