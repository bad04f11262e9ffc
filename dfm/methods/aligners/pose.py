"""The aligner that finds each face's pose, and turns it to the front."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.face import Face
from dfm.faces.head_model import TurnedFace, depth_at
from dfm.faces.posing import find_pose, fit_poses
from dfm.methods.contracts import Aligner
from dfm.methods.image_values import Alignment, Role
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays


class PoseAligner(Aligner[Settings]):
    """Finds every face's pose, and turns it to the front."""

    drop = 0.06  # the default frame then runs from the brows to the chin
    most_training_faces = 64  # a pose takes about 30 ms to find

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return fit_poses(faces)

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment]:
        return [self._align(face) for face in faces]

    def _align(self, face: Face) -> Alignment:
        posed = find_pose(face, self.state)
        frontal = posed.frontal(self.state)
        angles = np.array([posed.pose.yaw, posed.pose.pitch], np.float32)
        return Alignment(frontal.placement, posed.side, pose=angles, lean=frontal.lean)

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
