"""A report as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files

import pandas as pd
from jinja2 import Environment
from matplotlib.figure import Figure

from dfm.analysis.coordinates import is_list
from dfm.analysis.report import DISTRACTORS, Report
from dfm.analysis.tables import ReportTable
from dfm.store.schema import IMPORTED

MOST_DETAILED = 6  # configs that get plots of their own
MOST_ERRORS = 4
MOST_FACES = 12


def _figures(report: Report, faces: bool) -> Iterator[tuple[str, Figure]]:
    ds, plot = report.ds, report.ds.dfm.plot
    whole = [name for name, found in report.figures.items() if "skipped_pairs" not in found]
    ranked = (
        [] if is_list(ds) else [n for n, f in report.figures.items() if "masked_pairs" not in f]
    )
    if deep := [name for name in whole if name in ranked]:
        yield "Cumulative match characteristic", ds.sel(config=deep).dfm.plot.cmc()
    if distracted := [n for n, found in report.figures.items() if found.get(DISTRACTORS)]:
        yield "Ranks against distractors", ds.sel(config=distracted).dfm.plot.distractors()
    if whole:
        curves = ds.sel(config=whole).dfm.plot
        yield "Detection error trade-off", curves.det()
        yield "Receiver operating characteristic", curves.roc()
    for column in report.by if ranked else ():
        yield "Rank-1, with 95% intervals", ds.sel(config=ranked).dfm.plot.rank1(column)
    settings = ds.dfm.settings()
    for key in settings if ranked else ():
        if sum(f"{key}=" in name for name in settings.index) > 1 and settings[key].nunique() > 1:
            yield f"Error against {key}", ds.sel(config=ranked).dfm.plot.setting(key)
    for name in list(report.figures)[:MOST_DETAILED]:
        if name in whole:
            yield f"Scores of {name}", plot.distributions(name)
        if name not in ranked:
            continue
        yield f"Score matrix of {name}", plot.matrix(name)
        if faces and name in settings.index and ds.solver.sel(config=name) != IMPORTED:
            errors = ds.dfm.errors(name, None).dropna(subset=["genuine", "chosen"])[:MOST_ERRORS]
            for probe, genuine, chosen in zip(
                errors.probe, errors.genuine, errors.chosen, strict=True
            ):
                for kind, gallery in (("its own", genuine), ("the chosen", chosen)):
                    yield f"{name}: {probe} and {kind} {gallery}", plot.pair(name, probe, gallery)


def _worst_faces(report: Report) -> tuple[str, pd.DataFrame] | None:
    """Of the first config that measures the fit."""
    ds = report.ds
    for name, stages in ds.dfm.versions().get("stages", {}).items():
        if any(stage.startswith(("pose ", "upright ")) for stage in stages.split(", ")):
            worst = ds.dfm.faces(name).dropna(subset="fit").nsmallest(MOST_FACES, "fit")
            return None if worst.empty else (name, worst)
    return None


def _encoded(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()


def render_page(report: Report, faces: bool = False) -> str:
    """With `faces`, it shows the worst errors' crops, to which the database's licence applies."""
    settings, details = report.ds.dfm.settings(), []
    figures = [(caption, _encoded(figure)) for caption, figure in _figures(report, faces)]
    if found := _worst_faces(report):
        name, worst = found
        caption = f"The crops of {name} that fit a face worst"
        shown = worst[["path", "role", "placed_by", "yaw", "pitch", "fit"]]
        details.append(ReportTable(caption, shown.map(str)))
        if faces:
            figures.append((caption, _encoded(report.ds.dfm.plot.faces(name, MOST_FACES))))
    for title, frame in (("Settings", settings), ("Versions", report.ds.dfm.versions())):
        if len(frame):
            by_config = frame.fillna("").T.map(str)
            cells = by_config.rename_axis(columns=None).reset_index(names="")
            details.append(ReportTable(title, cells))
    template = files("dfm.analysis").joinpath("page.html").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True)
        .from_string(template)
        .render(
            title=report.protocol.get("title", "Face matching report"),
            notes=report.notes(),
            tables=report.tables(),
            figures=figures,
            details=details,
        )
    )
