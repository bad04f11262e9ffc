"""PCA-SIFT descriptors of crops: the settings, the fit and the use."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.data.images import Grey
from dfm.features import sift
from dfm.features.pca import Projection, fit_projection
from dfm.features.photometric import remove_shading, unit_exposure
from dfm.methods.base import Arrays, Settings

BAND_PIXELS = 2**15  # described at once: each takes 512 bytes until it is reduced
SAMPLES = 1000  # about as many descriptors of each image go into the PCA


class Descriptors(Settings):
    cell: Annotated[int, Field(ge=2, le=16, multiple_of=2)] = Field(
        2, description="SIFT cell size in pixels; even"
    )
    root_sift: bool = Field(True, description="square-root the histograms instead of clipping")
    shading_sigma: Annotated[float, Field(ge=0, le=32)] = Field(
        1.5, description="take SIFT on the log image less this blur; 0 for the plain image"
    )
    components: Annotated[int, Field(ge=1, le=64)] = Field(30, description="PCA dimensions")
    whitening: Annotated[float, Field(ge=0, le=1)] = Field(
        1.0, description="0 keeps the components' variances, 1 makes them equal"
    )

    @property
    def border(self) -> int:
        """How many pixels of a crop, on each side, get no descriptor."""
        return sift.margin(self.cell)

    def sift(self, crop: Grey, stride: int) -> NDArray[np.float32]:
        return sift.dense_sift(self._levels(crop), self.cell, root=self.root_sift, stride=stride)

    def fit_descriptors(self, crops: Iterable[Grey], prefix: str = "pca") -> Arrays:
        def sample(crop: Grey) -> NDArray[np.float32]:
            return self.sift(crop, max(1, round((crop.size / SAMPLES) ** 0.5)))

        mean, basis = fit_projection(map(sample, crops), self.components, self.whitening)
        return {f"{prefix}_mean": mean, f"{prefix}_basis": basis}

    def describe(
        self, crop: Grey, model: Arrays, prefix: str = "pca", stride: int = 1
    ) -> NDArray[np.int8]:
        """Descriptors (rows, columns, components) of a crop, less its border."""
        projection = Projection(model[f"{prefix}_mean"], model[f"{prefix}_basis"])
        levels, both = self._levels(crop), 2 * self.border
        rows = stride * max(1, BAND_PIXELS // levels.shape[1])
        bands = (levels[top : top + rows + both] for top in range(0, len(levels) - both, rows))
        return np.concatenate(
            [
                projection.apply(sift.dense_sift(b, self.cell, root=self.root_sift, stride=stride))
                for b in bands
            ]
        )

    def _levels(self, crop: Grey) -> Grey:
        levels = unit_exposure(crop)
        return remove_shading(levels, self.shading_sigma) if self.shading_sigma else levels
