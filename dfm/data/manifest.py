"""The list of a sweep's images: who is in each, what it is for, and where the face is."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.columns import cells_equal_to
from dfm.data.geometry import (
    BOX,
    EYES,
    NOSE_AND_MOUTH,
    Box,
    Points,
)
from dfm.data.names import composed, find_file, repeated
from dfm.data.table import column_name
from dfm.errors import InputError
from dfm.ordering import turns
from dfm.remote import as_path

AXIS_ROLES = ("gallery", "probe", "train")  # `dev` rows are among the probes
FOLD = "fold"  # a pair list's column
DETECT = "detect"  # the column that marks faces to be searched for
# More would slow the start of a sweep without changing the model much.
MOST_TRAINING_IMAGES = 200


@dataclass(frozen=True)
class Entry:
    """What a worker needs to load one face."""

    label: str
    folder: bytes  # which, unlike a path, means the same under a worker's locale
    subject: str
    box: Box | None
    points: Points | None
    detect: bool

    @property
    def path(self) -> Path:
        return find_file(as_path(os.fsdecode(self.folder)), self.label)


@dataclass(frozen=True)
class History:
    """What edits must not change of a row, though they change its place."""

    slot: NDArray[np.int64]  # its place among its role's rows when it was first listed
    turn: NDArray[np.int64]  # a gallery row's place among its subject's, in the user's file
    is_fitted_on: NDArray[np.int64]  # 1 for the rows that models are fitted on

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]


@dataclass(frozen=True)
class PairList:
    """The only pairs to match."""

    probe: NDArray[np.intp]  # each pair's place among the probes
    gallery: NDArray[np.intp]
    columns: dict[str, NDArray[Any]]  # the list's other columns, such as its folds

    def __len__(self) -> int:
        return len(self.probe)

    def places(self, axis: str) -> NDArray[np.intp]:
        return self.probe if axis == "probe" else self.gallery


@dataclass(frozen=True)
class Manifest:
    columns: dict[str, NDArray[Any]]
    folder: Path  # where relative paths start
    pairs: PairList | None = None  # without one, every probe meets every gallery image
    recorded: History | None = None

    def __len__(self) -> int:
        return len(self.columns["path"])

    def rows(self, axis: str) -> NDArray[np.intp]:
        """The rows of "gallery", of "probe" (with `dev`), or of "train", in order."""
        return self._rows[axis]

    @cached_property
    def _rows(self) -> dict[str, NDArray[np.intp]]:
        role = self.columns["role"]
        role = np.where(role == "dev", "probe", role)
        found = {axis: np.flatnonzero(role == axis) for axis in AXIS_ROLES}
        for rows in found.values():
            rows.flags.writeable = False
        return found

    @cached_property
    def subject_codes(self) -> NDArray[np.int32]:
        """For each row, in the order in which the subjects first appear."""
        subjects = self.columns["subject"].tolist()
        first_rows = np.arange(len(self))
        seen: dict[str, int] = {}
        shared = repeated(subjects)  # most subjects of a large gallery have one row
        first_rows[shared] = [seen.setdefault(subjects[row], row) for row in shared]
        is_first = first_rows == np.arange(len(self))
        return np.cumsum(is_first, dtype=np.int32)[first_rows] - 1

    def labels(self, axis: str) -> NDArray[Any]:
        return self.columns["path"][self.rows(axis)]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its results."""
        if self.pairs is not None:
            return (len(self.pairs),)
        return len(self.rows("probe")), len(self.rows("gallery"))

    @cached_property
    def history(self) -> History:
        if self.recorded is not None:
            return self.recorded
        slot, turn, is_fitted_on = np.zeros((3, len(self)), np.int64)
        for rows in map(self.rows, AXIS_ROLES):
            slot[rows] = np.arange(len(rows))
        rows = self.rows("gallery")
        rows = rows[np.argsort(self.subject_codes[rows], kind="stable")]
        turn[rows] = turns(self.subject_codes[rows])
        # Evenly spaced `train` images, or else gallery ones.
        rows = self.rows("train") if len(self.rows("train")) else self.rows("gallery")
        spread = np.linspace(0, len(rows) - 1, min(len(rows), MOST_TRAINING_IMAGES))
        is_fitted_on[rows[spread.round().astype(int)]] = 1
        return History(slot=slot, turn=turn, is_fitted_on=is_fitted_on)

    def training_rows(self) -> NDArray[np.intp]:
        """What models are fitted on."""
        return np.flatnonzero(self.history.is_fitted_on)

    def trainable_row(self, label: str) -> int:
        """Of a label that a model may have been fitted on, in any of Unicode's forms."""
        label = composed(label)
        return self._fitted_rows[label] if label in self._fitted_rows else self._trainable[label]

    @cached_property
    def _fitted_rows(self) -> dict[str, int]:
        return self._by_label(self.training_rows())

    @cached_property
    def _trainable(self) -> dict[str, int]:
        return self._by_label(np.concatenate([self.rows("gallery"), self.rows("train")]))

    def _by_label(self, rows: NDArray[np.intp]) -> dict[str, int]:
        labels = map(composed, self.columns["path"][rows].tolist())
        return dict(zip(labels, rows.tolist(), strict=True))

    def strangers(self) -> NDArray[np.intp]:
        """The rows of the probes whose subject is not in the gallery."""
        probes, codes = self.rows("probe"), self.subject_codes
        return probes[~np.isin(codes[probes], codes[self.rows("gallery")])]

    @property
    def detects(self) -> bool:
        return DETECT in self.columns and bool(self.columns[DETECT].any())

    @property
    def has_five_points(self) -> bool:
        """Else columns with some of their names are like any others."""
        columns = [self.columns.get(name) for name in (*EYES, *NOSE_AND_MOUTH)]
        return all(cells is not None and cells.dtype.kind == "f" for cells in columns)

    def placed_by(
        self, searches_unplaced: bool = False, searches_eyed: bool = False
    ) -> NDArray[np.str_]:
        """For each row: "points", "box", "eyes", "search" or "image"."""
        boxed, eyed, sought = self.placements()
        pointed = np.zeros(len(self), bool)
        if self.has_five_points:
            pointed = ~np.isnan(self.columns[EYES[0]] + self.columns[NOSE_AND_MOUTH[0]])
        cues = [pointed, boxed, eyed, sought | searches_unplaced]
        return np.select(
            cues, ["points", "box", "search" if searches_eyed else "eyes", "search"], "image"
        )

    def placements(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.bool_]]:
        """The rows that are placed by a box, else by eyes, else by a search."""
        absent = np.full(len(self), np.nan)
        boxed = ~np.isnan(self.columns.get(BOX[0], absent))
        eyed = ~np.isnan(self.columns.get(EYES[0], absent)) & ~boxed
        return boxed, eyed, ~(boxed | eyed) & self.columns.get(DETECT, False)

    def entry(self, row: int) -> Entry:
        def corners(names: Sequence[str]) -> Any:
            if names[0] not in self.columns or np.isnan(self.columns[names[0]][row]):
                return None
            return tuple(float(self.columns[name][row]) for name in names)

        label, subject = (str(self.columns[name][row]) for name in ("path", "subject"))
        box, points = corners(BOX), corners(EYES)
        if points and self.has_five_points:
            points += corners(NOSE_AND_MOUTH) or ()
        detect = DETECT in self.columns and bool(self.columns[DETECT][row]) and not (box or points)
        return Entry(label, os.fsencode(str(self.folder)), subject, box, points, detect)

    def file(self, row: int) -> Path:
        return find_file(self.folder, str(self.columns["path"][row]))

    def select(
        self, where: Mapping[str, Sequence[Any]]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_] | None]:
        """The probes, and a list's pairs, that have one of its values in every named column."""
        rows = self.rows("probe")
        if self.pairs is None:
            return _chosen(
                {name: cells[rows] for name, cells in self.columns.items()}, where, "probe"
            ), None
        of_probes = {name: cells[rows[self.pairs.probe]] for name, cells in self.columns.items()}
        pairs = _chosen(of_probes | self.pairs.columns, where, "pair")
        is_needed = np.isin(np.arange(len(rows)), self.pairs.probe[pairs])
        return is_needed, pairs

    def is_spelled_like(self, other: "Manifest") -> bool:
        """Whether two manifests have the same cells, down to their types and Unicode forms."""
        ours, theirs = self._arrays(), other._arrays()
        if ours.keys() != theirs.keys():
            return False
        return all(same_array(cells, theirs[name]) for name, cells in ours.items())

    def _arrays(self) -> dict[tuple[str, str], NDArray[Any]]:
        groups = {"cells": self.columns, "history": vars(self.history)}
        if self.pairs is not None:
            groups["pair cells"] = self.pairs.columns
            groups["pairs"] = {"probe": self.pairs.probe, "gallery": self.pairs.gallery}
        return {(kind, name): a for kind, arrays in groups.items() for name, a in arrays.items()}


def _chosen(
    columns: Mapping[str, NDArray[Any]], where: Mapping[str, Sequence[Any]], kind: str
) -> NDArray[np.bool_]:
    chosen = np.ones(len(columns["path"]), bool)
    for key, values in where.items():
        name = column_name(key)
        name = name if name in columns else name.removeprefix("probe_").removeprefix("pair_")
        if name not in columns:
            raise InputError(f"where: no column {key!r}; there are {', '.join(columns)}")
        found = np.zeros(len(chosen), bool)
        for value in values:
            try:
                equal = cells_equal_to(columns[name], value)
            except ValueError as error:
                raise InputError(f"where: '{name}' cannot hold {value!r}") from error
            if not equal.any():
                some = ", ".join(map(str, np.unique(columns[name])[:12].tolist()))
                raise InputError(f"where: no {kind} has {name}={value!r}; values include {some}")
            found |= equal
        chosen &= found
    if not chosen.any():
        raise InputError(f"where: no {kind} meets all the conditions on {', '.join(where)}")
    return chosen


def same_array(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.dtype != second.dtype:
        return False
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
