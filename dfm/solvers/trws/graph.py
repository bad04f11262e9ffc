"""The two-layer grid: its nodes and edges, its tables, and the order of visiting it.

Each site has two nodes, for dy (layer 0) and dx (layer 1), joined by its data table. Each node
lies on three chains: its row, its column and that joint. Nodes are ordered by site, then by layer.
Label a stands for the displacement `offset + step * (a - radius)`, with an offset for each lane.

An edge stores one message, which points to whichever of its nodes is visited next. Messages are
clamped to 0..MAX_MESSAGE and data costs stay within MAX_COST. Sums that include a data cost are
lowered by BIAS, and then none leaves 16 bits. Speed is bound by memory, so either table may hold
bytes: see `Precision`.
"""

from typing import Any, NamedTuple

from dfm.jit import step
from dfm.solvers.simd.lanes import Lanes, LaneTable, splat, where_equal

MAX_MESSAGE = 6000
MAX_COST = 16000
BIAS = 10240  # a multiple of every unit of cost
SLOTS = 5  # a site's edges: to the right and down in each layer, then the joint
JOINT = 4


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
    is_hard: int = 0  # if 1, labels are never read off past the limit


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
def capped_size(lanes: Lanes, coupling: Coupling, difference: Any) -> Any:
    """Any difference past the limit comes out as one more than the limit."""
    return min(max(difference, splat(lanes, 0) - difference), splat(lanes, coupling.limit + 1))


@step
def penalty(lanes: Lanes, coupling: Coupling, difference: Any) -> Any:
    beyond = splat(lanes, coupling.limit + 1)
    size = capped_size(lanes, coupling, difference)
    quadratic = size * size * splat(lanes, coupling.weight)
    return where_equal(size, beyond, splat(lanes, coupling.ceiling), quadratic)
