"""The thesis's grey levels."""

from typing import Any

from numpy.typing import NDArray

from dfm.faces.framing import trim
from dfm.features.edges import grey_channel
from dfm.features.photometric import unit_exposure
from dfm.methods.contracts import Descriptor
from dfm.methods.image_values import Crop, FeatureKind
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays


class GreyLevels(Descriptor[Settings]):
    """Grey levels, standardised over the face."""

    array = "grey"
    kind = FeatureKind(channels=1, is_squared=True)

    def describe(self, crop: Crop) -> Arrays:
        levels = grey_channel(unit_exposure(crop.pixels), crop.frame_region)
        return {self.array: trim(levels, crop.border)[None]}

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described
