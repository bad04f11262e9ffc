"""The plain lines that end a run."""

from collections.abc import Iterator

import xarray as xr


def rank1_lines(ds: xr.Dataset, by: str | None = None) -> Iterator[str]:
    rates = ds.dfm.rank1(by=by)
    for config in rates.config.values:
        rate = rates.sel(config=config)
        for part in rate if by else [rate]:
            name = f"{config}, {by.removeprefix('probe_')} {part[by].item()}" if by else config
            counted, pending = int(part.probes), int(part.pending_probes)
            figure = f"{100 * float(part):.1f}% of {counted:,} probes" if counted else "n/a"
            if not counted and not pending:
                figure += " (no probe's subject is in the gallery)"
            figure += f" ({pending:,} more pending)" * bool(pending)
            yield f"{name}: rank-1 {figure}" + " [incomplete database]" * (
                "incomplete" in rates.attrs
            )
