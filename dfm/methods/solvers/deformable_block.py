"""`deformable-block`: chapter 5 of Arashloo's thesis."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.methods.pair_values import PairBatch
from dfm.methods.solvers.two_layer import TwoLayerSettings, TwoLayerSolver
from dfm.scoring.projective import projective_motion
from dfm.solvers.trws.problem import Level

Radius = Annotated[int, Field(ge=0, le=100)]


class DeformableSettings(TwoLayerSettings):
    kept_radius: Radius = Field(8, description="labels kept by pruning, on each side of the best")
    adapted_radius: Radius | Literal["off"] = Field(
        8, description="the second match's range around the transform; off for no second match"
    )


class DeformableBlock(TwoLayerSolver[DeformableSettings]):
    version = 4
    settings_type = DeformableSettings

    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        settings = self.settings
        levels = [self.level(block=4, radius=warp_range)]
        if settings.kept_radius < warp_range:
            levels.append(self.level(block=4, radius=settings.kept_radius))
        if settings.adapted_radius == "off":
            return levels
        bent = self.level(block=4, radius=settings.adapted_radius, guide=_projective, adapted=True)
        return [*levels, bent]


def _projective(nodes: NDArray[np.int16], _: slice) -> NDArray[Any]:
    return projective_motion(nodes, per_pixel=True)
