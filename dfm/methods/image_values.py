"""The typed values that the detector, the aligner and the descriptor pass on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dfm.data.geometry import Box, Points
from dfm.data.images import Grey
from dfm.faces.face import Cue, Face, Origin, cue_of
from dfm.faces.five_points import fit_head
from dfm.faces.framing import Frame, Side, trim
from dfm.faces.transforms import Affine, square_of
from dfm.named_arrays import Arrays

Role = Literal["gallery", "probe"]
Address = tuple[int, int]  # of an image's results in a store: its pack, and its content's stamp


@dataclass(eq=False)
class SourceImage:
    """An image with what its row says. It is decoded only if some result has to be computed."""

    label: str
    read: Callable[[], Grey]
    colours: Path | NDArray[Any]  # its file or its array, for stages that want more than grey
    box: Box | None = None
    points: Points | None = None
    detect: bool = False
    address: Address | None = None  # without one, its results are not stored
    subject: str = ""  # only of a gallery face whose label may keep it out of the cohort
    pixels_sha256: str = ""  # known once it has been decoded or looked up

    @property
    def place(self) -> str:
        """For messages."""
        return self.label if isinstance(self.colours, np.ndarray) else str(self.colours)

    @property
    def is_placed(self) -> bool:
        return self.box is not None or self.points is not None

    @property
    def has_only_eyes(self) -> bool:
        return cue_of(self.box, self.points) == Cue.EYES


@dataclass(frozen=True)
class Detection:
    """Where a detector has found a face."""

    box: Box  # about which the face's pixels are kept
    placement: Affine  # from face units to the image
    box_is_the_face: bool = False  # if not, it is only where the search began
    points: NDArray[np.float64] | None = None  # (5, 2), if those have placed it
    faces: int = 1  # in the picture, as far as the detector says

    @classmethod
    def of_points(cls, points: NDArray[np.float64], faces: int = 1) -> "Detection":
        placement = fit_head(points).placement
        return cls(square_of(placement), placement, points=points, faces=faces)

    def face_in(self, pixels: Grey, colours: Path | NDArray[Any]) -> Face:
        return replace(
            Face.locate(pixels, self.box),
            placement=self.placement,
            origin=Origin(colours, self.box if self.box_is_the_face else None),
            cue=Cue.BOX if self.points is None else Cue.POINTS,
            head=None if self.points is None else fit_head(self.points),
        )

    def as_arrays(self) -> Arrays:
        return {
            "box": np.array(self.box, np.float64),
            "placement": self.placement,
            "box_is_the_face": np.array(self.box_is_the_face),
            "has_points": np.array(self.points is not None),
            "points": np.zeros((5, 2)) if self.points is None else self.points,
            "faces": np.array(self.faces),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Detection":
        return cls(
            box=tuple(arrays["box"].tolist()),
            placement=arrays["placement"],
            box_is_the_face=bool(arrays["box_is_the_face"]),
            points=arrays["points"] if arrays["has_points"] else None,
            faces=int(arrays["faces"]),
        )


@dataclass(frozen=True)
class Alignment:
    """Where an aligner has put a face."""

    placement: Affine  # from face units to the image
    side: Side = Side.FULL  # the part of it that can be seen
    # Only of a face whose pose was found:
    pose: NDArray[np.float32] | None = None  # yaw and pitch, in degrees
    lean: NDArray[np.float64] | None = None  # if it is turned to the front: see `TurnedFace`
    fit: NDArray[np.float32] | None = None  # see `Posed`

    def as_arrays(self) -> Arrays:
        arrays = {"placement": self.placement, "side": np.array(self.side, np.int8)}
        turned = {"pose": self.pose, "lean": self.lean, "fit": self.fit}
        return arrays | {name: values for name, values in turned.items() if values is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Alignment":
        side = Side(int(arrays["side"]))
        turned = {name: arrays.get(name) for name in ("pose", "lean", "fit")}
        return cls(arrays["placement"], side, **turned)


@dataclass(frozen=True)
class AlignedFace:
    label: str
    role: Role
    found: Face  # as the manifest or the detector placed it
    face: Face  # as the aligner shows it
    alignment: Alignment
    frame: Frame


@dataclass(frozen=True)
class Crop:
    """Grey levels to describe. From the inside: the frame, a margin, a context and a border."""

    pixels: Grey
    margin: int  # into which a target can be warped
    context: int  # which a solver looks at, around the pixels that it matches
    border: int  # which serves only to describe the rest
    blurs: tuple[int, ...]  # the orders of binomial filter that the solver would like a layer for
    source: AlignedFace | None  # None for a whole image

    @property
    def frame_region(self) -> tuple[slice, slice]:
        inset = self.margin + self.context + self.border
        rows, columns = self.pixels.shape
        return slice(inset, rows - inset), slice(inset, columns - inset)

    def with_border(self, border: int) -> Grey:
        """The pixels with less of a border."""
        return trim(self.pixels, self.border - border)

    @property
    def aligned(self) -> AlignedFace:
        assert self.source is not None, "whole images are refused to stages that need a face"
        return self.source


class FeatureKind(NamedTuple):
    """What a solver has to know of a descriptor.

    Features are signed bytes, no two of which are more than 255 apart under the L1 norm.
    """

    channels: int  # at most
    # One or two channels within -63..63, which are best compared by their squared difference.
    is_squared: bool = False
    has_blurred_layers: bool = False
