"""A copy of a store without anything that shows a face: no crops, features, model or fields."""

from collections.abc import Sequence
from pathlib import Path

from dfm.store import arrays
from dfm.store.config import coordinates
from dfm.store.location import METADATA, files_below
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import Run


def copy_scores(store: Store, names: Sequence[str], target: Path) -> None:
    arrays.create_group(target, arrays.read_attributes(store.path) | {"scores_only": True})
    _copy(store.manifest_folder, target / MANIFEST)
    for name in names:
        config, copy = store.config(name), target / name
        arrays.create_group(copy, arrays.read_attributes(config.folder))
        arrays.create_group(copy / "run", Run(id="", fields="none", folder="").model_dump())
        # The status first: in a running sweep it must promise no more than the values hold.
        for array in ("status", *config.spec.values, *coordinates(store.manifest)):
            _copy(config.folder / array, copy / array)
        _copy(config.folder / "has_field", copy / "has_field", [METADATA])
        arrays.consolidate(copy)
    arrays.consolidate(target)


def _copy(source: Path, target: Path, names: Sequence[str] = ()) -> None:
    for name in names or files_below(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes((source / name).read_bytes())
