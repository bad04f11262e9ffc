"""Reading the labels off the messages, and the energy of those labels."""

from typing import Any

from dfm.jit import kernel, step
from dfm.solvers.simd.lanes import Lanes, LaneTable, extremes, load, splat, store, where_equal
from dfm.solvers.simd.work import any_equal, barrier, own, own_pairs, spread
from dfm.solvers.trws.graph import (
    BIAS,
    JOINT,
    Buffers,
    Coupling,
    Grid,
    Scratch,
    capped_size,
    edge,
    front_span,
    fronts,
    penalty,
)


@step
def with_neighbour(lanes: Lanes, coupling: Coupling, total: Any, difference: Any) -> Any:
    """A label's cost, given its difference from a neighbour that is fixed already.

    The left and the upper neighbour both lie within the limit of the node between them. So some
    label always lies within the limit of both.
    """
    if not coupling.is_hard:
        return total + penalty(lanes, coupling, difference)
    barred, beyond = splat(lanes, lanes.infinity), splat(lanes, coupling.limit + 1)
    with_room = min(total, barred - splat(lanes, coupling.ceiling))  # it may be barred already
    added = with_room + penalty(lanes, coupling, difference)
    return where_equal(capped_size(lanes, coupling, difference), beyond, barred, added)


@step
def read_label(
    lanes: Lanes,
    grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    costs: LaneTable,
    linked: tuple[Any, Any],
    y: int,
    x: int,
    layer: int,
) -> None:
    """Ties go to the label nearest the window's centre.

    `linked` is 0 in the lanes that must ignore their left neighbour, and their upper one.
    """
    labels, radius, messages = grid.labels, grid.labels // 2, scratch.messages
    site = y * grid.columns + x
    node, joint = 2 * site + layer, edge(grid, site, JOINT)
    for a in range(labels):
        store(costs, a, load(lanes, messages, joint + a))
    if layer == 1:  # each lane's row of the data table, in place of the message
        chosen = load(lanes, scratch.shifts, node - 1)
        (least, greatest), unit = extremes(chosen), splat(lanes, scratch.precision.cost_shift)
        for shift in range(least, greatest + 1, grid.step):
            here = splat(lanes, shift)
            if any_equal(lanes, chosen, shift):
                row = (site * labels + radius + shift // grid.step) * labels
                for a in range(labels):
                    cost = load(lanes, scratch.costs, row + a) << unit
                    store(costs, a, where_equal(chosen, here, cost, load(lanes, costs, a)))

    offset, right = load(lanes, scratch.offsets, node), edge(grid, site, 2 * layer)
    to_left = to_up = offset
    has_left, unlinked = (site if lanes.in_strips else x) > 0, splat(lanes, 0)
    if has_left:
        to_left -= load(lanes, scratch.offsets, node - 2) + load(lanes, scratch.shifts, node - 2)
    if y:
        up = node - 2 * grid.columns
        to_up -= load(lanes, scratch.offsets, up) + load(lanes, scratch.shifts, up)
    best, best_shift, data = splat(lanes, lanes.infinity), offset, offset
    for n in range(labels):
        rank = labels - 1 - n
        a = radius + (rank // 2 if rank % 2 == 0 else -1 - rank // 2)
        moved, cost = splat(lanes, (a - radius) * grid.step), load(lanes, costs, a)
        total = cost + splat(lanes, -BIAS) + load(lanes, messages, right + a)
        total += load(lanes, messages, right + labels + a)
        if has_left:
            coupled = with_neighbour(lanes, coupling, total, to_left + moved)
            total = where_equal(linked[0], unlinked, total, coupled)
        if y:
            coupled = with_neighbour(lanes, coupling, total, to_up + moved)
            total = where_equal(linked[1], unlinked, total, coupled)
        best = min(best, total)
        best_shift = where_equal(best, total, moved, best_shift)
        data = where_equal(best, total, cost, data)
    store(scratch.shifts, node, best_shift)
    store(scratch.data, site, data)


@kernel
def read_labels(
    lanes: Lanes, grid: Grid, coupling: Coupling, scratch: Scratch, private: Buffers
) -> None:
    """Eq. 4.11, after a backward pass: fix each node given those before it."""
    linked = splat(lanes, 1), splat(lanes, 1)
    for front in range(fronts(lanes, grid)):
        first, count = front_span(lanes, grid, front)
        for n in spread(count):
            y = front - lanes.threaded * (first + n)
            for layer in range(2):
                costs = own(lanes, private.given)
                read_label(lanes, grid, coupling, scratch, costs, linked, y, first + n, layer)
        barrier()


@kernel
def add_energy(
    lanes: Lanes, grid: Grid, coupling: Coupling, scratch: Scratch, rows: LaneTable
) -> None:
    """Add the energy of the labels that were read off to `rows` (y, lane), in 64 bits."""
    offsets, shifts = scratch.offsets, scratch.shifts
    for y in spread(grid.rows):
        for x in range(grid.columns):
            site = y * grid.columns + x
            for lane in own_pairs(lanes, rows.shape[1]):
                rows[y, lane] += scratch.data[site, lane]
            for node in range(2 * site, 2 * site + 2):
                for vertical in range(2):
                    if y if vertical else x:
                        other = node - 2 * (grid.columns if vertical else 1)
                        for lane in own_pairs(lanes, rows.shape[1]):
                            size = offsets[node, lane] + shifts[node, lane]
                            size = abs(size - offsets[other, lane] - shifts[other, lane])
                            near = coupling.weight * size * size
                            rows[y, lane] += near if size <= coupling.limit else coupling.ceiling
