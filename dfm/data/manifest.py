"""The list of a sweep's images: who is in each, what it is for, and where the face is."""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.archives import refuse_archive
from dfm.data.columns import TEXT, as_text, cells_equal_to, is_same_cell, typed_column
from dfm.data.geometry import BOX, EYES, Box, Eyes, read_geometry, refuse_unread_geometry
from dfm.data.names import composed, find_file, loose_key
from dfm.data.table import Table, column_name, read_table
from dfm.errors import InputError

REQUIRED = ("path", "subject", "role")
ROLES = ("gallery", "probe", "train", "dev")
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
    eyes: Eyes | None
    detect: bool

    @property
    def path(self) -> Path:
        return find_file(Path(os.fsdecode(self.folder)), self.label)


@dataclass(frozen=True)
class Manifest:
    columns: dict[str, NDArray[Any]]
    folder: Path  # where relative paths start

    def __len__(self) -> int:
        return len(self.columns["path"])

    def rows(self, axis: str) -> NDArray[np.intp]:
        """The rows of "gallery", of "probe" (with `dev`), or of "train", in order."""
        role = self.columns["role"]
        return np.flatnonzero((role == axis) | ((role == "dev") & (axis == "probe")))

    def training_rows(self) -> NDArray[np.intp]:
        """What models are fitted on: evenly spaced `train` images, or else gallery ones."""
        rows = self.rows("train") if len(self.rows("train")) else self.rows("gallery")
        spread = np.linspace(0, len(rows) - 1, min(len(rows), MOST_TRAINING_IMAGES))
        return rows[spread.round().astype(int)]

    @property
    def detects(self) -> bool:
        return DETECT in self.columns and bool(self.columns[DETECT].any())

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
        box, eyes = corners(BOX), corners(EYES)
        detect = DETECT in self.columns and bool(self.columns[DETECT][row]) and not (box or eyes)
        return Entry(label, os.fsencode(self.folder), subject, box, eyes, detect)

    def file(self, row: int) -> Path:
        return find_file(self.folder, str(self.columns["path"][row]))

    def select_probes(self, where: Mapping[str, Sequence[Any]]) -> NDArray[np.bool_]:
        """Which probes have, in every named column, one of its values."""
        rows = self.rows("probe")
        chosen = np.ones(len(rows), bool)
        for key, values in where.items():
            name = column_name(key)
            name = name if name in self.columns else name.removeprefix("probe_")
            if name not in self.columns:
                raise InputError(f"where: no column {key!r}; there are {', '.join(self.columns)}")
            column, found = self.columns[name][rows], np.zeros(len(rows), bool)
            for value in values:
                try:
                    equal = cells_equal_to(column, value)
                except ValueError as error:
                    raise InputError(f"where: '{name}' cannot hold {value!r}") from error
                if not equal.any():
                    some = ", ".join(map(str, np.unique(column)[:12].tolist()))
                    raise InputError(f"where: no probe has {name}={value!r}; values include {some}")
                found |= equal
            chosen &= found
        if not chosen.any():
            raise InputError(f"where: no probe meets all the conditions on {', '.join(where)}")
        return chosen

    def in_order_of(self, stored: "Manifest") -> "Manifest":
        """The rows that a stored manifest has, in its order, and then the others."""
        place = {key: n for n, key in enumerate(stored.row_keys())}
        order = np.argsort([place.get(key, len(place)) for key in self.row_keys()], kind="stable")
        return Manifest({name: cells[order] for name, cells in self.columns.items()}, self.folder)

    def row_keys(self) -> list[tuple[str, str]]:
        paths, roles = (self.columns[name].tolist() for name in ("path", "role"))
        return list(zip(map(composed, paths), roles, strict=True))

    def difference(self, stored: "Manifest") -> str | None:
        """The first way in which this differs from a stored manifest, besides probes at its end."""
        if odd := sorted(self.columns.keys() ^ stored.columns.keys()):
            return f"column '{odd[0]}' was {'added' if odd[0] in self.columns else 'removed'}"
        keys, before = self.row_keys(), stored.row_keys()
        if lost := sorted(set(before) - set(keys)):
            path, role = lost[0]
            others = [now for label, now in keys if label == path]
            change = f"was {role!r} and is now {others[0]!r}" if others else "was removed"
            return f"{path} {change}"
        for path, role in keys[len(before) :]:
            if role not in ("probe", "dev"):
                return f"{path} was added as {role!r}, and only probes can be added"
        if self.detects and not stored.detects:
            return "the added probes need a face finder, and the store has none"
        for name, cells in self.columns.items():
            new_cells, old_cells = cells[: len(before)].tolist(), stored.columns[name].tolist()
            for (label, _), new, old in zip(before, new_cells, old_cells, strict=True):
                both_empty = new != new and old != old  # NaN
                if not (new == old or both_empty or is_same_cell(old, new)):
                    zeros = str(new).lstrip("0") == str(old).lstrip("0")
                    hint = ", which differs only by leading zeros" if zeros else ""
                    return f"'{name}' of {label} was {old!r} and is now {new!r}{hint}"
        return None

    def is_spelled_like(self, other: "Manifest") -> bool:
        """Whether two manifests have the same cells, down to their types and Unicode forms."""
        if self.columns.keys() != other.columns.keys():
            return False
        return all(same_array(cells, other.columns[name]) for name, cells in self.columns.items())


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
    path: Path, folder: Path | None = None, *, placed_apart: bool = False
) -> Manifest:
    """Read and check a manifest. Its paths start from `folder`, by default its own.

    `placed_apart` says that another file places the faces.
    """
    table = read_table(
        path,
        missing=lambda names: [name for name in REQUIRED if name not in names],
        expected=", ".join(REQUIRED),
    )
    manifest = build_manifest(table, folder or path.parent)
    if not (placed_apart or manifest.columns.keys() & {*BOX, *EYES}):
        refuse_unread_geometry(table)
    return manifest


def build_manifest(table: Table, folder: Path) -> Manifest:
    folder = folder.resolve()
    columns = _identities(table, folder) | read_geometry(table).columns
    columns |= {name: typed_column(table, name) for name in table.columns if name not in columns}
    if DETECT in columns and columns[DETECT].dtype != bool:
        raise InputError(f"{table.path}: column '{DETECT}' must hold true or false in every row")
    manifest = Manifest(columns, folder)
    for axis in ("gallery", "probe"):
        if not len(manifest.rows(axis)):
            raise InputError(f"{table.path}: no row has {axis!r} in column 'role'")
    _refuse_near_misses(table, manifest)
    return manifest


def _refuse_near_misses(table: Table, manifest: Manifest) -> None:
    """A probe of `s1` against a gallery of `S1` is a slip, or else a stranger: we cannot tell."""
    subjects = manifest.columns["subject"].tolist()
    enrolled = {subjects[row] for row in manifest.rows("gallery")}
    strangers = [row for row in manifest.rows("probe") if subjects[row] not in enrolled]
    alike = {loose_key(subject): subject for subject in sorted(enrolled)} if strangers else {}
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
    roles = [cell.lower() for cell in table.columns["role"]]
    seen: dict[tuple[str, str], int] = {}
    for row, (path, role) in enumerate(zip(paths, roles, strict=True)):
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
        file = _path_key(posixpath.join(folder, path))
        axis = "probe" if role == "dev" else role
        if (file, axis) in seen:
            raise table.error(row, f"{path} is also in row {table.lines[seen[file, axis]]}")
        seen[file, axis] = row
        if (file, "probe") in seen and (file, "train") in seen:
            raise table.error(row, f"{path} is both a probe and a train image")
    subjects = as_text(table.columns["subject"])
    return {"path": np.array(paths, TEXT), "subject": subjects, "role": np.array(roles, TEXT)}


def _path_key(label: str) -> str:
    return composed(posixpath.normpath(label))


def same_file(probes: Iterable[str], gallery: Iterable[str]) -> NDArray[np.bool_]:
    """(probe, gallery): whether the two labels are one path."""
    codes: dict[str, int] = {}
    rows, columns = (
        [codes.setdefault(_path_key(label), len(codes)) for label in labels]
        for labels in (probes, gallery)
    )
    return np.asarray(np.equal.outer(np.array(rows, np.int32), np.array(columns, np.int32)))
