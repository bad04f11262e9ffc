"""Sequential tree-reweighted message passing on the two-layer grid (the thesis's Table 4.1).

Each site has two nodes, for dy (layer 0) and dx (layer 1), joined by its data table. Each node
lies on three chains: its row, its column and that joint. Nodes are ordered by site, then by layer.
Label a stands for the displacement `offset + step * (a - radius)`, with an offset for each lane.

An edge stores one message, which points to whichever of its nodes is visited next. Messages are
clamped to 0..MAX_MESSAGE and data costs stay within MAX_COST. Sums that include a data cost are
lowered by BIAS, and then none leaves 16 bits. Speed is bound by memory, so either table may hold
bytes: see `Precision`.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.lanes import (
    Constant,
    Lanes,
    LaneTable,
    extremes,
    fraction_of,
    load,
    prefetch,
    splat,
    store,
    where_equal,
)
from dfm.solvers.simd.work import any_equal, barrier, own, own_pairs, spread, workspace

MAX_MESSAGE = 6000
MAX_COST = 16000
BIAS = 10240  # a multiple of every unit of cost
CHAINS = 3
ONE_THIRD = 21846  # in 65536ths: it divides every 15-bit number exactly
SLOTS = 5  # a site's edges: to the right and down in each layer, then the joint
JOINT = 4
LEAD_ROWS = 48  # of the data table: about how far ahead memory is fetched
SPARE = 2  # rows past the labels in a buffer: messages are made three labels at a time


class Grid(NamedTuple):
    rows: int
    columns: int
    labels: int
    step: int


class Coupling(NamedTuple):
    """A difference d between neighbours costs `weight * d**2`, or `ceiling` past `limit`."""

    weight: int
    limit: int
    ceiling: int


class Precision(NamedTuple):
    cost_shift: int  # the data table is in units of 2 ** this
    most_message: int


class Scratch(NamedTuple):
    precision: Precision
    costs: LaneTable  # (site, dy label, dx label)
    offsets: LaneTable  # (site, layer)
    messages: LaneTable  # (site, slot, label), after one row of sites that stays 0
    shifts: LaneTable  # (site, layer): the result, as a displacement from the offset
    data: LaneTable  # (site): the data cost of the result


class Buffers(NamedTuple):
    """Private tables for the node in hand."""

    shares: LaneTable  # (label)
    given: LaneTable  # (label)
    sent: LaneTable  # (label)
    penalties: LaneTable  # (difference of labels)


@step
def specialise(lanes: Lanes, local: Constant, grid: Grid, buffers: Buffers) -> tuple[Grid, Buffers]:
    """With a `local` length, which is that of the penalties, the buffers can be registers."""
    labels = (local.value - SPARE) // 2 if local.value else grid.labels
    return Grid(grid.rows, grid.columns, labels, grid.step), Buffers(
        workspace(lanes, own(lanes, buffers.shares), local),
        workspace(lanes, own(lanes, buffers.given), local),
        workspace(lanes, own(lanes, buffers.sent), local),
        workspace(lanes, own(lanes, buffers.penalties), local),
    )


@step
def fronts(lanes: Lanes, grid: Grid) -> int:
    """Sites are visited in fronts: rows, or for many threads anti-diagonals.

    Either way a site comes after its left and upper neighbours, so the results are the same.
    """
    return grid.rows + lanes.threaded * (grid.columns - 1)


@step
def front_span(lanes: Lanes, grid: Grid, front: int) -> tuple[int, int]:
    """A front's first column, and how many it has."""
    if not lanes.threaded:
        return 0, grid.columns
    first = max(0, front - grid.rows + 1)
    return first, min(grid.columns, front + 1) - first


@step
def edge(grid: Grid, site: int, slot: int) -> int:
    """An edge's first row. Edges that leave the grid have rows too, which stay 0."""
    return ((site + grid.columns) * SLOTS + slot) * grid.labels


@step
def penalty(lanes: Lanes, coupling: Coupling, difference: Any) -> Any:
    beyond = splat(lanes, coupling.limit + 1)
    size = min(max(difference, splat(lanes, 0) - difference), beyond)
    quadratic = size * size * splat(lanes, coupling.weight)
    return where_equal(size, beyond, splat(lanes, coupling.ceiling), quadratic)


@step
def take_share(lanes: Lanes, labels: int, messages: LaneTable, buffers: Buffers, row: int) -> Any:
    """Set `given` to the node's share less the edge's message. Returns the least of it."""
    least = splat(lanes, lanes.infinity)
    for a in range(labels):
        given = load(lanes, buffers.shares, a) - load(lanes, messages, row + a)
        store(buffers.given, a, given)
        least = min(least, given)
    return least


@step
def deliver(lanes: Lanes, labels: int, scratch: Scratch, sent: LaneTable, row: int) -> Any:
    """Store `sent` as an edge's message, less its minimum, which is returned."""
    least = splat(lanes, lanes.infinity)
    for b in range(labels):
        least = min(least, load(lanes, sent, b))
    most, lower = least + splat(lanes, scratch.precision.most_message), splat(lanes, 0) - least
    for b in range(labels):
        store(scratch.messages, row + b, min(load(lanes, sent, b), most) + lower)
    return least


@step
def fetch_ahead(
    lanes: Lanes, labels: int, scratch: Scratch, row: int, ahead: tuple[int, int, int], b: int
) -> None:
    """Spread the fetching evenly over the arithmetic, for three labels of one of a site's sends.

    `ahead` holds the site, how many sites to look ahead, and which of its five sends this is.
    """
    site, lead, send = ahead
    triples = (labels + 2) // 3
    share = (labels * labels + SLOTS * triples - 1) // (SLOTS * triples)
    first = (site + lead) * labels * labels + (send * triples + b // 3) * share
    prefetch(lanes, scratch.costs, first, share)
    prefetch(lanes, scratch.messages, row + lead * SLOTS * labels + b, 3)


@step
def send_along(
    lanes: Lanes,
    local: Constant,
    grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    buffers: Buffers,
    row: int,
    gap: Any,
    ahead: tuple[int, int, int],
) -> Any:
    """Send to a neighbour whose offset is `gap` below this node's."""
    labels, given, penalties, sent = grid.labels, buffers.given, buffers.penalties, buffers.sent
    worst = take_share(lanes, labels, scratch.messages, buffers, row)
    worst += splat(lanes, coupling.ceiling)
    # Outside this band of label differences every lane pays the ceiling.
    low, high = -labels, labels
    if not local.value and labels * grid.step > coupling.limit:
        least_gap, greatest_gap = extremes(gap)
        low = max(low, -((coupling.limit + greatest_gap) // grid.step))
        high = min(high, (coupling.limit - least_gap) // grid.step)
    zero = labels + SPARE
    for k in range(max(low - SPARE, -zero + 1), min(high + SPARE + 1, labels)):
        store(penalties, zero + k, penalty(lanes, coupling, gap + splat(lanes, k * grid.step)))
    for b in range(0, labels, 3):
        fetch_ahead(lanes, labels, scratch, row, ahead, b)
        first, second, third = worst, worst, worst
        start = 0 if local.value else max(0, b + low)
        stop = labels if local.value else min(labels, b + SPARE + high + 1)
        to_second = load(lanes, penalties, zero + start - b - 1) if start < stop else worst
        to_third = load(lanes, penalties, zero + start - b - 2) if start < stop else worst
        for a in range(start, stop):
            value, to_first = load(lanes, given, a), load(lanes, penalties, zero + a - b)
            first = min(first, value + to_first)
            second = min(second, value + to_second)
            third = min(third, value + to_third)
            to_second, to_third = to_first, to_second
        store(sent, b, first)
        store(sent, b + 1, second)
        store(sent, b + 2, third)
    return deliver(lanes, labels, scratch, sent, row)


@step
def send_across(
    lanes: Lanes,
    labels: int,
    scratch: Scratch,
    buffers: Buffers,
    site: int,
    layer: int,
    row: int,
    lead: int,
) -> Any:
    """Send to the site's other node, three labels at a time."""
    given, sent, costs = buffers.given, buffers.sent, scratch.costs
    take_share(lanes, labels, scratch.messages, buffers, row)
    shift = splat(lanes, scratch.precision.cost_shift)
    for a in range(labels):
        store(given, a, (load(lanes, given, a) + splat(lanes, -BIAS)) >> shift)
    own_stride, other_stride = (1, labels) if layer else (labels, 1)
    for b in range(0, labels, 3):
        fetch_ahead(lanes, labels, scratch, row, (site, lead, 2), b)
        first = second = third = splat(lanes, lanes.infinity)
        cell = site * labels * labels + b * other_stride
        to_second = other_stride if b + 1 < labels else 0
        to_third = 2 * other_stride if b + 2 < labels else 0
        for a in range(labels):
            value = load(lanes, given, a)
            first = min(first, value + load(lanes, costs, cell))
            second = min(second, value + load(lanes, costs, cell + to_second))
            third = min(third, value + load(lanes, costs, cell + to_third))
            cell += own_stride
        store(sent, b, first << shift)
        store(sent, b + 1, second << shift)
        store(sent, b + 2, third << shift)
    return deliver(lanes, labels, scratch, sent, row) + splat(lanes, BIAS)


@step
def tally(lanes: Lanes, scratch: Scratch, bound: NDArray[Any], vector: Any, times: int) -> None:
    if len(bound):
        store(scratch.data, 0, vector)
        for lane in own_pairs(lanes, len(bound)):
            bound[lane] += times * scratch.data[0, lane]


@step
def visit(
    lanes: Lanes,
    local: Constant,
    grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    buffers: Buffers,
    forward: bool,
    portion: int,
    bound: NDArray[Any],
    y: int,
    x: int,
    layer: int,
) -> None:
    labels, messages, way = grid.labels, scratch.messages, 1 if forward else -1
    site, second = y * grid.columns + x, (layer == 0) != forward
    left, right = edge(grid, site - 1, 2 * layer), edge(grid, site, 2 * layer)
    up, down = edge(grid, site - grid.columns, 2 * layer + 1), right + labels
    joint = edge(grid, site, JOINT)
    # The fewer the labels, the more sites it takes to hide the memory's delay.
    lead = way * (1 + LEAD_ROWS // (labels * labels))
    least = splat(lanes, lanes.infinity)
    for a in range(labels):
        total = load(lanes, messages, left + a) + load(lanes, messages, right + a)
        total += load(lanes, messages, up + a) + load(lanes, messages, down + a)
        total += load(lanes, messages, joint + a)
        prefetch(lanes, messages, (up if forward else down) + lead * SLOTS * labels + a, 1)
        share = fraction_of(total, splat(lanes, portion))
        store(buffers.shares, a, share)
        least = min(least, share)
    for a in range(labels):
        store(buffers.shares, a, load(lanes, buffers.shares, a) - least)
    tally(lanes, scratch, bound, least, CHAINS)

    offset = load(lanes, scratch.offsets, 2 * site + layer)
    prefetch(lanes, scratch.offsets, 2 * (site + way * grid.columns + lead) + layer, 1)
    for vertical in range(2):
        if 0 <= y + way < grid.rows if vertical else 0 <= x + way < grid.columns:
            neighbour = site + way * (grid.columns if vertical else 1)
            gap = offset - load(lanes, scratch.offsets, 2 * neighbour + layer)
            row = edge(grid, min(site, neighbour), 2 * layer + vertical)
            ahead = site, lead, 3 * second + vertical
            gain = send_along(lanes, local, grid, coupling, scratch, buffers, row, gap, ahead)
            tally(lanes, scratch, bound, gain, 1)
    if not second:
        gain = send_across(lanes, labels, scratch, buffers, site, layer, joint, lead)
        tally(lanes, scratch, bound, gain, 1)


@kernel
def pass_messages(
    lanes: Lanes,
    local: Constant,
    any_grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    private: Buffers,
    forward: bool,
    portion: int,
    bound: NDArray[Any],
) -> None:
    """One pass over the nodes. Each passes on `portion` / 2**16 of its belief along each edge.

    With ONE_THIRD this is TRW-S, and a team of one adds a lower bound on the energy to `bound`, if
    that has entries. Rounding a share down and clamping a message both leave the bound valid.
    """
    grid, buffers = specialise(lanes, local, any_grid, private)
    for front in range(fronts(lanes, grid)):
        first, count = front_span(lanes, grid, front)
        for n in spread(count):
            x = first + n
            y = front - lanes.threaded * x
            if not forward:
                y, x = grid.rows - 1 - y, grid.columns - 1 - x
            for m in range(2):
                visit(
                    lanes,
                    local,
                    grid,
                    coupling,
                    scratch,
                    buffers,
                    forward,
                    portion,
                    bound,
                    y,
                    x,
                    m if forward else 1 - m,
                )
        barrier()


@step
def read_label(
    lanes: Lanes,
    grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    costs: LaneTable,
    y: int,
    x: int,
    layer: int,
) -> None:
    """Ties go to the label nearest the window's centre."""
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
    if x:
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
        if x:
            total += penalty(lanes, coupling, to_left + moved)
        if y:
            total += penalty(lanes, coupling, to_up + moved)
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
    for front in range(fronts(lanes, grid)):
        first, count = front_span(lanes, grid, front)
        for n in spread(count):
            y = front - lanes.threaded * (first + n)
            for layer in range(2):
                costs = own(lanes, private.given)
                read_label(lanes, grid, coupling, scratch, costs, y, first + n, layer)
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
