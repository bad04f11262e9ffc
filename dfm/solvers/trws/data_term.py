"""The data tables of the two-layer model: each block's cost under each pair of labels."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.distances import l1_distance, load_descriptor, squared_distance, window
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable, load, splat, store
from dfm.solvers.simd.work import first_lane, local_array, own, spread
from dfm.solvers.trws.graph import Grid

CACHED_LABELS = 15  # up to so many, all that a site reads fits a second-level cache


class Layout(NamedTuple):
    rows: int  # of the template
    columns: int
    target_columns: int
    block: int  # the side of a site
    cell: int  # the side of the squares that have a centre of their own; one divides the other
    threshold: int
    shift: int  # of a squared distance
    cost_shift: int  # of a site's sum; 0 unless each site lies within one cell


class Square(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int


@step
def square(layout: Layout, top: int, left: int, side: int) -> Square:
    return Square(top, left, min(side, layout.rows - top), min(side, layout.columns - left))


@step
def sum_distances(
    lanes: Lanes,
    words: Constant,
    squared: Constant,
    run: Constant,
    grid: Grid,
    layout: Layout,
    templates: LaneTable,
    thresholds: LaneTable,
    patch: LaneTable,
    corner: int,
    stride: int,
    part: Square,
    down: tuple[int, int],
    costs: LaneTable,
) -> None:
    """Add a part of a site to its costs for a span of labels `down`, and `run` across at a time.

    `corner` is the patch's pixel under the part's first, at the first label.
    """
    labels, block = grid.labels, layout.block
    threshold, shift = splat(lanes, layout.threshold), splat(lanes, layout.shift)
    cost_shift = splat(lanes, layout.cost_shift)
    totals, moves = local_array(threshold, run), local_array(0, run)
    site = part.top // block * grid.columns + part.left // block
    begins = part.top % block == 0 and part.left % block == 0
    for a in range(down[0], down[1]):
        out = (site * labels + a) * labels
        for b in range(0, labels, run.value):
            # A run stays in registers if its length is fixed. Descriptors leave a CPU none for it.
            is_fixed = lanes.threaded or words.value == 1
            length = run.value if is_fixed else min(run.value, labels - b)
            for r in range(run.value):
                totals[r] = splat(lanes, 0)
                moves[r] = (a * stride + min(b + r, labels - 1)) * grid.step
            for y in range(part.rows):
                pixel, under = (part.top + y) * layout.columns + part.left, corner + y * stride
                for x in range(part.columns):
                    mine = load_descriptor(lanes, templates, pixel + x, words)
                    if lanes.in_strips:
                        threshold = load(lanes, thresholds, pixel + x)
                    for r in range(length):
                        other = load_descriptor(lanes, patch, under + x + moves[r], words)
                        if squared.value:
                            distance = squared_distance(mine, other, shift)
                        else:
                            distance = l1_distance(mine, other) & splat(lanes, 255)
                        totals[r] += min(distance, threshold)
            for r in range(run.value):
                if b + r < labels:
                    before = splat(lanes, 0) if begins else load(lanes, costs, out + b + r)
                    store(costs, out + b + r, before + (totals[r] >> cost_shift))


@kernel
def fill_costs(
    lanes: Lanes,
    words: Constant,
    squared: Constant,
    run: Constant,
    grid: Grid,
    layout: Layout,
    templates: LaneTable,
    thresholds: LaneTable,
    targets: NDArray[Any],
    corners: NDArray[Any],
    centres: NDArray[Any],
    patches: LaneTable,
    costs: LaneTable,
) -> None:
    """Sum each block's truncated pixel distances, for every label.

    `corners` gives, for each lane, the word of `targets` under the template's first pixel when
    nothing moves. `centres` (y, x, 2, lane) gives the middle of each cell's window. As lanes look
    at different places, each cell first gathers its own patch of the targets.

    Only strips read `thresholds`, which has a row for each pixel. It is 0 outside the template.
    """
    cell, starts, mine = layout.cell, local_array(0, lanes), own(lanes, templates)
    span = grid.labels // 2 * grid.step  # from a window's middle to its edge
    line = layout.target_columns * words.value
    large, small = max(cell, layout.block), min(cell, layout.block)
    across = -(-layout.columns // large)
    # Sites side by side read nearly the same rows of a patch, which should still be in the cache.
    together = grid.labels if lanes.threaded or grid.labels <= CACHED_LABELS else 1
    for item in spread(-(-layout.rows // large) * across):
        region = square(layout, item // across * large, item % across * large, large)
        for top in range(region.top, region.top + region.rows, cell):
            for left in range(region.left, region.left + region.columns, cell):
                j, i, whole = top // cell, left // cell, square(layout, top, left, cell)
                for n in range(lanes.width):
                    lane = first_lane(lanes) + n
                    y, x = top + centres[j, i, 0, lane], left + centres[j, i, 1, lane]
                    starts[n] = corners[lane] + (y - span) * line + (x - span) * words.value
                patch, stride = window(
                    lanes,
                    patches,
                    targets,
                    starts,
                    whole.rows + 2 * span,
                    (whole.columns + 2 * span) * words.value,
                    line,
                )
                stride //= words.value
                for y in range(0, whole.rows, small):
                    for first in range(0, grid.labels, together):
                        down = first, min(first + together, grid.labels)
                        for x in range(0, whole.columns, small):
                            part = square(layout, top + y, left + x, small)
                            sum_distances(
                                lanes,
                                words,
                                squared,
                                run,
                                grid,
                                layout,
                                mine,
                                thresholds,
                                patch,
                                y * stride + x,
                                stride,
                                part,
                                down,
                                costs,
                            )
