"""The crop that face recognition networks are trained on: five points laid on fixed places."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.faces.transforms import similarity

# ArcFace's (Deng and others 2019), in a square of this side. Nearly all later networks share them.
SIDE = 112
PLACES = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)


def network_crop(
    rgb: NDArray[np.uint8], points: NDArray[Any], shape: tuple[int, int]
) -> NDArray[np.uint8]:
    """Black beyond the image. The rows give the scale, so a narrow crop loses its sides."""
    rows, columns = shape
    wanted = (PLACES @ [1, 1j]) * (rows / SIDE) + (columns - rows) / 2
    given = points[:, 0] + 1j * points[:, 1]
    centred = given - given.mean()
    factor = (centred.conj() * wanted).sum() / np.square(np.abs(centred)).sum()  # least squares
    shift = wanted.mean() - factor * given.mean()
    to_crop = similarity(abs(factor), shift.real, shift.imag, float(np.angle(factor)))
    return np.asarray(cv2.warpAffine(rgb, to_crop[:2], (columns, rows)), np.uint8)
