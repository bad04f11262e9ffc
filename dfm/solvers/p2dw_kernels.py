"""The inner loops of pseudo-2D warping with the first-order strip extension.

As in the paper, the template pixel in column i and row j maps to the target's column u and row v.
The *band* of i is the range of u that it can reach, and likewise for j. A *slab* holds one value
for each (j, v), for one (i, u). Both images come padded by half the context on every side, so the
context of a pixel is the square that starts at its unpadded coordinates.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.distances import l1_distance, load_descriptor
from dfm.solvers.lanes import Constant, Lanes, Table, extremes, load, splat, store, where_equal
from dfm.solvers.work import any_equal, local_array, own, own_pairs, spread

RUN = 16  # rows of costs that are gathered at once; tables have as many spare rows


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


class Scratch(NamedTuple):
    """Working memory: tables, in the order of their use."""

    templates: Table  # (i, j, word)
    targets: Table  # (u, v, word)
    distances: Table  # bytes: (i modulo `ring`, u, slab), for padded images
    ring: int
    costs: Table  # bytes: (i, u, slab), or without i where no field is wanted
    strip_energy: Table  # (i, strip centre)


@step
def band(axis: Axis, index: int, padding: int) -> tuple[int, int]:
    """The first target index in reach, and how many there are."""
    first = max(0, index + axis.origin - axis.reach)
    return first, min(axis.target + padding, index + axis.origin + axis.reach + 1) - first


@step
def distance_slab(columns: Axis, padding: int, ring: int, i: int, u: int) -> int:
    return (i % ring) * columns.padded_band + u - band(columns, i, padding)[0]


@step
def fill_distances(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, columns: Axis,
    scratch: Scratch, i: int, u: int,
) -> None:  # fmt: skip
    """One slab of distances between single pixels, in padded coordinates."""
    templates, targets = own(lanes, scratch.templates), own(lanes, scratch.targets)
    padding = context.value - 1
    height = rows.template + padding
    slab = distance_slab(columns, padding, scratch.ring, i, u)
    for j in range(height):
        descriptor = load_descriptor(lanes, templates, i * height + j, words)
        first, count = band(rows, j, padding)
        pixel = u * (rows.target + padding) + first
        out = (slab * height + j) * rows.padded_band
        for n in range(count):
            other = load_descriptor(lanes, targets, pixel + n, words)
            store(scratch.distances, out + n, l1_distance(descriptor, other))


@step
def fill_costs(
    lanes: Lanes, context: Constant, rows: Axis, columns: Axis, threshold: int,
    scratch: Scratch, row_sums: Table, out: int, i: int, u: int,
) -> None:  # fmt: skip
    """One slab of data costs: the rounded mean distance over the context, up to the threshold.

    `row_sums` holds the sums across the context for the last few rows.
    """
    side, stride = context.value, rows.padded_band
    padding, area = side - 1, side * side
    slabs, starts = local_array(0, context), local_array(0, context)
    for a in range(side):
        slab = distance_slab(columns, padding, scratch.ring, i + a, u + a)
        slabs[a] = slab * (rows.template + padding) * stride

    for newest in range(rows.template + padding):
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
    lanes: Lanes, strip: Constant, paths: Table, row: int, penalty: Any, out: Any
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
    lanes: Lanes, strip: Constant, rows: Axis, step_penalty: int, deviation_penalty: int,
    costs: Table, slabs: Any, paths: Table, row_stride: int,
) -> Any:  # fmt: skip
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
    lanes: Lanes, strip: Constant, rows: Axis, columns: Axis, weights: Weights, scratch: Scratch,
    paths: Table, first_slab: int, i: int, centre: int,
) -> None:  # fmt: skip
    """Columns out of reach repeat the last one in reach, and so never make a path better."""
    last, slabs = band(columns, i, 0)[1] - 1, local_array(0, strip)
    for k in range(strip.value):
        column = min(max(centre + k - strip.value // 2, 0), last)
        slabs[k] = (first_slab + column) * rows.template * rows.band
    if weights.step or weights.deviation:
        energy = relax_strip(
            lanes, strip, rows, weights.step, weights.deviation, scratch.costs, slabs, paths, 0
        )
    else:  # compiled apart, with a third fewer operations
        energy = relax_strip(lanes, strip, rows, 0, 0, scratch.costs, slabs, paths, 0)
    store(scratch.strip_energy, i * columns.band + centre, energy)


@kernel
def solve_strips(
    lanes: Lanes, words: Constant, context: Constant, strip: Constant, rows: Axis, columns: Axis,
    weights: Weights, scratch: Scratch, row_sums: Table, paths: Table, keep_costs: bool,
) -> None:  # fmt: skip
    """Fill `strip_energy`. Each slab is used as soon as it is made, while it is in the cache."""
    padding, delta = context.value - 1, strip.value // 2
    for newest in range(columns.template + padding):
        i = newest - padding
        first, count = band(columns, i, 0) if i >= 0 else (0, 0)
        first_slab = i * columns.band if keep_costs else 0
        padded_first, padded_count = band(columns, newest, padding)
        for padded_u in range(padded_first, padded_first + padded_count + delta):
            if padded_u < padded_first + padded_count:
                fill_distances(lanes, words, context, rows, columns, scratch, newest, padded_u)
            n = padded_u - padding - first
            if 0 <= n < count:
                fill_costs(
                    lanes, context, rows, columns, weights.threshold, scratch, row_sums,
                    first_slab + n, i, first + n,
                )  # fmt: skip
            if 0 <= n - delta < count:
                solve_strip(
                    lanes, strip, rows, columns, weights, scratch, paths, first_slab, i, n - delta
                )


# The same steps for many threads: one stage at a time, with each slab or strip an item.


@kernel
def all_distances(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, columns: Axis, scratch: Scratch
) -> None:
    for item in spread((columns.template + context.value - 1) * columns.padded_band):
        i, n = divmod(item, columns.padded_band)
        first, count = band(columns, i, context.value - 1)
        if n < count:
            fill_distances(lanes, words, context, rows, columns, scratch, i, first + n)


@kernel
def all_costs(
    lanes: Lanes, context: Constant, rows: Axis, columns: Axis, threshold: int, scratch: Scratch,
    row_sums: Table,
) -> None:  # fmt: skip
    for item in spread(columns.template * columns.band):
        i, n = divmod(item, columns.band)
        first, count = band(columns, i, 0)
        if n < count:
            sums = own(lanes, row_sums)
            fill_costs(lanes, context, rows, columns, threshold, scratch, sums, item, i, first + n)


@kernel
def all_strips(
    lanes: Lanes, strip: Constant, rows: Axis, columns: Axis, weights: Weights, scratch: Scratch,
    paths: Table,
) -> None:  # fmt: skip
    for item in spread(columns.template * columns.band):
        i, n = divmod(item, columns.band)
        if n < band(columns, i, 0)[1]:
            mine = own(lanes, paths)
            solve_strip(lanes, strip, rows, columns, weights, scratch, mine, item - n, i, n)


@kernel
def join_strips(
    lanes: Lanes, rows: Axis, columns: Axis, weights: Weights, strip_energy: Table, totals: Table,
    centres: Table, energy: NDArray[Any],
) -> None:  # fmt: skip
    """Choose each column's strip. Centres advance by 0, 1 or 2; ties go to the least motion."""
    penalty, last = rows.template * weights.column, columns.template - 1
    first, count = 0, 0
    for i in range(columns.template):
        previous_first, previous_count = first, count
        first, count = band(columns, i, 0)
        for n in range(count):
            row, nearest = i * columns.band + n, first + n - previous_first
            for lane in own_pairs(lanes, len(energy)):
                best = 2**62 if i else 0
                for advance in range(3):
                    if 0 <= nearest - advance < previous_count:
                        total = totals[(i - 1) * columns.band + nearest - advance, lane]
                        best = min(best, total + penalty * abs(advance - 1))
                totals[row, lane] = best + strip_energy[row, lane]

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
            if i == last:
                energy[lane] = best
            centres[i, lane] = centre - first
            expected = centre - 1


@step
def gather_strip(
    lanes: Lanes, strip: Constant, rows: Axis, columns: Axis, costs: Table, centres: Any,
    chosen: Table, i: int,
) -> None:  # fmt: skip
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


@kernel
def trace_fields(
    lanes: Lanes, strip: Constant, rows: Axis, columns: Axis, weights: Weights, costs: Table,
    centres: Table, all_chosen: Table, all_paths: Table, fields: NDArray[Any],
) -> None:  # fmt: skip
    """Solve the chosen strips again, and follow their paths back. Ties go to the least motion."""
    width, stride, last = strip.value, rows.band + 1, rows.template - 1
    chosen, paths, slabs = own(lanes, all_chosen), own(lanes, all_paths), local_array(0, strip)
    for k in range(width):
        slabs[k] = k * (rows.template * rows.band + RUN)
    for i in spread(columns.template):
        gather_strip(lanes, strip, rows, columns, costs, load(lanes, centres, i), chosen, i)
        relax_strip(
            lanes, strip, rows, weights.step, weights.deviation, chosen, slabs, paths, stride
        )
        first_u, in_reach = band(columns, i, 0)
        for j in range(last, -1, -1):
            first, count = band(rows, j, 0)
            top = first - j - rows.origin
            for lane in own_pairs(lanes, len(fields)):
                start = centres[i, lane] - width // 2
                left = first_u + start - i - columns.origin
                # The displacement of the row below, as indices into this row.
                n_still = (fields[lane, j + 1, i, 0] if j < last else 0) - top
                k_still = (fields[lane, j + 1, i, 1] if j < last else 0) - left
                radius = 1 if j < last else 2**20
                penalty = weights.step if j < last else 0
                best, k_stop = 2**62, min(width, in_reach - start, k_still + radius + 1)
                for k in range(max(0, -start, k_still - radius), k_stop):
                    for n in range(max(0, n_still - radius), min(count, n_still + radius + 1)):
                        motion = abs(k - k_still) + abs(n - n_still)
                        total = paths[(j * stride + n) * width + k, lane] + penalty * motion
                        # One sortable word, since a branch here cannot be predicted.
                        best = min(best, (total << 31) | (motion << 18) | (k << 12) | n)
                fields[lane, j, i, 0] = top + (best & 0xFFF)
                fields[lane, j, i, 1] = left + ((best >> 12) & 0x3F)
