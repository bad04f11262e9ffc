"""The coarse-to-fine driver of the two-layer model: each level searches around the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.solvers.simd.device import active
from dfm.solvers.simd.lanes import Lanes
from dfm.solvers.simd.packing import Packed
from dfm.solvers.trws.levels import Images, PairInStrips, PairsInLanes, Windows
from dfm.solvers.trws.problem import MOST_CELL, NARROW, DataTerm, Level, Problem


@dataclass(frozen=True)
class Solution:
    """Its arrays are on the active device."""

    batch: slice  # of the pairs
    energy: NDArray[np.int64]  # at the last level
    field: NDArray[np.int16]  # (pairs, rows, columns, 2)
    bound: NDArray[np.int64] | None  # on the energy within the last level's windows


def solve(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[ArrayLike, ArrayLike],
    data: DataTerm,
    levels: Sequence[Level],
    *,
    reach: int,
    origin: tuple[int, int],
    bound: bool = False,
    lanes: Lanes | None = None,
) -> Iterator[Solution]:
    """Match pairs of (images, layers, rows, columns, channels), a batch at a time.

    The template's first pixel lies on the target's `origin` when nothing moves, and the target
    must extend at least `reach` pixels beyond the template on every side.
    """
    shape = templates.shape[2], templates.shape[3]
    for size, room, start in zip(shape, targets.shape[2:4], origin, strict=True):
        if start < reach or start + size + reach > room:
            raise ValueError("the target does not cover the template's reach")
    problem = Problem(shape, channels=templates.shape[-1], data=data, levels=levels, reach=reach)
    device = active()
    xp = device.xp
    template_of, target_of = pairs
    total = np.size(template_of)
    lanes = device.lanes(lanes or problem.choose_lanes(total))
    batch = device.batch(lanes, total, problem.pair_bytes(lanes))

    squared = data.shift is not None
    images = Images(
        templates=Packed(templates, template_of, batch, squared=squared),
        targets=Packed(targets, target_of, batch, squared=squared),
        target_shape=(targets.shape[2], targets.shape[3]),
        origin=origin,
    )
    in_strips = lanes == NARROW and not bound and problem.fits_strips()
    solver = PairInStrips(problem, images) if in_strips else PairsInLanes(problem, batch, images)

    for start in range(0, total, batch.width):
        count = min(batch.width, total - start)
        part = slice(start, start + count)
        # The displacements so far, as (y, x, 2, lane), for squares of `cell` pixels.
        moved = xp.zeros((1, 1, 2, batch.width), np.int16)
        cell = max(shape)
        for level in levels:
            grid = problem.grid(level)
            finer = 1 if level.adapted else level.block
            if level.guide is not None:
                rows, columns = (-(-n // finer) for n in shape)
                guided = level.guide(by_pair(moved, count), part)[:, :rows, :columns]
                moved = _by_lane(xp.rint(guided.clip(-reach, reach)), batch.width)
                cell = finer
            # Large cells save gathering patches, and small ones give threads more to share.
            side = finer
            while not lanes.threaded and 2 * side <= MOST_CELL and _nests(2 * side, cell, shape):
                side *= 2
            span = grid.labels // 2 * grid.step
            centres = _refine(moved, cell, side, shape).clip(span - reach, reach - span)

            moved, cell = _refine(centres, side, finer, shape), finer
            lower = xp.zeros(count if bound else 0, np.int64)
            windows = Windows(side, by_square=centres, by_site=moved)
            shifts = solver.shifts(level, windows, part, bound=lower)
            moved += _refine(shifts, level.block, cell, shape)

        yield Solution(
            batch=part,
            energy=solver.energy(level, count),
            field=by_pair(_refine(moved, cell, 1, shape), count),
            bound=lower if bound else None,
        )


def _nests(side: int, cell: int, shape: tuple[int, int]) -> bool:
    """Whether each square of this side lies within one cell."""
    return cell % side == 0 or cell >= max(shape)


def _refine(
    moved: NDArray[np.int16], cell: int, finer: int, shape: tuple[int, int]
) -> NDArray[Any]:
    """The same block-flat displacements, for smaller squares."""
    if cell == finer:
        return moved
    y, x = (active().xp.arange(0, n, finer) // cell for n in shape)
    return moved.take(y, axis=0).take(x, axis=1)


def by_pair(moved: NDArray[np.int16], count: int) -> NDArray[np.int16]:
    """From (y, x, 2, lane) to (pair, y, x, 2)."""
    return active().put(active().xp.moveaxis(moved[..., :count], -1, 0))


def _by_lane(fields: NDArray[Any], width: int) -> NDArray[np.int16]:
    """The opposite of `by_pair`. Spare lanes hold zeros."""
    xp = active().xp
    moved: NDArray[np.int16] = xp.zeros((*fields.shape[1:], width), np.int16)
    moved[..., : len(fields)] = xp.moveaxis(fields, 0, -1)
    return moved
