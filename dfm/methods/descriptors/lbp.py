"""Local binary patterns, after Tan and Triggs's normalisation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.framing import trim
from dfm.features import lbp
from dfm.features.pca import UNIT
from dfm.features.photometric import tan_triggs, unit_exposure
from dfm.methods.contracts import Descriptor
from dfm.methods.image_values import Crop, FeatureKind
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays

BORDER = 10  # covers the normalisation's wider blur, and the patterns' radius


def _patterns(crop: Crop) -> NDArray[np.uint8]:
    levels = tan_triggs(unit_exposure(crop.pixels))
    return trim(lbp.patterns(levels), crop.border - lbp.RADIUS)


class LbpBits(Descriptor[Settings]):
    """The eight bits of each pixel's local binary pattern, compared by Hamming distance."""

    border = BORDER
    kind = FeatureKind(channels=lbp.NEIGHBOURS)

    def describe(self, crop: Crop) -> Arrays:
        bits = np.unpackbits(_patterns(crop)[..., None], axis=-1).astype(np.int8)
        return {self.array: (2 * bits - 1) * (UNIT // lbp.NEIGHBOURS)}


class LbpCodes(Descriptor[Settings]):
    """Each pixel's uniform pattern by its number, for histograms. No solver can compare these."""

    array = "lbp"
    border = BORDER

    def describe(self, crop: Crop) -> Arrays:
        return {self.array: lbp.CODES[_patterns(crop)]}

    def as_layers(self, described: NDArray[Any]) -> NDArray[Any]:
        return described[:, None, :, :, None]
