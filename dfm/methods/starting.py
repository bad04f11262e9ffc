"""Two-layer matchers that can start from landmarks, which are found once for each image."""

from collections.abc import Sequence
from typing import Literal, TypeVar

import numpy as np
from pydantic import Field

from dfm.faces.face import Face, transform_points
from dfm.faces.head_model import TurnedFace
from dfm.faces.landmarks.search import find_landmarks
from dfm.faces.landmarks.training import fit_landmarks
from dfm.faces.posing import PLACES, find_pose
from dfm.methods.base import Arrays, Role, stack
from dfm.methods.two_layer import TwoLayerMethod
from dfm.methods.two_layer_settings import TwoLayerSettings
from dfm.scoring.projective import NODE


class StartSettings(TwoLayerSettings):
    init: Literal["none", "landmarks"] = Field(
        "none", description="landmarks: start from the sparse model's points, and search narrowly"
    )


Own = TypeVar("Own", bound=StartSettings)


class StartedMethod(TwoLayerMethod[Own]):
    def fit(self, faces: Sequence[Face]) -> Arrays:
        model = super().fit(faces)
        if self.settings.init == "landmarks":
            model |= fit_landmarks(faces, model if "views" in model else None)
        return model

    def place(
        self, faces: Sequence[Face], role: Role, model: Arrays
    ) -> tuple[Sequence[Face], Arrays]:
        placed, found = super().place(faces, role, model)
        if "landmark_mean" in model:
            found |= stack(
                [self._landmarks(*both, model) for both in zip(faces, placed, strict=True)]
            )
        return placed, found

    def _landmarks(self, face: Face, placed: Face, model: Arrays) -> Arrays:
        """The points in the image, and how far each node of the mean face lies off in the crop."""
        rows, columns = (np.arange(0, n, NODE) + (NODE - 1) / 2 for n in self.field_shape)
        nodes = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
        if isinstance(placed, TurnedFace):
            located = find_landmarks(placed, model)
            carried = located.carry(transform_points(self.frame.to_face, nodes), model)
            in_crop = transform_points(np.linalg.inv(self.frame.to_face), carried)
        else:
            located = find_landmarks(find_pose(face, model).frontal(model), model)
            to_face = np.linalg.inv(model["convention"] / PLACES) @ self.frame.to_face
            in_image = located.face.project(located.carry(transform_points(to_face, nodes), model))
            in_crop = transform_points(np.linalg.inv(self.frame.transform(placed)), in_image)
        deformation = (in_crop - nodes)[:, ::-1].reshape(len(rows), len(columns), 2)
        return {
            "landmarks": located.in_image.astype(np.float32),
            "deformation": deformation.round(2).astype(np.float32),
        }
