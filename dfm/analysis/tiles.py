"""A value for each tile of a matrix, and reductions of them: by Dask, unless there is one tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from numpy.typing import NDArray

type Combine[Value] = Callable[
    [Value, Value], Value
]  # it must not depend on the order of the tiles

FAN_IN = 8  # values that one task combines, and so holds at once
_NO_BOXES = np.empty((0, 0), object)


@dataclass(frozen=True)
class HeldTile[Value]:
    """A matrix that is small enough to be its own only tile."""

    value: Value

    def map[Other](self, function: Callable[[Value], Other]) -> "HeldTile[Other]":
        return HeldTile(function(self.value))

    def with_rows(self, rows: NDArray[np.intp]) -> "HeldTile[Value]":
        return self

    def by_band(self, combine: Combine[Value]) -> "HeldTile[Value]":
        return self

    def reduce(self, combine: Combine[Value]) -> Value:
        return self.value

    def gather(self) -> list[Value]:
        return [self.value]


@dataclass(frozen=True)
class LazyTiles[Value]:
    """They are read anew for each reduction, on the scheduler that Dask is set to use."""

    boxes: da.Array  # of objects, with one element and one chunk for each tile
    band_ends: NDArray[np.intp]  # the row after each band of tiles
    scheduler: str | None = None  # in place of that one

    @classmethod
    def of(cls, make: Callable[..., Value], *arrays: tuple[da.Array, str]) -> "LazyTiles[Value]":
        """Each array comes with its axes: "ij", "i" or "j". `make` gets a chunk of each."""
        boxes = da.blockwise(
            partial(_made, make),
            "ij",
            *(part for array in arrays for part in array),
            adjust_chunks={"i": 1, "j": 1},
            meta=_NO_BOXES,
        )
        return cls(boxes, np.cumsum(arrays[0][0].chunks[0]))

    def map[Other](self, function: Callable[[Value], Other]) -> "LazyTiles[Other]":
        shared = delayed(_boxed(function), traverse=False)  # so that it is sent only once
        boxes = da.blockwise(_applied, "ij", self.boxes, "ij", shared, None, meta=_NO_BOXES)
        return LazyTiles(boxes, self.band_ends, self.scheduler)

    def with_rows(self, rows: NDArray[np.intp]) -> "LazyTiles[Value]":
        """Less the bands that hold none of these."""
        bands = np.unique(self.band_ends.searchsorted(rows, "right")).tolist() or [0]
        return replace(self, boxes=self.boxes.blocks[bands], band_ends=self.band_ends[bands])

    def by_band(self, combine: Combine[Value]) -> "LazyTiles[Value]":
        return replace(self, boxes=self._reduced(combine, axis=1))

    def reduce(self, combine: Combine[Value]) -> Value:
        return self._reduced(combine, axis=None).compute(scheduler=self.scheduler).item()

    def gather(self) -> list[Value]:
        return list(self.boxes.compute(scheduler=self.scheduler).ravel())

    def _reduced(self, combine: Combine[Value], axis: int | None) -> da.Array:
        step = partial(_combined, combine)
        return da.reduction(
            self.boxes,
            chunk=step,
            aggregate=step,
            axis=axis,
            keepdims=True,
            dtype=object,
            split_every=FAN_IN,
            meta=_NO_BOXES,
        )


type Tiles[Value] = HeldTile[Value] | LazyTiles[Value]


def added(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """Combines tuples of counts."""
    return tuple(a + b for a, b in zip(first, second, strict=True))


def _boxed(value: Any) -> NDArray[Any]:
    box = np.empty((1, 1), object)
    box[0, 0] = value
    return box


def _made(make: Callable[..., Any], *chunks: NDArray[Any]) -> NDArray[Any]:
    return _boxed(make(*chunks))


def _applied(box: NDArray[Any], function: NDArray[Any]) -> NDArray[Any]:
    return _boxed(function.item()(box.item()))


def _combined(combine: Combine[Any], boxes: NDArray[Any], **_axes: Any) -> NDArray[Any]:
    return _boxed(reduce(combine, boxes.ravel())) if boxes.size else boxes
