"""Uniform local binary patterns of 8 neighbours on a circle, numbered as scikit-image does."""

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS, RADIUS = 8, 2
PATTERNS = 59


def _numbering() -> NDArray[np.int8]:
    """From 8 bits to a code: none set, each run of ones by length and place, all set, the rest."""
    codes = np.full(2**NEIGHBOURS, PATTERNS - 1, np.int8)
    codes[0], codes[-1] = 0, PATTERNS - 2
    for ones in range(1, NEIGHBOURS):
        for turn in range(NEIGHBOURS):
            bits = sum(1 << (n - turn) % NEIGHBOURS for n in range(ones))
            codes[bits] = 1 + (ones - 1) * NEIGHBOURS + turn
    return codes


CODES = _numbering()


def patterns(levels: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Each pixel's 8 bits, less a border of RADIUS."""
    rows, columns = (n - 2 * RADIUS for n in levels.shape)
    centre = levels[RADIUS:-RADIUS, RADIUS:-RADIUS]
    bits = np.zeros((rows, columns), np.uint8)
    for n in range(NEIGHBOURS):
        angle = 2 * np.pi * n / NEIGHBOURS
        y, x = np.round(RADIUS * np.array([1 - np.sin(angle), 1 + np.cos(angle)]), 5)
        # Interpolating differences, not levels, keeps a flat patch exactly flat.
        rise = sum(
            float((1 - abs(v - y)) * (1 - abs(u - x))) * (levels[v:, u:][:rows, :columns] - centre)
            for v in sorted({int(np.floor(y)), int(np.ceil(y))})
            for u in sorted({int(np.floor(x)), int(np.ceil(x))})
        )
        bits |= np.asarray(rise >= 0, np.uint8) << n
    return bits
