"""The commands about protocols and their data."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dfm.cli.options import (
    SOURCE_HELP,
    Cluster,
    Data,
    Detect,
    Device,
    Faces,
    Gallery,
    Pairs,
    Pattern,
    assignments,
)
from dfm.cli.sweeps import SOME_FAILED
from dfm.errors import InputError

if TYPE_CHECKING:
    from dfm.data.source import Source
    from dfm.methods.users.code import Code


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
    source: Annotated[str | None, Argument(metavar="SOURCE", help=SOURCE_HELP)] = None,
    data: Data = None,
    pattern: Pattern = None,
    gallery: Gallery = None,
    faces: Faces = None,
    detect: Detect = None,
    pairs: Pairs = None,
    sheet: Annotated[Path, Option(help="The PNG to draw the crops in.")] = Path("dfm-crops.png"),
    cluster: Cluster = None,
    out: Annotated[
        str | None, Option(metavar="STORE", help="With --cluster: where the store will be.")
    ] = None,
    solver: Annotated[
        list[str] | None, Option(metavar="NAME", help="With --cluster: your own solvers.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="STAGE=MODULE:CLASS", help="With --cluster: your own stages."),
    ] = None,
    device: Device = "cpu",
    patience: Annotated[
        str, Option(metavar="TIME", help="With --cluster: how long to wait at each step.")
    ] = "1m",
) -> None:
    """Count a database against its protocol, look for faults, and draw its crops.

    With --cluster, run one small job instead, and name the first step that fails.
    """
    from dfm.data.source import open_source

    if cluster is None and (out or solver or settings or device != "cpu"):
        raise InputError("--out, --solver, --set and --device are for a check with --cluster")
    enrolled = assignments("--gallery", gallery)
    found = None
    if source is not None:
        found = open_source(source, data, pattern, enrolled, faces, detect, pairs)
    elif data or pattern or gallery or faces or pairs:
        raise InputError("give the SOURCE that those options describe")
    if cluster is not None:
        from dfm.remote import reached_path
        from dfm.sweep.cluster import ClusterOptions
        from dfm.sweep.cluster_check import Needs, check_cluster

        options = ClusterOptions(cluster=cluster, device=device, patience=patience)
        needs = Needs(
            manifest=found.manifest if found else None,
            store=reached_path(out) if out else None,
            code=_own_code(solver or [], assignments("--set", settings)),
        )
        check_cluster(options, needs, say=partial(print, flush=True))
    elif found:
        _check_database(found, sheet)
    else:
        raise InputError("give a SOURCE to check, or a --cluster")


def _own_code(solvers: list[str], settings: dict[str, list[str]]) -> "Code":
    """A run's other settings may be given too, and are passed over."""
    from dfm.methods.catalogue import offered
    from dfm.methods.recipes import RECIPES
    from dfm.methods.spec import STAGES
    from dfm.methods.users.code import code_of, is_users, refer_to

    named: list[tuple[str, str, list[str]]] = [("solver", name, list(RECIPES)) for name in solvers]
    named += [(key, name, offered(key)) for key in STAGES for name in settings.get(key, [])]
    for stage, name, ours in named:
        if not (name in ours or is_users(name)):
            raise InputError(
                f"there is no {stage} {name!r}: give MODULE:CLASS, or {', '.join(ours)}"
            )
    code = code_of(refer_to(name) for _, name, _ in named if is_users(name))
    for reference in code.values():
        reference.load()  # before any job is submitted
    return code


def _check_database(found: "Source", sheet: Path) -> None:
    from dfm.api.checking import Check

    files = map(found.manifest.file, range(len(found.manifest)))
    inputs = (path for path in files if isinstance(path, Path))
    if sheet.suffix.lower() != ".png" or not sheet.parent.is_dir():
        raise InputError(f"--sheet {sheet} must be a .png in a folder that exists")
    if sheet.exists() and any(path.name == sheet.name and path.samefile(sheet) for path in inputs):
        raise InputError(f"--sheet {sheet} would overwrite one of the images")
    report = Check(found, sheet)
    for line in report:
        print(line, flush=True)
    if report.problems:
        raise typer.Exit(SOME_FAILED)
