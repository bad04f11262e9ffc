"""Exact pseudo-2D warping with the first-order strip extension, for many pairs at once.

Pishchulin, Gass, Dreuw and Ney's P2DW-FOSE. docs/pseudo-2d.md gives the energy.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.jit import HAS_AVX512
from dfm.solvers.p2dw import kernels
from dfm.solvers.p2dw.kernels import Axis, Ring, Scratch, Weights
from dfm.solvers.p2dw.tracing import RUN, trace_fields
from dfm.solvers.simd.device import active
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
    device, count = active(), np.size(pairs[0])
    rows, columns, weights = problem.rows, problem.columns, problem.weights
    lanes = device.lanes(lanes or problem.choose_lanes())
    batch, lengths = device.batch(lanes, count, problem.pair_bytes(lanes)), problem.lengths(lanes)
    words = Constant(descriptor_words(problem.channels, lanes))
    context, strip = Constant(problem.context), Constant(problem.strip)
    strips, shape = columns.template * columns.band, (rows, columns)

    sides = [
        Packed(images.swapaxes(1, 2), indices, batch)
        for images, indices in zip((templates, targets), pairs, strict=True)
    ]
    fillers = [batch.images(side.size) for side in sides]
    distances, costs = (batch.bulk(lengths[name], np.uint8) for name in ("distances", "costs"))
    strip_energy, totals = batch.table(strips), batch.table(strips, np.int64)
    centres = batch.table(columns.template)
    row_sums, paths = (batch.private({n: lengths[n]}, strips)[n] for n in ("row_sums", "paths"))
    energy, field = device.xp.zeros(count, np.int64), None
    limits = np.zeros(0, np.int64) if limits is None or fields else limits
    near, kept = problem.rings(lanes)
    if fields:
        field = device.xp.empty((count, rows.template, columns.template, 2), np.int16)
        chosen = batch.each(lengths["chosen"], columns.template, np.uint8)
        all_paths = batch.each(lengths["all_paths"], columns.template)
        traced = batch.table(field[:1].size)

    for start in range(0, count, batch.width):
        part = slice(start, start + batch.width)
        own, other = (fill(s.words, s.starts(part)) for fill, s in zip(fillers, sides, strict=True))
        scratch = Scratch(own, other, distances, near, costs, kept, strip_energy)
        if lanes.threaded:
            slabs = near.columns * near.slabs
            batch.run(kernels.all_distances, words, context, *shape, scratch, items=slabs)
            batch.run(
                kernels.all_costs,
                context,
                *shape,
                weights.threshold,
                scratch,
                row_sums,
                items=strips,
            )
            batch.run(kernels.all_strips, strip, *shape, weights, scratch, paths, items=strips)
        else:
            batch.run(
                kernels.solve_strips,
                words,
                context,
                strip,
                *shape,
                weights,
                scratch,
                row_sums,
                paths,
                totals,
                energy[part],
                limits[part],
            )
            if len(limits) and (energy[part] > limits[part]).all():
                continue
        batch.run(kernels.join_strips, *shape, weights, strip_energy, totals, centres, energy[part])
        if field is not None:
            batch.run(
                trace_fields,
                strip,
                *shape,
                weights,
                costs,
                centres,
                chosen,
                all_paths,
                traced,
                items=columns.template,
            )
            field[part] = traced.T[: len(field[part])].reshape(field[part].shape)
    return device.get(energy), None if field is None else device.get(field)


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
    return Axis(template, target, origin, reach, min(band, target), min(band, padded_target))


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

    @classmethod
    def of(
        cls,
        template: tuple[int, ...],
        target: tuple[int, ...],
        origin: tuple[int, int],
        warping: Warping,
        *,
        fields: bool,
    ) -> "Problem":
        rows, columns = (_axis(template[n], target[n], origin[n], warping) for n in (0, 1))
        weights = Weights(
            min(warping.threshold, MAX_DISTANCE),
            warping.step_penalty,
            warping.column_penalty,
            warping.deviation_penalty,
        )
        # Each width is compiled apart, so only a wide strip is narrowed to its band.
        strip = 2 * min(warping.delta, max(3, columns.band - 1)) + 1
        return cls(rows, columns, weights, warping.context, strip, template[2], fields)

    def rings(self, lanes: Lanes) -> tuple[Ring, Ring]:
        """The slabs that are kept: of distances, and of costs."""
        rows, columns, padding = self.rows, self.columns, self.context - 1
        every = Ring(columns.template, columns.band)
        if lanes.threaded:
            return Ring(columns.template + padding, columns.padded_band), every
        diagonal = self.context * (rows.template + padding) * rows.padded_band * lanes.width
        near = Ring(self.context, min(columns.padded_band, max(self.strip, RING_BYTES // diagonal)))
        whole = near.slabs == columns.padded_band
        return near, every if self.fields else Ring(1 if whole else columns.template, self.strip)

    def lengths(self, lanes: Lanes) -> dict[str, int]:
        """Of the tables that matter."""
        rows, padding = self.rows, self.context - 1
        slab, padded_slab = rows.template * rows.band, (rows.template + padding) * rows.padded_band
        near, kept = self.rings(lanes)
        return {
            "distances": near.columns * near.slabs * padded_slab,
            "costs": kept.columns * kept.slabs * slab + RUN,
            "row_sums": self.context * rows.padded_band,
            "paths": self.strip * (rows.band + 1),
            "chosen": self.strip * (slab + RUN) * self.fields,
            "all_paths": rows.template * self.strip * (rows.band + 1) * self.fields,
        }

    def pair_bytes(self, lanes: Lanes) -> int:
        rows, columns, padding = self.rows, self.columns, self.context - 1
        lengths, word = self.lengths(lanes), lanes.dtype.itemsize
        tracing = lengths["chosen"] + word * lengths["all_paths"]
        size = lengths["distances"] + lengths["costs"] + 12 * columns.template * columns.band
        if lanes.threaded:
            private = word * (lengths["row_sums"] + lengths["paths"]) * columns.band
            traced = 2 * word * rows.template * self.fields
            return size + (tracing + private + traced) * columns.template
        pixels = (rows.template + padding) * (columns.template + padding)
        pixels += (rows.target + padding) * (columns.target + padding)
        return size + tracing + word * pixels * descriptor_words(self.channels, lanes)

    def choose_lanes(self) -> Lanes:
        # Every pixel of a strip can be reached down its own column, by at most one step a row.
        rows, weights = self.rows, self.weights
        per_row = weights.threshold + weights.step + self.strip // 2 * weights.deviation
        largest = max(
            rows.template * per_row + 4 * weights.step, self.context**2 * (MAX_DISTANCE + 1)
        )
        for lanes, limit in _LANES_AND_BYTES:
            size = lanes.width * self.pair_bytes(lanes)
            if largest < lanes.infinity and size <= limit:
                return lanes
        raise InputError(
            f"matching {self.columns.template} x {rows.template} pixels at this warp range needs "
            f"{size / 1e9:.1f} GB, over the limit of {limit / 1e9:.0f} GB: "
            "lower warp_range or reduce the images"
        )
