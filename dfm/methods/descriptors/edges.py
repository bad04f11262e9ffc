"""The thesis's edge maps."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.faces.framing import trim
from dfm.features.edges import edge_maps
from dfm.features.photometric import unit_exposure
from dfm.methods.contracts import Descriptor
from dfm.methods.image_values import Crop, FeatureKind
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays


class EdgeSettings(Settings):
    weak_edge: Annotated[float, Field(ge=0, le=1)] = Field(
        0.05, description="edge responses below this are 0"
    )


class Edges(Descriptor[EdgeSettings]):
    """Sobel responses down and across."""

    settings_type = EdgeSettings
    array = "edges"
    border = 10  # covers Sobel after the widest blur, whose deviation is 2.2 pixels
    kind = FeatureKind(channels=2, is_squared=True, has_blurred_layers=True)

    def describe(self, crop: Crop) -> Arrays:
        levels = unit_exposure(crop.pixels)
        layers = [
            edge_maps(levels, crop.frame_region, weak=self.settings.weak_edge, filter_order=order)
            for order in crop.blurs
        ]
        return {self.array: np.stack([trim(layer, crop.border) for layer in layers])}

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described
