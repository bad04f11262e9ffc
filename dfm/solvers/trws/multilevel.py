"""The coarse-to-fine driver of the two-layer model: each level searches around the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.solvers.simd.device import Batch, active, as_bytes
from dfm.solvers.simd.lanes import Constant, Lanes
from dfm.solvers.simd.packing import Packed, descriptor_words
from dfm.solvers.trws import kernels as trws
from dfm.solvers.trws.data_term import Layout, fill_costs

WIDE, NARROW = Lanes(32, 16), Lanes(1, 16)
WIDE_BYTES, NARROW_BYTES = 12 * 10**8, 4 * 10**9
LAST_PORTION = 7 * 2**13  # seven eighths
MOST_CELL = 32  # the side of the largest squares of a template that share a patch of the target
LOCAL_LABELS = (3, 5, 11)  # passes are compiled for each of these numbers, and once for all others
BYTE = 255
FIELD_WORDS = 24  # about as many for each pixel go to a batch's fields, guides and shapes
FEW_PAIRS = 2  # so few are quicker one by one than in a batch of mostly idle lanes

# Takes a batch's displacements (pairs, y, x, 2), and gives the centres of the next windows.
Guide = Callable[[NDArray[np.int16], slice], NDArray[Any]]


@dataclass(frozen=True)
class DataTerm:
    """A pixel costs the distance between its features, up to `threshold`.

    With a `shift`, that is the squared distance of one or two channels within -63..63, shifted
    right. Without, it is the L1 distance, which must not pass 255.
    """

    threshold: int
    shift: int | None = None


@dataclass(frozen=True)
class Level:
    block: int  # the side of a site in pixels; it divides that of the level before
    radius: int  # in labels
    iterations: int
    weight: int  # of the squared difference between neighbours' displacements
    jump: int | None = None  # if given, the cost of every difference above 1 instead
    step: int = 1  # pixels between labels
    layer: int = 0  # which of the images' layers of features to match
    guide: Guide | None = None
    # The guide gives each pixel its own centre, and neighbours are coupled by their labels alone.
    adapted: bool = False
    # At wide ranges the two-layer relaxation is loose, and TRW-S leaves beliefs too flat to read.
    # Passing on more of each belief, pass by pass, makes the nodes commit gradually.
    sharpen: bool = False

    def coupling(self, *, clamped: bool) -> trws.Coupling:
        """Messages see the quadratic `clamped` at MAX_MESSAGE; the energy is of the true one."""
        if self.jump is not None:
            return trws.Coupling(self.weight, 1, self.jump)
        limit = isqrt(trws.MAX_MESSAGE // max(1, self.weight)) if self.weight else 2**14
        return trws.Coupling(self.weight, limit if clamped else 2**15, trws.MAX_MESSAGE)


@dataclass(frozen=True)
class Solution:
    """Its arrays are on the active device."""

    batch: slice  # of the pairs
    energy: NDArray[np.int64]  # at the last level
    field: NDArray[np.int16]  # (pairs, rows, columns, 2)
    bound: NDArray[np.int64] | None  # on the energy within the last level's windows


@dataclass(frozen=True)
class Problem:
    """The sizes of a match, and the memory that follows from them."""

    shape: tuple[int, int]
    channels: int
    data: DataTerm
    levels: Sequence[Level]
    reach: int

    def words(self, lanes: Lanes) -> int:
        return descriptor_words(self.channels, lanes, squared=self.data.shift is not None)

    def grid(self, level: Level) -> trws.Grid:
        rows, columns = (-(-n // level.block) for n in self.shape)
        radius = min(level.radius, self.reach // level.step)
        return trws.Grid(rows, columns, 2 * radius + 1, level.step)

    def precision(self, level: Level) -> trws.Precision:
        """Bytes halve the traffic that bounds the speed.

        A level before the last only places the next windows, so it can do with coarser costs.
        Messages are cut to a byte where that holds every cost, and a move past the window's edge.
        """
        largest = level.block**2 * self.data.threshold
        coarse = level is not self.levels[-1] and not level.adapted
        move = level.jump or level.weight * ((self.grid(level).labels // 2 + 2) * level.step) ** 2
        return trws.Precision(
            (largest >> 8).bit_length() if coarse else 0,
            BYTE if max(largest, move) <= BYTE else trws.MAX_MESSAGE,
        )

    def in_bytes(self, level: Level, lanes: Lanes) -> dict[str, bool]:
        """Of the two large tables. One lane stays in the cache, and is spared the compiling."""
        shift, most = self.precision(level)
        largest = {"costs": level.block**2 * self.data.threshold >> shift, "messages": most}
        return {name: n <= BYTE and lanes != NARROW for name, n in largest.items()}

    def lengths(self, lanes: Lanes) -> dict[str, int]:
        """Of each table: the most that any level needs."""
        needs = []
        for level in self.levels:
            grid = self.grid(level)
            sites = grid.rows * grid.columns
            side = max(level.block, MOST_CELL) + (grid.labels - 1) * grid.step
            needs.append(
                {
                    "patch": 0 if lanes.threaded else side**2 * self.words(lanes) + lanes.width,
                    "costs": sites * grid.labels**2,
                    "messages": (sites + grid.columns) * trws.SLOTS * grid.labels,
                    "data": sites,
                    **dict.fromkeys(("offsets", "shifts"), 2 * sites),
                }
            )
            for name, halved in self.in_bytes(level, lanes).items():
                needs[-1][name] = -(-needs[-1][name] // (1 + halved))
        return {name: max(need[name] for need in needs) for name in needs[0]}

    def pair_bytes(self, lanes: Lanes) -> int:
        image = FIELD_WORDS if lanes.threaded else self.words(lanes)
        return 2 * (sum(self.lengths(lanes).values()) + self.shape[0] * self.shape[1] * image)

    def choose_lanes(self, pairs: int) -> Lanes:
        for level in self.levels:
            if level.block**2 * self.data.threshold > trws.MAX_COST:
                raise InputError(f"the truncation is too high for blocks of {level.block} pixels")
            if max(level.weight, level.jump or 0) > trws.MAX_MESSAGE:
                raise InputError(f"the smoothness is too high for blocks of {level.block} pixels")
        size = self.pair_bytes(WIDE)
        if pairs > FEW_PAIRS and size * WIDE.width <= WIDE_BYTES:
            return WIDE
        if size > NARROW_BYTES:
            raise InputError(
                f"matching {self.shape[1]} x {self.shape[0]} pixels at this warp range needs "
                f"{size / 1e9:.1f} GB, over the limit of {NARROW_BYTES / 1e9:.0f} GB: "
                "lower warp_range or reduce the images"
            )
        return NARROW


def solve(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[ArrayLike, ArrayLike],
    data: DataTerm,
    levels: Sequence[Level],
    *,
    reach: int,
    origin: tuple[int, int],
    bound: bool = False,
    lanes: Lanes | None = None,
) -> Iterator[Solution]:
    """Match pairs of (images, layers, rows, columns, channels), a batch at a time.

    The template's first pixel lies on the target's `origin` when nothing moves, and the target
    must extend at least `reach` pixels beyond the template on every side.
    """
    shape = templates.shape[2], templates.shape[3]
    for size, room, start in zip(shape, targets.shape[2:4], origin, strict=True):
        if start < reach or start + size + reach > room:
            raise ValueError("the target does not cover the template's reach")
    problem = Problem(shape, templates.shape[-1], data, levels, reach)
    device, squared = active(), data.shift is not None
    lanes = device.lanes(lanes or problem.choose_lanes(np.size(pairs[0])))
    batch = device.batch(lanes, np.size(pairs[0]), problem.pair_bytes(lanes))
    xp, words, lengths = device.xp, problem.words(lanes), problem.lengths(lanes)

    fixed = Packed(templates, pairs[0], batch, squared=squared)
    moving = Packed(targets, pairs[1], batch, squared=squared)
    fill, patch = batch.images(shape[0] * shape[1] * words), batch.bulk(lengths.pop("patch"))
    bulk = {name: batch.bulk(lengths.pop(name)) for name in ("costs", "messages")}
    small = {name: batch.table(n) for name, n in lengths.items()}
    target_rows, target_columns = targets.shape[2:4]

    for start in range(0, len(fixed), batch.width):
        part = slice(start, min(start + batch.width, len(fixed)))
        count = part.stop - start
        # (y, x, 2, lane), for squares of `cell` pixels
        moved, cell, layer = xp.zeros((1, 1, 2, batch.width), np.int16), max(shape), None
        for level in levels:
            grid, finer = problem.grid(level), 1 if level.adapted else level.block
            halved, precision = problem.in_bytes(level, lanes), problem.precision(level)
            large = {name: as_bytes(t) if halved[name] else t for name, t in bulk.items()}
            scratch = trws.Scratch(precision, **large, **small)
            if level.guide is not None:
                cells = [-(-n // finer) for n in shape]
                guided = level.guide(_by_pair(moved, count), part)[:, : cells[0], : cells[1]]
                moved = xp.zeros((*guided.shape[1:], batch.width), np.int16)
                moved[..., :count] = xp.moveaxis(xp.rint(guided.clip(-reach, reach)), 0, -1)
                cell = finer
            # Large cells save gathering patches, and small ones give threads more to share.
            side = finer
            while not lanes.threaded and 2 * side <= MOST_CELL and _nests(2 * side, cell, shape):
                side *= 2
            span = grid.labels // 2 * grid.step
            centres = _refine(moved, cell, side, shape).clip(span - reach, reach - span)

            if layer != level.layer:
                layer = level.layer
                own = fill(fixed.words, fixed.starts(part, layer * shape[0] * shape[1] * words))
            corner = ((layer * target_rows + origin[0]) * target_columns + origin[1]) * words
            layout = Layout(
                *shape,
                target_columns,
                level.block,
                side,
                data.threshold,
                data.shift or 0,
                precision.cost_shift,
            )
            run = _labels_at_once(grid.labels, lanes)
            batch.run(
                fill_costs,
                Constant(words),
                Constant(int(squared)),
                Constant(run),
                grid,
                layout,
                own,
                moving.words,
                moving.starts(part, corner),
                centres,
                patch,
                scratch.costs,
                items=grid.rows * grid.columns,
            )
            moved, cell = _refine(centres, side, finer, shape), finer
            nodes = 2 * grid.rows * grid.columns
            scratch.offsets[:nodes] = 0 if level.adapted else moved.reshape(nodes, batch.width)
            lower = xp.zeros(count if bound else 0, np.int64)
            infer(batch, grid, level, scratch, lower)
            shifts = scratch.shifts[:nodes].reshape(grid.rows, grid.columns, 2, batch.width)
            moved += _refine(shifts, level.block, cell, shape)

        energy = xp.zeros((grid.rows, count), np.int64)
        coupling = level.coupling(clamped=False)
        batch.run(trws.add_energy, grid, coupling, scratch, energy, items=grid.rows)
        field = _by_pair(_refine(moved, cell, 1, shape), count)
        yield Solution(part, energy.sum(axis=0), field, lower if bound else None)


def infer(
    batch: Batch, grid: trws.Grid, level: Level, scratch: trws.Scratch, bound: NDArray[np.int64]
) -> None:
    """Label the grid from the scratch's costs and offsets."""
    coupling = level.coupling(clamped=True)
    scratch.messages[..., : (grid.rows + 1) * grid.columns * trws.SLOTS * grid.labels, :] = 0
    lengths = dict.fromkeys(("shares", "given", "sent"), grid.labels + trws.SPARE)
    lengths["penalties"] = 2 * grid.labels + trws.SPARE
    longest = 1 if len(bound) else min(grid.rows, grid.columns)  # of the fronts
    buffers = trws.Buffers(**batch.private(lengths, longest))
    local = Constant(lengths["penalties"] if grid.labels in LOCAL_LABELS else 0)
    passes = 2 * level.iterations
    last_plain = 0 if level.sharpen else passes - 1
    for n in range(passes):
        rise = (LAST_PORTION - trws.ONE_THIRD) * n // (passes - 1) if level.sharpen else 0
        batch.run(
            trws.pass_messages,
            local,
            grid,
            coupling,
            scratch,
            buffers,
            n % 2 == 0,
            trws.ONE_THIRD + rise,
            bound if n == last_plain else bound[:0],
            items=longest,
            in_step=True,
        )
    batch.run(trws.read_labels, grid, coupling, scratch, buffers, items=longest, in_step=True)


def _labels_at_once(labels: int, lanes: Lanes) -> int:
    """Each run reads the templates again. On a GPU, whose lanes read apart, that costs the most."""
    runs, overhead = ((3, 5, 9, 13), 16) if lanes.threaded else ((3, 5, 9), 0.5)
    return min(runs, key=lambda n: -(-labels // n) * (overhead + n))


def _nests(side: int, cell: int, shape: tuple[int, int]) -> bool:
    """Whether each square of this side lies within one cell."""
    return cell % side == 0 or cell >= max(shape)


def _refine(
    moved: NDArray[np.int16], cell: int, finer: int, shape: tuple[int, int]
) -> NDArray[Any]:
    """The same block-flat displacements, for smaller squares."""
    if cell == finer:
        return moved
    y, x = (active().xp.arange(0, n, finer) // cell for n in shape)
    return moved.take(y, axis=0).take(x, axis=1)


def _by_pair(moved: NDArray[np.int16], count: int) -> NDArray[np.int16]:
    return active().put(active().xp.moveaxis(moved[..., :count], -1, 0))
