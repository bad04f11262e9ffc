"""TRW-S on one pair whose grid is cut into strips, one in each lane. `strips` has the layout.

Across a seam, a site's neighbour is still the next or the previous site of the tables, but lies in
the next or the previous lane. So what the two share is rotated by one lane while it is needed.
"""

from typing import Any

from numba import types
from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.distances import window
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable, load, operation, shuffle, store
from dfm.solvers.simd.work import local_array
from dfm.solvers.trws.graph import Buffers, Coupling, Grid, Scratch, edge
from dfm.solvers.trws.labelling import read_label
from dfm.solvers.trws.messages import specialise, visit

# `links` has these rows for each site: all ones where it has such a neighbour, and else 0.
LEFT, UP, RIGHT, DOWN = range(4)
WAYS = 4


@operation
def _rotated(_: Any, vector: Any, is_upwards: Any) -> Any:
    """Upwards, each lane gets the value of the one before."""
    width = vector.lanes.width

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        orders = ([(n - way) % width for n in range(width)] for way in (1, -1))
        return builder.select(args[1], *(shuffle(builder, args[0], args[0], o) for o in orders))

    return vector(vector, types.boolean), generate


@step
def rotate(lanes: Lanes, table: LaneTable, first: int, rows: int, is_upwards: bool) -> None:
    for row in range(first, first + rows):
        store(table, row, _rotated(load(lanes, table, row), is_upwards))


@step
def hand_over(
    lanes: Lanes, grid: Grid, messages: LaneTable, links: LaneTable, site: int, forward: bool
) -> None:
    """Empty a site's new messages where they have no receiver, and move those that cross a seam."""
    is_at_seam = site % grid.columns == (grid.columns - 1 if forward else 0)
    for vertical in range(2):
        owner = site if forward else site - (grid.columns if vertical else 1)
        link = load(lanes, links, WAYS * site + (RIGHT if forward else LEFT) + vertical)
        for layer in range(2):
            first = edge(grid, owner, 2 * layer + vertical)
            for row in range(first, first + grid.labels):
                store(messages, row, load(lanes, messages, row) & link)
            if is_at_seam and not vertical:
                rotate(lanes, messages, first, grid.labels, forward)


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
    links: LaneTable,
) -> None:
    """As `messages.pass_messages`, with an empty `bound`."""
    grid, buffers = specialise(lanes, local, any_grid, private)
    sites, way = grid.rows * grid.columns, 1 if forward else -1
    for n in range(sites):
        site = n if forward else sites - 1 - n
        y, x = divmod(site, grid.columns)
        across_seam = 2 if (n + 1) % grid.columns == 0 and n + 1 < sites else 0  # nodes
        rotate(lanes, scratch.offsets, 2 * (site + way), across_seam, not forward)
        for m in range(2):
            layer = m if forward else 1 - m
            visit(
                lanes, local, grid, coupling, scratch, buffers, forward, portion, bound, y, x, layer
            )
        rotate(lanes, scratch.offsets, 2 * (site + way), across_seam, forward)
        hand_over(lanes, grid, scratch.messages, links, site, forward)


@kernel
def read_labels(
    lanes: Lanes,
    grid: Grid,
    coupling: Coupling,
    scratch: Scratch,
    private: Buffers,
    links: LaneTable,
) -> None:
    for site in range(grid.rows * grid.columns):
        y, x = divmod(site, grid.columns)
        across_seam = 2 if site and not x else 0  # nodes
        linked = load(lanes, links, WAYS * site + LEFT), load(lanes, links, WAYS * site + UP)
        for table in (scratch.offsets, scratch.shifts):
            rotate(lanes, table, 2 * (site - 1), across_seam, True)
        for layer in range(2):
            read_label(lanes, grid, coupling, scratch, private.given, linked, y, x, layer)
        for table in (scratch.offsets, scratch.shifts):
            rotate(lanes, table, 2 * (site - 1), across_seam, False)


@kernel
def gather_strips(
    lanes: Lanes,
    image: NDArray[Any],
    starts: NDArray[Any],
    rows: int,
    words: int,
    line: int,
    table: LaneTable,
) -> None:
    own = local_array(0, lanes)
    for lane in range(lanes.width):
        own[lane] = starts[lane]
    window(lanes, table, image, own, rows, words, line)
