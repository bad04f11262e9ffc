"""The commands that run sweeps and report on them. Imports are late, to keep `--help` quick."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from dfm.cli.options import (
    Cluster,
    Data,
    Detect,
    Faces,
    Gallery,
    Pattern,
    Preset,
    SourceArgument,
    StoreArgument,
    Workers,
    assignments,
)

if TYPE_CHECKING:
    from dfm.sweep.cluster import Venue
    from dfm.sweep.sweep import Sweep

SOME_FAILED, INTERRUPTED = 3, 130
DEMO_PEOPLE = 36


def run(
    source: SourceArgument,
    out: Annotated[str, Option(metavar="STORE", help="The store to make or to continue.")],
    data: Data = None,
    pattern: Pattern = None,
    gallery: Gallery = None,
    faces: Faces = None,
    detect: Detect = None,
    solver: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeatable; by default p2dw-fose.")
    ] = None,
    preset: Preset = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V[,V...]", help="Each value makes a config. Repeatable."),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=V[,V...]", help="The probes to compute now. Repeatable."),
    ] = None,
    fields: Annotated[
        str, Option(metavar="best:K|all|none", help="The displacement fields to keep.")
    ] = "best:5",
    workers: Workers = None,
    cluster: Cluster = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and plan; write nothing.")] = False,
) -> None:
    """Match every probe with every gallery image. Work that is already stored is kept."""
    from rich.filesize import decimal

    from dfm.api import sweeps
    from dfm.data.source import open_source
    from dfm.methods.configs import DEFAULT_SOLVER
    from dfm.store.status import incomplete_line
    from dfm.sweep.cluster import Venue

    venue = Venue(workers, cluster)
    swept, chosen = assignments("--set", settings), assignments("--where", where)
    found = open_source(source, data, pattern, assignments("--gallery", gallery), faces, detect)
    sweep = sweeps.plan(found, out, solver or DEFAULT_SOLVER, preset, swept, chosen, fields)
    if not dry_run:
        _execute(sweep, venue)
        return
    if incomplete := sweep.protocol.get("incomplete"):
        print(incomplete_line(sweep.protocol["name"], incomplete))
    for plan in sweep.plans:
        print(
            f"{plan.name}: {plan.pairs_left:,} of {plan.pairs_total:,} pairs to compute in "
            f"{plan.tiles_left:,} tiles; {decimal(plan.field_bytes)} of fields before compression"
        )
    inputs = sweep.plans[0].inputs
    labels = inputs.manifest.columns["path"]
    if absent := [
        label for label, digest in zip(labels, inputs.current, strict=True) if not digest
    ]:
        print(f"Files that cannot be read: {len(absent):,}, the first being {absent[0]}")


def resume(
    store: StoreArgument, data: Data = None, workers: Workers = None, cluster: Cluster = None
) -> None:
    """Compute all that is pending in a store."""
    from dfm.api import sweeps
    from dfm.sweep.cluster import Venue

    venue = Venue(workers, cluster)
    _execute(sweeps.plan_resume(store, data), venue)


def status(
    store: StoreArgument, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Count a store's done, failed and pending pairs. Safe while it runs."""
    from dfm.store.root import Store
    from dfm.store.status import failure_lines, read_status

    found = read_status(Store(store))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    line = "{pairs_done:,} of {pairs_total:,} pairs done, {pairs_failed:,} failed, "
    for name, counts in found["configs"].items():
        print(f"{name}: {line.format(**counts)}{counts['pairs_pending']:,} pending")
    for text in failure_lines(found):
        print(text)


def demo(
    out: Annotated[str, Option(metavar="STORE", help="The store to make.")] = "demo.zarr",
    workers: Workers = None,
) -> None:
    """Sweep a few dozen rendered heads, with and without warping."""
    from dfm.api import sweeps
    from dfm.api.demo import rendered_heads
    from dfm.data.source import open_source
    from dfm.store.root import Store, is_vacant, store_path
    from dfm.sweep.cluster import Venue

    venue, path = Venue(workers), store_path(out)
    if not is_vacant(path):
        Store(path)  # refuses what is not ours, before anything is put beside it
    print(f"These {DEMO_PEOPLE} heads are synthetic: the figures say nothing about real faces.")
    manifest = rendered_heads(path.with_name(f"{path.stem}-heads"), DEMO_PEOPLE)
    print(f"Manifest: {manifest}\nStore: {path}", flush=True)
    _execute(
        sweeps.plan(open_source(manifest), path, ["none", "p2dw-fose"]),
        venue,
        by="probe_yaw",
    )


def _execute(sweep: "Sweep", venue: "Venue", by: str | None = None) -> None:
    from dfm.api import sweeps

    try:
        clean = sweeps.execute(sweep, venue, by=by)
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. To go on: dfm resume {shlex.quote(str(sweep.path))}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if not clean:
        raise typer.Exit(SOME_FAILED)
