"""Splitting probes by the values of some of their coordinates."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.coordinates import is_list, labels_along, result_dimensions
from dfm.analysis.trials import Trials
from dfm.data.table import column_name
from dfm.errors import InputError

Bins = int | Sequence[float] | None  # how many of equal width, or their edges, or each value
By = str | Sequence[str] | Mapping[str, Bins] | None

EMPTY = "(empty)"
MOST_GROUPS = 100_000  # of crossed columns: more is a slip, such as crossing paths with subjects


def by_names(by: By) -> list[str]:
    return [by] if isinstance(by, str) else list(by or ())


def probe_coordinates(ds: xr.Dataset, by: By, *, columns_first: bool = False) -> list[str]:
    """From coordinates' names, or from a manifest's headings as they were typed."""
    found, dimension = [], result_dimensions(ds)[0]
    for name in by_names(by):
        choices = [f"probe_{column_name(name)}", name]
        if name.startswith("probe_") and not columns_first:
            choices.reverse()
        if is_list(ds):  # its own columns come first
            choices = [column_name(name), f"pair_{column_name(name)}", *choices]
        known = [full for full in choices if full in ds.coords and dimension in ds[full].dims]
        if not known:
            along = (n for n in ds.coords if n != dimension and dimension in ds[n].dims)
            names = ", ".join(map(str, along))
            raise InputError(f"the {dimension}s have no {name!r}; they have {names}")
        found.append(known[0])
    return list(dict.fromkeys(found))


def with_bins(
    ds: xr.Dataset, by: By, *, columns_first: bool = False
) -> tuple[xr.Dataset, list[str]]:
    """With a coordinate of intervals for each binned column; and the coordinates to group by."""
    names = []
    for given in by_names(by):
        (name,) = probe_coordinates(ds, given, columns_first=columns_first)
        if isinstance(by, Mapping) and (bins := by[given]) is not None:
            ds = ds.assign_coords({f"{name}_bins": (ds[name].dims, _binned(ds, name, bins))})
            name += "_bins"
        names.append(name)
    return ds, list(dict.fromkeys(names))


def _binned(ds: xr.Dataset, name: str, bins: int | Sequence[float]) -> NDArray[Any]:
    values = labels_along(ds, name)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{name} does not hold numbers, so it has no bins")
    try:
        return np.asarray(pd.cut(values, bins), object)
    except (ValueError, TypeError) as error:
        raise InputError(f"{bins} are no bins of {name}: {error}") from error


def distinct_values(ds: xr.Dataset, name: str) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """A coordinate's values in order, with an empty number last; and each probe's among them."""
    codes, values = pd.factorize(labels_along(ds, name), sort=True, use_na_sentinel=False)
    return np.asarray(values), codes


def groups(
    ds: xr.Dataset, trials: Trials, by: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], Trials]]:
    """The test probes with each combination of values, finished or not. A group may be empty."""
    tests = trials if "probe_role" in by else trials.tests()
    columns = [distinct_values(ds, name) for name in by]
    if len(by) > 1 and prod(len(values) for values, _ in columns) > MOST_GROUPS:
        raise InputError(f"{' and '.join(by)} make over {MOST_GROUPS:,} groups")
    for places in product(*(range(len(values)) for values, _ in columns)):
        chosen, key = np.ones(len(tests), bool), []
        for (values, codes), place in zip(columns, places, strict=True):
            chosen &= codes[tests.row] == place
            key.append(values[place])
        yield tuple(key), tests.take(chosen)


def spelled(value: Any) -> str:
    return EMPTY if pd.isna(value) or value == "" else str(value)
