"""Where a face lies in its image, and crops of it."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data.geometry import Box, Points
from dfm.data.images import Grey
from dfm.errors import ImageError
from dfm.faces.five_points import FIVE_POINTS, Head, fit_head
from dfm.faces.transforms import Affine, placement_of_box, similarity, square_of, transform_points

# A forehead-to-chin box around a frontal face, relative to its height.
EYE_DISTANCE = 0.35
EYES_ABOVE_CENTRE = 0.1

KEPT_HEIGHT = 256  # pixels: a much larger face is reduced to about this

# A face that shows nothing has no gradients, and so would match every other such face perfectly.
LEAST_SIDE = 4  # pixels: studies of very low resolution go down to faces of 7 x 6
LEAST_INSIDE = 0.5  # of a box's area; beyond the image, a crop only repeats its edge
MOST_OF_ONE_LEVEL = 0.98  # of a face's pixels, which leaves room for a caption on a blank frame

# Of five points' spread, by a head. YuNet's points pass 0.96, and mixed-up ones seldom 0.93.
LEAST_EXPLAINED = 0.93


class Cue(Enum):
    """What has placed a face, which says how far off that may be."""

    BOX = auto()  # also the whole image
    EYES = auto()
    POINTS = auto()


class Origin(NamedTuple):
    """What a face was found in, for matchers that want more than its grey levels."""

    image: Path | NDArray[Any]  # an array is of grey levels or of RGB
    box: Box | None


@dataclass(frozen=True)
class Face:
    """A face in an image. In *face units* its box is 1 high, and centred on the origin."""

    placement: Affine  # from face units to the image
    kept: Grey
    to_kept: Affine  # from the image to `kept`
    origin: Origin
    cue: Cue = field(default=Cue.BOX, kw_only=True)
    head: Head | None = field(default=None, kw_only=True)  # if five points have placed it

    @classmethod
    def locate(cls, pixels: Grey, box: Box | None = None, points: Points | None = None) -> "Face":
        """The face at five points, else in a box, else at two eyes, else filling the image."""
        rows, columns = pixels.shape
        cue, head = cue_of(box, points), None
        if points and cue == Cue.POINTS:
            head = fit_head(np.reshape(points, (5, 2)))
            placement = head.placement
            height = math.hypot(*placement[:2, 1])
        elif points and cue == Cue.EYES:
            (x1, y1), (x2, y2) = sorted([points[:2], points[2:]])
            height = math.hypot(x2 - x1, y2 - y1) / EYE_DISTANCE
            between = similarity(height, (x1 + x2) / 2, (y1 + y2) / 2, math.atan2(y2 - y1, x2 - x1))
            placement = between @ similarity(y=EYES_ABOVE_CENTRE)
        else:
            placement = placement_of_box(box or (0, 0, columns, rows))
            height = placement[1, 1]
        x, y = placement[:2, 2]
        if not (-0.5 <= x <= columns - 0.5 and -0.5 <= y <= rows - 0.5):
            raise ImageError(
                f"the face's centre ({x:.0f}, {y:.0f}) lies outside the {columns} x {rows} image"
            )
        if height > 3 * max(rows, columns):
            raise ImageError(f"a face {height:.0f} high does not fit the {columns} x {rows} image")

        # Only the surroundings are kept, at a bounded size, so that many faces fit in memory.
        top, left = (max(0, math.floor(centre - height) - 1) for centre in (y, x))
        near = pixels[top : math.ceil(y + height) + 1, left : math.ceil(x + height) + 1]
        whole = cls(
            placement, near, similarity(1, -left, -top), Origin(pixels, box), cue=cue, head=head
        )
        return whole.coarser(KEPT_HEIGHT)

    @classmethod
    def given(cls, pixels: Grey, box: Box | None = None, points: Points | None = None) -> "Face":
        """`locate` for a place that the user gave, which must show something."""
        face, (rows, columns) = cls.locate(pixels, box, points), pixels.shape
        if face.head and face.head.explained < LEAST_EXPLAINED:
            raise ImageError("its five points are not two eyes, a nose and a mouth, in that order")
        if points and face.cue != Cue.BOX:
            if not all(
                -1 <= at <= size for at, size in zip(points[:4], 2 * (columns, rows), strict=True)
            ):
                raise ImageError(f"an eye lies outside the {columns} x {rows} image")
            shown = _part(pixels, face.square)
        else:
            box = box or (0, 0, columns, rows)
            shown = _part(pixels, box)
            if shown.size < LEAST_INSIDE * box[2] * box[3]:
                raise ImageError(f"most of the box lies outside the {columns} x {rows} image")
        if min(shown.shape) < LEAST_SIDE:
            raise ImageError(f"the face is under {LEAST_SIDE} pixels wide or high")
        if _is_blank(shown):
            raise ImageError("the face is blank: it is nearly all of one grey level")
        return face

    @property
    def square(self) -> Box:
        return square_of(self.placement)

    @property
    def five_points(self) -> NDArray[np.float64]:
        """In the image: the given ones, or else an average face's."""
        return self.head.points if self.head else self.project(FIVE_POINTS[:, :2])

    def project(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """From points (n, 2) in face units to the image."""
        return transform_points(self.placement, points)

    @property
    def is_kept(self) -> bool:
        """Whether its centre lies among the pixels that were kept."""
        x, y = (self.to_kept @ self.placement)[:2, 2]
        return bool(0 <= x < self.kept.shape[1] and 0 <= y < self.kept.shape[0])

    def coarser(self, height: int) -> "Face":
        """The same face, kept about so many pixels high if it is much higher now."""
        now = math.hypot(*(self.to_kept @ self.placement)[:2, 1])
        factor = min(max(1, round(now / height)), *self.kept.shape)
        rows, columns = (n - n % factor for n in self.kept.shape)
        kept = reduce(self.kept[:rows, :columns], factor)
        return replace(self, kept=kept, to_kept=_to_reduced(factor) @ self.to_kept)

    def seen_in(self, image: Path | NDArray[Any]) -> "Face":
        """The same face, with its image's colours. Given a file, it holds no image in memory."""
        return replace(self, origin=Origin(image, self.origin.box))

    def found_in(self, image: Path | NDArray[Any]) -> "Face":
        """`seen_in`, for a face whose box is only where a search began."""
        return replace(self, origin=Origin(image, None))

    def moved(self, correction: Affine) -> "Face":
        """The face whose point p, in face units, is this one's `correction @ p`."""
        return replace(self, placement=self.placement @ correction)

    def crop(self, to_face: Affine, shape: tuple[int, int]) -> Grey:
        """The crop whose pixel p shows the face at `to_face @ p`."""
        return resample(self.kept, self.to_kept @ self.placement @ to_face, shape)


def cue_of(box: Box | None, points: Points | None) -> Cue:
    if points and len(points) > 4:
        return Cue.POINTS
    return Cue.EYES if points and box is None else Cue.BOX


def _part(pixels: Grey, box: Box) -> Grey:
    x, y, width, height = box
    rows = slice(max(0, math.floor(y)), max(0, math.ceil(y + height)))
    columns = slice(max(0, math.floor(x)), max(0, math.ceil(x + width)))
    return pixels[rows, columns]


def _is_blank(pixels: Grey) -> bool:
    step = max(1, min(pixels.shape) // 64)  # so many rows show the shares well enough
    sample = pixels[::step, ::step]
    return bool(np.mean(sample == np.median(sample)) > MOST_OF_ONE_LEVEL)


def reduce(pixels: NDArray[Any], factor: float) -> Grey:
    small = cv2.resize(
        np.asarray(pixels, float), None, None, 1 / factor, 1 / factor, cv2.INTER_AREA
    )
    return np.asarray(small, np.float32)


def fine_grid(step: float) -> tuple[int, Affine]:
    """Sampling this many times finer, and then averaging, keeps a reduced crop free of aliasing."""
    factor = min(32, max(1, round(step)))
    return factor, _to_reduced(factor)


def _to_reduced(factor: int) -> Affine:
    centring = (1 / factor - 1) / 2
    return similarity(1 / factor, centring, centring)


def resample(pixels: Grey, transform: Affine, shape: tuple[int, int]) -> Grey:
    """The crop whose pixel p shows the image at `transform @ p`. Edges extend outwards."""
    factor, to_coarse = fine_grid(math.hypot(*transform[:2, 0]))
    fine = cv2.warpAffine(
        pixels.astype(float),  # see dfm.features
        (transform @ to_coarse)[:2],
        (shape[1] * factor, shape[0] * factor),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return reduce(fine, factor)
