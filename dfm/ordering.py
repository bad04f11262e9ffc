"""Places in an order, found without a loop in Python."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def turns(groups: NDArray[np.integer[Any]]) -> NDArray[np.intp]:
    """Of sorted numbers from 0 up: how many equal ones come before each."""
    counts = np.bincount(groups)
    return np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def among_lowest(values: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Each row's lowest values, with their ties. NaN is never one."""
    last = min(count, values.shape[1]) - 1
    limits = np.partition(values, last, axis=1)[:, [last]]
    return np.asarray(values <= np.where(np.isnan(limits), np.inf, limits))
