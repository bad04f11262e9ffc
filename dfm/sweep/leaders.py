"""The best pairs of each of some probes, out of more pairs than fit in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import InputError
from dfm.named_arrays import Arrays
from dfm.ordering import turns
from dfm.store.cells import Cells, joined, some

MOST_TIED = 2**23  # pairs of one task that only tie with a last best one: about 250 MB

TieOrder = Callable[[NDArray[np.intp]], NDArray[np.intp]]  # from places in the gallery to ranks


class Leaders:
    def __init__(self, band: slice, keep: int, tie_order: TieOrder | None = None) -> None:
        """Without a `tie_order`, all that tie with a probe's last pair are kept too."""
        self._start, self._keep, self._tie_order = band.start, keep, tie_order
        self._lowest = np.full((band.stop - band.start, keep), np.inf, np.float32)
        self._parts: list[tuple[Cells, Arrays]] = []
        self._room = 2 * self._lowest.size  # for pairs, before those that were overtaken go

    @property
    def limits(self) -> NDArray[np.float32]:
        """Of each probe, the score of its last best pair. Infinite while it has too few."""
        return self._lowest[:, -1]

    def are_within(self, cells: Cells, scores: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(scores <= self.limits[cells[0] - self._start])

    def add(self, cells: Cells, values: Arrays) -> None:
        cells, values = _chosen(cells, values, self.are_within(cells, values["score"]))
        self.compete(cells, values["score"])
        self._parts.append((cells, values))
        if sum(len(own[0]) for own, _ in self._parts) > self._room:
            self._parts = [self.found()]
            self._room = max(self._room, 2 * len(self._parts[0][0][0]))

    def compete(self, cells: Cells, scores: NDArray[Any]) -> None:
        """For pairs that take places among the best, and are not to be found here."""
        order = np.argsort(cells[0], kind="stable")
        rows = cells[0][order] - self._start
        columns = turns(rows)
        offered = np.full((len(self._lowest), columns.max(initial=0) + 1), np.inf, np.float32)
        offered[rows, columns] = scores[order]
        both = np.hstack([self._lowest, offered])
        self._lowest = np.partition(both, self._keep - 1, axis=1)[:, : self._keep]

    def found(self) -> tuple[Cells, Arrays]:
        """Row by row."""
        if not self._parts:
            return (np.zeros(0, np.intp),) * 2, {}
        places, numbers = zip(*self._parts, strict=True)
        cells = joined(places)
        values = {name: np.concatenate([own[name] for own in numbers]) for name in numbers[0]}
        cells, values = _chosen(cells, values, self.are_within(cells, values["score"]))
        if self._tie_order:
            cells, values = _chosen(cells, values, self._untied(cells, values["score"]))
        if len(cells[0]) > self._lowest.size + MOST_TIED:
            raise InputError(
                f"over {MOST_TIED:,} pairs have the very same score as a probe's last best one, so "
                "they cannot be told apart: check the features, or leave out --best"
            )
        return _chosen(cells, values, np.lexsort(cells[::-1]))

    def _untied(self, cells: Cells, scores: NDArray[Any]) -> NDArray[np.intp]:
        assert self._tie_order is not None
        rows = cells[0] - self._start
        is_tied = (np.bincount(rows)[rows] > self._keep) & (scores == self.limits[rows])
        ranks = np.zeros(len(rows), np.intp)
        if is_tied.any():
            ranks[is_tied] = self._tie_order(cells[1][is_tied])
        order = np.lexsort((ranks, scores, rows))
        return order[turns(rows[order]) < self._keep]


def _chosen(cells: Cells, values: Arrays, chosen: NDArray[Any]) -> tuple[Cells, Arrays]:
    return some(cells, chosen), {name: numbers[chosen] for name, numbers in values.items()}
