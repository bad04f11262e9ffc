"""Where a plot is drawn, and how its lines are told apart: in the user's style, and in grey too."""

import textwrap
from collections.abc import Mapping
from itertools import count
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray

from dfm.analysis.pair_figure import ShownFigure
from dfm.data.images import LUMA
from dfm.errors import InputError

Size = tuple[float, float]

COLUMN: Size = (3.5, 2.7)  # inches: one column of a two-column paper
# Their lengths share no factor with each other, nor both with Matplotlib's ten colours.
DASHES, MARKERS = ("-", "--", "-.", ":"), ("o", "s", "^", "D", "v", "x", "P")
MOST_MARKERS = 12  # on one line
LETTERS_PER_INCH = 13  # of a legend's text, at the default size
MOST_LINES_INSIDE, MOST_LETTERS_INSIDE = (
    4,
    20,
)  # a larger legend would hide curves, so it goes below


def as_plain_text(label: object) -> str:
    """Users' names stay text: not mathematics between dollars, nor hidden for a leading `_`."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def coverage_of(found: Any) -> str:
    unit = "pairs" if hasattr(found, "pairs") else "probes"
    finished, pending = (int(np.sum(found[name])) for name in (unit, f"pending_{unit}"))
    return f"{finished:,} {unit}" + f", {pending:,} pending" * bool(pending)


class Canvas:
    def __init__(self, x: str, y: str, ax: Axes | None, figsize: Size | None) -> None:
        if ax is not None and figsize is not None:
            raise InputError("give only one of ax and figsize")
        is_sized = list(mpl.rcParams["figure.figsize"]) != mpl.rcParamsDefault["figure.figsize"]
        self._may_grow = ax is None and figsize is None
        if ax is None:
            size = figsize or (None if is_sized else COLUMN)
            ax = ShownFigure(figsize=size, layout="constrained").subplots()
        self.axes, self._numbers = ax, count(len(ax.lines))
        self._entries: list[tuple[Any, str, str]] = []
        ax.set(xlabel=as_plain_text(x), ylabel=as_plain_text(y))

    @property
    def figure(self) -> Figure:
        root = self.axes.get_figure(root=True)
        assert root is not None
        return root

    def line(
        self,
        x: ArrayLike,
        y: ArrayLike,
        name: str,
        coverage: str,
        style: Mapping[str, Any],
        **usual: Any,
    ) -> Line2D:
        """The user's `style` comes first, then their cycle of properties, then ours."""
        number, points = next(self._numbers), int(np.isfinite(np.asarray(y, float)).sum())
        ours = {"linestyle": DASHES[number % len(DASHES)], "marker": MARKERS[number % len(MARKERS)]}
        ours = {key: ours[key] for key in ours.keys() - mpl.rcParams["axes.prop_cycle"].keys}
        sizes = {"markersize": 0.7 * mpl.rcParams["lines.markersize"]}
        sizes |= {"markevery": (0.03 * number % 0.15, 0.15)} if points > MOST_MARKERS else {}
        options: dict[str, Any] = ours | sizes | usual | normalize_kwargs(dict(style), Line2D)
        name = options.pop("label", name)
        (line,) = self.axes.plot(x, y, **options)
        self.name(line, name, coverage)
        return line

    def picture(
        self, values: NDArray[Any], label: str, style: Mapping[str, Any], *, numbered: bool = False
    ) -> None:
        """With a colour bar. Cells without a value are hatched, as no shade could be in grey."""
        usual = {"aspect": "auto", "interpolation": "nearest"}
        shown = np.ma.masked_invalid(values)
        image = self.axes.imshow(shown, **usual | dict(style))  # type: ignore[arg-type]
        self.axes.patch.set(hatch="////", hatchcolor="0.75")
        self.axes.grid(False)
        self.figure.colorbar(image, ax=self.axes, label=label)
        for (y, x), value in np.ma.ndenumerate(shown) if numbered else ():
            is_dark = np.dot(image.to_rgba(value)[:3], LUMA) < 0.5
            look = {"color": "white" if is_dark else "black", "fontsize": "x-small"}
            self.axes.text(x, y, f"{value:.0f}", ha="center", va="center", **look)  # type: ignore[arg-type]

    def name(self, artist: Any, name: str, coverage: str = "") -> None:
        self._entries.append((artist, name, coverage))

    def title(self, name: str, coverage: str) -> None:
        self.axes.set_title(self._wrapped(f"{name} ({coverage})"), fontsize="small")

    def finish(self, *, is_incomplete: bool) -> Figure:
        """A coverage that all lines share is given once."""
        if is_incomplete:
            self.axes.set_title("incomplete database", loc="right", color="firebrick", size="small")
        coverages = {coverage for *_, coverage in self._entries}
        shared = coverages.pop() if len(coverages) == 1 else None
        for artist, name, own in self._entries:
            artist.set_label(self._wrapped(name if shared is not None else f"{name} ({own})"))
        if self._entries:
            self._legend(shared)
        return self.figure

    def _wrapped(self, text: str) -> str:
        inches = self.axes.get_position(original=True).width * self.figure.get_figwidth()
        width = max(20, int(LETTERS_PER_INCH * inches))
        return as_plain_text(textwrap.fill(text, width, break_on_hyphens=False))

    def _legend(self, title: str | None) -> None:
        is_sized = mpl.rcParams["legend.fontsize"] != mpl.rcParamsDefault["legend.fontsize"]
        size = None if is_sized else "small"
        options: dict[str, Any] = {"title": title or None, "fontsize": size, "title_fontsize": size}
        labels = [artist.get_label() for artist, *_ in self._entries]
        lines = [line for text in labels for line in text.splitlines() or [""]]
        longest = max(map(len, lines))
        if not self._may_grow or (
            len(lines) <= MOST_LINES_INSIDE and longest <= MOST_LETTERS_INSIDE
        ):
            self.axes.legend(**options)
            return
        columns = max(1, int(LETTERS_PER_INCH * self.figure.get_figwidth()) // (longest + 6))
        legend = self.figure.legend(loc="outside lower center", ncols=columns, **options)
        inches = legend.get_window_extent().height / self.figure.dpi
        self.figure.set_figheight(self.figure.get_figheight() + inches)
