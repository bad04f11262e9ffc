"""Between a config and its record in a store: the tile grid, and the refusal to mix results."""

import platform
from functools import cache
from importlib.metadata import version
from math import ceil, prod
from typing import Any

import numpy as np

from dfm.data.manifest import Manifest
from dfm.errors import InputError
from dfm.methods.configs import Config
from dfm.methods.pipeline import Pipeline
from dfm.methods.stored import continue_method, first_difference
from dfm.store.config import ConfigStore
from dfm.store.coordinates import image_counts
from dfm.store.schema import BAND_PAIRS, READING_VERSION, ConfigSpec, Lineage, Narrowing

TILE_SECONDS = 2.0
LEAST_PAIRS = 256  # with fewer, too many of the solvers' lanes would be idle
MOST_LISTED = 2048  # pairs in a list's tile: enough to fill the lanes on each side of the face
# A tile holds its images in memory, and reads each once for all its pairs.
MOST_PROBES, MOST_GALLERY = 64, 128
MOST_FILES = 35_000  # for pairs, unless even the largest tiles make more
MOST_FIELD_BYTES = 2**27  # of one tile
GPU_SPEED = 128  # in CPU cores, roughly
# A job's batches are equal, so it takes several of them for each to fill a GPU well.
GPU_JOB_SECONDS, MOST_JOB_PAIRS = 6.5, 2**18
GPU_IMAGE_SHARE = 0.03  # of its memory, for each side of a job
MOST_JOB_FIELD_BYTES, MOST_JOB_IMAGE_BYTES = 2**29, 2**28
RECORDED_PACKAGES = ("deformable-face-matching", "numpy", "numba", "opencv-python-headless", "zarr")


def describe(
    config: Config,
    manifest: Manifest,
    *,
    position: int,
    image_block: int,
    revision: int = 0,
    narrowing: Narrowing | None = None,
) -> ConfigSpec:
    method = config.method
    return ConfigSpec(
        solver=method.name,
        settings=config.settings,
        results_version=method.spec.parts["solver"].version,
        method=method.spec.model_dump(mode="json"),
        image_block=image_block,
        components=method.components,
        field_shape=method.field_shape,
        field_dtype=_field_dtype(method).name,
        tile_shape=tile_shape(method, manifest.shape, narrowing),
        position=position,
        narrowing=narrowing,
        versions=_package_versions(),
        reading_version=READING_VERSION,
        revision=revision,
        image_counts=image_counts(manifest),
    )


def _field_dtype(method: Pipeline) -> np.dtype[Any]:
    return np.dtype(np.int8 if method.solver.largest_displacement < 128 else np.int16)


def tile_shape(
    method: Pipeline, shape: tuple[int, ...], narrowing: Narrowing | None
) -> tuple[int, ...]:
    """For results of this shape."""
    files_per_tile = 5 + len(method.components)
    for_files = prod(shape) * files_per_tile / MOST_FILES
    pairs = max(TILE_SECONDS / method.pair_seconds, for_files, LEAST_PAIRS)
    if narrowing and narrowing.by:
        pairs *= max(1, shape[1] / narrowing.keep)
    field_bytes = 2 * _field_dtype(method).itemsize * prod(method.field_shape)
    pairs = min(pairs, MOST_FIELD_BYTES / field_bytes)
    if len(shape) == 1:
        return (min(int(pairs), MOST_LISTED),)
    columns = _even_blocks(shape[1], min(MOST_GALLERY, max(32, pairs // 8)))
    return _even_blocks(shape[0], min(MOST_PROBES, ceil(pairs / columns))), columns


@cache
def _package_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {p: version(p) for p in RECORDED_PACKAGES}


def brought_up_to_date(spec: ConfigSpec, method: Pipeline) -> ConfigSpec:
    """A stored config with the versions of today's code, which gives the same results."""
    today: dict[str, Any] = {
        "results_version": method.spec.parts["solver"].version,
        "reading_version": READING_VERSION,
    }
    if spec.method is not None:
        today["method"] = method.spec.model_dump(mode="json")
    return spec.model_copy(update=today)


def begun_afresh(
    spec: ConfigSpec, method: Pipeline, image_block: int, lineage: Lineage | None
) -> ConfigSpec:
    """A stored config that is left with no results. It takes today's format, and the code given."""
    today = {"method": method.spec.model_dump(mode="json"), "image_block": image_block}
    return brought_up_to_date(spec.model_copy(update=today | {"lineage": lineage}), method)


def _even_blocks(length: int, most: float) -> int:
    return ceil(length / ceil(length / most))


def job_span(
    method: Pipeline,
    spec: ConfigSpec,
    gallery: int,
    gpu_memory: int | None,
    *,
    fields: bool,
    left_in_tile: float,
) -> tuple[int, int]:
    """How many tiles, down and across, make one job. `left_in_tile` is their mean of pairs."""
    (rows, columns), narrowing = spec.tile_shape, spec.narrowing
    down, across, whole = 1, 1, ceil(gallery / columns)
    if gpu_memory:
        down, across = _gpu_span(method, spec, gallery, gpu_memory, fields=fields)
    elif narrowing and narrowing.by:  # enough to fill the lanes
        tiles = LEAST_PAIRS / (rows * columns * spec.share_kept(gallery))
        images = max(MOST_JOB_IMAGE_BYTES / method.image_bytes, rows, columns)
        across = _even_blocks(whole, min(ceil(tiles), images // columns))
        down = int(min(ceil(tiles / across), images // rows))
    elif not fields:  # after an edit, a tile may have only a column or two left
        most_rows = min(MOST_JOB_IMAGE_BYTES / method.image_bytes, BAND_PAIRS / gallery)
        down = max(1, int(min(rows * columns / left_in_tile / 2, most_rows / rows)))
    return down, whole if narrowing and narrowing.by is None else across


def _gpu_span(
    method: Pipeline, spec: ConfigSpec, gallery: int, memory: int, *, fields: bool
) -> tuple[int, int]:
    rows, columns = spec.tile_shape
    pairs = min(GPU_SPEED * GPU_JOB_SECONDS / method.pair_seconds, MOST_JOB_PAIRS)
    if fields:
        pairs = min(pairs, MOST_JOB_FIELD_BYTES / spec.field_bytes)
    images = GPU_IMAGE_SHARE * memory / method.image_bytes
    across = _even_blocks(ceil(gallery / columns), max(1, min(images, pairs / rows) // columns))
    return max(1, int(min(images, pairs / (across * columns)) // rows)), across


def check_same_settings(config: Config, stored: ConfigStore) -> None:
    before = continue_method(stored.name, stored.spec, config.code).spec
    if difference := first_difference(before, config.method.spec):
        raise InputError(
            f"{config.name} is stored with {difference}: use `dfm resume`, or a new store"
        )
