"""Each face's place, size, roll, yaw and pitch, from its likeness to the turned mean face.

The model comes from frontal training faces alone. All likenesses are sums of whole numbers, which
BLAS gives exactly.

No paper gives the constants. They were set by trial, on London's `tune` people and with a look at
Pointing'04 and ORL: see docs/accuracy.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.faces import head_model
from dfm.faces.box_calibration import peak, to_face_units
from dfm.faces.face import Face
from dfm.faces.framing import Frame, Side, subsample, with_mirror_images
from dfm.faces.transforms import Affine, Pose, similarity
from dfm.features.correlation import correlate
from dfm.features.pca_sift import PcaSift
from dfm.named_arrays import Arrays

FRAME = Frame(rows=36, columns=32, face_height=48, drop=0.09)
DESCRIPTORS = PcaSift(components=24)
STRIDE = 2
POSES = [
    *(Pose(yaw, pitch) for yaw in (0, -25, 25, -45, 45, -65, 65) for pitch in (0, -20, 20)),
    *(Pose(yaw) for yaw in (-85, 85)),
]
MOST_FACES = 24  # each is painted at every pose
BACKGROUNDS = (0.6, 1.6)  # times a face's mean level
# Sizes of a face over its box: from boxes of whole heads to boxes of eyes and mouth.
CONVENTIONS, FINER_CONVENTIONS = 1.07 ** np.arange(-7, 9), 1.03 ** np.arange(-4, 5)

SEARCHED_HEIGHT = 96  # pixels of a face that its many crops are taken from
SCALES = (0.8, 0.9, 1.0, 1.11, 1.24)
# In descriptors, down and across: a turned face lies off its box's centre.
REACH = np.array([6, 10])
# What a likeness loses for the squares of a log scale, and of shifts down and across.
SCALE_COST, SHIFT_COSTS = 300, np.array([150, 40])
ROLL_STEP, SCALE_STEP = 0.1, 1.06  # between the three tries that refine each; roll in radians
BLEND = 0.04  # poses whose likeness is within about this share of the best are averaged
TURNED = 15  # degrees of yaw, past which only the nearer half of a face is matched
PLACES = 10**4  # what is computed in floats is rounded to these, so that all nodes agree


class Posed(NamedTuple):
    face: Face  # placed on the head's pivot, as it appears
    pose: Pose

    @property
    def side(self) -> Side:
        if abs(self.pose.yaw) <= TURNED:
            return Side.FULL
        return Side.LEFT if self.pose.yaw > 0 else Side.RIGHT

    def frontal(self, model: Arrays) -> head_model.TurnedFace:
        return head_model.TurnedFace.of(self.face, self.pose, model["depth"])


def fit_poses(faces: Sequence[Face]) -> Arrays:
    first = to_face_units(faces, CONVENTIONS)
    boxed = settled = [face.moved(first) for face in subsample(faces, MOST_FACES)]
    for _ in range(2 if len(faces) > 1 else 0):  # the mean sharpens as the faces settle on it
        frontal = _fit_views(settled, POSES[:1])
        settled = [_place(face, frontal)[0] for face in boxed]
    second = to_face_units(settled, FINER_CONVENTIONS)
    return _fit_views([face.moved(second) for face in settled], POSES) | {
        "convention": np.rint(PLACES * first @ second).astype(np.int32),
        "depth": head_model.average_depth(),
    }


def find_pose(face: Face, model: Arrays) -> Posed:
    placed, likeness = _place(face.moved(model["convention"] / PLACES), model)
    weights = np.exp((likeness - likeness.max()) / (BLEND * max(likeness.max(), 1)))
    return Posed(placed, Pose(*np.average(POSES, axis=0, weights=weights).round(2)))


def _fit_views(faces: Sequence[Face], poses: Sequence[Pose]) -> Arrays:
    faces, border = with_mirror_images(faces), DESCRIPTORS.border
    model = DESCRIPTORS.fit((FRAME.crop(face, border) for face in faces), "pose")
    paints = [head_model.PAINT.crop(face, 0) for face in faces]

    def view(pose: Pose) -> NDArray[Any]:
        crops = (
            head_model.turn(paint, pose, FRAME, border, BACKGROUNDS[n // 2 % 2])
            for n, paint in enumerate(paints)
        )
        return np.asarray(
            np.mean([DESCRIPTORS.describe(c, model, "pose", STRIDE) for c in crops], 0)
        )

    views = np.array([view(pose) for pose in poses])
    return model | {"views": np.rint(127 * views / max(np.abs(views).max(), 1)).astype(np.int8)}


def _place(face: Face, model: Arrays) -> tuple[Face, NDArray[np.float64]]:
    """The face moved onto the view that it is most like, and then its likeness to each view."""
    views = model["views"].astype(np.float32)
    lengths = np.maximum(np.sqrt(np.square(views).sum(axis=(2, 3)).sum(axis=1, dtype=float)), 1)

    def likeness(face: Face, reach: Any = (0, 0)) -> NDArray[np.float64]:
        crop = FRAME.grown(*STRIDE * np.array(reach)).crop(face, DESCRIPTORS.border)
        described = DESCRIPTORS.describe(crop, model, "pose", STRIDE)
        return np.asarray(correlate(described, views) / lengths)

    original, face = face, face.coarser(SEARCHED_HEIGHT)
    cell, found = STRIDE / FRAME.face_height, []
    shifts = cell * (np.moveaxis(np.indices(tuple(2 * REACH + 1)), 0, -1) - REACH)
    for scale in SCALES:
        scaled = face.moved(similarity(scale))
        merit = likeness(scaled, REACH) - (SHIFT_COSTS * shifts**2).sum(axis=-1, keepdims=True)
        y, x, view = np.unravel_index(merit.argmax(), merit.shape)
        down, across = cell * ([peak(merit[:, x, view]), peak(merit[y, :, view])] - REACH)
        best = merit.max() - SCALE_COST * np.log(scale) ** 2
        found.append((best, int(view), scaled.moved(similarity(1, across, down))))
    _, nearest, placed = max(found, key=lambda candidate: candidate[0])

    changes: tuple[Callable[[float], Affine], ...] = (
        lambda steps: similarity(angle=ROLL_STEP * steps),
        lambda steps: similarity(SCALE_STEP**steps),
    )
    for change in changes:
        tried = [likeness(_about_centre(placed, change(n)))[0, 0, nearest] for n in (-1, 0, 1)]
        bend = tried[0] - 2 * tried[1] + tried[2]
        steps = (tried[0] - tried[2]) / (2 * bend) if bend < 0 else np.sign(tried[2] - tried[0])
        placed = _about_centre(placed, change(np.clip(steps, -1.5, 1.5)))
    return replace(original, placement=placed.placement), likeness(placed)[0, 0]


def _about_centre(face: Face, change: Affine) -> Face:
    return face.moved(similarity(y=FRAME.drop) @ change @ similarity(y=-FRAME.drop))
