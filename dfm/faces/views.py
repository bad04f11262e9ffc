"""The mean face as it looks in each of some poses, and a face's likeness to those views.

A view is compared in patches, each of which may move a little, since no face has the mean's shape.
`views.npz` has the views and the mean depth of 51 people of the Face Research Lab London Set
(DeBruine and Jones 2017, CC BY 4.0). scripts/fit_views.py makes it.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces import head_model
from dfm.faces.face import Face
from dfm.faces.framing import Frame
from dfm.faces.transforms import Affine, Pose, similarity
from dfm.features.pca_sift import PcaSift
from dfm.named_arrays import Arrays
from dfm.solvers.simd.products import Twins, padded, products, twins

FILE = Path(__file__).with_name("views.npz")
FRAME = Frame(rows=36, columns=32, face_height=48, drop=0.09)
DESCRIPTORS = PcaSift(components=24)
STRIDE = 2
CELL = STRIDE / FRAME.face_height  # from one descriptor to the next, in face units
PATCH_ROWS, PATCH_COLUMNS = 6, 4  # in descriptors: about an eye with its brow
ROWS, COLUMNS = FRAME.rows // STRIDE, FRAME.columns // STRIDE
CORNERS = list(product(range(0, ROWS, PATCH_ROWS), range(0, COLUMNS, PATCH_COLUMNS)))
# (x, y) of each patch's centre from the frame's, in face units.
PATCH_CENTRES = CELL * (
    np.fliplr(CORNERS) - np.array([COLUMNS - PATCH_COLUMNS, ROWS - PATCH_ROWS]) / 2
)
PAINTED = [Pose(yaw, pitch) for yaw in (0, -25, 25, -45, 45, -65, 65) for pitch in (0, -20, 20)]
PROFILES = [Pose(-80), Pose(80)]  # a painted head's nose and cheek look too unlike a real one's
POSES = [*PAINTED, *PROFILES]
# A view is centred so far behind the pivot, which keeps it on the cheek, as a turned face's box is.
BEHIND_PIVOT = 0.16


@cache
def shipped() -> Arrays:
    """`pose_mean` and `pose_basis` reduce descriptors, `views` go with `POSES`, and `depth`."""
    with np.load(FILE) as arrays:
        return dict(arrays)


def centre_of(pose: Pose) -> Affine:
    """From a view's face units to those about the pivot."""
    return similarity(1, *(-BEHIND_PIVOT * pose.rotation()[:2, 2]).round(6))


def describe(crop: Grey, model: Arrays) -> NDArray[np.int8]:
    return DESCRIPTORS.describe(crop, model, "pose", STRIDE)


def describe_face(face: Face, model: Arrays, reach: Sequence[int] = (0, 0)) -> NDArray[np.int8]:
    """With so many more descriptors on each side, down and across."""
    frame = FRAME.grown(STRIDE * reach[0], STRIDE * reach[1])
    return describe(frame.crop(face, DESCRIPTORS.border), model)


def painted(paint: Grey, pose: Pose, background: float) -> Grey:
    pivot = head_model.PIVOT - BEHIND_PIVOT
    return head_model.turn(paint, pose, FRAME, DESCRIPTORS.border, background, pivot)


def mean_view(crops: Iterable[Grey], model: Arrays) -> NDArray[np.float64]:
    return of_unit_length(np.mean([describe(crop, model) for crop in crops], axis=0))


def of_unit_length(view: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(view / max(float(np.sqrt(np.square(view, dtype=float).sum())), 1e-9))


def rounded(views: Sequence[NDArray[Any]]) -> NDArray[np.int8]:
    return np.asarray(np.rint(127 * np.array(views) / np.abs(views).max()), np.int8)


class Views:
    """A model's views, ready to be compared."""

    def __init__(self, model: Arrays) -> None:
        self._model = model
        filters = model["views"].astype(np.float32)
        squares = np.square(filters).sum(axis=(2, 3)).sum(axis=1, dtype=float)
        self._lengths = np.maximum(np.sqrt(squares), 1)
        self._patches = [self._patch(model["views"], y, x) for y, x in CORNERS]

    @staticmethod
    def _patch(views: NDArray[np.int8], y: int, x: int) -> Twins:
        """(place in the patch, view)."""
        own = twins(views[:, y : y + PATCH_ROWS, x : x + PATCH_COLUMNS]).reshape(len(views), -1)
        table = np.zeros((own.shape[1], padded(len(views))), np.int32)
        table[:, : len(views)] = own.T
        return table

    def likeness(self, face: Face, reach: Sequence[int]) -> NDArray[np.float64]:
        """(patch, y, x, view), for patches moved by up to `reach` descriptors down and across."""
        described = twins(describe_face(face, self._model, reach))
        places = np.arange(described.size).reshape(described.shape)
        rows, columns = 2 * reach[0] + 1, 2 * reach[1] + 1
        starts, offsets = places[:rows, :columns, 0], places[:PATCH_ROWS, :PATCH_COLUMNS]
        values, starts, offsets = described.ravel(), starts.ravel(), offsets.ravel()
        sums = [
            products(values[places[y, x, 0] :], starts, offsets, patch)
            for (y, x), patch in zip(CORNERS, self._patches, strict=True)
        ]
        by_place = np.reshape(sums, (len(CORNERS), rows, columns, -1))
        return np.asarray(by_place[..., : len(self._lengths)] / self._lengths)


def peak(values: NDArray[Any]) -> float:
    """Where the greatest lies, between the samples."""
    n = int(values.argmax())
    if n in (0, len(values) - 1):
        return n
    before, top, after = map(float, values[n - 1 : n + 2])
    return n + (before - after) / (2 * (before - 2 * top + after))


def about_centre(face: Face, change: Affine) -> Face:
    return face.moved(similarity(y=FRAME.drop) @ change @ similarity(y=-FRAME.drop))
