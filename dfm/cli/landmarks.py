"""The command that trains the sparse face model, and locates its points."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dfm.cli.options import Data, parse_box
from dfm.cli.sweeps import SOME_FAILED
from dfm.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def landmarks(
    source: Annotated[
        str, Argument(metavar="SOURCE|MODEL.npz", help="Frontal faces to train on, or a model.")
    ],
    target: Annotated[
        Path | None, Argument(metavar="[IMAGE|MANIFEST.csv]", help="Where to locate the points.")
    ] = None,
    data: Data = None,
    save: Annotated[Path | None, Option(metavar="MODEL.npz", help="Keep the model.")] = None,
    box: Annotated[str | None, Option(metavar="X,Y,W,H", help="The image's face box.")] = None,
    draw: Annotated[Path | None, Option(help="A new folder for a picture of each face.")] = None,
) -> None:
    """Locate 92 points on faces, and print them as CSV."""
    import csv
    import sys

    from dfm.analysis.export import as_text
    from dfm.api import points
    from dfm.errors import ImageError

    if target is None and (draw or box or not save):
        raise InputError("name an image or a manifest to locate points in, or only --save a model")
    many, corners = target is not None and target.suffix.lower() in TABLE_SUFFIXES, parse_box(box)
    if many and box:
        raise InputError("--box is for one image: a manifest has its own boxes")
    for path in (save, draw):
        if path is not None and path.exists():
            raise InputError(f"{path} exists already")
    model = points.landmarks(source, data=data)
    if save is not None:
        model.save(save)
    if target is None:
        return

    found: Any = ((e.label, e.path, table) for e, table in model.locate_all(target))
    writer, failed = csv.writer(sys.stdout, lineterminator="\n"), False
    if not many:
        found = [(str(target), target, model.locate(target, corners))]
    for n, (label, path, table) in enumerate(found):
        if n == 0:
            writer.writerow(["path", "point", "x", "y", "part", "name"])
        if isinstance(table, ImageError):
            typer.echo(f"{label}: {table}", err=True)
            failed = True
            continue
        writer.writerows((as_text(label), *row) for row in table.round(2).itertuples())
        if draw is not None:
            draw.mkdir(parents=True, exist_ok=True)
            model.figure(path, table).savefig(draw / f"{n:04}-{path.stem}.png")
    if failed:
        raise typer.Exit(SOME_FAILED)
