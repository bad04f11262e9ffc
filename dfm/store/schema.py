"""What a store holds, and the values that mean "not written"."""

from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel

FORMAT_VERSION = 1

Axis = Literal["gallery", "probe"]
AXES: tuple[Axis, Axis] = ("gallery", "probe")
PAIR_DIMENSIONS: tuple[Axis, Axis] = ("probe", "gallery")
Tile = tuple[slice, slice]  # of probes, and of the gallery


class Status(IntEnum):
    """Of a pair, or of an image."""

    PENDING = 0
    DONE = 1
    FAILED = 2
    SKIPPED = 3


class ConfigSpec(BaseModel):
    """The attributes of a config's group. They never change."""

    solver: str
    settings: dict[str, Any]
    results_version: int
    components: tuple[str, ...]
    field_shape: tuple[int, int]
    field_dtype: str
    tile_shape: tuple[int, int]
    position: int  # among the store's configs
    versions: dict[str, str]

    @property
    def values(self) -> tuple[str, ...]:
        """The arrays that hold a number for each pair."""
        return ("score", "energy", *self.components)

    def blocks(self, axis: Axis, length: int) -> list[slice]:
        size = self.tile_shape[PAIR_DIMENSIONS.index(axis)]
        return [slice(start, min(start + size, length)) for start in range(0, length, size)]


class Run(BaseModel):
    """The newest driver of a config, and what `resume` repeats."""

    id: str
    fields: str
    folder: str


def fill_value(dtype: DTypeLike) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "i":
        return np.iinfo(dtype.name).min
    return {"f": np.nan, "u": 0, "b": False, "T": ""}[dtype.kind]


def is_unwritten(values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if values.dtype.kind == "f" else values == fill_value(values.dtype)
