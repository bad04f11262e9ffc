"""Between a config and its record in a store: the tile grid, and the refusal to mix results."""

import platform
from functools import cache
from importlib.metadata import version
from math import ceil, log2, prod
from typing import Any, NamedTuple

import numpy as np

from dfm.data.manifest import Manifest
from dfm.errors import InputError
from dfm.methods.configs import Config
from dfm.methods.pipeline import Pipeline
from dfm.methods.stored import continue_method, first_difference
from dfm.store.config import ConfigStore
from dfm.store.coordinates import image_counts
from dfm.store.schema import READING_VERSION, REGION_PAIRS, ConfigSpec, Lineage, Narrowing

TILE_SECONDS = 2.0
LEAST_PAIRS = 256  # with fewer, too many of the solvers' lanes would be idle
MOST_LISTED = 2048  # pairs in a list's tile: enough to fill the lanes on each side of the face
# A tile holds its images in memory, and reads each once for all its pairs.
MOST_PROBES, MOST_GALLERY = 64, 128
# Embeddings are small. A matrix product nears its full speed at a few hundred rows.
EMBEDDING_TILE, BEST_EMBEDDING_PROBES = (256, 4096), 512
MOST_UNPACKED = 4096  # gallery images: with more, a config that skips pairs packs its rows
PACKED_TILE_PAIRS = 2**22  # whose statuses one file holds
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
        **tiling(method, manifest.shape, narrowing)._asdict(),
        position=position,
        narrowing=narrowing,
        versions=_package_versions(),
        reading_version=READING_VERSION,
        revision=revision,
        image_counts=image_counts(manifest),
    )


def _field_dtype(method: Pipeline) -> np.dtype[Any]:
    return np.dtype(np.int8 if method.solver.largest_displacement < 128 else np.int16)


class Tiling(NamedTuple):
    tile_shape: tuple[int, ...]
    slots: int | None = None


def tiling(method: Pipeline, shape: tuple[int, ...], narrowing: Narrowing | None) -> Tiling:
    """For results of this shape."""
    most_fields = MOST_FIELD_BYTES // (2 * _field_dtype(method).itemsize * prod(method.field_shape))
    if narrowing and shape[1] > MOST_UNPACKED:
        return _packed_tiling(method, shape, narrowing, most_fields)
    if method.solver.distance and len(shape) > 1:
        return Tiling(tuple(map(_even_blocks, shape, EMBEDDING_TILE, strict=True)))
    files_per_tile = 5 + len(method.components)
    for_files = prod(shape) * files_per_tile / MOST_FILES
    pairs = max(TILE_SECONDS / method.pair_seconds, for_files, LEAST_PAIRS)
    if narrowing and narrowing.by:
        rows = _even_blocks(shape[0], _shortlisted_rows(method, min(narrowing.keep, shape[1])))
        return Tiling((rows, _even_blocks(shape[1], max(1, most_fields // rows))))
    pairs = min(pairs, most_fields)
    if len(shape) == 1:
        return Tiling((min(int(pairs), MOST_LISTED),))
    columns = _even_blocks(shape[1], min(MOST_GALLERY, max(32, pairs // 8)))
    return Tiling((_even_blocks(shape[0], min(MOST_PROBES, ceil(pairs / columns))), columns))


def _shortlisted_rows(method: Pipeline, keep: int) -> int:
    """Of one job, which takes whole rows."""
    return min(MOST_PROBES, ceil(max(TILE_SECONDS / method.pair_seconds, LEAST_PAIRS) / keep))


def _packed_tiling(
    method: Pipeline, shape: tuple[int, ...], narrowing: Narrowing, most_fields: int
) -> Tiling:
    """A band of rows is one job."""
    probes, gallery = shape
    slots = min(narrowing.keep + 1, gallery, most_fields)  # a free one shows where a row ends
    most_rows: float = BEST_EMBEDDING_PROBES if method.distance else MOST_PROBES
    if narrowing.by:
        most_rows = _shortlisted_rows(method, slots)
    most_rows = min(most_rows, most_fields / slots, REGION_PAIRS / slots)
    rows = _even_blocks(probes, max(1, int(most_rows)))
    columns = min(gallery, 2 ** int(log2(max(1, PACKED_TILE_PAIRS // rows))))
    return Tiling((rows, columns), slots)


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
    if spec.slots:
        return 1, whole
    if gpu_memory:
        down, across = _gpu_span(method, spec, gallery, gpu_memory, fields=fields)
    elif method.solver.distance:
        across = _even_blocks(whole, ceil(TILE_SECONDS / (method.pair_seconds * rows * columns)))
    elif spec.is_shortlist:  # enough to fill the lanes
        tiles = LEAST_PAIRS / (rows * gallery * spec.share_kept(gallery))
        down = max(1, int(min(ceil(tiles), MOST_JOB_IMAGE_BYTES / method.image_bytes / rows)))
    elif not fields:  # after an edit, a tile may have only a column or two left
        most_rows = min(MOST_JOB_IMAGE_BYTES / method.image_bytes, REGION_PAIRS / gallery)
        down = max(1, int(min(rows * columns / left_in_tile / 2, most_rows / rows)))
    return down, whole if narrowing else across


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
