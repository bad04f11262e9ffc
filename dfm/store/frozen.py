"""Groups of arrays that are written once, with a spare copy: fitted states and known images."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.store.arrays import ArrayGroup, create_group, is_group, read_attributes, save_array
from dfm.store.location import exists, staged_group
from dfm.store.schema import is_unwritten

FITTED = "fitted"  # the folder, in a store's shared one


def freeze(
    folder: Path,
    arrays: Arrays,
    attributes: Mapping[str, Any],
    check: Callable[[], None] = lambda: None,
) -> None:
    """Unless someone else was first."""
    with staged_group(folder, spare=True) as staged:
        create_group(staged, attributes)
        for name, values in arrays.items():
            save_array(staged / name, values, [f"{name}_{n}" for n in range(values.ndim)])
        check()


def read_frozen(folder: Path, listing: str = "arrays") -> Arrays:
    """The arrays that an attribute lists."""
    group = ArrayGroup(folder)
    found = {name: group.read(name) for name in read_attributes(folder)[listing]}
    for name, values in found.items():
        if is_unwritten(values).any():
            raise DamagedStoreError(f"{folder / name} has lost a chunk")
    return found


class SharedStates:
    def __init__(self, shared: Path) -> None:
        self.folder = shared / FITTED

    def read(self, key: str) -> Arrays:
        return read_frozen(self.folder / key)

    def holds(self, key: str) -> bool:
        return is_group(self.folder / key)

    def find(self, key: str) -> Arrays | None:
        return self.read(key) if self.holds(key) else None

    def add(self, key: str, arrays: Arrays) -> Arrays:
        """Returns what is stored, which is another's if they were first."""
        if not self.holds(key):
            freeze(self.folder / key, arrays, {"arrays": list(arrays)})
        return self.read(key)

    def all_folders(self) -> list[Path]:
        found = self.folder.iterdir() if exists(self.folder) else []
        return sorted(folder for folder in found if not folder.name.startswith("."))
