"""`heuristic`: section 6.2 of Arashloo's thesis."""

from math import ceil

from dfm.methods.pair_values import PairBatch
from dfm.methods.settings import Usage
from dfm.methods.solvers.landmark_start import Start, StartSettings
from dfm.methods.solvers.two_layer import TwoLayerSolver
from dfm.solvers.trws.problem import Level

# Each level's share of the iterations, by its block's side: the coarse levels settle soonest.
EFFORTS = {8: 0.375, 4: 0.375, 2: 0.75, 1: 1}


class Heuristic(TwoLayerSolver[StartSettings]):
    version = 4
    settings_type = StartSettings
    blurs = (20, 15, 5, 0)  # Table 6.1

    @classmethod
    def own_descriptor(cls, settings: StartSettings) -> str | None:
        return settings.descriptor

    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        """Table 6.1: the block and the range halve from level to level."""
        start = Start(batch)
        levels = [
            self.level(
                block=block,
                radius=ceil(start.narrowed(warp_range) * block / 8),
                effort=effort,
                layer=layer if self.layout.features.has_blurred_layers else 0,
            )
            for layer, (block, effort) in enumerate(EFFORTS.items())
        ]
        return start.guided(levels)

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        return self.settings.idle(usage) | super().idle_settings(usage)
