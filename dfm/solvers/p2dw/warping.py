"""Exact pseudo-2D warping with the first-order strip extension, for many pairs at once.

Pishchulin, Gass, Dreuw and Ney's P2DW-FOSE. docs/pseudo-2d.md gives the energy.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.jit import HAS_AVX512
from dfm.solvers.p2dw import kernels
from dfm.solvers.p2dw.kernels import Axis, Ring, Scratch, Weights
from dfm.solvers.p2dw.tracing import RUN, trace_fields
from dfm.solvers.simd.device import Batch, active
from dfm.solvers.simd.lanes import Constant, Lanes
from dfm.solvers.simd.packing import Packed, descriptor_words

MAX_DISTANCE = 255
MAX_SIDE = 4096  # sums of two displacements must fit 16 bits
MAX_DELTA = 31  # a strip's columns are unrolled

RING_BYTES = 2**23  # of distances, that stay in a CPU's last cache

# Fastest first. The first that neither overflows nor exceeds its memory is used.
_LANES_AND_BYTES = (
    (Lanes(32 if HAS_AVX512 else 16, 16), 10**9),  # wider than a register, a strip would spill
    (Lanes(16, 32), 10**9),
    (Lanes(1, 32), 4 * 10**9),
)


@dataclass(frozen=True)
class Warping:
    """The constraints and the terms of the energy, in the integer units of the descriptors."""

    delta: int = 0
    warp_range: int | None = None
    context: int = 1
    threshold: int = MAX_DISTANCE
    step_penalty: int = 0
    column_penalty: int = 0
    deviation_penalty: int = 0


def solve(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[ArrayLike, ArrayLike],
    warping: Warping,
    *,
    origin: tuple[int, int] = (0, 0),
    fields: bool = True,
    limits: NDArray[np.int64] | None = None,
    lanes: Lanes | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.int16] | None]:
    """The least energy of each pair, and a field that has it.

    Parameters
    ----------
    templates, targets : (images, rows, columns, channels)
        Descriptors, no two of which are more than 255 apart under the L1 norm. Each image has a
        border of `context // 2` pixels that serves only as context.
    pairs
        The index of each pair's template, and of its target.
    origin
        The target pixel on which the template's first pixel lies when nothing moves.
    limits
        With no fields: a pair whose energy is over its limit may get only a lower bound on it,
        which is over the limit too. Pairs stop in batches, so put the hopeless ones together.
    lanes
        By default the fastest that fit. The result does not depend on them.

    Returns
    -------
    energy : (pairs,)
    field : (pairs, rows, columns, 2), or None
        (dy, dx) from the template into the target, for the pixels inside the border.
    """
    problem = Problem.of(templates.shape[1:], targets.shape[1:], origin, warping, fields=fields)
    rows, columns, weights = problem.rows, problem.columns, problem.weights
    count = np.size(pairs[0])
    device = active()
    lanes = device.lanes(lanes or problem.choose_lanes())
    batch = device.batch(lanes, count, problem.pair_bytes(lanes))
    call = partial(batch.call, rows=rows, columns=columns)
    strip = Constant(problem.strip)
    strips = columns.template * columns.band

    tables = CostTables(problem, batch, templates, targets, pairs)
    lengths = problem.lengths(lanes)
    totals = batch.table(strips, np.int64)
    centres = batch.table(columns.template)
    paths = batch.private({"paths": lengths["paths"]}, strips)["paths"]
    energy = device.xp.zeros(count, np.int64)
    if limits is None or fields:
        limits = np.zeros(0, np.int64)
    field = None
    if fields:
        field = device.xp.empty((count, rows.template, columns.template, 2), np.int16)
        chosen = batch.each(lengths["chosen"], columns.template, np.uint8)
        all_paths = batch.each(lengths["all_paths"], columns.template)
        traced = batch.table(field[:1].size)

    for start in range(0, count, batch.width):
        part = slice(start, start + batch.width)
        if lanes.threaded:
            scratch = tables.filled(part)
            call(
                kernels.all_strips,
                strip=strip,
                weights=weights,
                scratch=scratch,
                paths=paths,
                items=strips,
            )
        else:
            scratch = tables.unfilled(part)
            call(
                kernels.solve_strips,
                words=tables.words,
                context=tables.context,
                strip=strip,
                weights=weights,
                scratch=scratch,
                row_sums=tables.row_sums,
                paths=paths,
                totals=totals,
                energy=energy[part],
                limits=limits[part],
            )
            if len(limits) and (energy[part] > limits[part]).all():
                continue
        call(
            kernels.join_strips,
            weights=weights,
            strip_energy=scratch.strip_energy,
            totals=totals,
            centres=centres,
            energy=energy[part],
        )
        if field is not None:
            call(
                trace_fields,
                strip=strip,
                weights=weights,
                costs=scratch.costs,
                centres=centres,
                all_chosen=chosen,
                all_paths=all_paths,
                fields=traced,
                items=columns.template,
            )
            out = field[part]
            out[...] = traced.T[: len(out)].reshape(out.shape)
    return device.get(energy), None if field is None else device.get(field)


class CostTables:
    """The working memory for the data costs of one batch of some pairs after another."""

    def __init__(
        self,
        problem: "Problem",
        batch: Batch,
        templates: NDArray[np.int8],
        targets: NDArray[np.int8],
        pairs: tuple[ArrayLike, ArrayLike],
    ) -> None:
        self._problem, self._batch = problem, batch
        self.words = Constant(descriptor_words(problem.channels, batch.lanes))
        self.context = Constant(problem.context)
        # The kernels take images column by column.
        self._fixed = Packed(templates.swapaxes(1, 2), pairs[0], batch)
        self._moving = Packed(targets.swapaxes(1, 2), pairs[1], batch)
        self._interleave_fixed = batch.images(self._fixed.size)
        self._interleave_moving = batch.images(self._moving.size)
        lengths = problem.lengths(batch.lanes)
        self._strips = problem.columns.template * problem.columns.band
        self._distances = batch.bulk(lengths["distances"], np.uint8)
        self._costs = batch.bulk(lengths["costs"], np.uint8)
        self._strip_energy = batch.table(self._strips)
        self.row_sums = batch.private({"row_sums": lengths["row_sums"]}, self._strips)["row_sums"]

    def unfilled(self, part: slice) -> Scratch:
        """With only the images of some pairs in it."""
        distance_ring, cost_ring = self._problem.rings(self._batch.lanes)
        return Scratch(
            templates=self._interleave_fixed(self._fixed.words, self._fixed.starts(part)),
            targets=self._interleave_moving(self._moving.words, self._moving.starts(part)),
            distances=self._distances,
            distance_ring=distance_ring,
            costs=self._costs,
            cost_ring=cost_ring,
            strip_energy=self._strip_energy,
        )

    def filled(self, part: slice) -> Scratch:
        """With every cost too. The problem must be one that is solved in stages."""
        problem, scratch = self._problem, self.unfilled(part)
        call = partial(
            self._batch.call,
            context=self.context,
            rows=problem.rows,
            columns=problem.columns,
            scratch=scratch,
        )
        slabs = scratch.distance_ring.columns * scratch.distance_ring.slabs
        call(kernels.all_distances, words=self.words, items=slabs)
        call(
            kernels.all_costs,
            threshold=problem.weights.threshold,
            row_sums=self.row_sums,
            items=self._strips,
        )
        return scratch


def _axis(padded_template: int, padded_target: int, origin: int, warping: Warping) -> Axis:
    padding = warping.context - 1
    template, target = padded_template - padding, padded_target - padding
    if max(template, target) > MAX_SIDE:
        raise InputError(f"an image side of {max(template, target)} is over {MAX_SIDE} pixels")
    reach = max(template, target) + origin
    if warping.warp_range is not None:
        reach = min(reach, warping.warp_range)
    if template + origin - target > reach:
        raise InputError(
            f"the template overhangs the target by {template + origin - target} pixels, "
            f"more than the warp range of {reach}"
        )
    band = 2 * reach + 1
    return Axis(
        template=template,
        target=target,
        origin=origin,
        reach=reach,
        band=min(band, target),
        padded_band=min(band, padded_target),
    )


@dataclass(frozen=True)
class Problem:
    """The sizes of a match, and the memory that follows from them."""

    rows: Axis
    columns: Axis
    weights: Weights
    context: int
    strip: int  # its width
    channels: int
    fields: bool
    in_stages: bool  # all distances, then all costs, as many threads always have it

    @classmethod
    def of(
        cls,
        template: tuple[int, ...],
        target: tuple[int, ...],
        origin: tuple[int, int],
        warping: Warping,
        *,
        fields: bool,
        in_stages: bool = False,
    ) -> "Problem":
        rows, columns = (_axis(template[n], target[n], origin[n], warping) for n in (0, 1))
        weights = Weights(
            threshold=min(warping.threshold, MAX_DISTANCE),
            step=warping.step_penalty,
            column=warping.column_penalty,
            deviation=warping.deviation_penalty,
        )
        # Each width is compiled apart, so only a wide strip is narrowed to its band.
        strip = 2 * min(warping.delta, max(3, columns.band - 1)) + 1
        return cls(
            rows=rows,
            columns=columns,
            weights=weights,
            context=warping.context,
            strip=strip,
            channels=template[2],
            fields=fields,
            in_stages=in_stages,
        )

    def rings(self, lanes: Lanes) -> tuple[Ring, Ring]:
        """The slabs that are kept: of distances, and of costs."""
        rows, columns, padding = self.rows, self.columns, self.context - 1
        every = Ring(columns.template, columns.band)
        if lanes.threaded or self.in_stages:
            return Ring(columns.template + padding, columns.padded_band), every
        diagonal = self.context * (rows.template + padding) * rows.padded_band * lanes.width
        slabs = max(self.strip, RING_BYTES // diagonal)
        near = Ring(self.context, min(columns.padded_band, slabs))
        if self.fields:  # tracing reads the costs again
            return near, every
        if near.slabs == columns.padded_band:  # each column is finished before the next
            return near, Ring(1, self.strip)
        return near, Ring(columns.template, self.strip)

    def lengths(self, lanes: Lanes) -> dict[str, int]:
        """Of the tables that matter."""
        rows, padding = self.rows, self.context - 1
        slab = rows.template * rows.band
        padded_slab = (rows.template + padding) * rows.padded_band
        paths = self.strip * (rows.band + 1)
        near, kept = self.rings(lanes)
        return {
            "distances": near.columns * near.slabs * padded_slab,
            "costs": kept.columns * kept.slabs * slab + RUN,
            "row_sums": self.context * rows.padded_band,
            "paths": paths,
            "chosen": self.strip * (slab + RUN) if self.fields else 0,
            "all_paths": rows.template * paths if self.fields else 0,
        }

    def pair_bytes(self, lanes: Lanes) -> int:
        rows, columns, padding = self.rows, self.columns, self.context - 1
        lengths = self.lengths(lanes)
        word = lanes.dtype.itemsize
        tracing = lengths["chosen"] + word * lengths["all_paths"]
        size = lengths["distances"] + lengths["costs"]
        size += 12 * columns.template * columns.band  # each strip's energy and its 64-bit total
        if lanes.threaded:
            private = word * (lengths["row_sums"] + lengths["paths"]) * columns.band
            traced = 2 * word * rows.template if self.fields else 0
            return size + (tracing + private + traced) * columns.template
        pixels = (rows.template + padding) * (columns.template + padding)
        pixels += (rows.target + padding) * (columns.target + padding)
        return size + tracing + word * pixels * descriptor_words(self.channels, lanes)

    def choose_lanes(self) -> Lanes:
        # Every pixel of a strip can be reached down its own column, by at most one step a row.
        rows, weights = self.rows, self.weights
        per_row = weights.threshold + weights.step + self.strip // 2 * weights.deviation
        largest_path = rows.template * per_row + 4 * weights.step
        largest_context = self.context**2 * (MAX_DISTANCE + 1)
        largest = max(largest_path, largest_context)
        for lanes, limit in _LANES_AND_BYTES:
            size = lanes.width * self.pair_bytes(lanes)
            if largest < lanes.infinity and size <= limit:
                return lanes
        raise InputError(
            f"matching {self.columns.template} x {rows.template} pixels at this warp range needs "
            f"{size / 1e9:.1f} GB, over the limit of {limit / 1e9:.0f} GB: "
            "lower warp_range or reduce the images"
        )
