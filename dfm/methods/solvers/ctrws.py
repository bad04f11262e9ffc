"""`ctrw-s`: the rival of the FOSE paper's Table 1, which constrains rows as well as columns."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated

from pydantic import Field

from dfm.features.pca import UNIT
from dfm.methods.contracts import Solver
from dfm.methods.image_values import Role
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import Usage, rounded_away
from dfm.methods.solvers.pseudo2d import Distance, WarpingSettings
from dfm.solvers import constrained


class CtrwsSettings(WarpingSettings):
    warp_range: Annotated[int, Field(ge=0, le=100)] = Field(
        6, description="the largest displacement"
    )
    step_penalty: Distance = Field(
        0.025, description="per pixel of stretch or bend, along a row or down a column"
    )
    iterations: Annotated[int, Field(ge=1, le=10_000)] = Field(8, description="of TRW-S")
    sharpen: bool = Field(
        True, description="let beliefs harden from pass to pass; false is plain TRW-S"
    )


class Ctrws(Solver[CtrwsSettings]):
    settings_type = CtrwsSettings

    @cached_property
    def constraints(self) -> constrained.Constraints:
        settings = self.settings
        return constrained.Constraints(
            warp_range=settings.warp_range,
            iterations=settings.iterations,
            context=settings.context,
            threshold=round(settings.threshold * UNIT),
            step_penalty=round(settings.step_penalty * UNIT),
            sharpen=settings.sharpen,
        )

    @property
    def template_role(self) -> Role:
        return self.settings.template_role

    @property
    def margin(self) -> int:
        return self.settings.warp_range

    @property
    def context(self) -> int:
        return self.settings.context // 2

    @property
    def pair_seconds(self) -> float:
        """Fitted to timings of the kernels, to within a factor of two."""
        rows, columns = self.layout.shape
        labels = (2 * self.margin + 1) ** 2
        return rows * columns * labels * (1 + self.settings.iterations / 4) * 1e-9

    def check(self) -> None:
        rows, columns = (n + 2 * self.context for n in self.layout.shape)
        template = rows, columns, self.layout.features.channels
        constrained.Problem.of(template, self.constraints).choose_lanes(1)

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, ("step_penalty",), UNIT)
        if self.settings.warp_range == 0:
            idle |= dict.fromkeys(("step_penalty", "iterations", "sharpen"), "with warp_range=0")
        return idle

    def solve(self, batch: PairBatch, *, fields: bool) -> Iterator[Solution]:
        first, last = batch.columns.start, batch.columns.stop + 2 * batch.context
        rows, columns = batch.field_shape
        reached = rows + 2 * (batch.context + batch.margin)  # a whole image may have more
        solutions = constrained.solve(
            batch.templates.features[:, 0, :, first:last],
            batch.targets.features[:, 0, :reached, first : last + 2 * batch.margin],
            batch.pairs,
            self.constraints,
        )
        for found in solutions:
            yield Solution(found.batch, found.energy, rows * columns * UNIT, found.field)
