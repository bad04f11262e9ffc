"""The inner loops of pseudo-2D warping with the first-order strip extension.

As in the paper, the template pixel in column i and row j maps to the target's column u and row v.
The *band* of i is the range of u that it can reach, and likewise for j. A *slab* holds one value
for each (j, v), for one (i, u). Both images come padded by half the context on every side, so the
context of a pixel is the square that starts at its unpadded coordinates.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.lanes import (
    Constant,
    Lanes,
    l1_distance,
    load,
    load_descriptor,
    splat,
    store,
    where_equal,
)

Table = NDArray[Any]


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
    delta: int


class Scratch(NamedTuple):
    """Working memory: tables, in the order of their use."""

    templates: Table  # (i, j, word)
    targets: Table  # (u, v, word)
    distances: Table  # bytes: (i modulo the context, u, slab), for padded images
    row_sums: Table  # one padded slab
    costs: Table  # bytes: (i, u, slab), with delta spare slabs at either end
    deviations: Table  # (column of the strip)
    paths: Table  # (j, column of the strip, v and a sentinel)
    strip_energy: Table  # (i, strip centre)
    totals: Table  # int64: (i, strip centre)
    centres: Table  # (i)
    distinct: NDArray[Any]
    chosen_costs: Table  # bytes: (column of the strip, slab)


@step
def band(axis: Axis, index: int, padding: int) -> tuple[int, int]:
    """The first target index in reach, and how many there are."""
    first = max(0, index + axis.origin - axis.reach)
    return first, min(axis.target + padding, index + axis.origin + axis.reach + 1) - first


@step
def fill_distances(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, columns: Axis,
    templates: Table, targets: Table, distances: Table, i: int, u: int,
) -> None:  # fmt: skip
    """One slab of distances between single pixels, in padded coordinates."""
    padding = context.value - 1
    height = rows.template + padding
    slab = (i % context.value) * columns.padded_band + u - band(columns, i, padding)[0]
    for j in range(height):
        descriptor = load_descriptor(lanes, templates, i * height + j, words)
        first, count = band(rows, j, padding)
        pixel = u * (rows.target + padding) + first
        out = (slab * height + j) * rows.padded_band
        for n in range(count):
            other = load_descriptor(lanes, targets, pixel + n, words)
            store(distances, out + n, l1_distance(descriptor, other))


@step
def fill_costs(
    lanes: Lanes, context: Constant, rows: Axis, columns: Axis, threshold: int,
    distances: Table, row_sums: Table, costs: Table, out: int, i: int, u: int,
) -> None:  # fmt: skip
    """One slab of data costs: the rounded mean distance over the context, up to the threshold."""
    padding, area = context.value - 1, context.value * context.value
    slab = (rows.template + padding) * rows.padded_band
    for n in range(slab):
        total = splat(lanes, 0)
        for a in range(context.value):
            column = ((i + a) % context.value) * columns.padded_band
            column += u + a - band(columns, i + a, padding)[0]
            total += load(lanes, distances, column * slab + n)
        store(row_sums, n, total)

    for j in range(rows.template):
        first, count = band(rows, j, 0)
        for n in range(count):
            total = splat(lanes, area // 2)
            for b in range(context.value):
                row = (j + b) * rows.padded_band + first + b - band(rows, j + b, padding)[0]
                total += load(lanes, row_sums, row + n)
            cost = min(total // splat(lanes, area), splat(lanes, threshold))
            store(costs, out + j * rows.band + n, cost)


@step
def relax_strip(
    lanes: Lanes, rows: Axis, step_penalty: int, costs: Table, first_cost: int, width: int,
    deviations: Table, first_deviation: int, paths: Table, row_mask: int,
) -> Any:  # fmt: skip
    """The energy of the best path down a strip of `width` slabs (Eq. 3 gives the steps).

    Row j's energies go to row `j & row_mask` of `paths`: 1 keeps two rows, -1 keeps them all.
    The nine predecessors of a pixel are searched across, then down, as their penalties add up.
    """
    infinity, penalty = splat(lanes, lanes.infinity), splat(lanes, step_penalty)
    slab, stride = rows.template * rows.band, rows.band + 1
    first, count = band(rows, 0, 0)
    for k in range(width):
        deviation = load(lanes, deviations, first_deviation + k)
        for n in range(count):
            store(paths, k * stride + n, load(lanes, costs, first_cost + k * slab + n) + deviation)
        store(paths, k * stride + count, infinity)

    for j in range(1, rows.template):
        previous_first = first
        first, count = band(rows, j, 0)
        shift = first - previous_first
        for k in range(width):
            above = (((j - 1) & row_mask) * width + k) * stride + shift
            # At the strip's edge a column stands in for its missing neighbour, and never wins.
            left = above - stride if k > 0 else above
            right = above + stride if k < width - 1 else above
            out = ((j & row_mask) * width + k) * stride
            cost = first_cost + k * slab + j * rows.band
            deviation = load(lanes, deviations, first_deviation + k)
            skip, straight = infinity, infinity
            if shift:
                sides = min(load(lanes, paths, left - 1), load(lanes, paths, right - 1))
                straight = min(load(lanes, paths, above - 1), sides + penalty)
            for n in range(count):
                sides = min(load(lanes, paths, left + n), load(lanes, paths, right + n))
                stay = min(load(lanes, paths, above + n), sides + penalty)
                best = min(straight, min(skip, stay) + penalty)
                store(paths, out + n, best + (load(lanes, costs, cost + n) + deviation))
                skip, straight = straight, stay
            store(paths, out + count, infinity)

    best = infinity
    for k in range(width):
        for n in range(count):
            last = (((rows.template - 1) & row_mask) * width + k) * stride
            best = min(best, load(lanes, paths, last + n))
    return best


@kernel
def solve_strips(
    lanes: Lanes, words: Constant, context: Constant, rows: Axis, columns: Axis,
    weights: Weights, scratch: Scratch, keep_costs: bool,
) -> None:  # fmt: skip
    """Fill `strip_energy`. Each slab is used as soon as it is made, while it is in the cache."""
    padding, delta = context.value - 1, weights.delta
    slab = rows.template * rows.band
    for k in range(2 * delta + 1):
        store(scratch.deviations, k, splat(lanes, weights.deviation * abs(k - delta)))

    for newest in range(columns.template + padding):
        i = newest - padding
        first, count = band(columns, i, 0) if i >= 0 else (0, 0)
        first_slab = delta + (i * columns.band if keep_costs else 0)
        padded_first, padded_count = band(columns, newest, padding)
        for padded_u in range(padded_first, padded_first + padded_count + delta):
            if padded_u < padded_first + padded_count:
                fill_distances(
                    lanes, words, context, rows, columns,
                    scratch.templates, scratch.targets, scratch.distances, newest, padded_u,
                )  # fmt: skip
            n = padded_u - padding - first
            if 0 <= n < count:
                fill_costs(
                    lanes, context, rows, columns, weights.threshold, scratch.distances,
                    scratch.row_sums, scratch.costs, (first_slab + n) * slab, i, first + n,
                )  # fmt: skip
            centre = n - delta
            if 0 <= centre < count:
                low, high = max(0, centre - delta), min(count, n + 1)
                energy = relax_strip(
                    lanes, rows, weights.step, scratch.costs, (first_slab + low) * slab,
                    high - low, scratch.deviations, low - centre + delta, scratch.paths, 1,
                )  # fmt: skip
                store(scratch.strip_energy, i * columns.band + centre, energy)


@kernel
def join_strips(
    rows: Axis, columns: Axis, weights: Weights, scratch: Scratch, energy: NDArray[Any]
) -> None:
    """Choose each column's strip. Centres advance by 0, 1 or 2; ties go to the least motion."""
    totals, penalty = scratch.totals, rows.template * weights.column
    pairs, last = len(energy), columns.template - 1
    first, count = 0, 0
    for i in range(columns.template):
        previous_first, previous_count = first, count
        first, count = band(columns, i, 0)
        for n in range(count):
            row = i * columns.band + n
            for lane in range(pairs):
                totals[row, lane] = 2**62 if i else 0
            for advance in range(3):
                m = first + n - advance - previous_first
                if 0 <= m < previous_count:
                    for lane in range(pairs):
                        total = totals[(i - 1) * columns.band + m, lane]
                        total += penalty * abs(advance - 1)
                        totals[row, lane] = min(totals[row, lane], total)
            for lane in range(pairs):
                totals[row, lane] += scratch.strip_energy[row, lane]

    for lane in range(pairs):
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
            scratch.centres[i, lane] = centre - first
            expected = centre - 1


@step
def gather_strip(
    lanes: Lanes, rows: Axis, columns: Axis, weights: Weights, scratch: Scratch, i: int, pairs: int
) -> None:
    """Copy the costs of each lane's own strip, and bar its columns that lie out of reach."""
    delta, slab, count = weights.delta, rows.template * rows.band, band(columns, i, 0)[1]
    distinct, found = scratch.distinct, 0
    for lane in range(pairs):
        centre = scratch.centres[i, lane]
        for k in range(2 * delta + 1):
            inside = 0 <= centre + k - delta < count
            deviation = weights.deviation * abs(k - delta)
            scratch.deviations[k, lane] = deviation if inside else lanes.infinity
        seen = False
        for n in range(found):
            seen |= distinct[n] == centre
        if not seen:
            distinct[found] = centre
            found += 1

    centres, costs, chosen = load(lanes, scratch.centres, i), scratch.costs, scratch.chosen_costs
    for n in range(found):
        centre, source = splat(lanes, distinct[n]), (i * columns.band + distinct[n]) * slab
        for row in range((2 * delta + 1) * slab):
            cost = load(lanes, costs, source + row)
            store(chosen, row, where_equal(centres, centre, cost, load(lanes, chosen, row)))


@kernel
def trace_fields(
    lanes: Lanes, rows: Axis, columns: Axis, weights: Weights, scratch: Scratch,
    fields: NDArray[Any],
) -> None:  # fmt: skip
    """Solve the chosen strips again, and follow their paths back. Ties go to the least motion."""
    width, stride, last = 2 * weights.delta + 1, rows.band + 1, rows.template - 1
    paths = scratch.paths
    for i in range(columns.template):
        gather_strip(lanes, rows, columns, weights, scratch, i, len(fields))
        relax_strip(
            lanes, rows, weights.step, scratch.chosen_costs, 0, width,
            scratch.deviations, 0, paths, -1,
        )  # fmt: skip
        leftmost = band(columns, i, 0)[0] - weights.delta - i - columns.origin
        for j in range(last, -1, -1):
            first, count = band(rows, j, 0)
            top = first - j - rows.origin
            for lane in range(len(fields)):
                left = leftmost + scratch.centres[i, lane]
                # The displacement of the row below, as indices into this row.
                n_still = (fields[lane, j + 1, i, 0] if j < last else 0) - top
                k_still = (fields[lane, j + 1, i, 1] if j < last else 0) - left
                radius = 1 if j < last else 2**20
                penalty = weights.step if j < last else 0
                best = 2**62
                for k in range(max(0, k_still - radius), min(width, k_still + radius + 1)):
                    for n in range(max(0, n_still - radius), min(count, n_still + radius + 1)):
                        motion = abs(k - k_still) + abs(n - n_still)
                        total = paths[(j * width + k) * stride + n, lane] + penalty * motion
                        # One sortable word, since a branch here cannot be predicted.
                        best = min(best, (total << 31) | (motion << 18) | (k << 12) | n)
                fields[lane, j, i, 0] = top + (best & 0xFFF)
                fields[lane, j, i, 1] = left + ((best >> 12) & 0x3F)
