"""The commands about protocols and their data."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dfm.cli.options import (
    Data,
    Detect,
    Faces,
    Gallery,
    Pairs,
    Pattern,
    SourceArgument,
    assignments,
)
from dfm.cli.sweeps import SOME_FAILED
from dfm.errors import InputError


def protocols(
    name: Annotated[
        str | None, Argument(help="Print this protocol's file, to read or copy.")
    ] = None,
) -> None:
    """List the protocols."""
    from dfm.data.protocols import read_protocol, shipped

    files = shipped()
    if name is None:
        for key, path in files.items():
            print(f"{key:18}{read_protocol(path).title}")
    elif name in files:
        print(files[name].read_text(encoding="utf-8"), end="")
    else:
        raise InputError(f"no protocol {name!r}; there are {', '.join(files)}")


def check(
    source: SourceArgument,
    data: Data = None,
    pattern: Pattern = None,
    gallery: Gallery = None,
    faces: Faces = None,
    detect: Detect = None,
    pairs: Pairs = None,
    sheet: Annotated[Path, Option(help="The PNG to draw the crops in.")] = Path("dfm-crops.png"),
) -> None:
    """Count a database against its protocol, look for faults, and draw its crops."""
    from dfm.api.checking import Check
    from dfm.data.source import open_source

    enrolled = assignments("--gallery", gallery)
    found = open_source(source, data, pattern, enrolled, faces, detect, pairs)
    inputs = map(found.manifest.file, range(len(found.manifest)))
    if sheet.suffix.lower() != ".png" or not sheet.parent.is_dir():
        raise InputError(f"--sheet {sheet} must be a .png in a folder that exists")
    if sheet.exists() and any(path.name == sheet.name and path.samefile(sheet) for path in inputs):
        raise InputError(f"--sheet {sheet} would overwrite one of the images")
    report = Check(found, sheet)
    for line in report:
        print(line, flush=True)
    if report.problems:
        raise typer.Exit(SOME_FAILED)
