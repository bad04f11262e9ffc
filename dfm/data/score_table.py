"""A file's scores laid out as a manifest's results are, with all that did not fit."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import Manifest
from dfm.data.names import MOST_NAMED, composed, some_of
from dfm.data.path_index import AmbiguousNameError, PathIndex
from dfm.data.score_files import Names, ScoreFile, ScoreRows
from dfm.errors import InputError

MOST_PAIRS = 2 * 10**8  # they are held in memory, at about 30 bytes each
UNKNOWN = -1
LARGEST = float(np.finfo(np.float32).max)


class Examples:
    """A count, and the first few."""

    def __init__(self) -> None:
        self.count = 0
        self.names: list[str] = []

    def add(self, count: int, names: Iterator[str]) -> None:
        self.count += count
        self.names += [
            name for _, name in zip(range(MOST_NAMED - len(self.names)), names, strict=False)
        ]

    def __str__(self) -> str:
        more = f" and {self.count - len(self.names):,} more" if self.count > len(self.names) else ""
        return f"{self.count:,} ({', '.join(self.names)}{more})"


class _Axis:
    """From a file's names to places on one of the manifest's axes."""

    def __init__(self, file: ScoreFile, manifest: Manifest, axis: str, *, of_claims: bool) -> None:
        self._path, self.labels = file.path, manifest.labels(axis).tolist()
        self._index = PathIndex(self.labels, manifest.folder)
        self._places: dict[str, int] = {}
        self.unknown: list[str] = []
        # Bob's references are mostly named by their subject.
        by_subject = defaultdict(list)
        if axis == "gallery" and file.format == "bob":
            subjects = manifest.columns["subject"][manifest.rows(axis)].tolist()
            for place, subject in enumerate(subjects):
                by_subject[subject].append(place)
        self._by_subject, self._of_claims = dict(by_subject), of_claims

    def places(self, names: Names) -> NDArray[np.intp]:
        found = np.full(len(names.distinct), UNKNOWN)
        for code in np.flatnonzero(np.bincount(names.codes)).tolist():
            name = names.distinct[code]
            if name not in self._places:
                self._places[name] = self._find(name)
            found[code] = self._places[name]
        return found[names.codes]

    def has(self, name: str) -> bool:
        return self._index.is_label(name)

    def _find(self, name: str) -> int:
        own = [] if self._index.is_label(name) else self._by_subject.get(composed(name), [])
        if len(own) > 1 and not self._of_claims:
            raise InputError(
                f"{self._path} scores the subject {name}, who has {len(own)} gallery images here: "
                "it must name the images"
            )
        try:
            places = own or self._index.named(name)
        except AmbiguousNameError as error:
            raise InputError(f"{self._path}: the name {name} {error}") from error
        if not places:
            self.unknown.append(name)
        return places[0] if places else UNKNOWN


class ScoreTable:
    """Lower is more alike. `score`, `is_given` and `is_skipped` have the manifest's shape."""

    def __init__(self, file: ScoreFile, manifest: Manifest, *, of_claims: bool = False) -> None:
        """With `of_claims`, a subject's name may stand for several gallery images."""
        if prod(manifest.shape) > MOST_PAIRS:
            raise InputError(f"scores can be imported into a store of {MOST_PAIRS:,} pairs at most")
        self._file = file
        self._probes, self._gallery = (
            _Axis(file, manifest, axis, of_claims=of_claims) for axis in ("probe", "gallery")
        )
        self._width, self._listed, position = len(self._gallery.labels), None, None
        if manifest.pairs is not None:  # which may list a pair twice
            keys = manifest.pairs.probe * self._width + manifest.pairs.gallery
            self._listed, position = np.unique(keys, return_inverse=True)
        cells = prod(manifest.shape) if self._listed is None else len(self._listed)
        self.score = np.full(cells, np.nan)
        self.is_given, self.is_skipped = np.zeros(cells, bool), np.zeros(cells, bool)
        self.unknown_rows, self.unlisted = 0, Examples()
        self.repeated, self.contradicted = Examples(), Examples()
        for part in file.parts:
            self._add(part)

        def laid_out(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(manifest.shape) if position is None else values[position]

        self.score, self.is_given = laid_out(self.score), laid_out(self.is_given)
        self.is_skipped = laid_out(self.is_skipped)

    def _add(self, part: ScoreRows) -> None:
        probes, gallery = self._probes.places(part.probes), self._gallery.places(part.gallery)
        rows = np.flatnonzero((probes != UNKNOWN) & (gallery != UNKNOWN))
        self.unknown_rows += len(probes) - len(rows)
        cells = keys = probes[rows] * self._width + gallery[rows]
        if self._listed is not None:
            cells = self._listed.searchsorted(keys).clip(max=len(self._listed) - 1)
            is_listed = self._listed[cells] == keys
            self.unlisted.add(int((~is_listed).sum()), self._named(keys[~is_listed]))
            rows, cells, keys = rows[is_listed], cells[is_listed], keys[is_listed]

        score = -part.score[rows] if self._file.is_similarity else part.score[rows]
        score[score >= LARGEST] = np.nan  # the worst that there is marks a failure
        for name in self._named(keys[score <= -LARGEST]):
            raise InputError(f"{self._file.path}: the score of {name} is infinite, or beyond 3e38")
        is_first = np.zeros(len(cells), bool)
        is_first[np.unique(cells, return_index=True)[1]] = True
        is_first &= ~self.is_given[cells]
        first = cells[is_first]
        self.score[first], self.is_given[first] = score[is_first], True
        self.is_skipped[first] = part.is_skipped[rows[is_first]]
        agrees = (self.score[cells] == score) | (np.isnan(self.score[cells]) & np.isnan(score))
        self.repeated.add(int((~is_first & agrees).sum()), self._named(keys[~is_first & agrees]))
        self.contradicted.add(int((~agrees).sum()), self._named(keys[~agrees]))

    def _named(self, keys: NDArray[np.intp]) -> Iterator[str]:
        for key in keys:
            probe, gallery = divmod(int(key), self._width)
            yield f"{self._probes.labels[probe]} with {self._gallery.labels[gallery]}"

    def lines(self) -> Iterator[str]:
        """What the file has, and the manifest has no place for."""
        for axis, kind in ((self._probes, "probes"), (self._gallery, "gallery images")):
            if axis.unknown:
                yield f"Unknown names of {kind}: {len(axis.unknown):,} ({some_of(axis.unknown)})"
        if any(map(self._gallery.has, self._probes.unknown[:MOST_NAMED])):
            yield "Some unknown probes are gallery images here: the file's two sides may be swapped"
        if self.unknown_rows:
            yield f"Scores left out for an unknown name: {self.unknown_rows:,}"
        if self.unlisted.count:
            yield f"Scores left out, of pairs that are not in the list: {self.unlisted}"
        if self.repeated.count:
            yield f"Repeated pairs with the same score, counted once: {self.repeated}"
        if self.contradicted.count:
            yield f"Repeated pairs with another score: {self.contradicted}"
