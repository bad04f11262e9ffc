"""A sweep's figures, and their tables as text, Markdown and LaTeX."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dfm.analysis import metrics, resampling
from dfm.analysis.trials import Trials, each_config, with_dimensions
from dfm.analysis.verification import Scores
from dfm.errors import SkippedError
from dfm.store.status import incomplete_line

MOST_HELD = 2**26  # pairs, over all configs
HEADINGS = {
    "rank1": "rank-1",
    "rank5": "rank-5",
    "eer": "EER",
    "fnmr_at_fmr_0.001": "FNMR at FMR 0.1%",
    "far": "FAR",
    "frr": "FRR",
    "hter": "HTER",
    "dir_at_far_0.01": "DIR at FAR 1%",
    "failure_rate": "failed pairs",
}
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {"*": "{*}", "\n": " "} | {special: f"\\{special}" for special in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        rows = [[_printable(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self.title, *lines])

    def markdown(self) -> str:
        rows = [map(_markdown, self.headings), ["---"] * len(self.headings)]
        rows += [map(_markdown, row) for row in self.rows]
        return "\n".join([_markdown(self.title), "", *(f"| {' | '.join(row)} |" for row in rows)])

    def latex(self) -> str:
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (self.headings, *self.rows))
        return "\n".join(
            [
                rf"\begin{{table}}\centering\caption{{{_latex(self.title)}}}",
                rf"\begin{{tabular}}{{{'l' * len(self.headings)}}}\hline",
                rf"{head} \hline",
                *body,
                r"\hline\end{tabular}\end{table}",
            ]
        )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", _printable(text))


def _latex(text: str) -> str:
    return "".join(LATEX.get(c, c) for c in _printable(text))


def _figures(ds: xr.Dataset, group: Trials, everyone: Trials) -> dict[str, Any]:
    done = group.take(group.complete)
    known = done.take(done.enrolled)

    def first() -> metrics.Figures:
        found = metrics.rank_figures(known, 1, interval=True)
        return {"rank1": found["rank1"], "rank1_interval": [found["low"], found["high"]]}

    def errors() -> metrics.Figures:
        claims = done.claims(ds)
        scores = Scores.of(claims)
        return {
            "eer": scores.eer(),
            "eer_interval": list(resampling.error_interval(claims, scores, None)),
            "fnmr_at_fmr_0.001": scores.fnmr(0.001),
        }

    measures: dict[tuple[str, ...], Callable[[], metrics.Figures]] = {
        ("rank1",): first,
        ("rank5",): lambda: metrics.rank_figures(known, 5, interval=False),
        ("eer", "fnmr_at_fmr_0.001"): errors,
        ("failure_rate",): lambda: metrics.failure_figures(done),
    }
    if everyone.dev.any() and not group.dev.any():
        measures["far", "frr", "hter"] = lambda: metrics.hter_figures(
            done.claims(ds), everyone.take(everyone.dev).claims(ds), False
        )
    if not group.enrolled.all():
        measures["dir_at_far_0.01",] = lambda: {
            "dir_at_far_0.01": metrics.open_set_figures(done, 0.01, 1)["dir"]
        }
    found: dict[str, Any] = {}
    lacking: list[str] = []
    for keys, measure in measures.items():
        try:
            found |= _without_nan(measure())
        except SkippedError:
            found |= dict.fromkeys(keys)
            lacking += keys
    found |= {"probes": len(done), "enrolled_probes": len(known)}
    found["pending_probes"] = len(group) - len(done)
    if done.skipped.any() or lacking:
        found |= {"skipped_pairs": int(done.skipped.sum()), "needs_skipped_pairs": lacking}
    return found


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if np.isnan(value) else value


class Report:
    """`figures` is what `--json` prints: fractions by config, or None where there is none."""

    def __init__(self, ds: xr.Dataset, by: str | None = None) -> None:
        ds = with_dimensions(ds)
        if ds.score.size <= MOST_HELD:  # read once, so that tables and plots show the same moment
            ds = ds.assign(ds[["score", "status"]].compute().data_vars)
        self.ds = ds
        self.protocol = ds.dfm.protocol()
        compared = (p["by"] for p in self.protocol.get("published", ()) if f"probe_{p['by']}" in ds)
        by = by or next(compared, None)
        self.by = by and metrics.probe_coordinate(ds, by)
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
                parts = metrics.groups(ds, trials, self.by)
                found["by"] = {str(value): _figures(ds, part, trials) for value, part in parts}
            self.figures[name] = found

    def notes(self) -> list[str]:
        attributes = self.ds.attrs
        notes = [
            f"Difference from the published run: {d}" for d in self.protocol.get("differences", ())
        ]
        notes += [
            f"{name} skipped {found['skipped_pairs']:,} pairs. They rank after all others, and a "
            'figure that needs their scores reads "skipped".'
            for name, found in self.figures.items()
            if found.get("skipped_pairs")
        ]
        if attributes.get("incomplete"):
            notes.insert(0, incomplete_line(attributes["protocol"], attributes["incomplete"]))
        return notes

    def tables(self) -> list[Table]:
        rows = []
        for name, found in self.figures.items():
            rows.append((name, "all", found))
            rows += [(name, label, part) for label, part in found.get("sets", {}).items()]
            prefix = str(self.by).removeprefix("probe_")
            rows += [(name, f"{prefix} {v}", part) for v, part in found.get("by", {}).items()]
        keys = [key for key in HEADINGS if any(key in found for *_, found in rows)]
        title = "Percent, with 95% intervals over subjects; finished probes only"
        tables = [
            Table(
                title + "; incomplete database" * bool(self.ds.attrs.get("incomplete")),
                ["config", "probes", "finished", *(HEADINGS[key] for key in keys)],
                [
                    [name, label, _coverage(f), *(_cell(f, key) for key in keys)]
                    for name, label, f in rows
                ],
            )
        ]
        if published := [
            row for p in self.protocol.get("published", ()) for row in self._beside(p)
        ]:
            headings = ["source", "solver", "metric", "of", "published", "ours"]
            tables.append(Table("Published figures", headings, published))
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
                    parts = part.get("by", {}) if self.by == f"probe_{published['by']}" else {}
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

    def text(self) -> str:
        return "\n\n".join(
            [*(table.text() for table in self.tables()), *map(_printable, self.notes())]
        )

    def markdown(self) -> str:
        return "\n\n".join(
            [*(table.markdown() for table in self.tables()), *map(_markdown, self.notes())]
        )

    def latex(self) -> str:
        return "\n\n".join(
            [*(table.latex() for table in self.tables()), *map(_latex, self.notes())]
        )


def probe_sets(ds: xr.Dataset) -> list[str]:
    """The protocol's sets that have figures of their own, such as FERET's fb and dup1."""
    names = ds.attrs.get("sets", "").split()
    return [] if ds.attrs.get("impostors") else [n for n in names if f"probe_{n}" in ds.coords]


def _coverage(found: dict[str, Any]) -> str:
    return f"{found['probes']:,} of {found['probes'] + found['pending_probes']:,}"


def _cell(found: dict[str, Any], key: str) -> str:
    if key in found.get("needs_skipped_pairs", ()):
        return "skipped"
    if found.get(key) is None:
        return "n/a"
    digits = 1 if key.startswith(("rank", "dir")) else 2
    low, high = found.get(f"{key}_interval", (None, None))
    interval = "" if low is None else f" ({100 * low:.{digits}f} to {100 * high:.{digits}f})"
    return f"{100 * found[key]:.{digits}f}{interval}"
