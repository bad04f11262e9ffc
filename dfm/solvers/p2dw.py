"""Exact pseudo-2D warping with the first-order strip extension, for many pairs at once.

Pishchulin, Gass, Dreuw and Ney's P2DW-FOSE. docs/pseudo-2d.md gives the energy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.errors import InputError
from dfm.solvers import p2dw_kernels as kernels
from dfm.solvers.lanes import Constant, Lanes
from dfm.solvers.p2dw_kernels import Axis, Scratch, Weights
from dfm.solvers.packing import Packed, descriptor_words, interleave, pack_descriptors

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
    rows, columns, weights = problem.rows, problem.columns, problem.weights
    lanes = lanes or problem.choose_lanes()
    scratch = problem.allocate(lanes)
    words, context = Constant(descriptor_words(problem.channels, lanes)), Constant(problem.context)

    def by_columns(image: NDArray[np.int8]) -> NDArray[Any]:
        return pack_descriptors(image.swapaxes(0, 1), lanes)

    sides = [
        (Packed(templates, pairs[0], lanes, by_columns), scratch.templates),
        (Packed(targets, pairs[1], lanes, by_columns), scratch.targets),
    ]
    count = len(sides[0][0])
    energy = np.empty(count, np.int64)
    field = np.empty((count, rows.template, columns.template, 2), np.int16) if fields else None
    for start in range(0, count, lanes.width):
        batch = slice(start, start + lanes.width)
        for packed, table in sides:
            interleave(lanes, packed.words, packed.starts(batch), table)
        kernels.solve_strips(lanes, words, context, rows, columns, weights, scratch, fields)
        kernels.join_strips(rows, columns, weights, scratch, energy[batch])
        if field is not None:
            kernels.trace_fields(lanes, rows, columns, weights, scratch, field[batch])
    return energy, field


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
            min(warping.delta, columns.band - 1),
        )
        return cls(rows, columns, weights, warping.context, template[2], fields)

    def tables(self, lanes: Lanes) -> dict[str, tuple[int, np.dtype[Any]]]:
        """The length and type of each table of the scratch."""
        rows, columns, padding = self.rows, self.columns, self.context - 1
        words = descriptor_words(self.channels, lanes)
        slab, padded_slab = rows.template * rows.band, (rows.template + padding) * rows.padded_band
        strip, strips = 2 * self.weights.delta + 1, columns.template * columns.band
        template = (rows.template + padding) * (columns.template + padding) * words
        target = (rows.target + padding) * (columns.target + padding) * words
        byte = np.dtype(np.uint8)
        return {
            "templates": (max(template, lanes.width), lanes.dtype),
            "targets": (max(target, lanes.width), lanes.dtype),
            "distances": (self.context * columns.padded_band * padded_slab, byte),
            "row_sums": (padded_slab, lanes.dtype),
            "costs": (((strips if self.fields else columns.band) + strip - 1) * slab, byte),
            "deviations": (strip, lanes.dtype),
            "paths": (rows.template * strip * (rows.band + 1), lanes.dtype),
            "strip_energy": (strips, lanes.dtype),
            "totals": (strips, np.dtype(np.int64)),
            "centres": (columns.template, lanes.dtype),
            "chosen_costs": (strip * slab, byte),
        }

    def allocate(self, lanes: Lanes) -> Scratch:
        tables = {name: lanes.table(*layout) for name, layout in self.tables(lanes).items()}
        return Scratch(distinct=np.zeros(lanes.width, np.intp), **tables)

    def choose_lanes(self) -> Lanes:
        # A strip's best path costs no more than the one down its centre, which steps only where
        # the target is too short. Saturation leaves every sum below infinity exact.
        rows = self.rows
        steps = max(0, rows.template + rows.origin - rows.target)
        largest = max(
            rows.template * self.weights.threshold + steps * self.weights.step,
            self.context**2 * (MAX_DISTANCE + 1),
            self.weights.delta * self.weights.deviation,
        )
        for lanes, limit in _LANES_AND_BYTES:
            tables = self.tables(lanes).values()
            size = lanes.width * sum(length * dtype.itemsize for length, dtype in tables)
            if largest < lanes.infinity and size <= limit:
                return lanes
        raise InputError(
            f"matching {self.columns.template} x {rows.template} pixels at this warp range needs "
            f"{size / 1e9:.1f} GB, over the limit of {limit / 1e9:.0f} GB: "
            "lower warp_range or reduce the images"
        )
