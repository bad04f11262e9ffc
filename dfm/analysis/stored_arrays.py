"""A config's results as Dask arrays."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from dfm.analysis.provenance import reader_name
from dfm.store.config import ConfigStore
from dfm.store.root import Moment, Store

CHUNK_PAIRS = 2**21  # a reduction takes about 40 bytes for each, and some 30 ms for them all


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
                return self.config.results.read_finished(self.name, selection)
            return self.config.results.read(self.name, selection)
        finally:  # afterwards, since an update may begin at any time
            self.moment.check(self.config.name)


def common_chunks(configs: Collection[ConfigStore]) -> tuple[int, ...]:
    """Whole tiles of the config whose tiles cost most to read twice."""
    costly = max(configs, key=lambda c: (c.spec.slots is None, prod(c.spec.tile_shape)))
    return costly.spec.region_shape(costly.shape, CHUNK_PAIRS)


def stored_array(
    store: Store, config: ConfigStore, name: str, chunks: tuple[int, ...] | None = None
) -> da.Array:
    array = _PairArray(config, store.moment, name, config.shape, config.pairs.dtype(name))
    return da.from_array(
        array,
        chunks or common_chunks([config]),
        name=reader_name(store.path),
        meta=np.empty([0] * array.ndim, array.dtype),
        fancy=False,
    )
