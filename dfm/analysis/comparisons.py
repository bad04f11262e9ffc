"""The pairs of one tile, in memory: which of them count, and what they tell of each probe."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.store.cells import Mask
from dfm.store.schema import Status

Counts = NDArray[np.int64]

LOWEST = np.finfo(np.float32).min
# Of an image: its position in the dataset, and codes that are equal for one subject and one path.
LABELS = np.dtype([("place", np.intp), ("subject", np.int32), ("file", np.int32)])


@dataclass(frozen=True)
class Comparisons:
    """Probes by references. A reference is a gallery image or, `by_subject`, a subject.

    In a list, each pair is a probe with one reference of its own.
    """

    score: NDArray[np.floating]  # infinite where a pair failed, was skipped or does not count
    genuine: Mask
    impostor: Mask
    probes: NDArray[Any]  # their LABELS
    references: NDArray[Any]  # those of a subject's first image. In a list, one for each probe
    is_list: bool

    @property
    def row(self) -> NDArray[np.intp]:
        return self.probes["place"]

    @property
    def column(self) -> NDArray[np.intp]:
        return self.references["place"]

    def columns_of(self, probe: int) -> NDArray[np.intp]:
        """Where one probe's references lie in the dataset's `gallery`."""
        return self.column[probe : probe + 1] if self.is_list else self.column

    def take(self, probes: Mask) -> "Comparisons":
        if probes.all():
            return self
        return replace(
            self,
            score=self.score[probes],
            genuine=self.genuine[probes],
            impostor=self.impostor[probes],
            probes=self.probes[probes],
            references=self.references[probes] if self.is_list else self.references,
        )

    def by_subject(self) -> "Comparisons":
        """Of whole rows: with each subject's best score in place of its images'."""
        order, starts = runs_of(self.references["subject"])
        if self.is_list or len(starts) == len(order):
            return self
        return replace(
            self,
            score=np.minimum.reduceat(self.score[:, order], starts, axis=1),
            genuine=np.logical_or.reduceat(self.genuine[:, order], starts, axis=1),
            impostor=np.logical_or.reduceat(self.impostor[:, order], starts, axis=1),
            references=self.references[order[starts]],
        )

    def sorted_scores(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The genuine ones, and the impostors'."""
        genuine, impostor = self.score[self.genuine], self.score[self.impostor]
        genuine.sort()
        impostor.sort()
        for side in (genuine, impostor):  # a tally's first bin needs an edge below it
            side[: side.searchsorted(LOWEST)] = LOWEST
        return genuine, impostor


def runs_of(codes: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The order that brings equal codes together, and where each code starts in it."""
    order = np.argsort(codes, kind="stable")
    return order, np.flatnonzero(np.diff(codes[order], prepend=-1))


class Best(NamedTuple):
    """For each probe: the least of some scores, and the first reference that has it."""

    score: NDArray[np.floating]
    column: NDArray[np.intp]

    @classmethod
    def among(cls, pairs: Comparisons, kind: Mask) -> "Best":
        if not len(pairs.references):
            return cls(np.full(len(kind), np.inf), np.zeros(len(kind), np.intp))
        scores = np.where(kind, pairs.score, np.inf)
        least = scores.argmin(axis=1)
        return cls(scores[np.arange(len(least)), least], pairs.column[least])

    def joined(self, other: "Best") -> "Best":
        is_earlier = (self.score == other.score) & (self.column < other.column)
        wins = (self.score < other.score) | is_earlier
        return Best(np.minimum(self.score, other.score), np.where(wins, self.column, other.column))


class RowSummary(NamedTuple):
    """For each probe. The counts are of its pairs."""

    counted: Counts
    genuine: Counts
    pending: Counts
    scoreless: Counts  # failed, skipped or pending
    skipped: Counts
    genuine_skipped: Counts
    selected: Counts
    masked: Counts  # dropped by a selection
    best_genuine: Best
    best_rival: Best

    def joined(self, other: "RowSummary") -> "RowSummary":
        """With that of other columns."""
        both = zip(self, other, strict=True)
        parts: list[Any] = [a.joined(b) if isinstance(a, Best) else a + b for a, b in both]  # type: ignore[arg-type, operator]
        return RowSummary(*parts)

    @classmethod
    def stacked(cls, bands: list["RowSummary"]) -> "RowSummary":
        parts: list[Any] = [
            Best(*map(np.concatenate, zip(*own, strict=True)))
            if isinstance(own[0], Best)
            else np.concatenate(own)
            for own in zip(*bands, strict=True)
        ]
        return cls(*parts)


class Tile:
    """Scores and statuses as a dataset has them."""

    def __init__(
        self,
        score: NDArray[Any],
        status: NDArray[Any],
        probes: NDArray[Any],
        gallery: NDArray[Any],
        *,
        is_list: bool,
    ) -> None:
        def are_equal(label: str) -> Mask:
            theirs = np.ascontiguousarray(gallery[label])
            return np.asarray(probes[label][:, None] == (theirs[:, None] if is_list else theirs))

        self._status = status
        # `where` leaves NaN in the status of what it drops.
        self._selected = (status == status) & (status != Status.NO_CLAIM.value)
        # Failed pairs, and those of earlier releases, are known to be of one image only by path.
        itself = are_equal("file") | (status == Status.SAME.value)
        self._counts, self._masked = self._selected & ~itself, ~(self._selected | itself)
        self._is_known = self._counts & (status == Status.DONE.value) & ~np.isnan(score)
        same = are_equal("subject")
        self.pairs = Comparisons(
            score=np.where(self._is_known, score, np.inf),
            genuine=self._counts & same,
            impostor=self._counts & ~same,
            probes=probes,
            references=gallery,
            is_list=is_list,
        )

    def summary(self) -> RowSummary:
        pairs, unknown = self.pairs, self._counts & ~self._is_known
        skipped = unknown & (self._status == Status.SKIPPED.value)
        return RowSummary(
            counted=in_each_row(self._counts),
            genuine=in_each_row(pairs.genuine),
            pending=in_each_row(unknown & ~skipped & (self._status != Status.FAILED.value)),
            scoreless=in_each_row(self._counts & np.isinf(pairs.score)),
            skipped=in_each_row(skipped),
            genuine_skipped=in_each_row(skipped & pairs.genuine),
            selected=in_each_row(self._selected),
            masked=in_each_row(self._masked),
            best_genuine=Best.among(pairs, pairs.genuine),
            best_rival=Best.among(pairs, pairs.impostor),
        )

    def selected_columns(self) -> NDArray[np.intp]:
        return self.pairs.column[self._selected.any(axis=0)]

    def masks_any(self, rows: Mask, columns: Mask) -> bool:
        """Of the pairs in some of the dataset's rows and columns."""
        return bool(self._masked[np.ix_(rows[self.pairs.row], columns[self.pairs.column])].any())


def in_each_row(cells: Mask) -> Counts:
    """Several times as quick as a sum, which widens every cell first."""
    return np.asarray(np.bitwise_count(np.packbits(cells, axis=1)).sum(axis=1, dtype=np.int64))


@dataclass(frozen=True)
class Rivals:
    """For each probe of a band, the other subjects that score within its limit.

    A subject's images may lie in several tiles, so those with several are named, not counted.
    """

    count: Counts  # of the subjects with one image
    subjects: NDArray[np.int32]  # the others
    bits: NDArray[np.uint8]  # (subjects, probes), packed

    @classmethod
    def of(
        cls, pairs: Comparisons, *, limits: NDArray[Any], among: Mask, has_several: Mask
    ) -> "Rivals":
        """`limits` go by the dataset's rows, and both masks by the subject's code."""
        subjects = pairs.references["subject"]
        ahead = pairs.impostor & (pairs.score <= limits[pairs.row, None]) & among[subjects]
        named = has_several[subjects]
        bits = np.packbits(ahead[:, named].T, axis=1)
        return cls(in_each_row(ahead & ~named), subjects[named], bits)._each_once()

    def joined(self, other: "Rivals") -> "Rivals":
        return Rivals(
            count=self.count + other.count,
            subjects=np.concatenate([self.subjects, other.subjects]),
            bits=np.concatenate([self.bits, other.bits]),
        )._each_once()

    def total(self) -> Counts:
        named = np.unpackbits(self.bits, axis=1, count=len(self.count))
        return np.asarray(self.count + named.sum(axis=0, dtype=np.int64))

    def _each_once(self) -> "Rivals":
        order, starts = runs_of(self.subjects)
        if len(starts) == len(order):
            return self
        bits = np.bitwise_or.reduceat(self.bits[order], starts)
        return Rivals(self.count, self.subjects[order[starts]], bits)
