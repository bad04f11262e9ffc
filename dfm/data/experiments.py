"""Experiment files: a table or a figure of a paper, as data. docs/papers.md has the format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.data import protocols
from dfm.data.names import field_key
from dfm.data.protocols import Strict, Values
from dfm.data.table import column_name
from dfm.errors import InputError

FOLDER = protocols.FOLDER / "experiments"

Metric = Literal["rank1", "error", "eer", "far", "frr", "hter", "energy", "time", "speed"]
FigureKind = Literal["curve", "roc", "warps", "distortions", "covariance", "landmarks"]
TIMED, THRESHOLDED = ("time", "speed"), ("far", "frr", "hter")


class Cell(Strict):
    """What one figure is of. The experiment, a method and a measure each give some of it."""

    protocol: str = ""
    config: str = ""  # without one, the cell has only a published figure
    settings: str = ""  # more of them for that config, as in its name
    score: list[str] = Field([])  # components to sum, in place of the config's score
    weight_on_dev: bool = False  # fuse texture and shape by a weight chosen on the `dev` probes
    metric: Metric | None = None
    relative_to: str = ""  # the config whose time is 1
    where: dict[str, Values] = Field({})
    probes: int | None = Field(None, ge=1)  # take only the first few
    impostor: bool = False  # picture a match with another person

    def chosen(self, columns: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
        """Of the probes, given their columns. `dev` probes are never among them."""
        chosen = np.array([role != "dev" for role in columns["role"].tolist()])
        for key, values in self.where.items():
            if column_name(key) not in columns:
                raise InputError(f"the experiment needs a field {key!r}, which no probe has")
            wanted = set(map(field_key, values if isinstance(values, list) else [values]))
            chosen &= [field_key(cell) in wanted for cell in columns[column_name(key)].tolist()]
        return chosen & (chosen.cumsum() <= (self.probes or len(chosen)))

    def absent_values(self, columns: Mapping[str, NDArray[Any]]) -> Iterator[str]:
        """Those of `where` that no probe has, as KEY=VALUE."""
        for key, values in self.where.items():
            for value in values if isinstance(values, list) else [values]:
                if not Cell(where={key: value}).chosen(columns).any():
                    yield f"{key}={value}"

    @property
    def needs_dev(self) -> bool:
        return self.weight_on_dev or self.metric in THRESHOLDED


class Method(Cell):
    label: str
    published: list[float] = Field([])  # for each measure; nan where the paper has none
    undefined: list[str] = Field([])  # the labels of the measures that it cannot have


class Measure(Cell):
    label: str


class Experiment(Cell):
    name: str
    title: str
    source: str
    methods: list[Method] = Field(min_length=1)
    measures: list[Measure] = Field(min_length=1)
    heading: str = "Method"  # of the first column
    methods_across: bool = False  # the paper has a column for each method, and not a row
    for_each: str = ""  # a field: the one method is repeated for each of its values
    figure: FigureKind | None = None
    differences: list[str] = Field([])  # besides those of the protocol

    def cell(self, method: Method, measure: Measure) -> Cell:
        parts: list[Cell] = [self, method, measure]
        given: dict[str, Any] = {}
        for part in parts:
            given |= part.model_dump(include=set(Cell.model_fields), exclude_unset=True)
        where = {key: values for part in parts for key, values in part.where.items()}
        if settings := given.pop("settings", ""):
            given["config"] = f"{given.get('config', '')},{settings}"
        return Cell(**given | {"where": where})

    def own_cells(self) -> Iterator[Cell]:
        """Those that dfm computes."""
        for method in self.methods:
            for measure in self.measures:
                cell = self.cell(method, measure)
                if cell.config and measure.label not in method.undefined:
                    yield cell

    @property
    def has_table(self) -> bool:
        return any(cell.metric for cell in self.own_cells())


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def read_experiment(path: Path) -> Experiment:
    experiment = protocols.validated(Experiment, protocols.read_toml(path), path)
    for method in experiment.methods:
        if len(method.published) not in (0, len(experiment.measures)):
            raise InputError(f"{path}: {method.label} needs one published figure for each measure")
        if not (method.published or experiment.cell(method, experiment.measures[0]).config):
            raise InputError(f"{path}: {method.label} needs a config or published figures")
    for parts in (experiment.methods, experiment.measures):
        label, count = Counter(part.label for part in parts).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path}: the label {label!r} appears {count} times")
    cells = list(experiment.own_cells())
    if not cells or not all(cell.protocol for cell in cells):
        raise InputError(f"{path}: it needs a protocol, and a config for some method")
    if (experiment.has_table or experiment.figure in (None, "curve")) and not all(
        cell.metric for cell in cells
    ):
        raise InputError(f"{path}: every measure needs a metric")
    if any(cell.metric in TIMED and not cell.relative_to for cell in cells):
        raise InputError(f"{path}: a time or a speed needs `relative_to`")
    return experiment


def find_experiment(name: str) -> Experiment:
    """By a shipped one's name, or by its file."""
    path = shipped().get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"{name} is no experiment or file; `dfm reproduce` lists the experiments")
    return read_experiment(path)
