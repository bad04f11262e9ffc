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
from dfm.store import arrays
from dfm.store.config import ConfigStore, create_config
from dfm.store.location import staged_group, store_path
from dfm.store.schema import FORMAT_VERSION, ConfigSpec, Run

MANIFEST = "manifest"
EDITION = "edition-"  # each holds the whole manifest, with the probes that were added by then
DIGESTS = "file-sha256"  # no column's name has a hyphen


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
        with staged_group(path) as staged:
            arrays.create_group(staged, {"dfm_format": FORMAT_VERSION, "protocol": protocol})
            _save_manifest(staged / MANIFEST, manifest, digests)
            for name, spec in specs.items():
                create_config(staged / name, spec, manifest, run)
            arrays.consolidate(staged)
        return cls(path)

    def add_probes(self, manifest: Manifest, digests: Sequence[str]) -> "Store":
        """Make a longer manifest the store's, unless another run has just done the like."""
        kept = self.first_digests().tolist()
        edition = self.path / MANIFEST / f"{EDITION}{len(self._editions) + 1:06}"
        _save_manifest(edition, manifest, [*kept, *digests[len(kept) :]])
        return Store(self.path)

    @cached_property
    def _editions(self) -> list[Path]:
        first = self.path / MANIFEST
        later = [path for path in first.iterdir() if path.name.startswith(EDITION)]
        return [first, *sorted(filter(arrays.is_group, later))]

    @property
    def manifest_folder(self) -> Path:
        return self._editions[-1]

    @cached_property
    def manifest(self) -> Manifest:
        group = arrays.Arrays(self.manifest_folder)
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
        return arrays.Arrays(self.manifest_folder).read(DIGESTS)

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
        if not arrays.is_group(self.path / name):
            create_config(self.path / name, spec, self.manifest, run)
        config = ConfigStore(self.path / name)
        if (config.spec.settings, config.spec.tile_shape) != (spec.settings, spec.tile_shape):
            raise InputError(f"another run has just stored {name} differently: run this one again")
        config = config.take_over(run)
        config.follow(self.manifest)
        return config

    def consolidate(self, *, always: bool = False) -> None:
        """Bring the root's list of groups up to date. Runs side by side may race, so repeat."""
        if always:
            arrays.consolidate(self.path)
        while not all(map(self._is_consolidated, self.configs().values())):
            arrays.consolidate(self.path)

    def _is_consolidated(self, config: ConfigStore) -> bool:
        listed = arrays.consolidated(self.path)
        shape = listed.get(f"{config.name}/status", {}).get("shape")
        same = shape == list(config.pairs["status"].shape)
        return same and (f"{config.name}/model" in listed or not config.has_model)


def _save_manifest(folder: Path, manifest: Manifest, digests: Sequence[str]) -> None:
    with staged_group(folder, spare=True) as staged:
        arrays.create_group(staged, {"columns": list(manifest.columns)})
        for name, values in (manifest.columns | {DIGESTS: np.array(digests, TEXT)}).items():
            arrays.save_array(staged / name, values, ["row"])
