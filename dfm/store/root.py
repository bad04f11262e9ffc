"""A store as a whole: its manifest and its configs."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dfm.data.columns import TEXT
from dfm.data.manifest import History, Manifest, PairList
from dfm.data.names import to_system
from dfm.errors import DamagedStoreError, DfmError, InputError
from dfm.remote import as_path, reached_path
from dfm.store import arrays, location
from dfm.store.config import ConfigStore, create_config
from dfm.store.location import METADATA, remove_group, spare_copy, staged_group
from dfm.store.schema import (
    AXES,
    FORMAT_VERSION,
    PAIR,
    READABLE_FORMATS,
    ConfigSpec,
    Run,
    is_unwritten,
)

MANIFEST = "manifest"
EDITION = "edition-"  # each holds the whole manifest, as it was after an edit
# No column's name has a hyphen.
DIGESTS, HISTORY, PAIR_PLACES, PAIR_COLUMN = "file-sha256", "history-", "place-", "pair-"


class Edition(BaseModel):
    """What a manifest's group says of the edit that made it."""

    revision: int = 0  # format 1 did not count its editions, which only added probes
    journal: str = ""  # the folder of the files that bring each config up to it
    disturbed: tuple[str, ...] = ()  # the configs in which it moved or dropped results


@dataclass(frozen=True)
class Moment:
    """The edition by which a reader has labelled a store's results."""

    store: Path
    editions: int

    def check(self, config: str) -> None:
        for number in count(self.editions):
            later = _edition_folder(self.store, number)
            if not arrays.is_group(later):
                return
            if config in Edition(**arrays.read_attributes(later)).disturbed:
                raise DfmError(
                    f"{self.store} has been updated since this dataset was opened: open it again"
                )


def _edition_folder(store: Path, number: int) -> Path:
    return store / MANIFEST / f"{EDITION}{number + 1:06}"


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = reached_path(path)
        if not location.exists(self.path):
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
            _save_manifest(staged / MANIFEST, manifest, digests, Edition())
            for name, spec in specs.items():
                create_config(staged / name, spec, manifest, run)
            arrays.consolidate(staged)
        return cls(path)

    def add_edition(self, manifest: Manifest, digests: Sequence[str], edition: Edition) -> "Store":
        """Make a manifest the store's, unless another run has just done so with its own."""
        _save_manifest(_edition_folder(self.path, len(self._editions)), manifest, digests, edition)
        return Store(self.path)

    @cached_property
    def _listed(self) -> set[str]:
        """The groups and arrays that the root knows of. One that is not there has been lost."""
        return set(arrays.consolidated(self.path))

    @cached_property
    def _editions(self) -> list[Path]:
        first = self.path / MANIFEST
        if not location.exists(first):
            raise DamagedStoreError(f"{first} is missing")
        names = {name.split("/")[1] for name in self._listed if name.startswith(f"{MANIFEST}/")}
        present = (path for path in first.iterdir() if path.name.startswith(EDITION))
        names |= {path.name for path in present if arrays.is_group(path)}
        return [first, *(first / name for name in sorted(names) if name.startswith(EDITION))]

    @property
    def manifest_folder(self) -> Path:
        return self._editions[-1]

    @cached_property
    def edition(self) -> Edition:
        return Edition(**arrays.read_attributes(self.manifest_folder))

    @property
    def moment(self) -> Moment:
        return Moment(self.path, len(self._editions))

    @cached_property
    def manifest(self) -> Manifest:
        folder = as_path(to_system(next(iter(self.all_configs().values())).run.folder))
        attributes = arrays.read_attributes(self.manifest_folder)
        history = pairs = None
        if "revision" in attributes:
            history = History(**{name: self._column(HISTORY + name) for name in History.names()})
        if (names := attributes.get("pair_columns")) is not None:
            places = {axis: self._column(PAIR_PLACES + axis) for axis in AXES}
            cells = {name: self._column(PAIR_COLUMN + name) for name in names}
            pairs = PairList(probe=places["probe"], gallery=places["gallery"], columns=cells)
        columns = {name: self._column(name) for name in attributes["columns"]}
        return Manifest(columns, folder, pairs, history)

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
        copies = (
            to_system(f"{name}/{axis}_{column}") for name in self.all_configs() for axis in AXES
        )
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

    @property
    def is_scores_only(self) -> bool:
        return bool(arrays.read_attributes(self.path).get("scores_only"))

    def require_faces(self) -> "Store":
        if self.is_scores_only:
            raise InputError(f"{self.path} holds scores only: no faces, fields or model")
        return self

    def first_digests(self) -> NDArray[Any]:
        """The digest of each row's file when it was listed, or last updated."""
        return self._column(DIGESTS)

    def configs(self) -> dict[str, ConfigStore]:
        found = self.all_configs()
        if any(config.spec.revision != self.edition.revision for config in found.values()):
            raise DfmError(
                f"{self.path} is being updated. If that run has stopped, finish it: "
                f"dfm resume {shlex.quote(str(self.path))}"
            )
        return found

    def all_configs(self) -> dict[str, ConfigStore]:
        """Even in the middle of an update, when their arrays may not fit the manifest."""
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

    def claim(
        self, name: str, spec: ConfigSpec, run: Run, score_dtype: str = "float32"
    ) -> ConfigStore:
        """Become the driver of a config, adding it if it is new."""
        is_new = not arrays.is_group(self.path / name)
        if is_new:
            create_config(self.path / name, spec, self.manifest, run, score_dtype)
        config = ConfigStore(self.path / name)
        if (config.spec.settings, config.spec.tile_shape) != (spec.settings, spec.tile_shape):
            raise InputError(f"another run has just stored {name} differently: run this one again")
        config = config.take_over(run)
        # An update takes over after it adds its edition, so one of the two runs sees the other.
        if arrays.is_group(_edition_folder(self.path, len(self._editions))):
            if is_new and not config.has_results:
                remove_group(config.folder)
            raise self.changed_meanwhile()
        config.sync_with_manifest(self.manifest)
        return config

    def changed_meanwhile(self) -> DfmError:
        return DfmError(f"another run has just changed {self.path}: run this one again")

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
    run, shape = config.run, list(config.shape)  # these raise if they are lost
    if not {f"{config.name}/status", f"{config.name}/run"} <= listed.keys():
        return False
    return (
        listed[f"{config.name}/status"]["shape"] == shape
        and ConfigSpec(**listed[config.name]["attributes"]) == config.spec
        and Run(**listed[f"{config.name}/run"]["attributes"]).renamed(run.id) == run
        and (f"{config.name}/model" in listed) == config.has_model
    )


def _save_manifest(
    folder: Path, manifest: Manifest, digests: Sequence[str], edition: Edition
) -> None:
    of_rows = manifest.columns | {DIGESTS: np.array(digests, TEXT)}
    of_rows |= {HISTORY + name: cells for name, cells in vars(manifest.history).items()}
    attributes = edition.model_dump(mode="json") | {"columns": list(manifest.columns)}
    of_pairs = {}
    if (pairs := manifest.pairs) is not None:
        of_pairs = {PAIR_PLACES + axis: pairs.places(axis) for axis in AXES}
        of_pairs |= {PAIR_COLUMN + name: cells for name, cells in pairs.columns.items()}
        attributes["pair_columns"] = list(pairs.columns)
    empty = [name for name, cells in (of_rows | of_pairs).items() if is_unwritten(cells).all()]
    with staged_group(folder, spare=True) as staged:
        arrays.create_group(staged, attributes | {"empty": empty})
        for dimension, columns in (("row", of_rows), (PAIR, of_pairs)):
            for name, cells in columns.items():
                arrays.save_column(staged, name, cells, dimension)
