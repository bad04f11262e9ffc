"""Each face's place, size, roll, yaw and pitch, from its likeness to the turned mean face.

No paper gives the constants. They were set by trial, on London's `tune` people and with a look at
Pointing'04 and ORL: see docs/accuracy.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.faces import head_model, views
from dfm.faces.face import Cue, Face
from dfm.faces.framing import Side, subsample, with_mirror_images
from dfm.faces.placing import Search, place
from dfm.faces.transforms import Affine, Pose, similarity
from dfm.faces.views import POSES, Views, centre_of
from dfm.named_arrays import Arrays

MOST_FACES, MOST_BOXES = 24, 12  # that are painted at every pose; that give the boxes' convention
FRONTAL = 20  # degrees of yaw, within which a training face is painted
SHIPPED_WORTH = 3  # the shipped views count as so many training faces
BACKGROUNDS = (0.6, 1.6)  # times a face's mean level
BLEND = 0.07  # poses whose likeness is within about this share of the best are averaged
TURNED = 15  # degrees of yaw, past which only the nearer half of a face is matched
FULL_LIKENESS = 550  # of a face that is the view itself, roughly
PLACES = 10**4  # what is computed in floats is rounded to these, so that all nodes agree


SEARCHES = {
    Cue.POINTS: Search(scales=(0.85, 1, 1.18), reach=(3, 4)),
    Cue.BOX: Search(scales=(0.83, 1, 1.2), reach=(5, 7)),
    Cue.EYES: Search(scales=(1, 1.2, 1.45, 1.75), reach=(3, 6)),  # they close up as a head turns
}
# From boxes of whole heads to boxes of eyes and mouth.
ANY_CONVENTION = Search(
    scales=[1.15**n for n in range(-3, 5)], reach=(7, 7), scale_cost=0, shift_costs=(40, 40)
)


class Posed(NamedTuple):
    face: Face  # placed on the head's pivot, as it appears
    pose: Pose
    fit: float  # its likeness to the nearest view: about 0.25 for no face, and at most about 1

    @property
    def side(self) -> Side:
        if abs(self.pose.yaw) <= TURNED:
            return Side.FULL
        return Side.LEFT if self.pose.yaw > 0 else Side.RIGHT

    def frontal(self, model: Arrays) -> head_model.TurnedFace:
        return head_model.TurnedFace.of(self.face, self.pose, model["depth"])


def appearing_placement(frontal: Affine, pose: Pose) -> Affine:
    """From a `TurnedFace`'s placement, that of the face's visible part."""
    down = frontal[:2, 1] / np.cos(np.radians(pose.pitch))
    height, roll = float(np.hypot(*down)), float(np.arctan2(-down[0], down[1]))
    return similarity(height, frontal[0, 2], frontal[1, 2], roll) @ centre_of(pose)


def shipped_model(convention: NDArray[np.int32]) -> Arrays:
    return views.shipped() | {"convention": convention}


def fit_poses(faces: Sequence[Face]) -> Arrays:
    """The training faces may be in any pose. Frontal ones lend the views their set's look."""
    faces = list(subsample(faces, MOST_FACES))
    model = shipped_model(_convention([face for face in faces if face.cue == Cue.BOX]))
    posed = [find_pose(face, model) for face in faces]
    frontal = [each.face for each in posed if abs(each.pose.yaw) < FRONTAL]
    paints = [head_model.PAINT.crop(face, 0) for face in with_mirror_images(frontal)]
    blended = list(map(views.of_unit_length, model["views"]))
    for n, pose in enumerate(views.PAINTED if frontal else ()):
        crops = (views.painted(p, pose, BACKGROUNDS[k // 2 % 2]) for k, p in enumerate(paints))
        own = len(frontal) * views.mean_view(crops, model)
        blended[n] = views.of_unit_length(own + SHIPPED_WORTH * blended[n])
    return model | {"views": views.rounded(blended)}


def _convention(boxed: Sequence[Face]) -> NDArray[np.int32]:
    """What a data set means by a box: the one scale and shift that lay its faces on the views."""
    correction, shipped = similarity(), Views(views.shipped())
    if boxed:
        faces = subsample(boxed, MOST_BOXES)
        placed = (place(face, shipped, ANY_CONVENTION)[0] for face in faces)
        motions = np.array(
            [np.linalg.solve(a.placement, b.placement) for a, b in zip(faces, placed, strict=True)]
        )
        scale = np.median(np.hypot(motions[:, 0, 0], motions[:, 1, 0]))
        correction = similarity(float(scale), y=float(np.median(motions[:, 1, 2])))
    return np.rint(PLACES * correction).astype(np.int32)


def find_pose(face: Face, model: Arrays) -> Posed:
    start = face
    if face.cue == Cue.BOX:
        start = face.moved(model["convention"] / PLACES)
    elif face.head:
        start = face.moved(centre_of(Pose(face.head.pose.yaw)))
    placed, likeness = place(start, Views(model), SEARCHES[face.cue])
    best = max(float(likeness.max()), 1)
    weights = np.exp((likeness - likeness.max()) / (BLEND * best))
    pose = Pose(*np.average(POSES, axis=0, weights=weights).round(2).tolist())
    to_pivot = np.linalg.inv(centre_of(POSES[likeness.argmax()]))
    return Posed(placed.moved(to_pivot), pose, fit=round(best / FULL_LIKENESS, 3))
