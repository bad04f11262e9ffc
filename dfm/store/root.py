"""A store as a whole: its manifest and its configs."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.manifest import REQUIRED, TEXT, Manifest
from dfm.errors import DamagedStoreError, InputError
from dfm.files import staged_folder
from dfm.store import arrays
from dfm.store.config import ConfigStore, create_config
from dfm.store.schema import FORMAT_VERSION, ConfigSpec, Run

MANIFEST = "manifest"
DIGESTS = "file-sha256"  # no column's name has a hyphen


def store_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path}: a store must be a folder, not a URL")
    return Path(path).expanduser().resolve()


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = store_path(path)
        if not self.path.exists():
            raise InputError(f"there is no store at {path}")
        try:
            version = arrays.read_attributes(self.path)["dfm_format"]
        except (DamagedStoreError, NotADirectoryError, KeyError) as error:
            raise InputError(f"{path} exists and is not a dfm store") from error
        if version != FORMAT_VERSION:
            raise InputError(f"{path} has format {version}; this dfm reads {FORMAT_VERSION}")

    @classmethod
    def create(
        cls,
        path: Path,
        manifest: Manifest,
        digests: Sequence[str],
        specs: Mapping[str, ConfigSpec],
        run: Run,
        protocol: Mapping[str, Any],
    ) -> "Store":
        """Make a store that appears all at once. If another run is first, that one's is opened."""
        with staged_folder(path) as staged:
            arrays.create_group(staged, {"dfm_format": FORMAT_VERSION, "protocol": protocol})
            arrays.create_group(staged / MANIFEST, {"columns": list(manifest.columns)})
            for name, values in (manifest.columns | {DIGESTS: np.array(digests, TEXT)}).items():
                arrays.save_array(staged / MANIFEST / name, values, ["row"])
            for name, spec in specs.items():
                create_config(staged / name, spec, manifest, run)
            arrays.consolidate(staged)
        return cls(path)

    @cached_property
    def manifest(self) -> Manifest:
        group = arrays.Arrays(self.path / MANIFEST)
        names = arrays.read_attributes(group.folder)["columns"]
        columns = {name: group.read(name) for name in names}
        if any((columns[name] == "").any() for name in REQUIRED):
            raise DamagedStoreError(f"{group.folder} has lost a chunk")
        return Manifest(columns, Path(next(iter(self.configs().values())).run.folder))

    @property
    def protocol(self) -> dict[str, Any]:
        """Its name, title, published figures and differences, and what was `incomplete`."""
        return dict(arrays.read_attributes(self.path)["protocol"])

    def require_faces(self) -> "Store":
        if arrays.read_attributes(self.path).get("scores_only"):
            raise InputError(f"{self.path} holds scores only: no faces, fields or model")
        return self

    def first_digests(self) -> NDArray[Any]:
        """The digest of each row's file when the store was made."""
        return arrays.Arrays(self.path / MANIFEST).read(DIGESTS)

    def configs(self) -> dict[str, ConfigStore]:
        found = [ConfigStore(self.path / n) for n in arrays.members(self.path) if n != MANIFEST]
        return {config.name: config for config in sorted(found, key=lambda c: c.spec.position)}

    def config(self, name: str | None) -> ConfigStore:
        """A config by name, which may be left out where there is only one."""
        configs = self.configs()
        if name is None and len(configs) == 1:
            return next(iter(configs.values()))
        if name not in configs:
            problem = "name a config" if name is None else f"there is no config {name!r}"
            raise InputError(f"{problem}; {self.path} has {'; '.join(configs)}")
        return configs[name]

    def claim(self, name: str, spec: ConfigSpec, run: Run) -> ConfigStore:
        """Become the driver of a config, adding it if it is new."""
        if not (self.path / name).exists():
            create_config(self.path / name, spec, self.manifest, run)
        return ConfigStore(self.path / name).take_over(run)

    def consolidate(self) -> None:
        """Bring the root's list of groups up to date. Runs side by side may race, so repeat."""
        while True:
            groups = {
                path.parent.relative_to(self.path).as_posix()
                for name in arrays.members(self.path)
                for path in (self.path / name).glob(f"*/{arrays.METADATA}")
            }
            if groups <= arrays.consolidated_members(self.path):
                return
            arrays.consolidate(self.path)
