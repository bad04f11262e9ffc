"""The default descriptor."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from dfm.features.pca_sift import PcaSift
from dfm.methods.contracts import Descriptor, TrainingFaces
from dfm.methods.image_values import Crop, FeatureKind
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays

Components = Annotated[int, Field(ge=1, le=64, description="PCA dimensions")]
Whitening = Annotated[
    float, Field(ge=0, le=1, description="0 keeps the components' variances, 1 makes them equal")
]


class SiftSettings(Settings):
    cell: Annotated[int, Field(ge=2, le=16, multiple_of=2)] = Field(
        2, description="SIFT cell size in pixels; even"
    )
    root_sift: bool = Field(True, description="square-root the histograms instead of clipping")
    shading_sigma: Annotated[float, Field(ge=0, le=32)] = Field(
        1.5, description="take SIFT on the log image less this blur; 0 for the plain image"
    )
    components: Components = 30
    whitening: Whitening = 1.0


class Sift(Descriptor[SiftSettings]):
    """Upright SIFT at every pixel, reduced by PCA."""

    settings_type = SiftSettings

    @cached_property
    def _sift(self) -> PcaSift:
        return PcaSift(**dict(self.settings))

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(channels=self.settings.components)

    @property
    def border(self) -> int:
        return self._sift.border

    def fit(self, training: TrainingFaces) -> Arrays:
        return self._sift.fit(training.crops(self.border))

    def describe(self, crop: Crop) -> Arrays:
        return {self.array: self._sift.describe(crop.with_border(self.border), self.state)}
