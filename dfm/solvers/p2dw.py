"""Exact pseudo-2D warping with the first-order strip extension, for many pairs at once.

Pishchulin, Gass, Dreuw and Ney's P2DW-FOSE. docs/pseudo-2d.md gives the energy.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.solvers import p2dw_kernels as kernels
from dfm.solvers.device import active
from dfm.solvers.lanes import Constant, Lanes
from dfm.solvers.p2dw_kernels import Axis, Scratch, Weights
from dfm.solvers.packing import Packed, descriptor_words

MAX_DISTANCE = 255
MAX_SIDE = 4096  # the bits that `trace_fields` has for a row
MAX_DELTA = 31  # and for a column of a strip

# Fastest first. The first that neither overflows nor exceeds its memory is used.
_LANES_AND_BYTES = ((Lanes(32, 16), 10**9), (Lanes(16, 32), 10**9), (Lanes(1, 32), 4 * 10**9))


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
    energy, field = device.xp.empty(count, np.int64), None
    if fields:
        field = device.xp.empty((count, rows.template, columns.template, 2), np.int16)
        chosen = batch.each(lengths["chosen"], columns.template, np.uint8)
        all_paths = batch.each(lengths["all_paths"], columns.template)

    for start in range(0, count, batch.width):
        part = slice(start, start + batch.width)
        own, other = (fill(s.words, s.starts(part)) for fill, s in zip(fillers, sides, strict=True))
        scratch = Scratch(own, other, distances, problem.ring(lanes), costs, strip_energy)
        if lanes.threaded:
            slabs = problem.ring(lanes) * columns.padded_band
            batch.run(kernels.all_distances, words, context, *shape, scratch, items=slabs)
            batch.run(
                kernels.all_costs, context, *shape, weights.threshold, scratch, row_sums,
                items=strips,
            )  # fmt: skip
            batch.run(kernels.all_strips, strip, *shape, weights, scratch, paths, items=strips)
        else:
            batch.run(
                kernels.solve_strips, words, context, strip, *shape, weights, scratch, row_sums,
                paths, fields,
            )  # fmt: skip
        batch.run(kernels.join_strips, *shape, weights, strip_energy, totals, centres, energy[part])
        if field is not None:
            batch.run(
                kernels.trace_fields, strip, *shape, weights, costs, centres, chosen, all_paths,
                field[part], items=columns.template,
            )  # fmt: skip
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

    def ring(self, lanes: Lanes) -> int:
        """How many columns' distances are kept."""
        return self.columns.template + self.context - 1 if lanes.threaded else self.context

    def lengths(self, lanes: Lanes) -> dict[str, int]:
        """Of the tables that matter."""
        rows, columns, padding = self.rows, self.columns, self.context - 1
        slab, padded_slab = rows.template * rows.band, (rows.template + padding) * rows.padded_band
        kept = columns.template if self.fields or lanes.threaded else 1
        return {
            "distances": self.ring(lanes) * columns.padded_band * padded_slab,
            "costs": kept * columns.band * slab + kernels.RUN,
            "row_sums": self.context * rows.padded_band,
            "paths": self.strip * (rows.band + 1),
            "chosen": self.strip * (slab + kernels.RUN) * self.fields,
            "all_paths": rows.template * self.strip * (rows.band + 1) * self.fields,
        }

    def pair_bytes(self, lanes: Lanes) -> int:
        rows, columns, padding = self.rows, self.columns, self.context - 1
        lengths, word = self.lengths(lanes), lanes.dtype.itemsize
        tracing = lengths["chosen"] + word * lengths["all_paths"]
        size = lengths["distances"] + lengths["costs"] + 12 * columns.template * columns.band
        if lanes.threaded:
            private = word * (lengths["row_sums"] + lengths["paths"]) * columns.band
            return size + (tracing + private) * columns.template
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
