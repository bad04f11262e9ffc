"""The plain lines that end a run."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import xarray as xr

from dfm.analysis.coordinates import is_list
from dfm.analysis.matrix import loaded_if_small
from dfm.analysis.report import probe_sets
from dfm.analysis.trials import Trials, each_config
from dfm.data.manifest import FOLD
from dfm.errors import MaskedError


def closing_lines(ds: xr.Dataset, by: str | None = None) -> Iterator[str]:
    if is_list(ds):
        yield from _list_lines(ds)
        return
    with suppress(MaskedError):  # imported claims have no ranks
        yield from _rank1_lines(ds, by)


def _list_lines(ds: xr.Dataset) -> Iterator[str]:
    ds = ds[["score", "status"]].compute()
    for config in ds.config.values:
        one = ds.sel(config=config).dfm
        auc = one.auc()
        figures = [f"AUC {_percent(auc)}", f"EER {_percent(one.eer())}"]
        if FOLD in ds.coords:
            accuracy = one.accuracy()
            error = f" (standard error {_percent(accuracy.accuracy_se)})" * bool(accuracy.notnull())
            figures.append(f"accuracy {_percent(accuracy)}{error}")
        text = f"{config}: {', '.join(figures)}, on {int(auc.pairs):,} pairs"
        if pending := int(auc.pending_pairs):
            text += f" ({pending:,} more pending)"
        yield text + " [incomplete database]" * ("incomplete" in auc.attrs)


def _percent(rate: xr.DataArray) -> str:
    return f"{100 * float(rate):.2f}%" if rate.notnull() else "n/a"


def _rank1_lines(ds: xr.Dataset, by: str | None) -> Iterator[str]:
    """For each config: in all, or for each value of `by`, or for each of the protocol's sets."""
    parts = {f", {name}": ds[f"probe_{name}"].values for name in probe_sets(ds)}
    if by:
        values = sorted(set(ds[by].values.tolist()))
        parts = {f", {by.removeprefix('probe_')} {v}": ds[by].values == v for v in values}
    parts = parts or {"": np.ones(ds.sizes["probe"], bool)}
    remark = " [incomplete database]" * bool(ds.attrs.get("incomplete"))
    for config, trials in each_config(loaded_if_small(ds)):
        for label, chosen in parts.items():
            if chosen.any():
                yield f"{config}{label}: rank-1 {_rank1(trials.take(chosen))}{remark}"


def _rank1(part: Trials) -> str:
    tests = part.tests()
    enrolled = tests.take(tests.enrolled)
    done = enrolled.take(enrolled.complete)
    hits = done.within(1)
    text = f"{100 * hits.mean():.1f}% of {len(done):,} probes" if len(done) else "n/a"
    if strangers := (np.count_nonzero(~part.dev) or len(part)) - len(enrolled):
        text += f" ({strangers:,} more have no other image of their subject in the gallery)"
    if tied := np.count_nonzero(done.tied):
        text += f" ({tied:,} ties count as misses)"
    if pending := len(enrolled) - len(done):
        text += f" ({pending:,} more pending)"
    return text
