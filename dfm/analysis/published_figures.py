"""An experiment's figure: curves, or pictures of matches and of the shape model."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dfm.analysis.canvas import as_plain_text
from dfm.analysis.pair_figure import PANELS, ShownFigure, draw_pair, draw_points
from dfm.analysis.plots import pair_pictures
from dfm.analysis.published import OURS, Line, Results
from dfm.data.experiments import Cell, Experiment
from dfm.errors import InputError
from dfm.faces.framing import Side
from dfm.faces.landmarks.graph import TREES
from dfm.faces.transforms import transform_points
from dfm.methods import shapes
from dfm.scoring.projective import NODE, node_means, projective_motion
from dfm.store.schema import Status

AXIS_LABELS = {
    "rank1": "rank-1, %",
    "error": "error, %",
    "energy": "mean energy",
    "time": "relative time",
    "speed": "times as fast",
}
PANEL = 2.4  # inches
MOST_UPRIGHT_LABELS = 12


class Pair(NamedTuple):
    label: str
    ds: xr.Dataset  # of one config, one probe and one gallery image


def draw(experiment: Experiment, results: Results, lines: list[Line]) -> Figure:
    if experiment.figure == "curve":
        figure = _curves(experiment, lines)
    elif experiment.figure == "roc":
        figure = _roc(experiment, results)
    elif experiment.figure == "covariance":
        figure = _covariances(results.selection(next(experiment.own_cells())))
    else:
        pictures = {"warps": _warps, "distortions": _distortions, "landmarks": _landmarks}
        figure = pictures[str(experiment.figure)](list(_pairs(experiment, results)))
    title = as_plain_text(f"After {experiment.source}")
    is_incomplete = any(ds.attrs.get("incomplete") for ds in results.datasets.values())
    figure.suptitle(title + " (incomplete database)" * is_incomplete, fontsize="medium")
    return figure


def _grid(rows: int, columns: int, width: float = PANEL, height: float = PANEL) -> tuple[Any, Any]:
    figure = ShownFigure(figsize=(width * columns, height * rows + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _curves(experiment: Experiment, lines: list[Line]) -> Figure:
    """A panel for each metric, with the methods along it."""
    metrics = [experiment.cell(lines[0].method, each).metric for each in experiment.measures]
    panels = list(dict.fromkeys(metrics))
    labels = list(dict.fromkeys(line.method.label for line in lines))
    figure, (row,) = _grid(1, len(panels), width=5, height=3.6)
    for n, measure in enumerate(experiment.measures):
        axes = row[panels.index(metrics[n])]
        for source in dict.fromkeys(line.source for line in lines):
            own = [line for line in lines if line.source == source]
            axes.plot(
                [labels.index(line.method.label) for line in own],
                [line.numbers[n] for line in own],
                "o-" if source == OURS else "x",
                label=as_plain_text(f"{measure.label}, {source}"),
            )
    for metric, axes in zip(panels, row, strict=True):
        rotation = 90 * (len(labels) > MOST_UPRIGHT_LABELS)
        axes.set_xticks(range(len(labels)), list(map(as_plain_text, labels)), rotation=rotation)
        axes.set_xlabel(as_plain_text(experiment.heading))
        axes.set_ylabel(AXIS_LABELS.get(str(metric), f"{str(metric).upper()}, %"))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return figure


def _labelled_cells(experiment: Experiment) -> Iterator[tuple[str, Cell]]:
    for method, measure in product(experiment.methods, experiment.measures):
        if (cell := experiment.cell(method, measure)).config:
            yield as_plain_text(f"{method.label}, {measure.label}"), cell


def _roc(experiment: Experiment, results: Results) -> Figure:
    figure, ((axes,),) = _grid(1, 1, width=6.4, height=4.4)
    for label, cell in _labelled_cells(experiment):
        if results.chosen(cell).any():
            curve = results.selection(cell).isel(config=0).dfm.roc()
            axes.plot(100 * curve.fmr, 100 * curve.fnmr, label=label)
    axes.set(xlabel="false acceptance, %", ylabel="false rejection, %")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return figure


def _pairs(experiment: Experiment, results: Results) -> Iterator[Pair]:
    """For each cell, its first probe that was matched with its own person, or with another."""
    count = 0
    for label, cell in _labelled_cells(experiment):
        one = results.selection(cell).isel(config=0)
        is_wanted = (one.probe_subject == one.gallery_subject) != cell.impostor
        usable = (is_wanted & (one.status == Status.DONE)).transpose("probe", "gallery")
        for probe, gallery in np.argwhere(usable.values)[:1].tolist():
            count += 1
            yield Pair(label, one.isel(probe=probe, gallery=gallery))
    if not count:
        raise InputError("there is no matched pair to draw: see `dfm status` for failed images")


def _warps(pairs: list[Pair]) -> Figure:
    figure, rows = _grid(len(pairs), len(PANELS))
    for pair, row in zip(pairs, rows, strict=True):
        draw_pair(row, *pair_pictures(pair.ds))
        row[0].set_title(f"{pair.label}\n{PANELS[0]}", fontsize="small")
        for axes, title in zip(row[1:], PANELS[1:], strict=True):
            axes.set_title(title, fontsize="small")
    return figure


def _distortions(pairs: list[Pair]) -> Figure:
    """The grid of the nodes, before and after the projective motion is taken out."""
    figure, rows = _grid(len(pairs), 4)
    for pair, row in zip(pairs, rows, strict=True):
        template, target, field, _ = pair_pictures(pair.ds)
        matched = field[:, ~np.isnan(field[0, :, 0])]
        nodes = node_means(matched[None].astype(np.int16))
        row[0].imshow(template, cmap="gray")
        row[1].imshow(target, cmap="gray")
        grids = nodes[0], (nodes - projective_motion(nodes))[0]
        for axes, moved in zip(row[2:], grids, strict=True):
            y, x = NODE * np.indices(moved.shape[:2]) + np.moveaxis(moved, -1, 0)
            axes.plot(x, y, x.T, y.T, color="black", linewidth=0.4)
            axes.set(aspect="equal", ylim=axes.get_ylim()[::-1])
        titles = f"{pair.label}\ntemplate", "target", "distortion", "less the projective motion"
        for axes, title in zip(row, titles, strict=True):
            axes.set_title(title, fontsize="small")
            axes.set_axis_off()
    return figure


def _covariances(ds: xr.Dataset) -> Figure:
    state = ds.dfm.method().score.state
    if not state:
        raise InputError(f"there is no shape model to draw: it needs {shapes.LEAST_FACES} faces")
    figure, rows = _grid(2, len(Side), width=3.4, height=3)
    for (axis, direction), side in product(enumerate(("vertical", "horizontal")), Side):
        covariance = shapes.model_of(side, state).covariance(axis)
        axes, most = rows[axis, side], np.quantile(np.abs(covariance), 0.995)
        shown = axes.imshow(covariance, cmap="RdBu_r", vmin=-most, vmax=most)
        axes.set_title(f"{side.name.lower()} face, {direction}", fontsize="small")
        axes.set(xticks=[], yticks=[])
        figure.colorbar(shown, shrink=0.7, label="square pixels")
    return figure


def _landmarks(pairs: list[Pair]) -> Figure:
    figure, (row,) = _grid(1, len(pairs), width=3.2, height=3.4)
    for pair, axes in zip(pairs, row, strict=True):
        image: dict[str, NDArray[Any]] = pair.ds.dfm.prepared(probe=0)
        if "landmarks" not in image or "lean" in image:
            raise InputError(
                "landmarks are drawn for a config with init=landmarks,frontalise=false"
            )
        in_frame = transform_points(np.linalg.inv(image["transform"]), image["landmarks"])
        draw_points(axes, image["picture"], in_frame + pair.ds.dfm.method().solver.margin, TREES[0])
        axes.set_title(pair.label, fontsize="small")
    return figure
