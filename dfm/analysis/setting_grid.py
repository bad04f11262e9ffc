"""Configs laid out by their settings, with one dimension for each, and back again."""

import re
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis.coordinates import config_names
from dfm.errors import InputError
from dfm.store.schema import Status

NO_CONFIG = ""  # the name of a combination of settings that has not been run
NO_PRESET = "default"
MOST_CELLS = 100_000


def varying_settings(ds: xr.Dataset, settings: pd.DataFrame) -> pd.DataFrame:
    """For each config, the few values that tell it from the others.

    A preset changes many settings at once, so it counts as one. The others are those that the user
    has set, or if that is not enough, any that differ.
    """
    names = config_names(ds)
    if unstored := [name for name in names if name not in settings.index]:
        raise InputError(f"{unstored[0]} has no stored settings: select only configs of one store")
    presets = (re.match(r"[^@]*@([^=,~]+)(,|$)", name) for name in names)
    table = settings.loc[names].drop(columns="solver", errors="ignore")
    table.insert(0, "solver", np.atleast_1d(ds.solver.values))
    table.insert(1, "preset", [found[1] if found else NO_PRESET for found in presets])
    text, keys = table.map(str), sorted(map(str, table))
    named = [key for key in keys if any(re.search(f"[@,]{re.escape(key)}=", n) for n in names)]
    kept = [key for key in ("solver", "preset", *named) if text[key].nunique() > 1]

    def told_apart(by: list[str]) -> int:
        return len(text[by].drop_duplicates()) if by else 1

    for key in keys:
        if told_apart([*dict.fromkeys([*kept, key])]) > told_apart(kept):
            kept.append(key)
    if told_apart(kept) < len(names):
        return pd.DataFrame({"name": names}, index=names)  # as two imports of one file's name
    return table[list(dict.fromkeys(kept))]


def in_order(values: pd.Series) -> list[Any]:
    """Numbers from the least, then text as it came, then NaN for configs without the setting."""
    distinct = list(dict.fromkeys(values.dropna()))
    numbers = sorted(value for value in distinct if not isinstance(value, str))
    texts = [value for value in distinct if isinstance(value, str)]
    return [*numbers, *texts, *([np.nan] if values.isna().any() else [])]


def as_grid(ds: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
    """`table` is that of `varying_settings`."""
    if "config" not in ds.dims:
        return ds
    if table.columns.empty:
        return ds.isel(config=0)
    ds = ds.drop_vars([key for key in table if key in ds.coords and ds[key].dims == ("config",)])
    table = table.rename(columns=lambda key: f"{key}_setting" if key in ds.variables else key)
    labels = {str(key): pd.Index(in_order(table[key])) for key in table}
    if prod(map(len, labels.values())) > MOST_CELLS:
        raise InputError(f"{', '.join(labels)} make over {MOST_CELLS:,} combinations: select fewer")
    places = {
        key: ("cell", own.get_indexer(pd.Index(table[key].tolist()))) for key, own in labels.items()
    }
    flat = ds.swap_dims(config="cell").assign_coords(places)
    flat = flat.assign_coords({name: flat[name].astype(object) for name in _names_along(flat)})
    absent = {"status": Status.PENDING.value, "has_field": False}
    absent |= dict.fromkeys(_names_along(flat), NO_CONFIG)
    if len(labels) == 1:
        (key,) = labels
        grid = flat.swap_dims(cell=key).sortby(key)
    else:
        grid = flat.set_index(cell=list(labels)).unstack("cell", fill_value=absent)
    in_place = grid.sortby(list(labels)).transpose(*labels, ...)
    return in_place.assign_coords({key: own.to_numpy() for key, own in labels.items()})


def _names_along(flat: xr.Dataset) -> list[Any]:
    return [name for name in ("config", "solver") if name in flat.coords and name not in flat.dims]


def is_grid(ds: xr.Dataset) -> bool:
    return "config" in ds.coords and ds.config.dims not in ((), ("config",))


def as_configs(ds: xr.Dataset) -> xr.Dataset:
    """Any dataset along `config` again, without the combinations that have not been run."""
    if not is_grid(ds):
        if "config" in ds.coords and not ds.config.ndim and ds.config.item() == NO_CONFIG:
            raise InputError("no config has this combination of settings")
        return ds
    flat = ds.stack(cell=ds.config.dims, create_index=False)
    return flat.isel(cell=np.flatnonzero(flat.config != NO_CONFIG)).swap_dims(cell="config")


def like_grid(figures: xr.Dataset, grid: xr.Dataset) -> xr.Dataset:
    """From figures along `config` to the grid's dimensions. They are NaN where it has no config."""
    names = grid.config.reset_coords(drop=True)
    places = figures.indexes["config"].get_indexer(names.values.ravel()).reshape(names.shape)
    chosen = xr.DataArray(places, {key: grid[key].values for key in names.dims}, names.dims)
    found = figures.isel(config=chosen)
    counts = [name for name in found.coords if str(name).endswith(("probes", "pairs"))]
    found = found.assign_coords({name: found[name].where(chosen >= 0, 0) for name in counts})
    found = found.assign_coords(config=(names.dims, names.values))
    return found if (places >= 0).all() else found.where(chosen >= 0)
