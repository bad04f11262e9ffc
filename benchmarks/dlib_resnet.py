"""dlib's face recognition network as a dfm solver. It needs dlib and two of its model files.

cd benchmarks
dfm run faces.csv --out run.zarr --solver dlib_resnet:ResNet --set models=FOLDER
"""

from pathlib import Path

import dlib
import numpy as np


class ResNet:
    """A 128-number embedding of the face, aligned by five landmarks."""

    version = 1

    def __init__(self, models="."):
        self.detector = dlib.get_frontal_face_detector()
        self.landmarks = dlib.shape_predictor(
            str(Path(models, "shape_predictor_5_face_landmarks.dat"))
        )
        self.network = dlib.face_recognition_model_v1(
            str(Path(models, "dlib_face_recognition_resnet_model_v1.dat"))
        )

    def prepare(self, photograph):
        x, y, w, h = map(round, photograph.box)
        box = dlib.rectangle(x, y, x + w, y + h)
        # The landmarks were trained on the boxes of dlib's own detector, which misses profiles.
        found = [r for r in self.detector(photograph.rgb, int(h < 160)) if box.contains(r.center())]
        points = self.landmarks(photograph.rgb, found[0] if found else box)
        return np.array(self.network.compute_face_descriptor(photograph.rgb, points))
