"""What the thesis's solvers share: each is a schedule of levels of its two-layer model."""

from abc import abstractmethod
from collections.abc import Iterator
from math import ceil
from typing import Annotated, Any, Literal

from pydantic import Field

from dfm.features.edges import FULL_SCALE
from dfm.features.pca import UNIT
from dfm.methods.contracts import Solver
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import THRESHOLD, Settings, Threshold, Usage, rounded_away
from dfm.solvers.trws import multilevel
from dfm.solvers.trws.problem import DataTerm, Level, Problem

FACE_RANGE = 8  # enough for faces that are turned to the front
WHOLE_RANGE = 36  # the thesis's
SQUARED_SHIFT = 4  # so that a squared difference of 1 costs about a byte
SQUARED_UNIT = FULL_SCALE**2 / 2**SQUARED_SHIFT
MOST_DISTANCE = 250  # the costs of a block of 8 x 8 must stay below the kernel's limit


class TwoLayerSettings(Settings):
    threshold: Threshold = THRESHOLD
    truncation: Annotated[float, Field(ge=0.01, le=4)] = Field(
        1.0, description="the most that a pixel's squared edge or grey difference counts"
    )
    warp_range: Annotated[int, Field(ge=0, le=100)] | Literal["auto"] = Field(
        "auto",
        description=f"the largest displacement; auto is {FACE_RANGE}, or {WHOLE_RANGE} uncropped",
    )
    smoothness: Annotated[float, Field(ge=0, le=2)] = Field(
        0.1, description="q: the cost of a unit difference between neighbouring pixels"
    )
    iterations: Annotated[int, Field(ge=1, le=10_000)] = Field(
        6, description="at the levels that matter most; others take fewer"
    )
    sharpen: bool = Field(
        True, description="let beliefs harden from pass to pass; false is plain TRW-S"
    )


class TwoLayerSolver[Own: TwoLayerSettings](Solver[Own]):
    @abstractmethod
    def levels(self, warp_range: int, batch: PairBatch | None = None) -> list[Level]:
        """Without a batch, the levels that take the most memory."""

    def level(self, block: int, radius: int, effort: float = 1, **options: Any) -> Level:
        """Supercoupling: q grows with a block's side, as its data term does with its area."""
        return Level(
            block=block,
            radius=radius,
            iterations=ceil(effort * self.settings.iterations),
            weight=block * self.cost(self.settings.smoothness),
            sharpen=self.settings.sharpen,
            **options,
        )

    def cost(self, amount: float) -> int:
        """An amount in the units of the data term, as an integer."""
        return round(amount * self.cost_unit)

    @property
    def cost_unit(self) -> float:
        return SQUARED_UNIT if self.layout.features.is_squared else UNIT

    @property
    def data(self) -> DataTerm:
        if self.layout.features.is_squared:
            return DataTerm(self.cost(self.settings.truncation), shift=SQUARED_SHIFT)
        return DataTerm(min(self.cost(self.settings.threshold), MOST_DISTANCE))

    @property
    def margin(self) -> int:
        return FACE_RANGE if self.settings.warp_range == "auto" else self.settings.warp_range

    @property
    def whole_margin(self) -> int:
        return WHOLE_RANGE if self.settings.warp_range == "auto" else self.settings.warp_range

    @property
    def pair_seconds(self) -> float:
        """Fitted to timings of the kernels, to within a factor of two."""
        problem = self._problem
        data_nanoseconds = 0.1 if self.layout.features.is_squared else 0.4
        per_pixel = sum(
            problem.grid(level).labels ** 2 * (data_nanoseconds + level.iterations / level.block**2)
            for level in problem.levels
        )
        return 1e-9 * per_pixel * self.layout.shape[0] * self.layout.shape[1]

    def check(self) -> None:
        self._problem.choose_lanes(1)

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, ("smoothness",), self.cost_unit)
        if self.layout.features.is_squared:
            idle["threshold"] = "on edges or grey levels, whose limit is `truncation`"
        else:
            idle["truncation"] = "on descriptors, whose limit is `threshold`"
        if self.settings.warp_range == 0:
            of_search = set(self.settings_type.model_fields)
            of_search -= {"warp_range", "threshold", "truncation"}
            idle |= dict.fromkeys(of_search, "with warp_range=0")
        return idle

    def solve(self, batch: PairBatch, *, fields: bool) -> Iterator[Solution]:
        rows, columns = batch.field_shape
        solutions = multilevel.solve(
            batch.templates.features[:, :, :, batch.columns],
            batch.targets.features,
            batch.pairs,
            self.data,
            self.levels(batch.margin, batch),
            reach=batch.margin,
            origin=batch.origin,
        )
        for found in solutions:
            yield Solution(found.batch, found.energy, rows * columns * self.cost_unit, found.field)

    @property
    def _problem(self) -> Problem:
        return Problem(
            shape=self.layout.shape,
            channels=self.layout.features.channels,
            data=self.data,
            levels=self.levels(self.margin),
            reach=self.margin,
        )
