"""Adding face boxes or eyes from a CSV of their own."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from dfm.data.manifest import BOX, EYES, Manifest, read_geometry
from dfm.data.scan import without_suffixes
from dfm.data.table import read_table
from dfm.errors import InputError


def join_faces(manifest: Manifest, path: Path) -> Manifest:
    """Rows are matched by `path`, or else by all the other columns that the two have in common."""
    table = read_table(path, BOX, EYES)
    geometry = read_geometry(table)
    keys = [name for name in table.columns if name in manifest.columns and name not in geometry]
    if not keys:
        raise InputError(f"{path} needs a column 'path', or others such as 'subject' and 'camera'")

    rows_of: dict[tuple[str, ...], list[int]] = defaultdict(list)
    if "path" in keys:
        # Any whole ending of a path finds it, whatever format the image was converted to.
        for row, label in enumerate(manifest.columns["path"].tolist()):
            parts = _parts(str(manifest.folder / label))
            for start in range(len(parts)):
                rows_of[parts[start:]].append(row)
        wanted = [_parts(cell) for cell in table.columns["path"]]
    else:
        for row in range(len(manifest)):
            rows_of[tuple(_plain(manifest.columns[key][row]) for key in keys)].append(row)
        wanted = [
            tuple(map(_plain, cells))
            for cells in zip(*(table.columns[k] for k in keys), strict=True)
        ]

    source = np.full(len(manifest), -1)
    given = ~np.isnan(list(geometry.values())).all(axis=0)
    for line in map(int, np.flatnonzero(given)):
        rows = rows_of.get(wanted[line], [])
        if "path" in keys and len(files := set(manifest.columns["path"][rows].tolist())) > 1:
            raise table.error(line, f"its path fits both {' and '.join(sorted(files)[:2])}")
        if (source[rows] >= 0).any():
            raise table.error(line, f"row {table.lines[source[rows].max()]} places the same face")
        source[rows] = line
    if (source < 0).all():
        raise InputError(f"{path}: no row matches an image by {', '.join(keys)}")

    columns, absent = dict(manifest.columns), np.full(len(manifest), np.nan)
    for name in {*geometry, *(name for name in (*BOX, *EYES) if name in columns)}:
        new = geometry[name][source] if name in geometry else absent
        columns[name] = np.where(source >= 0, new, columns.get(name, absent))
    order = dict.fromkeys([*manifest.columns, *geometry])
    return replace(manifest, columns={name: columns[name] for name in order})


def _parts(path: str) -> tuple[str, ...]:
    return tuple(
        p for p in without_suffixes(path.replace("\\", "/")).split("/") if p not in ("", ".")
    )


def _plain(cell: object) -> str:
    """Spreadsheets drop leading zeros, so numbers match by value."""
    try:
        return repr(float(str(cell)))
    except ValueError:
        return str(cell).lower()
