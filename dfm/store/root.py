"""A store as a whole: its manifest and its configs."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.columns import TEXT
from dfm.data.manifest import Manifest
from dfm.data.names import to_system
from dfm.errors import DamagedStoreError, InputError
from dfm.store import arrays
from dfm.store.config import ConfigStore, create_config
from dfm.store.location import METADATA, spare_copy, staged_group, store_path
from dfm.store.schema import AXES, FORMAT_VERSION, READABLE_FORMATS, ConfigSpec, Run, is_unwritten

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
            if (self.path / MANIFEST / DIGESTS).is_dir():
                raise DamagedStoreError(f"{self.path / METADATA} is missing or damaged") from error
            raise InputError(f"{path} exists and is not a dfm store") from error
        if version not in READABLE_FORMATS:
            raise InputError(f"{path} has format {version}; this dfm reads up to {FORMAT_VERSION}")
        self.format: int = version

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

    def add_edition(self, manifest: Manifest, digests: Sequence[str]) -> "Store":
        """Make a manifest with added probes the store's, unless another run has just done so."""
        kept = self.first_digests().tolist()
        edition = self.path / MANIFEST / f"{EDITION}{len(self._editions) + 1:06}"
        _save_manifest(edition, manifest, [*kept, *digests[len(kept) :]])
        return Store(self.path)

    @cached_property
    def _listed(self) -> set[str]:
        """The groups and arrays that the root knows of. One that is not there has been lost."""
        return set(arrays.consolidated(self.path))

    @cached_property
    def _editions(self) -> list[Path]:
        first = self.path / MANIFEST
        if not first.is_dir():
            raise DamagedStoreError(f"{first} is missing")
        names = {name.split("/")[1] for name in self._listed if name.startswith(f"{MANIFEST}/")}
        present = (path for path in first.iterdir() if path.name.startswith(EDITION))
        names |= {path.name for path in present if arrays.is_group(path)}
        return [first, *(first / name for name in sorted(names) if name.startswith(EDITION))]

    @property
    def manifest_folder(self) -> Path:
        return self._editions[-1]

    @cached_property
    def manifest(self) -> Manifest:
        folder = next(iter(self.configs().values())).run.folder
        return Manifest(self.columns(), Path(to_system(folder)))

    def columns(self) -> dict[str, NDArray[Any]]:
        names = arrays.read_attributes(self.manifest_folder)["columns"]
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> NDArray[Any]:
        cells = arrays.ArrayGroup(self.manifest_folder).read(name)
        if is_unwritten(cells).all() and not self._was_empty(name):
            raise DamagedStoreError(f"{self.manifest_folder / name} has lost a chunk")
        return cells

    def _was_empty(self, column: str) -> bool:
        """Zarr writes no chunk for a column of empty cells, so that looks just like a loss."""
        attributes = arrays.read_attributes(self.manifest_folder)
        if "empty" in attributes:
            return column in attributes["empty"]
        # Stores that do not list them have two other witnesses.
        if spare := spare_copy(self.manifest_folder):
            return to_system(f"{column}/c.0") not in spare
        copies = (to_system(f"{name}/{axis}_{column}") for name in self.configs() for axis in AXES)
        return not any(arrays.chunk_files(self.path / copy) for copy in copies)

    @property
    def protocol(self) -> dict[str, Any]:
        """Its name, title, published figures and differences, and what was `incomplete`."""
        return dict(arrays.read_attributes(self.path)["protocol"])

    def record_protocol(self, protocol: Mapping[str, Any]) -> None:
        """What a protocol lacks changes as probes are added."""
        if protocol and protocol != self.protocol:
            arrays.write_attributes(self.path, {"protocol": protocol})

    def raise_format(self) -> None:
        """Before anything of today's format is added, so that an earlier release refuses it."""
        if self.format < FORMAT_VERSION:
            arrays.write_attributes(self.path, {"dfm_format": FORMAT_VERSION})
            self.format = FORMAT_VERSION

    def require_faces(self) -> "Store":
        if arrays.read_attributes(self.path).get("scores_only"):
            raise InputError(f"{self.path} holds scores only: no faces, fields or model")
        return self

    def first_digests(self) -> NDArray[Any]:
        """The digest of each row's file when the store was made."""
        return self._column(DIGESTS)

    def configs(self) -> dict[str, ConfigStore]:
        present = arrays.members(self.path)
        if lost := {name for name in self._listed if "/" not in name} - {*present, MANIFEST}:
            raise DamagedStoreError(f"{self.path / min(lost) / METADATA} is missing")
        found = [ConfigStore(self.path / name) for name in present if name != MANIFEST]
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
        config.sync_with_manifest(self.manifest)
        return config

    def consolidate(self, *, always: bool = False) -> None:
        """Bring the root's list of groups up to date. Runs side by side may race, so repeat."""
        if always:
            arrays.consolidate(self.path)
        while not self._is_consolidated():
            arrays.consolidate(self.path)

    def _is_consolidated(self) -> bool:
        listed = arrays.consolidated(self.path)
        if self.manifest_folder.relative_to(self.path).as_posix() not in listed:
            return False
        return all(_is_listed(config, listed) for config in self.configs().values())


def _is_listed(config: ConfigStore, listed: Mapping[str, Any]) -> bool:
    """Whether the list is new enough for a repair to restore the config's metadata from it."""
    run, shape = config.run, list(config.pairs["status"].shape)  # these raise if they are lost
    if not {f"{config.name}/status", f"{config.name}/run"} <= listed.keys():
        return False
    return (
        listed[f"{config.name}/status"]["shape"] == shape
        and ConfigSpec(**listed[config.name]["attributes"]) == config.spec
        and Run(**listed[f"{config.name}/run"]["attributes"]).renamed(run.id) == run
        and (f"{config.name}/model" in listed) == config.has_model
    )


def _save_manifest(folder: Path, manifest: Manifest, digests: Sequence[str]) -> None:
    with staged_group(folder, spare=True) as staged:
        columns = manifest.columns | {DIGESTS: np.array(digests, TEXT)}
        empty = [name for name, cells in columns.items() if is_unwritten(cells).all()]
        arrays.create_group(staged, {"columns": list(manifest.columns), "empty": empty})
        for name, cells in columns.items():
            arrays.save_column(staged, name, cells, "row")
