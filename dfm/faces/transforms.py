"""Affine maps of the image's plane, and turns of a head."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from dfm.data.geometry import Box

Affine = NDArray[np.floating]  # 3 x 3, on (x, y, 1), with pixel centres at whole numbers


def similarity(scale: float = 1.0, x: float = 0.0, y: float = 0.0, angle: float = 0.0) -> Affine:
    """Scale and turn about the origin, then move by (x, y)."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0.0, 0.0, 1.0]])


def placement_of_box(box: Box) -> Affine:
    x, y, width, height = box
    return similarity(height, x + (width - 1) / 2, y + (height - 1) / 2)


def square_of(placement: Affine) -> Box:
    """An upright box as wide as the face is high."""
    x, y = placement[:2, 2] + 0.5
    height = math.hypot(*placement[:2, 1])
    return x - height / 2, y - height / 2, height, height


def transform_points(transform: Affine, points: ArrayLike) -> NDArray[np.float64]:
    """Points (..., 2) under an affine transform.

    Not a matrix product, whose last bits depend on the machine's BLAS.
    """
    x, y = np.moveaxis(np.asarray(points), -1, 0)
    return np.stack(transform_grid(transform, x, y), axis=-1)


def transform_grid(transform: Affine, x: NDArray[Any], y: NDArray[Any]) -> list[NDArray[Any]]:
    """`transform_points` for coordinates that broadcast against each other."""
    return [a * x + b * y + c for a, b, c in transform[:2]]


class Pose(NamedTuple):
    """In degrees. Positive yaw faces the image's right, and positive pitch looks up."""

    yaw: float = 0
    pitch: float = 0
    roll: float = 0

    def rotation(self) -> NDArray[np.float64]:
        about = np.diag(np.radians([self.pitch, self.yaw, self.roll]))
        pitch, yaw, roll = (cv2.Rodrigues(axis)[0] for axis in about)
        return np.asarray(roll @ pitch @ yaw)
