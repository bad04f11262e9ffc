"""One config's scores in a dataset, and the passes over all their tiles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import isqrt
from operator import attrgetter, or_
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.comparisons import LABELS, Comparisons, Counts, Mask, Rivals, RowSummary, Tile
from dfm.analysis.coordinates import is_list, labels_along, result_dimensions
from dfm.analysis.tiles import HeldTile, LazyTiles, Tiles
from dfm.data.names import composed
from dfm.data.path_identity import file_codes
from dfm.store.schema import PAIR_DIMENSIONS

MOST_HELD = 2**23  # pairs of one config that are read once, and held at about 25 bytes each
MOST_LOADED = 2**25  # the same over all configs, at 5 bytes each
TILE_PAIRS = 2**21  # for scores that come in no chunks
ROWS_PAIRS = 2**23  # in one piece of whole rows


@dataclass(frozen=True)
class Labels:
    """What all of a dataset's configs have in common."""

    probes: NDArray[Any]
    gallery: NDArray[Any]

    @classmethod
    def of(cls, ds: xr.Dataset) -> "Labels":
        subjects = [labels_along(ds, f"{axis}_subject") for axis in PAIR_DIMENSIONS]
        codes, names = pd.factorize(np.concatenate(subjects, dtype=object), use_na_sentinel=False)
        spellings = np.fromiter((composed(str(name)) for name in names), object)
        labels = np.empty(len(codes), LABELS)
        labels["subject"] = np.unique(spellings, return_inverse=True)[1][codes]
        labels["file"] = np.concatenate(file_codes(ds.probe.values, ds.gallery.values))
        sides = np.split(labels, [len(subjects[0])])
        for side in sides:
            side["place"] = np.arange(len(side))
        return cls(*sides)

    @cached_property
    def images_of_subject(self) -> Counts:
        """In the gallery, by the subject's code."""
        subjects = int(self.probes["subject"].max(initial=0)) + 1
        return np.bincount(self.gallery["subject"], minlength=subjects)


def loaded_if_small(ds: xr.Dataset) -> xr.Dataset:
    """Read once, so that all figures show the same moment of a running sweep."""
    if ds.score.size > MOST_LOADED:
        return ds
    return ds.assign(ds[["score", "status"]].compute().data_vars)


class Matrix:
    """A list is a matrix of one column."""

    def __init__(self, ds: xr.Dataset, labels: Labels | None = None) -> None:
        """From a dataset of one config, with both its axes."""
        self.labels, self.is_list = labels or Labels.of(ds), is_list(ds)
        self.config = str(ds.config.item()) if "config" in ds.coords else "this config"
        self.dev: Mask = ds.probe_role.values == "dev"
        self._make = partial(Tile, is_list=self.is_list)
        self._ds = ds
        dimensions = result_dimensions(ds)
        self._arrays = [
            ds[name].variable.transpose(*dimensions).data for name in ("score", "status")
        ]
        self.dtype = self._arrays[0].dtype

    @cached_property
    def outsiders(self) -> Mask | None:
        """The probes that alone make false claims, if the protocol names any."""
        flag = self._ds.attrs.get("impostors")
        return labels_along(self._ds, f"probe_{flag}") if flag else None

    @cached_property
    def tiles(self) -> Tiles[Tile]:
        if self.is_list or self._arrays[0].size <= MOST_HELD:
            return HeldTile(self._whole_rows(slice(None)))
        score, status = map(_as_lazy, self._arrays)
        width = score.shape[1]
        if self._ds.attrs.get("impostors"):  # a claim takes all of a subject's images
            score = score.rechunk((max(1, TILE_PAIRS // width), width))
        probes = da.from_array(self.labels.probes, chunks=score.chunks[:1], name=False)
        gallery = da.from_array(self.labels.gallery, chunks=score.chunks[1:], name=False)
        arrays = (score, "ij"), (status.rechunk(score.chunks), "ij"), (probes, "i"), (gallery, "j")
        tiles = LazyTiles.of(self._make, *arrays)
        is_loaded = isinstance(self._arrays[0], np.ndarray)  # and so not worth sending to workers
        return replace(tiles, scheduler="threads") if is_loaded else tiles

    def whole_rows(self, rows: NDArray[np.intp]) -> Iterator[Comparisons]:
        """In order, and in pieces that hold at least these rows."""
        if isinstance(self.tiles, HeldTile):
            yield self.tiles.value.pairs
            return
        step = max(1, ROWS_PAIRS // len(self.labels.gallery))
        for piece in np.unique(rows // step).tolist():
            yield self._whole_rows(slice(piece * step, (piece + 1) * step)).pairs

    def _whole_rows(self, rows: slice) -> Tile:
        probes = self.labels.probes[rows]
        shape = len(probes), 1 if self.is_list else len(self.labels.gallery)
        score, status = dask.compute(*(array[rows] for array in self._arrays))
        return self._make(score.reshape(shape), status.reshape(shape), probes, self.labels.gallery)

    @cached_property
    def summary(self) -> RowSummary:
        return RowSummary.stacked(self.tiles.map(Tile.summary).by_band(RowSummary.joined).gather())

    @cached_property
    def is_masked(self) -> bool:
        """Whether a selection is other than whole rows by whole columns."""
        if self.is_list or not self.summary.masked.any():
            return False
        columns = np.zeros(len(self.labels.gallery), bool)
        columns[self.tiles.map(Tile.selected_columns).reduce(np.union1d)] = True
        within = partial(Tile.masks_any, rows=self.summary.selected > 0, columns=columns)
        return bool(self.tiles.map(within).reduce(or_))

    @cached_property
    def rivals_ahead(self) -> Counts:
        """For each probe, the other subjects whose best score is as good as its own subject's."""
        return self.rivals(self.summary.best_genuine.score)

    @cached_property
    def rivals_with_scores(self) -> Counts:
        return self.rivals(np.full(len(self.dev), np.finfo(self.dtype).max))

    def rivals(self, limits: NDArray[Any], among: Mask | None = None) -> Counts:
        """For each probe, how many other subjects score within its limit."""
        images = self.labels.images_of_subject
        among = images > 0 if among is None else among
        find = partial(Rivals.of, limits=limits, among=among, has_several=images > 1)
        bands = self.tiles.map(attrgetter("pairs")).map(find).by_band(Rivals.joined)
        return np.concatenate(bands.map(Rivals.total).gather())


def _as_lazy(array: Any) -> da.Array:
    if isinstance(array, da.Array):
        return array
    side = isqrt(TILE_PAIRS)
    return da.from_array(array, chunks=(side, TILE_PAIRS // min(side, len(array))), name=False)
