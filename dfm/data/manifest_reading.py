"""From a user's table to a manifest, with an error for each slip that would change a result."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dfm.data.archives import refuse_archive
from dfm.data.columns import TEXT, as_text, typed_column
from dfm.data.geometry import BOX, EYES, read_geometry, refuse_unread_geometry
from dfm.data.manifest import DETECT, Manifest
from dfm.data.names import loose_key, repeated
from dfm.data.path_identity import path_keys
from dfm.data.table import Table, read_table, table_of_frame
from dfm.errors import InputError
from dfm.remote import is_remote, reached_path

if TYPE_CHECKING:
    import pandas as pd

REQUIRED = ("path", "subject", "role")
ROLES = ("gallery", "probe", "train", "dev")
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def data_folder(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    folder = reached_path(path)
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

    if isinstance(source, Path) or is_remote(source):
        table = read_table(cast(Path, source), missing, expected)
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
    files = path_keys(paths, str(folder))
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
