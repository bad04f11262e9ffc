"""The commands that need no sweep."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dfm.cli.options import Preset, assignments, parse_box
from dfm.errors import InputError
from dfm.files import replace_file

FaceBox = Annotated[str | None, Option(metavar="X,Y,W,H", help="By default the whole image.")]


def match(
    template: Annotated[str, Argument(help="The image in the gallery's part.")],
    target: Annotated[str, Argument(help="The image in the probe's part.")],
    solver: Annotated[str | None, Option(metavar="NAME", help="By default p2dw-fose.")] = None,
    preset: Preset = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=V")] = None,
    model: Annotated[
        str | None, Option(metavar="STORE", help="Use this store's settings, model and boxes.")
    ] = None,
    config: Annotated[str | None, Option(metavar="NAME", help="One of its configs.")] = None,
    template_box: FaceBox = None,
    target_box: FaceBox = None,
    crop: Annotated[bool, Option(help="--no-crop registers whole images of any kind.")] = True,
    out: Annotated[Path | None, Option(metavar="FIGURE", help="Draw the match.")] = None,
) -> None:
    """Match one pair, and print its score (lower is more alike) and energy."""
    from dfm.api import pairs

    chosen = assignments("--set", settings)
    for key, values in chosen.items():
        if len(values) > 1:
            raise InputError(f"one match takes one value of {key!r}")
    if out is not None and out.resolve() in (Path(template).resolve(), Path(target).resolve()):
        raise InputError(f"--out {out} would overwrite an input")
    found = pairs.match(
        template,
        target,
        solver,
        preset=preset,
        settings={key: values[0] for key, values in chosen.items()},
        crop=crop,
        template_box=parse_box(template_box),
        target_box=parse_box(target_box),
        model=model,
        config=config,
    )
    for name, value in {"score": found.score, "energy": found.energy, **found.components}.items():
        print(f"{name} {value:.{15 if name == 'energy' else 9}g}")
    if out is not None:
        figure, content = found.figure(), io.BytesIO()
        try:
            figure.savefig(content, format=out.suffix[1:] or None)
        except ValueError as error:
            raise InputError(f"cannot write {out}: {error}") from error
        replace_file(out if out.suffix else out.with_suffix(".png"), content.getvalue())


def solvers(
    name: Annotated[str | None, Argument(help="List this solver's settings.")] = None,
) -> None:
    """List the solvers, or the settings of one."""
    from rich.console import Console
    from rich.table import Table

    from dfm.methods.configs import METHODS, find_method, spell
    from dfm.methods.plugins import installed

    if name is None:
        for method in METHODS.values():
            print(f"{method.name:18}{method.summary}")
        for short, reference in installed().items():
            print(f"{short:18}Installed: {reference}")
        print("\n`dfm solvers NAME` lists a solver's settings.")
        return
    method = find_method(name)
    table = Table("setting", "default", *method.presets, "meaning", box=None)
    for column in table.columns[:-1]:
        column.no_wrap = True
    for key, field in method.settings_type.model_fields.items():
        values = [field.default, *(p.get(key, field.default) for p in method.presets.values())]
        table.add_row(key, *map(spell, values), field.description)
    Console().print(table)
