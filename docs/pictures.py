"""Draws the manual's pictures from rendered heads, into `docs/pictures/`."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

import dfm
from dfm.analysis.pair_figure import draw_pair
from dfm.synthetic.heads import Head, Pose

FOLDER = Path(__file__).with_name("pictures")
DOTS_AN_INCH = 150
GALLERY, PROBE, STRANGER = "0000-0.png", "0000-3.png", "0001-0.png"
SOLVERS = ("none", "p2dw", "p2dw-fose", "block", "rgt")


def preparation(ds: xr.Dataset, heads: Path) -> Figure:
    """Each step from a photograph to descriptors, for a gallery image and a probe."""
    figure = Figure(figsize=(6, 4.6), layout="constrained")
    boxes = ds.dfm.faces().set_index("path")
    images = {"gallery": GALLERY, "probe": PROBE}
    for (photograph, crop, features), (role, name) in zip(
        figure.subplots(2, 3), images.items(), strict=True
    ):
        prepared = ds.dfm.prepared(**{role: name})
        x, y, width, height = boxes.loc[name, ["x", "y", "w", "h"]]
        photograph.imshow(Image.open(heads / name), cmap="gray", vmin=0, vmax=255)
        photograph.add_patch(Rectangle((x, y), width, height, fill=False, color="gold"))
        photograph.set_title(f"{role} image and box", fontsize="medium")
        crop.imshow(prepared["picture"], cmap="gray", vmin=0, vmax=255)
        crop.set_title("turned to the front", fontsize="medium")
        channels = prepared["descriptors"][..., :3].astype(float)
        features.imshow(np.clip(0.5 + channels / (5 * channels.std()), 0, 1))
        features.set_title("three channels of SIFT", fontsize="medium")
    for axes in figure.axes:
        axes.set_axis_off()
    return figure


def two_people(ds: xr.Dataset) -> Figure:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    people = {"The same person": GALLERY, "Another person": STRANGER}
    for part, (title, gallery) in zip(figure.subfigures(2), people.items(), strict=True):
        ds.dfm.plot.pair(probe=PROBE, gallery=gallery, ax=part.subplots(1, 4))
        score = ds.score.sel(probe=PROBE, gallery=gallery).values.item()
        part.suptitle(f"{title}: a score of {score:.1f}", fontweight="bold")
    return figure


def solvers() -> Figure:
    """Faces are left turned, so that the solvers have all the work to do."""
    front, turned = (Head(0).render(pose) for pose in (Pose(), Pose(yaw=10, pitch=4, roll=5)))
    figure = Figure(figsize=(7, 2.1 * len(SOLVERS)), layout="constrained")
    for part, solver in zip(figure.subfigures(len(SOLVERS)), SOLVERS, strict=True):
        found = dfm.match(
            front.pixels,
            turned.pixels,
            solver,
            settings={"align": False, "side": "full"},
            template_box=front.box,
            target_box=turned.box,
        )
        template, target = found.template, found.target
        draw_pair(part.subplots(1, 4), template.picture, target.picture, found.field, target.margin)
        part.suptitle(solver, fontweight="bold")
    return figure


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        faces = dfm.rendered_heads(Path(scratch, "heads"))
        both = dfm.run(faces, Path(scratch, "run.zarr"), solver=["p2dw-fose", "none"], quiet=True)
        ds = both.sel(config=["p2dw-fose"])
        labels = {"none": "Rigid", "p2dw-fose": "Warped"}
        swept = {"descriptor": ["sift", "edges"], "warp_range": [0, 2], "frontalise": False}
        ablation = dfm.run(faces, Path(scratch, "ablation.zarr"), settings=swept, quiet=True)
        figures = {
            "preparation": preparation(ds, faces.parent),
            "two-people": two_people(ds),
            "solvers": solvers(),
            "pair": ds.dfm.plot.pair(probe=PROBE, gallery=GALLERY),
            "eer": both.dfm.plot.metric("yaw", "eer", labels=labels, interval=False),
            "det": ablation.dfm.plot.det(),
        }
    for name, figure in figures.items():
        figure.savefig(FOLDER / f"{name}.png", dpi=DOTS_AN_INCH)


if __name__ == "__main__":
    main()
