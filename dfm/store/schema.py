"""What a store holds, and the values that mean "not written"."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel

FORMAT_VERSION = 2
READABLE_FORMATS = (1, 2)
SHARED = "shared"  # the folder of the results that configs share
# Rises when dfm decodes, refuses or pairs the same images otherwise, whatever the solver.
READING_VERSION = 2
IMPORTED = "imported"  # the solver of another system's scores
KNOWN = 2  # images on each side of the known tile
REGION_PAIRS = 2**20  # whose values a pass over many tiles holds at once

Axis = Literal["gallery", "probe"]
AXES: tuple[Axis, Axis] = ("gallery", "probe")
PAIR_DIMENSIONS: tuple[Axis, Axis] = ("probe", "gallery")
PAIR = "pair"  # the one dimension of a pair list's results
SLOT = "slot"  # in place of the gallery, where rows are packed
PLACES = "gallery-place"  # the array that has each slot's place in the gallery
Tile = tuple[slice, ...]  # of probes and of the gallery, or of a list's pairs


class Status(IntEnum):
    """Of a pair, or of an image."""

    PENDING = 0
    DONE = 1
    FAILED = 2
    SKIPPED = 3
    SAME = 4  # an image and itself or its copy, which are not compared
    NO_CLAIM = 5  # imported scores are only of the protocol's claims, and this pair is in none


Verdict = NDArray[np.uint8]  # the new status of each pair of a region; PENDING for no change


def is_unfinished(
    status: NDArray[np.uint8], retryable: NDArray[np.bool_] | bool
) -> NDArray[np.bool_]:
    """The pairs that a run takes up. `retryable` are those of two images that may be usable."""
    # Against an enum's member, NumPy would first widen every status to eight bytes.
    is_pending, is_failed = status == Status.PENDING.value, status == Status.FAILED.value
    return np.asarray(is_pending | (is_failed & retryable) if is_failed.any() else is_pending)


@dataclass(frozen=True)
class Outcome:
    """How loading one image went."""

    file_sha256: str
    pixels_sha256: str = ""
    failure: str = ""


class Narrowing(BaseModel):
    """Each probe keeps so many pairs, and the others are skipped."""

    keep: int
    by: str | None = None  # the config whose best they are; None for this one's own, exactly


class ModelSource(BaseModel):
    store: str | None  # None for the config's own
    config: str
    parts: tuple[str, ...]  # of the method, whose states are taken
    fitted_anew: tuple[str, ...] = ()  # the stages that learn, and that the source has otherwise


class Lineage(BaseModel):
    """What the manifest no longer tells of a model: it has been edited, or was another store's."""

    has_train_images: bool  # which no probe may be
    can_search: bool  # for faces
    edited: tuple[str, ...] = ()  # labels of its images that were since changed or removed
    renamed: tuple[str, ...] = ()  # the labels that others had then
    has_other_training: bool = False  # whether the manifest would now offer other images to a fit
    source: ModelSource | None = None  # whose fitted state it took

    @property
    def unlisted(self) -> set[str]:
        """The labels under which the manifest no longer has the model's images."""
        return {*self.edited, *self.renamed}

    def remark(self, config: str) -> str:
        """What a reader of its figures should know; or ""."""
        if (source := self.source) is None:
            return f"{config} was fitted on images that were since changed or removed" * bool(
                self.edited
            )
        remark = f"{config} has the fitted state of {source.config}"
        remark += f" in {source.store}" if source.store else ""
        if source.fitted_anew:
            remark += (
                f", but for its {' and '.join(source.fitted_anew)}, fitted on other images. So the "
                "two differ by more than their settings"
            )
        return remark


class Imported(BaseModel):
    """Of another system's scores."""

    file: str  # its name
    format: str
    is_negated: bool
    is_of_claims: bool = False  # each score is a subject's, and stands for all its images


class ConfigSpec(BaseModel):
    """The attributes of a config's group. Those that decide its results never change."""

    solver: str
    settings: dict[str, Any]  # flat, as users see them
    results_version: int  # of the solver
    method: dict[str, Any] | None = None  # each stage with its version and settings
    # Images that one task prepares. Format 1 has neither, and prepares those of a tile.
    image_block: int | None = None
    components: tuple[str, ...]
    field_shape: tuple[int, int]
    field_dtype: str
    tile_shape: tuple[int, ...]
    slots: int | None = None  # in a chunk of packed rows; None where they are not packed
    position: int  # among the store's configs
    versions: dict[str, str]
    narrowing: Narrowing | None = None
    reading_version: int = 1  # stores did not record the first
    revision: int = 0  # of the manifest that its arrays follow
    image_counts: dict[Axis, int] | None = None  # of a pair list, whose shape does not tell them
    lineage: Lineage | None = None
    imported: Imported | None = None

    @property
    def is_list(self) -> bool:
        return self.image_counts is not None

    @property
    def dimensions(self) -> tuple[str, ...]:
        return (PAIR,) if self.is_list else PAIR_DIMENSIONS

    @property
    def field_bytes(self) -> int:
        return 2 * self.field_shape[0] * self.field_shape[1] * np.dtype(self.field_dtype).itemsize

    @property
    def values(self) -> tuple[str, ...]:
        """The arrays that hold a number for each pair."""
        return ("score",) if self.imported else ("score", "energy", *self.components)

    @property
    def pair_arrays(self) -> tuple[str, ...]:
        """Each before those whose content it promises."""
        return ("status", "has_field", "field", *self.values, *[PLACES] * bool(self.slots))

    @property
    def is_shortlist(self) -> bool:
        return bool(self.narrowing and self.narrowing.by)

    def share_kept(self, gallery: int) -> float:
        return min(1, self.narrowing.keep / gallery) if self.narrowing else 1

    def bands(self, length: int, tiles: int = 1) -> list[slice]:
        """The probes, or a list's pairs, in pieces of as many `tiles`."""
        return in_pieces(length, tiles * self.tile_shape[0])

    def region_shape(self, shape: Sequence[int], pairs: int) -> tuple[int, ...]:
        """Of whole tiles, as many as hold about so many pairs. It grows across before down."""
        sizes = list(self.tile_shape)
        for axis in reversed(range(len(sizes))):
            most = -(-shape[axis] // sizes[axis])
            sizes[axis] *= max(1, min(most, pairs // prod(sizes)))
        return tuple(sizes)

    def regions(self, shape: Sequence[int]) -> Iterator[Tile]:
        """For a pass over all the results."""
        return product(*map(in_pieces, shape, self.region_shape(shape, REGION_PAIRS), strict=True))

    def regions_in(self, region: Tile) -> list[Tile]:
        """For a pass along the rows of a rectangle of tiles."""
        if self.is_list:
            return [region]
        rows, columns = region
        tiles = REGION_PAIRS // ((rows.stop - rows.start) * self.tile_shape[1])
        parts = self.gallery_blocks(columns.stop - columns.start, max(1, tiles))
        return [(rows, slice(columns.start + p.start, columns.start + p.stop)) for p in parts]

    def gallery_blocks(self, length: int, tiles: int = 1) -> list[slice]:
        return in_pieces(length, tiles * self.tile_shape[1])

    def tiles(self, shape: Sequence[int]) -> Iterator[Tile]:
        return product(*map(in_pieces, shape, self.tile_shape, strict=True))

    def image_block_size(self, axis: Axis) -> int:
        return self.image_block or self.tile_shape[PAIR_DIMENSIONS.index(axis)]

    def image_blocks(self, axis: Axis, length: int) -> list[slice]:
        return in_pieces(length, self.image_block_size(axis))

    def tiles_in(self, region: Tile) -> Iterator[tuple[Tile, Tile]]:
        """Each tile of a rectangle of them: its place in the store, and in the rectangle."""
        for inside in self.tiles([side.stop - side.start for side in region]):
            sides = zip(region, inside, strict=True)
            yield tuple(slice(s.start + i.start, s.start + i.stop) for s, i in sides), inside


def in_pieces(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class Run(BaseModel):
    """The newest driver of a config, and what `resume` repeats."""

    id: str
    fields: str
    folder: str  # of the images, as under a UTF-8 locale
    command: tuple[str, ...] = ()  # of the last `run` that named it, less its store

    def renamed(self, run_id: str) -> "Run":
        return self.model_copy(update={"id": run_id})


class Heartbeat(BaseModel):
    """How a driver was doing a moment ago."""

    run_id: str
    time: float
    pairs_per_second: float
    pairs_left: int  # of this config, in this run


def fill_value(dtype: DTypeLike) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "i":
        return np.iinfo(dtype.name).min
    return {"f": np.nan, "u": 0, "b": False, "T": ""}[dtype.kind]


def is_unwritten(values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if values.dtype.kind == "f" else values == fill_value(values.dtype)
