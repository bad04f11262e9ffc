"""A list of the pairs to match, and the manifest that it makes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.columns import typed_column
from dfm.data.manifest import FOLD, Manifest, PairList
from dfm.data.manifest_reading import SPREADSHEET_ERRORS
from dfm.data.names import composed, some_of
from dfm.data.path_index import AmbiguousNameError, PathIndex
from dfm.data.table import Table, read_table
from dfm.errors import InputError

SIDES = ("gallery", "probe")
MOST_FOLDS = 1000  # each has a threshold of its own; more means that the column is something else


def read_pairs(path: Path) -> Table:
    return read_table(
        path,
        missing=lambda names: [name for name in SIDES if name not in names],
        expected=", ".join(SIDES),
    )


def with_pairs(manifest: Manifest, table: Table) -> Manifest:
    """An image that the list uses on another side than its role's gets a second row."""
    if not table.lines:
        raise InputError(f"{table.path} lists no pair")
    named = _named_rows(manifest, table)
    roles = manifest.columns["role"]
    sources, new_roles, places = list(range(len(manifest))), roles.tolist(), {}
    for side in SIDES:
        place_of = {row: place for place, row in enumerate(manifest.rows(side).tolist())}
        for row in dict.fromkeys(named[side]):
            if row not in place_of:
                place_of[row] = len(place_of)
                sources.append(row)
                new_roles.append(side)
        places[side] = np.array([place_of[row] for row in named[side]], np.intp)

    columns = {name: cells[sources] for name, cells in manifest.columns.items()}
    columns["role"] = np.array(new_roles, roles.dtype)
    pairs = PairList(probe=places["probe"], gallery=places["gallery"], columns=_columns(table))
    listed = Manifest(columns, manifest.folder, pairs)
    if not (len(manifest.rows("gallery")) or len(manifest.rows("train"))):
        return listed
    # The model is that of the manifest's whole matrix, so that each pair has the same score there.
    is_fitted_on = np.pad(manifest.history.is_fitted_on, (0, len(listed) - len(manifest)))
    return replace(listed, recorded=replace(listed.history, is_fitted_on=is_fitted_on))


def _named_rows(manifest: Manifest, table: Table) -> dict[str, list[int]]:
    """For each side of each pair. Of an image's rows, that of the side's own role is preferred."""
    index = PathIndex(manifest.columns["path"].tolist(), manifest.folder)
    roles = manifest.columns["role"].tolist()
    unknown: dict[str, int] = {}  # each with its first line

    def find(name: str, side: str, line: int) -> int:
        if not name:
            raise table.error(line, f"column '{side}' is empty")
        try:
            rows = index.named(name)
        except AmbiguousNameError as error:
            raise table.error(line, f"{name} {error}") from error
        if not rows:
            unknown.setdefault(name, line)
            return -1
        usable = [row for row in rows if roles[row] != "train"]
        if not usable or (side == "probe" and len(usable) < len(rows)):
            raise table.error(line, f"{name} is a train image, so it cannot be tested")
        return min(usable, key=lambda row: (roles[row] == "gallery") != (side == "gallery"))

    named = {}
    for side in SIDES:
        row_of: dict[str, int] = {}
        for line, name in enumerate(table.columns[side]):
            if name not in row_of:
                row_of[name] = find(name, side, line)
        named[side] = [row_of[name] for name in table.columns[side]]
    if unknown:
        raise table.error(
            min(unknown.values()),
            f"names that the manifest lacks: {len(unknown):,} "
            f"({some_of(sorted(unknown, key=unknown.__getitem__))})",
        )
    return named


def _columns(table: Table) -> dict[str, NDArray[Any]]:
    columns = {name: typed_column(table, name) for name in table.columns if name not in SIDES}
    if FOLD not in columns:
        return columns
    for line, cell in enumerate(table.columns[FOLD]):
        if not cell or cell in SPREADSHEET_ERRORS:
            raise table.error(line, f"column '{FOLD}' names no fold")
    if columns[FOLD].dtype.kind == "f" and np.isnan(columns[FOLD]).any():
        raise table.error(int(np.isnan(columns[FOLD]).argmax()), f"column '{FOLD}' names no fold")
    _refuse_misspelled_folds(table)
    if (folds := len(set(columns[FOLD].tolist()))) > MOST_FOLDS:
        raise InputError(f"{table.path} has {folds:,} folds, and the limit is {MOST_FOLDS:,}")
    return columns


def _refuse_misspelled_folds(table: Table) -> None:
    """A slip would make a fold of its own. Only text can hold one, as `01` or `l` beside `1`."""
    if typed_column(table, FOLD).dtype.kind != "T":
        return
    spellings: dict[str, str] = {}
    usual = table.columns[FOLD][0]
    for line, cell in enumerate(map(composed, table.columns[FOLD])):
        if cell.isdigit() != usual.isdigit():
            advice = "name all by numbers or all by words"
            raise table.error(line, f"the fold {cell!r} is unlike {usual!r}: {advice}")
        first = spellings.setdefault(cell.casefold().lstrip("0"), cell)
        if first != cell:
            raise table.error(line, f"the folds {first!r} and {cell!r} differ only in spelling")
