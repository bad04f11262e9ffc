"""The command that repeats a paper's table or figure."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dfm.cli.options import (
    Cluster,
    Data,
    Detect,
    Device,
    Faces,
    Gallery,
    MaxTime,
    Patience,
    Pattern,
    Workers,
    assignments,
)
from dfm.cli.sweeps import SOME_FAILED, execute_to_the_end
from dfm.defaults import DEFAULT_PATIENCE


def reproduce(
    name: Annotated[
        str | None, Argument(metavar="EXPERIMENT", help="A name from the list, or a file.")
    ] = None,
    out: Annotated[str, Option(metavar="FOLDER", help="For the stores and results.")] = "papers",
    data: Data = None,
    pattern: Pattern = None,
    gallery: Gallery = None,
    faces: Faces = None,
    detect: Detect = None,
    workers: Workers = None,
    cluster: Cluster = None,
    device: Device = "cpu",
    max_time: MaxTime = None,
    patience: Patience = DEFAULT_PATIENCE,
) -> None:
    """Compute a paper's table or figure, beside the published one. Without a name, list them."""
    if name is None:
        _list_experiments()
        return
    from dfm.api.reproducing import ExperimentRun
    from dfm.sweep.cluster import ClusterOptions

    options = ClusterOptions(workers, cluster, None, device, max_time, patience)
    enrolled = assignments("--gallery", gallery)
    run = ExperimentRun(
        name, out, data=data, pattern=pattern, gallery=enrolled, faces=faces, detect=detect
    )
    clean = [execute_to_the_end(each, options, by_repeating=True) for each in run.sweeps.values()]
    found = run.finish()
    written: list[Path] = [run.file(".md"), *[run.file(".png")] * bool(found.figure)]
    print(f"\n{found.text()}\n\nWritten: {', '.join(map(str, written))}")
    if not all(clean):
        raise typer.Exit(SOME_FAILED)


def _list_experiments() -> None:
    from dfm.data.experiments import FOLDER, read_experiment, shipped

    for name, path in shipped().items():
        experiment = read_experiment(path)
        print(f"{name:22}{experiment.protocol:18}{experiment.title}")
    print(f"\nTheir files are in {FOLDER}")
