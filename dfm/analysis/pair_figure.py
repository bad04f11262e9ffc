"""A picture of one match."""

import io
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

GRID_LINES = 20


class ShownFigure(Figure):
    """A figure that a notebook displays without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def pair_figure(
    template: NDArray[Any], target: NDArray[Any], field: NDArray[np.float32], margin: int
) -> Figure:
    """The template, the target, the target warped back, and the template's grid on the target."""
    rows, columns = np.indices(field.shape[:2], np.float32)
    y, x = rows + field[..., 0] + margin, columns + field[..., 1] + margin
    warped = cv2.remap(
        target.astype(np.float32), np.nan_to_num(x), np.nan_to_num(y), cv2.INTER_LINEAR
    )
    panels = {
        "template": template,
        "target": target,
        "target, warped back": np.where(np.isnan(x), np.nan, warped),
        "deformation": target,
    }
    figure = ShownFigure(figsize=(11, 3.8), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_title(title)
        axes.set_axis_off()
    step = max(1, round(max(x.shape) / GRID_LINES))
    axes.plot(x[:, ::step], y[:, ::step], x[::step].T, y[::step].T, color="gold", linewidth=0.7)
    return figure


def points_figure(pixels: NDArray[Any], points: NDArray[Any], edges: NDArray[Any]) -> Figure:
    """Points (n, 2) on their face, joined by `edges` (m, 2)."""
    figure = Figure(figsize=(5, 5))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels, cmap="gray")
    axes.plot(*points[edges].T, color="tab:cyan", linewidth=0.6)
    axes.plot(*points.T, ".", color="tab:orange", markersize=4)
    (x, y), half = points.mean(axis=0), 0.8 * np.ptp(points, axis=0).max()
    axes.set(xlim=(x - half, x + half), ylim=(y + half, y - half))
    axes.set_axis_off()
    return figure
