"""An average head in three dimensions: frontal faces turned on it, and turned faces turned back.

Face units are 1 from forehead to chin, with the eyes at y = -0.1. The head is frozen in `head.npz`,
so that no result follows a change to the renderer that it came from. Its arrays are 160 x 128:

- `depth`: how far each pixel of a frontal view lies in front of the pivot, averaged over six heads;
- `frontal_views` and `frontal_boxes`: a picture of each of the six, and its face box;
- `surface YAW PITCH`: for each pixel of a turned view, the x and y of the first head's point there.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import scipy  # it loads its slow submodules on first use
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face, fine_grid, reduce, resample
from dfm.faces.framing import Frame
from dfm.faces.transforms import Affine, Pose, similarity, transform_grid

PIVOT = 0.4  # from the head's axis towards the camera: about the depth of the eyes and the mouth
DEPTH_UNIT = 1000  # of `depth`, in a face unit
PAINT = Frame(rows=112, columns=96, face_height=80)
TO_VIEW = similarity(96, 63.5, 79.5)  # from face units to the pixels of the frozen arrays


@cache
def _frozen(name: str) -> NDArray[Any]:
    with np.load(Path(__file__).with_name("head.npz")) as arrays:
        return np.asarray(arrays[name])


def frontal_faces() -> list[Face]:
    """Of the heads that stand for an average one."""
    views = _frozen("frontal_views").astype(np.float32)
    boxes = _frozen("frontal_boxes").tolist()
    return [Face.locate(view, tuple(box)) for view, box in zip(views, boxes, strict=True)]


def average_depth() -> NDArray[np.int16]:
    return _frozen("depth")


def depth_at(depth: NDArray[np.int16], x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """At points in face units."""
    points = transform_grid(TO_VIEW, x, y)[::-1]
    return np.asarray(
        scipy.ndimage.map_coordinates(depth / DEPTH_UNIT, points, order=1, mode="nearest")
    )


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
        parallax = np.outer(depth_at(self.depth, *points.T), self.lean)
        return np.asarray(super().project(points) + parallax)

    def crop(self, to_face: Affine, shape: tuple[int, int]) -> Grey:
        to_kept = self.to_kept @ self.placement
        factor, to_coarse = fine_grid(np.hypot(*(to_kept @ to_face)[:2, 1]))
        rows, columns = np.ogrid[: factor * shape[0], : factor * shape[1]]
        x, y = transform_grid(to_face @ to_coarse, columns, rows)
        depth, lean = depth_at(self.depth, x, y), self.to_kept[:2, :2] @ self.lean
        points = (
            at + depth * way for at, way in zip(transform_grid(to_kept, x, y), lean, strict=True)
        )
        return reduce(_sample(self.kept, *points), factor)


@cache
def _paint_points(pose: Pose, frame: Frame, border: int, pivot: float) -> list[Grey]:
    """For each pixel of a turned frame at twice its size, the paint's x and y."""
    centre = similarity(1, *(pose.rotation() @ [0, 0, pivot])[:2])
    to_view = TO_VIEW @ centre @ frame.to_face @ similarity(0.5, -border - 0.25, -border - 0.25)
    size = 2 * (frame.rows + 2 * border), 2 * (frame.columns + 2 * border)
    surface = _frozen(f"surface {pose.yaw} {pose.pitch}")
    return [
        resample(surface[..., n], to_view, size) * PAINT.face_height + (length - 1) / 2
        for n, length in enumerate((PAINT.columns, PAINT.rows))
    ]


def turn(
    paint: Grey, pose: Pose, frame: Frame, border: int, background: float, pivot: float = PIVOT
) -> Grey:
    """A frontal crop of the `PAINT` frame as it looks in a pose. The frame follows the pivot."""
    x, y = _paint_points(pose, frame, border, pivot)
    level = float(background * paint.mean())
    return reduce(cv2.remap(paint.astype(float), x, y, cv2.INTER_LINEAR, borderValue=level), 2)
