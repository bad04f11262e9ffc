"""The detector that needs no download: it learns from the training faces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.finder import find_face, find_frontal_face, fit_finder, settle
from dfm.faces.framing import subsample
from dfm.methods.contracts import Detector, Search
from dfm.methods.image_values import Detection, SourceImage
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays

ENOUGH_PLACED = 8  # with this many faces placed by the user, none is searched for in order to fit
MOST_SEARCHED = 48  # more would slow the fit without changing a mean face much


class MeanFaceDetector(Detector[Settings]):
    """Filters for several poses, made from the training faces."""

    finds_training_faces = (
        False  # it finds turned faces too, and the later stages want frontal ones
    )

    def first_faces(
        self, placed: int, unplaced: Sequence[SourceImage], search: Search
    ) -> list[Face]:
        if placed >= ENOUGH_PLACED or not unplaced:
            return []
        return settle(search(subsample(unplaced, MOST_SEARCHED), find_frontal_face))

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return fit_finder(faces)

    def find(self, pixels: Grey, colours: Path | NDArray[Any]) -> Detection:
        face = find_face(pixels, self.state)
        assert face.origin.box is not None
        return Detection(face.origin.box, face.placement)
