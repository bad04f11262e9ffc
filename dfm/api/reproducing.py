"""Running a paper's experiment, and setting our figures beside the published ones."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dfm.api import sweeps
from dfm.data.experiments import Cell, Experiment, find_experiment
from dfm.data.source import PathLike, Source, open_source
from dfm.defaults import DEFAULT_PATIENCE
from dfm.errors import InputError
from dfm.files import replace_file
from dfm.remote import is_remote, reached_path
from dfm.store.status import incomplete_line
from dfm.sweep.cluster import ClusterOptions, Duration
from dfm.sweep.sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client
    from matplotlib.figure import Figure

    from dfm.analysis.tables import ReportTable


@dataclass(frozen=True)
class Reproduction:
    """What `dfm.reproduce` gives.

    Attributes
    ----------
    table
        The paper's rows and columns, as text. None for a figure without numbers.
    numbers
        The same as a data frame, indexed by the method and by "ours" or "published".
    figure
        A Matplotlib figure, or None for a table.
    notes
        Sentences on the coverage, and on the differences from the paper.
    """

    table: "ReportTable | None"
    numbers: "pd.DataFrame"
    figure: "Figure | None"
    notes: list[str]

    def text(self) -> str:
        from dfm.analysis.tables import printable

        tables = [self.table.text()] if self.table else []
        return "\n\n".join([*tables, *map(printable, self.notes)])

    def markdown(self) -> str:
        from dfm.analysis.tables import markdown_text

        tables = [self.table.markdown()] if self.table else []
        return "\n\n".join([*tables, *map(markdown_text, self.notes)])


class ExperimentRun:
    """An experiment's sweeps, one for each protocol. Making one checks them, and writes nothing."""

    def __init__(self, name: PathLike, out: PathLike, **reading: Any) -> None:
        """`reading` are the options of `open_source`."""
        self.experiment = find_experiment(str(name))
        self.folder = Path(out).expanduser()
        if is_remote(reached_path(out)) or self.folder.is_file() or self.folder.suffix == ".zarr":
            raise InputError(f"--out {out} must be a folder, for the stores and the results")
        self._sources: dict[str, Source] = {}
        self._stored_names: dict[str, str] = {}
        self.sweeps: dict[str, Sweep] = {}
        for protocol in dict.fromkeys(cell.protocol for cell in self.experiment.own_cells()):
            self._sources[protocol] = open_source(protocol, **reading)
            self.sweeps[protocol] = self._plan(protocol)

    def _plan(self, protocol: str) -> Sweep:
        source = self._sources[protocol]
        cells = [cell for cell in self.experiment.own_cells() if cell.protocol == protocol]
        named = (config for cell in cells for config in (cell.config, cell.relative_to) if config)
        configs = list(dict.fromkeys(named))
        sweep = sweeps.plan(
            source,
            self.folder / f"{Path(protocol).stem}.zarr",
            where=_needed_probes(source, cells, self.experiment),
            config_names=configs,
        )
        self._stored_names |= zip(configs, (plan.name for plan in sweep.plans), strict=True)
        components = {plan.name: plan.spec.components for plan in sweep.plans}
        for cell in cells:
            wanted = [*cell.score, *["texture"] * cell.weight_on_dev]
            if lacking := set(wanted) - set(components[self._stored_names[cell.config]]):
                raise InputError(f"{cell.config} has no component {min(lacking)!r}")
        return sweep

    def finish(self) -> Reproduction:
        """From the finished stores. It also writes the results beside them."""
        import pandas as pd

        from dfm.analysis import published
        from dfm.analysis.published_figures import draw

        experiment = self.experiment
        datasets = {protocol: sweeps.open(sweep.path) for protocol, sweep in self.sweeps.items()}
        results = published.Results(datasets, self._stored_names)
        lines = published.lines_of(experiment, results) if experiment.has_table else []
        numbers = pd.DataFrame(
            [line.numbers for line in lines],
            index=pd.MultiIndex.from_tuples(
                [(line.method.label, line.source) for line in lines], names=["method", "source"]
            ),
            columns=[measure.label for measure in experiment.measures],
        )
        found = Reproduction(
            table=published.table_of(experiment, lines) if lines else None,
            numbers=numbers,
            figure=draw(experiment, results, lines) if experiment.figure else None,
            notes=[*published.coverage_notes(experiment, results), *self._notes()],
        )
        replace_file(self.file(".md"), f"{found.markdown()}\n".encode(errors="replace"))
        if found.figure:
            content = io.BytesIO()
            found.figure.savefig(content, format="png", dpi=150)
            replace_file(self.file(".png"), content.getvalue())
        return found

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.experiment.name}{suffix}"

    def _notes(self) -> Iterator[str]:
        differences = list(self.experiment.differences)
        for protocol, source in self._sources.items():
            if source.incomplete:
                yield incomplete_line(protocol, source.incomplete)
            if failed := sweeps.status(self.sweeps[protocol].path)["failed_images"]:
                paths = {image["path"] for image in failed}
                yield f"Images of {protocol} that failed, and count as errors: {len(paths):,}."
            differences += source.protocol.differences if source.protocol else ()
        for difference in dict.fromkeys(differences):
            yield f"Difference from the published run: {difference}"


def _needed_probes(
    source: Source, cells: list[Cell], experiment: Experiment
) -> dict[str, list[str]] | None:
    if source.manifest.pairs is not None:
        raise InputError("an experiment needs a gallery and probes, not a list of pairs")
    rows = source.manifest.rows("probe")
    columns = {name: values[rows] for name, values in source.manifest.columns.items()}
    if experiment.for_each and experiment.for_each not in columns:
        raise InputError(f"{experiment.name} needs a field {experiment.for_each!r}")
    needed = np.any([cell.chosen(columns) for cell in cells], axis=0)
    if not needed.any():
        wanted = "; ".join(dict.fromkeys(str(cell.where) for cell in cells))
        raise InputError(f"{experiment.name} has no probe here. It takes those with {wanted}")
    if any(cell.needs_dev for cell in cells):
        is_dev = columns["role"] == "dev"
        manifest = source.manifest
        if np.isin(manifest.rows("probe")[is_dev], manifest.strangers()).all():
            raise InputError(
                f"{experiment.name} needs `dev` probes of enrolled people, to set a threshold"
            )
        needed |= is_dev
    return None if needed.all() else {"path": columns["path"][needed].tolist()}


def reproduce(
    experiment: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    pattern: str | None = None,
    gallery: Mapping[str, Any] | None = None,
    faces: PathLike | None = None,
    detect: bool | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    patience: Duration = DEFAULT_PATIENCE,
    quiet: bool = False,
) -> Reproduction:
    """Compute a table or a figure of a paper. What is stored already is kept.

    Parameters
    ----------
    experiment
        A name that `dfm reproduce` lists, such as "fose-table-2", or a file of your own.
    out
        A folder. It gets a store for each protocol, and the results under the experiment's name.
    data, pattern, gallery, faces, detect, workers, cluster, client, device, patience, quiet
        As for `dfm.run`.

    Examples
    --------
    >>> with open("study.toml", "w") as file:
    ...     _ = file.write('''
    ... source = "Our paper, Table 1"
    ... title = "Rank-1"
    ... protocol = "heads/faces.csv"
    ... metric = "rank1"
    ... measures = [{ label = "left", where = { yaw = -45 } }]
    ... methods = [{ label = "FOSE", config = "p2dw-fose", published = [90] }]
    ... ''')
    >>> dfm.reproduce("study.toml", "papers", quiet=True).numbers.loc["FOSE"].shape
    (2, 1)
    """
    options = ClusterOptions(workers, cluster, client, device, None, patience)
    reading = {"data": data, "pattern": pattern, "faces": faces, "detect": detect}
    run = ExperimentRun(experiment, out, gallery=sweeps.as_lists(gallery), **reading)
    for sweep in run.sweeps.values():
        sweeps.execute(sweep, options, quiet=quiet)
    found = run.finish()
    if not quiet:
        print(f"\n{found.text()}")
    return found
