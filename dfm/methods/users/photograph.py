"""An image as users' code gets it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dfm.data import images
from dfm.data.geometry import Box
from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.framing import Frame


@dataclass(frozen=True)
class Photograph:
    """One image and the face in it, as your own stage or matcher gets them."""

    _face: Face

    @property
    def box(self) -> Box:
        """(x, y, w, h) of the face in `rgb`. Where the manifest has no box, a square."""
        return self._face.origin.box or self._face.square

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The whole image: (rows, columns, 3)."""
        return images.as_rgb(self._face.origin.image)

    def crop(self, rows: int, columns: int, face_height: float | None = None) -> Grey:
        """Grey levels about the box's centre.

        Parameters
        ----------
        rows, columns
            The crop's size.
        face_height
            How many of its rows the box covers. By default it covers all.

        Examples
        --------
        >>> class Thumbnail:
        ...     def prepare(self, photograph):
        ...         return photograph.crop(16, 12)
        >>> dfm.match("heads/0000-0.png", "heads/0000-0.png", Thumbnail).score
        0.0
        """
        return Frame(rows, columns, face_height or rows).crop(self._face, 0)
