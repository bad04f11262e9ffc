"""A report as one HTML page that needs no other file."""

import base64
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import xarray as xr
from jinja2 import Environment
from matplotlib.figure import Figure

from dfm.analysis.coordinates import coverage_names, is_list
from dfm.analysis.labelling import differences, heading_of, in_words, short_names, value_text
from dfm.analysis.record import shared_and_own
from dfm.analysis.report import DISTRACTORS, HEADINGS, JointReport, Report, cell_text
from dfm.analysis.tables import ReportTable
from dfm.files import replace_file
from dfm.store.schema import IMPORTED

MOST_DETAILED = 6  # configs that get plots of their own
MOST_ERRORS = 4
MOST_FACES = 12
MOST_CURVES = 8  # in one figure: more cannot be told apart
DOTS_PER_INCH, LONGEST_STEM = 200, 120


def _badness(figures: Mapping[str, Any]) -> tuple[float, float]:
    return -(figures.get("rank1") or 0), 1 if figures.get("eer") is None else figures["eer"]


def _best_first(report: Report) -> list[str]:
    return sorted(report.figures, key=lambda name: _badness(report.figures[name]))


def _figures(report: Report, faces: bool) -> Iterator[tuple[str, Figure]]:
    ds, plot, best_first = report.ds, report.ds.dfm.plot, _best_first(report)
    short = short_names(ds)
    drawn = {name: short[name] for name in report.figures if name in best_first[:MOST_CURVES]}
    of_some = f", of the {MOST_CURVES} best configs" * (len(drawn) < len(best_first))
    whole = {n: own for n, own in drawn.items() if "skipped_pairs" not in report.figures[n]}
    ranked = [n for n, own in report.figures.items() if not (is_list(ds) or "masked_pairs" in own)]
    if deep := {name: own for name, own in whole.items() if name in ranked}:
        yield f"Cumulative match characteristic{of_some}", plot.cmc(labels=deep)
    if distracted := {n: own for n, own in drawn.items() if report.figures[n].get(DISTRACTORS)}:
        yield f"Ranks against distractors{of_some}", plot.distractors(labels=distracted)
    if whole:
        yield f"Detection error trade-off{of_some}", plot.det(labels=whole)
        yield f"Receiver operating characteristic{of_some}", plot.roc(labels=whole)
    shown = {name: own for name, own in drawn.items() if name in ranked}
    for column in report.by if shown else ():
        caption = f"Rank-1 by {heading_of(column)}, with 95% intervals{of_some}"
        yield caption, plot.rank1(column, labels=shown)
    if ranked:
        yield from _setting_figures(ds.sel(config=ranked), [n for n in best_first if n in ranked])
    for name in (name for name in drawn if name in best_first[:MOST_DETAILED]):
        if name in whole:
            yield f"Scores of {short[name]}", plot.distributions(name)
        if name in ranked:
            yield f"Score matrix of {short[name]}", plot.matrix(name)
            if len(report.by) == 2:
                yield f"Rank-1 of {short[name]}", plot.heatmap(report.by, config=name)
            yield from _error_figures(ds, name) if faces else ()


def _setting_figures(ds: xr.Dataset, best_first: list[str]) -> Iterator[tuple[str, Figure]]:
    """Of many lines, only those through the best configs."""
    varying = differences(ds)
    if varying is None:
        return
    for key in varying.columns.intersection(ds.dfm.settings().columns):
        own = varying.loc[best_first].dropna(subset=key)
        lines = pd.Series([in_words(row.drop(key)) for _, row in own.iterrows()], own.index)
        if own[key].nunique() > 1:
            kept = lines.index[lines.isin(lines.unique()[:MOST_CURVES])]
            of_some = f", for the {MOST_CURVES} best of the other settings" * (len(kept) < len(own))
            chosen = ds.sel(config=[name for name in varying.index if name in kept])
            yield f"Error against {key}{of_some}", chosen.dfm.plot.setting(key)


def _error_figures(ds: xr.Dataset, name: str) -> Iterator[tuple[str, Figure]]:
    if name not in ds.dfm.settings().index or ds.solver.sel(config=name) == IMPORTED:
        return
    errors = ds.dfm.errors(name, None).dropna(subset=["genuine", "chosen"])[:MOST_ERRORS]
    for probe, genuine, chosen in zip(errors.probe, errors.genuine, errors.chosen, strict=True):
        for kind, gallery in (("its own", genuine), ("the chosen", chosen)):
            yield f"{name}: {probe} and {kind} {gallery}", ds.dfm.plot.pair(name, probe, gallery)


def _ranking(report: Report) -> Iterator[ReportTable]:
    """For so many configs that the whole table cannot be taken in."""
    if len(report.figures) <= MOST_CURVES:
        return
    names, varying = _best_first(report), differences(report.ds)
    cells = (
        pd.DataFrame({"config": names}) if varying is None else varying.loc[names].map(value_text)
    )
    for key in ("rank1", "accuracy", "eer"):
        if any(key in own for own in report.figures.values()):
            cells[HEADINGS[key]] = [cell_text(report.figures[name], key) for name in names]
    unit, pending = coverage_names(report.ds)
    counts = (report.figures[name] for name in names)
    cells[f"finished {unit}"] = [f"{own[unit]:,} of {own[unit] + own[pending]:,}" for own in counts]
    yield ReportTable("The configs, best first, in percent", cells)


def _worst_faces(report: Report) -> tuple[str, pd.DataFrame] | None:
    """Of the first config that measures the fit."""
    ds = report.ds
    for name, stages in ds.dfm.versions().get("stages", {}).items():
        if any(stage.startswith(("pose ", "upright ")) for stage in stages.split(", ")):
            worst = ds.dfm.faces(name).dropna(subset="fit").nsmallest(MOST_FACES, "fit")
            return None if worst.empty else (name, worst)
    return None


def _pictured(report: Report, faces: bool) -> Iterator[tuple[str, Figure]]:
    yield from _figures(report, faces)
    if faces and (found := _worst_faces(report)):
        name, _ = found
        yield _worst_caption(name), report.ds.dfm.plot.faces(name, MOST_FACES)


def _worst_caption(name: str) -> str:
    return f"The crops of {name} that fit a face worst"


def _saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with mpl.rc_context({"pdf.fonttype": 42}):  # publishers refuse Matplotlib's default, Type 3
        figure.savefig(file, format=kind, dpi=DOTS_PER_INCH)
    return file.getvalue()


def _by_store(report: Report | JointReport) -> Mapping[str, Report]:
    """By what goes before a caption."""
    if isinstance(report, Report):
        return {"": report}
    return {f"{store}: ": own for store, own in report.reports.items()}


def save_figures(report: Report | JointReport, folder: Path, faces: bool = False) -> list[Path]:
    """The page's figures, as PDF and SVG files that are named by their captions."""
    paths: list[Path] = []
    for prefix, own in _by_store(report).items():
        for caption, figure in _pictured(own, faces):
            stem = "-".join(re.findall(r"[a-z0-9]+", f"{prefix}{caption}".lower()))[:LONGEST_STEM]
            stems = (f"{stem}-{n}" if n > 1 else stem for n in count(1))
            stem = next(free for free in stems if folder / f"{free}.pdf" not in paths)
            for kind in ("pdf", "svg"):
                paths.append(folder / f"{stem}.{kind}")
                replace_file(paths[-1], _saved(figure, kind))
    return paths


def _details(report: Report) -> Iterator[ReportTable]:
    if found := _worst_faces(report):
        name, worst = found
        shown = worst[["path", "role", "placed_by", "yaw", "pitch", "fit"]]
        yield ReportTable(_worst_caption(name), shown.map(str))
    accessor = report.ds.dfm
    for title, frame in (("Settings", accessor.settings()), ("Versions", accessor.versions())):
        yield from shared_and_own(title, frame)


def render_page(report: Report | JointReport, faces: bool = False) -> str:
    """With `faces`, it shows the worst errors' crops, to which the database's licence applies."""
    figures, details, rankings = [], [], []
    for prefix, own in _by_store(report).items():
        for caption, figure in _pictured(own, faces):
            figures.append((prefix + caption, base64.b64encode(_saved(figure, "png")).decode()))
        details += [replace(table, title=prefix + table.title) for table in _details(own)]
        rankings += [replace(table, title=prefix + table.title) for table in _ranking(own)]
    protocol = report.protocol if isinstance(report, Report) else {}
    template = files("dfm.analysis").joinpath("page.html").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True)
        .from_string(template)
        .render(
            title=protocol.get("title", "Face matching report"),
            notes=report.notes(),
            tables=[*rankings, *report.tables()],
            figures=figures,
            details=details,
        )
    )
