"""`none`, `p2dw` and `p2dw-fose`: PCA-SIFT descriptors, exact warping, the energy as the score."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, TypeAdapter

from dfm.data.images import Grey
from dfm.faces.framing import Side
from dfm.features.pca import UNIT
from dfm.methods.base import Arrays, Matches, Pairs, Prunable, Role, Usage, rounded_away
from dfm.methods.framed import FramedMethod, FramedSettings
from dfm.solvers.p2dw import warping as p2dw

GUESS_STRIDE, GUESS_RANGE = 4, 2  # of the pixels that a guess matches, and in those
GREATEST_SCORE = np.float32(1e6)  # above any, and finite

Distance = Annotated[float, Field(ge=0, le=2)]
Context = Annotated[Literal[1, 3, 5, 7, 9], BeforeValidator(TypeAdapter(int).validate_python)]
WarpRange = Annotated[
    Annotated[int, Field(ge=0, le=p2dw.MAX_SIDE)] | Literal["unlimited"],
    BeforeValidator(lambda value: "unlimited" if str(value).lower() in ("inf", "none") else value),
]


class RigidSettings(FramedSettings):
    direction: Literal["gallery-to-probe", "probe-to-gallery"] = Field(
        "gallery-to-probe", description="which image is the template, and which the target"
    )
    context: Context = Field(5, description="side of the square over which distances are averaged")


class P2dwSettings(RigidSettings):
    warp_range: WarpRange = Field(6, description="the largest displacement, or unlimited")
    margin: Annotated[int, Field(ge=0, le=64)] = Field(
        6, description="how far the target extends beyond the template on each side"
    )
    step_penalty: Distance = Field(0.025, description="per pixel of stretch or bend down a column")
    column_penalty: Distance = Field(0.0, description="per row, where columns repeat or skip")


class FoseSettings(P2dwSettings):
    delta: Annotated[int, Field(ge=0, le=p2dw.MAX_DELTA)] = Field(
        3, description="how far a pixel may leave its strip's central column"
    )
    deviation_penalty: Distance = Field(0.0, description="per pixel of distance from that column")


Own = TypeVar("Own", bound=RigidSettings)


class Rigid(FramedMethod[Own], Prunable):
    name = "none"
    summary = "No warping: descriptors compared in place"
    results_version = 2
    settings_type: ClassVar[type[RigidSettings]] = RigidSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "rows": 64,
            "columns": 64,
            "face_height": 86,
            "align": False,
            "frontalise": False,
            "side": "full",
            "threshold": 1.0,
            "cell": 4,
            "root_sift": False,
            "shading_sigma": 0.0,
            "whitening": 0.0,
        }
    }

    @property
    def warping(self) -> p2dw.Warping:
        threshold = round(self.settings.threshold * UNIT)
        return p2dw.Warping(warp_range=0, context=self.settings.context, threshold=threshold)

    @property
    def margin(self) -> int:
        return 0

    @property
    def border(self) -> int:
        return self.settings.border + self.settings.context // 2

    @property
    def template_role(self) -> Role:
        return "gallery" if self.settings.direction == "gallery-to-probe" else "probe"

    @property
    def largest_displacement(self) -> int:
        reach = self.warping.warp_range
        return max(self.field_shape) + self.margin if reach is None else reach

    @property
    def pair_seconds(self) -> float:
        labels = [min(2 * self.largest_displacement + 1, n) for n in self.field_shape]
        candidates = self.settings.rows * self.settings.columns * (labels[0] * labels[1] + 30)
        return candidates * (10 + 2 * self.warping.delta) * 5e-11

    def describe(self, crop: Grey, margin: int, model: Arrays) -> Arrays:
        return {"descriptors": self.settings.describe(crop, model)}

    def match_side(
        self,
        templates: Arrays,
        targets: Arrays,
        pairs: Pairs,
        side: Side | None,
        model: Arrays,
        *,
        fields: bool,
    ) -> Matches:
        return self._solve(templates, targets, pairs, side, fields=fields)

    def guess(self, gallery: Arrays, probes: Arrays, pairs: Pairs) -> Matches:
        return self.by_side(
            lambda *problem: self._solve(*problem[:4], stride=GUESS_STRIDE), gallery, probes, pairs
        )

    def match_within(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, limits: NDArray[np.float32]
    ) -> Matches:
        return self.by_side(
            lambda *problem: self._solve(*problem[:4], limits=limits[problem[4]]),
            gallery,
            probes,
            pairs,
        )

    def _solve(
        self,
        templates: Arrays,
        targets: Arrays,
        pairs: Pairs,
        side: Side | None,
        *,
        fields: bool = False,
        limits: NDArray[np.float32] | None = None,
        stride: int = 1,
    ) -> Matches:
        rows, width = templates["picture"].shape[1:]
        margin, columns = 0 if side is None else self.margin, (side or Side.FULL).columns(width)
        warping, origin = self.warping, (margin, margin + columns.start)
        fixed = templates["descriptors"][:, :, columns.start : columns.stop + warping.context - 1]
        moving, area = targets["descriptors"], rows * (columns.stop - columns.start) * UNIT
        if stride > 1:
            fixed = fixed[:, ::stride, ::stride]
            moving = moving[:, origin[0] % stride :: stride, origin[1] % stride :: stride]
            reach = min(-(-self.largest_displacement // stride), GUESS_RANGE)
            warping = p2dw.Warping(1, reach, threshold=warping.threshold)
            origin = origin[0] // stride, origin[1] // stride
        energies = None
        if limits is not None:  # any greater energy must round to a greater score
            above = np.nextafter(np.minimum(limits, GREATEST_SCORE), np.float32("inf"))
            energies = np.ceil(above.astype(np.float64) * area).astype(np.int64)
        energy, field = p2dw.solve(
            fixed, moving, pairs, warping, origin=origin, fields=fields, limits=energies
        )
        return Matches({"score": energy / area, "energy": energy}, field)

    def check(self) -> None:
        padding = self.settings.context - 1
        template = (*(n + padding for n in self.field_shape), self.settings.components)
        target = (*(n + 2 * self.margin for n in template[:2]), template[2])
        origin = (self.margin, self.margin)
        p2dw.Problem.of(template, target, origin, self.warping, fields=True).choose_lanes()


OwnP2dw = TypeVar("OwnP2dw", bound=P2dwSettings)


class P2dw(Rigid[OwnP2dw]):
    name = "p2dw"
    summary = "Pseudo-2D warping: columns map to columns"
    settings_type: ClassVar[type[RigidSettings]] = P2dwSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Rigid.presets["paper"] | {"warp_range": 8, "margin": 0, "step_penalty": 0.0}
    }

    @property
    def warping(self) -> p2dw.Warping:
        settings = self.settings
        return replace(
            super().warping,
            warp_range=None if settings.warp_range == "unlimited" else settings.warp_range,
            step_penalty=round(settings.step_penalty * UNIT),
            column_penalty=round(settings.column_penalty * UNIT),
        )

    @property
    def margin(self) -> int:
        return self.settings.margin

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = super().idle_settings(usage)
        idle |= rounded_away(self.settings, ("step_penalty", "column_penalty"), UNIT)
        if self.settings.warp_range == 0:
            keys = ("margin", "step_penalty", "column_penalty", "delta", "deviation_penalty")
            idle |= dict.fromkeys(keys, "with warp_range=0")
        return idle


class Fose(P2dw[FoseSettings]):
    name = "p2dw-fose"
    summary = "Pseudo-2D warping with the first-order strip extension: columns map to strips"
    settings_type = FoseSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": P2dw.presets["paper"] | {"delta": 3}}

    @property
    def warping(self) -> p2dw.Warping:
        deviation = round(self.settings.deviation_penalty * UNIT)
        return replace(super().warping, delta=self.settings.delta, deviation_penalty=deviation)

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = rounded_away(self.settings, ("deviation_penalty",), UNIT)
        if self.settings.delta == 0:
            idle["deviation_penalty"] = "with delta=0"
        return idle | super().idle_settings(usage)
