"""What all methods share that match one frame of the face, or a half of it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from dfm.data.images import Grey
from dfm.faces.face import Face
from dfm.faces.framing import Frame, Side, extend, picture, subsample, trim, with_mirror_images
from dfm.faces.head_model import depth_at
from dfm.faces.mean_face import align, fit_alignment
from dfm.faces.posing import find_pose, fit_poses
from dfm.features.pca_sift import Descriptors
from dfm.methods.base import Arrays, Matches, Method, Pairs, Role, Usage, stack

DROP = 0.06  # of the frame of a face in a known pose: it then runs from the brows to the chin
MOST_POSED = 64  # training faces

Size = Annotated[int, Field(ge=8, le=256)]
Chosen = NDArray[np.intp]
SideSolver = Callable[[Arrays, Arrays, Pairs, Side | None, Chosen], Matches]


class FramedSettings(Descriptors):
    rows: Size = Field(60, description="height of the template in pixels")
    columns: Size = Field(52, description="width of the template in pixels")
    face_height: Annotated[int, Field(ge=8, le=1024)] = Field(
        92, description="height of the face in those pixels"
    )
    align: bool = Field(True, description="shift and scale each probe onto the mean face")
    frontalise: bool = Field(
        True, description="with align: find the pose of every face, and turn it to the front"
    )
    side: Literal["auto", "full", "left", "right", "best"] = Field(
        "auto", description="auto: the probe's visible side; best: each pair's lowest of the three"
    )
    threshold: Annotated[float, Field(ge=0.01, le=2)] = Field(
        1.15, description="the most that a descriptor distance counts; they lie between 0 and 2"
    )


Own = TypeVar("Own", bound=FramedSettings)


class FramedMethod(Method[Own]):
    runs_on_gpu = True

    @property
    @abstractmethod
    def border(self) -> int:
        """How many pixels on each side of a crop serve only to describe the others."""

    @abstractmethod
    def describe(self, crop: Grey, margin: int, model: Arrays) -> Arrays:
        """The features of a crop, which shows the frame and `margin + border` pixels around it."""

    @abstractmethod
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
        """Match one side of the templates; None for whole images. `pairs` has templates first."""

    @property
    def frame(self) -> Frame:
        return Frame(*self.field_shape, self.settings.face_height, DROP * self._frontalises)

    @property
    def field_shape(self) -> tuple[int, int]:
        return self.settings.rows, self.settings.columns

    @property
    def image_bytes(self) -> int:
        rows, columns = (n + 2 * self.margin for n in self.field_shape)
        return rows * columns * (self.settings.components * self.uses_descriptors + 8)

    @property
    def uses_descriptors(self) -> bool:
        return True

    def idle_settings(self, usage: Usage) -> dict[str, str]:
        idle = {}
        if self.settings.frontalise and not self.settings.align:
            idle["frontalise"] = "with align=false"
        if not self.uses_descriptors:
            keys = (*Descriptors.model_fields, "threshold")
            idle |= dict.fromkeys(keys, "unless data_term or texture is descriptors")
        if usage.whole_images:
            keys = (
                "rows",
                "columns",
                "face_height",
                "align",
                "frontalise",
                "side",
                "margin",
                "init",
            )
            idle |= dict.fromkeys(keys, "on whole images")
        return idle

    def fit(self, faces: Sequence[Face]) -> Arrays:
        if not self._frontalises:
            return self.learn(faces, fit_alignment(faces) if self._aligns else {})
        model = fit_poses(faces)
        return self.learn(self.place(subsample(faces, MOST_POSED), "gallery", model)[0], model)

    def learn(self, faces: Sequence[Face], model: Arrays) -> Arrays:
        """Add to a model, from faces that are in place."""
        if not self.uses_descriptors:
            return model
        crops = (self.frame.crop(f, self.settings.border) for f in with_mirror_images(faces))
        return model | self.settings.fit_descriptors(crops)

    def place(
        self, faces: Sequence[Face], role: Role, model: Arrays
    ) -> tuple[Sequence[Face], Arrays]:
        """The faces as they are to be cropped, and what was found out about each."""
        sides, found = np.zeros(len(faces), np.int8), {}
        if self._frontalises:
            posed = [find_pose(face, model) for face in faces]
            faces = frontal = [each.frontal(model) for each in posed]
            sides[:] = [each.side for each in posed]
            found["lean"] = np.array([face.lean for face in frontal])
            found["pose"] = np.array([each.pose[:2] for each in posed], np.float32)
        elif role == "probe" and self._aligns:
            moved, sides, _ = align(faces, model)
            faces = moved if self.settings.align else faces
        transforms = np.stack([self.frame.transform(face) for face in faces])
        return faces, found | {"transform": transforms, "side": sides}

    def prepare(self, faces: Sequence[Face], role: Role, model: Arrays) -> Arrays:
        faces, found = self.place(faces, role, model)
        return (
            self.describe_faces(faces, 0 if role == self.template_role else self.margin, model)
            | found
        )

    def to_source(self, image: Arrays, model: Arrays, x: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        points = super().to_source(image, model, x, y)
        if "pose" not in image:
            return points
        in_face = super().to_source({"transform": self.frame.to_face}, model, x, y)
        depth = depth_at(model["depth"], *np.nan_to_num(in_face).reshape(2, -1))
        return np.asarray(
            points + np.multiply.outer(image["lean"], depth.reshape(points.shape[1:]))
        )

    def describe_faces(self, faces: Sequence[Face], margin: int, model: Arrays) -> Arrays:
        crops = (self.frame.crop(face, margin + self.border) for face in faces)
        return stack([self._with_picture(crop, margin, model) for crop in crops])

    def fit_whole(self, image: Grey) -> Arrays:
        if not self.uses_descriptors:
            return {}
        return self.settings.fit_descriptors([extend(image, self.settings.border)])

    def prepare_whole(self, image: Grey, role: Role, model: Arrays) -> Arrays:
        arrays = self._with_picture(extend(image, self.border), 0, model)
        return stack([arrays | {"transform": np.eye(3)}])

    def match(
        self, gallery: Arrays, probes: Arrays, pairs: Pairs, model: Arrays, *, fields: bool
    ) -> Matches:
        def solve(
            templates: Arrays, targets: Arrays, indices: Pairs, side: Side | None, _: Chosen
        ) -> Matches:
            return self.match_side(templates, targets, indices, side, model, fields=fields)

        return self.by_side(solve, gallery, probes, pairs)

    def by_side(self, solve: SideSolver, gallery: Arrays, probes: Arrays, pairs: Pairs) -> Matches:
        """Each pair's best result over its sides. `solve` is also told which pairs it has."""
        order = 1 if self.template_role == "gallery" else -1
        (templates, targets), (template_of, target_of) = (gallery, probes)[::order], pairs[::order]
        count = len(template_of)
        if "side" not in probes:
            return solve(templates, targets, (template_of, target_of), None, np.arange(count))

        values = {name: np.full(count, np.inf) for name in ("score", "energy", *self.components)}
        field = None
        for side, chosen in self._sides(probes["side"][pairs[1]]):
            indices = template_of[chosen], target_of[chosen]
            found = solve(templates, targets, indices, side, chosen)
            if side == Side.FULL and len(chosen) == count and self.settings.side != "best":
                return found
            better = found.values["score"] < values["score"][chosen]
            for name, numbers in found.values.items():
                values[name][chosen[better]] = numbers[better]
            if found.field is not None:
                if field is None:
                    field = np.empty((count, *self.field_shape, 2), np.int16)
                field[chosen[better]] = np.iinfo(field.dtype).min
                field[chosen[better], :, side.columns(self.settings.columns)] = found.field[better]
        return Matches(values, field)

    @property
    def _frontalises(self) -> bool:
        return self.settings.align and self.settings.frontalise

    @property
    def _aligns(self) -> bool:
        return self.settings.align or self.settings.side == "auto"

    def _with_picture(self, crop: Grey, margin: int, model: Arrays) -> Arrays:
        return self.describe(crop, margin, model) | {"picture": picture(trim(crop, self.border))}

    def _sides(self, visible: NDArray[Any]) -> list[tuple[Side, NDArray[np.intp]]]:
        """The parts of the template to match, each with the pairs that use it."""
        everyone = np.arange(len(visible))
        if self.settings.side == "auto":
            return [(Side(side), everyone[visible == side]) for side in np.unique(visible)]
        if self.settings.side == "best":
            return [(side, everyone) for side in Side]
        return [(Side[self.settings.side.upper()], everyone)]
