"""The field of a pseudo-2D warping, once each column has its strip. Ties go to the least motion.

In a row of a strip, n counts down the band and k across the strip.
"""

from typing import Any

from dfm.jit import kernel, step
from dfm.solvers.p2dw.kernels import Axis, Weights, band, relax_strip
from dfm.solvers.simd.lanes import (
    Constant,
    Lanes,
    LaneTable,
    extremes,
    load,
    splat,
    store,
    where_equal,
)
from dfm.solvers.simd.work import any_equal, local_array, own, spread

RUN = 16  # rows of costs that are gathered at once; tables have as many spare rows

Place = tuple[Any, Any]  # each lane's n and k


@step
def gather_strip(
    lanes: Lanes,
    strip: Constant,
    rows: Axis,
    columns: Axis,
    costs: LaneTable,
    centres: Any,
    chosen: LaneTable,
    i: int,
) -> None:
    """Copy the costs of each lane's own strip, with its columns held in reach."""
    slab, last = rows.template * rows.band, band(columns, i, 0)[1] - 1
    least, greatest = extremes(centres)
    distinct, found, run = local_array(0, lanes), 0, local_array(centres, RUN)
    for centre in range(least, greatest + 1):
        if any_equal(lanes, centres, centre):
            distinct[found] = centre
            found += 1
    for start in range(0, slab, RUN):
        for k in range(strip.value):
            for r in range(RUN):
                run[r] = centres
            for n in range(found):
                column = min(max(distinct[n] + k - strip.value // 2, 0), last)
                here, source = splat(lanes, distinct[n]), (i * columns.band + column) * slab + start
                for r in range(RUN):
                    run[r] = where_equal(centres, here, load(lanes, costs, source + r), run[r])
            for r in range(RUN):
                store(chosen, k * (slab + RUN) + start + r, run[r])


@step
def gather_around(
    lanes: Lanes,
    strip: Constant,
    paths: LaneTable,
    row: int,
    count: int,
    corner: Place,
    far: Any,
    out: Any,
) -> None:
    """Copy each lane's 3 x 3 totals from its `corner` on. Those outside the row are `far`."""
    line, (least, greatest) = local_array(far, strip), extremes(corner[0])
    for b in range(3):
        for k in range(strip.value):
            line[k] = far
        for n in range(max(0, least + b), min(count, greatest + b + 1)):
            for k in range(strip.value):
                total = load(lanes, paths, (row + n) * strip.value + k)
                line[k] = where_equal(corner[0], splat(lanes, n - b), total, line[k])
        for a in range(3):
            total = far
            for k in range(strip.value):
                total = where_equal(corner[1], splat(lanes, k - a), line[k], total)
            store(out, 3 * b + a, total)


@step
def best_place(
    lanes: Lanes,
    totals: LaneTable,
    start: int,
    shape: tuple[int, int],
    corner: Place,
    still: Place,
    in_reach: tuple[Any, Any],
    penalty: int,
) -> Place:
    """Of a rectangle of totals, the least; then the nearest to `still`, then the least k and n."""
    none = splat(lanes, lanes.infinity)
    best, least_motion, best_n, best_k = none, none, none, none
    for a in range(shape[1] - 1, -1, -1):
        k = corner[1] + splat(lanes, a)
        held, across = min(max(k, in_reach[0]), in_reach[1]), max(k - still[1], still[1] - k)
        for b in range(shape[0] - 1, -1, -1):
            n = corner[0] + splat(lanes, b)
            motion = across + max(n - still[0], still[0] - n)
            total = load(lanes, totals, start + b * shape[1] + a) + motion * splat(lanes, penalty)
            total = where_equal(k, held, total, none)
            lowest = min(best, total)
            motion = where_equal(lowest, total, motion, none)
            least_motion = min(motion, where_equal(lowest, best, least_motion, none))
            best_n = where_equal(least_motion, motion, n, best_n)
            best_k = where_equal(least_motion, motion, k, best_k)
            best = lowest
    return best_n, best_k


@kernel
def trace_fields(
    lanes: Lanes,
    strip: Constant,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    costs: LaneTable,
    centres: LaneTable,
    all_chosen: LaneTable,
    all_paths: LaneTable,
    fields: LaneTable,
) -> None:
    """Solve the chosen strips again, and follow their paths back into `fields` (j, i, axis)."""
    width, stride, last = strip.value, rows.band + 1, rows.template - 1
    chosen, paths, slabs = own(lanes, all_chosen), own(lanes, all_paths), local_array(0, strip)
    zero, one = splat(lanes, 0), splat(lanes, 1)
    far, around = splat(lanes, lanes.infinity - 2 * weights.step), local_array(zero, 9)
    for k in range(width):
        slabs[k] = k * (rows.template * rows.band + RUN)
    for item in spread(columns.template):
        i = columns.template - 1 - item  # the newest costs are still in the cache
        centre, (first_u, columns_in_reach) = load(lanes, centres, i), band(columns, i, 0)
        gather_strip(lanes, strip, rows, columns, costs, centre, chosen, i)
        relax_strip(
            lanes, strip, rows, weights.step, weights.deviation, chosen, slabs, paths, stride
        )
        start = centre - splat(lanes, width // 2)
        in_reach = zero - start, splat(lanes, columns_in_reach - 1) - start
        left, dy, dx = start + splat(lanes, first_u - i - columns.origin), zero, zero
        for j in range(last, -1, -1):
            first, count = band(rows, j, 0)
            top = splat(lanes, first - j - rows.origin)
            still = dy - top, dx - left  # the displacement of the row below
            if j == last:
                row, whole = j * stride * width, (count, width)
                n, k = best_place(lanes, paths, row, whole, (zero, zero), still, in_reach, 0)
            else:
                corner = still[0] - one, still[1] - one
                gather_around(lanes, strip, paths, j * stride, count, corner, far, around)
                n, k = best_place(lanes, around, 0, (3, 3), corner, still, in_reach, weights.step)
            dy, dx = top + n, left + k
            store(fields, 2 * (j * columns.template + i), dy)
            store(fields, 2 * (j * columns.template + i) + 1, dx)
