"""An upright SIFT descriptor at every pixel, by filtering (Lowe 2004; 4 x 4 cells, 8 bins).

Each channel is a plane of its own, so that every loop runs along many pixels.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.products import Twins, padded

BINS, CELLS = 8, 4
DIMENSIONS = BINS * CELLS**2
LENGTH = 512  # the L2 length to which descriptors are scaled before they are rounded
CLIP = 0.2
FLAT = 1e-4  # a gradient below this is rounding noise, in an image of mean level 1
RUN_PIXELS = 1056  # at once, in the second cache: whole blocks of `products`, and no power of two
WAYS = 4  # a length is summed in so many parts. Stored results depend on that order

Floats = NDArray[np.float32]
_CELL_ROWS, _CELL_COLUMNS, _BINS = np.indices((CELLS, CELLS, BINS)).reshape(3, -1)  # by channel


def margin(cell: int) -> int:
    """How far from its pixel a descriptor looks."""
    return 3 * cell // 2 + cell


def dense_sift(levels: Floats, cell: int, *, root: bool, stride: int = 1) -> Floats:
    """Whole-numbered descriptors (rows, columns, 128), less a border of `margin(cell)`.

    `root` takes square roots of the histograms, in place of Lowe's clipping. `cell` is even, so
    that the cells' centres are pixels. Flat regions have the descriptor 0.
    """
    maps, span = orientation_maps(levels, cell, root=root, stride=1), (CELLS - 1) * cell + 1
    cells = sliding_window_view(maps, (span, span), axis=(1, 2))
    planes = cells[:, ::stride, ::stride, ::cell, ::cell].transpose(3, 4, 0, 1, 2)
    shape, pixels = planes.shape[3:], planes[0, 0, 0].size
    found = _normalised(planes.flatten(), pixels * np.arange(DIMENSIONS), pixels, root=root)
    return found[:, :pixels].T.copy().view(np.int16).astype(np.float32).reshape(*shape, DIMENSIONS)


class SiftRuns:
    """`dense_sift` without its copying, for a `stride` that divides `cell`.

    Iterating gives twins (64, pixels) for one run of pixels after another. They go along lines of
    `line` pixels, of which only the first `shape[1]` mean anything.
    """

    def __init__(self, levels: Floats, cell: int, *, root: bool, stride: int) -> None:
        assert cell % stride == 0
        self._maps, self._root = orientation_maps(levels, cell, root=root, stride=stride), root
        _, height, self.line = self._maps.shape
        apart = cell // stride
        self.shape = height - (CELLS - 1) * apart, self.line - (CELLS - 1) * apart
        self._starts = (_BINS * height + _CELL_ROWS * apart) * self.line + _CELL_COLUMNS * apart

    def __iter__(self) -> Iterator[tuple[slice, Twins]]:
        values, pixels = self._maps.ravel(), (self.shape[0] - 1) * self.line + self.shape[1]
        for start in range(0, pixels, RUN_PIXELS):
            count = min(RUN_PIXELS, pixels - start)
            run = _normalised(values[start:], self._starts, count, root=self._root)
            yield slice(start, start + count), run


def orientation_maps(levels: Floats, cell: int, *, root: bool, stride: int) -> Floats:
    """The gradient histogram (8, y, x) of a cell centred on each pixel, less a border of `cell`."""
    dy, dx = levels[2:, 1:-1] - levels[:-2, 1:-1], levels[1:-1, 2:] - levels[1:-1, :-2]
    turns = (np.arctan2(dy, dx, dtype=float) * (BINS / (2 * np.pi))).astype(np.float32)
    maps = np.empty((BINS, *(-((2 * cell - n) // stride) for n in levels.shape)), np.float32)
    rows = np.empty((2 * cell + 1, BINS * dx.shape[1]))
    _pool(np.sqrt(dx * dx + dy * dy), turns, cell, stride, rows, maps)
    return np.sqrt(maps, out=maps) if root else maps


@step
def _add_tap(source: NDArray[np.float64], target: NDArray[np.float64], tap: int, cell: int) -> None:
    weight = 1 - abs(tap + 1 - cell) / cell
    for n in range(len(source)):
        target[n] = weight * source[n] + (target[n] if tap else 0)


@kernel
def _pool(
    magnitudes: Floats,
    turns: Floats,
    cell: int,
    stride: int,
    rows: NDArray[np.float64],
    maps: Floats,
) -> None:
    """Vote, and blur with a triangle. `rows` holds the last few rows (bin, x), blurred across."""
    taps, width = 2 * cell - 1, turns.shape[1]
    votes, total = rows[taps], rows[taps + 1]
    for y in range(len(turns)):
        magnitude, turn = magnitudes[y], turns[y]
        for direction in range(BINS):
            own = votes[direction * width :]
            for x in range(width):
                lower = np.floor(turn[x])
                upper_share = magnitude[x] * (turn[x] - lower)
                above = np.int32(direction - np.int32(lower)) & (BINS - 1)
                share = upper_share if above else magnitude[x] - upper_share
                own[x] = share if above <= 1 and magnitude[x] >= np.float32(FLAT) else 0
        for tap in range(taps):
            _add_tap(votes[tap:], rows[y % taps], tap, cell)
        top = y + 1 - taps
        if top >= 0 and top % stride == 0:
            for tap in range(taps):
                _add_tap(rows[(y + 1 + tap) % taps], total, tap, cell)
            for direction in range(BINS):
                source, target = total[direction * width :], maps[direction, top // stride]
                for x in range(len(target)):
                    target[x] = source[np.uintp(x * stride)]


def _normalised(values: Floats, starts: NDArray[np.intp], pixels: int, *, root: bool) -> Twins:
    """A right factor for `products`, from the channels that begin at `starts`."""
    found = np.empty((DIMENSIONS // 2, padded(pixels)), np.int32)
    sums = np.empty((WAYS, pixels), np.float32)
    if not root:
        _find_gains(values, starts, 1, sums)
        unit = sliding_window_view(values, pixels)[starts] * sums[0]
        values, starts = np.minimum(unit, CLIP, out=unit).ravel(), pixels * np.arange(DIMENSIONS)
    _find_gains(values, starts, LENGTH, sums)
    _round_twins(values, starts, sums[0], found)
    return found


@kernel
def _find_gains(values: Floats, starts: NDArray[np.intp], length: int, sums: Floats) -> None:
    """Leave in `sums[0]` what scales each descriptor to that length."""
    pixels, gains = sums.shape[1], sums[0]
    for way in range(WAYS):
        total = sums[way]
        for n in range(pixels):
            total[n] = 0
        for first in range(way, DIMENSIONS, 4 * WAYS):
            a, b = values[starts[first + 3 * WAYS] :], values[starts[first + 2 * WAYS] :]
            c, d = values[starts[first + WAYS] :], values[starts[first] :]
            for n in range(pixels):
                total[n] = total[n] + a[n] * a[n] + b[n] * b[n] + c[n] * c[n] + d[n] * d[n]
    for n in range(pixels):
        norm = np.sqrt((gains[n] + sums[1, n]) + (sums[2, n] + sums[3, n]))
        gains[n] = np.float32(length) / max(norm, np.float32(FLAT))


@kernel
def _round_twins(values: Floats, starts: NDArray[np.intp], gains: Floats, out: Twins) -> None:
    for twin in range(len(out)):
        low, high = values[starts[2 * twin] :], values[starts[2 * twin + 1] :]
        target = out[twin]
        for n in range(len(gains)):
            upper = np.int32(np.rint(high[n] * gains[n]))
            target[n] = np.int32(np.rint(low[n] * gains[n])) | upper << 16
