"""The aligners that find each face's pose."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.faces.face import Face
from dfm.faces.framing import Frame
from dfm.faces.head_model import TurnedFace, depth_at
from dfm.faces.posing import appearing_placement, find_pose, fit_poses
from dfm.faces.transforms import Pose
from dfm.methods.contracts import Aligner
from dfm.methods.image_values import Alignment, Role
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays

SURE_FIT = 0.42  # crops of clutter, hair and clothes stay under it; so do dark and covered faces
# Nothing tells a face from a blot if it is tiny, or if much of it lies in deep shadow.
LEAST_JUDGED = 16  # pixels of its height
SHADOWED_SHARE, SHADOW = 1 / 3, 0.1  # of its pixels; of the level that its brightest tenth passes
LEVELS_FRAME = Frame(rows=16, columns=12, face_height=16)


class PoseSettings(Settings):
    require_face: bool = Field(
        True, description="fail a crop that fits badly and in which YuNet sees no face"
    )


class AlignerByPose(Aligner[PoseSettings]):
    settings_type = PoseSettings
    drop = 0.03  # the default frame then runs from the brows to below the mouth
    most_training_faces = 64  # a pose takes about 10 ms to find

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return fit_poses(faces)

    def _frontal(self, face: Face) -> Alignment:
        posed = find_pose(face, self.state)
        frontal = posed.frontal(self.state)
        angles = np.array([posed.pose.yaw, posed.pose.pitch], np.float32)
        fit = np.array(posed.fit, np.float32)
        return Alignment(frontal.placement, posed.side, pose=angles, lean=frontal.lean, fit=fit)

    def doubted(self, face: Face, alignment: Alignment) -> Face | None:
        assert alignment.fit is not None
        if alignment.fit >= SURE_FIT or not (self.settings.require_face and _can_be_judged(face)):
            return None
        return as_it_appears(face, alignment)


class UprightAligner(AlignerByPose):
    """Shifts, scales and rolls every face, and leaves it turned, as cropping by hand would."""

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment]:
        frontal = map(self._frontal, faces)
        return [
            replace(each, placement=as_it_appears(face, each).placement, lean=None)
            for face, each in zip(faces, frontal, strict=True)
        ]


class PoseAligner(AlignerByPose):
    """Turns every face to the front."""

    version = 2
    earlier_drops = MappingProxyType({1: 0.06})

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment]:
        return list(map(self._frontal, faces))

    def show(self, face: Face, alignment: Alignment) -> TurnedFace:
        assert alignment.lean is not None
        return TurnedFace(
            placement=alignment.placement,
            kept=face.kept,
            to_kept=face.to_kept,
            origin=face.origin,
            lean=alignment.lean,
            depth=self.state["depth"],
        )

    def parallax(self, image: Arrays, x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
        depth = depth_at(self.state["depth"], np.nan_to_num(x).ravel(), np.nan_to_num(y).ravel())
        return np.asarray(np.multiply.outer(image["lean"], depth.reshape(np.shape(x))))


def as_it_appears(face: Face, alignment: Alignment) -> Face:
    """Placed, and not turned."""
    if alignment.lean is None:
        return replace(face, placement=alignment.placement)
    assert alignment.pose is not None
    pose = Pose(*alignment.pose.tolist())
    return replace(face, placement=appearing_placement(alignment.placement, pose))


def _can_be_judged(face: Face) -> bool:
    dark, bright = np.quantile(LEVELS_FRAME.crop(face, 0), [SHADOWED_SHARE, 0.9])
    return bool(face.square[3] >= LEAST_JUDGED and dark > SHADOW * bright)
