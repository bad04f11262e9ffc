"""Faces and their five points by the YuNet network (Wu, Peng and Yu 2023), as OpenCV runs it."""

import threading
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.errors import ImageError, InputError
from dfm.faces.face import Face, reduce
from dfm.faces.framing import Frame, picture
from dfm.faces.transforms import Affine, similarity, transform_points

LEAST_CONFIDENCE = 0.4  # with which every profile of London and Pointing'04 is still found
SURE = 0.8  # a face of less does not end the search, and does not count as a second one
# An image's longer side is reduced to each in turn, until a face is found. The network sees faces
# from about 10 to 300 pixels, and its time grows with the area.
SIDES = (192, 640, 1920)
LEAST_FOR_SIDE = {640: 97, 1920: 1280}  # a smaller image shows nothing new at that side
UPRIGHT = 0.87  # which 98% of upright faces reach; with less, the picture may lie on its side
PADDING = 0.15  # of that side, around the image: a face that fills its image is missed without
STRIDE = 32  # of the network's coarsest layer
# The main face is then looked at alone, upright and at one size, since its points are better so.
CLOSE_SIDE, CLOSE_HEIGHT = 160, 88
CLOSE_ENOUGH = (66, 117)  # a clear face that was seen within a third of that height is left alone
# How far from the image's centre, in its longer side, a face has to be twice as high to be chosen.
OFF_CENTRE = 0.25
PLACES = 8  # of a pixel: coarse enough that most CPUs' sums give the same points

# The second look at a doubtful crop. No crop of clutter or noise reached this confidence.
GLIMPSE = 0.1
GLIMPSE_FRAME = Frame(rows=128, columns=128, face_height=72)
GLIMPSE_OFFSET, GLIMPSE_SIZES = 0.45, (0.6, 1.8)  # of a face that counts, in the crop's face units


class Found(NamedTuple):
    points: NDArray[np.float64]  # (5, 2)
    centre: NDArray[np.float64]
    height: float
    confidence: float
    seen_height: float  # in the network's pixels


class Yunet:
    def __init__(self, weights: bytes) -> None:
        self._weights, self._own = np.frombuffer(weights, np.uint8), threading.local()

    def main_face(self, pixels: Grey) -> tuple[Found, int]:
        """The large, central one, and how many faces there are."""
        levels = (pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))
        found = self._in_whole(levels, SIDES[0])
        if turns := self._quarter_turns(levels, _confidence(found)):
            turned = np.ascontiguousarray(np.rot90(levels, turns))
            main, count = self._main_among(turned, self._in_whole(turned, SIDES[0]))
            return _turned_back(main, turns, levels.shape), count
        for side in SIDES[1:]:
            if _confidence(found) >= SURE or max(levels.shape) < LEAST_FOR_SIDE[side]:
                break
            # Enlarging is slow, and helps only with faces that are too small to be seen at all.
            found += self._in_whole(levels, min(side, max(levels.shape)) if found else side)
        if not found:
            raise ImageError("no face found")
        return self._main_among(levels, found)

    def _quarter_turns(self, levels: Grey, as_it_is: float) -> int:
        """Anticlockwise, that stand the picture upright."""
        if as_it_is >= UPRIGHT:
            return 0
        small = reduce(levels, min(max(1, max(levels.shape) // SIDES[0]), *levels.shape))
        turned = (np.ascontiguousarray(np.rot90(small, turns)) for turns in (1, 2, 3))
        confidences = [as_it_is, *(_confidence(self._in_whole(each, SIDES[0])) for each in turned)]
        return int(np.argmax(confidences)) if max(confidences) >= SURE else 0

    def _main_among(self, levels: Grey, found: list[Found]) -> tuple[Found, int]:
        sure = [face for face in found if face.confidence >= SURE]
        middle = (np.array(levels.shape[::-1]) - 1) / 2

        def prominence(face: Found) -> float:
            away = np.hypot(*(face.centre - middle)) / max(levels.shape)
            return float(face.height / (1 + (away / OFF_CENTRE) ** 2))

        main = max(sure, key=prominence) if sure else max(found, key=lambda face: face.confidence)
        return self._close_up(levels, main), max(1, len(sure))

    def glimpses(self, face: Face) -> bool:
        """Whether anything like a face lies about there. Dark and noisy ones need evening out."""
        plain = picture(GLIMPSE_FRAME.crop(face, 0)).astype(np.uint8)
        evened = cv2.equalizeHist(cv2.GaussianBlur(plain, (0, 0), 1))
        middle, height = (len(plain) - 1) / 2, GLIMPSE_FRAME.face_height
        centred = similarity(1, middle, middle)
        return any(
            np.hypot(*(found.centre - middle)) < GLIMPSE_OFFSET * height
            and GLIMPSE_SIZES[0] < found.height / height < GLIMPSE_SIZES[1]
            for levels in (plain, evened)
            for found in self._detect(levels.astype(np.float32), centred, plain.shape, GLIMPSE)
        )

    def _in_whole(self, levels: Grey, side: int) -> list[Found]:
        scale = max(levels.shape) / side
        rows, columns = (
            STRIDE * round((length / scale + 2 * PADDING * side) / STRIDE + 0.5)
            for length in levels.shape
        )
        centre = similarity(scale, (levels.shape[1] - 1) / 2, (levels.shape[0] - 1) / 2)
        return self._detect(levels, centre, (rows, columns))

    def _close_up(self, levels: Grey, face: Found) -> Found:
        if face.confidence >= UPRIGHT and CLOSE_ENOUGH[0] <= face.seen_height <= CLOSE_ENOUGH[1]:
            return face
        around = similarity(face.height / CLOSE_HEIGHT, *face.centre)
        again = self._detect(levels, around, (CLOSE_SIDE, CLOSE_SIDE))
        near = [f for f in again if np.hypot(*(f.centre - face.centre)) < face.height / 4]
        return max(near, key=lambda each: each.confidence, default=face)

    def _detect(
        self, levels: Grey, centred: Affine, shape: tuple[int, int], least: float = LEAST_CONFIDENCE
    ) -> list[Found]:
        """`centred` leads to the image from a canvas whose origin is its middle."""
        to_image = centred @ similarity(x=(1 - shape[1]) / 2, y=(1 - shape[0]) / 2)
        canvas = _canvas(levels, to_image, shape)
        network = self._network(shape)
        network.setScoreThreshold(least)
        _, rows = network.detect(cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR))
        found = []
        for row in () if rows is None else rows.astype(float):
            box, points = np.rint(row[:4] * PLACES) / PLACES, np.rint(row[4:14] * PLACES) / PLACES
            face = Found(
                points=transform_points(to_image, points.reshape(5, 2)),
                centre=transform_points(to_image, box[:2] + box[2:] / 2),
                height=float(box[3] * to_image[1, 1]),
                confidence=round(float(row[14]), 2),
                seen_height=float(box[3]),
            )
            is_inside = (face.centre >= 0).all() and (face.centre < levels.shape[::-1]).all()
            if is_inside and face.height > 0:
                found.append(face)
        return found

    def _network(self, shape: tuple[int, int]) -> Any:
        """One for each thread and shape, since a new shape makes OpenCV plan the network again."""
        networks = vars(self._own).setdefault("networks", {})
        if shape not in networks:
            level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
            try:
                no_config = np.zeros(0, np.uint8)
                networks[shape] = cv2.FaceDetectorYN.create(
                    "onnx", self._weights, no_config, shape[::-1]
                )
            finally:
                cv2.utils.logging.setLogLevel(level)
        return networks[shape]

    def check(self, name: str) -> None:
        try:
            self._network((STRIDE, STRIDE)).detect(np.zeros((STRIDE, STRIDE, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"{name} is not a YuNet model that this OpenCV can run") from error


def _confidence(found: list[Found]) -> float:
    return max((face.confidence for face in found), default=0.0)


def _turned_back(face: Found, turns: int, shape: tuple[int, ...]) -> Found:
    """From the picture that `np.rot90` made, to the one of this shape."""
    middle = (np.array(shape[::-1]) - 1) / 2
    x, y = middle[::-1] if turns % 2 else middle
    turn = similarity(1, middle[0], middle[1], turns * np.pi / 2)
    back = (turn @ similarity(x=-x, y=-y)).round(6)
    return face._replace(
        points=transform_points(back, face.points), centre=transform_points(back, face.centre)
    )


def _canvas(levels: Grey, to_image: Affine, shape: tuple[int, int]) -> NDArray[np.uint8]:
    """Black beyond the image. Whole factors are taken out first, which is quick and alias-free."""
    factor = min(max(1, int(to_image[1, 1])), *levels.shape)
    rows, columns = (length // factor for length in levels.shape)
    small = cv2.resize(
        levels[: rows * factor, : columns * factor], (columns, rows), interpolation=cv2.INTER_AREA
    )
    to_small = similarity(1 / factor, *[(1 / factor - 1) / 2] * 2) @ to_image
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.rint(cv2.warpAffine(small, to_small[:2], shape[::-1], flags=flags)).astype(np.uint8)
