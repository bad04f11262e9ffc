"""The list of a sweep's images: who is in each, what it is for, and where the face is."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.faces import Box, Eyes
from dfm.data.table import Table, column_name, read_table
from dfm.errors import InputError

REQUIRED = ("path", "subject", "role")
ROLES = ("gallery", "probe", "train", "dev")
BOX = ("x", "y", "w", "h")
EYES = ("eye1_x", "eye1_y", "eye2_x", "eye2_y")
DETECT = "detect"  # the column that marks faces to be searched for
TEXT = np.dtypes.StringDType()
# More would slow the start of a sweep without changing the model much.
MOST_TRAINING_IMAGES = 200

_PADDED_NUMBER = re.compile(r"[-+]?0[0-9]")


@dataclass(frozen=True)
class Entry:
    """What a worker needs to load one face."""

    label: str
    path: Path
    subject: str
    box: Box | None
    eyes: Eyes | None
    detect: bool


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

    def entry(self, row: int) -> Entry:
        def corners(names: Sequence[str]) -> Any:
            if names[0] not in self.columns or np.isnan(self.columns[names[0]][row]):
                return None
            return tuple(float(self.columns[name][row]) for name in names)

        label, subject = (str(self.columns[name][row]) for name in ("path", "subject"))
        box, eyes = corners(BOX), corners(EYES)
        detect = DETECT in self.columns and bool(self.columns[DETECT][row]) and not (box or eyes)
        return Entry(label, self.folder / label, subject, box, eyes, detect)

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
                    equal = column == (str(value) if column.dtype == TEXT else _number(value))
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
        place = {key: n for n, key in enumerate(stored._keys())}
        order = np.argsort([place.get(key, len(place)) for key in self._keys()], kind="stable")
        return Manifest({name: cells[order] for name, cells in self.columns.items()}, self.folder)

    def _keys(self) -> list[tuple[str, str]]:
        paths, roles = (self.columns[name].tolist() for name in ("path", "role"))
        return list(zip(paths, roles, strict=True))

    def difference(self, stored: "Manifest") -> str | None:
        """The first way in which this differs from a stored manifest, besides probes at its end."""
        if odd := sorted(self.columns.keys() ^ stored.columns.keys()):
            return f"column '{odd[0]}' was {'added' if odd[0] in self.columns else 'removed'}"
        keys, before = self._keys(), stored._keys()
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
        now = [path for path, _ in before]
        for name, cells in self.columns.items():
            column = cells[: len(before)]
            for label, new, old in zip(
                now, column.tolist(), stored.columns[name].tolist(), strict=True
            ):
                if new != old and (new == new or old == old):  # NaN is an empty cell
                    zeros = _unpadded(str(new)) == _unpadded(str(old))
                    hint = ", which differs only by leading zeros" * zeros
                    return f"'{name}' of {label} was {old!r} and is now {new!r}{hint}"
        return None


def _number(value: object) -> float:
    return float({"true": "1", "false": "0"}.get(str(value).lower(), str(value)))


def data_folder(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"the data folder {path} does not exist")
    return folder


def read_manifest(path: Path, folder: Path | None = None) -> Manifest:
    """Read and check a manifest. Its paths start from `folder`, by default its own."""
    return build_manifest(read_table(path, REQUIRED), folder or path.parent)


def build_manifest(table: Table, folder: Path) -> Manifest:
    columns = _identities(table) | read_geometry(table)
    columns |= {name: _coordinate(table, name) for name in table.columns if name not in columns}
    if DETECT in columns and columns[DETECT].dtype != bool:
        raise InputError(f"{table.path}: column '{DETECT}' must hold true or false in every row")
    manifest = Manifest(columns, folder.resolve())
    for axis in ("gallery", "probe"):
        if not len(manifest.rows(axis)):
            raise InputError(f"{table.path}: no row has {axis!r} in column 'role'")
    _refuse_lost_zeros(table, manifest)
    return manifest


def _unpadded(subject: str) -> str:
    return subject.lstrip("0") or "0"


def _refuse_lost_zeros(table: Table, manifest: Manifest) -> None:
    """A probe of `7` against a gallery of `007` is a spreadsheet's work, or else a stranger."""
    subjects = table.columns["subject"]
    enrolled = {subjects[row] for row in manifest.rows("gallery")}
    unpadded = {_unpadded(subject): subject for subject in enrolled}
    for row in manifest.rows("probe"):
        if subjects[row] not in enrolled and (other := unpadded.get(_unpadded(subjects[row]))):
            raise table.error(
                row,
                f"subject {subjects[row]!r} is not in the gallery, but {other!r} is, and they "
                "differ only by leading zeros: spell one person alike, or rename one of two",
            )


def _identities(table: Table) -> dict[str, Any]:
    paths = [cell.replace("\\", "/") for cell in table.columns["path"]]
    roles = [cell.lower() for cell in table.columns["role"]]
    seen: dict[tuple[str, str], int] = {}
    for row, (path, role) in enumerate(zip(paths, roles, strict=True)):
        for name in REQUIRED:
            cell = table.columns[name][row]
            if not cell:
                raise table.error(row, f"column '{name}' is empty")
            if "\0" in cell or "\n" in cell:
                raise table.error(row, f"column '{name}' holds a line break or a NUL")
        if role not in ROLES:
            raise table.error(row, f"column 'role' holds {role!r}, not one of {', '.join(ROLES)}")
        file, axis = posixpath.normpath(path), "probe" if role == "dev" else role
        if (file, axis) in seen:
            raise table.error(row, f"{path} is also in row {table.lines[seen[file, axis]]}")
        seen[file, axis] = row
        if (file, "probe") in seen and (file, "train") in seen:
            raise table.error(row, f"{path} is both a probe and a train image")
    cells = {"path": paths, "subject": table.columns["subject"], "role": roles}
    return {name: np.array(values, TEXT) for name, values in cells.items()}


def read_geometry(table: Table) -> dict[str, Any]:
    groups = [group for group in (BOX, EYES) if any(name in table.columns for name in group)]
    for group in groups:
        for name in group:
            if name not in table.columns:
                raise InputError(f"{table.path} has no column '{name}' of {', '.join(group)}")
    values = table.numbers([name for group in groups for name in group])

    def refuse(faulty: NDArray[np.bool_], problem: str) -> None:
        if faulty.any():
            raise table.error(int(faulty.argmax()), problem)

    for group in groups:
        given = ~np.isnan([values[name] for name in group]).all(axis=0)
        for name in group:
            refuse(given & np.isnan(values[name]), f"column '{name}' is empty, unlike its fellows")
    if BOX in groups:
        for name in ("w", "h"):
            refuse(values[name] < 2, f"column '{name}' must be a size in pixels, at least 2")
    if EYES in groups:
        x1, y1, x2, y2 = (values[name] for name in EYES)
        refuse(np.hypot(x2 - x1, y2 - y1) < 1, "eye1 and eye2 must be at least a pixel apart")
    return values


def _coordinate(table: Table, name: str) -> NDArray[Any]:
    """Numbers where every cell is one and nothing is lost: `05` stays text, as does a long id."""
    cells = table.columns[name]
    text = np.array(cells, TEXT)
    if all(cell.lower() in ("true", "false") for cell in cells):
        return np.strings.lower(text) == "true"
    if any(_PADDED_NUMBER.match(cell) for cell in cells):
        return text
    try:
        numbers = table.numbers([name])[name]
    except InputError:
        return text
    if np.isnan(numbers).all() or (np.abs(numbers) >= 2**53).any():
        return text
    return numbers.astype(np.int64) if (numbers == np.rint(numbers)).all() else numbers


def same_file(probes: Iterable[str], gallery: Iterable[str]) -> NDArray[np.bool_]:
    """(probe, gallery): whether the two labels are one path."""
    codes: dict[str, int] = {}
    rows, columns = (
        [codes.setdefault(posixpath.normpath(label), len(codes)) for label in labels]
        for labels in (probes, gallery)
    )
    return np.asarray(np.equal.outer(np.array(rows, np.int32), np.array(columns, np.int32)))
