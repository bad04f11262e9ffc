"""What configs and groups are called in tables and plots."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from dfm.analysis.coordinates import config_names
from dfm.analysis.metrics import pick_config
from dfm.analysis.setting_grid import varying_settings
from dfm.errors import InputError
from dfm.methods.configs import spell

Names = Mapping[str, str]  # the user's label for each config that is shown, in their order


def value_text(value: Any) -> str:
    return "-" if pd.isna(value) else spell(value)


def heading_of(coordinate: str) -> str:
    return coordinate.removeprefix("probe_").removeprefix("pair_").removesuffix("_bins")


def in_users_order(ds: xr.Dataset, labels: Names | None) -> xr.Dataset:
    if labels is None:
        return ds
    for name in labels:
        pick_config(ds, name)
    return ds.sel(config=list(labels))


def differences(ds: xr.Dataset) -> pd.DataFrame | None:
    """The settings that tell the configs apart, if all are stored."""
    settings = ds.dfm.settings()
    return varying_settings(ds, settings) if set(config_names(ds)) <= set(settings.index) else None


def in_words(settings: pd.Series) -> str:
    """Such as "rgt, cell=4"."""
    is_own_word = ("solver", "preset", "name")
    given = settings.dropna().items()
    return ", ".join(spell(v) if key in is_own_word else f"{key}={spell(v)}" for key, v in given)


def short_names(ds: xr.Dataset) -> dict[str, str]:
    """For each config, what sets it apart, unless its name is as short."""
    table = differences(ds)
    if table is None:
        return {name: name for name in config_names(ds)}
    short = {str(name): in_words(row) or str(name) for name, row in table.iterrows()}
    is_shorter = sum(map(len, short.values())) < sum(map(len, short))
    return short if is_shorter else {name: name for name in short}


def chosen_config(ds: xr.Dataset, wanted: str | Mapping[str, Any] | None) -> str:
    """By its name, or by settings that only it has."""
    if not isinstance(wanted, Mapping):
        return str(pick_config(ds, wanted).config.item())
    table = ds.dfm.settings()
    if (varying := differences(ds)) is not None:
        table = varying.combine_first(table)
    for key, value in wanted.items():
        if key not in table:
            raise InputError(f"no selected config has a setting {key!r}")
        table = table[table[key].map(spell) == spell(value)]
    if len(table) != 1:
        raise InputError(f"{len(table)} configs have {dict(wanted)}, and one must")
    return str(table.index[0])
