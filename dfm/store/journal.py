"""The files that bring one config up to an edited manifest.

They are all written aside before any of the config's own is touched. Putting them in place is then
only a matter of moving and deleting files, which anyone can repeat after a kill.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dfm.data.edits import NEW, Origins
from dfm.data.manifest import Manifest
from dfm.data.names import from_system, to_system
from dfm.errors import DamagedStoreError
from dfm.store import arrays, location
from dfm.store.arrays import ArrayGroup
from dfm.store.cells import Cells, cells_of, joined, some
from dfm.store.config import ConfigStore, attributes_of, create_pair_arrays
from dfm.store.coordinates import save_coordinates
from dfm.store.images import NOTES
from dfm.store.results import PackedResults
from dfm.store.revised import RevisedConfig
from dfm.store.schema import AXES, Axis, Status, Tile, in_pieces

CHANGES = ".changes.json"
FIELD_THREADS = 4  # each holds two tiles of fields, and their codecs release the GIL


class Changes(BaseModel):
    """Paths are within the config's group."""

    moved: list[str]
    deleted: list[str]
    dropped: list[str]  # whole arrays
    attributes: dict[str, Any]


def write_journal(revised: RevisedConfig, manifest: Manifest, folder: Path) -> None:
    save_coordinates(folder, manifest)
    kept = _PairCarrier(revised, folder).carry()
    for axis in AXES:
        if arrays.is_group(revised.images[axis].folder):
            kept |= _carry_images(revised, axis, folder)

    moved = location.files_below(folder)
    rewritten = {name.rpartition("/")[0] for name in moved}
    present = (
        f"{array}/{chunk.name}"
        for array in rewritten
        for chunk in arrays.chunk_files(revised.folder / array)
    )
    coordinates = arrays.read_attributes(revised.folder)["coordinates"].split()
    changes = Changes(
        moved=list(map(from_system, moved)),
        deleted=list(map(from_system, sorted(set(present) - kept - set(moved)))),
        dropped=[name for name in coordinates if to_system(name) not in rewritten],
        attributes=attributes_of(revised.spec, manifest),
    )
    location.write(folder / CHANGES, changes.model_dump_json().encode())


def has_journal(folder: Path) -> bool:
    return location.exists(folder / CHANGES)


def apply_journal(folder: Path, config: ConfigStore) -> None:
    try:
        changes = Changes.model_validate_json(location.read(folder / CHANGES))
    except (FileNotFoundError, ValueError) as error:
        raise DamagedStoreError(f"{folder / CHANGES} is missing or damaged") from error
    config.forget_chunk_counts()
    moved, deleted = (list(map(to_system, names)) for names in (changes.moved, changes.deleted))
    for name in moved:
        config.check_owner()
        if location.exists(folder / name):
            location.move(folder / name, config.folder / name)
    for name in deleted:
        config.check_owner()
        location.remove(config.folder / name)
    for name in changes.dropped:
        location.remove_group(config.folder / to_system(name))
    location.flush({config.folder, *((config.folder / name).parent for name in moved)})
    arrays.consolidate(config.folder)
    config.save_chunk_counts()
    arrays.write_attributes(config.folder, changes.attributes)  # last, as it has the revision


def _copy_resized(source: Path, target: Path, shape: Sequence[int]) -> None:
    """An array's metadata, with other lengths for its first dimensions."""
    metadata = arrays.read_metadata(source)
    metadata["shape"][: len(shape)] = shape
    location.write(target / location.METADATA, json.dumps(metadata).encode())


def _unmoved_blocks(origins: Origins, earlier_length: int, size: int) -> NDArray[np.bool_]:
    """For each block of an axis, whether it holds just what it holds now."""
    places = np.arange(-(-len(origins) // size) * size)
    now = np.where(places < earlier_length, places, NEW)
    later = np.pad(origins, (0, len(places) - len(origins)), constant_values=NEW)
    return np.asarray((now == later).reshape(-1, size).all(axis=1))


def _carry_images(revised: RevisedConfig, axis: Axis, folder: Path) -> set[str]:
    """Returns the chunks that stay as they are."""
    source, origins = revised.before.images[axis], revised.image_origins[axis]
    target, names = ArrayGroup(folder / source.folder.name, lambda: None), source.names
    for name in ("status", *NOTES, *names):
        _copy_resized(source.folder / name, target.folder / name, [len(origins)])
    size, kept = source["status"].chunks[0], set()
    unmoved = _unmoved_blocks(origins, revised.before.length(axis), size)
    notes = {} if unmoved.all() else {n: revised.image_notes(axis, n) for n in ("status", *NOTES)}
    for block, stays in zip(in_pieces(len(origins), size), unmoved, strict=True):
        if stays:
            keys = (f"{name}/{source.key_of(name, [block])}" for name in ("status", *NOTES, *names))
            kept |= {f"{source.folder.name}/{key}" for key in keys}
            continue
        for name, cells in notes.items():
            target[name][block] = cells[block]
        done = notes["status"][block] == Status.DONE
        for name in names if done.any() else ():
            target.update(
                name, block, done, source.load_own(name, origins[block][done]), keep=False
            )
    return kept


class _PairCarrier:
    def __init__(self, revised: RevisedConfig, folder: Path) -> None:
        self._revised, self._source = revised, revised.before
        self._target, spec = ArrayGroup(folder, lambda: None), revised.spec
        self._kept: set[str] = set()
        if revised.has_same_tiles:
            for name in spec.pair_arrays:
                _copy_resized(self._source.folder / name, folder / name, revised.shape)
        else:
            create_pair_arrays(folder, spec, revised.shape, str(self._source.pairs.dtype("score")))
        axes = zip(revised.origins, revised.before.shape, spec.tile_shape, strict=True)
        self._unmoved = [_unmoved_blocks(*axis) & revised.has_same_tiles for axis in axes]

    def carry(self) -> set[str]:
        """Returns the chunks that stay as they are."""
        spec, shape = self._revised.spec, self._revised.shape
        if not self._revised.is_disturbed:  # it only grows
            files = (arrays.chunk_files(self._source.folder / name) for name in spec.pair_arrays)
            return {f"{file.parent.name}/{file.name}" for file in chain.from_iterable(files)}
        if spec.slots:
            for band in spec.bands(shape[0]):
                self._repack(band)
            return set()
        with ThreadPoolExecutor(FIELD_THREADS) as pool:
            for region in spec.regions(shape):
                list(pool.map(lambda job: self._carry_fields(*job), self._carry_values(region)))
        return self._kept

    def _repack(self, band: slice) -> None:
        spec, earlier = self._revised.spec, self._source.results
        later, finished = PackedResults(self._target, spec), []
        for region in self._revised.regions_of(band):
            status = self._revised.statuses(region)
            later.save_status(region, status)
            finished.append(cells_of(region, status == Status.DONE.value))
        cells = joined(finished)
        origins = self._origins(cells)
        later.put(cells, {name: earlier.take_written(name, origins) for name in spec.values})
        traced = np.flatnonzero(earlier.take("has_field", origins))
        for part in in_pieces(len(traced), spec.tile_shape[0] * (spec.slots or 0)):
            fields = earlier.take_written("field", some(origins, traced[part]))
            later.save_fields(some(cells, traced[part]), fields)

    def _origins(self, cells: Cells) -> Cells:
        return tuple(own[n] for own, n in zip(self._revised.origins, cells, strict=True))

    def _is_unmoved(self, tile: Tile) -> bool:
        sides = zip(self._unmoved, tile, self._revised.spec.tile_shape, strict=True)
        return all(unmoved[side.start // size] for unmoved, side, size in sides)

    def _keep(self, name: str, tile: Tile) -> None:
        self._kept.add(f"{name}/{self._source.pairs.key_of(name, tile)}")

    def _carry_values(self, region: Tile) -> list[tuple[Tile, NDArray[np.bool_]]]:
        """Returns the tiles whose fields are to be written, with their `has_field`."""
        revised, status = self._revised, self._revised.statuses(region)
        moved = []
        for tile, inside in revised.spec.tiles_in(region):
            if self._is_unmoved(tile):
                for name in ("has_field", "field", *revised.spec.values):
                    self._keep(name, tile)
            else:
                moved.append((tile, inside))
            if self._is_unmoved(tile) and status[inside].all():  # so none of it is reopened
                self._keep("status", tile)
            else:
                self._target["status"][tile] = status[inside]
        if not moved:
            return []
        done = status == Status.DONE.value
        for name in (*revised.spec.values, "has_field"):
            values = revised.earlier(name, region)
            if np.isnan(values[done]).any():
                raise DamagedStoreError(f"{revised.folder / name} has lost a chunk")
            values = np.where(done, values, self._target[name].fill_value)
            for tile, inside in moved:
                self._target[name][tile] = values[inside]
        return [(tile, values[inside]) for tile, inside in moved]

    def _carry_fields(self, tile: Tile, has_field: NDArray[np.bool_]) -> None:
        if not has_field.any():
            return
        later = cells_of(tile, has_field)
        earlier = self._origins(later)
        if self._revised.has_same_tiles and np.array_equal(earlier, later):
            whole = zip(tile, self._revised.spec.tile_shape, strict=True)
            held = tuple(slice(side.start, side.start + size) for side, size in whole)
            if self._source.pairs.read("has_field", held).sum() == has_field.sum():
                self._keep("field", tile)
                return
        fields = self._source.results.take_written("field", earlier)
        self._target.update("field", tile, has_field, fields, keep=False)
