"""One config's group: its results, its model, and the driver that owns it."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dfm.data.manifest import Manifest, same_array
from dfm.data.names import composed
from dfm.errors import DamagedStoreError, DfmError
from dfm.named_arrays import Arrays
from dfm.store import arrays, location
from dfm.store.arrays import ArrayGroup, create_array, create_group, read_attributes
from dfm.store.cells import shape_of
from dfm.store.coordinates import coordinates, save_coordinates
from dfm.store.frozen import freeze
from dfm.store.images import NOTES, PreparedImages, create_images
from dfm.store.layouts import Layout, ListLayout, MatrixLayout, equal_labels
from dfm.store.location import staged_group
from dfm.store.model import ModelRecord, StoredModel
from dfm.store.results import PackedResults, Results
from dfm.store.schema import (
    AXES,
    PAIR_DIMENSIONS,
    PLACES,
    SHARED,
    SLOT,
    Axis,
    ConfigSpec,
    Heartbeat,
    Outcome,
    Run,
    Status,
    Tile,
    fill_value,
)

# Zarr spends a fixed time on each chunk, but the reader of one field decodes its chunk whole.
FIELD_CHUNK_BYTES = 2**21
HEARTBEAT = ".heartbeat.json"
# A lost chunk of these arrays would read as work not yet done. So each run ends by counting them.
COUNTED = ("status", "has_field", "probe_images/status", "gallery_images/status")
CHUNK_COUNTS = ".chunks.json"
SETTLED = ".fields-settled"


def create_config(
    folder: Path, spec: ConfigSpec, manifest: Manifest, run: Run, score_dtype: str = "float32"
) -> None:
    with staged_group(folder) as staged:
        create_group(staged, attributes_of(spec, manifest))
        create_group(staged / "run", run.model_dump())
        save_coordinates(staged, manifest)
        create_pair_arrays(staged, spec, manifest.shape, score_dtype)
        arrays.consolidate(staged)


def attributes_of(spec: ConfigSpec, manifest: Manifest) -> dict[str, Any]:
    named = [arrays.array_name(n) for n in coordinates(manifest) if n not in spec.dimensions]
    about = {"coordinates": " ".join(named), "score_direction": "lower is more alike"}
    return spec.model_dump(mode="json") | about


def create_pair_arrays(
    folder: Path, spec: ConfigSpec, shape: Sequence[int], score_dtype: str
) -> None:
    tile, dimensions = spec.tile_shape, spec.dimensions
    flags = {"flag_values": list(Status), "flag_meanings": " ".join(Status.__members__).lower()}
    create_array(folder / "status", shape, "uint8", dimensions, chunks=tile, attributes=flags)
    dtypes = {name: "float64" if name == "energy" else "float32" for name in spec.values}
    dtypes |= {"score": score_dtype, "has_field": "bool"}
    if spec.slots:  # there are as many as gallery images, but only the first are ever written
        tile, dimensions = (tile[0], spec.slots), (dimensions[0], SLOT)
        dtypes[PLACES] = "int32"
    for name, dtype in dtypes.items():
        create_array(folder / name, shape, dtype, dimensions, chunks=tile)
    each = (*spec.field_shape, 2)
    most = max(1, FIELD_CHUNK_BYTES // spec.field_bytes)
    together = max(n for n in range(1, min(most, tile[-1]) + 1) if tile[-1] % n == 0)
    create_array(
        folder / "field",
        (*shape, *each),
        spec.field_dtype,
        (*dimensions, "y", "x", "component"),
        chunks=(*[1] * (len(tile) - 1), together, *each),
        shards=(*tile, *each),
        attributes={"_FillValue": int(fill_value(spec.field_dtype))},
    )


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

    @cached_property
    def layout(self) -> Layout:
        return (ListLayout if self.spec.is_list else MatrixLayout)(self.pairs, self.images)

    @cached_property
    def results(self) -> Results:
        return (PackedResults if self.spec.slots else Results)(self.pairs, self.spec)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape("status")

    def regions_of(self, band: slice) -> list[Tile]:
        return self.spec.regions_in((band, slice(0, self.shape[1])))

    def length(self, axis: Axis) -> int:
        """How many images it has on an axis."""
        counts = self.spec.image_counts
        return counts[axis] if counts else self.shape[PAIR_DIMENSIONS.index(axis)]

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
        versioned.add("lineage")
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

    def start_again(self, *, keep_model: bool = False) -> None:
        """Drop all results, and then the model that they depend on. Safe to stop and repeat."""
        self.forget_chunk_counts()
        self.pairs.erase_all(self.spec.pair_arrays)
        for images in self.images.values():
            if arrays.is_group(images.folder):
                images.erase_all(("status", *NOTES, *images.names))
        if keep_model:
            return
        self.check_owner()
        location.remove_group(self.model.folder)
        self.model = StoredModel(self.model.folder)
        arrays.consolidate(self.folder)

    def model_images(self) -> dict[str, Outcome]:
        """The manifest's images that the fit tried, by label, less those that were since edited."""
        lineage = self.spec.lineage
        if not self.has_model or (lineage and lineage.source):
            return {}
        edited = lineage.unlisted if lineage else set()
        tried = self.model.record.images.items()
        return {label: outcome for label, outcome in tried if composed(label) not in edited}

    def save_model(
        self, record: ModelRecord, known: Arrays, samples: Mapping[Axis, Arrays]
    ) -> None:
        """Freeze a model, and make room for images whose own arrays are like the `samples`."""
        assert self.spec.image_block is not None
        for axis in AXES:
            length = self.length(axis)
            if arrays.is_group(self.images[axis].folder):
                continue  # from before the config started again
            with staged_group(self.images[axis].folder) as staged:
                create_images(staged, axis, length, self.spec.image_block, samples[axis])
        freeze(self.model.folder, known, record.model_dump(mode="json"), self.check_owner)

    def image_notes(self, axis: Axis, name: str, length: int | None = None) -> NDArray[Any]:
        """The "status" or one of the notes of every image on an axis, or of `length` images."""
        length = length or self.length(axis)
        notes = np.zeros(length, np.uint8 if name == "status" else np.dtypes.StringDType())
        if self.has_model:
            stored = self.images[axis].notes(name, slice(length))
            notes[: len(stored)] = stored
        return notes

    def prototypes(self, places: NDArray[np.intp]) -> NDArray[Any]:
        """Of some prepared gallery images, by ascending place."""
        return self.images["gallery"].load_own("prototype", places)

    def statuses(self, region: Tile) -> NDArray[np.uint8]:
        """Those past the arrays' end are pending."""
        known = self.pairs.read("status", region)
        if known.shape == shape_of(region):
            return known
        status = np.zeros(shape_of(region), np.uint8)
        status[: len(known)] = known
        return status

    def image_statuses(self, tile: Tile) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Of each pair's probe, and of its gallery image, in shapes that broadcast."""
        probes, gallery = (self.layout.notes(axis, "status", tile) for axis in PAIR_DIMENSIONS)
        return probes, gallery

    def stale_arrays(self, manifest: Manifest) -> list[str]:
        """Coordinates that differ from a manifest, and the arrays that lack its newest probes.

        Format 1 added probes to one array after another, so a kill can have left some short.
        """
        probes = len(manifest.rows("probe"))
        stale = [name for name, array in self._along_probes().items() if array.shape[0] < probes]
        for name, (_, values) in coordinates(manifest).items():
            try:
                stored = self.pairs.read(name)
            except DamagedStoreError:
                stored = values[:0]
            if len(stored) > len(values):
                raise DfmError(f"another run has added to {self.name}; this one stops")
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
        for group in (self.pairs, *self.images.values()):
            group.forget()
        if arrays.consolidated_length(self.folder, "probe") != manifest.shape[0] or stale:
            arrays.consolidate(self.folder)

    def _along_probes(self) -> dict[str, zarr.Array]:
        if self.spec.is_list:
            return {}
        images, found = self.images["probe"], {}
        if arrays.is_group(images.folder):
            found = {f"probe_images/{n}": images[n] for n in (*images.names, *NOTES, "status")}
        return found | {name: self.pairs[name] for name in reversed(self.spec.pair_arrays)}

    @property
    def heartbeat(self) -> Heartbeat | None:
        try:
            return Heartbeat.model_validate_json(location.read(self.folder / "run" / HEARTBEAT))
        except FileNotFoundError, ValueError:
            return None

    def save_heartbeat(self, heartbeat: Heartbeat) -> None:
        content = heartbeat.model_dump_json().encode()
        location.write(self.folder / "run" / HEARTBEAT, content, self.check_owner)

    def save_chunk_counts(self) -> None:
        content = json.dumps(self._chunk_counts()).encode()
        location.write(self.folder / "run" / CHUNK_COUNTS, content, self.check_owner)

    def forget_chunk_counts(self) -> None:
        self.pairs.delete(self.folder / "run" / name for name in (SETTLED, CHUNK_COUNTS))

    def has_settled_fields(self, policy: str) -> bool:
        """Whether a run has found that no field of this policy is lacking, and that still holds."""
        try:
            return location.read(self.folder / "run" / SETTLED) == self._settlement(policy)
        except FileNotFoundError:
            return False

    def settle_fields(self, policy: str) -> None:
        location.write(self.folder / "run" / SETTLED, self._settlement(policy), self.check_owner)

    def unsettle_fields(self) -> None:
        self.pairs.delete([self.folder / "run" / SETTLED])

    def _settlement(self, policy: str) -> bytes:
        chunks = len(arrays.chunk_files(self.folder / "has_field"))
        return f"{policy} of {self.shape} in {chunks} chunks".encode()

    def arrays_with_lost_chunks(self) -> list[str]:
        try:
            before = json.loads(location.read(self.folder / "run" / CHUNK_COUNTS))
        except FileNotFoundError, ValueError:
            return []
        return [name for name, now in self._chunk_counts().items() if now < before.get(name, 0)]

    def _chunk_counts(self) -> dict[str, int]:
        return {name: len(arrays.chunk_files(self.folder / name)) for name in COUNTED}

    def same_faces(self, region: Tile) -> NDArray[np.bool_]:
        """The pairs of one picture, by its pixels, unless their boxes show two faces in it."""
        digests = (self.layout.notes(axis, "pixels_sha256", region) for axis in PAIR_DIMENSIONS)
        return self.layout.same_faces(region, *digests)

    def genuine(self, region: Tile) -> NDArray[np.bool_]:
        probes, gallery = (self.layout.cells(axis, "subject", region) for axis in PAIR_DIMENSIONS)
        return equal_labels(probes, gallery)
