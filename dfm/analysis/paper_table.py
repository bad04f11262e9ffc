"""A table for a paper: a row for each config, and a column for each metric and group of probes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis.coordinates import config_names, coverage_names, result_dimensions
from dfm.analysis.export import as_text
from dfm.analysis.grouping import By, distinct_values, probe_coordinates, spelled, with_bins
from dfm.analysis.labelling import (
    Names,
    chosen_config,
    differences,
    heading_of,
    in_users_order,
    value_text,
)
from dfm.analysis.matrix import loaded_if_small
from dfm.analysis.named_metrics import Metric, metric_named
from dfm.analysis.tables import ReportTable
from dfm.errors import InputError

LEAST_P = 0.001  # the test draws a few thousand permutations


@dataclass(frozen=True)
class _Column:
    heading: str
    metric: Metric
    figures: xr.DataArray  # along `config`
    p_values: list[float] | None


class PaperTable:
    """What `ds.dfm.table` gives. Its text is in percent, and `frame` holds fractions."""

    def __init__(
        self, rows: pd.DataFrame, columns: Sequence[_Column], digits: int | None, notes: list[str]
    ) -> None:
        self._rows, self._columns, self._digits, self._notes = rows, columns, digits, notes

    @property
    def frame(self) -> pd.DataFrame:
        """A data frame. Each figure's interval, p-value and coverage has a column of its own."""
        parts = [self._rows]
        for column in self._columns:
            figures, values = column.figures, {column.heading: column.figures.values}
            extras = ("low", "high", "probes", "pending_probes", "pairs", "pending_pairs")
            values |= {
                f"{column.heading} {name}": figures[name].values
                for name in extras
                if name in figures.coords
            }
            if column.p_values:
                values[f"{column.heading} p"] = np.array(column.p_values)
            parts.append(pd.DataFrame(values, self._rows.index))
        return pd.concat(parts, axis="columns")

    def latex(
        self, caption: str | None = None, label: str | None = None, *, wide: bool = False
    ) -> str:
        """The table as LaTeX that needs no package.

        Parameters
        ----------
        caption
            Plain text. The table's notes follow it.
        label
            For references to the table.
        wide
            Whether it spans both columns of a page that has two.

        Examples
        --------
        >>> "tab:rates" in ds.dfm.table().latex("Rank-1.", label="tab:rates")
        True
        """
        return self._table(caption).latex(label, wide=wide)

    def markdown(self, caption: str | None = None) -> str:
        """The table as Markdown.

        Parameters
        ----------
        caption
            Plain text. The table's notes follow it.

        Examples
        --------
        >>> "p2dw-fose" in ds.dfm.table().markdown()
        True
        """
        return self._table(caption).markdown()

    def csv(self) -> str:
        """The text of a CSV file that holds `frame`.

        Examples
        --------
        >>> len(ds.dfm.table().csv().splitlines())
        3
        """
        frame = self.frame.map(lambda value: as_text(value) if isinstance(value, str) else value)
        return frame.rename(columns=as_text).to_csv(index=False)

    def __repr__(self) -> str:
        return self._table(None).text()

    def _repr_html_(self) -> str:
        return self._table(None).html(with_title=True)

    def _table(self, caption: str | None) -> ReportTable:
        headings = list(self._rows.columns)
        cells = [list(map(value_text, own)) for _, own in self._rows.items()]
        marks = [[False] * len(self._rows) for _ in headings]
        for column in self._columns:
            digits = self._digits
            if digits is None:
                digits = 1 if column.metric.rank else 2
            headings.append(column.heading)
            cells.append([_cell(figure, digits) for figure in column.figures])
            marks.append(_are_best(column, digits))
            if column.p_values:
                headings.append("p")
                cells.append(list(map(_p_text, column.p_values)))
                marks.append([False] * len(self._rows))
        return ReportTable(
            title=" ".join([*([caption] if caption else []), *self._notes]),
            cells=pd.DataFrame(np.array(cells, object).T, columns=headings),
            bold=np.transpose(marks),
            left_columns=len(self._rows.columns),
        )


def _cell(figure: xr.DataArray, digits: int) -> str:
    if np.isnan(figure):
        return "n/a"
    text = f"{100 * figure.item():.{digits}f}"
    if "low" in figure.coords and not np.isnan(figure.low):
        low, high = (f"{100 * figure[end].item():.{digits}f}" for end in ("low", "high"))
        return f"{text} ({low} to {high})"
    return text


def _are_best(column: _Column, digits: int) -> list[bool]:
    """All that read the same as the best, unless all do."""
    shown = np.array([float(f"{100 * value:.{digits}f}") for value in column.figures.values])
    if len(set(shown[~np.isnan(shown)])) < 2:
        return [False] * len(shown)
    best = np.nanmax(shown) if column.metric.is_higher_better else np.nanmin(shown)
    return list(shown == best)


def _p_text(p: float) -> str:
    if np.isnan(p):
        return ""
    return f"<{LEAST_P}" if p < LEAST_P else f"{p:.3f}"


def make_table(
    ds: xr.Dataset,
    metrics: Sequence[str],
    by: By,
    *,
    labels: Names | None,
    headings: Mapping[Any, str],
    interval: bool,
    against: str | Mapping[str, Any] | None,
    digits: int | None,
) -> PaperTable:
    baseline = None if against is None else chosen_config(ds, against)
    shown = in_users_order(ds, labels)
    rows = _row_headings(shown, labels).rename(columns=lambda key: headings.get(key, key))
    everything, by = with_bins(loaded_if_small(ds), by)
    shown, named = everything.sel(config=config_names(shown)), list(map(metric_named, metrics))
    if baseline is not None and not any(metric.rank for metric in named):
        raise InputError("a paired test compares ranks or accuracies, and the table has neither")
    groups, columns = probe_coordinates(shown, by), []
    for name, metric in zip(metrics, named, strict=True):
        figures = metric.of(shown, groups, interval=interval)
        for places, words in _groups_in_order(shown, groups, headings):
            own = figures.isel(places)
            if not any(own[count].any() for count in coverage_names(shown)):
                continue  # no probe has this combination
            title = [headings.get(name, metric.heading)] if len(named) > 1 or not words else []
            p_values = None
            if baseline is not None and metric.rank:
                p_values = _p_values(_of_group(everything, places), rows.index, baseline, metric)
            columns.append(_Column(", ".join([*title, *words]), metric, own, p_values))
    notes = list(_notes(shown, columns, named, rows, baseline))
    return PaperTable(rows, columns, digits, notes)


def _row_headings(ds: xr.Dataset, labels: Names | None) -> pd.DataFrame:
    names = config_names(ds)
    if labels is not None:
        return pd.DataFrame({"method": list(map(str, labels.values()))}, names)
    table = differences(ds)
    return pd.DataFrame({"method": names}, names) if table is None or table.empty else table


def _groups_in_order(
    ds: xr.Dataset, groups: Sequence[str], headings: Mapping[Any, str]
) -> Iterator[tuple[dict[str, int], list[str]]]:
    """Each one's place along the groups' dimensions, and its words. Named values come first."""
    turns = {value: turn for turn, value in enumerate(headings)}
    choices = []
    for name in groups:
        values = distinct_values(ds, name)[0].tolist()
        order = sorted(range(len(values)), key=lambda n: turns.get(values[n], len(turns)))
        usual = (f"{heading_of(name)} {spelled(value)}" for value in values)
        words = [headings.get(value, own) for value, own in zip(values, usual, strict=True)]
        choices.append([(n, words[n]) for n in order])
    for chosen in product(*choices):
        yield dict(zip(groups, (n for n, _ in chosen), strict=True)), [word for _, word in chosen]


def _of_group(ds: xr.Dataset, places: Mapping[str, int]) -> xr.Dataset:
    dimension = result_dimensions(ds)[0]
    if places and dimension != "probe":
        raise InputError("a list's accuracy is tested over all its folds: leave out `by`")
    chosen = np.ones(ds.sizes[dimension], bool)
    for name, place in places.items():
        chosen &= distinct_values(ds, name)[1] == place
    return ds.isel({dimension: chosen})


def _p_values(ds: xr.Dataset, names: pd.Index, baseline: str, metric: Metric) -> list[float]:
    return [
        np.nan if name == baseline else ds.dfm.compare(name, baseline, rank=metric.rank)["p_value"]
        for name in names
    ]


def _notes(
    ds: xr.Dataset,
    columns: Sequence[_Column],
    metrics: Sequence[Metric],
    rows: pd.DataFrame,
    baseline: str | None,
) -> Iterator[str]:
    what = metrics[0].heading if len(metrics) == 1 else "figures"
    has_intervals = any("low" in column.figures.coords for column in columns)
    yield f"{what[0].upper()}{what[1:]} in percent{', with 95% intervals' * has_intervals}."
    if baseline is not None:
        is_shown = baseline in rows.index
        other = "the row that has no p" if is_shown else baseline
        yield f"p: paired test against {other}, not corrected for multiple tests."
    unit, pending = coverage_names(ds)
    if any(column.figures[pending].any() for column in columns):
        yield f"UNFINISHED: some {unit} are pending, and are left out."
    if ds.attrs.get("incomplete"):
        yield "The database is incomplete."
