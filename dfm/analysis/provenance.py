"""Whether a dataset's results are those of the store that its attributes name.

`xr.concat` keeps the attributes of its first dataset, so they prove nothing. A coordinate could
tell, but then equal results of two stores would no longer be equal datasets.
"""

import hashlib
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis.coordinates import config_names, is_list, with_dimensions
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import AXES, Status

READER = "read-"


def _prefix(store: Path) -> str:
    return READER + hashlib.sha256(bytes(str(store), "utf-8", "surrogateescape")).hexdigest()[:16]


def reader_name(store: Path) -> str:
    """For a Dask array that reads from a store.

    It is fresh each time, or a scheduler could answer from what it read while a sweep was running.
    """
    return f"{_prefix(store)}-{uuid.uuid4().hex}"


def _reads_only(array: xr.DataArray, store: Path) -> bool:
    """Whether an array is still lazy, and has no other source. That is quick to see."""
    layers = getattr(array.__dask_graph__(), "layers", ())
    readers = [name for name in layers if name.startswith(READER)]
    has_loaded_part = any(name.startswith("array-") for name in layers)
    return (
        bool(readers)
        and not has_loaded_part
        and all(name.startswith(_prefix(store)) for name in readers)
    )


def comes_from(ds: xr.Dataset, store: Store, config: ConfigStore, probe: str | None = None) -> bool:
    """Judged by one row's values: `probe`'s, or else the first finished one's and the last's."""
    name = next(
        (name for name in ("energy", "score") if name in ds and name in config.spec.values), None
    )
    if name is None or "status" not in ds or config.name not in config_names(ds):
        return True
    if _reads_only(ds[name], store.path):
        return True
    one = with_dimensions(ds[[name, "status"]]).sel(config=config.name)
    if is_list(one) or config.spec.is_list:
        here = one[name].values
        return bool(np.isin(here[~np.isnan(here)], config.results.read_finished(name, ...)).all())
    labels = {axis: store.manifest.labels(axis) for axis in AXES}
    rows = pd.Index(labels["probe"].tolist()).get_indexer(one.probe.values)
    columns = pd.Index(labels["gallery"].tolist()).get_indexer(one.gallery.values)
    asked = [] if probe is None else np.flatnonzero(one.probe.values == probe).tolist()
    for n in asked or [*_first_finished(one), len(rows) - 1]:
        here = one[name].isel(probe=n).values
        if np.isnan(here).all():
            continue
        known = ~np.isnan(here)
        if rows[n] < 0 or (columns[known] < 0).any():  # relabelled, or of other images
            same = np.isin(here[known], config.results.read_finished(name, ...))
        else:
            same = here[known] == config.results.read_finished(name, int(rows[n]))[columns[known]]
        if not same.all():
            return False
    return True


def _first_finished(one: xr.Dataset) -> list[int]:
    """The first probe with a result, if there is one. Mostly that takes reading only one row."""
    for rows in (slice(1), slice(None)):
        done = (one.status.isel(probe=rows) == Status.DONE).any("gallery").values
        if done.any():
            return [int(done.argmax())]
    return []
