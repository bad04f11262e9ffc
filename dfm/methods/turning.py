"""An average head in three dimensions: frontal faces turned on it, and turned faces turned back.

Face units are those of the rendered heads: 1 from forehead to chin, with the eyes at y = -0.1.
"""

from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import cv2
import numpy as np
import scipy  # it loads its slow submodules on first use
from numpy.typing import NDArray

from dfm.data import heads
from dfm.data.faces import Affine, Face, fine_grid, reduce, resample, similarity
from dfm.data.heads import Pose
from dfm.data.images import Grey
from dfm.methods.framing import Frame

PIVOT = 0.4  # from the head's axis towards the camera: about the depth of the eyes and the mouth
DEPTH_UNIT = 1000
AVERAGED_HEADS = 6
PAINT = Frame(rows=112, columns=96, face_height=80)
TO_RENDERING = similarity(heads.FACE_HEIGHT, *(np.array(heads.SHAPE[::-1]) - 1) / 2)


@cache
def _first_head() -> heads.Head:
    return heads.Head(0)


@cache
def frontal_views() -> list[heads.View]:
    """Of the heads that stand for an average one."""
    others = map(heads.Head, range(1, AVERAGED_HEADS))
    return [head.render(Pose()) for head in chain([_first_head()], others)]


@cache
def average_depth() -> NDArray[np.int16]:
    """How far each pixel of a frontal rendering lies in front of the pivot."""
    surfaces = [view.surface[..., 2] for view in frontal_views()]
    depth = np.nan_to_num(np.array(surfaces, float)).mean(axis=0)
    smooth = cv2.GaussianBlur(depth + depth[:, ::-1], (0, 0), 1.5) / 2
    return np.rint(DEPTH_UNIT * (smooth - PIVOT)).astype(np.int16)


def depth_at(depth: NDArray[np.int16], x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """At points in face units."""
    points = _apply(TO_RENDERING, x, y)[::-1]
    return np.asarray(
        scipy.ndimage.map_coordinates(depth / DEPTH_UNIT, points, order=1, mode="nearest")
    )


def _apply(transform: Affine, x: NDArray[Any], y: NDArray[Any]) -> list[NDArray[Any]]:
    return [a * x + b * y + c for a, b, c in transform[:2]]


def _sample(image: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    maps = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(image.astype(float), *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class TurnedFace(Face):
    """A face whose crops show it from the front.

    A point at some depth lies where `placement` puts it, plus that depth times `lean`.
    """

    lean: NDArray[np.float64]  # (x, y) in the image
    depth: NDArray[np.int16]

    @classmethod
    def of(cls, face: Face, pose: Pose, depth: NDArray[np.int16]) -> "TurnedFace":
        """`face` is placed on the pivot."""
        rotation, flat = pose.rotation(), np.eye(3)
        flat[:2, :2] = rotation[:2, :2]
        lean = face.placement[:2, :2] @ rotation[:2, 2]
        return cls(face.placement @ flat, face.kept, face.to_kept, face.origin, lean, depth)

    def project(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """From points (n, 2) in face units to the image."""
        x, y = points.T
        flat = np.column_stack(_apply(self.placement, x, y))
        return np.asarray(flat + np.outer(depth_at(self.depth, x, y), self.lean))

    def crop(self, to_face: Affine, shape: tuple[int, int]) -> Grey:
        to_kept = self.to_kept @ self.placement
        factor, to_coarse = fine_grid(np.hypot(*(to_kept @ to_face)[:2, 1]))
        rows, columns = np.ogrid[: factor * shape[0], : factor * shape[1]]
        x, y = _apply(to_face @ to_coarse, columns, rows)
        depth, lean = depth_at(self.depth, x, y), self.to_kept[:2, :2] @ self.lean
        points = (at + depth * way for at, way in zip(_apply(to_kept, x, y), lean, strict=True))
        return reduce(_sample(self.kept, *points), factor)


@cache
def _surface(pose: Pose) -> NDArray[np.float32]:
    return np.nan_to_num(_first_head().render(pose).surface, nan=99)


@cache
def _paint_points(pose: Pose, frame: Frame, border: int, pivot: float) -> list[Grey]:
    """For each pixel of a turned frame at twice its size, the paint's x and y."""
    centre = similarity(1, *(pose.rotation() @ [0, 0, pivot])[:2])
    to_view = (
        TO_RENDERING @ centre @ frame.to_face @ similarity(0.5, -border - 0.25, -border - 0.25)
    )
    size = 2 * (frame.rows + 2 * border), 2 * (frame.columns + 2 * border)
    return [
        resample(_surface(pose)[..., n], to_view, size) * PAINT.face_height + (length - 1) / 2
        for n, length in enumerate((PAINT.columns, PAINT.rows))
    ]


def turn(
    paint: Grey, pose: Pose, frame: Frame, border: int, background: float, pivot: float = PIVOT
) -> Grey:
    """A frontal crop of the `PAINT` frame as it looks in a pose. The frame follows the pivot."""
    x, y = _paint_points(pose, frame, border, pivot)
    level = float(background * paint.mean())
    return reduce(cv2.remap(paint.astype(float), x, y, cv2.INTER_LINEAR, borderValue=level), 2)
