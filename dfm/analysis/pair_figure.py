"""A picture of one match."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

GRID_LINES = 20
SHOWN_PIXELS = 520  # across, at least: a figure of one column would be tiny on a screen
PANELS = ("template", "target", "target, warped back", "deformation")


class ShownFigure(Figure):
    """A figure that a notebook displays without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=max(self.dpi, SHOWN_PIXELS / self.get_figwidth()))
        return file.getvalue()


def pair_figure(
    template: NDArray[Any],
    target: NDArray[Any],
    field: NDArray[np.float32],
    margin: int,
    figsize: tuple[float, float] | None = None,
) -> Figure:
    """The template, the target, the target warped back, and the template's grid on the target."""
    figure = ShownFigure(figsize=figsize or (7, 2.3), layout="constrained")
    draw_pair(figure.subplots(1, len(PANELS)), template, target, field, margin)
    return figure


def draw_pair(
    row: Sequence[Axes],
    template: NDArray[Any],
    target: NDArray[Any],
    field: NDArray[np.float32],
    margin: int,
) -> None:
    rows, columns = np.indices(field.shape[:2], np.float32)
    y, x = rows + field[..., 0] + margin, columns + field[..., 1] + margin
    warped = cv2.remap(
        target.astype(np.float32), np.nan_to_num(x), np.nan_to_num(y), cv2.INTER_LINEAR
    )
    images = template, target, np.where(np.isnan(x), np.nan, warped), target
    for axes, title, image in zip(row, PANELS, images, strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_title(title, fontsize="medium")
        axes.set_axis_off()
    step = max(1, round(max(x.shape) / GRID_LINES))
    axes.plot(x[:, ::step], y[:, ::step], x[::step].T, y[::step].T, color="gold", linewidth=0.7)


def points_figure(pixels: NDArray[Any], points: NDArray[Any], edges: NDArray[Any]) -> Figure:
    """Points (n, 2) on their face, joined by `edges` (m, 2)."""
    figure = Figure(figsize=(5, 5))
    draw_points(figure.add_axes((0, 0, 1, 1)), pixels, points, edges)
    return figure


def draw_points(
    axes: Axes, pixels: NDArray[Any], points: NDArray[Any], edges: NDArray[Any]
) -> None:
    axes.imshow(pixels, cmap="gray")
    axes.plot(*points[edges].T, color="tab:cyan", linewidth=0.6)
    axes.plot(*points.T, ".", color="tab:orange", markersize=4)
    (x, y), half = points.mean(axis=0), 0.8 * np.ptp(points, axis=0).max()
    axes.set(xlim=(x - half, x + half), ylim=(y + half, y - half))
    axes.set_axis_off()
