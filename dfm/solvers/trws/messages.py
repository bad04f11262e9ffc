"""Sequential tree-reweighted message passing on the two-layer grid (the thesis's Table 4.1)."""

from typing import Any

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
)
from dfm.solvers.simd.work import barrier, own, own_pairs, spread, workspace
from dfm.solvers.trws.graph import (
    BIAS,
    JOINT,
    SLOTS,
    Buffers,
    Coupling,
    Grid,
    Scratch,
    edge,
    front_span,
    fronts,
    penalty,
)

CHAINS = 3
ONE_THIRD = 21846  # in 65536ths: it divides every 15-bit number exactly
LEAD_ROWS = 48  # of the data table: about how far ahead memory is fetched
STREAMED_LABELS = 48  # with more, two sites' data tables overflow a second-level cache of 512 kB
SPARE = 2  # rows past the labels in a buffer: messages are made three labels at a time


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
    if labels <= STREAMED_LABELS:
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
def least_by_rows(lanes: Lanes, labels: int, scratch: Scratch, buffers: Buffers, site: int) -> None:
    """The message to the second layer. The data table is read in its order, three rows at once."""
    given, sent, costs, last = buffers.given, buffers.sent, scratch.costs, labels - 1
    for b in range(labels):
        store(sent, b, splat(lanes, lanes.infinity))
    for a in range(0, labels, 3):
        rows = a, min(a + 1, last), min(a + 2, last)
        values = (
            load(lanes, given, rows[0]),
            load(lanes, given, rows[1]),
            load(lanes, given, rows[2]),
        )
        for b in range(labels):
            least = load(lanes, sent, b)
            for r in range(3):
                cell = (site * labels + rows[r]) * labels + b
                least = min(least, values[r] + load(lanes, costs, cell))
            store(sent, b, least)
    for b in range(labels):
        store(sent, b, load(lanes, sent, b) << splat(lanes, scratch.precision.cost_shift))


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
    if not (lanes.threaded or layer) and labels > STREAMED_LABELS:
        least_by_rows(lanes, labels, scratch, buffers, site)
        return deliver(lanes, labels, scratch, sent, row) + splat(lanes, BIAS)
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
    sends_across = 0 <= x + way < grid.columns
    if lanes.in_strips:  # a row goes on in the next lane
        sends_across = 0 <= site + way < grid.rows * grid.columns
    for vertical in range(2):
        if 0 <= y + way < grid.rows if vertical else sends_across:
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
