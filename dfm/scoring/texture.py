"""How unlike two images look, where a field says that they correspond."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.features.lbp import PATTERNS
from dfm.jit import kernel
from dfm.solvers.simd.device import active
from dfm.solvers.simd.work import local_array, spread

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
    return _for_each_pair(_chi_squared, (templates, targets, *pairs, fields), origin, window)


def descriptor_distance(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    pairs: tuple[Indices, Indices],
    fields: NDArray[np.int16],
    origin: tuple[int, int],
    threshold: int,
) -> NDArray[np.float64]:
    """The mean truncated L1 distance between descriptors (images, y, x, channels)."""
    arrays = (templates, targets, *pairs, fields)
    return _for_each_pair(_descriptor_distance, arrays, origin, threshold)


def _for_each_pair(
    measure: Callable[..., None], arrays: Sequence[NDArray[Any]], *numbers: Any
) -> NDArray[np.float64]:
    device, pairs = active(), len(arrays[-1])
    out = device.xp.empty(pairs)
    device.run(measure, *map(device.put, arrays), *numbers, out, items=pairs)
    return device.get(out)


@kernel
def _chi_squared(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    template_of: Indices,
    target_of: Indices,
    fields: NDArray[np.int16],
    origin: tuple[int, int],
    window: int,
    out: NDArray[np.float64],
) -> None:
    pairs, rows, columns, _ = fields.shape
    own, other = local_array(np.int32(0), PATTERNS), local_array(np.int32(0), PATTERNS)
    for code in range(PATTERNS):
        own[code], other[code] = 0, 0
    for pair in spread(pairs):
        template, target = templates[template_of[pair]], targets[target_of[pair]]
        field, total = fields[pair], 0.0
        for top in range(0, rows, window):
            for left in range(0, columns, window):
                for y in range(top, min(top + window, rows)):
                    for x in range(left, min(left + window, columns)):
                        v, u = origin[0] + y + field[y, x, 0], origin[1] + x + field[y, x, 1]
                        own[template[y, x]] += 1
                        other[target[v, u]] += 1
                # Counts, not shares: a window at the edge then weighs as much as its area.
                for code in range(PATTERNS):
                    a, b = own[code], other[code]
                    total += (a - b) * (a - b) / max(1, a + b)
                    own[code], other[code] = 0, 0
        out[pair] = total / (rows * columns)


@kernel
def _descriptor_distance(
    templates: NDArray[np.int8],
    targets: NDArray[np.int8],
    template_of: Indices,
    target_of: Indices,
    fields: NDArray[np.int16],
    origin: tuple[int, int],
    threshold: int,
    out: NDArray[np.float64],
) -> None:
    pairs, rows, columns, _ = fields.shape
    for pair in spread(pairs):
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
