"""One config's group: its results, its model, and the driver that owns it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dfm.data.manifest import Manifest
from dfm.errors import DamagedStoreError, DfmError
from dfm.files import staged_folder
from dfm.store import arrays
from dfm.store.arrays import Arrays, create_array, create_group, read_attributes, save_array
from dfm.store.images import Outcome, PreparedImages, create_images
from dfm.store.schema import (
    AXES,
    PAIR_DIMENSIONS,
    Axis,
    ConfigSpec,
    Run,
    Status,
    Tile,
    fill_value,
    is_unwritten,
)

Named = dict[str, NDArray[Any]]

# Zarr spends a fixed time on each chunk, but the reader of one field decodes its chunk whole.
FIELD_CHUNK_BYTES = 2**21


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
    with staged_folder(folder) as staged:
        attributes = spec.model_dump(mode="json")
        attributes["coordinates"] = " ".join(name for name in labels if name not in AXES)
        create_group(staged, attributes | {"score_direction": "lower is more alike"})
        create_group(staged / "run", run.model_dump())
        for name, (axis, values) in labels.items():
            save_array(staged / name, values, [axis])
        dtypes = dict.fromkeys(spec.values, "float32")
        dtypes |= {"energy": "float64", "status": "uint8", "has_field": "bool"}
        flags = {"flag_values": list(Status), "flag_meanings": " ".join(Status.__members__).lower()}
        for name, dtype in dtypes.items():
            about = flags if name == "status" else None
            create_array(
                staged / name, shape, dtype, PAIR_DIMENSIONS, chunks=tile, attributes=about
            )
        each = (*spec.field_shape, 2)
        field_bytes = int(np.prod(each)) * np.dtype(spec.field_dtype).itemsize
        most = max(1, FIELD_CHUNK_BYTES // field_bytes)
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
        self.pairs = Arrays(folder, check)
        self.images = {axis: PreparedImages(folder / f"{axis}_images", check) for axis in AXES}

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigStore, (self.folder, self.run_id)

    @cached_property
    def spec(self) -> ConfigSpec:
        return ConfigSpec(**read_attributes(self.folder))

    @property
    def run(self) -> Run:
        return Run(**read_attributes(self.folder / "run"))

    def take_over(self, run: Run) -> "ConfigStore":
        group = zarr.open_group(arrays.DurableStore(self.folder / "run"), mode="r+")
        group.update_attributes(run.model_dump())
        return ConfigStore(self.folder, run.id)

    def check_owner(self) -> None:
        if self.run.id != self.run_id:
            raise DfmError(f"a newer run has taken over {self.name}; this one stops")

    @property
    def has_model(self) -> bool:
        return (self.folder / "model").exists()

    def load_model(self) -> Named:
        group = Arrays(self.folder / "model")
        model = {name: group.read(name) for name in read_attributes(group.folder)["arrays"]}
        for name, values in model.items():
            if is_unwritten(values).any():
                raise DamagedStoreError(f"{group.folder / name} has lost a chunk")
        return model

    def model_images(self) -> dict[str, Outcome]:
        """The images that the fit tried, by label."""
        if not self.has_model:
            return {}
        images = read_attributes(self.folder / "model")["images"]
        return {label: Outcome(**outcome) for label, outcome in images.items()}

    def save_model(
        self, model: Named, images: Mapping[str, Outcome], samples: Mapping[Axis, Named]
    ) -> None:
        """Freeze a model, and make room for images that are prepared like the `samples`."""
        status = self.pairs["status"]
        for axis, length, block in zip(PAIR_DIMENSIONS, status.shape, status.chunks, strict=True):
            with staged_folder(self.images[axis].folder) as staged:
                create_images(staged, axis, length, block, samples[axis])
        with staged_folder(self.folder / "model") as staged:
            seen = {label: vars(outcome) for label, outcome in images.items()}
            create_group(staged, {"arrays": list(model), "images": seen})
            for name, values in model.items():
                save_array(staged / name, values, [f"{name}_{n}" for n in range(values.ndim)])
            self.check_owner()

    def image_notes(self, axis: Axis, name: str) -> NDArray[Any]:
        """The "status" or one of the notes of every image on an axis."""
        if self.has_model:
            return self.images[axis].read(name)
        length = self.pairs["status"].shape[PAIR_DIMENSIONS.index(axis)]
        return np.zeros(length, np.uint8 if name == "status" else np.dtypes.StringDType())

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

    def save_fields(self, tile: Tile, cells: NDArray[np.bool_], fields: NDArray[Any]) -> None:
        dtype = np.dtype(self.spec.field_dtype)
        narrow = np.maximum(fields, fill_value(dtype)).astype(dtype)
        keep = bool(self.pairs.read("has_field", tile).any())
        self.pairs.update("field", tile, cells, narrow, keep)
        self.pairs.update("has_field", tile, cells, True)

    def save_values(
        self, tile: Tile, done: NDArray[np.bool_], values: Named, failed: NDArray[np.bool_]
    ) -> None:
        for name, numbers in values.items():
            self.pairs.update(name, tile, done, numbers)
        finished = done | failed
        status = np.where(done, Status.DONE, Status.FAILED)
        self.pairs.update("status", tile, finished, status[finished])
