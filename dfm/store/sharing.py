"""A copy of a store without anything that shows a face: no crops, features, model or fields."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from dfm.store import arrays
from dfm.store.config import coordinates
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import Run


def copy_scores(store: Store, names: Sequence[str], target: Path) -> None:
    arrays.create_group(target, arrays.read_attributes(store.path) | {"scores_only": True})
    finished = shutil.ignore_patterns(".*")
    shutil.copytree(store.path / MANIFEST, target / MANIFEST, ignore=finished)
    for name in names:
        config, copy = store.config(name), target / name
        arrays.create_group(copy, arrays.read_attributes(config.folder))
        arrays.create_group(copy / "run", Run(id="", fields="none", folder="").model_dump())
        # The status first: in a running sweep it must promise no more than the values hold.
        for array in ("status", *config.spec.values, *coordinates(store.manifest)):
            shutil.copytree(config.folder / array, copy / array, ignore=finished)
        (copy / "has_field").mkdir()
        shutil.copy(config.folder / "has_field" / arrays.METADATA, copy / "has_field")
        arrays.consolidate(copy)
    arrays.consolidate(target)
