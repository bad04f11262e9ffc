"""`pixelwise`: the single level that section 6.6.1 of Arashloo's thesis sets against `rgt`."""

from dfm.methods.pair_values import PairBatch
from dfm.methods.solvers.two_layer import TwoLayerSettings, TwoLayerSolver
from dfm.solvers.trws.problem import Level


class Pixelwise(TwoLayerSolver[TwoLayerSettings]):
    """Its energy is that of `rgt`'s last level, over the whole range at once."""

    settings_type = TwoLayerSettings

    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        return [self.level(block=1, radius=warp_range)]
