"""`ds.dfm.plot`: each method gives a Matplotlib figure that states its coverage."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from dfm.analysis import labelling, metrics
from dfm.analysis.canvas import COLUMN, Canvas, Size, as_plain_text, coverage_of
from dfm.analysis.comparisons import Comparisons, runs_of
from dfm.analysis.coordinates import config_names, coverage_names, require_matrix, with_dimensions
from dfm.analysis.grouping import By, spelled, with_bins
from dfm.analysis.labelling import Names, heading_of
from dfm.analysis.named_metrics import metric_named
from dfm.analysis.pair_figure import PANELS, ShownFigure, draw_pair, pair_figure
from dfm.analysis.setting_grid import in_order
from dfm.analysis.trials import Trials
from dfm.errors import InputError

Config = str | Mapping[str, Any] | None  # its name, or settings that pick it

DET_TICKS = np.array([0.001, 0.1, 1, 5, 20, 50, 90])  # they fit one column's width
SHEET_COLUMNS, CAPTION_LENGTH = 6, 20
MOST_CELLS = 160  # on a side of the matrix, so that each has a pixel. Past it, a block's best shows
MOST_NUMBERED = 11  # columns of a heat map whose cells have room for their figures
MOST_UPRIGHT_LETTERS = 36  # of all the labels under an axis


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


def _set_ticks(axes: Axes, places: Sequence[Any], labels: Sequence[str]) -> None:
    is_crowded = len(labels) * max(map(len, labels)) > MOST_UPRIGHT_LETTERS
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(places, list(map(as_plain_text, labels)), **slant)  # type: ignore[arg-type]


def _with_bars(canvas: Canvas, x: Any, rates: xr.DataArray, *named: Any, **usual: Any) -> None:
    line = canvas.line(x, 100 * rates, *named, **usual)
    if "low" in rates.coords:
        ends = 100 * rates.low, 100 * rates.high
        canvas.axes.vlines(x, *ends, line.get_color(), alpha=0.5, linewidth=line.get_linewidth())
        for end in ends:  # so that bars which overlap can be told apart
            canvas.axes.scatter(x, end, marker="_", color=line.get_color())


class Plots:
    """What `ds.dfm.plot` offers. Each method returns a Matplotlib figure.

    A figure follows your `rcParams`, and is one column wide unless those say otherwise.
    """

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = with_dimensions(ds)

    def cmc(
        self,
        ranks: int | None = 50,
        by: By = None,
        *,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """Rank-k against k, with a curve for each config.

        Parameters
        ----------
        ranks
            The last k.
        by
            Probe columns, each of whose values gets a curve.
        labels
            Your name for each config to show, in your order.
        ax, figsize
            Axes of yours to draw in, or the size of a new figure in inches.
        **style
            Keywords for Matplotlib's `plot`, `stairs` or `imshow`.

        Examples
        --------
        >>> ds.dfm.plot.cmc(5, labels={"p2dw-fose": "Ours"}, linewidth=2).savefig("cmc.pdf")
        """
        canvas = Canvas("rank", "identified, %", ax, figsize)
        for name, curve in self._curves(lambda ds, by: ds.dfm.cmc(ranks, by), by, labels):
            canvas.line(curve["rank"], 100 * curve, name, coverage_of(curve), style)
        canvas.axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        return self._finish(canvas)

    def distractors(
        self,
        ranks: Sequence[int] = (1, 10),
        *,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """Rank-k against the number of distractors.

        Parameters
        ----------
        ranks
            The values of k.
        labels, ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.isel(probe=slice(8)).dfm.plot.distractors([1]).savefig("distractors.pdf")
        """
        canvas = Canvas("distractors", "identified, %", ax, figsize)
        for name, curves in self._curves(
            lambda ds, _: ds.dfm.rank_by_distractors(ranks), None, labels
        ):
            for curve in curves:
                own = f"{name}, rank-{curve['rank'].item()}"
                canvas.line(curve.distractors, 100 * curve, own, coverage_of(curve), style)
        canvas.axes.set_xscale("symlog", linthresh=10)  # so that 0 has a place
        return self._finish(canvas)

    def roc(
        self,
        by: By = None,
        *,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """The true match rate against the false match rate.

        Parameters
        ----------
        by
            Probe columns, each of whose values gets a curve.
        labels, ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.roc().savefig("roc.pdf")
        """
        canvas = Canvas("false match rate", "true match rate, %", ax, figsize)
        for name, curve in self._curves(lambda ds, by: ds.dfm.roc(by), by, labels):
            rates = curve.fmr.where(curve.fmr > 0), 100 - 100 * curve.fnmr
            canvas.line(*rates, name, coverage_of(curve), style)
        has_points = any(np.isfinite(line.get_xdata()).any() for line in canvas.axes.lines)
        canvas.axes.set(xscale="log", xlim=(None if has_points else 1e-3, 1))
        return self._finish(canvas)

    def det(
        self,
        by: By = None,
        *,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """The two error rates against each other, on the scale of normal deviates.

        Parameters
        ----------
        by
            Probe columns, each of whose values gets a curve.
        labels, ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.det(by="yaw").savefig("det.pdf")
        """
        canvas = Canvas("false match rate, %", "false non-match rate, %", ax, figsize)
        axes, least = canvas.axes, np.array([1.0, 1.0])
        for name, curve in self._curves(lambda ds, by: ds.dfm.roc(by), by, labels):
            # A rate of 0 would be drawn at the edge, through rates that no trial has measured.
            is_measured = ((curve.fmr > 0) & (curve.fnmr > 0)).values
            rates = 100 * np.array([curve.fmr, curve.fnmr])[:, is_measured]
            least = np.minimum(least, rates.min(axis=1, initial=100))
            own = name if is_measured.any() or curve.fmr.isnull().all() else f"{name}: no errors"
            canvas.line(rates[0], rates[1], own, coverage_of(curve), style)
        scale = (lambda p: ndtri(np.clip(p / 100, 1e-7, 1 - 1e-7)), lambda z: 100 * ndtr(z))
        axes.set_xscale("function", functions=scale)
        axes.set_yscale("function", functions=scale)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(DET_TICKS, [f"{tick:g}" for tick in DET_TICKS])
        axes.set(xlim=(0.8 * least[0], 95), ylim=(0.8 * least[1], 95))
        return self._finish(canvas)

    def distributions(
        self,
        config: Config = None,
        *,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """Histograms of one config's genuine and impostor scores.

        Parameters
        ----------
        config
            Its name, or settings that pick it, such as `{"delta": 3}`.
        ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.distributions("p2dw-fose").savefig("scores.pdf")
        """
        canvas = Canvas("score (lower is more alike)", "density", ax, figsize)
        tests = self._tests(config, canvas)
        tally = tests.take(tests.complete).claims().scores.tally
        edges = np.histogram_bin_edges([*tally.bins.least, *tally.bins.greatest], 60)
        # As in NumPy's histograms, a bar includes its lower edge, and the last one both.
        passed = tally.accepted(np.append(np.nextafter(edges[:-1], -np.inf), edges[-1]))
        looks: dict[str, dict[str, Any]] = {
            "genuine": {"fill": True, "alpha": 0.55},
            "impostor": {},
        }
        for (name, look), side in zip(looks.items(), passed, strict=True):
            density = np.diff(side) / max(1, side[-1]) / np.diff(edges)
            canvas.name(
                canvas.axes.stairs(density, edges, **look | style), f"{name} ({side[-1]:,})"
            )
        return self._finish(canvas)

    def matrix(
        self,
        config: Config = None,
        *,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """One config's scores. Both axes are sorted by subject, so genuine pairs form a diagonal.

        Parameters
        ----------
        config
            Its name, or settings that pick it, such as `{"delta": 3}`.
        ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.matrix("p2dw-fose", cmap="gray").savefig("matrix.pdf")
        """
        require_matrix(self._ds, "this plot")
        canvas = Canvas("gallery, by subject", "probes, by subject", ax, figsize)
        tests = self._tests(config, canvas)
        labels = tests.matrix.labels
        down = np.zeros(len(labels.probes), np.intp)
        down[tests.row] = _cells_by_subject(tests.subject)
        least = partial(
            _least_in_cells, down=down, across=_cells_by_subject(labels.gallery["subject"])
        )
        extent = 0, len(labels.gallery), max(1, len(tests)), 0
        score = tests.tiles.map(least).reduce(np.minimum)
        canvas.picture(score, "score (lower is more alike)", {"extent": extent} | style)
        return self._finish(canvas)

    def metric(
        self,
        by: By,
        metric: str = "rank1",
        *,
        interval: bool = True,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """A metric against one probe column, such as the pose, or against its bins.

        Parameters
        ----------
        by
            The column, or its bins as in `{"yaw": [-90, 0, 90]}`.
        metric
            Such as "rank1", "error", "eer" or "fnmr@0.001".
        interval
            Whether to draw 95% intervals.
        labels, ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.metric("yaw", "eer").savefig("eer.pdf")
        """
        named, (_, columns) = metric_named(metric), with_bins(self._ds, by)
        if len(columns) != 1:
            raise InputError("this plot takes one coordinate; `heatmap` takes two")
        canvas = Canvas(heading_of(columns[0]), f"{named.heading}, %", ax, figsize)
        for name, rates in self._curves(
            lambda ds, _: named.of(ds, by, interval=interval), None, labels
        ):
            x, usual = rates[columns[0]].values, {}
            if x.dtype.kind not in "iuf" or np.isnan(x).any():
                _set_ticks(canvas.axes, range(len(x)), list(map(spelled, x)))
                is_ordered = columns[0].endswith("_bins")
                x, usual = np.arange(len(x)), {} if is_ordered else {"linestyle": "none"}
            _with_bars(canvas, x, rates, name, coverage_of(rates), style, **usual)
        return self._finish(canvas)

    def rank1(self, by: By, **options: Any) -> Figure:
        """Rank-1 against one probe column.

        Parameters
        ----------
        by, **options
            As for `metric`.

        Examples
        --------
        >>> ds.dfm.plot.rank1("yaw").savefig("rank1.pdf")
        """
        return self.metric(by, "rank1", **options)

    def setting(
        self,
        key: str,
        metric: str = "error",
        *,
        interval: bool = False,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """A metric against a swept setting. Configs that differ in it alone share a line.

        Parameters
        ----------
        key
            The setting.
        metric
            Such as "rank1", "error", "eer" or "fnmr@0.001".
        interval
            Whether to draw 95% intervals.
        ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> grid = dfm.run(faces, "grid.zarr", settings={"delta": [0, 3]}, quiet=True)
        >>> grid.dfm.plot.setting("delta", "eer").savefig("delta.pdf")
        """
        named, settings = metric_named(metric), self._ds.dfm.settings()
        if key not in settings:
            raise InputError(f"no selected config has a setting {key!r}")
        own = settings[key].dropna()
        ds = self._ds.sel(config=list(own.index))
        rates, others = named.of(ds, interval=interval), labelling.differences(ds)
        assert others is not None
        others, values = others.drop(columns=key, errors="ignore"), in_order(own)
        is_numeric = not any(isinstance(value, str | bool) for value in values)
        place = {value: value if is_numeric else n for n, value in enumerate(values)}
        lines: dict[str, list[tuple[float, str]]] = {}
        for name, value in own.items():
            words = labelling.in_words(others.loc[str(name)])  # type: ignore[arg-type]
            lines.setdefault(words, []).append((place[value], str(name)))
        canvas = Canvas(key, f"{named.heading}, %", ax, figsize)
        for words, points in lines.items():
            x, names = zip(*sorted(points), strict=True)
            line = rates.sel(config=list(names))
            fewest = line[int(np.argmin(line[coverage_names(ds)[0]].values))]
            _with_bars(
                canvas, x, line, words or names[0].partition("@")[0], coverage_of(fewest), style
            )
        if not is_numeric or len(values) <= MOST_NUMBERED:
            _set_ticks(canvas.axes, list(place.values()), list(map(labelling.value_text, values)))
        return self._finish(canvas)

    def heatmap(
        self,
        by: By,
        metric: str = "rank1",
        config: Config = None,
        *,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """One config's metric over two probe columns.

        Parameters
        ----------
        by
            The two columns. The first runs across, and the second upwards.
        metric
            Such as "rank1", "error", "eer" or "fnmr@0.001".
        config
            Its name, or settings that pick it, such as `{"delta": 3}`.
        ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.heatmap(["yaw", "pitch"], config="p2dw-fose").savefig("poses.pdf")
        """
        named, name = metric_named(metric), labelling.chosen_config(self._ds, config)
        rates = named.of(self._ds.sel(config=name), by)
        if rates.ndim != 2:
            raise InputError("a heat map takes two columns, such as by=['pan', 'tilt']")
        across, upwards = map(str, rates.dims)
        canvas = Canvas(heading_of(across), heading_of(upwards), ax, figsize)
        canvas.title(labelling.short_names(self._ds)[name], coverage_of(rates))
        is_numbered = rates.sizes[across] <= MOST_NUMBERED
        style = {"origin": "lower"} | style
        if rates.min() == rates.max() and "norm" not in style:  # or the scale would pass 100
            style = {"vmin": 0, "vmax": 100} | style
        canvas.picture(100 * rates.values.T, f"{named.heading}, %", style, numbered=is_numbered)
        ticks = [list(map(spelled, rates[side].values)) for side in (across, upwards)]
        _set_ticks(canvas.axes, range(len(ticks[0])), ticks[0])
        canvas.axes.set_yticks(range(len(ticks[1])), list(map(as_plain_text, ticks[1])))
        return self._finish(canvas)

    def time(
        self,
        metric: str = "rank1",
        *,
        seconds: Mapping[str, float] | None = None,
        interval: bool = False,
        labels: Names | None = None,
        ax: Axes | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """A metric against the time of a pair, with a point for each config.

        Parameters
        ----------
        metric
            Such as "rank1", "error", "eer" or "fnmr@0.001".
        seconds
            The time of a pair for some configs. The others are timed here, by
            `ds.dfm.pair_seconds`.
        interval
            Whether to draw 95% intervals.
        labels, ax, figsize, **style
            As for `cmc`.

        Examples
        --------
        >>> ds.dfm.plot.time("eer").savefig("time.pdf")
        """
        named, given = metric_named(metric), seconds or {}
        canvas = Canvas("ms a pair, on one core", f"{named.heading}, %", ax, figsize)
        for name, rate in self._curves(lambda ds, _: named.of(ds, interval=interval), None, labels):
            config = rate.config.item()
            taken = given[config] if config in given else self._ds.dfm.pair_seconds(config)
            point = rate.expand_dims("point")
            _with_bars(
                canvas, [1e3 * taken], point, name, coverage_of(rate), style, linestyle="none"
            )
        times = np.concatenate([np.ravel(line.get_xdata()) for line in canvas.axes.lines])
        if np.max(times) > 10 * np.min(times):
            canvas.axes.set_xscale("log")
            canvas.axes.xaxis.set_major_formatter("{x:g}")
        return self._finish(canvas)

    def pair(
        self,
        config: Any = None,
        probe: Any = None,
        gallery: Any = None,
        *,
        ax: Sequence[Axes] | None = None,
        figsize: Size | None = None,
    ) -> Figure:
        """One match: the template, the target, the target warped back, and the grid.

        Parameters
        ----------
        config, probe, gallery
            Each one's label or its position.
        ax, figsize
            Four axes of yours to draw in, or the size of a new figure in inches.

        Examples
        --------
        >>> ds.dfm.plot.pair("p2dw-fose", "0000-1.png", "0000-0.png").savefig("warp.pdf")
        """
        pictures = pair_pictures(self._ds, config, probe, gallery)
        if ax is None:
            return pair_figure(*pictures, figsize=figsize)
        panels = _several(ax, len(PANELS))
        draw_pair(panels, *pictures)
        return panels[0].get_figure(root=True)  # type: ignore[no-any-return]

    def faces(
        self,
        config: Any = None,
        most: int = 24,
        *,
        ax: Sequence[Axes] | None = None,
        figsize: Size | None = None,
        **style: Any,
    ) -> Figure:
        """The crops that fit a face worst, as they are matched.

        Parameters
        ----------
        config
            Its name or its position. By default it is the first.
        most
            How many crops to draw.
        ax, figsize
            So many axes of yours to draw in, or the size of a new figure in inches.
        **style
            Keywords for Matplotlib's `imshow`.

        Examples
        --------
        >>> ds.dfm.plot.faces(most=6).savefig("crops.pdf")
        """
        accessor = self._ds.dfm
        config = 0 if config is None else config
        worst = accessor.faces(config).dropna(subset="fit").nsmallest(most, "fit")
        if worst.empty:
            raise InputError("no face has a fit: only the aligners `pose` and `upright` measure it")
        if ax is None:
            rows = -(-len(worst) // SHEET_COLUMNS)
            size = figsize or (2 * COLUMN[0], 1.5 * rows)
            panels = np.ravel(ShownFigure(size, layout="constrained").subplots(rows, SHEET_COLUMNS))
        else:
            panels = _several(ax, most)
        for axes in panels:
            axes.set_axis_off()
        for axes, face in zip(panels, worst.itertuples(), strict=False):
            image = {"gallery" if face.role == "gallery" else "probe": face.path}
            axes.imshow(accessor.prepared(config, **image)["picture"], **{"cmap": "gray"} | style)
            name = "\n".join(textwrap.wrap(face.path[-2 * CAPTION_LENGTH :], CAPTION_LENGTH))
            axes.set_title(f"{as_plain_text(name)}\nfit {face.fit:.2f}", fontsize="x-small")
        return panels[0].get_figure(root=True)  # type: ignore[no-any-return]

    def _tests(self, config: Config, canvas: Canvas) -> Trials:
        """Of one config, which the canvas then has as its title."""
        name = labelling.chosen_config(self._ds, config)
        one = metrics.pick_config(self._ds, name)
        tests, (finished, pending) = Trials.of(one).tests(), coverage_names(one)
        coverage = xr.Dataset({finished: tests.complete.sum(), pending: (~tests.complete).sum()})
        canvas.title(labelling.short_names(self._ds)[name], coverage_of(coverage))
        return tests

    def _curves(
        self, compute: Callable[[xr.Dataset, By], Any], by: By, labels: Names | None
    ) -> Iterator[tuple[str, Any]]:
        """The figures of each config and group, with their name."""
        ds, columns = with_bins(labelling.in_users_order(self._ds, labels), by)
        found, names = compute(ds, columns), labels or labelling.short_names(ds)
        is_named = len(names) > 1 or labels or not columns
        for name in config_names(ds):
            for places in product(*(range(found.sizes[column]) for column in columns)):
                part = found.sel(config=name).isel(dict(zip(columns, places, strict=True)))
                words = [f"{heading_of(c)} {spelled(part[c].item())}" for c in columns]
                if not columns or any(part[count].any() for count in coverage_names(ds)):
                    yield ", ".join([names[name], *words] if is_named else words), part

    def _finish(self, canvas: Canvas) -> Figure:
        return canvas.finish(is_incomplete=bool(self._ds.attrs.get("incomplete")))


def _several(given: Any, count: int) -> Any:
    if np.size(given) != count:
        raise InputError(f"this plot has {count} panels, so `ax` must be as many axes")
    return np.ravel(given)
