"""Geometric blur (Berg and Malik): edge channels, sampled ever more blurred away from a point."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

# The thesis's radius of 35 pixels, for a face about half as large as there.
RADII, ORIENTATIONS = (2, 4, 6, 9, 12, 15, 19), 18
BORDER = RADII[-1]
DIMENSIONS = 4 * len(RADII) * ORIENTATIONS
LENGTH = 512  # the L2 length to which descriptors are scaled before they are rounded


def blurred_channels(levels: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """For each radius, the rising and falling edges across and down: (rows, columns, 4)."""
    dx, dy = (cv2.Sobel(levels.astype(float), -1, n, 1 - n) for n in (1, 0))
    channels = np.stack([dx, -dx, dy, -dy], axis=-1).clip(0)
    blurs = (cv2.GaussianBlur(channels, (0, 0), 0.6 + 0.2 * radius) for radius in RADII)
    return [np.sqrt(blur.clip(0).astype(np.float32)) for blur in blurs]


def geometric_blur(
    channels: list[NDArray[np.float32]], points: NDArray[Any]
) -> NDArray[np.float32]:
    """Whole-numbered descriptors at whole (x, y), which count from inside a border of BORDER."""
    angles, width = 2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS, channels[0].shape[1]
    centres = (points[..., 1:] + BORDER) * width + points[..., :1] + BORDER
    rings = []
    for radius, blur in zip(RADII, channels, strict=True):
        # A little off, so that no sample lies half way between two pixels.
        x, y = (np.rint(radius * f(angles + 0.01)).astype(int) for f in (np.cos, np.sin))
        rings.append(blur.reshape(-1, 4).take(centres + y * width + x, axis=0))
    found = np.concatenate(rings, axis=-2).reshape(*points.shape[:-1], DIMENSIONS)
    norm = np.sqrt(np.einsum("...c,...c->...", found, found))
    return np.asarray(np.rint(found * (LENGTH / np.maximum(norm, 1e-4))[..., None]))
