"""The plain lines that end a run."""

from collections.abc import Iterator
from contextlib import suppress

import xarray as xr

from dfm.analysis.report import probe_sets
from dfm.analysis.trials import is_list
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
    parts = {f", {name}": ds.sel(probe=ds[f"probe_{name}"]) for name in probe_sets(ds)}
    if by:
        values = sorted(set(ds[by].values.tolist()))
        parts = {f", {by.removeprefix('probe_')} {v}": ds.sel(probe=ds[by] == v) for v in values}
    parts = {label: part for label, part in (parts or {"": ds}).items() if part.sizes["probe"]}
    rates = {label: part.dfm.rank1() for label, part in parts.items()}
    for config in ds.config.values:
        for label, rate in rates.items():
            roles = parts[label].probe_role.values
            probes = int((roles != "dev").sum()) or len(roles)
            yield f"{config}{label}: rank-1 {_figure(rate.sel(config=config), probes)}"


def _figure(rate: xr.DataArray, probes: int) -> str:
    counted, pending = int(rate.probes), int(rate.pending_probes)
    text = f"{100 * float(rate):.1f}% of {counted:,} probes" if counted else "n/a"
    if strangers := probes - counted - pending:
        text += f" ({strangers:,} more have no other image of their subject in the gallery)"
    if tied := int(rate.tied_probes):
        text += f" ({tied:,} ties count as misses)"
    if pending:
        text += f" ({pending:,} more pending)"
    if "incomplete" in rate.attrs:
        text += " [incomplete database]"
    return text
