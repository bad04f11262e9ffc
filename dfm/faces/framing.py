"""The window on a face that is matched, and its halves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.transforms import Affine, similarity

MIRROR = np.diag([-1.0, 1.0, 1.0])
PAST_THE_NOSE = 1 / 13  # of the frame's width: how far a half reaches over the middle


class Side(IntEnum):
    """A part of the frame. Left and right are the image's."""

    FULL = 0
    LEFT = 1
    RIGHT = 2

    def columns(self, width: int) -> slice:
        half = round(width * (0.5 + PAST_THE_NOSE))
        return (slice(0, width), slice(0, half), slice(width - half, width))[self]


@dataclass(frozen=True)
class Frame:
    """A grid of pixels centred on the face box."""

    rows: int
    columns: int
    face_height: float  # of the box, in this grid's pixels
    drop: float = 0.0  # of its centre below the box's, in face units

    @property
    def to_face(self) -> Affine:
        centre = similarity(x=(1 - self.columns) / 2, y=(1 - self.rows) / 2)
        return similarity(1 / self.face_height, y=self.drop) @ centre

    def grown(self, rows: int, columns: int) -> "Frame":
        """With so many more on each side."""
        return replace(self, rows=self.rows + 2 * rows, columns=self.columns + 2 * columns)

    def transform(self, face: Face) -> Affine:
        """From the frame's (x, y) to the source image's."""
        return face.placement @ self.to_face

    def crop(self, face: Face, border: int) -> Grey:
        shape = (self.rows + 2 * border, self.columns + 2 * border)
        return face.crop(self.to_face @ similarity(1, -border, -border), shape)


def subsample[Item](items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: -(-len(items) // most)]


def evenly_spaced(count: int, most: int) -> NDArray[np.intp]:
    """As many places as may be, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def with_mirror_images(faces: Sequence[Face]) -> list[Face]:
    """Learning from both keeps a model from favouring one side's light."""
    return [*faces, *(face.moved(MIRROR) for face in faces)]


def extend(image: Grey, border: int) -> Grey:
    return np.pad(image, border, mode="edge")


def trim(image: NDArray[Any], border: int) -> NDArray[Any]:
    return image[border : len(image) - border, border : image.shape[1] - border]


def picture(crop: Grey) -> NDArray[np.int16]:
    """A crop's levels stretched to 0..255, for figures."""
    return ((crop - crop.min()) * (255 / (np.ptp(crop) or 1))).astype(np.int16)
