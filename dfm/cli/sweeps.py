"""The commands that run sweeps and report on them. Imports are late, to keep `--help` quick."""

import json
import shlex
import signal
import sys
import time
from datetime import timedelta
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from dfm.cli.options import (
    Cluster,
    Data,
    Detect,
    Device,
    Faces,
    Gallery,
    MaxTime,
    Pairs,
    Patience,
    Pattern,
    Preset,
    SourceArgument,
    StoreArgument,
    Workers,
    assignments,
)
from dfm.defaults import DEFAULT_FIELDS, DEFAULT_PATIENCE, DEFAULT_SOLVER
from dfm.errors import InputError, OutOfTimeError, StoppedError

if TYPE_CHECKING:
    from dfm.sweep.cluster import ClusterOptions
    from dfm.sweep.sweep import Sweep

DAMAGED, SOME_FAILED, INTERRUPTED = 1, 3, 130
DEMO_PEOPLE = 36
CLOSING_SECONDS = 15  # a local cluster closes in about one, and batch jobs in a few


def run(
    source: SourceArgument,
    out: Annotated[str, Option(metavar="STORE", help="The store to make or to continue.")],
    data: Data = None,
    pattern: Pattern = None,
    gallery: Gallery = None,
    faces: Faces = None,
    detect: Detect = None,
    pairs: Pairs = None,
    update: Annotated[
        bool, Option("--update", help="Apply the manifest's corrections and removals to the store.")
    ] = False,
    model: Annotated[
        str | None, Option(metavar="STORE", help="Take the fitted state from this other store.")
    ] = None,
    solver: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Repeatable; by default {DEFAULT_SOLVER}.")
    ] = None,
    preset: Preset = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=V[,V...]",
            help="Each value makes a config. KEY may be a stage, or STAGE.KEY. Repeatable.",
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=V[,V...]", help="The probes to compute now. Repeatable."),
    ] = None,
    fields: Annotated[
        str | None,
        Option(
            metavar="best:K|all|none",
            help=f"The displacement fields to keep; by default as before, or {DEFAULT_FIELDS}.",
        ),
    ] = None,
    best: Annotated[
        int | None, Option(metavar="K", help="Keep only each probe's K best pairs, exactly.")
    ] = None,
    shortlist: Annotated[
        str | None, Option(metavar="N|P%", help="Match only the best pairs of a cheaper config.")
    ] = None,
    shortlist_by: Annotated[
        str | None, Option(metavar="CONFIG", help=f"That config; by default {DEFAULT_SOLVER}.")
    ] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    device: Device = "cpu",
    max_time: MaxTime = None,
    patience: Patience = DEFAULT_PATIENCE,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check, and estimate disk and time.")
    ] = False,
) -> None:
    """Match every probe with every gallery image. Work that is already stored is kept."""
    from dfm.api import sweeps
    from dfm.data.source import open_source
    from dfm.sweep.cluster import ClusterOptions
    from dfm.sweep.narrowing import PairSelection

    options = ClusterOptions(workers, cluster, None, device, max_time, patience)
    wanted = PairSelection(best, shortlist, shortlist_by)
    swept, chosen = assignments("--set", settings), assignments("--where", where)
    enrolled = assignments("--gallery", gallery)
    sweep = sweeps.plan(
        source=open_source(source, data, pattern, enrolled, faces, detect, pairs),
        out=out,
        solver=solver or DEFAULT_SOLVER,
        preset=preset,
        settings=swept,
        where=chosen,
        fields=fields,
        wanted=wanted,
        update=update,
        model=model,
        dry_run=dry_run,
    )
    if not dry_run:
        _execute(sweep, options)
        return
    from dfm.sweep.census import unread_lines
    from dfm.sweep.trial import estimate_lines

    opening = sweep.opening_lines(in_full=True)
    for line in chain(opening, unread_lines(sweep.plans[0].inputs), estimate_lines(sweep)):
        print(line, flush=True)


def resume(
    store: StoreArgument,
    data: Data = None,
    solver: Annotated[
        list[str] | None, Option(metavar="NAME", help="Each stored solver that is not dfm's own.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="STAGE=MODULE:CLASS", help="Each stored stage that is your own."),
    ] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    device: Device = "cpu",
    max_time: MaxTime = None,
    patience: Patience = DEFAULT_PATIENCE,
) -> None:
    """Compute all that is pending in a store."""
    from dfm.api import sweeps
    from dfm.sweep.cluster import ClusterOptions

    options = ClusterOptions(workers, cluster, None, device, max_time, patience)
    stages = assignments("--set", settings)
    _execute(sweeps.plan_resume(store, data, solver or (), stages), options)


def status(
    store: StoreArgument, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Show a store's progress, rate and failures. Safe while it runs."""
    from dfm.store.root import Store
    from dfm.store.status import failure_lines, read_status

    found = read_status(Store(store))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    line = "{pairs_done:,} of {pairs_total:,} pairs done, {pairs_failed:,} failed, "
    for name, counts in found["configs"].items():
        speed, rate = "", counts["pairs_per_second"]
        if rate:
            speed = (
                f"; {rate:,.0f} pairs/s, {timedelta(seconds=round(counts['seconds_left']))} left"
            )
        skipped = f"{counts['pairs_skipped']:,} skipped, " * bool(counts["pairs_skipped"])
        print(f"{name}: {line.format(**counts)}{skipped}{counts['pairs_pending']:,} pending{speed}")
    for text in failure_lines(found):
        print(text)


def verify(
    store: StoreArgument,
    repair: Annotated[bool, Option("--repair", help="Make what is damaged pending.")] = False,
) -> None:
    """Read a whole store, and list what is damaged or lost."""
    from dfm.api import sweeps

    found, name = sweeps.verify(store, repair=repair), shlex.quote(store)
    print("\n".join(found) or "No damage.")
    if found and repair:
        print(f"Repaired. To compute what is pending: dfm resume {name}")
    elif found:
        print(f"To repair it: dfm verify {name} --repair")
        raise typer.Exit(DAMAGED)


def demo(
    out: Annotated[str, Option(metavar="STORE", help="The store to make.")] = "demo.zarr",
    workers: Workers = None,
) -> None:
    """Sweep a few dozen rendered heads, with and without warping."""
    from dfm.api import sweeps
    from dfm.api.demo import rendered_heads
    from dfm.data.source import open_source
    from dfm.remote import is_remote, reached_path
    from dfm.store.location import is_vacant
    from dfm.store.root import Store
    from dfm.sweep.cluster import ClusterOptions

    options, path = ClusterOptions(workers), reached_path(out)
    if is_remote(path):
        raise InputError("the demo puts its images beside its store, so that must be a folder")
    if not is_vacant(path):
        Store(path)  # refuses what is not ours, before anything is put beside it
    print(f"These {DEMO_PEOPLE} heads are synthetic: the figures say nothing about real faces.")
    manifest = rendered_heads(path.with_name(f"{path.stem}-heads"), DEMO_PEOPLE)
    print(f"Manifest: {manifest}\nStore: {path}", flush=True)
    _execute(
        sweeps.plan(open_source(manifest), path, ["none", "p2dw-fose"]),
        options,
        by="probe_yaw",
    )


def _execute(sweep: "Sweep", options: "ClusterOptions", by: str | None = None) -> None:
    if not execute_to_the_end(sweep, options, by=by):
        raise typer.Exit(SOME_FAILED)


def execute_to_the_end(
    sweep: "Sweep", options: "ClusterOptions", *, by: str | None = None, by_repeating: bool = False
) -> bool:
    """Whether nothing failed. If it is stopped, it says how to go on."""
    from dfm.api import sweeps

    def going_on() -> str:
        if by_repeating or not sweep.claimed:
            return shlex.join(["dfm", *sys.argv[1:]])
        return _resume_command(sweep, options)

    _interrupt_once()
    try:
        return sweeps.execute(sweep, options, by=by)
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. To go on: {going_on()}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except StoppedError as error:
        message = f"{error}. To go on: {going_on()}"
        if not isinstance(error, OutOfTimeError):
            raise StoppedError(message) from error
        typer.echo(f"Stopped: {message}", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _interrupt_once() -> None:
    """SIGTERM acts like Ctrl-C. Pressing that again does not break off the closing of workers."""
    last = -float("inf")

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > CLOSING_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is in a background job
        signal.signal(signal.SIGINT, interrupt)


def _resume_command(sweep: "Sweep", options: "ClusterOptions") -> str:
    words = list(sweep.naming_options())
    words += [("--workers", str(options.workers))] if options.workers else []
    words += [("--cluster", options.cluster)] if options.cluster else []
    words += [("--device", options.device)] if options.device != "cpu" else []
    return shlex.join(["dfm", "resume", str(sweep.path), *(w for pair in words for w in pair)])
