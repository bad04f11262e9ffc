"""A config's results by their pairs, wherever its arrays hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import DamagedStoreError
from dfm.named_arrays import Arrays
from dfm.ordering import among_lowest, turns
from dfm.store.arrays import ArrayGroup, chunk_files
from dfm.store.cells import Cells, Mask, around, as_region, cells_of, shape_of, some, within
from dfm.store.schema import PLACES, ConfigSpec, Status, Tile, Verdict, fill_value, is_unwritten

NO_SLOT = -1


class Results:
    """Each pair's lie at its own position. A status is written last, and so is read first."""

    def __init__(self, arrays: ArrayGroup, spec: ConfigSpec) -> None:
        self._arrays, self._spec = arrays, spec

    def read(self, name: str, selection: Any = ...) -> NDArray[Any]:
        """Of any array but the fields."""
        return self._arrays.read(name, selection)

    def read_finished(self, name: str, selection: Any) -> NDArray[Any]:
        """One of the values of some pairs; NaN where a pair is not done."""
        is_open = self.read("status", selection) != Status.DONE.value
        values = np.require(self.read(name, selection), requirements="W")
        if (np.isnan(values) & ~is_open).any():  # it may have been withdrawn meanwhile
            is_open |= self.read("status", selection) != Status.DONE.value
            if (np.isnan(values) & ~is_open).any():
                raise self._lost(name)
        np.copyto(values, np.nan, where=is_open)
        return values

    def finished(self, region: Tile) -> Cells:
        return cells_of(region, self.read("status", region) == Status.DONE.value)

    def leading(self, region: Tile, count: int) -> tuple[Cells, NDArray[Any]]:
        """Finished pairs, among which are each row's best and their ties, with their scores."""
        scores = self.read_finished("score", region)
        cells = cells_of(region, among_lowest(scores, count))
        return cells, scores[within(region, cells)]

    def scored(self, region: Tile) -> Cells:
        """The pairs that have a score, whatever their status."""
        return cells_of(region, ~np.isnan(self.read("score", region)))

    def take(self, name: str, cells: Cells) -> NDArray[Any]:
        return self._arrays.take(name, cells)

    def take_written(self, name: str, cells: Cells) -> NDArray[Any]:
        """For pairs that must have this value, or a field."""
        values = self.take(name, cells)
        if is_unwritten(values).all(axis=tuple(range(1, values.ndim))).any():
            raise self._lost(name)
        return values

    def field(self, *position: int) -> NDArray[Any] | None:
        cell = tuple(np.array([place]) for place in position)
        return self.take_written("field", cell)[0] if self.take("has_field", cell)[0] else None

    def put(self, cells: Cells, values: Arrays) -> None:
        positions = self._room_for(cells)
        for name, numbers in values.items():
            self._arrays.put(name, positions, numbers)

    def save_values(self, region: Tile, mask: Mask, values: Arrays) -> None:
        """As `put`, and quicker for most of a region. It is not for packed rows."""
        for name, numbers in values.items():
            self._arrays.update(name, region, mask, numbers)

    def save_fields(self, cells: Cells, fields: NDArray[Any]) -> None:
        dtype, positions = np.dtype(self._spec.field_dtype), self._room_for(cells)
        narrow = np.empty(fields.shape, dtype)
        np.maximum(fields, fill_value(dtype), out=narrow, casting="unsafe")
        self._arrays.put("field", positions, narrow, marked_in="has_field")
        self._arrays.put("has_field", positions, True)

    def save_status(self, region: Tile, verdict: Verdict) -> None:
        if verdict.max():
            if not verdict.min():
                verdict = verdict + self.read("status", region) * (verdict == Status.PENDING.value)
            self._arrays["status"][region] = verdict

    def withdraw(self, cells: Cells) -> None:
        """Skip some finished pairs after all. Their values are left to `clear`."""
        self._arrays.put("status", cells, Status.SKIPPED)

    def clear(self, cells: Cells) -> None:
        """Of pairs that are not finished. The score goes last, as it marks what is left."""
        self.put(cells, {"has_field": np.array(False)})
        self.put(cells, dict.fromkeys(reversed(self._spec.values), np.array(np.nan)))

    def erase(self, names: Sequence[str], tile: Tile) -> None:
        """Delete a tile from some arrays, in this order, and all that shares a file with it."""
        self._arrays.erase(names, tile)

    def _room_for(self, cells: Cells) -> Cells:
        return cells

    def _lost(self, name: str) -> DamagedStoreError:
        return DamagedStoreError(f"{self._arrays.folder / name} has lost a chunk")


class PackedResults(Results):
    """Of a config that keeps few of its pairs. Only its statuses lie at the pairs' own positions.

    All else lies in a row's first slots, and one array has each slot's place in the gallery. A slot
    keeps its place until the manifest is edited, so a reader can never take one pair for another.
    One task at a time writes a band of rows.
    """

    def read(self, name: str, selection: Any = ...) -> NDArray[Any]:
        if name == "status":
            return super().read(name, selection)
        region, inside = as_region(selection, self._arrays.shape("status"))
        dtype = self._arrays.dtype(name)
        values = np.full(shape_of(region), fill_value(dtype), dtype)
        cells, positions = self._held(region)
        values[within(region, cells)] = self._arrays.take(name, positions)
        return values[(*inside, ...)]

    def leading(self, region: Tile, count: int) -> tuple[Cells, NDArray[Any]]:
        cells = self.finished(region)
        return cells, self.take_written("score", cells)

    def scored(self, region: Tile) -> Cells:
        cells, positions = self._held(region)
        return some(cells, ~np.isnan(self._arrays.take("score", positions)))

    def take(self, name: str, cells: Cells) -> NDArray[Any]:
        if name == "status" or not len(cells[0]):
            return super().take(name, cells)
        slots = self._slots(cells)
        is_held = slots != NO_SLOT
        held = super().take(name, some((cells[0], slots), is_held))
        values = np.full((len(slots), *held.shape[1:]), fill_value(held.dtype), held.dtype)
        values[is_held] = held
        return values

    def erase(self, names: Sequence[str], tile: Tile) -> None:
        band = f"c.{tile[0].start // self._spec.tile_shape[0]}."
        for name in names:
            files = chunk_files(self._arrays.folder / name)
            self._arrays.delete(file for file in files if file.name.startswith(band))

    def _room_for(self, cells: Cells) -> Cells:
        if not len(cells[0]):
            return cells
        slots, rows = self._slots(cells), around(cells)[0]
        new = np.flatnonzero(slots == NO_SLOT)
        new = new[np.lexsort(some(cells, new)[::-1])]
        row_of = cells[0][new]
        used = np.count_nonzero(self._places(rows) >= 0, axis=1)
        slots[new] = used[row_of - rows.start] + turns(row_of)
        self._arrays.put(PLACES, (row_of, slots[new]), cells[1][new])
        return cells[0], slots

    def _lost(self, name: str) -> DamagedStoreError:
        return super()._lost(f"{name} or {PLACES}")

    def _slots(self, cells: Cells) -> NDArray[np.intp]:
        held, (_, slots) = self._held(around(cells))
        shape = self._arrays.shape("status")
        wanted, keys = np.ravel_multi_index(cells, shape), np.ravel_multi_index(held, shape)
        _, of_wanted, of_held = np.intersect1d(wanted, keys, return_indices=True)
        found = np.full(len(wanted), NO_SLOT)
        found[of_wanted] = slots[of_held]
        return found

    def _held(self, region: Tile) -> tuple[Cells, Cells]:
        """The pairs of a region that have a slot, and the positions of those slots."""
        rows, columns = region
        places = self._places(rows)
        inside, slots = np.nonzero((columns.start <= places) & (places < columns.stop))
        probes = rows.start + inside
        return (probes, places[inside, slots].astype(np.intp)), (probes, slots)

    def _places(self, rows: slice) -> NDArray[np.int32]:
        """Of the slots, as far as any of these rows uses them. A free one's is negative."""
        width, parts = self._spec.slots or 0, []
        for start in range(0, self._arrays.shape(PLACES)[1], width):
            parts.append(self._arrays.read(PLACES, (rows, slice(start, start + width))))
            if (parts[-1][:, -1] < 0).all():
                break
        return np.hstack(parts)
