"""The coarse-to-fine driver of the two-layer model: each level searches around the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.solvers.simd.device import Batch, active, as_bytes
from dfm.solvers.simd.lanes import Constant, Lanes, LaneTable
from dfm.solvers.simd.packing import Packed, descriptor_words
from dfm.solvers.trws.data_term import Layout, fill_costs
from dfm.solvers.trws.graph import (
    MAX_COST,
    MAX_MESSAGE,
    SLOTS,
    Buffers,
    Coupling,
    Grid,
    Precision,
    Scratch,
)
from dfm.solvers.trws.labelling import add_energy, read_labels
from dfm.solvers.trws.messages import ONE_THIRD, SPARE, pass_messages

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
    forbids_jumps: bool = False  # the result then has none; messages still see their cost
    step: int = 1  # pixels between labels
    layer: int = 0  # which of the images' layers of features to match
    guide: Guide | None = None
    # The guide gives each pixel its own centre, and neighbours are coupled by their labels alone.
    adapted: bool = False
    # At wide ranges the two-layer relaxation is loose, and TRW-S leaves beliefs too flat to read.
    # Passing on more of each belief, pass by pass, makes the nodes commit gradually.
    sharpen: bool = False

    def coupling(self, *, clamped: bool) -> Coupling:
        """Messages see the quadratic `clamped` at MAX_MESSAGE; the energy is of the true one."""
        if self.jump is not None:
            return Coupling(
                weight=self.weight, limit=1, ceiling=self.jump, is_hard=int(self.forbids_jumps)
            )
        if not clamped:
            limit = 2**15  # no difference is as large
        elif self.weight:
            limit = isqrt(MAX_MESSAGE // self.weight)
        else:
            limit = 2**14
        return Coupling(weight=self.weight, limit=limit, ceiling=MAX_MESSAGE)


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

    def grid(self, level: Level) -> Grid:
        rows, columns = (-(-n // level.block) for n in self.shape)
        radius = min(level.radius, self.reach // level.step)
        return Grid(rows=rows, columns=columns, labels=2 * radius + 1, step=level.step)

    def precision(self, level: Level) -> Precision:
        """Bytes halve the traffic that bounds the speed.

        A level before the last only places the next windows, so it can do with coarser costs.
        Messages are cut to a byte where that holds every cost, and a move past the window's edge.
        """
        largest = level.block**2 * self.data.threshold
        coarse = level is not self.levels[-1] and not level.adapted
        past_edge = (self.grid(level).labels // 2 + 2) * level.step
        move = level.jump or level.weight * past_edge**2
        return Precision(
            cost_shift=(largest >> 8).bit_length() if coarse else 0,
            most_message=BYTE if max(largest, move) <= BYTE else MAX_MESSAGE,
        )

    def in_bytes(self, level: Level, lanes: Lanes) -> dict[str, bool]:
        """Of the two large tables. One lane stays in the cache, and is spared the compiling."""
        precision = self.precision(level)
        largest = {
            "costs": (level.block**2 * self.data.threshold) >> precision.cost_shift,
            "messages": precision.most_message,
        }
        return {name: n <= BYTE and lanes != NARROW for name, n in largest.items()}

    def lengths(self, lanes: Lanes) -> dict[str, int]:
        """Of each table: the most that any level needs."""
        needs = [self._level_lengths(level, lanes) for level in self.levels]
        return {name: max(need[name] for need in needs) for name in needs[0]}

    def _level_lengths(self, level: Level, lanes: Lanes) -> dict[str, int]:
        grid = self.grid(level)
        sites = grid.rows * grid.columns
        side = max(level.block, MOST_CELL) + (grid.labels - 1) * grid.step
        lengths = {
            "patch": 0 if lanes.threaded else side**2 * self.words(lanes) + lanes.width,
            "costs": sites * grid.labels**2,
            "messages": (sites + grid.columns) * SLOTS * grid.labels,
            "data": sites,
            "offsets": 2 * sites,
            "shifts": 2 * sites,
        }
        for name, halved in self.in_bytes(level, lanes).items():
            if halved:
                lengths[name] = (lengths[name] + 1) // 2
        return lengths

    def tables(self, batch: Batch) -> dict[str, LaneTable]:
        """The memory of every level's scratch."""
        lengths = self.lengths(batch.lanes)
        bulk = {name: batch.bulk(lengths[name]) for name in ("costs", "messages")}
        return bulk | {name: batch.table(lengths[name]) for name in ("data", "offsets", "shifts")}

    def scratch(self, level: Level, lanes: Lanes, tables: dict[str, LaneTable]) -> Scratch:
        halved = self.in_bytes(level, lanes)
        viewed = {name: as_bytes(t) if halved.get(name) else t for name, t in tables.items()}
        return Scratch(self.precision(level), **viewed)

    def pair_bytes(self, lanes: Lanes) -> int:
        image = FIELD_WORDS if lanes.threaded else self.words(lanes)
        return 2 * (sum(self.lengths(lanes).values()) + self.shape[0] * self.shape[1] * image)

    def choose_lanes(self, pairs: int, besides: int = 0) -> Lanes:
        """`besides` is the bytes that a pair needs for other tables."""
        for level in self.levels:
            if level.block**2 * self.data.threshold > MAX_COST:
                raise InputError(f"the truncation is too high for blocks of {level.block} pixels")
            if max(level.weight, level.jump or 0) > MAX_MESSAGE:
                raise InputError(f"the smoothness is too high for blocks of {level.block} pixels")
        size = self.pair_bytes(WIDE) + besides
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
    problem = Problem(shape, channels=templates.shape[-1], data=data, levels=levels, reach=reach)
    device = active()
    xp = device.xp
    template_of, target_of = pairs
    total = np.size(template_of)
    lanes = device.lanes(lanes or problem.choose_lanes(total))
    batch = device.batch(lanes, total, problem.pair_bytes(lanes))

    squared = data.shift is not None
    fixed = Packed(templates, template_of, batch, squared=squared)
    moving = Packed(targets, target_of, batch, squared=squared)
    words = problem.words(lanes)
    layer_words = shape[0] * shape[1] * words
    interleave = batch.images(layer_words)
    patches = batch.bulk(problem.lengths(lanes)["patch"])
    tables = problem.tables(batch)
    target_rows, target_columns = targets.shape[2:4]

    for start in range(0, total, batch.width):
        count = min(batch.width, total - start)
        part = slice(start, start + count)
        # The displacements so far, as (y, x, 2, lane), for squares of `cell` pixels.
        moved = xp.zeros((1, 1, 2, batch.width), np.int16)
        cell = max(shape)
        layer = None
        for level in levels:
            grid = problem.grid(level)
            sites = grid.rows * grid.columns
            scratch = problem.scratch(level, lanes, tables)

            finer = 1 if level.adapted else level.block
            if level.guide is not None:
                rows, columns = (-(-n // finer) for n in shape)
                guided = level.guide(by_pair(moved, count), part)[:, :rows, :columns]
                moved = _by_lane(xp.rint(guided.clip(-reach, reach)), batch.width)
                cell = finer
            # Large cells save gathering patches, and small ones give threads more to share.
            side = finer
            while not lanes.threaded and 2 * side <= MOST_CELL and _nests(2 * side, cell, shape):
                side *= 2
            span = grid.labels // 2 * grid.step
            centres = _refine(moved, cell, side, shape).clip(span - reach, reach - span)

            if layer != level.layer:
                layer = level.layer
                interleaved = interleave(fixed.words, fixed.starts(part, layer * layer_words))
            origin_row = layer * target_rows + origin[0]
            corner = (origin_row * target_columns + origin[1]) * words
            layout = Layout(
                rows=shape[0],
                columns=shape[1],
                target_columns=target_columns,
                block=level.block,
                cell=side,
                threshold=data.threshold,
                shift=data.shift or 0,
                cost_shift=scratch.precision.cost_shift,
            )
            batch.call(
                fill_costs,
                words=Constant(words),
                squared=Constant(int(squared)),
                run=Constant(_labels_at_once(grid.labels, lanes)),
                grid=grid,
                layout=layout,
                templates=interleaved,
                targets=moving.words,
                corners=moving.starts(part, corner),
                centres=centres,
                patches=patches,
                costs=scratch.costs,
                items=sites,
            )

            moved = _refine(centres, side, finer, shape)
            cell = finer
            nodes = 2 * sites
            scratch.offsets[:nodes] = 0 if level.adapted else moved.reshape(nodes, batch.width)
            lower = xp.zeros(count if bound else 0, np.int64)
            infer(batch, grid=grid, level=level, scratch=scratch, bound=lower)
            shifts = scratch.shifts[:nodes].reshape(grid.rows, grid.columns, 2, batch.width)
            moved += _refine(shifts, level.block, cell, shape)

        yield Solution(
            batch=part,
            energy=energy_of(batch, grid, level, scratch, count),
            field=by_pair(_refine(moved, cell, 1, shape), count),
            bound=lower if bound else None,
        )


def infer(
    batch: Batch, grid: Grid, level: Level, scratch: Scratch, bound: NDArray[np.int64]
) -> None:
    """Label the grid from the scratch's costs and offsets."""
    message_rows = (grid.rows + 1) * grid.columns * SLOTS * grid.labels
    scratch.messages[..., :message_rows, :] = 0
    lengths = dict.fromkeys(("shares", "given", "sent"), grid.labels + SPARE)
    lengths["penalties"] = 2 * grid.labels + SPARE
    local = Constant(lengths["penalties"] if grid.labels in LOCAL_LABELS else 0)
    # A team is as large as the longest front, but only a team of one can sum the bound.
    members = 1 if len(bound) else min(grid.rows, grid.columns)
    call = partial(
        batch.call,
        coupling=level.coupling(clamped=True),
        scratch=scratch,
        private=Buffers(**batch.private(lengths, members)),
        items=members,
        in_step=True,
    )
    passes = 2 * level.iterations
    last_plain = 0 if level.sharpen else passes - 1
    for n in range(passes):
        rise = (LAST_PORTION - ONE_THIRD) * n // (passes - 1) if level.sharpen else 0
        call(
            pass_messages,
            local=local,
            any_grid=grid,
            forward=n % 2 == 0,
            portion=ONE_THIRD + rise,
            bound=bound if n == last_plain else bound[:0],
        )
    call(read_labels, grid=grid)


def energy_of(
    batch: Batch, grid: Grid, level: Level, scratch: Scratch, count: int
) -> NDArray[np.int64]:
    """Of the labels that `infer` has read off, for the first `count` lanes."""
    row_energies = active().xp.zeros((grid.rows, count), np.int64)
    batch.call(
        add_energy,
        grid=grid,
        coupling=level.coupling(clamped=False),
        scratch=scratch,
        rows=row_energies,
        items=grid.rows,
    )
    energy: NDArray[np.int64] = row_energies.sum(axis=0)
    return energy


def _labels_at_once(labels: int, lanes: Lanes) -> int:
    """Each run reads the templates again. On a GPU, whose lanes read apart, that costs the most."""
    runs = (3, 5, 9, 13) if lanes.threaded else (3, 5, 9)
    overhead = 16 if lanes.threaded else 0.5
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


def by_pair(moved: NDArray[np.int16], count: int) -> NDArray[np.int16]:
    """From (y, x, 2, lane) to (pair, y, x, 2)."""
    return active().put(active().xp.moveaxis(moved[..., :count], -1, 0))


def _by_lane(fields: NDArray[Any], width: int) -> NDArray[np.int16]:
    """The opposite of `by_pair`. Spare lanes hold zeros."""
    xp = active().xp
    moved: NDArray[np.int16] = xp.zeros((*fields.shape[1:], width), np.int16)
    moved[..., : len(fields)] = xp.moveaxis(fields, 0, -1)
    return moved
