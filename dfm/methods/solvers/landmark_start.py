"""Starting a schedule of levels from the displacements that two faces' landmarks suggest."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.methods.pair_values import PairBatch
from dfm.methods.settings import Usage
from dfm.methods.solvers.two_layer import TwoLayerSettings
from dfm.scoring.projective import NODE
from dfm.solvers.simd.device import active
from dfm.solvers.trws.problem import Level

NARROWED = 0.4  # of the range: 14 pixels at the thesis's size, well above a landmark's error


class StartSettings(TwoLayerSettings):
    init: Literal["none", "landmarks"] = Field(
        "none", description="landmarks: start from the sparse model's points, and search narrowly"
    )

    @property
    def descriptor(self) -> str | None:
        return "landmarks" if self.init == "landmarks" else None

    def idle(self, usage: Usage) -> dict[str, str]:
        return {"init": "on whole images"} if usage.whole_images else {}


@dataclass(frozen=True)
class Start:
    """Of a batch whose images may have no landmarks."""

    batch: PairBatch | None

    @property
    def _deformations(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if self.batch is None:
            return None
        own, other = self.batch.templates.solver_extras, self.batch.targets.solver_extras
        return None if own is None or other is None else (own, other)

    def narrowed(self, warp_range: int) -> float:
        return warp_range if self._deformations is None else warp_range * NARROWED

    def guided(self, levels: list[Level]) -> list[Level]:
        """With the first level's windows about the start."""
        if self.batch is None or self._deformations is None:
            return levels
        device, batch, stride = active(), self.batch, levels[0].block // NODE
        nodes = device.put(np.arange(batch.columns.start, batch.columns.stop, NODE) // NODE)
        own, other = (device.put(each).take(nodes, axis=2) for each in self._deformations)

        def guide(_: NDArray[np.int16], part: slice) -> NDArray[Any]:
            templates, targets = map(device.put, batch.indices(part))
            return (other[targets] - own[templates])[:, ::stride, ::stride]

        return [replace(levels[0], guide=guide), *levels[1:]]
