"""The thesis's data terms as channels of small integers: grey levels, and Sobel edge maps."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.features.sift import FLAT

FULL_SCALE = 63  # stands for 1: the squared differences of two channels still fit 15 bits
GREY_DEVIATIONS = 2.5  # from the mean to full scale
STRONG_EDGE = 95  # the percentile of the gradient that is full scale

Region = tuple[slice, slice]


def grey_channel(levels: NDArray[np.float32], face: Region) -> NDArray[np.int8]:
    """Levels (rows, columns, 1), standardised by their mean and spread over the face."""
    spread = max(GREY_DEVIATIONS * levels[face].std(), FLAT)
    return _quantised((levels - levels[face].mean()) / spread)[..., None]


def edge_maps(
    levels: NDArray[np.float32], face: Region, weak: float, filter_order: int = 0
) -> NDArray[np.int8]:
    """Sobel responses (rows, columns, 2), scaled to -1..1 over the face, with weak ones 0.

    The scale is a percentile, so that one bright contour does not flatten everything else.
    """
    exact: NDArray[Any] = levels.astype(float)
    if filter_order:  # a binomial filter's variance; odd orders would shift the image
        exact = cv2.GaussianBlur(exact, (0, 0), filter_order**0.5 / 2)
    edges = np.stack([cv2.Sobel(exact, -1, n, 1 - n) for n in (0, 1)], -1, dtype=np.float32)
    # In double precision: NumPy's releases place a single-precision percentile differently.
    strengths = np.abs(edges[face]).max(axis=-1).astype(float)
    strong = float(np.float32(np.percentile(strengths, STRONG_EDGE)))
    scaled = edges / max(strong, 100 * FLAT)
    return _quantised(np.where(np.abs(scaled) < weak, 0, scaled))


def _quantised(values: NDArray[np.floating]) -> NDArray[np.int8]:
    return np.rint(FULL_SCALE * values.clip(-1, 1)).astype(np.int8)
