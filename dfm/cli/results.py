"""The commands that read a store's scores, or add another system's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dfm.cli.options import Cluster, StoreArgument
from dfm.data.names import from_system
from dfm.errors import InputError
from dfm.files import replace_file
from dfm.remote import local_output

if TYPE_CHECKING:
    import xarray as xr


def report(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="Stores made by `dfm run`.")],
    by: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN[=EDGE,EDGE...]",
            help="Also for each of its values, or bins. Repeat it to cross columns.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print fractions, as JSON.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print LaTeX.")] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page with plots.")
    ] = None,
    methods: Annotated[
        bool, Option("--methods", help="Print the record for a paper's methods section instead.")
    ] = False,
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also save the plots there, as PDF and SVG.")
    ] = None,
    with_faces: Annotated[
        bool, Option("--with-faces", help="Show errors' crops on it. Mind the images' licence.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Print rank-1, error rates and their intervals. Safe while a sweep runs."""
    from dfm.analysis.dataset import open_dataset
    from dfm.analysis.record import Record
    from dfm.analysis.report import Report
    from dfm.store.root import Store

    if as_json + markdown + latex > 1:
        raise InputError("give only one of --json, --markdown and --latex")
    if methods and (by or html or figures):
        raise InputError("--methods takes no --by, --html or --figures")
    if with_faces and html is None and figures is None:
        raise InputError("--with-faces is for the page: give --html or --figures too")
    html = None if html is None else local_output(html)
    if html is not None and (
        html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()
    ):
        raise InputError(f"--html {html} must be a .html in a folder that exists")
    if figures is not None:
        (figures := local_output(figures)).mkdir(exist_ok=True)
    datasets, groups = (
        {from_system(name): open_dataset(Store(name)) for name in stores},
        _groups(by),
    )
    with _computing_on(cluster, max(datasets.values(), key=lambda ds: ds.score.size)):
        found = _joined(
            {name: Record(ds) if methods else Report(ds, groups) for name, ds in datasets.items()}
        )
        if as_json:
            print(json.dumps(found.figures, indent=2))
        else:
            print(found.markdown() if markdown else found.latex() if latex else found.text())
        if html is not None:
            from dfm.analysis.page import render_page

            replace_file(html, render_page(found, with_faces).encode("utf-8", "replace"))
        if figures is not None:
            from dfm.analysis.page import save_figures

            save_figures(found, figures, with_faces)


def _joined(by_store: dict[str, Any]) -> Any:
    from dfm.analysis.report import JointReport

    return JointReport(by_store) if len(by_store) > 1 else next(iter(by_store.values()))


def _groups(by: list[str] | None) -> dict[str, list[float] | None]:
    """A heading may hold `=` itself, so only numbers after the last one are edges."""
    found: dict[str, list[float] | None] = {}
    for text in map(from_system, by or ()):
        name, _, edges = text.rpartition("=")
        if not (name and "," in edges):
            found[text] = None
            continue
        try:
            found[name] = list(map(float, edges.split(",")))
        except ValueError as error:
            raise InputError(f"--by {text}: the edges of bins are numbers") from error
    return found


@contextmanager
def _computing_on(cluster: str | None, ds: "xr.Dataset") -> Iterator[None]:
    """Without a cluster, on this process's threads."""
    if cluster is None:
        yield
        return
    from dfm.sweep.cluster import ClusterOptions

    tiles = ds.status.data.npartitions // ds.sizes["config"]
    with ClusterOptions(cluster=cluster).connect(tiles) as connection, connection.as_scheduler():
        yield


def export(
    store: StoreArgument,
    kind: Annotated[str, Option("--format", metavar="csv|bob|bee|pyeer|zarr")],
    out: Annotated[Path, Option(metavar="PATH", help="A new file or folder.")],
    config: Annotated[
        str | None, Option(metavar="NAME", help="bob, bee and pyeer hold one config.")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Write the scores for another tool, or as a store without faces."""
    from dfm.analysis.dataset import open_dataset
    from dfm.store.root import Store

    ds = open_dataset(Store(store))
    with _computing_on(cluster, ds):
        print(ds.dfm.export(kind, out, config))


def import_scores(
    store: StoreArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="Another system's scores.")],
    name: Annotated[str, Option(metavar="CONFIG", help="The config to hold them.")],
    kind: Annotated[
        str | None, Option("--format", metavar="csv|bob|bee", help="By default csv; bee for .mtx.")
    ] = None,
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="The CSV holds similarities, not distances.")
    ] = False,
    config: Annotated[
        str | None, Option(metavar="NAME", help="Which of an exported CSV's configs to read.")
    ] = None,
    update: Annotated[
        bool, Option("--update", help="Replace the scores that were imported under this name.")
    ] = False,
) -> None:
    """Add another system's scores of the store's images, as a config of their own."""
    from dfm.api import importing

    importing.import_scores(
        store,
        file,
        name=from_system(name),
        format=kind,
        higher_is_better=higher_is_better,
        config=config and from_system(config),
        update=update,
    )
