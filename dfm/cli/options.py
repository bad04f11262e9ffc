"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from dfm.data.names import from_system
from dfm.errors import InputError

StoreArgument = Annotated[str, Argument(metavar="STORE", help="A store made by `dfm run`.")]
Preset = Annotated[
    str | None,
    Option(help="`paper` gives the published method, and a protocol's name its experiment."),
]
SOURCE_HELP = "A manifest, a protocol's name or file, or a folder of people."
SourceArgument = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
Data = Annotated[
    str | None,
    Option(metavar="FOLDER", help="A protocol's images, or where a manifest's paths start."),
]
Pattern = Annotated[str | None, Option(help="File names with fields, like '{subject}_{pose}'.")]
Gallery = Annotated[
    list[str] | None, Option(metavar="FIELD=V[,V...]", help="Which of a folder's images to enrol.")
]
Faces = Annotated[str | None, Option(metavar="FILE", help="A table of face boxes or eyes.")]
Detect = Annotated[
    bool | None,
    Option("--detect/--no-detect", help="Search for faces that have no box or eyes, or do not."),
]
Pairs = Annotated[
    str | None, Option(metavar="FILE", help="A table of the only pairs: gallery, probe and fold.")
]
Workers = Annotated[int | None, Option(help="Local workers; by default one for each core.")]
Cluster = Annotated[
    str | None,
    Option(
        metavar="PROFILE|ADDRESS", help="slurm, pbs, sge, lsf, a profile's file or a scheduler."
    ),
]
Device = Annotated[str, Option(metavar="cpu|cuda", help="With cuda, each worker takes one GPU.")]
MaxTime = Annotated[str | None, Option(metavar="TIME", help="Stop after so long, like 1h30m.")]
Patience = Annotated[str, Option(metavar="TIME", help="Stop after so long without any worker.")]


def assignments(option: str, texts: list[str] | None) -> dict[str, list[str]]:
    """`KEY=V[,V...]` options. Repeating a key adds to its values."""
    found: dict[str, list[str]] = {}
    for text in texts or []:
        key, equals, values = from_system(text).partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} {text!r} must look like KEY=VALUE[,VALUE...]")
        found.setdefault(key.strip(), []).extend(value.strip() for value in values.split(","))
    return found


def parse_box(text: str | None) -> tuple[float, float, float, float] | None:
    if text is None:
        return None
    try:
        x, y, width, height = map(float, text.split(","))
    except ValueError as error:
        raise InputError(f"a face box is X,Y,W,H in pixels, not {text!r}") from error
    return x, y, width, height
