"""An experiment's table: our figures beside the published ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import isnan
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.grouping import distinct_values, probe_coordinates, spelled
from dfm.analysis.tables import ReportTable
from dfm.data import experiments, protocols
from dfm.data.experiments import THRESHOLDED, TIMED, Cell, Experiment, Measure, Method
from dfm.errors import InputError, MaskedError, SkippedError
from dfm.methods.configs import parse_config

NOT_GIVEN = "-"  # by the paper
OURS, PUBLISHED = "ours", "published"


@dataclass(frozen=True)
class Value:
    """A figure in the paper's unit, which is percent for a rate."""

    number: float = np.nan
    remark: str = ""  # why there is none, or what it leaves out

    def text(self, metric: str | None) -> str:
        if isnan(self.number):
            return self.remark or "n/a"
        form = ",.0f" if metric == "energy" else ".3g" if metric in TIMED else ".2f"
        return f"{self.number:{form}} {self.remark}".strip()


class Results:
    """The datasets of an experiment's protocols, as its cells see them."""

    def __init__(
        self, datasets: Mapping[str, xr.Dataset], stored_names: Mapping[str, str] | None = None
    ) -> None:
        """`stored_names` are those of the configs that the experiment spells otherwise."""
        self.datasets, self._stored_names = datasets, stored_names or {}
        self._seconds = cache(self._time)

    def name(self, config: str) -> str:
        return self._stored_names.get(config, config)

    def chosen(self, cell: Cell) -> NDArray[np.bool_]:
        return cell.chosen(self.probe_columns(cell.protocol))

    def probe_columns(self, protocol: str) -> dict[str, NDArray[Any]]:
        ds = self.datasets[protocol]
        names = (str(name) for name in ds.coords if str(name).startswith("probe_"))
        columns = {name.removeprefix("probe_"): ds[name].values for name in names}
        return columns | {"path": ds.probe.values}

    def selection(self, cell: Cell) -> xr.Dataset:
        """The cell's probes, with its score under its config's name."""
        name = self.name(cell.config)
        ds = self.datasets[cell.protocol].sel(config=[name])
        if cell.weight_on_dev:
            shape = np.sqrt(ds.shape_mahalanobis_y + ds.shape_mahalanobis_x)
            ds = ds.assign(shape=shape).dfm.fit_fusion("texture", "shape")
        elif cell.score:
            ds = ds.dfm.fuse(dict.fromkeys(cell.score, 1.0))
        is_dev = (ds.probe_role.values == "dev") & (cell.metric in THRESHOLDED)
        return ds.isel(probe=self.chosen(cell) | is_dev).assign_coords(config=[name])

    def value(self, cell: Cell) -> Value:
        if not self.chosen(cell).any():
            return Value(remark="no probes")
        if cell.metric in TIMED:
            probes = tuple(np.flatnonzero(self.chosen(cell)).tolist())
            own, unit = (
                self._seconds(cell.protocol, config, probes)
                for config in (cell.config, cell.relative_to)
            )
            return Value(own / unit if cell.metric == "time" else unit / own)
        one = self.selection(cell).isel(config=0)
        if cell.metric == "energy":
            return Value(float(one.energy.mean()))
        if cell.metric in THRESHOLDED:
            rate = one.dfm.hter()[cell.metric]
        else:
            rate = one.dfm.eer() if cell.metric == "eer" else one.dfm.rank1()
        share = 1 - float(rate) if cell.metric == "error" else float(rate)
        pending = int(rate.pending_probes)
        return Value(100 * share, f"({pending:,} pending)" if pending else "")

    def _time(self, protocol: str, config: str, probes: tuple[int, ...]) -> float:
        ds = self.datasets[protocol].isel(probe=list(probes))
        return float(ds.dfm.pair_seconds(self.name(config)))


def methods_of(experiment: Experiment, results: Results) -> list[Method]:
    if not (field := experiment.for_each):
        return experiment.methods
    ds, method = results.datasets[experiment.protocol], experiment.methods[0]
    values, _ = distinct_values(ds, probe_coordinates(ds, field)[0])
    return [
        method.model_copy(update={"label": value, "where": method.where | {field: value}})
        for value in map(spelled, values)
    ]


@dataclass(frozen=True)
class Line:
    """Of a table: one method's figures from one source, for each measure."""

    method: Method
    source: str
    numbers: list[float]
    texts: list[str]

    @classmethod
    def published(cls, method: Method) -> "Line":
        texts = [NOT_GIVEN if isnan(figure) else f"{figure:g}" for figure in method.published]
        return cls(method, PUBLISHED, method.published, texts)


def _own_line(
    experiment: Experiment, method: Method, results: Results, *, in_report: bool = False
) -> Line:
    def value(measure: Measure) -> Value:
        cell = experiment.cell(method, measure)
        if measure.label in method.undefined:
            return Value(remark="undefined")
        if not in_report:
            return results.value(cell)
        if cell.metric in TIMED:
            return Value(remark="not timed")
        try:
            return results.value(cell)
        except InputError, MaskedError, SkippedError:  # any selection of any store is reported
            return Value()

    values = list(map(value, experiment.measures))
    metrics = [experiment.cell(method, measure).metric for measure in experiment.measures]
    texts = list(map(Value.text, values, metrics, strict=True))
    return Line(method, OURS, [each.number for each in values], texts)


def lines_of(experiment: Experiment, results: Results) -> list[Line]:
    lines = []
    for method in methods_of(experiment, results):
        if experiment.cell(method, experiment.measures[0]).config:
            lines.append(_own_line(experiment, method, results))
        if method.published:
            lines.append(Line.published(method))
    return lines


def coverage_notes(experiment: Experiment, results: Results) -> Iterator[str]:
    """A value that is spelled otherwise in the data must not shrink a cell unseen."""
    absent: dict[str, None] = {}
    for cell in experiment.own_cells():
        absent |= dict.fromkeys(cell.absent_values(results.probe_columns(cell.protocol)))
    if absent:
        yield f"INCOMPLETE CELLS: no probe has {', '.join(absent)}."
    if experiment.has_table:
        counts = []
        for measure in experiment.measures:
            cells = (experiment.cell(method, measure) for method in experiment.methods)
            sizes = (f"{results.chosen(cell).sum():,}" for cell in cells if cell.config)
            counts.append(f"{measure.label} {' or '.join(dict.fromkeys(sizes))}")
        yield f"Probes: {'; '.join(counts)}."


def table_of(experiment: Experiment, lines: list[Line]) -> ReportTable:
    labels = [measure.label for measure in experiment.measures]
    if experiment.methods_across:
        rows = [[experiment.heading, *(f"{line.method.label}, {line.source}" for line in lines)]]
        rows += [[label, *(line.texts[n] for line in lines)] for n, label in enumerate(labels)]
    else:
        rows = [[experiment.heading, "", *labels]]
        rows += [[line.method.label, line.source, *line.texts] for line in lines]
    title = f"{experiment.source}: {experiment.title}"
    return ReportTable(title, pd.DataFrame(rows[1:], columns=rows[0]))


def reported_tables(ds: xr.Dataset, protocol: str) -> Iterator[ReportTable]:
    """The rows of the shipped experiments that a dataset of this protocol can fill."""
    if protocol not in protocols.shipped():
        return
    changes = protocols.read_protocol(protocols.shipped()[protocol]).paper
    stored = {str(name): row.dropna().to_dict() for name, row in ds.dfm.settings().iterrows()}
    solvers = {name: name.partition("@")[0] for name in stored}

    @cache
    def same_as(config: str) -> list[str]:
        """By their settings: a name may have meant others in an earlier release."""
        alike = [name for name in stored if solvers[name] == config.partition("@")[0]]
        wanted = parse_config(config, changes).settings if alike else {}
        return [name for name in alike if stored[name] == wanted]

    for experiment in map(experiments.read_experiment, experiments.shipped().values()):
        if experiment.for_each or experiment.probes or not experiment.has_table:
            continue
        cells = [cell for cell in experiment.own_cells() if cell.protocol == protocol]
        placed = {name for cell in cells for name in same_as(cell.config)}
        lines = []
        for method in experiment.methods:
            cell = experiment.cell(method, experiment.measures[0])
            if cell.protocol != protocol or not cell.config:
                continue
            sources = dict.fromkeys(same_as(cell.config)[:1], OURS)
            # A row that names only a solver also takes that solver's other configs.
            if method.published and not (experiment.figure or cell.score or "=" in cell.config):
                others = (name for name in stored if name not in placed)
                solver = cell.config.partition("@")[0]
                sources |= {n: f"{n} (other settings)" for n in others if solvers[n] == solver}
            own = []
            for name, source in sources.items():
                results = Results({protocol: ds}, {cell.config: name})
                line = _own_line(experiment, method, results, in_report=True)
                own.append(replace(line, source=source))
            if not all(isnan(number) for line in own for number in line.numbers):
                lines += own + [Line.published(method)] * bool(method.published)
        if lines:
            yield table_of(experiment, lines)
