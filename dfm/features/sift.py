"""An upright SIFT descriptor at every pixel, by filtering (Lowe 2004; 4 x 4 cells, 8 bins)."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

BINS, CELLS = 8, 4
DIMENSIONS = BINS * CELLS**2
LENGTH = 512  # the L2 length to which descriptors are scaled before they are rounded
CLIP = 0.2
FLAT = 1e-4  # a gradient below this is rounding noise, in an image of mean level 1


def margin(cell: int) -> int:
    """How far from its pixel a descriptor looks."""
    return 3 * cell // 2 + cell


def orientation_maps(levels: NDArray[np.float32], cell: int) -> NDArray[np.float32]:
    """For each pixel, the gradient histogram of a cell centred on it: (rows, columns, 8)."""
    dx, dy = (cv2.Sobel(levels, cv2.CV_32F, n, 1 - n, ksize=1) for n in (1, 0))
    magnitude = np.sqrt(dx * dx + dy * dy)
    magnitude[magnitude < FLAT] = 0
    position = (np.arctan2(dy, dx, dtype=float) * (BINS / (2 * np.pi))).astype(np.float32)
    lower = np.floor(position)
    upper_share = (magnitude * (position - lower)).ravel()
    bins, first = lower.astype(np.intp).ravel(), np.arange(0, levels.size * BINS, BINS)
    maps = np.zeros(levels.size * BINS)
    maps[first + bins % BINS] = magnitude.ravel() - upper_share
    maps[first + (bins + 1) % BINS] = upper_share
    triangle = 1 - np.abs(np.arange(1 - cell, cell)) / cell
    pooled = cv2.sepFilter2D(maps.reshape(*levels.shape, BINS), -1, triangle, triangle)
    return np.maximum(pooled, 0).astype(np.float32)


def dense_sift(
    levels: NDArray[np.float32], cell: int, *, root: bool, stride: int = 1
) -> NDArray[np.float32]:
    """Whole-numbered descriptors (rows, columns, 128), less a border of `margin(cell)`.

    `root` takes square roots of the histograms, in place of Lowe's clipping. `cell` is even, so
    that the cells' centres are pixels. Flat regions have the descriptor 0.
    """
    maps = orientation_maps(levels, cell)[cell:-cell, cell:-cell]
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
