"""Closed-set identification."""

import posixpath

import numpy as np
import xarray as xr

from dfm.errors import InputError
from dfm.store.schema import Status


def with_pair_dimensions(ds: xr.Dataset) -> xr.Dataset:
    """Undo the dropping of an axis by a selection of one label."""
    for axis in ("probe", "gallery"):
        if axis not in ds.dims:
            along = [name for name in ds.coords if str(name).startswith(f"{axis}_")]
            ds = ds.expand_dims(axis)
            ds = ds.assign_coords({name: (axis, ds[name].values[None]) for name in along})
    return ds


def _same(probe: xr.DataArray, gallery: xr.DataArray) -> xr.DataArray:
    """Which pairs have equal labels; lazy, and through integers, as there may be many millions."""
    codes = np.unique(np.concatenate([probe.values, gallery.values]), return_inverse=True)[1]
    rows = xr.DataArray(codes[: probe.size], dims="probe").chunk(probe=1024)
    return rows == xr.DataArray(codes[probe.size :], dims="gallery")


def probe_outcomes(ds: xr.Dataset) -> xr.Dataset:
    """For each probe: whether it is `enrolled`, whether its row is `complete`, and its `hit`."""
    ds = with_pair_dimensions(ds)
    files = (
        ds[axis].copy(data=list(map(posixpath.normpath, ds[axis].values)))
        for axis in ("probe", "gallery")
    )
    included = ds.status.notnull() & ~_same(*files)  # `where` leaves NaN in the status
    genuine = included & _same(ds.probe_subject, ds.gallery_subject)
    score = ds.score.fillna(np.inf)
    best_genuine = score.where(genuine, np.inf).min("gallery")
    best_impostor = score.where(included & ~genuine, np.inf).min("gallery")
    pending = included & ds.score.isnull() & (ds.status != Status.FAILED)
    outcomes = {
        "enrolled": genuine.any("gallery"),
        "complete": ~pending.any("gallery"),
        "hit": best_genuine < best_impostor,
    }
    return xr.Dataset(outcomes).compute()


def rank1(ds: xr.Dataset, by: str | None = None) -> xr.DataArray:
    if by is not None:
        by = by if by in ds.coords else f"probe_{by}"
        if by not in ds.coords or not by.startswith("probe"):
            known = ", ".join(str(name) for name in ds.coords if str(name).startswith("probe_"))
            raise InputError(f"cannot group by {by!r}; the probes have {known}")
    outcomes = probe_outcomes(ds)
    eligible, test = outcomes.enrolled, outcomes.probe_role != "dev"
    if by != "probe_role" and test.any():
        eligible = eligible & test
    counted = eligible & outcomes.complete
    counts = xr.Dataset({"hits": counted & outcomes.hit, "counted": counted, "eligible": eligible})
    counts = counts.groupby(by).sum("probe") if by else counts.sum("probe")
    rate = counts.hits / counts.counted.where(counts.counted > 0)
    coverage = {"probes": counts.counted, "pending_probes": counts.eligible - counts.counted}
    if ds.attrs.get("incomplete"):
        rate.attrs["incomplete"] = ds.attrs["incomplete"]
    return rate.assign_coords({k: v.variable for k, v in coverage.items()}).rename("rank1")
