"""How unlike two images look, where a field says that they correspond."""

import numpy as np
from numpy.typing import NDArray

from dfm.features.lbp import PATTERNS
from dfm.jit import kernel

Indices = NDArray[np.intp]


def chi_squared(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[Indices, Indices],
    fields: NDArray[np.int16],
    origin: tuple[int, int],
    window: int,
) -> NDArray[np.float64]:
    """Between histograms of LBP codes (images, y, x): the mean over the windows, in 0..2.

    A window's counterpart holds the target pixels that its own pixels map to.
    """
    out, counts = np.empty(len(fields)), np.zeros((2, PATTERNS), np.int32)
    _chi_squared(templates, targets, *pairs, fields, origin, window, counts, out)
    return out


def descriptor_distance(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[Indices, Indices],
    fields: NDArray[np.int16],
    origin: tuple[int, int],
    threshold: int,
) -> NDArray[np.float64]:
    """The mean truncated L1 distance between descriptors (images, y, x, channels)."""
    out = np.empty(len(fields))
    _descriptor_distance(templates, targets, *pairs, fields, origin, threshold, out)
    return out


@kernel
def _chi_squared(
    templates: NDArray[np.int8], targets: NDArray[np.int8], template_of: Indices,
    target_of: Indices, fields: NDArray[np.int16], origin: tuple[int, int], window: int,
    counts: NDArray[np.int32], out: NDArray[np.float64],
) -> None:  # fmt: skip
    pairs, rows, columns, _ = fields.shape
    for pair in range(pairs):
        template, target = templates[template_of[pair]], targets[target_of[pair]]
        field, total = fields[pair], 0.0
        for top in range(0, rows, window):
            for left in range(0, columns, window):
                for y in range(top, min(top + window, rows)):
                    for x in range(left, min(left + window, columns)):
                        v, u = origin[0] + y + field[y, x, 0], origin[1] + x + field[y, x, 1]
                        counts[0, template[y, x]] += 1
                        counts[1, target[v, u]] += 1
                # Counts, not shares: a window at the edge then weighs as much as its area.
                for code in range(PATTERNS):
                    a, b = counts[0, code], counts[1, code]
                    total += (a - b) ** 2 / max(1, a + b)
                    counts[0, code], counts[1, code] = 0, 0
        out[pair] = total / (rows * columns)


@kernel
def _descriptor_distance(
    templates: NDArray[np.int8], targets: NDArray[np.int8], template_of: Indices,
    target_of: Indices, fields: NDArray[np.int16], origin: tuple[int, int], threshold: int,
    out: NDArray[np.float64],
) -> None:  # fmt: skip
    pairs, rows, columns, _ = fields.shape
    for pair in range(pairs):
        template, target = templates[template_of[pair]], targets[target_of[pair]]
        field, total = fields[pair], 0
        for y in range(rows):
            for x in range(columns):
                own = template[y, x]
                other = target[origin[0] + y + field[y, x, 0], origin[1] + x + field[y, x, 1]]
                distance = 0
                for channel in range(len(own)):
                    distance += abs(own[channel] - other[channel])
                total += min(distance, threshold)
        out[pair] = total / (rows * columns)
