"""The list of a sweep's images: who is in each, what it is for, and where the face is."""

import os
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain, count, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.archives import refuse_archive
from dfm.data.columns import TEXT, as_text, cells_equal_to, typed_column
from dfm.data.geometry import (
    BOX,
    EYES,
    NOSE_AND_MOUTH,
    Box,
    Points,
    read_geometry,
    refuse_unread_geometry,
)
from dfm.data.names import composed, find_file, loose_key, repeated
from dfm.data.table import Table, column_name, read_table, table_of_frame
from dfm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

REQUIRED = ("path", "subject", "role")
ROLES = ("gallery", "probe", "train", "dev")
AXIS_ROLES = ("gallery", "probe", "train")  # `dev` rows are among the probes
FOLD = "fold"  # a pair list's column
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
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
        return find_file(Path(os.fsdecode(self.folder)), self.label)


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
        return _codes(self.columns["subject"].tolist())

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
        codes = self.subject_codes[rows]
        turn[rows] = np.arange(len(rows)) - codes.searchsorted(codes)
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
        return Entry(label, os.fsencode(self.folder), subject, box, points, detect)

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


def data_folder(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    folder = Path(path).expanduser().resolve()
    refuse_archive(folder)
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"the data folder {path} {problem}")
    return folder


def read_manifest(
    source: "Path | pd.DataFrame",
    folder: Path | None = None,
    *,
    placed_apart: bool = False,
    for_pairs: bool = False,
) -> Manifest:
    """Read and check a manifest. Its paths start from `folder`, by default the file's own.

    `placed_apart` says that another file places the faces, and `for_pairs` that a pair list says
    which images are probes.
    """
    required = [name for name in REQUIRED if not (for_pairs and name == "role")]
    expected = ", ".join(required) + ("" if for_pairs else " (with --pairs, no role)")

    def missing(names: Collection[str]) -> list[str]:
        return [name for name in required if name not in names]

    if isinstance(source, Path):
        table = read_table(source, missing, expected)
    else:
        table = table_of_frame(source, missing, expected)
    table.columns.setdefault("role", ["probe"] * len(table.lines))
    manifest = build_manifest(table, folder or table.path.parent, for_pairs=for_pairs)
    if not (placed_apart or manifest.columns.keys() & {*BOX, *EYES}):
        refuse_unread_geometry(table)
    return manifest


def build_manifest(table: Table, folder: Path, *, for_pairs: bool = False) -> Manifest:
    folder = folder.resolve()
    columns = _identities(table, folder) | read_geometry(table).columns
    columns |= {name: typed_column(table, name) for name in table.columns if name not in columns}
    if DETECT in columns and columns[DETECT].dtype != bool:
        raise InputError(f"{table.path}: column '{DETECT}' must hold true or false in every row")
    manifest = Manifest(columns, folder)
    for axis in () if for_pairs else ("gallery", "probe"):
        if not len(manifest.rows(axis)):
            raise InputError(f"{table.path}: no row has {axis!r} in column 'role'")
    _refuse_near_misses(table, manifest)
    return manifest


def _refuse_near_misses(table: Table, manifest: Manifest) -> None:
    """A probe of `s1` against a gallery of `S1` is a slip, or else a stranger: we cannot tell."""
    subjects, strangers = manifest.columns["subject"], manifest.strangers().tolist()
    enrolled = subjects[manifest.rows("gallery")].tolist() if strangers else []
    wanted = {loose_key(subjects[row]) for row in strangers}
    alike = {loose_key(s): s for s in sorted(s for s in enrolled if loose_key(s) in wanted)}
    for row in strangers:
        if other := alike.get(loose_key(subjects[row])):
            zeros = subjects[row].lstrip("0") == other.lstrip("0")
            raise table.error(
                row,
                f"subject {subjects[row]!r} is not in the gallery, but {other!r} is, and they "
                f"differ only {'by leading zeros' if zeros else 'in spelling'}: "
                "spell one person alike, or rename one of two",
            )


def _identities(table: Table, folder: Path) -> dict[str, Any]:
    paths = [cell.replace("\\", "/") for cell in table.columns["path"]]
    spelled = {cell: cell.lower() for cell in set(table.columns["role"])}
    roles = list(map(spelled.__getitem__, table.columns["role"]))
    files = _path_keys(paths, str(folder))
    # A million rows are looked at one by one only where one of them is at fault.
    is_sound = set(spelled.values()) <= set(ROLES) and all(
        _are_names(table.columns[name]) for name in REQUIRED
    )
    suspects = repeated(files) if is_sound else range(len(files))
    seen: dict[tuple[str, str], int] = {}
    for row in suspects:
        path, role, file = paths[row], roles[row], files[row]
        for name in REQUIRED:
            cell = table.columns[name][row]
            if not cell:
                raise table.error(row, f"column '{name}' is empty")
            if cell in SPREADSHEET_ERRORS:
                raise table.error(row, f"column '{name}' holds the spreadsheet's error {cell}")
            if "\0" in cell or "\n" in cell:
                raise table.error(row, f"column '{name}' holds a line break or a NUL")
        if role not in ROLES:
            raise table.error(row, f"column 'role' holds {role!r}, not one of {', '.join(ROLES)}")
        axis = "probe" if role == "dev" else role
        if (file, axis) in seen:
            raise table.error(row, f"{path} is also in row {table.lines[seen[file, axis]]}")
        seen[file, axis] = row
        if (file, "probe") in seen and (file, "train") in seen:
            raise table.error(row, f"{path} is both a probe and a train image")
    subjects = as_text(table.columns["subject"])
    return {"path": np.array(paths, TEXT), "subject": subjects, "role": np.array(roles, TEXT)}


def _are_names(cells: list[str]) -> bool:
    text = "".join(cells)
    return {"", *SPREADSHEET_ERRORS}.isdisjoint(cells) and "\0" not in text and "\n" not in text


def _path_keys(labels: list[str], folder: str = "") -> list[str]:
    """Equal where two labels are one path."""
    text = f"/{'/'.join(labels)}/"
    if text.isascii() and not any(part in text for part in ("//", "/./", "/../")):
        return labels
    return [composed(posixpath.normpath(posixpath.join(folder, label))) for label in labels]


def _codes(names: list[str]) -> NDArray[np.int32]:
    codes: dict[str, int] = {}
    return np.fromiter((codes.setdefault(name, len(codes)) for name in names), np.int32, len(names))


def same_file(probes: Iterable[str], gallery: Iterable[str]) -> NDArray[np.bool_]:
    """(probe, gallery): whether the two labels are one path."""
    return np.asarray(np.equal.outer(*file_codes(probes, gallery)))


def file_codes(first: Iterable[str], *others: Iterable[str]) -> list[NDArray[np.int32]]:
    """For each label: a number for its path if the first list has that path, or else -1."""
    own = _path_keys(list(first))
    codes = dict(zip(own, count()))
    sides = chain([own], (_path_keys(list(labels)) for labels in others))
    return [np.fromiter(map(codes.get, keys, repeat(-1)), np.int32) for keys in sides]
