"""Two ways to name some of an array's elements: a region, and a list of cells."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.store.schema import Tile

Mask = NDArray[np.bool_]
Cells = tuple[NDArray[np.intp], ...]  # their positions in the whole array, along each dimension


def shape_of(region: Tile) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in region)


def cells_of(region: Tile, mask: Mask) -> Cells:
    """Row by row."""
    inside = np.unravel_index(np.flatnonzero(mask), mask.shape)  # much quicker than `nonzero`
    return tuple(own + side.start for own, side in zip(inside, region, strict=True))


def mask_of(region: Tile, cells: Cells) -> Mask:
    """Cells outside the region are ignored."""
    sides = zip(cells, region, strict=True)
    is_inside = np.all([(side.start <= own) & (own < side.stop) for own, side in sides], axis=0)
    mask = np.zeros(shape_of(region), bool)
    mask[within(region, some(cells, is_inside))] = True
    return mask


def within(region: Tile, cells: Cells) -> Cells:
    """Counted from the region's start."""
    return tuple(own - side.start for own, side in zip(cells, region, strict=True))


def some(cells: Cells, chosen: Any) -> Cells:
    return tuple(own[chosen] for own in cells)


def joined(parts: Sequence[Cells]) -> Cells:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def around(cells: Cells) -> Tile:
    """The least region that holds them."""
    return tuple(slice(int(own.min()), int(own.max()) + 1) for own in cells)


def are_among(cells: Cells, others: Cells, shape: Sequence[int]) -> Mask:
    return np.isin(np.ravel_multi_index(cells, shape), np.ravel_multi_index(others, shape))


def by_block(cells: Cells, sizes: Sequence[int]) -> Iterator[NDArray[np.intp]]:
    """The indices of the cells in each block of a grid, row by row."""
    if not len(cells[0]):
        return
    blocks = np.array([own // size for own, size in zip(cells, sizes, strict=False)])
    order = np.lexsort([*reversed(cells), *blocks[::-1]])
    yield from np.split(order, 1 + np.flatnonzero(np.diff(blocks[:, order]).any(axis=0)))


def as_region(selection: Any, shape: Sequence[int]) -> tuple[Tile, tuple[Any, ...]]:
    """For integers and slices: a region that holds the selection, and the selection within it."""
    given = () if selection is ... else selection if isinstance(selection, tuple) else (selection,)
    region, inside = [], []
    for index, length in zip([*given, *[slice(None)] * len(shape)], shape, strict=False):
        chosen = range(length)[index]
        if isinstance(chosen, range):
            first, last = sorted([chosen[0], chosen[-1]]) if chosen else (0, -1)
            region.append(slice(first, last + 1))
            inside.append(slice(None, None, chosen.step))
        else:
            region.append(slice(chosen, chosen + 1))
            inside.append(0)
    return tuple(region), tuple(inside)
