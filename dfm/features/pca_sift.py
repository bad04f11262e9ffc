"""PCA-SIFT descriptors of crops."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.features import sift
from dfm.features.pca import Projection, fit_projection
from dfm.features.photometric import remove_shading, unit_exposure
from dfm.named_arrays import Arrays

SAMPLES = 1000  # about as many descriptors of each image go into the PCA


def sampling_stride(crop: Grey) -> int:
    return max(1, round((crop.size / SAMPLES) ** 0.5))


@dataclass(frozen=True)
class PcaSift:
    """The defaults are those of the models that find and align faces."""

    cell: int = 2
    root_sift: bool = True
    shading_sigma: float = 1.5
    components: int = 30
    whitening: float = 1.0

    @property
    def border(self) -> int:
        """How many pixels of a crop, on each side, get no descriptor."""
        return sift.margin(self.cell)

    def sift(self, crop: Grey, stride: int) -> NDArray[np.float32]:
        return sift.dense_sift(self._levels(crop), self.cell, root=self.root_sift, stride=stride)

    def fit(self, crops: Iterable[Grey], prefix: str = "pca") -> Arrays:
        def sample(crop: Grey) -> NDArray[np.float32]:
            return self.sift(crop, sampling_stride(crop))

        mean, basis = fit_projection(map(sample, crops), self.components, self.whitening)
        return {f"{prefix}_mean": mean, f"{prefix}_basis": basis}

    def describe(
        self, crop: Grey, model: Arrays, prefix: str = "pca", stride: int = 1
    ) -> NDArray[np.int8]:
        """Descriptors (rows, columns, components) of a crop, less its border."""
        projection = Projection(model[f"{prefix}_mean"], model[f"{prefix}_basis"])
        runs = sift.SiftRuns(self._levels(crop), self.cell, root=self.root_sift, stride=stride)
        (rows, columns), components = runs.shape, projection.basis.shape[1]
        lines = np.empty((rows, runs.line * components), np.int8)
        projection.apply(runs, out=lines.reshape(-1, components))
        return lines[:, : columns * components].copy().reshape(rows, columns, components)

    def _levels(self, crop: Grey) -> Grey:
        levels = unit_exposure(crop)
        return remove_shading(levels, self.shading_sigma) if self.shading_sigma else levels
