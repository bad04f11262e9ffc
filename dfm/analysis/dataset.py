"""A store as one lazy xarray dataset."""

from dataclasses import dataclass
from math import prod
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

import dfm.analysis.accessor  # noqa: F401  (registers `ds.dfm`)
from dfm.analysis.provenance import reader_name
from dfm.errors import DfmError
from dfm.methods.calibration import RAW_SCORE
from dfm.store.config import ConfigStore
from dfm.store.coordinates import coordinates, places_name
from dfm.store.root import Moment, Store
from dfm.store.schema import AXES

CHUNK_PAIRS = 2**18


@dataclass(frozen=True)
class _PairArray:
    """One of a config's arrays of results, for Dask to slice."""

    config: ConfigStore
    moment: Moment
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, selection: Any) -> NDArray[Any]:
        try:
            if self.name in self.config.spec.values:
                return self.config.read_finished(self.name, selection)
            return self.config.pairs.read(self.name, selection)
        finally:  # afterwards, since an update may begin at any time
            self.moment.check(self.config.name)


def open_dataset(store: Store) -> xr.Dataset:
    configs, labels, shape = store.configs(), coordinates(store.manifest), store.manifest.shape
    if any(config.shape != shape for config in configs.values()):
        raise DfmError(f"probes are being added to {store.path}; if that run stopped, resume it")
    for axis in AXES:
        labels.pop(places_name(axis), None)
    tile_rows = max(config.spec.tile_shape[0] for config in configs.values())
    chunks = (tile_rows * max(1, CHUNK_PAIRS // (tile_rows * prod(shape[1:]))), *shape[1:])
    dimensions = ("config", *next(iter(configs.values())).spec.dimensions)

    def lazy(config: ConfigStore, name: str) -> da.Array:
        if name == RAW_SCORE and name not in config.spec.values:  # it is not calibrated
            name = "score"
        if name not in (*config.spec.values, "status", "has_field"):
            return da.full(shape, np.nan, dtype=np.float32, chunks=chunks)
        array = _PairArray(config, store.moment, name, shape, config.pairs[name].dtype)
        key, meta = reader_name(store.path), np.empty([0] * len(shape), array.dtype)
        return da.from_array(array, chunks, name=key, meta=meta, fancy=False)

    names = dict.fromkeys(name for config in configs.values() for name in config.spec.values)
    variables = {
        name: (dimensions, da.stack([lazy(c, name) for c in configs.values()]))
        for name in (*names | {RAW_SCORE: None}, "status", "has_field")
    }
    return xr.Dataset(
        variables,
        coords={
            "config": list(configs),
            "solver": ("config", [config.spec.solver for config in configs.values()]),
            # Objects, not NumPy's StringDType, which much of xarray and pandas cannot handle yet.
            **{
                name: (axis, values.astype(object) if values.dtype.kind == "T" else values)
                for name, (axis, values) in labels.items()
            },
        },
        attrs={
            "store": str(store.path),
            "score_direction": "lower is more alike",
            "protocol": store.protocol.get("name", ""),
            **{key: store.protocol.get(key, "") for key in ("incomplete", "impostors", "sets")},
        },
    )
