"""Distances between embeddings, with the same bits on every machine and in every tile.

A matrix product of floats sums in an order that depends on both. So it gives distances only of
whole numbers, which it cannot round. Of others it gives bounds, which spare most of the work.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel

UNIT = 2**14  # the length of an embedding in whole numbers, so that a squared distance fits 32 bits
SPARSEST_TILE = 8  # with more cells than this for each wanted pair, pairs alone are quicker
VALUES_AT_ONCE = 2**16  # of single pairs, so that their differences stay in the CPU's cache
# NumPy adds up runs of at most RUN values, each in WAYS interleaved sums, and then adds the runs.
RUN, WAYS = 128, 8
LANES = 64  # gallery images whose run, side by side, fits the CPU's first cache

Vectors = NDArray[Any]  # with a row for each image
Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]  # into the gallery, and into the probes


class Distance(ABC):
    unit: float  # the distance whose score is 1

    def between(self, gallery: Vectors, probes: Vectors, pairs: Pairs) -> NDArray[Any]:
        gallery, probes = _as_rows(gallery), _as_rows(probes)
        if len(gallery) * len(probes) > SPARSEST_TILE * len(pairs[0]):
            return self.of_pairs(gallery, probes, pairs)
        return self.of_tile(gallery, probes).take(pairs[1] * len(gallery) + pairs[0])

    @abstractmethod
    def of_pairs(self, gallery: Vectors, probes: Vectors, pairs: Pairs) -> NDArray[Any]: ...

    @abstractmethod
    def of_tile(self, gallery: Vectors, probes: Vectors) -> NDArray[Any]:
        """(probes, gallery)."""

    @abstractmethod
    def squared_length(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of the difference between two embeddings that have such a score."""


def _as_rows(vectors: Vectors) -> Vectors:
    return np.ascontiguousarray(vectors).reshape(len(vectors), -1)


class WholeSquares(Distance):
    """The squared distance of whole numbers. Its score is 1 less their cosine."""

    unit = 2 * UNIT**2

    def of_pairs(self, gallery: Vectors, probes: Vectors, pairs: Pairs) -> NDArray[Any]:
        found = np.empty(len(pairs[0]), np.int64)
        gallery_of, probe_of = map(np.ascontiguousarray, pairs)
        _sum_whole_squares(gallery, probes, gallery_of, probe_of, found)
        return found

    def of_tile(self, gallery: Vectors, probes: Vectors) -> NDArray[Any]:
        gallery, probes = gallery.astype(np.float64), probes.astype(np.float64)
        found = (-2 * probes) @ gallery.T
        found += np.vecdot(gallery, gallery)
        found += np.vecdot(probes, probes)[:, None]
        return found

    def squared_length(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return scores * self.unit


@kernel
def _sum_whole_squares(
    left: NDArray[np.int16],
    right: NDArray[np.int16],
    left_rows: NDArray[np.intp],
    right_rows: NDArray[np.intp],
    found: NDArray[np.int64],
) -> None:
    for pair in range(len(found)):
        first, second, total = left[left_rows[pair]], right[right_rows[pair]], np.int32(0)
        for n in range(len(first)):
            difference = np.int32(first[n]) - np.int32(second[n])
            total = np.int32(total + difference * difference)
        found[pair] = total


class Euclidean(Distance):
    """Of floats. NumPy's sum defines it, and a tile's sums go in the same order."""

    unit = 1

    def of_pairs(self, gallery: Vectors, probes: Vectors, pairs: Pairs) -> NDArray[Any]:
        found, step = np.empty(len(pairs[0])), max(1, VALUES_AT_ONCE // gallery.shape[1])
        with np.errstate(over="ignore"):
            for part in (slice(start, start + step) for start in range(0, len(found), step)):
                differences = gallery[pairs[0][part]] - probes[pairs[1][part]]
                found[part] = np.square(differences, dtype=np.float64).sum(axis=1)
        return np.sqrt(found)

    def of_tile(self, gallery: Vectors, probes: Vectors) -> NDArray[Any]:
        lanes, sums = np.zeros(RUN * LANES, gallery.dtype), np.empty(WAYS * LANES)

        def total(start: int, stop: int) -> NDArray[np.float64]:
            if stop - start > RUN:
                middle = start + (stop - start) // 2 // WAYS * WAYS
                first = total(start, middle)
                return np.add(first, total(middle, stop), out=first)
            found = np.empty((len(probes), len(gallery)))
            whole = stop - (stop - start) % WAYS
            run = np.zeros((len(probes), RUN), probes.dtype)  # the zeros add nothing
            run[:, : whole - start] = probes[:, start:whole]
            _sum_run(gallery, start, whole - start, run, lanes, sums, found)
            for n in range(whole, stop):
                found += np.square(gallery[:, n] - probes[:, n, None], dtype=np.float64)
            return found

        with np.errstate(over="ignore"):
            return np.sqrt(total(0, gallery.shape[1]))

    def squared_length(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.square(scores)


@kernel
def _sum_run(
    gallery: Vectors,
    start: int,
    length: int,
    probes: Vectors,
    lanes: Vectors,
    sums: NDArray[np.float64],
    found: NDArray[np.float64],
) -> None:
    """Each gallery image has a lane, so vector instructions change the order of no sum."""
    lanes[:] = 0
    for first in range(0, len(gallery), LANES):
        used = min(LANES, len(gallery) - first)
        for lane in range(used):
            for n in range(length):
                lanes[n * LANES + lane] = gallery[first + lane, start + n]
        for probe in range(len(probes)):
            own = probes[probe]
            for way in range(WAYS):
                for lane in range(LANES):
                    total = 0.0
                    for turn in range(RUN // WAYS):
                        n = turn * WAYS + way
                        difference = np.float64(lanes[n * LANES + lane] - own[n])
                        total += difference * difference
                    sums[way * LANES + lane] = total
            for half in (1, 2, 4):  # neighbours first
                for way in range(0, WAYS, 2 * half):
                    for lane in range(LANES):
                        sums[way * LANES + lane] += sums[(way + half) * LANES + lane]
            for lane in range(used):
                found[probe, first + lane] = sums[lane]


class Bounds:
    """Below the squared length of each difference in a tile, from one product of single floats.

    In any order, a sum of n products is off by under n / 2**24 of the sum of their sizes, and a
    little more. So the product and both lengths together are off by twice that share of the two
    squared lengths. The room below is twice as much again, and covers the few other roundings.
    """

    def __init__(self, gallery: Vectors, probes: Vectors) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            gallery, probes = (
                _as_rows(v).astype(np.float32, copy=False) for v in (gallery, probes)
            )
            terms = gallery.shape[1] + 16
            kept, underflow = 1 - terms / 2**22, 8 * terms * float(np.finfo(np.float32).tiny)
            self._of_probes = kept * _squared_lengths(probes).astype(np.float64) - underflow
            self.others = (-2 * probes) @ gallery.T  # (probes, gallery), in the bounds' order
            self.others += kept * _squared_lengths(gallery)

    def may_reach(self, limits: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The pairs whose squared length may be within their probe's limit."""
        with np.errstate(over="ignore"):
            left = (limits - self._of_probes).astype(np.float32)
        return ~(self.others > left[:, None])


def _squared_lengths(vectors: Vectors) -> NDArray[np.float32]:
    """NaN, which bounds nothing, where they overflow."""
    found = np.vecdot(vectors, vectors)
    return np.where(np.isinf(found), np.float32("nan"), found)
