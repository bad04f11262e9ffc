"""The plain lines that end a run."""

from collections.abc import Iterator

import xarray as xr

from dfm.analysis.report import probe_sets


def rank1_lines(ds: xr.Dataset, by: str | None = None) -> Iterator[str]:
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
