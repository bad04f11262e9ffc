"""`ds.dfm.plot`: each method gives a Matplotlib figure that states its coverage."""

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from dfm.analysis import metrics
from dfm.analysis.comparisons import Comparisons, runs_of
from dfm.analysis.coordinates import coverage_names, require_matrix, with_dimensions
from dfm.analysis.grouping import By, probe_coordinates, spelled
from dfm.analysis.pair_figure import ShownFigure, pair_figure
from dfm.analysis.trials import Trials
from dfm.errors import InputError

DET_TICKS = np.array([0.001, 0.01, 0.1, 1, 5, 20, 50, 80, 95])
LINE_LENGTH = 56  # of a config's name, so that it fits the figure
SHEET_COLUMNS, CAPTION_LENGTH = 6, 20
# On a side of the matrix, so that each cell has a pixel. Beyond that it shows its block's best.
MOST_CELLS = 320


def as_plain_text(label: object) -> str:
    """Users' names stay text: not mathematics between dollars, nor hidden for a leading `_`."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _labelled(name: object, found: Any) -> str:
    unit = "pairs" if hasattr(found, "pairs") else "probes"
    finished, pending = (int(np.sum(found[name])) for name in (unit, f"pending_{unit}"))
    label = as_plain_text(textwrap.fill(str(name), LINE_LENGTH, break_on_hyphens=False))
    return label + f" ({finished:,} {unit}" + (f", {pending:,} pending)" if pending else ")")


def pair_pictures(
    ds: xr.Dataset, config: Any = None, probe: Any = None, gallery: Any = None
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32], int]:
    """A pair's template and target, its field, and the target's margin."""
    field = ds.dfm.field(config, probe, gallery).values
    pictures = [
        ds.dfm.prepared(config, gallery=0 if gallery is None else gallery)["picture"],
        ds.dfm.prepared(config, probe=0 if probe is None else probe)["picture"],
    ]
    solver = ds.dfm.method(config).solver
    template, target = pictures if solver.template_role == "gallery" else reversed(pictures)
    return template, target, field, solver.margin


def _cells_by_subject(subjects: NDArray[np.int32]) -> NDArray[np.intp]:
    """Each image's place along a side of the matrix's picture."""
    places = np.argsort(np.argsort(subjects, kind="stable"))
    return places // (-(-len(subjects) // MOST_CELLS) or 1)


def _least_in_cells(
    pairs: Comparisons, down: NDArray[np.intp], across: NDArray[np.intp]
) -> NDArray[np.float32]:
    picture = np.full((down.max() + 1, across.max() + 1), np.inf, np.float32)
    score, cells = pairs.score, []
    for axis, own in enumerate((down[pairs.row], across[pairs.column])):
        order, starts = runs_of(own)
        score = np.minimum.reduceat(score.take(order, axis), starts, axis)
        cells.append(own[order[starts]])
    picture[np.ix_(*cells)] = score
    return picture


class Plots:
    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = with_dimensions(ds)

    def cmc(self, ranks: int | None = 50, by: By = None) -> Figure:
        figure, axes = self._start("rank", "identified, %")
        for name, curve in self._curves(self._ds.dfm.cmc(ranks, by), by):
            axes.plot(curve["rank"], 100 * curve, ".-", label=_labelled(name, curve))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return self._finish(figure, axes)

    def distractors(self, ranks: Sequence[int] = (1, 10)) -> Figure:
        """Rank-k against the number of distractors."""
        figure, axes = self._start("distractors", "identified, %")
        for name, curves in self._curves(self._ds.dfm.rank_by_distractors(ranks), None):
            colour = None
            for curve, style in zip(curves, cycle(("o-", "s--", "^:"))):
                label = _labelled(f"{name}, rank-{curve['rank'].item()}", curve)
                (line,) = axes.plot(curve.distractors, 100 * curve, style, c=colour, label=label)
                colour = line.get_color()
        axes.set_xscale("symlog", linthresh=10)  # so that 0 has a place
        return self._finish(figure, axes)

    def roc(self, by: By = None) -> Figure:
        figure, axes = self._start("false match rate", "true match rate, %")
        for name, curve in self._curves(self._ds.dfm.roc(by), by):
            axes.plot(
                curve.fmr.where(curve.fmr > 0), 100 - 100 * curve.fnmr, label=_labelled(name, curve)
            )
        axes.set(
            xscale="log",
            xlim=(None, 1)
            if any(np.isfinite(n.get_xdata()).any() for n in axes.lines)
            else (1e-3, 1),
        )
        return self._finish(figure, axes)

    def det(self, by: By = None) -> Figure:
        figure, axes = self._start("false match rate, %", "false non-match rate, %")
        scale = (lambda p: ndtri(np.clip(p / 100, 1e-7, 1 - 1e-7)), lambda z: 100 * ndtr(z))
        for name, curve in self._curves(self._ds.dfm.roc(by), by):
            # A rate of 0 would be drawn at the edge, through rates that no trial has measured.
            measured = (curve.fmr > 0) & (curve.fnmr > 0)
            axes.plot(
                100 * curve.fmr.where(measured), 100 * curve.fnmr, label=_labelled(name, curve)
            )
        axes.set_xscale("function", functions=scale)
        axes.set_yscale("function", functions=scale)
        for axis, ticks in ((axes.xaxis, DET_TICKS), (axes.yaxis, DET_TICKS[2:])):
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set(xlim=DET_TICKS[[0, -1]], ylim=DET_TICKS[[2, -1]])
        return self._finish(figure, axes)

    def distributions(self, config: str | None = None) -> Figure:
        tests, title = self._one(config)
        figure, axes = self._start("score (lower is more alike)", "density")
        tally = tests.take(tests.complete).claims().scores.tally
        edges = np.histogram_bin_edges([*tally.bins.least, *tally.bins.greatest], 60)
        # As in NumPy's histograms, a bar includes its lower edge, and the last one both.
        passed = tally.accepted(np.append(np.nextafter(edges[:-1], -np.inf), edges[-1]))
        for name, side in zip(("genuine", "impostor"), passed, strict=True):
            density = np.diff(side) / max(1, side[-1]) / np.diff(edges)
            axes.stairs(density, edges, fill=True, alpha=0.55, label=f"{name} ({side[-1]:,})")
        axes.set_title(title, fontsize="medium")
        return self._finish(figure, axes)

    def matrix(self, config: str | None = None) -> Figure:
        """Both axes are sorted by subject, so genuine pairs form a diagonal. Grey has no score."""
        require_matrix(self._ds, "this plot")
        tests, title = self._one(config)
        figure, axes = self._start("gallery, by subject", "probes, by subject")
        labels = tests.matrix.labels
        down = np.zeros(len(labels.probes), np.intp)
        down[tests.row] = _cells_by_subject(tests.subject)
        least = partial(
            _least_in_cells, down=down, across=_cells_by_subject(labels.gallery["subject"])
        )
        score = tests.tiles.map(least).reduce(np.minimum)
        extent = 0, len(labels.gallery), max(1, len(tests)), 0
        image = axes.imshow(
            np.ma.masked_invalid(score), aspect="auto", interpolation="nearest", extent=extent
        )
        axes.set(facecolor="0.7")
        axes.set_title(title, fontsize="medium")
        axes.grid(False)
        figure.colorbar(image, label="score (lower is more alike)")
        return figure

    def rank1(self, by: str) -> Figure:
        """Rank-1 against a probe coordinate, such as the pose, with 95% intervals."""
        rates = self._ds.dfm.rank1(by, interval=True)
        if rates.ndim != 2:
            raise InputError("this plot takes one coordinate")
        by = str(rates.dims[1])
        figure, axes = self._start(by.removeprefix("probe_"), "rank-1, %")
        values = rates[by].values
        numeric = values.dtype.kind in "if" and not np.isnan(values).any()
        x = values if numeric else [as_plain_text(spelled(value)) for value in values]
        style = "o" if isinstance(x, list) else "o-"
        for name, rate in self._curves(rates, None):
            (line,) = axes.plot(x, 100 * rate, style, label=_labelled(name, rate))
            axes.vlines(x, 100 * rate.low, 100 * rate.high, line.get_color(), alpha=0.5)
        return self._finish(figure, axes)

    def setting(self, key: str) -> Figure:
        """Rank-1 error against a swept setting. Configs that differ in it alone share a line."""
        rates, settings = self._ds.dfm.rank1(), self._ds.dfm.settings()
        if key not in settings:
            raise InputError(f"no selected config has a setting {key!r}")
        lines: dict[str, list[tuple[Any, str]]] = {}
        for name, row in settings[settings[key].notna()].iterrows():
            lines.setdefault(row.drop(key).to_json(), []).append((row[key], str(name)))
        values = sorted(
            {v for line in lines.values() for v, _ in line}, key=lambda v: (isinstance(v, str), v)
        )
        numeric = not any(isinstance(value, str | bool) for value in values)
        place = {value: value if numeric else n for n, value in enumerate(values)}
        figure, axes = self._start(key, "rank-1 error, %")
        for line in lines.values():
            x, names = zip(*sorted((place[value], name) for value, name in line), strict=True)
            solver, _, rest = names[0].partition("@")
            kept = ",".join(part for part in rest.split(",") if not part.startswith(f"{key}="))
            rate = rates.sel(config=list(names))
            label = _labelled(
                f"{solver}@{kept}".rstrip("@"), rate[int(np.argmin(rate.probes.values))]
            )
            axes.plot(x, 100 - 100 * rate, "o-", label=label)
        axes.set_xticks(list(place.values()), [as_plain_text(v).removesuffix(".0") for v in values])
        return self._finish(figure, axes)

    def pair(self, config: Any = None, probe: Any = None, gallery: Any = None) -> Figure:
        """The template, the target, the target warped back, and the deformation grid."""
        return pair_figure(*pair_pictures(self._ds, config, probe, gallery))

    def faces(self, config: Any = None, most: int = 24) -> Figure:
        """The crops that fit a face worst, as they are matched."""
        accessor = self._ds.dfm
        config = 0 if config is None else config
        worst = accessor.faces(config).dropna(subset="fit").nsmallest(most, "fit")
        if worst.empty:
            raise InputError("no face has a fit: only the aligners `pose` and `upright` measure it")
        rows = -(-len(worst) // SHEET_COLUMNS)
        figure = ShownFigure(figsize=(6.4, 1.4 * rows), layout="constrained")
        for n, face in enumerate(worst.itertuples()):
            image = {"gallery" if face.role == "gallery" else "probe": face.path}
            axes = figure.add_subplot(rows, SHEET_COLUMNS, n + 1)
            axes.imshow(accessor.prepared(config, **image)["picture"], cmap="gray")
            name = "\n".join(textwrap.wrap(face.path[-2 * CAPTION_LENGTH :], CAPTION_LENGTH))
            axes.set_title(f"{as_plain_text(name)}\nfit {face.fit:.2f}", fontsize=6)
            axes.set_axis_off()
        return figure

    def _one(self, config: str | None) -> tuple[Trials, str]:
        one = metrics.pick_config(self._ds, config)
        tests = Trials.of(one).tests()
        finished, pending = coverage_names(one)
        coverage = xr.Dataset({finished: tests.complete.sum(), pending: (~tests.complete).sum()})
        return tests, _labelled(one.config.item(), coverage)

    def _curves(self, found: Any, by: By) -> list[tuple[str, Any]]:
        curves = [(str(name), found.isel(config=n)) for n, name in enumerate(found.config.values)]
        columns = probe_coordinates(self._ds, by)
        parts = []
        for name, curve in curves:
            for places in product(*(range(found.sizes[column]) for column in columns)):
                part = curve.isel(dict(zip(columns, places, strict=True)))
                values = (spelled(part[column].item()) for column in columns)
                parts.append((", ".join([name, *values]), part))
        return parts

    def _start(self, x: str, y: str) -> tuple[Figure, Axes]:
        figure = ShownFigure(figsize=(6.4, 4.4), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=as_plain_text(x), ylabel=y)
        axes.grid(alpha=0.3)
        if self._ds.attrs.get("incomplete"):
            figure.suptitle("incomplete database", color="firebrick", fontsize="medium")
        return figure, axes

    def _finish(self, figure: Figure, axes: Axes) -> Figure:
        axes.legend(fontsize="small")
        return figure
