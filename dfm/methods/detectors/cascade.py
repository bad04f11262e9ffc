"""A detector of the Viola-Jones kind, whose loose squares the FOSE paper matched on AR."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.faces.finder import frontal_square
from dfm.faces.transforms import placement_of_box
from dfm.methods.contracts import Detector
from dfm.methods.image_values import Detection
from dfm.methods.settings import Settings


class CascadeDetector(Detector[Settings]):
    """A boosted cascade for frontal faces. Its square is taken as it is."""

    def find(self, pixels: Grey, colours: Path | NDArray[Any]) -> Detection:
        square = frontal_square(pixels)
        return Detection(square, placement_of_box(square), box_is_the_face=True)
