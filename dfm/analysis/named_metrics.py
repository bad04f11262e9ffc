"""Metrics by their names, for tables and plots."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import xarray as xr

from dfm.analysis.grouping import By
from dfm.errors import InputError

NAMES = "rank1, rank5, error, eer, auc, accuracy, hter, failure_rate, fnmr@0.001, dir@0.01"


@dataclass(frozen=True)
class Metric:
    heading: str
    compute: Callable[..., xr.DataArray]  # from `ds.dfm` and keywords
    is_higher_better: bool
    has_interval: bool = False
    rank: int | None = None  # if a paired test compares it

    def of(self, ds: xr.Dataset, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """With `low` and `high`, if they are asked for and it has any."""
        options = {"interval": True} if interval and self.has_interval else {}
        return self.compute(ds.dfm, by=by, **options)


def _calling(name: str, *arguments: Any) -> Callable[..., xr.DataArray]:
    return lambda accessor, **options: getattr(accessor, name)(*arguments, **options)


def _error(accessor: Any, **options: Any) -> xr.DataArray:
    hits = accessor.rank1(**options)
    ends = {"low": 1 - hits.high, "high": 1 - hits.low} if "low" in hits.coords else {}
    return (1 - hits).assign_coords({name: end.variable for name, end in ends.items()})


_PLAIN = {
    "error": Metric("rank-1 error", _error, is_higher_better=False, has_interval=True, rank=1),
    "eer": Metric("EER", _calling("eer"), is_higher_better=False, has_interval=True),
    "auc": Metric("AUC", _calling("auc"), is_higher_better=True),
    "accuracy": Metric("accuracy", _calling("accuracy"), is_higher_better=True, rank=1),
    "hter": Metric("HTER", lambda own, by: own.hter(by).hter, is_higher_better=False),
    "failure_rate": Metric("failed pairs", _calling("failure_rate"), is_higher_better=False),
}


def metric_named(name: str) -> Metric:
    key = re.sub(r"^rank-", "rank", str(name).strip().lower())
    if found := re.fullmatch(r"rank([1-9]\d*)", key):
        k = int(found[1])
        return Metric(f"rank-{k}", _calling("rank", k), True, has_interval=True, rank=k)
    if found := re.fullmatch(r"(fnmr|dir)@(\d*\.?\d+(?:e-\d+)?)", key):
        rate, is_open_set = float(found[2]), found[1] == "dir"
        heading = f"{'DIR at FAR' if is_open_set else 'FNMR at FMR'} {100 * rate:g}%"
        compute = _calling(found[1], rate)
        return Metric(heading, compute, is_higher_better=is_open_set, has_interval=not is_open_set)
    if key not in _PLAIN:
        raise InputError(f"there is no metric {name!r}; names look like {NAMES}")
    return _PLAIN[key]
