"""An upright SIFT descriptor at every pixel, by filtering (Lowe 2004; 4 x 4 cells, 8 bins)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dfm.jit import kernel, step

BINS, CELLS = 8, 4
DIMENSIONS = BINS * CELLS**2
LENGTH = 512  # the L2 length to which descriptors are scaled before they are rounded
CLIP = 0.2
FLAT = 1e-4  # a gradient below this is rounding noise, in an image of mean level 1


def margin(cell: int) -> int:
    """How far from its pixel a descriptor looks."""
    return 3 * cell // 2 + cell


def orientation_maps(levels: NDArray[np.float32], cell: int) -> NDArray[np.float32]:
    """The gradient histogram (y, x, 8) of a cell centred on each pixel, less a border of `cell`."""
    dy, dx = levels[2:, 1:-1] - levels[:-2, 1:-1], levels[1:-1, 2:] - levels[1:-1, :-2]
    turns = (np.arctan2(dy, dx, dtype=float) * (BINS / (2 * np.pi))).astype(np.float32)
    maps, rows = (
        np.empty((*dx.shape, BINS), np.float32),
        np.empty((2 * cell + 1, dx.shape[1] * BINS)),
    )
    _pool(np.sqrt(dx * dx + dy * dy), turns, cell, rows, maps.reshape(len(maps), -1))
    return maps[: len(levels) - 2 * cell, : levels.shape[1] - 2 * cell]


@step
def _add_tap(source: NDArray[np.float64], target: NDArray[np.float64], tap: int, cell: int) -> None:
    weight = 1 - abs(tap + 1 - cell) / cell
    for n in range(len(source)):
        target[n] = weight * source[n] + (target[n] if tap else 0)


@kernel
def _pool(
    magnitudes: NDArray[np.float32],
    turns: NDArray[np.float32],
    cell: int,
    rows: NDArray[np.float64],
    maps: NDArray[np.float32],
) -> None:
    """Vote, and blur with a triangle. `rows` holds the last few rows, blurred across."""
    taps = 2 * cell - 1
    votes, total = rows[taps], rows[taps + 1]
    for y in range(len(turns)):
        for n in range(len(votes)):
            votes[n] = 0
        for x in range(turns.shape[1]):
            magnitude, lower = magnitudes[y, x], np.floor(turns[y, x])
            if magnitude >= np.float32(FLAT):
                upper_share = magnitude * (turns[y, x] - lower)
                votes[x * BINS + int(lower) % BINS] = magnitude - upper_share
                votes[x * BINS + (int(lower) + 1) % BINS] = upper_share
        for tap in range(taps):
            _add_tap(votes[tap * BINS :], rows[y % taps], tap, cell)
        if y >= taps - 1:
            for tap in range(taps):
                _add_tap(rows[(y + 1 + tap) % taps], total, tap, cell)
            for n in range(len(total)):
                maps[y + 1 - taps, n] = total[n]


def dense_sift(
    levels: NDArray[np.float32], cell: int, *, root: bool, stride: int = 1
) -> NDArray[np.float32]:
    """Whole-numbered descriptors (rows, columns, 128), less a border of `margin(cell)`.

    `root` takes square roots of the histograms, in place of Lowe's clipping. `cell` is even, so
    that the cells' centres are pixels. Flat regions have the descriptor 0.
    """
    maps = orientation_maps(levels, cell)
    span = (CELLS - 1) * cell + 1
    cells = sliding_window_view(np.sqrt(maps) if root else maps, (span, span), axis=(0, 1))
    cells = cells[::stride, ::stride, :, ::cell, ::cell]
    descriptors = np.moveaxis(cells, 2, -1).copy().reshape(*cells.shape[:2], DIMENSIONS)
    if not root:
        np.minimum(_scale_to(descriptors, 1), CLIP, out=descriptors)
    return np.rint(_scale_to(descriptors, LENGTH), out=descriptors)


def _scale_to(descriptors: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    norm = np.sqrt(np.einsum("...c,...c->...", descriptors, descriptors))
    descriptors *= (length / np.maximum(norm, FLAT))[..., None]
    return descriptors
