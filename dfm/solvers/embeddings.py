"""Distances between embeddings. They are whole numbers, so every machine gives the same."""

import numpy as np
from numpy.typing import NDArray

from dfm.jit import kernel

UNIT = 2**14  # an embedding's length, so that a squared distance fits 32 bits


def squared_distances(
    left: NDArray[np.int16], right: NDArray[np.int16], pairs: tuple[NDArray[np.intp], ...]
) -> NDArray[np.int64]:
    """Of the pairs of rows."""
    found = np.empty(len(pairs[0]), np.int64)
    left_rows, right_rows = map(np.ascontiguousarray, pairs)
    _fill(np.ascontiguousarray(left), np.ascontiguousarray(right), left_rows, right_rows, found)
    return found


@kernel
def _fill(
    left: NDArray[np.int16],
    right: NDArray[np.int16],
    left_rows: NDArray[np.intp],
    right_rows: NDArray[np.intp],
    found: NDArray[np.int64],
) -> None:
    for pair in range(len(found)):
        first, second, total = left[left_rows[pair]], right[right_rows[pair]], np.int32(0)
        for n in range(len(first)):
            difference = np.int32(first[n]) - np.int32(second[n])
            total = np.int32(total + difference * difference)
        found[pair] = total
