"""Finding a face in a whole photograph, turned or not, with nothing but the gallery's mean face.

Linear filters for several poses propose places and sizes. The mean face is then warped onto each
proposal, as in alignment, and the one with the best response and fit wins.

No paper gives the constants. They were set by trial, on London's faces pasted onto clutter as in
benchmarks/detection.py.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import cv2
import numpy as np

from dfm.data.geometry import Box
from dfm.data.images import Grey
from dfm.errors import ImageError
from dfm.faces import pose_filters
from dfm.faces.face import Face, reduce
from dfm.faces.framing import extend, picture
from dfm.faces.mean_face import align, fit_alignment
from dfm.named_arrays import Arrays

SCALE_STEP = 1.2  # between the sizes that are searched
CANDIDATES = 12  # proposals that the mean face is warped onto, in each stage
MOST_ELONGATED = 10
FIT_WEIGHT = 40  # a proposal's merit is its response plus this times (1 - its distance)
LEAST_MERIT = 2.75  # scenes without people seldom pass 2.5
# Small faces cost the most to search for. So each stage goes down to a share of the image's
# shorter side, and ends the search if it has found a face of this merit.
STAGES = ((1 / 4, 7), (1 / 8, LEAST_MERIT), (1 / 12, LEAST_MERIT))
SETTLED_SHARE = 0.85  # of the frontal detector's finds are kept: a few are not faces

CASCADE_SIDE = 320  # images are reduced to this for the frontal detector
# Of a forehead-to-chin box, in sides of the frontal detector's square.
CASCADE_HEIGHT = 1.09


class Place(NamedTuple):
    response: float
    x: float  # of the box's centre
    y: float
    height: float

    def is_near(self, other: "Place") -> bool:
        apart = np.hypot(self.x - other.x, self.y - other.y) / other.height
        return apart < 0.25 and 0.8 < self.height / other.height < 1.25


def find_frontal_face(pixels: Grey) -> Face:
    x, y, side, _ = frontal_square(pixels)
    return _face_at(pixels, x + side / 2, y + side / 2, CASCADE_HEIGHT * side)


def frontal_square(pixels: Grey) -> Box:
    """By scikit-image's LBP cascade. Of several faces, the largest."""
    from skimage.data import lbp_frontal_face_cascade_filename
    from skimage.feature import Cascade

    factor = max(1.0, min(pixels.shape) / CASCADE_SIDE)
    small = reduce(pixels, factor)
    side = min(small.shape)
    least = max(24, round(STAGES[-1][0] * side))
    found = Cascade(lbp_frontal_face_cascade_filename()).detect_multi_scale(
        picture(small).astype(np.uint8),
        1.1,
        0.9,
        (least, least),
        (side, side),
    )
    if not found:
        raise ImageError("no frontal face found")
    best = max(found, key=lambda square: square["width"])
    size = factor * best["width"]
    return factor * best["c"], factor * best["r"], size, size


def settle(faces: list[Face]) -> list[Face]:
    """Take the frontal detector's jitter out of some faces, by aligning them to their own mean."""
    if len(faces) < 3:
        return faces
    for _ in range(2):
        faces, _, distances = align(faces, fit_alignment(faces))
    best = np.argsort(distances, kind="stable")[: ceil(SETTLED_SHARE * len(faces))]
    return [faces[n] for n in sorted(best)]


def fit_finder(faces: Sequence[Face]) -> Arrays:
    return fit_alignment(faces) | pose_filters.fit_filters(faces)


def find_face(pixels: Grey, model: Arrays) -> Face:
    best, best_merit = None, -np.inf
    if max(pixels.shape) > MOST_ELONGATED * min(pixels.shape):
        raise ImageError(
            f"the image is over {MOST_ELONGATED} times as long as wide: too long to search"
        )
    height = min(1.1 * len(pixels), 1.5 * pixels.shape[1])
    for share, enough in STAGES:
        places: list[Place] = []
        while height >= max(pose_filters.FRAME.face_height, share * min(pixels.shape)):
            places += _places(pixels, height, model)
            height /= SCALE_STEP
        kept: list[Place] = []
        for place in sorted(places, reverse=True):
            if len(kept) < CANDIDATES and not any(map(place.is_near, kept)):
                kept.append(place)
        if kept:
            faces, _, distances = align([_face_at(pixels, *place[1:]) for place in kept], model)
            merits = [place.response for place in kept] + FIT_WEIGHT * (1 - distances)
            if merits.max() > best_merit:
                best, best_merit = faces[merits.argmax()], merits.max()
        if best is not None and best_merit >= enough:
            return best
    raise ImageError("no face found")


def _face_at(pixels: Grey, x: float, y: float, height: float) -> Face:
    rows, columns = pixels.shape
    x, y = min(max(x, 1), columns - 1), min(max(y, 1), rows - 1)
    return Face.locate(pixels, (x - height / 2, y - height / 2, height, height))


def _places(pixels: Grey, height: float, model: Arrays) -> Iterator[Place]:
    """The likeliest faces of one height."""
    frame, stride = pose_filters.FRAME, pose_filters.STRIDE
    overhang = frame.columns // 4  # how far a face may reach over the image's edge
    scale = height / frame.face_height
    padded = extend(reduce(pixels, scale), overhang + pose_filters.DESCRIPTORS.border)
    responses = pose_filters.respond(pose_filters.describe(padded, model), model)
    best = responses.max(axis=-1)
    peaks = np.argwhere(best == cv2.dilate(best, np.ones((5, 5), np.uint8)))
    for row, column in peaks[np.argsort(-best[tuple(peaks.T)], kind="stable")[:CANDIDATES]]:
        centre = stride * np.array([column, row]) - overhang + [frame.columns / 2, frame.rows / 2]
        x, y = scale * centre + height * pose_filters.box_offset(responses[row, column].argmax())
        yield Place(float(best[row, column]), x, y, height)
