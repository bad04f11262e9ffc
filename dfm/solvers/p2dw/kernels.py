"""The inner loops of pseudo-2D warping with the first-order strip extension.

As in the paper, the template pixel in column i and row j maps to the target's column u and row v.
The *band* of i is the range of u that it can reach, and likewise for j. A *slab* holds one value
for each (j, v), for one (i, u). Both images come padded by half the context on every side, so the
context of a pixel is the square that starts at its unpadded coordinates.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.distances import l1_distance, load_descriptor
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable, load, prefetch, splat, store
from dfm.solvers.simd.work import local_array, own, own_pairs, spread

NEAR = 20  # target pixels that a CPU's first cache holds beside the template's


class Axis(NamedTuple):
    """The rows, or the columns, of both images."""

    template: int
    target: int
    origin: int  # where the template's first pixel lies in the target when nothing moves
    reach: int
    band: int  # the longest band
    padded_band: int


class Weights(NamedTuple):
    """The terms of the energy, in the units of the distances."""

    threshold: int
    step: int
    column: int
    deviation: int


class Ring(NamedTuple):
    """How many slabs a table keeps: those of the last few i, and for each of the last few u."""

    columns: int
    slabs: int


class Scratch(NamedTuple):
    """Working memory: tables, in the order of their use."""

    templates: LaneTable  # (i, j, word)
    targets: LaneTable  # (u, v, word)
    distances: LaneTable  # bytes: (i, u, slab), for padded images
    distance_ring: Ring
    costs: LaneTable  # bytes: (i, u's place in its band, slab)
    cost_ring: Ring
    strip_energy: LaneTable  # (i, strip centre)


@step
def band(axis: Axis, index: int, padding: int) -> tuple[int, int]:
    """The first target index in reach, and how many there are."""
    first = max(0, index + axis.origin - axis.reach)
    return first, min(axis.target + padding, index + axis.origin + axis.reach + 1) - first


@step
def slab_in(ring: Ring, i: int, u: int) -> int:
    return i % ring.columns * ring.slabs + u % ring.slabs


@step
def fill_distances(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, scratch: Scratch, i: int, u: int
) -> None:
    """One slab of distances between single pixels, in padded coordinates."""
    templates, targets = own(lanes, scratch.templates), own(lanes, scratch.targets)
    padding = context.value - 1
    height = rows.template + padding
    slab = slab_in(scratch.distance_ring, i, u)
    older = local_array(0, context)  # the rest of the context that this slab completes
    for a in range(padding):
        older[a] = slab_in(scratch.distance_ring, i - 1 - a, u - 1 - a) - slab
    for start in range(0, rows.padded_band, NEAR):
        for j in range(height):
            descriptor = load_descriptor(lanes, templates, i * height + j, words)
            first, count = band(rows, j, padding)
            pixel = u * (rows.target + padding) + first
            out = (slab * height + j) * rows.padded_band
            for a in range(padding):
                ahead = out + older[a] * height * rows.padded_band + start
                prefetch(lanes, scratch.distances, ahead, NEAR)
            for n in range(start, min(start + NEAR, count)):
                other = load_descriptor(lanes, targets, pixel + n, words)
                store(scratch.distances, out + n, l1_distance(descriptor, other))


@step
def fill_costs(
    lanes: Lanes,
    context: Constant,
    rows: Axis,
    columns: Axis,
    threshold: int,
    scratch: Scratch,
    row_sums: LaneTable,
    i: int,
    u: int,
) -> None:
    """One slab of data costs: the rounded mean distance over the context, up to the threshold.

    `row_sums` holds the sums across the context for the last few rows.
    """
    side, stride = context.value, rows.padded_band
    padding, area = side - 1, side * side
    slabs, starts = local_array(0, context), local_array(0, context)
    out = slab_in(scratch.cost_ring, i, u - band(columns, i, 0)[0])
    for a in range(side):
        slab = slab_in(scratch.distance_ring, i + a, u + a)
        slabs[a] = slab * (rows.template + padding) * stride

    for newest in range(rows.template + padding):
        ahead = (out * rows.template + newest + padding) * rows.band
        prefetch(lanes, scratch.costs, ahead, rows.band)
        for n in range(band(rows, newest, padding)[1]):
            total = splat(lanes, 0)
            for a in range(side):
                total += load(lanes, scratch.distances, slabs[a] + newest * stride + n)
            store(row_sums, newest % side * stride + n, total)
        j = newest - padding
        if j >= 0:
            first, count = band(rows, j, 0)
            for b in range(side):
                starts[b] = (j + b) % side * stride + first + b - band(rows, j + b, padding)[0]
            for n in range(count):
                total = splat(lanes, area // 2)
                for b in range(side):
                    total += load(lanes, row_sums, starts[b] + n)
                cost = min(total // splat(lanes, area), splat(lanes, threshold))
                store(scratch.costs, (out * rows.template + j) * rows.band + n, cost)


@step
def best_across(
    lanes: Lanes, strip: Constant, paths: LaneTable, row: int, penalty: Any, out: Any
) -> None:
    """For each column of a strip, the best of itself and its two neighbours."""
    left = middle = load(lanes, paths, row * strip.value)
    for k in range(strip.value):
        # At the strip's edge a column stands in for its missing neighbour, and never wins.
        right = load(lanes, paths, row * strip.value + min(k + 1, strip.value - 1))
        out[k] = min(middle, min(left, right) + penalty)
        left, middle = middle, right


@step
def relax_strip(
    lanes: Lanes,
    strip: Constant,
    rows: Axis,
    step_penalty: int,
    deviation_penalty: int,
    costs: LaneTable,
    slabs: Any,
    paths: LaneTable,
    row_stride: int,
) -> Any:
    """The energy of the best path down a strip, whose `slabs` start there (Eq. 3 gives the steps).

    `paths` is (j, v and a sentinel, column of the strip); a `row_stride` of 0 keeps only the last
    row. The nine predecessors of a pixel are searched across, then down, as their penalties add up.
    """
    width, penalty = strip.value, splat(lanes, step_penalty)
    far = splat(lanes, lanes.infinity - 2 * step_penalty)
    skip, straight, stay = local_array(far, strip), local_array(far, strip), local_array(far, strip)
    first, count = band(rows, 0, 0)
    for k in range(width):
        deviation = splat(lanes, deviation_penalty * abs(k - width // 2))
        for n in range(count):
            store(paths, n * width + k, load(lanes, costs, slabs[k] + n) + deviation)
        store(paths, count * width + k, far)

    for j in range(1, rows.template):
        previous_first = first
        first, count = band(rows, j, 0)
        above, out = (j - 1) * row_stride + first - previous_first, j * row_stride
        for k in range(width):
            skip[k], straight[k] = far, far
        if first > previous_first:
            best_across(lanes, strip, paths, above - 1, penalty, straight)
        for n in range(count):
            best_across(lanes, strip, paths, above + n, penalty, stay)
            for k in range(width):
                best = min(straight[k], min(skip[k], stay[k]) + penalty)
                cost = load(lanes, costs, slabs[k] + j * rows.band + n)
                cost += splat(lanes, deviation_penalty * abs(k - width // 2))
                store(paths, (out + n) * width + k, best + cost)
                skip[k], straight[k] = straight[k], stay[k]
        for k in range(width):
            store(paths, (out + count) * width + k, far)

    best = far
    for n in range(count * width):
        best = min(best, load(lanes, paths, (rows.template - 1) * row_stride * width + n))
    return best


@step
def solve_strip(
    lanes: Lanes,
    strip: Constant,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    scratch: Scratch,
    paths: LaneTable,
    i: int,
    centre: int,
) -> None:
    """Columns out of reach repeat the last one in reach, and so never make a path better."""
    last, slabs = band(columns, i, 0)[1] - 1, local_array(0, strip)
    for k in range(strip.value):
        column = min(max(centre + k - strip.value // 2, 0), last)
        slabs[k] = slab_in(scratch.cost_ring, i, column) * rows.template * rows.band
    if weights.step or weights.deviation:
        energy = relax_strip(
            lanes, strip, rows, weights.step, weights.deviation, scratch.costs, slabs, paths, 0
        )
    else:  # compiled apart, with a third fewer operations
        energy = relax_strip(lanes, strip, rows, 0, 0, scratch.costs, slabs, paths, 0)
    store(scratch.strip_energy, i * columns.band + centre, energy)


@step
def join_column(
    lanes: Lanes,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    strip_energy: LaneTable,
    totals: LaneTable,
    energy: NDArray[Any],
    i: int,
) -> None:
    """The least energy of the columns up to i: in `totals` for each of its centres, and of all.

    Centres advance by 0, 1 or 2.
    """
    penalty, (first, count) = rows.template * weights.column, band(columns, i, 0)
    previous_first, previous_count = band(columns, i - 1, 0) if i else (0, 0)
    for n in range(count):
        row, nearest = i * columns.band + n, first + n - previous_first
        for lane in own_pairs(lanes, len(energy)):
            best = 2**62 if i else 0
            for advance in range(3):
                if 0 <= nearest - advance < previous_count:
                    total = totals[(i - 1) * columns.band + nearest - advance, lane]
                    best = min(best, total + penalty * abs(advance - 1))
            totals[row, lane] = best = best + strip_energy[row, lane]
            energy[lane] = min(best, energy[lane]) if n else best


@kernel
def solve_strips(
    lanes: Lanes,
    words: Constant,
    context: Constant,
    strip: Constant,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    scratch: Scratch,
    row_sums: LaneTable,
    paths: LaneTable,
    totals: LaneTable,
    energy: NDArray[Any],
    limits: NDArray[Any],
) -> None:
    """Fill `strip_energy`. Each slab is used as soon as it is made, while it is in the cache.

    A context lies along a diagonal u - i, so a wide band is done a few diagonals at a time.
    Otherwise, given `limits`, it stops once the columns so far put each lane's `energy` over its.
    """
    padding, delta, group = context.value - 1, strip.value // 2, scratch.distance_ring.slabs
    width = columns.template + padding
    diagonals = width + columns.target + padding + delta
    group = group if group < columns.padded_band else diagonals
    for lowest in range(-width, diagonals - width, group):
        for newest in range(width):
            i = newest - padding
            first, count = band(columns, i, 0) if i >= 0 else (0, 0)
            padded_first, padded_count = band(columns, newest, padding)
            stop = min(padded_first + padded_count + delta, newest + lowest + group)
            for padded_u in range(max(padded_first, newest + lowest), stop):
                if padded_u < padded_first + padded_count:
                    fill_distances(lanes, words, context, rows, scratch, newest, padded_u)
                n = padded_u - padding - first
                if 0 <= n < count:
                    fill_costs(
                        lanes,
                        context,
                        rows,
                        columns,
                        weights.threshold,
                        scratch,
                        row_sums,
                        i,
                        first + n,
                    )
                if 0 <= n - delta < count:
                    solve_strip(lanes, strip, rows, columns, weights, scratch, paths, i, n - delta)
            if len(limits) and i >= 0 and group == diagonals:
                join_column(lanes, rows, columns, weights, scratch.strip_energy, totals, energy, i)
                hopeful = False
                for lane in range(len(energy)):
                    hopeful |= energy[lane] <= limits[lane]
                if not hopeful:
                    return


# The same steps for many threads: one stage at a time, with each slab or strip an item.


@kernel
def all_distances(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, columns: Axis, scratch: Scratch
) -> None:
    for item in spread((columns.template + context.value - 1) * columns.padded_band):
        i, n = divmod(item, columns.padded_band)
        first, count = band(columns, i, context.value - 1)
        if n < count:
            fill_distances(lanes, words, context, rows, scratch, i, first + n)


@kernel
def all_costs(
    lanes: Lanes,
    context: Constant,
    rows: Axis,
    columns: Axis,
    threshold: int,
    scratch: Scratch,
    row_sums: LaneTable,
) -> None:
    for item in spread(columns.template * columns.band):
        i, n = divmod(item, columns.band)
        first, count = band(columns, i, 0)
        if n < count:
            sums = own(lanes, row_sums)
            fill_costs(lanes, context, rows, columns, threshold, scratch, sums, i, first + n)


@kernel
def all_strips(
    lanes: Lanes,
    strip: Constant,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    scratch: Scratch,
    paths: LaneTable,
) -> None:
    for item in spread(columns.template * columns.band):
        i, n = divmod(item, columns.band)
        if n < band(columns, i, 0)[1]:
            mine = own(lanes, paths)
            solve_strip(lanes, strip, rows, columns, weights, scratch, mine, i, n)


@kernel
def join_strips(
    lanes: Lanes,
    rows: Axis,
    columns: Axis,
    weights: Weights,
    strip_energy: LaneTable,
    totals: LaneTable,
    centres: LaneTable,
    energy: NDArray[Any],
) -> None:
    """Choose each column's strip. Ties go to the least motion."""
    penalty, last = rows.template * weights.column, columns.template - 1
    for i in range(columns.template):
        join_column(lanes, rows, columns, weights, strip_energy, totals, energy, i)

    for lane in own_pairs(lanes, len(energy)):
        expected = last + columns.origin
        for i in range(last, -1, -1):
            first, count = band(columns, i, 0)
            best, best_motion, centre = 2**62, 0, 0
            for u in range(first, first + count):
                motion = abs(u - expected)
                if i == last or motion <= 1:
                    total = totals[i * columns.band + u - first, lane]
                    total += 0 if i == last else penalty * motion
                    if total < best or (total == best and motion < best_motion):
                        best, best_motion, centre = total, motion, u
            centres[i, lane] = centre - first
            expected = centre - 1
