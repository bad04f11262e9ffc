"""`p2dw-fose`: exact pseudo-2D warping. `p2dw` and `none` are the same with settings fixed."""

from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, TypeAdapter

from dfm.features.pca import UNIT
from dfm.methods.contracts import PrunableSolver
from dfm.methods.image_values import Role
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.settings import THRESHOLD, Settings, Threshold, Usage, rounded_away
from dfm.solvers.p2dw import warping as p2dw

GUESS_STRIDE, GUESS_RANGE = 4, 2  # of the pixels that a guess matches, and in those
GREATEST_LIMIT = np.float32(1e6)  # above any score, and finite
PENALTIES = ("step_penalty", "column_penalty", "deviation_penalty")

Distance = Annotated[float, Field(ge=0, le=2)]
OddSide = Annotated[Literal[1, 3, 5, 7, 9], BeforeValidator(TypeAdapter(int).validate_python)]
WarpRange = Annotated[
    Annotated[int, Field(ge=0, le=p2dw.MAX_SIDE)] | Literal["unlimited"],
    BeforeValidator(lambda value: "unlimited" if str(value).lower() in ("inf", "none") else value),
]


class WarpingSettings(Settings):
    """What the FOSE paper's solvers share."""

    threshold: Threshold = THRESHOLD
    direction: Literal["gallery-to-probe", "probe-to-gallery"] = Field(
        "gallery-to-probe", description="which image is the template, and which the target"
    )
    context: OddSide = Field(5, description="side of the square over which distances are averaged")

    @property
    def template_role(self) -> Role:
        return "gallery" if self.direction == "gallery-to-probe" else "probe"


class Pseudo2dSettings(WarpingSettings):
    warp_range: WarpRange = Field(6, description="the largest displacement, or unlimited")
    margin: Annotated[int, Field(ge=0, le=64)] = Field(
        6, description="how far the target extends beyond the template on each side"
    )
    step_penalty: Distance = Field(0.025, description="per pixel of stretch or bend down a column")
    column_penalty: Distance = Field(0.0, description="per row, where columns repeat or skip")
    delta: Annotated[int, Field(ge=0, le=p2dw.MAX_DELTA)] = Field(
        3, description="how far a pixel may leave its strip's central column"
    )
    deviation_penalty: Distance = Field(0.0, description="per pixel of distance from that column")


class Pseudo2d(PrunableSolver[Pseudo2dSettings]):
    version = 2
    settings_type = Pseudo2dSettings
    whole_margin = None

    @cached_property
    def warping(self) -> p2dw.Warping:
        settings = self.settings
        return p2dw.Warping(
            delta=settings.delta,
            warp_range=None if settings.warp_range == "unlimited" else settings.warp_range,
            context=settings.context,
            threshold=round(settings.threshold * UNIT),
            step_penalty=round(settings.step_penalty * UNIT),
            column_penalty=round(settings.column_penalty * UNIT),
            deviation_penalty=round(settings.deviation_penalty * UNIT),
        )

    @property
    def template_role(self) -> Role:
        return self.settings.template_role

    @property
    def margin(self) -> int:
        return self.settings.margin

    @property
    def context(self) -> int:
        return self.settings.context // 2

    @property
    def largest_displacement(self) -> int:
        if self.warping.warp_range is None:
            return max(self.layout.shape) + self.margin
        return self.warping.warp_range

    @property
    def pair_seconds(self) -> float:
        """Fitted to timings of the kernel, to within a factor of two."""
        rows, columns = self.layout.shape
        band = 2 * self.largest_displacement + 1
        labels = min(band, rows) * min(band, columns)
        return rows * columns * (labels + 30) * (10 + 2 * self.settings.delta) * 5e-11

    def check(self) -> None:
        channels = self.layout.features.channels
        rows, columns = (n + 2 * self.context for n in self.layout.shape)
        problem = p2dw.Problem.of(
            template=(rows, columns, channels),
            target=(rows + 2 * self.margin, columns + 2 * self.margin, channels),
            origin=(self.margin, self.margin),
            warping=self.warping,
            fields=True,
        )
        problem.choose_lanes()

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, PENALTIES, UNIT)
        if self.settings.delta == 0:
            idle["deviation_penalty"] = "with delta=0"
        if self.settings.warp_range == 0:
            idle |= dict.fromkeys(("margin", "delta", *PENALTIES), "with warp_range=0")
        if usage.whole_images:
            idle["margin"] = "on whole images"
        return idle

    def solve(self, batch: PairBatch, *, fields: bool) -> list[Solution]:
        return [self._solve(batch, fields=fields)]

    def solve_within(self, batch: PairBatch, limits: NDArray[np.float32]) -> Solution:
        # Any greater energy must round to a greater score.
        above = np.nextafter(np.minimum(limits, GREATEST_LIMIT), np.float32("inf"))
        energies = np.ceil(above.astype(np.float64) * _energy_unit(batch)).astype(np.int64)
        return self._solve(batch, fields=False, limits=energies)

    def guess(self, batch: PairBatch) -> Solution:
        templates, targets = _features(batch)
        top, first_row = divmod(batch.origin[0], GUESS_STRIDE)
        left, first_column = divmod(batch.origin[1], GUESS_STRIDE)
        warp_range = min(-(-self.largest_displacement // GUESS_STRIDE), GUESS_RANGE)
        energy, _ = p2dw.solve(
            templates[:, ::GUESS_STRIDE, ::GUESS_STRIDE],
            targets[:, first_row::GUESS_STRIDE, first_column::GUESS_STRIDE],
            batch.pairs,
            p2dw.Warping(delta=1, warp_range=warp_range, threshold=self.warping.threshold),
            origin=(top, left),
            fields=False,
        )
        return Solution(slice(0, len(batch)), energy, _energy_unit(batch), field=None)

    def _solve(
        self, batch: PairBatch, *, fields: bool, limits: NDArray[np.int64] | None = None
    ) -> Solution:
        templates, targets = _features(batch)
        energy, field = p2dw.solve(
            templates,
            targets,
            batch.pairs,
            self.warping,
            origin=batch.origin,
            fields=fields,
            limits=limits,
        )
        return Solution(slice(0, len(batch)), energy, _energy_unit(batch), field)


def _features(batch: PairBatch) -> tuple[NDArray[Any], NDArray[Any]]:
    columns = slice(batch.columns.start, batch.columns.stop + 2 * batch.context)
    return batch.templates.features[:, 0, :, columns], batch.targets.features[:, 0]


def _energy_unit(batch: PairBatch) -> int:
    rows, columns = batch.field_shape
    return rows * columns * UNIT
