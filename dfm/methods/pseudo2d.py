"""`none`, `p2dw` and `p2dw-fose`: PCA-SIFT descriptors, exact warping, the energy as the score."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter

from dfm.data.faces import Face
from dfm.data.images import Grey
from dfm.features.pca import UNIT
from dfm.methods.alignment import align, fit_alignment
from dfm.methods.base import Arrays, Matches, Method, Pairs, Role, stack
from dfm.methods.descriptors import Descriptors
from dfm.methods.framing import Frame, Side, extend, picture, trim, with_mirror_images
from dfm.solvers import p2dw

Size = Annotated[int, Field(ge=8, le=256)]
Distance = Annotated[float, Field(ge=0, le=2)]
Context = Annotated[Literal[1, 3, 5, 7, 9], BeforeValidator(TypeAdapter(int).validate_python)]
WarpRange = Annotated[
    Annotated[int, Field(ge=0, le=p2dw.MAX_SIDE)] | Literal["unlimited"],
    BeforeValidator(lambda value: "unlimited" if str(value).lower() in ("inf", "none") else value),
]


class RigidSettings(Descriptors):
    rows: Size = Field(72, description="height of the template in pixels")
    columns: Size = Field(52, description="width of the template in pixels")
    face_height: Annotated[int, Field(ge=8, le=1024)] = Field(
        92, description="height of the face box in those pixels"
    )
    align: bool = Field(True, description="shift and scale each probe onto the mean face")
    side: Literal["auto", "full", "left", "right", "best"] = Field(
        "auto", description="auto: the probe's visible side; best: each pair's lowest of the three"
    )
    direction: Literal["gallery-to-probe", "probe-to-gallery"] = Field(
        "gallery-to-probe", description="which image is the template, and which the target"
    )
    context: Context = Field(5, description="side of the square over which distances are averaged")
    threshold: Annotated[float, Field(ge=0.01, le=2)] = Field(
        1.15, description="the most that a pixel costs; distances lie between 0 and 2"
    )


class P2dwSettings(RigidSettings):
    warp_range: WarpRange = Field(8, description="the largest displacement, or unlimited")
    margin: Annotated[int, Field(ge=0, le=64)] = Field(
        8, description="how far the target extends beyond the template on each side"
    )
    step_penalty: Distance = Field(0.025, description="per pixel of stretch or bend down a column")
    column_penalty: Distance = Field(0.0, description="per row, where columns repeat or skip")


class FoseSettings(P2dwSettings):
    delta: Annotated[int, Field(ge=0, le=p2dw.MAX_DELTA)] = Field(
        3, description="how far a pixel may leave its strip's central column"
    )
    deviation_penalty: Distance = Field(0.0, description="per pixel of distance from that column")


Own = TypeVar("Own", bound=RigidSettings)


class Rigid(Method[Own]):
    name = "none"
    summary = "No warping: descriptors compared in place"
    results_version = 1
    settings_type: ClassVar[type[RigidSettings]] = RigidSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "rows": 64,
            "columns": 64,
            "face_height": 86,
            "align": False,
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
    def frame(self) -> Frame:
        return Frame(self.settings.rows, self.settings.columns, self.settings.face_height)

    @property
    def field_shape(self) -> tuple[int, int]:
        return self.settings.rows, self.settings.columns

    @property
    def largest_displacement(self) -> int:
        reach = self.warping.warp_range
        return max(self.field_shape) + self.margin if reach is None else reach

    @property
    def pair_seconds(self) -> float:
        labels = [min(2 * self.largest_displacement + 1, n) for n in self.field_shape]
        candidates = self.settings.rows * self.settings.columns * (labels[0] * labels[1] + 30)
        return candidates * (10 + 2 * self.warping.delta) * 5e-11

    def fit(self, faces: Sequence[Face]) -> Arrays:
        settings = self.settings
        crops = (self.frame.crop(face, settings.border) for face in with_mirror_images(list(faces)))
        return settings.fit_descriptors(crops) | (fit_alignment(faces) if self._aligns else {})

    def prepare(self, faces: Sequence[Face], role: Role, model: Arrays) -> Arrays:
        sides = np.zeros(len(faces), np.int8)
        if role == "probe" and self._aligns:
            moved, sides = align(faces, model)
            faces = moved if self.settings.align else faces
        margin = 0 if role == self.template_role else self.margin
        crops = (self.frame.crop(face, margin + self._border) for face in faces)
        transforms = np.stack([self.frame.transform(face) for face in faces])
        return self._describe(crops, model) | {"transform": transforms, "side": sides}

    def fit_whole(self, image: Grey) -> Arrays:
        return self.settings.fit_descriptors([extend(image, self.settings.border)])

    def prepare_whole(self, image: Grey, role: Role, model: Arrays) -> Arrays:
        return self._describe([extend(image, self._border)], model) | {"transform": np.eye(3)[None]}

    def match(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, model: Arrays, *, fields: bool
    ) -> Matches:
        order = 1 if self.template_role == "gallery" else -1
        templates, targets = (gallery["descriptors"], probes["descriptors"])[::order]
        template_of, target_of = pairs[::order]
        padding, count = self.settings.context - 1, len(template_of)
        rows, width = (n - padding for n in templates.shape[1:3])
        margin = self.margin if "side" in probes else 0
        score, energy = np.full(count, np.inf), np.zeros(count)
        field = np.empty((count, rows, width, 2), np.int16) if fields else None

        for side, chosen in self._sides(probes, pairs[1]):
            columns = side.columns(width)
            found, found_field = p2dw.solve(
                templates[:, :, columns.start : columns.stop + padding],
                targets,
                (template_of[chosen], target_of[chosen]),
                self.warping,
                origin=(margin, margin + columns.start),
                fields=fields,
            )
            per_pixel = found / (rows * len(columns) * UNIT)
            better = per_pixel < score[chosen]
            improved = chosen[better]
            score[improved], energy[improved] = per_pixel[better], found[better]
            if field is not None and found_field is not None:
                field[improved] = np.iinfo(field.dtype).min
                field[improved, :, columns.start : columns.stop] = found_field[better]
        return Matches({"score": score.astype(np.float32), "energy": energy}, field)

    def check(self) -> None:
        padding = self.settings.context - 1
        template = (*(n + padding for n in self.field_shape), self.settings.components)
        target = (*(n + 2 * self.margin for n in template[:2]), template[2])
        origin = (self.margin, self.margin)
        p2dw.Problem.of(template, target, origin, self.warping, fields=True).choose_lanes()

    @property
    def _aligns(self) -> bool:
        return self.settings.align or self.settings.side == "auto"

    @property
    def template_role(self) -> Role:
        return "gallery" if self.settings.direction == "gallery-to-probe" else "probe"

    @property
    def _border(self) -> int:
        return self.settings.border + self.settings.context // 2

    def _describe(self, crops: Iterable[Grey], model: Arrays) -> Arrays:
        return stack(
            [
                {
                    "descriptors": self.settings.describe(crop, model),
                    "picture": picture(trim(crop, self._border)),
                }
                for crop in crops
            ]
        )

    def _sides(self, probes: Arrays, probe_of: Any) -> list[tuple[Side, Any]]:
        """The parts of the template to match, each with the pairs that use it."""
        everyone = np.arange(len(probe_of))
        if "side" not in probes:
            return [(Side.FULL, everyone)]
        if self.settings.side == "auto":
            sides = probes["side"][probe_of]
            return [(Side(side), everyone[sides == side]) for side in np.unique(sides)]
        if self.settings.side == "best":
            return [(side, everyone) for side in Side]
        return [(Side[self.settings.side.upper()], everyone)]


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
