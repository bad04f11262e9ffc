"""The sparse face model's points, from which a dense solver can start."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.face import Cue
from dfm.faces.head_model import TurnedFace
from dfm.faces.landmarks.search import find_landmarks
from dfm.faces.landmarks.training import fit_landmarks
from dfm.faces.posing import PLACES, find_pose
from dfm.faces.transforms import transform_points
from dfm.methods.contracts import Descriptor, TrainingFaces
from dfm.methods.image_values import Crop
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays
from dfm.scoring.projective import NODE


class Landmarks(Descriptor[Settings]):
    """The points in the image, and how far each node of the mean face lies off in the frame."""

    version = 2
    array = "deformation"
    depends_on_crop = False
    needs_face = True

    def fit(self, training: TrainingFaces) -> Arrays:
        return fit_landmarks(training.found())

    def describe(self, crop: Crop) -> Arrays:
        model, frame, face = self.state, crop.aligned.frame, crop.aligned.face
        rows, columns = (
            np.arange(0, n, NODE) + (NODE - 1) / 2 for n in (frame.rows, frame.columns)
        )
        nodes = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
        if isinstance(face, TurnedFace):
            located = find_landmarks(face, model)
            carried = located.carry(transform_points(frame.to_face, nodes), model)
            in_frame = transform_points(np.linalg.inv(frame.to_face), carried)
        else:
            located = find_landmarks(find_pose(crop.aligned.found, model).frontal(model), model)
            is_boxed = crop.aligned.found.cue == Cue.BOX
            convention = model["convention"] / PLACES if is_boxed else np.eye(3)
            to_face = np.linalg.inv(convention) @ frame.to_face
            in_image = located.face.project(located.carry(transform_points(to_face, nodes), model))
            in_frame = transform_points(np.linalg.inv(frame.transform(face)), in_image)
        deformation = (in_frame - nodes)[:, ::-1].reshape(len(rows), len(columns), 2)
        return {
            "landmarks": located.in_image.astype(np.float32),
            self.array: deformation.round(2).astype(np.float32),
        }

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described
