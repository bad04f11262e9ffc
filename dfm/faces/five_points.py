"""A face's place from its eye centres, nose tip and mouth corners."""

import numpy as np
from numpy.typing import NDArray

from dfm.errors import ImageError
from dfm.faces.face import Affine

# (x, y) in face units: the named points of landmarks/graph.toml.
FIVE_POINTS = np.array(
    [[-0.181, -0.098], [0.181, -0.098], [0, 0.098], [-0.138, 0.281], [0.138, 0.281]]
)
DECIMALS = 6  # so that the last bits of LAPACK's result do not matter


def placement_of_points(points: NDArray[np.float64]) -> Affine:
    """The shift, scale and turn that fit best. Either eye and either corner may come first."""
    from skimage.transform import estimate_transform  # it takes half a second to import

    if not np.ptp(points, axis=0).any():
        raise ImageError("the five points are all in one place")
    orders = ([0, 1, 2, 3, 4], [1, 0, 2, 4, 3], [1, 0, 2, 3, 4], [0, 1, 2, 4, 3])
    fits = []
    for order in orders:
        transform = estimate_transform("similarity", FIVE_POINTS, points[order])
        if transform:
            residuals = transform.residuals(FIVE_POINTS, points[order])
            fits.append((float(np.square(residuals).sum()), transform.params))
    _, best = min(fits, key=lambda fit: fit[0])
    return np.asarray(best).round(DECIMALS)
