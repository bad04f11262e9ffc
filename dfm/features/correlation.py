"""Sliding filters over descriptors. BLAS only sums whole numbers, which it does exactly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


def correlate(descriptors: NDArray[np.int8], filters: NDArray[np.float32]) -> NDArray[np.float32]:
    """Descriptors (y, x, channel) and filters (filter, y, x, channel) give (y, x, filter)."""
    count, rows, columns, channels = filters.shape
    strips = sliding_window_view(descriptors, columns, axis=1).swapaxes(2, 3)
    height, width = len(descriptors) - rows + 1, strips.shape[1]
    flat = strips.astype(np.float32, order="C").reshape(-1, columns * channels)
    total = np.zeros((height * width, count), np.float32)
    for row in range(rows):
        total += flat[row * width :][: len(total)] @ filters[:, row].reshape(count, -1).T
    return total.reshape(height, width, count)
