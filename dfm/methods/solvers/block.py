"""`block`: chapter 4 of Arashloo's thesis."""

from typing import Annotated

from pydantic import Field

from dfm.methods.pair_values import PairBatch
from dfm.methods.settings import Usage, rounded_away
from dfm.methods.solvers.two_layer import TwoLayerSettings, TwoLayerSolver
from dfm.solvers.trws.problem import Level


class BlockSettings(TwoLayerSettings):
    jump_cost: Annotated[float, Field(ge=0, le=6)] = Field(
        4.0, description="c_g, per pixel of a block's side; smoothness is c_s"
    )


class Block(TwoLayerSolver[BlockSettings]):
    version = 3
    settings_type = BlockSettings

    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        return [self.level(block=4, radius=warp_range, jump=4 * self.cost(self.settings.jump_cost))]

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, ("jump_cost",), self.cost_unit)
        return idle | super().idle_settings(usage)
