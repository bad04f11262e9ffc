"""Adding face boxes or eyes from a table of their own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dfm.data.geometry import (
    BOX,
    EYES,
    GEOMETRY,
    HEADINGS,
    missing_geometry,
    read_geometry,
    refuse_unread_geometry,
)
from dfm.data.manifest import Manifest
from dfm.data.names import field_key, find_file
from dfm.data.path_index import AmbiguousNameError, PathIndex, endings, parts_of
from dfm.data.scan import Tree, image_suffix
from dfm.data.table import Table, read_table
from dfm.errors import InputError

Key = tuple[str, ...]

PATH_HEADINGS = re.compile(r"(?:image|img|file)_?(?:path|name|file|file_?name|id)?")


def join_faces(manifest: Manifest, path: Path, tree: Tree | None) -> tuple[Manifest, int]:
    """Rows are matched by `path`, or else by all the other columns that the two have in common.

    Also returns how many rows are of images that the sweep does not use. `tree` is the folder that
    a protocol took the manifest from.
    """
    table = read_table(path, missing_geometry, HEADINGS)
    geometry = read_geometry(table)
    if not geometry.columns:
        refuse_unread_geometry(table)
    table = _with_path_column(table, manifest)
    places = {*geometry.headings, *geometry.columns}
    keys = [name for name in table.columns if name in manifest.columns and name not in places]
    if not keys:
        raise InputError(f"{path} needs a column 'path', or others such as 'subject' and 'camera'")

    rows_of = _by_path(manifest, table) if "path" in keys else _by_columns(manifest, table, keys)
    source, unmatched = np.full(len(manifest), -1), []
    given = ~np.isnan(list(geometry.columns.values())).all(axis=0)
    for line in np.flatnonzero(given).tolist():
        rows = rows_of[line]
        if (source[rows] >= 0).any():
            raise table.error(line, f"row {table.lines[source[rows].max()]} places the same face")
        if keys == ["subject"] and len(set(manifest.columns["path"][rows].tolist())) > 1:
            raise table.error(line, "it would place all its subject's images: add a column 'path'")
        source[rows] = line
        if not rows:
            unmatched.append(line)
    if (source < 0).all():
        example = ", ".join(repr(str(manifest.columns[key][0])) for key in keys)
        raise InputError(f"{path}: no row matches an image by {', '.join(keys)}, such as {example}")

    # A table for a whole database may serve a sweep of a part of it.
    if "path" in keys:
        lost = _of_no_file(unmatched, table, manifest.folder, tree)
    else:
        lost = unmatched if (source < 0).any() else []
    if lost:
        shown = ["path"] if "path" in keys else keys
        cells = ", ".join(f"{key} {table.columns[key][lost[0]]!r}" for key in shown)
        raise table.error(lost[0], f"no image has {cells}; rows that match none: {len(lost):,}")

    columns, absent = dict(manifest.columns), np.full(len(manifest), np.nan)
    placing = GEOMETRY if manifest.has_five_points else (*BOX, *EYES)
    for name in GEOMETRY:
        if name in geometry.columns or (name in columns and name in placing):
            new = geometry.columns[name][source] if name in geometry.columns else absent
            columns[name] = np.where(
                source >= 0, new, columns[name] if name in placing and name in columns else absent
            )
    return replace(manifest, columns=columns), len(unmatched)


def _with_path_column(table: Table, manifest: Manifest) -> Table:
    """A detector's `filename` is the path, unless the manifest has such a column too."""
    others = table.columns.keys() - manifest.columns.keys()
    named = [
        name
        for name in sorted(others)
        if PATH_HEADINGS.fullmatch(name) and any(map(image_suffix, table.columns[name]))
    ]
    if "path" in table.columns or len(named) != 1:
        return table
    return replace(table, columns=table.columns | {"path": table.columns[named[0]]})


def _by_path(manifest: Manifest, table: Table) -> list[list[int]]:
    index = PathIndex(manifest.columns["path"].tolist(), manifest.folder)
    found = []
    for line, cell in enumerate(table.columns["path"]):
        try:
            found.append(index.ending_in(cell))
        except AmbiguousNameError as error:
            raise table.error(line, f"its path {error}") from error
    return found


def _by_columns(manifest: Manifest, table: Table, keys: Sequence[str]) -> list[list[int]]:
    def key_of(cells: Sequence[object]) -> Key:
        return tuple(
            field_key(cell) if manifest.columns[name].dtype.kind != "f" else _by_value(cell)
            for name, cell in zip(keys, cells, strict=True)
        )

    by_key: dict[Key, list[int]] = defaultdict(list)
    for row, cells in enumerate(zip(*(manifest.columns[name] for name in keys), strict=True)):
        by_key[key_of(cells)].append(row)
    lines = zip(*(table.columns[name] for name in keys), strict=True)
    return [by_key.get(key_of(cells), []) for cells in lines]


def _by_value(cell: object) -> str:
    try:
        return repr(float(str(cell).replace(",", ".") or "nan"))
    except ValueError:
        return str(cell)


def _of_no_file(lines: list[int], table: Table, folder: Path, tree: Tree | None) -> list[int]:
    cells = [table.columns["path"][line].replace("\\", "/") for line in lines]
    files = tree.files if tree and lines else []
    known = {ending for file in files for ending in endings(file)}
    return [
        line
        for line, cell in zip(lines, cells, strict=True)
        if parts_of(cell) not in known and not find_file(folder, cell).is_file()
    ]
