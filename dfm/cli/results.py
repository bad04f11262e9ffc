"""The commands that read a store's scores, or add another system's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dfm.cli.options import Cluster, StoreArgument
from dfm.data.names import from_system
from dfm.errors import InputError
from dfm.files import replace_file
from dfm.remote import local_output

if TYPE_CHECKING:
    import xarray as xr


def report(
    store: StoreArgument,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also for each of its values. Repeat it to cross columns."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print fractions, as JSON.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print LaTeX.")] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page with plots.")
    ] = None,
    with_faces: Annotated[
        bool, Option("--with-faces", help="Show errors' crops on it. Mind the images' licence.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Print rank-1, error rates and their intervals. Safe while a sweep runs."""
    from dfm.analysis.dataset import open_dataset
    from dfm.analysis.report import Report
    from dfm.store.root import Store

    if as_json + markdown + latex > 1:
        raise InputError("give only one of --json, --markdown and --latex")
    if with_faces and html is None:
        raise InputError("--with-faces is for the page: give --html too")
    html = None if html is None else local_output(html)
    if html is not None and (
        html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()
    ):
        raise InputError(f"--html {html} must be a .html in a folder that exists")
    ds = open_dataset(Store(store))
    with _computing_on(cluster, ds):
        found = Report(ds, [from_system(name) for name in by or ()])
        if as_json:
            print(json.dumps(found.figures, indent=2))
        else:
            print(found.markdown() if markdown else found.latex() if latex else found.text())
        if html is not None:
            from dfm.analysis.page import render_page

            replace_file(html, render_page(found, with_faces).encode("utf-8", "replace"))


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
