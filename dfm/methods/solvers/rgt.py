"""`rgt`: sections 6.3 and 6.4 of Arashloo's thesis."""

from math import ceil
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.methods import shapes
from dfm.methods.contracts import TrainingPairs
from dfm.methods.pair_values import PairBatch
from dfm.methods.settings import Usage
from dfm.methods.solvers.landmark_start import Start, StartSettings
from dfm.methods.solvers.two_layer import TwoLayerSolver
from dfm.named_arrays import Arrays
from dfm.scoring.projective import projective_motion
from dfm.solvers.trws.problem import Guide, Level


class RgtSettings(StartSettings):
    label_step: Annotated[int, Field(ge=1, le=8)] = Field(
        2, description="pixels between the labels of the first round"
    )
    prior: bool = Field(True, description="centre the second round on the shape model's estimate")
    prior_radius: Annotated[int, Field(ge=0, le=100)] = Field(
        4, description="the second round's range"
    )
    shape_modes: shapes.Modes = shapes.MODES


class Rgt(TwoLayerSolver[RgtSettings]):
    version = 4
    settings_type = RgtSettings

    @classmethod
    def own_descriptor(cls, settings: RgtSettings) -> str | None:
        return settings.descriptor

    @property
    def uses_prototypes(self) -> bool:
        return self.settings.prior

    def fit(self, training: TrainingPairs) -> Arrays:
        if not self.settings.prior:
            return {}
        return shapes.fit_models(training, self.settings.shape_modes)

    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        settings, start = self.settings, Start(batch)
        first_radius = ceil(start.narrowed(warp_range)) // settings.label_step
        levels = [
            self.level(block=4, radius=first_radius, step=settings.label_step),
            self.level(block=4, radius=settings.prior_radius, guide=self._prior(batch)),
            self.level(block=2, radius=2, effort=0.5),
            self.level(block=1, radius=1, effort=0.6),
        ]
        return start.guided(levels)

    def _prior(self, batch: PairBatch | None) -> Guide | None:
        if batch is None or not self.settings.prior:
            return None
        model = shapes.model_for(batch, self.state)
        if model is None:
            return None

        def plausible(nodes: NDArray[np.int16], part: slice) -> NDArray[Any]:
            expected = projective_motion(nodes) + batch.prototypes(part)
            _, projected = model.measure(nodes - expected)
            return expected + projected

        return plausible

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = self.settings.idle(usage)
        if not self.settings.prior:
            idle["shape_modes"] = "with prior=false"
        if shapes.has_too_few_faces(usage):
            idle |= dict.fromkeys(("prior", "shape_modes"), shapes.WITHOUT_MODEL)
        return idle | super().idle_settings(usage)
