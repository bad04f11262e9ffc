"""Sequential tree-reweighted message passing on the two-layer grid (the thesis's Table 4.1).

Each site has two nodes, for dy (layer 0) and dx (layer 1), joined by its data table. Each node
lies on three chains: its row, its column and that joint. Nodes are ordered by site, then by layer.
Label a stands for the displacement `offset + step * (a - radius)`, with an offset for each lane.

An edge stores one message, which points to whichever of its nodes is visited next. Messages are
clamped to 0..MAX_MESSAGE and data costs stay within MAX_COST, so a sum can only saturate where
its message would be clamped anyway.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.lanes import (
    Lanes,
    extremes,
    fraction_of,
    load,
    prefetch,
    splat,
    store,
    where_equal,
)

Table = NDArray[Any]

MAX_MESSAGE = 6000
MAX_COST = 16000
CHAINS = 3
ONE_THIRD = 21846  # in 65536ths: it divides every 15-bit number exactly
SLOTS = 5  # a site's edges: to the right and down in each layer, then the joint
JOINT = 4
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


class Scratch(NamedTuple):
    costs: Table  # (site, dy label, dx label)
    offsets: Table  # (site, layer)
    messages: Table  # (site, slot, label), after one row of sites that stays 0
    shares: Table  # (label)
    given: Table  # (label)
    sent: Table  # (label)
    penalties: Table  # (difference of labels)
    shifts: Table  # (site, layer): the result, as a displacement from the offset
    data: Table  # (site): the data cost of the result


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
def take_share(lanes: Lanes, labels: int, scratch: Scratch, row: int) -> Any:
    """Set `given` to the node's share less the edge's message. Returns the least of it."""
    least = splat(lanes, lanes.infinity)
    for a in range(labels):
        given = load(lanes, scratch.shares, a) - load(lanes, scratch.messages, row + a)
        store(scratch.given, a, given)
        least = min(least, given)
    return least


@step
def deliver(lanes: Lanes, labels: int, scratch: Scratch, row: int) -> Any:
    """Store `sent` as an edge's message, less its minimum, which is returned."""
    least = splat(lanes, lanes.infinity)
    for b in range(labels):
        least = min(least, load(lanes, scratch.sent, b))
    for b in range(labels):
        message = min(load(lanes, scratch.sent, b) - least, splat(lanes, MAX_MESSAGE))
        store(scratch.messages, row + b, message)
    return least


@step
def send_along(
    lanes: Lanes, grid: Grid, coupling: Coupling, scratch: Scratch, row: int, gap: Any,
    ahead: int,
) -> Any:  # fmt: skip
    """Send to a neighbour whose offset is `gap` below this node's.

    This is all arithmetic, so meanwhile the data table is fetched from its row `ahead` on.
    """
    labels, given, penalties = grid.labels, scratch.given, scratch.penalties
    worst = take_share(lanes, labels, scratch, row) + splat(lanes, coupling.ceiling)
    # Outside this band of label differences every lane pays the ceiling.
    low, high = -labels, labels
    if labels * grid.step > coupling.limit:
        least_gap, greatest_gap = extremes(gap)
        low = max(low, -((coupling.limit + greatest_gap) // grid.step))
        high = min(high, (coupling.limit - least_gap) // grid.step)
    zero = labels + SPARE
    for k in range(max(low - SPARE, -zero + 1), min(high + SPARE + 1, labels)):
        store(penalties, zero + k, penalty(lanes, coupling, gap + splat(lanes, k * grid.step)))
    for b in range(0, labels, 3):
        first, second, third = worst, worst, worst
        for a in range(max(0, b + low), min(labels, b + SPARE + high + 1)):
            prefetch(lanes, scratch.costs, ahead)
            ahead += 1
            value = load(lanes, given, a)
            first = min(first, value + load(lanes, penalties, zero + a - b))
            second = min(second, value + load(lanes, penalties, zero + a - b - 1))
            third = min(third, value + load(lanes, penalties, zero + a - b - 2))
        store(scratch.sent, b, first)
        store(scratch.sent, b + 1, second)
        store(scratch.sent, b + 2, third)
    return deliver(lanes, labels, scratch, row)


@step
def send_across(
    lanes: Lanes, labels: int, scratch: Scratch, site: int, layer: int, row: int
) -> Any:
    """Send to the site's other node. Either way the data table is read in its own order."""
    given, sent, costs = scratch.given, scratch.sent, scratch.costs
    take_share(lanes, labels, scratch, row)
    for b in range(labels):
        store(sent, b, splat(lanes, lanes.infinity))
    for y in range(labels):
        first = (site * labels + y) * labels
        if layer == 0:
            value = load(lanes, given, y)
            for x in range(labels):
                store(sent, x, min(load(lanes, sent, x), value + load(lanes, costs, first + x)))
        else:
            best = splat(lanes, lanes.infinity)
            for x in range(labels):
                best = min(best, load(lanes, given, x) + load(lanes, costs, first + x))
            store(sent, y, best)
    return deliver(lanes, labels, scratch, row)


@step
def tally(scratch: Scratch, bound: NDArray[Any], vector: Any, times: int) -> None:
    if len(bound):
        store(scratch.sent, 0, vector)
        for lane in range(len(bound)):
            bound[lane] += times * scratch.sent[0, lane]


@kernel
def pass_messages(
    lanes: Lanes, grid: Grid, coupling: Coupling, scratch: Scratch, forward: bool,
    portion: int, bound: NDArray[Any],
) -> None:  # fmt: skip
    """One pass over the nodes. Each passes on `portion` / 2**16 of its belief along each edge.

    With ONE_THIRD this is TRW-S, and adds a lower bound on the energy to `bound`, if that has
    entries. Rounding a share down and clamping a message both leave the bound valid.
    """
    labels, messages, way = grid.labels, scratch.messages, 1 if forward else -1
    for n in range(grid.rows):
        y = n if forward else grid.rows - 1 - n
        for m in range(2 * grid.columns):
            x, layer = divmod(m if forward else 2 * grid.columns - 1 - m, 2)
            site = y * grid.columns + x
            left, right = edge(grid, site - 1, 2 * layer), edge(grid, site, 2 * layer)
            up, down = edge(grid, site - grid.columns, 2 * layer + 1), right + labels
            joint = edge(grid, site, JOINT)
            least = splat(lanes, lanes.infinity)
            for a in range(labels):
                total = load(lanes, messages, left + a) + load(lanes, messages, right + a)
                total += load(lanes, messages, up + a) + load(lanes, messages, down + a)
                total += load(lanes, messages, joint + a)
                prefetch(lanes, messages, right + way * SLOTS * labels + a)
                prefetch(lanes, messages, down + way * SLOTS * labels + a)
                prefetch(lanes, messages, (joint if layer else up) + way * SLOTS * labels + a)
                share = fraction_of(total, splat(lanes, portion))
                store(scratch.shares, a, share)
                least = min(least, share)

            for a in range(labels):
                store(scratch.shares, a, load(lanes, scratch.shares, a) - least)
            tally(scratch, bound, least, CHAINS)

            offset = load(lanes, scratch.offsets, 2 * site + layer)
            for vertical in range(2):
                if 0 <= y + way < grid.rows if vertical else 0 <= x + way < grid.columns:
                    neighbour = site + way * (grid.columns if vertical else 1)
                    gap = offset - load(lanes, scratch.offsets, 2 * neighbour + layer)
                    row = edge(grid, min(site, neighbour), 2 * layer + vertical)
                    ahead = (4 * (site + way) + 2 * (m % 2) + vertical) * labels * labels // 4
                    gain = send_along(lanes, grid, coupling, scratch, row, gap, ahead)
                    tally(scratch, bound, gain, 1)
            if (layer == 0) == forward:
                tally(scratch, bound, send_across(lanes, labels, scratch, site, layer, joint), 1)


@kernel
def read_labels(lanes: Lanes, grid: Grid, coupling: Coupling, scratch: Scratch) -> None:
    """Eq. 4.11, after a backward pass: fix each node given those before it.

    Ties go to the label nearest the window's centre.
    """
    labels, radius, messages, own = grid.labels, grid.labels // 2, scratch.messages, scratch.given
    for site in range(grid.rows * grid.columns):
        for layer in range(2):
            node, joint = 2 * site + layer, edge(grid, site, JOINT)
            for a in range(labels):
                store(own, a, load(lanes, messages, joint + a))
            if layer == 1:  # each lane's row of the data table, in place of the message
                chosen = load(lanes, scratch.shifts, node - 1)
                for y in range(labels):
                    shift = splat(lanes, (y - radius) * grid.step)
                    for a in range(labels):
                        cost = load(lanes, scratch.costs, (site * labels + y) * labels + a)
                        store(own, a, where_equal(chosen, shift, cost, load(lanes, own, a)))

            has_left, has_up = site % grid.columns > 0, site >= grid.columns
            left = node - 2 if has_left else node
            up = node - 2 * grid.columns if has_up else node
            offset, right = load(lanes, scratch.offsets, node), edge(grid, site, 2 * layer)
            to_left = (
                offset - load(lanes, scratch.offsets, left) - load(lanes, scratch.shifts, left)
            )
            to_up = offset - load(lanes, scratch.offsets, up) - load(lanes, scratch.shifts, up)
            best, best_shift, data = splat(lanes, lanes.infinity), offset, offset
            for n in range(labels - 1, -1, -1):
                a = radius + (n // 2 if n % 2 == 0 else -1 - n // 2)
                shift, cost = splat(lanes, (a - radius) * grid.step), load(lanes, own, a)
                total = cost + load(lanes, messages, right + a)
                total += load(lanes, messages, right + labels + a)
                if has_left:
                    total += penalty(lanes, coupling, to_left + shift)
                if has_up:
                    total += penalty(lanes, coupling, to_up + shift)
                best = min(best, total)
                best_shift = where_equal(best, total, shift, best_shift)
                data = where_equal(best, total, cost, data)
            store(scratch.shifts, node, best_shift)
            store(scratch.data, site, data)


@kernel
def add_energy(grid: Grid, coupling: Coupling, scratch: Scratch, energy: NDArray[Any]) -> None:
    """The energy of the labels that were read off, in 64 bits."""
    offsets, shifts = scratch.offsets, scratch.shifts
    for site in range(grid.rows * grid.columns):
        for lane in range(len(energy)):
            energy[lane] += scratch.data[site, lane]
        for node in range(2 * site, 2 * site + 2):
            for vertical in range(2):
                if site >= grid.columns if vertical else site % grid.columns > 0:
                    other = node - 2 * (grid.columns if vertical else 1)
                    for lane in range(len(energy)):
                        size = offsets[node, lane] + shifts[node, lane]
                        size = abs(size - offsets[other, lane] - shifts[other, lane])
                        near = size <= coupling.limit
                        energy[lane] += coupling.weight * size**2 if near else coupling.ceiling
