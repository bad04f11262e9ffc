"""A copy of a store without anything that shows a face: no crops, features, model or fields."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from dfm.data.names import to_system
from dfm.store import arrays, location
from dfm.store.coordinates import coordinates
from dfm.store.location import METADATA, files_below, staged_group
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import Run

EARLIER = ".earlier"


def keep_earlier_scores(store: Store, name: str) -> Path:
    """Copy a config's scores aside, before it starts again. Repeating it keeps the first copy."""
    config = store.config(name)
    fitted_on = location.read(config.folder / "model" / METADATA)
    failures = "".join(config.image_notes("gallery", "failure").tolist()).encode()
    return keep_scores(store, name, mark=hashlib.sha256(fitted_on + failures).hexdigest()[:8])


def keep_scores(store: Store, name: str, *, mark: str) -> Path:
    target = store.path / EARLIER / f"{name}-{mark}"
    with staged_group(target) as staged:
        copy_scores(store, [name], staged)
    return target


def copy_scores(store: Store, names: Sequence[str], target: Path) -> None:
    arrays.create_group(target, arrays.read_attributes(store.path) | {"scores_only": True})
    _copy(store.manifest_folder, target / MANIFEST)
    for name in names:
        config, copy = store.config(name), target / name
        arrays.create_group(copy, arrays.read_attributes(config.folder))
        arrays.create_group(copy / "run", Run(id="", fields="none", folder="").model_dump())
        # The status first: in a running sweep it must promise no more than the values hold.
        results = (array for array in config.spec.pair_arrays if "field" not in array)
        for array in (*results, *coordinates(store.manifest)):
            name_on_disk = to_system(arrays.array_name(array))
            _copy(config.folder / name_on_disk, copy / name_on_disk)
        _copy(config.folder / "has_field", copy / "has_field", [METADATA])
        arrays.consolidate(copy)
    arrays.consolidate(target)


def _copy(source: Path, target: Path, names: Sequence[str] = ()) -> None:
    for name in names or files_below(source):
        location.write(target / name, location.read(source / name))
