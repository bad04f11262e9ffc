"""The data tables of the two-layer model: each block's cost under each pair of labels."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel
from dfm.solvers.lanes import (
    Constant,
    Lanes,
    interleave_block,
    l1_distance,
    load,
    load_descriptor,
    splat,
    squared_distance,
    store,
)
from dfm.solvers.trws import Grid

Table = NDArray[Any]


class Layout(NamedTuple):
    rows: int  # of the template
    columns: int
    target_columns: int
    block: int  # the side of a site
    cell: int  # the side of the squares that have a centre of their own; it divides the block
    patch_columns: int  # enough for whole blocks of interleaving
    threshold: int
    shift: int


@kernel
def fill_costs(
    lanes: Lanes, words: Constant, squared: Constant, grid: Grid, layout: Layout,
    templates: Table, targets: NDArray[Any], corners: NDArray[Any], centres: NDArray[Any],
    starts: NDArray[Any], patch: Table, costs: Table,
) -> None:  # fmt: skip
    """Sum each block's truncated pixel distances, for every label.

    `corners` gives, for each lane, the word of `targets` under the template's first pixel when
    nothing moves. `centres` (y, x, 2, lane) gives the middle of each cell's window. As lanes look
    at different places, each cell first gathers its own patch of the targets.
    """
    labels, block, cell, stride = grid.labels, layout.block, layout.cell, layout.patch_columns
    reach, line = labels // 2 * grid.step, layout.target_columns * words.value
    threshold, shift = splat(lanes, layout.threshold), splat(lanes, layout.shift)
    for site in range(grid.rows * grid.columns):
        for n in range(site * labels * labels, (site + 1) * labels * labels):
            store(costs, n, splat(lanes, 0))
        first_y, first_x = site // grid.columns * block, site % grid.columns * block
        for top in range(first_y, min(first_y + block, layout.rows), cell):
            for left in range(first_x, min(first_x + block, layout.columns), cell):
                height, width = min(cell, layout.rows - top), min(cell, layout.columns - left)
                j, i = top // cell, left // cell
                for lane in range(lanes.width):
                    y, x = top + centres[j, i, 0, lane], left + centres[j, i, 1, lane]
                    starts[lane] = corners[lane] + (y - reach) * line + (x - reach) * words.value
                for y in range(height + 2 * reach):
                    for word in range(0, (width + 2 * reach) * words.value, lanes.width):
                        row = y * stride * words.value + word
                        interleave_block(lanes, patch, row, targets, starts, y * line + word)

                for a in range(labels):
                    out = (site * labels + a) * labels
                    for y in range(height):
                        for x in range(width):
                            pixel = (top + y) * layout.columns + left + x
                            own = load_descriptor(lanes, templates, pixel, words)
                            first = (y + a * grid.step) * stride + x
                            for b in range(labels):
                                other = load_descriptor(lanes, patch, first + b * grid.step, words)
                                if squared.value:
                                    distance = squared_distance(own, other, shift)
                                else:
                                    distance = l1_distance(own, other) & splat(lanes, 255)
                                total = load(lanes, costs, out + b) + min(distance, threshold)
                                store(costs, out + b, total)
