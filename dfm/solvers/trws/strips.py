"""One pair in many lanes, with the result that one lane would give.

The grid is cut into upright strips, one for each lane. Each strip lies one row lower than the one
before, so that the lanes' sites form an anti-diagonal: every site still comes after its left and
upper neighbours. The places above, below and beside the grid are computed too, but are linked to
nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.jit import HAS_AVX512
from dfm.solvers.simd.lanes import Lanes, LaneTable
from dfm.solvers.trws.graph import Grid

STRIPS = Lanes(32 if HAS_AVX512 else 16, 16, in_strips=True)  # more would only add idle places
LEAST_COLUMNS = 2  # of a strip, so that a neighbour across a seam is not also the one above


@dataclass(frozen=True)
class Strips:
    whole: Grid

    @cached_property
    def grid(self) -> Grid:
        """Of each lane."""
        columns = max(LEAST_COLUMNS, -(-self.whole.columns // STRIPS.width))
        count = -(-self.whole.columns // columns)
        return self.whole._replace(rows=self.whole.rows + count - 1, columns=columns)

    def origins(self, block: int = 1) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The row and the column of each lane's first place, in squares `block` to a site's side.

        Spare lanes repeat the first.
        """
        lane = np.arange(STRIPS.width)
        lane[lane * self.grid.columns >= self.whole.columns] = 0
        return -lane * block, lane * self.grid.columns * block

    def places(self, block: int = 1) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """In the whole: of each row (y, 1, lane), and of each column (x, lane)."""
        tops, lefts = self.origins(block)
        rows, columns = np.arange(self.grid.rows * block), np.arange(self.grid.columns * block)
        return rows[:, None, None] + tops, columns[:, None] + lefts

    def inside(self, shape: tuple[int, int], block: int) -> NDArray[np.bool_]:
        """(y, x, lane): which pixels lie in a template of that shape."""
        y, x = self.places(block)
        return np.asarray((y >= 0) & (y < shape[0]) & (x < shape[1]))

    def links(self) -> LaneTable:
        """As `strip_kernels` takes them."""
        (y, x), (rows, columns) = self.places(), self.whole[:2]
        is_first = np.arange(STRIPS.width) * self.grid.columns < columns
        inside = self.inside((rows, columns), 1) & is_first
        neighbours = x > 0, y > 0, x < columns - 1, y < rows - 1
        found = np.stack([inside & each for each in neighbours], axis=2)
        return -found.astype(STRIPS.dtype).reshape(-1, STRIPS.width)

    def cut(self, values: NDArray[Any], per_site: int) -> NDArray[Any]:
        """From the whole's (y, x, n) to (y, x, n, lane). Places outside repeat the nearest."""
        (y, x), (height, width) = self.places(per_site), values.shape[:2]
        sites = y.clip(0, height - 1) * width + x.clip(0, width - 1)
        rows = values.reshape(-1, values.shape[-1])
        return np.stack([rows[:, n].take(sites) for n in range(rows.shape[1])], axis=2)

    def joined(self, table: LaneTable, count: int) -> NDArray[Any]:
        """The opposite, from a table with `count` rows for each site."""
        grid, (rows, columns) = self.grid, self.whole[:2]
        cut = table[: grid.rows * grid.columns * count].reshape(*grid[:2], count, -1)
        lanes = range(grid.rows - rows + 1)
        return np.hstack([cut[lane : lane + rows, ..., lane] for lane in lanes])[:, :columns]
