"""A store as one lazy xarray dataset."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr

import dfm.analysis.accessor  # noqa: F401  (registers `ds.dfm`)
from dfm.analysis.stored_arrays import common_chunks, stored_array
from dfm.errors import DfmError
from dfm.methods.calibration import RAW_SCORE
from dfm.store.config import ConfigStore
from dfm.store.coordinates import coordinates, places_name
from dfm.store.root import Store
from dfm.store.schema import AXES


def open_dataset(
    store: Store, names: Sequence[str] = (), variables: Sequence[str] = ()
) -> xr.Dataset:
    """Of the configs with these `names`, and with these `variables`; by default all.

    With `variables`, it has only those of the gallery's coordinates that metrics need.
    """
    configs, shape = store.configs(), store.manifest.shape
    labels = coordinates(store.manifest, gallery_columns=["subject"] if variables else ())
    configs = {name: configs[name] for name in names or configs}
    if any(config.shape != shape for config in configs.values()):
        raise DfmError(f"probes are being added to {store.path}; if that run stopped, resume it")
    for axis in AXES:
        labels.pop(places_name(axis), None)
    for name, (dimension, cells) in labels.items():
        # Objects, not NumPy's StringDType, which much of xarray and pandas cannot handle yet.
        labels[name] = dimension, cells.astype(object) if cells.dtype.kind == "T" else cells
    chunks = common_chunks(configs.values())
    dimensions = ("config", *next(iter(configs.values())).spec.dimensions)

    def lazy(config: ConfigStore, name: str) -> da.Array:
        if name == RAW_SCORE and name not in config.spec.values:  # it is not calibrated
            name = "score"
        if name not in (*config.spec.values, "status", "has_field"):
            return da.full(shape, np.nan, dtype=np.float32, chunks=chunks)
        return stored_array(store, config, name, chunks)

    values = dict.fromkeys(name for config in configs.values() for name in config.spec.values)
    arrays = {
        name: (dimensions, da.stack([lazy(c, name) for c in configs.values()]))
        for name in variables or (*values | {RAW_SCORE: None}, "status", "has_field")
    }
    return xr.Dataset(
        arrays,
        coords={
            "config": list(configs),
            "solver": ("config", [config.spec.solver for config in configs.values()]),
            **labels,
        },
        attrs={
            "store": str(store.path),
            "score_direction": "lower is more alike",
            "protocol": store.protocol.get("name", ""),
            **{key: store.protocol.get(key, "") for key in ("incomplete", "impostors", "sets")},
        },
    )
