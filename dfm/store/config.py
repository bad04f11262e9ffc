"""One config's group: its results, its model, and the driver that owns it."""

import json
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dfm.data.geometry import BOX, boxes_apart
from dfm.data.manifest import Manifest, same_array
from dfm.errors import DamagedStoreError, DfmError
from dfm.named_arrays import Arrays
from dfm.store import arrays, location
from dfm.store.arrays import ArrayGroup, create_array, create_group, read_attributes
from dfm.store.frozen import freeze
from dfm.store.images import NOTES, PreparedImages, create_images
from dfm.store.location import staged_group
from dfm.store.model import ModelRecord, StoredModel
from dfm.store.schema import (
    AXES,
    PAIR_DIMENSIONS,
    SHARED,
    Axis,
    ConfigSpec,
    Heartbeat,
    Outcome,
    Run,
    Status,
    Tile,
    Verdict,
    fill_value,
    is_unwritten,
)

# Zarr spends a fixed time on each chunk, but the reader of one field decodes its chunk whole.
FIELD_CHUNK_BYTES = 2**21
HEARTBEAT = ".heartbeat.json"
# A lost chunk of these arrays would read as work not yet done. So each run ends by counting them.
COUNTED = ("status", "has_field", "probe_images/status", "gallery_images/status")
CHUNK_COUNTS = ".chunks.json"


def coordinates(manifest: Manifest) -> dict[str, tuple[Axis, NDArray[Any]]]:
    """The labels of each axis, and every column of the manifest along it."""
    found = {}
    for axis in AXES:
        rows = manifest.rows(axis)
        found[str(axis)] = axis, manifest.columns["path"][rows]
        found |= {f"{axis}_{name}": (axis, cells[rows]) for name, cells in manifest.columns.items()}
    return found


def create_config(folder: Path, spec: ConfigSpec, manifest: Manifest, run: Run) -> None:
    shape, tile = [len(manifest.rows(axis)) for axis in PAIR_DIMENSIONS], spec.tile_shape
    labels = coordinates(manifest)
    with staged_group(folder) as staged:
        attributes = spec.model_dump(mode="json")
        named = (arrays.array_name(name) for name in labels if name not in AXES)
        attributes["coordinates"] = " ".join(named)
        create_group(staged, attributes | {"score_direction": "lower is more alike"})
        create_group(staged / "run", run.model_dump())
        for name, (axis, values) in labels.items():
            arrays.save_column(staged, name, values, axis)
        dtypes = dict.fromkeys(spec.values, "float32")
        dtypes |= {"energy": "float64", "status": "uint8", "has_field": "bool"}
        flags = {"flag_values": list(Status), "flag_meanings": " ".join(Status.__members__).lower()}
        for name, dtype in dtypes.items():
            about = flags if name == "status" else None
            create_array(
                staged / name, shape, dtype, PAIR_DIMENSIONS, chunks=tile, attributes=about
            )
        each = (*spec.field_shape, 2)
        most = max(1, FIELD_CHUNK_BYTES // spec.field_bytes)
        together = max(n for n in range(1, most + 1) if tile[1] % n == 0)
        create_array(
            staged / "field",
            (*shape, *each),
            spec.field_dtype,
            (*PAIR_DIMENSIONS, "y", "x", "component"),
            chunks=(1, together, *each),
            shards=(*tile, *each),
            attributes={"_FillValue": int(fill_value(spec.field_dtype))},
        )
        arrays.consolidate(staged)


class ConfigStore:
    def __init__(self, folder: Path, run_id: str | None = None) -> None:
        """Read-only without a `run_id`. With one, writes succeed while that run is the newest."""
        self.folder, self.name, self.run_id = folder, folder.name, run_id
        check = None if run_id is None else self.check_owner
        self.pairs = ArrayGroup(folder, check)
        self.images = {
            axis: PreparedImages(
                folder / f"{axis}_images", check, partial(self._shared_arrays, axis)
            )
            for axis in AXES
        }
        self.model, self.shared = StoredModel(folder / "model"), folder.parent / SHARED

    def _shared_arrays(self, axis: Axis) -> dict[str, list[str]]:
        links = self.model.record.links
        return links.arrays[axis] if links else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigStore, (self.folder, self.run_id)

    @cached_property
    def spec(self) -> ConfigSpec:
        return ConfigSpec(**read_attributes(self.folder))

    @property
    def run(self) -> Run:
        return Run(**read_attributes(self.folder / "run"))

    def take_over(self, run: Run) -> "ConfigStore":
        arrays.write_attributes(self.folder / "run", run.model_dump())
        return ConfigStore(self.folder, run.id)

    def record_versions(self, spec: ConfigSpec) -> None:
        """For a config that has no results, or whose results the code of `spec` also gives."""
        self.check_owner()
        if not self.has_model:  # a fit that was stopped may have made room for other shapes
            for images in self.images.values():
                location.remove_group(images.folder)
        versioned = {"results_version", "reading_version", "settings", "method", "image_block"}
        arrays.write_attributes(self.folder, spec.model_dump(mode="json", include=versioned))
        del self.spec

    def check_owner(self) -> None:
        if self.run.id != self.run_id:
            raise DfmError(f"a newer run has taken over {self.name}; this one stops")

    @property
    def has_model(self) -> bool:
        if arrays.is_group(self.folder / "model"):
            return True
        # Images are prepared after the model appears, so look for it once more.
        prepared = any(arrays.chunk_files(self.images[axis].folder / "status") for axis in AXES)
        if prepared and not arrays.is_group(self.folder / "model"):
            raise DamagedStoreError(f"{self.folder / 'model'} is missing or damaged")
        return prepared

    @property
    def has_results(self) -> bool:
        return any(arrays.chunk_files(self.folder / name) for name in ("status", "score"))

    @property
    def has_fitted_arrays(self) -> bool:
        """A user's matcher has none, unless faces are searched for."""
        return self.has_model and self.model.is_learned

    def start_again(self) -> None:
        """Drop all results, and then the model that they depend on. Safe to stop and repeat."""
        self.forget_chunk_counts()
        self.pairs.erase_all(("status", "has_field", "field", *self.spec.values))
        for images in self.images.values():
            if arrays.is_group(images.folder):
                images.erase_all(("status", *NOTES, *images.names))
        self.check_owner()
        location.remove_group(self.model.folder)
        self.model = StoredModel(self.model.folder)
        arrays.consolidate(self.folder)

    def model_images(self) -> dict[str, Outcome]:
        """The images that the fit tried, by label."""
        return self.model.record.images if self.has_model else {}

    def save_model(
        self, record: ModelRecord, known: Arrays, samples: Mapping[Axis, Arrays]
    ) -> None:
        """Freeze a model, and make room for images whose own arrays are like the `samples`."""
        assert self.spec.image_block is not None
        for axis, length in zip(PAIR_DIMENSIONS, self.pairs["status"].shape, strict=True):
            if arrays.is_group(self.images[axis].folder):
                continue  # from before the config started again
            with staged_group(self.images[axis].folder) as staged:
                create_images(staged, axis, length, self.spec.image_block, samples[axis])
        freeze(self.model.folder, known, record.model_dump(mode="json"), self.check_owner)

    def image_notes(self, axis: Axis, name: str, length: int | None = None) -> NDArray[Any]:
        """The "status" or one of the notes of every image on an axis, or of `length` images."""
        length = length or self.pairs["status"].shape[PAIR_DIMENSIONS.index(axis)]
        notes = np.zeros(length, np.uint8 if name == "status" else np.dtypes.StringDType())
        if self.has_model:
            stored = self.images[axis].notes(name, slice(length))
            notes[: len(stored)] = stored
        return notes

    def image_statuses(self, tile: Tile) -> NDArray[np.uint8]:
        """(2, probes, gallery): of each pair's probe, and of its gallery image."""
        sides = (
            self.images[a].read("status", b) for a, b in zip(PAIR_DIMENSIONS, tile, strict=True)
        )
        return np.array(np.meshgrid(*sides, indexing="ij"))

    def stale_arrays(self, manifest: Manifest) -> list[str]:
        """Those that lack a manifest's newest probes, and coordinates that differ from it."""
        probes = len(manifest.rows("probe"))
        stale = [name for name, array in self._along_probes().items() if array.shape[0] < probes]
        for name, (_, values) in coordinates(manifest).items():
            try:
                stored = self.pairs.read(name)
            except DamagedStoreError:
                stored = values[:0]
            if len(stored) > len(values):
                raise DfmError(f"another run has added probes to {self.name}; this one stops")
            if not same_array(stored, values):
                stale.append(name)
        return stale

    def sync_with_manifest(self, manifest: Manifest) -> None:
        """Make room for added probes, and write the coordinates. It is safe to stop and repeat."""
        stale, labels = self.stale_arrays(manifest), coordinates(manifest)
        for name in stale:
            self.check_owner()
            if name in labels:
                axis, values = labels[name]
                arrays.save_column(self.folder, name, values, axis)
            else:
                array = self._along_probes()[name]
                array.resize((len(manifest.rows("probe")), *array.shape[1:]))
            self.pairs.forget(name)
        if arrays.consolidated_length(self.folder, "probe") != len(labels["probe"][1]) or stale:
            arrays.consolidate(self.folder)

    def _along_probes(self) -> dict[str, zarr.Array]:
        images, found = self.images["probe"], {}
        if arrays.is_group(images.folder):
            found = {f"probe_images/{n}": images[n] for n in (*images.names, *NOTES, "status")}
        return found | {
            n: self.pairs[n] for n in (*self.spec.values, "field", "has_field", "status")
        }

    @property
    def heartbeat(self) -> Heartbeat | None:
        try:
            return Heartbeat.model_validate_json((self.folder / "run" / HEARTBEAT).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def save_heartbeat(self, heartbeat: Heartbeat) -> None:
        content = heartbeat.model_dump_json().encode()
        location.write(self.folder / "run" / HEARTBEAT, content, self.check_owner)

    def save_chunk_counts(self) -> None:
        content = json.dumps(self._chunk_counts()).encode()
        location.write(self.folder / "run" / CHUNK_COUNTS, content, self.check_owner)

    def forget_chunk_counts(self) -> None:
        self.check_owner()
        (self.folder / "run" / CHUNK_COUNTS).unlink(missing_ok=True)

    def arrays_with_lost_chunks(self) -> list[str]:
        try:
            before = json.loads((self.folder / "run" / CHUNK_COUNTS).read_bytes())
        except (FileNotFoundError, ValueError):
            return []
        return [name for name, now in self._chunk_counts().items() if now < before.get(name, 0)]

    def _chunk_counts(self) -> dict[str, int]:
        return {name: len(arrays.chunk_files(self.folder / name)) for name in COUNTED}

    def read_finished(self, name: str, selection: Any) -> NDArray[Any]:
        """One of the values of some pairs; NaN where a pair is not done."""
        done = self.pairs.read("status", selection) == Status.DONE  # first, as it is written last
        values = self.pairs.read(name, selection)
        if np.isnan(values[done]).any():
            raise DamagedStoreError(f"{self.folder / name} has lost a chunk")
        return np.where(done, values, np.nan)

    def read_field(self, probe: int, gallery: int) -> NDArray[Any] | None:
        if not self.pairs.read("has_field", (probe, gallery)):
            return None
        field = self.pairs.read("field", (probe, gallery))
        if is_unwritten(field).all():
            raise DamagedStoreError(f"{self.folder / 'field'} has lost a chunk")
        return field

    def same_faces(self, region: Tile) -> NDArray[np.bool_]:
        """The pairs of one picture, by its pixels, unless their boxes show two faces in it."""
        probes, gallery = (
            self.images[axis].notes("pixels_sha256", side)
            for axis, side in zip(PAIR_DIMENSIONS, region, strict=True)
        )
        if not set(probes.tolist()) & set(gallery.tolist()) - {""}:
            return np.zeros((len(probes), len(gallery)), bool)
        same = np.asarray((probes[:, None] == gallery) & (gallery != ""))
        if arrays.is_group(self.folder / f"probe_{BOX[0]}"):
            own, other = (
                np.column_stack([self.pairs.read(f"{axis}_{name}", side) for name in BOX])
                for axis, side in zip(PAIR_DIMENSIONS, region, strict=True)
            )
            rows, columns = np.nonzero(same)
            same[rows, columns] = ~boxes_apart(own[rows], other[columns])
        return same

    def genuine(self, region: Tile) -> NDArray[np.bool_]:
        probes, gallery = map(self.pairs.read, ("probe_subject", "gallery_subject"), region)
        return np.asarray(probes[:, None] == gallery)

    def save_fields(self, region: Tile, cells: NDArray[np.bool_], fields: NDArray[Any]) -> None:
        """Tile by tile, as most of a region may be empty."""
        dtype, order = np.dtype(self.spec.field_dtype), np.cumsum(cells).reshape(cells.shape) - 1
        narrow = np.empty(fields.shape, dtype)
        np.maximum(fields, fill_value(dtype), out=narrow, casting="unsafe")
        for tile, inside in self.spec.tiles_in(region):
            if (here := cells[inside]).any():
                keep = bool(self.pairs.read("has_field", tile).any())
                own = narrow if here.sum() == len(narrow) else narrow[order[inside][here]]
                self.pairs.update("field", tile, here, own, keep)
                self.pairs.update("has_field", tile, here, True)

    def save_values(self, region: Tile, verdict: Verdict, values: Arrays) -> None:
        for name, numbers in values.items():
            self.pairs.update(name, region, verdict == Status.DONE, numbers)
        decided = verdict != Status.PENDING
        self.pairs.update("status", region, decided, verdict[decided])
