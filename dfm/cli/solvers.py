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
    settings: Annotated[
        list[str] | None, Option("--set", metavar="STAGE=NAME", help="With this stage in it.")
    ] = None,
) -> None:
    """List the solvers and stages, or the settings of one solver."""
    if name is not None:
        _print_settings(name, assignments("--set", settings))
        return
    from dfm.methods.catalogue import offered
    from dfm.methods.recipes import RECIPES
    from dfm.methods.spec import STAGES
    from dfm.methods.users.code import installed

    if settings:
        raise InputError("--set needs the name of a solver")
    for solver, recipe in RECIPES.items():
        print(f"{solver:18}{recipe.summary}")
    for short, reference in installed().items():
        print(f"{short:18}Installed: {reference}")
    print("\n`--set STAGE=NAME` swaps a stage, also for a MODULE:CLASS of your own:")
    for stage in STAGES:
        print(f"{stage:18}{', '.join(offered(stage))}")
    print("\n`dfm solvers NAME` lists a solver's settings.")


def _print_settings(solver: str, stages: dict[str, list[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    from dfm.methods.choices import Choice
    from dfm.methods.configs import spell
    from dfm.methods.outline import Outline

    outline = Outline.of(solver)
    for key, values in stages.items():
        if key not in outline.open_stages or len(values) > 1:
            raise InputError(f"--set takes one name for any of {', '.join(outline.open_stages)}")
    named = [stage for stage in outline.open_stages if stage in stages]
    outline = outline.naming({stage: Choice.named(stage, stages[stage][0]) for stage in named})
    presets = outline.recipe.presets
    table = Table("setting", "default", *presets, "stage", "meaning", box=None)
    for column in table.columns[:-1]:
        column.no_wrap = True
    for owner, fields in outline.fields.items():
        for key, field in fields.items():
            values = [field.default, *(own.get(key, field.default) for own in presets.values())]
            table.add_row(key, *map(spell, values), owner, field.description)
    Console(markup=False).print(table)
