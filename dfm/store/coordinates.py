"""The labels of a store's results: each column of its manifest, along their dimensions."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import FOLD, Manifest
from dfm.store import arrays
from dfm.store.schema import AXES, PAIR, Axis


def places_name(axis: Axis) -> str:
    """Of the array that has each listed pair's place on an axis. No column's name has a hyphen."""
    return f"{axis}-place"


def image_counts(manifest: Manifest) -> dict[Axis, int] | None:
    """As a config's spec has them."""
    return None if manifest.pairs is None else {axis: len(manifest.rows(axis)) for axis in AXES}


def coordinates(
    manifest: Manifest, gallery_columns: Collection[str] = ()
) -> dict[str, tuple[str, NDArray[Any]]]:
    """By name, each with its dimension. By default the gallery has all of the columns."""
    found: dict[str, tuple[str, NDArray[Any]]] = {}
    pairs = manifest.pairs
    for axis in AXES:
        rows, dimension = manifest.rows(axis), str(axis)
        if pairs is not None:
            rows, dimension = rows[pairs.places(axis)], PAIR
            found[places_name(axis)] = PAIR, pairs.places(axis)
        found[axis] = dimension, manifest.columns["path"][rows]
        for name, cells in manifest.columns.items():
            if axis == "probe" or name in (gallery_columns or manifest.columns):
                found[f"{axis}_{name}"] = dimension, cells[rows]
    if pairs is not None:
        found[PAIR] = PAIR, np.arange(len(pairs))
        found["genuine"] = PAIR, found["probe_subject"][1] == found["gallery_subject"][1]
        for name, cells in pairs.columns.items():
            found[name if name == FOLD else f"{PAIR}_{name}"] = PAIR, cells
    return found


def save_coordinates(folder: Path, manifest: Manifest) -> None:
    for name, (dimension, values) in coordinates(manifest).items():
        arrays.save_column(folder, name, values, dimension)
