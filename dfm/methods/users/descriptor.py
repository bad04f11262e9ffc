"""Users' descriptors: any channels, which dfm reduces to the bytes that its solvers compare."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.errors import Fault, InputError, StageFaultError
from dfm.features.pca_sift import sampling_stride
from dfm.features.photometric import unit_exposure
from dfm.features.reduction import Reduction, fit_reduction
from dfm.methods.contracts import MOST_FAULTS, Descriptor, TrainingFaces
from dfm.methods.descriptors.sift import Components, Whitening
from dfm.methods.image_values import Crop, FeatureKind
from dfm.methods.settings import Settings
from dfm.methods.users import calls
from dfm.methods.users.program import Program
from dfm.named_arrays import Arrays

BORDER = 8  # enough for a gradient that is blurred by a deviation of 2 pixels
LEAST_UNIT_CHANNELS = 4  # scaled to unit length, fewer would keep little but their signs
MOST_SAMPLE_VALUES = 2**26  # that a fit holds: 256 MB


class ReductionSettings(Settings):
    components: Components = 30
    whitening: Whitening = 1.0
    length: Literal["auto", "unit", "kept"] = Field(
        "auto",
        description=f"of each pixel's channels; auto is unit for {LEAST_UNIT_CHANNELS} or more",
    )


class UserDescriptor(Descriptor[ReductionSettings]):
    settings_type = ReductionSettings
    program: Program

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(channels=self.settings.components)

    @property
    def border(self) -> int:
        return BORDER if self.program.traits.border is None else self.program.traits.border

    def fit(self, training: TrainingFaces) -> Arrays:
        crops = list(map(unit_exposure, training.crops(self.border)))
        state = self.program.fit(lambda: crops)
        samples = np.concatenate(list(self._samples(crops, state)))
        if not np.ptp(samples, axis=0).any():
            raise InputError(
                f"{self.program.who} returned the same values for every pixel of every training "
                "face; expected channels that vary"
            )
        has_enough = min(samples.shape[1], self.settings.components) >= LEAST_UNIT_CHANNELS
        reduction = fit_reduction(
            samples,
            components=self.settings.components,
            whitening=self.settings.whitening,
            unit_length=self.settings.length == "unit"
            or (self.settings.length == "auto" and has_enough),
        )
        return state | reduction.as_arrays()

    def describe(self, crop: Crop) -> Arrays:
        reduction = Reduction.from_arrays(self.state)
        levels = unit_exposure(crop.with_border(self.border))
        channels = self.program.call(calls.describe, levels, self.border, 1, state=self.state)
        self._check_channels(channels, len(reduction.centre))
        return {self.array: reduction.apply(channels)}

    def _samples(
        self, crops: list[NDArray[np.float32]], state: Arrays
    ) -> Iterator[NDArray[np.float32]]:
        """Some pixels of each crop. A crop that fails is left out, and its image fails later."""
        count, faults = None, 0
        for n, crop in enumerate(crops, 1):
            arguments = crop, self.border, sampling_stride(crop)
            try:
                channels = self.program.call(calls.describe, *arguments, state=state)
                count = count or channels.shape[2]
                self._check_channels(channels, count)
            except StageFaultError as error:
                faults += 1
                if faults == n == min(MOST_FAULTS, len(crops)) or 2 * faults > len(crops) > 2:
                    raise error.fault.as_error("the descriptor cannot be fitted") from None
                continue
            stride = -(-channels.size * len(crops) // MOST_SAMPLE_VALUES)
            yield channels.reshape(-1, count)[::stride].copy()

    def _check_channels(self, channels: NDArray[np.float32], expected: int) -> None:
        if channels.shape[2] != expected:
            what = f"returned {channels.shape[2]} channels; expected {expected}, as for other crops"
            raise StageFaultError(Fault(self.program.who, what, breaks_contract=True))
