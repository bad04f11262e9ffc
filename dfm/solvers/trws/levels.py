"""Solving one level: for a pair in each lane, or for one pair in all of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.solvers.simd.device import Batch
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable
from dfm.solvers.simd.packing import Packed
from dfm.solvers.trws.data_term import Layout, fill_costs
from dfm.solvers.trws.graph import Grid, Scratch
from dfm.solvers.trws.inference import energy_of, infer
from dfm.solvers.trws.problem import NARROW, Level, Problem
from dfm.solvers.trws.strip_kernels import gather_strips
from dfm.solvers.trws.strips import STRIPS, Strips

LONGEST_RUN = 20  # of descriptors on a CPU, whose first cache then holds its pixels
Moves = NDArray[np.int16]  # displacements (y, x, 2, pair)


@dataclass(frozen=True)
class Images:
    templates: Packed
    targets: Packed
    target_shape: tuple[int, int]
    origin: tuple[int, int]


@dataclass(frozen=True)
class Windows:
    """The middles of a level's windows."""

    side: int  # of the largest squares of pixels that each have only one
    by_square: Moves
    by_site: Moves  # or by pixel, for an adapted level


class _LevelSolver:
    def __init__(self, problem: Problem, batch: Batch, images: Images) -> None:
        self._problem, self._batch, self._images = problem, batch, images
        self._words, self._tables = problem.words(batch.lanes), problem.tables(batch)
        self._patches = batch.bulk(problem.lengths(batch.lanes)["patch"])
        self._layer_words = problem.shape[0] * problem.shape[1] * self._words

    def _scratch(self, level: Level) -> Scratch:
        return self._problem.scratch(level, self._batch.lanes, self._tables)

    def _corner(self, level: Level) -> int:
        """The word of a target that lies under the template's first pixel."""
        (rows, columns), (top, left) = self._images.target_shape, self._images.origin
        return ((level.layer * rows + top) * columns + left) * self._words

    def _fill_costs(
        self, level: Level, grid: Grid, shape: tuple[int, int], side: int, **tables: NDArray[Any]
    ) -> None:
        data, scratch = self._problem.data, self._scratch(level)
        layout = Layout(
            rows=shape[0],
            columns=shape[1],
            target_columns=self._images.target_shape[1],
            block=level.block,
            cell=side,
            threshold=data.threshold,
            shift=data.shift or 0,
            cost_shift=scratch.precision.cost_shift,
        )
        self._batch.call(
            fill_costs,
            words=Constant(self._words),
            squared=Constant(int(data.shift is not None)),
            run=Constant(_labels_at_once(grid.labels, self._batch.lanes, self._words)),
            grid=grid,
            layout=layout,
            patches=self._patches,
            costs=scratch.costs,
            items=grid.rows * grid.columns,
            in_step=False,
            **tables,
        )


class PairsInLanes(_LevelSolver):
    def __init__(self, problem: Problem, batch: Batch, images: Images) -> None:
        super().__init__(problem, batch, images)
        self._interleave = batch.images(self._layer_words)
        self._interleaved: tuple[int, int] | None = None  # which first pair, and which layer

    def shifts(self, level: Level, windows: Windows, part: slice, bound: NDArray[Any]) -> Moves:
        """Of each site, from the middle of its window."""
        fixed, moving = self._images.templates, self._images.targets
        if self._interleaved != (part.start, level.layer):
            self._interleaved = part.start, level.layer
            starts = fixed.starts(part, level.layer * self._layer_words)
            self._templates = self._interleave(fixed.words, starts)
        grid, scratch = self._problem.grid(level), self._scratch(level)
        self._fill_costs(
            level,
            grid,
            self._problem.shape,
            windows.side,
            templates=self._templates,
            thresholds=scratch.data,  # which is not read
            targets=moving.words,
            corners=moving.starts(part, self._corner(level)),
            centres=windows.by_square,
        )
        nodes = 2 * grid.rows * grid.columns
        scratch.offsets[:nodes] = 0 if level.adapted else windows.by_site.reshape(nodes, -1)
        infer(self._batch, grid=grid, level=level, scratch=scratch, bound=bound)
        return scratch.shifts[:nodes].reshape(grid.rows, grid.columns, 2, -1)

    def energy(self, level: Level, count: int) -> NDArray[np.int64]:
        """Of the level that was solved last."""
        return energy_of(self._batch, self._problem.grid(level), level, self._scratch(level), count)


class PairInStrips(_LevelSolver):
    """As `PairsInLanes` with one lane, but it gives no bound."""

    def __init__(self, problem: Problem, images: Images) -> None:
        super().__init__(problem, Batch(STRIPS, STRIPS.width), images)
        # Places outside the grid read memory before and after their image.
        block, line = max(level.block for level in problem.levels), images.target_shape[1]
        self._slack = ((STRIPS.width * block + 2) * line + 2 * block) * self._words + STRIPS.width
        self._fixed = np.pad(images.templates.words, self._slack)
        self._moving = np.pad(images.targets.words, self._slack)

    def shifts(self, level: Level, windows: Windows, part: slice, bound: NDArray[Any]) -> Moves:
        strips, scratch = Strips(self._problem.grid(level)), self._scratch(level)
        grid, block = strips.grid, level.block
        shape, side = (grid.rows * block, grid.columns * block), 1 if level.adapted else block
        centres = cut = strips.cut(windows.by_site[..., 0], per_site=block // side)
        if (windows.by_square == windows.by_square[0, 0]).all():  # else squares would straddle
            apart, side = windows.side // side, windows.side
            centres = np.ascontiguousarray(cut[::apart, ::apart])
        corner = self._images.targets.starts(part, self._corner(level) + self._slack)
        inside = strips.inside(self._problem.shape, block).reshape(-1, STRIPS.width)
        self._fill_costs(
            level,
            grid,
            shape,
            side,
            templates=self._template(strips, level, part),
            thresholds=inside * np.int16(self._problem.data.threshold),
            targets=self._moving,
            corners=corner + self._offsets(strips, block, self._images.target_shape[1]),
            centres=centres,
        )
        nodes = 2 * grid.rows * grid.columns
        scratch.offsets[:nodes] = 0 if level.adapted else cut.reshape(nodes, -1)
        infer(self._batch, grid, level, scratch, bound[:0], links=strips.links())
        return strips.joined(scratch.shifts, 2)[..., None]

    def energy(self, level: Level, count: int) -> NDArray[np.int64]:
        strips, cut = Strips(self._problem.grid(level)), self._scratch(level)

        def joined(table: LaneTable, rows: int) -> LaneTable:
            return np.ascontiguousarray(strips.joined(table, rows)).reshape(-1, 1)

        whole = cut._replace(
            offsets=joined(cut.offsets, 2), shifts=joined(cut.shifts, 2), data=joined(cut.data, 1)
        )
        return energy_of(Batch(NARROW, 1), strips.whole, level, whole, count)

    def _offsets(self, strips: Strips, block: int, columns: int) -> NDArray[np.intp]:
        """Of each lane's first pixel, in words of an image with so many columns."""
        tops, lefts = strips.origins(block)
        return (tops * columns + lefts) * self._words

    def _template(self, strips: Strips, level: Level, part: slice) -> LaneTable:
        rows, words = (
            strips.grid.rows * level.block,
            strips.grid.columns * level.block * self._words,
        )
        start = self._images.templates.starts(part, level.layer * self._layer_words + self._slack)
        table, columns = self._batch.table(rows * words + STRIPS.width), self._problem.shape[1]
        self._batch.call(
            gather_strips,
            image=self._fixed,
            starts=start + self._offsets(strips, level.block, columns),
            rows=rows,
            words=words,
            line=columns * self._words,
            table=table,
        )
        return table


def _labels_at_once(labels: int, lanes: Lanes, words: int) -> int:
    """Each run reads the templates again. On a GPU, whose lanes read apart, that costs the most."""
    if words > 1 and not lanes.threaded:
        return LONGEST_RUN
    runs = (3, 5, 9, 13) if lanes.threaded else (3, 5, 9)
    overhead = 16 if lanes.threaded else 0.5
    return min(runs, key=lambda n: -(-labels // n) * (overhead + n))
