"""Taking in another system's scores."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dfm.data.score_files import open_scores
from dfm.data.source import PathLike
from dfm.errors import InputError
from dfm.store.importing import ScoreImport
from dfm.store.revising import finish_update
from dfm.store.root import Store

if TYPE_CHECKING:
    import xarray as xr

CHANCE_AUC = 0.5


def import_scores(
    store: PathLike,
    file: PathLike,
    *,
    name: str,
    format: str | None = None,
    higher_is_better: bool = False,
    config: str | None = None,
    update: bool = False,
    quiet: bool = False,
) -> "xr.Dataset":
    """Add another system's scores of a store's images, as a config of their own.

    Parameters
    ----------
    store, file, name
        A store made by `dfm.run`; the scores; the config to hold them.
    format
        "csv", with the columns `probe`, `gallery` and `score`; "bob"; or "bee". By default it is
        "csv", and "bee" for a file that ends in `.mtx`.
    higher_is_better
        Whether a CSV file holds similarities. The other formats say so themselves.
    config
        Which config to read, from a CSV file that has several.
    update
        Replace all the scores that were imported under this name. Without it, only gaps are filled.
    quiet
        Whether to print nothing.

    Returns
    -------
    xarray.Dataset
        The whole store, as `dfm.open` gives it. Pairs that the file lacks are pending.

    Examples
    --------
    >>> _ = ds.dfm.export("bob", "theirs.csv", config="p2dw")
    >>> both = dfm.import_scores("run.zarr", "theirs.csv", name="theirs", format="bob", quiet=True)
    >>> both.dfm.compare("theirs", "p2dw")["difference"]
    0.0
    """
    from dfm.analysis.dataset import open_dataset
    from dfm.analysis.summary import closing_lines
    from dfm.methods.recipes import RECIPES

    if not isinstance(file, str | os.PathLike):
        raise InputError("the scores must be in a file: save a table with to_csv, and name that")
    if name.partition("@")[0] in RECIPES:
        raise InputError(f"{name} is the name of one of dfm's own configs: choose another")
    opened, path = finish_update(Store(store)), Path(file).expanduser()
    scores = open_scores(path, format, higher_is_better=higher_is_better, config=config)
    found = ScoreImport(opened, name, scores, replaces=update)
    found.write()
    ds = open_dataset(Store(store))
    if not quiet:
        print("\n".join([*found.lines(), *closing_lines(ds.sel(config=[name]))]))
        if _is_worse_than_chance(ds.sel(config=name)):
            flag = "without --higher-is-better" if higher_is_better else "--higher-is-better"
            advice = f" If the direction is wrong, import again with --update and {flag}."
            print("Genuine pairs score worse than the others." + advice * (scores.format == "csv"))
    return ds


def _is_worse_than_chance(one: "xr.Dataset") -> bool:
    from dfm.analysis.trials import Trials

    trials = Trials.of(one)
    return trials.take(trials.complete).scores.auc() < CHANCE_AUC
