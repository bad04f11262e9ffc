"""What a data set means by a face box: the whole head, forehead to chin, or eyes to mouth."""

from collections.abc import Sequence
from functools import cache
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.face import Face
from dfm.faces.framing import Frame, subsample, with_mirror_images
from dfm.faces.head_model import frontal_faces
from dfm.faces.transforms import Affine, similarity
from dfm.features.pca_sift import PcaSift

FACE_HEIGHT = 46
FRAME = Frame(rows=32, columns=28, face_height=FACE_HEIGHT, drop=0.09)
DESCRIPTORS = PcaSift()
STRIDE, REACH = 2, 5
MOST_FACES = 10


def to_face_units(faces: Sequence[Face], scales: NDArray[Any]) -> Affine:
    """The one correction that lays these faces' mean on that of the rendered heads."""
    faces, found = [face.coarser(2 * FACE_HEIGHT) for face in subsample(faces, MOST_FACES)], []
    for scale in scales:
        mean = _mean_sift([face.moved(similarity(scale)) for face in faces], REACH)
        windows = (mean[top:][: len(_reference())] for top in range(2 * REACH + 1))
        # The reference is centred, so the windows need not be.
        likeness = np.array([np.vdot(w, _reference()) / _centred_length(w) for w in windows])
        found.append((likeness.max(), scale, peak(likeness) - REACH))
    _, scale, shift = max(found)
    return similarity(scale) @ similarity(y=STRIDE * shift / FRAME.face_height)


def peak(values: NDArray[Any]) -> float:
    """Where the greatest lies, between the samples."""
    n = int(values.argmax())
    if n in (0, len(values) - 1):
        return n
    before, top, after = map(float, values[n - 1 : n + 2])
    return n + (before - after) / (2 * (before - 2 * top + after))


def _mean_sift(faces: Sequence[Face], reach: int) -> NDArray[np.float64]:
    frame = FRAME.grown(STRIDE * reach, 0)
    crops = (frame.crop(face, DESCRIPTORS.border) for face in with_mirror_images(faces))
    return np.asarray(np.mean([DESCRIPTORS.sift(crop, STRIDE) for crop in crops], 0, float))


def _centred_length(window: NDArray[np.float64]) -> float:
    rows = window.reshape(-1, window.shape[-1])
    sums = np.ones(len(rows)) @ rows
    return sqrt(max(float(np.vdot(rows, rows) - sums @ sums / len(rows)), 1))


@cache
def _reference() -> NDArray[np.float64]:
    mean = _mean_sift(frontal_faces(), 0)
    return np.asarray((mean - mean.mean(axis=(0, 1))) / _centred_length(mean))
