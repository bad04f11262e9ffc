"""What a dataset's coordinates say: its kind, its axes and its configs."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.errors import InputError
from dfm.store.schema import PAIR, PAIR_DIMENSIONS


def is_list(ds: xr.Dataset) -> bool:
    return PAIR in ds.coords


def result_dimensions(ds: xr.Dataset) -> tuple[str, ...]:
    """Of one config's results. The first is that of the trials' rows."""
    return (PAIR,) if is_list(ds) else PAIR_DIMENSIONS


def require_matrix(ds: xr.Dataset, what: str) -> None:
    if is_list(ds):
        raise InputError(f"{what} needs a whole matrix, and this is a list of pairs")


def coverage_names(ds: xr.Dataset) -> tuple[str, str]:
    """Of the counts of finished rows and of pending ones."""
    unit = "pairs" if is_list(ds) else "probes"
    return unit, f"pending_{unit}"


def with_dimensions(ds: xr.Dataset) -> xr.Dataset:
    """Undo the dropping of axes by a selection of one label."""
    axes = ("config", *result_dimensions(ds))
    for axis in axes:
        if axis not in ds.dims:
            along = [name for name in map(str, ds.coords) if _lies_along(ds, name, axis)]
            ds = ds.expand_dims(axis)
            ds = ds.assign_coords({name: (axis, ds[name].values[None]) for name in along})
    if others := set(ds.status.dims) - set(axes):
        raise InputError(f"this dataset has a dimension {min(map(str, others))!r}: select from it")
    return ds.transpose(*axes, ...)


def _lies_along(ds: xr.Dataset, name: str, axis: str) -> bool:
    if axis == PAIR:
        return not ds[name].ndim and name not in (PAIR, "config", "solver")
    return name.startswith(f"{axis}_") or (axis, name) == ("config", "solver")


def config_names(ds: xr.Dataset) -> list[str]:
    """Refuses a name that stands for two configs, as after `xr.concat` of two stores."""
    names = pd.Index(np.atleast_1d(ds.config.values)).astype(str)
    if names.has_duplicates:
        raise InputError(
            f"two configs are named {names[names.duplicated()][0]}: "
            "rename one with assign_coords(config=[...])"
        )
    return list(names)


def labels_along(ds: xr.Dataset, name: str) -> NDArray[Any]:
    """A coordinate of the probes or of the gallery, which must be the same for every config."""
    if ds[name].ndim != 1:
        raise InputError(f"these configs differ in {name}: analyse each store by itself")
    return ds[name].values
