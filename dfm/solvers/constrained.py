"""Two-dimensional warping under hard constraints, by TRW-S: Gass, Dreuw and Ney's CTRW-S.

The constraints of the FOSE paper's Eq. 3 hold here along rows as well as down columns. In terms of
displacements they say that neighbours differ by at most 1 in dy, and at most 1 in dx. Each of
these concerns one layer of the two-layer grid. The data term is that of pseudo-2D warping.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.jit import kernel
from dfm.solvers.p2dw import warping as p2dw
from dfm.solvers.p2dw.kernels import Axis
from dfm.solvers.simd.device import active
from dfm.solvers.simd.lanes import Lanes, LaneTable, load, store
from dfm.solvers.simd.work import spread
from dfm.solvers.trws import multilevel
from dfm.solvers.trws.graph import MAX_MESSAGE, Scratch
from dfm.solvers.trws.inference import energy_of, infer
from dfm.solvers.trws.problem import WIDE, DataTerm, Level
from dfm.solvers.trws.problem import Problem as GridProblem


@dataclass(frozen=True)
class Constraints:
    """The costs are in the integer units of the descriptors."""

    warp_range: int
    iterations: int
    context: int = 1
    threshold: int = p2dw.MAX_DISTANCE
    step_penalty: int = 0  # for each neighbour's difference of 1, in each layer
    sharpen: bool = False

    @property
    def level(self) -> Level:
        return Level(
            block=1,
            radius=self.warp_range,
            iterations=self.iterations,
            weight=self.step_penalty,
            jump=MAX_MESSAGE,
            forbids_jumps=True,
            sharpen=self.sharpen,
        )


@dataclass(frozen=True)
class Problem:
    """The sizes of a match, and the memory that follows from them."""

    data: p2dw.Problem
    model: GridProblem

    @classmethod
    def of(cls, template: tuple[int, ...], constraints: Constraints) -> "Problem":
        """`template` is (rows, columns, channels), with the border for its context."""
        rows, columns, channels = template
        reach = constraints.warp_range
        data = p2dw.Problem.of(
            template=template,
            target=(rows + 2 * reach, columns + 2 * reach, channels),
            origin=(reach, reach),
            warping=p2dw.Warping(
                warp_range=reach, context=constraints.context, threshold=constraints.threshold
            ),
            fields=False,
            in_stages=True,
        )
        model = GridProblem(
            shape=(data.rows.template, data.columns.template),
            channels=channels,
            data=DataTerm(data.weights.threshold),
            levels=[constraints.level],
            reach=reach,
        )
        return cls(data, model)

    def choose_lanes(self, pairs: int) -> Lanes:
        return self.model.choose_lanes(pairs, besides=self.data.pair_bytes(WIDE))


@kernel
def costs_by_site(
    lanes: Lanes, rows: Axis, columns: Axis, slabs: LaneTable, sites: LaneTable
) -> None:
    """From the order (x, dx, y, dy) to (y, x, dy, dx)."""
    labels = rows.band
    for site in spread(rows.template * columns.template):
        y, x = divmod(site, columns.template)
        for b in range(labels):
            first = ((x * labels + b) * rows.template + y) * labels
            for a in range(labels):
                store(sites, (site * labels + a) * labels + b, load(lanes, slabs, first + a))


def solve(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[ArrayLike, ArrayLike],
    constraints: Constraints,
    *,
    bound: bool = False,
    lanes: Lanes | None = None,
) -> Iterator[multilevel.Solution]:
    """Match pairs of (images, rows, columns, channels), a batch at a time.

    Each image has a border of `context // 2` pixels that serves only as context. A target is larger
    than a template by the warp range on every side.
    """
    reach = constraints.warp_range
    if targets.shape[1:3] != (templates.shape[1] + 2 * reach, templates.shape[2] + 2 * reach):
        raise ValueError("the target must extend beyond the template by the warp range")
    problem = Problem.of(templates.shape[1:], constraints)
    data, model = problem.data, problem.model
    (level,) = model.levels
    grid = model.grid(level)
    device = active()
    total = np.size(pairs[0])
    lanes = device.lanes(lanes or problem.choose_lanes(total))
    batch = device.batch(lanes, total, data.pair_bytes(lanes) + model.pair_bytes(lanes))
    slabs = p2dw.CostTables(data, batch, templates, targets, pairs)
    scratch: Scratch = model.scratch(level, lanes, model.tables(batch))

    for start in range(0, total, batch.width):
        count = min(batch.width, total - start)
        part = slice(start, start + count)
        filled = slabs.filled(part)
        batch.call(
            costs_by_site,
            rows=data.rows,
            columns=data.columns,
            slabs=filled.costs,
            sites=scratch.costs,
            items=grid.rows * grid.columns,
        )
        lower = device.xp.zeros(count if bound else 0, np.int64)
        infer(batch, grid=grid, level=level, scratch=scratch, bound=lower)
        shifts = scratch.shifts.reshape(grid.rows, grid.columns, 2, batch.width)
        yield multilevel.Solution(
            batch=part,
            energy=energy_of(batch, grid, level, scratch, count),
            field=multilevel.by_pair(shifts.copy(), count),
            bound=lower if bound else None,
        )
