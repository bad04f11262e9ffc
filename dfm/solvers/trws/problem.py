"""The levels of a match by the two-layer model, and the memory that they take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.errors import InputError
from dfm.solvers.simd.device import Batch, as_bytes
from dfm.solvers.simd.lanes import Lanes, LaneTable
from dfm.solvers.simd.packing import descriptor_words
from dfm.solvers.trws.graph import MAX_COST, MAX_MESSAGE, SLOTS, Coupling, Grid, Precision, Scratch
from dfm.solvers.trws.strips import STRIPS, Strips

WIDE, NARROW = Lanes(32, 16), Lanes(1, 16)
WIDE_BYTES, NARROW_BYTES = 12 * 10**8, 4 * 10**9
MOST_CELL = 32  # the side of the largest squares of a template that share a patch of the target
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
        grid = Strips(self.grid(level)).grid if lanes.in_strips else self.grid(level)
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
        image = (
            self.shape[0] * self.shape[1] * (FIELD_WORDS if lanes.threaded else self.words(lanes))
        )
        if lanes.in_strips:
            image //= lanes.width
        return 2 * (sum(self.lengths(lanes).values()) + image)

    def fits_strips(self) -> bool:
        return STRIPS.width * self.pair_bytes(STRIPS) <= NARROW_BYTES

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
