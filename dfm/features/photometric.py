"""Removing the effects of exposure and shading."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

# Of the mean level: keeps the logarithm from amplifying the noise in deep shadow.
SHADOW_FLOOR = 0.05


def unit_exposure(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Non-negative levels with a mean of 1, whatever the image's range."""
    levels = pixels - min(pixels.min(), 0)
    return np.divide(levels, levels.mean() or 1, dtype=np.float32)


def _single(levels: NDArray[Any]) -> NDArray[np.float32]:
    """Near 0 even single precision would keep a difference's last bits, so a grid drops them."""
    return np.asarray(np.rint(levels * 2**20) / 2**20, np.float32)


def remove_shading(levels: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
    """The log image less its blur. Shading turns with the head; what is left does not."""
    log = np.log(levels + SHADOW_FLOOR, dtype=float)
    return _single(log - cv2.GaussianBlur(log, (0, 0), sigma))


def tan_triggs(levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Gamma, difference of Gaussians and contrast equalisation, with the thesis's constants."""
    gamma, inner, outer, alpha, limit = 0.2, 1.0, 2.0, 0.1, 10.0
    corrected = levels.astype(float) ** gamma
    band = np.subtract(*(cv2.GaussianBlur(corrected, (0, 0), s) for s in (inner, outer)))
    band[np.abs(band) < 1e-6] = 0  # the blurs' rounding, which equalisation would amplify
    for ceiling in (np.inf, limit):
        band /= max(float(np.mean(np.minimum(np.abs(band), ceiling) ** alpha)) ** (1 / alpha), 1e-9)
    return _single(limit * np.tanh(band / limit))
