"""Arrays by name: the form in which fitted state and each image's results are stored."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def stack(rows: Sequence[Mapping[str, Any]]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
