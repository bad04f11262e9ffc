"""What every method keeps of each image, for figures and for the way back to its file."""

import numpy as np

from dfm.faces.framing import picture, trim
from dfm.methods.contracts import Descriptor
from dfm.methods.image_values import Crop
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays


class Picture(Descriptor[Settings]):
    """The crop in levels of 0..255, its alignment, and the transform from the frame to the file."""

    array = "picture"

    def describe(self, crop: Crop) -> Arrays:
        shown = {self.array: picture(trim(crop.pixels, crop.border + crop.context))}
        if crop.source is None:
            return shown | {"transform": np.eye(3)}
        alignment = crop.source.alignment.as_arrays()
        del alignment["placement"]
        return shown | alignment | {"transform": crop.source.frame.transform(crop.source.face)}
