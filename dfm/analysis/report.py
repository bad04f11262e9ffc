"""A sweep's figures, and their tables as text, Markdown and LaTeX."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis import folds, metrics
from dfm.analysis.coordinates import config_names, coverage_names, is_list, with_dimensions
from dfm.analysis.distractors import Distractors, are_distractors, distractor_counts
from dfm.analysis.grouping import By, groups, spelled, with_bins
from dfm.analysis.matrix import loaded_if_small
from dfm.analysis.published import reported_tables
from dfm.analysis.tables import Printed, ReportTable
from dfm.analysis.trials import MASKED, Trials, each_config
from dfm.analysis.verification import trials_needed
from dfm.data.manifest import FOLD
from dfm.errors import MaskedError, SkippedError
from dfm.store.status import incomplete_line

DISTRACTORS = "by_distractors"
LEAST_DISTRACTORS = 1000  # for a table of their own: fewer are mostly people without a probe
FMR, FAR = 0.001, 0.01
FNMR_KEY, DIR_KEY = f"fnmr_at_fmr_{FMR}", f"dir_at_far_{FAR}"
HEADINGS = {
    "rank1": "rank-1",
    "rank5": "rank-5",
    "accuracy": "accuracy",
    "auc": "AUC",
    "eer": "EER",
    FNMR_KEY: "FNMR at FMR 0.1%",
    "far": "FAR",
    "frr": "FRR",
    "hter": "HTER",
    DIR_KEY: "DIR at FAR 1%",
    "failure_rate": "failed pairs",
}


def _figures(ds: xr.Dataset, group: Trials, everyone: Trials) -> dict[str, Any]:
    done = group.take(group.complete)
    known = done.take(done.enrolled)
    too_few: dict[str, int] = {}  # the trials that a figure needs

    def first() -> metrics.Figures:
        found = metrics.rank_figures(known, 1, interval=True)
        ties = {"tied_probes": found["tied_probes"]} if found["tied_probes"] else {}
        return {"rank1": found["rank1"], "rank1_interval": [found["low"], found["high"]]} | ties

    def errors() -> metrics.Figures:
        claims = done.claims()
        equal = metrics.error_figures(claims, fmr=None, interval=True)
        strict = metrics.error_figures(claims, fmr=FMR, interval=False)
        if not np.isnan(equal["eer"]) and strict["trials"] < trials_needed(FMR):
            too_few[FNMR_KEY] = trials_needed(FMR)
        return {
            "eer": equal["eer"],
            "eer_interval": [equal["low"], equal["high"]],
            FNMR_KEY: strict["fnmr"],
        }

    def open_set() -> metrics.Figures:
        found = metrics.open_set_figures(done, FAR, 1)
        if 0 < found["trials"] < trials_needed(FAR):
            too_few[DIR_KEY] = trials_needed(FAR)
        return {DIR_KEY: found["dir"]}

    measures: dict[tuple[str, ...], Callable[[], metrics.Figures]] = {}
    if is_list(ds):
        measures["auc",] = lambda: metrics.auc_figures(done.claims())
    else:
        measures["rank1",] = first
        measures["rank5",] = lambda: metrics.rank_figures(known, 5, interval=False)
    measures["eer", FNMR_KEY] = errors
    measures["failure_rate",] = lambda: metrics.failure_figures(done)
    if is_list(ds) and FOLD in ds.coords:
        measures["accuracy", "accuracy_se"] = lambda: folds.accuracy_figures(
            done, everyone, folds.fold_codes(ds)
        )
    if everyone.dev.any() and not group.dev.any():
        measures["far", "frr", "hter"] = lambda: metrics.hter_figures(
            done.claims(), everyone.take(everyone.dev).claims(), False
        )
    if not (is_list(ds) or group.enrolled.all()):
        measures[DIR_KEY,] = open_set
    found: dict[str, Any] = {}
    lacking: list[str] = []
    for keys, measure in measures.items():
        try:
            found |= _without_nan(measure())
        except SkippedError:
            found |= dict.fromkeys(keys)
            lacking += keys
        except MaskedError:
            found |= dict.fromkeys(keys)
    finished, pending = coverage_names(ds)
    found |= {
        finished: len(done),
        "genuine_pairs" if is_list(ds) else "enrolled_probes": len(known),
    }
    found[pending] = len(group) - len(done)
    if too_few:
        found["needs_trials"] = too_few
    if group.matrix.is_masked:
        found["masked_pairs"] = True
    if done.skipped.any() or lacking:
        found |= {"skipped_pairs": int(done.skipped.sum()), "needs_skipped_pairs": lacking}
    return found


def _by_distractors(tests: Trials) -> dict[str, dict[str, float]]:
    """By their number. It is empty where there are few, or no ranks to be had."""
    matrix, known = tests.matrix, tests.take(tests.complete & tests.enrolled)
    if np.count_nonzero(are_distractors(matrix.labels)) < LEAST_DISTRACTORS or not len(known):
        return {}
    distractors, counts = Distractors(matrix), distractor_counts(matrix.labels)
    try:
        first, tenth = (distractors.rates(known, k, counts).tolist() for k in (1, 10))
    except SkippedError, MaskedError:
        return {}
    rows = zip(counts.tolist(), first, tenth, strict=True)
    return {str(count): {"rank1": rank1, "rank10": rank10} for count, rank1, rank10 in rows}


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if np.isnan(value) else value


class Report(Printed):
    """What `ds.dfm.report` gives.

    Its `figures` are what `--json` prints: fractions by config, or None where there is none.
    """

    def __init__(self, ds: xr.Dataset, by: By = None) -> None:
        ds = with_dimensions(ds)
        config_names(ds)
        ds = loaded_if_small(ds)
        self.protocol = ds.dfm.protocol()
        usual = [self.protocol.get("by"), *(p["by"] for p in self.protocol.get("published", ()))]
        compared = (name for name in usual if f"probe_{name}" in ds)
        ds, self.by = with_bins(ds, by or next(compared, None), columns_first=True)
        self.ds = ds
        self._group_names: dict[str, str] = {}  # for a table, by the key in the figures
        self.figures: dict[str, dict[str, Any]] = {}
        for name, trials in each_config(ds):
            tests = trials.tests()
            found = _figures(ds, tests, trials) | {"score_direction": "lower is more alike"}
            if ds.attrs.get("incomplete"):
                found["incomplete"] = ds.attrs["incomplete"]
            sets = {s: tests.take(ds[f"probe_{s}"].values[tests.row]) for s in probe_sets(ds)}
            if sets:
                found["sets"] = {s: _figures(ds, part, trials) for s, part in sets.items()}
            if self.by:
                found["by"] = {
                    self._group_key(values): _figures(ds, part, trials)
                    for values, part in groups(ds, trials, self.by)
                    if len(part) or len(self.by) == 1
                }
            if curve := _by_distractors(tests):
                found[DISTRACTORS] = curve
            self.figures[name] = found

    def _group_key(self, values: tuple[Any, ...]) -> str:
        named = zip(self.by, map(spelled, values), strict=True)
        name = ", ".join(
            f"{column.removeprefix('probe_').removesuffix('_bins')} {value}"
            for column, value in named
        )
        key = spelled(values[0]) if len(values) == 1 else name
        self._group_names[key] = name
        return key

    def notes(self) -> list[str]:
        attributes = self.ds.attrs
        notes = [
            f"Difference from the published run: {d}" for d in self.protocol.get("differences", ())
        ]
        notes += [f"{note}." for note in self.ds.dfm.model_notes()]
        notes += [
            f"{name} skipped {found['skipped_pairs']:,} pairs. They rank after all others, and a "
            'figure that needs their scores reads "skipped".'
            for name, found in self.figures.items()
            if found.get("skipped_pairs")
        ]
        notes += [
            f"{name} ties {found['tied_probes']:,} probes with another subject. They are misses."
            for name, found in self.figures.items()
            if "tied_probes" in found
        ]
        everything = [figures for *_, figures in self._rows()]
        if any(FNMR_KEY in figures.get("needs_trials", ()) for figures in everything):
            notes.append(f"{HEADINGS[FNMR_KEY]} needs {trials_needed(FMR):,} impostor trials.")
        if any(DIR_KEY in figures.get("needs_trials", ()) for figures in everything):
            notes.append(
                f"{HEADINGS[DIR_KEY]} needs {trials_needed(FAR):,} probes whose subject is not "
                "in the gallery."
            )
        if any("masked_pairs" in figures for figures in everything):
            notes.append(f"There are no ranks: {MASKED}.")
        if any("accuracy" in figures for figures in everything):
            notes.append(
                "Accuracy is the mean over the folds, with its standard error. Each fold's "
                "threshold is chosen on the others, once all are finished."
            )
        counts = (f.get("probes", 0) - f.get("enrolled_probes", 0) for f in self.figures.values())
        if strangers := max(counts):
            notes.append(
                f"Probes without another image of their subject in the gallery, left out of the "
                f"ranks: {strangers:,}."
            )
        if attributes.get("incomplete"):
            notes.insert(0, incomplete_line(attributes["protocol"], attributes["incomplete"]))
        return notes

    def _rows(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Each config's figures, for all probes and for each set and group."""
        rows = []
        for name, found in self.figures.items():
            rows.append((name, "all", found))
            rows += [(name, label, part) for label, part in found.get("sets", {}).items()]
            rows += [(name, self._group_names[k], part) for k, part in found.get("by", {}).items()]
        return rows

    def tables(self) -> list[ReportTable]:
        rows = self._rows()
        keys = [key for key in HEADINGS if any(key in found for *_, found in rows)]
        unit, pending = coverage_names(self.ds)
        title = f"Percent, with 95% intervals over subjects; finished {unit} only"
        if self.ds.attrs.get("incomplete"):
            title += "; incomplete database"
        headings = ["config", unit, "finished", *(HEADINGS[key] for key in keys)]
        cells = [
            [
                name,
                label,
                f"{found[unit]:,} of {found[unit] + found[pending]:,}",
                *(cell_text(found, key) for key in keys),
            ]
            for name, label, found in rows
        ]
        tables = [ReportTable(title, pd.DataFrame(cells, columns=headings))]
        distracted = [
            [name, f"{int(count):,}", cell_text(rates, "rank1"), cell_text(rates, "rank10")]
            for name, found in self.figures.items()
            for count, rates in found.get(DISTRACTORS, {}).items()
        ]
        if distracted:
            frame = pd.DataFrame(distracted, columns=["config", "distractors", "rank-1", "rank-10"])
            tables.append(
                ReportTable("Percent, as the mean over all choices of distractors", frame)
            )
        published = [row for p in self.protocol.get("published", ()) for row in self._beside(p)]
        if published:
            headings = ["source", "solver", "metric", "of", "published", "ours"]
            beside = pd.DataFrame(published, columns=headings)
            tables.append(ReportTable("Published figures", beside))
        elif not is_list(self.ds):
            tables += reported_tables(self.ds, self.protocol.get("name", ""))
        return tables

    def _beside(self, published: dict[str, Any]) -> list[list[str]]:
        """Rows of published figures, with ours wherever we compute the same thing."""
        solvers = self.ds.solver.values if "solver" in self.ds else [None] * len(self.figures)
        ours = [n for n, s in zip(self.figures, solvers, strict=True) if s == published["solver"]]
        rows, metric = [], published["metric"]
        for label, figure in published["figures"].items():
            cells = []
            for name in ours:
                part = self.figures[name]
                if published["by"]:
                    parts = part.get("by", {}) if self.by == [f"probe_{published['by']}"] else {}
                    part = parts.get(label) or parts.get(label.lstrip("0"), {})
                key = {"rank-1 %": "rank1", "error %": "rank1", "%": label.lower()}.get(metric)
                comparable = published["by"] or label == "all" or metric == "%"
                if comparable and (value := part.get(key or "")) is not None:
                    cells.append(
                        f"{100 * (1 - value if metric == 'error %' else value):.1f} ({name})"
                    )
            rows.append(
                [
                    published["source"],
                    published["solver"],
                    metric,
                    label,
                    f"{figure:g}",
                    "; ".join(cells),
                ]
            )
        return rows if ours else []


class JointReport(Printed):
    """Of several stores, by their names. Each is analysed by itself, so they may differ in all."""

    def __init__(self, reports: Mapping[str, Report]) -> None:
        self.reports = reports
        self.figures = {store: report.figures for store, report in reports.items()}

    def tables(self) -> list[ReportTable]:
        alike = defaultdict(list)
        for store, report in self.reports.items():
            for table in report.tables():
                cells = table.cells.copy()
                cells.insert(0, "store", store)
                alike[table.title].append(cells)
        joined = {title: pd.concat(parts, ignore_index=True) for title, parts in alike.items()}
        return [ReportTable(title, cells.fillna("n/a")) for title, cells in joined.items()]

    def notes(self) -> list[str]:
        return [f"{store}: {note}" for store, own in self.reports.items() for note in own.notes()]


def probe_sets(ds: xr.Dataset) -> list[str]:
    """The protocol's sets that have figures of their own, such as FERET's fb and dup1."""
    names = ds.attrs.get("sets", "").split()
    return [] if ds.attrs.get("impostors") else [n for n in names if f"probe_{n}" in ds.coords]


def cell_text(found: dict[str, Any], key: str) -> str:
    if key in found.get("needs_skipped_pairs", ()):
        return "skipped"
    if key in found.get("needs_trials", ()):
        return "too few"
    if found.get(key) is None:
        return "n/a"
    digits = 1 if key.startswith(("rank", "dir")) else 2
    low, high = found.get(f"{key}_interval", (None, None))
    interval = "" if low is None else f" ({100 * low:.{digits}f} to {100 * high:.{digits}f})"
    if (error := found.get(f"{key}_se")) is not None:
        interval = f" (SE {100 * error:.{digits}f})"
    return f"{100 * found[key]:.{digits}f}{interval}"
