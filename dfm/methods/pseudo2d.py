"""`none`, `p2dw` and `p2dw-fose`: PCA-SIFT descriptors, exact warping, the energy as the score."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter

from dfm.data.images import Grey
from dfm.features.pca import UNIT
from dfm.methods.base import Arrays, Matches, Pairs, Role
from dfm.methods.framed import FramedMethod, FramedSettings
from dfm.methods.framing import Side
from dfm.solvers import p2dw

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


class Rigid(FramedMethod[Own]):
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
        self, templates: Arrays, targets: Arrays, pairs: Pairs, side: Side | None, model: Arrays,
        *, fields: bool,
    ) -> Matches:  # fmt: skip
        rows, width = templates["picture"].shape[1:]
        margin, columns = 0 if side is None else self.margin, (side or Side.FULL).columns(width)
        energy, field = p2dw.solve(
            templates["descriptors"][
                :, :, columns.start : columns.stop + self.settings.context - 1
            ],
            targets["descriptors"],
            pairs,
            self.warping,
            origin=(margin, margin + columns.start),
            fields=fields,
        )
        score = energy / (rows * (columns.stop - columns.start) * UNIT)
        return Matches({"score": score, "energy": energy}, field)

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


class Fose(P2dw[FoseSettings]):
    name = "p2dw-fose"
    summary = "Pseudo-2D warping with the first-order strip extension: columns map to strips"
    settings_type = FoseSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": P2dw.presets["paper"] | {"delta": 3}}

    @property
    def warping(self) -> p2dw.Warping:
        deviation = round(self.settings.deviation_penalty * UNIT)
        return replace(super().warping, delta=self.settings.delta, deviation_penalty=deviation)
