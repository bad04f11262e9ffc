"""Each probe's visible side, shift and scale, found once by warping the mean face onto it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.faces.face import Face
from dfm.faces.framing import Frame, Side, with_mirror_images
from dfm.faces.transforms import Affine, similarity
from dfm.features.pca import UNIT, to_unit_length
from dfm.features.pca_sift import PcaSift
from dfm.named_arrays import Arrays
from dfm.solvers.p2dw import warping as p2dw

FRAME = Frame(rows=72, columns=52, face_height=92)
DESCRIPTORS = PcaSift()
STRIDE = 2
# In a three-quarter view the visible half lies a fifth of the face's height from its frontal place.
REACH = 10
WARPING = p2dw.Warping(delta=1, warp_range=REACH, step_penalty=6, column_penalty=6)
# A face counts as turned when one half fits the mean face better by this distance per pixel.
ASYMMETRY = 0.025
SCALES = (0.75, 1.33)  # the least and the most by which a probe is scaled


def fit_alignment(faces: Sequence[Face]) -> Arrays:
    crops = [FRAME.crop(face, DESCRIPTORS.border) for face in with_mirror_images(faces)]
    model = DESCRIPTORS.fit(crops, "alignment")
    total = sum(
        (DESCRIPTORS.describe(crop, model, "alignment", STRIDE) for crop in crops), np.zeros(1)
    )
    return model | {"mean_face": to_unit_length(total)}


class Aligned(NamedTuple):
    faces: list[Face]  # moved, so that their visible sides lie on the mean face's
    sides: NDArray[np.int8]
    distances: NDArray[np.float64]  # per pixel, of the half that fits the mean face better


def align(faces: Sequence[Face], model: Arrays) -> Aligned:
    crops = (FRAME.crop(face, DESCRIPTORS.border + STRIDE * REACH) for face in faces)
    targets = np.stack([DESCRIPTORS.describe(crop, model, "alignment", STRIDE) for crop in crops])
    pairs = np.zeros(len(faces), np.intp), np.arange(len(faces))
    distances, fields = {}, {}
    for side in Side:
        columns = side.columns(model["mean_face"].shape[1])
        template = model["mean_face"][None, :, columns]
        energy, field = p2dw.solve(
            template, targets, pairs, WARPING, origin=(REACH, REACH + columns.start)
        )
        assert field is not None
        distances[side], fields[side] = energy / (template[..., 0].size * UNIT), (field, columns)

    advantage = distances[Side.RIGHT] - distances[Side.LEFT]
    sides = np.select([advantage > ASYMMETRY, advantage < -ASYMMETRY], [Side.LEFT, Side.RIGHT])
    moved = []
    for n, face in enumerate(faces):
        field, columns = fields[Side(sides[n])]
        moved.append(face.moved(_shift_and_scale(field[n], columns)))
    return Aligned(
        moved, sides.astype(np.int8), np.minimum(distances[Side.LEFT], distances[Side.RIGHT])
    )


def _shift_and_scale(field: NDArray[np.int16], columns: slice) -> Affine:
    """The motion of a field in face units. Only heights give the scale: turning narrows a face."""
    y = np.arange(len(field)) - (len(field) - 1) / 2
    scale = np.clip(1 + (y * field[..., 0].mean(axis=1)).sum() / (y * y).sum(), *SCALES)
    centre = np.array([(columns.start + columns.stop - 1) / 2, (len(field) - 1) / 2])
    x, y = STRIDE * (centre * (1 - scale) + field.mean(axis=(0, 1))[::-1])
    return FRAME.to_face @ similarity(scale, x, y) @ np.linalg.inv(FRAME.to_face)
